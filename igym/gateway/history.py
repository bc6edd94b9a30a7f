"""Turns the conversations in requests into messages, reading each piece only once."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import lru_cache
from itertools import compress, count, takewhile
from operator import ne
from typing import Any, NamedTuple, TypeVar

import orjson

from igym.gateway.bodies import BodyParser, HistoryEntry
from igym.gateway.http import BadRequest, Json, objects
from igym.gateway.protocols.base import ServedProtocol
from igym.models import Message, ToolSchema
from igym.models.messages import encode

T = TypeVar("T")

_GENERATION = 64 * 2**20
"""After so many bytes of new JSON, pieces that no request has held meanwhile are forgotten."""


class _Read(NamedTuple):
    """A request's entries, and what was read from them."""

    entries: list[Json]
    messages: list[Message]
    added_tools: list[Json]
    before: list[tuple[int, int]]
    """How many messages and tools come before each entry, and before the end."""


_NOTHING = _Read([], [], [], [(0, 0)])


class HistoryReader:
    """Reads a program's messages and tools. Equal pieces give the same objects, turn after turn.

    A message keeps its encodings and its digest, so only a turn's new messages cost anything more
    than a look-up. A reply that the program sends back becomes the message that the model gave,
    with the reasoning and signatures that the program's protocol could not carry.
    """

    def __init__(self) -> None:
        self.bodies = BodyParser()
        self._recent: dict[object, Any] = {}
        self._older: dict[object, Any] = {}
        self._size = 0
        self._replies: dict[bytes, Message] = {}
        self._latest: dict[str, _Read] = {}
        """By protocol."""

    def remember(self, reply: Message) -> None:
        """Notes a reply that the program was given."""
        if self._replies.setdefault(key := _visible(reply), reply) != reply:
            self._replies[key] = replace(reply, extra={})  # It could be either.

    def read(self, protocol: ServedProtocol, body: Json) -> tuple[list[Message], list[Json]]:
        """A request's messages, and all the tools that it offers.

        Its system prompts become one message, and later ones the user's.
        """
        entries, old = protocol.entries(body), self._latest.get(protocol.name, _NOTHING)
        differences = compress(count(), map(ne, old.entries, entries))
        same = next(differences, min(len(old.entries), len(entries)))
        while same and protocol.is_joined(entries[same - 1]):  # Its message may go on now.
            same -= 1
        before = old.before[: same + 1]
        messages, added = old.messages[: before[-1][0]], old.added_tools[: before[-1][1]]
        for turn in protocol.turns(entries[same:]):
            for message in self._each(protocol.read_turn, [turn]):
                if message.role == "assistant":
                    message = self._replies.get(message.cached(_visible), message)
                elif message.role == "system" and messages and messages[-1].role != "system":
                    # Many chat templates refuse a system message anywhere but first.
                    message = message.cached(_as_users)
                messages.append(message)
            for entry in turn if isinstance(turn, list) else [turn]:
                added += protocol.added_tools(entry)
                before.append((len(messages), len(added)))
        if not messages:
            raise BadRequest("The request holds no messages.")
        self._latest[protocol.name] = _Read(entries, messages, added, before)
        prompts = [each.text for each in takewhile(lambda m: m.role == "system", messages)]
        messages = [_system(*prompts), *messages[len(prompts) :]] if prompts else messages[:]
        return messages, objects(body, "tools", []) + added

    def tools(self, protocol: ServedProtocol, tools: list[Json]) -> list[ToolSchema]:
        """The functions that stand for these tools, one for each name."""
        return list({tool.name: tool for tool in self._each(protocol.read_tool, tools)}.values())

    def _each(self, read: Callable[[Any], list[T]], pieces: Iterable[Any]) -> list[T]:
        if self._size > _GENERATION:
            self._older, self._recent, self._size = self._recent, {}, 0
        values: list[T] = []
        for piece in pieces:
            key = read, _key(piece)
            if (known := self._recent.get(key)) is None:
                if (known := self._older.get(key)) is None:
                    known = read(piece)
                    self._size += len(orjson.dumps(piece))
                self._recent[key] = known
            values += known
        return values


def _key(piece: object) -> object:
    if isinstance(piece, list):
        return tuple(map(_key, piece))
    return piece.encoded if isinstance(piece, HistoryEntry) else orjson.dumps(piece)


def _visible(reply: Message) -> bytes:
    """What a program sees of a reply. Protocols differ in how they join its parts."""
    calls = [(call.id, call.name, call.arguments) for call in reply.tool_calls]
    return encode(["".join(reply.text.split()), calls])


def _as_users(message: Message) -> Message:
    return replace(message, role="user")


@lru_cache(maxsize=16)
def _system(*prompts: str) -> Message:
    return Message("system", "\n\n".join(prompts))
