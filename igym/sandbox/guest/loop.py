"""A minimal event loop and JSON-lines channel: importing asyncio would double start-up time."""

from __future__ import annotations

import json
import os
import selectors
import time
from collections.abc import Callable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

Message = dict[str, "Any"]


def encode(message: Message) -> bytes:
    return json.dumps(message).encode() + b"\n"


def reuse_large_buffers() -> None:
    """Make glibc keep freed blocks of up to 8 MB, as it does once it has seen one so large.

    Otherwise each copy of a request's body is new memory, whose page faults cost more than it does.
    """
    bytes(1 << 23)


class EventLoop:
    """A loop that calls back when a descriptor is ready or a time has come."""

    def __init__(self) -> None:
        self._selector = selectors.DefaultSelector()
        self._watched: dict[int, selectors.SelectorKey] = {}
        self._timers: dict[Callable[[], None], float] = {}

    def watch(self, fd: int, callback: Callable[[], None], *, write: bool = False) -> None:
        event = selectors.EVENT_WRITE if write else selectors.EVENT_READ
        self._watched[fd] = self._selector.register(fd, event, callback)

    def unwatch(self, fd: int) -> None:
        if self._watched.pop(fd, None):
            self._selector.unregister(fd)

    def after(self, seconds: float, callback: Callable[[], None]) -> None:
        """Schedule `callback`, replacing any earlier appointment that it had."""
        self._timers[callback] = time.monotonic() + seconds

    def cancel(self, callback: Callable[[], None]) -> None:
        self._timers.pop(callback, None)

    def turn(self) -> None:
        now = time.monotonic()
        wait = min([now + 60, *self._timers.values()]) - now
        for key, _ in self._selector.select(max(wait, 0)):
            # An earlier callback of this turn may have closed the descriptor.
            if self._watched.get(key.fd) is key:
                key.data()
        now = time.monotonic()
        for callback in list(self._timers):
            if self._timers.get(callback, now) < now:
                del self._timers[callback]
                callback()


class Channel:
    """A stream of JSON objects over two descriptors, which it owns. It never blocks.

    A peer that sends anything else, or a line longer than `limit`, is hung up on.
    """

    def __init__(
        self,
        loop: EventLoop,
        source: int,
        sink: int,
        on_message: Callable[[Channel, Message], None],
        on_close: Callable[[Channel], None],
        limit: float,
    ) -> None:
        self.limit = limit
        self.closed = False
        self._loop, self._source, self._sink = loop, source, sink
        self._on_message, self._on_close = on_message, on_close
        self._incoming, self._outgoing = bytearray(), bytearray()
        os.set_blocking(source, False)
        os.set_blocking(sink, False)
        loop.watch(source, self._read)

    def send(self, message: Message, attached: bytes = b"") -> None:
        """Send a message, and after its line any bytes that it announces."""
        if not self.closed:
            self._outgoing += encode(message)
            self._outgoing += attached
            self._write()

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            for fd in (self._source, self._sink):
                self._loop.unwatch(fd)
                os.close(fd)

    def _write(self) -> None:
        self._loop.unwatch(self._sink)
        try:
            del self._outgoing[: os.write(self._sink, self._outgoing)]
        except BlockingIOError:
            pass
        except OSError:
            self._outgoing.clear()  # The reading side will see that the peer has gone.
        if self._outgoing:
            self._loop.watch(self._sink, self._write, write=True)

    def _read(self) -> None:
        try:
            data = os.read(self._source, 1 << 16)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        self._incoming += data
        if not data or len(self._incoming) > self.limit:
            return self._hang_up()
        if b"\n" not in data:
            return
        *lines, self._incoming = self._incoming.split(b"\n")
        for line in lines:
            if self.closed:
                return
            try:
                message = json.loads(line)
            except (ValueError, RecursionError):
                message = None
            if not isinstance(message, dict):
                return self._hang_up()
            self._on_message(self, message)

    def _hang_up(self) -> None:
        self.close()
        self._on_close(self)
