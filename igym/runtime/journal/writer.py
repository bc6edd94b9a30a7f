"""Writing a live run's records, and telling its watcher of each."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from igym.models import Usage
from igym.runtime.budget import Clock
from igym.runtime.journal.images import ImageStore
from igym.runtime.journal.ledger import Ledger
from igym.runtime.journal.records import Record, Retry, TextArrived
from igym.runtime.layout import RunFolder
from igym_checkpoints import CheckpointError, Journal


@dataclass(frozen=True)
class Event:
    """Something that has just happened in a run. Replayed steps give none."""

    folder: Path
    record: Record | Retry | TextArrived
    """The journal's new record, or a notice of the type `retry` or `text`."""
    steps: int
    usage: Usage
    seconds: float
    best: float | None
    """The score of the answer so far."""


Watcher = Callable[[Event], None]


class JournalWriter:
    """Stamps each new record with the time, appends it to the journal and folds it into the ledger.

    A run that is only replayed has no `journal`, and must write nothing.
    """

    def __init__(
        self,
        folder: Path,
        journal: Journal | None,
        ledger: Ledger,
        *,
        watch: Watcher | None,
        on_error: Callable[[CheckpointError], None],
    ) -> None:
        self.journal = journal
        self.ledger = ledger
        self.images = ImageStore(RunFolder(folder).images, writable=journal is not None)
        self.clock = Clock(ledger.seconds)
        self.cpu_seconds: Mapping[str, float] = {}
        """The sandbox's running count for each of its executors, once there is a sandbox."""
        self._folder = folder
        self._watch = watch
        self._on_error = on_error
        self._best = self._best_score()

    def write(
        self, record: Record, done: Callable[[], None] | None = None, sync: bool = True
    ) -> None:
        """Add a record. `done` is called once it is durable or, without `sync`, written."""

        def written(error: CheckpointError | None) -> None:
            if error:
                self._on_error(error)
                return
            if done:
                done()
            self.announce(record)

        assert self.journal
        record["t"] = self.clock.now()
        for executor, seconds in self.cpu_seconds.items():
            if seconds > self.ledger.cpu.get(executor, 0):
                record.setdefault("cpu", {})[executor] = seconds
        self.journal.append(record, written, sync=sync)
        self.ledger.apply(record)
        if "attempt" in record and self._watch:
            self._best = self._best_score()

    async def write_durably(self, record: Record) -> None:
        """Add a record, and wait until it and all before it are durable."""
        assert self.journal
        self.write(record)
        await self.journal.flush()

    def announce(self, record: Record | Retry | TextArrived) -> None:
        if self._watch:
            steps, usage = self.ledger.steps, self.ledger.usage
            self._watch(Event(self._folder, record, steps, usage, self.clock.now(), self._best))

    def _best_score(self) -> float | None:
        answer = self.ledger.attempts.answer
        return answer.score if answer else None
