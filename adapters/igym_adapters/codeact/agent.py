"""The loop: ask, run what the reply calls, append the results, until a reply calls nothing."""

from contextlib import AsyncExitStack
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

import igym
from igym.errors import ContextOverflow
from igym_adapters.codeact.formats import TagFormat, ToolCallFormat
from igym_adapters.codeact.history import AgentTurn, History
from igym_adapters.codeact.notices import BudgetNotices, SubmissionNotices
from igym_adapters.codeact.recall import recall
from igym_adapters.codeact.stuck import StuckDetector
from igym_adapters.common import Caps, Prompts, Recorder, brief, carries_on
from igym_adapters.common.settings import Count, File, Positive, readable_by
from igym_tools import Jobs, edit_file, python, read_file, shell, validate, write_file
from igym_tools.mcp import connect, storable

DEFAULT_STEPS = 500
_PROMPTS = Path(__file__).with_name("prompts.toml")

OwnPrompts = Annotated[File, readable_by(lambda file: Prompts.read(_PROMPTS, override=file))]


@igym.agent(needs_model=True, needs_task=True, version=2, input_files=["prompts"])
async def codeact(
    ctx: igym.Context,
    *,
    steps: Positive | None = None,
    format: Literal["tools", "tags"] = "tools",
    condense_above: Annotated[int, Field(ge=10)] | None = 80,
    detect_stuck: bool = True,
    nudges: Count = 3,
    mcp: list[Annotated[str, AfterValidator(storable)]] | None = None,
    prompts: OwnPrompts = None,
) -> str:
    """Solve the task in one conversation, and return the model's last words.

    Args:
        steps: The most turns. By default 500, or any number if the run has a limit.
        format: Native tool calls, or tags for a model that has none.
        condense_above: The messages at which history is summarised. `None`: only on overflow.
        detect_stuck: Warn a model that repeats itself, and stop if it carries on.
        nudges: How often a model that stops before it is done is asked to go on.
        mcp: Servers with more tools, each a URL or a command line.
        prompts: A TOML file that replaces some of the prompts.
    """
    texts = await Prompts.load(ctx, _PROMPTS, override=prompts)
    caps = Caps(ctx, steps, default_steps=DEFAULT_STEPS)
    async with AsyncExitStack() as stack:
        served = await stack.enter_async_context(connect(ctx, *mcp)) if mcp else []
        jobs = Jobs()
        tools = [python, shell, read_file, write_file, edit_file, validate, *jobs.tools, *served]
        protocol = (
            await TagFormat.make(ctx, tools, texts)
            if format == "tags"
            else ToolCallFormat(ctx, tools)
        )
        recorder = Recorder(ctx, texts)
        briefing = await brief(ctx, texts)
        conversations = await ctx.conversations() if carries_on(ctx) else []
        await jobs.recall(ctx, conversations)
        task, turns, done = recall(conversations, protocol, texts.render("result_lost"))
        left = await caps.left(done)
        # Otherwise the runtime's own record of each submission lacks nothing.
        watched = format == "tags" or ctx.task.in_place or not ctx.task.shows_score
        system = texts.render("system", tags=protocol.instructions, told=watched)
        task = task or texts.render(
            "start",
            briefing=briefing.text,
            estimate=recorder.instructions,
            budget=left.describe(texts),
        )
        history = History(ctx, texts, [igym.system(system), igym.user(task)], condense_above)
        budget, stuck = BudgetNotices(texts, left), StuckDetector()
        submissions = SubmissionNotices(recorder) if watched else None
        if watched and carries_on(ctx):  # the submission that is there is not the next turn's
            await recorder.check(plan="", code="")
        for turn in turns[:-1]:
            history.append(turn)
        if turns:
            history.append(turns[-1].with_notices(texts.render("restarted"), left.describe(texts)))

        while not left.spent:
            turn = await _ask(protocol, history)
            done += 1
            reply = turn.reply
            if turn.calls:
                turn.results = await protocol.run(turn.calls)
            elif reply.refusal or reply.truncated or not reply.text.strip():
                nudge = texts.render("nudge", truncated=reply.truncated, refused=reply.refusal)
                turn.results = [igym.user(nudge)]
            elif nudges and (nudge := await _unfinished(ctx, texts, reply)):
                nudges -= 1
                turn.results = [igym.user(nudge)]
            else:
                return reply.text

            verdict = await submissions.after(turn) if submissions and turn.calls else ""
            loop = stuck.after(turn) if detect_stuck else None
            if loop and loop.warned:
                return texts.render("stopped", stuck=True, steps=done)
            warning = texts.render("stuck", pattern=loop.pattern) if loop else ""
            left = await caps.left(done)
            history.append(turn.with_notices(verdict, warning, budget.after(left)))
        return texts.render("stopped", stuck=False, steps=done)


async def _unfinished(ctx: igym.Context, texts: Prompts, reply: igym.Message) -> str:
    """What to tell a model that has submitted nothing valid, or only announced an action."""
    submitted = any(each.feasible and each.label != "baseline" for each in await ctx.attempts())
    if submitted and not reply.text.rstrip().endswith(":"):
        return ""
    return texts.render("unfinished", submitted=submitted, submission=ctx.task.submission)


async def _ask(protocol: ToolCallFormat | TagFormat, history: History) -> AgentTurn:
    await history.condense_if_long()
    while True:
        try:
            return await protocol.ask(history.messages)
        except ContextOverflow as overflow:
            await history.make_room(overflow)
