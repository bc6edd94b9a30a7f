"""The executor's side of the warm interpreters; `forks` is the other side."""

from __future__ import annotations

import os
import socket
from contextlib import suppress

from ..isolation.linux import keep_privileges
from ..loop import Message, encode
from .jobs import SHELL

_PROGRAM = os.path.join(os.path.dirname(os.path.dirname(os.path.abspath(__file__))), "warm.py")
_KEPT = 2
_WORTH_IT = 3
"""How many scripts must begin alike before an interpreter is started for them."""


class WarmInterpreters:
    """The interpreters for the latest kinds of script. `scratch` is a folder that no jail has."""

    def __init__(self, scratch: str) -> None:
        self._scratch = scratch
        self._seen: dict[str, int] = {}
        self._kept: dict[str, socket.socket] = {}

    def fork(self, order: Message, environment: dict[str, str], fds: list[int]) -> int | None:
        """The process that runs a script. None if no interpreter is ready: then none was made."""
        command = " ".join([order["python"], '"$0"', *order["imports"]])
        key = repr((command, environment))
        if not (interpreter := self._find(key, command, environment)):
            return None
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with ours:
            with theirs, suppress(ConnectionError):
                ours.send(encode(order))
                socket.send_fds(interpreter, [b" "], [theirs.fileno(), *fds])
            said = []
            with suppress(ConnectionError):
                while message := ours.recv(4096):
                    said.append(message)
        if not said:  # It was killed.
            self._drop(key)
        elif reason := b"".join(each for each in said if not each.isdigit()):
            raise OSError(f"cannot start {order['name']}: {reason.decode()}")
        return int(said[0]) if said else None

    def _find(self, key: str, command: str, environment: dict[str, str]) -> socket.socket | None:
        if key not in self._kept:
            self._seen[key] = self._seen.get(key, 0) + 1
            if self._seen[key] == _WORTH_IT:
                self._kept[key] = self._start(command, environment)
                for oldest in list(self._kept)[:-_KEPT]:
                    self._drop(oldest)
            return None
        interpreter = self._kept[key] = self._kept.pop(key)
        # One that failed, or printed a warning that a script should show, is never ready.
        with suppress(OSError):
            if interpreter.recv(6, socket.MSG_PEEK | socket.MSG_DONTWAIT) == b"ready":
                return interpreter
        return None

    def _drop(self, key: str) -> None:
        self._kept.pop(key).close()
        del self._seen[key]

    def _start(self, command: str, environment: dict[str, str]) -> socket.socket:
        ours, theirs = socket.socketpair()
        with theirs:
            if not os.fork():
                try:
                    keep_privileges()
                    os.dup2(theirs.fileno(), 1)
                    os.dup2(theirs.fileno(), 2)
                    own = {**environment, "HOME": self._scratch, "TMPDIR": self._scratch}
                    os.execve(SHELL, [SHELL, "-c", command, _PROGRAM], own)
                finally:
                    os._exit(1)
        return ours
