"""A jail: where one workspace's processes start, with their environment and isolation."""

from __future__ import annotations

import _thread
import fcntl
import os
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import suppress

from .. import processes
from ..files import identity, listing, remove_tree
from ..isolation import grants
from ..loop import Message
from .jobs import ExecutorJob
from .limits import restrain, thread_counts
from .tree import ProcessTree, ProcessTrees
from .writers import Writers

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..isolation.handover import Handover
    from ..isolation.policy import Isolation, IsolationPolicy
    from .endpoint import Endpoint
    from .warm import WarmInterpreters

PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
_LOST = "HOME and the temporary folder (/tmp or $TMPDIR) were lost, and start empty again."
_STEERING = ("PATH", "PYTHON", "HOME", "TMPDIR", "BASH_ENV", "LD_PRELOAD")
"""Variables that could lead a warm interpreter, outside the jail, to what code has written."""
_SYSTEM_PATH = ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"]


def _aside(fd: int) -> int:
    """A copy of `fd` that filling the first few descriptors will not overwrite."""
    return fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, 10)


class JailTemplate:
    """What all the jails of one executor share."""

    def __init__(self, settings: Message, trees: ProcessTrees) -> None:
        self.settings, self.trees = settings, trees
        launchers = self._launchers()
        self.policy: IsolationPolicy | None = None
        self.warm: WarmInterpreters | None = None
        if settings["isolate"]:
            from ..isolation import policy

            readable = [PACKAGE, settings["cloudpickle"]]
            self.policy = policy.IsolationPolicy(settings, readable, trees.limits.memory)
            self.policy.grants.add(launchers, grants.READ)
            # Without namespaces code could stop a warm interpreter, and an image could steer it.
            if self.policy.namespaces and not settings["image"]:
                from . import warm

                self.warm = warm.WarmInterpreters(settings["scratch"], trees)
        self.environment = self._environment(launchers)

    def _launchers(self) -> list[str]:
        """A folder that makes `python` and `python3` this interpreter, unless its own does."""
        names = ("python", "python3")
        beside = {os.path.join(os.path.dirname(sys.executable), name) for name in names}
        if set(map(os.path.realpath, beside)) == {os.path.realpath(sys.executable)}:
            return []
        folder = os.path.join(self.settings["scratch"], "bin")
        os.mkdir(folder)
        quoted = os.fsencode(sys.executable).replace(b"'", b"'\\''")
        for name in names:
            # A link would not do: it hides a virtual environment from its interpreter.
            with open(os.path.join(folder, name), "wb") as file:
                file.write(b"#!/bin/sh\nexec '%s' \"$@\"\n" % quoted)
            os.chmod(file.name, 0o755)
        return [folder]

    def _environment(self, launchers: list[str]) -> dict[str, str]:
        folders = [*launchers, os.path.dirname(sys.executable)]
        for folder in filter(os.path.isabs, os.environ.get("PATH", "").split(":")):
            real = os.path.realpath(folder)
            if not self.policy or self.policy.grants.rule_for(real) != grants.HIDE:
                folders.append(folder)
        environment = {
            "LANG": "C.UTF-8" if sys.platform == "linux" else "en_US.UTF-8",
            **(os.environ if self.settings["image"] else {}),
            "PATH": ":".join(dict.fromkeys([*folders, *_SYSTEM_PATH])),
            "TERM": "dumb",
            "GIT_CONFIG_NOSYSTEM": "1",  # Git gives up when it is denied /etc/gitconfig.
            "MPLBACKEND": "Agg",
            # numpy's idle threads spin for 2**28 cycles by default, on cores that others need.
            "OPENBLAS_THREAD_TIMEOUT": "20",
            # What a script printed before it was killed must not be left in its buffer.
            "PYTHONUNBUFFERED": "1",
            # Bytecode is trusted by size and whole second, so a quick edit would go unnoticed.
            "PYTHONDONTWRITEBYTECODE": "1",
            # Hashes that saved variables hold must still be right in the next interpreter.
            "PYTHONHASHSEED": "0",
        }
        user_base = grants.user_base()
        return {**environment, "PYTHONUSERBASE": user_base} if user_base else environment


def fingerprint(workspace: Message) -> list[object]:
    """A value that differs when a workspace's folders are not those that its jail was built on."""
    try:
        status = os.stat(workspace["cwd"])
    except OSError as error:
        raise OSError(f"the workspace {workspace['cwd']} is gone ({error.strerror})") from None
    if status.st_mode & 0o700 != 0o700:
        os.chmod(workspace["cwd"], status.st_mode | 0o700)  # An earlier command locked itself out.
    if not os.path.isdir(workspace["state"]):
        os.makedirs(workspace["state"])
    paths = [workspace["state"], *workspace["writable"], *workspace["readable"]]
    return [{**workspace, "scan": None}, status.st_dev, status.st_ino, *map(identity, paths)]


class Jail:
    """One workspace, ready to run processes. It has a private folder for `HOME` and `TMPDIR`."""

    def __init__(self, template: JailTemplate, workspace: Message, writers: Writers) -> None:
        self._template, self.settings, self.trees = template, template.settings, template.trees
        self.workspace, self.writers = workspace, writers
        self.fingerprint = fingerprint(workspace)
        self._private = os.path.join(self.settings["scratch"], str(self.trees.next_tag())[-6:])
        os.makedirs(os.path.join(self._private, "home"))
        self.isolation: Isolation | None = None
        if template.policy:
            from ..isolation import policy

            self.isolation = policy.Isolation(
                template.policy, workspace, self._private, self.trees.loop, self.trees.charge
            )
        inside = self.isolation.private if self.isolation else self._private
        self._own = {"TMPDIR": inside, "HOME": inside + "/home"}
        self._tags: set[int] = set()
        self._furniture = {*listing(self._private), ".cells"}  # The kernel keeps sources there.
        # Being in the workspace's snapshots, this file outlasts the jail and the machine.
        self._mark = os.path.join(workspace["state"], "home-was-used")
        self._marked = os.path.lexists(self._mark)
        self._untold = {"shell", "python"} if self._marked else set()

    @property
    def intact(self) -> bool:
        """False once the process that holds the jail's namespaces has been killed."""
        return not self.isolation or self.isolation.intact

    def admit(self, job: ExecutorJob, scan: Message) -> None:
        """Prepare for a job, and tell it if an earlier jail's private folder was lost."""
        if self.isolation:
            self.isolation.follow(scan)
        if job.op in self._untold:
            self._untold.remove(job.op)
            job.notes.append(_LOST)
        job.waiters.append(self._after_job)

    def _after_job(self, reply: Message) -> None:
        self.writers.settle()
        used = listing(self._private + "/home") or set(listing(self._private)) - self._furniture
        with suppress(OSError):
            if used:
                self._marked = True
                os.close(os.open(self._mark, os.O_CREAT | os.O_EXCL, 0o644))
            elif self._marked and "result" in reply:
                self._marked = False
                os.unlink(self._mark)

    def start(
        self,
        argv: list[str],
        job: ExecutorJob,
        extra: list[int],
        on_exit: Callable[[int], None],
        on_excess: Callable[[str], None],
    ) -> ProcessTree:
        """Start `argv` for `job`. `extra` become its descriptors 3, 4 and so on."""
        workspace = self.workspace
        tree = ProcessTree(
            self.trees,
            lambda tag, output: self._spawn(argv, job, tag, [output, output, *extra]),
            [workspace["cwd"], workspace["state"], *workspace["writable"], self._private],
            self.writers.killing,
            self.isolation.report_orphans if self.isolation else lambda: None,
        )
        tree.cores, tree.on_exit, tree.on_excess = job.cores, on_exit, on_excess
        tree.serve(job.output)
        self._tags = {tag for tag in (*self._tags, tree.tag) if tag in self.trees.by_tag}
        return tree

    def members(self) -> list[int]:
        """The processes of all its trees."""
        tags = self._tags & self.trees.by_tag.keys()
        return [pid for pid, tag in self.trees.finder.tags().items() if tag in tags] if tags else []

    def _spawn(self, argv: list[str], job: ExecutorJob, tag: int, fds: list[int]) -> int:
        """Start `argv` in its own session. `fds` become its descriptors 1, 2 and so on."""
        if job.script and (forked := self._fork_warm(job, job.script, tag, fds[0])):
            return forked
        handover = self._open(job.endpoint) if job.endpoint else None
        limits = self.trees.limits
        environment = {**self._template.environment, **self._own, **job.env}
        environment[processes.VARIABLE] = str(tag)
        environment.update(job.endpoint.env if job.endpoint else {})
        environment.update(thread_counts(environment, job.cores))
        ours, theirs = socket.socketpair()

        def child() -> None:
            report = socket.socket(fileno=_aside(theirs.fileno()))
            try:
                restrain(tag, job.cores, limits.disk, limits.processes)
                listeners = self._prepare(fds, bool(handover))
                if listeners:
                    socket.send_fds(report, [b" "], listeners)
                os.execve(argv[0], argv, environment)
            except BaseException as error:
                report.send(f"cannot start {argv[0]}: {error}".encode(errors="replace"))
            finally:
                os._exit(1)

        with ours:
            with theirs:
                pid = (self.isolation and self.isolation.fork(child)) or os.fork()
                if pid == 0:
                    child()
            reason, listeners, _, _ = socket.recv_fds(ours, 4096, 1)
            if self.isolation and listeners:
                os.set_inheritable(listeners[0], False)
                self.isolation.supervise(listeners[0], handover)
                reason = ours.recv(4096)
        if reason:
            raise OSError(reason.decode(errors="replace"))
        return pid

    def _fork_warm(self, job: ExecutorJob, script: Message, tag: int, output: int) -> int | None:
        """Start a script from a warm interpreter, unless it might start otherwise in this jail."""
        warm, limits = self._template.warm, self.trees.limits
        steered = any(name.startswith(_STEERING) for name in job.env)
        if not (warm and self.isolation) or self._tags or steered or job.endpoint:
            return None
        environment = {**self._template.environment, **job.env}
        environment.update(thread_counts(environment, job.cores))
        if not (interpreter := warm.find(script, environment)):
            return None
        joined, layers, code = self.isolation.walls(handover=False)
        order = {**script, "cwd": self.workspace["cwd"], "tag": tag, "cores": [*job.cores]}
        order.update(disk=limits.disk, processes=limits.processes, filter=code.hex())
        order.update(namespaces=len(joined) - 1, env={**self._own, processes.VARIABLE: str(tag)})
        return interpreter.fork(order, [output, *joined, *layers])

    def _open(self, endpoint: Endpoint) -> Handover | None:
        """Let the next process reach `endpoint`: by a port or, where there is none, a handover."""
        if listener := self.isolation.tcp_socket() if self.isolation else socket.socket():
            endpoint.listen(listener)
            return None
        from ..isolation.handover import Handover

        return Handover(endpoint.port, endpoint.serve)

    def _prepare(self, fds: list[int], handover: bool) -> list[int]:
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        sources = list(map(_aside, fds))
        listeners = list(map(_aside, self.isolation.enter(handover))) if self.isolation else []
        os.chdir(self.workspace["cwd"])
        # Opened after confinement, since an outside descriptor would let root chmod the device.
        sources.insert(0, _aside(os.open(os.devnull, os.O_RDONLY)))
        for target, source in enumerate(sources):
            os.dup2(source, target)
        return listeners

    def close(self) -> None:
        if self.isolation:
            self.isolation.close()
        # Removing folders waits for the disk. What is left at the end goes with the scratch folder.
        _thread.start_new_thread(remove_tree, (self._private,))
