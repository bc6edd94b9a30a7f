"""The protocols of a scripted server: the gateway's, with provider fields and longer streams."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from igym.gateway.http import Json, objects
from igym.gateway.protocols.base import ServedProtocol
from igym.gateway.protocols.chat_completions import ServedChatCompletions
from igym.gateway.protocols.messages import ServedMessages
from igym.gateway.protocols.responses import ServedResponses
from igym.models import Completion, Message, Request, ToolSchema, Usage
from igym.models.transports.reader import as_objects

_PIECES = 4
"""How many pieces each text is streamed in."""


class ScriptedProtocol(ServedProtocol):
    """A protocol that gives a script whole requests, and sends its replies as a provider would."""

    def read_request(self, body: Json) -> Request:
        """The request in a body. Its other fields are in `settings`."""
        body = {self.history[-1]: [], **body}
        entries = self.entries({name: body.get(name) for name in self.history})
        tools = objects(body, "tools", []) + [t for each in entries for t in self.added_tools(each)]
        output = self.output_format(body)
        schema = output.get("schema", {})
        name = output.get("name") or schema.get("title", "output")
        return Request(
            [message for turn in self.turns(entries) for message in self.read_turn(turn)],
            [function for tool in tools for function in self.read_tool(tool)],
            ToolSchema(name, "", schema) if schema else None,
            settings=_others(body, "model", "tools", *self.history),
        )

    def write_reply(self, message: Message, usage: tuple[int, int]) -> Json:
        """The body of an unstreamed reply, with these input and output tokens."""
        answer = self.write(Completion(message, Usage(1, *usage)), {})
        self._add_provider_fields(answer, message)
        return {**answer, "model": "scripted"}

    def stream(self, answer: Json) -> Iterator[bytes]:
        """The same reply as events."""
        return iter(self.events(answer, {"stream_options": {"include_usage": True}}))

    def pieces(self, text: str) -> list[str]:
        size = len(text) // _PIECES + 1
        return [text[at : at + size] for at in range(0, len(text), size)]

    def _add_provider_fields(self, answer: Json, message: Message) -> None:
        raise NotImplementedError


class _Chat(ScriptedProtocol, ServedChatCompletions):
    def read_turn(self, turn: Json) -> list[Message]:
        [message] = super().read_turn(turn)
        sent = zip(message.tool_calls, objects(turn, "tool_calls", []), strict=False)
        calls = (replace(call, extra=_others(raw, "id", "type", "function")) for call, raw in sent)
        extra = _others(turn, "role", "content", "tool_calls", "tool_call_id")
        return [replace(message, tool_calls=tuple(calls), extra=extra)]

    def _add_provider_fields(self, answer: Json, message: Message) -> None:
        wire = {**message.to_wire(), **message.extra, "content": message.text or None}
        answer["choices"][0]["message"] = wire


class _Messages(ScriptedProtocol, ServedMessages):
    def read_turn(self, turn: Json) -> list[Message]:
        blocks = as_objects(turn.get("content"))
        thoughts = [block for block in blocks if "thinking" in block["type"]]
        return _with_field(super().read_turn(turn), "thinking_blocks", thoughts)

    def _add_provider_fields(self, answer: Json, message: Message) -> None:
        said = answer["content"] if message.text or message.tool_calls else []
        answer["content"] = [*message.extra.get("thinking_blocks", ()), *said]


class _Responses(ScriptedProtocol, ServedResponses):
    def read_turn(self, turn: Json | list[Json]) -> list[Message]:
        thoughts = [item for item in as_objects(turn) if item.get("type") == "reasoning"]
        return _with_field(super().read_turn(turn), "reasoning_items", thoughts)

    def _add_provider_fields(self, answer: Json, message: Message) -> None:
        said = answer["output"] if message.text or message.tool_calls else []
        answer["output"] = [*message.extra.get("reasoning_items", ()), *said]


def protocol_at(path: str) -> ScriptedProtocol:
    """The protocol that is spoken at a path."""
    name = path.partition("?")[0].rpartition("/")[2]
    kind = _Messages if name == "messages" else _Responses if name == "responses" else _Chat
    return kind(network=True)


def _with_field(messages: list[Message], name: str, value: list[Any]) -> list[Message]:
    return [replace(message, extra={name: value}) for message in messages] if value else messages


def _others(wire: Json, *known: str) -> Json:
    return {name: value for name, value in wire.items() if name not in known}
