"""The limits on a command's cores, memory, disk and processes."""

from __future__ import annotations

import os
import resource
import sys
import time
from contextlib import suppress

from ..files import identity, read
from ..processes import mark, ps

_PAGE = os.sysconf("SC_PAGE_SIZE")
_THREAD_COUNTS = (
    *("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"),
    *("NUMEXPR_NUM_THREADS", "NUMBA_NUM_THREADS"),
)


def size(count: float) -> str:
    return f"{count / 2**30:.1f} GiB" if count >= 2**30 else f"{count / 2**20:.3g} MiB"


def default_memory() -> int:
    """Three quarters of what the machine, or the tightest control group, has."""
    totals = [os.sysconf("SC_PHYS_PAGES") * _PAGE]
    for line in os.fsdecode(read("/proc/self/cgroup")).splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers not in ("", "memory"):
            continue
        name = "memory.limit_in_bytes" if controllers else "memory.max"
        parts = group.split("/")
        for depth in range(len(parts)):
            folder = "/".join(parts[: depth + 1])
            value = read(f"/sys/fs/cgroup/{controllers}{folder}/{name}").strip()
            if value.isdigit():
                totals.append(int(value))
    return min(totals) * 3 // 4


def default_processes() -> int:
    return max(1024, 8 * (os.cpu_count() or 1))


def thread_counts(environment: dict[str, str], cores: set[int]) -> dict[str, str]:
    """Variables that give numerical libraries a thread a core, unless the user asked for fewer."""
    counts = {}
    for name in _THREAD_COUNTS if cores else ():
        asked = environment.get(name) or environment.get("OMP_NUM_THREADS", "")
        counts[name] = asked if asked.isdecimal() and int(asked) < len(cores) else str(len(cores))
    return counts


def pin(pids: list[int], cores: set[int], *, widen: bool = False) -> None:
    """Keep each thread of `pids` on `cores`. One that chose some of them stays, unless `widen`."""
    if sys.platform != "linux":
        return
    cores = cores or os.sched_getaffinity(0)
    for pid in pids:
        with suppress(OSError):
            for thread in map(int, os.listdir(f"/proc/{pid}/task")):
                if widen or not os.sched_getaffinity(thread) <= cores:
                    os.sched_setaffinity(thread, cores)


def _resident(pids: list[int]) -> int:
    if sys.platform != "linux":
        return 1024 * sum(int(row[0]) for row in ps("-o", "rss=", "-p", ",".join(map(str, pids))))
    return _PAGE * sum(int((read(f"/proc/{pid}/statm") or b"0 0").split()[1]) for pid in pids)


def _own_share(pid: int) -> int:
    """Memory with pages that forked workers share counted once, and mapped files left out."""
    rows = [line.split() for line in read(f"/proc/{pid}/smaps_rollup").splitlines()]
    kibibytes = [int(row[1]) for row in rows if row[0] in (b"Pss_Anon:", b"Pss_Shmem:")]
    return 1024 * sum(kibibytes) if kibibytes else _resident([pid])


def _free(folder: str) -> int:
    try:
        status = os.statvfs(folder)
    except OSError:
        return 0
    return status.f_bavail * status.f_frsize


def _written_since(folder: str, moment: float) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                status = os.lstat(os.path.join(parent, name))
                total += status.st_blocks * 512 if status.st_ctime >= moment else 0
    return total


class CommandLimits:
    """What one command may use. `disk=None` means half of what is free when it starts."""

    def __init__(self, memory: int | None, processes: int | None, disk: int | None) -> None:
        self.memory = memory or default_memory()
        self.processes = processes or default_processes()
        self.disk = disk


def restrain(tag: int, cores: set[int], disk: int | None, processes: int) -> None:
    """Make the calling process the first of a command, held back between two measurements."""
    os.setsid()
    mark(tag)
    if cores:
        pin([os.getpid()], cores, widen=True)
    limits = {resource.RLIMIT_CORE: 0}
    if disk:
        limits[resource.RLIMIT_FSIZE] = disk
    # This one counts every thread of the user's, so it comes on top of those that exist.
    threads = read("/proc/loadavg").rpartition(b"/")[2].split()
    if threads:
        limits[resource.RLIMIT_NPROC] = int(threads[0]) + 16 * max(processes, 1024)
    for limit, value in limits.items():
        soft = resource.getrlimit(limit)[0]
        if soft == resource.RLIM_INFINITY or value < soft:
            with suppress(OSError, ValueError):
                resource.setrlimit(limit, (value, value))
    with suppress(OSError), open("/proc/self/oom_score_adj", "wb", buffering=0) as file:
        file.write(b"1000")


class UsageMeter:
    """One command's use, measured against the limits."""

    def __init__(self, limits: CommandLimits, folders: list[str]) -> None:
        self._limits, self._folders = limits, folders
        self._disks = {found[0]: each for each in folders if (found := identity(each))}.values()

    def start(self) -> None:
        """Count disk use from now on."""
        self.disk = self._limits.disk
        self._free = {folder: _free(folder) for folder in self._disks}
        self._start = time.time() - 0.02  # File times come from a coarser clock.

    def excess(self, pids: list[int]) -> str | None:
        """Say which limit these processes are over, if any."""
        limits = self._limits
        if len(pids) > limits.processes:
            return f"it ran more than the limit of {limits.processes} processes at once"
        # The exact figures are slow to get, so a cheap upper bound goes first.
        if pids and _resident(pids) > limits.memory < sum(map(_own_share, pids)):
            return f"it used more than the memory limit of {size(limits.memory)}"
        for folder, free in self._free.items():
            allowed = self.disk or free // 2
            if free - _free(folder) > allowed // 2:
                if sum(_written_since(each, self._start) for each in self._folders) >= allowed:
                    return f"it wrote more than the disk limit of {size(allowed)}"
                break
        return None
