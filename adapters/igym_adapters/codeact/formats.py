"""The two ways in which a model can act: native tool calls, and tags in its text."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import igym
from igym_adapters.codeact.history import AgentTurn
from igym_adapters.common import Prompts, code_blocks

Tools = Sequence[igym.Tool[Any]]

_CODE_TAGS = {
    "execute": ("python", "code"),
    "execute_ipython": ("python", "code"),
    "execute_bash": ("shell", "command"),
}
_STOPS = [f"</{tag}>" for tag in (*_CODE_TAGS, "execute_tool")]
# A tag in backticks is being talked about.
_OPENING = re.compile(r"(?<!`)<(execute(?:_ipython|_bash|_tool)?|finish)(\s[^<>]{0,200})?>")


class ToolCallFormat:
    """Actions as the provider's own tool calls."""

    instructions = ""

    def __init__(self, ctx: igym.Context, tools: Tools) -> None:
        self._ctx = ctx
        self._tools = tools

    async def ask(self, messages: Sequence[igym.Message]) -> AgentTurn:
        return self.read(await self._ctx.llm(messages, tools=self._tools))

    def read(self, reply: igym.Message) -> AgentTurn:
        return AgentTurn(reply, reply.tool_calls)

    async def run(self, calls: Sequence[igym.ToolCall]) -> list[igym.Message]:
        return await self._ctx.dispatch(calls, self._tools)


class TagFormat:
    """Actions as tags in the text, one for each reply. Results come back as user messages."""

    def __init__(self, ctx: igym.Context, tools: Tools, texts: Prompts, instructions: str) -> None:
        self._ctx = ctx
        self._tools = tools
        self._texts = texts
        self._calls = 0
        self.instructions = instructions

    @classmethod
    async def make(cls, ctx: igym.Context, tools: Tools, texts: Prompts) -> Self:
        def schemas() -> list[dict[str, str]]:  # a step, as an upgrade may reword a tool
            return [
                {
                    "name": tool.name,
                    "description": " ".join(tool.schema.description.split()),
                    "parameters": json.dumps(tool.schema.parameters),
                }
                for tool in tools
            ]

        return cls(ctx, tools, texts, texts.render("tags", tools=await ctx.step(schemas)))

    async def ask(self, messages: Sequence[igym.Message]) -> AgentTurn:
        return self.read(replace(await self._ctx.llm(messages, stop=_STOPS), tool_calls=()))

    def read(self, reply: igym.Message) -> AgentTurn:
        if reply.refusal or not (opening := _OPENING.search(reply.text)):
            return AgentTurn(reply)
        tag, thought = opening[1], reply.text[: opening.start()]
        body, closed, _ = reply.text[opening.end() :].partition(f"</{tag}>")
        if reply.truncated and not closed:  # half a program must not run
            return AgentTurn(reply)
        if tag == "finish":
            words = "\n".join(filter(None, (thought.strip(), body.strip())))
            return AgentTurn(replace(reply, text=words or reply.text, truncated=False))
        whole = replace(reply, text=f"{thought}{opening[0]}{body}</{tag}>", truncated=False)
        return AgentTurn(whole, [self._call(tag, opening[2] or "", body)], thought=thought)

    def _call(self, tag: str, attributes: str, body: str) -> igym.ToolCall:
        self._calls += 1
        call_id = f"tag_{self._calls}"
        if body.lstrip().startswith("```"):
            body = "\n".join(code_blocks(body, None)) or body
        if tag in _CODE_TAGS:
            name, parameter = _CODE_TAGS[tag]
            arguments: dict[str, Any] = {
                parameter: body.strip("\n") if "\n" in body else body.strip()
            }
            if timeout := _attribute("timeout", attributes):
                arguments["timeout"] = timeout
            return igym.ToolCall(call_id, name, arguments)
        name = _attribute("name", attributes)
        try:
            given = json.loads(body.strip() or "{}", strict=False)
        except (ValueError, RecursionError):
            given = None
        if isinstance(given, dict):
            return igym.ToolCall(call_id, name, given)
        return igym.ToolCall(call_id, name, error=self._texts.render("bad_arguments"))

    async def run(self, calls: Sequence[igym.ToolCall]) -> list[igym.Message]:
        [result] = await self._ctx.dispatch(calls, self._tools)
        text = self._texts.render("observation", output=result.text)
        return [igym.Message("user", text, failed=result.failed, images=result.images)]


def _attribute(name: str, attributes: str) -> str:
    found = re.search(rf"""\b{name}\s*=\s*["']?([\w.-]+)""", attributes)
    return found[1] if found else ""
