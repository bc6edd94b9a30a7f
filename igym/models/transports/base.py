"""The interface between `Model` and a protocol."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any, Protocol

from igym.models.messages import Message
from igym.models.prices import TokenCounts
from igym.models.providers.profiles import OutputMode
from igym.models.providers.routes import ModelRoute
from igym.models.request import Request

_EMPTY: tuple[object, ...] = (None, "", [], {})

SILENCE = 1200.0
"""The default timeout of a stream, in seconds. Some models send nothing while they reason."""
UNSEEN = 6
"""How many times as long a reply may take unseen: unstreamed, or behind keep-alive signals."""


@dataclass(frozen=True)
class WireRequest:
    """A request that has been fitted to what its model accepts."""

    source: Request
    """The request as it was made. Its tools and output schema are sent unchanged."""
    messages: Sequence[Message]
    settings: Mapping[str, Any]
    """The settings to send, under the names that `-M` gives them."""
    output_mode: OutputMode = "text"
    """How to ask for `source.output`. Unless by schema, the messages already describe it."""
    adjustments: tuple[str, ...] = ()
    timeout: float | None = None
    """The seconds of silence after which the attempt is abandoned."""
    on_text: Callable[[str], None] | None = None
    """Given each piece of a streamed reply's text."""


@dataclass(frozen=True)
class WireCompletion:
    """A reply as the provider gave it. `Model` repairs it afterwards."""

    message: Message
    tokens: TokenCounts | None
    """None if the provider reported none."""


@dataclass(frozen=True)
class Embeddings:
    """One vector for each text, in their order."""

    vectors: list[list[float]]
    tokens: TokenCounts | None = None


class Transport(Protocol):
    """Makes single attempts, from any event loop. A failed one raises `TransportFailure`."""

    async def complete(self, request: WireRequest) -> WireCompletion:
        """Asks for one reply."""

    async def embed(self, texts: Sequence[str]) -> Embeddings:
        """Asks for the texts' vectors."""

    async def aclose(self) -> None:
        """Closes this event loop's idle connections. The transport stays usable."""


class Relay(Protocol):
    """A request that is already written in some protocol, and goes as it is where it can."""

    protocol: str

    async def send(self, transport: Transport, request: WireRequest) -> WireCompletion:
        """Makes one attempt in place of `transport.complete`, with the request's settings."""


def completion_of(
    message: Message, tokens: TokenCounts | None, refusal: str | None
) -> WireCompletion:
    """A reply less its empty fields. A refused one loses its calls."""
    extra = {name: value for name, value in message.extra.items() if value not in _EMPTY}
    calls = () if refusal else message.tool_calls
    return WireCompletion(replace(message, tool_calls=calls, extra=extra, refusal=refusal), tokens)


def cache_points(request: WireRequest) -> set[int]:
    """Where cache markers go: the system prompt, the end, and the end of the previous request.

    Anthropic looks only 20 blocks back from a marker, fewer than a turn with many calls adds.
    The end of a lone question stays unmarked: writing costs a quarter more, and nothing reads it.
    """
    messages = request.messages
    places = range(len(messages))
    reply = next((at for at in reversed(places) if messages[at].role == "assistant"), None)
    points = {at for at in places[:1] if messages[at].role == "system"}
    if reply is not None or request.source.tools:
        points.update(places[-1:])
    return points | {reply - 1} if reply else points


def transport_for(route: ModelRoute) -> Transport:
    """A transport for the route's protocol, whose module is imported only now."""
    route.check_key()
    transport: Transport = import_module(f"{__package__}.{route.protocol}").connect(route)
    return transport
