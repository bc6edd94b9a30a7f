"""The state of a run, as the fold of its journal's records."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from igym.errors import StorageError
from igym.models import Usage
from igym.runtime.budget import Budget
from igym.runtime.config import RunConfig
from igym.runtime.journal.answer import Attempts
from igym.runtime.journal.records import (
    FORMAT,
    EndFields,
    Note,
    Record,
    Scripted,
    SessionEnded,
    SessionStarted,
    StepEnded,
    StepStarted,
)

_EFFORT = "reasoning_effort"


class Ledger:
    """The state of a run: a fold of its records, whether read from disk or just written."""

    config: RunConfig

    def __init__(self, records: Iterable[Record]) -> None:
        self.usage = Usage()
        self.share_usage: defaultdict[str, Usage] = defaultdict(Usage)
        self.seconds = 0.0
        self.cpu: dict[str, float] = {}
        self.steps = 0
        self.trees: dict[str, str] = {}
        self.bases: dict[str, str] = {}
        self.attempts = Attempts()
        self.started: dict[str, StepStarted] = {}
        """The `start` records of steps that have no result."""
        self.sessions: list[SessionStarted] = []
        self.outgrown: list[Budget] = []
        """Its earlier limits, each where it is below the present one."""
        self.restarts = 0
        self.crashes: list[float] = []
        """The times, by the run's clock, at which a driver died."""
        self.tools: set[str] = set()
        """The names of those that have been called."""
        self.earlier_workspaces: set[str] = set()
        """The names, in lower case, of the branches from before the last restart."""
        self.end: SessionEnded | None = None
        self.answer_kept = False
        """The `answer` folder is up to date although the session has no end."""
        self.previous_ends: list[SessionEnded | None] = []
        """How the run stood before each session."""
        self.collected = False
        """Snapshots have been thinned out."""
        self.snapshots: list[str] = []
        """All that were recorded, the latest last."""
        self.unfinished: set[str] = set()
        """The branches that the agent may still use. It has let go of the others."""
        self.programs: dict[str, str] = {}
        """The version of each outside program that has been started; empty if it is unknown."""
        self.efforts: set[str] = set()
        """The reasoning efforts that those programs asked for."""
        self._before_cancelled: dict[str, dict[str, tuple[str | None, str]]] = {}
        for record in records:
            self.apply(record)
        if not self.sessions:
            raise StorageError("The journal has no record of the run's start. Start it again.")

    def apply(self, record: Record) -> None:
        self.seconds = record["t"]
        if "cpu" in record:
            self.cpu.update(record["cpu"])
        if record["type"] == "step":
            self._step(record)
        elif record["type"] == "start":
            self.started[record["id"]] = record
        elif record["type"] == "wake":
            self.started.pop(record["id"], None)
        elif record["type"] == "note":
            self.collected |= "collected" in record
            self.answer_kept |= "answer_kept" in record
            self.programs.update(record.get("versions", ()))
            if "limits" in record:
                self._raise(record["limits"])
            if "rescored" in record:
                self.config = dataclasses.replace(self.config, **record["rescored"])
            self._effects(record)
        elif record["type"] == "session":
            self._session(record)
        elif record["type"] == "end":
            self.end = record
            self.attempts.end(record)

    def _raise(self, limits: Mapping[str, Any]) -> None:
        self._outgrow(Budget(**limits))
        self.config = dataclasses.replace(self.config, limits=Budget(**limits))
        self.sessions[-1] = {**self.sessions[-1], "raised": dict(limits)}

    def _outgrow(self, limits: Budget) -> None:
        lower = (old.below(limits) for old in (*self.outgrown, self.config.limits))
        self.outgrown = [each for each in lower if not each.unlimited]

    def _session(self, record: SessionStarted) -> None:
        if record["format"] > FORMAT:
            raise StorageError("This run was written by a newer iGym. Upgrade to open it.")
        if self.sessions and not self.end and "fork" not in record:
            self.crashes.append(record["t"])
        config = RunConfig.from_record(record["config"])
        if self.sessions:
            self._outgrow(config.limits)
        self.sessions.append(record)
        self.config = config
        if "restart" in record:
            self.restarts += 1
            self.earlier_workspaces = {name.lower() for name in self.bases}
            self.started = {}
        elif self.end:
            self._undo(self.end.get("unwound", ()))
        self.previous_ends.append(self.end)
        self.attempts.begin(self.config.task_view)
        self.end, self.answer_kept = None, False
        if "fork" in record:
            self.started = {k: start for k, start in self.started.items() if "timer" in start}

    def _step(self, record: StepEnded) -> None:
        self.steps += 1
        if record["kind"] == "tool":
            self.tools.add(record["name"])
        if not record.get("open"):
            self.started.pop(record["id"], None)
        if "cancelled" in record and "trees" in record:
            changes = {k: (self.trees.get(k), tree) for k, tree in record["trees"].items()}
            self._before_cancelled[record["id"]] = changes
        if "program" in record and (effort := record["request"].get("settings", {}).get(_EFFORT)):
            self.efforts.add(str(effort))
        if "bases" in record:
            self.bases.update(record["bases"])
            self.snapshots += record["bases"].values()
        self._effects(record)
        if "finished" in record and "cancelled" not in record:
            self.unfinished.difference_update(record["finished"])

    def _effects(self, record: StepEnded | Note) -> None:
        if "usage" in record:
            usage = Usage(**record["usage"])
            self.usage += usage
            for share in record.get("shares", ()):
                self.share_usage[share] += usage
        if "trees" in record:
            self.trees.update(record["trees"])
            self.snapshots += record["trees"].values()
            self.unfinished |= record["trees"].keys() & self.bases.keys()
        if "attempt" in record:
            self.attempts.apply(record["attempt"], self.steps, self.seconds, self.usage)

    def _undo(self, steps: Iterable[str]) -> None:
        """Commands that an agent's failure cancelled run again, on the files they began with."""
        for step in steps:
            for name, (before, after) in self._before_cancelled.pop(step, {}).items():
                if self.trees.get(name) == after:
                    del self.trees[name]
                    self.trees |= {name: before} if before else {}

    def is_finished(self, workspace: str) -> bool:
        """Whether it is a branch that the agent has let go of."""
        return workspace in self.bases and workspace not in self.unfinished

    def live_trees(self) -> set[str]:
        """The latest snapshot of each workspace that the agent may still use."""
        return {tree for name, tree in self.trees.items() if not self.is_finished(name)}

    def undo_trees(self) -> set[str]:
        """The snapshots that a resume goes back to if the agent fails now."""
        live = self.live_trees()
        changes = (each for step in self._before_cancelled.values() for each in step.values())
        return {before for before, after in changes if before and after in live}


def replay_script(records: Iterable[Record]) -> list[Scripted]:
    """The results to hand to the agent again, and the cancellations to expect of it, in order."""
    script: dict[tuple[str, str], Scripted] = {}
    end: EndFields = {}
    for record in records:
        if "program" in record:  # agent code did not ask for it
            continue
        if record["type"] == "step" or record["type"] == "cancel" or record["type"] == "wake":
            script.pop((record["type"], record["id"]), None)
            script[record["type"], record["id"]] = record
        elif record["type"] == "end":
            end = record
        elif "restart" in record:
            script, end = {}, {}
        elif record["type"] == "session":
            for step in end.get("unwound", ()):  # see `Unwinding`
                script.pop(("cancel", step), None)
                script.pop(("wake", step), None)
                result = script.get(("step", step))
                if result and result["type"] == "step" and "cancelled" not in result:
                    script["step", step] = {**result, "optional": True}
            if "culprit" in end and (end["repeatable"] or record.get("retry")):
                script.pop(("step", end["culprit"]), None)
            end = {}
    ordered: list[Scripted] = []
    for (kind, step), each in script.items():
        if kind == "cancel" or (("cancel", step) not in script and "cancelled" not in each):
            ordered.append(each)
        elif "state" in each and ("cancel", step) in script:  # a session changed all the same
            t0, t = each["t0"], each["t"]
            ordered.append({"type": "cancel", "id": step, "t0": t0, "t": t, "state": each["state"]})
    return ordered
