"""The steps in flight, and `running.json`, in which a driver shows them to readers on any host.

The file is no part of the record: a resume never reads it, and losing it loses nothing.
"""

from __future__ import annotations

import dataclasses
import json
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

import orjson

from igym.runtime.layout import RunFolder

FRESH_SECONDS = 3.0
"""A driver writes the file at least this often, while any step is in flight."""


@dataclass(frozen=True)
class RunningStep:
    """A step that has begun and not ended."""

    id: str
    kind: str
    name: str
    workspace: str | None
    """The one that it may write to."""
    began: float
    """By the run's clock."""
    seconds: float
    """How long it has been running."""
    output: str = ""
    """The end of what its command has printed, or of the reply that is arriving."""


def write_running(folder: RunFolder, session: int, steps: Iterable[RunningStep]) -> None:
    """Replace the file, without waiting for the disk. A run does not fail for want of it."""
    draft = folder.running.with_name(f".{folder.running.name}")
    text = json.dumps({"session": session, "steps": list(map(vars, steps))}, ensure_ascii=False)
    with suppress(OSError):
        draft.write_bytes(text.encode(errors="replace"))
        draft.replace(folder.running)


def read_running(folder: RunFolder, session: int) -> list[RunningStep]:
    """The steps that the driver of this session last showed."""
    try:
        shown = orjson.loads(folder.running.read_bytes())
        # Bounded, because hosts' clocks differ.
        age = min(max(time.time() - folder.running.stat().st_mtime, 0), FRESH_SECONDS)
        steps = [RunningStep(**step) for step in shown["steps"] if shown["session"] == session]
    except (OSError, ValueError, KeyError, TypeError):
        return []
    return [dataclasses.replace(step, seconds=step.seconds + age) for step in steps]
