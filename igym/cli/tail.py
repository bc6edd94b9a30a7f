"""`igym tail`: follow a run or an experiment in the terminal."""

from __future__ import annotations

import time
from pathlib import Path

import click

from igym.cli.options import COUNT, folder_argument, option

_INTERVAL = 0.3
_START_SECONDS = 5.0
"""How long a run that has just been launched gets to make its folder."""


@click.command()
@folder_argument
@option("-n --steps N", "How many earlier steps of a run to print. [20]", type=COUNT, default=20)
def command(folder: Path, steps: int) -> None:
    """Follow a run or an experiment: replies, commands' output, scores and spending.

    It waits through a crash or a stop for the resume, and exits at the end. It only reads.
    """
    from igym.cli.following import ExperimentFollower, RunFollower
    from igym.experiments.reader import is_experiment
    from igym.runtime.layout import RunFolder

    deadline = time.monotonic() + _START_SECONDS
    while not (is_experiment(folder) or RunFolder(folder).journal.exists()):
        if time.monotonic() > deadline:
            break
        time.sleep(_INTERVAL)
    follower = (ExperimentFollower if is_experiment(folder) else RunFollower)(folder, steps)
    while True:
        began = time.process_time()
        for line in follower.news():
            click.echo(line)
        if follower.ended:
            return
        time.sleep(max(_INTERVAL, 4 * (time.process_time() - began)))
