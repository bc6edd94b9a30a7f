"""A dry run of an experiment: its cells, and the most that they can cost."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Unpack

from igym.experiments.analysis.observe import NO_LIMIT
from igym.experiments.cells import Cell
from igym.experiments.options import Options
from igym.experiments.reader import Experiment, experiment_folder, read_records
from igym.experiments.runner.cluster import check_for_ray
from igym.experiments.runner.jobs import Job, check_jobs, is_registered
from igym.experiments.spec import Agents, Models, Spec, Tasks
from igym.models import Usage
from igym.models.price_list import context_window, largest_output
from igym.runtime.lifecycle.preflight import StrPath


@dataclass(frozen=True)
class Preview:
    """What `compare` would do."""

    cells: Sequence[Cell]
    """The cells that were asked for, as they stand."""
    costs: Sequence[float | None]
    """The most that each cell can still cost, in USD; None if that is not known."""
    warnings: Sequence[str]
    """What this machine lacks, and what would make the comparison unfair."""
    judge_cost: float | None = 0.0
    """The most that the judge can cost; None if it has no limit."""

    @property
    def most_cost(self) -> float | None:
        """The most that the runs and the judge can cost, less calls in flight at a limit."""
        costs = [*self.costs, self.judge_cost]
        return None if None in costs else sum(cost or 0.0 for cost in costs)


async def preview(
    tasks: Tasks,
    agents: Agents,
    models: Models = None,
    out: StrPath | None = None,
    **options: Unpack[Options],
) -> Preview:
    """Check the arguments of `compare`, and list its cells. Nothing is run, fetched or written."""
    spec = Spec(tasks, agents, models, options)
    folder = experiment_folder(out)
    await spec.read_tasks(prepare=False)
    records = read_records(folder)
    before = await asyncio.to_thread(Experiment, folder, records)
    plan, blank = spec.plan(before)
    jobs = spec.jobs(folder, plan)
    warnings = await (check_for_ray(jobs) if options.get("ray") else check_jobs(jobs, here=False))
    warnings += [
        f"The data of {name} is not here yet: `igym tasks prepare {name}`."
        for name, task in spec.tasks.items()
        if is_registered(task) and not task.prepared
    ]
    if plan.limits.unlimited and len(plan.labels) > 1:
        warnings.append(NO_LIMIT)
    after = await asyncio.to_thread(Experiment, folder, records, plan)
    afresh = {cell.id for cell in blank}
    cells = [
        replace(cell, state="pending", error=None) if cell.id in afresh else cell
        for cell in after.cells
        if cell.asked
    ]
    costs = [
        _most_cost(job, cell.result.usage if cell.result else Usage()) if cell.due else 0.0
        for cell, job in zip(cells, jobs, strict=True)
    ]
    judging = options.get("judge_cost_limit") if options.get("judge") else 0.0
    return Preview(cells, costs, warnings, judging)


def _most_cost(job: Job, spent: Usage) -> float | None:
    """The most that a run can still cost in USD. None without a limit or a price that bounds it."""
    if (model := job.load_model()) is None:
        return 0.0
    limits, settings, bounds = job.conditions.limits, job.cell.arm.sent_settings(), []
    if limits.cost is not None:
        bounds.append(limits.cost - (spent.cost or 0.0))
    if price := model.price(settings):
        tiers = [price, *(tier for _, tier in price.tiers)]
        reading = max(max(tier.input, tier.cache_write or 0) for tier in tiers) / 1e6
        writing = max(tier.output for tier in tiers) / 1e6
        if not reading and not writing:
            return 0.0
        if limits.tokens is not None:
            left = limits.tokens - spent.input_tokens - spent.output_tokens
            bounds.append(left * max(reading, writing))
        if limits.calls is not None and (window := context_window(model.name)):
            reply = settings.get("max_tokens") or largest_output(model.name) or window
            bounds.append((limits.calls - spent.calls) * (window * reading + reply * writing))
    return max(0.0, min(bounds)) if bounds else None
