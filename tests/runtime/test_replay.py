import asyncio
import dataclasses
import random
import sys
import time

import anyio
import pytest

import igym
from igym.errors import ReplayMismatch, UsageError
from igym.testing import ScriptedModel
from igym_tools import shell
from support import runs


def noisy():
    async def script(request):
        await asyncio.sleep(random.random() * 0.003)
        return f"{random.random():.4f}"

    return ScriptedModel(script)


async def jitter(value):
    await asyncio.sleep(random.random() * 0.004)
    return value


async def check_cuts(agent, tmp_path, count=8, seed=0):
    """Cut at any byte, a run finishes with no recorded model call made again, and replays."""
    whole = await igym.run(agent, model=noisy(), out=tmp_path / "whole")
    assert (await igym.replay(whole.folder, agent=agent)).output == whole.output
    first, *_, last = runs.boundaries(whole.folder)

    async def check(number, size):
        folder = runs.cut(whole.folder, tmp_path / str(number), size)
        before = igym.open_run(folder)
        recorded = {before.messages(s)[-1].text for s in before.steps if s.message}
        model = noisy()
        result = await igym.resume(folder, agent=agent, model=model)
        assert result.status == "finished"
        assert not recorded & {request.messages[-1].text for request in model.requests}
        assert (await igym.replay(folder, agent=agent)).output == result.output

    sizes = random.Random(seed).sample(range(first, last), count)
    await asyncio.gather(*(check(*pair) for pair in enumerate(sizes)))  # all on one loop


@pytest.mark.parametrize("seed", range(3))
async def test_workers_with_a_lock_a_stream_and_deadlines(tmp_path, seed):
    await check_cuts(f"{runs.AGENTS}/tree.py:search", tmp_path, count=12, seed=seed)


async def test_a_race_that_cancels_the_losers(tmp_path):
    async def race(ctx):
        winners = []
        for turn in range(6):
            async with anyio.create_task_group() as group:

                async def runner(name, turn=turn, group=group):
                    await ctx.llm(f"{turn} {name} {winners}")
                    winners.append(name)
                    group.cancel_scope.cancel()

                for name in "abc":
                    group.start_soon(runner, name)
        return winners

    await check_cuts(race, tmp_path)


async def test_asyncio_queues_semaphores_and_task_groups(tmp_path):
    async def pipeline(ctx):
        queue, room, seen = asyncio.Queue(), asyncio.Semaphore(2), []

        async def produce(n):
            async with room:
                queue.put_nowait(await ctx.step(jitter, n))

        async def consume():
            for _ in range(4):
                seen.append(await queue.get())
                await asyncio.shield(asyncio.gather(asyncio.gather(ctx.llm(f"{seen}"))))

        async with asyncio.TaskGroup() as group:
            for n in range(8):
                group.create_task(produce(n))
            group.create_task(consume())
            group.create_task(consume())
        return seen

    await check_cuts(pipeline, tmp_path)


async def test_as_completed_whatever_order_it_spawns_in(tmp_path):
    async def agent(ctx):
        order = []
        for call in asyncio.as_completed([ctx.llm(f"question {n}") for n in range(12)]):
            order.append((await call).text)
        return order

    await check_cuts(agent, tmp_path)


async def test_an_agents_own_timeouts_replay(tmp_path):
    async def agent(ctx):
        try:
            await asyncio.wait_for(ctx.step(asyncio.sleep, 60), 0.05)
        except TimeoutError:
            await asyncio.sleep(0.02)
            return (await ctx.llm("It timed out.")).text

    await check_cuts(agent, tmp_path, count=4)


async def test_a_deadline_and_a_sleep_do_not_wait_on_replay(tmp_path, monkeypatch):
    async def agent(ctx):
        await ctx.sleep(0.01)
        with pytest.raises(TimeoutError):
            async with ctx.timeout(0.01):
                await ctx.sleep(600)
        with ctx.timeout(600):
            return await ctx.now(), ctx.random.random()

    result = await igym.run(agent, out=tmp_path / "run", seed=5)
    assert result.output[1] == random.Random(5).random()
    assert result.output[0] == pytest.approx(time.time(), abs=60)
    assert (await igym.replay(result.folder, agent=agent)).output == result.output


async def test_polling_with_sleep_zero_does_not_starve_delivery(tmp_path):
    async def agent(ctx):
        task = asyncio.create_task(ctx.step(jitter, 7))
        while not task.done():
            await asyncio.sleep(0)
        return task.result()

    assert (await igym.run(agent, out=tmp_path / "run")).output == 7


def chat(second):
    async def agent(ctx):
        messages = [igym.user("One.")]
        messages += [await ctx.llm(messages), igym.user(f"Line.\n{second}\nLine.")]
        try:
            await ctx.llm(messages)
        except Exception:
            return "swallowed"
        return (await ctx.llm("Three.")).text

    return agent


async def test_a_changed_request_stops_the_run_with_a_diff(tmp_path):
    await igym.run(chat("Two."), model=noisy(), out=tmp_path / "run", call_limit=2)
    model = noisy()
    with pytest.raises(ReplayMismatch) as caught:
        await igym.resume(tmp_path / "run", agent=chat("Deux."), model=model, call_limit=9)
    assert "step 2" in str(caught.value)
    assert "\n-Two.\n+Deux.\n" in str(caught.value)
    assert f"igym fork {tmp_path / 'run'} --at 1" in str(caught.value)
    assert not model.requests

    forked = await igym.fork(
        tmp_path / "run", 1, tmp_path / "new", agent=chat("Deux."), model=model
    )
    assert (forked.status, len(model.requests)) == ("finished", 2)
    resumed = await igym.resume(tmp_path / "run", agent=chat("Two."), model=model)
    assert (resumed.status, len(model.requests)) == ("finished", 3)


async def test_a_reworded_tool_is_a_mismatch_unless_it_has_a_version(tmp_path):
    def using(description, **options):
        tool = igym.tool(lambda: 1, name="one", description=description, **options)

        async def agent(ctx):
            await ctx.llm("Hello.", tools=[tool])

        return agent

    await igym.run(using("Old."), model=noisy(), out=tmp_path / "a")
    with pytest.raises(ReplayMismatch, match=r'\+ "description": "New."'):
        await igym.replay(tmp_path / "a", agent=using("New."))
    await igym.run(using("Old.", version="1"), model=noisy(), out=tmp_path / "b")
    assert (await igym.replay(tmp_path / "b", agent=using("New.", version="1"))).usage.calls == 1


@pytest.mark.parametrize(
    ("count", "output", "told"),
    [(1, 0, "step 2"), (3, 0, "step 3"), (2, 1, "returned something else")],
)
async def test_replay_notices_fewer_steps_more_steps_and_another_output(
    tmp_path, count, output, told
):
    def counting(count, output):
        async def agent(ctx):
            for n in range(count):
                await ctx.step(abs, n)
            return output

        return agent

    await igym.run(counting(2, 0), out=tmp_path / "run")
    with pytest.raises(ReplayMismatch, match=told):
        await igym.replay(tmp_path / "run", agent=counting(count, output))


async def test_an_agent_that_waits_for_nothing_is_a_mismatch_not_a_hang(tmp_path, monkeypatch):
    monkeypatch.setattr("igym.runtime.replay.playback._PATIENCE", 0.1)

    async def before(ctx):
        await asyncio.gather(ctx.step(abs, 1), ctx.step(abs, 2))

    async def after(ctx):
        await asyncio.Event().wait()

    await igym.run(before, out=tmp_path / "run")
    with pytest.raises(ReplayMismatch, match="step 1"):
        await igym.replay(tmp_path / "run", agent=after)


async def test_a_bug_can_be_edited_out_of_an_agent_with_workers(tmp_path):
    def version(divisor, pause):
        async def agent(ctx):
            async def buggy():
                return len((await ctx.llm("First.")).text) / divisor

            async with asyncio.TaskGroup() as group:
                one, two = group.create_task(buggy()), group.create_task(ctx.step(slow))
            return one.result(), two.result()

        async def slow():
            await asyncio.sleep(pause)
            return "slow"

        return agent

    model = ScriptedModel(["four"])
    with pytest.raises(ZeroDivisionError):
        await igym.run(version(0, 60), model=model, out=tmp_path / "run")
    assert igym.open_run(tmp_path / "run").result.status == "failed"
    result = await igym.resume(tmp_path / "run", agent=version(2, 0), model=model)
    assert result.output == (2, "slow")


async def test_the_step_that_failed_a_run_is_tried_again_but_not_one_that_was_handled(tmp_path):
    tries = []

    def read(name):
        tries.append(name)
        return (tmp_path / name).read_text()

    async def agent(ctx):
        try:
            await ctx.step(read, "optional")
        except FileNotFoundError as error:
            missing = error.filename
        return missing, await ctx.step(read, "needed")

    with pytest.raises(FileNotFoundError):
        await igym.run(agent, out=tmp_path / "run")
    (tmp_path / "needed").write_text("here")
    result = await igym.resume(tmp_path / "run", agent=agent)
    assert result.output == (str(tmp_path / "optional"), "here")
    assert tries == ["optional", "needed", "needed"]


async def test_a_context_cannot_be_used_inside_a_step(tmp_path):
    async def agent(ctx):
        await ctx.step(ctx.now)

    with pytest.raises(UsageError, match="not inside a step"):
        await igym.run(agent, out=tmp_path / "run")


async def test_an_earlier_task_factory_still_makes_the_tasks(tmp_path):
    made = []

    def factory(loop, coroutine, **options):
        made.append(coroutine)
        return asyncio.Task(coroutine, loop=loop, **options)

    async def agent(ctx):
        made.clear()
        return await asyncio.gather(ctx.now(), ctx.now())

    asyncio.get_running_loop().set_task_factory(factory)
    assert len((await igym.run(agent, out=tmp_path / "run")).output) == 2
    assert len(made) >= 2


async def test_an_edited_history_is_stored_and_read_back(tmp_path):
    rng, sent = random.Random(0), []

    async def agent(ctx):
        messages = [igym.user("Start.")]
        for n in range(60):
            sent.append(list(messages))
            messages += [await ctx.llm(messages), igym.user(f"{n % 7}")]
            if rng.random() < 0.4:
                at = rng.randrange(len(messages))
                messages[at : at + rng.randrange(4)] = [igym.user("Summary.")]

    model = ScriptedModel(lambda request: "Yes.")
    run = igym.open_run((await igym.run(agent, model=model, out=tmp_path / "run")).folder)
    assert [run.messages(step) for step in run.steps] == sent
    assert [request.messages for request in model.requests] == sent


@pytest.mark.parametrize("failure", ["step", "bug"])
async def test_clean_up_on_the_way_out_does_not_bind_the_mended_agent(tmp_path, failure):
    broken = [True]

    def flaky():
        if broken and failure == "step":
            raise ConnectionError("down")

    async def agent(ctx):
        async def worker():
            async with ctx.branch() as node:
                while not await ctx.step((tmp_path / "run/workspaces/main/files/f").exists):
                    await ctx.sleep(0.01)
                try:
                    await ctx.step(flaky)
                except ConnectionError as error:
                    raise RuntimeError("wrapped") from error
                if broken:
                    raise RuntimeError("a bug")
                await node.workspace.write("a", "")

        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(worker())
                group.create_task(
                    ctx.call(shell, command="echo x >> f; [ -e scratch/go ] || sleep 600")
                )
        finally:
            await ctx.sleep(0.2)
        return await ctx.workspace.read("f")

    with pytest.raises(RuntimeError):
        await igym.run(agent, out=tmp_path / "run")
    broken.clear()
    (tmp_path / "run/workspaces/main/files/scratch/go").touch()
    assert (await igym.resume(tmp_path / "run", agent=agent)).output == "x\n"
    assert (await igym.replay(tmp_path / "run", agent=agent)).output == "x\n"


async def test_a_tree_node_can_be_a_steps_argument_but_not_its_value(tmp_path):
    @dataclasses.dataclass
    class Node:
        text: str
        parent: object = None
        children: list = dataclasses.field(default_factory=list)

    async def agent(ctx):
        node = Node("")
        for n in range(200):
            node.children.append(Node("x" * 2000 + str(n), node))
            node = node.children[0]
            await ctx.step(lambda node: len(node.text), node)
        with pytest.raises(UsageError, match="holds itself"):
            await ctx.step(lambda: node)
        with pytest.raises(UsageError, match="Pass that a seed"):
            await ctx.step(ctx.random.choice, [1, 2])
        with pytest.raises(igym.ToolError, match="exit"):
            await ctx.step(sys.exit, 2)

    result = await igym.run(agent, out=tmp_path / "run")
    assert (result.folder / "journal.jsonl").stat().st_size < 200 * 5000


async def test_as_completed_with_a_deadline_in_each_worker(tmp_path):
    async def agent(ctx):
        async def ask(n):
            with ctx.timeout(600):
                return (await ctx.llm(f"question {n}")).text

        return [await call for call in asyncio.as_completed([ask(n) for n in range(8)])]

    await check_cuts(agent, tmp_path)
