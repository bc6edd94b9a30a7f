"""Cells: how the run of each task, arm and seed stands, read from its folder."""

from __future__ import annotations

import dataclasses
import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from igym.errors import StorageError, UsageError
from igym.experiments.plan import Plan, PlannedCell
from igym.runtime.budget import Budget
from igym.runtime.journal.records import Platform
from igym.runtime.journal.results import ResultReader, RunResult
from igym.runtime.journal.sessions import SessionRecord
from igym.runtime.layout import RunFolder
from igym.sandbox import SandboxConfig

CellState = Literal["pending", "running", "interrupted", "done", "crashed", "lost", "altered"]

_NOT_THE_AGENT = {
    *("InfrastructureError", "ModelUnavailable", "ModelSetupError"),
    *("ToolInterrupted", "ReplayMismatch"),  # only a crash or a stop can bring these about
}
_MACHINE_IS_FULL = re.compile(r"OSError: \[Errno \d+\] (No space|Too many open files|Disk quota)")


@dataclass(frozen=True)
class Failure:
    """An error that stopped a run and was not the agent's doing, such as an outage."""

    cause: str
    """The error's class."""
    error: str
    at: float = 0.0
    """When the scheduler recorded it, in seconds since the epoch."""
    retried: bool = False


@dataclass(frozen=True, kw_only=True)
class Cell(PlannedCell):
    """One task, arm and seed of an experiment, with the state and result of its run."""

    label: str
    """The arm's name in tables."""
    folder: Path
    state: CellState = "pending"
    """`crashed`: the agent raised. `lost`: anything else failed the run. `altered`: `igym resume`
    restarted it, or gave it what the other runs did not have."""
    result: RunResult | None = None
    """The run's result, or None if it has not started or cannot be read."""
    error: str | None = None
    failures: Sequence[Failure] = ()
    sessions: Sequence[SessionRecord] = ()
    """One for each process that took up the run, with its `config` and `environment`."""

    @property
    def counted(self) -> bool:
        """Whether the statistics include it."""
        return self.state in ("done", "crashed")

    @property
    def unfinished(self) -> bool:
        """Whether its run has yet to start or to end."""
        return self.state in ("pending", "running", "interrupted")

    @property
    def title(self) -> str:
        """Its name in messages."""
        return f"{self.label} on {self.task}, seed {self.seed}"

    @property
    def due(self) -> bool:
        """Whether `compare` would run it."""
        return self.asked and not self.counted and self.state != "altered"

    @property
    def limits(self) -> Budget | None:
        """The limits that it last ran under."""
        return self.sessions[-1].limits if self.sessions else None

    def to_dict(self) -> dict[str, Any]:
        return {
            **{name: getattr(self, name) for name in ("id", "task", "label", "seed", "state")},
            **dataclasses.asdict(self.arm),
            "folder": str(self.folder),
            "error": self.error,
            "failures": [dataclasses.asdict(failure) for failure in self.failures],
            "result": self.result and self.result.to_dict(),
        }


@dataclass(frozen=True)
class Difference:
    """A package version or a piece of hardware that is not the same in all runs."""

    name: str
    cells: Mapping[str, Sequence[str]]
    """The ids of the cells that ran with each value. A resumed run may be under several."""


def run_folder(folder: Path, cell: PlannedCell) -> RunFolder:
    return RunFolder(folder / "runs" / cell.id)


def read_cell(
    folder: Path, plan: Plan, planned: PlannedCell, failures: Sequence[Failure], read: ResultReader
) -> Cell:
    """Read a planned cell's run, and decide its state."""
    run = run_folder(folder, planned)
    label = plan.labels[planned.arm.key]
    cell = Cell(**vars(planned), label=label, folder=run.path, failures=failures)
    if not run.journal.is_file():
        return _unless_given_up(cell)
    try:
        result = read(run.path)
    except (StorageError, UsageError) as error:
        return dataclasses.replace(cell, state="lost", error=str(error))
    cell = dataclasses.replace(cell, result=result, error=result.error, sessions=result.sessions)
    if advantage := _advantage(result.sessions, plan):
        why = f"It was {advantage}. To run it again, delete {run.path}."
        return dataclasses.replace(cell, state="altered", error=why)
    state = state_of(result)
    if result.status == "limit" and cell.limits != plan.limits:  # they have been raised since
        state = "interrupted"
    if state == "interrupted" and cell.arm.key in plan.outdated:
        why = f"It had not ended when version {cell.arm.version} of its agent was replaced."
        return dataclasses.replace(cell, state="lost", error=why)
    cell = dataclasses.replace(cell, state=state)
    return _unless_given_up(cell) if state == "interrupted" else cell


def _advantage(sessions: Sequence[SessionRecord], plan: Plan) -> str | None:
    """What a run was given by hand that `compare` never gives, in words, if anything."""

    def sandbox(session: SessionRecord) -> SandboxConfig:
        """The session's sandbox, less the folders in its paths, which follow a moved project."""
        given = session.config.sandbox
        names = tuple(os.path.basename(path) for path in (given.python or "", *given.mounts))
        return dataclasses.replace(given, python=None, mounts=names)

    if restart := next((session.restart for session in sessions if session.restart), None):
        return f"restarted ({restart})"
    for session in sessions:
        if any(session.limits.lowered_in(plan.limits)):
            return "resumed by hand with a higher limit than the experiment's"
        if sandbox(session) != sandbox(sessions[0]):
            return "resumed by hand in another sandbox"
        end = session.after
        if end and _state(end.status, end.cause, end.error) == "crashed":
            return "resumed by hand after its agent had raised an exception"
    return None


def _unless_given_up(cell: Cell) -> Cell:
    """The cell, marked lost if the scheduler gave up on it, which its run cannot record."""
    last = cell.failures[-1] if cell.failures else None
    if last and not last.retried and all(session.at < last.at for session in cell.sessions):
        return dataclasses.replace(cell, state="lost", error=last.error)
    return cell


def state_of(result: RunResult) -> CellState:
    """The state of a cell whose run has this result."""
    return _state(result.status, result.cause, result.error, result.usage.calls > 0)


def _state(status: str, cause: str | None, error: str | None, called: bool = False) -> CellState:
    if status in ("finished", "limit"):
        return "done"
    if cause in _NOT_THE_AGENT or _MACHINE_IS_FULL.match(error or ""):
        return "lost"
    if cause == "UsageError" and not called:  # it refused the user's settings
        return "lost"
    if status == "failed":
        return "crashed"
    return "running" if status == "running" else "interrupted"


def differences(cells: Sequence[Cell]) -> list[Difference]:
    """The package versions and hardware that were not the same in all sessions of these cells."""
    found: defaultdict[str, dict[str, dict[str, None]]] = defaultdict(dict)
    facts = [(cell.id, _facts(s.environment)) for cell in cells for s in cell.sessions]
    for name in dict.fromkeys(name for _, each in facts for name in each):
        for cell, each in facts:
            found[name].setdefault(each.get(name, "none"), {})[cell] = None
    return [
        Difference(name, {value: list(ids) for value, ids in values.items()})
        for name, values in found.items()
        if len(values) > 1
    ]


def _facts(environment: Platform) -> dict[str, str]:
    """A session's software and hardware. Memory is rounded: like machines differ by a few pages."""
    facts = {name: environment.get(name) for name in ("python", "system", "cpu", "cpus")}
    facts["memory"] = f"{environment.get('memory', 0) / 2**30:.0f} GiB"
    facts["gpus"] = ", ".join(map(str, environment.get("gpus", ()))) or "none"
    return {name: str(value) for name, value in (facts | environment.get("packages", {})).items()}
