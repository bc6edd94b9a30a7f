"""Running a cell, and printing its last value or its error."""

from __future__ import annotations

import ast
import builtins
import importlib
import inspect
import os
import signal
import sys
import traceback
from collections.abc import Coroutine
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Any

from . import figures, sources
from .imports import ImportHook
from .pools import patch_spawn
from .streams import StandardStreams, write
from .syntax import parse

if TYPE_CHECKING:
    import asyncio

_GUEST = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
# The variables to save are read from the code that ran. These stand for code that is not a cell's.
_CALLS_LIBRARY = compile("import os", "<magic>", "exec")
_CHANGES_ANYTHING = compile("globals", "<task>", "exec")


class CellRunner:
    """Runs cells in a new `__main__`, whose variables are `namespace`."""

    def __init__(self) -> None:
        sys.modules["__main__"] = module = sources.MainModule()
        self.namespace = vars(module)
        self.namespace["__builtins__"] = builtins
        vars(builtins).update(__magics__=self._magics, display=figures.display)
        sources.find_classes_in_cells()
        patches = {
            "multiprocessing.spawn": patch_spawn,
            "matplotlib.backend_bases": figures.patch_matplotlib,
        }
        sys.meta_path.insert(0, ImportHook(patches))
        self._streams = StandardStreams()
        self._ran: list[CodeType] = []
        self._loop: asyncio.AbstractEventLoop | None = None
        self._interruptible = False
        signal.signal(signal.SIGINT, self._on_interrupt)

    def _on_interrupt(self, number: int, frame: FrameType | None) -> None:
        if self._interruptible:
            raise KeyboardInterrupt

    def run(self, source: str) -> tuple[int, list[CodeType]]:
        """Run a cell; return its exit code and the code that ran."""
        self._ran = []
        # A module that an earlier command has just written must be importable.
        importlib.invalidate_caches()
        if self._streams.replaced:  # by saved variables, or by a thread
            self._streams.restore()
        try:
            try:
                self._interruptible = True
                value = self._execute(source.encode(errors="replace").decode(), self.namespace)
                shown = "" if value is None else f"{figures.describe(value)}\n"
            finally:
                self._interruptible = False
                self._streams.restore()
        except SystemExit as stop:
            if stop.code is None or isinstance(stop.code, int):
                return int(stop.code or 0), self._ran
            write(2, f"{stop.code}\n")
            return 1, self._ran
        except BaseException as error:
            _print_error(error, with_frames=bool(self._ran))
            return 1, self._ran
        write(1, shown)
        return 0, self._ran

    def _execute(self, source: str, variables: dict[str, Any]) -> object:
        """Run source with these local variables, and return the value of its last expression."""
        source = source.replace("\r\n", "\n")
        file = sources.store(source)
        module = parse(source, file)
        trees: dict[str, Any] = {"exec": module}
        last = module.body[-1] if module.body else None
        if isinstance(last, ast.Expr) and not source.rstrip().endswith(";"):
            trees["eval"] = ast.Expression(last.value)
            module.body.pop()
        flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        parts = [compile(tree, file, mode, flags, True) for mode, tree in trees.items()]
        self._ran += parts
        awaiting = [part for part in parts if part.co_flags & inspect.CO_COROUTINE]

        async def evaluate() -> object:
            for part in parts:
                value = eval(part, self.namespace, variables)
                value = await value if part in awaiting else value
            return value

        if awaiting:
            return self._await(evaluate())
        if "get_event_loop" in source:  # `asyncio.run` leaves the thread without one.
            self._event_loop()
        for part in parts:
            value = eval(part, self.namespace, variables)
        return value

    def _await(self, coroutine: Coroutine[Any, Any, object]) -> object:
        """The loop runs only for code that awaits, so that other cells can call `asyncio.run`."""
        loop = self._event_loop()
        task = loop.create_task(coroutine)
        try:
            return loop.run_until_complete(task)
        finally:
            task.cancel()  # An interrupted cell must not go on under the next one.

    def _event_loop(self) -> asyncio.AbstractEventLoop:
        """The one loop of all cells, made current."""
        import asyncio

        if not self._loop or self._loop.is_closed():
            self._loop = asyncio.new_event_loop()
        if asyncio.all_tasks(self._loop):
            self._ran.append(_CHANGES_ANYTHING)
        asyncio.set_event_loop(self._loop)
        return self._loop

    def _magics(self) -> Any:
        """The magics, which are imported when a cell first uses one."""
        from .magics import Magics

        self._ran.append(_CALLS_LIBRARY)
        return Magics(self.namespace, sys._getframe(1).f_locals, self._execute)


def _print_error(error: BaseException, with_frames: bool) -> None:
    report = traceback.TracebackException.from_exception(error)
    files = [frame.filename for frame in report.stack]
    first = next((at for at, file in enumerate(files) if "<cell" in file), 0)
    frames = [frame for frame in report.stack[first:] if not frame.filename.startswith(_GUEST)]
    report.stack[:] = frames if with_frames else []
    write(2, sources.shorten_paths("".join(report.format())))
