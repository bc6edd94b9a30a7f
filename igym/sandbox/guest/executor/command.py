"""Shell commands."""

from __future__ import annotations

import os
import signal

from .jail import Jail
from .jobs import SHELL, ExecutorJob, describe_exit, ended_note, shell_status
from .limits import size

_LONGEST_ARGUMENT = 100_000


class ShellCommand:
    """One shell command, from its start to its job's result."""

    def __init__(self, jail: Jail, job: ExecutorJob) -> None:
        self._job, self._trees = job, jail.trees
        script = job.text.encode(errors="replace")
        if b"\0" in script:
            job.notes.append("Nothing was run: a command cannot contain a NUL character.")
            job.finish(2)
            return
        extra = []
        if len(script) > _LONGEST_ARGUMENT:
            path = os.path.join(jail.settings["scratch"], "script")
            with open(path, "wb") as file:
                file.write(script)
            extra.append(os.open(path, os.O_RDONLY))
            os.unlink(path)
            script = b'eval "$(cat <&3)" 3<&-'
        argv = [SHELL, "-c", os.fsdecode(script), os.path.basename(SHELL)]
        try:
            self._tree = jail.start(argv, job, extra, self._exited, self._exceeded)
        finally:
            for fd in extra:
                os.close(fd)
        job.abort = self._abort
        if job.timeout is not None:
            self._trees.loop.after(job.timeout, self._time_out)

    def _end(self) -> int:
        self._trees.loop.cancel(self._time_out)
        ended = self._tree.end()
        self._job.cpu_seconds = self._tree.take_cpu_seconds()
        return ended

    def _abort(self) -> None:
        self._end()

    def _exited(self, code: int) -> None:
        notes, disk = self._job.notes, self._trees.limits.disk
        notes += ended_note(self._end(), "the command left running")
        if disk and (shell_status(code) == 128 + signal.SIGXFSZ or self._tree.meter.excess([])):
            notes.append(f"The command reached the disk limit of {size(disk)}.")
        elif code < 0:
            notes.append(f"The command {describe_exit(code)}.")
        self._job.finish(shell_status(code), unprompted=True)

    def _time_out(self) -> None:
        self._end()
        self._job.timed_out = True
        self._job.finish(None)

    def _exceeded(self, reason: str) -> None:
        self._end()
        self._job.notes.append(f"The command was killed because {reason}.")
        self._job.finish(shell_status(-signal.SIGKILL))
