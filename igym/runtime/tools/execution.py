"""A tool call as a step: its locks, its slots, the crash rule, and the commit of what it wrote."""

from __future__ import annotations

import asyncio
import errno
import inspect
import math
from collections import Counter
from collections.abc import AsyncIterator, Callable, Collection, Hashable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import anyio

from igym.errors import (
    IGymError,
    LimitReached,
    StorageError,
    ToolError,
    ToolInterrupted,
    ToolTimeout,
)
from igym.formatting import clip
from igym.images import images_in
from igym.models import Message, ToolCall
from igym.runtime.journal.records import StepCancelled, StepEnded, StepFields
from igym.runtime.journal.values import pack, preview, unpack
from igym.runtime.llm import ModelCalls
from igym.runtime.replay.arguments import Arguments
from igym.runtime.replay.locks import WORKSPACE
from igym.runtime.replay.sequencer import Sequencer
from igym.runtime.replay.step import FATAL, Step
from igym.runtime.tools.context import ToolContext
from igym.runtime.tools.definition import Session, Tool
from igym.runtime.tools.program_calls import Programs
from igym.runtime.tools.resources import Needs, RunSlots, cpu_count
from igym.runtime.workspace.steps import WorkspaceSteps
from igym.runtime.workspace.workspaces import Scope, command_prefix
from igym.sandbox import Outcome

if TYPE_CHECKING:
    from igym.processes import ProcessPool

Call = tuple[Tool[Any] | ToolError, ToolCall]
"""A model's call, with its tool or else what is wrong with it."""

# Once a step is held, other tasks may finish with this many tool calls each. One that polls for
# the held task would never finish.
_LAST_CALLS = 100
_LONGEST_RESULT = 100_000
"""Characters. One longer result could fill a context window, and fail every later request."""
_DISK_FULL = (errno.ENOSPC, errno.EDQUOT)


def resources(tool: Tool[Any], scope: Scope) -> tuple[set[Hashable], set[Hashable]]:
    """What a call reads and writes."""

    def resolved(names: Collection[str]) -> set[Hashable]:
        return {(WORKSPACE, scope.workspace) if name == WORKSPACE else name for name in names}

    writes = resolved(tool.writes)
    if isinstance(tool.owner, Session):
        writes.add(id(tool.owner))
    return resolved(tool.reads), writes


def tool_message(call: ToolCall, outcome: object, *, failed: bool = False) -> Message:
    """What the model is told of a value, or of a failure."""
    if failed and not isinstance(outcome, IGymError):
        outcome = f"{type(outcome).__name__}: {outcome}"
    text = f"Error: {outcome}" if failed else str(outcome)
    text = clip(text, _LONGEST_RESULT).encode(errors="replace").decode()
    return Message("tool", text, (), call.id, failed, images=images_in(outcome))


class ToolCalls:
    """A run's tool calls, and its calls of plain functions through `ctx.step`.

    Args:
        models: It knows which calls and messages the journal holds already.
        episodes_left: Tells how many more episodes may begin.
        retry_interrupted: Repeat even the calls that are not idempotent, after a crash.
    """

    def __init__(
        self,
        steps: Sequencer,
        workspace_steps: WorkspaceSteps,
        slots: RunSlots,
        models: ModelCalls,
        programs: Programs,
        *,
        episodes_left: Callable[[], int | None],
        retry_interrupted: bool,
    ) -> None:
        self._steps = steps
        self._workspace_steps = workspace_steps
        self._workspaces = workspace_steps.workspaces
        self._slots = slots
        self._models = models
        self._pack = partial(pack, keep=models.images.keep)
        self._programs = programs
        self._episodes_left = episodes_left
        self._retry_interrupted = retry_interrupted
        self._last_calls: Counter[str] = Counter()
        self._processes: ProcessPool | None = None

    # Agent code

    async def for_function(self, call: partial[Any]) -> Any:
        """Call a plain function as a step, and return its value or raise its error."""

        async def body(step: Step) -> StepFields:
            if self._steps.held:
                await self._admit(step, may_submit=False)
            return {"value": self._pack(await self._await_or_thread(call))}

        name = getattr(call.func, "__name__", type(call.func).__name__)
        values = [*call.args, call.keywords] if call.keywords else [*call.args]
        given = Arguments(values, owner=getattr(call.func, "__self__", None))
        request = partial(preview, given.packed)
        return await self._steps.value_of(
            Step("step", name, given.packed, body, request=request, arguments=given)
        )

    async def for_code(self, scope: Scope, tool: Tool[Any], arguments: Mapping[str, Any]) -> Any:
        """Call a tool as a step, and return its value or raise its error."""

        async def body(step: Step) -> StepFields:
            return {"value": self._pack(await self._call(step, scope, tool, arguments))}

        given = Arguments(arguments)
        identity = {"workspace": scope.workspace, "arguments": given.packed}
        step = Step("tool", tool.name, identity, body, arguments=given, **self._step_options(tool))
        return await self._steps.value_of(step)

    async def for_model(self, scope: Scope, calls: Sequence[Call]) -> list[Message]:
        """Make a model's calls, each as a step that gives a message whatever happens."""
        steps = [
            self._steps.issue(self._step_for(scope, *call), awaited=len(calls) == 1)
            for call in calls
        ]
        messages: list[Message] = []
        try:
            for step in steps:
                messages.append(self._models.recorded_message(await self._steps.result(step)))
        except BaseException:
            for step in steps[len(messages) + 1 :]:
                self._steps.cancel(step)
            raise
        return messages

    def _step_for(self, scope: Scope, tool: Tool[Any] | ToolError, call: ToolCall) -> Step:
        async def body(step: Step) -> StepFields:
            try:
                if isinstance(tool, ToolError):
                    raise tool
                message = tool_message(call, await self._call(step, scope, tool, call.arguments))
            except FATAL:
                raise
            except Exception as error:
                message = tool_message(call, error, failed=True)
            self._models.images.keep_all([message])
            return {"message": message.to_record()}

        def request() -> object:  # the arguments are left out if a recorded reply has them
            return brief if call.id in self._models.call_ids else identity

        brief = {"workspace": scope.workspace, "call": call.id}
        identity = brief | {"arguments": pack(call.arguments, loosely=True)}
        options = {} if isinstance(tool, ToolError) else self._step_options(tool)
        return Step("tool", call.name, identity, body, request=request, **options)

    def _step_options(self, tool: Tool[Any]) -> dict[str, Any]:
        def restore(record: StepEnded | StepCancelled) -> None:
            if isinstance(tool.owner, Session) and "state" in record:
                tool.owner.restore(unpack(record["state"], images=self._models.images.folder))

        on_replay = None if tool.owner is None else restore
        return {"repeatable": tool.options.get("idempotent", False), "on_replay": on_replay}

    # The body of a step

    async def _call(
        self, step: Step, scope: Scope, tool: Tool[Any], given: Mapping[str, Any]
    ) -> Any:
        steps, writes = self._steps, WORKSPACE in tool.writes
        if code := tool.options.get("code"):
            steps.add_fields(step, {"code": code})
        await steps.lock(step, *resources(tool, scope), background=scope.background)
        await self._admit(step, may_submit=writes)
        arguments = tool.validate(given)
        workspace = collect = context = None
        if writes or tool.context_kind:
            self._workspace_steps.note_finished(step)
            collect = command_prefix(step.id, step.fingerprint) if step.repeatable else None
            workspace = await self._workspaces.open(scope, collect)
        self._refuse_repeat(step)
        waiting = partial(steps.queueing, step)
        async with self._slots.hold(_needs(tool, scope), scope.workspace, waiting) as gpus:
            if workspace and tool.context_parameter:
                context = arguments[tool.context_parameter] = ToolContext(
                    step,
                    workspace,
                    gpus,
                    scope=scope,
                    programs=self._programs,
                    steps=steps,
                    slots=self._slots,
                    workspaces=self._workspaces,
                    submissions=self._workspace_steps.submissions,
                )
            if (writes or not step.repeatable) and collect not in self._workspaces.collecting:
                await steps.record_start(step, workspace=scope.workspace if writes else None)
            try:
                value = await self._invoke(tool, arguments)
            except (Exception, asyncio.CancelledError) as error:
                cancelled = isinstance(error, asyncio.CancelledError)
                if cancelled and not step.repeatable:
                    steps.add_fields(step, {"open": True})
                if workspace and isinstance(error, OSError) and error.errno in _DISK_FULL:
                    raise StorageError(f"The run's disk is full ({error}). Free some.") from error
                if not isinstance(error, FATAL) and not (cancelled and steps.halted):
                    if workspace:
                        self._workspaces.check(scope.workspace)
                    given_up = cancelled and scope.background
                    await self._keep_effects(step, scope, tool, cancelled=given_up, failed=True)
                raise
        estimate = context._estimate if context else None
        failed = isinstance(value, Outcome) and not value.ok
        await self._keep_effects(step, scope, tool, estimate=estimate, failed=failed)
        return value

    async def _admit(self, step: Step, *, may_submit: bool) -> None:
        """Hold the step if a limit forbids it."""
        steps = self._steps
        while may_submit and self._episodes_left() == 0:
            await steps.hold(step, LimitReached("The run reached its episode limit."))
        if steps.held and (reason := steps.held[0].held):
            self._last_calls[step.issuer.path] += 1
            if self._last_calls[step.issuer.path] > _LAST_CALLS:
                await steps.hold(step, reason)
                self._last_calls.clear()
                await self._admit(step, may_submit=may_submit)

    def _refuse_repeat(self, step: Step) -> None:
        """The crash rule: a call that may have taken effect is not made twice."""
        if step.repeatable or self._retry_interrupted or not self._steps.earlier_start(step):
            return
        self._steps.add_fields(step, {"open": True})
        advice = ". To repeat it, resume with --retry-interrupted."
        if "call" in step.identity:  # a model asked for it
            advice = ": check before you call it again."
        raise ToolInterrupted(
            f"A crash interrupted this call of {step.name}, and it was not repeated. "
            f"It may or may not have taken effect{advice}"
        )

    async def _keep_effects(self, step: Step, scope: Scope, tool: Tool[Any], **how: Any) -> None:
        """Add to the record what the call did to its workspace and its session."""
        self._steps.shield(step)
        if WORKSPACE in tool.writes:
            await self._workspace_steps.commit(step, scope.workspace, **how)
        if isinstance(tool.owner, Session):
            self._steps.add_fields(step, {"state": self._pack(tool.owner.save())})

    async def _invoke(self, tool: Tool[Any], arguments: dict[str, Any]) -> Any:
        call = tool.bind(arguments)
        if tool.options.get("process"):
            return await self._process_pool().run(call, partial(_time_limit, tool))
        async with _time_limit(tool):
            return await self._await_or_thread(call)

    async def _await_or_thread(self, call: partial[Any]) -> Any:
        """Await an async function; run any other in a thread, which cancelling leaves behind."""
        try:
            if inspect.iscoroutinefunction(call.func):
                return await call()
            threads = self._threads
            value = await anyio.to_thread.run_sync(call, abandon_on_cancel=True, limiter=threads)
            return await value if inspect.isawaitable(value) else value
        except SystemExit as error:  # it would end the event loop, with every other run on it
            raise ToolError(f"It called exit({error.code!r}).") from error

    @cached_property
    def _threads(self) -> anyio.CapacityLimiter:
        return anyio.CapacityLimiter(math.inf)

    def _process_pool(self) -> ProcessPool:
        from igym.processes import ProcessPool

        self._processes = self._processes or ProcessPool(max(2, cpu_count()))
        return self._processes

    async def close(self) -> None:
        if self._processes:
            await self._processes.close()


def _needs(tool: Tool[Any], scope: Scope) -> Needs:
    """The slots that a call waits for. A branch sets a floor for the calls that write to it."""
    options, writes = tool.options, WORKSPACE in tool.writes
    return Needs(
        max(options.get("cpus", 0), scope.cpus if writes else 0),
        max(options.get("gpus", 0), scope.gpus if writes else 0),
        max(options.get("memory", 0), 0),
    )


def _time_limit(tool: Tool[Any]) -> AbstractAsyncContextManager[None]:
    seconds = tool.options.get("timeout")
    return nullcontext() if seconds is None else _within(seconds, tool)


@asynccontextmanager
async def _within(seconds: float, tool: Tool[Any]) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(seconds) as limit:
            yield
    except TimeoutError:
        if not limit.expired():  # the tool's own
            raise
        raise ToolTimeout(f"{tool.name} timed out after {seconds:g} s.") from None
