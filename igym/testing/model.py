"""A model whose replies come from a script."""

from __future__ import annotations

from collections.abc import Awaitable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import orjson

from igym.errors import UsageError
from igym.models import Message, Model, Price, Request, TransportFailure
from igym.models.messages import encode
from igym.models.prices import TokenCounts, estimate_tokens, stated_price
from igym.models.replies import read_call
from igym.models.transports.base import Embeddings, WireCompletion, WireRequest
from igym.testing.script import HttpReply, Script, ScriptPlayer, as_message


class ScriptedModel(Model):
    """A model that plays a script, through the same repairs and retries as any model.

    Args:
        replies: A list, played in order, or a function of the request, sync or async.
        usage: The input and output tokens of each reply. By default they follow its length.
    """

    holds_script = True

    def __init__(self, replies: Script, *, usage: tuple[int, int] | None = None) -> None:
        transport = _ScriptedTransport(ScriptPlayer(replies), usage)
        super().__init__("scripted", transport=transport)
        self.requests = transport.requests
        """Every request so far."""

    def price(self, settings: Mapping[str, Any]) -> Price:
        return stated_price(settings) or Price(0.0, 0.0)


class _ScriptedTransport:
    def __init__(self, player: ScriptPlayer, usage: tuple[int, int] | None) -> None:
        self.requests: list[Request] = []
        self._player = player
        self._usage = usage

    async def complete(self, request: WireRequest) -> WireCompletion:
        # The agent will append to its list.
        source = replace(request.source, messages=list(request.source.messages))
        self.requests.append(source)
        reply = self._player.reply_to(source)
        if isinstance(reply, Awaitable):
            reply = await reply
        if isinstance(reply, HttpReply):
            return _read_response(reply)
        message = as_message(reply, source)
        tokens = TokenCounts(*self._usage) if self._usage else estimate_tokens(source, message)
        return WireCompletion(_as_received(message), tokens)

    async def embed(self, texts: Sequence[str]) -> Embeddings:
        raise UsageError("A scripted model makes no embeddings.")

    async def aclose(self) -> None:
        pass


def _as_received(message: Message) -> Message:
    """The message in plain JSON values, as a provider's would be."""
    text, extra = orjson.loads(encode([message.text, dict(message.extra)]))
    calls = tuple(
        read_call(call.id, call.name, call.arguments, dict(call.extra), cut_off=False)
        for call in message.tool_calls
    )
    return replace(message, text=text, tool_calls=calls, extra=extra)


def _read_response(reply: HttpReply) -> WireCompletion:
    # Most scripts hold no raw response, and are spared the import of an HTTP client.
    from igym.models.transports.chat_completions import ChatReader, read_completion
    from igym.models.transports.http import HttpResponse

    if not reply.status:
        raise TransportFailure(None, "the script dropped the connection")
    headers = {name.lower(): value for name, value in reply.headers.items()}
    return read_completion(
        ChatReader.read(HttpResponse(reply.status, headers, reply.content).checked())
    )
