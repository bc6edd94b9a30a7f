"""OpenAI's Chat Completions protocol, as mini-swe-agent and most frameworks speak it."""

from __future__ import annotations

import secrets
import time
from collections.abc import Iterator

from igym.gateway.http import BadRequest, Json, objects, read
from igym.gateway.protocols.base import ServedProtocol, arguments_of, read_function, read_role
from igym.models import Completion, Message, ToolCall, ToolSchema, WireCompletion
from igym.models.messages import encode
from igym.models.replies import read_call
from igym.models.transports.chat_completions import read_completion
from igym.models.transports.reader import as_object, as_objects, as_text, without

_SETTINGS = (
    *("temperature", "top_p", "top_k", "min_p", "seed", "stop"),
    *("frequency_penalty", "presence_penalty", "repetition_penalty"),
    *("reasoning_effort", "tool_choice", "parallel_tool_calls"),
)


class ServedChatCompletions(ServedProtocol):
    """Serves `/v1/chat/completions`."""

    name = "chat_completions"
    history = ("messages",)
    passed = frozenset(
        {
            *_SETTINGS,
            *("max_tokens", "max_completion_tokens", "response_format", "verbosity"),
            *("logprobs", "top_logprobs", "logit_bias", "prediction", "prompt_cache_key"),
            *("reasoning", "thinking", "chat_template_kwargs", "cache_control", "user"),
        }
    )
    online = frozenset({"web_search_options"})
    withheld = ("cache_control",)

    def entries(self, body: Json) -> list[Json]:
        if read(body, "n", int, 1) != 1:
            raise BadRequest("`n` must be 1: each reply is a counted call. Make several requests.")
        read(body, "stream_options", dict, None)
        if body.get("functions"):
            raise BadRequest("`functions` is not served. Use `tools`.")
        return objects(body, "messages")

    def read_turn(self, turn: Json) -> list[Message]:
        content = turn.get("content")
        if turn.get("role") == "tool":
            return [self.message("tool", content, tool_call_id=read(turn, "tool_call_id", str))]
        calls = tuple(map(_read_call, objects(turn, "tool_calls", [])))
        return [self.message(read_role(turn), content, tool_calls=calls)]

    def is_hosted(self, tool: Json) -> bool:
        return read(tool, "type", str, "function") not in ("function", "custom")

    def read_tool(self, tool: Json) -> list[ToolSchema]:
        is_function = read(tool, "type", str, "function") == "function"
        return [read_function(read(tool, "function", dict))] if is_function else []

    def read_settings(self, body: Json) -> Json:
        settings = {name: body.get(name) for name in _SETTINGS}
        caps = (read(body, name, int, None) for name in ("max_completion_tokens", "max_tokens"))
        settings["max_tokens"] = next(filter(None, caps), None)
        if read(body, "response_format", dict, {}).get("type") == "json_object":
            settings["response_format"] = {"type": "json_object"}
        return settings

    def output_format(self, body: Json) -> Json:
        found: Json = read(read(body, "response_format", dict, {}), "json_schema", dict, {})
        return found

    def read_answer(self, answer: Json) -> WireCompletion:
        reply = read_completion(answer)
        # An answer that was joined from a stream has only what the chunks had.
        answer.update(_envelope() | answer, object="chat.completion")
        choice = answer["choices"][0]
        choice.update(index=0, message={"content": None, **choice["message"], "role": "assistant"})
        return reply

    def write(self, completion: Completion, body: Json) -> Json:
        reply, usage = completion.message, completion.usage
        calls = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": arguments_of(call)},
            }
            for call in reply.tool_calls
        ]
        message: Json = {"role": "assistant", "content": reply.text}
        if calls:
            message.update(content=reply.text or None, tool_calls=calls)
        ending = "length" if reply.truncated else "tool_calls" if calls else "stop"
        if reply.refusal:
            ending = "content_filter"
        return {
            **_envelope(),
            "object": "chat.completion",
            "choices": [{"index": 0, "message": message, "finish_reason": ending}],
            "usage": {
                "prompt_tokens": usage.input_tokens,
                "completion_tokens": usage.output_tokens,
                "total_tokens": usage.total_tokens,
                "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
            },
        }

    def events(self, answer: Json, body: Json) -> Iterator[bytes]:
        choice = answer["choices"][0]
        steps: list[Json] = [{"delta": delta} for delta in self._deltas(choice["message"])]
        steps[0]["logprobs"] = choice.get("logprobs")
        steps.append({"delta": {}, "finish_reason": choice.get("finish_reason") or "stop"})
        chunks: list[Json] = [{"choices": [{"index": 0, "finish_reason": None} | s]} for s in steps]
        if read(body, "stream_options", dict, {}).get("include_usage"):
            chunks.append({"choices": [], "usage": answer.get("usage")})
        start = {**without(answer, "choices", "usage"), "object": "chat.completion.chunk"}
        yield from (b"data: %b\n\n" % encode(start | chunk) for chunk in chunks)
        yield b"data: [DONE]\n\n"

    def _deltas(self, message: Json) -> Iterator[Json]:
        text = as_text(message.get("content"))
        yield {**without(message, "tool_calls"), **({"content": ""} if text else {})}
        yield from ({"content": piece} for piece in self.pieces(text) if piece)
        for index, call in enumerate(as_objects(message.get("tool_calls"))):
            parts = [call]
            if arguments := as_text(as_object(call.get("function")).get("arguments")):
                parts = [{**call, "function": {**call["function"], "arguments": ""}}]
                parts += [{"function": {"arguments": piece}} for piece in self.pieces(arguments)]
            yield from ({"tool_calls": [{**part, "index": index}]} for part in parts)


def _envelope() -> Json:
    return {"id": f"chatcmpl-{secrets.token_hex(12)}", "created": int(time.time())}


def _read_call(call: Json) -> ToolCall:
    if call.get("type") == "custom":
        fields = read(call, "custom", dict)
        arguments: object = {"input": fields.get("input")}
    else:
        fields = read(call, "function", dict)
        arguments = fields.get("arguments")
    return read_call(read(call, "id", str), read(fields, "name", str), arguments, {}, cut_off=False)
