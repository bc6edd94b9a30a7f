"""Prices, and the usage and cost of a call."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from operator import attrgetter
from typing import Any, NamedTuple

from igym.errors import UsageError
from igym.models.messages import BYTES_PER_TOKEN, Message
from igym.models.request import Request, Usage

PRICE_SETTINGS = ("input_price", "output_price", "cached_price", "cache_write_price")
"""Settings in which users state prices. They are never sent."""

_MILLION = 1_000_000
_HOUR_LONG_WRITE = 2
"""What Anthropic charges for a cache entry that lasts an hour, in multiples of plain input."""


@dataclass(frozen=True)
class Price:
    """USD per million tokens."""

    input: float
    output: float
    cached: float | None = None
    """For input read from the cache. None means the same as `input`."""
    cache_write: float | None = None
    """For input written to the cache. None means the same as `input`."""
    tiers: tuple[tuple[int, Price], ...] = ()
    """Prices for a whole call whose input is longer than so many tokens, longest first."""
    off_peak: Price | None = None
    off_peak_hours: frozenset[tuple[int, int]] = frozenset()
    """When that applies: ISO weekdays and hours, in UTC."""

    def at(self, moment: datetime) -> Price:
        """The price of a call made then."""
        moment = moment.astimezone(UTC)
        cheap = (moment.isoweekday(), moment.hour) in self.off_peak_hours
        return self.off_peak if self.off_peak and cheap else self

    def cost(
        self,
        input_tokens: int,
        output_tokens: int,
        cached: int = 0,
        cache_written: int = 0,
        for_an_hour: int = 0,
    ) -> float:
        """USD for one call.

        `input_tokens` includes those read from and written to the cache, and `cache_written`
        includes those kept there `for_an_hour`.
        """
        price = next((tier for above, tier in self.tiers if input_tokens > above), self)
        return (
            max(0, input_tokens - cached - cache_written) * price.input
            + cached * (price.input if price.cached is None else price.cached)
            + max(0, cache_written - for_an_hour) * (price.cache_write or price.input)
            + for_an_hour * _HOUR_LONG_WRITE * price.input
            + output_tokens * price.output
        ) / _MILLION


class TokenCounts(NamedTuple):
    """What a provider reports of one call."""

    input: int
    """All input, cached or not."""
    output: int
    """All output, reasoning included."""
    cached: int = 0
    cache_written: int = 0
    for_an_hour: int = 0
    """The part of `cache_written` that is kept for an hour."""
    cost: float | None = None
    """In USD, if the provider says."""
    reasoning: int = 0

    def priced(self, price: Price | None, *, stated: bool = False) -> Usage:
        """The call's usage. The provider's own cost wins over a price that was not `stated`."""
        cost = None if stated else self.cost
        if cost is None and price is not None:
            cache = self.cached, self.cache_written, 0 if stated else self.for_an_hour
            cost = price.at(datetime.now(UTC)).cost(self.input, self.output, *cache)
        return Usage(1, self.input, self.output, self.cached, cost, False, self.reasoning)


def estimate_tokens(request: Request, reply: Message | None = None) -> TokenCounts:
    """A call's counts by its length, so that token limits bind where the provider gives none."""
    sent = sum(map(attrgetter("size"), request.messages))
    sent += sum(len(tool.encoded) for tool in request.tools)
    return TokenCounts(sent // BYTES_PER_TOKEN, reply.size // BYTES_PER_TOKEN if reply else 0)


def stated_price(settings: Mapping[str, Any]) -> Price | None:
    """The price that the user's settings state, if they do."""
    stated = {name: settings[name] for name in PRICE_SETTINGS if settings.get(name) is not None}
    if not stated:
        return None
    valid = all(type(value) in (int, float) and 0 <= value < math.inf for value in stated.values())
    if not valid or "input_price" not in stated or "output_price" not in stated:
        raise UsageError(
            "State both input_price and output_price as numbers, in USD per million tokens: "
            "-M input_price=1.25 -M output_price=10."
        )
    return Price(**{name.removesuffix("_price"): value for name, value in stated.items()})
