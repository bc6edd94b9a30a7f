"""The gateway's endpoints, and the model call that a request becomes."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any

import orjson

from igym.gateway.errors import error_response
from igym.gateway.history import HistoryReader
from igym.gateway.http import BadRequest, GatewayRequest, GatewayResponse, Json, read
from igym.gateway.protocols.base import ServedProtocol
from igym.gateway.protocols.chat_completions import ServedChatCompletions
from igym.gateway.protocols.messages import ServedMessages
from igym.gateway.protocols.responses import ServedResponses
from igym.gateway.relay import PassThrough
from igym.models import Completion, Message, Model, Request, ToolSchema
from igym.models.model import OnBilled
from igym.models.prices import estimate_tokens
from igym.models.retries import OnRetry
from igym.models.settings import wrong_type

_COUNTS = {"messages/count_tokens": "messages", "responses/input_tokens": "responses"}
_PROBES = ("", "api/hello")
"""Where Claude Code looks whether the server is there."""


@dataclass(frozen=True)
class Exchange:
    """The outcome of a program's call."""

    response: GatewayResponse
    completion: Completion


class Gateway:
    """Serves one program from one model, whichever model its requests name.

    Args:
        settings: The user's. They win over the program's, and one that is None removes its.
        network: Whether the provider may run tools and fetch addresses for the program.
    """

    def __init__(
        self, model: Model, settings: Mapping[str, Any] | None = None, *, network: bool = False
    ) -> None:
        self._model = model
        self._settings = settings or {}
        self._history = HistoryReader()
        self._protocols = {
            "chat/completions": ServedChatCompletions(network=network),
            "responses": ServedResponses(network=network),
            "messages": ServedMessages(network=network),
        }

    def read(self, request: GatewayRequest) -> GatewayCall | GatewayResponse:
        """The call that a request asks for, or its answer if that takes no model call."""
        try:
            return self._route(request)
        except BadRequest as error:
            return error_response(request, error)
        except (orjson.JSONEncodeError, RecursionError):
            return error_response(request, "The request's JSON is nested too deeply.")

    def remember(self, reply: Message) -> None:
        """Notes a reply from before a resume, to know it when the program sends it back."""
        self._history.remember(reply)

    def _route(self, request: GatewayRequest) -> GatewayCall | GatewayResponse:
        endpoint = request.endpoint
        if protocol := self._protocols.get(_COUNTS.get(endpoint, endpoint)):
            if request.method != "POST":
                raise BadRequest(f"/v1/{endpoint} takes only POST, over plain HTTP.", 405)
            call = GatewayCall(self._model, self._settings, self._history, protocol, request)
            if endpoint not in _COUNTS:
                return call
            count = estimate_tokens(call.request).input
            return GatewayResponse.of({"object": "response.input_tokens", "input_tokens": count})
        if endpoint.partition("/")[0] == "models" and request.method == "GET":
            return GatewayResponse.of(_listing(self._model.name, whole=endpoint == "models"))
        if endpoint in _PROBES and request.method in ("GET", "HEAD"):
            return GatewayResponse(200, {}, b"")
        served = ", ".join(f"/v1/{name}" for name in (*self._protocols, *_COUNTS, "models"))
        raise BadRequest(f"iGym's gateway serves only {served}.", 404)


class GatewayCall:
    """A program's request, checked and ready to be sent. `Gateway.read` makes it."""

    def __init__(
        self,
        model: Model,
        settings: Mapping[str, Any],
        history: HistoryReader,
        protocol: ServedProtocol,
        request: GatewayRequest,
    ) -> None:
        body = history.bodies.parse(request.content(), protocol.history[-1])
        read(body, "stream", bool, None)
        orjson.dumps({**body, protocol.history[-1]: None})  # Raises if it is nested too deeply.
        self.messages, offered = history.read(protocol, body)
        """The conversation, with its system prompt first."""
        self.settings = _checked(protocol.read_settings(body))
        """What the program asked for, under the names that `-M` gives."""
        passes = model.route_in(protocol.name) is not None
        hosted = [] if passes and protocol.network else list(filter(protocol.is_hosted, offered))
        if hosted:
            body, offered = protocol.without_hosted(body), [t for t in offered if t not in hosted]
        self.tools = history.tools(protocol, offered)
        """The tools, as functions."""
        self._removed = [f"the hosted tool {tool['type']}" for tool in hosted]
        self._relay = PassThrough(protocol, body, request.headers, settings) if passes else None
        if self._relay:
            defaults, output = self._relay.defaults, None
            self._removed += self._relay.removed
        else:
            schema = read(protocol.output_format(body), "schema", dict, None)
            defaults, output = self.settings, ToolSchema("output", "", schema) if schema else None
            lost = (tool for tool in offered if not history.tools(protocol, [tool]))
            self._removed += [f"the tool {tool['type']}, which has no schema" for tool in lost]
        self.request = Request(self.messages, self.tools, output, defaults, settings)
        """The call as the model layer gets it."""
        self._model, self._history, self._protocol = model, history, protocol
        self._body = {**body, "tools": offered}

    async def send(
        self,
        *,
        seconds_left: float | None = None,
        on_billed: OnBilled | None = None,
        on_retry: OnRetry | None = None,
        on_text: Callable[[str], None] | None = None,
    ) -> Exchange:
        """Makes the call. It takes and raises what `Model.complete` does."""
        completion = await self._model.complete(
            self.request,
            seconds_left=seconds_left,
            taken_ids=set(map(attrgetter("tool_call_id"), self.messages)),
            on_billed=on_billed,
            on_retry=on_retry,
            on_text=on_text,
            relay=self._relay,
        )
        self._history.remember(completion.message)
        answer = self._relay and self._relay.answer
        answer = answer or self._protocol.write(completion, self._body)
        answer.setdefault("model", self._model.name)
        if self._body.get("stream"):
            events = b"".join(self._protocol.events(answer, self._body))
            response = GatewayResponse(200, {"content-type": "text/event-stream"}, events)
        else:
            response = GatewayResponse.of(answer)
        notes = (*completion.adjustments, *(f"removed {name[:80]}" for name in self._removed))
        return Exchange(response, replace(completion, adjustments=notes))


def _checked(settings: Json) -> Json:
    given = {name: value for name, value in settings.items() if value is not None}
    for name, value in given.items():
        if expected := wrong_type(name, value):
            raise BadRequest(f"`{name}` must be {expected}.")
    read(given, "reasoning_effort", str, None)
    return given


def _listing(name: str, *, whole: bool) -> Json:
    """The list of models, or its one entry, with the fields of both OpenAI and Anthropic."""
    entry = {"id": name, "object": "model", "created": 0, "owned_by": "igym"}
    entry |= {"type": "model", "display_name": name, "created_at": "1970-01-01T00:00:00Z"}
    page = {"object": "list", "has_more": False, "first_id": name, "last_id": name}
    return {**page, "data": [entry], "models": []} if whole else entry
