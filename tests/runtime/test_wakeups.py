"""asyncio's own timers and threads in agent code."""

import asyncio
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

import igym
from igym.runtime.journal.ledger import Ledger
from igym.testing import ScriptedModel
from igym_checkpoints import read_journal
from igym_tools import shell
from support import runs


def echo():
    async def script(request):
        await asyncio.sleep(random.random() * 0.01)
        return request.messages[-1].text

    return ScriptedModel(script)


def nap():
    time.sleep(random.random() * 0.01)


async def in_thread(ctx):
    await asyncio.to_thread(nap)


async def in_own_pool(ctx):
    with ThreadPoolExecutor(1) as pool:
        await asyncio.get_running_loop().run_in_executor(pool, nap)


async def sleep(ctx):
    await asyncio.sleep(0.005)


async def timeout(ctx):
    try:
        async with asyncio.timeout(0.008):
            await ctx.llm("first")
            await asyncio.to_thread(nap)
    except TimeoutError:
        return "late"


async def wait_for(ctx):
    try:
        await asyncio.wait_for(ctx.step(nap), 0.005)
    except TimeoutError:
        return "late"


async def wait(ctx):
    done, _ = await asyncio.wait([task := asyncio.create_task(ctx.step(nap))], timeout=0.005)
    await task
    return len(done)


async def anyio_deadline(ctx):
    turns = 0
    try:
        with anyio.fail_after(0.02):
            while True:
                await anyio.sleep(0.003)
                turns += 1
    except TimeoutError:
        return turns


def racing(pause):
    async def agent(ctx):
        seen = []

        async def work(number):
            for _ in range(3):
                outcome = await pause(ctx)
                seen.append((number, outcome))
                await ctx.llm(str(seen))

        await asyncio.gather(*map(work, range(3)))
        return seen

    return agent


@pytest.mark.parametrize(
    "pause", [in_thread, in_own_pool, sleep, timeout, wait_for, wait, anyio_deadline]
)
async def test_a_race_with_timers_or_threads_replays_from_any_cut(tmp_path, pause):
    agent = racing(pause)
    whole = await igym.run(agent, model=echo(), out=tmp_path / "whole")
    assert (await igym.replay(whole.folder, agent=agent)).output == whole.output
    for size in random.Random(0).sample(runs.boundaries(whole.folder)[:-1], 4):
        folder = runs.cut(whole.folder, tmp_path / str(size), size)
        result = await igym.resume(folder, agent=agent, model=echo())
        assert (await igym.replay(folder, agent=agent)).output == result.output


async def test_as_completed_on_threads_replays(tmp_path):
    async def agent(ctx):
        calls = [asyncio.to_thread(lambda n: nap() or n, n) for n in range(12)]
        return await ctx.step(list, [await call for call in asyncio.as_completed(calls)])

    result = await igym.run(agent, out=tmp_path / "run")
    assert (await igym.replay(result.folder, agent=agent)).output == result.output


async def test_replay_skips_a_sleep_and_no_timer_fires_that_did_not(tmp_path):
    def version(pause, work, limit):
        async def agent(ctx):
            await asyncio.sleep(pause)
            return await asyncio.wait_for(asyncio.to_thread(time.sleep, work), limit)

        return agent

    await igym.run(version(0.01, 0, 600), out=tmp_path / "run")
    assert (await igym.replay(tmp_path / "run", agent=version(600, 0.1, 0.01))).steps == 0


async def test_a_journal_without_wake_ups_resumes(tmp_path, monkeypatch):
    async def agent(ctx):
        await asyncio.sleep(0.01)
        await ctx.llm(await asyncio.to_thread(str, 1))
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(ctx.sleep(600), 0.05)
        await ctx.llm("two")
        reply = await ctx.llm("three")
        return await asyncio.sleep(0.01, reply.text)

    with monkeypatch.context() as patch:  # as 0.1.0 wrote them
        patch.setattr("igym.runtime.replay.wakeups.intercept", lambda run: None)
        await igym.run(agent, model=echo(), out=tmp_path / "stopped", call_limit=2)
        await igym.run(agent, model=echo(), out=tmp_path / "finished")
    result = await igym.resume(tmp_path / "stopped", agent=agent, model=echo(), call_limit=3)
    assert (result.output, result.usage.calls) == ("three", 3)
    for name in ("stopped", "finished"):
        assert (await igym.replay(tmp_path / name, agent=agent)).output == "three"


async def test_a_timeout_that_failed_the_run_can_be_raised(tmp_path):
    def version(limit):
        async def agent(ctx):
            async with asyncio.timeout(limit):
                return await ctx.step(asyncio.sleep, 0.3, "done")

        return agent

    with pytest.raises(TimeoutError):
        await igym.run(version(0.01), out=tmp_path / "run")
    assert (await igym.resume(tmp_path / "run", agent=version(600))).output == "done"


@pytest.mark.parametrize("through_steps", [False, True])
async def test_an_agents_threads_leave_the_runtime_its_own(tmp_path, through_steps):
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(2))
    together, written = threading.Barrier(9, timeout=60), threading.Event()

    def block():
        together.wait()
        return written.wait(60)

    async def agent(ctx):
        async def one():
            return await asyncio.to_thread(block)

        threads = asyncio.gather(*(ctx.step(one) if through_steps else one() for _ in range(8)))
        await asyncio.to_thread(together.wait)
        await ctx.workspace.write("file", "")
        written.set()
        return await threads

    assert (await igym.run(agent, out=tmp_path / "run")).output == [True] * 8


async def test_a_synchronous_agent_in_a_thread_resumes(tmp_path):
    async def agent(ctx):
        loop = asyncio.get_running_loop()

        def solve():
            calls = (asyncio.run_coroutine_threadsafe(ctx.llm(text), loop) for text in "abc")
            return [call.result().text for call in calls]

        return await asyncio.to_thread(solve)

    await igym.run(agent, model=echo(), out=tmp_path / "run", call_limit=2)
    result = await igym.resume(tmp_path / "run", agent=agent, model=echo(), call_limit=3)
    assert result.output == ["a", "b", "c"]


async def test_a_thread_that_was_edited_to_ask_for_more_does_not_hang_replay(tmp_path, monkeypatch):
    monkeypatch.setattr("igym.runtime.replay.playback._PATIENCE", 0.01)

    def version(texts):
        async def agent(ctx):
            loop = asyncio.get_running_loop()
            calls = (asyncio.run_coroutine_threadsafe(ctx.llm(text), loop) for text in texts)
            replies = await asyncio.to_thread(lambda: [call.result().text for call in calls])
            return (await ctx.llm("".join(replies))).text

        return agent

    await igym.run(version(""), model=echo(), out=tmp_path / "run", call_limit=0)
    result = await igym.resume(tmp_path / "run", agent=version("ab"), model=echo(), call_limit=3)
    assert result.output == "ab"


async def test_a_resumed_timeout_goes_on_from_its_first_start(tmp_path):
    async def agent(ctx):
        async with asyncio.timeout(600):
            await ctx.sleep(0.01)
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(3):
                await asyncio.Event().wait()
        return await ctx.elapsed()

    stopped = await igym.run(agent, out=tmp_path / "run", time_limit=2)
    assert stopped.status == "limit"
    result = await igym.resume(tmp_path / "run", agent=agent, time_limit=600)
    records = read_journal(result.folder / "journal.jsonl")
    _, start = (record for record in records if record["type"] == "start")
    assert result.output >= start["t"] + 2.9
    assert not Ledger(records).started


async def test_threads_from_anyio_leave_the_runtime_its_own(tmp_path):
    done = threading.Event()

    async def agent(ctx):
        async with anyio.create_task_group() as group:
            for _ in range(41):  # one more than anyio allows by default
                group.start_soon(anyio.to_thread.run_sync, done.wait, 60)
            await ctx.call(shell, command="true")
            waiting = anyio.to_thread.current_default_thread_limiter().borrowed_tokens
            done.set()
        return waiting

    assert (await igym.run(agent, out=tmp_path / "run")).output == 41
