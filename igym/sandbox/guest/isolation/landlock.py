"""Landlock: an allow-list of files that any process can impose on itself."""

from __future__ import annotations

import os
import stat
import struct

from .linux import call

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446

EXECUTE, WRITE_FILE, READ_FILE, LIST = 1, 2, 4, 8
_REMOVE_FILE, _MAKE_CHAR, _MAKE_FILE, _MAKE_BLOCK = 1 << 5, 1 << 6, 1 << 8, 1 << 11
_REFER, _TRUNCATE, _IOCTL, _CONNECT_UNIX = 1 << 13, 1 << 14, 1 << 15, 1 << 16
_ABSTRACT_SOCKETS, _SIGNALS = 1, 2
_ON_FILES = EXECUTE | WRITE_FILE | READ_FILE | _TRUNCATE | _IOCTL | _CONNECT_UNIX

READ = EXECUTE | READ_FILE | LIST
WRITE = ((1 << 17) - 1) & ~(_MAKE_CHAR | _MAKE_BLOCK)
USE = READ_FILE | WRITE_FILE | _TRUNCATE | _IOCTL
"""Open what exists for reading and writing."""
USE_UNLISTED = USE | _MAKE_FILE | _REMOVE_FILE
"""Make and use files in a shared folder, without learning the names of other people's."""

# The version of Landlock that brought each control.
TRUNCATION, TCP, SIGNALS, UNIX_SOCKETS = 3, 4, 6, 9
_SINCE = {_REFER: 2, _TRUNCATE: TRUNCATION, _IOCTL: 5, _CONNECT_UNIX: UNIX_SOCKETS}


def version() -> int:
    """The kernel's Landlock ABI version, or 0 if it has none."""
    try:
        return call("syscall", _CREATE_RULESET, None, 0, 1)
    except OSError:
        return 0


class Ruleset:
    """Rules that deny all that Landlock version `abi` can, except what `allow` names."""

    def __init__(self, abi: int, *, tcp: bool, signals: bool) -> None:
        self._handled = (1 << 13) - 1 + sum(bit for bit, since in _SINCE.items() if abi >= since)
        network = 0b11 if abi >= TCP and not tcp else 0
        scopes = _ABSTRACT_SOCKETS | (0 if signals else _SIGNALS) if abi >= SIGNALS else 0
        attributes = struct.pack("QQQ", self._handled, network, scopes)
        self.fd = call("syscall", _CREATE_RULESET, attributes, len(attributes), 0)

    def __del__(self) -> None:
        if hasattr(self, "fd"):
            os.close(self.fd)

    def allow(self, path: str, access: int) -> tuple[int, int] | None:
        """Grant `access` to `path` and all beneath it, and return its device and inode.

        Links and missing paths grant nothing.
        """
        try:
            fd = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        except OSError:
            return None
        try:
            status = os.fstat(fd)
            mode = status.st_mode
            access &= self._handled if stat.S_ISDIR(mode) else self._handled & _ON_FILES
            if not access or stat.S_ISLNK(mode):
                return None
            call("syscall", _ADD_RULE, self.fd, 1, struct.pack("=Qi", access, fd), 0)
            return status.st_dev, status.st_ino
        finally:
            os.close(fd)


def enforce(ruleset: int) -> None:
    call("syscall", _RESTRICT_SELF, ruleset, 0)
