"""Running cells on a Ray cluster whose nodes all see the experiment's folder.

Workers are sent names and paths. They load agents and tasks themselves, and take keys from their
own environment.
"""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import logging
import os
import socket
from collections.abc import AsyncIterator, Mapping, Sequence
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from igym.errors import IGymError, InfrastructureError, UsageError
from igym.experiments.cells import Failure
from igym.experiments.plan import Plan
from igym.experiments.reader import is_experiment
from igym.experiments.runner.jobs import (
    WORKER_LOST,
    Job,
    attempt,
    check_jobs,
    failure_of,
    version_of,
)
from igym.experiments.source import code_digest
from igym.extras import install_command
from igym.models import Model
from igym.runtime.agent import find_agent
from igym.runtime.journal.writer import Watcher
from igym.runtime.lifecycle.maintenance import stop
from igym.tasks import load_task


class Cluster:
    """A connection to Ray that runs each job as one Ray task."""

    def __init__(self, ray: Any, folder: Path, plan: Plan) -> None:
        self._ray, self._folder = ray, folder
        self._needs = {"CPU": plan.cpus or 1, "GPU": plan.gpus or 0}
        # Ray's own retries would not fence out a worker that only seems dead.
        self._run = ray.remote(max_retries=0, scheduling_strategy="SPREAD")(_run).options(
            num_cpus=self._needs["CPU"], num_gpus=self._needs["GPU"]
        )

    async def check(self, jobs: Sequence[Job]) -> None:
        """Have every node that could be given a run check all that it would need."""
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        samples = {key: job for job in jobs for key in (job.cell.task, job.cell.arm.key)}
        # Ray places runs by cores and GPUs, so a node is not asked whether it has them.
        conditions = dataclasses.replace(jobs[0].conditions, cpus=None, gpus=None)
        parcels = [_pack(job) | {"conditions": conditions} for job in samples.values()]
        nodes = [
            node
            for node in await asyncio.to_thread(self._ray.nodes)
            if node["Alive"]
            and all(node["Resources"].get(k, 0) >= n for k, n in self._needs.items())
        ]
        # With no node that fits, runs wait for the cluster to grow, as Ray's users expect.
        check = self._ray.remote(num_cpus=0, max_retries=0)(_check)
        pins = (NodeAffinitySchedulingStrategy(node["NodeID"], soft=False) for node in nodes)
        asked = [
            check.options(scheduling_strategy=pin).remote(self._folder, parcels) for pin in pins
        ]
        for node, answer in zip(nodes, asked, strict=True):
            failure = await self._outcome(answer)
            if failure and failure.cause != WORKER_LOST:
                raise UsageError(f"On the node {node['NodeManagerHostname']}: {failure.error}")

    async def execute(self, job: Job, watch: Watcher) -> Failure | None:
        """Attempt a job on a worker. Cancelling this suspends its run."""
        running = self._run.remote(_pack(job))
        try:
            return await self._outcome(running)
        except asyncio.CancelledError:
            with contextlib.suppress(IGymError):
                await stop(job.folder)
            self._ray.cancel(running, force=True)
            raise

    async def _outcome(self, running: Any) -> Failure | None:
        errors = self._ray.exceptions
        try:
            failure: Failure | None = await running
        except errors.RayError as error:
            lines = str(error).strip().splitlines() or [""]
            if isinstance(error, errors.RayTaskError):  # such as a node without iGym
                return Failure("InfrastructureError", lines[-1])
            return Failure(WORKER_LOST, f"Its worker was lost ({type(error).__name__}). {lines[0]}")
        return failure


def _pack(job: Job) -> dict[str, Any]:
    """A job as it travels to a worker: its agent and task are named, not pickled."""
    task = job.task.spec, job.task.score_withheld
    if isinstance(model := job.model, Model):  # without its connections
        model = Model(model.name, base_url=model.base_url, key_variable=model.key_variable)
    return {**vars(job), "agent": job.agent.location, "task": task, "model": model}


async def check_for_ray(jobs: Sequence[Job]) -> list[str]:
    """Raise if no worker could run a job. Returns what this machine lacks to send them."""
    await check_jobs(jobs, here=False)
    for job in jobs:
        if isinstance(job.model, Model) and not job.model.is_plain:
            raise UsageError("Workers need the model's name, with base_url= for your own server.")
        place = job.agent.location
        if "name" not in place and ("file" not in place or "<" in place.get("function", "")):
            raise UsageError(
                f"Workers cannot import {job.agent.name}. Define it at the top of a file that "
                "they can all read."
            )
    if jobs and not find_spec("ray"):
        return [f"Ray is not installed: {install_command('ray')}"]
    return []


@contextlib.asynccontextmanager
async def connect(address: str, folder: Path, plan: Plan) -> AsyncIterator[Cluster]:
    """Join a cluster that is running. A connection that the program has made is used as it is."""
    ray = await asyncio.to_thread(_import_ray)
    ours = not ray.is_initialized()
    if ours:
        await asyncio.to_thread(_join, ray, address)
    try:
        yield Cluster(ray, folder, plan)
    finally:
        if ours:
            await asyncio.to_thread(ray.shutdown)


def _import_ray() -> Any:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    return import_module("ray")


def _join(ray: Any, address: str) -> None:
    remedy = "Start one with `ray start --head`, and give its HOST:PORT, or auto."
    try:
        if address != "auto":  # Ray would keep trying for minutes
            place = urlsplit(address if "://" in address else f"//{address}")
            if not place.port:
                raise ValueError("it has no port")
            socket.create_connection((place.hostname, place.port), timeout=10).close()
        ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR)
    except ValueError as error:
        raise UsageError(f"{address} is not a Ray cluster's address: {error}. {remedy}") from None
    except OSError as error:
        raise InfrastructureError(f"No Ray cluster is at {address}: {error}. {remedy}") from None
    except (ray.exceptions.RayError, RuntimeError) as error:  # a wrong token or version
        raise InfrastructureError(f"Cannot join the Ray cluster at {address}: {error}") from None


# On the workers


def _unpack(parcel: Mapping[str, Any]) -> Job:
    """Load a packed job's agent and task, and check that they are the experiment's."""
    spec, withheld = parcel["task"]
    agent, task = find_agent(parcel["agent"]), load_task(spec)
    task = task.with_hidden_score() if withheld else task
    job = Job(**{**parcel, "agent": agent, "task": task})
    if code_digest(agent) != job.cell.arm.code:
        raise UsageError(f"The code of {agent.name} is not what the experiment began with.")
    if version_of(task) != job.conditions.tasks[job.cell.task].version:
        raise UsageError(f"The task {task.name} is not what the experiment began with.")
    return job


def _run(parcel: Mapping[str, Any]) -> Failure | None:
    try:
        job = _unpack(parcel)
    except Exception as error:
        return failure_of(error)
    return asyncio.run(attempt(job))


def _check(folder: Path, parcels: Sequence[Mapping[str, Any]]) -> Failure | None:
    try:
        if not is_experiment(folder):
            raise UsageError(f"{folder} is not there. Use a folder that all nodes share.")
        asyncio.run(check_jobs([_unpack(parcel) for parcel in parcels]))
    except Exception as error:
        return failure_of(error)
    return None
