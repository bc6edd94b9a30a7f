"""Anthropic, Gemini and Responses, reached directly and through litellm."""

import asyncio
import socket
import threading

import pytest

from igym.errors import ContextOverflow, ModelSetupError, ModelUnavailable
from igym.models import Message, Model, Request, ToolSchema, price_of, system, user
from igym.models.providers.litellm import PREFIXES, import_litellm
from igym.testing import HttpReply, ScriptedServer, by_turn, call
from support.anthropic_server import AnthropicServer, anthropic_error
from support.providers import PYTHON, ask

CLAUDE = "anthropic/claude-sonnet-4-5"
THINK = {"thinking": {"type": "enabled", "budget_tokens": 1024}}


@pytest.fixture(params=["", "litellm/"])
def way(request):
    return request.param


@pytest.fixture
def claude(serve, way):
    return lambda script, **options: serve(script, way + CLAUDE, AnthropicServer, **options)


async def converse(model, turns, **fields):
    """Each reply goes through its stored form, as it does when a run resumes."""
    messages = [system("Be brief."), user("Go.")]
    for _ in range(turns):
        done = await model.complete(Request(messages, [PYTHON], **fields))
        messages.append(Message.from_record(done.message.to_record()))
        results = [Message("tool", "", tool_call_id=c.id) for c in done.message.tool_calls]
        messages += results or [user("Go on.")]
    return messages


async def test_signed_and_redacted_thinking_goes_back_unchanged(claude):
    replies = [
        ["Two.", call("python", code="1"), call("python", code="2")],
        call("python"),
        "Done.",
    ]
    server, model = claude(by_turn(replies), thinking=True)
    messages = await converse(model, 3, settings=THINK)
    assert server.refusals == []
    assert [m.text for m in messages if m.role == "assistant"] == ["Two.", "", "Done."]
    assert messages[2].tool_calls[1].arguments == {"code": "2"}
    assert messages[2].encoded.count(b"redacted_thinking") == 1


async def test_a_history_moves_to_a_provider_that_refuses_its_fields(claude, serve):
    _, model = claude([call("python")], thinking=True)
    messages = await converse(model, 1)

    def strict(request):
        names = [name for message in request.messages for name in message.extra]
        return HttpReply.error(400, f"Unknown parameter: '{names[0]}'") if names else "ok"

    _, other = serve(strict)
    assert (await other.complete(Request(messages, [PYTHON]))).message.text == "ok"


async def test_a_signature_from_elsewhere_is_left_out(claude):
    server, model = claude(["ok"])
    blocks = [{"type": "thinking", "thinking": "Hmm.", "signature": "foreign"}]
    messages = [
        user("Go."),
        Message("assistant", "A", extra={"thinking_blocks": blocks}),
        user("B"),
    ]
    assert (await model.complete(Request(messages, settings=THINK))).message.text == "ok"
    assert len(server.refusals) == 1


async def test_an_empty_reply_and_a_history_without_its_tools_are_accepted(claude):
    server, model = claude([call("python"), "", "Summary."])
    messages = await converse(model, 2)
    assert (await model.complete(Request(messages))).message.text == "Summary."
    assert server.refusals == []


async def test_cache_markers_are_on_by_default_and_priced(claude):
    server, model = claude(lambda r: call("python"), usage=(100, 10), cache=(1000, 200))
    await converse(model, 3)
    body = server.requests[-1]
    assert "cache_control" in body["system"][-1]
    marked = ["cache_control" in message["content"][-1] for message in body["messages"]]
    assert marked == [False, False, True, False, True]
    usage = (await model.complete(ask(settings={"cache_control": None}))).usage
    assert "cache_control" not in str(server.requests[-1])
    assert (usage.input_tokens, usage.cached_tokens, usage.output_tokens) == (1300, 1000, 10)
    assert usage.cost == pytest.approx((100 * 3 + 1000 * 0.3 + 200 * 3.75 + 10 * 15) / 1e6)


async def test_a_lone_question_is_not_written_to_the_cache(claude):
    server, model = claude(["ok"])
    await model.complete(Request([system("Be brief."), user("Go.")]))
    assert "cache_control" in server.requests[0]["system"][-1]
    assert "cache_control" not in str(server.requests[0]["messages"])


async def test_a_cancelled_call_ends_and_leaves_the_model_usable(claude):
    arrived, release = threading.Event(), threading.Event()

    def script(request):
        if request.messages[0].text == "slow":
            arrived.set()
            release.wait(30)
        return request.messages[0].text

    _, model = claude(script)
    slow = asyncio.create_task(model.complete(ask("slow")))
    await asyncio.to_thread(arrived.wait, 60)
    slow.cancel()
    await asyncio.wait([slow])
    assert (await model.complete(ask("next"))).message.text == "next"
    release.set()


async def test_structured_output(claude):
    server, model = claude([{"verdict": 1}])
    schema = {"type": "object", "properties": {"verdict": {"type": "integer"}}}
    done = await model.complete(ask(output=ToolSchema("Review", "", schema)))
    assert done.message.text == '{"verdict":1}'
    assert "verdict" in str(server.requests[0])


async def test_a_setting_that_litellm_refuses(serve):
    _, model = serve(["ok"], "litellm/" + CLAUDE, AnthropicServer)
    done = await model.complete(ask(defaults={"presence_penalty": 1, "temperature": 0.5}))
    assert done.adjustments == ("dropped presence_penalty=1",)
    with pytest.raises(ModelSetupError, match="your setting presence_penalty"):
        await model.complete(ask(settings={"presence_penalty": 1}))


async def test_outages_are_retried_here_and_not_in_litellm(claude):
    limited = anthropic_error(429, "Slow down", "rate_limit_error", **{"retry-after": "0.2"})
    overloaded = anthropic_error(529, "Overloaded", "overloaded_error")
    server, model = claude([limited, *[overloaded] * 4, HttpReply(0), "ok"])
    waits = []
    await model.complete(ask(), on_retry=lambda _, wait: waits.append(wait))
    assert (len(server.requests), len(waits), waits[0]) == (7, 6, 0.2)


@pytest.mark.parametrize(
    ("reply", "raised", "tries"),
    [
        (anthropic_error(401, "invalid x-api-key key-0123456789"), ModelSetupError, 1),
        (anthropic_error(404, "model: claude-x", "not_found_error"), ModelSetupError, 1),
        (anthropic_error(400, "Your credit balance is too low"), ModelSetupError, 1),
        (anthropic_error(400, "prompt is too long: 210000 tokens > 200000"), ContextOverflow, 1),
        (HttpReply(200, {}), ModelUnavailable, 4),
        (HttpReply(200, "<html>"), ModelUnavailable, 4),
    ],
)
async def test_errors_get_the_same_classes(claude, monkeypatch, capfd, reply, raised, tries):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "key-0123456789")
    server, model = claude(lambda request: reply)
    with pytest.raises(raised) as caught:
        await model.complete(ask())
    assert len(server.requests) == tries
    assert server.headers[0]["x-api-key"] == "key-0123456789"
    assert "0123456789" not in str(caught.value)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("variable", "own", "header"),
    [("ANTHROPIC_AUTH_TOKEN", False, "authorization"), ("SECOND_API_KEY", True, "x-api-key")],
)
async def test_only_anthropics_token_goes_as_a_bearers(serve, monkeypatch, variable, own, header):
    monkeypatch.setenv(variable, "key-0123456789")
    server, _ = serve(["ok"])
    model = Model("anthropic/m", base_url=server.url, key_variable=variable if own else None)
    await model.complete(ask())
    await model.aclose()
    assert [name for name, value in server.headers[0].items() if "0123456789" in value] == [header]


async def test_a_server_that_is_down(serve, way, monkeypatch):
    monkeypatch.setattr("igym.models.retries._FIRST_CONTACT", 0)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        model = Model(way + CLAUDE, base_url=f"http://127.0.0.1:{closed.getsockname()[1]}")
        with pytest.raises(ModelUnavailable, match="cannot be reached"):
            await model.complete(ask())


def test_litellms_providers_are_declared_and_their_models_priced():
    litellm = import_litellm()
    assert {getattr(name, "value", name) for name in litellm.provider_list} <= PREFIXES
    name = "bedrock/amazon.nova-pro-v1:0"
    cost = sum(litellm.cost_per_token(name, prompt_tokens=1000, completion_tokens=10))
    assert price_of(name).cost(1000, 10) == pytest.approx(cost)


class Gemini(ScriptedServer):
    """Plays raw replies."""

    def respond(self, body):
        return self.play(ask())


@pytest.mark.filterwarnings("ignore:.*ReadOnly")
async def test_gemini_is_asked_again_after_malformed_calls_but_not_after_a_block(serve, way):
    def ending(reason, **content):
        counts = {"promptTokenCount": 5, "totalTokenCount": 5}
        candidate = {"finishReason": reason, **content}
        return HttpReply(200, {"candidates": [candidate], "usageMetadata": counts})

    good = ending("STOP", content={"role": "model", "parts": [{"text": "ok"}]})
    replies = [*[ending("MALFORMED_FUNCTION_CALL")] * 5, good, ending("SAFETY")]
    _, model = serve(replies, way + "gemini/gemini-2.5-pro", Gemini)
    assert (await model.complete(ask())).message.text == "ok"
    assert "filter" in (await model.complete(ask())).message.refusal


@pytest.mark.filterwarnings("ignore:.*ReadOnly")
async def test_gemini_gets_its_signature_back(serve, way):
    part = {"functionCall": {"name": "python", "args": {"code": "1"}}, "thoughtSignature": "c2ln"}
    counts = {"promptTokenCount": 50, "candidatesTokenCount": 5, "thoughtsTokenCount": 30}
    reply = {
        "candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}],
        "usageMetadata": {**counts, "cachedContentTokenCount": 20, "totalTokenCount": 85},
    }

    server, model = serve(lambda _: HttpReply(200, reply), way + "gemini/gemini-2.5-pro", Gemini)
    messages = await converse(model, 2)
    assert server.requests[1]["contents"][1]["parts"][-1]["thoughtSignature"] == "c2ln"
    assert len(messages[2].tool_calls[0].id) <= 40
    usage = (await model.complete(ask())).usage
    assert (usage.input_tokens, usage.cached_tokens, usage.output_tokens) == (50, 20, 35)


async def test_openai_models_that_need_the_responses_api_are_moved_to_it(serve):
    thought = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "c2ln"}
    action = {"type": "function_call", "id": "fc_1", "call_id": "call_1", "name": "python"}
    reply = {"id": "resp_1", "object": "response", "created_at": 1, "model": "gpt-5.6"}
    reply |= {"status": "completed", "output": [thought, {**action, "arguments": '{"code": "1"}'}]}
    reply |= {"usage": {"input_tokens": 9, "output_tokens": 4, "total_tokens": 13}}

    class OpenAI(ScriptedServer):
        def respond(self, body):
            if "messages" in body:
                return HttpReply.error(400, "To use function tools, use /v1/responses")
            return HttpReply(200, reply)

    server, model = serve([], "openai/gpt-5.6", OpenAI)
    messages = await converse(model, 2, settings={"reasoning_effort": "high"})
    assert messages[2].tool_calls[0].arguments == {"code": "1"}
    assert ["messages" in body for body in server.requests] == [True, False, False]
    assert server.requests[2]["reasoning"]["effort"] == "high"
    assert "c2ln" in str(server.requests[2]["input"])
