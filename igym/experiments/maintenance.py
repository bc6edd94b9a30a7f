"""Work on an experiment from outside: stopping it, raising its limits and scoring it again."""

from __future__ import annotations

import asyncio
import dataclasses
from pathlib import Path

from igym.experiments.plan import TaskInfo
from igym.experiments.reader import JOURNAL, Experiment, last_plan, open_experiment, read_records
from igym.experiments.runner.jobs import is_registered, version_of
from igym.experiments.spec import describe_task
from igym.experiments.writer import STOP_REQUEST, record_plan, writing
from igym.runtime.budget import LimitOptions
from igym.runtime.journal.ledger import Ledger
from igym.runtime.journal.relocation import current_config
from igym.runtime.layout import RunFolder
from igym.runtime.lifecycle.maintenance import rescore, stop
from igym.runtime.lifecycle.other_writer import raise_limits, stop_writer
from igym.runtime.lifecycle.preflight import StrPath, task_of
from igym_checkpoints import read_journal


async def stop_experiment(folder: StrPath, *, timeout: float = 60) -> Experiment:
    """Suspend an experiment and all its runs, and end what a killed `compare` left running."""
    path = (await asyncio.to_thread(open_experiment, folder)).folder
    await stop_writer(path / JOURNAL, path / STOP_REQUEST, timeout)
    cells = (await asyncio.to_thread(open_experiment, path)).cells
    begun = (cell for cell in cells if cell.result and not cell.counted)
    await asyncio.gather(*(stop(cell.folder, timeout=timeout) for cell in begun))
    return await asyncio.to_thread(open_experiment, path)


async def raise_experiment_limits(folder: StrPath, limits: LimitOptions) -> Experiment | None:
    """Give a running experiment higher limits, and return it. None if it is not running."""
    before = await asyncio.to_thread(open_experiment, folder)
    path, wanted = before.folder, before.plan.limits.raised(limits)
    if wanted == before.plan.limits or not await raise_limits(
        path / JOURNAL, wanted, lambda: last_plan(read_records(path)).limits
    ):
        return None
    experiment = await asyncio.to_thread(open_experiment, path)
    experiment.raised = True
    return experiment


async def rescore_experiment(folder: StrPath) -> Experiment:
    """Score every run of an experiment again, with its task as it is now.

    `compare` can then continue it, unless the task has changed in what it tells the agent.
    """
    path = open_experiment(folder).folder
    async with writing(path) as journal:
        before = await asyncio.to_thread(Experiment, path, journal.records)
        infos = dict(before.tasks)
        for cell in before.cells:
            if cell.result:
                await rescore(cell.folder)
        for name, cell in {cell.task: cell for cell in before.cells if cell.result}.items():
            infos[name] = await asyncio.to_thread(_rescored, infos[name], cell.folder)
        plan = dataclasses.replace(before.plan, tasks=infos)
        await record_plan(journal, plan)
    return await asyncio.to_thread(open_experiment, path)


def _rescored(info: TaskInfo, run: Path) -> TaskInfo:
    """A task's record with its present scoring, and the wording that its runs were given."""
    task = task_of(current_config(Ledger(read_journal(RunFolder(run).journal)), run))
    version = version_of(task)
    if info.version and not is_registered(task):
        version = "-".join([*version.split("-")[:-1], info.version.split("-")[-1]])
    return describe_task(info.name, task, version)
