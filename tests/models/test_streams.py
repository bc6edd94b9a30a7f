"""Streamed replies: their pieces, their silences and their broken ends."""

import json
import threading
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import igym
from igym.errors import ContextOverflow, ModelUnavailable
from igym.models import Message, Request, ToolCall, user
from igym.models.fitting import Guesses, fit
from igym.models.providers.profiles import Dialect
from igym.models.transports import anthropic, chat_completions, direct, responses
from igym.testing import HttpReply, ScriptedServer, call
from igym.testing.protocols import protocol_at
from support.providers import PYTHON, ask, raw_call

WIRES = {"/chat/completions": chat_completions, "/responses": responses, "/messages": anthropic}
NAMES = dict(zip(WIRES, ["openai/m", "openai/responses/m", "anthropic/m"], strict=True))
each_path = pytest.mark.parametrize("path", WIRES)


def events_of(path, message):
    protocol = protocol_at(path)
    return list(protocol.stream(protocol.write_reply(message, (70, 9))))


def sse(*events):
    return "".join(f"data: {json.dumps(event)}\n\n" for event in events).encode()


def joined(*deltas, ending="stop"):
    choices = [*({"delta": delta} for delta in deltas), {"delta": {}, "finish_reason": ending}]
    body = chat_completions.ChatReader.read(sse(*({"choices": [each]} for each in choices)))
    return chat_completions.read_completion(body).message


@each_path
@pytest.mark.parametrize("stream", [True, False])
async def test_a_conversation_is_the_same_on_every_protocol(serve, path, stream):
    seen = []
    server, model = serve(
        lambda r: seen.append(r) or ["Hm.", call("python", code="é")], NAMES[path]
    )
    messages, pieces = [igym.system("Be brief."), user("Go.")], []
    for _ in range(2):
        request = Request(messages, [PYTHON], settings={} if stream else {"stream": False})
        reply = (await model.complete(request, on_text=pieces.append)).message
        messages = [*messages, reply, Message("tool", "1", tool_call_id=reply.tool_calls[0].id)]
    assert (seen[1].messages, seen[1].tools) == (messages[:4], [PYTHON])
    assert server.paths == [f"/v1{path}"] * 2
    assert "".join(pieces) == ("Hm.Hm." if stream else "")


@each_path
@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(
    st.text(max_size=20),
    st.text(max_size=20),
    st.integers(1, 60),
    st.sampled_from([b"\n", b"\r\n"]),
)
def test_a_stream_may_be_cut_into_chunks_anywhere(path, text, code, size, newline):
    sent = Message("assistant", text, (ToolCall("a", "python", {"code": code}),))
    content = b"\xef\xbb\xbf: waiting\n\n" + b"".join(events_of(path, sent)).replace(b"\n", newline)
    reader = WIRES[path].connect.reader()
    for at in range(0, len(content), size):
        reader.feed(content[at : at + size])
    reply = WIRES[path].read_completion(reader.finish())
    assert (reply.message, reply.tokens[:2]) == (sent, (70, 9))


def piece(arguments, name=None, id=None, **fields):
    return {"id": id, "function": {"name": name, "arguments": arguments}, "index": 0, **fields}


@pytest.mark.parametrize(
    "pieces",
    [
        [piece("", "f", "a"), piece('{"x"', id="b"), piece(":1}", id="c")],
        [piece("", "f", "a"), piece('{"x"', "f", "b"), piece(":1}", "f", "c")],
        [piece('{"x"', "f", "a"), piece(":1}", "f", "a"), piece("", "f", "a")],
        [piece('{"x"', "f", "a"), piece(":1}", "", "")],
        [piece('{"x"', "f", "a"), piece(":1}", index=None)],
        [piece("", id="a"), piece('{"x"', "f"), piece(":1}")],
        [piece('{"x"', "f", "a", index=-1), piece(":1}")],
        [piece('{"x"', "f", "a"), piece(":1}", index=1)],
        [piece('{"x":1}', "f", "a"), piece("", "", "", index=1)],
        [piece('{"x"', "f", "a"), piece(":1}"), piece('{"x":1}', "f", "a")],
        [piece("{}", "f", "a"), piece('{"x"'), piece(":1}")],
        [piece({"x": 1}, "f", "a")],
    ],
)
def test_pieces_of_one_call(pieces):
    calls = joined(*({"tool_calls": [each]} for each in pieces)).tool_calls
    assert calls == (ToolCall("a", "f", {"x": 1}),)


@pytest.mark.parametrize(
    "pieces",
    [
        [piece('{"x":1}', "f", "a"), piece('{"x":2}', "f", "b")],
        [piece('{"x":1}', "f"), piece('{"x":2}', "f")],
        [
            piece('{"x":1}', "f", index=None),
            piece("", "f", index=None),
            piece('{"x":2}', index=None),
        ],
        [
            piece("", "f", "a"),
            piece("", "f", "b", index=1),
            piece('{"x":1}'),
            piece('{"x":2}', index=1),
        ],
        [
            piece("", "f", "a"),
            piece("", "f", "b"),
            piece('{"x":1}', id="a"),
            piece('{"x":2}', id="b"),
        ],
    ],
)
def test_pieces_of_two_calls(pieces):
    calls = joined(*({"tool_calls": [each]} for each in pieces)).tool_calls
    assert [(c.name, c.arguments) for c in calls] == [("f", {"x": 1}), ("f", {"x": 2})]


def test_a_signature_stays_with_its_reasoning():
    text = {"type": "reasoning.text", "format": "claude", "index": 0}
    sealed = {"type": "reasoning.encrypted", "data": "e", "index": 0}
    pieces = [{**text, "text": "Hm"}, {**text, "text": "m."}, {**text, "signature": "s"}, sealed]
    message = joined(*({"reasoning_details": [each]} for each in pieces), {"content": "A"})
    assert message.extra["reasoning_details"] == [
        {**text, "text": "Hmm.", "signature": "s"},
        sealed,
    ]


@pytest.mark.parametrize(
    "empty", [{"name": "", "arguments": ""}, {"name": None}, {"arguments": "{}"}]
)
def test_an_empty_call_is_no_call(empty):
    assert joined({"content": "A", "function_call": empty}).tool_calls == ()
    assert (
        joined({"content": "A", "tool_calls": [{"type": "function", "function": empty}]}).tool_calls
        == ()
    )


def test_the_calls_of_a_filtered_reply_do_not_run():
    message = joined({"content": "A", "tool_calls": [raw_call()]}, ending="content_filter")
    assert (message.tool_calls, message.refusal) == ((), "a content filter stopped the reply")
    assert joined({"refusal": "No"}, {"refusal": "."}).refusal == "the model refused"


@each_path
@pytest.mark.parametrize("begun", [False, True])
async def test_a_silent_request_is_counted_and_sent_again(serve, path, begun):
    release = threading.Event()

    def stalling():
        yield from (events_of(path, Message("assistant", "word " * 120))[:5] if begun else ())
        release.wait(30)

    def script(request):
        return "ok" if billed else HttpReply(200, stalling())

    server, model = serve(script, NAMES[path])
    billed = []
    done = await model.complete(ask(settings={"timeout": 0.5}), on_billed=billed.append)
    release.set()
    assert done.message.text == "ok"
    assert [usage.calls for usage in billed] == [1] * (len(server.requests) - 1)
    assert billed[0].input_tokens > 0
    assert (billed[0].output_tokens >= 50) == begun
    assert "timeout" not in server.requests[0]


@each_path
async def test_a_stream_that_ends_early_is_no_reply(serve, path):
    half = b"".join(events_of(path, Message("assistant", "Half of it"))[:5])
    _, model = serve(lambda request: HttpReply(200, half), NAMES[path])
    billed = []
    with pytest.raises(ModelUnavailable, match="ended before"):
        await model.complete(ask(), on_billed=billed.append)
    assert len(billed) == 4


FAILED = {
    "type": "response.failed",
    "response": {"error": {"code": "server_error", "message": "!"}},
}


@pytest.mark.parametrize(
    ("path", "event"),
    [
        ("/messages", {"type": "error", "error": {"type": "overloaded_error", "message": "Busy"}}),
        ("/responses", FAILED),
        ("/responses", {"type": "error", "code": "rate_limit_exceeded", "message": "Wait"}),
        (
            "/chat/completions",
            {"error": {"code": 500, "message": "Context size has been exceeded."}},
        ),
    ],
)
async def test_an_outage_inside_a_stream_is_waited_out(serve, path, event):
    _, model = serve([*[HttpReply(200, sse(event))] * 5, "ok"], NAMES[path])
    assert (await model.complete(ask())).message.text == "ok"


async def test_an_overflow_inside_a_stream(serve):
    error = {"type": "invalid_request_error", "code": "context_length_exceeded", "message": "Long"}
    _, model = serve([HttpReply(200, sse({"type": "error", "error": error}))], NAMES["/responses"])
    with pytest.raises(ContextOverflow):
        await model.complete(ask())


TOO_LONG = b'{"code": 400, "message": "the request exceeds the available context size"}'


@pytest.mark.parametrize(
    "error",
    [
        b"error: %b\n\ndata: [DONE]\n\n" % TOO_LONG,
        b"event: error\r\ndata: %b\r\n\r\ndata: [DONE]\r\n\r\n" % TOO_LONG,
        b"event: error\ndata: The prompt is too long.\n\n",
        b'data: {"error": %b}\n\n' % TOO_LONG,
    ],
)
@pytest.mark.parametrize("begun", [0, 2])
async def test_an_error_ends_a_stream_however_it_is_framed(serve, error, begun):
    release, waited = threading.Event(), []

    def failing():
        yield from events_of("/chat/completions", Message("assistant", "Half of it"))[:begun]
        yield error
        waited.append(release.wait(30))

    _, model = serve([HttpReply(200, failing())])
    with pytest.raises(ContextOverflow):
        await model.complete(ask())
    assert not waited
    release.set()


@pytest.mark.parametrize(
    "signal", [b": busy\n\n", b'event: ping\ndata: {"type": "ping"}\n\n', b"\n"]
)
async def test_keep_alive_signals_do_not_hold_a_request_for_ever(serve, signal):
    def alive():
        while not billed:
            yield signal
            time.sleep(0.02)

    billed = []
    _, model = serve(lambda request: "ok" if billed else HttpReply(200, alive()), "anthropic/m")
    done = await model.complete(ask(settings={"timeout": 0.2}), on_billed=billed.append)
    assert done.message.text == "ok" and billed[0].calls == 1


@each_path
async def test_a_whole_reply_stands_though_its_stream_is_left_open(serve, path, monkeypatch):
    monkeypatch.setattr(direct, "_AFTER_THE_END", 0.1)
    release, waited = threading.Event(), []

    def lingering():
        yield b"\n" * 100 + b"".join(events_of(path, Message("assistant", "Whole.")))
        waited.append(release.wait(30))

    _, model = serve([HttpReply(200, lingering())], NAMES[path])
    done = await model.complete(ask())
    assert (done.message.text, done.usage.output_tokens, waited) == ("Whole.", 9, [])
    release.set()


@pytest.mark.parametrize(
    ("given", "seconds"), [({}, 7200), ({"stream": True}, 1200), ({"timeout": None}, None)]
)
def test_no_request_waits_for_ever_unless_asked(given, seconds):
    assert fit(ask(settings=given), Dialect(), Guesses()).timeout == seconds


async def test_watchers_get_text_before_the_reply_has_ended(tmp_path):
    heard, records = threading.Event(), []

    def slowly():
        *start, end = events_of("/responses", Message("assistant", "One, two."))
        yield from start
        yield end if heard.wait(30) else b""

    def watch(event):
        records.append(event.record)
        if event.record["type"] == "text":
            heard.set()

    async def agent(ctx):
        return (await ctx.llm("Count.")).text

    with ScriptedServer([HttpReply(200, slowly())]) as server:
        options = {"base_url": server.url, "out": tmp_path / "run", "watch": watch}
        result = await igym.run(agent, model="openai/responses/scripted", **options)
    [step] = [record for record in records if record["type"] == "step"]
    pieces = [r["text"] for r in records if r["type"] == "text" and r["id"] == step["id"]]
    assert "".join(pieces) == result.output == "One, two."
