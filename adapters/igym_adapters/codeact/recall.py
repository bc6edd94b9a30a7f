"""Finding the conversation that CodeAct was in, after a restart."""

from collections.abc import Sequence

import igym
from igym_adapters.codeact.formats import TagFormat, ToolCallFormat
from igym_adapters.codeact.history import AgentTurn


def recall(
    conversations: Sequence[igym.Conversation], protocol: ToolCallFormat | TagFormat, lost: str
) -> tuple[str, list[AgentTurn], int]:
    """The latest conversation's task and turns, and the count of all turns, condensed or not.

    `lost` stands in for the result of a call that never ended.
    """
    latest, replies = None, set()
    for conversation in conversations:
        if conversation[0].role == "system":
            turns = _turns(conversation[2:], protocol)
            if any(turn.calls or turn.reply.tool_calls for turn in turns):
                latest = conversation, turns
                replies |= {turn.reply.digest for turn in turns}
    if latest is None:
        return "", [], 0
    conversation, turns = latest
    last = turns[-1]
    if last.reply.tool_calls:
        given = {result.tool_call_id: result for result in last.results}
        last.results = [
            given.get(call.id) or igym.Message("tool", lost, tool_call_id=call.id, failed=True)
            for call in last.reply.tool_calls
        ]
    elif not last.results:
        shown = next((text for _, text in conversation.results), lost)
        last.results = [igym.user(shown if last.calls else "", *conversation.images)]
    return conversation[1].text, turns, max(len(replies), len(turns))


def _turns(
    messages: Sequence[igym.Message], protocol: ToolCallFormat | TagFormat
) -> list[AgentTurn]:
    turns: list[AgentTurn] = []
    for message in messages:
        if message.role == "assistant":
            turns.append(protocol.read(message))
        elif turns:
            turns[-1].results = [*turns[-1].results, message]
    return turns
