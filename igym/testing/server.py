"""A loopback server whose replies come from a script."""

from __future__ import annotations

import asyncio
import socket
import sys
import threading
from collections.abc import Awaitable, Iterator
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

import orjson

from igym.models import Request
from igym.models.prices import estimate_tokens
from igym.testing.script import HttpReply, Reply, Script, ScriptPlayer, as_message


class ScriptedServer:
    """A server on 127.0.0.1 that plays a script, a thread for each connection.

    It speaks Chat Completions, Responses and Anthropic's Messages, streamed or not. It outlives the
    runs that call it, so it suits tests that kill them.

    Args:
        script: As for `ScriptedModel`. A function finds all parameters in `request.settings`.
        usage: The input and output tokens of each reply. By default they follow its length.
        port: By default, any free one.
    """

    def __init__(
        self, script: Script, *, usage: tuple[int, int] | None = None, port: int = 0
    ) -> None:
        self.requests: list[dict[str, Any]] = []
        """The body of every request so far."""
        self.headers: list[dict[str, str]] = []
        """Their headers, with names in lower case."""
        self.paths: list[str] = []
        """Their paths, which tell the protocols apart."""
        self.usage = usage
        self._answering = threading.local()
        self._player = ScriptPlayer(script)
        self._server = _Server(self, port)
        self.port = self._server.server_address[1]
        self.url = f"http://127.0.0.1:{self.port}/v1"
        """What to pass as `base_url`."""

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._server.shutdown()
        self._server.server_close()
        for connection in list(self._server.connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def respond(self, body: dict[str, Any]) -> HttpReply:
        """Answers one request. Override it to speak another protocol."""
        from igym.testing.protocols import protocol_at  # `ScriptedModel` needs no HTTP client.

        protocol = protocol_at(getattr(self._answering, "path", ""))
        request = protocol.read_request(body)
        if isinstance(reply := self.play(request), HttpReply):
            return reply
        message = as_message(reply, request)
        whole = protocol.write_reply(message, self.usage or estimate_tokens(request, message)[:2])
        if not body.get("stream"):
            return HttpReply(200, whole)
        return HttpReply(
            200, b"".join(protocol.stream(whole)), {"content-type": "text/event-stream"}
        )

    def play(self, request: Request) -> Reply:
        """The script's reply to a request."""
        reply = self._player.reply_to(request)
        return asyncio.run(_awaited(reply)) if isinstance(reply, Awaitable) else reply


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, owner: ScriptedServer, port: int) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.owner = owner
        self.connections: set[socket.socket] = set()
        self.lock = threading.Lock()

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):  # Clients get killed here.
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def handle(self) -> None:
        self.server.connections.add(self.connection)
        try:
            super().handle()
        finally:
            self.server.connections.discard(self.connection)

    def do_POST(self) -> None:
        length = int(self.headers.get("content-length", 0))
        content = self.rfile.read(length)
        reply = self._answer(content) if len(content) == length else HttpReply(0)
        if not reply.status:
            self.close_connection = True
            return
        headers = {"content-type": "application/json"}
        if isinstance(reply.body, Iterator):
            headers["transfer-encoding"] = "chunked"
        else:
            content = reply.content
            headers["content-length"] = str(len(content))
        self.send_response_only(reply.status)
        headers.update((name.lower(), value) for name, value in reply.headers.items())
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        if isinstance(reply.body, Iterator):
            for chunk in filter(None, reply.body):
                self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
            content = b"0\r\n\r\n"
        self.wfile.write(content)

    def _answer(self, content: bytes) -> HttpReply:
        owner = self.server.owner
        try:
            body = orjson.loads(content)
            with self.server.lock:
                owner.headers.append({name.lower(): value for name, value in self.headers.items()})
                owner.paths.append(self.path)
                owner.requests.append(body)
            owner._answering.path = self.path
            return owner.respond(body)
        except Exception as error:
            # A status that clients do not retry, so that a broken script fails its test at once.
            return HttpReply.error(410, f"The script failed: {error!r}")

    def log_message(self, format: str, *args: Any) -> None:
        pass


async def _awaited(reply: Awaitable[Reply]) -> Reply:
    return await reply
