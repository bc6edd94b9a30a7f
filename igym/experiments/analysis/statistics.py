"""An experiment's statistics, as plain data. A failed run counts ratio -1 and novelty 0."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from igym.experiments.analysis import inference
from igym.experiments.analysis.comparison import Pair, compare_pairs, verdict
from igym.experiments.analysis.samples import Measure, Observation, Samples
from igym.experiments.plan import TaskInfo
from igym.intervals import Estimate, proportion
from igym.models import Usage

UNCOUNTED = "no counted call"


@dataclass(frozen=True)
class TaskSummary:
    """The figures of one arm on one task."""

    task: str
    arm: str
    runs: int
    valid: int
    best: Observation | None
    """The best valid run."""
    score: Estimate | None
    """The mean score of the valid runs."""
    ratio: Estimate | None
    novelty: Estimate | None
    valid_rate: Estimate | None
    usage: Usage
    """The total usage of the runs that count."""
    cpu_seconds: float
    """The total CPU time of their commands."""


@dataclass(frozen=True)
class ArmSummary:
    """The figures of one arm over all tasks.

    The estimates are over the tasks that all arms have runs on, and each task weighs the same.
    """

    arm: str
    runs: int
    valid: int
    best_gain: float | None
    """The mean gain of the best runs, over the tasks with a valid one. So are the next two."""
    best_ratio: float | None
    best_novelty: float | None
    ratio: Estimate | None
    novelty: Estimate | None
    valid_rate: Estimate | None
    usage: Usage
    seconds: float
    cpu_seconds: float
    valid_tasks: int
    """The number of tasks with a valid run."""
    innogym_ratio: Estimate | None
    """InnoGym's bootstrap of each task's best run, if there are many tasks. So is the next."""
    innogym_novelty: Estimate | None
    score: Estimate | None
    """The mean score of the valid runs, if the tasks share a unit and each has such a run."""


@dataclass(frozen=True)
class Statistics:
    """An experiment's summaries, paired comparisons and verdict."""

    tasks: Sequence[TaskInfo]
    arms: Sequence[ArmSummary]
    entries: Sequence[TaskSummary]
    """A summary for every task and arm, task by task."""
    pairs: Sequence[Pair]
    winner: str | None
    """The arm that is higher on average than every other; with no ratio, ahead in most runs."""
    verdict: str
    """The conclusion, as a sentence."""
    notes: Sequence[str]
    """Sentences that belong with any table of these figures."""
    scripted: bool = False
    judge: str | None = None
    uncounted: Sequence[str] = ()
    """The arms that made no counted call, in an experiment with a model. They cannot win."""

    def marked(self, arm: str) -> str:
        """An arm's label, as tables show it."""
        return f"{arm} ({UNCOUNTED})" if arm in self.uncounted else arm

    def entry(self, task: str, arm: str) -> TaskSummary:
        """The summary of the arm with this label on one task."""
        return next(entry for entry in self.entries if (entry.task, entry.arm) == (task, arm))

    def to_dict(self) -> dict[str, Any]:
        """As plain data, in which an estimate's value is its `mean`."""
        return dataclasses.asdict(
            self, dict_factory=lambda items: {"mean" if k == "value" else k: v for k, v in items}
        )


def summarise(
    tasks: Sequence[TaskInfo],
    arms: Sequence[str],
    observations: Iterable[Observation],
    uncounted: Sequence[str] = (),
) -> Statistics:
    """Compute the statistics of any set of runs. Arms are named by their labels."""
    runs = Samples(tasks, observations)
    entries = {(task.name, arm): _entry(runs, task.name, arm) for task in tasks for arm in arms}
    unrated = [name for name in runs.tasks if name not in runs.measured["ratio"]]
    performance = [
        *compare_pairs(runs, arms, "ratio", {None: runs.measured["ratio"]}),
        *compare_pairs(runs, arms, "wins", {name: [name] for name in unrated}),
    ]
    pairs = [*performance, *compare_pairs(runs, arms, "novelty", {None: runs.measured["novelty"]})]
    summaries = [_summary(runs, arm, [entries[name, arm] for name in runs.tasks]) for arm in arms]
    winner, sentence = verdict(arms, performance, uncounted)
    notes = _notes(runs, summaries, list(entries.values()), pairs)
    pairs = [pair.without(uncounted) for pair in pairs]
    figures = Statistics(tasks, summaries, list(entries.values()), pairs, winner, sentence, notes)
    return dataclasses.replace(figures, uncounted=uncounted)


def _entry(runs: Samples, task: str, arm: str) -> TaskSummary:
    own = runs.of[arm, task]
    valid = [run for run in own if run.valid]
    return TaskSummary(
        task,
        arm,
        len(own),
        len(valid),
        max(valid, key=runs.standing, default=None),
        runs.score(arm, [task]),
        runs.mean("ratio", arm, [task]),
        runs.mean("novelty", arm, [task]),
        proportion(len(valid), len(own)) if own else None,
        sum((run.usage for run in own), Usage()),
        sum(run.cpu_seconds for run in own),
    )


def _summary(runs: Samples, arm: str, entries: Sequence[TaskSummary]) -> ArmSummary:
    def of_best(read: Callable[[Observation], float | None]) -> float | None:
        values = [read(entry.best) for entry in entries if entry.best]
        return fmean(known) if (known := [v for v in values if v is not None]) else None

    def innogym(measure: Measure) -> Estimate | None:
        tasks = runs.measured_on(measure, arm, runs.shared)
        if len(tasks) < inference.MANY_TASKS:
            return None
        return inference.innogym_bootstrap([runs.best(arm, t).value(measure) for t in tasks])[0]

    units = {(task.unit or task.name, task.lower_is_better) for task in runs.tasks.values()}
    count, valid = sum(e.runs for e in entries), sum(e.valid for e in entries)
    return ArmSummary(
        arm,
        count,
        valid,
        of_best(lambda run: run.gain),
        of_best(lambda run: run.ratio),
        of_best(lambda run: run.novelty),
        runs.mean("ratio", arm, runs.shared),
        runs.mean("novelty", arm, runs.shared),
        proportion(valid, count) if count else None,
        sum((entry.usage for entry in entries), Usage()),
        sum(run.seconds for entry in entries for run in runs.of[arm, entry.task]),
        sum(entry.cpu_seconds for entry in entries),
        sum(entry.best is not None for entry in entries),
        innogym("ratio"),
        innogym("novelty"),
        runs.score(arm, runs.shared) if len(units) == 1 else None,
    )


def _notes(
    runs: Samples, arms: Sequence[ArmSummary], entries: Sequence[TaskSummary], pairs: Sequence[Pair]
) -> list[str]:
    notes = ["In the means, a run with no valid answer counts ratio -1 and novelty 0."]
    notes.append(
        "Intervals are at 95%. They allow for outcomes that no run has shown yet, from a failure "
        "to the best known, so few runs give wide ones. They are about these tasks alone."
    )
    means = [*(arm.ratio for arm in arms), *(e for one in entries for e in (one.score, one.ratio))]
    if any(mean and mean.low is None for mean in means):
        notes.append("One run gives no interval. Nor does a score on which all valid runs agree.")
    if pairs:
        notes.append(
            "Runs are paired by task and seed, and p has Holm's correction for the number of "
            "pairs. P(first wins) is the probability of improvement; a tie counts half. A "
            "contestant that sometimes fails can be ahead in most runs and lower on average."
        )
    if len(runs.tasks) > 1:
        notes.append(
            "InnoGym's means over valid tasks are no ranking: they leave out each contestant's "
            "failed tasks, and the gain adds up unlike units."
        )
    if any(arm.innogym_ratio for arm in arms):
        notes.append("InnoGym's bootstrap is given as in the paper. It covers less than 95%.")
    if unrated := [name for name in runs.tasks if name not in runs.measured["ratio"]]:
        notes.append(
            f"There is no ratio on {', '.join(unrated)}. There, contestants are compared by "
            "wins: +1 for each seed won and -1 for each lost."
        )
    if left := [name for name in runs.tasks if name not in runs.shared]:
        notes.append(f"Overall means leave out {', '.join(left)}, which not all have ended.")
    if len({entry.runs for entry in entries} - {0}) > 1:
        notes.append("The numbers of runs differ, and the best of more runs tends to be higher.")
    return notes
