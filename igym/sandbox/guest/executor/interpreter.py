"""The executor's side of a workspace's persistent interpreter; `kernel` is the other side."""

from __future__ import annotations

import os
import signal
import socket
import sys
import time
from collections import deque
from contextlib import suppress
from functools import cache
from importlib.machinery import SourceFileLoader

from ..cells.figures import LARGEST_FIGURE, MOST_FIGURES
from ..loop import Channel, Message
from .jail import PACKAGE, Jail
from .jobs import ExecutorJob, describe_exit, ended_note, shell_status
from .output import OutputBuffer
from .tree import ProcessTree

_INTERRUPTS, _INTERRUPT_INTERVAL = 4, 0.5
_STATE_SECONDS = 600.0
"""How long loading or saving variables may take."""
_BETWEEN_CELLS = 10_000
_DATA_CHANGED = "The interpreter was restarted because files changed in the data or the mounts."
_RESTORED = "The next cell starts with the variables saved after the last completed cell."


@cache
def _compile(cloudpickle: str) -> None:
    """Cache the kernel's bytecode, which it cannot do itself from inside the sandbox."""
    for folder in (PACKAGE, f"{PACKAGE}/cells", f"{PACKAGE}/variables", cloudpickle):
        with suppress(OSError):
            for name in os.listdir(folder) if os.access(folder, os.W_OK) else []:
                if name.endswith(".py"):
                    SourceFileLoader(name, os.path.join(folder, name)).get_code(name)


class Interpreter:
    """A queue of one workspace's cells, which starts a kernel for them whenever there is none."""

    def __init__(self, jail: Jail) -> None:
        self._jail, self._loop = jail, jail.trees.loop
        self._queue: deque[ExecutorJob] = deque()
        self._job: ExecutorJob | None = None
        self._tree: ProcessTree | None = None
        self._channel: Channel | None = None
        self._env: dict[str, str] = {}
        self._readable: dict[tuple[int, int], str] = {}
        """The rights that the kernel started with."""
        self._awaited = ""
        """The kernel's next message: "loaded", "ran" or "saved"."""
        self._exit_code = 0
        self._interrupts = 0
        self._load = True
        self._idle_since = 0
        self._notes: list[str] = []
        """What happened between cells, for the next one to report."""

    @property
    def alive(self) -> bool:
        return self._tree is not None

    def writing(self, pids: list[int]) -> set[str]:
        """The files that these processes are writing, but for those that a cell left open."""
        writers, kernel = self._jail.writers, [self._tree.pid] if self._tree else []
        since = 0 if self._job else self._idle_since
        own = {path for path in writers.open_in(kernel) if writers.changed_since(path, since)}
        return own | writers.open_in([pid for pid in pids if pid not in kernel])

    def submit(self, job: ExecutorJob) -> None:
        job.abort = lambda: self._abort(job)
        self._queue.append(job)
        self._advance()

    def stop(self) -> None:
        for timer in (self._interrupt, self._overdue, self._unreachable, self._advance):
            self._loop.cancel(timer)
        if self._tree and self._channel:
            self._channel.close()
            self._tree.end()
            if self._job:
                self._job.cpu_seconds += self._tree.take_cpu_seconds()
        self._tree = self._channel = None

    def _abort(self, job: ExecutorJob) -> None:
        if job is not self._job:
            return self._queue.remove(job)
        self.stop()
        self._job = None
        self._notes.append("The interpreter was restarted because a cell was cancelled.")
        self._loop.after(0, self._advance)

    def _advance(self) -> None:
        if self._job or not self._queue:
            return
        job = self._job = self._queue.popleft()
        job.notes += self._notes
        self._notes = []
        if self._tree and job.env != self._env:
            self.stop()
            job.notes.append("The interpreter was restarted because its environment changed.")
        if self._tree and self._outdated(job):
            self.stop()
            job.notes.append(_DATA_CHANGED)
        if self._tree:
            if between := self._tree.output.text():
                job.output.feed(between.encode())
            self._tree.serve(job.output)
            self._tree.move(job.cores)
            return self._run(job)
        try:
            self._start(job)
        except OSError as error:
            self._fail(job, str(error))

    def _outdated(self, job: ExecutorJob) -> bool:
        """Whether the kernel can read what is private now, or cannot read what `job` needs.

        Its rights cannot change, and a restart can be costly, so other new files are left unread.
        """
        isolation = self._jail.isolation
        if not isolation or isolation.readable is self._readable:
            return False
        new = [path for inode, path in isolation.readable.items() if inode not in self._readable]
        refused = bool(new) and "Permission denied" in job.output.text()
        named = any(os.path.basename(path) in job.text for path in new if ".git/" not in path)
        return refused or named or isolation.exposed_by(self._readable)

    def _start(self, job: ExecutorJob) -> None:
        cloudpickle = self._jail.settings["cloudpickle"]
        _compile(cloudpickle)
        boot, state = os.path.join(PACKAGE, "boot.py"), self._jail.workspace["state"]
        argv = [sys.executable, boot, "kernel", cloudpickle, state]
        ours, theirs = socket.socketpair()
        with ours, theirs:
            self._tree = self._jail.start(
                argv, job, [theirs.fileno()], self._exited, self._exceeded
            )
            fds = os.dup(ours.fileno()), os.dup(ours.fileno())
        self._channel = Channel(
            self._loop, *fds, self._heard, self._hung_up, limit=2 * LARGEST_FIGURE
        )
        self._env = job.env
        self._readable = self._jail.isolation.readable if self._jail.isolation else {}
        self._awaited = "started"
        self._loop.after(_STATE_SECONDS, self._overdue)
        self._channel.send({"load": self._load})

    def _run(self, job: ExecutorJob) -> None:
        assert self._channel
        self._awaited, self._interrupts = "ran", 0
        self._loop.cancel(self._overdue)
        if job.timeout is not None:
            self._loop.after(job.timeout, self._interrupt)
        self._channel.send({"code": job.text})

    def _heard(self, _: Channel, message: Message) -> None:
        # Cells can write to the channel too, so nothing about a message is taken for granted.
        job, tree, value = self._job, self._tree, message.get(self._awaited)
        if job and isinstance(figure := message.get("figure"), str):
            job.images = [*job.images, figure][:MOST_FIGURES]
        if not job or not tree or value is None:
            return
        if self._awaited == "started":
            self._awaited = "loaded"
        elif self._awaited == "ran":
            self._exit_code = value if isinstance(value, int) else 1
            self._awaited = "saved"
            tree.meter.disk = None  # Saved variables are not the cell's own writing.
            self._loop.cancel(self._interrupt)
            self._loop.after(_STATE_SECONDS, self._overdue)
            if job.timed_out:
                tree.end_descendants()
                job.notes.append("The cell was interrupted; variables are as it left them.")
        elif isinstance(value, list):
            job.notes += map(str, value)
            if self._awaited == "loaded":
                self._load = True
                return self._run(job)
            self._loop.cancel(self._overdue)
            tree.drain()
            tree.serve(OutputBuffer(_BETWEEN_CELLS))
            tree.measure_cpu(tree.likely_members())
            job.cpu_seconds += tree.take_cpu_seconds()
            if self._outdated(job):
                self.stop()
                job.notes.append(f"{_DATA_CHANGED} The next cell can read the new ones.")
            self._finish(job, self._exit_code)

    def _interrupt(self) -> None:
        assert self._job and self._tree
        self._job.timed_out = True
        if self._interrupts == _INTERRUPTS:
            return self._lose("was killed because the cell ignored interruption", -signal.SIGKILL)
        self._interrupts += 1
        self._jail.writers.interrupting(self._tree.pid)
        with suppress(OSError):
            os.kill(self._tree.pid, signal.SIGINT)
        self._job.notes += ended_note(self._tree.end_descendants(), "the interpreter had started")
        self._loop.after(_INTERRUPT_INTERVAL, self._interrupt)

    def _overdue(self) -> None:
        self._lose(f"was killed after {_STATE_SECONDS:g} s", -signal.SIGKILL)

    def _hung_up(self, _: Channel) -> None:
        # Usually it is exiting, and the exit code will say more.
        self._loop.after(1.0, self._unreachable)

    def _unreachable(self) -> None:
        self._lose("was killed because it stopped answering", -signal.SIGKILL)

    def _exited(self, code: int) -> None:
        self._lose(describe_exit(code), code, unprompted=True)

    def _exceeded(self, reason: str) -> None:
        self._lose(f"was killed because {reason}", -signal.SIGKILL)

    def _lose(self, how: str, code: int, *, unprompted: bool = False) -> None:
        self.stop()
        job = self._job
        if not job:
            self._notes.append(f"The interpreter was restarted: between cells it {how}.")
        elif self._awaited == "started" or (self._awaited == "loaded" and not self._load):
            self._fail(job, f"the interpreter {how} as it started: {job.output.text()}")
        elif self._awaited == "loaded":
            # Otherwise a value that crashes whoever loads it would block every later cell.
            self._load, self._job = False, None
            job.notes.append(f"The interpreter {how} while loading saved variables. All are lost.")
            self._queue.appendleft(job)
            self._advance()
        else:
            during = " while saving this cell's variables" if self._awaited == "saved" else ""
            job.notes.append(f"The interpreter {how}{during}, and will be restarted. {_RESTORED}")
            self._finish(job, shell_status(code) or 1, unprompted=unprompted)

    def _finish(self, job: ExecutorJob, exit_code: int, *, unprompted: bool = False) -> None:
        self._job, self._idle_since = None, time.time_ns()
        job.finish(exit_code, unprompted=unprompted)
        self._advance()

    def _fail(self, job: ExecutorJob, reason: str) -> None:
        self._job = None
        job.settle({"error": reason})
        self._advance()
