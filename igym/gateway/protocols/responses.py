"""OpenAI's Responses protocol, as Codex speaks it.

Other protocols have only functions. So a tool in a namespace is called `namespace__name`, a custom
tool takes its text as the parameter `input`, and a search for tools is the function `tool_search`.
"""

from __future__ import annotations

import hashlib
import secrets
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

from igym.gateway.http import BadRequest, Json, objects, read
from igym.gateway.protocols.base import (
    ServedProtocol,
    arguments_of,
    choice_of,
    named_events,
    read_function,
    read_role,
)
from igym.models import Completion, Message, ToolCall, ToolSchema, WireCompletion
from igym.models.replies import legal_name, read_call
from igym.models.transports.responses import read_completion

_STORED = ("previous_response_id", "conversation", "prompt", "background")
_FUNCTIONS = ("function", "custom", "tool_search")
_CLIENT_TOOLS = ("function", "custom", "local_shell", "apply_patch", "computer")
_CALLS = ("function_call", "custom_tool_call", "tool_search_call")
_RESULTS = ("function_call_output", "custom_tool_call_output")
_OF_A_REPLY = (*_CALLS, "reasoning", "web_search_call")
_WITH_TOOLS = ("additional_tools", "tool_search_output")
_TEXT_INPUT = {
    "type": "object",
    "properties": {"input": {"type": "string", "description": "The tool's whole input, as text."}},
    "required": ["input"],
}
_STREAMED = {
    "function_call": ("arguments", "function_call_arguments"),
    "custom_tool_call": ("input", "custom_tool_call_input"),
    "output_text": ("text", "output_text"),
    "refusal": ("refusal", "refusal"),
}
"""For each type of item or part, the field that arrives in deltas and the name of their events."""
_LONGEST_NAME = 64


class ServedResponses(ServedProtocol):
    """Serves `/v1/responses`, without state: each request holds its whole conversation."""

    name = "responses"
    history = ("instructions", "input")
    cap = "max_output_tokens"
    passed = frozenset(
        {
            *("max_output_tokens", "temperature", "top_p", "top_logprobs", "reasoning", "text"),
            *("tool_choice", "parallel_tool_calls", "max_tool_calls", "include", "store"),
            *("truncation", "context_management", "prompt_cache_key", "prompt_cache_retention"),
            *("prompt_cache_options", "metadata", "client_metadata", "user"),
        }
    )
    passed_headers = (
        "openai-beta",
        "x-codex-beta-features",
        "x-openai-internal-codex-responses-lite",
    )

    def entries(self, body: Json) -> list[Json]:
        for name in filter(body.get, _STORED):
            raise BadRequest(f"`{name}` is not served. Send the whole conversation as `input`.")
        system = read(body, "instructions", str, None)
        first: list[Json] = [{"role": "system", "content": system}] if system else []
        return first + _items(body)

    def is_joined(self, entry: Json) -> bool:
        return entry.get("role") == "assistant" or entry.get("type") in _OF_A_REPLY

    def read_turn(self, item: Json | list[Json]) -> list[Message]:
        if isinstance(item, list):
            texts = (self.message("assistant", i.get("content")).text for i in item if "role" in i)
            return [Message("assistant", "\n\n".join(texts), _read_calls(item))]
        if (kind := read(item, "type", str, "message")) == "message":
            return [self.message(read_role(item), item.get("content"))]
        if kind == "agent_message":
            return [self.message("user", item.get("content"))]
        if kind in _RESULTS:
            output = item.get("output")
        elif kind == "tool_search_output" and item.get("call_id"):
            names = ", ".join(name for name, _, _ in _functions(objects(item, "tools")))
            output = f"You can now call: {names}" if names else "No tools were found."
        elif kind == "item_reference":
            raise BadRequest("`item_reference` is not served. Send the item itself.")
        else:
            self.check_links({**item, "tools": None})
            return []
        return [self.message("tool", output, tool_call_id=read(item, "call_id", str))]

    def added_tools(self, entry: Json) -> list[Json]:
        return objects(entry, "tools", []) if entry.get("type") in _WITH_TOOLS else []

    def without_hosted(self, body: Json) -> Json:
        without = super().without_hosted
        items = [without(i) if i.get("type") in _WITH_TOOLS else i for i in _items(body)]
        return without(body if isinstance(body["input"], str) else {**body, "input": items})

    def is_hosted(self, tool: Json) -> bool:
        if (kind := read(tool, "type", str)) == "namespace":
            return any(map(self.is_hosted, objects(tool, "tools")))
        if kind == "shell":
            return bool(read(tool, "environment", dict, {}).get("type", "local") != "local")
        return kind not in _CLIENT_TOOLS and tool.get("execution") != "client"

    def read_tool(self, tool: Json) -> list[ToolSchema]:
        schemas = []
        for name, _, each in _functions([tool]):
            schema = read_function(each, name=name)
            if each["type"] == "custom":
                about = f"{schema.description}\n\nPut the raw text in the parameter `input`."
                if grammar := read(each, "format", dict, {}).get("definition"):
                    about += f" It must follow this grammar:\n{grammar}"
                schema = ToolSchema(name, about, _TEXT_INPUT)
            schemas.append(schema)
        return schemas

    def read_settings(self, body: Json) -> Json:
        settings = {n: body.get(n) for n in ("temperature", "top_p", "parallel_tool_calls")}
        settings["max_tokens"] = read(body, "max_output_tokens", int, None)
        settings["reasoning_effort"] = read(body, "reasoning", dict, {}).get("effort")
        if isinstance(choice := body.get("tool_choice"), dict):
            choice = choice_of(_flat_name(choice)) if "name" in choice else choice.get("mode")
        settings["tool_choice"] = choice
        if self.output_format(body).get("type") == "json_object":
            settings["response_format"] = {"type": "json_object"}
        return settings

    def output_format(self, body: Json) -> Json:
        found: Json = read(read(body, "text", dict, {}), "format", dict, {})
        return found

    def read_answer(self, answer: Json) -> WireCompletion:
        reply = read_completion(answer)
        with suppress(BadRequest):  # It was paid for, and only the transcript needs these calls.
            calls = _read_calls(objects(answer, "output"))
            return replace(reply, message=replace(reply.message, tool_calls=calls))
        return reply

    def write(self, completion: Completion, body: Json) -> Json:
        reply, usage = completion.message, completion.usage
        offered = {name: (space, tool) for name, space, tool in _functions(body.get("tools", ()))}
        output = [_write_call(c, *offered.get(c.name, (None, {}))) for c in reply.tool_calls]
        if reply.text or not output:
            text = {"type": "output_text", "text": reply.text, "annotations": []}
            message = {"type": "message", "role": "assistant", "content": [text]}
            output.insert(0, {"id": _new_id("msg"), **message})
        cut = "content_filter" if reply.refusal else reply.truncated and "max_output_tokens"
        return {
            "id": _new_id("resp"),
            "object": "response",
            "created_at": int(time.time()),
            "status": "incomplete" if cut else "completed",
            "incomplete_details": {"reason": cut} if cut else None,
            "output": [{**item, "status": "completed"} for item in output],
            "parallel_tool_calls": body.get("parallel_tool_calls", True),
            "tool_choice": body.get("tool_choice", "auto"),
            "tools": [],
            "usage": {
                "input_tokens": usage.input_tokens,
                "input_tokens_details": {
                    "cached_tokens": usage.cached_tokens,
                    "cache_write_tokens": 0,
                },
                "output_tokens": usage.output_tokens,
                "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
                "total_tokens": usage.total_tokens,
            },
        }

    def events(self, answer: Json, body: Json) -> Iterator[bytes]:
        start: Json = {**answer, "status": "in_progress", "output": [], "usage": None}
        events = [(kind, {"response": start}) for kind in ("created", "in_progress")]
        for index, item in enumerate(answer["output"]):
            place = {"output_index": index, "item_id": item.get("id")}
            events += self._stream("output_item", "item", item, place)
        ending = "incomplete" if answer.get("status") == "incomplete" else "completed"
        return named_events(
            {"type": f"response.{kind}", "sequence_number": number, **fields}
            for number, (kind, fields) in enumerate([*events, (ending, {"response": answer})])
        )

    def _stream(self, event: str, name: str, whole: Json, place: Json) -> list[tuple[str, Json]]:
        """The events that open an item or a part of one, fill it, and close it."""
        empty, inner = whole, []
        if whole.get("type") == "message":
            empty = {**whole, "content": []}
            for at, part in enumerate(whole["content"]):
                inner += self._stream("content_part", "part", part, {**place, "content_index": at})
        elif whole.get("type") in _STREAMED:
            field, kind = _STREAMED[whole["type"]]
            empty, text, own = {**whole, field: ""}, whole.get(field, ""), {**place, "logprobs": []}
            inner = [(f"{kind}.delta", {**own, "delta": piece}) for piece in self.pieces(text)]
            inner.append((f"{kind}.done", {**own, field: text}))
        added, done = {**place, name: empty}, {**place, name: whole}
        return [(f"{event}.added", added), *inner, (f"{event}.done", done)]


def _items(body: Json) -> list[Json]:
    text = body.get("input")
    return [{"role": "user", "content": text}] if isinstance(text, str) else objects(body, "input")


def _functions(
    tools: Iterable[Json], namespace: str | None = None
) -> Iterator[tuple[str, str | None, Json]]:
    """The flat name, the namespace and the definition of each tool that a function can mimic."""
    for tool in tools:
        if (kind := read(tool, "type", str)) == "namespace":
            yield from _functions(objects(tool, "tools"), read(tool, "name", str))
        elif kind in _FUNCTIONS and (kind != "tool_search" or tool.get("execution") == "client"):
            yield _flat_name({**tool, "namespace": namespace}), namespace, tool


def _flat_name(source: Json) -> str:
    if source.get("type") in ("tool_search", "tool_search_call"):
        return "tool_search"
    name, namespace = read(source, "name", str), read(source, "namespace", str, None)
    if namespace and namespace != "functions":  # That one is where plain functions are.
        name = f"{namespace.rstrip('_')}__{name}"
    if len(name) > _LONGEST_NAME:
        name = f"{hashlib.sha256(name.encode()).hexdigest()[:8]}_{name[9 - _LONGEST_NAME :]}"
    return legal_name(name)


def _read_calls(items: list[Json]) -> tuple[ToolCall, ...]:
    calls = (item for item in items if item.get("type") in _CALLS)
    return tuple(_read_call(call) for call in calls if call.get("execution") != "server")


def _read_call(item: Json) -> ToolCall:
    is_custom = item["type"] == "custom_tool_call"
    arguments = {"input": item.get("input")} if is_custom else item.get("arguments")
    return read_call(read(item, "call_id", str), _flat_name(item), arguments, {}, cut_off=False)


def _write_call(call: ToolCall, namespace: str | None, tool: Json) -> Json:
    item: Json
    if tool.get("type") == "tool_search":
        item = {"type": "tool_search_call", "execution": "client", "arguments": call.arguments}
        return {"id": _new_id("ts"), "call_id": call.id, **item}
    if tool.get("type") == "custom":
        text = call.arguments.get("input")
        text = text if isinstance(text, str) else arguments_of(call)
        item = {"id": _new_id("ctc"), "type": "custom_tool_call", "input": text}
    else:
        item = {"id": _new_id("fc"), "type": "function_call", "arguments": arguments_of(call)}
    item.update(call_id=call.id, name=tool.get("name", call.name))
    return {**item, "namespace": namespace} if namespace else item


def _new_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(12)}"
