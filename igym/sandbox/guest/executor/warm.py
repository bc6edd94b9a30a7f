"""The executor's side of the warm interpreters; `forks` is the other side."""

from __future__ import annotations

import os
import socket
from contextlib import suppress

from ..isolation.linux import keep_privileges
from ..loop import Channel, Message, encode
from .jobs import SHELL
from .tree import ProcessTrees

_PROGRAM = os.path.join(os.path.dirname(os.path.dirname(os.path.abspath(__file__))), "warm.py")
_KEPT = 2
_WORTH_IT = 3
"""How many scripts must begin alike before an interpreter is started for them."""


class WarmInterpreter:
    """A Python outside the jails that has imported what some scripts begin with."""

    def __init__(self, argv: list[str], environment: dict[str, str], trees: ProcessTrees) -> None:
        self._trees = trees
        self._ready = False
        """It never is if an import failed, or printed something that a script should show."""
        self._socket, theirs = socket.socketpair()
        with theirs:
            if not os.fork():
                try:
                    keep_privileges()
                    os.dup2(theirs.fileno(), 1)
                    os.dup2(theirs.fileno(), 2)
                    os.execve(argv[0], argv, environment)
                finally:
                    os._exit(1)
        fds = os.dup(self._socket.fileno()), os.dup(self._socket.fileno())
        Channel(trees.loop, *fds, self._heard, lambda _: self.retire(), limit=1 << 20)

    def _heard(self, _: Channel, message: Message) -> None:
        self._ready = self._ready or "ready" in message
        self._trees.note_ended(message.get("ended", []))

    def fork(self, order: Message, fds: list[int]) -> int | None:
        """The process that runs a script, or None if none was made."""
        if not self._ready:
            return None
        said = []
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with ours, suppress(ConnectionError):
            with theirs:
                ours.send(encode(order))
                socket.send_fds(self._socket, [b" "], [theirs.fileno(), *fds])
            while message := ours.recv(4096):
                said.append(message)
        if reason := b"".join(each for each in said if not each.isdigit()):
            raise OSError(f"cannot start {order['name']}: {reason.decode()}")
        return int(said[0]) if said else None

    def retire(self) -> None:
        """Have it exit. The executor then adopts the forks that still run."""
        self._ready = False
        with self._socket, suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)


class WarmInterpreters:
    """The interpreters for the latest kinds of script. `scratch` is a folder that no jail has."""

    def __init__(self, scratch: str, trees: ProcessTrees) -> None:
        self._home, self._trees = {"HOME": scratch, "TMPDIR": scratch}, trees
        self._seen: dict[str, int] = {}
        self._kept: dict[str, WarmInterpreter] = {}

    def find(self, script: Message, environment: dict[str, str]) -> WarmInterpreter | None:
        argv = [SHELL, "-c", script["python"] + ' "$0" "$@"', _PROGRAM, *script["imports"]]
        key = repr((argv, environment))
        self._seen[key] = self._seen.get(key, 0) + 1
        if self._seen[key] < _WORTH_IT:
            return None
        known = self._kept.pop(key, None)  # The most recently used comes last.
        self._kept[key] = known or WarmInterpreter(argv, environment | self._home, self._trees)
        for oldest in list(self._kept)[:-_KEPT]:
            self._kept.pop(oldest).retire()
            del self._seen[oldest]
        return known
