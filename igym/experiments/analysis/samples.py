"""The runs of an experiment as samples: their values under each measure, and their range."""

from __future__ import annotations

import dataclasses
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

from igym.experiments.analysis.inference import SampleMean, mean_of
from igym.experiments.plan import TaskInfo
from igym.intervals import Estimate
from igym.models import Usage
from igym.tasks.score import FAILURE_RATIO

Measure = Literal["ratio", "novelty", "wins"]
_FAILURE = {"ratio": FAILURE_RATIO, "novelty": 0.0}
_MOST_NOVEL = 100.0


@dataclass(frozen=True)
class Observation:
    """The figures of one run that counts. The statistics are computed from these alone."""

    task: str
    arm: str
    seed: int
    valid: bool
    score: float | None = None
    gain: float | None = None
    ratio: float | None = None
    novelty: float | None = None
    usage: Usage = dataclasses.field(default_factory=Usage)
    seconds: float = 0.0
    cell: str | None = None
    cpu_seconds: float = 0.0

    def value(self, measure: Measure) -> float:
        """Its ratio or novelty. A run with no valid answer has the worst there is."""
        return float(getattr(self, measure)) if self.valid else _FAILURE[measure]


Paired = Sequence[Sequence[tuple[Observation, Observation]]]
"""Two arms' runs that have the same seed, in a group for each task that has any."""


class Samples:
    """Observations by arm and task, and the means and differences that they give."""

    def __init__(self, tasks: Sequence[TaskInfo], observations: Iterable[Observation]) -> None:
        self.tasks = {task.name: task for task in tasks}
        self.of: defaultdict[tuple[str, str], list[Observation]] = defaultdict(list)
        self._valid: defaultdict[str, list[Observation]] = defaultdict(list)
        for run in sorted(observations, key=lambda run: run.seed):
            self.of[run.arm, run.task].append(run)
            self._valid[run.task] += [run] * run.valid
        valid = [run for runs in self._valid.values() for run in runs]
        unrated = {run.task for run in valid if run.ratio is None}
        unjudged = {run.task for run in valid if run.novelty is None}
        judged = any(run.novelty is not None for run in valid)
        rated = [t.name for t in tasks if t.comparable and t.best_known is not None]
        self.measured: dict[Measure, list[str]] = {
            "ratio": [name for name in rated if name not in unrated],
            "novelty": [name for name in self.tasks if judged and name not in unjudged],
        }
        """The tasks on which every run has the measure."""
        arms = {arm for arm, _ in self.of}
        self.shared = [name for name in self.tasks if all(self.of[arm, name] for arm in arms)]
        """The tasks on which every arm has runs."""

    def standing(self, run: Observation) -> tuple[bool, bool, float]:
        """A key that sorts a task's runs from worst to best."""
        sign = -1 if self.tasks[run.task].lower_is_better else 1
        return run.valid, run.score is not None, sign * (run.score or 0.0)

    def best(self, arm: str, task: str) -> Observation:
        return max(self.of[arm, task], key=self.standing)

    def measured_on(self, measure: Measure, arm: str, tasks: Iterable[str]) -> list[str]:
        return [name for name in tasks if name in self.measured[measure] and self.of[arm, name]]

    def score(self, arm: str, tasks: Sequence[str]) -> Estimate | None:
        """The mean score of the valid runs. It has no interval if each task's all agree."""
        valid = ([run for run in self.of[arm, task] if run.valid] for task in tasks)
        groups = [[run.score for run in runs if run.score is not None] for runs in valid]
        if not groups or not all(groups):
            return None
        possible = [[*g, *self._best_known(task)] for g, task in zip(groups, tasks, strict=True)]
        reach = fmean(max(scores) - min(scores) for scores in possible)
        sample = SampleMean.of(groups, reach, reach)
        if all(len(set(group)) < 2 for group in groups):
            return Estimate(sample.value, n=sample.n)
        lows, highs = zip(*map(self._score_range, tasks), strict=True)
        return sample.estimate(min(lows), max(highs))

    def mean(self, measure: Measure, arm: str, tasks: Iterable[str]) -> Estimate | None:
        """The mean ratio or novelty, failures included."""
        if not (names := self.measured_on(measure, arm, tasks)):
            return None
        runs = [self.of[arm, name] for name in names]
        return self._sample(measure, runs).estimate(_FAILURE[measure], self._most(measure, runs))

    def paired(self, first: str, second: str, tasks: Iterable[str]) -> Paired:
        groups = []
        for task in tasks:
            theirs = {run.seed: run for run in self.of[second, task]}
            groups.append([(r, theirs[r.seed]) for r in self.of[first, task] if r.seed in theirs])
        return [group for group in groups if group]

    def difference(self, measure: Measure, pairs: Paired) -> tuple[SampleMean, Estimate]:
        """The first arm's mean less the second's. A win counts +1, a loss -1 and a tie 0."""
        if measure == "wins":
            standings = [[map(self.standing, pair) for pair in group] for group in pairs]
            wins = [[float((a > b) - (a < b)) for a, b in group] for group in standings]
            sample = SampleMean.of(wins, 1 + mean_of(wins), 1 - mean_of(wins))
            return sample, sample.estimate(-1, 1)
        ours, theirs = ([[pair[side] for pair in group] for group in pairs] for side in (0, 1))
        one, other = self._sample(measure, ours), self._sample(measure, theirs)
        sample = SampleMean.of(
            [[a.value(measure) - b.value(measure) for a, b in group] for group in pairs],
            math.hypot(one.below, other.above),
            math.hypot(one.above, other.below),
        )
        worst = _FAILURE[measure]
        least, most = worst - self._most(measure, theirs), self._most(measure, ours) - worst
        return sample, sample.estimate(least, most)

    def _sample(self, measure: Measure, runs: Sequence[Sequence[Observation]]) -> SampleMean:
        values = [[run.value(measure) for run in group] for group in runs]
        mean = mean_of(values)
        return SampleMean.of(values, mean - _FAILURE[measure], self._top(measure, runs) - mean)

    def _top(self, measure: Measure, runs: Sequence[Sequence[Observation]]) -> float:
        """The best outcome to allow for: the best known or, if it was beaten, the best seen."""
        if measure == "novelty":
            return _MOST_NOVEL
        return fmean(max(0.0, *(run.value(measure) for run in group)) for group in runs)

    def _most(self, measure: Measure, runs: Sequence[Sequence[Observation]]) -> float:
        """The highest that the mean can be: that of the valid runs alone, within the range."""
        if measure == "novelty":
            return _MOST_NOVEL
        top = self._top(measure, runs)
        valid = [[run.value(measure) for run in group if run.valid] or [0.0] for group in runs]
        most = max(top, SampleMean.of(valid, 0, 0).estimate(-math.inf, math.inf).high or top)
        return min(most, fmean(self._perfect_ratio(group[0].task) for group in runs))

    def _best_known(self, task: str) -> list[float]:
        info = self.tasks[task]
        return [info.best_known] if info.comparable and info.best_known is not None else []

    def _score_range(self, task: str) -> tuple[float, float]:
        """The metric's range, as the nearest usual limits that no score on the task crosses."""
        scores = [run.score for run in self._valid[task] if run.score is not None]
        scores += self._best_known(task)
        least = next((x for x in (0.0, -1.0) if x <= min(scores)), -math.inf)
        return least, next((x for x in (0.0, 1.0, 100.0) if x >= max(scores)), math.inf)

    def _perfect_ratio(self, task: str) -> float:
        """The ratio of the best score in the metric's range."""
        info = self.tasks[task]
        if info.lower_is_better or not info.best_known:
            return math.inf
        return (self._score_range(task)[1] - info.best_known) / abs(info.best_known)
