"""`igym run`, `resume`, `fork` and `replay`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

import igym
from igym.cli import options
from igym.cli.options import folder_argument, moved_task_option, option
from igym.cli.output import json_option
from igym.cli.progress import prepared

out_option = option("-o --out DIR", "The folder for the new run. [runs/...]")
model_option = option("-m --model MODEL", options.MODEL_HELP)
moved_agent_option = option("-a --agent AGENT", "The run's agent, if it has moved.")


@click.command()
@click.argument("task", required=False)
@option("-a --agent AGENT", options.AGENT_HELP, required=True)
@model_option
@options.base_url_option
@out_option
@options.settings_option
@options.model_settings_option
@option("--seed N", "The seed of ctx.random. [0]", type=int, default=0)
@options.data_options
@options.limit_options
@options.disk_budget_option
@options.slot_options
@options.sandbox_options
@json_option
def run(as_json: bool, **given: Any) -> None:
    """Run an agent, on TASK if one is given: a name, name:instance or a folder.

    The same command again continues the run in -o DIR, also with another --base-url or higher
    limits.
    """
    from igym.cli.running import run_and_exit

    task = options.task_from(given["task"], given)
    run_and_exit(
        lambda watch: igym.run(
            given["agent"],
            None if task is None else prepared(task),
            given["model"],
            given["base_url"],
            given["out"],
            settings=options.agent_settings(given["settings"]),
            model_settings=options.model_settings(given["model_settings"]),
            seed=given["seed"],
            hide_scores=bool(given["hide_scores"]),
            sandbox=options.sandbox_from(given),
            cpus=given["cpus"],
            gpus=given["gpus"],
            disk_budget=given["disk_budget"],
            watch=watch,
            **options.limits_from(given),
        ),
        as_json,
    )


def _continuing(folder: Path, given: dict[str, Any]) -> dict[str, Any]:
    """The arguments that `resume` and `fork` share."""
    return {
        **{name: given[name] for name in ("agent", "task", "base_url", "disk_budget")},
        "sandbox": options.sandbox_from(given, lambda: igym.open_run(folder).config.sandbox),
        **options.limits_from(given),
    }


@click.command()
@folder_argument
@option(
    "--restart", "Start the agent again from its first line. Files and attempts stay.", is_flag=True
)
@option("-a --agent AGENT", "The run's agent, if it has moved. With --restart, it may be another.")
@options.settings_option
@moved_task_option
@options.base_url_option
@options.retry_interrupted_option
@options.limit_options
@options.disk_budget_option
@options.sandbox_options
@json_option
def resume(folder: Path, retry_interrupted: bool | None, as_json: bool, **given: Any) -> None:
    """Continue the run in DIR after a crash, a stop or a limit.

    Options replace the stored ones, and a limit counts from the run's start. A run or an
    experiment that is still running takes higher limits, and goes on where it is.
    """
    from igym.cli.running import run_and_exit

    if (folder / "experiment.jsonl").is_file():
        from igym.cli.compare import raise_limits

        return raise_limits(folder, options.limits_from(given), as_json)
    arguments = _continuing(folder, given)
    arguments |= {
        "restart": given["restart"],
        "settings": options.agent_settings(given["settings"]),
    }
    run_and_exit(
        lambda watch: igym.resume(
            folder, retry_interrupted=bool(retry_interrupted), watch=watch, **arguments
        ),
        as_json,
    )


@click.command()
@folder_argument
@option("--at STEP", "The last step to keep.", required=True, type=options.COUNT)
@out_option
@model_option
@options.base_url_option
@options.model_settings_option
@moved_agent_option
@moved_task_option
@options.limit_options
@options.disk_budget_option
@options.sandbox_options
@json_option
def fork(folder: Path, at: int, out: str | None, as_json: bool, **given: Any) -> None:
    """Start a new run from a step of the run in DIR, which `igym show` lists.

    The new run has the conversation, files and spending that the old one had at that step.
    """
    from igym.cli.running import run_and_exit

    arguments = _continuing(folder, given)
    settings = options.model_settings(given["model_settings"])
    run_and_exit(
        lambda watch: igym.fork(
            folder, at, out, model=given["model"], model_settings=settings, watch=watch, **arguments
        ),
        as_json,
    )


@click.command()
@folder_argument
@moved_agent_option
@json_option
def replay(folder: Path, agent: str | None, as_json: bool) -> None:
    """Check that the agent still makes the calls in DIR's journal.

    Nothing is called, spent or written.
    """
    from igym.cli.running import run_and_exit
    from igym.runtime.layout import RunFolder

    place = RunFolder(folder).existing().path
    run_and_exit(lambda watch: igym.replay(place, agent=agent), as_json, place)
