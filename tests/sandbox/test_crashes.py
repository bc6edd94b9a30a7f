"""Drivers and executors that are really killed."""

import asyncio
import dataclasses
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import psutil
import pytest

from igym.errors import SandboxError
from igym.sandbox import control, sandbox
from support.sandboxes import ENGINES, config_for, open_bench, run_workspace, until, working_in

DRIVER = """
import asyncio, json, sys
from pathlib import Path
from igym.sandbox import WorkspacePaths, Sandbox, SandboxConfig, sandbox as module

async def main(config, run, command, timeout, idle):
    module.IDLE_SECONDS = idle
    run = Path(run)
    shared = [run / "workspaces"]
    box = Sandbox(SandboxConfig(**config), run / "sandbox", hidden=[run], shared=shared)
    workspace = WorkspacePaths("main", run / "workspaces/main/files", run / "workspaces/main/state")
    await box.python(workspace, "cell", "import os; pid = os.getpid()", timeout=60)
    box.release("cell")
    await box.shell(workspace, "job", command, timeout=timeout)

asyncio.run(main(*json.loads(sys.argv[1])))
"""
JOB = "echo ran >> log; touch started; until [ -e go ]; do sleep 0.01; done; cat log"


@asynccontextmanager
async def after_a_killed_driver(kind, run, command=JOB, timeout=120, idle=120):
    """Yields a new sandbox on a folder whose driver was killed while `command` ran."""
    arguments = [dataclasses.asdict(config_for(kind)), str(run), command, timeout, idle]
    started = run_workspace(run).cwd / "started"
    async with open_bench(kind, run) as bench:
        with subprocess.Popen(
            [sys.executable, "-c", DRIVER, json.dumps(arguments)],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        ) as driver:
            try:
                await until(lambda: started.exists() or driver.poll() is not None)
                bench.executors = psutil.Process(driver.pid).children()
            finally:
                os.killpg(driver.pid, signal.SIGKILL)
            # This would hang if the executor held the driver's pipes.
            assert driver.communicate(timeout=60)[0] == b""
        yield bench


def gone(processes):
    try:
        return all(not p.is_running() or p.status() == psutil.STATUS_ZOMBIE for p in processes)
    except psutil.NoSuchProcess:
        return False


def scratch_of(run):
    return Path(json.loads((run / "sandbox/executor.json").read_text())["scratch"])


@pytest.mark.parametrize("kind", ["local", "none", *ENGINES])
async def test_a_command_and_the_interpreter_outlive_the_driver(tmp_path, kind):
    async with after_a_killed_driver(kind, tmp_path) as bench:
        scratch = scratch_of(tmp_path)
        assert await bench.sandbox.survivors() == {"job": "main"}
        assert await bench.sandbox.interpreters() == {"main"}
        (bench.workspace.cwd / "go").touch()
        assert (await bench.shell(JOB, key="job")).output == "ran\n"
        assert str(await bench.python("pid == os.getpid()")) == "True"
    await until(lambda: gone(bench.executors))
    assert not working_in(tmp_path) and not scratch.exists()


async def test_a_reset_frees_the_private_folder_while_the_executor_lives(tmp_path):
    async with open_bench("local", tmp_path) as bench:
        assert (await bench.shell("touch ~/litter")).ok
        (litter,) = scratch_of(tmp_path).glob("*/home/litter")
        await bench.sandbox.reset("main")
        await until(lambda: not litter.parents[1].exists())


async def test_timeouts_hold_without_a_driver(tmp_path):
    async with after_a_killed_driver("local", tmp_path, timeout=1) as bench:
        await until(lambda: len(working_in(tmp_path)) == 1)
        assert (await bench.shell(JOB, key="job")).timed_out


@pytest.mark.parametrize("kind", ["local", "podman"])
async def test_an_idle_executor_leaves_its_results_for_its_own_folder_only(tmp_path, kind):
    async with after_a_killed_driver(kind, tmp_path / "a", idle=0) as bench:
        (bench.workspace.cwd / "go").touch()
        await until(lambda: gone(bench.executors) and not working_in(tmp_path))
        shutil.copytree(tmp_path / "a", tmp_path / "b")
        async with open_bench(kind, tmp_path / "b") as copy:
            assert await copy.sandbox.survivors() == {}
        assert await bench.sandbox.survivors() == {"job": "main"}
        assert await bench.sandbox.unfinished("main") == []  # its command had ended well
        assert (await bench.shell("true", key="new")).ok
        assert (await bench.shell(JOB, key="job")).output == "ran\n"
        bench.sandbox.release("job")
        assert await bench.sandbox.survivors() == {"new": "main"}


async def test_a_copy_neither_attaches_nor_kills(tmp_path):
    async with after_a_killed_driver("local", tmp_path / "a") as bench:
        shutil.copytree(tmp_path / "a", tmp_path / "b")
        async with open_bench("local", tmp_path / "b") as copy:
            assert await copy.sandbox.survivors() == {}
            assert (await copy.shell("echo copy", key="job")).output == "copy\n"
        (bench.workspace.cwd / "go").touch()
        assert (await bench.shell(JOB, key="job")).output == "ran\n"


async def test_an_executor_stops_when_another_host_takes_its_folder(tmp_path, monkeypatch):
    async with after_a_killed_driver("local", tmp_path) as bench:
        monkeypatch.setattr(control, "_machine", lambda: ["another host"])
        assert await bench.sandbox.survivors() == {}
        await until(lambda: gone(bench.executors) and not working_in(tmp_path))


async def test_a_moved_folder_ends_the_commands_that_moved_with_it(tmp_path):
    async with after_a_killed_driver("none", tmp_path / "a") as bench:
        (tmp_path / "a").rename(tmp_path / "b")
        async with open_bench("none", tmp_path / "b") as moved:
            assert await moved.sandbox.survivors() == {}
            assert not working_in(tmp_path) and gone(bench.executors)


@pytest.mark.parametrize("kind", ["local", "none"])
async def test_the_orphans_of_a_dead_executor_are_ended(tmp_path, kind):
    command = "setsid env -i /bin/sleep 600 & " + JOB
    async with after_a_killed_driver(kind, tmp_path, command) as bench:
        scratch = scratch_of(tmp_path)
        bench.executors[0].kill()
        assert await bench.sandbox.survivors() == {}
        assert not working_in(tmp_path) and not scratch.exists()
        assert await bench.sandbox.interpreters() == set()
        assert (await bench.python("pid > 0")).output == "True\n"


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
async def test_a_command_killed_after_its_driver_is_not_collected(tmp_path, number):
    async with after_a_killed_driver("none", tmp_path) as bench:
        for process in working_in(bench.workspace.cwd):
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)
        await until(lambda: not bench.executors[0].children())
        assert await bench.sandbox.survivors() == {}


@pytest.mark.parametrize(
    ("op", "text"), [("shell", "kill $$"), ("python", "import os; os.kill(os.getpid(), 9)")]
)
async def test_a_death_just_before_the_executors_is_no_result(tmp_path, monkeypatch, op, text):
    monkeypatch.setattr(sandbox, "GRACE_SECONDS", 600)
    before = set(psutil.Process().children())
    async with open_bench("none", tmp_path) as bench:
        mark = "touch up; " if op == "shell" else "open('up', 'w'); "
        task = asyncio.create_task(getattr(bench, op)(mark + text))
        await bench.appears("up")
        (executor,) = set(psutil.Process().children()) - before
        await until(lambda: not executor.children())
        executor.terminate()
        with pytest.raises(SandboxError):
            await task


async def test_a_command_that_is_killed_alone_has_that_result(tmp_path, monkeypatch):
    monkeypatch.setattr(sandbox, "GRACE_SECONDS", 0.01)
    async with open_bench("none", tmp_path) as bench:
        outcome = await bench.shell("echo so far; kill -9 $$")
        assert (outcome.output, outcome.exit_code) == ("so far\n", 137)


async def test_a_workspace_works_again_after_all_its_processes_were_killed(tmp_path):
    before = set(psutil.Process().children())
    async with open_bench("local", tmp_path) as bench:
        await bench.python("x = 1")
        (executor,) = set(psutil.Process().children()) - before
        for process in executor.children():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        await until(lambda: not executor.children())
        assert (await bench.python("x")).output == "1\n"


async def test_closing_a_dead_drivers_folder_leaves_nothing(tmp_path):
    async with after_a_killed_driver("local", tmp_path) as bench:
        await bench.sandbox.close()
        assert not working_in(tmp_path)
        await until(lambda: gone(bench.executors))


async def test_a_key_can_be_released_before_attaching(tmp_path):
    async with after_a_killed_driver("none", tmp_path) as bench:
        bench.sandbox.release("job")
        assert await bench.sandbox.survivors() == {}


@pytest.mark.parametrize("kind", ["local", "none"])
async def test_an_executor_killed_mid_command_is_an_error(tmp_path, kind):
    before = set(psutil.Process().children())
    async with open_bench(kind, tmp_path) as bench:
        task = asyncio.create_task(bench.shell(JOB))
        await bench.appears("started")
        (executor,) = set(psutil.Process().children()) - before
        executor.kill()
        with pytest.raises(SandboxError, match="killed"):
            await task
        assert not working_in(tmp_path)
        assert (await bench.shell("true")).ok
    assert set(psutil.Process().children()) <= before


async def test_trees_are_found_by_their_environment_where_limits_cannot_tag_them(tmp_path):
    python = tmp_path / "python"
    python.write_text(f'#!/bin/bash\nulimit -x 100\nexec "{sys.executable}" "$@"\n')
    python.chmod(0o755)
    async with open_bench("none", tmp_path / "run", python=str(python)) as bench:
        outcome = await bench.shell("(setsid sleep 600 &); env -i sleep 600", timeout=0.3)
        assert outcome.timed_out
        await until(lambda: not working_in(tmp_path))


async def test_the_executor_ignores_a_caller_without_its_token(tmp_path):
    async with open_bench("none", tmp_path) as bench:
        await bench.shell("true", key="kept")
        for request in (b'{"op": "close", "id": 1}\n', b"[]\n", b"x" * 10_000):
            with socket.socket(socket.AF_UNIX) as stranger:
                stranger.settimeout(60)
                stranger.connect(str(scratch_of(tmp_path) / "socket"))
                stranger.sendall(request)
                assert stranger.recv(100) == b""
        assert await bench.sandbox.survivors() == {"kept": "main"}


async def test_nothing_starts_until_a_command_does(tmp_path):
    async with open_bench("none", tmp_path) as bench:
        assert await bench.sandbox.survivors() == {}
        await bench.sandbox.reset("main")
        bench.sandbox.release("key")
    assert not (tmp_path / "sandbox").exists()


@pytest.mark.parametrize("place", ["$HOME", "$TMPDIR"])
@pytest.mark.parametrize("kind", ["local", "none"])
async def test_a_command_is_told_once_that_its_private_folder_was_lost(tmp_path, kind, place):
    async with open_bench(kind, tmp_path) as bench:
        await bench.shell("true")
        await bench.sandbox.close()
        assert not (await bench.shell(f"touch {place}/made")).notes  # There was nothing to lose.
        assert not (await bench.shell(f"ls {place}/made")).notes
        await bench.sandbox.close()
        outcome = await bench.shell(f"ls {place}/made")
        assert not outcome.ok and "HOME" in outcome.notes[0] and "/tmp" in outcome.notes[0]
        assert not (await bench.shell("true")).notes
        await bench.sandbox.reset("main")
        assert not (await bench.shell("true")).notes


async def test_an_executor_of_another_release_is_ended(tmp_path, monkeypatch):
    async with after_a_killed_driver("local", tmp_path) as bench:
        monkeypatch.setattr(sandbox, "VERSION", control.VERSION + 1)
        assert await bench.sandbox.survivors() == {}
        assert not working_in(tmp_path) and gone(bench.executors)
