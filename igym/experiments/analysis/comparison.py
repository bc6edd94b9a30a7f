"""Paired comparisons of arms, and the verdict that follows from them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from igym.experiments.analysis import inference
from igym.experiments.analysis.inference import ALPHA
from igym.experiments.analysis.samples import Measure, Paired, Samples
from igym.intervals import Estimate


@dataclass(frozen=True)
class Pair:
    """A paired comparison: `first` less `second`, over the tasks and seeds that both have run."""

    measure: Measure
    """`wins` is for a task with no ratio: +1 for each seed that `first` wins, -1 for each lost."""
    task: str | None
    """The task, if the measure is `wins`."""
    first: str
    second: str
    difference: Estimate
    p: float
    """The p-value of the two means being equal."""
    p_holm: float = 1.0
    """`p`, corrected for the number of pairs of this measure."""
    too_few: bool = False
    """Whether there are so few runs that no outcome could have been significant."""
    fewest: int = 0
    """The fewest paired values with which one could have been, among so many pairs."""
    better: str | None = None
    """The arm whose mean is significantly higher, if either is."""
    needed: int | None = None
    """The seeds for each task that a fresh experiment needs to show a difference of this size.

    Where the spread was taken between tasks, it is the number of such tasks.
    """
    improvement: Estimate | None = None
    """The probability that a run of `first` scores better than one of `second`. Ties count half."""
    p_ahead: float = 1.0
    """The corrected p-value of that probability being a half."""
    ahead: str | None = None
    """The arm that is significantly ahead in most runs. Its mean may be the lower one."""
    innogym: Estimate | None = None
    """InnoGym's bootstrap of the difference between the best runs, if there are many tasks."""
    p_bootstrap: float | None = None
    """Twice that bootstrap's smaller tail. It decides nothing."""

    def without(self, barred: Sequence[str]) -> Pair:
        """This comparison, in which none of the `barred` arms is named as the leader."""
        better, ahead = (None if arm in barred else arm for arm in (self.better, self.ahead))
        return replace(self, better=better, ahead=ahead)


def compare_pairs(
    runs: Samples, arms: Sequence[str], measure: Measure, scopes: Mapping[str | None, Sequence[str]]
) -> list[Pair]:
    """Every two arms, on each scope's tasks, with the tests corrected as one family."""
    cases = itertools.product(scopes.items(), itertools.combinations(arms, 2))
    shared = [(scope, p) for (scope, tasks), two in cases if (p := runs.paired(*two, tasks))]
    pairs = [_pair(runs, measure, scope, paired, len(shared)) for scope, paired in shared]

    def corrected(pair: Pair, p: float, p_ahead: float) -> Pair:
        def leader(p: float, lead: float) -> str | None:
            return None if p >= ALPHA else pair.first if lead > 0 else pair.second

        fewest = inference.pairs_needed(len(pairs))
        return replace(
            pair,
            p_holm=p,
            p_ahead=p_ahead,
            too_few=p >= ALPHA and pair.difference.n < fewest,
            fewest=fewest,
            better=leader(p, pair.difference.mean),
            ahead=leader(p_ahead, pair.improvement.mean - 0.5) if pair.improvement else None,
        )

    means, leads = ([getattr(pair, name) for pair in pairs] for name in ("p", "p_ahead"))
    return list(map(corrected, pairs, inference.holm(means), inference.holm(leads)))


def _pair(
    runs: Samples, measure: Measure, scope: str | None, paired: Paired, comparisons: int
) -> Pair:
    """One comparison, with its p-values not yet corrected."""
    first, second = (run.arm for run in paired[0][0])
    sample, difference = runs.difference(measure, paired)
    pair = Pair(measure, scope, first, second, difference, sample.p_value())
    if growth := sample.growth_needed(comparisons):
        size = sample.n if sample.unit == "tasks" else sample.n / len(paired)
        pair = replace(pair, needed=math.ceil(round(growth * size, 6)))
    if measure != "novelty":
        wins, net = runs.difference("wins", paired)
        value, low, high = (x if x is None else (x + 1) / 2 for x in (net.value, net.low, net.high))
        improvement = replace(net, value=value, low=low, high=high)
        pair = replace(pair, improvement=improvement, p_ahead=wins.p_value())
    if len(paired) >= inference.MANY_TASKS:
        bests = ([runs.best(run.arm, run.task).value(measure) for run in g[0]] for g in paired)
        innogym, p = inference.innogym_bootstrap([ours - theirs for ours, theirs in bests])
        pair = replace(pair, innogym=innogym, p_bootstrap=p)
    return pair


def verdict(
    arms: Sequence[str], pairs: Sequence[Pair], uncounted: Sequence[str] = ()
) -> tuple[str | None, str]:
    """The winner, if there is one, and sentences that say what was shown and what was not."""
    if uncounted and len(arms) > 1:
        barred = f"{' and '.join(uncounted)} made no counted call, and cannot win."
        rest = [arm for arm in arms if arm not in uncounted]
        if len(rest) > 1:
            winner, words = verdict(rest, [p for p in pairs if {p.first, p.second} <= {*rest}])
            return winner, f"{barred} Among the rest: {words}"
        winner, words = verdict(arms, pairs)
        return (winner, f"{barred} {words}") if winner in rest else (None, barred)
    if len(arms) < 2:
        return None, "There is only one contestant, so nothing is compared."
    if not pairs:
        return None, "Too few runs to tell: no two contestants have ended the same task and seed."

    def leading(chosen: Callable[[Pair], str | None]) -> str | None:
        for arm in arms:
            own = [pair for pair in pairs if arm in (pair.first, pair.second)]
            rivals = {name for pair in own for name in (pair.first, pair.second)}
            if len(rivals) == len(arms) and all(chosen(pair) == arm for pair in own):
                return arm
        return None

    level = f"(corrected p < {ALPHA})"
    if winner := leading(lambda pair: pair.better):
        tested = {
            "ratio": "is higher on average than every other",
            "wins": "is ahead of every other in most runs where there is no ratio",
        }
        claims = dict.fromkeys(tested[pair.measure] for pair in pairs)
        return winner, f"{winner} {', and '.join(claims)} {level}."
    if leader := leading(lambda pair: pair.ahead):
        finding = (
            f"{leader} is ahead of every other in most runs {level}. It is not shown to be higher "
            "on average, which rare failures can decide."
        )
    elif all(pair.too_few for pair in pairs):
        pair = max(pairs, key=lambda pair: pair.difference.n)
        unit = "tasks" if pair.difference.resampled == "tasks" else "runs"
        finding = (
            f"Too few runs to tell: a test needs at least {pair.fewest} paired {unit}, "
            f"and has {pair.difference.n}."
        )
    elif any(pair.better or pair.ahead for pair in pairs):
        finding = "Some pairs differ, but no contestant is ahead of all the others."
    else:
        finding = "No difference in score is significant. That does not show that there is none."
    return None, finding + _outlook(arms, pairs)


def _outlook(arms: Sequence[str], pairs: Sequence[Pair]) -> str:
    """What it would take to decide the leading arm's closest open comparison."""
    lead = dict.fromkeys(arms, 0.0)
    for pair in pairs:
        lead[pair.first] += pair.difference.mean
        lead[pair.second] -= pair.difference.mean
    top = max(lead, key=lead.__getitem__)
    open_ = (p for p in pairs if top in (p.first, p.second) and not p.better)
    closest = max(open_, key=lambda pair: pair.needed or math.inf, default=None)
    if closest is None or closest.difference.low is None:
        return ""
    premise = f" If the gap between {closest.first} and {closest.second} is as it looks,"
    if closest.needed is None:
        return f"{premise} no experiment of a practical size would show it."
    unit = "such tasks" if closest.difference.resampled == "tasks" else "seeds for each task"
    return (
        f"{premise} a fresh experiment with about {closest.needed} {unit} would show it "
        f"{inference.POWER:.0%} of the time."
    )
