"""The side calls that read for the agent: long texts, and its research log."""

import asyncio

import igym
from igym.errors import RequestRejected
from igym_adapters.common import Prompts, clip

TEMPERATURE = 0.5
BLOCK = 10_000
LONGEST_OBSERVATION = 5_000
_LONGEST_LOG = 100_000


class Assistant:
    """Makes the model calls that summarise long texts and the research log."""

    def __init__(self, ctx: igym.Context, texts: Prompts, model: str | None) -> None:
        self._ctx = ctx
        self._texts = texts
        self._model = model
        self.log: list[str] = []

    async def read(self, source: str, text: str, question: str) -> str:
        """Answer a question about each block of a text, then merge the answers."""
        starts = range(0, len(text), BLOCK)
        notes = await asyncio.gather(
            *(
                self._ask(
                    "read_block",
                    source=source,
                    question=question,
                    block=text[start : start + BLOCK],
                    number=number,
                    blocks=len(starts),
                    first_line=text.count("\n", 0, start) + 1,
                )
                for number, start in enumerate(starts, 1)
            )
        )
        if len(notes) > 1 and any(notes):
            merged = await self._ask("merge_notes", source=source, question=question, notes=notes)
            if merged:
                return merged
        return clip("\n\n".join(notes).strip() or text, LONGEST_OBSERVATION)

    async def shorten(self, observation: str, action: str, thought: str) -> str:
        """The observation, or its summary if it is long."""
        if len(observation) <= LONGEST_OBSERVATION:
            return observation
        question = self._texts.render("observation_question", action=action, thought=thought)
        summary = await self.read(action, observation, question)
        return self._texts.render("summarised", length=len(observation), summary=summary)

    async def log_step(self, number: int, step: str) -> None:
        self.add_entry(number, await self._ask("summarise_step", step=step) or clip(step, 1_000))

    def add_entry(self, number: int, summary: str) -> None:
        self.log.append(self._texts.render("log_entry", number=number, summary=summary))

    async def retrieve(self, plan: str) -> str:
        """What the log holds that bears on the plan."""
        digest = await self._ask("retrieve", log=self._log(), plan=plan)
        return digest or clip(self._log(), LONGEST_OBSERVATION)

    async def reflect(self, topic: str) -> str:
        task = self._ctx.task.instruction
        return await self._ask("reflect", task=task, log=self._log(), topic=topic)

    def _log(self) -> str:
        return clip("\n\n".join(self.log), _LONGEST_LOG)

    async def _ask(self, prompt: str, /, **values: object) -> str:
        """The model's answer to a prompt, or an empty one if it refuses."""
        request = self._texts.render(prompt, **values)
        try:
            reply = await self._ctx.llm(request, temperature=TEMPERATURE, model=self._model)
        except RequestRejected:
            return ""
        return "" if reply.refusal else reply.text.strip()
