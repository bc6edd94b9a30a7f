"""Being the one process that writes an experiment's journal."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from pathlib import Path

from igym.errors import StorageError
from igym.experiments.plan import Plan
from igym.experiments.reader import FORMAT, JOURNAL, is_experiment, journal_errors
from igym.runtime.lifecycle.other_writer import wait_out_lease
from igym_checkpoints import Journal

STOP_REQUEST = "stop"
POLL_SECONDS = 0.25
"""How often the writer looks for another command's requests."""


@contextlib.asynccontextmanager
async def writing(folder: Path) -> AsyncIterator[Journal]:
    """Open the experiment's journal as its one writer, and keep the lease on it."""

    async def renew() -> None:
        while True:
            await asyncio.sleep(3)
            await asyncio.to_thread(journal.heartbeat)

    with journal_errors():
        take = Journal.open if is_experiment(folder) else Journal.create
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise StorageError(f"Cannot make the folder {folder}: {error.strerror}.") from None
        await wait_out_lease(folder / JOURNAL)
        with await asyncio.to_thread(take, folder / JOURNAL) as journal:
            lease = asyncio.create_task(renew())
            try:
                yield journal
            finally:
                lease.cancel()


@contextlib.asynccontextmanager
async def until_stopped(folder: Path) -> AsyncIterator[None]:
    """Cancel the block when another command asks the writer to stop, and carry on after it."""

    async def listen() -> None:
        while not request.exists():
            await asyncio.sleep(POLL_SECONDS)
        block.reschedule(0)

    request, block = folder / STOP_REQUEST, asyncio.timeout(None)
    request.unlink(missing_ok=True)
    listening = asyncio.create_task(listen())
    try:
        async with block:
            yield
    except TimeoutError:
        if not block.expired():
            raise
    finally:
        listening.cancel()


async def record_plan(journal: Journal, plan: Plan, **more: object) -> None:
    """Make a plan the experiment's present one, durably."""
    journal.append(
        {"type": "plan", "format": FORMAT, "at": time.time(), **plan.to_record(), **more}
    )
    await journal.flush()
