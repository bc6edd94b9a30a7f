"""A scaffold's own caps on steps and time, and the budget as a model is told it."""

from dataclasses import dataclass

import igym
from igym.errors import UsageError
from igym_adapters.common.prompts import Prompts


@dataclass(frozen=True)
class Left:
    """What is left of the user's limits and the scaffold's caps. `None` is unlimited."""

    budget: igym.Budget
    steps: int | None
    seconds: float | None

    @property
    def spent(self) -> bool:
        """Whether the scaffold should stop.

        The user's limits do not count: the runtime stops at those, so that they can be raised.
        """
        return self.steps == 0 or (self.seconds == 0 and self.budget.seconds is None)

    def timeout(self, seconds: float) -> float:
        """A command's timeout, cut to the scaffold's own time cap."""
        if self.seconds is None or self.budget.seconds is not None:
            return seconds
        return max(min(seconds, self.seconds), 1.0)

    @property
    def amounts(self) -> dict[str, float | None]:
        return vars(self.budget) | {"steps": self.steps, "seconds": self.seconds}

    def describe(self, prompts: Prompts) -> str:
        """What is left, as a sentence for a prompt."""
        return prompts.render("budget", **self.amounts)


class Caps:
    """A scaffold's own caps on its steps and time.

    `steps`, the user's setting, always applies. The defaults apply only when nothing else limits
    the run, so a 12-hour budget is 12 hours for every scaffold, also when it is given on resume.
    """

    def __init__(
        self,
        ctx: igym.Context,
        steps: int | None,
        *,
        default_steps: int,
        default_seconds: float | None = None,
    ) -> None:
        if steps is not None and steps < 1:
            raise UsageError(f"steps must be at least 1, not {steps}.")
        self._ctx = ctx
        self._steps = steps
        self._default_steps = default_steps
        self._default_seconds = default_seconds

    async def left(self, done: int) -> Left:
        """What is left after `done` steps."""
        budget = await self._ctx.remaining()
        steps, seconds = self._steps, budget.seconds
        if steps is None and budget.unlimited:
            steps = self._default_steps
            if self._default_seconds is not None:
                seconds = max(self._default_seconds - await self._ctx.elapsed(), 0.0)
        return Left(budget, None if steps is None else max(steps - done, 0), seconds)
