"""Process trees: their output, their CPU time, their limits and their end."""

from __future__ import annotations

import os
import signal
from collections.abc import Callable, Iterable
from contextlib import suppress

from .. import processes
from ..loop import EventLoop, Message
from .limits import CommandLimits, UsageMeter, pin
from .output import OutputBuffer

_LARGEST_PIPE, _READ = 1 << 20, 1 << 16


class ProcessTrees:
    """All the process trees of one executor."""

    def __init__(self, settings: Message, loop: EventLoop) -> None:
        self.loop = loop
        self.limits = CommandLimits(settings["memory"], settings["processes"], settings["disk"])
        self.by_tag: dict[int, ProcessTree] = {}
        self.cpu_seconds = 0.0
        """Of all trees so far, ended or not."""
        self._first: int = settings["tag"]
        self._serial = 0
        own_tag = self._first + processes.SPAN - 1
        processes.mark(own_tag)
        self.finder = processes.ProcessFinder(by_limit=processes.is_marked(own_tag))

    def next_tag(self) -> int:
        self._serial += 1
        return self._first + self._serial % (processes.SPAN - 1)

    def reap(self) -> None:
        """Collect the executor's dead children: the roots of trees, and orphans."""
        self.note_ended(processes.reap())

    def note_ended(self, ended: Iterable[tuple[int, int, int, float]]) -> None:
        """Take account of processes that have been reaped, here or by a warm interpreter."""
        exited = []
        roots = {tree.pid: tree for tree in self.by_tag.values()}
        for pid, tag, code, seconds in ended:
            if root := roots.get(pid):
                root.alive, tag = False, root.tag
                exited.append((root, code))
            self.charge(tag, seconds)
        for root, code in exited:
            if root.tag in self.by_tag:
                root.on_exit(code)

    def charge(self, tag: int, seconds: float) -> None:
        """Count the CPU time of a process that nothing in its tree waited for."""
        if tag in self.by_tag:
            self.by_tag[tag].reaped_seconds += seconds

    def enforce_limits(self) -> None:
        members: dict[int, list[int]] = {tag: [] for tag in self.by_tag}
        for pid, tag in self.finder.tags().items() if members else ():
            members.get(tag, []).append(pid)
        for tag, tree in list(self.by_tag.items()):
            tree.measure_cpu(members[tag])
            if tree.cores:
                pin(members[tag], tree.cores)
            if reason := tree.meter.excess(members[tag]):
                tree.on_excess(reason)

    def end_all(self) -> None:
        self.finder.end(range(self._first, self._first + processes.SPAN), spare=os.getpid())
        self.reap()


class ProcessTree:
    """A process and all its descendants.

    `spawn` starts the first, given its tag and the descriptor for its output. `folders` are those
    that the tree can fill. `before_kill` is told which processes are about to be killed, and
    `report_orphans` is asked to charge those that were reaped elsewhere.
    """

    on_exit: Callable[[int], None]
    """Is given the first process's exit code."""
    on_excess: Callable[[str], None]
    """Is told which limit was passed."""

    def __init__(
        self,
        trees: ProcessTrees,
        spawn: Callable[[int, int], int],
        folders: list[str],
        before_kill: Callable[[list[int]], None],
        report_orphans: Callable[[], None],
    ) -> None:
        self._trees, self.meter = trees, UsageMeter(trees.limits, folders)
        self._before_kill, self._report_orphans = before_kill, report_orphans
        self.tag = trees.next_tag()
        self.cores: set[int] = set()
        self.alive = True
        """Whether the first process has yet to be reaped."""
        self.reaped_seconds = self._cpu_seconds = self._taken_seconds = 0.0
        self._newest = 0
        self._likely: list[int] = []
        self._pipe, sink = os.pipe()
        try:
            self.pid = spawn(self.tag, sink)
        except OSError:
            os.close(self._pipe)
            raise
        finally:
            os.close(sink)
        os.set_blocking(self._pipe, False)
        trees.loop.watch(self._pipe, self.drain)
        trees.by_tag[self.tag] = self

    def serve(self, output: OutputBuffer) -> None:
        """Collect into `output`, and count disk use, from now on."""
        self.output = output
        self.meter.start()

    def drain(self) -> None:
        """Take all that has been written so far, but do not chase a writer that never stops."""
        for _ in range(_LARGEST_PIPE // _READ + 1):
            try:
                data = os.read(self._pipe, _READ)
            except BlockingIOError:
                return
            if not data:
                return self._trees.loop.unwatch(self._pipe)
            self.output.feed(data)
            if len(data) < _READ:
                return

    def members(self) -> list[int]:
        return self._trees.finder.members(self.tag)

    def likely_members(self) -> list[int]:
        """`members`, and perhaps dead ones: it looks again only if one may have started."""
        before, self._newest = self._newest, processes.newest_pid()
        if self._trees.finder.may_have_started(self.tag, before, self._newest):
            self._likely = self.members()
        return self._likely

    def move(self, cores: set[int]) -> None:
        """Run on `cores` from now on; with none, on any of the executor's."""
        if cores != self.cores:
            pin(self.members(), cores, widen=True)
        self.cores = cores

    def measure_cpu(self, members: list[int]) -> None:
        self._report_orphans()
        total = max(self._cpu_seconds, self.reaped_seconds + processes.cpu_seconds(members))
        self._trees.cpu_seconds += total - self._cpu_seconds
        self._cpu_seconds = total

    def take_cpu_seconds(self) -> float:
        """The CPU time that has been measured since this was last called."""
        seconds, self._taken_seconds = self._cpu_seconds - self._taken_seconds, self._cpu_seconds
        return seconds

    def end_descendants(self) -> int:
        return self._trees.finder.end(range(self.tag, self.tag + 1), self.pid, self._before_kill)

    def _kill_group(self) -> None:
        with suppress(OSError):
            os.killpg(self.pid, signal.SIGKILL)

    def end(self) -> int:
        """Kill whatever is left, take the last output, and return how many processes that was."""
        trees, members, count = self._trees, self.members(), 0
        self.measure_cpu(members)
        if self.alive:
            self._before_kill(members)
            self._kill_group()
        if members:
            count = trees.finder.end(range(self.tag, self.tag + 1), before=self._before_kill)
        self._kill_group()  # Where tags are environment variables, some may have shed theirs.
        if self.alive:
            # A zombie would keep its jail's namespaces from closing.
            with suppress(ChildProcessError):
                os.waitpid(self.pid, os.WNOHANG)
        self.drain()
        trees.loop.unwatch(self._pipe)
        os.close(self._pipe)
        del trees.by_tag[self.tag]
        return count
