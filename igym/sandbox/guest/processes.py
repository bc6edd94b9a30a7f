"""Finds and ends the processes of a command, however they have detached themselves.

Each command carries a number, its tag, which every descendant inherits. On Linux the tag is the
hard limit on file locks: the kernel has long ignored that limit, it survives `setsid`, double forks
and `env -i`, and one system call reads it. Elsewhere it is an environment variable.
"""

from __future__ import annotations

import os
import resource
import signal
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from .files import read

RLIMIT_LOCKS = 10
VARIABLE = "IGYM_SANDBOX_TAG"
SPAN = 1 << 24
"""An executor owns this many consecutive tags, and carries the highest itself."""

_PATIENCE = 5.0
_EXITING = 4
_FEW = 50


def mark(tag: int) -> None:
    """Tag this process and its future descendants. A tag can only be lowered."""
    if sys.platform == "linux":
        with suppress(OSError, ValueError):
            resource.setrlimit(RLIMIT_LOCKS, (tag, tag))


def is_marked(tag: int) -> bool:
    return sys.platform == "linux" and resource.getrlimit(RLIMIT_LOCKS)[1] == tag


def ps(*arguments: str) -> list[list[bytes]]:
    import subprocess

    listing = subprocess.run(["ps", *arguments], capture_output=True, check=False).stdout
    return [line.split() for line in listing.splitlines()]


def _pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def newest_pid() -> int:
    """The number of the latest process or thread, or 0 where that cannot be known."""
    return int(read("/proc/loadavg").rpartition(b" ")[2] or 0)


def _tags_by_limit(among: Iterable[int] | None = None) -> dict[int, int]:
    tags = {}
    for pid in _pids() if among is None else among:
        try:
            tags[pid] = resource.prlimit(pid, RLIMIT_LOCKS)[1]
        except OSError:
            continue
    return tags


def _tags_by_variable() -> dict[int, int]:
    if sys.platform == "linux":
        words = {pid: read(f"/proc/{pid}/environ").split(b"\0") for pid in _pids()}
    else:
        words = {int(r[0]): r for r in ps("-xEww", "-o", "pid=,command=") if r and r[0].isdigit()}
    prefix = f"{VARIABLE}=".encode()
    return {
        pid: int(word[len(prefix) :])
        for pid, environment in words.items()
        for word in environment
        if word.startswith(prefix) and word[len(prefix) :].isdigit()
    }


def _status(pid: int) -> list[bytes]:
    """The fields of /proc/PID/stat that follow the process's name."""
    return read(f"/proc/{pid}/stat").rpartition(b") ")[2].split()


def cpu_seconds(pids: list[int]) -> float:
    """The CPU time of these processes, and of the children that they have waited for."""
    if sys.platform == "linux":
        ticks = sum(int(field) for pid in pids for field in _status(pid)[11:15])
        return ticks / os.sysconf("SC_CLK_TCK")
    rows = ps("-S", "-o", "time=", "-p", ",".join(map(str, pids))) if pids else []
    return sum(float(n) * 60.0**i for row in rows for i, n in enumerate(row[0].split(b":")[::-1]))


def reap() -> Iterator[tuple[int, int, int, float]]:
    """Collect the children that have ended: each one's pid, tag, exit code and CPU seconds."""
    with suppress(ChildProcessError):
        while True:
            pid, tag = -1, 0
            if sys.platform == "linux":
                child = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
                if not child:
                    return
                pid = child.si_pid
                with suppress(OSError):
                    tag = resource.prlimit(pid, RLIMIT_LOCKS)[1]
            pid, status, usage = os.wait4(pid, os.WNOHANG)
            if not pid:
                return
            yield pid, tag, os.waitstatus_to_exitcode(status), usage.ru_utime + usage.ru_stime


def _is_running(pid: int) -> bool:
    if sys.platform != "linux":
        return True  # A zombie has no environment, so it is not found in the first place.
    fields = _status(pid)
    if not fields:
        return False
    state, flags, threads = fields[0], int(fields[6]), int(fields[17])
    # A namespace's first process sleeps in its exit until others reap the zombies there.
    return threads > 1 or not (state in b"ZX" or (state in b"SI" and flags & _EXITING))


class ProcessFinder:
    """A way to look processes up by tag: in their limits or else in their environment."""

    def __init__(self, by_limit: bool) -> None:
        self.tags = _tags_by_limit if by_limit else _tags_by_variable

    def members(self, tag: int) -> list[int]:
        return [pid for pid, found in self.tags().items() if found == tag]

    def may_have_started(self, tag: int, before: int, now: int) -> bool:
        """Whether a process with `tag` may have started between two values of `newest_pid`."""
        if not (before and 0 <= now - before < _FEW and self.tags is _tags_by_limit):
            return True
        return tag in _tags_by_limit(range(before + 1, now + 1)).values()

    def end(
        self, tags: range, spare: int = 0, before: Callable[[list[int]], None] | None = None
    ) -> int:
        """Kill all that carry one of `tags`, wait until they are gone, and return how many."""
        ended: set[int] = set()
        deadline = time.monotonic() + _PATIENCE
        pause = 0.0005
        while time.monotonic() < deadline:
            found = [pid for pid, tag in self.tags().items() if tag in tags and pid != spare]
            running = [pid for pid in found if _is_running(pid)]
            # One that died since the scan may have forked first, so look again for those too.
            if not running and ended.issuperset(found):
                break
            if before:
                before(running)
            for pid in running:
                with suppress(OSError):
                    os.kill(pid, signal.SIGKILL)
            ended.update(found)
            if running:
                time.sleep(pause)
                pause = min(pause * 2, 0.05)
        return len(ended)


def end_orphans(first_tag: int) -> None:
    """End an executor that does not answer, and everything that it started."""
    for by_limit in (True, False) if sys.platform == "linux" else (False,):
        ProcessFinder(by_limit).end(range(first_tag, first_tag + SPAN), spare=os.getpid())
