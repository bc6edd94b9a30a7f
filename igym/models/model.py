"""A model: the steps of one call, which are the same for every provider and protocol."""

from __future__ import annotations

import asyncio
import math
import re
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from igym.errors import ContextOverflow, ModelSetupError, UsageError
from igym.models.failures import Fault, TransportFailure
from igym.models.fitting import Guesses, fit
from igym.models.messages import BYTES_PER_TOKEN, encode
from igym.models.price_list import price_of
from igym.models.prices import Price, TokenCounts, estimate_tokens
from igym.models.providers.profiles import Dialect, Profile
from igym.models.providers.routes import ModelRoute, resolve
from igym.models.refusals import adapt, confirm, rejection
from igym.models.replies import repair
from igym.models.request import Completion, Request, Usage
from igym.models.retries import OnRetry, Retrier
from igym.models.settings import check_heeded, check_settings
from igym.models.transports.base import Relay, Transport, WireCompletion, WireRequest, transport_for
from igym.models.truncation import TruncationCheck
from igym.models.vision import count_images

OnBilled = Callable[[Usage], None]

_MOST_ADAPTATIONS = 12
_EMBEDDING_BATCH = 96
_SCRIPTED = r"(?<![a-z])(?<!no[nt][-_])(?<!un[-_])scripted(?![a-z])"
_learning = threading.Lock()  # Not a model's own, so that a model can be pickled.


class Model:
    """A model by its litellm name, or any name at an OpenAI-compatible `base_url`.

    It remembers what its provider refused, and can serve many calls at once, from any threads.
    `key_variable` names the environment variable with its key, in place of the provider's. If it
    is empty, no key is sent.
    """

    holds_script = False
    """Whether this object plays a script itself, and so answers for every model's name."""

    def __init__(
        self,
        name: str,
        *,
        base_url: str | None = None,
        key_variable: str | None = None,
        transport: Transport | None = None,
    ) -> None:
        self.name = name
        self.base_url = base_url
        self.key_variable = key_variable
        self._own_transport = transport
        self._transports: dict[str, Transport] = {}
        self._moved: ModelRoute | None = None
        self._learnt: Dialect | None = None
        self._truncation = TruncationCheck()
        self._price_is_loaded = self.holds_script

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    @property
    def scripted(self) -> bool:
        """Whether replies are labelled scripted. A server's are if the name has that word."""
        return self.holds_script or re.search(_SCRIPTED, self.name.lower()) is not None

    @property
    def is_plain(self) -> bool:
        """Whether its name, server and key variable say all there is to it."""
        return type(self) is Model and self._own_transport is None

    def beside(self, others: Iterable[Model]) -> Model:
        """This model, without its key if one of `others` sends that to another server."""
        if (
            self.is_plain
            and self.base_url
            and self.key_variable is None
            and (key := self.route.key)
        ):
            routes = (other.route for other in others)
            if any(route.key == key and route.host != self.route.host for route in routes):
                return Model(self.name, base_url=self.base_url, key_variable="")
        return self

    @cached_property
    def route(self) -> ModelRoute:
        """Where its requests go. Raises `UsageError` if its name does not tell."""
        if self._own_transport is None:
            return resolve(self.name, self.base_url).with_key_from(self.key_variable)
        return ModelRoute("", self.name, Profile(), "own", self.base_url)

    @cached_property
    def retrier(self) -> Retrier:
        """What repeats its attempts, within the limits of its endpoint."""
        return Retrier(self.name, self.route)

    def route_in(self, protocol: str) -> ModelRoute | None:
        """Where its requests in that protocol go, if its endpoint is known to speak it."""
        route = self._moved or self.route
        if protocol == route.protocol:
            return route
        # Other providers' Responses APIs may know only some of OpenAI's kinds of tools.
        is_openai = route.provider == "openai" and route.url == route.profile.url
        return route.on_responses if is_openai and protocol == "responses" else None

    def check(self, settings: Mapping[str, Any], *, needs_price: bool = False) -> None:
        """Raises for whatever is wrong and can be told without a request."""
        route = self.retrier.route  # Making the retrier checks its environment variables.
        check_settings(settings)
        check_heeded(route, settings)
        route.check_key()
        if needs_price and not route.profile.reports_cost and self.price(settings) is None:
            raise UsageError(
                f"No price is known for {self.name}, so a cost limit cannot be enforced. State it "
                "in USD per million tokens (-M input_price=1.25 -M output_price=10), "
                "or use a token limit."
            )

    def price(self, settings: Mapping[str, Any]) -> Price | None:
        """What this model's tokens cost, if that is known."""
        return price_of(self.name, settings)

    async def load_price(self, settings: Mapping[str, Any]) -> None:
        """Makes `price` quick. Its first look-up can take long, so it is done in a thread."""
        if not self._price_is_loaded and "input_price" not in settings:
            await asyncio.to_thread(self.price, settings)
            self._price_is_loaded = True

    def usage_of(self, tokens: TokenCounts, settings: Mapping[str, Any]) -> Usage:
        """The usage and cost of a call that had these counts."""
        stated = "input_price" in settings
        price = self.price(settings) if stated or tokens.cost is None else None
        return tokens.priced(price, stated=stated)

    def estimate(self, request: Request, output_tokens: int = 0, *, priced: bool = True) -> Usage:
        """The usage of a call that has no counts, by the length of its request, and its cost."""
        tokens = estimate_tokens(request)._replace(output=output_tokens)
        usage = self.usage_of(tokens, request.settings) if priced else tokens.priced(None)
        return replace(usage, estimated=True)

    async def complete(
        self,
        request: Request,
        *,
        seconds_left: float | None = None,
        taken_ids: set[str] | None = None,
        on_billed: OnBilled | None = None,
        on_retry: OnRetry | None = None,
        on_text: Callable[[str], None] | None = None,
        relay: Relay | None = None,
    ) -> Completion:
        """Makes one call, with all the retries and adjustments that it takes.

        Args:
            request: What to ask.
            seconds_left: No wait for a retry goes past it. It does not cut a reply short.
            taken_ids: Ids that the reply's calls must not have. Theirs are added to it.
            on_billed: Told of each attempt that was billed but gave no usable reply.
            on_retry: Told the reason for each wait, and its length in seconds.
            on_text: Given each piece of a streamed reply's text. After a retry it starts again.
            relay: The same request as another program wrote it, for an endpoint that can read it.

        Raises:
            RequestRejected: This request cannot succeed; `ContextOverflow` if it is too long.
            ModelSetupError: No request can succeed until the user changes something.
            ModelUnavailable: The provider stayed away for too long.
        """
        deadline = math.inf if seconds_left is None else time.monotonic() + seconds_left
        guesses, adaptations = Guesses(), 0
        if request.tools and self.route.tools_need_responses:
            self._move(request)
        while True:
            route, sent = self._moved or self.route, fit(request, self._dialect, guesses)
            sent = replace(sent, on_text=on_text) if on_text else sent
            try:
                send = partial(self._attempt, route, sent, on_billed or (lambda usage: None), relay)
                reply = await self.retrier.run(send, deadline, on_retry)
                break
            except TransportFailure as failure:
                if failure.kind is Fault.MOVED:
                    self._move(request)
                    continue
                adaptations += 1
                with _learning:
                    adapted = adapt(self._dialect, guesses, sent, failure)
                    self._learnt = adapted or self._learnt
                if adapted is None or adaptations > _MOST_ADAPTATIONS:
                    raise rejection(self.name, self.route.key, failure, sent) from None
        if adaptations:
            with _learning:
                self._learnt = confirm(self._dialect, guesses, sent)
        stop = {**request.defaults, **request.settings}.get("stop") or ()
        stops = [stop] if isinstance(stop, str) else stop
        message = repair(reply.message, stops, set() if taken_ids is None else taken_ids)
        tokens = reply.tokens or estimate_tokens(request, message)
        if tokens.cost is None:
            await self.load_price(request.settings)
        usage = self.usage_of(tokens, request.settings)
        usage = usage if reply.tokens else replace(usage, estimated=True)
        return Completion(message, usage, sent.adjustments)

    async def embed(
        self, texts: Sequence[str], *, on_billed: OnBilled | None = None
    ) -> list[list[float]]:
        """One vector for each text, from an embedding model. `on_billed` is told of each call."""
        vectors: list[list[float]] = []
        for start in range(0, len(texts), _EMBEDDING_BATCH):
            batch = texts[start : start + _EMBEDDING_BATCH]
            try:
                got = await self.retrier.run(partial(self._transport(self.route).embed, batch))
            except TransportFailure as failure:
                raise rejection(self.name, self.route.key, failure) from None
            vectors += got.vectors
            if on_billed:  # Many embedding APIs report no counts, so an estimate is priced too.
                tokens = got.tokens or TokenCounts(len(encode(list(batch))) // BYTES_PER_TOKEN, 0)
                on_billed(replace(self.usage_of(tokens, {}), estimated=got.tokens is None))
        return vectors

    async def aclose(self) -> None:
        """Closes this event loop's idle connections. The model stays usable for other runs."""
        for transport in filter(None, (self._own_transport, *self._transports.values())):
            await transport.aclose()

    @property
    def _dialect(self) -> Dialect:
        return self._learnt or (self._moved or self.route).dialect

    def _transport(self, route: ModelRoute) -> Transport:
        known = self._own_transport or self._transports.get(route.protocol)
        return known or self._transports.setdefault(route.protocol, transport_for(route))

    def _move(self, request: Request) -> None:
        """Sends this request and all later ones to the provider's Responses API."""
        if self._moved is None and (route := self.route.on_responses):
            try:
                check_heeded(route, request.settings)
            except UsageError as error:
                raise ModelSetupError(f"{self.name}: {error}") from None
            with _learning:
                self._moved, self._learnt = route, None

    async def _attempt(
        self, route: ModelRoute, sent: WireRequest, on_billed: OnBilled, relay: Relay | None
    ) -> WireCompletion:
        """Sends a request once, and bills an attempt that gives no usable reply."""
        own = relay and self.route_in(relay.protocol)
        route = own or route
        fitted, given = sent.messages, sent.source.messages
        if own and fitted is not given and count_images(fitted) < count_images(given):
            own = None  # The relay would send images that the model cannot take.
        settings, transport = sent.source.settings, self._transport(route)
        try:
            send = partial(relay.send, transport) if relay and own else transport.complete
            reply = await send(sent)
        except TransportFailure as failure:
            if failure.tokens:
                on_billed(self.usage_of(failure.tokens, settings))
            elif failure.kind is Fault.GARBLED:  # It was sampled, but has no counts.
                on_billed(replace(self.estimate(sent.source), calls=0))
            elif failure.abandoned is not None:
                on_billed(self.estimate(sent.source, failure.abandoned))
            # OpenAI serves some models, and tools with reasoning, only on its Responses API.
            elif route.on_responses and "v1/responses" in failure.text:
                failure.kind = Fault.MOVED
            raise
        if (remedy := route.profile.cuts_prompts) and (tokens := reply.tokens):

            async def count(probe: WireRequest) -> int | None:
                with suppress(TransportFailure):  # A relay would send its own messages again.
                    if not own and (counts := (await transport.complete(probe)).tokens):
                        on_billed(replace(self.usage_of(counts, settings), calls=0))
                        return counts.input
                return None

            if await self._truncation.was_cut(sent, tokens.input, count):
                on_billed(self.usage_of(tokens, settings))
                raise ContextOverflow(
                    f"The server cut the prompt to {tokens.input} tokens. {remedy}"
                )
        return reply
