"""Small durable file operations, and the identity of this machine."""

import functools
import os
from pathlib import Path

StrPath = str | os.PathLike[str]

FAST_SYNC_SECONDS = 0.001
"""An event loop may wait for a disk that syncs within this time."""


class closing:
    """A block that closes a descriptor. A generator would cost more than opening the file does."""

    def __init__(self, fd: int) -> None:
        self._fd = fd

    def __enter__(self) -> int:
        return self._fd

    def __exit__(self, *exc_info: object) -> None:
        os.close(self._fd)


def write_at(fd: int, data: bytes | memoryview, offset: int) -> None:
    """Write all of `data`, which one system call need not do."""
    done = os.pwrite(fd, data, offset)
    while done < len(data):
        done += os.pwrite(fd, memoryview(data)[done:], offset + done)


def sync_data(fd: int) -> None:
    getattr(os, "fdatasync", os.fsync)(fd)


def sync_folder(path: StrPath) -> None:
    with closing(os.open(path, os.O_RDONLY)) as fd:
        os.fsync(fd)


def make_folder(path: Path) -> None:
    """Create a folder and its missing parents, durably."""
    if not path.is_dir():
        make_folder(path.parent)
        path.mkdir(exist_ok=True)
        sync_folder(path.parent)


def unique_name() -> str:
    return os.urandom(8).hex()


@functools.cache
def machine_id() -> str:
    """Name the running kernel: processes that share it share file locks and the page cache."""
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return os.uname().nodename
