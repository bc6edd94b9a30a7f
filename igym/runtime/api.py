"""Starting, resuming, forking and replaying runs."""

from __future__ import annotations

import asyncio
import dataclasses
import logging
import os
import time
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack

import igym_checkpoints as checkpoints
from igym.errors import UsageError
from igym.models import Model
from igym.models.messages import encode
from igym.models.settings import only_heeded
from igym.runtime.agent import AgentLike, find_agent, load_agent
from igym.runtime.budget import Budget, LimitOptions
from igym.runtime.config import RunConfig
from igym.runtime.journal.images import copy_images
from igym.runtime.journal.ledger import Ledger
from igym.runtime.journal.reader import RunRecord
from igym.runtime.journal.records import FORMAT, Record, SessionStarted
from igym.runtime.journal.relocation import current_config
from igym.runtime.journal.results import RunResult, read_result, summarise
from igym.runtime.journal.writer import Watcher
from igym.runtime.layout import RunFolder, storage_errors
from igym.runtime.lifecycle.driver import Driver
from igym.runtime.lifecycle.environment import environment
from igym.runtime.lifecycle.maintenance import end_survivors
from igym.runtime.lifecycle.other_writer import raise_limits, wait_out_lease, without_outgrown
from igym.runtime.lifecycle.pitfalls import pitfalls
from igym.runtime.lifecycle.preflight import SandboxLike, Setup, StrPath, is_outdated
from igym.runtime.lifecycle.repeat import check_same
from igym.runtime.lifecycle.source import keep_source
from igym.runtime.workspace.retention import copy_snapshots
from igym.tasks import Task, load_task


async def run(
    agent: AgentLike,
    task: StrPath | Task | None = None,
    model: str | Model | None = None,
    base_url: str | None = None,
    out: StrPath | None = None,
    *,
    settings: Mapping[str, Any] | None = None,
    model_settings: Mapping[str, Any] | None = None,
    seed: int = 0,
    hide_scores: bool = False,
    sandbox: SandboxLike | None = None,
    cpus: int | None = None,
    gpus: int | None = None,
    disk_budget: int | str | None = None,
    watch: Watcher | None = None,
    **limits: Unpack[LimitOptions],
) -> RunResult:
    """Run an agent until it returns, reaches a limit or is stopped.

    A failure is raised, and leaves a run that can be resumed. Cancelling suspends the run.

    Args:
        agent: The function, a registered name, or `file.py:function`.
        task: A name, `name:instance`, a folder or a `Task`.
        model: As litellm spells it, or a `Model` such as a scripted one.
        out: By default, a new folder under `runs/`. If it holds this very run, that is resumed,
            perhaps on another `base_url` or with higher limits.
        settings: The agent's keyword parameters.
        model_settings: Such as `temperature`. They win over the agent's.
        seed: Seeds `ctx.random`.
        hide_scores: The agent learns only whether an answer is valid, as in InnoGym.
        sandbox: `"local"`, `"container"`, `"none"` or a `SandboxConfig`.
        cpus, gpus: Slots that the run waits for, at no cost to its time, and then holds.
        disk_budget: Bytes, or a size such as `"50G"`, past which old snapshots are thinned. By
            default 20 GB, or half of the free space if that is less.
        watch: Called with an `Event` for each new record.
    """
    loaded = load_agent(agent)
    config = RunConfig(
        loaded.name,
        loaded.location,
        model_settings=model_settings or {},
        seed=seed,
        limits=Budget().updated(limits),
        cpus=cpus,
        gpus=gpus,
    ).with_disk_budget(disk_budget)
    setup = Setup(config, loaded, settings or {})
    if hide_scores and task is not None:
        task = load_task(task).with_hidden_score()
    folder = RunFolder(_new_name(loaded.name) if out is None else out)
    before = await asyncio.to_thread(RunRecord, folder.path) if folder.journal.exists() else None
    if before and base_url is None and model == before.config.model:
        base_url = before.config.base_url
    if before:
        setup.config = _heeded(setup.config, before.config)
    await setup.check(task=task, model=model, base_url=base_url, sandbox=sandbox)
    if before:
        check_same(folder, _heeded(before.config, before.config), setup.config, settings or ())
        limits = without_outgrown(limits, before.outgrown)
        before.config.limits.raised(limits)
        if setup.config.base_url == before.config.base_url and await _raised_live(folder, limits):
            return read_result(folder.path)
        del before  # it holds the whole journal
        await wait_out_lease(folder.journal)
        given: dict[str, Any] = {"agent": loaded, "task": setup.task, "model": setup.model}
        given |= {"sandbox": setup.config.sandbox, "disk_budget": disk_budget, "watch": watch}
        return await resume(folder.path, **given, **limits)
    for pitfall in pitfalls(loaded.function):
        warnings.warn(pitfall, RuntimeWarning, stacklevel=2)
    folder.create()
    return await _begin(folder, [_session(folder, setup.config, 0.0)], setup, watch)


async def resume(
    folder: StrPath,
    *,
    agent: AgentLike | None = None,
    task: StrPath | Task | None = None,
    model: str | Model | None = None,
    base_url: str | None = None,
    sandbox: SandboxLike | None = None,
    restart: bool = False,
    settings: Mapping[str, Any] | None = None,
    retry_interrupted: bool = False,
    takeover: bool = False,
    disk_budget: int | str | None = None,
    watch: Watcher | None = None,
    **limits: Unpack[LimitOptions],
) -> RunResult:
    """Continue a run. A finished one just gives its result, unless it is restarted.

    A run that is live takes higher limits, and nothing else. Its result so far is returned at once.

    Args:
        agent, task, model: The run's own, where they have moved or cannot be loaded by name.
        base_url, sandbox, disk_budget, limits: Replace the stored ones.
        restart: Start the agent, or another `agent`, from its first line. Files, attempts and
            spending stay. A run that another version of its agent made is always restarted.
        settings: For a restart. They are added to the stored ones.
        retry_interrupted: Repeat tool calls that a crash interrupted, or that failed the run.
        takeover: Fence out a writer that is known to be dead, without waiting for its lease.
    """
    if settings and not restart:
        raise UsageError("New settings need a restart: add --restart, or restart=True in Python.")
    place = RunFolder(folder).existing()
    others = (base_url, sandbox, restart, retry_interrupted, takeover, disk_budget)
    if not any(others) and await _raised_live(place, limits):
        return read_result(place.path)
    with storage_errors(place):
        journal = await asyncio.to_thread(
            checkpoints.Journal.open, place.journal, takeover=takeover
        )
    try:
        records, journal.records = journal.records, []
        ledger = Ledger(records)
        if ledger.end and ledger.end["status"] == "finished" and not restart:
            journal.close()
            return summarise(place, ledger)
        config = current_config(ledger, place.path).with_disk_budget(disk_budget)
        config = dataclasses.replace(config, limits=config.limits.updated(limits))
        name = model.name if isinstance(model, Model) else model
        if name and config.model and name != config.model:
            raise UsageError(
                f"This run is on {config.model}. To change the model, use `igym fork`."
            )
        setup, why = _continuing(
            _heeded(config, config), agent, (settings or {}) if restart else None
        )
        await setup.check(task=task, model=model, base_url=base_url, sandbox=sandbox)
        session = _session(place, setup.config, ledger.seconds, why)
        if retry_interrupted:
            session["retry"] = True
        new: list[Record] = [session]
        if why:  # nothing will collect the commands that outlived the last driver
            new += await end_survivors(place, journal, ledger, setup.task, for_good=True)
        place.stop_request.unlink(missing_ok=True)
        with storage_errors(place):
            for record in new:
                journal.append(record)
                ledger.apply(record)
            await journal.flush()
        keep_source(place, setup.agent)
        driver = Driver(place, [*records, *new], ledger, setup, journal, watch)
    except BaseException:
        journal.close()
        raise
    del records
    return await driver.drive()


async def fork(
    folder: StrPath,
    at: int,
    out: StrPath | None = None,
    *,
    agent: AgentLike | None = None,
    task: StrPath | Task | None = None,
    model: str | Model | None = None,
    base_url: str | None = None,
    model_settings: Mapping[str, Any] | None = None,
    sandbox: SandboxLike | None = None,
    disk_budget: int | str | None = None,
    watch: Watcher | None = None,
    **limits: Unpack[LimitOptions],
) -> RunResult:
    """Keep steps 1 to `at`, with their files and spending, as a new run, and continue that.

    The original is only read. `model_settings` are added to its own.
    """
    source = RunFolder(folder).existing()
    records, config, collected = await asyncio.to_thread(_prefix, source, at)
    ledger = Ledger(records)
    config = dataclasses.replace(
        config.with_disk_budget(disk_budget),
        limits=config.limits.updated(limits),
        model_settings={**_heeded(config, config).model_settings, **(model_settings or {})},
    )
    setup, why = _continuing(config, agent)
    await setup.check(task=task, model=model, base_url=base_url, sandbox=sandbox)
    target = RunFolder(_new_name(config.agent) if out is None else out)
    if target.path.is_relative_to(source.path):
        raise UsageError("A fork goes into a folder of its own, outside the original.")
    with target.filling(), storage_errors(source):
        await asyncio.to_thread(copy_snapshots, source, target, ledger)
        await asyncio.to_thread(copy_images, source.images, target.images, map(encode, records))
    session = _session(target, setup.config, ledger.seconds, why)
    session["fork"] = {"of": source.path.name, "at": at}
    if collected:
        records.append({"type": "note", "collected": True, "t": ledger.seconds})
    return await _begin(target, [*records, session], setup, watch)


async def replay(folder: StrPath, *, agent: AgentLike | None = None) -> RunResult:
    """Run the agent against the record, with no live call and no write.

    Raises `ReplayMismatch` if it asks for anything else, or returns something else. Of a run that
    was restarted, the steps since the last restart are checked.
    """
    place = RunFolder(folder).existing()
    with storage_errors(place):
        records = await asyncio.to_thread(checkpoints.read_journal, place.journal)
    ledger = Ledger(records)
    if ledger.programs:
        raise UsageError(
            f"Replay cannot check this run: {', '.join(ledger.programs)} is an outside program, "
            "whose calls are recorded but cannot be made again without running it."
        )
    config = current_config(ledger, place.path)
    loaded = load_agent(agent) if agent else find_agent(config.location)
    if is_outdated(config, loaded):
        release = ledger.sessions[-1]["environment"]["packages"].get("igym", "of that time")
        raise UsageError(
            f"{config.agent} has changed since this run was made. To replay it, use version "
            f"{config.agent_version} of {config.agent}, on iGym {release}."
        )
    return await Driver(place, records, ledger, Setup(config, loaded)).drive()


async def _raised_live(folder: RunFolder, limits: LimitOptions) -> bool:
    """Whether the run is live, and has taken higher limits from among these."""
    with storage_errors(folder):
        if Budget().updated(limits).unlimited or not checkpoints.writer_of(folder.journal):
            return False
    live = await asyncio.to_thread(RunRecord, folder.path)

    def recorded() -> Budget:
        live.refresh()
        return live.config.limits

    wanted = live.config.limits.raised(limits)
    return wanted != live.config.limits and await raise_limits(folder.journal, wanted, recorded)


def _continuing(
    config: RunConfig, agent: AgentLike | None, settings: Mapping[str, Any] | None = None
) -> tuple[Setup, str | None]:
    """The setup for going on, and why the agent restarts, if it does. `settings` ask for that."""
    loaded = load_agent(agent) if agent else find_agent(config.location)
    reasons = []
    if is_outdated(config, loaded):
        versions = f"version {config.agent_version} to {loaded.version}"
        reasons.append(f"{loaded.name} has changed from {versions}")
        logging.getLogger("igym").warning(
            "igym: %s, so it restarts from what the run has done so far.", reasons[0]
        )
    elif settings is None:
        return Setup(config, loaded), None
    elif loaded.name != config.agent:
        reasons.append(f"{loaded.name} in place of {config.agent}")
    reasons += [f"{name}={value}" for name, value in (settings or {}).items()]
    why = ", ".join(reasons).encode(errors="replace").decode() or "on request"
    return Setup(config, loaded, settings or {}), why


async def _begin(
    folder: RunFolder, records: Sequence[Record], setup: Setup, watch: Watcher | None
) -> RunResult:
    with storage_errors(folder):
        journal = await asyncio.to_thread(checkpoints.Journal.create, folder.journal, records)
    journal.records = []
    folder.workspace().mkdir(parents=True, exist_ok=True)
    keep_source(folder, setup.agent)
    return await Driver(folder, records, Ledger(records), setup, journal, watch).drive()


def _session(
    folder: RunFolder, config: RunConfig, seconds: float, restart: str | None = None
) -> SessionStarted:
    session: SessionStarted = {
        "type": "session",
        "format": FORMAT,
        "config": config.to_record(),
        "folder": str(folder.path).encode(errors="replace").decode(),
        "at": time.time(),
        "environment": environment(),
        "t": seconds,
    }
    if restart:
        session["restart"] = restart
    return session


def _heeded(config: RunConfig, stored: RunConfig) -> RunConfig:
    """`config`, less the settings that a stored run's model ignores. They were once accepted."""
    settings = only_heeded(stored.model, stored.base_url, config.model_settings)
    return dataclasses.replace(config, model_settings=settings)


def _prefix(folder: RunFolder, at: int) -> tuple[list[Record], RunConfig, bool]:
    """The records up to step `at`, the configuration, and whether `gc` has been.

    The configuration is the latest, but with the agent and settings that made those records.
    """
    with storage_errors(folder):
        try:
            records = checkpoints.read_journal(folder.journal)
        except checkpoints.JournalDamaged as damage:
            records = damage.records
            if not records or at > sum(record["type"] == "step" for record in records):
                raise
    ends = [1] + [n + 1 for n, record in enumerate(records) if record["type"] == "step"]
    if not 0 <= at < len(ends):
        raise UsageError(f"There is no step {at}: the run has {len(ends) - 1} steps.")
    whole = Ledger(records)
    config = current_config(whole, folder.path)
    if restart := next((n for n in range(ends[at], len(records)) if "restart" in records[n]), 0):
        then = vars(current_config(Ledger(records[:restart]), folder.path))
        own = ("agent", "agent_version", "location", "settings", "directory")
        config = dataclasses.replace(config, **{name: then[name] for name in own})
    return records[: ends[at]], config, whole.collected


def _new_name(agent: str) -> Path:
    name = "".join(char for char in agent if char.isalnum() or char in "-_")
    return Path("runs", f"{time.strftime('%Y%m%d-%H%M%S')}-{name}-{os.urandom(3).hex()}")
