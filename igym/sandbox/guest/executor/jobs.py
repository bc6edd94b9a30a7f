"""A job: one request to run a command or cell, and the words in which its end is told."""

from __future__ import annotations

import os
import signal
import time
from collections.abc import Callable

from ..loop import Message
from .output import OutputBuffer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .endpoint import Endpoint

SHELL = next(filter(os.path.exists, ("/bin/bash", "/usr/bin/bash")), "/bin/sh")
STRANDED = "The program gave up waiting for its model, or for iGym to be resumed."
_KILLED = (128 + signal.SIGKILL, 128 + signal.SIGTERM)


class ExecutorJob:
    """One command or cell, from its request until the driver releases its result."""

    def __init__(self, request: Message, on_killed: Callable[[ExecutorJob, Message], None]) -> None:
        self._on_killed = on_killed
        self.op: str = request["op"]
        self.workspace: str = request["workspace"]["name"]
        self.text: str = request["text"]
        self.script: Message | None = request.get("script")
        """Is there if the command only runs a Python script."""
        self.env: dict[str, str] = request["env"]
        self.timeout: float | None = request["timeout"]
        self.cores: set[int] = set(request["cores"])
        self.output = OutputBuffer(request["output_limit"])
        self.notes: list[str] = []
        self.images: list[str] = []
        """What a cell showed, in base 64."""
        self.timed_out = False
        self.cpu_seconds = 0.0
        self.started = time.monotonic()
        self.endpoint: Endpoint | None = None
        self.reply: Message | None = None
        self.waiters: list[Callable[[Message], None]] = []
        self.abort: Callable[[], None] = lambda: None
        """Ends whatever runs for this job, without a reply."""

    def move(self, cores: list[int]) -> None:
        """Continue on the cores of the driver that collects it. Its tree shares the set."""
        self.cores.clear()
        self.cores.update(cores)

    def finish(self, exit_code: int | None, *, unprompted: bool = False) -> None:
        """Give the result. An `unprompted` end is one that the executor did not bring about."""
        if self.endpoint:
            self.started = time.monotonic() - self.endpoint.seconds
            self.notes += [STRANDED] * self.endpoint.stranded
        outcome = {
            "output": self.output.text(),
            "exit_code": None if self.timed_out else exit_code,
            "timed_out": self.timed_out,
            "seconds": time.monotonic() - self.started,
            "notes": self.notes,
            "images": self.images,
            "cpu_seconds": round(self.cpu_seconds, 4),
        }
        if unprompted and outcome["exit_code"] in _KILLED:
            return self._on_killed(self, {"result": outcome})
        self.settle({"result": outcome})

    def settle(self, reply: Message) -> None:
        self.reply = reply
        if self.endpoint:
            self.endpoint.close()
        while self.waiters:
            self.waiters.pop()(reply)


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with code {code}"
    hint = ", perhaps because the machine ran out of memory" if code == -signal.SIGKILL else ""
    return f"was killed by signal {-code} ({signal.strsignal(-code)}){hint}"


def shell_status(code: int) -> int:
    return code if code >= 0 else 128 - code


def ended_note(count: int, whose: str) -> list[str]:
    processes = "1 process" if count == 1 else f"{count} processes"
    return [f"Ended {processes} that {whose}."] if count else []
