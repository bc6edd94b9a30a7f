"""The budget for a run's snapshots, workspace folders and images, and safe thinning."""

from __future__ import annotations

import asyncio
import logging
import os
import shutil
import time
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import igym_checkpoints as checkpoints
from igym.runtime.journal.images import ImageStore
from igym.runtime.layout import RunFolder
from igym.runtime.replay.wakeups import in_thread

DEFAULT_BYTES = 20 * 10**9
_LOOK_SECONDS = 0.02

T = TypeVar("T")


class DiskBudget:
    """Counts the bytes in a run's store, images and folders, but for `scratch/`, against a budget.

    Thinning starts below the budget, since the next command and its snapshot need room too, and
    goes well below that, so that it is rare.
    """

    def __init__(
        self, folder: RunFolder, store: checkpoints.BlobStore, images: ImageStore, given: int | None
    ) -> None:
        """It blocks while it measures what is there."""
        self._folder = folder
        self._store = store
        self._images = images
        self._given = given
        self.folders = measure_folders(folder)
        """The size of each workspace that is on disk."""
        self._largest_snapshot = 0
        self._floor = self._next_look = 0.0
        self._available = 0
        self._warned = False
        store.begin()
        # Freeing part of a pack takes room for a copy of the rest.
        store.packs.pack_bytes = min(store.packs.pack_bytes, max(self._budget() // 16, 1 << 20))

    @property
    def used(self) -> int:
        return self._store.packs.disk_bytes + self._beside_snapshots

    @property
    def _beside_snapshots(self) -> int:
        return self._images.disk_bytes + sum(self.folders.values())

    def count_snapshot(self, workspace: str, folder_bytes: int, stored_bytes: int) -> None:
        self.folders[workspace] = folder_bytes
        self._largest_snapshot = max(self._largest_snapshot, stored_bytes)

    def is_tight(self) -> bool:
        """Whether it is time to thin."""
        return self.used > max(self._threshold(), self._floor)

    def is_exceeded(self) -> bool:
        return self.used > self._budget()

    def room_for_snapshots(self) -> float:
        """What the store may hold after a thinning."""
        return 0.75 * self._threshold() - self._beside_snapshots

    def thinned(self) -> None:
        """What always stays may be over the budget. Then the next try waits for some growth."""
        if self.is_exceeded() and not self._warned:
            self._warned = True
            logging.getLogger("igym").warning(
                "igym: %s is over its disk budget, with %.2f GB that cannot be thinned: its latest "
                "state, its images and submissions, and the branches that its agent still holds.",
                self._folder.path,
                self.used / 1e9,
            )
        self._floor = self.used + self._budget() / 32

    def _threshold(self) -> float:
        budget = self._budget()
        return max(budget / 2, budget * 7 / 8 - 2 * self._largest_snapshot)

    def _budget(self) -> int:
        if self._given is not None:
            return self._given
        # Asked again and again, so that runs which share a disk make way for each other.
        if (now := time.monotonic()) >= self._next_look:
            self._next_look = now + _LOOK_SECONDS
            self._available = shutil.disk_usage(self._folder.path).free + self.used
        return min(DEFAULT_BYTES, self._available // 2)


class SnapshotLock:
    """The lock that keeps thinning from deleting what a step is about to record.

    Any number of threads may use a run's store and folders, or else one thinning. A new snapshot
    is in no record until its step ends, so it is `pinned` until then.
    """

    def __init__(self) -> None:
        self._gate = asyncio.Lock()
        self._threads: set[asyncio.Future[Any]] = set()
        self._pins: dict[object, set[str]] = {}

    @property
    def pinned(self) -> set[str]:
        return {tree for trees in self._pins.values() for tree in trees}

    async def run(self, work: Callable[[], T]) -> T:
        """Call `work` in a thread, which holds the lock to its end even if this is cancelled."""
        async with self._gate:
            self._threads.add(thread := in_thread(work))
            thread.add_done_callback(self._threads.discard)
        return await asyncio.shield(thread)

    async def make_tree(
        self, work: Callable[[], str], quick: Callable[[], str | None] = lambda: None
    ) -> str:
        """`run`, and pin the snapshot that `work` returns for as long as the calling task lives.

        If nobody holds the lock, `quick` is tried first, without the cost of a thread.
        """
        task = asyncio.current_task()
        assert task
        if task not in self._pins:
            task.add_done_callback(self._pins.pop)
        pins = self._pins.setdefault(task, set())
        if not (self._threads or self._gate.locked()) and (tree := quick()):
            pins.add(tree)
            return tree

        def pinning() -> str:
            pins.add(tree := work())
            return tree

        return await self.run(pinning)

    @asynccontextmanager
    async def alone(self) -> AsyncIterator[None]:
        async with self._gate:
            if self._threads:
                await asyncio.wait(self._threads)
            yield


def measure_folders(folder: RunFolder) -> dict[str, int]:
    """The bytes in each workspace that is on disk, apart from its `scratch/`. Blocks."""
    sizes = {}
    for path in folder.workspaces.iterdir() if folder.workspaces.is_dir() else ():
        sizes[path.name], scratch = 0, str(path / "files" / "scratch")
        for parent, children, files in os.walk(path):
            children[:] = [name for name in children if f"{parent}/{name}" != scratch]
            for name in files:
                with suppress(OSError):
                    sizes[path.name] += 512 * os.lstat(f"{parent}/{name}").st_blocks
    return sizes


def remove_folders(folder: RunFolder, names: Collection[str], busy: Collection[str] = ()) -> None:
    """Delete workspaces from the disk. Their snapshots can bring them back. Blocks.

    No snapshot has `scratch/`, so that stays if it holds anything or a `busy` workspace shares it.
    """
    shared = {os.path.realpath(folder.workspace(name) / "scratch") for name in busy}
    store = checkpoints.BlobStore(folder.workspaces / ".none")  # emptying a folder reads no blob
    for name in names:
        path, scratch = folder.workspace(name).parent, folder.workspace(name) / "scratch"
        if path.is_dir():
            stays = str(scratch) in shared or _has_content(scratch)
            checkpoints.Folder(store, path, ["files/scratch"] if stays else []).restore(None)
            with suppress(OSError):
                path.rmdir()


def _has_content(folder: Path) -> bool:
    try:
        return not folder.is_symlink() and any(folder.iterdir())
    except OSError as error:
        return not isinstance(error, FileNotFoundError)
