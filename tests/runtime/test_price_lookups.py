import threading

import pytest

import igym
from igym.models import Model, Price
from igym.testing import ScriptedServer


@pytest.mark.parametrize(
    ("limits", "requests_before"),
    [({}, 1), ({"token_limit": 10**6}, 1), ({"cost_limit": 1}, 0)],
)
async def test_a_price_is_first_looked_up_off_the_loop_and_only_when_needed(
    tmp_path, monkeypatch, limits, requests_before
):
    lookups = []

    def price(model, settings):
        lookups.append((len(server.requests), threading.current_thread()))
        return Price(1, 1)

    async def agent(ctx):
        return (await ctx.llm("Hi")).text

    monkeypatch.setattr(Model, "price", price)
    with ScriptedServer(["ok"]) as server:
        out = tmp_path / "run"
        result = await igym.run(agent, model="scripted", base_url=server.url, out=out, **limits)
    assert result.usage.cost > 0
    assert lookups[0][0] == requests_before and lookups[0][1] is not threading.current_thread()


@pytest.mark.parametrize(
    "options",
    [{"cost_limit": 1}, {"model_settings": {"input_price": 1, "output_price": 1}}, {}],
    ids=["cost limit", "stated prices", "share"],
)
async def test_so_is_that_of_a_second_model(tmp_path, monkeypatch, options):
    threads = {}

    def price(model, settings):
        threads.setdefault(model.name, threading.current_thread())
        return Price(1, 1)

    async def agent(ctx):
        await ctx.share(cost=None if options else 1).llm("Hi", model="scripted-2")

    monkeypatch.setattr(Model, "price", price)
    with ScriptedServer(["ok"]) as server:
        out = tmp_path / "run"
        await igym.run(agent, model="scripted", base_url=server.url, out=out, **options)
    assert threads["scripted-2"] is not threading.current_thread()
