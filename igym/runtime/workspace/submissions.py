"""Deciding what is an attempt, scoring it, and keeping the answer. `answer` has the choice of it.

Tools, scaffolds and the driver report here. The submission is looked at after each call that may
write, when it is validated or submitted, and when the run stops. A changed one is an attempt, which
is void if it is half-written or comes from background work that was cancelled.

What is scored is always a copy out of a snapshot, so nothing can change it meanwhile.
"""

from __future__ import annotations

import asyncio
import logging
import shutil
import tempfile
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import igym_checkpoints as checkpoints
from igym.errors import ScorerError, StorageError, UsageError
from igym.formatting import plain
from igym.runtime.journal.answer import Attempt
from igym.runtime.journal.ledger import Ledger
from igym.runtime.journal.records import AttemptFields, Fields, Note
from igym.runtime.layout import MAIN, RunFolder
from igym.runtime.replay.wakeups import widen_thread_pool
from igym.runtime.workspace.files import ConfinedFiles
from igym.runtime.workspace.sources import copy_code
from igym.runtime.workspace.workspaces import Workspaces
from igym.spelling import did_you_mean
from igym.tasks import Scorer, Task
from igym.tasks.patch import patch
from igym.tasks.scoring.sandboxes import SandboxPool

_HALF_WRITTEN = "It is unfinished: a process is still writing it, or ended before it was done."
_CANCELLED = "The work that wrote it was cancelled."
_GLANCES = 5
_MEASUREMENTS = 3


@dataclass(frozen=True)
class Submission:
    """What an agent may know of a submission."""

    feasible: bool
    reason: str | None = None
    score: float | None = None
    """Only where the task shows scores."""
    id: int | None = None
    """What `ctx.submit` takes as a parent."""
    estimate: float | None = None
    """The agent's own, as it is recorded."""
    # These are not in the repr, which an agent may have put into a prompt of an older run.
    feedback: str | None = field(default=None, repr=False)
    """The evaluator's text. Like the next two, it is there only where the task shows scores."""
    metrics: Mapping[str, float] = field(default_factory=dict, repr=False, hash=False)
    """The evaluator's other numbers."""
    instances: Mapping[str, Fields] = field(default_factory=dict, repr=False, hash=False)
    """Each instance's `feasible`, `reason`, `score` and `ratio`, by its name."""

    def __str__(self) -> str:
        return f"{self._headline()}\n{self.details}".rstrip()

    @property
    def details(self) -> str:
        """The instances' values, the metrics and the feedback, worded for a model."""
        lines = []
        for name, result in self.instances.items():
            if result["feasible"] and result["score"] is not None:
                ratio = "" if result["ratio"] is None else f", ratio {result['ratio']}"
                lines.append(f"{name}: value {result['score']}{ratio}")
        if any(result["ratio"] is not None for result in self.instances.values()):
            lines.append("A ratio is 0 at the best-known value, and negative for a worse one.")
        if self.metrics:
            numbers = (f"{name} = {value:.6g}" for name, value in self.metrics.items())
            lines.append(f"Metrics: {', '.join(numbers)}")
        if self.feedback:
            lines.append(f"The evaluator says:\n{self.feedback}")
        return "\n".join(lines)

    def _headline(self) -> str:
        if not self.feasible:
            return f"The submission is not valid: {self.reason}"
        overall = "overall " if self.instances else ""
        score = "" if self.score is None else f" Its {overall}score is {self.score!r}."
        if failed := [name for name, result in self.instances.items() if not result["feasible"]]:
            return f"The submission counts, but fails on {', '.join(failed)}.{score}\n{self.reason}"
        return f"The submission is valid.{score} {self.reason or ''}".strip()


Submission.metrics, Submission.instances = {}, {}  # for one that was recorded without them


class Submissions:
    """Turns reports into attempts.

    Where a method returns an attempt's fields for a step's record, nothing may be awaited between
    that and the record: the attempt's id is the next that is free.
    """

    def __init__(
        self,
        folder: RunFolder,
        ledger: Ledger,
        task: Task | None,
        workspaces: Workspaces,
        write: Callable[[Note], None],
        cores: Callable[[], Sequence[int]],
        pool: SandboxPool | None = None,
    ) -> None:
        self._pool = pool
        self._write = write
        self._cores = cores
        self._attempts = ledger.attempts
        self._half_written: set[str] = set()
        """Workspaces whose submission may become whole without changing."""
        self._folder = folder
        self._ledger = ledger
        self._task = task
        self._workspaces = workspaces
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

    def _entry(self, tree: str | None) -> checkpoints.Entry | None:
        path = f"files/{self.task.submission}"
        return checkpoints.lookup(self._workspaces.store, tree, path) if tree else None

    def _digest(self, entry: checkpoints.Entry | None) -> str | None:
        """What tells one submission from another. Modification times do not."""
        if entry is None:
            return None
        return f"{entry.kind}:{checkpoints.content_digest(self._workspaces.store, entry)}"

    def _files(self, tree: str | None) -> dict[str, checkpoints.Entry]:
        """The submission's files, by their paths in the workspace."""
        root, entry = Path(self.task.submission).as_posix(), self._entry(tree)
        if entry is None or entry.kind != "dir":
            return {root: entry} if entry else {}
        inside = checkpoints.walk(self._workspaces.store, entry.digest)
        return {f"{root}/{path}": each for path, each in inside if each.kind == "file"}

    def _standing(self, workspace: str, digest: str | None) -> Attempt | None:
        """The workspace's latest attempt, if it is of this file."""
        latest = self._attempts.latest(workspace)
        return latest if latest and latest.digest == digest else None

    # Reports

    async def starting(self) -> None:
        """Seed a new run's workspace. A starting program is scored, as the baseline."""
        ledger = self._ledger
        if (
            not (self._task and self._task.start_files)
            or ledger.trees
            or ledger.steps
            or ledger.started
        ):
            return
        tree = await self._workspaces.seed(self._task.start_files)
        note: Note = {"type": "note", "trees": {MAIN: tree}}
        if entry := self._entry(tree):
            verdict = await self._judge(entry, lenient=False)
            note["attempt"] = {
                "id": 0, "workspace": MAIN, "tree": tree, "digest": self._digest(entry),
                "verdict": verdict, "submitted": True, "label": "baseline", "baseline": True,
            }  # fmt: skip
            if not verdict["feasible"]:
                logging.getLogger("igym").warning(
                    "igym: the starting program is not valid: %s", plain(verdict["reason"])
                )
        self._write(note)

    async def written(
        self,
        workspace: str,
        tree: str,
        *,
        estimate: AttemptFields | None = None,
        merged_from: str | None = None,
        cancelled: bool = False,
        failed: bool = False,
    ) -> AttemptFields | None:
        """A call has left `tree`. Returns the fields of a new or changed attempt, if there is one.

        Args:
            estimate: The `metric` and `lower_is_better` that the call gave.
            merged_from: The call copied this workspace's changes.
            cancelled: It was background work, and the agent gave it up.
            failed: It raised, or its command did not succeed.
        """
        if self._task is None or (digest := self._digest(self._entry(tree))) is None:
            return None
        estimate = None if self.task.shows_score else estimate
        if not self._is_new(workspace, tree, digest):
            known = self._standing(workspace, digest) or self._attempts.holding(digest)
            # A later experiment may print an estimate without writing its file, so the first stays.
            if estimate and known and known.metric is None:
                return {"id": known.id, **estimate}
            return None
        origin = None
        if merged_from:  # a copy of a branch from before a restart has no attempt of its own
            origin = self._attempts.latest(merged_from) or self._attempts.holding(digest)
        if origin and origin.digest == digest:
            return {"id": origin.id, "merged_into": workspace}
        if origin and origin.void:  # a folder, with some of its files
            verdict = origin.verdict
        elif cancelled:
            verdict = self._void(_CANCELLED)
        elif paths := await self._unfinished(workspace, tree, failed=failed):
            verdict = {**self._void(_HALF_WRITTEN), "unfinished": paths}
        else:
            verdict = await self._verdict(tree)
        if (known := self._standing(workspace, digest)) and known.verdict == verdict:
            return None
        fields: AttemptFields = {"workspace": workspace, "tree": tree, "digest": digest}
        return {"id": len(self._attempts), **fields, "verdict": verdict, **(estimate or {})}

    async def look(self, workspace: str) -> str | None:
        """Record what was written outside a call, or by an unfinished one. Returns the tree."""
        if self._task is None or not self._workspaces.is_open(workspace):
            return self._ledger.trees.get(workspace)
        for _ in range(_GLANCES):  # a process that saves now and then is soon done
            tree = await self._workspaces.snapshot(workspace)
            attempt = await self.written(workspace, tree)
            if not (void := attempt and (attempt["verdict"] or {}).get("void")):
                break
        if attempt:
            note: Note = {"type": "note", "attempt": attempt}
            # A call that has not ended runs again after a crash, on the files that it began with.
            if not void and workspace not in self._busy():
                note["trees"] = {workspace: tree}
            self._write(note)
        return tree

    async def checkpoint(self, workspace: str) -> None:
        """Record a workspace as the state to come back to, though its call has not ended."""
        tree, note = await self._workspaces.snapshot(workspace), Note(type="note")
        if attempt := await self.written(workspace, tree):
            note["attempt"] = attempt
        if attempt or tree != self._ledger.trees.get(workspace):
            self._write(note | {"trees": {workspace: tree}})

    async def validate(self, workspace: str, estimate: AttemptFields | None = None) -> Submission:
        """What the agent may know of the submission as it is now, which gets the `estimate`."""
        known, fields = await self._current(workspace)
        known = known or self._attempts.holding(fields["digest"] or "")
        if estimate and known and known.validated and not self.task.shows_score:
            self._write({"type": "note", "attempt": {"id": known.id, **estimate}})
        return self.heard(fields["verdict"])

    async def submit(
        self, workspace: str, details: AttemptFields
    ) -> tuple[Submission, AttemptFields]:
        """For `ctx.submit`. It completes the attempt that was noticed, if there is one."""
        known, fields = await self._current(workspace)
        number, metric = len(self._attempts), None
        known = None if known and known.baseline and details else known  # it stays as it is
        if known and (known.code is None or details.get("code", known.code) == known.code):
            number, metric = known.id, known.metric
            fields = {"verdict": fields["verdict"]}  # it keeps the files that made it
        attempt: AttemptFields = {"id": number, **fields, "submitted": True, **details}
        return self.heard(attempt["verdict"], number, attempt.get("metric", metric)), attempt

    def discard(self, workspace: str) -> None:
        """The agent has given up a branch's work."""
        for attempt in self._attempts.left_in(workspace):
            self._update(attempt, self._void(_CANCELLED))

    async def stopping(self) -> None:
        """The run's calls have been ended or left behind, and its sandbox is about to be closed."""
        if self._task is None:
            return
        for workspace in dict.fromkeys([MAIN, *await self._workspaces.as_left(self._busy())]):
            # Without the sandbox that stopped a command, nobody knows what it was writing.
            if await self._workspaces.unfinished(workspace) is not None:
                await self.look(workspace)

    # Looking

    def _busy(self) -> list[str]:
        """The workspaces with a call that has begun and not ended, the earliest first."""
        names = (start.get("workspace") for start in self._ledger.started.values())
        return list(dict.fromkeys(filter(None, names)))

    def _is_new(self, workspace: str, tree: str, digest: str) -> bool:
        before = self._ledger.trees.get(workspace)
        if known := self._standing(workspace, digest):
            return known.void and (
                workspace in self._half_written or self._files(tree) != self._files(before)
            )
        return digest != self._digest(self._entry(before))

    async def _unfinished(self, workspace: str, tree: str, *, failed: bool) -> list[str]:
        """The submission's half-written files."""
        before = self._ledger.trees.get(workspace)
        files, old = self._files(tree), self._files(before)
        # Past the disk limit, a writer gets an error and may close its file.
        limit = self._ledger.config.sandbox.disk
        found = {path for path, entry in files.items() if limit and entry.size == limit}
        # The sandbox that knew of a file may be gone, or have known it in another workspace.
        earlier = self._attempts.holding(self._digest(self._entry(before)) or "")
        if earlier and earlier.verdict and workspace not in self._half_written:
            known = earlier.verdict.get("unfinished", ())
            found |= {path for path in known if path in files and files[path] == old.get(path)}
        # No validator would notice the rows that a script left out when it raised.
        if failed and not self.task.has_evaluator and (answer := self._attempts.answer):
            whole = self._files(answer.tree) if answer.validated else {}
            for path in files.keys() & whole.keys():
                if files[path] != old.get(path):
                    now, then = await asyncio.gather(
                        *(self._lines(x[path]) for x in (files, whole))
                    )
                    found |= {path} if now < then else set()
        writing = await self._workspaces.unfinished(workspace) or ()
        active = {path for path in writing if Path(path).is_relative_to(self.task.submission)}
        # A writer may have finished since the snapshot was taken.
        latest = self._files(await self._workspaces.snapshot(workspace))
        digests = [{(path, each.digest) for path, each in x.items()} for x in (files, latest)]
        active |= {path for path, _ in digests[0] ^ digests[1]}
        (self._half_written.add if active else self._half_written.discard)(workspace)
        return sorted(found | active)

    async def _lines(self, entry: checkpoints.Entry) -> int:
        def count() -> int:
            _, chunks = self._workspaces.store.stream(entry.digest)
            return sum(chunk.count(b"\n") for _, chunk in chunks)

        return await asyncio.to_thread(count)

    async def _current(self, workspace: str) -> tuple[Attempt | None, AttemptFields]:
        """The attempt that the submission is now, if it is one, and the fields of a new one."""
        tree = await self.look(workspace)
        digest = self._digest(self._entry(tree))
        known = self._standing(workspace, digest)
        verdict = known.verdict if known and known.void else await self._verdict(tree)
        return known, {"workspace": workspace, "tree": tree, "digest": digest, "verdict": verdict}

    def heard(
        self, verdict: Fields | None, number: int | None = None, metric: float | None = None
    ) -> Submission:
        """What the agent may know of an attempt."""
        assert verdict is not None
        return Submission(**Scorer(self.task).visible(verdict), id=number, estimate=metric)

    def _void(self, reason: str) -> Fields:
        best = self._ledger.config.best_known
        return {"feasible": False, "reason": reason, "best_known": best, "void": True}

    def _update(self, attempt: Attempt, verdict: Mapping[str, Any]) -> None:
        fields: AttemptFields = {"id": attempt.id, "verdict": verdict}
        if not verdict.get("void"):
            fields["rescored"] = True
        self._write({"type": "note", "attempt": fields})

    # Scoring

    async def _verdict(self, tree: str | None) -> Mapping[str, Any]:
        entry = self._entry(tree)
        known = self._verdicts.get(self._digest(entry))
        if known and (self.task.shows_score or "validation" in known):  # 0.1.0 stored none
            return known
        return await self._judge(entry, lenient=True)

    async def _judge(self, entry: checkpoints.Entry | None, *, lenient: bool) -> dict[str, Any]:
        """With `lenient`, an evaluator's crash costs the run nothing: the score is put off."""
        verdict = await self._measure(entry, lenient=lenient)
        if not verdict.get("pending"):
            self._verdicts[self._digest(entry)] = verdict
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

    async def _measure(self, entry: checkpoints.Entry | None, *, lenient: bool) -> dict[str, Any]:
        async with self._extracted(entry) as path:
            scorer = Scorer(self.task, self._ledger.config.sandbox, self._cores(), self._pool)
            verdict = await scorer.verdict(path, lenient=lenient)
        if not verdict.get("pending"):
            verdict["version"] = self._ledger.config.task_version
        return verdict | {"inside_evaluator": True} if self.task.inside_evaluator else verdict

    @asynccontextmanager
    async def _extracted(self, entry: checkpoints.Entry | None) -> AsyncIterator[Path]:
        widen_thread_pool()
        folder = await asyncio.to_thread(self._new_folder)
        path = Path(folder, Path(self.task.submission).name)
        try:
            if entry and entry.kind == "file" and entry.size > self.task.max_bytes:
                with path.open("wb") as file:  # its size alone gets it refused
                    file.truncate(entry.size)
            elif entry:
                await asyncio.to_thread(checkpoints.extract, self._workspaces.store, entry, path)
            yield path
        finally:
            await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)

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
                verdict = self._verdicts.get(attempt.digest) or await self._judge(
                    self._entry(attempt.tree), lenient=False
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
            verdicts[digest] = await self._measure(self._entry(tree), lenient=False)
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
        entry, sign = self._entry(answer.tree), -1 if self.task.lower_is_better else 1
        fresh = [await self._measure(entry, lenient=False)]
        if fresh[0]["score"] == answer.score:
            return
        fresh += [await self._measure(entry, lenient=False) for _ in range(_MEASUREMENTS - 1)]
        ranked = sorted(fresh, key=lambda each: (each["feasible"], sign * (each["score"] or 0)))
        verdict = ranked[len(ranked) // 2] | {"measurements": [each["score"] for each in fresh]}
        self._write({"type": "note", "attempt": {"id": answer.id, "remeasured": verdict}})

    def keep_answer(self) -> None:
        """Put the run's answer in its `answer` folder, with its patch or its code. Blocking."""
        shutil.rmtree(self._folder.scoring, ignore_errors=True)  # with whatever a crash left
        shutil.rmtree(self._folder.answer, ignore_errors=True)
        answer = self._attempts.answer
        if answer and answer.feasible and (entry := self._entry(answer.tree)):
            self._folder.answer.mkdir(exist_ok=True)
            target = self._folder.answer / Path(self.task.submission).name
            checkpoints.extract(self._workspaces.store, entry, target)
            if self._attempts[0].baseline and (start := self._entry(self._attempts[0].tree)):
                before = Path(self._new_folder(), target.name)
                checkpoints.extract(self._workspaces.store, start, before)
                self._folder.patch(target.name).write_bytes(patch(before, target))
                shutil.rmtree(self._folder.scoring)
            else:
                copy_code(self._workspaces.store, answer, self.task.submission, self._folder.answer)
