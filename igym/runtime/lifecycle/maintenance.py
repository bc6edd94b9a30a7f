"""Work on a run from outside: stopping it, scoring it again, and freeing its snapshots."""

from __future__ import annotations

import asyncio
import os
import shutil
from contextlib import suppress
from dataclasses import replace
from functools import partial

import igym_checkpoints as checkpoints
from igym.errors import IGymError, UsageError
from igym.runtime.journal.ledger import Ledger
from igym.runtime.journal.records import Note, SessionEnded
from igym.runtime.journal.relocation import current_config
from igym.runtime.journal.results import RunResult, read_result, write_summary
from igym.runtime.journal.values import pack
from igym.runtime.layout import MAIN, RunFolder, storage_errors
from igym.runtime.lifecycle.other_writer import stop_writer
from igym.runtime.lifecycle.preflight import task_of
from igym.runtime.workspace.answer_folder import keep_answer
from igym.runtime.workspace.disk_budget import measure_folders, remove_folders
from igym.runtime.workspace.retention import Retention
from igym.runtime.workspace.scoring import Scoring
from igym.runtime.workspace.submissions import Submissions
from igym.runtime.workspace.workspaces import Workspaces
from igym.tasks import Task


async def stop(folder: str | os.PathLike[str], *, timeout: float = 60) -> RunResult:
    """Suspend a run, on whatever host it is, and end what a killed driver left running."""
    place = RunFolder(folder).existing()
    await stop_writer(place.journal, place.stop_request, timeout)
    result = read_result(place.path)
    if place.sandbox.exists() or (result.feasible and not result.submission):
        with storage_errors(place), checkpoints.Journal.open(place.journal) as journal:
            ledger, task = Ledger(journal.records), None
            with suppress(IGymError):  # a run can be stopped without its task
                task = await asyncio.to_thread(task_of, current_config(ledger, place.path))
            await end_survivors(place, journal, ledger, task)
            if ledger.config.task_view and not ledger.end:
                store = checkpoints.BlobStore(place.blobs)
                await asyncio.to_thread(keep_answer, place, ledger, store)
                _write(journal, ledger, {"type": "note", "answer_kept": True})
                await journal.flush()
    return read_result(place.path)


async def end_survivors(
    place: RunFolder,
    journal: checkpoints.Journal,
    ledger: Ledger,
    task: Task | None,
    *,
    for_good: bool = False,
) -> list[Note]:
    """End the commands that outlived a run's driver. The submissions that they saved count.

    If they end `for_good`, as in a restart, those that had finished keep all their files. The note
    that says so is returned: it must follow the restart, or a resume would repeat them on those.
    """
    workspaces, write = Workspaces(place, ledger, task), partial(_write, journal, ledger)
    try:
        ended = await workspaces.ended_unseen() if for_good else {}
        if task and place.sandbox.exists():
            scoring = Scoring(place, ledger, task, workspaces.store, write)
            await Submissions(ledger, workspaces, scoring, write).stopping()
            await journal.flush()
        if not ended:
            return []
        await workspaces.as_left(ended)
        trees = {name: await workspaces.snapshot(name) for name in ended}
        outcomes = {name: pack(replace(each, images=())) for name, each in ended.items()}
        return [{"type": "note", "trees": trees, "outcomes": outcomes, "t": ledger.seconds}]
    finally:
        await workspaces.close()


def _write(journal: checkpoints.Journal, ledger: Ledger, record: Note | SessionEnded) -> None:
    record["t"] = ledger.seconds
    journal.append(record)
    ledger.apply(record)


async def rescore(
    folder: str | os.PathLike[str], *, task: str | os.PathLike[str] | Task | None = None
) -> RunResult:
    """Score a run's attempts again, with its task as it is now, and choose its answer anew.

    Each attempt keeps its earlier verdicts, as `earlier`. `task` is the run's, if it has moved.
    """
    place = RunFolder(folder).existing()
    with storage_errors(place), checkpoints.Journal.open(place.journal) as journal:
        ledger = Ledger(journal.records)
        ledger.config = current_config(ledger, place.path)
        loaded = await asyncio.to_thread(task_of, ledger.config, task)
        write, store = partial(_write, journal, ledger), checkpoints.BlobStore(place.blobs)
        scoring = Scoring(place, ledger, loaded, store, write)
        await scoring.rescore_all(await asyncio.to_thread(getattr, loaded, "version"))
        if ledger.end:
            best = ledger.attempts.best
            write({**ledger.end, "answer": best.id if best else None})
        if ledger.end or ledger.answer_kept:
            await asyncio.to_thread(keep_answer, place, ledger, store)
        if ledger.end and ledger.end["status"] in ("finished", "limit"):
            await scoring.remeasure()
        await journal.flush()
        write_summary(place, ledger, journal.size)
    return read_result(place.path)


async def gc(folder: str | os.PathLike[str]) -> int:
    """Free the old snapshots and branch folders of a run that is not running. Returns the bytes.

    It can still be resumed. The transcript, the latest state, and every attempt's submission and
    code stay. Earlier steps can no longer be forked or checked out.
    """
    place = RunFolder(folder).existing()
    with storage_errors(place):
        if checkpoints.writer_of(place.journal):
            raise UsageError(f"{place.path} is running, so it is left to its disk budget.")
        freed = 0
        # Becoming the writer of a killed run takes a copy of its journal.
        if shutil.disk_usage(place.path).free < place.journal.stat().st_size + (1 << 20):
            with checkpoints.excluding_writers(place.journal):
                ledger = Ledger(checkpoints.read_journal(place.journal))
                freed = await asyncio.to_thread(_free, place, ledger)
        with checkpoints.Journal.open(place.journal) as journal:
            ledger = Ledger(journal.records)
            if not ledger.collected:
                journal.append({"type": "note", "collected": True, "t": ledger.seconds})
                await journal.flush()
                write_summary(place, ledger, journal.size)
            return freed + await asyncio.to_thread(_free, place, ledger)


def _free(place: RunFolder, ledger: Ledger) -> int:
    # Nothing is removed unless all that would bring it back is there.
    selection = Retention(ledger).select(checkpoints.BlobStore(place.blobs))
    sizes = measure_folders(place)
    # A killed driver's commands and interpreters may still be at work.
    busy = {MAIN, *(ledger.unfinished if any(place.sandbox.glob("*")) else ())}
    idle = (sizes.keys() & ledger.trees.keys()) - busy
    remove_folders(place, idle, busy)
    return sum(sizes[name] for name in idle) + selection.collect_garbage()
