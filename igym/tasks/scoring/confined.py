"""Running a submitted program or an evaluator in a sandbox of its own."""

import shutil
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path

from anyio import to_thread

from igym.sandbox import Outcome, SandboxConfig, WorkspacePaths
from igym.tasks.base import Task
from igym.tasks.guest.verdict import Infeasible
from igym.tasks.scoring.sandboxes import WORKSPACE, SandboxPool
from igym.tasks.scoring.scorer import CONFINEMENT


def sandbox_for(task: Task) -> SandboxConfig:
    """The settings under which the agent's code runs on `task`."""
    config = task.run_environment.applied(CONFINEMENT.get()[0] or SandboxConfig())
    return replace(config, network=config.network or task.network)


@asynccontextmanager
async def _pool() -> AsyncIterator[SandboxPool]:
    """The scorer's pool or, if it has none, one for this block."""
    async with AsyncExitStack() as stack:
        if (pool := CONFINEMENT.get()[2]) is None:
            stack.push_async_callback((pool := SandboxPool()).close)
        yield pool


@asynccontextmanager
async def scratch_folder() -> AsyncIterator[Path]:
    """The path of a temporary folder for `run_sandboxed`, which `lay_out` makes.

    The folder two above it lasts as long as the scorer's pool.
    """
    async with _pool() as pool, pool.scratch() as folder:
        yield folder / "work"


async def run_sandboxed(
    config: SandboxConfig,
    work: Path,
    command: str,
    *,
    timeout: float | None,
    readable: Sequence[Path],
    writable: Sequence[Path] = (),
    hidden: Sequence[Path],
    library: Path | None = None,
    modules: Sequence[str] = (),
) -> Outcome:
    """Runs the shell `command` in a `scratch_folder`, and returns once nothing runs there.

    Pass whatever it wrote through `check_plain` before reading it. It can read `library`, which
    is iGym's own code, and a warm interpreter imports `modules` from there.
    """
    software, state = (library,) if library else (), work.with_name("state")
    paths = WorkspacePaths(WORKSPACE, work, state, tuple(writable), tuple(readable), software)
    preload = [str(library), *modules] if library else None  # A program's time may be its score.
    cores = CONFINEMENT.get()[1]
    async with _pool() as pool, pool.lend(config, hidden) as box:
        return await box.shell(
            paths, "run", command, timeout=timeout, output_limit=3000, cores=cores, preload=preload
        )


@asynccontextmanager
async def run_submission(
    task: Task,
    command: str,
    *,
    files: Mapping[str, Path],
    inputs: Path | None = None,
    timeout: float | None,
    quote_output: bool = False,
) -> AsyncIterator[tuple[Path, Outcome]]:
    """Runs a submitted program, away from the hidden data, and yields where and how it ran.

    The folder has a copy of each of `files` and, read-only, `inputs` as `input/` and the task's
    data as `data/`. A timeout or failure raises `Infeasible`, which has the program's messages
    only with `quote_output`: they could spell out hidden inputs.
    """
    links = {name: p.resolve() for name, p in (("data", task.data), ("input", inputs)) if p}
    hidden = await to_thread.run_sync(lambda: task.hidden)
    async with scratch_folder() as work:
        await to_thread.run_sync(lay_out, work, files, links)
        outcome = await run_sandboxed(
            sandbox_for(task),
            work,
            command,
            timeout=timeout,
            readable=[*links.values()],
            hidden=hidden,
        )
        if not outcome.ok:
            what = f"timed out after {timeout:g} s" if outcome.timed_out else "failed"
            if not quote_output:
                raise Infeasible(f"The program {what} on the hidden input.")
            raise Infeasible(f"The program {what}:\n{str(outcome).replace(f'{work}/', '')}")
        yield work, outcome


def lay_out(work: Path, copies: Mapping[str, Path], links: Mapping[str, Path]) -> None:
    """Makes the folder `work`, with these copies and symbolic links in it. Blocks."""
    work.mkdir()
    for name, source in copies.items():
        (target := work / name).parent.mkdir(parents=True, exist_ok=True)
        # A link that was slipped in after the submission was checked must not be followed here.
        if source.is_dir() and not source.is_symlink():
            shutil.copytree(source, target, symlinks=True)
        else:
            with suppress(FileNotFoundError):  # The user may be at work in an evaluator's folder.
                shutil.copy2(source, target, follow_symlinks=False)
    for name, source in links.items():
        if not (target := work / name).exists():  # An earlier link may already lead to it.
            target.parent.mkdir(parents=True, exist_ok=True)
            target.symlink_to(source)
