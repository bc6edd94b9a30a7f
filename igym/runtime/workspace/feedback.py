"""What an agent is told of a submission, and its wording for a model."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from igym.runtime.journal.records import Fields


@dataclass(frozen=True)
class Submission:
    """What an agent may know of a submission."""

    feasible: bool
    reason: str | None = None
    score: float | None = None
    """Only where the task shows scores."""
    id: int | None = None
    """What `ctx.submit` takes as a parent."""
    estimate: float | None = None
    """The agent's own, as it is recorded."""
    # These are not in the repr, which an agent may have put into a prompt of an older run.
    feedback: str | None = field(default=None, repr=False)
    """The evaluator's text. Like the next two, it is there only where the task shows scores."""
    metrics: Mapping[str, float] = field(default_factory=dict, repr=False, hash=False)
    """The evaluator's other numbers."""
    instances: Mapping[str, Fields] = field(default_factory=dict, repr=False, hash=False)
    """Each instance's `feasible`, `reason`, `score` and `ratio`, by its name."""

    def __str__(self) -> str:
        return f"{self._headline()}\n{self.details}".rstrip()

    @property
    def details(self) -> str:
        """The instances' values, the metrics and the feedback, worded for a model."""
        lines = []
        for name, result in self.instances.items():
            if result["feasible"] and result["score"] is not None:
                ratio = "" if result["ratio"] is None else f", ratio {result['ratio']}"
                lines.append(f"{name}: value {result['score']}{ratio}")
        if any(result["ratio"] is not None for result in self.instances.values()):
            lines.append("A ratio is 0 at the best-known value, and negative for a worse one.")
        if self.metrics:
            numbers = (f"{name} = {value:.6g}" for name, value in self.metrics.items())
            lines.append(f"Metrics: {', '.join(numbers)}")
        if self.feedback:
            lines.append(f"The evaluator says:\n{self.feedback}")
        return "\n".join(lines)

    def _headline(self) -> str:
        if not self.feasible:
            return f"The submission is not valid: {self.reason}"
        overall = "overall " if self.instances else ""
        score = "" if self.score is None else f" Its {overall}score is {self.score!r}."
        if failed := [name for name, result in self.instances.items() if not result["feasible"]]:
            return f"The submission counts, but fails on {', '.join(failed)}.{score}\n{self.reason}"
        return f"The submission is valid.{score} {self.reason or ''}".strip()


Submission.metrics, Submission.instances = {}, {}  # for one that was recorded without them
