"""What the trials say of a solver: the table that the model sees, and what to ask of it."""

from __future__ import annotations

from dataclasses import dataclass
from statistics import fmean

from igym_adapters.race.ladder import Ladder, Trial
from igym_adapters.race.schedule import Schedule
from igym_adapters.race.solver import Solver

ERRATIC = 0.1
"""Seeds whose scores differ by this share, and by more than one, are erratic."""
LEAP = 0.05
"""One instance that gains this share from its longest trials shows that time still pays."""


@dataclass(frozen=True)
class ResultRow:
    """How one solver has done on one instance."""

    instance: str
    best: Trial | None
    """A trial that did not improve on its start has found nothing, and so is never this."""
    by_time: dict[float, Trial]
    """The best cold trial for each time that was given."""
    seeds: list[float]
    """The scores of the largest group of cold trials that differ only in their seed."""
    seed_seconds: float
    """The time that each of those had."""
    trials: int
    faulty: list[Trial]
    gain_with_time: float
    """The share by which its longest cold trials beat all shorter ones."""

    @classmethod
    def of(cls, schedule: Schedule, ladder: Ladder) -> ResultRow:
        ended = [trial for trial in ladder.cold + ladder.warm if trial.result]
        by_rung = {trial.rung: trial for trial in reversed(ladder.ranking)}
        firsts = [by_rung[rung] for rung in sorted(by_rung)]
        groups: dict[tuple[float, ...], list[float]] = {}
        for trial in ladder.ranking:
            key = (trial.seconds, *trial.values.values())
            groups.setdefault(key, []).append(schedule.sign * (trial.loss or 0))
        best = min(ladder.found, key=lambda trial: (trial.loss, trial.number), default=None)
        alike = max(groups, key=lambda key: len(groups[key]), default=(0,))
        losses = [trial.loss or 0 for trial in firsts] or [0]
        shorter = min(losses[:-1] or losses)
        return cls(
            ladder.instance,
            best,
            {trial.seconds: trial for trial in firsts},
            sorted(groups.get(alike, [])),
            alike[0],
            len(ended),
            [trial for trial in ended if trial.result and trial.result.fault],
            max(shorter - losses[-1], 0) / (abs(shorter) or 1),
        )

    @property
    def behind(self) -> bool:
        """It has not matched the best known, as far as the task tells."""
        ratio = self.best.result.ratio if self.best and self.best.result else None
        return ratio is None or ratio < 0

    @property
    def erratic(self) -> bool:
        scale = abs(fmean(self.seeds)) if self.seeds else 0
        steps = 1 if all(score == int(score) for score in self.seeds) else 0
        return bool(scale) and self.seeds[-1] - self.seeds[0] > max(ERRATIC * scale, steps)


def result_rows(schedule: Schedule, solver: Solver) -> list[ResultRow]:
    return [ResultRow.of(schedule, ladder) for ladder in schedule.ladders[solver].values()]


def champion(schedule: Schedule) -> Solver | None:
    """The solver that leads on most instances; of equals, the latest."""
    leads = {s: sum(map(schedule.leads, each.values())) for s, each in schedule.ladders.items()}
    return max((s for s in reversed(leads) if leads[s]), key=leads.__getitem__, default=None)


def had_its_chance(schedule: Schedule, solver: Solver) -> bool:
    """Whether it has had trials nearly as long as those behind the best answers, or ends early."""
    ladders = schedule.ladders.get(solver, {}).values()
    ended = [trial for ladder in ladders for trial in ladder.cold + ladder.warm if trial.result]
    top = max((best.trial.rung for best in schedule.best.values() if best.trial), default=0)
    return any(t.rung >= max(top - 1, 1) or (t.rung and not t.used_its_time) for t in ended)


def advice(rows: list[ResultRow], fruitless: int, *, late: bool = False) -> str:
    """The name of the prompt that asks for the next solver, after so many that gained nothing."""
    behind = [row for row in rows if row.behind] or rows
    if any(row.best is None for row in rows):
        return "mend"
    if late:
        return "small_change"
    if fruitless >= 2:
        return "another_method"
    if not (timed := [row for row in behind if len(row.by_time) > 1]):
        return "improve"
    gains = [row.gain_with_time for row in timed]
    if 2 * sum(map(bool, gains)) >= len(timed) or max(gains) >= LEAP:
        return "faster"
    return "steadier" if any(row.erratic for row in behind) else "other_moves"
