"""Namespaces that give a jail its own root folder, /tmp, process table and loopback network.

They close what Landlock leaves open (`chmod`, `stat`, and on older kernels signals and sockets),
but many machines forbid them, so they are used where `enable` finds that they work.
"""

from __future__ import annotations

import _thread
import fcntl
import os
import select
import signal
import socket
import struct
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from ..files import MOVED, within
from ..loop import EventLoop
from ..processes import reap
from .grants import HIDE, WRITE, Grants
from .linux import call

_MOUNT, _IPC, _USER, _PID, _NET = 0x20000, 0x8000000, 0x10000000, 0x20000000, 0x40000000
_SAFE, _BIND, _MOVE, _RECURSIVE, _UNBINDABLE, _PRIVATE = 6, 0x1000, 0x2000, 0x4000, 1 << 17, 1 << 18
_MOUNT_SETATTR, _AT_CWD, _AT_RECURSIVE = 442, -100, 0x8000
_OPEN_TREE, _MOVE_MOUNT, _CLONE_LINK, _FROM_DESCRIPTOR = 428, 429, 0x101, 4
_SET_INTERFACE_FLAGS = 0x8914
_ORPHAN = struct.Struct("qd")
_DEVICE_LINKS = {
    "/dev/fd": "/proc/self/fd",
    "/dev/stdin": "/proc/self/fd/0",
    "/dev/stdout": "/proc/self/fd/1",
    "/dev/stderr": "/proc/self/fd/2",
    "/dev/ptmx": "pts/ptmx",
}


def _become_owner() -> None:
    """Enter a user namespace as the same user, which brings the right to make the others."""
    uid, gid = os.geteuid(), os.getegid()
    call("unshare", _USER)
    maps = {"setgroups": "deny", "uid_map": f"{uid} {uid} 1", "gid_map": f"{gid} {gid} 1"}
    for name, text in maps.items():
        with open(f"/proc/self/{name}", "wb") as file:
            file.write(text.encode())


def _succeeds(attempt: Callable[[], None]) -> bool:
    pid = os.fork()
    if pid == 0:
        try:
            attempt()
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(pid, 0)[1] == 0


def enable() -> bool:
    """Prepare this process to make namespaces, if the machine allows them."""

    def mount_proc() -> None:
        call("mount", None, "/", None, _RECURSIVE | _PRIVATE, None)
        call("mount", "proc", "/proc", "proc", _SAFE, None)
        _read_only("/proc")

    def directly() -> None:
        call("unshare", _MOUNT | _IPC | _PID | _NET)
        _start_loopback()
        if not _succeeds(mount_proc):
            raise OSError

    def as_owner() -> None:
        _become_owner()
        directly()

    if os.geteuid() == 0 and _succeeds(directly):
        return True
    # There is no way back out of a user namespace, so a child tries first.
    if _succeeds(as_owner):
        _become_owner()
        return True
    return False


def _fork_after(prepare: Callable[[], object], child: Callable[[], None]) -> int:
    """Fork from a throwaway thread, since a thread's choice of process namespace is final."""
    results: list[int | OSError] = []
    done = _thread.allocate_lock()
    done.acquire()

    def fork() -> None:
        try:
            prepare()
            pid = os.fork()
            if pid == 0:
                try:
                    child()
                finally:
                    os._exit(1)
            results.append(pid)
        except OSError as error:
            results.append(error)
        finally:
            done.release()

    _thread.start_new_thread(fork, ())
    done.acquire()
    if isinstance(results[0], OSError):
        raise results[0]
    return results[0]


def _start_loopback() -> None:
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as handle:
        fcntl.ioctl(handle, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", 1))


def _read_only(path: str, flags: int = _AT_RECURSIVE) -> None:
    attributes = struct.pack("QQQQ", 1, 0, 0, 0)
    call("syscall", _MOUNT_SETATTR, _AT_CWD, path, flags, attributes, len(attributes))


def _make(path: str, create: Callable[[str], None]) -> None:
    """Create `path` and the folders above it, unless something is there."""
    try:
        create(path)
    except FileExistsError:
        pass
    except FileNotFoundError:
        _make(os.path.dirname(path), os.mkdir)
        create(path)


def _bind(source: str, target: str, writable: bool) -> None:
    _make(target, os.mkdir if os.path.isdir(source) else os.mknod)
    call("mount", source, target, None, _BIND | _RECURSIVE, None)
    if not writable:
        _read_only(target)


def _mount(kind: str, target: str, options: str | None, flags: int = _SAFE) -> None:
    _make(target, os.mkdir)
    call("mount", kind, target, kind, flags, options)


def _divert(root: str, path: str) -> None:
    """Make `path` a link to a folder under `MOVED`. It is a mount too, so it cannot be removed."""
    link, target = root + path, root + MOVED + path
    for folder in (os.path.dirname(link), target):
        os.makedirs(folder, exist_ok=True)
    os.symlink(os.path.relpath(target, os.path.realpath(os.path.dirname(link))), link)
    fd = call("syscall", _OPEN_TREE, _AT_CWD, link, _CLONE_LINK)
    call("syscall", _MOVE_MOUNT, fd, b"", _AT_CWD, link, _FROM_DESCRIPTOR)
    os.close(fd)


def furnish(root: str, grants: Grants, shown: list[str], tmp: str, memory: int, gpu: bool) -> None:
    """Build a root folder of the `grants` at `root`, and enter it. `shown` are the user's own."""
    call("mount", None, "/", None, _RECURSIVE | _PRIVATE, None)
    _mount("tmpfs", root, "mode=755")
    call("mount", None, root, None, _UNBINDABLE, None)
    _bind(tmp, root + "/tmp", writable=True)
    _mount("tmpfs", root + "/dev/shm", f"size={memory}")
    _mount("devpts", root + "/dev/pts", "newinstance,ptmxmode=666", flags=0)
    covers = [root]
    for path, rule in grants.changes():
        # Landlock's rule for these two folders would open all that is mounted beneath them.
        exposed = path in shown and (within(path, "/tmp") or within(path, "/dev/shm"))
        if exposed and rule != HIDE and os.path.isdir(path) and not os.path.lexists(root + path):
            _divert(root, path)
        if rule != HIDE:
            _bind(path, root + path, writable=rule == WRITE)
        elif os.path.isdir(root + path):
            _mount("tmpfs", root + path, "mode=111")
            covers.append(root + path)
        elif os.path.exists(root + path):
            _bind(os.devnull, root + path, writable=False)
    for path, target in {**grants.links, **_DEVICE_LINKS}.items():
        _make(root + path, partial(os.symlink, target))
    _mount("proc", root + "/proc", None)
    if gpu:
        # CUDA writes to its own entries; the rest of /proc belongs to the whole machine.
        for entry in list(os.scandir(root + "/proc")):
            if not entry.name.isdigit() and not entry.is_symlink():
                _bind(entry.path, entry.path, writable=False)
    else:
        covers.append(root + "/proc")
    for cover in covers:
        _read_only(cover, flags=0)
    os.chdir(root)
    call("mount", root, "/", None, _MOVE, None)
    os.chroot(".")


class Namespaces:
    """One jail's namespaces. Closing them, or the executor's death, kills every process in them.

    Their first process reaps the orphans, and `on_orphan` is told the tag and CPU time of each.
    """

    def __init__(
        self,
        furnish: Callable[[], None],
        network: bool,
        loop: EventLoop,
        on_orphan: Callable[[int, float], None],
    ) -> None:
        self._loop, self._on_orphan = loop, on_orphan
        self._lifeline, far_end = socket.socketpair(type=socket.SOCK_SEQPACKET)

        def first_process() -> None:
            signal.set_wakeup_fd(-1)
            for fd in set(map(int, os.listdir("/proc/self/fd"))) - {far_end.fileno()}:
                os.closerange(fd, fd + 1)
            try:
                call("unshare", _MOUNT | _IPC | (0 if network else _NET))
                if not network:
                    _start_loopback()
                furnish()
            except OSError as error:
                far_end.send(ascii(str(error)).encode())
                return
            woken, wake = os.pipe2(os.O_NONBLOCK)
            signal.set_wakeup_fd(wake, warn_on_full_buffer=False)  # The executor handles SIGCHLD.
            far_end.send(b"ready")
            waiting = select.poll()
            for fd in (far_end.fileno(), woken):
                waiting.register(fd, select.POLLIN)
            while far_end.fileno() not in dict(waiting.poll()):
                os.read(woken, 4096)
                for _, tag, _, seconds in reap():
                    far_end.send(_ORPHAN.pack(tag, seconds))

        with far_end:
            self._pid = _fork_after(lambda: call("unshare", _PID), first_process)
        answer = self._lifeline.recv(4096)
        if answer != b"ready":
            self._lifeline.close()
            raise OSError(f"cannot set up the sandbox's namespaces: {answer.decode()}")
        self.root = f"/proc/{self._pid}/root"
        """Leads from outside to the jail's root folder."""
        names = ["pid", "mnt", "ipc", *([] if network else ["net"])]
        self.fds = [os.open(f"/proc/{self._pid}/ns/{n}", os.O_RDONLY) for n in names]
        """The process table's, and then those that a process joins by itself."""
        self._lifeline.setblocking(False)
        loop.watch(self._lifeline.fileno(), self.report_orphans)

    def report_orphans(self) -> None:
        with suppress(BlockingIOError):
            while report := self._lifeline.recv(_ORPHAN.size):
                self._on_orphan(*_ORPHAN.unpack(report))
            self._loop.unwatch(self._lifeline.fileno())

    def fork(self, child: Callable[[], None]) -> int:
        """Run `child` in a new process that has the jail's process table."""
        return _fork_after(lambda: call("setns", self.fds[0], 0), child)

    def tcp_socket(self) -> socket.socket:
        """A socket in the jail's own network. A throwaway thread goes in to make it."""
        from concurrent.futures import ThreadPoolExecutor

        def make() -> socket.socket:
            call("setns", self.fds[-1], _NET)
            return socket.socket()

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(make).result()

    def close(self) -> None:
        self._loop.unwatch(self._lifeline.fileno())
        self._lifeline.close()
        for fd in self.fds:
            os.close(fd)
