"""Limits on calls, tokens, cost, time and episodes; shares of them; and the clock."""

from __future__ import annotations

import dataclasses
import math
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self, TypedDict

from igym.errors import UsageError

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


class LimitOptions(TypedDict, total=False):
    """Limits on a whole run, across its resumes. None applies unless it is given."""

    call_limit: int | None
    token_limit: int | None
    cost_limit: float | None
    """US dollars."""
    time_limit: float | str | None
    """Seconds, or a duration such as `"12h"` or `"1h30m"`."""
    episode_limit: int | None


@dataclass(frozen=True)
class Budget:
    """Limits, or what is left of them. `None` means that there is no limit."""

    calls: int | None = None
    tokens: int | None = None
    cost: float | None = None
    seconds: float | None = None
    episodes: int | None = None

    @property
    def unlimited(self) -> bool:
        return all(limit is None for limit in vars(self).values())

    def to_options(self) -> dict[str, Any]:
        """These limits, by their names in `LimitOptions`."""
        return dict(zip(LimitOptions.__annotations__, dataclasses.astuple(self), strict=True))

    def at_least(self, other: Budget) -> Budget:
        """For each limit, the higher of the two. No limit is the highest."""
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Budget(*(None if None in pair else max(pair) for pair in pairs))

    def below(self, other: Budget) -> Budget:
        """Only the limits that are lower than `other`'s."""
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Budget(*(a if a is not None and (b is None or a < b) else None for a, b in pairs))

    def lowered_in(self, new: Budget) -> Iterator[tuple[str, float | None, float]]:
        """Each limit that is lower in `new`: its name in words, and its two values."""
        before = self.to_options()
        for option, now in new.to_options().items():
            was = before[option]
            if now is not None and (was is None or now < was):
                yield option.replace("_", " "), was, now

    def raised(self, options: LimitOptions) -> Self:
        """`updated`, where no limit may fall."""
        for name, was, now in self.lowered_in(new := self.updated(options)):
            had = f"There is no {name} now" if was is None else f"The {name} is {was:g} now"
            raise UsageError(f"{had}, and {now:g} is lower. Here a limit can only be raised.")
        return new

    def updated(self, options: LimitOptions) -> Self:
        """These limits, with those that `options` gives replaced."""
        names = dict(zip(LimitOptions.__annotations__, dataclasses.asdict(self), strict=True))
        changes: dict[str, Any] = {}
        for option, value in options.items():
            if option not in names:
                raise UsageError(
                    f"There is no option {option!r}. The limits are {', '.join(names)}; "
                    "an agent's settings go in `settings={...}`, a model's in `model_settings`."
                )
            if isinstance(value, str) and option == "time_limit":
                value = parse_duration(value)
            if value is None:
                continue
            if not isinstance(value, int | float) or not 0 <= value < math.inf:
                raise UsageError(f"The {option.replace('_', ' ')} must be 0 or more: {value!r}.")
            changes[names[option]] = value
        return dataclasses.replace(self, **changes)


@dataclass(frozen=True)
class Share:
    """A part of the budget. A fraction follows the run's limits when they are raised."""

    id: str
    fraction: float | None
    caps: Budget

    def of(self, whole: Budget) -> Budget:
        def part(name: str) -> Any:
            limit = getattr(whole, name)
            options = [getattr(self.caps, name), limit]
            if limit is not None and self.fraction is not None:
                exact = limit * self.fraction
                options.append(exact if name == "cost" else int(exact + 1e-9))
            return min((option for option in options if option is not None), default=None)

        return Budget(part("calls"), part("tokens"), part("cost"))


def parse_duration(text: str) -> float:
    """Seconds in `90`, `45m`, `12h` or `1h30m`."""
    number = r"\d+(?:\.\d+)?"
    compact = text.lower().replace(" ", "")
    if re.fullmatch(number, compact):
        return float(compact)
    if not re.fullmatch(f"({number}[smhd])+", compact):
        raise UsageError(f"{text!r} is not a duration. Write it like 90s, 45m, 12h or 1h30m.")
    return sum(float(n) * _SECONDS[unit] for n, unit in re.findall(f"({number})(.)", compact))


def parse_size(size: int | float | str) -> int:
    """Bytes in a number, or in `512M` or `8G`."""
    if isinstance(size, str):
        if match := re.fullmatch(r"(\d+(?:\.\d+)?) ?([KMGT])I?B?", size.strip().upper()):
            return int(float(match[1]) * (1024 << 10 * "KMGT".index(match[2])))
    elif type(size) in (int, float) and 0 <= size < 1 << 63:
        return int(size)
    raise UsageError(f"{size!r} is not a size. Write it like 512M or 8G.")


class Clock:
    """A stopwatch for working time. It starts stopped, at the seconds used so far."""

    def __init__(self, seconds: float = 0.0) -> None:
        self._base = seconds
        self._since: float | None = None

    def now(self) -> float:
        running = 0 if self._since is None else time.monotonic() - self._since
        return round((self._base + running) * 1e4) / 1e4  # quicker than rounding to digits

    def set_running(self, running: bool) -> None:
        self._base = self.now()
        self._since = time.monotonic() if running else None

    def advance_to(self, seconds: float) -> None:
        self._base += max(0.0, seconds - self.now())
