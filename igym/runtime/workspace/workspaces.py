"""A run's workspaces: their folders, snapshots and sandbox, and their recovery after a crash.

`workspaces/NAME/files` is what the agent sees and `workspaces/NAME/state` holds its interpreter's
variables, so one snapshot covers both. A folder is brought into line with the journal when a
live step first needs it. So a branch that is never used costs nothing, and the folder of one that
is not in use can be removed.
"""

from __future__ import annotations

import asyncio
import gc
import hashlib
import os
import weakref
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path

import igym_checkpoints as checkpoints
from igym.errors import InfrastructureError, SandboxError, StorageError, UsageError
from igym.runtime.budget import Share
from igym.runtime.journal.ledger import Ledger
from igym.runtime.journal.thinning import THINNED
from igym.runtime.journal.writer import JournalWriter
from igym.runtime.layout import MAIN, RunFolder
from igym.runtime.replay.wakeups import widen_thread_pool
from igym.runtime.workspace.disk_budget import DiskBudget, SnapshotLock, remove_folders
from igym.runtime.workspace.files import ConfinedFiles
from igym.runtime.workspace.retention import Retention, thinned_files
from igym.sandbox import MountScan, Outcome, Sandbox, WorkspacePaths, resolve
from igym.tasks import Task
from igym.tasks.start import copy_files


def command_prefix(step: str, fingerprint: str) -> str:
    """The sandbox knows a step's commands as `PREFIX-1`, `PREFIX-2`..., in any process."""
    return hashlib.blake2b(f"{step}{fingerprint}".encode(), digest_size=10).hexdigest()


class Lease:
    """A token that every context on a branch holds. When none is left, the branch is finished."""


@dataclass(frozen=True)
class Scope:
    """Where a `Context` works and what it may use: all that tells it from others of its run."""

    workspace: str = MAIN
    parent: str | None = None
    """The workspace that it was branched from."""
    shares: tuple[Share, ...] = ()
    """Outermost first."""
    cpus: int = 0
    gpus: int = 0
    """The slots that each tool call that writes the workspace waits for."""
    background: bool = False
    scratch: str = MAIN
    """The workspace whose `scratch/` it uses."""
    lease: Lease = field(default_factory=Lease, compare=False)


@dataclass
class Workspace:
    """One workspace, as the sandbox, the file tools and the snapshots each know it."""

    paths: WorkspacePaths
    files: ConfinedFiles
    folder: checkpoints.Folder
    ready: asyncio.Task[None] | None = None


class Workspaces:
    """A run's workspaces. With a `writer`, they are kept within the disk budget."""

    def __init__(
        self,
        folder: RunFolder,
        ledger: Ledger,
        task: Task | None,
        writer: JournalWriter | None = None,
    ) -> None:
        self.store = checkpoints.BlobStore(folder.blobs)
        self._writer = writer
        self._folder = folder
        self._ledger = ledger
        self._task = task
        self._data = task.data.resolve() if task and task.data else None
        self._known: dict[str, Workspace] = {}
        self._resuming = len(ledger.sessions) > 1
        self.collecting: set[str] = set()
        """The command prefixes of the steps whose commands outlived the last driver."""
        self.leases: weakref.WeakValueDictionary[str, Lease] = weakref.WeakValueDictionary()
        """The branches that the agent still has a context on."""
        self._lock = SnapshotLock()
        self._budget: DiskBudget | None = None
        self._thinning: asyncio.Task[None] | None = None

    @cached_property
    def sandbox(self) -> Sandbox:
        widen_thread_pool()
        try:
            config = resolve(self._ledger.config.sandbox)
        except UsageError as error:
            raise SandboxError(str(error)) from None
        shared = [self._folder.workspaces, *filter(None, [self._data])]
        sandbox = Sandbox(config, self._folder.sandbox, hidden=self._hidden, shared=shared)
        if self._writer:
            self._writer.cpu_seconds = sandbox.cpu
        return sandbox

    @cached_property
    def _hidden(self) -> list[Path]:
        hidden = [self._folder.path, *(self._task.hidden if self._task else ())]
        # With `--data .`, runs that have yet to start would appear in a visible folder.
        shown = {self._data, *map(Path, self._ledger.config.sandbox.mounts)}
        if (parent := self._folder.path.parent).name == "runs" and shown & set(parent.parents):
            hidden.append(parent)
        return [path.resolve() for path in hidden]

    @cached_property
    def _data_scan(self) -> MountScan:
        """What commands cannot read in the data, and so neither can the file tools."""
        return MountScan([str(self._data)], list(map(str, self._hidden)))

    @property
    def network(self) -> bool:
        """Whether commands may use the network."""
        config = self._ledger.config.sandbox
        return config.network or config.kind == "none"

    async def printed(self, most: int) -> dict[str, str]:
        """`Sandbox.printed`, if a command has been run."""
        return await self.sandbox.printed(most) if "sandbox" in vars(self) else {}

    @property
    def _has_sandbox(self) -> bool:
        return "sandbox" in vars(self) or self._folder.sandbox.exists()

    def is_open(self, name: str) -> bool:
        ready = self._known[name].ready if name in self._known else None
        return ready is not None and ready.done()

    async def open(self, scope: Scope, collect: str | None = None) -> Workspace:
        """The workspace as the journal has it; as it is, if the command to `collect` lives on.

        `collect` is the command prefix of the calling step, if that is repeatable.
        """
        if (workspace := self._known.get(scope.workspace)) is None:
            workspace = self._known[scope.workspace] = self._describe(scope)
        if workspace.ready is None:
            workspace.ready = asyncio.create_task(self._prepare(workspace, scope.parent, collect))
        if not workspace.ready.done():
            await asyncio.shield(workspace.ready)
        workspace.ready.result()
        return workspace

    async def _outlived(self, name: str, collect: str | None) -> bool:
        """Whether processes from the last driver's time have the say over a workspace's files."""
        if not self._resuming or not self._has_sandbox:
            return False
        unfinished = self._unfinished_calls(name)
        running = set()
        for key, owner in (await self.sandbox.survivors()).items():
            if owner == name and (prefix := key.partition("-")[0]) in unfinished:
                running.add(prefix)
            elif owner == name:
                self.sandbox.release(key)
        if collect and running == {collect}:
            self.collecting.add(collect)
            return True
        if running:
            await self.sandbox.reset(name)
        # A live interpreter's children may be writing, and their work is not to be undone.
        return not unfinished and name in await self.sandbox.interpreters()

    def _unfinished_calls(self, name: str) -> set[str]:
        """The command prefixes of the calls that write to a workspace and have not ended."""
        starts = self._ledger.started.values()
        return {command_prefix(s["id"], s["fp"]) for s in starts if s.get("workspace") == name}

    async def ended_unseen(self) -> dict[str, Outcome]:
        """The workspaces whose commands all ended with no driver, and the last outcome in each."""
        survivors = await self.sandbox.survivors() if self._has_sandbox else {}
        outcomes = await self.sandbox.outcomes() if survivors else {}
        last = {
            name: outcomes.get(key)
            for key, name in survivors.items()
            if key.partition("-")[0] in self._unfinished_calls(name)
        }
        return {k: v for k, v in last.items() if v and self._folder.workspace(k).is_dir()}

    def _describe(self, scope: Scope) -> Workspace:
        cwd = self._folder.workspace(scope.workspace)
        shared = scope.scratch != scope.workspace
        writable = (self._folder.workspace(scope.scratch) / "scratch",) if shared else ()
        readable = (self._data,) if self._data else ()
        exclude = ["files/scratch", "files/data"] if self._data else ["files/scratch"]
        return Workspace(
            WorkspacePaths(scope.workspace, cwd, cwd.with_name("state"), writable, readable),
            ConfinedFiles(cwd, writable, readable, lambda path: self._data_scan.hides(str(path))),
            checkpoints.Folder(self.store, cwd.parent, exclude),
        )

    async def _prepare(self, workspace: Workspace, like: str | None, collect: str | None) -> None:
        paths = workspace.paths
        outlived = await self._outlived(paths.name, collect)
        # Large files are cloned from there. A search's nodes have a parent that is never opened.
        source = self._known.get(like or MAIN) or self._known.get(MAIN)
        await self._keep_budget()

        def prepare() -> None:
            if not outlived or not paths.cwd.is_dir():
                if tree := self._ledger.trees.get(paths.name):
                    workspace.folder.restore(tree, like=source.folder if source else None)
                elif paths.state.exists():  # the first command was cut short
                    empty = checkpoints.Entry(
                        "dir", checkpoints.edit(self.store, None, {}), 0, 0o755
                    )
                    start = checkpoints.edit(self.store, None, {"files": empty, "state": empty})
                    workspace.folder.restore(start)
            for folder in (paths.cwd, paths.state, *paths.writable):
                folder.mkdir(parents=True, exist_ok=True)
            if paths.writable:
                _link(paths.cwd / "scratch", os.path.relpath(paths.writable[0], paths.cwd))
            else:
                with suppress(FileExistsError):  # a branch that shares it may be making it too
                    (paths.cwd / "scratch").mkdir()
            if self._data:
                _link(paths.cwd / "data", str(self._data))

        try:
            with self._explaining(paths.name):
                await self._lock.run(prepare)
        except OSError as error:
            raise StorageError(f"Cannot set up the workspace {paths.cwd}: {error}") from error

    @contextmanager
    def _explaining(self, name: str) -> Iterator[None]:
        """An agent that was edited may come back to a branch that it had let go of."""
        try:
            yield
        except checkpoints.MissingBlob:
            if self._ledger.is_finished(name) and self._ledger.collected:
                raise StorageError(f"The files of the finished branch {name} {THINNED}.") from None
            raise

    async def snapshot(self, name: str) -> str:
        """Store an open workspace. The snapshot is safe from thinning until this task ends."""
        folder = self._known[name].folder
        self.check(name)
        tree = await self._lock.make_tree(folder.snapshot, folder.quick_snapshot)
        if self._budget:
            self._budget.count_snapshot(name, folder.disk_bytes, folder.stored_bytes)
        await self._keep_budget()
        return tree

    async def unfinished(self, name: str) -> list[str] | None:
        """A workspace's half-written files; `None` if the sandbox that would know them is gone."""
        return await self.sandbox.unfinished(name) if self._has_sandbox else []

    async def interpreters(self) -> set[str]:
        """The workspaces with a live interpreter, whose children may write between calls."""
        return await self.sandbox.interpreters() if self._has_sandbox else set()

    async def as_left(self, unfinished: Collection[str]) -> list[str]:
        """The workspaces that processes may have written since their last recorded call, opened.

        `unfinished` are those with a call that has not ended. Their processes are ended, unless
        they were detached, and nothing is restored.
        """
        if not self._has_sandbox:
            return list(unfinished)
        running = set((await self.sandbox.survivors()).values()).intersection(unfinished)
        alive = await self.interpreters()
        for name in running | alive:
            if name not in self._known:  # its processes outlived the last driver
                self._known[name] = self._describe(Scope(name, scratch=name))
                self._known[name].ready = asyncio.create_task(asyncio.sleep(0))
            await self.open(Scope(name))
            await self.sandbox.reset(name)
        return [*sorted(alive.difference(unfinished)), *unfinished]

    def check(self, name: str) -> None:
        if not (cwd := self._known[name].paths.cwd).is_dir():
            raise InfrastructureError(
                f"The workspace {cwd} has disappeared. Resume the run to restore it."
            )

    async def copy(self, name: str, *, with_submission: bool) -> str:
        """A snapshot of the committed files alone; of a finished branch, those that are left."""
        drop = ["state"]
        if self._task and not (with_submission or self._task.starting_program):
            drop.append(f"files/{self._task.submission}")
        tree = self._ledger.trees.get(name)
        finished = name != MAIN and name not in self.leases

        def copy() -> str:
            gone = thinned_files(self.store, tree) if finished else []
            return checkpoints.edit(self.store, tree, dict.fromkeys([*drop, *gone]))

        return await self._lock.make_tree(copy)

    async def seed(self, files: Mapping[str, Path]) -> str:
        """Copy `files` into the main workspace, and return its snapshot."""
        cwd = (await self.open(Scope())).paths.cwd
        await self._lock.run(lambda: copy_files(files, cwd))
        return await self.snapshot(MAIN)

    async def merge(self, branch: str, into: str, files: str, whole: Collection[str]) -> list[str]:
        """Copy a branch's changes into an open workspace. Returns the paths that both changed."""
        base = self._ledger.bases[branch]
        folder = self._known[into].folder

        def merge() -> list[str]:
            tree, conflicts = checkpoints.merge(self.store, base, folder.snapshot(), files)
            paths = [f"files/{name}" for name in whole]
            taken = {path: checkpoints.lookup(self.store, files, path) for path in paths}
            folder.restore(checkpoints.edit(self.store, tree, taken) if taken else tree)
            return [path.removeprefix("files/") for path in conflicts]

        with self._explaining(branch):
            return await self._lock.run(merge)

    async def release(self, name: str) -> None:
        """Stop a workspace's interpreter. Its variables are saved, so it can be used again."""
        if name in self._known and (ready := self._known[name].ready):
            await asyncio.wait([ready])  # a call that was cancelled leaves it to finish
        if self._has_sandbox:
            await self.sandbox.reset(name)
        self._known.pop(name, None)

    async def remove_if_idle(self, name: str) -> None:
        """Remove a workspace's folder, unless an interpreter lives in it."""
        if name not in await self.interpreters():
            await self.release(name)
            await self._lock.run(partial(remove_folders, self._folder, [name]))
            if self._budget:
                self._budget.folders.pop(name, None)

    async def _keep_budget(self, *, at_end: bool = False) -> None:
        """Thin the run, if it is near its disk budget. Cancelling this leaves that to finish."""
        if self._writer is None:
            return
        if self._budget is None:
            images, given = self._writer.images, self._ledger.config.disk_budget
            budget = await self._lock.run(
                partial(DiskBudget, self._folder, self.store, images, given)
            )
            self._budget = self._budget or budget
        if self._thinning is None or self._thinning.done():
            if not (self._budget.is_exceeded() if at_end else self._budget.is_tight()):
                return
            self._thinning = asyncio.create_task(self._thin(self._budget, self._writer))
        await asyncio.shield(self._thinning)

    async def _thin(self, budget: DiskBudget, writer: JournalWriter) -> None:
        """Remove the folders that are not in use and then, if need be, old snapshots."""
        ledger = self._ledger
        gc.collect()  # a reference cycle may be all that holds a lease
        async with self._lock.alone():
            for name in list(budget.folders):
                preparing = name in self._known and not self.is_open(name)  # it waits for this
                if ledger.is_finished(name) and name not in self.leases and not preparing:
                    await self.release(name)
            busy = {MAIN}
            if self._has_sandbox:
                busy.update((await self.sandbox.survivors()).values())
            busy.update(await self.interpreters(), self._known)
            idle = (budget.folders.keys() & ledger.trees.keys()) - busy
            await asyncio.to_thread(remove_folders, self._folder, idle, busy)
            for name in idle:
                del budget.folders[name]
            if self.store.packs.disk_bytes > (room := budget.room_for_snapshots()):
                held = [ledger.trees[name] for name in self.leases if name in ledger.trees]
                retention = Retention(ledger, [*self._lock.pinned, *held])
                # Once this is durable, no crash can bring back an earlier state of the run.
                await writer.write_durably({"type": "note", "collected": True})
                selection = await asyncio.to_thread(retention.select, self.store, room)
                await asyncio.to_thread(selection.collect_garbage, waste=1 / 16)
            budget.thinned()

    def detach(self) -> None:
        """If commands are running, leave them to go on, as a killed driver would."""
        if "sandbox" in vars(self):
            self.sandbox.detach()

    async def close(self) -> None:
        if self._has_sandbox:
            await self.sandbox.close()
        if self._budget:
            await self._keep_budget(at_end=True)


def _link(path: Path, target: str) -> None:
    if path.is_symlink() and os.readlink(path) != target:
        path.unlink()
    if not os.path.lexists(path):
        path.symlink_to(target)
