"""A scripted loopback server for Anthropic's Messages protocol, as strict as the real one."""

import hashlib
import re

from igym.testing import HttpReply, ScriptedServer
from igym.testing.protocols import protocol_at
from igym.testing.script import as_message

MESSAGES = protocol_at("/messages")
THINKING = ("thinking", "redacted_thinking")


class Invalid(Exception):
    pass


def anthropic_error(status, message, kind="invalid_request_error", **headers):
    return HttpReply(
        status, {"type": "error", "error": {"type": kind, "message": message}}, headers
    )


class AnthropicServer(ScriptedServer):
    """Takes the same scripts. Use it as `anthropic/claude-sonnet-4-5` with `base_url=server.url`.

    With `thinking=True` each reply opens with signed and redacted thinking blocks, and a request
    is refused unless each turn with calls brings them back unchanged and in order. `refusals`
    lists why requests were refused. `cache` is the tokens read from and written to the cache.
    """

    def __init__(self, script, *, thinking=False, usage=(100, 20), cache=(0, 0), port=0):
        super().__init__(script, usage=usage, port=port)
        self.url = self.url.removesuffix("/v1")
        self.thinking = thinking
        self.cache = cache
        self.refusals = []

    def respond(self, body):
        try:
            self._validate(body)
        except Invalid as error:
            self.refusals.append(str(error))
            return anthropic_error(400, str(error))
        request = MESSAGES.read_request(body)
        reply = self.play(request)
        if isinstance(reply, HttpReply):
            return reply
        message = as_message(reply, request)
        calls = [
            {"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments}
            for call in message.tool_calls
        ]
        content = _thinking_for(calls) if self.thinking else []
        content += [{"type": "text", "text": message.text}] if message.text else []
        ending = "max_tokens" if message.truncated else "tool_use" if calls else "end_turn"
        usage = {
            "input_tokens": self.usage[0],
            "output_tokens": self.usage[1],
            "cache_read_input_tokens": self.cache[0],
            "cache_creation_input_tokens": self.cache[1],
        }
        answer = {"id": "msg_scripted", "type": "message", "role": "assistant", "usage": usage}
        answer |= {"model": body["model"], "content": content + calls, "stop_reason": ending}
        return HttpReply(200, MESSAGES.stream(answer) if body.get("stream") else answer)

    def _validate(self, body):
        if "max_tokens" not in body:
            raise Invalid("max_tokens: Field required")
        marked = _blocks(body.get("system", []))
        seen, unanswered = set(), []
        for index, message in enumerate(body["messages"]):
            blocks = _blocks(message["content"])
            marked = marked + blocks
            if not blocks or any(b["type"] == "text" and not b["text"].strip() for b in blocks):
                raise Invalid(f"messages.{index}: text content blocks must be non-empty")
            results = [block["tool_use_id"] for block in _of(blocks, "tool_result")]
            if sorted(results) != sorted(unanswered):
                raise Invalid(f"messages.{index}: each `tool_use` needs one `tool_result` after it")
            calls = _of(blocks, "tool_use")
            unanswered = [call["id"] for call in calls]
            for call_id in unanswered:
                if call_id in seen or not re.fullmatch(r"[\w-]+", call_id):
                    raise Invalid(f"messages.{index}: `tool_use` ids must be unique and plain")
                seen.add(call_id)
            thoughts = _of(blocks, *THINKING)
            if thoughts or (self.thinking and calls):
                expected = _thinking_for(calls)
                if thoughts != expected or blocks[: len(expected)] != expected:
                    raise Invalid(f"messages.{index}: Invalid `signature` in `thinking` block")
        if sum("cache_control" in block for block in marked) > 4:
            raise Invalid("A maximum of 4 blocks with cache_control may be provided.")


def _thinking_for(calls):
    """It follows from the turn's calls alone, so a restarted server still recognises it."""
    seal = hashlib.sha256(" ".join(call["id"] for call in calls).encode()).hexdigest()
    return [
        {"type": "thinking", "thinking": "First, é. ", "signature": seal[:20]},
        {"type": "redacted_thinking", "data": seal[20:40]},
        {"type": "thinking", "thinking": "Second.\n", "signature": seal[40:]},
    ]


def _blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _of(blocks, *kinds):
    return [block for block in blocks if block["type"] in kinds]
