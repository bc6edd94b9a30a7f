"""`Context`: everything that an agent does to the world goes through it, and is recorded."""

from __future__ import annotations

import asyncio
import dataclasses
import math
import time
from collections.abc import Awaitable, Callable, Generator, Iterable, Sequence
from functools import cached_property, partial
from random import Random
from typing import TYPE_CHECKING, Any, NoReturn, ParamSpec, Self, TypeVar, overload

from igym.errors import UsageError
from igym.models import Message, ToolCall, user
from igym.runtime.budget import Admission, Budget, Share
from igym.runtime.journal.ledger import Ledger
from igym.runtime.llm import ModelCalls
from igym.runtime.past import Conversation, Past, PastAttempt
from igym.runtime.replay import task_paths
from igym.runtime.replay.sequencer import Sequencer
from igym.runtime.replay.timers import Deadline, timer
from igym.runtime.reply import Reply
from igym.runtime.tools.definition import Tool, by_name, check_tool
from igym.runtime.tools.dispatch import dispatch, run_subagent
from igym.runtime.tools.execution import ToolCalls
from igym.runtime.tools.files import Files
from igym.runtime.workspace.feedback import Submission
from igym.runtime.workspace.steps import WorkspaceSteps
from igym.runtime.workspace.workspaces import Scope
from igym.sandbox import Outcome
from igym.tasks import TaskView

if TYPE_CHECKING:
    from pydantic import BaseModel

P = ParamSpec("P")
T = TypeVar("T")
M = TypeVar("M", bound="BaseModel")


@dataclasses.dataclass
class Parts:
    """The parts of the runtime that a run's contexts pass their calls on to."""

    steps: Sequencer
    models: ModelCalls
    tools: ToolCalls
    workspaces: WorkspaceSteps
    admission: Admission
    ledger: Ledger
    past: Past

    @cached_property
    def view(self) -> TaskView:
        stored = self.ledger.config.task_view
        return TaskView(**stored) if stored else _NoTask()

    @cached_property
    def random(self) -> Random:
        return _AgentRandom(self.ledger.config.seed)


class Context:
    """An agent's handle on its run. Any number of tasks may use it at once."""

    _igym_context = "agent"

    def __init__(self, parts: Parts, scope: Scope) -> None:
        self._parts = parts
        self._steps = parts.steps
        self._scope = scope

    @property
    def task(self) -> TaskView:
        """What the agent may know of its task. It is false in a run that has none."""
        return self._parts.view

    @property
    def workspace(self) -> Files:
        """The workspace's files."""
        return Files(self._scope.workspace, self.call)

    @property
    def random(self) -> Random:
        """Seeded by the run's seed."""
        return self._parts.random

    # Models and tools

    @overload
    async def llm(
        self,
        messages: str | Sequence[Message],
        *,
        tools: Iterable[Tool[Any]] = (),
        output: None = None,
        **settings: Any,
    ) -> Message: ...
    @overload
    async def llm(
        self,
        messages: str | Sequence[Message],
        *,
        tools: Iterable[Tool[Any]] = (),
        output: type[M],
        **settings: Any,
    ) -> Reply[M]: ...
    async def llm(
        self,
        messages: str | Sequence[Message],
        *,
        tools: Iterable[Tool[Any]] = (),
        output: type[BaseModel] | None = None,
        **settings: Any,
    ) -> Message:
        """Call the model.

        With `output`, the reply's `.output` is an instance of it (`None` if it calls a tool).
        A malformed reply is shown its error, twice at most. `settings` are defaults that the
        user's own override; `model=` names another model for this call.

        Raises:
            ContextOverflow, RequestRejected, MalformedOutput: The agent may try something else.
            LimitReached: This context's share of the budget is spent.
        """
        if isinstance(messages, str | Message):
            messages = [user(messages) if isinstance(messages, str) else messages]
        offered = {tool.label: tool.schema for tool in by_name(tools or ()).values()}
        models, shares = self._parts.models, self._scope.shares
        if output is None:
            return await models.ask(shares, messages, offered, settings)
        return await models.ask_for(shares, messages, offered, settings, output)

    async def dispatch(
        self, calls: Sequence[ToolCall], tools: Iterable[Tool[Any]]
    ) -> list[Message]:
        """Run a model's calls. Each gets one message, in call order; a failure is a message too."""
        subagent = partial(run_subagent, self._steps, self)
        return await dispatch(self._parts.tools, self._scope, calls, tools, subagent)

    async def call(self, tool: Tool[T], /, **arguments: Any) -> T:
        """Run one tool and return its value, or raise what it raised."""
        check_tool(tool)
        if tool.context_kind == "agent":
            value: T = await run_subagent(self._steps, self, tool, arguments)
        else:
            value = await self._parts.tools.for_code(self._scope, tool, arguments)
        return value

    @overload
    async def step(self, fn: Callable[P, Awaitable[T]], /, *a: P.args, **k: P.kwargs) -> T: ...
    @overload
    async def step(self, fn: Callable[P, T], /, *a: P.args, **k: P.kwargs) -> T: ...
    async def step(self, fn: Callable[..., Any], /, *a: Any, **k: Any) -> Any:
        """Call `fn` and record its value or exception. If a crash interrupts it, it runs again."""
        if not callable(fn):
            raise UsageError("Pass the function and its arguments apart: ctx.step(fn, *args).")
        return await self._parts.tools.for_function(partial(fn, *a, **k))

    # Time and budget

    async def now(self) -> float:
        """Seconds since the epoch."""
        return await self._steps.observe("now", time.time)

    async def elapsed(self) -> float:
        """Seconds that the run has been working. Downtime does not count."""
        return await self._steps.observe("elapsed", self._steps.clock.now)

    async def sleep(self, seconds: float) -> None:
        """Wait, but not on replay."""
        await self._steps.run(timer(self._steps, "sleep", seconds))

    def timeout(self, seconds: float | None) -> Deadline:
        """For `with` or `async with`: cancels the block after `seconds` and raises TimeoutError."""
        return Deadline(self._steps, seconds)

    async def remaining(self) -> Budget:
        """What is left of the limits, and of this context's share of them."""
        admission, attempts = self._parts.admission, self._parts.ledger.attempts

        def read() -> dict[str, Any]:
            episodes = admission.episodes_left(attempts.episodes)
            return vars(admission.remaining(self._scope.shares)) | {"episodes": episodes}

        return Budget(**await self._steps.observe("remaining", read))

    def share(
        self,
        fraction: float | None = None,
        *,
        calls: int | None = None,
        tokens: int | None = None,
        cost: float | None = None,
    ) -> Context:
        """A context that may spend `fraction` of this one's limits, and at most the amounts given.

        Past that, its `llm` raises `LimitReached`.
        """
        if fraction is not None and not 0 < fraction <= 1:
            raise UsageError(f"A share's fraction is above 0 and at most 1, not {fraction}.")
        share = Share(self._steps.current_task().next_id(), fraction, Budget(calls, tokens, cost))
        scope = dataclasses.replace(self._scope, shares=(*self._scope.shares, share))
        return Context(self._parts, scope)

    # The run so far

    @property
    def restarted(self) -> bool:
        """Whether the agent has started again from its first line, in a run that has a past."""
        return self._parts.ledger.restarts > 0

    async def attempts(self) -> list[PastAttempt]:
        """All the run's attempts so far, with nothing that the task hides."""
        attempts, scoring = self._parts.ledger.attempts, self._parts.workspaces.submissions.scoring

        def verdicts() -> list[dict[str, Any]]:
            return [vars(scoring.heard(each.verdict, each.id, each.metric)) for each in attempts]

        return await self._parts.past.attempts(await self._steps.note("attempts", verdicts))

    async def conversations(self) -> list[Conversation]:
        """All the run's conversations so far, the latest last."""
        return await self._parts.past.conversations(await self._steps.note("conversations", list))

    async def unmerged(self) -> dict[str, Outcome]:
        """The branches that were neither merged nor closed, with their last commands' outcomes."""
        return await self._parts.past.unmerged(await self._steps.note("unmerged", list))

    # Workspaces and submissions

    def branch(
        self,
        name: str | None = None,
        *,
        of: str | None = None,
        cpus: int = 0,
        gpus: int = 0,
        background: bool = False,
    ) -> Branch:
        """A context on a copy of the workspace, without its variables.

        It has no submission either, unless that is edited in place (`task.in_place`).

        Args:
            name: The folder's name, new in this run. One from before a restart gets a suffix.
            of: The name of another workspace to copy, such as a past attempt's. If that is from
                before a restart, merging the copy brings its changes too.
            cpus, gpus: Slots that each command in the branch waits for.
            background: It keeps the submission and shares `scratch/`, and a run that has reached a
                limit does not wait for its commands.
        """
        name = self._parts.workspaces.take_name(name, of)
        scratch = self._scope.scratch if background else name
        parent = of or self._scope.workspace
        scope = Scope(name, parent, self._scope.shares, cpus, gpus, background, scratch)
        self._steps.issue(self._parts.workspaces.branch(scope))
        return Branch(self._parts, scope)

    async def merge(self, branch: Context, *, whole: Iterable[str] = ()) -> list[str]:
        """Copy what a branch has changed into this workspace.

        Returns the paths that both changed. There, the branch's version wins. The files and
        folders in `whole` become exactly the branch's, whoever changed them.
        """
        if branch._scope.parent is None or branch._scope.workspace == self._scope.workspace:
            raise UsageError("merge takes another workspace's context, made by ctx.branch().")
        step = self._parts.workspaces.merge(self._scope, branch._scope, sorted({*whole}))
        conflicts: list[str] = await self._steps.value_of(step)
        return conflicts

    async def submit(
        self,
        *,
        plan: str | None = None,
        code: str | None = None,
        parent: Submission | int | Iterable[Submission | int] | None = None,
        metric: float | None = None,
        lower_is_better: bool | None = None,
        label: str | None = None,
    ) -> Submission:
        """Validate the workspace's submission and record it, valid or not.

        Calling it again on the same file and code adds to the same record.

        Args:
            parent: The earlier submissions that this one was derived from.
            metric: The agent's own estimate. Where scores are hidden, the best one wins.
            lower_is_better: The metric's direction, for a task that has none. The majority holds.
            label: How it came about, such as "draft".
        """
        parents = [parent] if isinstance(parent, Submission | int) else parent or ()
        ids = [each.id if isinstance(each, Submission) else each for each in parents]
        step = self._parts.workspaces.submit(
            self._scope,
            plan=plan,
            code=code,
            parents=[number for number in ids if number is not None] or None,
            metric=float(metric) if metric is not None and math.isfinite(metric) else None,
            lower_is_better=lower_is_better,
            label=label,
        )
        return Submission(**await self._steps.value_of(step))


class Branch(Context):
    """A context on its own workspace. It is ready to use; awaiting it is allowed and not needed."""

    def __await__(self) -> Generator[Any, None, Self]:
        yield from ()
        return self

    async def close(self, *, discard: bool = False) -> None:
        """Stop the branch's interpreter. Its files stay, and it can be used again.

        With `discard`, its submissions so far no longer count, unless they were merged.
        """
        await self._steps.run(self._parts.workspaces.close(self._scope, discard=discard))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if isinstance(error, asyncio.CancelledError):
            self._steps.issue(self._parts.workspaces.close(self._scope))
        else:
            await self.close()


class _AgentRandom(Random):
    """A generator for agent code alone. Replay skips a step's body, and so any draw in it."""

    def random(self) -> float:
        self._check()
        return super().random()

    def getrandbits(self, k: int) -> int:
        self._check()
        return super().getrandbits(k)

    def _check(self) -> None:
        if task_paths.current.get() is None:
            raise UsageError(
                "ctx.random cannot be used inside a step or a tool. "
                "Pass that a seed instead: ctx.random.getrandbits(32)."
            )


class _NoTask(TaskView):
    """`ctx.task` in a run that has none."""

    def __init__(self) -> None:
        pass

    def __bool__(self) -> bool:
        return False

    def __repr__(self) -> str:
        return "<no task>"

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        raise UsageError("This agent needs a task, and the run has none. Name one, or use --goal.")
