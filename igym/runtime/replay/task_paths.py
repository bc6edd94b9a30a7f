"""Task paths: names for the asyncio tasks of agent code that are the same in every execution.

`0.2.1` is the first child of the root task's second child, and a step's id is its task's path and
a count. A task factory wraps each coroutine that agent code spawns. The wrapper also counts its
turns of the loop, which tells when the agent is idle.
"""

from __future__ import annotations

import asyncio
import types
from collections.abc import Coroutine, Generator
from contextvars import ContextVar
from typing import Any

from igym.runtime.journal.conversations import Chain

current: ContextVar[AgentTask | None] = ContextVar("igym_task", default=None)

# A result can pass through a few callbacks (gather, shield, a cancel scope) before it wakes a task.
_QUIET_TURNS = 5
# Code that polls with `asyncio.sleep(0)` never goes idle, and must not starve what it waits for.
_MOST_TURNS = 5_000


class AgentTask(Coroutine[Any, Any, Any]):
    """The coroutine of one task of agent code, with its path and its count of steps."""

    def __init__(self, family: AgentTasks, path: str, coroutine: Any) -> None:
        self._coroutine = coroutine
        self.family = family
        self.path = path
        self.children = 0
        self.steps = 0
        self._wakes = 0
        self.answered = False
        self.resumed = 0.0
        """When, by the run's clock, it or its parent last got a result."""
        self.conversation: Chain | None = None
        """Its last model call's messages, which the next will mostly repeat."""

    def next_id(self) -> str:
        self.steps += 1
        self._wakes = 0
        return f"{self.path}:{self.steps}"

    def next_wake_id(self) -> str:
        """Counted from its last step, so that one sleep more shifts no id after the next step."""
        self._wakes += 1
        return f"{self.path}:{self.steps}w{self._wakes}"

    def send(self, value: Any) -> Any:
        self.family.turns += 1
        current.set(self)
        return self._coroutine.send(value)

    def throw(self, *error: Any) -> Any:
        self.family.turns += 1
        current.set(self)
        return self._coroutine.throw(*error)

    def close(self) -> None:
        self._coroutine.close()

    def __await__(self) -> Generator[Any, None, Any]:
        raise TypeError("this coroutine is run by its task")

    def __getattr__(self, name: str) -> Any:
        # anyio and debuggers look at `cr_frame` and its kin.
        return getattr(self._coroutine, name)


class AgentTasks:
    """All the tasks of one run's agent code."""

    def __init__(self, root: str) -> None:
        """`root` is the first task's path. Each restart has its own, so that no id recurs."""
        self._root = root
        self.tasks: set[asyncio.Task[Any]] = set()
        self.turns = 0
        self.alone = True
        """One task is left, and the exits of all others have had their effect."""

    def start(self, coroutine: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        """Run the agent function as the root task."""
        loop = asyncio.get_running_loop()
        if not isinstance(factory := loop.get_task_factory(), _TaskFactory):
            loop.set_task_factory(_TaskFactory(factory))
        task = asyncio.Task(AgentTask(self, self._root, coroutine))
        self.adopt(task)
        self.alone = True
        return task

    def adopt(self, task: asyncio.Task[Any]) -> None:
        self.tasks.add(task)
        self.alone = False
        task.add_done_callback(self.tasks.discard)

    @types.coroutine
    def idle(self) -> Generator[None, None, None]:
        """Return once the loop has nothing else to run, or no task has run for a few turns."""
        quiet = 0
        callbacks = getattr(asyncio.get_running_loop(), "_ready", True)  # not every loop has it
        for _ in range(_MOST_TURNS):
            before = self.turns
            yield  # As `asyncio.sleep(0)` does, at a third of its cost.
            quiet = quiet + 1 if self.turns == before else 0
            if quiet == _QUIET_TURNS or not callbacks:
                self.alone = len(self.tasks) == 1
                return


class _TaskFactory:
    """Wraps each task that agent code spawns. Others go to the earlier factory."""

    def __init__(self, earlier: Any) -> None:
        self._earlier = earlier

    def __call__(self, loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> Any:
        parent = current.get()
        if parent is None or not asyncio.iscoroutine(coroutine):
            return self._create(loop, coroutine, options)
        parent.children += 1
        child = AgentTask(parent.family, f"{parent.path}.{parent.children}", coroutine)
        child.resumed = parent.resumed
        parent.family.alone = False  # an eager task runs before it can be adopted
        task = self._create(loop, child, options)
        parent.family.adopt(task)
        return task

    def _create(
        self, loop: asyncio.AbstractEventLoop, coroutine: Any, options: dict[str, Any]
    ) -> Any:
        if self._earlier is None:
            return asyncio.Task(coroutine, loop=loop, **options)
        return self._earlier(loop, coroutine, **options)
