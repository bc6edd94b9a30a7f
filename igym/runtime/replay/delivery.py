"""Delivery: handing results and wake-ups to the agent, whether they are live or replayed."""

from __future__ import annotations

from igym.runtime.journal.records import StepEnded
from igym.runtime.replay.step import Step, WakeUp
from igym.runtime.replay.task_paths import AgentTasks
from igym.runtime.replay.unwinding import Unwinding


class Delivery:
    """An agent's tasks, and the steps and wake-ups that they wait for."""

    def __init__(self, tasks: AgentTasks) -> None:
        self.tasks = tasks
        self.waiting: dict[str, Step] = {}
        """Steps that the agent has issued and not been given, in the order of issue."""
        self.wakes: dict[str, WakeUp] = {}
        """The same for its timers and threads."""
        self.cancelled: set[str] = set()
        self.unwinding = Unwinding()

    @property
    def first_waiting(self) -> Step | None:
        return next(iter(self.waiting.values()), None)

    def pending(self) -> list[Step]:
        return [*self.waiting.values(), *self.wakes.values()]

    def awaits_only(self, step: Step) -> bool:
        """Whether nothing else can be going on, so that the agent need not first be idle."""
        return self.tasks.alone and len(self.waiting) == 1 and step.id in self.waiting

    def deliver(self, step: Step, record: StepEnded) -> None:
        self.waiting.pop(step.id, None)
        if not step.future.done():
            step.future.set_result(record)
            step.issuer.resumed = record["t"]
            step.issuer.answered = True
            self.unwinding.delivered(step)

    def wake(self, wake: Step) -> None:
        if not wake.future.done():
            del self.wakes[wake.id]
            wake.future.set_result(None)
            self.unwinding.woken(wake)

    def cancel(self, step: Step) -> None:
        step.future.cancel()
        self.waiting.pop(step.id, None)
        self.cancelled.add(step.id)
        self.unwinding.cancelled(step)
