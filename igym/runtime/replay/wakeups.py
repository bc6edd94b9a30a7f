"""Wake-ups: asyncio's own timers and threads, when agent code uses them.

`asyncio.sleep`, `timeout` and `wait_for` rest on the loop's `call_later` and `call_at`, and
`to_thread` on its `run_in_executor`. Those three are wrapped, so that the sequencer wakes the agent
and records where that fell among its results. Replay waits for no timer. It does run a thread's
function again, which is agent code: it may change the agent's variables, or use `ctx`.
"""

from __future__ import annotations

import asyncio
import contextvars
import math
import reprlib
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import anyio

from igym.runtime.journal.records import StepFields
from igym.runtime.replay import task_paths
from igym.runtime.replay.sequencer import Sequencer
from igym.runtime.replay.step import Step, WakeUp
from igym.runtime.replay.timers import put_off, wait_out

T = TypeVar("T")

_AGENT_THREADS = 64
"""How many threads the agent's own code can have at once. Steps and tools have no limit."""

_owner: contextvars.ContextVar[tuple[Sequencer, Callable[[], anyio.CapacityLimiter]] | None]
_owner = contextvars.ContextVar("igym_owner", default=None)
_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = 1000


def intercept(steps: Sequencer) -> None:
    """Take over the timers and threads of the calling task, and of all that it starts."""
    _owner.set((steps, cache(lambda: anyio.CapacityLimiter(_AGENT_THREADS))))
    loop = asyncio.get_running_loop()
    if not isinstance(getattr(loop.call_at, "__self__", None), _LoopHooks):
        hooks = _LoopHooks(loop)
        for name in ("call_later", "call_at", "run_in_executor"):
            setattr(loop, name, getattr(hooks, name))


def in_thread(work: Callable[[], T]) -> asyncio.Future[T]:
    """Start the runtime's own `work` in the loop's pool, which is quicker than the agent's."""
    return contextvars.Context().run(asyncio.get_running_loop().run_in_executor, None, work)


def widen_thread_pool() -> None:
    """Lift anyio's limit on threads, before the sandbox or a scorer asks it for one.

    The agent's own threads may fill that pool while they wait for those. anyio is slow to load, so
    a run that uses neither leaves it alone.
    """
    anyio.to_thread.current_default_thread_limiter().total_tokens = math.inf


def _agents_sequencer() -> Sequencer | None:
    """That of the agent code that is calling, unless its run has ended."""
    owner = _owner.get()
    return owner[0] if owner and task_paths.current.get() and not owner[0].halted else None


class _LoopHooks:
    """Stand-ins for three methods of an event loop. Calls from outside a run pass through."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._call_at: Callable[..., asyncio.TimerHandle] = loop.call_at
        self._run_in_executor: Callable[..., asyncio.Future[Any]] = loop.run_in_executor

    def call_later(self, delay: float, *call: Any, **options: Any) -> Any:
        return self.call_at(self._loop.time() + delay, *call, delay=delay, **options)

    def call_at(
        self,
        when: float,
        callback: Callable[..., object],
        *args: Any,
        context: contextvars.Context | None = None,
        delay: float | None = None,
    ) -> Any:
        if (steps := _agents_sequencer()) is None:
            return self._call_at(when, callback, *args, context=context)
        seconds = when - self._loop.time()
        # anyio's deadlines check the loop's clock when they are called, so they cannot be hurried.
        skippable = not str(getattr(callback, "__module__", "")).startswith("anyio")

        async def body(step: Step) -> StepFields:
            await (wait_out(steps, step, seconds) if skippable else asyncio.wait([wake.ready]))
            inside = f"{step.issuer.path}."
            if any(f"{held.issuer.path}.".startswith(inside) for held in steps.held):
                await put_off(steps, step)
            return {}

        wake = WakeUp("timer", str(delay), body, self._loop.create_future(), skippable=skippable)
        steps.expect(wake)
        timer = _TimerHandle(steps, wake, self._call_at(when, wake.ready.set_result, None))
        wake.future.add_done_callback(
            lambda _: timer.cancelled() or callback(*args), context=context
        )
        return timer

    def run_in_executor(self, executor: Any, function: Any, *args: Any) -> asyncio.Future[Any]:
        steps, owner = _agents_sequencer(), _owner.get()
        if executor or not owner:
            work = self._run_in_executor(executor, function, *args)
        else:  # not in the loop's small pool, which the runtime needs, and which an exit waits for
            limiter = owner[1]() if steps else anyio.CapacityLimiter(math.inf)
            thread = anyio.to_thread.run_sync(
                function, *args, abandon_on_cancel=True, limiter=limiter
            )
            work = asyncio.Task(thread, context=contextvars.Context())
        return _in_order(steps, work, (*getattr(function, "args", ()), *args)) if steps else work


def _in_order(
    steps: Sequencer, work: asyncio.Future[Any], args: tuple[Any, ...]
) -> asyncio.Future[Any]:
    """A future that gets the outcome of `work` when the sequencer says so."""

    async def body(step: Step) -> StepFields:
        await asyncio.wait([work])
        return {}

    def hand_over(_: object) -> None:
        if outcome.done() or work.cancelled():
            outcome.cancel()
        elif error := work.exception():
            outcome.set_exception(error)
        else:
            outcome.set_result(work.result())

    def give_up(_: object) -> None:
        steps.forget(wake)
        work.cancel()

    label = _brief.repr([value for value in args if not callable(value)])
    wake = WakeUp("thread", label, body, work, skippable=False)
    steps.expect(wake)
    outcome = work.get_loop().create_future()
    wake.future.add_done_callback(hand_over)
    outcome.add_done_callback(give_up)
    return outcome


class _TimerHandle:
    """What agent code gets in place of an `asyncio.TimerHandle`."""

    def __init__(self, steps: Sequencer, wake: WakeUp, handle: asyncio.TimerHandle) -> None:
        self._steps, self._wake, self._handle = steps, wake, handle
        self.when, self.cancelled = handle.when, handle.cancelled

    def cancel(self) -> None:
        self._handle.cancel()
        self._steps.forget(self._wake)
