"""The driver's connection to an executor."""

import asyncio
import json
import socket
from collections.abc import Callable
from typing import Any

from igym.errors import SandboxError


class LinkLost(SandboxError):
    """The executor went away."""


class ExecutorLink(asyncio.Protocol):
    """A connection that matches replies to requests. It adds no task to the agent's own."""

    def __init__(self, cpu: dict[str, float]) -> None:
        self._cpu = cpu
        self.loop = asyncio.get_running_loop()
        self.lost = asyncio.Event()
        self._transport: asyncio.Transport
        self._buffer, self._unsent = bytearray(), b""
        self._reply: dict[str, Any] | None = None
        """One whose line has come, but not yet all the bytes that are attached to it."""
        self._pending: dict[int, asyncio.Future[dict[str, Any] | None]] = {}
        self._listeners: dict[int, Callable[[dict[str, Any]], None]] = {}
        self._next_id = 0

    @classmethod
    async def open(
        cls, connection: socket.socket, greeting: dict[str, Any], cpu: dict[str, float]
    ) -> "ExecutorLink":
        """Take over `connection`, and wait until the executor accepts `greeting`.

        `cpu` is kept up to date with the CPU time that each reply reports.
        """
        link = cls(cpu)
        link._transport, _ = await link.loop.create_connection(lambda: link, sock=connection)
        try:
            await link.ask(greeting)
        except BaseException:
            link.close()
            raise
        return link

    def tell(self, request: dict[str, Any], *, urgent: bool = True) -> None:
        """One that is not `urgent` goes with the next, and so does not wake the executor."""
        self._unsent += json.dumps(request).encode() + b"\n"
        if urgent and not self._transport.is_closing():
            self._transport.write(self._unsent)
            self._unsent = b""

    async def ask(
        self, request: dict[str, Any], on_request: Callable[[dict[str, Any]], None] | None = None
    ) -> Any:
        """The result of a request. Until then, `on_request` gets its command's HTTP requests."""
        number, self._next_id = self._next_id, self._next_id + 1
        reply = None
        if not self.lost.is_set():
            self._pending[number] = self.loop.create_future()
            if on_request:
                self._listeners[number] = on_request
            try:
                self.tell({**request, "id": number})
                reply = await self._pending[number]
            finally:
                del self._pending[number]
                self._listeners.pop(number, None)
        if reply is None:
            raise LinkLost("The sandbox's executor was killed or crashed. Resume the run.")
        if "error" in reply:
            raise SandboxError(f"The sandbox failed: {reply['error']}. Resume once that is fixed.")
        return reply["result"]

    def close(self) -> None:
        self._transport.abort()

    def data_received(self, data: bytes) -> None:
        self._buffer += data
        while True:
            if self._reply is None:
                if (end := self._buffer.find(b"\n", -len(data))) < 0:
                    return
                self._reply = json.loads(self._take(end + 1))
            if len(self._buffer) < (size := self._reply.get("attached", 0)):
                return
            reply, self._reply = self._reply, None
            self._received(reply, self._take(size))

    def _take(self, count: int) -> bytes:
        taken = bytes(memoryview(self._buffer)[:count])
        del self._buffer[:count]
        return taken

    def _received(self, reply: dict[str, Any], attached: bytes) -> None:
        self._cpu.update(reply.get("cpu", {}))
        if (future := self._pending.get(reply["id"])) and not future.done():
            if "request" in reply:
                self._listeners[reply["id"]]({**reply["request"], "body": attached})
            else:
                future.set_result(reply)

    def connection_lost(self, exc: Exception | None) -> None:
        self.lost.set()
        for future in self._pending.values():
            if not future.done():
                future.set_result(None)
