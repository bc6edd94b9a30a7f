"""The track: the tools that build a solver, run a trial and keep the best answers.

    scratch/race/programs/       what is run
    scratch/race/lanes/N/        a folder with the files of the trial in lane N
    scratch/race/answers/N/      the answers to instance N that were its best when they were found

A trial works in `scratch/`, so it costs no snapshot and makes no attempt.
"""

from __future__ import annotations

import hashlib
import re
from dataclasses import dataclass
from pathlib import PurePosixPath
from shlex import quote

import igym
from igym_adapters.race.ladder import TrialResult
from igym_adapters.race.solver import Solver

ROOT = "scratch/race"
BUILD_SECONDS = 300
_MISSING = "race: a file is missing from scratch/"
_CUT_SHORT = "race: the trial was cut short"
_ONE_THREAD = " ".join(f"{name}_NUM_THREADS=1" for name in ("OMP", "OPENBLAS", "MKL", "NUMBA"))
_COMPILER = "$(command -v g++ || command -v clang++)"
_EARLIER = "earlier"
"""The name under which an answer is saved that was in the submission alone."""


@dataclass(frozen=True)
class Ranked:
    """The best of an instance's answers on disk."""

    score: float
    ratio: float | None
    file: str
    new: bool
    """It is better than what the submission holds."""
    saved: list[str]
    """The names of all the saved ones."""


@igym.tool(idempotent=True, reads=["workspace"], version="1")
async def survey_machine(sandbox: igym.ToolContext) -> tuple[int, bool]:
    """The number of cores, and whether there is a C++ compiler."""
    return sandbox.cpus, (await sandbox.shell(f'test -n "{_COMPILER}"', timeout=60)).ok


class Track:
    """The tools of one race. They find solvers by name, so that no source is recorded twice."""

    def __init__(self, task: igym.TaskView) -> None:
        self.solvers: dict[str, Solver] = {}
        self._instances = {each.name: each for each in task.instances}
        self._sign = 1 if task.instances[0].lower_is_better else -1

    @igym.tool(idempotent=True, version="1")
    async def build(self, sandbox: igym.ToolContext, solver: str) -> igym.Outcome:
        """Compile a solver."""
        work, program = f"{ROOT}/building/{sandbox.folder.parent.name}", self._program(solver)
        with sandbox.open(f"{work}/{solver}", "wb") as file:
            file.write(self.solvers[solver].source.encode(errors="replace"))
        make = f'"{_COMPILER}" -std=c++17 -O3 -march=native -w {solver} -o program'
        if solver.endswith(".py"):
            make = f"python -m py_compile {solver} && cp {solver} program"
        command = (
            f"(cd {work} && {make}) && mkdir -p {ROOT}/programs && mv {work}/program {program}"
        )
        return await sandbox.shell(command, timeout=BUILD_SECONDS, output_limit=3000)

    @igym.tool(idempotent=True, version="1")
    async def trial(
        self,
        sandbox: igym.ToolContext,
        *,
        instance: str,
        solver: str,
        parameters: dict[str, int | float],
        seed: int,
        seconds: float,
        start: str | None,
        timeout: float,
        lane: int,
        to_beat: float | None,
        save_as: str,
    ) -> TrialResult | None:
        """Run a solver on an instance, score what it wrote, and save that if it is the best.

        A trial that a crash or a stop cut short is not run again if it had saved an answer.
        Returns `None` if the program or the start is gone, as it is after a fork.
        """
        place, work = self._instances[instance], f"{ROOT}/lanes/{lane}/{save_as}-{seed}"
        out, given = (name + PurePosixPath(place.answer).suffix for name in ("answer", "start"))
        options = {"seed": seed, "seconds": f"{seconds:g}", **({"start": given} if start else {})}
        words = " ".join(f"--{name} {value}" for name, value in (options | parameters).items())
        data = f'"$top"/{quote(place.data)}' if place.data else "empty"
        copy = f" && cp -R {self._answers(instance)}/{start} {work}/{quote(given)}" if start else ""
        outcome = await sandbox.shell(
            f"test -s {work}/{quote(out)} && {{ echo {quote(_CUT_SHORT)}; exit; }}\n"
            f"top=$PWD; rm -rf {ROOT}/lanes/{lane}; mkdir -p {work}/empty\n"
            f"test -e {self._program(solver)}{copy} || {{ echo {quote(_MISSING)}; exit 1; }}\n"
            f"cd {work}; {_ONE_THREAD} {'python -u ' if solver.endswith('.py') else ''}"
            f'"$top"/{self._program(solver)} {data} {quote(out)} {words}',
            timeout=timeout,
            output_limit=1500,
        )
        if outcome.output.strip().endswith(_MISSING):
            return None
        output = outcome.output.replace(f"{sandbox.folder}/", "")
        output = re.sub(rf"{ROOT}/programs/\S*?-(?={re.escape(solver)})", "", output)
        faults = [*outcome.notes]
        if outcome.timed_out:
            faults.append(f"It was given {seconds:g} s, and was killed after {timeout:.3g} s.")
        elif outcome.exit_code:
            faults.append(f"It ended with exit code {outcome.exit_code}.")
        checked = await sandbox.check(f"{work}/{out}", instance)
        if not sandbox.exists(f"{work}/{out}"):
            faults.append("It wrote nothing at OUT.")
        elif checked.score is None:
            faults.append(f"Its answer is not valid: {checked.reason or 'it has no score'}"[:800])
        elif to_beat is None or self._sign * checked.score < self._sign * to_beat:
            await sandbox.shell(_copying(f"{work}/{out}", f"{self._answers(instance)}/{save_as}"))
        return TrialResult(
            checked.score,
            _ratio(checked),
            seconds if output.strip() == _CUT_SHORT else round(outcome.seconds, 3),
            round(outcome.cpu_seconds, 3),
            " ".join(faults),
            output if faults else output[-200:],
            optimal="OPTIMAL" in map(str.strip, output.splitlines()),
        )

    @igym.tool(idempotent=True, reads=["workspace"], version="1")
    async def rank_answers(self, sandbox: igym.ToolContext, instance: str) -> Ranked | None:
        """Score an instance's saved answers and the one in the submission, and name the best."""
        folder = self._answers(instance)
        files = [name for name, _ in sandbox.list(folder)] if sandbox.exists(folder) else []
        checks = {file: await sandbox.check(f"{folder}/{file}", instance) for file in files}
        standing = await sandbox.check(self._instances[instance].answer, instance)
        ranked = [
            Ranked(checked.score, _ratio(checked), file, checked.score != standing.score, files)
            for file, checked in [*checks.items(), (_EARLIER, standing)]
            if checked.score is not None
        ]
        return min(ranked, key=lambda each: self._sign * each.score, default=None)

    def keeping(self, instance: str, best: Ranked) -> str:
        """The command that leaves `best` in the submission, and as the only saved answer."""
        folder, answer = self._answers(instance), self._instances[instance].answer
        saved = f"{folder}/{best.file}"
        worse = [quote(f"{folder}/{file}") for file in best.saved if file != best.file]
        source, target = (saved, answer) if best.new else (answer, saved)
        copy = _copying(source, target) if best.new or best.file == _EARLIER else "true"
        return " ".join([copy, "&& rm -rf", *worse])

    def _answers(self, instance: str) -> str:
        return f"{ROOT}/answers/{list(self._instances).index(instance)}"

    def _program(self, solver: str) -> str:
        """Named for the host too, since it is compiled for that host's processor."""
        digest = hashlib.sha256(self.solvers[solver].source.encode(errors="replace")).hexdigest()
        return f'{ROOT}/programs/"$(uname -n)"-{digest[:12]}-{solver}'


def _copying(source: str, target: str) -> str:
    """A command that copies a file or a folder, so that `target` is never half-written."""
    source, target = quote(source), quote(target)
    return (
        f"mkdir -p {ROOT} && part=$(mktemp -d {ROOT}/copy.XXXXXX) "
        f'&& cp -RL {source} "$part/it" && mkdir -p "$(dirname {target})" '
        f'&& rm -rf {target} && mv "$part/it" {target} && rmdir "$part"'
    )


def _ratio(checked: igym.Submission) -> float | None:
    return next((each["ratio"] for each in checked.instances.values()), None)
