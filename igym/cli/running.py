"""Driving a run from the command line: signals, progress, the result and the exit status."""

from __future__ import annotations

import asyncio
import signal
import sys
import traceback
import warnings
from collections.abc import Awaitable, Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import NoReturn, TypeVar

import click

from igym.cli.output import echo_json
from igym.cli.progress import progress
from igym.cli.summary import describe
from igym.cli.tracing import tracing
from igym.errors import IGymError, UsageError
from igym.formatting import plain
from igym.runtime.journal.results import RunResult, read_result
from igym.runtime.journal.writer import Event, Watcher

T = TypeVar("T")

_BUNDLED = {"igym_adapters", "igym_tools"}


class Signalled(SystemExit):
    """The exit after Ctrl-C or SIGTERM has cancelled the work, and it has wound down."""


def until_signal(work: Awaitable[T]) -> T:
    """Run `work`. Ctrl-C or SIGTERM cancels it, and raises `Signalled` once it has unwound."""
    received: list[int] = []

    async def main() -> T:
        task = asyncio.ensure_future(work)

        def cancel(number: int) -> None:
            if not received:
                task.cancel()
            else:
                click.echo("Still suspending. To stop at once, kill -9: that is safe.", err=True)
            received.append(number)

        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, cancel, number)
        return await task

    try:
        return asyncio.run(main())
    except asyncio.CancelledError:
        if not received:
            raise
        raise Signalled(128 + received[0]) from None


def run_and_exit(
    start: Callable[[Watcher], Awaitable[RunResult]], as_json: bool, folder: Path | None = None
) -> NoReturn:
    """Run with progress, print the result and exit. An error before the run begins is raised."""
    failure: Exception | None = None
    status: int | str | None
    warnings.formatwarning = lambda message, *_, **__: f"igym: warning: {plain(message)}\n"
    try:
        # What the agent prints must not end up in the JSON.
        stdout = sys.stderr if as_json else sys.stdout
        with redirect_stdout(stdout), tracing() as trace, progress() as show:

            def watch(event: Event) -> None:
                nonlocal folder
                folder = event.folder
                show(event)
                trace(event)

            result = until_signal(start(watch))
        if result.status == "running" and folder is None:
            click.echo("The run goes on in its own process, with the higher limits.", err=True)
        status = {"failed": 1, "interrupted": 143}.get(result.status, 0)
    except Signalled as signalled:
        if folder is None:
            raise
        result, status = read_result(folder), signalled.code
    except Exception as error:
        if folder is None or not folder.is_dir():
            raise
        failure, status = error, 2 if isinstance(error, UsageError) else 1
        click.echo(plain(_explain(error)), err=True)
        result = read_result(folder)
    if failure and result.status not in ("failed", "interrupted"):  # a replay that went wrong
        if not as_json:  # the run stands as it did, and the error has said what to do
            sys.exit(status)
        result = RunResult(**{**vars(result), "status": "failed", "error": str(failure)})
    if as_json:
        echo_json(result.to_dict())
    else:
        click.echo(describe(result, with_error=failure is None))
    sys.exit(status)


def _explain(error: Exception) -> str:
    """An error as text: iGym's own as one message, an agent's with the user's own frames."""
    package = str(Path(__file__).parents[1]) + "/"
    frames = [*traceback.extract_tb(error.__traceback__)]
    if error.__cause__ and str(error.__cause__) == str(error):  # as a step or tool raised it
        frames += traceback.extract_tb(error.__cause__.__traceback__)
    libraries = (package, str(Path(asyncio.__file__).parents[1]) + "/", "<frozen")
    own = [frame for frame in frames if not frame.filename.startswith(libraries)]
    users = [frame for frame in own if not _BUNDLED.intersection(Path(frame.filename).parts)]
    where = f"\n  at {users[-1].filename}, line {users[-1].lineno}" if users else ""
    if isinstance(error, IGymError):
        return f"igym: {error}{where if isinstance(error, UsageError) else ''}"
    if "'coroutine'" in str(error) or "coroutine object" in str(error):
        return f"igym: an `await` is missing before a call on ctx ({error}).{where}"
    if isinstance(error, BaseExceptionGroup) or not own:
        return "".join(traceback.format_exception(error)).rstrip()
    lines = [*traceback.format_list(own), *traceback.format_exception_only(error)]
    return "The agent raised an exception:\n" + "".join(lines).rstrip()
