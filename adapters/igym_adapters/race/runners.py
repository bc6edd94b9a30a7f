"""The tasks that keep every core on a trial, and the submission at the best of every instance."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Callable
from typing import NoReturn

import igym
from igym_adapters.common import Caps
from igym_adapters.race.ladder import Trial
from igym_adapters.race.schedule import BestAnswer, Schedule
from igym_adapters.race.solver import Solver, SolverFault
from igym_adapters.race.track import Ranked, Track
from igym_tools import shell

LABEL = "race"
GRACE = 3.0
"""The seconds, and a quarter of its time, by which a trial may overrun before it is killed."""
CLOSING = 3.0
"""The seconds that are kept at the end of the run for submitting, beside those for scoring."""
_LONG_WAIT = 16
"""The trials of a new solver do not wait for one that is longer than so many units."""


class Runners:
    """Runs a schedule's trials, each core in a lane of its own, and submits what they find."""

    def __init__(self, ctx: igym.Context, schedule: Schedule, caps: Caps, cores: int) -> None:
        self.schedule, self.cores = schedule, cores
        self.track = Track(ctx.task)
        self.closing = False
        """There is no time for another trial."""
        self._ctx, self._caps = ctx, caps
        # The lane after those of the cores tries new solvers when the others have long trials.
        self._lanes = [ctx.branch(background=True) for _ in range(cores + 1)]
        self._unkept = dict.fromkeys(schedule.instances)
        """The instances whose best answer may not be in the submission."""
        self._keeping = asyncio.Lock()
        self._scoring = 0.0
        """The longest that it has taken to score the saved answers."""
        self._last: igym.Submission | None = None
        self._changed = asyncio.Event()

    async def enter(self, solver: Solver) -> None:
        """Build a solver and let it race. Raises `SolverFault` if it cannot be run."""
        _ = solver.parameters  # reading them finds a wrong declaration
        self.track.solvers[solver.name] = solver
        async with self._ctx.branch(background=True) as builder:
            built = await builder.call(self.track.build, solver=solver.name)
        if not built.ok:
            raise SolverFault(f"It does not compile.\n{built}")
        self.schedule.add(solver)
        self._notify()

    def reopen(self) -> None:
        """Have the lanes look again at how much time is left."""
        self.closing = False
        self._notify()

    async def until(self, condition: Callable[[], object]) -> None:
        """Wait for a condition on the schedule."""
        while not condition():
            await self._changed.wait()

    @property
    def idle(self) -> bool:
        """No trial is running, and none is going to."""
        return not self.schedule.running and (self.closing or self.schedule.exhausted)

    async def run(self) -> None:
        """Race until cancelled."""
        async with asyncio.TaskGroup() as group:
            for lane in range(len(self._lanes)):
                group.create_task(self._run_lane(lane))
            group.create_task(self._keep_up())

    async def _run_lane(self, lane: int) -> NoReturn:
        schedule, spare = self.schedule, lane == self.cores

        def needed() -> bool:
            long = [t for t in schedule.running if t.seconds > _LONG_WAIT * schedule.unit]
            return not spare or (len(long) >= self.cores and not schedule.screened)

        while True:
            await self.until(lambda: needed() and not (self.closing or schedule.exhausted))
            left = (await self._caps.left(0)).seconds
            left = math.inf if left is None else left - CLOSING - 2 * self._scoring
            changed = self._changed
            if (longest := left - 0.5) < min(schedule.unit, 1):
                self.closing = True
            elif trial := schedule.next(_rounded(longest), self.cores, only_screening=spare):
                self._notify()
                await self._run_trial(lane, trial, min(1.25 * trial.seconds + GRACE, left))
            elif spare:
                await changed.wait()
                continue
            self._notify()

    async def _run_trial(self, lane: int, trial: Trial, timeout: float) -> None:
        best = self.schedule.best.get(trial.instance)
        result = await self._lanes[lane].call(
            self.track.trial,
            instance=trial.instance,
            solver=trial.solver.name,
            parameters=dict(trial.values),
            seed=trial.seed,
            seconds=trial.seconds,
            start=best.file if best and trial.warm else None,
            timeout=round(timeout, 2),
            lane=lane,
            to_beat=best.score if best else None,
            save_as=str(trial.number),
        )
        if result is None:  # `scratch/` was lost, so both are put back
            built = await self._lanes[lane].call(self.track.build, solver=trial.solver.name)
            if not built.ok:
                raise igym.ToolError(f"The solver {trial.solver.name} no longer compiles: {built}")
            self._unkept[trial.instance] = None
            await self.keep()
            self.schedule.withdraw(trial)
        elif self.schedule.finish(trial, result):
            self._unkept[trial.instance] = None

    async def _keep_up(self) -> NoReturn:
        """Submit improvements as they come, those that come close together as one episode."""
        while True:
            await self.until(lambda: self._unkept)
            if (left := await self._ctx.remaining()).episodes is not None:
                await self.until(lambda: self.closing)  # until then, each solver gets one episode
            await self.keep()
            pause = min(await self._ctx.elapsed() / 50, 30)
            if left.seconds is None or left.seconds > 2 * pause + 5 * (CLOSING + self._scoring):
                await self._ctx.sleep(pause)

    async def keep(self) -> None:
        """Put the best answers into the submission, and submit it if that has changed it."""
        async with self._keeping:
            instances, self._unkept = list(self._unkept), {}
            if not instances:
                return
            began = await self._ctx.elapsed()
            found = {name: best for name in instances if (best := await self._rank(name))}
            self._scoring = max(self._scoring, await self._ctx.elapsed() - began)
            if found:
                command = " && ".join(self.track.keeping(*each) for each in found.items())
                if not (done := await self._ctx.call(shell, command=command)).ok:
                    raise igym.ToolError(f"Cannot put the best answers in place: {done}")
            if new := [name for name, best in found.items() if best.new]:
                await self._submit(new)

    async def _rank(self, instance: str) -> Ranked | None:
        """The best answer on disk. After a restart or a fork, the schedule learns of it so."""
        best = self.schedule.best
        before = best.get(instance)
        found = await self._ctx.call(self.track.rank_answers, instance=instance)
        if best.get(instance) is before:
            best.pop(instance, None)
            if found:
                trial = before.trial if before and before.score == found.score else None
                best[instance] = BestAnswer(found.score, found.ratio, found.file, trial)
        return found

    async def _submit(self, instances: list[str]) -> None:
        trials = [t for name in instances if (b := self.schedule.best.get(name)) and (t := b.trial)]
        solver = trials[-1].solver if trials else None
        lines = [f"{trial.instance}: {describe(trial)}" for trial in trials]
        self._last = await self._ctx.submit(
            plan="\n".join([solver.notes, "", *lines]).strip() if solver else None,
            code=solver.source if solver else None,
            parent=self._last,
            label=LABEL,
        )

    def _notify(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()


def describe(trial: Trial) -> str:
    """Such as `2.cpp for 16 s, tenure=7, from the best answer`."""
    values = [f"{name}={value:g}" for name, value in trial.values.items()]
    start = ["from the best answer"] * trial.warm
    return ", ".join([f"{trial.solver.name} for {trial.seconds:g} s", *values, *start])


def _rounded(seconds: float) -> float:
    """Down to whole seconds, if there are any."""
    return math.floor(seconds) if 1 <= seconds < math.inf else seconds
