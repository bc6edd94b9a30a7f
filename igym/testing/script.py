"""Scripts, and the replies that they hold."""

from __future__ import annotations

import threading
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, TypeAlias

from igym.errors import ModelSetupError, UsageError
from igym.models import Message, Request, ToolCall
from igym.models.messages import encode

if TYPE_CHECKING:
    from pydantic import BaseModel


@dataclass(frozen=True)
class HttpReply:
    """A raw HTTP response, for faults. Status 0 drops the connection without an answer."""

    status: int = 200
    body: Any = b""
    """Bytes and strings are sent as they are, an iterator's as they come, all else as JSON."""
    headers: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def error(cls, status: int, message: str, *, retry_after: float | None = None) -> HttpReply:
        """An error as OpenAI would send it."""
        headers = {} if retry_after is None else {"retry-after": str(retry_after)}
        return cls(status, {"error": {"message": message}}, headers)

    @property
    def content(self) -> bytes:
        body = self.body.encode() if isinstance(self.body, str) else self.body
        if isinstance(body, Iterator):
            return b"".join(body)
        return body if isinstance(body, bytes) else encode(body)


Reply: TypeAlias = (
    "str | ToolCall | Sequence[str | ToolCall] | Message | BaseModel | dict[str, Any] | HttpReply"
)
Script: TypeAlias = "Sequence[Reply] | Callable[[Request], Reply | Awaitable[Reply]]"


def call(name: str, /, **arguments: Any) -> ToolCall:
    """A scripted tool call. It gets its id when it is played."""
    return ToolCall("", name, arguments)


def by_turn(replies: Sequence[Reply]) -> Callable[[Request], Reply]:
    """A script for one conversation that picks its reply by the replies already in the request.

    Unlike a plain list, it keeps its place when a run resumes in a new process.
    """
    return lambda request: _pick(replies, sum(m.role == "assistant" for m in request.messages))


class ScriptPlayer:
    """A script and how far it has been played. Thread-safe."""

    def __init__(self, script: Script) -> None:
        if not callable(script) and not isinstance(script, list | tuple):
            raise UsageError("A script is a list of replies, or a function of the request.")
        self._script = script
        self._played = 0
        self._lock = threading.Lock()

    def reply_to(self, request: Request) -> Reply | Awaitable[Reply]:
        if callable(self._script):
            return self._script(request)
        with self._lock:
            self._played += 1
            return _pick(self._script, self._played - 1)


def as_message(reply: Reply, request: Request) -> Message:
    """The message that a reply stands for. Its ids depend on the request alone."""
    if isinstance(reply, dict):
        reply = encode(reply).decode()
    elif hasattr(reply, "model_dump_json"):
        reply = reply.model_dump_json(by_alias=True)
    if not isinstance(reply, Message):
        parts = reply if isinstance(reply, list | tuple) else [reply]
        if not all(isinstance(part, str | ToolCall) for part in parts):
            raise UsageError(f"A scripted reply is text, calls or an object, not {reply!r}.")
        text = "\n".join(part for part in parts if isinstance(part, str))
        reply = Message("assistant", text, tuple(p for p in parts if isinstance(p, ToolCall)))
    calls = (
        replace(call, id=call.id or f"call_{len(request.messages)}_{number}")
        for number, call in enumerate(reply.tool_calls)
    )
    return replace(reply, tool_calls=tuple(calls))


def _pick(replies: Sequence[Reply], index: int) -> Reply:
    if index >= len(replies):
        raise ModelSetupError(
            f"The script has {len(replies)} replies, and reply {index + 1} was asked for."
        )
    return replies[index]
