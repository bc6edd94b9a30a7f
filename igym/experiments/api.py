"""`compare`, which runs an experiment: it plans the cells, schedules them and has them judged."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Unpack, cast

from igym.errors import IGymError, UsageError
from igym.experiments.maintenance import raise_experiment_limits
from igym.experiments.options import PARALLEL, Options
from igym.experiments.plan import Plan
from igym.experiments.reader import (
    JOURNAL,
    Experiment,
    experiment_folder,
    is_experiment,
    open_experiment,
)
from igym.experiments.runner.cluster import check_for_ray, connect
from igym.experiments.runner.jobs import Job, attempt_in_thread, check_jobs
from igym.experiments.runner.judging import ExperimentJudge
from igym.experiments.runner.scheduler import Execute, ExperimentProgress, Scheduler
from igym.experiments.spec import Agents, Models, Spec, Tasks
from igym.experiments.writer import POLL_SECONDS, record_plan, until_stopped, writing
from igym.runtime.budget import LimitOptions
from igym.runtime.lifecycle import signals
from igym.runtime.lifecycle.other_writer import take_limits
from igym.runtime.lifecycle.preflight import StrPath
from igym_checkpoints import Journal, writer_of


async def compare(
    tasks: Tasks,
    agents: Agents,
    models: Models = None,
    out: StrPath | None = None,
    *,
    watch: Callable[[ExperimentProgress], None] | None = None,
    **options: Unpack[Options],
) -> Experiment:
    """Run every agent on every task, model, swept setting and seed.

    With the same `out` it continues what is unfinished, adds what is new and repeats nothing.
    A run that fails does not raise: see `Experiment.complete`. Cancelling suspends all runs.
    If another process is running the experiment, that is given any higher limits, and this returns.

    Args:
        tasks, agents, models: One or a list of each, as `igym.run` takes them.
        out: The experiment's folder. By default, a new one under `runs/`.
        watch: Called whenever there is progress.
        options: See `Options`.
    """
    spec = Spec(tasks, agents, models, options)
    folder = experiment_folder(out)
    await spec.read_tasks()
    if not is_experiment(folder):  # so that a mistake leaves no folder behind
        plan, _ = spec.plan(Experiment(folder, []))
        await _check(spec, plan, spec.jobs(folder, plan))
    elif raised := await _raised_live(folder, spec):
        return raised
    async with (
        writing(folder) as journal,
        until_stopped(folder),
        contextlib.AsyncExitStack() as stack,
    ):
        records = journal.records
        before = await asyncio.to_thread(Experiment, folder, records)
        plan, blank = spec.plan(before)
        ended = {cell.id for cell in before.cells if cell.counted and plan.limits == cell.limits}
        jobs = [job for job in spec.jobs(folder, plan) if job.cell.id not in ended]
        judge = await _check(spec, plan, jobs)
        execute: Execute = attempt_in_thread
        if jobs and (address := options.get("ray")):
            cluster = await stack.enter_async_context(connect(address, folder, plan))
            await cluster.check(jobs)
            execute = cluster.execute
        for cell in blank:
            shutil.rmtree(cell.folder, ignore_errors=True)
        if plan != before.plan:
            await record_plan(journal, plan)
            before = await asyncio.to_thread(Experiment, folder, records, plan)
        parallel, retries = spec.parallel(plan), options.get("retries")

        def scheduler_of(experiment: Experiment) -> Scheduler:
            cells = [cell for cell in experiment.cells if cell.asked]
            return Scheduler(cells, journal, execute, 2 if retries is None else retries, watch)

        scheduler = scheduler_of(before)
        if plan.cpus and parallel < min(len(jobs), options.get("parallel") or PARALLEL):
            scheduler.tell(
                f"{parallel} runs go at a time, so that each has {plan.cpus} of the cores to "
                "itself. In a new folder, --cpus 0 lets them share all cores."
            )
        task = asyncio.current_task()
        assert task
        with signals.on_terminate(task.cancel):  # type: ignore[arg-type]
            while True:
                began = plan
                plan = await _schedule(scheduler, jobs, parallel, journal, folder, plan)
                experiment = await asyncio.to_thread(open_experiment, folder)
                if plan == began:
                    break
                # The limits were raised, so the runs that had reached the old ones go on.
                scheduler, jobs = scheduler_of(experiment), spec.jobs(folder, plan)
        try:
            if judge:
                await judge.judge(experiment.cells, spec.tasks, scheduler.tell)
        except IGymError as error:  # the runs' results stand without it
            experiment.judge_error = str(error)
        return experiment
    experiment = await asyncio.to_thread(open_experiment, folder)
    experiment.stopped = True
    return experiment


async def _schedule(
    scheduler: Scheduler,
    jobs: Sequence[Job],
    parallel: int,
    journal: Journal,
    folder: Path,
    plan: Plan,
) -> Plan:
    """Run the scheduler, and take requests for higher limits. Returns the plan as it is then."""

    async def listen() -> None:
        nonlocal plan
        while True:
            await asyncio.sleep(POLL_SECONDS)
            if (limits := take_limits(folder / JOURNAL, old := plan.limits)) != old:
                plan = dataclasses.replace(plan, limits=limits)
                await record_plan(journal, plan, outgrown=vars(old))  # before any run has them
                scheduler.tell("The limits have been raised.")
            with contextlib.suppress(OSError):  # it is tried again
                scheduler.pass_on(plan.limits)

    listening = asyncio.create_task(listen())
    try:
        await scheduler.run({job.cell.id: job for job in jobs}, parallel)
    finally:
        listening.cancel()
    await journal.flush()
    return plan


async def _raised_live(folder: Path, spec: Spec) -> Experiment | None:
    """The experiment, if it is running, and has taken the higher limits that alone are new."""
    if not writer_of(folder / JOURNAL):
        return None
    before = await asyncio.to_thread(open_experiment, folder)
    plan, _ = spec.plan(before)
    if plan == before.plan or dataclasses.replace(plan, limits=before.plan.limits) != before.plan:
        return None
    return await raise_experiment_limits(folder, cast(LimitOptions, plan.limits.to_options()))


async def _check(spec: Spec, plan: Plan, jobs: Sequence[Job]) -> ExperimentJudge | None:
    """Check the jobs and the judge before anything is spent, and return the judge, if any."""
    if spec.options.get("ray"):
        if lacking := await check_for_ray(jobs):
            raise UsageError(lacking[0])
    else:
        await check_jobs(jobs)
    model = spec.options.get("judge")
    return ExperimentJudge(model, spec.options, plan.base_urls) if model else None
