"""Replacing and storing prompts, and the caps. Replies are scripted."""

from types import SimpleNamespace

import pytest

import igym
from igym.errors import UsageError
from igym.testing import ScriptedModel
from igym_adapters.common import Caps, Prompts
from support.scaffold_scripts import codeact_script


async def run(tmp_path, prompts, model, task="circle-packing", **limits):
    path = tmp_path / "own prompts.toml"
    if prompts is not None:
        path.write_bytes(prompts.encode())
    settings = {"prompts": path}
    return await igym.run("codeact", task, model, out=tmp_path / "r", settings=settings, **limits)


async def test_a_replaced_prompt_is_stored_in_the_run(tmp_path):
    model = ScriptedModel(codeact_script())
    await run(tmp_path, "\ufeffsystem = '''\r\nBe\r\nbold.'''\r\n", model, call_limit=1)
    (tmp_path / "own prompts.toml").unlink()
    result = await igym.resume(tmp_path / "r", model=model, call_limit=9)
    assert result.status == "finished"
    assert {request.messages[0].text for request in model.requests} == {"Be\nbold."}


@pytest.mark.parametrize(
    ("prompts", "message"),
    [
        ("sytem = 'x'", "no prompt 'sytem'. Did you mean system"),
        ("start = '{{ breifing }}'", "no placeholder 'breifing'. Did you mean briefing"),
        ("environment = '{{ machine.gpu }}'", "Did you mean .gpus"),
        ("nudge = '{% if %}'", "line 1 of the prompt 'nudge'"),
        ("nudge = '{{ truncated | nosuch }}'", "nosuch"),
        ("[system]", "must be text"),
        ("You are an agent.", "Save it as TOML"),
        (None, "No such file"),
    ],
)
async def test_a_wrong_prompt_is_refused_before_the_run_exists(tmp_path, prompts, message):
    model = ScriptedModel([])
    with pytest.raises(UsageError, match=message):
        await run(tmp_path, prompts, model)
    assert not (tmp_path / "r").exists()


async def test_a_goal_is_never_read_as_a_template(tmp_path):
    goal = "Explain {{ 7 * 7 }} and {% raw %} and {0}."
    model = ScriptedModel(lambda request: "Done.")
    await run(tmp_path, "", model, igym.data_task(None, goal))
    assert goal in model.requests[0].messages[1].text


async def test_a_run_may_reach_a_template_that_a_later_release_added(tmp_path):
    file = tmp_path / "prompts.toml"
    file.write_text("old = 'Stored.'")

    async def agent(ctx):
        texts = await Prompts.load(ctx, file)
        await ctx.llm(texts.render("old"))
        await ctx.llm("Held by the limit.")
        return [texts.render("new"), texts.render("old")]

    model = ScriptedModel(lambda _: "ok")
    await igym.run(agent, None, model, out=tmp_path / "r", call_limit=1)
    file.write_text("old = 'Reworded.'\nnew = 'Added.'")
    result = await igym.resume(tmp_path / "r", agent=agent, model=model, call_limit=9)
    assert result.output == ["Added.", "Stored."]


async def counter(ctx, *, steps: int | None = None, seconds: float | None = None):
    texts = await Prompts.load(ctx)
    caps = Caps(ctx, steps, default_steps=3, default_seconds=seconds)
    done = 0
    while not (left := await caps.left(done)).spent:
        await ctx.llm(left.describe(texts))
        done += 1
    return done


@pytest.mark.parametrize(
    ("settings", "limits", "calls", "status"),
    [
        ({}, {}, 3, "finished"),
        ({}, {"call_limit": 6}, 6, "limit"),
        ({"steps": 5}, {}, 5, "finished"),
        ({"steps": 2}, {"call_limit": 6}, 2, "finished"),
        ({"seconds": 0}, {}, 0, "finished"),
        ({"seconds": 0}, {"call_limit": 4}, 4, "limit"),
    ],
)
async def test_default_caps_yield_to_the_users_limits(tmp_path, settings, limits, calls, status):
    model = ScriptedModel(lambda _: "ok")
    result = await igym.run(counter, None, model, out=tmp_path / "r", settings=settings, **limits)
    assert (result.usage.calls, result.status) == (calls, status)


async def test_a_raised_limit_is_not_described_as_spent(tmp_path):
    model = ScriptedModel(lambda _: "ok")
    await igym.run(counter, None, model, out=tmp_path / "r", call_limit=1)
    await igym.resume(tmp_path / "r", agent=counter, model=model, call_limit=4)
    told = [request.messages[0].text for request in model.requests]
    assert "1 model call." in told[0]
    assert "extended" in told[1]
    assert "2 model calls" in told[2]


def test_an_attribute_that_is_safe_on_one_type_stays_refused_on_another():
    prompts, numbers = Prompts({"pop": "{{ value.pop() }}"}), [1]
    assert prompts.render("pop", value=SimpleNamespace(pop=lambda: "fine")) == "fine"
    for _ in range(2):
        with pytest.raises(UsageError, match="unsafe"):
            prompts.render("pop", value=numbers)
    assert numbers == [1]
