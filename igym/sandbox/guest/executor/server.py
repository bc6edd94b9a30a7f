"""The executor's main program, which serves the requests of drivers.

Its first driver talks over stdin and stdout, beginning with a line of settings. Later ones connect
to a socket and begin with the token from those settings. A request is a JSON object with an `op`;
one with an `id` is answered by that `id` and a `result` or an `error`, with the `cpu` time of all
commands so far. `shell` and `python` start a job, and any other `op` is a method `_do_OP`.
Before its result, a job with an `endpoint` is answered with each HTTP `request` that it makes.
"""

from __future__ import annotations

import errno
import json
import os
import signal
import socket
import sys
import time
from contextlib import suppress

from ..files import remove_tree, within
from ..loop import Channel, EventLoop, Message, encode
from .command import ShellCommand
from .interpreter import Interpreter
from .jail import Jail, JailTemplate, fingerprint
from .jobs import ExecutorJob
from .tree import ProcessTrees
from .writers import Writers

_IDLE_WORKSPACES = 32
"""How many unused workspaces keep their jail and interpreter. A search makes thousands."""
_BUSY_INTERVAL, _QUIET_INTERVAL = 0.05, 1.0
_STRANGER_BYTES = 4096
_UNLIMITED = float("inf")


class Executor:
    """The jobs of one sandbox, and a jail and an interpreter for each of its workspaces."""

    def __init__(self, settings: Message) -> None:
        self._settings = settings
        os.makedirs(settings["scratch"], 0o700, exist_ok=True)
        # Held open, the folder keeps its inode number, by which drivers tell it from a copy.
        self._outbox = os.open(settings["outbox"], os.O_RDONLY)
        self._loop = EventLoop()
        self._trees = ProcessTrees(settings, self._loop)
        self._template = JailTemplate(settings, self._trees)
        self._writers: dict[str, Writers] = {}
        """By workspace. They outlast its jail."""
        self._jobs: dict[str, ExecutorJob] = {}
        self._workspaces: dict[str, tuple[Jail, Interpreter]] = {}
        self._drivers: set[Channel] = set()
        self._needed = time.monotonic()
        self._alert = False
        self._open = True

    def serve(self) -> None:
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(os.path.join(self._settings["scratch"], "socket"))
        listener.listen()
        self._loop.watch(listener.fileno(), lambda: self._accept(listener))
        self._watch_signals()
        first = Channel(self._loop, os.dup(0), os.dup(1), self._heard, self._left, _UNLIMITED)
        self._welcome(first, self._settings)
        nowhere = os.open(os.devnull, os.O_RDWR)
        os.dup2(nowhere, 0)
        os.dup2(nowhere, 1)
        self._patrol()
        first.send({"id": 0, "result": None})
        try:
            while self._open:
                self._loop.turn()
        finally:
            listener.close()
            self._shut_down()

    def _watch_signals(self) -> None:
        source, sink = os.pipe()
        os.set_blocking(sink, False)
        signal.set_wakeup_fd(sink, warn_on_full_buffer=False)
        # Handling a signal also keeps children from inheriting a driver's choice to ignore it.
        for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: None)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        self._loop.watch(source, lambda: self._signalled(os.read(source, 4096)))
        if sys.platform == "linux":
            from ..isolation.linux import adopt_orphans

            with suppress(OSError):
                adopt_orphans()

    def _signalled(self, numbers: bytes) -> None:
        if signal.SIGTERM in numbers:
            self._open = False
            return
        self._trees.reap()

    def _accept(self, listener: socket.socket) -> None:
        with suppress(OSError):
            fd = listener.accept()[0].detach()
            Channel(self._loop, fd, os.dup(fd), self._heard, self._left, _STRANGER_BYTES)

    def _welcome(self, channel: Channel, greeting: Message) -> None:
        self._drivers.add(channel)
        channel.limit = _UNLIMITED
        if self._template.policy:
            self._template.policy.protect(greeting["driver"])

    def _cpu(self) -> Message:
        return {"cpu": {self._settings["name"]: round(self._trees.cpu_seconds, 3)}}

    def _left(self, channel: Channel) -> None:
        self._drivers.discard(channel)

    def _heard(self, channel: Channel, request: Message) -> None:
        def answer(reply: Message, attached: bytes = b"") -> None:
            if "id" in request:
                channel.send({"id": request["id"], **reply, **self._cpu()}, attached)

        if channel not in self._drivers:
            if request.get("token") != self._settings["token"]:
                return channel.close()
            self._welcome(channel, request)
            return answer({"result": None})
        if request["op"] not in ("shell", "python"):
            return answer({"result": getattr(self, "_do_" + request["op"])(request)})
        job = self._jobs.get(request["key"])
        if not job and not self._can_confine(request["workspace"]):
            return answer({"result": None})
        job = job or self._start(request)
        job.move(request["cores"])
        if job.reply is None:
            job.waiters.insert(0, answer)  # It is called last, when the jail has taken stock.
            if job.endpoint:
                job.endpoint.attach(channel, answer)
            return
        answer(job.reply)

    def _can_confine(self, workspace: Message) -> bool:
        """Whether it can show and hide the right paths. A container's mounts cannot change."""
        policy, roots = self._template.policy, self._settings.get("mounted", ["/"])
        shown = all(any(within(path, root) for root in roots) for path in workspace["readable"])
        return shown and (not policy or policy.can_hide(workspace["scan"]["private"]))

    def _start(self, request: Message) -> ExecutorJob:
        job = ExecutorJob(request, self._hold)
        key = request["key"]

        def forget_failure(reply: Message) -> None:
            if "error" in reply:
                self._jobs.pop(key, None)

        def give_up() -> None:
            job.abort()
            job.finish(None)

        job.waiters.append(forget_failure)
        if options := request.get("endpoint"):
            from .endpoint import Endpoint

            job.endpoint = Endpoint(self._loop, options, self._settings["idle_seconds"], give_up)
        try:
            jail, interpreter = self._workspace(request["workspace"])
            jail.admit(job, request["workspace"]["scan"])
            self._jobs[key] = job
            if request["op"] == "shell":
                ShellCommand(jail, job)
            else:
                interpreter.submit(job)
        except OSError as error:
            job.settle({"error": str(error)})
        if not self._alert:
            self._alert = True
            self._loop.after(_BUSY_INTERVAL, self._patrol)
        return job

    def _hold(self, job: ExecutorJob, reply: Message) -> None:
        """Keep back the result of a job that someone killed, until it is clear that it died alone.

        A scheduler kills a run's processes one by one. If the driver goes too, the job was
        interrupted rather than finished, so its workspace is reset and a resume runs it again.
        """

        def decide() -> None:
            if self._drivers and self._workspaces[job.workspace][0].intact:
                return job.settle(reply)
            self._do_reset({"workspace": job.workspace})

        job.abort = lambda: self._loop.cancel(decide)
        self._loop.after(self._settings["grace_seconds"] if self._drivers else 0, decide)

    def _workspace(self, workspace: Message) -> tuple[Jail, Interpreter]:
        name = workspace["name"]
        known = self._workspaces[name][0] if name in self._workspaces else None
        if known and not (known.intact and known.fingerprint == fingerprint(workspace)):
            self._close_workspace(name)
        if name not in self._workspaces:
            busy = {job.workspace for job in self._running().values()}
            for unused in [each for each in self._workspaces if each not in busy][
                :-_IDLE_WORKSPACES
            ]:
                self._close_workspace(unused)
            jail = Jail(
                self._template, workspace, self._writers.setdefault(name, Writers(workspace["cwd"]))
            )
            self._workspaces[name] = jail, Interpreter(jail)
        self._workspaces[name] = self._workspaces.pop(name)  # The most recently used comes last.
        return self._workspaces[name]

    def _running(self) -> dict[str, ExecutorJob]:
        return {key: job for key, job in self._jobs.items() if job.reply is None}

    def _close_workspace(self, name: str) -> None:
        for key, job in self._running().items():
            if job.workspace == name:
                self._forget(key)
        if name in self._workspaces:
            jail, interpreter = self._workspaces.pop(name)
            interpreter.stop()
            jail.close()

    def _forget(self, key: str) -> None:
        job = self._jobs.pop(key, None)
        if job and job.reply is None:
            job.abort()
            job.settle({"error": "the command was ended before it finished"})

    def _do_printed(self, request: Message) -> dict[str, str]:
        return {key: job.output.text()[-request["most"] :] for key, job in self._running().items()}

    def _do_survivors(self, request: Message) -> dict[str, str]:
        return {key: job.workspace for key, job in self._jobs.items()}

    def _do_results(self, request: Message) -> dict[str, Message]:
        return {key: job.reply for key, job in self._jobs.items() if job.reply}

    def _do_interpreters(self, request: Message) -> list[str]:
        return [name for name, (_, interpreter) in self._workspaces.items() if interpreter.alive]

    def _do_unfinished(self, request: Message) -> list[str]:
        name = request["workspace"]
        if (writers := self._writers.get(name)) is None:
            return []
        writers.settle()
        paths = set(writers.cut_short)
        if name in self._workspaces:
            jail, interpreter = self._workspaces[name]
            paths |= interpreter.writing(jail.members())
        return sorted(paths)

    def _do_respond(self, request: Message) -> None:
        if (job := self._jobs.get(request["key"])) and job.endpoint:
            job.endpoint.respond(request["name"], request["response"])

    def _do_forget(self, request: Message) -> None:
        self._forget(request["key"])

    def _do_reset(self, request: Message) -> None:
        self._close_workspace(request["workspace"])
        self._jobs = {
            key: job for key, job in self._jobs.items() if job.workspace != request["workspace"]
        }

    def _do_close(self, request: Message) -> None:
        for name in list(self._workspaces):
            self._close_workspace(name)
        self._open = False

    def _patrol(self) -> None:
        """Enforce the limits, and leave when nobody has needed this process for long enough."""
        began = time.monotonic()
        self._trees.enforce_limits()
        if self._disowned():
            self._open = False
        now = time.monotonic()
        self._alert = bool(self._running())
        if self._alert or self._drivers:
            self._needed = now
        elif now - self._needed > self._settings["idle_seconds"]:
            self._leave_results()
            self._open = False
        # Hundreds of executors may share a machine, so each spends a small share of its time here.
        interval = _BUSY_INTERVAL if self._alert else _QUIET_INTERVAL
        self._loop.after(max(interval, min(50 * (now - began), 2.0)), self._patrol)

    def _disowned(self) -> bool:
        """Whether the run folder was deleted, or taken over from another host."""
        try:
            os.stat(self._settings["name"], dir_fd=self._outbox)
        except OSError as error:
            return error.errno in (errno.ENOENT, errno.ESTALE)
        return False

    def _leave_results(self) -> None:
        results = {
            key: {"workspace": job.workspace, **(job.reply or {}), **self._cpu()}
            for key, job in self._jobs.items()
        }
        with suppress(OSError):
            fd = os.open("partial", os.O_WRONLY | os.O_CREAT, 0o600, dir_fd=self._outbox)
            with open(fd, "wb") as file:
                file.write(encode(results))
            os.rename("partial", "results.json", src_dir_fd=self._outbox, dst_dir_fd=self._outbox)

    def _shut_down(self) -> None:
        self._do_close({})
        self._trees.end_all()
        remove_tree(self._settings["scratch"])


def main() -> None:
    # The driver sends nothing more until it is answered, so this cannot read too far.
    line = sys.stdin.buffer.readline()
    if line.endswith(b"\n"):
        Executor(json.loads(line)).serve()
    os._exit(0)
