"""`igym compare`: running an experiment from flags or a TOML file, and printing its tables."""

from __future__ import annotations

import shlex
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Any

import click

from igym.cli import options
from igym.cli.options import option
from igym.cli.output import columns, echo_json, json_option, tell
from igym.cli.progress import prepared
from igym.cli.summary import nearby
from igym.cli.tracing import tracing
from igym.errors import UsageError
from igym.formatting import money, plain

if TYPE_CHECKING:
    from pathlib import Path

    from igym.experiments import Experiment, Preview
    from igym.runtime.budget import LimitOptions

_FORMATS = ("text", "json", "csv", "markdown", "latex")
_AS_GIVEN = (
    "hide_scores",
    *("out", "seeds", "seed", "parallel", "base_url", "cpus", "gpus", "disk_budget"),
    *("retries", "retry_interrupted", "judge", "judge_base_url", "judge_cost_limit", "ray"),
)
_POSITIVE = click.IntRange(min=1)


@click.command("compare")
@click.argument("file", required=False, metavar="[FILE.toml]")
@option("-t --task TASK", "A task's name or folder, or a folder of tasks.", "tasks", multiple=True)
@option("-a --agent AGENT", options.AGENT_HELP, "agents", multiple=True)
@option("-m --model MODEL", options.MODEL_HELP, "models", multiple=True)
@option("-k --seeds N", "The number of seeds for each task, agent and model. [3]", type=_POSITIVE)
@option("--seed N", "The first seed; the others count up from it. [0]", type=options.COUNT)
@option("-n --parallel N", "How many runs go at a time. [4]", type=_POSITIVE)
@option("-o --out DIR", "The experiment's folder. [runs/...]")
@options.base_url_option
@options.settings_option
@options.model_settings_option
@options.data_options
@options.limit_options
@options.disk_budget_option
@options.slot_options
@options.sandbox_options
@option(
    "--retries N",
    "How often a run is retried after a machine's or a provider's failure. [2]",
    type=options.COUNT,
)
@options.retry_interrupted_option
@option("--judge MODEL", "The model that rates the runs' novelty and creativity.")
@option("--judge-base-url URL", "The address of the judge's server.")
@option("--judge-cost-limit USD", "The most that the judge may spend.", type=float)
@option("--ray ADDRESS", "The Ray cluster to run on: HOST:PORT, or auto.")
@option("--dry-run", "List the runs and the most that they can cost.", is_flag=True)
@option(
    "--format",
    "The format of the printed tables. [text]",
    "form",
    type=click.Choice(_FORMATS),
    default="text",
)
@json_option
def command(file: str | None, dry_run: bool, form: str, as_json: bool, **given: Any) -> None:
    """Run every agent on every task, model and seed, and compare them.

    Repeat -t, -a and -m for several, and -A or -M to sweep a setting (-M temperature=0,0.5,1).
    -A aide.workers=4 is for one agent. Limits apply to each run.

    The same command again continues what is unfinished. With only -o DIR, it prints the tables.
    """
    from igym import experiments

    form = "json" if as_json else form
    arguments = _arguments(file, given)
    if arguments.keys() == {"out"} and not dry_run:
        _print(experiments.open_experiment(arguments["out"]), form)
        return
    limits = options.limits_from(given)
    if "out" in arguments and arguments.keys() <= {"out", *limits} and not (file or dry_run):
        return raise_limits(arguments["out"], limits, form == "json")
    from igym.cli.compare_progress import progress
    from igym.cli.running import Signalled, until_signal
    from igym.experiments.arms import listed
    from igym.experiments.reader import experiment_folder
    from igym.tasks.registry import load_tasks

    folder = experiment_folder(arguments.get("out"))
    arguments = {"tasks": (), "agents": (), **arguments, "out": folder}
    again = f"To continue, repeat the command with -o {shlex.quote(nearby(folder))}."
    try:
        if dry_run:
            _print_preview(until_signal(experiments.preview(**arguments)), form == "json")
            return
        for task in load_tasks(listed(arguments["tasks"])):
            prepared(task)
        # What agents or Ray print must not end up in the JSON, or any other format for files.
        stdout = sys.stdout if form == "text" else sys.stderr
        with redirect_stdout(stdout), tracing() as trace, progress() as show:

            def watch(update: experiments.ExperimentProgress) -> None:
                show(update)
                if update.event:
                    trace(update.event)

            experiment = until_signal(experiments.compare(**arguments, watch=watch))
        if experiment.stopped:
            raise Signalled(143)
    except Signalled:
        click.echo(plain(f"Suspended. {again}"), err=True)
        raise
    if experiment.raised:
        return _print_raised(experiment, form == "json")
    _print(experiment, form)
    _explain_gaps(experiment)
    from igym.report import write_report

    click.echo(plain(f"Report: {nearby(write_report(folder))}"), err=True)
    if not experiment.complete or experiment.judge_error:
        click.echo(plain(again), err=True)
        sys.exit(1)


def raise_limits(folder: Path, limits: LimitOptions, as_json: bool) -> None:
    """Give a running experiment higher limits."""
    from igym.cli.running import until_signal
    from igym.experiments.maintenance import raise_experiment_limits

    if not (experiment := until_signal(raise_experiment_limits(folder, limits))):
        raise UsageError(
            f"{folder} is an experiment. To continue it, repeat its `igym compare` command, with "
            "any higher limits. `igym resume` only raises the limits of one that is running."
        )
    _print_raised(experiment, as_json)


def _print_raised(experiment: Experiment, as_json: bool) -> None:
    click.echo("The experiment goes on in its own process, with the higher limits.", err=True)
    if as_json:
        _print(experiment, "json")


def _arguments(file: str | None, given: dict[str, Any]) -> dict[str, Any]:
    """The arguments for `igym.compare`. Flags win over the file."""
    from igym.experiments.options import read_options

    stated = read_options(file) if file else {}
    own_task = options.task_from(next(iter(given["tasks"]), None), given)
    base = stated.get("sandbox")
    flags = {
        **{name: given[name] for name in (*_AS_GIVEN, "agents", "models")},
        **options.limits_from(given),
        "tasks": given["tasks"] or own_task,
        "sandbox": options.sandbox_from(given, (lambda: base) if base else None),
    }
    for name, read in (("settings", _agent_values), ("model_settings", _model_values)):
        if given[name]:
            flags[name] = {**stated.get(name, {}), **_sweeps(given[name], read)}
    return stated | {name: value for name, value in flags.items() if value not in (None, ())}


def _sweeps(pairs: Sequence[str], read: Callable[[str], tuple[str, list[Any]]]) -> dict[str, Any]:
    values: defaultdict[str, list[Any]] = defaultdict(list)
    for name, found in map(read, pairs):
        values[name] += found
    return {name: {"sweep": found} for name, found in values.items()}


def _agent_values(pair: str) -> tuple[str, list[Any]]:
    [(name, value)] = options.agent_settings([pair]).items()
    return name, [value]


def _model_values(pair: str) -> tuple[str, list[Any]]:
    from igym.experiments.arms import LIST_SETTINGS

    [(name, value)] = options.model_settings([pair]).items()
    if name.rpartition(".")[2] in LIST_SETTINGS:
        return name, [value]
    if isinstance(value, str) and "," in value and value[0] not in '{["':
        parts = (f"{name}={part.strip()}" for part in value.split(","))
        return name, [options.model_settings([part])[name] for part in parts]
    return name, value if isinstance(value, list) else [value]


def _print(experiment: Experiment, form: str) -> None:
    from igym.experiments.formats import render

    click.echo(render(experiment, form), nl=False)


def _explain_gaps(experiment: Experiment) -> None:
    """Say on stderr why some runs, or the judge's ratings, are missing from the tables."""
    missing = [cell for cell in experiment.cells if cell.asked and not cell.counted]
    for error, count in Counter(cell.error for cell in missing if cell.error).most_common(5):
        tell(f"{count} of the runs stopped: {error}")
    if missing:
        tell(f"{len(missing)} of the runs do not count yet.")
    if experiment.judge_error:
        tell(f"the judge stopped: {experiment.judge_error}")


def _print_preview(preview: Preview, as_json: bool) -> None:
    cells = list(zip(preview.cells, preview.costs, strict=True))
    for warning in preview.warnings:
        tell(warning)
    if as_json:
        listing = [{**cell.to_dict(), "most_cost": cost} for cell, cost in cells]
        totals = {name: getattr(preview, name) for name in ("most_cost", "judge_cost", "warnings")}
        echo_json({"cells": listing, **totals})
        return
    rows = [
        (cell.task, cell.label, cell.seed, cell.state, "unknown" if cost is None else money(cost))
        for cell, cost in cells
    ]
    click.echo(columns([("task", "agent", "seed", "state", "at most"), *rows]))
    click.echo(f"\n{len(cells)} runs, {sum(cell.due for cell in preview.cells)} still to do.")
    if None in preview.costs:
        click.echo("The most that they can cost is unknown: give --cost-limit.")
    else:
        most = money(sum(cost or 0.0 for cost in preview.costs))
        click.echo(f"They can cost {most} at most, apart from calls in flight at a limit.")
    if preview.judge_cost is None:
        click.echo("The judge costs extra, and has no limit: give --judge-cost-limit.")
    elif preview.judge_cost:
        click.echo(f"The judge can cost {money(preview.judge_cost)} more.")
