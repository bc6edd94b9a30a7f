"""Admission control: whether a model call may be made now, later, or not at all."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any, Protocol

from igym.errors import LimitReached
from igym.models import Model, Request, Usage
from igym.runtime.budget.limits import Budget, Clock, Share

_WHOLE = ""
"""Stands for the whole budget, beside the ids of its shares."""
_FIRST_OUTPUT = 1000
"""The tokens that a reply is expected to have, before there has been one."""


class Spending(Protocol):
    """What has been used so far. Its owner adds each call's usage as that call ends."""

    @property
    def usage(self) -> Usage: ...

    @property
    def share_usage(self) -> Mapping[str, Usage]: ...


class BudgetSpent(Exception):
    """A limit on the whole budget is used up. `limit` is its name, such as "token"."""

    def __init__(self, limit: str) -> None:
        super().__init__(limit)
        self.limit = limit


class Admission:
    """Keeps concurrent model calls within limits.

    Calls in flight count with what they are expected to use, so that a fan-out cannot pass a
    limit many times over. That is guessed from `like_calls`, the usage of earlier calls of the
    same kind, which by default is all spending.
    """

    def __init__(
        self,
        limits: Budget,
        spending: Spending,
        clock: Clock,
        finished_episodes: Callable[[], int] = lambda: 0,
        like_calls: Callable[[], Usage] | None = None,
    ) -> None:
        self.limits = limits
        self._spending = spending
        self._clock = clock
        self._finished_episodes = finished_episodes
        self._like_calls = like_calls or (lambda: spending.usage)
        self._in_flight: dict[str, dict[object, Usage]] = {}
        self._call_ended = asyncio.Event()

    @asynccontextmanager
    async def call(
        self, model: Model, request: Request, shares: Sequence[Share] = ()
    ) -> AsyncIterator[None]:
        """A block in which to make the call. It waits while those in flight may use up a limit.

        Raises:
            BudgetSpent: A limit of the whole budget is used up.
            LimitReached: A limit of one of the shares is.
        """
        if priced := any(cap.cost is not None for _, cap in self._caps(shares)):
            await model.load_price(request.settings)
        while not self._has_room(caps := {k: c for k, c in self._caps(shares) if not c.unlimited}):
            await self._call_ended.wait()
        sized = priced or any(cap.tokens is not None for cap in caps.values())
        call = object()
        expected = self._expected(model, request, priced=priced) if sized else Usage(calls=1)
        for key in caps:
            self._in_flight.setdefault(key, {})[call] = expected
        try:
            yield
        finally:
            for key in caps:
                del self._in_flight[key][call]
            self._wake()

    def raise_limits(self, limits: Budget) -> None:
        self.limits = limits
        self._wake()

    def _wake(self) -> None:
        self._call_ended.set()
        self._call_ended = asyncio.Event()

    def check(self) -> None:
        """Raise `BudgetSpent` if a limit of the whole budget is used up."""
        if limit := _used_up(self.remaining()):
            raise BudgetSpent(limit)

    def remaining(self, shares: Sequence[Share] = ()) -> Budget:
        left = [_left(cap, self._used(key)) for key, cap in self._caps(shares)]
        calls, tokens, cost = (
            min((value for value in values if value is not None), default=None)
            for values in zip(*((b.calls, b.tokens, b.cost) for b in left), strict=True)
        )
        episodes = _less(self.limits.episodes, self._finished_episodes())
        return Budget(calls, tokens, cost, self.seconds_left(), episodes)

    def episodes_left(self, begun: int) -> int | None:
        """How many more episodes may begin."""
        left: int | None = _less(self.limits.episodes, begun)
        return left

    def seconds_left(self) -> float | None:
        limit = self.limits.seconds
        return None if limit is None else max(limit - self._clock.now(), 0.0)

    def _caps(self, shares: Sequence[Share]) -> Iterator[tuple[str, Budget]]:
        """The whole budget, then each share, which is a part of the one before."""
        cap = self.limits
        yield _WHOLE, cap
        for share in shares:
            cap = share.of(cap)
            yield share.id, cap

    def _used(self, key: str) -> Usage:
        spending = self._spending
        return spending.usage if key == _WHOLE else spending.share_usage.get(key, Usage())

    def _has_room(self, caps: Mapping[str, Budget]) -> bool:
        if _WHOLE in caps:
            self.check()
        for key, cap in caps.items():
            if limit := _used_up(_left(cap, self._used(key))):
                raise LimitReached(f"This share of the budget has reached its {limit} limit.")
        return not any(
            _used_up(_left(cap, sum(self._in_flight.get(key, {}).values(), self._used(key))))
            for key, cap in caps.items()
        )

    def _expected(self, model: Model, request: Request, *, priced: bool) -> Usage:
        """What a call will use: as much as the average so far, or more if its request is longer."""
        used = self._like_calls()
        output = used.output_tokens // used.calls if used.calls else _FIRST_OUTPUT
        guess = model.estimate(request, output, priced=priced)
        if not used.calls:
            return guess
        cost = guess.cost if used.cost is None else max(guess.cost or 0, used.cost / used.calls)
        return Usage(1, max(guess.input_tokens, used.input_tokens // used.calls), output, cost=cost)


def _less(limit: Any, used: float) -> Any:
    return None if limit is None else max(limit - used, 0)


def _left(limits: Budget, usage: Usage) -> Budget:
    return Budget(
        _less(limits.calls, usage.calls),
        _less(limits.tokens, usage.total_tokens),
        # Spending that cannot be counted must not go on under a cost limit.
        _less(limits.cost, float("inf") if usage.cost is None else usage.cost),
    )


def _used_up(left: Budget) -> str | None:
    """The name of a limit of which nothing is left."""
    names = ("call", "token", "cost", "time", "episode")
    return next(
        (n for n, amount in zip(names, vars(left).values(), strict=True) if amount == 0), None
    )
