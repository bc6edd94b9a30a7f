"""`igym rescore`: scoring stored attempts again."""

from __future__ import annotations

from pathlib import Path

import click

from igym.cli.options import folder_argument, moved_task_option
from igym.cli.output import echo_json, json_option
from igym.cli.summary import describe
from igym.errors import UsageError
from igym.formatting import number


@click.command("rescore")
@folder_argument
@moved_task_option
@json_option
def command(folder: Path, task: str | None, as_json: bool) -> None:
    """Score the attempts of the run or experiment in DIR again, with the task as it is now.

    The answer is chosen anew. The earlier scores stay on record, and no model is called.
    """
    import asyncio

    from igym.experiments.reader import is_experiment
    from igym.runtime.journal.results import read_result
    from igym.runtime.lifecycle.maintenance import rescore

    if is_experiment(folder):
        from igym.experiments.formats import render
        from igym.experiments.maintenance import rescore_experiment
        from igym.report import write_report

        if task:
            raise UsageError("--task is for one run. An experiment's tasks move along with it.")
        experiment = asyncio.run(rescore_experiment(folder))
        write_report(experiment.folder)
        return click.echo(render(experiment, "json" if as_json else "text"), nl=False)
    before = read_result(folder).score
    result = asyncio.run(rescore(folder, task=task))
    if as_json:
        return echo_json({**result.to_dict(), "earlier_score": before})
    click.echo(f"{describe(result)}\nearlier {number(before, '.12g')}")
