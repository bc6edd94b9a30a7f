"""A step: one effect of an agent, from its request to its record, and how steps go wrong."""

from __future__ import annotations

import asyncio
import contextvars
import hashlib
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from igym.errors import InfrastructureError, ModelSetupError
from igym.models import Message, ToolSchema
from igym.models.messages import encode
from igym.runtime.journal.records import (
    ModelRequest,
    Scripted,
    StepCancelled,
    StepEnded,
    StepFields,
    StepStarted,
)
from igym.runtime.journal.values import pack
from igym.runtime.replay.arguments import Arguments
from igym.runtime.replay.task_paths import AgentTask
from igym_checkpoints import CheckpointError

FATAL = (InfrastructureError, ModelSetupError, CheckpointError)
"""Errors that stop the run. They are not recorded, and the agent never sees them."""

Prompt = tuple[Sequence[Message], ModelRequest, Mapping[str, ToolSchema]]
"""A model call's messages, the rest of its request, and its tools by label."""


class Step:
    """One effect of an agent, such as a model call or a tool call.

    Its maker describes it to the constructor. From then on only the `Sequencer` changes it.

    Args:
        identity: JSON that says what was asked. Its hash is the fingerprint that replay compares.
        body: Does the work, and returns the fields of the record. An exception is recorded too.
        request: Gives what the record says was asked, as it is written. By default, `identity`.
        arguments: For replay to compare the objects that `identity` only names.
        repeatable: It may run again after a crash.
        passive: It only waits, so a run that has reached a limit need not see it out.
        on_replay: Stands in for the body's effects on the runtime, when the journal answers.
        prompt: Gives all of a model call's request, for the report of a mismatch.
    """

    id: str
    """`TASK_PATH:NUMBER`."""
    issuer: AgentTask
    future: asyncio.Future[Any]
    """Gets the record, when the agent is to have it."""
    t0 = 0.0
    task: asyncio.Task[None] | None = None
    """Runs the body."""
    error: Exception | None = None
    """What the body raised."""
    raised: Exception | None = None
    """What the agent got: rebuilt from the record, live too, so that replay gives the same."""
    held: BaseException | None = None
    """Why it waits for the end of the run."""
    in_handler = False
    """It was issued from an `except` or `finally` block, with an exception under way."""
    interruptible = True

    def __init__(
        self,
        kind: str,
        name: str,
        identity: Any,
        body: Callable[[Step], Awaitable[StepFields]],
        *,
        request: Callable[[], object] | None = None,
        arguments: Arguments | None = None,
        repeatable: bool = True,
        passive: bool = False,
        on_replay: Callable[[StepEnded | StepCancelled], None] | None = None,
        prompt: Callable[[], Prompt] | None = None,
    ) -> None:
        self.kind = kind
        self.name = name
        self.identity = identity
        self.body = body
        self.request = request or (lambda: identity)
        self.arguments = arguments
        self.repeatable = repeatable
        self.passive = passive
        self.on_replay = on_replay
        self.prompt = prompt
        self.fingerprint = hashlib.blake2b(
            encode([kind, name, identity]), digest_size=8
        ).hexdigest()
        self.context = contextvars.copy_context()
        self.extra: StepFields = {}
        """Fields for the record, whatever the outcome."""
        if arguments and arguments.digest:
            self.extra["objects"] = arguments.digest
        self.when_done: list[Callable[[], None]] = []
        """Called once the record is durable."""

    def matches(self, record: Scripted | StepStarted) -> bool:
        """Whether the record is of the same request."""
        objects = self.extra.get("objects")
        return self.fingerprint == record.get("fp") and objects == record.get("objects", objects)


class WakeUp(Step):
    """The end of a timer or thread of the agent's own. Only its place among results is recorded.

    It takes no step's id, and binds no replay: an agent may sleep more or less than its record.
    """

    def __init__(
        self,
        name: str,
        label: str,
        body: Callable[[Step], Awaitable[StepFields]],
        ready: asyncio.Future[Any],
        *,
        skippable: bool,
    ) -> None:
        super().__init__("wake", name, pack(label), body, passive=True)
        self.ready = ready
        """Done once the timer or thread has really ended."""
        self.skippable = skippable
        """Replay need not wait for that."""


class Diverged(Exception):
    """Replay expected `record`, and the agent asked for `step`, or for nothing."""

    def __init__(self, record: Scripted | None, step: Step | None) -> None:
        self.record, self.step = record, step


class JournalEnded(Exception):
    """A replay with no live calls has used up the journal, and the agent asks for more."""
