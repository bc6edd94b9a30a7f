"""Dealing with the process that writes a run or an experiment, on whatever host it is.

A second command either waits until that process proves dead, or asks it to stop or to take
higher limits. A request is a file beside the journal, which the writer looks for.
"""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import cast

import orjson

import igym_checkpoints as checkpoints
from igym.atomic import atomic_write
from igym.errors import StorageError, UsageError
from igym.runtime.budget import Budget, LimitOptions

_REQUEST = "limits.json"
_POLL = 0.1
_PATIENCE = checkpoints.LEASE_SECONDS + 10


async def wait_out_lease(journal: Path) -> None:
    """Wait while the journal has a writer on another host that shows no sign of life."""
    first = checkpoints.lease_of(journal)
    if first is not None:
        logging.getLogger("igym").warning(
            "igym: another host was writing this folder. Waiting up to %.0f s for its lease.",
            checkpoints.LEASE_SECONDS,
        )
    while first is not None and checkpoints.lease_of(journal) == first:
        await asyncio.sleep(_POLL)


async def stop_writer(journal: Path, request: Path, timeout: float) -> None:
    """Ask the journal's writer to stop, if it has one, and wait until it has gone."""
    deadline = time.monotonic() + timeout
    while writer := checkpoints.writer_of(journal):
        if time.monotonic() > deadline:
            raise StorageError(
                f"Process {writer.pid} on {writer.host} has not stopped in {timeout:g} s. "
                "It is safe to kill it."
            )
        request.touch()  # each time, since a writer that is only starting clears it
        await asyncio.sleep(_POLL)
    with suppress(OSError):
        request.unlink()


async def raise_limits(journal: Path, wanted: Budget, recorded: Callable[[], Budget]) -> bool:
    """Ask the journal's writer for higher limits. False if it has gone without recording them.

    `recorded` reads the limits that the journal has now.
    """
    deadline, request = time.monotonic() + _PATIENCE, journal.with_name(_REQUEST)
    try:
        while True:
            writer = checkpoints.writer_of(journal)
            if (now := recorded()).at_least(wanted) == now:
                return True
            if not writer:
                return False
            if time.monotonic() > deadline:
                raise StorageError(
                    f"Process {writer.pid} on {writer.host} has not taken the new limits in "
                    f"{_PATIENCE:.0f} s. Try again."
                )
            if not request.exists():
                request_limits(journal, wanted)
            await asyncio.sleep(_POLL)
    finally:
        with suppress(OSError):
            request.unlink()


def request_limits(journal: Path, limits: Budget) -> None:
    """Leave a request for the journal's writer, and do not wait for it."""
    with atomic_write(journal.with_name(_REQUEST)) as file:
        file.write(orjson.dumps(limits.to_options()))


def take_limits(journal: Path, limits: Budget) -> Budget:
    """For the writer: its `limits`, raised as has been requested since it last asked."""
    request = journal.with_name(_REQUEST)
    with suppress(OSError, ValueError, AttributeError, UsageError):
        options = request.read_bytes()
        request.unlink()
        return limits.at_least(limits.updated(orjson.loads(options)))
    return limits


def without_outgrown(options: LimitOptions, outgrown: Iterable[Budget]) -> LimitOptions:
    """The options, less the limits that were raised on the way: a requeued job still names them."""
    asked, old = Budget().updated(options).to_options(), [each.to_options() for each in outgrown]
    kept = {k: v for k, v in asked.items() if all(each[k] != v for each in old)}
    return cast(LimitOptions, kept)
