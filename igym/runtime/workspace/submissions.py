"""Deciding what is an attempt. `scoring` gives it a verdict, and `answer` chooses among them.

Tools, scaffolds and the driver report here. The submission is looked at after each call that may
write, when it is validated or submitted, and when the run stops. A changed one is an attempt, which
is void if it is half-written or comes from background work that was cancelled.
"""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable
from pathlib import Path

import igym_checkpoints as checkpoints
from igym.formatting import plain
from igym.runtime.journal.answer import Attempt
from igym.runtime.journal.ledger import Ledger
from igym.runtime.journal.records import AttemptFields, Fields, Note
from igym.runtime.layout import MAIN
from igym.runtime.workspace.feedback import Submission
from igym.runtime.workspace.scoring import Scoring
from igym.runtime.workspace.workspaces import Workspaces

_HALF_WRITTEN = "It is unfinished: a process is still writing it, or ended before it was done."
_CANCELLED = "The work that wrote it was cancelled."
_GLANCES = 5


class Submissions:
    """Turns reports into attempts.

    Where a method returns an attempt's fields for a step's record, nothing may be awaited between
    that and the record: the attempt's id is the next that is free.
    """

    def __init__(
        self,
        ledger: Ledger,
        workspaces: Workspaces,
        scoring: Scoring,
        write: Callable[[Note], None],
    ) -> None:
        self.scoring = scoring
        self._ledger = ledger
        self._attempts = ledger.attempts
        self._workspaces = workspaces
        self._write = write
        self._half_written: set[str] = set()
        """Workspaces whose submission may become whole without changing."""

    def _files(self, tree: str | None) -> dict[str, checkpoints.Entry]:
        """The submission's files, by their paths in the workspace."""
        root, entry = Path(self.scoring.task.submission).as_posix(), self.scoring.entry(tree)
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
        begun = self._ledger.trees or self._ledger.steps or self._ledger.started
        if begun or not (self.scoring.has_task and (files := self.scoring.task.start_files)):
            return
        tree = await self._workspaces.seed(files)
        note: Note = {"type": "note", "trees": {MAIN: tree}}
        if digest := self.scoring.digest(tree):
            verdict = await self.scoring.judge(tree, lenient=False)
            note["attempt"] = {
                "id": 0, "workspace": MAIN, "tree": tree, "digest": digest,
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
        if not self.scoring.has_task or (digest := self.scoring.digest(tree)) is None:
            return None
        estimate = None if self.scoring.task.shows_score else estimate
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
            verdict = await self.scoring.verdict(tree)
        if (known := self._standing(workspace, digest)) and known.verdict == verdict:
            return None
        fields: AttemptFields = {"workspace": workspace, "tree": tree, "digest": digest}
        return {"id": len(self._attempts), **fields, "verdict": verdict, **(estimate or {})}

    async def look(self, workspace: str) -> str | None:
        """Record what was written outside a call, or by an unfinished one. Returns the tree."""
        if not self.scoring.has_task or not self._workspaces.is_open(workspace):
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
        if estimate and known and known.validated and not self.scoring.task.shows_score:
            self._write({"type": "note", "attempt": {"id": known.id, **estimate}})
        return self.scoring.heard(fields["verdict"])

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
        return self.scoring.heard(
            attempt["verdict"], number, attempt.get("metric", metric)
        ), attempt

    def discard(self, workspace: str) -> None:
        """The agent has given up a branch's work."""
        for attempt in self._attempts.left_in(workspace):
            fields: AttemptFields = {"id": attempt.id, "verdict": self._void(_CANCELLED)}
            self._write({"type": "note", "attempt": fields})

    async def stopping(self) -> None:
        """The run's calls have been ended or left behind, and its sandbox is about to be closed."""
        if not self.scoring.has_task:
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
        return digest != self.scoring.digest(before)

    async def _unfinished(self, workspace: str, tree: str, *, failed: bool) -> list[str]:
        """The submission's half-written files."""
        before = self._ledger.trees.get(workspace)
        files, old = self._files(tree), self._files(before)
        # Past the disk limit, a writer gets an error and may close its file.
        limit = self._ledger.config.sandbox.disk
        found = {path for path, entry in files.items() if limit and entry.size == limit}
        # The sandbox that knew of a file may be gone, or have known it in another workspace.
        earlier = self._attempts.holding(self.scoring.digest(before) or "")
        if earlier and earlier.verdict and workspace not in self._half_written:
            known = earlier.verdict.get("unfinished", ())
            found |= {path for path in known if path in files and files[path] == old.get(path)}
        # No validator would notice the rows that a script left out when it raised.
        if failed and not self.scoring.task.has_evaluator and (answer := self._attempts.answer):
            whole = self._files(answer.tree) if answer.validated else {}
            for path in files.keys() & whole.keys():
                if files[path] != old.get(path):
                    now, then = await asyncio.gather(
                        *(self._lines(x[path]) for x in (files, whole))
                    )
                    found |= {path} if now < then else set()
        writing = await self._workspaces.unfinished(workspace) or ()
        active = {
            path for path in writing if Path(path).is_relative_to(self.scoring.task.submission)
        }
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
        digest = self.scoring.digest(tree)
        known = self._standing(workspace, digest)
        verdict = known.verdict if known and known.void else await self.scoring.verdict(tree)
        return known, {"workspace": workspace, "tree": tree, "digest": digest, "verdict": verdict}

    def _void(self, reason: str) -> Fields:
        best = self._ledger.config.best_known
        return {"feasible": False, "reason": reason, "best_known": best, "void": True}
