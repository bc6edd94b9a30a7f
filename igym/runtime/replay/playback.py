"""Playback: answering an agent's steps from the journal, in the recorded order."""

from __future__ import annotations

import asyncio
import time
from collections import deque
from collections.abc import Callable

from igym.runtime.journal.records import Scripted, StepCancelled, StepEnded, StepStarted
from igym.runtime.replay.delivery import Delivery
from igym.runtime.replay.step import Diverged, Step, WakeUp

POLL = 0.002
"""Seconds between looks at an agent that is busy with something of its own."""
_PATIENCE = 5.0
"""Seconds, beyond twice what it took before, that replay waits for an agent that sits still."""
_LONGEST_OWN_TIMER = 30.0
"""The same, for a timeout around several steps that left no wake-up in the journal."""


class Playback:
    """The records of `script` that are yet to be handed to the agent."""

    def __init__(self, script: list[Scripted], delivery: Delivery) -> None:
        self._script = deque(script)
        self._delivery = delivery
        self._recorded_wakes = {record["id"] for record in script if record["type"] == "wake"}
        self._cancelled: dict[str, Callable[[StepCancelled | StepEnded], None]] = {}
        """The `on_replay` of cancelled steps, which may have had effects all the same."""
        self.checks_arguments = True
        """False in a run that began when any object was allowed as an argument."""

    async def play(self) -> None:
        """Return when the script is used up, or raise `Diverged`."""
        tasks = self._delivery.tasks
        still_since, turns = time.monotonic(), -1
        while True:
            await tasks.idle()
            if not self._script:
                return
            record = self._script[0]
            if self._play(record):
                self._script.popleft()
                turns = -1
                continue
            if record["type"] == "wake":  # its thread is still at work
                patience = 10 * (_PATIENCE + record["t"] - record["t0"])
                ready = self._delivery.wakes[record["id"]].ready
                await asyncio.wait([ready], timeout=patience)
                if not ready.done():  # an edit may have made it wait for an unrecorded step
                    self._recorded_wakes.discard(self._script.popleft()["id"])
                continue
            if self.wake_unrecorded():
                continue
            # The agent may be waiting for something of its own. It gets the time that it took.
            if turns != tasks.turns:
                still_since, turns = time.monotonic(), tasks.turns
            if record["type"] == "cancel":
                took = max(record["t"] - record["t0"], min(record["t"], _LONGEST_OWN_TIMER))
            else:
                took = record.get("gap", 0)
            if time.monotonic() - still_since > _PATIENCE + 2 * took:
                raise Diverged(record, self._delivery.first_waiting)
            await asyncio.sleep(POLL)

    def answer_at_once(self, step: Step) -> None:
        """Deliver the next record without a turn of the loop, if the agent waits for it alone."""
        if self._script and self._delivery.awaits_only(step):
            record = self._script[0]
            if record["type"] == "step" and record["id"] == step.id and step.matches(record):
                self._script.popleft()
                self._deliver(step, record)

    def note_cancelled(self, step: Step) -> None:
        if step.on_replay:
            self._cancelled[step.id] = step.on_replay

    def wake_unrecorded(self) -> bool:
        """Let through one timer or thread that has ended, and that the journal does not place."""
        for wake in self._delivery.wakes.values():
            if wake.ready.done() and wake.id not in self._recorded_wakes:
                self._delivery.wake(wake)
                return True
        return False

    def unasked(self) -> StepEnded | None:
        """The first recorded result that the agent has not asked for."""
        asked = self._delivery.waiting.keys() | self._delivery.cancelled
        due = (r for r in self._script if r["type"] == "step" and "optional" not in r)
        return next((record for record in due if record["id"] not in asked), None)

    def claim(self, record: Scripted | StepStarted) -> Step | None:
        """The waiting step that a record belongs to.

        `asyncio.as_completed` spawns its tasks in a set's order, which differs between processes.
        So siblings that have had no result yet trade paths where that makes a match.
        """
        delivery = self._delivery
        step = delivery.waiting.get(record["id"]) or delivery.wakes.get(record["id"])
        if step is None or step.matches(record) or not _fresh(step):
            return step
        pending = delivery.pending()
        for other in pending:
            if other.matches(record) and _fresh(other) and _place(other) == _place(step):
                step.issuer.path, other.issuer.path = other.issuer.path, step.issuer.path
                for each in pending:
                    each.id = f"{each.issuer.path}:{_place(each)[1]}"
                delivery.waiting = {each.id: each for each in delivery.waiting.values()}
                delivery.wakes = {each.id: each for each in delivery.wakes.values()}
                return other
        return step

    def _play(self, record: Scripted) -> bool:
        """Whether the record is dealt with."""
        if record["type"] == "wake":
            if isinstance(wake := self.claim(record), WakeUp):
                if not (wake.skippable or wake.ready.done()):
                    return False
                self._delivery.wake(wake)
            self._recorded_wakes.discard(record["id"])
            return True
        if record["id"] in self._delivery.cancelled:
            if "state" in record and (on_replay := self._cancelled.get(record["id"])):
                on_replay(record)
            return True
        if record["type"] == "cancel":
            return False
        step = self.claim(record)
        if step and step.matches(record):
            self._deliver(step, record)
            return True
        if step and "optional" not in record:
            raise Diverged(record, step)
        return "optional" in record

    def _deliver(self, step: Step, record: StepEnded) -> None:
        if "objects" in step.extra and "objects" not in record:
            self.checks_arguments = False
        if step.on_replay:
            step.on_replay(record)
        self._delivery.deliver(step, record)


def _fresh(step: Step) -> bool:
    return not step.issuer.answered and not step.issuer.children


def _place(step: Step) -> tuple[str, str]:
    """The path of its task's parent, and its number in the task."""
    return step.issuer.path.rpartition(".")[0], step.id.partition(":")[2]
