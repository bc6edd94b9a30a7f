"""Intervals and tests for a mean over tasks, each of which weighs the same.

A few runs seldom show a rare outcome, such as one failure in ten, and an interval from their spread
alone is then far too narrow. So each side of an interval joins two margins, as the root of the sum
of their squares: Student's, and the shift that outcomes not yet seen could cause. The share of such
outcomes is the highest at which all `n` runs could have missed them: 1 - (alpha / 2) ** (1 / n).
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from statistics import NormalDist, fmean
from typing import Any

from igym.intervals import Estimate, Unit

ALPHA = 0.05
POWER = 0.8
RESAMPLES = 10_000
MANY_TASKS = 8
"""With so many, the spread between tasks is well enough known to be used."""
LARGEST_GROWTH = 1000

Groups = Sequence[Sequence[float]]
"""Values, in a group for each task."""


@dataclass(frozen=True)
class SampleMean:
    """A mean, with what its intervals and tests are computed from."""

    value: float
    unit: Unit
    n: int
    """The number of those units."""
    runs: int
    error: float | None
    """The standard error, if the values can give one."""
    freedom: float
    below: float
    """How far below the mean an outcome that has not been seen may lie."""
    above: float

    @classmethod
    def of(cls, groups: Groups, below: float, above: float) -> SampleMean:
        """The spread is taken between tasks if there are many or one has a single run."""
        single = len(groups) > 2 and any(len(group) < 2 for group in groups)
        unit: Unit = "tasks" if len(groups) >= MANY_TASKS or single else "seeds"
        strata = [list(map(fmean, groups))] if unit == "tasks" else groups
        error, freedom = _welch(strata) if min(map(len, strata)) > 1 else (None, 0.0)
        n, runs = sum(map(len, strata)), sum(map(len, groups))
        return cls(mean_of(groups), unit, n, runs, error, freedom, below, above)

    def margin(self, reach: float, alpha: float = ALPHA) -> float:
        """The length of one side of the interval, on which outcomes may lie `reach` away."""
        from scipy import special

        unseen = 1 - (alpha / 2) ** (1 / self.runs)
        spread = (self.error or 0.0) * special.stdtrit(self.freedom, alpha / 2)
        return math.hypot(spread, reach * unseen)

    def estimate(self, least: float, most: float) -> Estimate:
        """The mean with its interval, which stays between `least` and `most`."""
        if self.error is None:
            return Estimate(self.value, n=self.n)
        low = max(self.value - self.margin(self.below), min(least, self.value))
        high = min(self.value + self.margin(self.above), max(most, self.value))
        return Estimate(self.value, low, high, self.n, self.unit)

    def p_value(self) -> float:
        """The least alpha at which the interval leaves out zero.

        It is never below the chance that all `n` values fall on one side, so a few runs decide
        nothing, however large the gap.
        """
        from scipy import optimize

        def excess(alpha: float) -> float:
            return self.margin(self._reach(), alpha) - abs(self.value)

        if self.error is None or self.value == 0:
            return 1.0
        least = max(2.0 ** (1 - self.n), 1e-12)
        if excess(1.0) >= 0:
            return 1.0
        return least if excess(least) <= 0 else float(optimize.brentq(excess, least, 1.0))

    def growth_needed(self, comparisons: int) -> float | None:
        """How many times as large a fresh sample must be to show this mean with `POWER`."""
        if self.error is None:
            return None
        growth = pairs_needed(comparisons) / self.n
        while growth < LARGEST_GROWTH:
            error = self.error / math.sqrt(growth)
            runs, freedom = round(self.runs * growth), max(self.freedom * growth, 1)
            larger = replace(self, error=error, runs=runs, freedom=freedom)
            margin = larger.margin(self._reach(), ALPHA / comparisons)
            if abs(self.value) >= margin + NormalDist().inv_cdf(POWER) * error:
                return growth
            growth *= 1.1
        return None

    def _reach(self) -> float:
        return self.below if self.value > 0 else self.above


def mean_of(groups: Groups) -> float:
    return fmean(map(fmean, groups))


def _welch(strata: Groups) -> tuple[float, float]:
    """The standard error of the mean of means, and its Welch-Satterthwaite degrees of freedom."""
    parts = []
    for stratum in strata:
        mean, n = fmean(stratum), len(stratum)
        parts.append((sum((value - mean) ** 2 for value in stratum) / (n - 1) / n, n))
    if not (total := sum(part for part, _ in parts)):
        return 0.0, 1.0
    freedom = 1 / sum((part / total) ** 2 / (n - 1) for part, n in parts)
    return math.sqrt(total) / len(strata), freedom


def innogym_bootstrap(values: Sequence[float]) -> tuple[Estimate, float]:
    """InnoGym's percentile interval of a value for each task, and twice its smaller tail at 0."""
    import numpy as np

    means = np.asarray(values)[_resamples(len(values))].mean(axis=1)
    low, high = map(float, np.quantile(means, [ALPHA / 2, 1 - ALPHA / 2]))
    p = min(1.0, 2 * float(min(np.mean(means <= 0), np.mean(means >= 0))))
    return Estimate(fmean(values), low, high, len(values), "tasks"), p


@lru_cache(maxsize=1)
def _resamples(n: int) -> Any:
    """Seeded, so that the same runs give the same figures."""
    import numpy as np

    return np.random.default_rng(0).integers(n, size=(RESAMPLES, n))


def pairs_needed(comparisons: int) -> int:
    """The fewest paired values with which one of so many tests can be significant."""
    return math.floor(math.log2(2 * comparisons / ALPHA)) + 1


def holm(p_values: Sequence[float]) -> list[float]:
    """The p-values with Holm's correction for their number, in the order given."""
    corrected, floor = [1.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        floor = corrected[index] = min(1.0, max(floor, (len(p_values) - rank) * p_values[index]))
    return corrected
