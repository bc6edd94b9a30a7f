"""Parses a program's requests, less the part of each conversation that an earlier one had."""

from __future__ import annotations

import json
import re
import secrets
from contextlib import suppress
from typing import Any, NamedTuple

import orjson

from igym.gateway.http import MAX_BODY, BadRequest, Json
from igym.models.messages import encode

_CONVERSATIONS = 8
"""How many a program can hold at once, with its subagents', before each is parsed anew."""
_FIRST, _NEXT = re.compile(r"[ \t\r\n]*(?=\{)"), re.compile(r"[ \t\r\n]*,[ \t\r\n]*(?=\{)")
_DECODER = json.JSONDecoder()


class HistoryEntry(dict[str, Any]):
    """An object in a conversation's list, which later requests share. It must not be changed."""

    __slots__ = ("encoded", "fragment")

    def __init__(self, sent: bytes) -> None:
        super().__init__(_parse(sent))
        self.encoded = orjson.dumps(self)
        self.fragment = orjson.Fragment(self.encoded)


class _Parsed(NamedTuple):
    """A body, and its conversation's entries. Their `bounds` count from the `start` of that."""

    body: bytes
    start: int
    entries: list[HistoryEntry]
    bounds: list[int]

    def shared(self, content: bytes, start: int) -> int:
        """How many of its entries the content repeats from `start`, found by halving."""
        sent, least, most = memoryview(self.body)[self.start :], 0, len(self.entries)
        while least < most:
            half, at = (least + most + 1) // 2, self.bounds[least]
            if content.startswith(sent[at : self.bounds[half]], start + at):
                least = half
            else:
                most = half - 1
        return least


class BodyParser:
    """Parses JSON bodies in a time that depends on what is new in them."""

    def __init__(self) -> None:
        self._recent: list[_Parsed] = []
        """The latest is last."""
        self._mark = secrets.token_hex(16)

    def parse(self, content: bytes, field: str) -> Json:
        """The object in a body, whose conversation is the list `field`. Raises `BadRequest`."""
        if opening := re.search(rb'"%b"\s*:\s*\[' % field.encode(), content):
            with suppress(ValueError, RecursionError):
                entries, end = self._entries(content, opening.end())
                # The mark's place shows whether that list was the body's own.
                body = _parse(
                    b'%b"%b"%b' % (content[: opening.end()], self._mark.encode(), content[end:])
                )
                if entries and isinstance(body, dict) and body.get(field) == [self._mark]:
                    return {**body, field: entries}
        try:
            body = _parse(content)
        except (ValueError, RecursionError) as error:
            raise BadRequest(f"The request's body is not valid JSON: {error}.") from None
        if not isinstance(body, dict):
            raise BadRequest("The request's body must be a JSON object.")
        return body

    def _entries(self, content: bytes, start: int) -> tuple[list[HistoryEntry], int]:
        """The objects that follow each other from `start`, and where they end."""
        matches = [(old.shared(content, start), n) for n, old in enumerate(self._recent)]
        count, closest = max(matches, default=(0, 0))
        entries, bounds = [], [0]
        if count:
            old = self._recent[closest]
            entries, bounds = old.entries[:count], old.bounds[: count + 1]
            if 2 * bounds[-1] > old.bounds[-1]:
                del self._recent[closest]  # This one continues it.
        known = start + bounds[-1]
        rest, at = content[known:].decode("latin-1"), 0  # A character for each byte.
        while gap := (_NEXT if entries else _FIRST).match(rest, at):
            _, at = _DECODER.raw_decode(rest, gap.end())
            entries.append(HistoryEntry(content[known + gap.end() : known + at]))
            bounds.append(known + at - start)
        recent = self._recent
        recent.append(_Parsed(content, start, entries, bounds))
        while len(recent) > _CONVERSATIONS or sum(len(old.body) for old in recent) > MAX_BODY:
            del recent[0]
        return entries, known + at


def _parse(content: bytes) -> Any:
    """The value of a JSON text. Half a character, as JavaScript cuts them, becomes `?`."""
    try:
        return orjson.loads(content)
    except orjson.JSONDecodeError as error:
        if "surrogate" not in error.msg:
            raise
    return orjson.loads(encode(json.loads(content)))
