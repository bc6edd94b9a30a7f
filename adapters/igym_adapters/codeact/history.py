"""The conversation. It only grows, so that providers can cache it, until it is condensed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import igym
from igym.errors import ContextOverflow, RequestRejected
from igym_adapters.common import Prompts, clip, task_too_long

_LONGEST_RESULT = 40_000
"""Above what the built-in tools return: this is for a server's tools."""
_SHORTEST_RESULT = 1_000
_LONGEST_TRANSCRIPT = 400_000
_SUMMARY_TRIES = 4


@dataclass
class AgentTurn:
    """A reply and what answered it. They stay in the history together, or go together."""

    reply: igym.Message
    calls: Sequence[igym.ToolCall] = ()
    results: Sequence[igym.Message] = ()
    thought: str | None = None
    """The reply's prose, if its text also holds the action."""

    @property
    def messages(self) -> list[igym.Message]:
        return [self.reply, *self.results]

    @property
    def size(self) -> int:
        return sum(message.size for message in self.messages)

    def with_notices(self, *notices: str) -> Self:
        """The turn with notices after its last result, so that a request still ends in results."""
        *results, last = self.clipped(_LONGEST_RESULT).results
        if any(notices):
            last = replace(last, text="\n\n".join(filter(None, [last.text, *notices])))
        return replace(self, results=[*results, last])

    def with_fewer_images(self, notice: str) -> Self:
        """The turn with only the first half of each result's images."""
        results = [
            result.with_parts([result.text, *result.images[: len(result.images) // 2], notice])
            if result.images
            else result
            for result in self.results
        ]
        return replace(self, results=results)

    def clipped(self, limit: int) -> Self:
        results = [
            replace(result, text=clip(result.text, limit)) if len(result.text) > limit else result
            for result in self.results
        ]
        return replace(self, results=results)


class History:
    """The messages to send: the opening, the first turn, a summary, and the latest turns."""

    def __init__(
        self, ctx: igym.Context, texts: Prompts, opening: list[igym.Message], most: int | None
    ) -> None:
        self._ctx = ctx
        self._texts = texts
        self._opening = opening
        self._most = most
        self._first: list[AgentTurn] = []
        self._summary: str | None = None
        self._turns: list[AgentTurn] = []
        self.messages = list(opening)

    def append(self, turn: AgentTurn) -> None:
        self._turns.append(turn)
        self.messages += turn.messages

    async def condense_if_long(self) -> None:
        """If there are more messages than allowed, summarise older turns until half remain."""
        if self._most is None or len(self.messages) <= self._most:
            return
        first = self._turns[:1] if self._summary is None else []
        later = self._turns[len(first) :]
        room = self._most // 2 - 1 - len(self._opening)
        room -= sum(len(turn.messages) for turn in self._first + first)
        kept = max(_fitting([len(turn.messages) for turn in later], room), 1)
        if len(later) > kept:
            self._first += first
            await self._forget(later[:-kept], later[-kept:])

    async def make_room(self, overflow: ContextOverflow) -> None:
        """Shorten the history by about half after an overflow. The latest turn is cut last."""
        turns = self._first + self._turns
        if not turns and not self._summary:
            raise task_too_long(overflow) from None
        self._first = []
        longest = max((len(result.text) for turn in turns for result in turn.results), default=0)
        if len(turns) > 1:
            sizes = [turn.size for turn in turns]
            kept = max(_fitting(sizes, sum(sizes) // 2), 1)
            await self._forget(turns[:-kept], turns[-kept:])
        elif any(result.images for turn in turns for result in turn.results):
            self._rebuild([turns[0].with_fewer_images(self._texts.render("images_left_out"))])
        elif longest > 2 * _SHORTEST_RESULT:
            self._rebuild([turns[0].clipped(longest // 2)])
        elif turns:
            await self._forget(turns, [])
        else:
            self._summary = ""
            self._rebuild([])

    async def _forget(self, old: list[AgentTurn], kept: list[AgentTurn]) -> None:
        self._summary = await self._summarise(old) or self._summary or ""
        self._rebuild(kept)

    async def _summarise(self, turns: list[AgentTurn]) -> str:
        """The model's summary of these turns, or an empty one if it refuses."""
        entries = [
            self._texts.render(
                "transcript_turn",
                text=turn.reply.text,
                calls=turn.reply.tool_calls,
                results=[result.text for result in turn.results],
            )
            for turn in turns
        ]
        limit = _LONGEST_TRANSCRIPT
        for _ in range(_SUMMARY_TRIES):
            if sum(map(len, entries)) > limit:
                entries = [clip(entry, limit // len(entries)) for entry in entries]
            transcript = "\n\n".join(entries)
            request = self._texts.render(
                "condense",
                task=self._ctx.task.instruction,
                summary=self._summary,
                transcript=transcript,
            )
            try:
                reply = await self._ctx.llm(request)
                return "" if reply.refusal else reply.text.strip()
            except ContextOverflow:
                limit = len(transcript) // 3
            except RequestRejected:
                break
        return ""

    def _rebuild(self, turns: list[AgentTurn]) -> None:
        self._turns = turns
        messages = [*self._opening, *(m for turn in self._first for m in turn.messages)]
        if self._summary is not None and (self._summary or turns):
            note = self._texts.render("summary", summary=self._summary)
            if messages[-1].role == "user":  # some chat templates refuse two in a row
                last = messages.pop()
                messages.append(igym.user(f"{last.text}\n\n{note}", *last.images))
            else:
                messages.append(igym.user(note))
        self.messages = messages + [message for turn in turns for message in turn.messages]


def _fitting(sizes: Sequence[int], room: int) -> int:
    """How many of the last `sizes` fit in `room`."""
    for count, size in enumerate(reversed(sizes)):
        if (room := room - size) < 0:
            return count
    return len(sizes)
