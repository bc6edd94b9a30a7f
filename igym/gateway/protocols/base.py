"""What the gateway needs of a protocol, and the parts of messages that all protocols share."""

from __future__ import annotations

import base64
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from typing import Any, ClassVar

from igym.errors import UsageError
from igym.gateway.http import BadRequest, Json, objects, read
from igym.images import Image, image
from igym.models import Completion, Message, ToolCall, ToolSchema, WireCompletion
from igym.models.messages import Role, encode
from igym.models.replies import legal_name
from igym.models.transports.reader import as_object, as_text

ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
}
NO_PARAMETERS = {"type": "object", "properties": {}}

_TEXT_FIELDS = {
    **dict.fromkeys(("text", "input_text", "output_text"), "text"),
    "refusal": "refusal",
    "tool_reference": "tool_name",  # What Claude Code's search for tools has found.
    "encrypted_content": "encrypted_content",  # Between Codex's agents. Only OpenAI encrypts it.
}
_IMAGES = ("image", "image_url", "input_image")
_LINK = re.compile(r"\s*[a-zA-Z][\w+.-]{0,20}://")


class ServedProtocol(ABC):
    """The server's side of a protocol. Reading raises `BadRequest` for what is malformed."""

    name: ClassVar[str]
    """The transport that speaks it."""
    history: ClassVar[tuple[str, ...]]
    """The fields that hold the conversation. The last is the list of its entries."""
    cap: ClassVar[str] = "max_tokens"
    """The field that caps the output."""
    passed: ClassVar[frozenset[str]]
    """The settings that pass through. Others might choose another model, host or price."""
    online: ClassVar[frozenset[str]] = frozenset()
    """The settings that also pass through if the run has network."""
    passed_headers: ClassVar[tuple[str, ...]] = ()
    withheld: ClassVar[tuple[str, ...]] = ("cache_control", "stream_options")
    """The model layer's defaults that do not suit a request that is passed through."""
    effort_field: ClassVar[str] = "reasoning"
    """The field whose object has the reasoning `effort`."""

    def __init__(self, *, network: bool) -> None:
        self.network = network

    @abstractmethod
    def entries(self, body: Json) -> list[Json]:
        """The objects that a request's conversation consists of, its system prompt first."""

    @abstractmethod
    def read_turn(self, turn: Any, /) -> list[Message]:
        """The messages in an entry, or in a list of those that `turns` has joined."""

    @abstractmethod
    def is_hosted(self, tool: Json) -> bool:
        """Whether the provider runs the tool, or may: any kind that is not known."""

    @abstractmethod
    def read_tool(self, tool: Json) -> list[ToolSchema]:
        """The functions that stand for a tool. One that only its provider defines has none."""

    @abstractmethod
    def read_settings(self, body: Json) -> Json:
        """The settings that mean the same for every model, as `-M` gives them, or None."""

    @abstractmethod
    def output_format(self, body: Json) -> Json:
        """The object with the `schema` that the reply must follow, if the request has one."""

    @abstractmethod
    def read_answer(self, answer: Json) -> WireCompletion:
        """The reply in a provider's answer. Raises `TransportFailure` if it holds none."""

    @abstractmethod
    def write(self, completion: Completion, body: Json) -> Json:
        """The whole answer to a request whose `tools` are all that it offers, less the model."""

    @abstractmethod
    def events(self, answer: Json, body: Json) -> Iterable[bytes]:
        """A whole answer as a stream of server-sent events."""

    def pieces(self, text: str) -> list[str]:
        """The deltas in which a text is streamed. An answer is whole already, so there is one."""
        return [text]

    def is_joined(self, entry: Json) -> bool:
        """Whether the entry is only a part of a message, which its like beside it complete."""
        return False

    def turns(self, entries: Iterable[Json]) -> Iterator[Json | list[Json]]:
        """The entries, in the smallest pieces that `read_turn` can take alone."""
        for is_joined, group in groupby(entries, self.is_joined):
            run = list(group)
            yield from [run] if is_joined else run

    def added_tools(self, entry: Json) -> list[Json]:
        """The tools that an entry defines in the middle of a conversation."""
        return []

    def without_hosted(self, body: Json) -> Json:
        """The request without the tools that the provider would run."""
        tools = objects(body, "tools", [])
        return {**body, "tools": [tool for tool in tools if not self.is_hosted(tool)]}

    def message(self, role: Role, content: object, **fields: Any) -> Message:
        """A message from content that is a string or a list of parts."""
        if content is None or isinstance(content, str):
            return Message(role, content or "", **fields)
        parts: list[str | Image] = []
        for part in objects({"content": content}, "content"):
            if (kind := read(part, "type", str)) in _TEXT_FIELDS:
                parts.append(read(part, _TEXT_FIELDS[kind], str))
            else:
                self.check_links(part)
                shown = _read_image(part) if kind in _IMAGES and role in ("user", "tool") else None
                parts.append(shown or f"[A part of type {kind} is left out.]")
        return Message(role, **fields).with_parts(parts)

    def check_links(self, part: Json) -> None:
        """Refuses a part that the provider would fetch, which is a way out of the sandbox."""
        if not self.network and _has_link(part):
            raise BadRequest(
                "This run has no network, so an image or a file cannot be given by its address "
                "or id. Send its data."
            )


def read_role(item: Json) -> Role:
    """The role of a message that is not a tool's."""
    if (role := read(item, "role", str)) not in ROLES:
        raise BadRequest(f"A message cannot have the role {role[:60]!r}.")
    return ROLES[role]


def read_function(fields: Json, schema: str = "parameters", name: str | None = None) -> ToolSchema:
    """A tool from its name, its description and the field that has its schema."""
    return ToolSchema(
        legal_name(name or read(fields, "name", str)),
        read(fields, "description", str, ""),
        read(fields, schema, dict, None) or NO_PARAMETERS,
    )


def choice_of(name: str) -> Json:
    """The `tool_choice` setting that asks for this tool."""
    return {"type": "function", "function": {"name": legal_name(name)}}


def arguments_of(call: ToolCall) -> str:
    """A call's arguments as JSON. Unusable ones stay so, for the program to object."""
    return call.error or encode(call.arguments).decode()


def named_events(events: Iterable[Mapping[str, Any]]) -> Iterator[bytes]:
    """Server-sent events, each named for its type."""
    return (b"event: %b\ndata: %b\n\n" % (e["type"].encode(), encode(e)) for e in events)


def _read_image(part: Json) -> Image | str | None:
    """The image in a part of any protocol, or what is wrong with it. None if it has no data."""
    url = part.get("image_url")
    url = as_text(as_object(url).get("url", url))
    data = as_text(as_object(part.get("source")).get("data"))
    if not (data := url.partition(",")[2] if url.startswith("data:") else data):
        return None
    try:
        return image(base64.b64decode(data))
    except (UsageError, ValueError) as error:  # An error would recur in each later request.
        return f"[An image is left out. {error}]"


def _has_link(part: Json) -> bool:
    pending: list[Any] = [part]
    while pending:
        value = pending.pop()
        if isinstance(value, list):
            pending += value
        elif isinstance(value, dict):
            for name, inner in value.items():
                if not isinstance(inner, str):
                    pending.append(inner)
                elif name.endswith("url"):
                    if not inner.startswith("data:"):
                        return True
                elif name == "file_id" or (name == "file_data" and _LINK.match(inner)):
                    return True
    return False
