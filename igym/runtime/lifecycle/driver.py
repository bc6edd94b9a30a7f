"""The driver: it wires a run's parts together, and takes it from its first line to its end."""

from __future__ import annotations

import asyncio
import contextlib
import inspect
import time
import traceback
from collections.abc import Sequence
from typing import Any, cast

import anyio

from igym.errors import (
    IGymError,
    InfrastructureError,
    LimitReached,
    ModelError,
    ModelUnavailable,
    ReplayMismatch,
    StorageError,
    UsageError,
)
from igym.runtime.budget import Admission
from igym.runtime.context import Context, Parts
from igym.runtime.journal.ledger import Ledger, replay_script
from igym.runtime.journal.records import EndFields, Record, SessionEnded
from igym.runtime.journal.results import RunResult, summarise, write_summary
from igym.runtime.journal.values import Keep, pack
from igym.runtime.journal.writer import JournalWriter, Watcher
from igym.runtime.layout import MAIN, RunFolder, storage_errors
from igym.runtime.lifecycle import signals
from igym.runtime.lifecycle.other_writer import take_limits
from igym.runtime.lifecycle.preflight import Setup
from igym.runtime.lifecycle.publisher import Publisher
from igym.runtime.llm import ModelCalls
from igym.runtime.past import Past
from igym.runtime.replay import wakeups
from igym.runtime.replay.sequencer import Sequencer
from igym.runtime.replay.step import Diverged, JournalEnded
from igym.runtime.tools.execution import ToolCalls
from igym.runtime.tools.program_calls import Programs
from igym.runtime.tools.resources import RunSlots
from igym.runtime.workspace.answer_folder import keep_answer
from igym.runtime.workspace.scoring import Scoring
from igym.runtime.workspace.steps import WorkspaceSteps
from igym.runtime.workspace.submissions import Submissions
from igym.runtime.workspace.workspaces import Scope, Workspaces
from igym.tasks.scoring.sandboxes import SandboxPool
from igym_checkpoints import CheckpointError, Journal

_INFRASTRUCTURE = "InfrastructureError"
_GRACE = 5.0
_POLL = 0.25
_HEARTBEAT = 3.0
_TICK = 15.0
"""A crash loses at most this much of the run's clock."""


class Returned(Exception):
    """The agent has returned."""

    def __init__(self, output: object, keep: Keep) -> None:
        try:
            self.output = pack(output, keep=keep)
        except (UsageError, StorageError):  # not worth failing a finished run for
            self.output = pack(repr(output))


class Raised(Exception):
    """The agent has raised."""

    def __init__(self, error: BaseException) -> None:
        while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
            error = error.exceptions[0]
        self.error = error


class Suspended(Exception):
    """The user, or the system, asked the run to stop."""


class Driver:
    """One process's connection to a run. Without a journal, it replays and makes no live call.

    `records` are the run's so far, and `ledger` is their fold.
    """

    def __init__(
        self,
        folder: RunFolder,
        records: Sequence[Record],
        ledger: Ledger,
        setup: Setup,
        journal: Journal | None = None,
        watch: Watcher | None = None,
    ) -> None:
        self._folder, self._ledger, self._setup, self._journal = folder, ledger, setup, journal
        self._writer = writer = JournalWriter(
            folder.path, journal, ledger, watch=watch, on_error=lambda e: self._steps.halt(e)
        )
        attempts, task = ledger.attempts, setup.task
        self._admission = admission = Admission(
            ledger.config.limits, ledger, writer.clock, lambda: attempts.finished_episodes
        )
        steps = Sequencer(writer, replay_script(records), admission.seconds_left)
        workspaces = Workspaces(folder, ledger, task, writer if journal else None)
        self._steps: Sequencer = steps
        self._workspaces: Workspaces = workspaces
        self._slots = RunSlots()
        self._pool = SandboxPool()
        scoring = Scoring(
            folder,
            ledger,
            task,
            workspaces.store,
            writer.write,
            lambda: self._slots.cores,
            self._pool,
        )
        self._submissions = Submissions(ledger, workspaces, scoring, writer.write)
        models = ModelCalls(steps, writer, admission, setup.model, records)
        workspace_steps = WorkspaceSteps(steps, ledger, workspaces, self._submissions)
        programs = Programs(
            steps, writer, admission, models, workspaces, self._submissions, folder.replies
        )
        programs.recall(records)
        tools = ToolCalls(
            steps,
            workspace_steps,
            self._slots,
            models,
            programs,
            episodes_left=lambda: admission.episodes_left(attempts.episodes),
            retry_interrupted=ledger.sessions[-1].get("retry", False),
        )
        self._publisher = Publisher(folder, writer, steps, models, workspaces)
        self._parts = Parts(
            steps, models, tools, workspace_steps, admission, ledger, Past(folder.path)
        )

    async def drive(self) -> RunResult:
        """Run the agent, and raise what made it fail. If cancelled, it suspends the run first."""
        with signals.on_terminate(lambda: self._steps.halt(Suspended())):
            work = self._steps.spawn(self._drive())
            try:
                await asyncio.wait([work])
            except asyncio.CancelledError:
                self._steps.halt(Suspended())
                with anyio.CancelScope(shield=True):
                    await asyncio.wait([work])
                raise
        work.result()
        return self._result

    async def _drive(self) -> None:
        async with contextlib.AsyncExitStack() as stack:
            stack.enter_context(storage_errors(self._folder))
            if self._journal:
                stack.callback(self._journal.close)
                stack.push_async_callback(self._pool.close)
                stack.callback(self._steps.spawn(self._keep_house()).cancel)
                stack.callback(self._steps.spawn(self._publisher.run()).cancel)
                self._writer.announce(self._ledger.sessions[-1])
                stack.callback(self._steps.spawn(self._start_in_slots()).cancel)
            else:
                self._start()
            reason = await self._steps.ending
            self._steps.clock.set_running(False)
            if isinstance(reason, Returned | Raised) and (record := self._steps.playback.unasked()):
                reason = reason if isinstance(reason, Raised) else Diverged(record, None)
            end, error = self._describe(reason)
            if isinstance(reason, ModelError) and self._steps.live:
                self._workspaces.detach()  # jobs may be hours in; a resume collects them
            await self._steps.drain(_GRACE)
            if self._journal:
                error = await self._close(end, error)
            elif isinstance(reason, Returned | JournalEnded | Raised):
                error = self._compare(reason, end, error)
            self._result = summarise(self._folder, self._ledger)
            if error:
                raise error

    def _start(self) -> None:
        def ended(task: asyncio.Task[Any]) -> None:
            if task.cancelled():
                self._steps.halt(Raised(RuntimeError("The agent let a cancellation escape.")))
            else:
                error = task.exception()
                self._steps.halt(
                    Raised(error) if error else Returned(task.result(), self._writer.images.keep)
                )

        async def agent() -> Any:
            wakeups.intercept(self._steps)
            ctx = Context(self._parts, Scope())
            try:
                output = await self._setup.agent.function(ctx, **self._setup.settings)
            except SystemExit as error:  # it would end the event loop, with every other run on it
                raise RuntimeError(f"The agent called exit({error.code!r}).") from error
            if inspect.iscoroutine(output):
                output.close()
                raise UsageError(f"The agent returned {output.__qualname__}() without `await`.")
            return output

        if not self._steps.halted:
            self._steps.start(agent()).add_done_callback(ended)

    async def _start_in_slots(self) -> None:
        """Hold the run's own CPUs and GPUs until it is cancelled. The clock has not started."""
        async with self._slots.reserve(self._ledger.config.cpus, self._ledger.config.gpus):
            try:
                await self._submissions.starting()
            except Exception as error:
                self._steps.halt(error)
            self._start()
            await asyncio.Event().wait()

    async def _keep_house(self) -> None:
        """Watch the time limit and others' requests, and keep the clock and the lease fresh."""
        assert self._journal
        beat = time.monotonic()
        while True:
            left = (
                self._admission.seconds_left()
                if self._steps.live and not self._steps.halted
                else None
            )
            if left == 0:
                self._steps.halt_if_out_of_time()
            await asyncio.sleep(min(_POLL, left or _POLL))
            if self._folder.stop_request.exists():
                self._steps.halt(Suspended())
            if self._steps.live and not self._steps.halted:
                self._take_limits()
            if self._steps.clock.now() - self._ledger.seconds > _TICK:
                self._writer.write({"type": "note"})
            if time.monotonic() - beat > _HEARTBEAT:
                beat = time.monotonic()
                await asyncio.to_thread(self._journal.heartbeat)

    def _take_limits(self) -> None:
        limits = take_limits(self._folder.journal, self._admission.limits)
        if limits != self._admission.limits:
            self._writer.write({"type": "note", "limits": vars(limits)})
            self._admission.raise_limits(limits)
            self._steps.release()

    def _describe(self, reason: BaseException) -> tuple[EndFields, BaseException | None]:
        """The fields of the `end` record, and what to raise."""
        steps = self._steps
        if isinstance(reason, Returned):
            return {"status": "finished", "output": reason.output}, None
        if isinstance(reason, Suspended | JournalEnded):
            return {"status": "interrupted"}, None
        if isinstance(reason, Diverged):
            from igym.runtime.replay.mismatch import report

            reason = ReplayMismatch(report(self._folder, reason))
            if (before := self._ledger.previous_ends[-1]) and before["status"] == "limit":
                return {"status": "limit", "error": before["error"]}, reason  # it stands as it did
        end: EndFields = {}
        if isinstance(reason, Raised):
            reason = reason.error
            if not steps.playback.unasked():
                end = steps.delivery.unwinding.describe(reason)
        if isinstance(reason, LimitReached):
            return {"status": "limit", "error": str(reason), **end}, None
        return _failure(reason) | end, reason

    async def _close(self, end: EndFields, error: BaseException | None) -> BaseException | None:
        """Finish the scoring and record the end. Returns what to raise."""
        assert self._journal
        try:
            await self._parts.models.close()
            await self._parts.tools.close()
            try:
                worked = self._steps.live or end["status"] == "finished"
                if worked and not self._steps.overtime and end.get("cause") != _INFRASTRUCTURE:
                    await self._submissions.stopping()
            finally:
                # After a failed replay, commands that outlived the last driver can be collected.
                if self._steps.live or error is None:
                    await self._workspaces.close()
            if end["status"] in ("finished", "limit") and error is None:
                await self._score()
            if self._ledger.config.task_view:
                await asyncio.to_thread(
                    keep_answer, self._folder, self._ledger, self._workspaces.store
                )
        except (IGymError, CheckpointError, OSError) as failure:
            if error is None:
                error = failure
                end = {**end, **_failure(failure)}
        answer = self._ledger.attempts.answer
        end["answer"] = answer.id if answer else None
        await self._writer.write_durably(cast(SessionEnded, {"type": "end", **end}))
        write_summary(self._folder, self._ledger, self._journal.size)
        return error

    async def _score(self) -> None:
        if MAIN in self._ledger.trees:
            await self._workspaces.open(Scope())
            self._workspaces.check(MAIN)
        await self._submissions.scoring.rescore()
        await self._submissions.scoring.remeasure()

    def _compare(
        self, reason: BaseException, end: EndFields, error: BaseException | None
    ) -> BaseException | None:
        """For a replay with no live calls: whether the agent ended as the record says."""
        from igym.runtime.replay.mismatch import report, report_output

        recorded = self._ledger.end
        if not recorded or recorded["status"] != "finished":
            return error
        if isinstance(reason, JournalEnded):
            step = self._steps.delivery.first_waiting
            return ReplayMismatch(report(self._folder, Diverged(None, step)))
        difference = None if error else report_output(recorded["output"], end["output"])
        return ReplayMismatch(difference) if difference else error


def _failure(error: BaseException) -> EndFields:
    ours = isinstance(error, IGymError | CheckpointError)
    text = str(error) if ours else "".join(traceback.format_exception_only(error)).strip()
    return {
        "status": "interrupted" if isinstance(error, ModelUnavailable) else "failed",
        "error": text.encode(errors="replace").decode(),
        "cause": _INFRASTRUCTURE
        if isinstance(error, InfrastructureError | CheckpointError)
        else type(error).__name__,
    }
