"""Recording what an agent that works in one workspace submits, and telling it the verdict."""

import igym
from igym_adapters.common.prompts import Prompts

_BASELINE = 0
"""The attempt that is the starting program, whose verdict is in the briefing."""


class Recorder:
    """Adds the plan and code to each submission, and words the verdict on it.

    Where scores are hidden, the verdict repeats the estimate that a command printed for it.
    """

    def __init__(self, ctx: igym.Context, prompts: Prompts) -> None:
        self._ctx = ctx
        self._prompts = prompts
        self._latest: igym.Submission | None = None
        self.last_valid: igym.Submission | None = None

    async def check(self, *, plan: str, code: str) -> str:
        """Record the submission if it has changed. Returns what to tell the model, or ""."""
        ctx, task = self._ctx, self._ctx.task
        if not await ctx.workspace.exists(task.submission):
            return ""
        before = self._latest
        self._latest = current = await ctx.submit()
        if current == before or (task.in_place and current.id == _BASELINE):
            return ""
        if changed := before is None or current.id != before.id:
            parent = self.last_valid
            origin = _BASELINE if task.in_place and parent is None else parent
            await ctx.submit(plan=plan or None, code=code or None, parent=origin)
            self.last_valid = current if current.feasible else parent
        return self._prompts.render(
            "verdict",
            submission=task.submission,
            changed=changed,
            feasible=current.feasible,
            reason=current.reason,
            score=current.score,
            failed=[name for name, each in current.instances.items() if not each["feasible"]],
            details=current.details,
            hidden=not task.shows_score,
            estimate=current.estimate,
        )

    @property
    def instructions(self) -> str:
        """The words that ask the model to estimate its score; none where the task shows scores."""
        task = self._ctx.task
        if task.shows_score:
            return ""
        return self._prompts.render("estimate", has_direction=task.lower_is_better is not None)
