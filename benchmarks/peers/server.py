"""An instant, scripted model server on loopback, which also holds the stopwatch."""

import json
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Self

from drivers import workload

from igym.models import Message, ToolCall
from igym.testing.protocols import protocol_at

_RESULT_MARKS = {"messages": b'"tool_use_id"', "responses": b'"function_call_output"'}


@dataclass
class Conversation:
    """Asks for `work(0)`, `work(1)` and so on until `turns` results are in, then says "done"."""

    turns: int
    hold_at: int | None = None
    """The request with this many results is never answered."""
    on_request: Callable[[int], None] = lambda results: None
    """Called while the client waits for its reply."""
    requests: list[tuple[int, float]] = field(default_factory=list)
    """Each request's count of results, and when it had arrived."""
    last_path: str = ""
    last_body: bytes = b""
    holding: threading.Event = field(default_factory=threading.Event)

    def reply_to(self, path: str, body: bytes) -> Message | None:
        arrived = time.perf_counter()
        # Parsing a long history would take longer than the fastest contestant's whole turn.
        results = body.count(
            _RESULT_MARKS.get(path.partition("?")[0].split("/")[-1], b'"tool_call_id"')
        )
        self.requests.append((results, arrived))
        self.last_path, self.last_body = path, body
        self.on_request(results)
        if results == self.hold_at:
            self.holding.set()
            return None
        if results >= self.turns:
            return Message("assistant", "done")
        return Message("assistant", "", (ToolCall(f"call_{results}", "work", {"turn": results}),))


@dataclass
class Search:
    """Answers each request with an edit that gives any version of the program a new score."""

    on_request: Callable[[int], None]
    requests: list[int] = field(default_factory=list)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def reply_to(self, path: str, body: bytes) -> Message:
        with self._lock:
            self.requests.append(number := len(self.requests) + 1)
            self.on_request(number)
        old, new = workload.GROWS, f"value = {workload.value_of(number)}\n{workload.GROWS}"
        edit = f"<<<<<<< SEARCH\n{old}\n=======\n{new}\n>>>>>>> REPLACE"
        return Message("assistant", f"Try another value.\n\n{edit}")


class Server(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.conversation = Conversation(0)

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address) -> None:
        if not isinstance(sys.exception(), ConnectionError):  # clients get killed here
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["content-length"]))
        if not (message := self.server.conversation.reply_to(self.path, body)):
            return
        protocol = protocol_at(self.path)
        reply = protocol.write_reply(message, (10, 5))
        reply["id"] += f"-{len(self.server.conversation.requests)}"
        reply["model"] = workload.CLAUDE if "/messages" in self.path else workload.MODEL
        if b'"stream":true' in body or b'"stream": true' in body:
            head = b"text/event-stream\r\ntransfer-encoding: chunked"
            chunks = (*protocol.stream(reply), b"")
            content = b"".join(b"%x\r\n%b\r\n" % (len(chunk), chunk) for chunk in chunks)
        else:
            content = json.dumps(reply).encode()
            head = b"application/json\r\ncontent-length: %d" % len(content)
        self.wfile.write(b"HTTP/1.1 200 OK\r\ncontent-type: %b\r\n\r\n%b" % (head, content))
