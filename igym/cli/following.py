"""What is new in a run or an experiment, as the lines that `igym tail` prints."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from igym.cli.output import as_drawn
from igym.cli.summary import describe, spending
from igym.errors import IGymError
from igym.experiments.reader import open_experiment
from igym.formatting import count, duration, number, plain
from igym.models import Usage
from igym.runtime.journal.reader import open_run
from igym.runtime.journal.results import RunResult, read_result
from igym.runtime.journal.running import RunningStep
from igym.runtime.journal.steps import StepRecord

_UNFINISHED_SECONDS = 3.0
"""How often a line that has no end yet, such as a progress bar, is printed."""
_ARGUMENT_LINES, _WIDTH = 12, 200


class LiveOutput:
    """Tells what is new in one step's output, of which each look gives only the end."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._unfinished, self._at = "", time.monotonic()

    def news(self, output: str, *, ended: bool = False) -> list[str]:
        if not output:  # as just after a resume
            return []
        while ended and self._lines[-1:] == [""]:  # a result may have lost its last blank lines
            output = output.rstrip("\n")
            self._lines.pop()
        *lines, last = map(as_drawn, output.split("\n"))
        if ended and last:
            lines.append(last)
        new, self._lines = lines[self._known(lines) :], lines
        if new:
            new = new[new[0] == self._unfinished != "" :]
            self._unfinished, self._at = "", time.monotonic()
        elif (
            last not in ("", self._unfinished) and time.monotonic() - self._at > _UNFINISHED_SECONDS
        ):
            new, self._unfinished, self._at = [last], last, time.monotonic()
        return new

    def _known(self, lines: list[str]) -> int:
        """How many of these lines were given before. Either list may begin within a line."""
        if lines[: len(self._lines)] == self._lines:
            return len(self._lines)
        before = "\n".join(self._lines) + "\n"
        ends = (n for n in range(len(lines), 0, -1) if lines[n - 1] == self._lines[-1])
        for end in ends:
            now = "\n".join(lines[max(end - 20, 0) : end]) + "\n"
            if before.endswith(now) or now.endswith(before):
                return end
        return 0


class RunFollower:
    """Follows one run, beginning with its last `earlier` steps."""

    def __init__(self, folder: Path, earlier: int | None, name: str = "") -> None:
        self.run, self._name = open_run(folder), name
        steps = self.run.steps
        self._steps = 0 if earlier is None else max(len(steps) - earlier, 0)
        self._sessions, self._status = len(self.run.sessions), "running"
        self._scored = {
            (a.id, a.score) for a in self.run.attempts if self._steps and a.step <= self._steps
        }
        self._outputs: dict[str, LiveOutput] = {}
        self._current = ""
        """The id of the step whose heading was printed last."""
        self.ended = False

    def news(self) -> Iterator[str]:
        prefix = f"{self._name}: " if self._name else ""
        for text in self._news():
            yield from (plain(prefix + line) for line in text.split("\n"))

    def _news(self) -> Iterator[str]:
        run = self.run
        run.refresh()
        if (result := run.result).status == "interrupted":
            run.refresh()  # it may have ended between the reading and the look at its lock
            result = run.result
        if len(run.sessions) > self._sessions:
            self._sessions, self._current = len(run.sessions), ""
            yield "-- resumed"
        new, self._steps = run.steps[self._steps :], len(run.steps)
        scores = self._scores() if result.task else []
        for step in new:
            if step.kind in ("llm", "tool", "step"):
                yield from self._ended(step)
            while scores and scores[0][0] <= step.number:
                yield scores.pop(0)[1]
        yield from (line for _, line in scores)
        if any(step.billed for step in new):
            yield f"-- spent {spending(result.usage)}"
        for each in run.running:
            yield from self._running(each)
        self.ended = result.status not in ("running", "interrupted")
        if self.ended:
            yield _outcome(result) if self._name else f"\n{describe(result)}"
        elif result.status == "interrupted" != self._status:
            yield "-- interrupted; waiting for a resume"
        self._status = result.status

    def _scores(self) -> list[tuple[int, str]]:
        """The step and the line of each attempt that has a new verdict."""
        lines = []
        for each in self.run.attempts:
            if each.verdict and not each.pending and (each.id, each.score) not in self._scored:
                self._scored.add((each.id, each.score))
                verdict = f"invalid: {each.verdict.get('reason')}"
                verdict = f"score {number(each.score, '.10g')}" if each.feasible else verdict
                lines.append((each.step, f"-- attempt {each.id}: {verdict}"))
        return lines

    def _running(self, step: RunningStep) -> Iterator[str]:
        first = step.id not in self._outputs
        lines = self._outputs.setdefault(step.id, LiveOutput()).news(step.output)
        if first or (lines and self._current != step.id):
            self._current = step.id
            yield f"[{duration(step.began + step.seconds)}] {step.name}, running"
        yield from (f"  | {line}" for line in lines)

    def _ended(self, step: StepRecord) -> Iterator[str]:
        self._current = ""
        took = duration(step.ended - step.began)
        yield f"[{duration(step.ended)}] {step.name}, step {step.number}, took {took}"
        message, value = step.message, step.value
        if step.kind == "tool" and not step.call:
            yield from _arguments(step.arguments)
        if isinstance(value, dict) and {"output", "exit_code"} <= value.keys():
            code = value["exit_code"]
            end = "" if code == 0 else "[timed out]" if code is None else f"[exit code {code}]"
            value = f"{str(value['output']).rstrip()}\n{end}"
        elif value is not None and not isinstance(value, str):
            value = _clipped(repr(value))
        text = message.text if message else step.error or ("" if value is None else str(value))
        output = self._outputs.pop(step.record["id"], None) or LiveOutput()
        yield from (f"  | {line}" for line in output.news(text, ended=True))
        for call in message.tool_calls if message else ():
            yield from (f"  -> {call.name}", *_arguments(call.arguments))


class ExperimentFollower:
    """Follows all of an experiment's runs. One that has already ended gets a single line."""

    def __init__(self, folder: Path, earlier: int) -> None:
        self._folder = folder
        self._earlier: int | None = earlier
        self._runs: dict[Path, RunFollower] = {}
        self._steps: dict[Path, int] = {}
        """How many steps each run had when it was last seen to have ended."""
        self._state = ""
        self.ended = False

    def _result(self, folder: Path) -> RunResult:
        return self._runs[folder].run.result if folder in self._runs else read_result(folder)

    def news(self) -> Iterator[str]:
        yield from self._follow()
        experiment = open_experiment(self._folder, read=self._result)
        cells = [cell for cell in experiment.cells if cell.asked]
        for cell in cells:
            folder, result, name = cell.folder, cell.result, cell.title
            if not result or folder in self._runs:
                continue
            ended, known = result.status not in ("running", "interrupted"), self._steps.get(folder)
            if ended and self._earlier is not None:
                self._steps[folder] = result.steps
                yield plain(f"{name}: {_outcome(result)}", one_line=True)
            elif not ended or known != result.steps:
                with suppress(IGymError):  # the experiment reports a damaged run
                    earlier = self._earlier if known is None else result.steps - known
                    self._runs[folder] = RunFollower(folder, earlier, name)
        self._earlier = None
        running = experiment.running
        yield from self._follow()
        over = sum(not cell.unfinished for cell in cells)
        self.ended = bool(cells) and over == len(cells) and not running
        state = f"== {over} of {count(len(cells), 'run')} ended"
        if not running and any(cell.state in ("pending", "interrupted") for cell in cells):
            state += "; waiting for `igym compare` to continue"
        if state != self._state:
            self._state = state
            spent = sum((cell.result.usage for cell in cells if cell.result), Usage())
            yield f"{state}; spent {spending(spent)}"

    def _follow(self) -> Iterator[str]:
        for folder, follower in list(self._runs.items()):
            try:
                yield from follower.news()
            except IGymError:
                follower.ended = True
            if follower.ended:
                self._steps[folder] = len(self._runs.pop(folder).run.steps)


def _arguments(arguments: object) -> Iterator[str]:
    for name, value in arguments.items() if isinstance(arguments, dict) else ():
        lines = f"{name}: {value}".rstrip().split("\n")
        yield from (f"     {_clipped(line)}" for line in lines[:_ARGUMENT_LINES])
        if len(lines) > _ARGUMENT_LINES:
            yield f"     [{count(len(lines) - _ARGUMENT_LINES, 'more line')}]"


def _clipped(line: str) -> str:
    return line if len(line) <= _WIDTH else f"{line[:_WIDTH]}..."


def _outcome(result: RunResult) -> str:
    score = f"score {number(result.score, '.10g')}" if result.feasible else "no valid answer"
    error = f" ({result.error})" if result.error else ""
    scripted = ", scripted replies" * result.scripted
    return f"-- {result.status}{error}, {score}, {spending(result.usage)}{scripted}"
