"""A user's task: a folder with `task.toml`, `instruction.md`, `visible/` and `hidden/`."""

from __future__ import annotations

import hashlib
import os
import re
import shutil
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import astuple, replace
from functools import cached_property, partial
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING, Any

from igym.errors import UsageError
from igym.tasks.base import Best, Task
from igym.tasks.environment import TaskEnvironment
from igym.tasks.folder import labels
from igym.tasks.folder.labels import Labels
from igym.tasks.folder.manifest import CodeTable, read_manifest
from igym.tasks.guest.files import MB, check_plain, digest, read_bytes, read_text, task_data, walk
from igym.tasks.guest.verdict import Infeasible, Measured
from igym.tasks.leaks import find_leaks
from igym.tasks.methods import Method
from igym.tasks.scoring.scorer import off_loop
from igym.tasks.start import files_of

if TYPE_CHECKING:
    from igym.sandbox import Outcome
    from igym.tasks.folder.evaluator import EvaluatorProgram

_QUOTED = re.compile(rb"""["']((?:\.\.?/)*\w[\w./-]{0,200})["']""")
_LOOKED_UP = re.compile(rb"""(?<=[."'])\w+|(?<=import )(?:\([^()]*\)|.*)""")
_UNCHECKED = Measured(0, reason="This task cannot check its contents, so check them yourself.")


class FolderTask(Task):
    """A task that is read from a folder. docs/own-tasks.md describes it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        if not (self.folder / "task.toml").is_file():
            raise UsageError(
                f"{folder} is not a task: that is a folder with a task.toml. `igym tasks new` "
                "makes one, also from a CSV file."
            )
        self.manifest = about = read_manifest(self.folder / "task.toml")
        self._labels = about.evaluator.table
        self.name, self.title, self.kind = about.name or self.folder.name, about.title, about.kind
        self.metric = about.evaluator.metric or (
            "combined_score" if about.evaluator.openevolve else "score"
        )
        self.lower_is_better = about.direction.startswith("min")
        self.submission = about.submission.removesuffix("/")
        self.submits_folder = about.submission.endswith("/")
        self.max_bytes, self.network = int(about.max_mb * MB), about.network
        self.best = Best(**dict(about.best)) if about.best else None
        self.baseline, self.methods = about.baseline, [Method(**dict(m)) for m in about.methods]
        self.needs_data = self.visible_data.is_dir()
        self.shows_score = not self._secrets() if about.show_score is None else about.show_score
        self.inside_evaluator = bool(about.evaluator.openevolve)
        self.noisy = (
            bool(about.code or self.inside_evaluator) if about.noisy is None else about.noisy
        )
        needs = about.environment
        self.run_environment = TaskEnvironment(
            needs.requirements, needs.image, needs.cpus, needs.gpus, self.folder
        )
        self._checked = False
        self._elsewhere: list[Path] = []
        """Where the links among the evaluator's files and data lead, out of the folder."""

    @property
    def spec(self) -> str:
        return str(self.folder)

    @property
    def root(self) -> Path:
        return self.folder

    @property
    def prepared(self) -> bool:
        return self._checked

    @cached_property
    def start_files(self) -> Mapping[str, Path]:
        folder = self.folder / "start"
        return files_of(folder.resolve()) if folder.is_dir() else {}

    @cached_property
    def entry_points(self) -> frozenset[str]:
        return looked_up(self._evaluator_files() if self.inside_evaluator else [])

    @property
    def has_hidden_data(self) -> bool:
        return bool(self._secrets())

    @property
    def hidden(self) -> tuple[Path, ...]:
        own = [self.hidden_data, self.folder / "task.toml", self.folder / "solutions"]
        own += [*self._secrets(), *self._solutions(), *self._evaluator_files()]
        paths = (path.resolve() for path in own if path.exists())
        kept = (path for path in paths if not path.is_relative_to(self.visible_data))
        return tuple(dict.fromkeys([*super().hidden, *kept]))

    @property
    def version(self) -> str:
        about, evaluator = self.manifest, self.manifest.evaluator
        # Stored scores are kept by this digest, so what it is made of must never change.
        how: list[object] = [evaluator.python]
        if self._labels or evaluator.command:
            how = (
                [*astuple(self._labels)]
                if self._labels
                else [evaluator.command, evaluator.validator]
            )
        if code := about.code:
            how += [code.command, code.output, code.entry, code.input, code.trial_input]
            how += [code.repeats] * (code.repeats > 1)
        if evaluator.openevolve:
            how += [evaluator.thresholds, evaluator.features]
        how += self.run_environment.identity
        how = [value for value in how if value is not None]
        code_files = self._evaluator_files()
        apart = ["visible", "hidden", "start", "task.toml", *evaluator.writable]
        known = [*self._secrets(), *(self.folder / name for name in apart)]
        files = digest([self.visible_data, *self._secrets(), *with_data(code_files, known)])
        text = repr((how, self.lower_is_better, about.submission, self.best_known, files))
        return hashlib.sha256(text.encode()).hexdigest()[:12]

    def instruction(self) -> str:
        with task_data():
            text = read_text(self.folder / "instruction.md").replace("\r\n", "\n").strip()
        where = self.manifest.submission
        notes = ["The task's files are in `data/`, which is read-only."] * self.needs_data
        code = self.manifest.code
        if others := sorted({Path(name).parts[0] for name in self.start_files} - {self.submission}):
            notes.append(f"You have these to start from: {', '.join(f'`{n}`' for n in others)}.")
        if self.starting_program:
            notes.append(self.editing_rules())
        else:
            notes.append(f"Write your {'program' if code else 'answer'} to `{where}`.")
        if code:
            notes.append(
                f"It is run in a fresh folder as `{code.command}`, has {code.timeout:g} s, and "
                f"must write `{code.output}`."
            )
        notes.append(f"A {'lower' if self.lower_is_better else 'higher'} score is better.")
        return f"{text}\n\n{' '.join(notes)}"

    def prepare(self, source: Path | None = None, progress: object = None) -> None:
        """Checks that the folder is whole and that nothing hidden is plainly visible."""
        if source is not None:
            raise UsageError(f"{self.folder} holds its own data. Leave out --from.")
        if self._checked:
            return
        for name in self._needed():
            if not (self.folder / name).exists():
                raise UsageError(f"{self.folder / name} is missing. Add it, or amend task.toml.")
        if taken := {Path(name).parts[0] for name in self.start_files} & {"data", "scratch"}:
            raise UsageError(f"A workspace has its own {min(taken)}/. Rename the one in start/.")
        if self.inside_evaluator and self._secrets():
            raise UsageError(
                f"The evaluator of {self.name} runs the submission, which could then read hidden/. "
                "Use a [code] table and evaluator.python in place of evaluator.openevolve."
            )
        if leaks := self.leaks(thorough=False):
            raise UsageError(
                f"{self.name} would give its hidden files away: {'; '.join(leaks[:5])}. "
                "Keep each file in one part only."
            )
        own = [self.visible_data, *self._evaluator_files(), *self._secrets()]
        own += (file for secret in self._secrets() for file in walk(secret) if file.is_symlink())
        targets = {path.resolve() for path in own if path.exists()}
        targets = {path for path in targets if not path.is_relative_to(self.folder)}
        # Each is mounted, and a data set can be thousands of links into one folder.
        self._elsewhere = [*(targets if len(targets) < 100 else {path.parent for path in targets})]
        self._checked = True

    def leaks(self, *, thorough: bool) -> list[str]:
        """Each way in which the agent, or its program, could read what is hidden."""
        code = self.manifest.code
        inputs = [self.folder / code.input] if code and code.input else []
        shown = [self.folder / "visible", self.folder / "instruction.md", *inputs]
        shown += filter(Path.is_dir, [self.folder / "start"])
        if code and code.trial_input:
            shown.append(self.folder / code.trial_input)
        secrets = self._secrets() + (self._solutions() if thorough else [])
        unlabelled = [path for path in inputs if path.resolve() != self.hidden_data]
        private = [p.resolve() for p in inputs if not p.resolve().is_relative_to(self.visible_data)]
        leaks = find_leaks(self.folder, shown, secrets, unlabelled, thorough=thorough)
        for path in walk(self.folder / "visible") if inputs else ():
            if path.is_symlink() and any(path.resolve().is_relative_to(p) for p in private):
                leaks.append(f"{path.relative_to(self.folder)} is a link to the hidden input")
        if (evaluator := self._labels) and any(
            (self.folder / evaluator.labels).resolve().is_relative_to(p.resolve()) for p in shown
        ):
            leaks.append(f"the labels, {evaluator.labels}, are in a part that is shown")
        return list(dict.fromkeys(leaks))

    def example(self, path: Path) -> None:
        if self.manifest.example is None:
            if not self.starting_program:
                raise NotImplementedError
            return self.copy_start(path)
        source = self.folder / self.manifest.example
        (shutil.copytree if source.is_dir() else shutil.copyfile)(source, path)

    async def evaluate(self, path: Path) -> float | Measured:
        if (code := self.manifest.code) is None:
            return await self._evaluate(path, {})
        async with AsyncExitStack() as stack:
            runs = [
                await stack.enter_async_context(self._run(code, path, code.input))
                for _ in range(code.repeats)
            ]
            times = {
                "seconds": median(outcome.seconds for _, outcome in runs),
                "cpu_seconds": median(outcome.cpu_seconds for _, outcome in runs),
            }
            # A program must not gain by being right in only some of its runs.
            outputs = {digest([out]) if runs[1:] else "": out for out, _ in runs}
            results = [await self._evaluate(output, times) for output in outputs.values()]
        worst = (max if self.lower_is_better else min)(results, key=lambda each: each.score)
        return Measured(worst.score, times | worst.details, worst.reason) if runs[1:] else worst

    async def _evaluate(self, answer: Path, times: Mapping[str, float]) -> Measured:
        if self._labels:
            return Measured(await self._compare(labels.evaluate, self._labels, answer))
        return await replace(self._program(), times=times).evaluate(answer)

    async def validate(self, path: Path) -> Measured | None:
        code = self.manifest.code
        if code and code.input:
            self._check_entry(code, path)
            if not code.trial_input:
                return _UNCHECKED
            async with self._run(code, path, code.trial_input):
                return None  # The validator is for the real input, so a finished run must do.
        async with AsyncExitStack() as stack:
            answer, times = path, {}
            if code:
                answer, outcome = await stack.enter_async_context(self._run(code, path, None))
                times = {"seconds": outcome.seconds, "cpu_seconds": outcome.cpu_seconds}
            if self._labels:
                await self._compare(labels.validate, self._labels, answer)
                return None
            program = replace(self._program(), times=times)
            if not await program.validate(answer, [] if self.shows_score else self._secrets()):
                if not (self.shows_score or self.inside_evaluator):
                    return _UNCHECKED
                await program.evaluate(answer)
        return None

    async def _compare(self, function: Callable[..., Any], spec: Labels, answer: Path) -> Any:
        heavy = answer.stat().st_size + (self.folder / spec.labels).stat().st_size > MB
        return await off_loop(partial(function, self.folder, spec, answer), heavy=heavy)

    def _program(self) -> EvaluatorProgram:
        from igym.tasks.folder.evaluator import EvaluatorProgram
        from igym.tasks.scoring.confined import sandbox_for

        settings, sandbox, secrets = self.manifest.evaluator, sandbox_for(self), self._secrets()
        let_out = settings.sandbox == "none" and sandbox.kind != "none"
        guarded = bool(secrets) or let_out
        # A submission that the evaluator may run must not find the known solutions there.
        solutions = [] if guarded else [self.folder / "solutions", *self._solutions()]
        hidden = [*super().hidden, *filter(Path.exists, solutions)]
        return EvaluatorProgram(
            self.name, self.folder, settings, sandbox, self._elsewhere, hidden, guarded
        )

    @asynccontextmanager
    async def _run(
        self, code: CodeTable, path: Path, inputs: str | None
    ) -> AsyncIterator[tuple[Path, Outcome]]:
        """Runs the submission, and yields what it wrote and how it ran."""
        from igym.tasks.scoring.confined import run_submission

        self._check_entry(code, path)
        async with run_submission(
            self,
            code.command,
            files={self.submission: path},
            inputs=self.folder / inputs if inputs else None,
            timeout=code.timeout,
            quote_output=inputs is None or inputs != code.input,
        ) as (work, outcome):
            output = work / code.output
            try:
                check_plain(output, self.max_bytes)
            except Infeasible as error:
                raise Infeasible(f"After the program ran, {error.reason}") from None
            yield output, outcome

    def _check_entry(self, code: CodeTable, path: Path) -> None:
        entry, name = (path / code.entry, code.entry) if code.entry else (path, self.submission)
        if code.entry and not entry.is_file():
            raise Infeasible(f"{self.submission}/ must hold the entry point {name}.")
        if entry.is_file() and not entry.stat().st_size:
            raise Infeasible(f"{name} is empty.")

    def _needed(self) -> list[str]:
        about, names = self.manifest, ["instruction.md"]
        if self._labels:
            names.append(self._labels.labels)
            if about.code is None or about.code.input is None:
                names.append(self._labels.ids)
        elif about.evaluator.command is None:
            names.append(about.evaluator.python)
        if about.code:
            names += filter(None, [about.code.input, about.code.trial_input])
        return names

    def _secrets(self) -> list[Path]:
        """The hidden data, if there is any."""
        hidden, about = self.folder / "hidden", self.manifest
        filled = hidden.exists() and any(not f.name.startswith(".") for f in walk(hidden))
        paths = [hidden] if filled else []
        named = [self._labels.labels] if self._labels else []
        named += [about.code.input] if about.code and about.code.input else []
        for path in map(self.folder.joinpath, named):
            if not path.resolve().is_relative_to(self.visible_data):
                paths.append(path)
        return paths

    def _solutions(self) -> list[Path]:
        paths = (self.folder / s.path for s in self.manifest.solutions if s.score is not None)
        return [path for path in paths if not path.resolve().is_relative_to(self.visible_data)]

    @property
    def unit(self) -> str | None:
        """Tasks whose evaluators have the same code score in the same unit."""
        if not (files := self._evaluator_files()):
            return super().unit
        text = repr((self.manifest.evaluator.command, digest(files)))
        return hashlib.sha256(text.encode()).hexdigest()[:12]

    def _evaluator_files(self) -> list[Path]:
        """The files that the evaluator's settings name, and the modules beside them they import."""
        evaluator = self.manifest.evaluator
        words = [] if self._labels else [evaluator.python]
        if evaluator.command is not None:
            words = re.findall(r"[\w./-]+", f"{evaluator.command} {evaluator.validator or ''}")
        named = (self.folder / word for word in words if word[0] != "/" and len(word) < 200)
        return with_imports([path for path in named if path.is_file()])


def with_data(files: list[Path], known: Sequence[Path]) -> list[Path]:
    """`files`, and the files near them that they name in quotes, but for those under `known`."""
    found = dict.fromkeys(files)
    for file in (file for file in files if file.stat().st_size < MB):
        names = dict.fromkeys(map(os.fsdecode, _QUOTED.findall(read_bytes(file))))
        folders = [file.parent, *filter(os.path.isdir, map(file.parent.joinpath, names))]
        paths = (Path(os.path.normpath(folder / name)) for folder in folders for name in names)
        named = filter(os.path.isfile, paths)
        found |= {path: None for path in named if not any(map(path.is_relative_to, known))}
    return [*files, *(path for path in found if path not in files)]


def looked_up(files: Sequence[Path]) -> frozenset[str]:
    """The names that Python files may take from a module: attributes, imports and quoted words."""
    found = (text for file in files for text in _LOOKED_UP.findall(read_bytes(file)))
    return frozenset(name.decode() for text in found for name in re.findall(rb"\w+", text))


def with_imports(files: list[Path]) -> list[Path]:
    """`files`, and the modules beside them that they import."""
    for file in files:  # The list grows as imports are found.
        if file.suffix == ".py":
            for name in re.findall(rb"(?m)^\s*(?:from|import)\s+(\w+)", read_bytes(file)):
                module = file.parent / name.decode()
                found = [module.with_suffix(".py"), *sorted(module.glob("**/*.py"))]
                files += (path for path in found if path.is_file() and path not in files)
    return files
