"""Anthropic's Messages protocol, as Claude Code speaks it."""

from __future__ import annotations

import secrets
from collections.abc import Iterator

from igym.gateway.http import Json, objects, read
from igym.gateway.protocols.base import (
    ServedProtocol,
    choice_of,
    named_events,
    read_function,
    read_role,
)
from igym.models import Completion, Message, ToolSchema, WireCompletion
from igym.models.messages import encode
from igym.models.replies import read_call
from igym.models.transports.anthropic import read_completion

_CLIENT_TOOLS = ("custom", "bash_", "text_editor_", "computer_", "memory_")
_CHOICES = {"auto": "auto", "any": "required", "none": "none"}
_EFFORTS = ((2048, "low"), (8192, "medium"))
"""The effort that a budget for thinking stands for, up to so many tokens. More is high."""
_BILLING = "x-anthropic-billing-header:"
"""Claude Code begins its system prompt with this line, which may differ in every request."""


class ServedMessages(ServedProtocol):
    """Serves `/v1/messages`."""

    name = "anthropic"
    history = ("system", "messages")
    passed = frozenset(
        {
            *("max_tokens", "temperature", "top_p", "top_k", "stop_sequences", "tool_choice"),
            *("thinking", "output_config", "output_format", "context_management"),
            *("cache_control", "metadata"),
        }
    )
    online = frozenset({"mcp_servers", "container"})
    passed_headers = ("anthropic-beta", "anthropic-version")
    effort_field = "output_config"

    def entries(self, body: Json) -> list[Json]:
        system = body.get("system")
        if isinstance(system, list):
            blocks = objects(body, "system")
            system = [b for b in blocks if not read(b, "text", str).startswith(_BILLING)]
        first = [{"role": "system", "content": system}] if system else []
        return first + objects(body, "messages")

    def read_turn(self, turn: Json) -> list[Message]:
        role = read_role(turn)
        if isinstance(content := turn.get("content"), str):
            return [Message(role, content)]
        results, calls, parts = [], [], []
        for block in objects(turn, "content"):
            if (kind := read(block, "type", str)) == "tool_result":
                call_id, failed = read(block, "tool_use_id", str), bool(block.get("is_error"))
                content = block.get("content")
                results.append(self.message("tool", content, tool_call_id=call_id, failed=failed))
            elif kind == "tool_use":
                call_id, name = read(block, "id", str), read(block, "name", str)
                calls.append(read_call(call_id, name, block.get("input"), {}, cut_off=False))
            elif kind == "text" or role == "user":
                parts.append(block)
        if not parts and (results or role == "system"):
            return results
        return [*results, self.message(role, parts, tool_calls=tuple(calls))]

    def added_tools(self, entry: Json) -> list[Json]:
        return [*filter(None, map(_added_tool, entry["content"]))] if _may_add_tools(entry) else []

    def without_hosted(self, body: Json) -> Json:
        def kept(turn: Json) -> Json:
            blocks = [b for b in turn["content"] if not self.is_hosted(_added_tool(b))]
            return {**turn, "content": blocks or "A tool is not available."}

        turns = [kept(turn) if _may_add_tools(turn) else turn for turn in body["messages"]]
        return super().without_hosted({**body, "messages": turns})

    def is_hosted(self, tool: Json) -> bool:
        return not read(tool, "type", str, "custom").startswith(_CLIENT_TOOLS)

    def read_tool(self, tool: Json) -> list[ToolSchema]:
        is_function = read(tool, "type", str, "custom") == "custom"
        return [read_function(tool, "input_schema")] if is_function else []

    def read_settings(self, body: Json) -> Json:
        settings = {name: body.get(name) for name in ("temperature", "top_p", "top_k")}
        settings["max_tokens"] = read(body, "max_tokens", int, None)
        settings["stop"] = read(body, "stop_sequences", list, None)
        effort = read(body, "output_config", dict, {}).get("effort")
        if budget := read(read(body, "thinking", dict, {}), "budget_tokens", int, None):
            effort = effort or next((name for most, name in _EFFORTS if budget <= most), "high")
        settings["reasoning_effort"] = effort
        if choice := read(body, "tool_choice", dict, None):
            general = _CHOICES.get(read(choice, "type", str))
            settings["tool_choice"] = general or choice_of(read(choice, "name", str))
            if choice.get("disable_parallel_tool_use"):
                settings["parallel_tool_calls"] = False
        return settings

    def output_format(self, body: Json) -> Json:
        found: Json = read(read(body, "output_config", dict, {}), "format", dict, {})
        return found or read(body, "output_format", dict, {})

    def read_answer(self, answer: Json) -> WireCompletion:
        return read_completion(answer)

    def write(self, completion: Completion, body: Json) -> Json:
        reply, usage = completion.message, completion.usage
        calls = [
            {"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments}
            for call in reply.tool_calls
        ]
        text = [{"type": "text", "text": reply.text}] if reply.text or not calls else []
        ending = "max_tokens" if reply.truncated else "tool_use" if calls else "end_turn"
        return {
            "id": f"msg_{secrets.token_hex(12)}",
            "type": "message",
            "role": "assistant",
            "content": text + calls,
            "stop_reason": "refusal" if reply.refusal else ending,
            "stop_sequence": None,
            "usage": {
                "input_tokens": usage.input_tokens - usage.cached_tokens,
                "output_tokens": usage.output_tokens,
                "cache_read_input_tokens": usage.cached_tokens,
                "cache_creation_input_tokens": 0,
            },
        }

    def events(self, answer: Json, body: Json) -> Iterator[bytes]:
        usage = answer.get("usage") or {"input_tokens": 0, "output_tokens": 0}
        ending = {name: value for name, value in answer.items() if name.startswith("stop_")}
        start = {**answer, **dict.fromkeys(ending), "content": [], "usage": usage}
        events: list[Json] = [{"type": "message_start", "message": start}]
        for index, block in enumerate(answer["content"]):
            empty, deltas = self._in_deltas(block)
            events.append({"type": "content_block_start", "index": index, "content_block": empty})
            events += ({"type": "content_block_delta", "index": index, "delta": d} for d in deltas)
            events.append({"type": "content_block_stop", "index": index})
        events.append({"type": "message_delta", "delta": ending, "usage": usage})
        return named_events([*events, {"type": "message_stop"}])

    def _in_deltas(self, block: Json) -> tuple[Json, list[Json]]:
        """A block as its stream opens it, and the deltas that fill it."""
        if "input" in block:
            text = block["input"]  # A string if the model's JSON was broken.
            pieces = self.pieces(text if isinstance(text, str) else encode(text).decode())
            deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
            return {**block, "input": {}}, deltas
        names = [name for name in ("text", "thinking", "signature") if name in block]
        texts = {n: [block[n]] if n == "signature" else self.pieces(block[n]) for n in names}
        deltas = [{"type": f"{name}_delta", name: piece} for name in names for piece in texts[name]]
        return {**block, **dict.fromkeys(names, "")}, deltas


def _may_add_tools(turn: Json) -> bool:
    return turn.get("role") == "system" and isinstance(turn["content"], list)


def _added_tool(block: Json) -> Json:
    """The tool that a block defines in the middle of a conversation, if it does."""
    tool: Json = read(read(block, "tool", dict, {}), "definition", dict, {})
    return tool
