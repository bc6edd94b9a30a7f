"""What the model is told beside its results: the budget now and then, and verdicts."""

from bisect import bisect_left

from igym_adapters.codeact.history import AgentTurn
from igym_adapters.common import Left, Prompts, Recorder

_MARKS = (0, 0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.75)
"""The shares of the budget at which the model is told what is left."""
_SLOW_TURN = 120
"""Seconds. The model has no clock, so it is also told after a turn that took this long."""
_CODE_ARGUMENTS = ("code", "command", "content", "new")


class BudgetNotices:
    """Tells the model how much of the budget is left, as it runs down."""

    def __init__(self, texts: Prompts, start: Left) -> None:
        self._texts = texts
        self._most: dict[str, float] = {}
        self._told = self._level(start)
        self._seconds = start.seconds or 0

    def after(self, left: Left) -> str:
        """A notice if the scarcest resource has passed a mark, or the limits have changed."""
        before, self._told = self._told, self._level(left)
        earlier, self._seconds = self._seconds, left.seconds or 0
        if before == self._told and earlier - self._seconds < _SLOW_TURN:
            return ""
        return self._texts.render("budget_notice", budget=left.describe(self._texts))

    def _level(self, left: Left) -> tuple[int, dict[str, float]]:
        amounts = {name: value for name, value in left.amounts.items() if value is not None}
        self._most = {name: max(value, self._most.get(name, 0)) for name, value in amounts.items()}
        shares = (value and value / self._most[name] for name, value in amounts.items())
        return bisect_left(_MARKS, min(shares, default=1)), self._most


class SubmissionNotices:
    """Records each new submission, and tells the model its verdict.

    Its plan and code are all that was said and run since the last valid one.
    """

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._plans: list[str] = []
        self._code: list[str] = []

    async def after(self, turn: AgentTurn) -> str:
        self._plans.append((turn.reply.text if turn.thought is None else turn.thought).strip())
        given = (call.arguments.get(name) for call in turn.calls for name in _CODE_ARGUMENTS)
        self._code += [code for code in given if isinstance(code, str)]
        before = self._recorder.last_valid
        verdict = await self._recorder.check(
            plan="\n\n".join(filter(None, self._plans)),
            code="\n\n".join(self._code),
        )
        if self._recorder.last_valid != before:
            self._plans, self._code = [], []
        return verdict
