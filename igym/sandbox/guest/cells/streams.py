"""Standard output and error, which are whole again after each cell."""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import io
import os
import sys

_NAMES = {1: "stdout", 2: "stderr"}


def write(fd: int, text: str) -> None:
    """Write past whatever a cell has done to sys.stdout."""
    left = memoryview(text.encode(errors="backslashreplace"))
    with contextlib.suppress(OSError):
        while left:
            left = left[os.write(fd, left) :]


class _Unclosable(io.FileIO):
    """Loggers keep it, and any wrapper that a cell puts around it closes it when collected."""

    def close(self) -> None:
        pass


class StandardStreams:
    """The process's output streams, and the means to put them back."""

    def __init__(self) -> None:
        self._flush_c = ctypes.CDLL(None).fflush
        self._copies = {fd: fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, 100) for fd in _NAMES}
        self._streams: dict[int, io.TextIOWrapper] = {}
        self.restore()

    @property
    def replaced(self) -> bool:
        out, error = self._streams.values()
        return not (sys.stdout is out and sys.stderr is error and out.buffer and error.buffer)

    def restore(self) -> None:
        """Undo a cell's replacing, detaching, closing or redirecting of them."""
        for name in _NAMES.values():
            with contextlib.suppress(Exception):
                getattr(sys, name).flush()
        self._flush_c(None)
        for fd, name in _NAMES.items():
            setattr(sys, name, None)  # Dropping a cell's own stream may close the descriptor.
            with contextlib.suppress(OSError):
                os.dup2(self._copies[fd], fd)
                os.set_blocking(fd, True)
            stream = self._streams.get(fd)
            if stream is None or stream.buffer is None:
                raw = _Unclosable(fd, "w", closefd=False)
                raw.name = f"<{name}>"
                stream = self._streams[fd] = io.TextIOWrapper(raw, "utf-8")
                stream.mode = "w"  # type: ignore[misc]
            vars(stream).pop("write", None)
            stream.reconfigure(encoding="utf-8", errors="backslashreplace", write_through=True)
            setattr(sys, name, stream)
            setattr(sys, f"__{name}__", stream)
