"""`igym tasks`: list, show, prepare, create and check tasks."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from igym.cli.options import option, program_options, sandbox_from, scoring_options, task_from
from igym.cli.output import console, echo_json, json_option, tell
from igym.cli.progress import prepare_with_progress
from igym.errors import UsageError
from igym.formatting import number, plain
from igym.tasks import Method, Task, load_task, task_names
from igym.tasks.folder.metrics import METRICS
from igym.tasks.suite import InstanceTask, Suite

MOST_LISTED = 50
FOLDER = click.Path(path_type=Path, exists=True, file_okay=False)
FILE = click.Path(path_type=Path, exists=True, dir_okay=False)


@click.group("tasks")
def command() -> None:
    """List, prepare, create and check tasks."""


@command.command("list")
@json_option
def list_tasks(as_json: bool) -> None:
    """List the installed tasks."""
    tasks = []
    for name in task_names():
        try:
            tasks.append(_summary(load_task(name)))
        except Exception as error:  # One package's broken task must not hide the others.
            tell(f"{name} cannot be loaded: {error!r}")
    if as_json:
        return echo_json({"tasks": tasks})
    from rich.table import Table

    table = Table(box=None, pad_edge=False)
    for heading in ("task", "best known", "data", "about"):
        table.add_column(heading, no_wrap=heading != "about")
    notes: dict[str, list[str]] = {}
    for task in tasks:
        best = f"{number(task['best_known'], '.7g')} {'↓' if task['lower_is_better'] else '↑'}"
        best = "per instance" if task["members"] else best
        table.add_row(*map(plain, (task["name"], best, task["data"], task["title"])))
        for caveat in task["caveats"][:1]:
            notes.setdefault(caveat, []).append(task["name"])
    console().print(table)
    click.echo()
    for caveat, names in notes.items():
        console().print(plain(f"{', '.join(names)}: {caveat}"))


@command.command()
@click.argument("spec", metavar="TASK")
@json_option
def show(spec: str, as_json: bool) -> None:
    """Show a task's record, known methods and instruction."""
    task = load_task(spec)
    ready = task.prepared or Path(task.spec).is_absolute()
    instruction = task.view.instruction if ready else _rules(task)
    about = _summary(task) | {
        "submission": task.submission,
        "shows_score": task.shows_score,
        "baseline": task.baseline,
        "instances": list(task.instances),
        "methods": [asdict(method) for method in task.methods],
        "instruction": instruction,
    }
    if as_json:
        return echo_json(about)
    rows = {
        "kind": task.kind,
        "score": f"{task.metric}; {'lower' if task.lower_is_better else 'higher'} is better; "
        f"{'shown to' if task.shows_score else 'hidden from'} the agent",
        "best known": not isinstance(task, Suite)
        and task.best
        and f"{task.best.value:.12g}{', the world record' * task.best.world_record} "
        f"({', '.join(filter(None, [task.best.source, task.best.date])) or 'no source given'})",
        "baseline": task.baseline is not None and f"{task.baseline:.12g}",
        "submission": task.submission,
        "data": task.data if ready else f"not prepared: run `igym tasks prepare {spec}`",
        "this set": isinstance(task, Suite)
        and ", ".join(
            f"{m.instance} (best known {number(m.best_known, '.12g')})" for m in task.members
        ),
        "source": isinstance(task, Suite) and task.best and f"{task.best.source}, {task.best.date}",
        "instances": _some(task.instances),
    }
    lines = [f"{task.view.name if ready else spec}: {task.title}".removesuffix(": "), ""]
    lines += (f"{name:<11} {value}" for name, value in rows.items() if value)
    lines += (f"note: {caveat}" for caveat in task.caveats)
    lines += ["", *_methods(task.methods)]
    if instruction:
        lines += ["", "Instruction", instruction]
    click.echo(plain("\n".join(lines)))


def _methods(methods: Sequence[Method]) -> Iterator[str]:
    if not methods:
        yield "Known methods: none, so novelty needs `igym judge --reference PATH`."
        return
    published = sum(bool(method.repository) for method in methods)
    written = "; the summaries are model-written" * all(m.model_written for m in methods)
    yield f"Known methods ({published or 'none'} from published solutions{written})"
    for method in methods:
        where = f"{method.repository} {method.commit[:7]}".strip()
        source = "; ".join(filter(None, ["textbook" * method.textbook, method.source, where]))
        yield f"- {method.name}{f' ({source})' if source else ''}. {method.description}"


@command.command()
@click.argument("spec", metavar="TASK")
@option("--from", "Take the data from this folder.", "source", type=FOLDER)
@option("--all", "Also download the other instances.", "every", is_flag=True)
@json_option
def prepare(spec: str, source: Path | None, every: bool, as_json: bool) -> None:
    """Download or import a task's data into IGYM_HOME."""
    task = load_task(spec)
    prepare_with_progress(task, source, every=every)
    if as_json:
        return echo_json({"task": task.spec, "data": task.data, "version": task.version})
    click.echo(plain(f"{spec} is ready: {task.data or 'it needs no data'}"))


@command.command()
@click.argument("folder", type=click.Path(path_type=Path))
@option("--code", "Make the submission a program.", is_flag=True)
@program_options
@option("--goal TEXT", "With --program, the agent's instruction.")
@option("--csv --from", "Make a prediction task from this file.", "table", type=FILE)
@option("--target", "The column to predict.")
@option("--id", "The column that names rows. By default they are numbered.", "id_column")
@option(
    "--metric",
    "The metric that scores predictions.",
    type=click.Choice(list(METRICS), case_sensitive=False),
)
@option(
    "--test-share",
    "The fraction of the rows that is held out for scoring.",
    type=click.FloatRange(0, 1, True, True),
    default=0.2,
    show_default=True,
)
@option("--seed", "The seed of the random split.", type=int, default=0, show_default=True)
def new(folder: Path, code: bool, table: Path | None, target: str | None, **split: Any) -> None:
    """Write a working task in FOLDER, to edit, or from a CSV file or a program."""
    from igym.tasks.folder.new import new_task, task_from_csv, task_from_program

    program = {name: split.pop(name) for name in ("program", "evaluator", "goal")}
    if any(program.values()):
        if code or table or not (program["program"] or program["evaluator"]):
            raise UsageError("Give --program and --evaluator, without --code or --csv.")
        task_from_program(folder, task_from(None, program))
    elif table is not None and target is not None and not code:
        for note in task_from_csv(folder, table, target, **split):
            click.echo(plain(note))
    elif table or target or split["id_column"] or split["metric"]:
        raise UsageError("To make a task from a table, give --csv and --target, without --code.")
    else:
        new_task(folder, code=code)
    place = shlex.quote(f"./{folder}" if str(folder) in task_names() else str(folder))
    metric = f", scored by {load_task(folder).metric}" if table else ""
    click.echo(plain(f"Wrote {folder}{metric}. Edit it, then run: igym tasks check {place}"))


@command.command()
@click.argument("spec", metavar="TASK")
@option("--from", "Prepare the task from this folder first.", "source", type=FOLDER)
@option("--ranking", "A contest's result: rank, and score or submission.", type=FILE)
@scoring_options
@json_option
def check(
    spec: str, source: Path | None, ranking: Path | None, as_json: bool, **given: Any
) -> None:
    """Check a task for leaks and wrong scores. Exits with 1 if a check fails."""
    import asyncio

    from igym.tasks.check import check_task
    from igym.tasks.folder.task import FolderTask

    task = load_task(spec)
    if source is not None or not isinstance(task, FolderTask):
        prepare_with_progress(task, source)
    findings = asyncio.run(check_task(task, ranking=ranking, sandbox=sandbox_from(given)))
    passed = all(finding.passed is not False for finding in findings)
    if as_json:
        echo_json({"task": task.spec, "passed": passed, "checks": list(map(asdict, findings))})
    else:
        for finding in findings:
            mark = {True: "ok", False: "FAIL", None: "note"}[finding.passed]
            click.echo(plain(f"{mark:<5} {finding.check}: {finding.detail}"))
    raise SystemExit(0 if passed else 1)


def _summary(task: Task) -> dict[str, Any]:
    if not task.needs_data:
        data = "none"
    elif task.prepared or Path(task.spec).is_absolute():
        data = "ready"
    else:
        data = "download" if task.all_sources() else "local"
    return {
        "name": task.name,
        "instance": task.instance,
        "members": [str(m.instance) for m in task.members] if isinstance(task, Suite) else [],
        "title": task.title,
        "kind": task.kind,
        "metric": task.metric,
        "lower_is_better": task.lower_is_better,
        "best_known": task.best_known,
        "best": task.best and asdict(task.best),
        "data": data,
        "caveats": list(task.caveats),
    }


def _some(names: Sequence[str]) -> str:
    if len(names) <= MOST_LISTED:
        return ", ".join(names)
    return f"{', '.join(names[:4])}, ..., {names[-1]} ({len(names):,} in all; --json lists them)"


def _rules(task: Task) -> str | None:
    """As much of the instruction as can be told before the data is there."""
    try:
        return (task.rules() if isinstance(task, InstanceTask) else task.instruction()).strip()
    except (OSError, UsageError):
        return None
