"""A simple schedule, which keeps the rules and pays no heed to risk."""

from collections import Counter, defaultdict
from collections.abc import Hashable

from igym.errors import UsageError
from igym.tasks.builtin.roadef2020.schedule import TOLERANCE, GridProblem

ROUNDS = 1000


def plan(problem: GridProblem) -> dict[str, int]:
    """Moves each intervention in turn to the first start where it breaks the least.

    A bound that is still broken after a round weighs more in the next.
    """
    bounds: dict[Hashable, tuple[float, float]] = dict(problem.bounds.items())
    # In each period of its season, an exclusion is a resource that only one may use.
    exclusions = defaultdict(list)
    for key, (one, other, season) in problem.exclusions.items():
        bounds |= {(key, one, period): (0, 1) for period in sorted(season)}
        for name in (one, other):
            exclusions[name].append((key, one))

    def needs(name: str, start: int) -> dict[Hashable, float]:
        slots = ((*key, t) for key in exclusions[name] for t in problem.active(name, start))
        return dict([*problem.workloads(name, start), *((s, 1) for s in slots if s in bounds)])

    options = {
        name: {start: needs(name, start) for start in range(1, latest + 1)}
        for name, latest in problem.latest.items()
    }
    used = dict.fromkeys(bounds, 0.0)
    weights = Counter(bounds.keys())

    def breach(slot: Hashable, more: float = 0) -> int:
        """How far a bound is broken, in whole tolerances so that rounding decides no tie."""
        least, most = bounds[slot]
        return round(max(0, least - used[slot] - more, used[slot] + more - most) / TOLERANCE)

    def harm(option: dict[Hashable, float]) -> int:
        return sum(weights[s] * (breach(s, amount) - breach(s)) for s, amount in option.items())

    def take(option: dict[Hashable, float], sign: int) -> None:
        for slot, amount in option.items():
            used[slot] += sign * amount

    starts: dict[str, int] = {}
    for _ in range(ROUNDS):
        for name in sorted(options, key=problem.latest.__getitem__):
            if name in starts:
                take(options[name][starts[name]], -1)
            starts[name] = min((harm(option), start) for start, option in options[name].items())[1]
            take(options[name][starts[name]], 1)
        broken = list(filter(breach, bounds))
        if not broken:
            return starts
        weights.update({slot: weights[slot] // 2 + 1 for slot in broken})
    raise UsageError("The simple planner found no schedule that keeps the rules.")
