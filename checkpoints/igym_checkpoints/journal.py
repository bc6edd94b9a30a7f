"""The writing side of a journal: group commit, and fencing. `records` has the file format.

Unless the writer before closed properly, a new writer claims the lock and then replaces the journal
with a copy. The old writer, should it wake, holds a file that nobody reads. It also checks the lock
after each write and before acknowledging it, so whatever it acknowledged is in the copy.
"""

import asyncio
import contextvars
import functools
import os
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

from .disk import (
    FAST_SYNC_SECONDS,
    StrPath,
    closing,
    make_folder,
    sync_data,
    sync_folder,
    unique_name,
    write_at,
)
from .errors import CheckpointError, Fenced, explain, explained
from .lock import WriterLock
from .records import HEADER, HEADER_CHECKSUM, Contents, Record, decode, encode

Done = Callable[[CheckpointError | None], object]

_STALL_SECONDS = 0.02
_CROWD = 4
_LARGE_BYTES = 1 << 20


class _DiskSpeed:
    """A device's recent speed, which decides whether its journals commit on the event loop.

    Handing a commit to a thread costs about as much as a fast fsync, so it pays only when the
    disk is slow, or when many journals are waiting and the kernel can sync them together.
    """

    def __init__(self) -> None:
        self.waiting: set[Journal] = set()
        self._strikes = 3  # from 0 to 5: slow commits raise it, and fast ones lower it

    def is_quick(self) -> bool:
        return self._strikes < 3 and len(self.waiting) <= _CROWD

    def observe(self, seconds: float) -> None:
        change = -1 if seconds < FAST_SYNC_SECONDS else 1 if seconds < _STALL_SECONDS else 5
        self._strikes = max(0, min(5, self._strikes + change))


@functools.cache
def _disk_speed(device: int) -> _DiskSpeed:
    return _DiskSpeed()


@functools.cache
def _threads(pid: int) -> ThreadPoolExecutor:
    """Return this process's pool for commits. Long jobs can fill the loop's own."""
    return ThreadPoolExecutor(32, thread_name_prefix="journal")


class Journal:
    """An open journal and its lock. Get one from `create` or `open`, which block, in any thread.

    `records` is what the file held at that moment, and `size` its durable length in bytes.
    """

    def __init__(self, path: Path, lock: WriterLock, contents: Contents) -> None:
        self.path, self._name = path, str(path)
        self.records, self.size, self._checksum = contents
        self._lock = lock
        self._fd = os.open(path, os.O_WRONLY)
        self._file = os.fstat(self._fd)
        self._disk = _disk_speed(self._file.st_dev)
        self._torn = self._file.st_size > self.size
        self._lines: list[bytes] = []
        self._sync = False
        self._callbacks: list[Done] = []
        self._in_thread: tuple[Future[None], list[Done]] | None = None
        self._loop: asyncio.AbstractEventLoop | None = None  # set while a commit is due
        self._context = contextvars.Context()  # a commit belongs to none of the appending tasks
        self._error: CheckpointError | None = None
        self._closed = False

    @classmethod
    def create(cls, path: StrPath, records: Iterable[Record] = ()) -> Self:
        """Start a journal, which appears with all of `records` or not at all."""
        file, first = Path(os.path.realpath(path)), list(records)
        lines, checksum = [HEADER], HEADER_CHECKSUM
        for record in first:
            line, checksum = encode(record, checksum)
            lines.append(line)
        data = b"".join(lines)
        with explained("create", path), ExitStack() as cleanup:
            _refuse_existing(file)
            make_folder(file.parent)
            lock = WriterLock(file)
            cleanup.callback(lock.release, clean=False)
            _remove_drafts(file)
            _refuse_existing(file)
            _install(file, data, lock)
            journal = cls(file, lock, Contents(first, len(data), checksum))
            cleanup.pop_all()
        return journal

    @classmethod
    def open(cls, path: StrPath, *, takeover: bool = False) -> Self:
        """Become the writer. With `takeover`, a live writer is fenced out instead of respected."""
        file = Path(os.path.realpath(path))
        with explained("open", path), ExitStack() as cleanup:
            mode = file.stat().st_mode & 0o777
            lock = WriterLock(file, takeover=takeover)
            cleanup.callback(lock.release, clean=False)
            _remove_drafts(file)
            data = file.read_bytes()
            contents = decode(data, path)
            if not lock.clean:
                _install(file, data, lock, mode)
            journal = cls(file, lock, contents)
            cleanup.pop_all()
        return journal

    def append(self, record: Record, done: Done | None = None, *, sync: bool = True) -> None:
        """Queue a record; call this on the event loop.

        `done` is later called on the loop, in append order, with None once the record is durable
        or else with the error, which every later append gets too. A record that cannot be encoded
        raises at once and harms nothing. JSON has no NaN or infinity: they are stored as null.

        Without `sync`, `done` means written: the record survives this process, but a power cut
        only once a later one is durable.
        """
        if self._closed:
            if done is not None:
                asyncio.get_running_loop().call_soon(done, self._error)
            return
        line, checksum = encode(record, self._checksum)
        if self._loop is None:
            self._schedule(asyncio.get_running_loop())
        self._checksum = checksum
        self._lines.append(line)
        self._sync |= sync
        if done is not None:
            self._callbacks.append(done)

    async def flush(self) -> None:
        """Wait until everything appended so far is durable, or raise why it is not."""
        error = self._error
        if self._loop is not None:
            outcome: asyncio.Queue[CheckpointError | None] = asyncio.Queue()
            last = self._in_thread[1] if self._in_thread and not self._lines else self._callbacks
            last.append(outcome.put_nowait)
            error = await outcome.get()
        if error is not None:
            raise error

    def heartbeat(self) -> None:
        """Renew the lease that other hosts see; call it every few seconds, from any thread.

        Raises `Fenced` after a takeover.
        """
        if not self._closed:
            with explained("renew the lock of", self.path):
                self._lock.renew()

    def close(self) -> None:
        """Write what is still queued and free the lock. After `flush`, any thread may call it."""
        if self._closed:
            return
        self._closed = True
        callbacks = self._callbacks
        if self._in_thread is not None:
            self._in_thread[0].result()
            callbacks = self._in_thread[1] + callbacks
        self._write(b"".join(self._lines))
        error, loop = self._error, self._loop
        self._error = error or CheckpointError(f"{self.path} is closed.")
        self._lines, self._callbacks, self._in_thread, self._loop = [], [], None, None
        self._disk.waiting.discard(self)
        with suppress(OSError):  # everything acknowledged is already synced
            os.close(self._fd)
        self._lock.release(clean=error is None)
        if loop is not None and not loop.is_closed():
            loop.call_soon_threadsafe(_notify, loop, callbacks, error, context=self._context)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def _schedule(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._disk.waiting.add(self)
        loop.call_soon(self._commit, loop, context=self._context)

    def _commit(self, loop: asyncio.AbstractEventLoop) -> None:
        if self._closed:
            return
        data, callbacks, sync = b"".join(self._lines), self._callbacks, self._sync
        self._lines, self._callbacks, self._sync = [], [], False
        if self._disk.is_quick() and len(data) < _LARGE_BYTES:
            self._write(data, sync)
            self._settle(loop, callbacks)
            return

        def work() -> None:
            self._write(data, sync)
            with suppress(RuntimeError):  # the loop has closed; `close` settles what is left
                loop.call_soon_threadsafe(self._settle, loop, callbacks, context=self._context)

        self._in_thread = _threads(os.getpid()).submit(work), callbacks

    def _settle(self, loop: asyncio.AbstractEventLoop, callbacks: list[Done]) -> None:
        if self._closed:
            return
        self._in_thread = self._loop = None
        self._disk.waiting.discard(self)
        if self._lines:
            self._schedule(loop)
        _notify(loop, callbacks, self._error)

    def _write(self, data: bytes, sync: bool = True) -> None:
        """Make `data` durable, or set `_error` for good."""
        if self._error is not None or not data:
            return
        if not self.size:
            data = HEADER + data
        try:
            started = time.perf_counter()
            if self._torn:
                os.ftruncate(self._fd, self.size)
                self._torn = False
            write_at(self._fd, data, self.size)
            if sync:
                sync_data(self._fd)
            self._lock.check()
            if not os.path.samestat(self._file, os.stat(self._name)):
                raise Fenced(f"{self.path} was replaced while in use. Open it again.")
            if sync:
                self._disk.observe(time.perf_counter() - started)
            self.size += len(data)
        except Fenced as error:
            self._error = error
        except OSError as error:
            self._error = explain(error, "write", self.path)
            try:  # NFS reports a replaced file as a stale handle
                self._lock.check()
            except Fenced as fenced:
                self._error = fenced
            except OSError:
                pass
        except BaseException:  # a signal handler raised; later lines would not follow from the file
            self._error = CheckpointError(f"A write to {self.path} was interrupted. Open it again.")
            raise


def _notify(
    loop: asyncio.AbstractEventLoop, callbacks: list[Done], error: CheckpointError | None
) -> None:
    for done in callbacks:
        try:
            done(error)
        except Exception as failure:
            loop.call_exception_handler({"message": "journal callback", "exception": failure})


def _refuse_existing(path: Path) -> None:
    if path.exists():
        raise CheckpointError(f"{path} already exists. Open it, or choose another place.")


def _remove_drafts(path: Path) -> None:
    """Delete drafts left by a crash, or by a rival for the lock who has yet to learn it lost."""
    for name in os.listdir(path.parent):
        if name.startswith(f"{path.name}.draft-"):
            path.with_name(name).unlink(missing_ok=True)


def _install(path: Path, data: bytes, lock: WriterLock, mode: int | None = None) -> None:
    """Put a new file with `data` at `path`, atomically and durably."""
    draft = Path(f"{path}.draft-{unique_name()}")
    try:
        with closing(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)) as fd:
            if mode is not None:
                os.fchmod(fd, mode)
            write_at(fd, data, 0)
            sync_data(fd)
        lock.check()
        draft.rename(path)
    finally:
        draft.unlink(missing_ok=True)
    sync_folder(path.parent)
