"""A workspace's isolation: Landlock, namespaces and seccomp, as far as this kernel has them."""

from __future__ import annotations

import os
import socket
from collections.abc import Callable, Iterable

from ..files import identity, lineage, within
from ..loop import EventLoop, Message
from . import grants, landlock, linux, namespaces, path_guard, seccomp
from .handover import Handover

_ACCESS = {
    grants.WRITE: landlock.WRITE,
    grants.DEVICE: landlock.USE | landlock.LIST,
}
_MOST_USES = 100
"""Of a shared layer. Each leaves some rules in it, which slow every later start."""


def _is_shown(path: str, scan: Message) -> bool:
    return any(within(root, path) or within(path, root) for root in scan["roots"])


def confine(joined: Iterable[int], layers: Iterable[int], code: bytes) -> None:
    """Put the calling process behind an `Isolation`'s `walls`, for good."""
    for fd in joined:
        linux.call("setns", fd, 0)
    linux.drop_privileges()
    for fd in layers:
        landlock.enforce(fd)
    if code:
        seccomp.enforce(code)


class SharedRules:
    """The layer of Landlock that keeps code from what is hidden in the folders that it may read.

    A rule cannot have a hole, and covers whatever appears beneath it later. So a folder with a
    hole, or one that the mount scan names, gets a rule for each entry. That takes long, so jails
    share this layer. Each adds its other rules, and is kept from its neighbours' by its own layer.
    """

    def __init__(
        self, ruleset: landlock.Ruleset, scan: Message, allowed: grants.Grants, common: set[str]
    ) -> None:
        self.ruleset, self._scan, self._uses = ruleset, scan, 0
        shown = {path for path in allowed.readable() if _is_shown(path, scan)}
        system = allowed.readable() & common - shown
        self.paths = shown | system
        """The granted paths that it has rules for."""
        holes = (hole for hole in allowed.holes() if any(within(hole, path) for path in system))
        above = {folder for hole in holes for folder in lineage(hole)}
        self._watched = [*system, *(f for f in above if any(within(f, path) for path in system))]
        self._stamps = list(map(_stamp, self._watched))
        for path in self.paths:
            ruleset.allow(path, landlock.LIST)
        for part in allowed.parts(system):
            ruleset.allow(part, landlock.READ)
        parts = allowed.parts(shown, scan["split"])
        inodes = ((ruleset.allow(part, landlock.READ), part) for part in parts)
        self.readable = {inode: part for inode, part in inodes if inode}
        """The files and whole folders in the data and mounts that may be read, by their inodes."""

    def serves(self, scan: Message) -> bool:
        """Whether one more jail can use it: nothing has changed, as by `pip install`."""
        self._uses += 1
        same = scan == self._scan and self._stamps == list(map(_stamp, self._watched))
        return same and self._uses < _MOST_USES


def _stamp(path: str) -> int | None:
    try:
        return os.stat(path).st_ctime_ns
    except OSError:
        return None


class IsolationPolicy:
    """The rules that hold for every workspace of one sandbox."""

    def __init__(self, settings: Message, readable: list[str], memory: int) -> None:
        image = self._image = settings["image"]
        self.abi = min(landlock.version(), settings["landlock"])
        if not self.abi and not image:
            raise OSError("this kernel has no Landlock; use --sandbox container or --sandbox none")
        self.namespaces: bool = settings["namespaces"] and namespaces.enable()
        if not self.namespaces and not self.abi:
            linux.forbid_tracing()
        self.network: bool = settings["network"]
        # A container without a network already has a loopback of its own.
        self.sockets = self.network or image
        self.memory = memory
        self.gpu = bool(grants.accelerators())
        libraries = os.environ.get("LD_LIBRARY_PATH", "").split(":")
        hidden = [*settings["hidden"], os.path.realpath(settings["scratch"])]
        self.grants = grants.common([*readable, *settings["mounts"]], libraries, hidden, image)
        self._covers = {path: identity(path) for path in hidden}
        self._shared: SharedRules | None = None
        self.filters: dict[bool, bytes] = {}
        """The seccomp filters, by whether the process gets a handover."""
        self.protect([])

    def ruleset(self) -> landlock.Ruleset:
        """A new ruleset, which allows nothing yet."""
        tcp = self.sockets or self.namespaces
        return landlock.Ruleset(self.abi, tcp=tcp, signals=self.namespaces)

    def shared(self, scan: Message, allowed: grants.Grants) -> SharedRules:
        if not (self._shared and self._shared.serves(scan)):
            self._shared = SharedRules(self.ruleset(), scan, allowed, self.grants.readable())
        return self._shared

    def can_hide(self, paths: list[str]) -> bool:
        """Without Landlock, only what the container's engine covered at its start stays hidden."""
        return bool(self.abi) or all(identity(p) in (None, self._covers.get(p)) for p in paths)

    def protect(self, driver: list[int]) -> None:
        """Name the `kill` targets that reach the driver, for kernels that cannot scope signals."""
        scoped = self.namespaces or self.abi >= landlock.SIGNALS
        driver = [] if self._image else driver  # Its process numbers mean nothing there.
        for handover in (
            {False, not (self.sockets or self.namespaces)} if seccomp.supported() else ()
        ):
            self.filters[handover] = seccomp.program(
                handover=handover,
                network=self.sockets,
                namespaces=self.namespaces,
                truncate=self.namespaces or not 0 < self.abi < landlock.TRUNCATION,
                protected=[] if scoped else [-1, os.getpid(), -os.getpid(), *driver],
            )


class Isolation:
    """The walls around one workspace."""

    def __init__(
        self,
        policy: IsolationPolicy,
        workspace: Message,
        private: str,
        loop: EventLoop,
        on_orphan: Callable[[int, float], None],
    ) -> None:
        self._policy, self._loop = policy, loop
        self._namespaces: namespaces.Namespaces | None = None
        self._layers: list[landlock.Ruleset] = []
        self.readable: dict[tuple[int, int], str] = {}
        """What a process that starts now may read of the data and mounts, for all its life."""
        self._scan: Message = {}
        self._writable = [workspace["cwd"], workspace["state"], *workspace["writable"], private]
        self._grants = policy.grants.copy()
        self._grants.add(workspace["readable"], grants.READ)
        # Unless the user mounted the machine's own /tmp, the private folder takes its place.
        own_tmp = policy.namespaces and self._grants.rule_for("/tmp") == grants.HIDE
        self.private = "/tmp" if own_tmp else private
        """The workspace's private folder, by the name that it has inside."""
        self._grants.add(self._writable[:-1] if own_tmp else self._writable, grants.WRITE)
        if policy.namespaces:
            root, scan = os.path.join(os.path.dirname(private), "root"), workspace["scan"]
            layout = root, self._without(scan), scan["roots"], private, policy.memory, policy.gpu
            self._namespaces = namespaces.Namespaces(
                lambda: namespaces.furnish(*layout), policy.network, loop, on_orphan
            )

    def _without(self, scan: Message) -> grants.Grants:
        allowed = self._grants.copy()
        allowed.hide(scan["private"])
        return allowed

    def follow(self, scan: Message) -> None:
        """Confine the processes that start from now on as `scan` says."""
        policy = self._policy
        if not policy.abi or scan == self._scan:
            return
        own, allowed = self._grants, self._without(scan)
        shared = policy.shared(scan, allowed)
        # Elsewhere no neighbour has a rule, so the shared layer alone keeps out what is hidden.
        readable, cwd = own.readable(), os.path.realpath(self._writable[0])
        near = {path for path in readable if _is_shown(path, scan) or within(cwd, path)}
        layer = policy.ruleset()
        for path, access in self._rules(own, {*own.parts(near), *readable - near}):
            layer.allow(path, access)
        rest = allowed.parts(allowed.readable() - shared.paths)
        for path, access in self._rules(allowed, {*rest}):
            if path not in shared.paths:
                shared.ruleset.allow(path, access)
        self._layers, self._scan, self.readable = [layer, shared.ruleset], scan, shared.readable

    def exposed_by(self, readable: dict[tuple[int, int], str]) -> bool:
        """Whether a process with these earlier rights can read something that is private now."""
        paths = {above for path in self._scan["private"] for above in lineage(path)}
        return any(identity(path) in readable for path in paths)

    def _rules(self, allowed: grants.Grants, readable: set[str]) -> list[tuple[str, int]]:
        granted = [(path, rule) for path, rule in allowed.changes() if rule != grants.HIDE]
        # A carved folder stays listable, because Python finds modules by listing folders.
        rules = [(path, landlock.LIST) for path, _ in granted if path not in readable]
        rules += [(path, landlock.READ) for path in readable]
        for path, rule in granted:
            if rule != grants.READ:
                parts = [path] if self._namespaces else allowed.parts([path])
                rules += [(part, _ACCESS[rule]) for part in parts]
        proc = landlock.READ | (landlock.USE if self._may_write_proc() else 0)
        if self._namespaces:
            own = {"/": landlock.LIST, "/proc": proc, "/dev/pts": landlock.USE}
            own["/dev/shm"] = landlock.WRITE
            own["/tmp"] = landlock.WRITE if self.private == "/tmp" else 0
            return rules + [(self._namespaces.root + path, access) for path, access in own.items()]
        shared = os.path.realpath("/dev/shm")
        # New files need a rule on the whole folder, which is too much if it holds a hidden one.
        safe = not any(
            within(path, shared) and rule == grants.HIDE for path, rule in allowed.rules.items()
        )
        return [*rules, ("/proc", proc), (shared, landlock.USE_UNLISTED if safe else 0)]

    def _may_write_proc(self) -> bool:
        """CUDA needs to, but it must not open /proc/sys to root."""
        return self._policy.gpu and bool(
            self._namespaces or os.geteuid() or os.statvfs("/proc/sys").f_flag & os.ST_RDONLY
        )

    @property
    def intact(self) -> bool:
        return not self._namespaces or os.path.exists(self._namespaces.root)

    def fork(self, child: Callable[[], None]) -> int | None:
        """Fork for `child`, if that takes more than an ordinary fork."""
        return self._namespaces.fork(child) if self._namespaces else None

    def tcp_socket(self) -> socket.socket | None:
        """A socket on the loopback that the jail's processes see. None if they need a handover."""
        if self._namespaces and not self._policy.network:
            return self._namespaces.tcp_socket()
        return socket.socket() if self._policy.sockets else None

    def walls(self, handover: bool) -> tuple[list[int], list[int], bytes]:
        """The descriptors of its namespaces and its Landlock layers, and its seccomp filter."""
        joined = self._namespaces.fds if self._namespaces else []
        return joined, [layer.fd for layer in self._layers], self._policy.filters.get(handover, b"")

    def enter(self, handover: bool) -> list[int]:
        """Confine the calling process for good, and return what to hand to `supervise`."""
        joined, layers, code = self.walls(handover)
        confine(joined[1:], layers, code)
        if self._namespaces:
            return []
        guarded = not self._policy.sockets and self._policy.abi < landlock.UNIX_SOCKETS
        return seccomp.listen_for_paths(sockets=guarded, handover=handover)

    def supervise(self, listener: int, handover: Handover | None) -> None:
        path_guard.supervise(self._loop, listener, self._writable, handover)

    def report_orphans(self) -> None:
        if self._namespaces:
            self._namespaces.report_orphans()

    def close(self) -> None:
        if self._namespaces:
            self._namespaces.close()
        self._layers = []
