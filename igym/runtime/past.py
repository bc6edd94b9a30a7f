"""What an agent may read of its own run: the attempts and conversations so far.

The step that asks records only the verdicts. The rest is read from the records before that step,
so a replay gets the same and no code or message is stored twice.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from igym.images import Image, images_in
from igym.models import Message
from igym.runtime.journal.records import StepEnded
from igym.runtime.journal.values import unpack
from igym.runtime.workspace.feedback import Submission
from igym.sandbox import Outcome

if TYPE_CHECKING:
    from igym.runtime.journal.reader import RunRecord
    from igym.runtime.journal.steps import StepRecord

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class PastAttempt(Submission):
    """An attempt as its agent may see it: the verdict that it heard, and what it gave `submit`."""

    id: int
    plan: str | None
    code: str | None
    label: str | None
    parents: tuple[int, ...]
    metric: float | None
    lower_is_better: bool | None
    workspace: str
    origin: str | None
    """The workspace that its own is a branch of."""
    outcome: Outcome | None
    """Of the last command that `ctx.call` ran in its workspace before it."""


class Conversation(list[Message]):
    """A request that no later one extends, with its reply and the results of the reply's calls."""

    def __init__(self, messages: Sequence[Message]) -> None:
        super().__init__(messages)
        self.results: list[tuple[str, str]] = []
        """The name and result of each other tool that the same task ran before it asked again."""
        self.images: list[Image] = []
        """The images in those results."""


class Past:
    """An agent's reader of its own run. It reads each record once, in a thread.

    Each method takes the record of the step that asks, and gives the run as it stood before it.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._run: RunRecord | None = None
        self._steps_read = 0
        self._origins: dict[str | None, str] = {}
        self._latest: dict[str | None, Outcome] = {}
        self._outcomes: list[Outcome | None] = []
        """By attempt."""

    async def attempts(self, asking: StepEnded) -> list[PastAttempt]:
        """The attempts. The step's value has the fields of each one's `Submission`."""
        return await self._read(asking, lambda run: self._attempts(run, unpack(asking["value"])))

    async def conversations(self, asking: StepEnded) -> list[Conversation]:
        """The conversations, in the order of their last model calls."""
        return await self._read(asking, _conversations)

    async def unmerged(self, asking: StepEnded) -> dict[str, Outcome]:
        """The last outcome in each branch that was neither merged nor closed."""
        return await self._read(asking, _unmerged)

    @cached_property
    def _thread(self) -> ThreadPoolExecutor:
        """A single thread, so that steps are answered in their order in the journal."""
        return ThreadPoolExecutor(1, "igym-past")

    async def _read(self, asking: StepEnded, read: Callable[[RunRecord], T]) -> T:
        from igym.runtime.journal.reader import RunRecord  # most runs never need it

        def work() -> T:
            if self._run:
                self._run.refresh(asking)
            else:
                self._run = RunRecord(self._folder, asking)
            return read(self._run)

        # As for any thread that agent code starts, the journal records when it wakes the agent.
        return await asyncio.get_running_loop().run_in_executor(self._thread, work)

    def _attempts(self, run: RunRecord, verdicts: Sequence[Mapping[str, Any]]) -> list[PastAttempt]:
        for attempt in run.attempts[len(self._outcomes) :]:
            for step in run.steps[self._steps_read : attempt.step]:
                if (step.kind, step.name) == ("workspace", "branch"):
                    self._origins[step.workspace] = step.arguments["of"]
                elif outcome := _outcome(step):
                    self._latest[step.workspace] = outcome
            self._steps_read = attempt.step
            self._outcomes.append(self._latest.get(attempt.workspace))
        given = ("plan", "code", "label", "parents", "metric", "lower_is_better", "workspace")
        unchecked = 0 if (run.config.task_view or {}).get("shows_score") else _in_format_one(run)
        found = []
        for attempt, heard, outcome in zip(run.attempts, verdicts, self._outcomes, strict=True):
            fields = {**heard, **{name: getattr(attempt, name) for name in given}}
            if attempt.id < unchecked:
                fields["reason"] = None if heard["feasible"] else "The checker refused it."
            origin = self._origins.get(attempt.workspace)
            found.append(PastAttempt(**fields, origin=origin, outcome=outcome))
        return found


def _in_format_one(run: RunRecord) -> int:
    """How many attempts are from when a verdict's reason could quote hidden data."""
    old = takewhile(lambda record: record.get("format", 1) == 1, run.records)
    return max((record["attempt"]["id"] + 1 for record in old if "attempt" in record), default=0)


def _conversations(run: RunRecord) -> list[Conversation]:
    found: list[Conversation] = []
    by_call: dict[str, Conversation] = {}
    by_task: dict[str, Conversation | None] = {}
    for step in run.steps:
        if step.kind == "llm" and run.conversations.is_continued(step):
            by_task[step.task_path] = None
        elif step.kind == "llm":
            conversation = by_task[step.task_path] = Conversation(run.messages(step))
            found.append(conversation)
            if reply := step.message:
                conversation.append(reply)
                by_call |= {call.id: conversation for call in reply.tool_calls}
        elif step.kind == "tool" and not step.cancelled:
            if (result := step.message) and result.tool_call_id in by_call:
                by_call.pop(result.tool_call_id).append(result)
            elif latest := by_task.get(step.task_path):
                text = result.text if result else step.error or _outcome(step) or step.value
                latest.results.append((step.name, str(text)))
                latest.images += images_in(result or step.value)
    return found


def _unmerged(run: RunRecord) -> dict[str, Outcome]:
    found: dict[str, Outcome] = {}
    origins: dict[str | None, str] = {}
    steps = iter(run.steps)
    for record in run.records:
        if record["type"] == "note":
            found |= unpack(record.get("outcomes", {}))
        if record["type"] != "step":
            continue
        step = next(steps)
        if step.workspace and (outcome := _outcome(step)):
            found[step.workspace] = outcome
        elif step.kind == "workspace" and not step.error:
            if step.name == "branch":
                origins[step.workspace] = step.arguments["of"]
            elif step.name in ("merge", "close"):
                name = step.arguments.get("from", step.workspace)
                if found.pop(name, None) is None:  # a mere copy stands in for its origin
                    found.pop(origins.get(name, name), None)
    return {name: outcome for name, outcome in found.items() if name in origins}


def _outcome(step: StepRecord) -> Outcome | None:
    fields: Any = step.value if step.kind == "tool" else None
    known = Outcome.__dataclass_fields__.keys()
    if isinstance(fields, Mapping) and {"output", "exit_code"} <= fields.keys() <= known:
        return Outcome(**fields)
    return None
