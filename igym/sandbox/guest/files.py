"""Small operations on paths and files."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from contextlib import suppress

MOVED = "/.mounts"
"""Where a jail with namespaces has the data and mounts that really lie in /tmp or /dev/shm."""


def within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def lineage(path: str) -> Iterator[str]:
    """An absolute path and the folders above it, nearest first."""
    yield path
    while path != "/":
        path = path.rpartition("/")[0] or "/"
        yield path


def identity(path: str) -> tuple[int, int] | None:
    """The device and inode at `path`, if there is anything."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino


def listing(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def read(path: str) -> bytes:
    """The contents of a small file, as under /proc; empty if it has gone."""
    try:
        fd = os.open(path, os.O_RDONLY)
        try:
            return b"".join(iter(lambda: os.read(fd, 1 << 14), b""))
        finally:
            os.close(fd)
    except OSError:
        return b""


def remove_tree(path: str) -> None:
    """Delete a folder that sandboxed code wrote, whatever modes it left."""
    with suppress(OSError):
        if not stat.S_ISDIR(os.lstat(path).st_mode):
            return os.unlink(path)
        os.chmod(path, 0o700)
        for name in os.listdir(path):
            with suppress(RecursionError):
                remove_tree(os.path.join(path, name))
        os.rmdir(path)
