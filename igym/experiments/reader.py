"""The reader of an experiment's folder, which may be running meanwhile or have been moved.

    experiment.jsonl    a journal with one writer, the `compare` that is running
    runs/<cell id>/     an ordinary run folder for each cell that has started

| `type`    | Written when | Fields beside `at`, the time |
|-----------|--------------|---|
| `plan`    | the cells or conditions change; the last one holds | `format`, and those of `Plan` |
| `failure` | something other than the agent stops a run | `cell`, `cause`, `error`, `retried` |

Results are never copied here: each run's own journal is their only source.
"""

from __future__ import annotations

import dataclasses
import os
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NotRequired, TypedDict

import igym_checkpoints as checkpoints
from igym.errors import StorageError, UsageError
from igym.experiments.analysis.observe import statistics_of
from igym.experiments.analysis.statistics import Statistics
from igym.experiments.cells import Difference, Failure, differences, read_cell
from igym.experiments.frames import cells_frame
from igym.experiments.plan import Plan
from igym.runtime.budget import Budget
from igym.runtime.journal.results import ResultReader, read_result
from igym.runtime.layout import RunFolder

FORMAT = 2
JOURNAL = "experiment.jsonl"


class PlanRecord(TypedDict):
    """A record of the experiment's journal: a command's plan, with the fields of `Plan`."""

    type: Literal["plan"]
    format: int
    at: float
    outgrown: NotRequired[dict[str, Any]]  # the limits before, if they were raised while it ran


class FailureRecord(TypedDict):
    """A record of the experiment's journal: a `Failure` of a cell."""

    type: Literal["failure"]
    cell: str


class Experiment:
    """An experiment's plan, cells and statistics, as they stood when it was read."""

    def __init__(
        self,
        folder: Path,
        records: Sequence[PlanRecord | FailureRecord],
        plan: Plan | None = None,
        read: ResultReader = read_result,
    ) -> None:
        self.folder = folder
        self.plan = plan = plan or last_plan(records)
        self.tasks = plan.tasks
        self.arms = plan.arms
        """The arms, by label."""
        self.judge_error: str | None = None
        """What stopped the judge, in the experiment that `compare` returns."""
        self.raised = False
        """The `compare` that returned it only gave higher limits to the one that is running it."""
        self.stopped = False
        """The `compare` that returned it was suspended by `igym stop`."""
        self.outgrown = [
            Budget(**r["outgrown"]) for r in records if r["type"] == "plan" and "outgrown" in r
        ]
        """The limits that it had before each time that they were raised while it ran."""
        failures: defaultdict[str, list[Failure]] = defaultdict(list)
        for record in records:
            if record["type"] == "failure":
                stored: Mapping[str, Any] = record
                fields = (stored[field.name] for field in dataclasses.fields(Failure))
                failures[record["cell"]].append(Failure(*fields))
        self.cells = [read_cell(folder, plan, cell, failures[cell.id], read) for cell in plan.cells]

    def __repr__(self) -> str:
        done = sum(cell.counted for cell in self.cells)
        return f"<Experiment {self.folder}: {done} of {len(self.cells)} runs ended>"

    @property
    def complete(self) -> bool:
        """Whether every run that the latest command asked for has ended, and counts."""
        return all(cell.counted for cell in self.cells if cell.asked)

    @property
    def running(self) -> bool:
        """Whether a `compare` is writing the folder now."""
        return checkpoints.writer_of(self.folder / JOURNAL) is not None

    @property
    def scripted(self) -> bool:
        """Whether any reply came from a script."""
        return any(cell.result and cell.result.scripted for cell in self.cells)

    @cached_property
    def differences(self) -> Sequence[Difference]:
        """The package versions and hardware that were not the same in all runs."""
        return differences(self.cells)

    @cached_property
    def statistics(self) -> Statistics:
        """The means, intervals, paired tests and verdict of the runs that count."""
        return statistics_of(self.plan, self.cells)

    def to_frame(self, rows: Literal["runs", "episodes"] = "runs") -> Any:
        """A `pandas.DataFrame` with a row for each run, or for each episode of each run."""
        return cells_frame(self.cells, rows)


def is_experiment(folder: str | os.PathLike[str]) -> bool:
    """Whether a folder holds an experiment."""
    return Path(folder, JOURNAL).expanduser().is_file()


def experiment_folder(out: str | os.PathLike[str] | None) -> Path:
    """The folder for an experiment: `out`, or a new name under `runs/`. It is not made yet."""
    name = f"runs/{time.strftime('%Y%m%d-%H%M%S')}-compare-{os.urandom(3).hex()}"
    folder = Path(name if out is None else out).expanduser().resolve()
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{folder} is a file. Name a folder for the experiment.")
    if not is_experiment(folder) and RunFolder(folder).journal.exists():
        raise UsageError(f"{folder} holds a single run. Choose another folder for the experiment.")
    return folder


def open_experiment(
    folder: str | os.PathLike[str], *, read: ResultReader = read_result
) -> Experiment:
    """Read an experiment. It never waits for, or disturbs, its writers."""
    path = Path(folder).expanduser().resolve()
    if not is_experiment(path):
        raise UsageError(f"{path} is not an experiment's folder: it has no {JOURNAL}.")
    return Experiment(path, read_records(path), read=read)


def read_records(folder: Path) -> Sequence[PlanRecord | FailureRecord]:
    """The records of an experiment's journal. There are none if it has not been started."""
    with journal_errors():
        return checkpoints.read_journal(folder / JOURNAL) if is_experiment(folder) else []


def last_plan(records: Sequence[PlanRecord | FailureRecord]) -> Plan:
    record = next((record for record in reversed(records) if record["type"] == "plan"), None)
    if record and record["format"] > FORMAT:
        raise StorageError("This experiment was written by a newer iGym. Upgrade to open it.")
    return Plan.from_record(record) if record else Plan()


@contextmanager
def journal_errors() -> Iterator[None]:
    """Raise the journal's errors as `StorageError`."""
    try:
        yield
    except checkpoints.CheckpointError as error:
        raise StorageError(str(error)) from error
