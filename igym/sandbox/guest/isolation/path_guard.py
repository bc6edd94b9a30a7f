"""A guard on the calls that Landlock does not cover, for a jail that has no namespaces.

They change a file's mode, owner, times or attributes, or connect to a unix socket. Seccomp pauses
each one until the executor has looked at its path. That stops a stray `chmod -R` or `docker run`,
but not code that swaps the path after the look. `connect` is paused only in a jail that can make no
internet socket, so its address is read as a path.
"""

from __future__ import annotations

import errno
import fcntl
import os
import select
import struct

from ..files import within
from ..loop import EventLoop
from .handover import Handover

_RECEIVE, _SEND, _CONTINUE = 0xC0502100, 0xC0182101, 1
_AT_CWD, _AT_NOFOLLOW = -100, 0x100

# Each call's numbers on x86-64 and AArch64, and what its first arguments are: a path (P), a path
# whose last link is not followed (L), a descriptor (D), flags (F), a socket's address (S) and its
# length (N), or anything else (.).
CALLS = {
    "chmod": ((90, None), "P"),
    "chown": ((92, None), "P"),
    "connect": ((42, 203), ".SN"),
    "fchmod": ((91, 52), "D"),
    "fchmodat": ((268, 53), "DP"),
    "fchmodat2": ((452, 452), "DP.F"),
    "fchown": ((93, 55), "D"),
    "fchownat": ((260, 54), "DP..F"),
    "fremovexattr": ((199, 16), "D"),
    "fsetxattr": ((190, 7), "D"),
    "futimesat": ((261, None), "DP"),
    "lchown": ((94, None), "L"),
    "lremovexattr": ((198, 15), "L"),
    "lsetxattr": ((189, 6), "L"),
    "removexattr": ((197, 14), "P"),
    "removexattrat": ((466, 466), "DPF"),
    "setxattr": ((188, 5), "P"),
    "setxattrat": ((463, 463), "DPF"),
    "utime": ((132, None), "P"),
    "utimensat": ((280, 88), "DP.F"),
    "utimes": ((235, None), "P"),
}
_SHAPES = {numbers[os.uname().machine != "x86_64"]: shape for numbers, shape in CALLS.values()}


def _target(pid: int, number: int, values: list[int]) -> str:
    """The real path of the file that a paused call is about."""
    arguments = {kind: values[index] for index, kind in enumerate(_SHAPES[number])}
    descriptor = struct.unpack("i", struct.pack("I", arguments.get("D", _AT_CWD) & 0xFFFFFFFF))[0]
    start = f"/proc/{pid}/cwd" if descriptor == _AT_CWD else f"/proc/{pid}/fd/{descriptor}"
    address, length, name = arguments.get("P") or arguments.get("L"), 4096, ""
    if "S" in arguments:  # The path follows the address family. An abstract one reads as empty.
        address, length = arguments["S"] + 2, min(max(arguments["N"] - 2, 0), length)
    if address:
        with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
            name = os.fsdecode(os.pread(memory.fileno(), length, address).partition(b"\0")[0])
    if name.startswith("/proc/self/"):
        name = name.replace("self", str(pid), 1)
    path = os.path.join(start, name)
    if "L" in arguments or arguments.get("F", 0) & _AT_NOFOLLOW:
        folder, last = os.path.split(path)
        return os.path.normpath(os.path.join(os.path.realpath(folder), last))
    return os.path.realpath(path)


def supervise(
    loop: EventLoop, listener: int, writable: list[str], handover: Handover | None
) -> None:
    """Answer the calls that arrive on `listener`, which is closed when its processes are gone."""
    folders = [os.path.realpath(path) for path in (*writable, "/dev/shm")]
    pending = select.poll()
    pending.register(listener, select.POLLIN)

    def allowed(pid: int, number: int, values: list[int]) -> bool:
        try:
            path = _target(pid, number, values)
        except (OSError, OverflowError, RecursionError):
            return False
        return any(within(path, folder) for folder in folders) or not os.path.lexists(path)

    def answer() -> None:
        events = sum(event for _, event in pending.poll(0))
        if not events & select.POLLIN:
            if events:
                loop.unwatch(listener)
                os.close(listener)
            return
        request = bytearray(80)
        try:
            fcntl.ioctl(listener, _RECEIVE, request)
            cookie, pid, number, *values = struct.unpack("QI4xi12x6Q", request)
            if handover and handover.give_socket(listener, cookie, number, values):
                return
            if handover and (error := handover.verdict(pid, number, values)) is not None:
                verdict = (-error, 0)
            else:
                verdict = (0, _CONTINUE) if allowed(pid, number, values) else (-errno.EPERM, 0)
            fcntl.ioctl(listener, _SEND, struct.pack("QqiI", cookie, 0, *verdict))
        except OSError:
            pass  # The caller was killed meanwhile.

    loop.watch(listener, answer)
