"""Following an exception on its way out of an agent, so that the mended agent can be resumed."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Iterator

from igym.errors import ToolInterrupted
from igym.runtime.journal.records import EndFields
from igym.runtime.replay.step import Step


class Unwinding:
    """Tells which steps were only part of an agent's failure, and so do not bind the mended agent.

    An exception that escapes an agent cancels its other tasks and runs clean-up code on the way
    out, and may itself have come from a step.
    """

    def __init__(self) -> None:
        self.outer: BaseException | None = None
        """What was being handled when the event loop was started."""
        self._last: Step | None = None
        self._woken: list[str] = []
        self._since: list[str] = []
        self._handling: deque[tuple[str, BaseException]] = deque(maxlen=256)

    def handling(self) -> BaseException | None:
        """The exception that the calling agent code is handling."""
        error = sys.exception()
        return None if error is self.outer else error

    def issued(self, step: Step, handling: BaseException) -> None:
        self._handling.append((step.id, handling))
        self._since.append(step.id)

    def cancelled(self, step: Step) -> None:
        self._since.append(step.id)

    def delivered(self, step: Step) -> None:
        if not step.in_handler:
            self._last = step
            self._since.clear()
            self._woken.clear()

    def woken(self, step: Step) -> None:
        """The last wake-up may be a timeout that ends the agent, and that the user will raise."""
        if not step.in_handler:
            self._woken = [step.id]

    def describe(self, error: BaseException) -> EndFields:
        """Fields for the `end` record of a run that `error` escaped from."""
        chain = {id(each) for each in _chain(error)}
        handlers = (step for step, handled in self._handling if id(handled) in chain)
        fields: EndFields = {
            "unwound": list(dict.fromkeys([*self._woken, *self._since, *handlers]))
        }
        if (last := self._last) and last.raised and id(last.raised) in chain:
            last.raised.__cause__ = last.error  # the original has the traceback
            repeatable = last.repeatable or isinstance(last.raised, ToolInterrupted)
            fields |= {"culprit": last.id, "repeatable": repeatable}
        return fields


def _chain(error: BaseException) -> Iterator[BaseException]:
    seen, queue = set(), [error]
    while queue:
        if id(error := queue.pop()) not in seen:
            seen.add(id(error))
            yield error
            group = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
            queue += filter(None, (error.__cause__, error.__context__, *group))
