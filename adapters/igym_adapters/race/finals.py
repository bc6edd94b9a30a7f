"""The finals: long trials of the best solvers, once no more solvers are going to come.

A good solver gains more from one long trial than from several short ones, and halving keeps its
longest to a small part of the time. Once the end is known, the time can be planned instead.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import combinations

from igym_adapters.race.ladder import Ladder, Trial
from igym_adapters.race.solver import Solver

HEATS = 0.2
"""The part of the remaining time in which halving goes on, to show which solver is best."""
FINAL = 0.85
"""The part of an instance's remaining time that its next final takes."""
OWN = 3
"""A duel on the instance itself counts so many times as much as one on another."""
AGAIN = 0.5
"""What a solver's merit loses for each of its finals on the instance that found nothing better."""


def next_final(gaps: Mapping[str, float], finals: Sequence[Trial]) -> tuple[str, float]:
    """The instance whose final is next, and the part of all the remaining time that it gets."""
    had = Counter(trial.instance for trial in finals)
    fewest = min(had[name] for name in gaps)
    claims = {name: gap * (1 - FINAL) ** (had[name] - fewest) for name, gap in gaps.items()}
    instance = max(claims, key=claims.__getitem__)
    return instance, FINAL * claims[instance] / sum(claims.values())


def finalist(
    rivals: Sequence[Ladder], ladders: Sequence[Ladder], finals: Sequence[Trial]
) -> Ladder:
    """Of one instance's `rivals`, the one whose solver has done best in duels on all `ladders`.

    A duel is between two solvers' best trials on one rung of an instance. One result is mostly
    chance, so the other instances count too, and a longer duel counts for more.
    """
    instance = rivals[0].instance
    leads, duels = Counter[Solver](), Counter[Solver]()
    best: dict[tuple[str, int], dict[Solver, float]] = defaultdict(dict)
    for trial in (trial for ladder in ladders for trial in ladder.found):
        losses = best[trial.instance, trial.rung]
        losses[trial.solver] = min(losses.get(trial.solver, math.inf), trial.loss or 0)
    for (name, rung), losses in best.items():
        weight = 2**rung * (OWN if name == instance else 1)
        for a, b in combinations(losses, 2):
            lead = weight * ((losses[a] < losses[b]) - (losses[a] > losses[b]))
            leads.update({a: lead, b: -lead})
            duels.update({a: weight, b: weight})
    vain = Counter(t.solver for t in finals if t.instance == instance and not t.gained)
    return max(
        rivals,
        key=lambda each: leads[each.solver] / (duels[each.solver] or 1) - AGAIN * vain[each.solver],
    )
