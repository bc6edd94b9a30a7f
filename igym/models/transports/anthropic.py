"""The transport for Anthropic's Messages protocol."""

from __future__ import annotations

import json
import os
import re
import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from operator import attrgetter
from typing import Any

from igym.images import Image
from igym.models.messages import Message, ToolCall, each_cached, encode
from igym.models.prices import TokenCounts
from igym.models.replies import read_call
from igym.models.request import CAPS, ToolSchema
from igym.models.transports.base import WireCompletion, WireRequest, cache_points, completion_of
from igym.models.transports.direct import (
    CALL,
    TEXT,
    DirectTransport,
    as_turn,
    chat_fields,
    chosen_tool,
    joined_turns,
    laid_out,
    merged,
    never_blank,
)
from igym.models.transports.reader import (
    BodyReader,
    Json,
    as_count,
    as_object,
    as_objects,
    as_text,
    extend,
    failure_in,
    without,
)

_CAP = "max_tokens"
_ROLES = {"system": b"", "user": b"user", "tool": b"user", "assistant": b"assistant"}
_THINKING = ("thinking", "redacted_thinking")
_LONGEST_UNSTREAMED = 21_000
"""Tokens that can be written in the ten minutes for which Anthropic keeps a silent request."""
_BUDGETS = {"minimal": 1024, "low": 1024, "medium": 2048, "high": 4096, "xhigh": 8192, "max": 16384}
_THINKS_BY_BUDGET = r"claude-3|-4(-[015])?(-\d{8})?$"
_NO_TOOL = ToolSchema("none", "No tool is available.", {"properties": {}})
"""A history with calls is refused unless some tool is declared."""
_SCHEMA_WORDS = {"type", "description", "title", "enum", "const", "required", "default", "$ref"}


class MessagesReader(BodyReader):
    """Joins the events of a Messages stream."""

    def _add(self, event: Json) -> None:
        kind, delta = event.get("type"), as_object(event.get("delta"))
        blocks = self.body.setdefault("content", [])
        if kind == "message_start":
            self.body.update(as_object(event.get("message")), content=blocks)
        elif kind == "content_block_start":
            blocks.append(as_object(event.get("content_block")))
            self._wrote(blocks[-1].get("text"), is_text=True)
        elif kind == "content_block_delta" and blocks:
            at = event.get("index")
            self._add_delta(blocks[at if at in range(len(blocks)) else -1], delta)
        elif kind == "message_delta":
            usage = as_object(self.body.get("usage")) | without(as_object(event.get("usage")))
            self.body.update(delta, usage=usage)
        if kind == "message_stop" or delta.get("stop_reason"):
            self.ended = True
            for block in blocks:
                if text := block.pop("partial_json", None):
                    block["input"] = text  # What is not JSON stays, so the model can be shown it.
                    with suppress(ValueError, RecursionError):
                        block["input"] = json.loads(text)

    def _add_delta(self, block: Json, delta: Json) -> None:
        for name, piece in without(delta, "type").items():
            if name == "citation":
                block["citations"] = [*as_objects(block.get("citations")), piece]
            elif isinstance(piece, str):
                extend(block, name, piece)
                self._wrote(name != "signature" and piece, is_text=name == "text")


class AnthropicTransport(DirectTransport):
    """Speaks Anthropic's Messages protocol."""

    reader = MessagesReader

    async def complete(self, request: WireRequest) -> WireCompletion:
        fields, tools = self.fields(request), request.source.tools
        # Models that think by budget bind nothing, and demand their last thinking back.
        by_budget = as_object(fields.get("thinking")).get("type") == "enabled"
        messages = request.messages
        if not by_budget and any(map(attrgetter("extra"), messages)):
            messages = _without_stale_thinking(request)
        turns = each_cached(messages, _turn)
        if marker := fields.pop("cache_control", None):
            for at in cache_points(request):
                turns[at] = _turn(messages[at], marker)
        if not tools and any(message.tool_calls for message in messages):
            tools, fields["tool_choice"] = [_NO_TOOL], {"type": "none"}
        body = await self._send(
            request,
            fields,
            system=[each for role, each in turns if not role],
            tools=[tool.cached(_tool) for tool in tools],
            messages=joined_turns(turns) or [b'{"role":"user","content":"Begin."}'],
        )
        reply = read_completion(body)
        if not reply.message.extra.get("thinking_blocks"):
            return reply
        extra = {**reply.message.extra, "thought_after": _checksums(request)[-1]}
        return replace(reply, message=replace(reply.message, extra=extra))

    def _headers(self, key: str | None) -> dict[str, str]:
        is_token = key == os.environ.get("ANTHROPIC_AUTH_TOKEN", "").strip()
        login = {"x-api-key": key} if key and not is_token else super()._headers(key)
        return {"anthropic-version": "2023-06-01", **login}

    def _path(self, request: WireRequest) -> str:
        return "/messages"

    def _tokens(self, body: Json) -> TokenCounts | None:
        return read_tokens(body)

    def fields(self, request: WireRequest) -> Json:
        fields = chat_fields(request)
        ours: Json = {"model": self.route.model, _CAP: self.route.dialect.defaults[_CAP]}
        if stop := fields.pop("stop", None):  # Blank ones are refused, and are applied locally.
            stops = [stop] if isinstance(stop, str) else stop
            ours["stop_sequences"] = [each for each in stops if each.strip()]
        if user := fields.pop("user", None):
            ours["metadata"] = {"user_id": user}
        if effort := fields.pop("reasoning_effort", None):
            ours |= _thinking(self.route.model, effort)
        if choice := _tool_choice(fields):
            ours["tool_choice"] = choice
        if schema := as_object(fields.pop("response_format", {}).get("json_schema")).get("schema"):
            asked = {"type": "json_schema", "schema": _closed(schema)}
            ours.setdefault("output_config", {})["format"] = asked
        if "thinking" in fields:
            ours.pop("thinking", None)
        fields = merged(ours, fields)
        is_ours = fields[_CAP] == ours[_CAP] and request.source.settings.keys().isdisjoint(CAPS)
        if is_ours and not fields.get("stream"):
            budget = as_count(as_object(fields.get("thinking")).get("budget_tokens"))
            fields[_CAP] = min(fields[_CAP], max(_LONGEST_UNSTREAMED, 2 * budget))
        return fields


connect = AnthropicTransport


def read_completion(body: Mapping[str, Any]) -> WireCompletion:
    """The reply in a body. Raises `TransportFailure` if it holds none."""
    tokens, ending = read_tokens(body), body.get("stop_reason")
    if not isinstance(body.get("content"), list):
        raise failure_in(body, tokens)
    blocks = as_objects(body["content"])
    truncated = ending in ("max_tokens", "model_context_window_exceeded")
    text, calls, layout = "", [], []
    for block in blocks:
        if block.get("type") == "text":
            text += (piece := as_text(block.get("text")))
            layout.append({TEXT: len(piece), **without(block, "type", "text")})
        elif block.get("type") == "tool_use":
            # Arguments that were cut off may still have been closed into an object.
            cut_off = truncated and block is blocks[-1]
            arguments = as_text(block.get("input")) if cut_off else block.get("input")
            calls.append(
                read_call(block.get("id"), block.get("name"), arguments, {}, cut_off=cut_off)
            )
            layout.append({CALL: True})
        else:
            layout.append(block)
    thoughts = [block for block in blocks if block.get("type") in _THINKING]
    extra: Json = {
        "reasoning_content": "".join(as_text(block.get("thinking")) for block in thoughts),
        "thinking_blocks": thoughts,
    }
    usual = [*thoughts, *[{TEXT: len(text)}] * bool(text), *[{CALL: True}] * len(calls)]
    if layout != usual:
        extra["content_blocks"] = layout
    message = Message("assistant", text, tuple(calls), truncated=truncated, extra=extra)
    return completion_of(message, tokens, _refusal(body))


def read_tokens(body: Mapping[str, Any]) -> TokenCounts | None:
    """The counts that a body reports, if any."""
    usage = as_object(body.get("usage"))
    cached = as_count(usage.get("cache_read_input_tokens"))
    written = as_count(usage.get("cache_creation_input_tokens"))
    tokens = TokenCounts(
        as_count(usage.get("input_tokens")) + cached + written,
        as_count(usage.get("output_tokens")),
        cached,
        written,
        as_count(as_object(usage.get("cache_creation")).get("ephemeral_1h_input_tokens")),
        reasoning=as_count(as_object(usage.get("output_tokens_details")).get("thinking_tokens")),
    )
    return tokens if tokens.input or tokens.output else None


def _refusal(body: Mapping[str, Any]) -> str | None:
    if body.get("stop_reason") == "schema_enforcement_failed":
        return "the reply could not be held to its schema"
    if body.get("stop_reason") != "refusal":
        return None
    details = as_object(body.get("stop_details"))
    reasons = (as_text(details.get(name)) for name in ("category", "explanation"))
    return ": ".join(filter(None, ("the model refused", *reasons)))


def _blocks(message: Message) -> list[Json]:
    """The content blocks that a message is sent as."""
    if message.role == "tool":
        result = {"type": "tool_result", "tool_use_id": _plain_id(message.tool_call_id or "")}
        content = list(map(_block, message.parts)) if message.images else never_blank(message.text)
        return [{**result, "content": content, "is_error": message.failed}]
    if message.images:
        return list(map(_block, message.parts))
    blocks: list[Json] = []
    layout = message.extra.get("content_blocks") or message.extra.get("thinking_blocks")
    for fields, part in laid_out(message, layout):
        if isinstance(part, ToolCall):
            call = {"id": _plain_id(part.id), "name": part.name, "input": part.arguments}
            blocks.append({"type": "tool_use", **call})
        elif part is None:
            blocks.append(fields)
        elif part.strip():
            blocks.append({"type": "text", "text": part, **fields})
    if not blocks or blocks[-1].get("type") in _THINKING:  # Thinking cannot end a turn.
        blocks.append({"type": "text", "text": never_blank("")})
    return blocks


def _block(part: str | Image) -> Json:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    source = {"type": "base64", "media_type": part.media_type, "data": part.base64}
    return {"type": "image", "source": source}


def _turn(message: Message, cache_marker: object = None) -> tuple[bytes, bytes]:
    """A message's role and turn. A system prompt has no role, and is only its blocks."""
    blocks, role = _blocks(message), _ROLES[message.role]
    if cache_marker:
        blocks[-1] = {**blocks[-1], "cache_control": cache_marker}
    parts = encode(blocks)[1:-1]
    return as_turn(role, b"content", parts) if role else (role, parts)


def _plain_id(call_id: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", call_id)


def _tool(tool: ToolSchema) -> bytes:
    schema = {"type": "object", **tool.parameters}
    return encode({"name": tool.name, "description": tool.description, "input_schema": schema})


def _without_stale_thinking(request: WireRequest) -> list[Message]:
    """The messages, less the thinking that followed another history.

    Anthropic refuses thinking once anything before it has changed, as when an agent condenses.
    """
    return [
        m if m.extra.get("thought_after", history) == history else m.cached(_without_thinking)
        for m, history in zip(request.messages, _checksums(request), strict=False)
    ]


def _checksums(request: WireRequest) -> list[int]:
    """Of the tools and history before each message, and after the last."""
    sums = [zlib.crc32(b"".join([tool.encoded for tool in request.source.tools]))]
    for message in request.messages:
        sums.append(zlib.crc32(message.digest.encode(), sums[-1]))
    return sums


def _without_thinking(message: Message) -> Message:
    layout = as_objects(message.extra.get("content_blocks"))
    others = [block for block in layout if block.get("type") not in _THINKING]
    return replace(message, extra={"content_blocks": others})


def _thinking(model: str, effort: str) -> Json:
    """The fields that stand for a `reasoning_effort`."""
    if effort == "none":
        return {"thinking": {"type": "disabled"}}
    if re.search(_THINKS_BY_BUDGET, model) and effort in _BUDGETS:
        return {"thinking": {"type": "enabled", "budget_tokens": _BUDGETS[effort]}}
    thinking = {"type": "adaptive", "display": "summarized"}
    return {"thinking": thinking, "output_config": {"effort": effort.replace("minimal", "low")}}


def _tool_choice(fields: Json) -> Json:
    """Takes the two settings that Anthropic has one field for."""
    choice = fields.pop("tool_choice", {})
    if name := chosen_tool(choice):
        choice = {"type": "tool", "name": name}
    elif isinstance(choice, str):
        choice = {"type": "any" if choice == "required" else choice}
    if fields.pop("parallel_tool_calls", True) or choice.get("type") == "none":
        return dict(choice)
    return {"type": "auto", **choice, "disable_parallel_tool_use": True}


def _closed(schema: Any) -> Any:
    """A schema as Anthropic can enforce it: objects are closed, and constraints become words."""
    if not isinstance(schema, dict):
        return schema
    closed: Json = {"additionalProperties": False} if schema.get("type") == "object" else {}
    constraints = {}
    for word, value in schema.items():
        if word in ("properties", "$defs"):
            closed[word] = {name: _closed(each) for name, each in value.items()}
        elif word in ("anyOf", "oneOf", "allOf"):
            closed[word.replace("oneOf", "anyOf")] = list(map(_closed, value))
        elif word in ("items", "additionalProperties"):
            closed[word] = _closed(value)
        elif word in _SCHEMA_WORDS:
            closed[word] = value
        else:
            constraints[word] = value
    if constraints:
        closed["description"] = f"{schema.get('description', '')} {json.dumps(constraints)}".strip()
    return closed
