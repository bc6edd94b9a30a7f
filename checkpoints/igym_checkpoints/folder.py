"""Snapshots of a live folder, and rolling it back to one. `trees` has the stored format."""

import math
import os
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from .blobs import CHUNK, BlobStore
from .cursor import Cursor, FolderMoved
from .disk import FAST_SYNC_SECONDS, StrPath, closing, make_folder
from .errors import explained
from .recursion import run
from .restore import Builder, Change, Planner
from .scan import Scanner, TooMuchWork, parse_excluded
from .stat_cache import StatCache, signature
from .trees import Entry, stored_name, stored_time

_WORTH_CLONING = 64 << 10
_LITTLE_WORK = 128 << 10


class Folder:
    """A folder whose states are kept in `store`. Its methods block and are thread-safe.

    A snapshot has files, folders, symbolic links (never followed), permission bits and
    modification times. It leaves out owners, pipes, sockets and devices, and hard links come back
    as separate files. The paths in `exclude`, relative to it, are never read, stored or changed.
    """

    def __init__(
        self,
        store: BlobStore,
        path: StrPath,
        exclude: Iterable[str] = ("files/scratch", "files/data"),
    ) -> None:
        self.store = store
        self.path = Path(path).absolute()
        self.disk_bytes = 0
        """What the folder took up at its last snapshot, without the excluded paths."""
        self.stored_bytes = 0
        """How much the store grew during that snapshot."""
        self._excluded = parse_excluded(exclude)
        self._cache = StatCache(store, self.path)
        self._lock = threading.Lock()
        self._last_work = math.inf

    def snapshot(self) -> str:
        """Store the folder durably, reading only files that changed, and return its digest."""
        with self._lock, explained("take a snapshot of", self.path):
            for _ in range(3):
                with suppress(FolderMoved):
                    return self._snapshot()
            return self._snapshot()

    def quick_snapshot(self) -> str | None:
        """`snapshot`, if that takes only a millisecond or so: the folder is small, the disk fast.

        An event loop can afford this while no thread uses the store.
        """
        if self._last_work <= _LITTLE_WORK and self.store.packs.sync_seconds < FAST_SYNC_SECONDS:
            left_to_a_thread = suppress(FolderMoved, TooMuchWork)
            with self._lock, explained("take a snapshot of", self.path), left_to_a_thread:
                return self._snapshot(_LITTLE_WORK)
        return None

    def restore(self, digest: str | None, *, like: "Folder | None" = None) -> None:
        """Make the folder equal to a snapshot (None is empty), touching only what differs.

        If a blob is missing, nothing is changed, nor if one is corrupt and the folder exists.
        Large files that `like` still has are cloned from there. Nothing else may write to the
        folder meanwhile. A restore that was interrupted is completed by the next one.
        """
        with self._lock, explained("restore", self.path):
            self.store.begin()
            self._cache.start()
            changes = self._plan(digest)
            self.path.mkdir(parents=True, exist_ok=True)
            with Cursor(self.path, write=True) as cursor:
                builder = Builder(self.store, cursor, like._clone_into if like else None)
                run(builder.apply(changes))
            self._remember(builder.written)
            self._cache.finish()

    def _snapshot(self, most_work: float = math.inf) -> str:
        with Cursor(self.path) as cursor:
            epoch, before = self.store.begin(), self.store.packs.disk_bytes
            make_folder(self.store.root)  # it is the cache's clock
            self._cache.start(epoch)
            scanner = Scanner(self.store, self._cache, cursor, keep=True, most_work=most_work)
            digest = run(scanner.tree(self._excluded))
        self.disk_bytes, self._last_work = scanner.disk_bytes, scanner.work
        self.stored_bytes = self.store.packs.disk_bytes - before
        self.store.commit(epoch)
        self._cache.finish()
        return digest

    def _plan(self, digest: str | None) -> list[Change]:
        planner = Planner(self.store)
        if not os.path.lexists(self.path):
            changes = run(planner.fill(digest, self._excluded))
            for blob in planner.needed:
                self.store.objects(blob)
            return changes
        with Cursor(self.path) as cursor:
            scanner = Scanner(self.store, self._cache, cursor, keep=False)
            changes = run(planner.update(scanner, cursor, digest, self._excluded))
        for blob in planner.needed:
            self.store.verify(blob)
        return changes

    def _remember(self, written: list[tuple[str, os.stat_result, Entry]]) -> None:
        for name, status, entry in written:
            if entry.size > 8 * CHUNK and not self._cache.is_settled(status):
                time.sleep(0.01)  # a tick of the kernel's clock is cheaper than reading it again
            if self._cache.is_settled(status):
                row = stored_name(name), *entry._replace(mtime=stored_time(status))
                self._cache.remember(signature(name, status), row)

    def _clone_into(self, cursor: Cursor, name: str, entry: Entry, target: int) -> bool:
        """Fill `target` from our file at the same path, if that is known to hold `entry`.

        The kernel shares the blocks where it can (Btrfs, XFS, ZFS), and otherwise copies them.
        """
        if entry.size < _WORTH_CLONING or not hasattr(os, "copy_file_range"):
            return False

        def is_same(status: os.stat_result) -> bool:
            row = self._cache.known.get(signature(name, status))
            dense = status.st_blocks * 512 >= status.st_size  # a copy would fill in holes
            return row is not None and row[2] == entry.digest and dense

        path = self.path / cursor.path_to(name)
        with suppress(OSError):
            if not is_same(os.lstat(path)):
                return False
            with closing(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)) as source:
                done = 0
                while is_same(os.fstat(source)):
                    if done == entry.size:
                        return True
                    copied = os.copy_file_range(source, target, entry.size - done, done, done)
                    if not copied:
                        break
                    done += copied
        os.ftruncate(target, 0)
        return False
