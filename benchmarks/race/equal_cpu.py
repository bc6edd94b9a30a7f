"""race's schedule against one run of each solver at its defaults, at equal CPU time and no model.

    python benchmarks/race/equal_cpu.py [TASK ...] [--tuning] [--seconds 120] [--seeds 1 2 3 4 5]

The solvers are model-written and fixed. They count CPU time, and so does this script, which drives
the schedule itself: the figures do not depend on the machine's load. Scoring is not counted, on
either side. The distance is minus the mean ratio. "Best solver" is what a tree search hands in;
"union" takes each instance's best of the same runs.
Without a network, first prepare each task with `igym tasks prepare NAME:INSTANCES --from DIR`.
"""

import argparse
import resource
import subprocess
import tempfile
from pathlib import Path
from random import Random
from statistics import fmean

import igym
from igym.tasks import Scorer
from igym_adapters.race.ladder import TrialResult
from igym_adapters.race.schedule import Schedule
from igym_adapters.race.solver import Solver

HELD_OUT = {
    "graph-coloring": "DSJC125.1,DSJC125.5,DSJC250.1,DSJC500.9,DSJC1000.1,"
    "le450_15c,le450_25c,le450_25d,flat300_28_0,r250.5,DSJR500.5",
    "roadef2018": "A6,A12,A18,B4,B10,X2,X8,X14",
    "bin-packing-2d": ",".join(
        f"Class_{c:02}.2bp_100_{n}" for c in (3, 5, 7, 8, 10) for n in (4, 5, 6)
    ),
}


class Bench:
    """One task's instances and compiled solvers."""

    def __init__(self, spec, folder):
        task = igym.load_task(spec)
        task.prepare()
        self.folder, self.solvers = folder, []
        self.members = {member.instance: member for member in task.members}
        for file in sorted((Path(__file__).with_name("solvers") / task.name).glob("*.cpp")):
            flags = ["-std=c++17", "-O3", "-march=native", "-w"]
            subprocess.run(["g++", *flags, file, "-o", folder / file.name], check=True)
            self.solvers.append(Solver(file.name, file.read_text(), ""))

    def run(self, solver, instance, values, seed, seconds, *, warm=False):
        member, out = self.members[instance], self.folder / "out"
        options = {"seed": seed, "seconds": seconds, **values}
        options |= {"start": self.folder / instance} if warm else {}
        words = [str(word) for name, value in options.items() for word in (f"--{name}", value)]
        command, before = (
            [self.folder / solver.name, member.visible_data, out, *words],
            cpu_seconds(),
        )
        optimal = b"OPTIMAL" in subprocess.check_output(command)
        used, score = cpu_seconds() - before, Scorer(member).score_blocking(out)
        assert score.feasible, (solver.name, instance, options, score.reason)
        return TrialResult(score.score, score.ratio, used, used, optimal=optimal)

    def once_each(self, seed, seconds):
        """The distances of the best solver and of the union."""
        each = seconds / len(self.solvers) / len(self.members)
        table = [
            [-self.run(solver, name, solver.defaults, seed, each).ratio for name in self.members]
            for solver in self.solvers
        ]
        return min(map(fmean, table)), fmean(map(min, zip(*table, strict=True)))

    def race(self, seed, seconds, unit):
        schedule = Schedule(list(self.members), True, unit, Random(seed))
        for solver in self.solvers:
            schedule.add(solver)
        schedule.close_entries(seconds)
        while seconds - schedule.spent > unit and (t := schedule.next(seconds - schedule.spent)):
            result = self.run(t.solver, t.instance, t.values, t.seed, t.seconds, warm=t.warm)
            if schedule.finish(t, result):
                (self.folder / "out").replace(self.folder / t.instance)
        return fmean(-best.ratio for best in schedule.best.values())


def cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("tasks", nargs="*", default=list(HELD_OUT))
    parser.add_argument("--tuning", action="store_true", help="use the tasks' default sets")
    parser.add_argument("--seconds", type=float, default=120, help="of CPU, for each run")
    parser.add_argument("--unit", type=float, default=0.1, help="race's shortest trial")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3, 4, 5])
    args = parser.parse_args()
    print("task, seed: best solver, union, race")
    for name in args.tasks:
        spec, rows = name if args.tuning else f"{name}:{HELD_OUT[name]}", []
        with tempfile.TemporaryDirectory() as folder:
            bench = Bench(spec, Path(folder))
            for seed in args.seeds:
                baselines = bench.once_each(seed, args.seconds)
                rows.append((*baselines, bench.race(seed, args.seconds, args.unit)))
                print(f"{name}, {seed}:", ", ".join(f"{x:.4f}" for x in rows[-1]), flush=True)
        best, union, raced = map(fmean, zip(*rows, strict=True))
        less = f"{1 - raced / best:.0%} less than the best solver's" if best > 0 else "none to gain"
        print(f"{name}, mean: {best:.4f}, {union:.4f}, {raced:.4f} ({less})", flush=True)


if __name__ == "__main__":
    main()
