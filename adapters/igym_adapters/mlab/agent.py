"""The loop: one fresh prompt a step, holding the last few steps, gets one action."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, NamedTuple

import igym
from igym.errors import ContextOverflow
from igym_adapters.common import Caps, Prompts, Recorder, brief, carries_on, clip, task_too_long
from igym_adapters.common.settings import Amount, File, Positive, readable_by
from igym_adapters.mlab.actions import FINAL_ANSWER, TOLD, Actions
from igym_adapters.mlab.assistant import LONGEST_OBSERVATION, TEMPERATURE, Assistant
from igym_adapters.mlab.replies import STOP, LabelledReply, MissingLabel, parse_input, parse_reply

DEFAULT_STEPS = 50
DEFAULT_SECONDS = 5 * 3600
_SHORTEST_STEP = 500
_PROMPTS = Path(__file__).with_name("prompts.toml")

OwnPrompts = Annotated[File, readable_by(lambda file: Prompts.read(_PROMPTS, override=file))]


class ResearchStep(NamedTuple):
    """A reply and the observation that answered it."""

    number: int
    reply: LabelledReply
    observation: str
    parsed: bool


@igym.agent(needs_model=True, needs_task=True, version=2, input_files=["prompts"])
async def mlab(
    ctx: igym.Context,
    *,
    steps: Positive | None = None,
    recent_steps: Positive = 3,
    retrieval: bool = False,
    attempts: Positive = 5,
    timeout: Amount = 3600.0,
    fast_model: str | None = None,
    prompts: OwnPrompts = None,
) -> str:
    """Research the task one action at a time, and return the model's final answer.

    Args:
        steps: The most actions. By default 50 in 5 hours, or any number if the run has a limit.
        recent_steps: How many steps each prompt shows.
        retrieval: Keep a research log, and put a digest of it in each prompt.
        attempts: Malformed replies in a row that end the run.
        timeout: Seconds for each script.
        fast_model: The model that reads files, long observations and the log. By default the run's.
        prompts: A TOML file that replaces some of the prompts.
    """
    texts = await Prompts.load(ctx, _PROMPTS, override=prompts)
    caps = Caps(ctx, steps, default_steps=DEFAULT_STEPS, default_seconds=DEFAULT_SECONDS)
    recorder, assistant = Recorder(ctx, texts), Assistant(ctx, texts, fast_model)
    if fast_model:  # a wrong name must show before any work is done
        await ctx.llm(texts.render("greeting"), model=fast_model)
    briefing = await brief(ctx, texts)
    setting = {"briefing": briefing.text, "estimate": recorder.instructions, "timeout": timeout}
    actions = Actions(ctx, texts, assistant, texts.render("editor", **setting))
    menu = texts.render("actions", retrieval=retrieval)
    system = texts.render("system", actions=menu, recent_steps=recent_steps, **setting)
    researcher = Researcher(ctx, texts, system, actions, attempts)

    history: list[ResearchStep] = []
    if carries_on(ctx):
        history = _recall(await ctx.conversations(), actions, texts.render("done"))
        verdict = await recorder.check(plan="", code="")
        if history:
            told = (history[-1].observation, verdict, texts.render("restarted"))
            history[-1] = history[-1]._replace(observation="\n\n".join(filter(None, told)))
        for step in history if retrieval else ():
            assistant.add_entry(step.number, clip(researcher.show(step), 1_000))
    done = len(history)
    while not (left := await caps.left(done)).spent:
        recall = retrieval and done > recent_steps
        digest = await assistant.retrieve(history[-1].reply.plan) if recall else ""
        recent = history[-recent_steps:]
        reply = await researcher.decide(done + 1, recent, digest, left.describe(texts))
        if reply is None:
            return texts.render("stopped", steps=done, malformed=attempts)
        done += 1

        keys = actions.keys(reply.action)
        if (arguments := parse_input(reply.action_input, keys)) is None:
            observation = texts.render("bad_input", action=reply.action, keys=keys)
        else:
            history = [step for step in history if step.parsed]
            output = await actions.run(reply.action, arguments, left.timeout(timeout))
            if reply.action == FINAL_ANSWER:
                return output
            verdict = ""
            if actions.changed_files:  # before any model call, which a limit may hold
                plan = f"{reply.plan}\n\n{reply.thought}"
                verdict = await recorder.check(plan=plan, code=actions.code)
            output = await assistant.shorten(output, reply.action, reply.thought)
            observation = f"{output.rstrip()}\n\n{verdict}"

        history.append(ResearchStep(done, reply, observation, parsed=arguments is not None))
        if retrieval:
            await assistant.log_step(done, researcher.show(history[-1]))
    return texts.render("stopped", steps=done, malformed=0)


def _recall(
    conversations: Sequence[igym.Conversation], actions: Actions, done: str
) -> list[ResearchStep]:
    """The steps from before a restart. Each observes what its action's tools or side calls gave."""
    taken: list[tuple[LabelledReply, list[str]]] = []
    for conversation in conversations:
        last = conversation[-1]
        said = [last.text] if last.role == "assistant" else []
        with contextlib.suppress(MissingLabel):
            if (
                said
                and actions.find((reply := parse_reply(last.text)).action)
                and not (last.truncated or last.refusal)
            ):
                taken.append((reply, []))
                said = []
        if taken:
            taken[-1][1].extend(
                said + [text for tool, text in conversation.results if tool in TOLD]
            )
    return [
        ResearchStep(
            number, reply, clip(results[0], LONGEST_OBSERVATION) if results else done, True
        )
        for number, (reply, results) in enumerate(taken, 1)
    ]


class Researcher:
    """Gets the next well-formed reply out of the model."""

    def __init__(
        self, ctx: igym.Context, texts: Prompts, system: str, actions: Actions, attempts: int
    ) -> None:
        self._ctx = ctx
        self._texts = texts
        self._system = igym.system(system)
        self._actions = actions
        self._attempts = attempts

    def show(self, step: ResearchStep) -> str:
        return self._texts.render(
            "past_step", number=step.number, reply=step.reply, observation=step.observation
        )

    async def decide(
        self, number: int, recent: Sequence[ResearchStep], digest: str, budget: str
    ) -> LabelledReply | None:
        """A reply with all six parts and a known action; `None` once the attempts are used up."""
        shown = [self.show(step) for step in recent]
        reminder = ""
        for _ in range(self._attempts):
            message = await self._ask(
                shown, number=number, digest=digest, budget=budget, reminder=reminder
            )
            missing = unknown = None
            try:
                reply = parse_reply(message.text)
            except MissingLabel as error:
                missing = str(error)
            else:
                action = self._actions.find(reply.action)
                if action and not (message.truncated or message.refusal):
                    return reply._replace(action=action)
                unknown = reply.action
            reminder = self._texts.render(
                "reminder",
                truncated=message.truncated,
                refused=message.refusal,
                missing=missing,
                action=unknown,
            )
        return None

    async def _ask(self, shown: list[str], **values: object) -> igym.Message:
        """Ask for a step's reply, dropping from `shown` the oldest steps that do not fit."""
        while True:
            request = igym.user(self._texts.render("step", steps=shown, **values))
            try:
                return await self._ctx.llm(
                    [self._system, request], temperature=TEMPERATURE, stop=[STOP]
                )
            except ContextOverflow as overflow:
                if len(shown) > 1:
                    del shown[0]
                elif shown and len(shown[0]) > 2 * _SHORTEST_STEP:
                    shown[0] = clip(shown[0], len(shown[0]) // 2)
                elif values["digest"]:
                    values["digest"] = ""
                else:
                    raise task_too_long(overflow) from None
