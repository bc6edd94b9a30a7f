"""Notices when a server has shortened a prompt without an error."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from igym.models.messages import Message, encode
from igym.models.transports.base import WireRequest

_SMALLEST_WINDOW = 1000
_WINDOW_STEPS = (4000, 4096)
"""Windows are set to multiples of these, or to 2,048."""
_FRAME = 20
"""The most tokens that a chat template puts around a message."""


class TruncationCheck:
    """Tells from a server's counts whether it dropped the oldest messages of a prompt.

    A count below the fewest tokens that the prompt can have proves it: one for each word, and for
    a continued conversation its last count and the new words. Where the count leaves it open, the
    server is asked to count again with the oldest message lengthened.
    """

    def __init__(self) -> None:
        self._counted: dict[int, int] = {}
        self._largest = 0

    async def was_cut(
        self, sent: WireRequest, counted: int, count: Callable[[WireRequest], Awaitable[int | None]]
    ) -> bool:
        """Whether a prompt that came to `counted` tokens was cut. `count` asks about another."""
        messages = sent.messages
        words = [message.cached(_words) for message in messages]
        least = sum(words)
        end = max((at for at, m in enumerate(messages) if m.role == "assistant"), default=0)
        before = self._counted.get(_key(sent, messages[:end]), 0)
        # Chat templates drop earlier reasoning at a user's turn, and some add the tools there.
        same_ending = end and messages[end - 1].role == messages[-1].role
        if same_ending and (messages[-1].role == "tool" or not any(m.extra for m in messages)):
            least = max(least, before + sum(words[end:]) * 3 // 4)
        if _SMALLEST_WINDOW <= counted < least:
            return True
        self._largest = max(self._largest, counted)
        known = before or sum(_most(tool.encoded) for tool in sent.source.tools)
        most = known + sum(
            _most(m.encoded) + sum(i.tokens for i in m.images)
            for m in messages[end if before else 0 :]
        )
        *older, _ = [at for at, message in enumerate(messages) if message.role != "system"] or [0]
        may_be_cut = older and counted + words[older[0]] <= most and self._may_pass_window(most)
        if may_be_cut and await count(_lengthened(sent, older[0])) == counted:
            return True
        self._counted[_key(sent, messages)] = counted
        return False

    def _may_pass_window(self, tokens: int) -> bool:
        windows = [2048, *(tokens // step * step for step in _WINDOW_STEPS)]
        return any(self._largest <= window <= tokens for window in windows)


def _lengthened(sent: WireRequest, at: int) -> WireRequest:
    """A request for one token, whose count differs only if message `at` reaches the model."""
    messages = list(sent.messages)
    messages[at] = replace(messages[at], text=messages[at].text + " And so on." * 8)
    settings = {**sent.settings, "max_tokens": 1}
    return replace(sent, messages=messages, settings=settings, on_text=None)


def _most(encoded: bytes) -> int:
    """About the most tokens that so much JSON can come to."""
    return len(re.findall(rb" ?[A-Za-z]{1,3}|\S", encoded)) + _FRAME


def _key(sent: WireRequest, messages: Sequence[Message]) -> int:
    return hash((*(tool.encoded for tool in sent.source.tools), *(m.digest for m in messages)))


def _words(message: Message) -> int:
    texts = [message.text, *(encode(call.arguments).decode() for call in message.tool_calls)]
    return len(re.findall(r"[A-Za-z]+|\d+", " ".join(texts)))
