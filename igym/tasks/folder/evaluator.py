"""A user's evaluator program: running it in the sandbox, and reading its verdict."""

import json
import os
import re
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from anyio import to_thread

from igym.errors import ScorerError, UsageError
from igym.sandbox import MountScan, Outcome, SandboxConfig
from igym.tasks.environment import is_installed_environment
from igym.tasks.folder.kit import early_imports, kit_in, launcher
from igym.tasks.folder.manifest import EvaluatorTable
from igym.tasks.guest.files import MB, short, tail
from igym.tasks.guest.guard import Guard
from igym.tasks.guest.runner import TIMES
from igym.tasks.guest.verdict import Infeasible, Measured
from igym.tasks.scoring.confined import lay_out, run_sandboxed, scratch_folder
from igym.tasks.scoring.feedback import instance_results

_PLACEHOLDER = re.compile(r"""(["']?)\{submission\}\1""")
_LIMITS = ("memory", "processes", "disk")
_LINKED = (".git", "openevolve_output")
_COPIED_FILES, _COPIED_BYTES = 2000, 64 * MB
_SCRIPT = """
export PYTHONPATH={path}"${{PYTHONPATH:+:$PYTHONPATH}}" {times}
exec >stdout
cd {cwd} && exec /bin/sh -c {command} evaluator {arguments}
"""


class _Refusal(Infeasible):
    """An evaluator's refusal, with as much of the reason as its source spells out."""

    def __init__(self, reason: str, wording: str | None = None, details: Any = None) -> None:
        super().__init__(reason, details=details)
        self.wording = wording


@dataclass(frozen=True)
class _Place:
    """Where one evaluation runs."""

    work: Path
    """Its scratch folder."""
    cwd: Path
    submission: Path
    kit: Path


@dataclass(frozen=True)
class EvaluatorProgram:
    """An evaluator in Python or a shell command, which gets a copy of the submission.

    It runs in a copy of `folder` or, if that is too large to copy, in `folder` itself.
    """

    name: str
    folder: Path
    settings: EvaluatorTable
    sandbox: SandboxConfig
    """The agent's sandbox, to which `settings` add."""
    readable: Sequence[Path]
    hidden: Sequence[Path]
    guarded: bool
    """Whether it is stopped when it is about to run the submission."""
    times: Mapping[str, float] = field(default_factory=dict)
    """The `seconds` and `cpu_seconds` of the program that wrote the submission."""

    async def evaluate(self, path: Path) -> Measured:
        """Calls the validator, if there is one, and then the evaluator."""
        if self.settings.openevolve:
            stages = self.settings.model_dump_json(include={"thresholds", "features"})
            verdict = await self._call(stages, path)
        elif self.settings.command is None:
            verdict = await self._call("evaluate", path)
        else:
            await self._validate(path)
            verdict = await self._command(self.settings.command, path)
        _raise_refusal(verdict)
        details = dict(verdict) if isinstance(verdict, dict) else {"score": verdict}
        score = details.pop("score", None)
        if isinstance(score, bool) or not isinstance(score, int | float):
            raise ScorerError(
                f"The evaluator of {self.name} gave {short(verdict)}. It must give a number, "
                '{"score": NUMBER} or {"feasible": false, "reason": TEXT}.'
            )
        details.pop("feasible", None)
        return Measured(score, details, _failed_instances(details.get("instances")))

    async def validate(self, path: Path, secrets: Sequence[Path]) -> bool:
        """Calls the validator, and says whether there is one. No refusal tells of `secrets`.

        A reason is free of them if the validator gives the same one when it cannot read them.
        """
        try:
            return await self._validate(path)
        except _Refusal as refusal:
            if not secrets or await self._says_without(secrets, path) == refusal.reason:
                raise
            raise Infeasible(refusal.wording or "The task's validator refused it.") from None

    async def _says_without(self, secrets: Sequence[Path], path: Path) -> str | None:
        """The validator's refusal when `secrets` are kept from it, if they can be."""
        if self.settings.writable or self.settings.sandbox == "none":  # It may have cached them.
            return None
        hidden = [*self.hidden, *(secret.resolve() for secret in secrets)]
        readable = [each for each in self.readable if not any(map(each.is_relative_to, hidden))]
        try:
            await replace(self, hidden=hidden, readable=readable)._validate(path)
        except (Infeasible, ScorerError, UsageError) as error:
            return str(error)
        return None

    async def _validate(self, path: Path) -> bool:
        if self.settings.openevolve:
            return False
        if self.settings.command is None:
            source = (self.folder / self.settings.python).read_bytes()
            possible = re.search(rb"validate|import\s+\*", source)  # Saves starting a sandbox.
            return bool(possible and await self._call("validate", path))
        if self.settings.validator:
            await self._command(self.settings.validator, path)
        return bool(self.settings.validator)

    async def _call(self, function: str, path: Path) -> Any:
        def launch(place: _Place) -> str:
            script, cwd, work = self.folder / self.settings.python, place.cwd, place.work
            imports = early_imports(script, place.submission if self.settings.openevolve else None)
            if self.settings.openevolve:  # It runs from the copy, since it may write beside itself.
                script = cwd / self.settings.python
                cwd = script.parent
            arguments = str(script), function, str(place.submission), str(work / "reply")
            path, guard = self._equip(place)
            text = launcher(imports, str(cwd), path, self._variables, guard, *arguments)
            (work / "run.py").write_text(text)
            return "python run.py"

        outcome, output = await self._run(launch, path, "reply")
        if not output:
            raise self._crashed(outcome, "")
        reply = json.loads(output)
        if "misuse" in reply:
            raise UsageError(reply["misuse"])
        if "infeasible" in reply:
            raise _Refusal(reply["infeasible"], reply["wording"], reply["details"])
        value = reply["value"]
        if self.settings.openevolve and not value["feasible"] and outcome.output.strip():
            # A compiler's messages are often nowhere else.
            value["feedback"] = f"{value.get('feedback', '')}\n{outcome.output.strip()}"
        return value

    async def _command(self, command: str, path: Path) -> Any:
        """The last line that `command` prints, as a number or JSON if it is one."""
        script, places = _PLACEHOLDER.subn('"$1"', command.strip())
        script = script if places else f'{script} "$1"'

        def launch(place: _Place) -> str:
            submission, folder = str(place.submission), str(self.folder)
            if self.guarded and Guard(submission, [folder]).in_script(script, [submission], folder):
                raise self._stopped()
            return _SCRIPT.format(
                path=shlex.quote(self._equip(place)[0]),
                times=" ".join(map("=".join, self._variables.items())),
                cwd=shlex.quote(str(place.cwd)),
                command=shlex.quote(script),
                arguments=shlex.join([submission, str(place.work)]),
            )

        outcome, output = await self._run(launch, path, "stdout")
        verdict = _parse(output.strip())
        _raise_refusal(verdict)
        if not outcome.ok:
            raise self._crashed(outcome, output)
        return verdict

    async def _run(
        self, launch: Callable[[_Place], str], path: Path, result: str
    ) -> tuple[Outcome, str]:
        """Runs the command that `launch` makes for a scratch folder, and reads `result` there."""
        settings, config = self.settings, self._config()
        writable = [self._path(name) for name in settings.writable]
        outside = sorted([*map(self._path, settings.mounts), *writable])
        hidden = [each for each in self.hidden if each not in outside]
        # Under its own name, an `import` would find the starting program beside the evaluator.
        prefix = "candidate_" if settings.openevolve and path.suffix == ".py" else ""
        modules = "runner", "guard" if self.guarded else "openevolve"

        def prepare(work: Path, kit: Path) -> str:
            copied = _copy_plan(self.folder, outside, hidden, settings)
            files, linked = copied or ([], [])
            copy = f"submission/{prefix}{path.name}"
            around = _around(self.folder, self.sandbox.mounts)
            links = {f"task{entry}": entry for entry in [*linked, *outside, *around]}
            lay_out(work, {copy: path} | {f"task{file}": file for file in files}, links)
            cwd = Path(f"{work}/task{self.folder}") if copied else self.folder
            return launch(_Place(work, cwd, work / copy, kit))

        async with scratch_folder() as work:
            kit = kit_in(work.parents[1])
            outcome = await run_sandboxed(
                config,
                work,
                await to_thread.run_sync(prepare, work, kit),
                timeout=settings.timeout,
                readable=[self.folder, *self.readable],
                writable=writable,
                hidden=hidden,
                library=kit,
                modules=[f"igym.tasks.guest.{name}" for name in modules],
            )
            if self.guarded and (work / "alarm").exists():
                raise self._stopped()
            if outcome.timed_out:
                raise Infeasible(
                    f"The evaluator timed out on this submission after {settings.timeout:g} s."
                )
            output = await to_thread.run_sync(tail, work / result, 64 * MB)

            def as_given(text: str) -> str:
                return text.replace(f"{work}/submission/{prefix}", "").replace(f"{work}/task/", "/")

            outcome = replace(outcome, output=as_given(outcome.output))
            # Only the evaluator's own failure to load leaves the launcher there and no mark.
            loaded = (work / "reply.loaded").exists() or not (work / "run.py").exists()
            if settings.openevolve and loaded and not _is_reply(output):
                raise Infeasible(f"The program ended its evaluation, with no result:\n{outcome}")
            return outcome, as_given(output)

    def _equip(self, place: _Place) -> tuple[str, str]:
        """The `PYTHONPATH` with the kit and the guard, and the line of Python that sets that."""
        work, kit = place.work, str(place.kit)
        if not self.guarded:
            return kit, ""
        watched = str(place.submission), [str(self.folder), kit], f"{work}/task"
        alarm = f"{work}/alarm"
        guard = f"from igym.tasks.guest.guard import Guard; Guard{watched!a}.install({alarm!a})"
        (work / "guard").mkdir()
        (work / "guard/sitecustomize.py").write_text(guard)
        return f"{work}/guard:{kit}", guard

    @property
    def _variables(self) -> dict[str, str]:
        return {TIMES[name]: repr(seconds) for name, seconds in self.times.items()}

    def _path(self, name: str) -> Path:
        path = Path(os.path.normpath(self.folder / os.path.expanduser(name)))
        if not path.exists():
            raise UsageError(f"{path} is missing. Add it, or amend [evaluator] in task.toml.")
        return path

    def _config(self) -> SandboxConfig:
        """The agent's sandbox with the evaluator's needs, and its limits only if it runs code."""
        settings, agent = self.settings, self.sandbox
        if settings.sandbox not in (None, agent.kind):
            agent = replace(agent, kind=settings.sandbox, image=None, engine=None, python=None)
        in_image = agent.kind == "container" or agent.image or agent.engine
        shared = in_image or settings.openevolve or is_installed_environment(agent.python)
        python = settings.interpreter or (agent.python if shared else None)
        if python and "/" in python and not in_image:
            python = str(self._path(python))
        return SandboxConfig(
            kind=agent.kind,
            image=agent.image,
            engine=agent.engine,
            python=python,
            mounts=(*agent.mounts, *(str(self._path(name)) for name in settings.mounts)),
            env=(*agent.env, *settings.env),
            network=agent.network or settings.network,
            **{name: getattr(agent, name) for name in _LIMITS if settings.openevolve},
        )

    def _stopped(self) -> UsageError:
        return UsageError(
            f"The evaluator of {self.name} was stopped because it imports or launches the "
            "submission, which could then read all that the evaluator can. Add a [code] table to "
            "task.toml: it runs the submission apart, and hands the evaluator what that wrote."
        )

    def _crashed(self, outcome: Outcome, printed: str) -> ScorerError:
        output = "\n".join(
            [(outcome.output.strip() or printed.strip())[-3000:], *outcome.notes[1:]]
        )
        if self.settings.openevolve:
            return ScorerError(
                f"{self.folder / self.settings.python} failed to load. It runs in the sandbox: if "
                f"it lacks something there, give --python, --mount, --env or --network.\n{output}"
            )
        return ScorerError(
            f"The evaluator of {self.name} crashed or gave no verdict (exit code "
            f"{outcome.exit_code}). It must score or refuse every submission; `igym tasks check` "
            "tries it. It runs in the sandbox: if it lacks something there, set mounts, writable, "
            f"env, network or interpreter under [evaluator] in task.toml.\n{output}"
        )


def _copy_plan(
    folder: Path, granted: Sequence[Path], hidden: Sequence[Path], settings: EvaluatorTable
) -> tuple[list[Path], list[Path]] | None:
    """What to copy and what to link for a copy of `folder`; None to work in the folder itself.

    Links alone would not do: `find` and `rglob` pass over them, and the score would be wrong.
    """
    if folder in granted:
        return None
    scan = MountScan([str(folder)], list(map(str, hidden)))
    files, links, size = list[Path](), list[Path](), 0
    entries = list(folder.iterdir())
    for entry in entries:  # The list grows as folders are found.
        if entry in granted or scan.hides(str(entry)):
            continue
        bulky = entry.is_dir() and (entry.name in _LINKED or (entry / "pyvenv.cfg").exists())
        if bulky or entry.is_symlink() or not os.access(entry, os.R_OK):
            links.append(entry)
        elif entry.is_dir() and (inside := list(entry.iterdir())):
            entries += inside
        elif entry.is_dir() or entry.is_file():
            more = entry.stat().st_size
            if settings.openevolve and entry.is_file() and size + more > _COPIED_BYTES - MB:
                links.append(entry)  # It has no `writable`, and may need to write in its folder.
            else:
                files.append(entry)
                size += more
        if len(entries) > _COPIED_FILES or size > _COPIED_BYTES:
            return None
    return files, links


def _around(folder: Path, mounts: Sequence[str]) -> Iterator[Path]:
    """What is mounted outside `folder`, which its copy must find by the same relative paths."""
    for mount in (Path(each).resolve() for each in mounts):
        above = [parent for parent in folder.parents if parent.is_relative_to(mount)]
        entries = [entry for parent in above for entry in parent.iterdir()] or [mount]
        yield from (e for e in entries if not (e.is_relative_to(folder) or e in folder.parents))


def _is_reply(output: str) -> bool:
    """Whether it is the runner's reply, which a program in the same process can spoil."""
    try:
        verdict = json.loads(output)["value"]
        return verdict["feasible"] is False or type(verdict["score"]) in (int, float)
    except (ValueError, LookupError, TypeError, RecursionError):
        return False


def _parse(output: str) -> Any:
    last = output.rpartition("\n")[2]
    # An object may be printed over several lines.
    text = output[output.rfind("\n{") + 1 :] if last == "}" else last
    try:
        return json.loads(text) if text.lstrip().startswith("{") else float(text)
    except ValueError:
        return last


def _failed_instances(instances: Any) -> str | None:
    """A line for each instance that an evaluator refused."""
    results = instance_results(instances).items()
    failed = ((name, each["reason"]) for name, each in results if not each["feasible"])
    return "\n".join(f"{name}: {reason or 'It is not valid.'}" for name, reason in failed) or None


def _raise_refusal(verdict: Any) -> None:
    feasible = verdict.get("feasible", True) if isinstance(verdict, dict) else True
    if feasible and feasible != 1:  # Such as "false", or R's [false].
        raise ScorerError(f'"feasible" must be true or false, not {short(feasible)}.')
    if not feasible:
        reason = str(verdict.get("reason") or "The evaluator refused the submission.")
        details = {k: v for k, v in verdict.items() if k not in ("feasible", "reason", "score")}
        raise _Refusal(reason, details=details)
