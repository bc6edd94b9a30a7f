"""`igym ls`, `stop` and `gc`."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from pathlib import Path

import click

from igym.cli.options import folder_argument
from igym.cli.output import columns, echo_json, json_option, tell
from igym.cli.summary import describe, model_label, nearby
from igym.errors import IGymError, UsageError
from igym.formatting import duration, money, number, plain

folders_argument = click.argument(
    "folders", metavar="[DIR]...", nargs=-1, type=click.Path(exists=True, path_type=Path)
)


def runs_under(folders: Sequence[Path]) -> list[Path]:
    """The runs under these folders; with none, those under runs/ or else the current folder."""
    from igym.runtime.layout import find_runs

    default = [Path("runs") if Path("runs").is_dir() else Path()]
    return [run.absolute() for folder in folders or default for run in find_runs(folder)]


@click.command()
@folders_argument
@json_option
def ls(folders: Sequence[Path], as_json: bool) -> None:
    """List the runs under each DIR; by default under runs/, or else the current folder."""
    from igym.runtime.journal.results import read_result

    results, unreadable = [], []
    for folder in runs_under(folders):
        try:
            results.append(read_result(folder))
        except IGymError as error:
            unreadable.append({"folder": folder, "error": str(error)})
            tell(error)
    if as_json:
        echo_json({"runs": [result.to_dict() for result in results], "unreadable": unreadable})
    elif not results:
        click.echo("No runs.")
    else:
        header = ("run", "status", "agent", "task", "model", "calls", "cost", "time", "score")
        rows = [
            (
                *(nearby(r.folder), r.status, r.agent, r.task or "-", model_label(r)),
                *(r.usage.calls, money(r.usage.cost), duration(r.seconds)),
                "infeasible" if r.feasible is False else number(r.score, ".10g"),
            )
            for r in results
        ]
        click.echo(columns([header, *rows]))


@click.command()
@folder_argument
@json_option
def stop(folder: Path, as_json: bool) -> None:
    """Suspend a run or an experiment, or end the commands that a killed one left."""
    import asyncio

    from igym.experiments.formats import render
    from igym.experiments.maintenance import stop_experiment
    from igym.experiments.reader import is_experiment
    from igym.runtime.lifecycle import maintenance

    if is_experiment(folder):
        experiment = asyncio.run(stop_experiment(folder))
        return click.echo(render(experiment, "json" if as_json else "text"), nl=False)
    result = asyncio.run(maintenance.stop(folder))
    if as_json:
        echo_json(result.to_dict())
    else:
        click.echo(describe(result))


@click.command()
@folders_argument
@json_option
def gc(folders: Sequence[Path], as_json: bool) -> None:
    """Delete the old snapshots of the runs under each DIR that are not running.

    The runs can still be resumed. Transcripts, the latest state, and every attempt's submission
    and code stay. Earlier steps can no longer be forked or checked out.
    """
    import asyncio

    from igym.runtime.lifecycle import maintenance

    freed, failed = {}, False
    for folder in runs_under(folders):
        try:
            freed[str(folder)] = asyncio.run(maintenance.gc(folder))
        except IGymError as error:
            failed = failed or not isinstance(error, UsageError)
            click.echo(plain(error), err=True)
    if as_json:
        echo_json({"freed_bytes": sum(freed.values()), "runs": freed})
    else:
        click.echo(f"Freed {sum(freed.values()) / 1e6:,.1f} MB in {len(freed)} runs.")
    sys.exit(failed)
