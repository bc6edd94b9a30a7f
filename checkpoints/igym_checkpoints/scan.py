"""Reading a folder into trees."""

import math
import os
import stat
from collections.abc import Iterable

from .blobs import BlobStore
from .cursor import GONE, Cursor
from .disk import closing
from .recursion import Recursive
from .stat_cache import StatCache, expose_mapped_writes, signature
from .trees import Row, split_path, stored_name, stored_time, write_rows

Excluded = dict[str, "Excluded | None"]
"""Paths to leave alone, as nested names; None marks the end of one."""

_NAME_BYTES = 2048  # looking at a name takes about as long as storing this many


class TooMuchWork(Exception):
    """A walk was about to pass its `most_work`."""


def parse_excluded(paths: Iterable[str]) -> Excluded:
    root: Excluded = {}
    for *parents, last in sorted(map(split_path, paths), key=len, reverse=True):
        level: Excluded | None = root
        for name in parents:
            assert level is not None  # shorter paths come later
            level = level.setdefault(name, {})
        assert level is not None
        level[last] = None
    return root


class Scanner:
    """One walk over a folder. Content is stored if `keep`, and otherwise only hashed."""

    def __init__(
        self,
        store: BlobStore,
        cache: StatCache,
        cursor: Cursor,
        *,
        keep: bool,
        most_work: float = math.inf,
    ) -> None:
        self.work = 0
        """The bytes read so far, with an allowance for each name."""
        self._most_work = most_work
        self.disk_bytes = 0
        """What the entries listed so far take up."""
        self._store = store
        self._cache = cache
        self._cursor = cursor
        self._keep = keep

    def tree(self, excluded: Excluded) -> Recursive[str]:
        """Store the cursor's folder and return its digest."""
        cursor, known, seen = self._cursor, self._cache.known, self._cache.seen
        rows: list[Row] = []
        folders = []
        for name, status in self.listing(excluded):
            key = signature(name, status)
            if row := known.get(key):  # the common case, so it skips the call to `leaf`
                seen[key] = row
                rows.append(row)
            elif stat.S_ISDIR(status.st_mode):
                folders.append((name, status.st_mode & 0o777, stored_time(status)))
            elif row := self.leaf(name, status):
                rows.append(row)
        for name, mode, mtime in folders:
            if self.enter(name):
                digest = yield self.tree(excluded.get(name) or {})
                cursor.leave()
                rows.append((stored_name(name), "dir", digest, 0, mode, mtime))
        return write_rows(self._store, rows)

    def listing(self, excluded: Excluded) -> list[tuple[str, os.stat_result]]:
        """Return what the cursor's folder holds, apart from the excluded and the vanished."""
        fd, found, names = self._cursor.fd, [], []
        try:
            names = os.listdir(fd)
        except OSError as error:
            _raise_unless_gone(error)
        self._charge(_NAME_BYTES * len(names))
        for name in names:
            if name not in excluded or excluded[name] is not None:
                try:
                    found.append((name, os.lstat(name, dir_fd=fd)))
                except OSError as error:
                    _raise_unless_gone(error)
        self.disk_bytes += 512 * sum(status.st_blocks for _, status in found)
        return found

    def enter(self, name: str) -> bool:
        try:
            self._cursor.enter(name)
        except OSError as error:
            _raise_unless_gone(error)
            return False
        return True

    def leaf(self, name: str, status: os.stat_result) -> Row | None:
        """Return the row of a file or link; None for anything else, or if it has vanished."""
        key = signature(name, status)
        if row := self._cache.known.get(key):
            self._cache.seen[key] = row
            return row
        if stat.S_ISLNK(status.st_mode):
            return self._link(name, status)
        return self._file(name) if stat.S_ISREG(status.st_mode) else None

    def _charge(self, work: int) -> None:
        self.work += work
        if self.work > self._most_work:
            raise TooMuchWork

    def _link(self, name: str, status: os.stat_result) -> Row | None:
        try:
            target = os.fsencode(os.readlink(name, dir_fd=self._cursor.fd))
        except OSError as error:
            _raise_unless_gone(error)
            return None
        digest = self._store.add(target, keep=self._keep)
        return stored_name(name), "link", digest, len(target), 0o777, stored_time(status)

    def _file(self, name: str) -> Row | None:
        try:
            fd = self._cursor.open_file(name)
        except OSError as error:
            _raise_unless_gone(error)
            return None
        with closing(fd):
            status = os.fstat(fd)
            if not stat.S_ISREG(status.st_mode):
                return None
            self._charge(status.st_size)
            settled = self._cache.is_settled(status)
            expose_mapped_writes(fd)
            digest, size = self._store.add_file(fd, status.st_size, keep=self._keep)
        mode = status.st_mode & 0o777
        row: Row = stored_name(name), "file", digest, size, mode, stored_time(status)
        if settled:
            self._cache.remember(signature(name, status), row)
        return row


def _raise_unless_gone(error: OSError) -> None:
    if error.errno not in GONE:
        raise error
