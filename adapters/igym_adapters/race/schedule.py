"""Which trial a free core runs next. Nothing here waits or touches a file."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from random import Random

from igym_adapters.race import finals
from igym_adapters.race.ladder import GROWTH, Ladder, Trial, TrialResult, since_gain
from igym_adapters.race.solver import Solver

RECENT = 3
"""So many of the latest solvers stay in the race, also where they lead on no instance."""
TOP = 5
"""The highest rung."""
TRAILING = 0.3
"""The share of time for a solver that another has beaten in the same time, beside 1."""
LEAST_GAP = 0.002
"""An instance that has matched the best known still gets time, as if it were this far behind."""


@dataclass(frozen=True)
class BestAnswer:
    """An instance's best answer so far."""

    score: float
    ratio: float | None
    file: str
    """Its name among the instance's saved answers."""
    trial: Trial | None = None
    """`None` for one that was there before the race."""


class Schedule:
    """Shares out time among instances and solvers, from the start and from the best answer.

    Each of these gets its turn when it has used the least time for its weight, and time that led
    to a better answer counts for little. `unit` is the seconds of the shortest trial.
    """

    def __init__(
        self, instances: Sequence[str], lower_is_better: bool, unit: float, random: Random
    ) -> None:
        self.instances, self.unit = instances, unit
        self.sign = 1 if lower_is_better else -1
        self.best: dict[str, BestAnswer] = {}
        self.ladders: dict[Solver, dict[str, Ladder]] = {}
        self.running: list[Trial] = []
        self.spent = 0.0
        """The seconds of all trials that have ended."""
        self.spent_at_gain = 0.0
        """The same, when an answer last improved."""
        self.exhausted = True
        """No trial is worth starting until a solver is added or a trial ends."""
        self._random = random
        self._trials = 0
        self._finals: list[Trial] = []
        self._finals_from = math.inf

    def add(self, solver: Solver) -> None:
        self.ladders[solver] = {name: Ladder(name, solver) for name in self.instances}
        self.exhausted, self._finals, self._finals_from = False, [], math.inf

    def close_entries(self, seconds: float) -> None:
        """Plan the last `seconds` of trials, for which no further solver is expected."""
        self._finals_from = min(self._finals_from, self.committed + finals.HEATS * seconds)

    @property
    def committed(self) -> float:
        """The seconds of all trials, those under way included."""
        return self.spent + sum(trial.seconds for trial in self.running)

    @property
    def screened(self) -> bool:
        """Whether every solver has been tried on every instance."""
        return all(ladder.screened for each in self.ladders.values() for ladder in each.values())

    def next(
        self, longest: float = math.inf, cores: int = 1, *, only_screening: bool = False
    ) -> Trial | None:
        """Start a trial, with `longest` seconds left on each core. `None` if none is worth it."""
        due = self.committed >= self._finals_from and self.screened and not only_screening
        trial = (self._final(longest, cores) if due else None) or self._heat(only_screening)
        if trial is None:
            self.exhausted = self.exhausted or not only_screening
            return None
        self._trials += 1
        trial.number, trial.seed = self._trials, self._random.randrange(1, 10**6)
        trial.seconds = min(trial.seconds or self.unit * GROWTH**trial.rung, longest)
        trial.leaves = longest - trial.seconds
        self.ladders[trial.solver][trial.instance].enter(trial)
        self.running.append(trial)
        return trial

    def _heat(self, only_screening: bool) -> Trial | None:
        """The next step of halving, on the ladder whose turn it is."""
        choices = ((ladder, warm) for ladder in self._racing() for warm in (False, True))
        for ladder, warm in sorted(choices, key=lambda choice: self._turn(*choice)):
            if only_screening and ladder.screened:
                continue
            highest = self.highest(ladder.instance)
            if warm:
                trial = ladder.next_warm(highest, self._random)
            else:
                others = (each.ranking for each in self.ladders[ladder.solver].values())
                hints = (ranking[0].values for ranking in others if ranking)
                trial = ladder.next_cold(highest, hints, self._random)
            if trial:
                return trial
        return None

    def _final(self, longest: float, cores: int) -> Trial | None:
        """The next final. It goes on from the best answer, unless a far longer search may win."""
        ladders = [each for each in self._racing() if each.ranking and not each.ends_early]
        if not ladders:
            return None
        gaps = {each.instance: self._gap(each.instance) for each in ladders}
        instance, part = finals.next_final(gaps, self._finals)
        free = cores * longest - sum(max(longest - trial.leaves, 0) for trial in self.running)
        units = max(1, math.floor(min(part * free, finals.FINAL * longest) / self.unit))
        afresh = units * self.unit >= 2 * max(t.seconds for t in self._trials_on(instance))
        rivals = [each for each in ladders if each.instance == instance]
        improvers = [each for each in rivals if each.improves]
        ladder = finals.finalist(rivals if afresh else improvers or rivals, ladders, self._finals)
        values = max(ladder.ranking, key=lambda trial: trial.rung).values
        warm = ladder.improves and not afresh
        trial = Trial(instance, ladder.solver, values, int(math.log(units, GROWTH)), warm)
        trial.seconds = units * self.unit
        self._finals.append(trial)
        return trial

    def finish(self, trial: Trial, result: TrialResult) -> bool:
        """Take a trial's result, and say whether it is its instance's best answer."""
        self.running.remove(trial)
        self.exhausted = False
        self.spent += result.seconds
        trial.result = result
        if result.score is None:
            return False
        trial.loss = self.sign * result.score
        found = BestAnswer(result.score, result.ratio, str(trial.number), trial)
        best = self.best.get(trial.instance)  # it may be this one, if its file was seen first
        if best and self.sign * best.score <= trial.loss and best != replace(found, trial=None):
            return False
        self.best[trial.instance] = found
        trial.gained = True
        self.spent_at_gain = self.spent
        return True

    def withdraw(self, trial: Trial) -> None:
        """Forget a trial that could not be run."""
        ladder = self.ladders[trial.solver][trial.instance]
        (ladder.warm if trial.warm else ladder.cold).remove(trial)
        self.running.remove(trial)
        self.exhausted = False

    def leads(self, ladder: Ladder) -> bool:
        """Whether its solver found the instance's best answer, or does best from the start."""
        best = self.best.get(ladder.instance)
        if best and best.trial and best.trial.solver is ladder.solver:
            return True
        rankings = (each[ladder.instance].ranking for each in reversed(self.ladders.values()))
        firsts = (ranking[0] for ranking in rankings if ranking)
        first = min(firsts, key=lambda trial: (trial.loss, trial.rung), default=None)
        return first is not None and first.solver is ladder.solver

    def settled(self, instance: str) -> bool:
        """Whether the instance's best answer is said to be optimal."""
        return any(self._proved(each[instance]) for each in self.ladders.values())

    def _proved(self, ladder: Ladder) -> bool:
        """The claim costs only the solver that makes it its time, since it may be false."""
        losses = [trial.loss for trial in ladder.cold + ladder.warm]
        best = self.best.get(ladder.instance)
        return bool(best and self.sign * best.score in losses and ladder.proved)

    def _racing(self) -> Iterator[Ladder]:
        """The ladders still in the race. The latest solver's come first, and so win ties."""
        for age, ladders in enumerate(reversed(self.ladders.values())):
            for ladder in ladders.values():
                racing = age < RECENT or not ladder.screened or self.leads(ladder)
                if racing and not self._proved(ladder):
                    yield ladder

    def _turn(self, ladder: Ladder, warm: bool) -> tuple[bool, float]:
        trials = ladder.warm if warm else ladder.cold
        used = _time(since_gain(trials)) + _time(trials) / 4 + 1
        weight = self._gap(ladder.instance) * (TRAILING if self._beaten(ladder, warm) else 1)
        return ladder.screened, used / weight

    def _gap(self, instance: str) -> float:
        """How far its best answer is from the best known, as far as the task tells."""
        best = self.best.get(instance)
        return 1 if best is None or best.ratio is None else max(-best.ratio, LEAST_GAP)

    def _beaten(self, ladder: Ladder, warm: bool) -> bool:
        """Whether another solver has done better with no more time than this one has had."""
        if not (ranking := ladder.ranking) or (warm and any(t.gained for t in ladder.warm[-2:])):
            return False
        rung = max(trial.rung for trial in ranking)
        rivals = (each[ladder.instance].ranking for each in self.ladders.values())
        return any(
            t.rung <= rung and (t.loss or 0) < (ranking[0].loss or 0) for r in rivals for t in r
        )

    def highest(self, instance: str) -> int:
        """A rung opens once the instance's finished trials have had as much time as it gives."""
        spent = _time([trial for trial in self._trials_on(instance) if trial.used_its_time])
        return max(rung for rung in range(1, TOP + 1) if rung == 1 or GROWTH**rung <= spent)

    def _trials_on(self, instance: str) -> list[Trial]:
        ladders = (each[instance] for each in self.ladders.values())
        return [trial for ladder in ladders for trial in ladder.cold + ladder.warm]


def _time(trials: Sequence[Trial]) -> int:
    return sum(GROWTH**trial.rung for trial in trials)
