"""The scheduler: it runs the unfinished cells, several at a time, and retries failures."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from igym.errors import IGymError
from igym.experiments.cells import Cell, Failure, state_of
from igym.experiments.runner.jobs import WORKER_LOST, Job
from igym.models import Usage
from igym.runtime.budget import Budget
from igym.runtime.journal.results import RunResult, read_result
from igym.runtime.journal.writer import Event, Watcher
from igym.runtime.layout import RunFolder
from igym.runtime.lifecycle.other_writer import request_limits
from igym_checkpoints import Journal

Execute = Callable[[Job, Watcher], Awaitable[Failure | None]]

_TRANSIENT = ("InfrastructureError", "ModelUnavailable", WORKER_LOST)
_MODEL_FAILURES = ("ModelSetupError", "ModelUnavailable")
_STRIKES = 3
"""How many runs in a row a model may fail before no more are started on it."""
FIRST_WAIT = 1.0


@dataclass
class ExperimentProgress:
    """The progress of the runs that were asked for. One object is updated and passed again."""

    total: int
    ended: int = 0
    lost: int = 0
    running: dict[str, Event | None] = field(default_factory=dict)
    """The latest event of each running cell, by id. Runs on a cluster send none."""
    usage: dict[str, Usage] = field(default_factory=dict)
    """What each cell has spent, by id."""
    news: str | None = None
    """What has just happened, if it is worth a line."""
    event: Event | None = None
    """The run's event that this update is for, if it is for one."""


class Scheduler:
    """Runs the cells that are due, records their failures, and reports its progress."""

    def __init__(
        self,
        cells: Sequence[Cell],
        journal: Journal,
        execute: Execute,
        retries: int,
        watch: Callable[[ExperimentProgress], None] | None,
    ) -> None:
        self._journal, self._execute, self._retries, self._watch = journal, execute, retries, watch
        self._limits: Budget | None = None
        """The limits, if they have been raised since the jobs were made."""
        self._given: dict[Path, Budget] = {}
        """For the journal of each running cell, the limits that its run has been given."""
        self._strikes: Counter[str] = Counter()
        ended, altered = sum(c.counted for c in cells), sum(c.state == "altered" for c in cells)
        self._progress = ExperimentProgress(len(cells), ended, altered)
        self._progress.usage = {cell.id: cell.result.usage for cell in cells if cell.result}
        # Seed by seed, so that no arm has the quiet hours, and a stopped experiment is balanced.
        self._queue = sorted((c for c in cells if c.due), key=lambda cell: cell.seed)

    async def run(self, jobs: Mapping[str, Job], parallel: int) -> None:
        """Run the due cells' jobs, `parallel` at a time, until each has ended or is given up."""
        begun = sum(cell.result is not None for cell in self._queue)
        self.tell(
            f"{self._progress.total} runs: {self._progress.ended} ended earlier, "
            f"{begun} to continue, {len(self._queue) - begun} new."
        )
        queue = iter(self._queue)
        try:
            async with asyncio.TaskGroup() as group:
                for _ in range(min(parallel, len(self._queue))):
                    group.create_task(self._work(queue, jobs))
        except ExceptionGroup as errors:  # the folder, or the watcher, has failed them all
            raise errors.exceptions[0] from None

    def pass_on(self, limits: Budget) -> None:
        """Give the experiment's present limits to the runs, now or as they start. Call it often."""
        self._limits = limits
        for journal, given in self._given.items():
            if given != limits and journal.exists():
                request_limits(journal, limits)
                self._given[journal] = limits

    def tell(self, news: str | None, event: Event | None = None) -> None:
        """Pass the progress to the watcher, with a line of news or a run's event."""
        self._progress.news, self._progress.event = news, event
        if self._watch:
            self._watch(self._progress)

    async def _work(self, queue: Iterator[Cell], jobs: Mapping[str, Job]) -> None:
        for cell in queue:
            backbone = cell.arm.backbone
            if self._strikes[backbone] >= _STRIKES:
                continue
            self._progress.running[cell.id] = None
            self.tell(None)
            try:
                result, failure = await self._run_cell(cell, jobs[cell.id])
            finally:
                del self._progress.running[cell.id]
            ended = not failure and result and state_of(result) in ("done", "crashed")
            self._progress.ended += bool(ended)
            self._progress.lost += bool(failure)
            self.tell(f"{cell.title}: {_outcome(result, failure)}")
            if ended and result and result.usage.calls:
                self._strikes[backbone] = 0
            elif failure and failure.cause in _MODEL_FAILURES:
                self._strikes[backbone] += 1
                if self._strikes[backbone] == _STRIKES:
                    self.tell(f"{cell.arm.model} keeps failing, so no more runs start on it.")

    async def _run_cell(self, cell: Cell, job: Job) -> tuple[RunResult | None, Failure | None]:
        """Run one cell, with retries. Returns its result, and the failure that ended it, if any."""

        def watch(event: Event) -> None:
            if cell.id in self._progress.running:
                self._progress.running[cell.id] = event
                self._progress.usage[cell.id] = event.usage
            record = event.record
            waits = record["reason"] if record["type"] == "retry" else None
            self.tell(f"{cell.title}: waiting: {waits}" if waits else None, event)

        journal = RunFolder(job.folder).journal
        tries, calls = 0, cell.result.usage.calls if cell.result else 0
        while True:
            limits = self._given[journal] = self._limits or job.conditions.limits
            conditions = dataclasses.replace(job.conditions, limits=limits)
            try:
                failure = await self._execute(
                    dataclasses.replace(job, conditions=conditions), watch
                )
            finally:
                del self._given[journal]
            result = await asyncio.to_thread(_result_of, job)
            if result:
                self._progress.usage[cell.id] = result.usage
            if not failure or (result and state_of(result) == "crashed"):
                return result, None
            if result and result.usage.calls > calls:
                tries, calls = 0, result.usage.calls
            retried = failure.cause in _TRANSIENT and tries < self._retries
            failure = dataclasses.replace(failure, at=time.time(), retried=retried)
            self._journal.append({"type": "failure", "cell": cell.id, **vars(failure)})
            await self._journal.flush()
            if not retried:
                return result, failure
            self.tell(f"{cell.title}: trying again after: {failure.error}")
            await asyncio.sleep(min(60.0, FIRST_WAIT * 4**tries))
            tries += 1
            job = dataclasses.replace(job, takeover=job.takeover or failure.cause == WORKER_LOST)


def _result_of(job: Job) -> RunResult | None:
    with contextlib.suppress(IGymError):
        return read_result(job.folder)
    return None


def _outcome(result: RunResult | None, failure: Failure | None) -> str:
    if failure or not result:
        return f"left out: {failure.error if failure else 'its folder cannot be read'}"
    if result.status == "failed":
        return f"the agent raised {result.error}"
    score = "valid" if result.score is None else f"score {result.score:.10g}"
    return f"{result.status}, {score if result.feasible else 'no valid answer'}"
