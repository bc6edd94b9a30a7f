"""`ToolContext`: a tool's access to its caller's workspace and sandbox."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from pathlib import Path
from typing import BinaryIO, Literal

from igym.runtime.journal.records import AttemptFields
from igym.runtime.replay.sequencer import Sequencer
from igym.runtime.replay.step import Step
from igym.runtime.tools.program import OutsideProgram
from igym.runtime.tools.program_calls import ProgramCalls, Programs
from igym.runtime.tools.resources import RunSlots
from igym.runtime.workspace.feedback import Submission
from igym.runtime.workspace.submissions import Submissions
from igym.runtime.workspace.workspaces import Scope, Workspace, Workspaces, command_prefix
from igym.sandbox import STRANDED, Outcome

_VERSION_SECONDS = 120


class ToolContext:
    """The caller's workspace and sandbox, for the length of one call.

    What the tool writes is committed with its result. If the driver is killed, an `idempotent`
    tool is entered again and its commands are collected rather than started again.
    """

    _igym_context = "tool"

    def __init__(
        self,
        step: Step,
        workspace: Workspace,
        gpus: list[str] | None,
        *,
        scope: Scope,
        programs: Programs,
        steps: Sequencer,
        slots: RunSlots,
        workspaces: Workspaces,
        submissions: Submissions,
    ) -> None:
        self._step = step
        self._scope = scope
        self._programs = programs
        self._began_before = bool(steps.earlier_start(step) or programs.calls.get(step.id))
        self._steps = steps
        self._slots = slots
        self._workspaces = workspaces
        self._submissions = submissions
        self._workspace = workspace
        self._commands = 0
        self._estimate: AttemptFields | None = None
        self.gpus = gpus
        """The GPUs that this call holds, or `None` if none were assigned. Commands see these."""

    @property
    def folder(self) -> Path:
        """The workspace. For a path that a model chose, use `open`: links can lead anywhere."""
        return self._workspace.paths.cwd

    @property
    def network(self) -> bool:
        """Whether commands may use the network."""
        return self._workspaces.network

    @property
    def cpus(self) -> int:
        """The CPUs that the run reserved, or else all of the machine's."""
        return self._slots.pool.size.cpus

    def open(self, path: str, mode: Literal["rb", "wb", "ab"] = "rb") -> BinaryIO:
        """A regular file of the workspace or, for reading, of the task's data."""
        return self._workspace.files.open(path, mode)

    def list(self, path: str = ".") -> list[tuple[str, int | None]]:
        """A folder's sorted names, each with its size, or `None` for a folder."""
        return self._workspace.files.list(path)

    def exists(self, path: str) -> bool:
        return self._workspace.files.exists(path)

    async def shell(
        self, command: str, *, timeout: float | None = None, output_limit: int = 30_000
    ) -> Outcome:
        """Run a shell command in the sandbox."""
        return await self._execute(self._workspaces.sandbox.shell, command, timeout, output_limit)

    async def python(
        self, code: str, *, timeout: float | None = None, output_limit: int = 30_000
    ) -> Outcome:
        """Run a cell in the workspace's interpreter."""
        return await self._execute(self._workspaces.sandbox.python, code, timeout, output_limit)

    async def program(self, program: OutsideProgram, briefing: str = "") -> Outcome:
        """Run a program in the sandbox, and serve its model calls. `$IGYM_TASK` has the `briefing`.

        The workspace and the program's `HOME` are snapshotted with each call. If the process is
        lost, an `idempotent` tool is entered again on that snapshot, and the program resumes.
        """
        sandbox, paths = self._workspaces.sandbox, self._workspace.paths
        folder = paths.state / "programs" / command_prefix(self._step.id, self._step.fingerprint)
        readable = (*paths.readable, *program.mounts)
        paths = dataclasses.replace(paths, readable=readable, software=tuple(program.software))
        env = {"IGYM_MODEL": self._programs.model_name, **program.env, **self._env}

        def shell(key: str, command: str) -> Callable[..., Awaitable[Outcome]]:
            script, cores = program.script(command, folder, briefing), self._slots.cores
            return partial(sandbox.shell, paths, key, script, env=env, cores=cores, timeout=None)

        version = ""
        if program.version:
            printed = await shell(self._next_key(), program.version)(timeout=_VERSION_SECONDS)
            version = printed.output.strip().rpartition("\n")[2][:100] if printed.ok else ""
        self._programs.note_version(program.name, version)
        calls = ProgramCalls(self._programs, self._step, self._scope)
        again = self._began_before
        while True:
            key = self._next_key()
            command = shell(key, program.resume if again and program.resume else program.run)
            outcome = await calls.serve(command, partial(sandbox.respond, key))
            if not (again := STRANDED in outcome.notes):
                break
        if outcome.ok:
            self._steps.after(self._step, calls.forget_replies)
        return outcome

    async def validate(self) -> Submission:
        """Check the submission as it is now."""
        return await self._submissions.validate(self._workspace.paths.name)

    async def check(self, path: str, instance: str | None = None) -> Submission:
        """Check any file as the submission, or as one instance's answer. It makes no attempt."""
        return await self._submissions.scoring.check(self._workspace.files, path, instance)

    def estimate(self, metric: float, *, lower_is_better: bool | None = None) -> None:
        """Give the agent's own estimate of the submission that stands when this call returns."""
        if math.isfinite(metric):
            self._estimate = {"metric": float(metric), "lower_is_better": lower_is_better}

    @property
    def _env(self) -> Mapping[str, str]:
        return {} if self.gpus is None else {"CUDA_VISIBLE_DEVICES": ",".join(self.gpus)}

    def _next_key(self) -> str:
        """The sandbox's key for the next command, which is released when the call is recorded."""
        self._commands += 1
        key = f"{command_prefix(self._step.id, self._step.fingerprint)}-{self._commands}"
        self._steps.after(self._step, lambda: self._workspaces.sandbox.release(key))
        return key

    async def _execute(
        self, run: Callable[..., Awaitable[Outcome]], text: str, timeout: float | None, limit: int
    ) -> Outcome:
        paths, key, env = self._workspace.paths, self._next_key(), self._env
        outcome = await run(
            paths, key, text, timeout=timeout, env=env, output_limit=limit, cores=self._slots.cores
        )
        if key.partition("-")[0] in self._workspaces.collecting:
            await self._steps.count_downtime(self._step, outcome.seconds)
        return outcome
