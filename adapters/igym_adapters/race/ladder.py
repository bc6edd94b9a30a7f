"""Successive halving of one solver's parameters on one instance, without waiting for rounds.

Each rung gives four times the time of the one below, and the best third of its trials move up.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import count
from random import Random

from igym_adapters.race.solver import Solver, Values

GROWTH = 4
KEPT = 3
WIDTH = 10
"""The most newcomers to a rung. Later ones enter higher, so a long run has few trials."""


@dataclass(frozen=True)
class TrialResult:
    """What a trial gave. The score is the evaluator's, never the solver's own."""

    score: float | None = None
    ratio: float | None = None
    """Where the task shows it: the score against the best known, which is 0."""
    seconds: float = 0.0
    cpu_seconds: float = 0.0
    fault: str = ""
    """Why it has no score or, if it has one, what else went wrong."""
    output: str = ""
    optimal: bool = False
    """The solver says that it has proved its answer optimal."""


@dataclass(eq=False)
class Trial:
    """One run of a solver on an instance."""

    instance: str
    solver: Solver
    values: Values
    rung: int
    warm: bool = False
    """It starts from the instance's best answer."""
    number: int = 0
    seed: int = 0
    seconds: float = 0.0
    result: TrialResult | None = None
    loss: float | None = None
    """Its score, signed so that lower is better."""
    promoted: bool = False
    gained: bool = False
    """It found a better answer than any before it."""
    leaves: float = math.inf
    """The seconds of the race that will be left at its end."""

    @property
    def used_its_time(self) -> bool:
        return self.result is not None and self.result.seconds >= self.seconds / 4


@dataclass(eq=False)
class Ladder:
    """The trials of one solver on one instance, ended or not."""

    instance: str
    solver: Solver
    cold: list[Trial] = field(default_factory=list)
    warm: list[Trial] = field(default_factory=list)

    @property
    def ranking(self) -> list[Trial]:
        """The valid cold trials, the best first. Of equals, the one that took least time."""
        valid = (trial for trial in self.cold if trial.loss is not None)
        return sorted(valid, key=lambda trial: (trial.loss, trial.rung))

    @property
    def found(self) -> list[Trial]:
        """The trials whose answer is their own: all but those that did not improve on a start."""
        return self.ranking + [trial for trial in self.warm if trial.gained]

    @property
    def ends_early(self) -> bool:
        """The solver has no use for more time: its longest trials ended well before theirs."""
        ended = sorted((trial for trial in self.cold if trial.result), key=lambda t: t.rung)
        return not any(t.used_its_time for t in ended[-KEPT:] if t.rung == ended[-1].rung)

    @property
    def improves(self) -> bool:
        """The solver takes a start, and has not kept failing or ending early with one in vain."""
        recent = [trial for trial in self.warm if trial.result][-KEPT:]
        works = any(trial.used_its_time and trial.loss is not None for trial in recent)
        return self.solver.uses_start and (works or len(since_gain(self.warm)) < KEPT)

    @property
    def screened(self) -> bool:
        """It is known whether the solver works here: it gave an answer, or failed twice."""
        return bool(self.ranking) or sum(trial.result is not None for trial in self.cold) >= 2

    @property
    def proved(self) -> bool:
        """The solver calls an answer optimal, and no better one is known."""
        losses = [t.loss for t in self.cold + self.warm if t.loss is not None]
        return any(
            t.result and t.result.optimal and t.loss == min(losses) and (t.result.ratio or 0) >= 0
            for t in self.cold + self.warm
            if t.loss is not None
        )

    def next_cold(self, highest: int, hints: Iterable[Values], random: Random) -> Trial | None:
        """A promotion if one is due, up to the rung `highest`, else a newcomer.

        `hints` are values that did best on other instances. A solver that ends early has no use
        for more time, and so runs out of trials. Call `enter` if the trial is to be run.
        """
        if not (ranking := self.ranking):
            return self._screening()
        lowest = min(trial.rung for trial in ranking)
        top = max(trial.rung for trial in self.cold if trial.result)
        highest = max(1, top) if self.ends_early else max(highest, lowest)
        for rung in reversed(range(highest)):
            if winner := _promotable([trial for trial in ranking if trial.rung == rung]):
                return self._trial(winner.values, rung + 1)
        width = min(KEPT + 2 * len(self.solver.parameters), WIDTH)
        rung = next(r for r in count(lowest) if sum(t.rung == r for t in self.cold) < width)
        if self.ends_early and rung > highest:
            return None
        tried = [trial.values for trial in self.cold]
        untried = [values for values in hints if values not in tried]
        values = untried[0] if untried else self.solver.vary(ranking[0].values, random)
        if rung == lowest and sum(t.rung == rung for t in self.cold) == 1:
            values = self.solver.defaults  # a second seed tells chance from the parameters' effect
        return self._trial(values, min(rung, highest))

    def next_warm(self, highest: int, random: Random) -> Trial | None:
        """A trial from the best answer. They grow longer, and faster after fruitless ones."""
        if not (self.improves and (ranking := self.ranking)):
            return None
        fruitless = len(since_gain(self.warm))
        values = ranking[0].values
        if fruitless > 1:
            values = self.solver.vary(values, random)
        rung = min(1 + (len(self.warm) + fruitless + 1) // 3, highest)
        return self._trial(values, max(rung, min(trial.rung for trial in ranking)), warm=True)

    def enter(self, trial: Trial) -> None:
        (self.warm if trial.warm else self.cold).append(trial)
        for lower in () if trial.warm else self.ranking:
            if (lower.rung + 1, lower.values, lower.promoted) == (trial.rung, trial.values, False):
                lower.promoted = True
                break

    def _screening(self) -> Trial | None:
        """A solver that has given no answer gets a second try, and more if it lacked time."""
        if any(trial.result is None for trial in self.cold):
            return None
        late = sum(trial.used_its_time for trial in self.cold)
        if len(self.cold) - late >= 2 or len(self.cold) > 3:
            return None
        return self._trial(self.solver.defaults, late)

    def _trial(self, values: Values, rung: int, *, warm: bool = False) -> Trial:
        return Trial(self.instance, self.solver, values, rung, warm)


def since_gain(trials: list[Trial]) -> list[Trial]:
    """Those after the last that found a better answer."""
    return trials[max((place + 1 for place, t in enumerate(trials) if t.gained), default=0) :]


def _promotable(rivals: list[Trial]) -> Trial | None:
    """The best of a rung's top third to move up, unless it only ties with one that has."""
    places, promoted = -(-len(rivals) // KEPT), [t.loss for t in rivals if t.promoted]
    waiting = (trial for trial in rivals[:places] if trial.loss not in promoted)
    return next(waiting, None) if len(promoted) < places else None
