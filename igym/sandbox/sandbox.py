"""The driver's side of the sandbox."""

import asyncio
import os
import subprocess
import sys
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import anyio

from igym.errors import SandboxError, UsageError
from igym.sandbox.backends import BACKENDS
from igym.sandbox.backends.base import ExecutorSocket, cloudpickle_folder
from igym.sandbox.config import SandboxConfig
from igym.sandbox.control import VERSION, ControlFolder, ExecutorRecord
from igym.sandbox.endpoint import EndpointOptions, RelayedRequest
from igym.sandbox.guest.loop import reuse_large_buffers
from igym.sandbox.link import ExecutorLink, LinkLost
from igym.sandbox.mount_scan import MountScan
from igym.sandbox.outcome import Outcome
from igym.sandbox.scripts import script_of
from igym.sandbox.workspace import WorkspacePaths

IDLE_SECONDS = 15 * 60.0
"""How long an executor with nothing to do waits for a driver."""
GRACE_SECONDS = 2.0
"""How long the driver must outlive a killed command for that death to be the command's result."""
KERNEL_FEATURES = {"landlock": sys.maxsize, "namespaces": True}
"""The most that is used of what the kernel offers. Tests lower it to stand in for older systems."""

_PATIENCE = 30.0
_START_SECONDS = 3600.0  # An engine may have to download its image first.
_PASSED = (
    *("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"),
    *("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "TZ"),
)


class Sandbox:
    """Runs one run's commands and cells under an executor, which it starts or finds again.

    `folder` is the sandbox's own. `hidden` paths are unreadable even beneath an allowed folder,
    except for what a workspace is given inside them. `shared` are the roots of all that workspaces
    will be given, which a container has to mount when it starts.

    Trouble with the sandbox itself raises SandboxError and is never an Outcome.
    """

    def __init__(
        self,
        config: SandboxConfig,
        folder: Path,
        *,
        hidden: Sequence[Path] = (),
        shared: Sequence[Path] = (),
    ) -> None:
        self.config = config
        self.cpu: dict[str, float] = {}
        """For each executor by name, the CPU seconds of all its commands, finished or not."""
        self._backend = BACKENDS[config.kind]
        self._scans: dict[tuple[str, ...], MountScan] = {}
        self._control = ControlFolder(Path(os.path.realpath(folder)))
        self._hidden = [os.path.realpath(path) for path in (*hidden, folder)]
        self._shared = [os.path.abspath(path) for path in shared]
        self._lock = asyncio.Lock()
        self._queue = asyncio.Lock()
        """Keeps requests in their order while the mounts are scanned."""
        self._link: ExecutorLink | None = None
        self._record: ExecutorRecord | None = None
        self._child: subprocess.Popen[bytes] | None = None
        self._searched = self._detached = False
        self._running = 0
        self._ended = ""
        """The key of the latest result."""
        self._left: dict[str, Any] = {}
        """Results from an executor that has exited."""
        self._succeeded: set[str] = set()
        """The workspaces in which that executor's last command ended well."""
        self._released: set[str] = set()
        """Keys that were released before there was anyone to tell."""

    async def shell(
        self,
        workspace: WorkspacePaths,
        key: str,
        command: str,
        *,
        timeout: float | None,
        env: Mapping[str, str] = {},
        output_limit: int = 30_000,
        cores: Sequence[int] = (),
        endpoint: EndpointOptions | None = None,
        preload: Sequence[str] | None = (),
    ) -> Outcome:
        """Run `command`, or collect the one already known by `key`.

        Whatever it leaves running is ended. Cancelling kills it first, and frees its key.
        Given `cores`, it runs on those alone, and numerical libraries start as many threads.
        `preload` are trusted modules, and their path, that its script may find imported. With None
        a script is never forked from a warm interpreter, so its times always include its start.
        """
        script = None if preload is None else script_of(command, str(workspace.cwd), preload)
        return await self._run(
            "shell", workspace, key, command, timeout, env, output_limit, cores, endpoint, script
        )

    def respond(self, key: str, name: str, response: Mapping[str, Any]) -> None:
        """Answer a request to a command's endpoint with a `status`, `headers` and Latin-1 `body`.

        If it is marked `paid` and its client has given up, it answers that client's next try.
        One that is only marked `delayed` says that a client which gives up is not to blame.
        """
        if self._link:
            self._link.tell({"op": "respond", "key": key, "name": name, "response": response})

    async def python(
        self,
        workspace: WorkspacePaths,
        key: str,
        code: str,
        *,
        timeout: float | None,
        env: Mapping[str, str] = {},
        output_limit: int = 30_000,
        cores: Sequence[int] = (),
    ) -> Outcome:
        """Like `shell`, for a cell in the workspace's persistent interpreter."""
        return await self._run("python", workspace, key, code, timeout, env, output_limit, cores)

    async def printed(self, most: int) -> dict[str, str]:
        """The last `most` characters of each running command's output, by key. Starts nothing."""
        with suppress(LinkLost):
            if self._link and self._running:
                return dict(await self._link.ask({"op": "printed", "most": most}))
        return {}

    async def survivors(self) -> dict[str, str]:
        """The workspace of each key that is running or finished and was not released.

        Starts nothing. Whatever a dead executor left running has been ended when this returns.
        """
        known = await self._ask_if_alive({"op": "survivors"}) or {}
        return {key: entry["workspace"] for key, entry in self._left.items()} | known

    async def outcomes(self) -> dict[str, Outcome]:
        """By key, the outcomes of the `survivors` that have finished. Starts nothing."""
        replies = await self._ask_if_alive({"op": "results"}) or {}
        done = ((key, reply.get("result")) for key, reply in (self._left | replies).items())
        return {key: Outcome.from_executor(result) for key, result in done if result}

    async def interpreters(self) -> set[str]:
        """The workspaces whose interpreter is alive. Starts nothing."""
        return set(await self._ask_if_alive({"op": "interpreters"}) or ())

    async def unfinished(self, workspace: str) -> list[str] | None:
        """A workspace's half-written files, relative to its `cwd`; `None` if the executor is gone.

        They are those that its processes are writing, and those that were open for
        writing when their process was stopped and have not been written since. Starts nothing.
        """
        paths: list[str] | None = await self._ask_if_alive(
            {"op": "unfinished", "workspace": workspace}
        )
        return [] if paths is None and workspace in self._succeeded else paths

    def release(self, key: str) -> None:
        """Forget `key`, whose result the caller has recorded."""
        if self._left.pop(key, None):
            self._control.keep(self._left)
        elif self._link:
            self._link.tell({"op": "forget", "key": key}, urgent=key != self._ended)
        elif not self._searched:
            self._released.add(key)

    async def reset(self, workspace: str) -> None:
        """End a workspace's commands and interpreter, and forget their keys. Starts nothing."""
        if self._detached:
            return
        await self._ask_if_alive({"op": "reset", "workspace": workspace})
        for key in [key for key, entry in self._left.items() if entry["workspace"] == workspace]:
            self.release(key)

    def detach(self) -> None:
        """If commands are running, no cancelled call, `reset` or `close` will end them."""
        self._detached = self._running > 0

    async def close(self) -> None:
        """End everything and forget every key. The sandbox can be used again afterwards."""
        if self._detached and self._link:
            self._link.close()
            return
        with anyio.CancelScope(shield=True):
            async with self._lock:
                link = await self._find()
                orderly = False
                with anyio.move_on_after(_PATIENCE), suppress(LinkLost):
                    if link:
                        await link.ask({"op": "close"})
                        await link.lost.wait()
                        orderly = True
                await self._clear_up(orderly)
                self._left = {}
                self._control.clear()

    async def _run(
        self,
        op: str,
        workspace: WorkspacePaths,
        key: str,
        text: str,
        timeout: float | None,
        env: Mapping[str, str],
        output_limit: int,
        cores: Sequence[int],
        endpoint: EndpointOptions | None = None,
        script: dict[str, Any] | None = None,
    ) -> Outcome:
        if output_limit < 0 or (timeout is not None and not timeout >= 0):
            raise UsageError("A timeout or output limit cannot be negative.")
        paths = dict(workspace.message)
        names = (*_PASSED, *self.config.env, *self._backend.variables)
        passed = {name: os.environ[name] for name in names if name in os.environ}
        request: dict[str, Any] = {"op": op, "workspace": paths, "key": key, "text": text}
        request |= {"timeout": timeout, "env": {**passed, **env}, "cores": [*cores]}
        request |= {"output_limit": output_limit, "script": script}
        if endpoint:
            reuse_large_buffers()
            request["endpoint"] = {"env": dict(endpoint.env), "most_bytes": endpoint.most_bytes}
        for _ in range(3):
            async with self._queue:
                paths["scan"] = await self._scan(paths["scanned"])
            if result := await self._request(request, endpoint):
                break
            # This executor cannot hide or show what it now must, but a new one can.
            async with self._queue:
                while self._running:
                    await asyncio.sleep(0.05)
                await self.close()
        else:
            raise SandboxError("The container cannot hide the data's credentials. Move them.")
        # A command whose workspace vanished under it has not really succeeded or failed.
        if not os.path.isdir(paths["cwd"]):
            self.release(key)
            raise SandboxError(
                f"The workspace {paths['cwd']} is gone. Resume the run to restore it."
            )
        self._ended = key
        return Outcome.from_executor(result)

    async def _scan(self, readable: list[str]) -> dict[str, Any]:
        """What must be hidden just now in the folders that the user shows."""
        shown = (*self.config.mounts, *readable) if self._backend.isolates else ()
        first = shown not in self._scans
        scan = self._scans[shown] = self._scans.get(shown) or MountScan(shown, self._hidden)
        if shown:
            await anyio.to_thread.run_sync(scan.refresh, abandon_on_cancel=True)
        for problem in scan.problems if first else ():
            warnings.warn(problem, stacklevel=1)
        return scan.message

    async def _request(self, request: dict[str, Any], endpoint: EndpointOptions | None) -> Any:
        def relay(asked: dict[str, Any]) -> None:
            if endpoint:
                endpoint.on_request(RelayedRequest(**asked))

        key = request["key"]
        async with self._lock:
            link = await self._find()
            if key in self._left:
                return self._left[key]["result"]
            link = link or await self._start(request["workspace"])
        self._running += 1
        try:
            return await link.ask(request, relay)
        except asyncio.CancelledError:
            with anyio.move_on_after(_PATIENCE, shield=True), suppress(LinkLost):
                if not self._detached:
                    await link.ask({"op": "forget", "key": key})
            raise
        except LinkLost as error:
            words = self._control.last_words()
            async with self._lock:
                await self._find()
            raise SandboxError(f"{error} {words}".strip()) from None
        finally:
            self._running -= 1

    async def _ask_if_alive(self, request: dict[str, Any]) -> Any:
        async with self._lock:
            while link := await self._find():
                with suppress(LinkLost):
                    return await link.ask(request)
        return None

    async def _find(self) -> ExecutorLink | None:
        """The link to this folder's executor, if it is alive. Otherwise nothing of it is left."""
        if self._link and not self._link.lost.is_set():
            return self._link
        if not self._searched:
            record = self._record = self._control.read()
            if record and record.path == str(self._control.path) and record.version == VERSION:
                self._link = await self._attach(record)
                if not self._link:
                    await self._clear_up(orderly=False)
                self._left = self._control.results()
                for entry in self._left.values():
                    self.cpu.update(entry.get("cpu", {}))
                    if "result" in entry and Outcome(**entry["result"]).ok:
                        self._succeeded.add(entry["workspace"])
            else:
                await self._clear_up(orderly=False)
                # An executor on another host sees this, and stops writing to the folder.
                self._control.clear()
            self._searched = True
            while self._released:
                self.release(self._released.pop())
            if self._link:
                return self._link
        await self._clear_up(orderly=False)
        return None

    async def _attach(self, record: ExecutorRecord) -> ExecutorLink | None:
        if reached := BACKENDS[record.kind].connect(record):
            with anyio.move_on_after(_PATIENCE), suppress(LinkLost):
                return await self._greet(reached, {"token": record.token})
        return None

    async def _greet(self, reached: ExecutorSocket, greeting: dict[str, Any]) -> ExecutorLink:
        self._child = reached.process
        greeting = {**greeting, "driver": [os.getpid(), -os.getpgrp()]}
        return await ExecutorLink.open(reached.connection, greeting, self.cpu)

    async def _start(self, workspace: dict[str, Any]) -> ExecutorLink:
        if not os.path.isdir(workspace["cwd"]):
            raise SandboxError(f"The workspace {workspace['cwd']} is gone. Resume to restore it.")
        try:
            record = self._record = self._backend.register(self.config, self._control)
            self._control.keep(self._left)
            self._succeeded.clear()
            os.mkdir(record.scratch, 0o700)
            settings = self._settings(record)
            with self._control.log.open("wb") as log:
                reached = await anyio.to_thread.run_sync(
                    self._backend.start, self.config, record, settings, workspace, log
                )
            with anyio.fail_after(_START_SECONDS):
                self._link = await self._greet(reached, settings)
        except (OSError, LinkLost) as error:
            await self._clear_up(orderly=False)
            cause = self._control.last_words() or error
            raise SandboxError(
                f"The {self.config.kind} sandbox could not start: {cause}\n"
                "`igym doctor` shows what this machine supports."
            ) from None
        return self._link

    def _settings(self, record: ExecutorRecord) -> dict[str, Any]:
        config = self.config
        return {
            **KERNEL_FEATURES,
            **{name: getattr(record, name) for name in ("name", "token", "tag", "scratch")},
            **{name: getattr(config, name) for name in ("memory", "processes", "disk", "network")},
            "isolate": self._backend.isolates,
            "image": False,
            "mounts": [os.path.abspath(path) for path in config.mounts],
            "hidden": [*self._hidden],
            "shared": self._shared,
            "outbox": str(self._control.outbox),
            "cloudpickle": str(cloudpickle_folder()),
            "idle_seconds": IDLE_SECONDS,
            "grace_seconds": GRACE_SECONDS,
        }

    async def _clear_up(self, orderly: bool) -> None:
        """Wait for the executor to be gone, and unless it left in good order, make it so."""
        link, record, child = self._link, self._record, self._child
        if link:
            link.close()
        with anyio.CancelScope(shield=True):
            if record:
                await anyio.to_thread.run_sync(BACKENDS[record.kind].clear, record, orderly)
            if child:
                child.kill()
                while child.poll() is None:
                    await asyncio.sleep(0.001)
        self._link = self._record = self._child = None
