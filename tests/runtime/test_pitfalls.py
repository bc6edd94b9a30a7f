"""Mistakes that are found in an agent's source before it runs."""

import asyncio
import random as dice
import time
from datetime import datetime
from time import monotonic

import pytest

import igym
from igym.errors import UsageError
from igym.runtime.agent import find_agent, load_agent
from igym.runtime.lifecycle.pitfalls import check_awaits, pitfalls


async def drops(ctx):
    await ctx.llm("This would be paid for.")
    ctx.workspace.write("answer", "lost")


async def extends(context):
    messages = []
    messages += context.dispatch([], [])


async def reads(ctx):
    reply = ctx.llm("Hello")
    return reply.text


@pytest.mark.parametrize("agent", [drops, extends, reads])
async def test_a_lost_await_is_refused_with_its_line(tmp_path, agent):
    line = agent.__code__.co_firstlineno + (1 if agent is reads else 2)
    with pytest.raises(UsageError, match=rf"`await` is missing .* {agent.__name__}, line {line}\."):
        await igym.run(agent, out=tmp_path / "a")
    assert not (tmp_path / "a").exists()


def test_sound_code_passes():
    async def sound(ctx):
        later = ctx.llm("a")
        reply = ctx.llm("b")
        reply = await reply
        unwanted = ctx.llm("c")
        unwanted.close()
        await asyncio.gather(later, ctx.step(time.time), ctx.step(lambda: dice.random()))
        return reply.text, ctx.random.random(), dice.Random(0).random()

    check_awaits(sound)
    assert pitfalls(sound) == []


def test_clocks_and_dice_are_found_under_any_name():
    async def careless(ctx):
        return monotonic(), datetime.now(), [dice.choice("ab") for _ in range(2)]

    found = pitfalls(careless)
    assert [each.split()[0] for each in found] == [
        "time.monotonic()",
        "datetime.datetime.now()",
        "random.choice()",
    ]
    assert f"line {careless.__code__.co_firstlineno + 1}," in found[0]


def test_an_agent_that_cannot_be_loaded_gets_the_remedy_that_fits(tmp_path):
    (tmp_path / "broken.py").write_text("import no_such_library\n")
    (tmp_path / "fine.py").write_text("import igym\n@igym.agent\nasync def solver(ctx): ...\n")
    with pytest.raises(UsageError, match=r"no_such_library.*Mend that"):
        load_agent(f"{tmp_path}/broken.py:solver")
    with pytest.raises(UsageError, match="Its agents: solver"):
        load_agent(f"{tmp_path}/fine.py:solvr")
    with pytest.raises(UsageError, match=r"Did you mean broken\.py\?"):
        load_agent(f"{tmp_path}/brokn.py:solver")
    (tmp_path / "mine.toml").write_text('run = "true"')
    with pytest.raises(UsageError, match=f"Name the agent's file: {tmp_path}/mine.toml"):
        load_agent(tmp_path)
    with pytest.raises(UsageError, match="notebook"):
        find_agent({"module": "__main__", "function": "solver"})
    with pytest.raises(UsageError, match="There is no file"):
        find_agent({"module": "__main__", "function": "solver", "file": f"{tmp_path}/gone.py"})


async def test_a_nested_function_may_have_a_ctx_of_its_own(tmp_path):
    class Clock:
        def now(self):
            return 1j

    async def agent(ctx):
        def read(ctx):
            ctx.now()
            return ctx.now().imag

        return [read(Clock()), *(ctx.now().imag for ctx in [Clock()])]

    assert (await igym.run(agent, out=tmp_path / "run")).output == [1, 1]
