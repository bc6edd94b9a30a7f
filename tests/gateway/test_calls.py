"""What a model gets of a program's request, and what the program and the transcript get back."""

import copy
import json
import random

import pytest

from igym.errors import ModelSetupError
from igym.gateway import Gateway
from igym.models import Message, Model, ToolCall
from igym.testing import HttpReply, ScriptedModel, call
from support.gateways import BACKBONES, PATHS, answer, hello, post, user_turn
from support.program_requests import RESPONSES, RICH, SCHEMA
from support.providers import completion, raw_call


@pytest.mark.parametrize("protocol", PATHS)
async def test_a_request_passes_through_as_it_is(serve, protocol):
    server, model = serve(["Yes."], BACKBONES[protocol])
    headers = {"anthropic_beta": "new-1", "authorization": "Bearer token", "x_api_key": "token"}
    await answer(Gateway(model, network=True), protocol, RICH[protocol], **headers)

    (sent,) = server.requests
    assert sent.pop("stream_options", None) == (
        {"include_usage": True} if protocol == "chat" else None
    )
    assert sent == {**RICH[protocol], "model": "scripted", "stream": True}
    assert server.headers[0].get("anthropic-beta") == ("new-1" if protocol == "messages" else None)
    assert "token" not in str(server.headers)


@pytest.mark.parametrize("backbone", BACKBONES)
@pytest.mark.parametrize("protocol", PATHS)
async def test_the_users_model_settings_and_prices_apply(serve, protocol, backbone):
    server, model = serve(["Yes."], BACKBONES[backbone], usage=(1000, 100))
    settings = {"temperature": None, "max_tokens": 5000, "reasoning_effort": "low"}
    settings |= {"input_price": 1, "output_price": 10, "extra_body": {"mine": 1}}
    escapes = {"models": ["dearer"], "service_tier": "priority", "api_base": "http://127.0.0.1:9"}
    escapes |= {"extra_body": {"model": "dearer"}, "extra_headers": {"x-mine": "1"}}
    asked = Gateway(model, settings).read(post(protocol, RICH[protocol] | escapes))
    exchange = await asked.send()

    (sent,) = server.requests
    assert (asked.settings["temperature"], asked.settings["reasoning_effort"]) == (0.3, "high")
    assert (sent["model"], sent["mine"]) == ("scripted", 1)
    assert [sent[name] for name in sent if name.startswith("max_")] == [5000]
    assert not sent.keys() & {"temperature", "input_price", *escapes}
    assert '"high"' not in json.dumps(sent) and "x-mine" not in server.headers[0]
    assert exchange.completion.usage.cost == pytest.approx(0.002)


@pytest.mark.parametrize("protocol", ["responses", "messages"])
@pytest.mark.parametrize("passes", [True, False])
async def test_hosted_tools_are_removed_and_reported(serve, protocol, passes):
    server, model = serve(["Yes."], BACKBONES[protocol if passes else "chat"])
    _, done = await answer(Gateway(model, network=not passes), protocol, RICH[protocol])

    sent = json.dumps(server.requests[0])
    assert "web_search" not in sent and "image_generation" not in sent
    assert "exec_command" in sent or "Reads." in sent
    assert any(note.startswith("removed the hosted tool web_search") for note in done.adjustments)


async def test_a_tool_that_cannot_be_translated_is_reported():
    body = hello("messages", tools=[{"type": "bash_20250124", "name": "bash"}])
    _, done = await answer(Gateway(ScriptedModel(["Yes."])), "messages", body)
    assert done.adjustments == ("removed the tool bash_20250124, which has no schema",)


async def test_a_programs_refused_setting_is_dropped_but_the_users_is_an_error(serve):
    def script(request):
        refused = request.settings.keys() & {"top_p", "stop"}
        return HttpReply.error(400, f"Unsupported parameter: {refused}") if refused else "a END b"

    _, model = serve(script)
    reply, done = await answer(Gateway(model), "chat", hello("chat", top_p=0.5, stop=["END"]))
    assert reply["choices"][0]["message"]["content"] == "a "
    assert "dropped top_p=0.5" in done.adjustments
    with pytest.raises(ModelSetupError, match="your setting top_p"):
        await answer(Gateway(model, {"top_p": 0.9}), "chat", hello("chat"))


async def test_a_model_that_moves_to_responses_is_then_translated_for(serve):
    server, model = serve([HttpReply.error(400, "Use /v1/responses instead."), "One.", "Two."])
    gateway = Gateway(model)
    for text in ("One.", "Two."):
        reply, _ = await answer(gateway, "chat", RICH["chat"])
        assert reply["choices"][0]["message"]["content"] == text
    assert ["input" in sent for sent in server.requests] == [False, True, True]


def test_only_openai_itself_is_taken_to_speak_responses_too():
    assert Model("openai/gpt-5").route_in("responses").protocol == "responses"
    assert not Model("openai/gpt-5", base_url="http://127.0.0.1:9/v1").route_in("responses")
    assert not Model("deepseek/deepseek-chat").route_in("responses")


@pytest.mark.parametrize("protocol", PATHS)
async def test_a_user_can_remove_the_programs_effort(serve, protocol):
    server, model = serve(["Yes."], BACKBONES[protocol])
    await answer(Gateway(model, {"reasoning_effort": None}), protocol, RICH[protocol])
    assert "effort" not in json.dumps(server.requests)


async def test_an_answer_passes_back_with_the_providers_own_fields(serve):
    raw = completion(content="Hi.", reasoning_content="Hm.", tool_calls=[raw_call("{broken")])
    _, model = serve([raw])
    reply, done = await answer(Gateway(model), "chat", hello("chat"))
    assert reply["choices"][0]["message"] == raw.body["choices"][0]["message"]
    assert done.usage.estimated and done.message.tool_calls[0].error


async def test_namespaces_custom_tools_and_tool_search_become_functions_and_back():
    calls = [
        call("agents__spawn", cmd="x"),
        call("apply_patch", input='"a"\n'),
        call("tool_search"),
    ]
    model = ScriptedModel([calls, "Done."])
    gateway = Gateway(model)
    reply, _ = await answer(gateway, "responses", RESPONSES)

    request = model.requests[0]
    names = ["exec_command", "apply_patch", "agents__spawn", "tool_search", "late"]
    assert [tool.name for tool in request.tools] == names
    assert "start: patch" in request.tools[1].description
    assert [m.role for m in request.messages] == ["system", "user", "assistant", "tool", "tool"]
    assert request.messages[0].text == "Be brief.\n\nYou may write."
    assert request.messages[2].tool_calls == (
        ToolCall("a", "agents__spawn", {"cmd": "go"}),
        ToolCall("b", "apply_patch", {"input": "*** Begin"}),
    )
    spawn, patch, search = reply["output"]
    assert (spawn["namespace"], spawn["name"]) == ("agents", "spawn")
    assert (patch["type"], patch["input"]) == ("custom_tool_call", '"a"\n')
    assert (search["type"], search["execution"]) == ("tool_search_call", "client")

    long = {"type": "namespace", "name": "n" * 60, "tools": []}
    long["tools"] = [{"type": "function", "name": name} for name in ("found_one", "found_two")]
    found = {"type": "tool_search_output", "call_id": search["call_id"], "tools": [long]}
    await answer(gateway, "responses", {**RESPONSES, "input": [user_turn("Go."), search, found]})
    *_, one, two = model.requests[1].tools
    assert one.name != two.name and len(two.name) == 64
    assert two.name in model.requests[1].messages[-1].text


def test_codex_subagents_get_their_messages():
    parts = [{"type": "input_text", "text": "Payload:"}]
    parts.append({"type": "encrypted_content", "encrypted_content": "Count the files."})
    body = {"input": [{"type": "agent_message", "author": "/root", "content": parts}]}
    messages = Gateway(ScriptedModel([])).read(post("responses", body)).messages
    assert messages == [Message("user", "Payload:\n\nCount the files.")]


def test_what_claude_code_changes_in_every_request_changes_no_message():
    gateway, later = Gateway(ScriptedModel([])), copy.deepcopy(RICH["messages"])
    later["system"][0]["text"] += " cch=2;"
    del later["messages"][-1]["content"][-1]["cache_control"]
    first, second = (gateway.read(post("messages", b)).messages for b in (RICH["messages"], later))
    assert [m.role for m in first] == ["system", "user", "user", "assistant", "tool", "user"]
    assert first == second and first[0].text == "Be brief."


def continued(protocol, body, reply):
    """The next request, with the reply in it."""
    if protocol == "responses":
        return {**body, "input": [*body["input"], *reply["output"], user_turn("More.")]}
    said = reply["choices"][0]["message"] if protocol == "chat" else reply
    said = {name: said[name] for name in ("role", "content", "tool_calls") if name in said}
    return {**body, "messages": [*body["messages"], said, user_turn("More.")]}


@pytest.mark.parametrize("protocol", PATHS)
async def test_a_reply_goes_back_with_what_the_program_never_saw(protocol):
    signed = ToolCall("", "look", {"at": 1}, extra={"signature": "s"})
    thought = Message("assistant", "Looking.", (signed,), extra={"reasoning_content": "Hm."})
    gateway = Gateway(model := ScriptedModel([thought]))
    reply, done = await answer(gateway, protocol, hello(protocol))
    request = post(protocol, continued(protocol, hello(protocol), reply))

    messages = gateway.read(request).messages
    assert messages[0] is model.requests[0].messages[0]
    assert messages[1] is done.message and done.message.extra
    resumed = Gateway(model)
    resumed.remember(Message.from_record(done.message.to_record()))
    assert resumed.read(request).messages == messages


async def test_replies_that_look_alike_do_not_swap_their_reasoning():
    gateway = Gateway(ScriptedModel([Message("assistant", "OK", extra={"id": n}) for n in (1, 2)]))
    for _ in range(2):
        reply, _ = await answer(gateway, "chat", hello("chat"))
    request = post("chat", continued("chat", hello("chat"), reply))
    assert gateway.read(request).messages[1] == Message("assistant", "OK")


def test_a_conversation_reads_the_same_whatever_request_came_before():
    chance, model = random.Random(3), ScriptedModel([])
    tool = {"type": "function", "name": "late", "parameters": {}}
    kinds = [
        user_turn("Go."),
        {"role": "assistant", "content": "So."},
        {"type": "reasoning", "summary": []},
        {"type": "function_call", "call_id": "a", "name": "f", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "a", "output": "1"},
        {"type": "additional_tools", "tools": [tool]},
    ]
    gateway, items = Gateway(model), [kinds[0]]
    for _ in range(300):
        items = items[: max(1, len(items) - chance.randrange(4))] + chance.choices(kinds, k=2)
        asked = post("responses", {"input": items})
        assert gateway.read(asked).request == Gateway(model).read(asked).request


def test_messages_in_use_outlast_those_that_are_not(monkeypatch):
    monkeypatch.setattr("igym.gateway.history._GENERATION", 100)
    gateway = Gateway(ScriptedModel([]))

    def read(text):
        body = {"messages": [user_turn("The task."), user_turn(text * 200)]}
        return gateway.read(post("chat", body)).messages

    first, *_, last = [read(text) for text in "abca"]
    assert last[0] is first[0] and last[1] is not first[1]


@pytest.mark.parametrize(
    ("protocol", "fields"),
    [
        ("chat", {"response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}}}),
        ("responses", {"text": {"format": {"type": "json_schema", "schema": SCHEMA}}}),
        ("messages", {"output_config": {"format": {"type": "json_schema", "schema": SCHEMA}}}),
    ],
)
async def test_structured_output_is_translated(protocol, fields):
    model = ScriptedModel(["{}"])
    await answer(Gateway(model), protocol, hello(protocol, **fields))
    assert model.requests[0].output.parameters == SCHEMA


@pytest.mark.parametrize(
    ("protocol", "cut", "refused"),
    [
        ("chat", "length", "content_filter"),
        ("responses", "max_output_tokens", "content_filter"),
        ("messages", "max_tokens", "refusal"),
    ],
)
async def test_the_program_learns_why_a_reply_ended(protocol, cut, refused):
    replies = [Message("assistant", "I", truncated=True), Message("assistant", "I", refusal="No.")]
    gateway = Gateway(ScriptedModel(replies))
    for reason in (cut, refused):
        reply, _ = await answer(gateway, protocol, hello(protocol))
        assert f'"{reason}"' in json.dumps(reply)
