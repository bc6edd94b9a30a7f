"""The system calls that the standard library does not wrap."""

from __future__ import annotations

import ctypes
import os
import struct
from collections.abc import Callable
from functools import cache

_libc = ctypes.CDLL(None)

_SET_DUMPABLE, _SET_CHILD_SUBREAPER, _SET_NO_NEW_PRIVS = 4, 36, 38
_AMBIENT, _RAISE, _CHROOT, _ADMIN = 47, 2, 18, 21
_CAPABILITIES = struct.pack("Ii", 0x20080522, 0)


@cache
def _function(name: str, count: int) -> Callable[..., int]:
    """A C function whose arguments each fill a word: a number, or the address of some bytes."""
    return ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * count, use_errno=True)((name, _libc))


def call(function: str, *arguments: int | str | bytes | None) -> int:
    """Call a C library function, and raise OSError if it fails."""
    result: int = _function(function, len(arguments))(
        *[os.fsencode(value) if type(value) is str else value for value in arguments]
    )
    if result < 0:
        number = ctypes.get_errno()
        paths = [value for value in arguments if isinstance(value, str)]
        raise OSError(number, " ".join([function, *paths]) + ": " + os.strerror(number))
    return result


def address(data: bytes) -> int:
    """Where `data` lies in memory; valid while the caller keeps it."""
    return ctypes.cast(ctypes.c_char_p(data), ctypes.c_void_p).value or 0


def adopt_orphans() -> None:
    call("prctl", _SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def forbid_tracing() -> None:
    call("prctl", _SET_DUMPABLE, 0, 0, 0, 0)


def keep_privileges() -> None:
    """Keep the capabilities that entering namespaces takes in the next program, as root would."""
    needed = 1 << _CHROOT | 1 << _ADMIN
    call("capset", _CAPABILITIES, struct.pack("3I12x", needed, needed, needed))
    for capability in (_CHROOT, _ADMIN):
        call("prctl", _AMBIENT, _RAISE, capability, 0, 0)


def drop_privileges() -> None:
    """Give up every capability for good. Without this, root reads any process's environment."""
    call("prctl", _SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    call("capset", _CAPABILITIES, bytes(24))
