"""The race: the model writes a solver, trials run on every core, and a plateau wakes the model."""

from __future__ import annotations

import asyncio
import contextlib
from pathlib import Path
from typing import Annotated, Any

import igym
from igym.errors import LimitReached, UsageError
from igym_adapters.common import Caps, Left, Prompts, brief, carries_on
from igym_adapters.common.settings import Amount, File, Positive, readable_by
from igym_adapters.race.coach import Coach
from igym_adapters.race.runners import Runners, describe
from igym_adapters.race.schedule import Schedule
from igym_adapters.race.track import survey_machine

DEFAULT_STEPS = 10
DEFAULT_SECONDS = 3600
PATIENCE = 30
"""A plateau is at least so many units of time for each instance with no better answer."""
_PROMPTS = Path(__file__).with_name("prompts.toml")

OwnPrompts = Annotated[File, readable_by(lambda file: Prompts.read(_PROMPTS, override=file))]


@igym.agent(needs_model=True, needs_task=True, version=1, input_files=["prompts"])
async def race(
    ctx: igym.Context,
    *,
    steps: Positive | None = None,
    trial_seconds: Amount = 1.0,
    prompts: OwnPrompts = None,
) -> dict[str, Any]:
    """Have the model write solvers, and race them over parameters, seeds and instances.

    Args:
        steps: The most requests. By default 10, or any number if the run has a limit.
        trial_seconds: The time of the shortest trial. Longer ones get 4, 16, 64... times as much.
        prompts: A TOML file that replaces some of the prompts.
    """
    if not ctx.task.shows_score:
        raise UsageError(
            "race chooses among answers by their scores, and this task does not show them. "
            "Restart the run with another agent, such as `-a aide`."
        )
    texts = await Prompts.load(ctx, _PROMPTS, override=prompts)
    caps = Caps(ctx, steps, default_steps=DEFAULT_STEPS, default_seconds=DEFAULT_SECONDS)
    cores, cpp = await ctx.call(survey_machine)
    names = [instance.name for instance in ctx.task.instances]
    lower_is_better = bool(ctx.task.instances[0].lower_is_better)
    schedule = Schedule(names, lower_is_better, trial_seconds, ctx.random)
    runners = Runners(ctx, schedule, caps, cores)
    coach = Coach(ctx, runners, texts, await brief(ctx, texts, interactive=False), cpp)
    await runners.keep()  # what the run has found already
    racing = asyncio.create_task(runners.run())
    coaching = asyncio.create_task(_coach(ctx, coach, runners, caps))
    try:
        await asyncio.wait([racing, coaching], return_when=asyncio.FIRST_COMPLETED)
        with contextlib.suppress(LimitReached):  # from a share, whose owner wants the result
            (racing if racing.done() else coaching).result()
        await runners.keep()
    finally:
        racing.cancel()
        coaching.cancel()
    return {
        name: {"score": best.score, "found_by": best.trial and describe(best.trial)}
        for name, best in schedule.best.items()
    }


async def _coach(ctx: igym.Context, coach: Coach, runners: Runners, caps: Caps) -> None:
    """Ask for a solver after each failure or plateau, and use what time is left without asking."""
    schedule = runners.schedule
    if carries_on(ctx):
        await coach.recall()
    while True:
        await runners.until(lambda: schedule.screened or runners.idle)
        left = await caps.left(coach.requests)
        if left.budget.seconds is not None and not coach.can_ask(left):
            schedule.close_entries(runners.cores * left.budget.seconds)
        if not (coach.failing and coach.can_ask(left)):
            await _until_plateau(coach, runners, left)
            await runners.keep()
            left = await caps.left(coach.requests)
        if all(map(schedule.settled, schedule.instances)):
            return
        timed = left.budget.seconds is not None
        if runners.closing and timed:
            await runners.until(lambda: runners.idle)
            await runners.keep()
            # The run ends in this sleep, and a resume may raise its limit.
            await ctx.sleep(min((await ctx.remaining()).seconds or 0, left.seconds or 0) + 1)
            runners.reopen()
        elif timed and not coach.can_ask(left) and not runners.idle:
            continue
        elif left.spent or runners.closing:
            return
        else:
            await coach.ask(left)  # past a limit, this ends the run so that it can be resumed


async def _until_plateau(coach: Coach, runners: Runners, left: Left) -> None:
    """Wait until time has stopped paying, or the latest solver has had its share of it."""
    schedule = runners.schedule
    # A long trial that is under way would use up the share before the latest solver had a turn.
    began, share = schedule.committed, float("inf")
    patience = PATIENCE * schedule.unit * len(schedule.instances) * 1.5 ** min(coach.fruitless, 12)
    if coach.can_ask(left):
        share = 8 * patience
        if left.seconds is not None:
            requests = min(n for n in (3, left.steps, left.budget.calls) if n is not None)
            share = min(share, runners.cores * left.seconds / (requests + 1))

    def reached() -> bool:
        gained = max(schedule.spent_at_gain, began)
        flat = schedule.spent - gained >= max(patience, (gained - began) / 2)
        return runners.idle or flat or schedule.spent - began >= share

    await runners.until(reached)
