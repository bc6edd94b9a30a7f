"""The mount scan: finds credentials and other runs in the folders that a user shows to code."""

import os
import threading
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from igym.sandbox.guest.files import lineage, within
from igym.sandbox.guest.isolation.grants import is_credential, is_environment, is_git_record

_MOST_NAMES = 2_000_000
"""How many names are read in each shown folder, nearest first."""
_SPLIT_NAMES, _FOLDER_NAMES = 5_000, 25
"""How many names get a rule of their own, and as how many a folder counts. Each slows a start."""
_CHECKED_LINKS = 1_000
_RUNS = [{name, f"{name}.lock"} for name in ("journal.jsonl", "experiment.jsonl")]
"""The files that mark a run's folder, and an experiment's, whose report holds all its runs."""
_MARKS = set[str]().union(*_RUNS)
_KERNEL = ("/dev", "/proc", "/sys")

_Stamp = tuple[int, ...] | None


@dataclass(frozen=True)
class _Listing:
    """What matters of one folder's entries."""

    size: int
    folders: list[str]
    suspects: list[str]
    """Credentials, and files that an edit in place can turn into credentials."""
    links: list[str]
    is_run: bool
    is_environment: bool


class MountScan:
    """What is private in the `shown` paths and not yet `hidden`, as of the last `refresh`."""

    def __init__(self, shown: Sequence[str], hidden: Sequence[str]) -> None:
        self.private: set[str] = set()
        """Credentials and other runs, unless they are themselves among the shown paths."""
        self.problems: list[str] = []
        """Warnings for the user."""
        self.message: dict[str, Any] = {"roots": [], "private": [], "split": []}
        """The scan as an executor is told of it. Folders in `split` are granted entry by entry."""
        self._real = {os.path.abspath(path): os.path.realpath(path) for path in shown}
        self._roots = list(dict.fromkeys(self._real.values()))
        self._hidden = {*hidden, *_KERNEL}
        self._stamps: list[tuple[str, _Stamp]] = []
        self._refreshed = -1.0
        self._lock = threading.Lock()

    def refresh(self) -> None:
        """Scan again if a folder has changed. Only such folders are read again. Blocks."""
        with self._lock:
            if not self._stamps or any(_stamp(folder) != stamp for folder, stamp in self._stamps):
                self._scan()
            self._refreshed = time.monotonic()

    def hides(self, path: str) -> bool:
        """Whether a real path beneath a shown one is kept from code just now. Blocks."""
        if time.monotonic() - self._refreshed > 1:  # Only a link to credentials needs the scan.
            self.refresh()
        for each in lineage(path):
            if each in self._roots:
                break
            if each in self._hidden or each in self.private or is_credential(each):
                return True
            if any(all(os.path.exists(f"{each}/{name}") for name in run) for run in _RUNS):
                return True
        return False

    def _scan(self) -> None:
        self._stamps, self.problems = [], []
        private: set[str] = set()
        split: set[str] = set()
        links: list[str] = []
        for root in self._roots:
            self._walk(root, private, split, links)
        self.private = private = private - {*self._roots}
        self._warn_of_stray(links)
        self.message = {
            "roots": self._under_all_names({*self._roots}),
            "private": self._under_all_names(private),
            "split": self._under_all_names(split),
            "stamp": hash(tuple(self._stamps)),
        }

    def _walk(self, root: str, private: set[str], split: set[str], links: list[str]) -> None:
        queue, left, room = deque([root]), _MOST_NAMES, _SPLIT_NAMES
        while queue and left > 0:
            folder = queue.popleft()
            stamp = _stamp(folder)
            found = _read(folder, stamp)
            if found and found.is_run and folder != root:
                private.add(folder)
                continue
            self._stamps.append((folder, stamp))
            if not found or (found.is_environment and folder != root):
                continue
            left -= found.size
            if found.size < room and (folder == root or os.path.dirname(folder) in split):
                room -= found.size + _FOLDER_NAMES
                split.add(folder)
            self._stamps += ((path, _stamp(path)) for path in found.suspects if is_git_record(path))
            targets = map(os.path.realpath, filter(is_credential, found.suspects))
            private.update(p for p in targets if any(within(p, each) for each in self._roots))
            links += found.links[: _CHECKED_LINKS - len(links)]
            queue += (p for p in found.folders if p not in self._hidden and p not in self._roots)
        if queue:
            self.problems.append(
                f"Credentials in {root} are hidden only among the {_MOST_NAMES:,} names nearest "
                "its top. Show the agent a smaller folder."
            )

    def _warn_of_stray(self, links: list[str]) -> None:
        # Targets are never granted: a download or an earlier run could aim a link anywhere.
        for link in links:
            target = os.path.realpath(link)
            known = any(within(target, path) for path in (*self._roots, *self._hidden))
            if not known and os.path.exists(target):
                return self.problems.append(
                    f"The agent's code cannot follow the link {link}, nor any other that leads out "
                    f"of the folders it is shown. To let it, give --mount {target} or a folder "
                    "above it."
                )

    def _under_all_names(self, paths: set[str]) -> list[str]:
        """A container mounts a shown folder under both its given and its real name."""
        aliases = (
            given + path[len(real) :]
            for given, real in self._real.items()
            for path in paths
            if within(path, real)
        )
        return sorted({*paths, *aliases})


def _stamp(path: str) -> _Stamp:
    """A value that differs once a file, or the entries of a folder, have changed."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    # File times are coarse, so a folder that has just changed can do so again and keep its time.
    now, tick = time.time_ns(), 2 * 10**7 if status.st_ctime_ns % 10**9 else 2 * 10**9
    return status.st_ino, status.st_ctime_ns, now if abs(now - status.st_ctime_ns) < tick else 0


@lru_cache(maxsize=100_000)
def _read(folder: str, stamp: _Stamp) -> _Listing | None:
    size, folders, suspects, links, journal = 0, [], [], [], set()
    try:
        for entry in os.scandir(folder):
            size += 1
            if (is_git_record(entry.path) and entry.is_file()) or is_credential(entry.path):
                suspects.append(entry.path)
            elif entry.is_symlink():
                links.append(entry.path)
            elif entry.is_dir() and not entry.path.endswith(".git/objects"):
                folders.append(entry.path)
            elif entry.name in _MARKS:
                journal.add(entry.name)
    except OSError:
        return None
    links = links[:_CHECKED_LINKS]
    is_run = any(run <= journal for run in _RUNS)
    return _Listing(size, folders, suspects, links, is_run, is_environment(folder))
