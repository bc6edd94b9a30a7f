"""Scoring a run's submissions with its task.

What is scored is always a copy out of a snapshot, so nothing can change it meanwhile.
"""

from __future__ import annotations

import asyncio
import shutil
import tempfile
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any

import igym_checkpoints as checkpoints
from igym.errors import ScorerError, StorageError, UsageError
from igym.runtime.journal.answer import Attempt
from igym.runtime.journal.ledger import Ledger
from igym.runtime.journal.records import AttemptFields, Fields, Note
from igym.runtime.layout import RunFolder
from igym.runtime.replay.wakeups import in_thread, widen_thread_pool
from igym.runtime.workspace.feedback import Submission
from igym.runtime.workspace.files import ConfinedFiles
from igym.spelling import did_you_mean
from igym.tasks import Scorer, Task
from igym.tasks.scoring.sandboxes import SandboxPool

_MEASUREMENTS = 3


class Scoring:
    """Gives verdicts on the submissions in snapshots, and remembers them by content.

    Args:
        write: Adds a record to the journal.
        cores: Tells the cores that an evaluator is confined to.
    """

    def __init__(
        self,
        folder: RunFolder,
        ledger: Ledger,
        task: Task | None,
        store: checkpoints.BlobStore,
        write: Callable[[Note], None],
        cores: Callable[[], Sequence[int]] = tuple,
        pool: SandboxPool | None = None,
    ) -> None:
        self.has_task = task is not None
        self._folder = folder
        self._ledger = ledger
        self._attempts = ledger.attempts
        self._task = task
        self._store = store
        self._write = write
        self._cores = cores
        self._pool = pool
        self._verdicts = {
            a.digest: a.verdict for a in ledger.attempts if not (a.void or self._stale(a))
        }

    @property
    def task(self) -> Task:
        if self._task is None:
            raise UsageError("This run has no task, so there is nothing to submit or validate.")
        return self._task

    def _stale(self, attempt: Attempt) -> bool:
        version = (attempt.verdict or {}).get("version")
        return attempt.pending or not (attempt.void or version == self._ledger.config.task_version)

    def entry(self, tree: str | None) -> checkpoints.Entry | None:
        """A snapshot's submission."""
        path = f"files/{self.task.submission}"
        return checkpoints.lookup(self._store, tree, path) if tree else None

    def digest(self, tree: str | None) -> str | None:
        """What tells a snapshot's submission from another. Modification times do not."""
        entry = self.entry(tree)
        return f"{entry.kind}:{checkpoints.content_digest(self._store, entry)}" if entry else None

    def heard(
        self, verdict: Fields | None, number: int | None = None, metric: float | None = None
    ) -> Submission:
        """What the agent may know of an attempt."""
        assert verdict is not None
        return Submission(**Scorer(self.task).visible(verdict), id=number, estimate=metric)

    async def verdict(self, tree: str | None) -> Fields:
        """The verdict on a snapshot's submission, which is scored unless it is known."""
        known = self._verdicts.get(self.digest(tree))
        if known and (self.task.shows_score or "validation" in known):  # 0.1.0 stored none
            return known
        return await self.judge(tree, lenient=True)

    async def judge(self, tree: str | None, *, lenient: bool) -> dict[str, Any]:
        """Score a snapshot's submission. With `lenient`, an evaluator's crash puts that off."""
        verdict = await self._measure(tree, lenient=lenient)
        if not verdict.get("pending"):
            self._verdicts[self.digest(tree)] = verdict
        return verdict

    async def check(self, files: ConfinedFiles, path: str, instance: str | None) -> Submission:
        """What the agent may know of any file, as the submission or as an instance's answer."""
        parts = {each.name: part for each, part in self.task.by_instance().items()}
        if instance is not None and instance not in parts:
            raise UsageError(f"There is no instance {instance!r}.{did_you_mean(instance, parts)}")
        part = self.task if instance is None else parts[instance]
        scorer = Scorer(part, self._ledger.config.sandbox, self._cores(), self._pool, often=True)
        async with self._extracted(None) as empty:
            copy = empty.with_name(Path(part.submission).name)
            try:  # one byte too many is enough to be refused
                await asyncio.to_thread(files.copy_out, path, copy, part.max_bytes + 1)
            except OSError as error:
                verdict = scorer.refuse(f"Cannot read {path}: {error.strerror}.").to_dict()
            else:
                verdict = await scorer.verdict(copy, lenient=True)
        details = {} if part is self.task else {"details": {"instances": {instance: verdict}}}
        return self.heard(verdict | details)

    async def _measure(self, tree: str | None, *, lenient: bool) -> dict[str, Any]:
        async with self._extracted(self.entry(tree)) as path:
            scorer = Scorer(self.task, self._ledger.config.sandbox, self._cores(), self._pool)
            verdict = await scorer.verdict(path, lenient=lenient)
        if not verdict.get("pending"):
            verdict["version"] = self._ledger.config.task_version
        return verdict | {"inside_evaluator": True} if self.task.inside_evaluator else verdict

    @asynccontextmanager
    async def _extracted(self, entry: checkpoints.Entry | None) -> AsyncIterator[Path]:
        widen_thread_pool()
        folder = await in_thread(self._new_folder)
        path = Path(folder, Path(self.task.submission).name)
        try:
            if entry and entry.kind == "file" and entry.size > self.task.max_bytes:
                with path.open("wb") as file:  # its size alone gets it refused
                    file.truncate(entry.size)
            elif entry:
                await in_thread(partial(checkpoints.extract, self._store, entry, path))
            yield path
        finally:  # Removing it waits for the disk, and the verdict need not.
            in_thread(partial(shutil.rmtree, folder, ignore_errors=True))

    def _new_folder(self) -> str:
        try:
            self._folder.scoring.mkdir(exist_ok=True)
            return tempfile.mkdtemp(dir=self._folder.scoring)
        except OSError as error:
            raise StorageError(f"Cannot write to {self._folder.path}: {error.strerror}.") from error

    async def rescore(self) -> None:
        """Score the attempts whose score was put off, or came from an older evaluator."""
        failures: dict[int, ScorerError] = {}
        for attempt in filter(self._stale, list(self._ledger.attempts)):
            try:
                verdict = self._verdicts.get(attempt.digest) or await self.judge(
                    attempt.tree, lenient=False
                )
            except ScorerError as error:
                failures[attempt.id] = error
            else:
                self._update(attempt, verdict)
        # The result stands unless an unscored attempt is, or may well be, the answer.
        if (answer := self._attempts.answer) and failures:
            last = len(self._ledger.attempts) - 1 if self.task.shows_score else answer.id
            if failure := failures.get(answer.id) or failures.get(last):
                raise failure

    async def rescore_all(self, version: str) -> None:
        """Score every attempt with the task, which has this `version` now. All change, or none."""
        attempts = [attempt for attempt in self._attempts if not attempt.void]
        verdicts = {}
        for digest, tree in {attempt.digest: attempt.tree for attempt in attempts}.items():
            verdicts[digest] = await self._measure(tree, lenient=False)
        now = {"task_version": version, "best_known": self.task.best_known}
        self._write({"type": "note", "rescored": now})
        for attempt in attempts:
            self._update(attempt, verdicts[attempt.digest] | {"version": version})

    async def remeasure(self) -> None:
        """Score a noisy answer afresh: the score that chose it may be the luckiest of many."""
        answer = self._attempts.best
        if not (answer and self.task.noisy and self.task.shows_score) or answer.remeasured:
            return
        if sum(attempt.score is not None for attempt in self._attempts) < 2:
            return
        tree, sign = answer.tree, -1 if self.task.lower_is_better else 1
        fresh = [await self._measure(tree, lenient=False)]
        if fresh[0]["score"] == answer.score:
            return
        fresh += [await self._measure(tree, lenient=False) for _ in range(_MEASUREMENTS - 1)]
        ranked = sorted(fresh, key=lambda each: (each["feasible"], sign * (each["score"] or 0)))
        verdict = ranked[len(ranked) // 2] | {"measurements": [each["score"] for each in fresh]}
        self._write({"type": "note", "attempt": {"id": answer.id, "remeasured": verdict}})

    def _update(self, attempt: Attempt, verdict: Fields) -> None:
        fields: AttemptFields = {"id": attempt.id, "verdict": verdict, "rescored": True}
        self._write({"type": "note", "attempt": fields})
