"""Conversations as hash chains, so that a turn costs the same however long the history is.

A link names a message and everything before it. A request is fingerprinted by its last link, and
recorded as the link of its longest recorded prefix (`after`) plus the messages that follow
(`add`), each given whole the first time and by its digest from then on.
"""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

import orjson

from igym.errors import UsageError
from igym.models import Message
from igym.models.messages import encode
from igym.runtime.journal.records import ModelRequest
from igym.runtime.journal.steps import StepRecord


def _link(previous: str, digest: str) -> str:
    return hashlib.blake2b(f"{previous}{digest}".encode(), digest_size=8).hexdigest()


class Chain:
    """Messages and their links. It only grows, so a length is a snapshot of it."""

    def __init__(self, messages: Sequence[Message] = (), links: Sequence[str] = ("",)) -> None:
        self.messages = list(messages)
        self.links = list(links)
        """`links[n]` stands for the first `n` messages."""

    def following(self, messages: Sequence[Message]) -> Chain:
        """A chain of exactly `messages`: this one if they extend it, else a new one."""
        known = len(self.links) - 1
        messages = messages if isinstance(messages, list) else list(messages)
        added = messages[known:]
        self.messages += added
        chain = self
        if self.messages != messages:  # identical objects compare at C speed
            del self.messages[known:]
            pairs = enumerate(zip(self.messages, messages, strict=False))
            same = next((n for n, (old, new) in pairs if old is not new), min(known, len(messages)))
            chain, added = Chain(messages, self.links[: same + 1]), messages[same:]
        for message in added:
            if not isinstance(message, Message):
                del chain.messages[len(chain.links) - 1 :]
                raise UsageError(
                    f"A conversation holds messages, not a {type(message).__name__}. Make them "
                    "with igym.user() and igym.system(), await each call, and add the results of "
                    "`ctx.dispatch` with `+=`."
                )
            chain.links.append(_link(chain.links[-1], message.digest))
        return chain


class Written:
    """The links and messages that the journal holds already."""

    def __init__(self) -> None:
        self._links = {""}
        self.digests: set[str] = set()

    def delta(self, chain: Chain, length: int) -> ModelRequest:
        """A request, as it is about to be written."""
        start = self.known(chain, length)
        add = [
            m.digest if m.digest in self.digests else orjson.loads(encode(m.to_record()))
            for m in chain.messages[start:length]
        ]
        self.add(chain, length)
        return {"after": chain.links[start], "add": add}

    def add(self, chain: Chain, length: int) -> None:
        """Note that a request is in the journal."""
        for n in range(self.known(chain, length), length):
            self._links.add(chain.links[n + 1])
            self.digests.add(chain.messages[n].digest)

    def recall(self, request: ModelRequest) -> None:
        """`add`, for a request that is known only by its record."""
        link = request["after"]
        for item in request["add"]:
            digest = item if isinstance(item, str) else Message.from_record(item).digest
            self._links.add(link := _link(link, digest))
            self.digests.add(digest)

    def known(self, chain: Chain, length: int) -> int:
        """How many of a request's first messages are in the journal."""
        while chain.links[length] not in self._links:
            length -= 1
        return length


class Prefix(NamedTuple):
    """The start of a request: the first so many `messages` of an earlier `step`'s request."""

    step: int
    messages: int


class Conversations:
    """The requests of a run's model calls, read back. It reads each of `steps` once, on demand."""

    def __init__(self, steps: Sequence[StepRecord]) -> None:
        self._steps = steps
        self._linked = self._skimmed = 0
        self._messages: dict[str, Message] = {}
        self._links: dict[str, tuple[str, Message, Prefix]] = {}
        """By link: the link before it, the message between them, and a request that holds it."""
        self._spans: dict[int, tuple[Prefix | None, str]] = {}
        """By step: what its request begins with, and its last link."""
        self._replies: dict[str, list[str]] = {}
        """By link, the texts of the replies that follow it in some request."""
        self._prompts: dict[str, Message] = {}
        self._unseen: dict[int, list[Message]] = {}

    def request(self, step: StepRecord) -> list[Message]:
        """All that a model call was sent."""
        messages, link = [], self._span(step)[1]
        while link:
            link, message, _ = self._links[link]
            messages.append(message)
        return messages[::-1]

    def prefix(self, step: StepRecord) -> Prefix | None:
        """The part of a request that an earlier one began with."""
        return self._span(step)[0]

    def added(self, step: StepRecord) -> list[Message]:
        """The rest of a request, after its `prefix`."""
        self._span(step)
        return self._added(step)

    def is_continued(self, step: StepRecord) -> bool:
        """Whether another request holds all of this one, and its reply, perhaps cut or added to."""
        self._span(self._steps[-1])
        own = step.record.get("message", {}).get("text", "")
        replies = self._replies.get(self._span(step)[1], ())
        return any(text.startswith(own) or own.startswith(text) for text in replies)

    def unseen(self, step: StepRecord) -> list[Message]:
        """What a request added, less the replies and results that are steps themselves.

        Unlike `added`, it hashes none of those, which are most of a long run.
        """
        for each in self._steps[self._skimmed : step.number]:
            self._skimmed = each.number
            for stored in each.model_request.get("add", ()):
                if isinstance(stored, str):
                    message = self._prompts.get(stored)
                else:
                    message = Message.from_record(stored, each.image_folder)
                    if message.role in ("system", "user"):
                        self._prompts[message.digest] = message
                if message:
                    self._unseen.setdefault(each.number, []).append(message)
        return self._unseen.get(step.number, [])

    def _span(self, step: StepRecord) -> tuple[Prefix | None, str]:
        for each in self._steps[self._linked : step.number]:
            self._linked = each.number
            if each.kind == "llm":
                self._link_request(each)
            if message := each.message:
                self._messages[message.digest] = message
        return self._spans.get(step.number, (None, ""))

    def _link_request(self, step: StepRecord) -> None:
        link = step.model_request["after"]
        prefix = self._links[link][2] if link else None
        for length, message in enumerate(self._added(step), 1 + (prefix.messages if prefix else 0)):
            self._messages[message.digest] = message
            previous, link = link, _link(link, message.digest)
            if message.role == "assistant" and link not in self._links:
                self._replies.setdefault(previous, []).append(message.text)
            self._links[link] = previous, message, Prefix(step.number, length)
        self._spans[step.number] = prefix, link

    def _added(self, step: StepRecord) -> list[Message]:
        return [
            self._messages[item]
            if isinstance(item, str)
            else Message.from_record(item, step.image_folder)
            for item in step.model_request.get("add", ())
        ]
