"""The sequencer: runs each effect once, and hands results to the agent in one recorded order.

Live, a step's body runs in a task of its own; its outcome is made durable and then delivered.
On resume the same deliveries come from `playback`, and new work waits until they are used up.
In both cases a result is delivered only when agent code is idle, so that whatever the agent
does between two results, with any number of tasks, it does again.
"""

from __future__ import annotations

import asyncio
import contextvars
import math
import sys
import time
from collections import deque
from collections.abc import Awaitable, Callable, Collection, Coroutine, Hashable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

from igym.errors import LimitReached, UsageError
from igym.runtime.journal.records import (
    Scripted,
    StepCancelled,
    StepEnded,
    StepFields,
    StepStarted,
    Woken,
)
from igym.runtime.journal.values import pack, pack_error, unpack, unpack_error
from igym.runtime.journal.writer import JournalWriter
from igym.runtime.replay import task_paths
from igym.runtime.replay.delivery import Delivery
from igym.runtime.replay.locks import ResourceLocks
from igym.runtime.replay.playback import POLL, Playback
from igym.runtime.replay.step import FATAL, JournalEnded, Step, WakeUp
from igym_checkpoints import CheckpointError

T = TypeVar("T")

_UNWINDING = 5.0
"""Seconds for which the clean-up code of a halted agent has its new steps cancelled."""


class Sequencer:
    """Owns a run's steps. Agent code issues them here, and their bodies ask here for any change.

    Args:
        script: The records to replay first.
        seconds_left: Tells what is left of the run's time limit.
    """

    def __init__(
        self,
        writer: JournalWriter,
        script: list[Scripted],
        seconds_left: Callable[[], float | None],
    ) -> None:
        self.clock = writer.clock
        self._writer = writer
        self._ledger = writer.ledger
        self._seconds_left = seconds_left
        self._loop = asyncio.get_running_loop()
        self._outside = contextvars.copy_context()
        self._outside.run(task_paths.current.set, None)
        self._ready: deque[tuple[Step, StepEnded | Woken]] = deque()
        self._pump: asyncio.Task[None] | None = None
        self._issued = 0
        self._halted_at = math.inf
        self._running: set[Step] = set()
        self._queued: set[Step] = set()
        self._released = asyncio.Event()
        self._locks = ResourceLocks()
        self._tasks = task_paths.AgentTasks(str(self._ledger.restarts))
        self.delivery = Delivery(self._tasks)
        self.playback = Playback(script, self.delivery)
        self.held: list[Step] = []
        """Steps that a limit or an outage keeps waiting."""
        self.live = False
        """The script is used up, and new steps run."""
        self.overtime = False
        """A command that outlived the last driver ran past the time limit."""
        self.ending: asyncio.Future[BaseException] = self._loop.create_future()
        """Why the run stops."""
        self.halted = False

    @property
    def in_flight(self) -> list[Step]:
        """The steps whose bodies are at work, or wait to be."""
        return [step for step in self._running if not isinstance(step, WakeUp)]

    def start(self, agent: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        """Run the agent: against the record first, if there is one."""
        self.delivery.unwinding.outer = sys.exception()
        if self._writer.journal is None or len(self._ledger.sessions) > 1:
            self._pump = self.spawn(self._replay())
        else:
            self._go_live()
        return self._tasks.start(agent)

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """A task of the runtime's own, which is no agent code. If it fails, the run stops."""
        task = asyncio.Task(work, loop=self._loop, context=self._outside.copy())
        task.add_done_callback(self._check_task)
        return task

    def _check_task(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and (error := task.exception()):
            self.halt(error)

    # The agent's side

    def current_task(self) -> task_paths.AgentTask:
        task = task_paths.current.get()
        if task is None or task.family is not self._tasks:
            raise UsageError(
                "A Context works only in its agent's own code, not inside a step or a plain tool. "
                "To use it in a tool, give the tool a parameter of type igym.Context."
            )
        return task

    def issue(self, step: Step, *, awaited: bool = False) -> Step:
        """Give the step its id. `awaited` promises that the caller does nothing else first."""
        step.issuer = self.current_task()
        step.id = step.issuer.next_id()
        step.future = self._loop.create_future()
        if self.halted:
            # Clean-up code unwinds at once. Code that keeps swallowing that is left waiting.
            if time.monotonic() - self._halted_at < _UNWINDING:
                self._loop.call_soon(step.future.cancel)
            return step
        self.delivery.waiting[step.id] = step
        if (error := self.delivery.unwinding.handling()) is not None:
            step.in_handler = True
            self.delivery.unwinding.issued(step, error)
        self._issued += 1
        if self.live:
            self._launch(step)
        elif awaited and self._issued % 64:  # the odd turn of the loop lets other runs go on
            self.playback.answer_at_once(step)
        return step

    async def result(self, step: Step) -> StepEnded:
        """The record of an issued step. Raises the exception that it recorded, if any."""
        try:
            record: StepEnded = await step.future
        except asyncio.CancelledError:
            self.cancel(step)
            raise
        if "error" in record:
            step.raised = unpack_error(record["error"], step.error)
            raise step.raised
        return record

    def run(self, step: Step) -> Awaitable[StepEnded]:
        """Issue a step and give its `result`, which the caller awaits at once."""
        return self.result(self.issue(step, awaited=True))

    async def value_of(self, step: Step) -> Any:
        """Run a step. Live too, its value comes from the record, so replay cannot give another."""
        return unpack((await self.run(step))["value"], images=self._writer.images.folder)

    async def note(self, name: str, read: Callable[[], object]) -> StepEnded:
        """Record something that may be different next time, and return the record."""

        async def body(step: Step) -> StepFields:
            return {"value": pack(read())}

        return await self.run(Step("note", name, None, body))

    async def observe(self, name: str, read: Callable[[], T]) -> T:
        """`note`, but it returns the value."""
        value: T = unpack((await self.note(name, read))["value"])
        return value

    def cancel(self, step: Step) -> None:
        if self.halted or step.id in self.delivery.cancelled:
            return
        if step.held:  # a timer of the agent's own must not turn a limit or an outage into a result
            self.halt(step.held)
            return
        self.delivery.cancel(step)
        if self.live:
            record: StepCancelled = {"type": "cancel", "id": step.id, "t0": step.t0}
            self._outside.copy().run(self._writer.write, record)
            if step.task and step.interruptible:
                step.task.cancel()
        else:
            self.playback.note_cancelled(step)

    def expect(self, wake: WakeUp) -> None:
        """Give the wake-up its id. Its future gets a result when the agent is to be woken."""
        wake.issuer = self.current_task()
        wake.id = wake.issuer.next_wake_id()
        wake.future = self._loop.create_future()
        wake.in_handler = self.delivery.unwinding.handling() is not None
        self.delivery.wakes[wake.id] = wake
        if self.live:
            self._launch(wake)

    def forget(self, wake: WakeUp) -> None:
        if wake.future.cancel():
            del self.delivery.wakes[wake.id]
            if wake.task and wake.interruptible:
                wake.task.cancel()

    # For the bodies of steps

    def add_fields(self, step: Step, fields: StepFields) -> None:
        """Put these in the step's record, however its body ends."""
        step.extra.update(fields)

    def after(self, step: Step, callback: Callable[[], None]) -> None:
        """Call back once the step's record is durable."""
        step.when_done.append(callback)

    def shield(self, step: Step) -> None:
        """Let the rest of the body run even if the agent cancels the step."""
        step.interruptible = False

    async def lock(
        self,
        step: Step,
        reads: Collection[Hashable],
        writes: Collection[Hashable],
        *,
        background: bool,
    ) -> None:
        """Wait for earlier conflicting steps. Later ones wait until this one is durable.

        A run that has reached a limit does not wait for work in the `background`.
        """
        if reads or writes:
            request = self._locks.request(reads, writes)
            self.after(step, request.release)
            step.passive = True
            await request.wait()
        step.passive = background

    @contextmanager
    def queueing(self, step: Step) -> Iterator[None]:
        """A block that waits for a slot. While that is all the run does, its clock stands still."""
        self._queued.add(step)
        self._work_changed()
        try:
            yield
        finally:
            self._queued.discard(step)
            self.clock.set_running(True)
            self._work_changed()

    async def hold(self, step: Step, reason: BaseException) -> None:
        """Keep a step that a limit or an outage forbids, unrecorded and unseen by the agent.

        Work in flight finishes, and then the run ends. A resume issues the same step again.
        It returns only if the limits are raised meanwhile, and the body must then try again.
        """
        step.held = reason
        self.held.append(step)
        self._nudge()
        await self._released.wait()

    def release(self) -> None:
        """Let the held steps try again."""
        while self.held:
            self.held.pop().held = None
        self._released.set()
        self._released = asyncio.Event()

    def earlier_start(self, step: Step) -> StepStarted | None:
        """The record of a start of this step that has no result."""
        start = self._ledger.started.get(step.id)
        return start if start and start["fp"] == step.fingerprint else None

    async def record_start(
        self, step: Step, *, workspace: str | None = None, timer: bool = False
    ) -> None:
        """Record that a step begins, with the workspace that it may write to."""
        record: StepStarted = {
            "type": "start",
            "id": step.id,
            "fp": step.fingerprint,
            "kind": step.kind,
            "name": step.name,
        }
        if workspace:
            record["workspace"] = workspace
        if timer:
            record["timer"] = True
        # After a power cut a repeatable step just runs again, so its start needs no fsync.
        written = asyncio.Event()
        self._writer.write(record, written.set, sync=not step.repeatable)
        await written.wait()

    async def count_downtime(self, step: Step, seconds: float) -> None:
        """Put on the clock the `seconds` that a step has worked since a dead driver started it."""
        if start := self.earlier_start(step):
            self.clock.advance_to(start["t"] + seconds)
            if self.halt_if_out_of_time():  # it took so long that its result must not count
                self.overtime = True
                await asyncio.Event().wait()

    # From the record to live work

    async def _replay(self) -> None:
        await self.playback.play()
        self._pump = None
        if self._writer.journal:
            self._go_live()
            return
        while not self.halted:  # With no live calls, the agent ends or asks for something new.
            self.playback.wake_unrecorded()
            await self._tasks.idle()
            if self.delivery.waiting:
                self.halt(JournalEnded())
            await asyncio.sleep(POLL)

    def _go_live(self) -> None:
        if not self.halted and not self.halt_if_out_of_time():
            self.clock.set_running(True)
            for start in self._ledger.started.values():
                self.playback.claim(start)
            self.live = True
            for step in self.delivery.pending():
                self._launch(step)

    def _work_changed(self) -> None:
        if self._queued:
            working = (not s.passive and s not in self._queued for s in self._running)
            self.clock.set_running(any(working))

    def _launch(self, step: Step) -> None:
        step.t0 = self.clock.now()
        if (gap := step.t0 - step.issuer.resumed) > 1:
            step.extra["gap"] = round(gap)
        self._running.add(step)
        self._work_changed()
        step.task = asyncio.Task(self._execute(step), loop=self._loop, context=step.context)
        step.interruptible = False  # a task that is cancelled before it starts runs no clean-up

    async def _execute(self, step: Step) -> None:
        task_paths.current.set(None)
        step.interruptible = True
        try:
            if step.future.cancelled() or self.halted:
                raise asyncio.CancelledError
            if step.arguments and step.arguments.refusal and self.playback.checks_arguments:
                raise step.arguments.refusal
            outcome = await step.body(step)
        except asyncio.CancelledError:
            if self.halted or isinstance(step, WakeUp):
                self._running.discard(step)
                if step.future.cancelled() and not self.halted and self.earlier_start(step):
                    dropped: Woken = {"type": "wake", "id": step.id, "cancelled": True}
                    self._writer.write(dropped, sync=False)
                return
            outcome = {"cancelled": True}
            if not step.future.cancelled():  # the body raised it; the agent cancelled nothing
                step.error = RuntimeError(f"{step.name} was cancelled from within.")
                outcome = {"error": pack_error(step.error)}
        except BaseException as error:
            if isinstance(error, FATAL) or not isinstance(error, Exception):
                self._running.discard(step)
                self.halt(error)
                return
            step.error = error
            outcome = {"error": pack_error(error)}
        step.interruptible = False
        record: StepEnded | Woken
        if isinstance(step, WakeUp):
            record = {"type": "wake", "id": step.id, "fp": step.fingerprint, "t0": step.t0}
        else:
            record = {
                "type": "step",
                "id": step.id,
                "fp": step.fingerprint,
                "t0": step.t0,
                "kind": step.kind,
                "name": step.name,
                "request": step.request(),
            }
            fields: StepFields = record
            fields.update(outcome)
            fields.update(step.extra)
        try:
            self._writer.write(
                record, partial(self._durable, step, record), record["type"] == "step"
            )
        except CheckpointError as error:
            self.halt(error)

    def _durable(self, step: Step, record: StepEnded | Woken) -> None:
        self._running.discard(step)
        self._work_changed()
        step.task = None
        for callback in step.when_done:
            callback()
        step.when_done.clear()  # they refer to the step, and that cycle would hold its branch
        if self.halted:
            return
        if self._pump is None and not self._running and self.delivery.awaits_only(step):
            self._deliver(step, record)
            return
        self._ready.append((step, record))
        self._nudge()

    def _nudge(self) -> None:
        """Deliver what is ready, and then end the run if only held steps are left."""
        if self._pump is None and not self.halted:
            self._pump = self.spawn(self._deliver_ready())

    async def _deliver_ready(self) -> None:
        await self._tasks.idle()
        while self._ready:
            self._deliver(*self._ready.popleft())
            await self._tasks.idle()
        self._pump = None
        if self.held and all(step.held or step.passive for step in self._running):
            # A failure says more than a limit that another task reached meanwhile.
            reasons = (step.held for step in self.held if step.held)
            self.halt(min(reasons, key=lambda reason: isinstance(reason, LimitReached)))

    def _deliver(self, step: Step, record: StepEnded | Woken) -> None:
        if record["type"] == "wake":
            self.delivery.wake(step)
        else:
            self.delivery.deliver(step, record)

    # The end

    def halt_if_out_of_time(self) -> bool:
        if out := self._seconds_left() == 0:
            self.halt(LimitReached("The run reached its time limit."))
        return out

    def halt(self, reason: BaseException) -> None:
        """Stop the run: from now on nothing is started or delivered. The first reason stands."""
        if self.ending.done():
            return
        self.ending.set_result(reason)
        self.halted, self._halted_at = True, time.monotonic()
        if self._pump:
            self._pump.cancel()
        # Clean-up code, or another run, may depend on the agent's timers and threads.
        for wake in self.delivery.wakes.values():
            wake.ready.add_done_callback(partial(self._wake_late, wake))

    def _wake_late(self, wake: WakeUp, _: object) -> None:
        self.delivery.wake(wake)

    async def drain(self, grace: float) -> None:
        """End all work. What cannot be repeated has `grace` seconds to finish and be recorded."""
        tasks = {step.task for step in self._running if step.task}
        for step in self._running:
            if step.task and step.interruptible and step.repeatable:
                step.task.cancel()
        if tasks:
            await asyncio.wait(tasks, timeout=grace)
        if tasks := {task for task in tasks | self._tasks.tasks if not task.done()}:
            for task in tasks:
                task.cancel()
            done, _ = await asyncio.wait(tasks, timeout=2 * _UNWINDING)
            for task in done:
                if not task.cancelled():
                    task.exception()  # an error in unwinding is of no more use to anyone
