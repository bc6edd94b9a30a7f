"""Model calls as recorded steps of a run."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from igym.errors import LimitReached, ModelSetupError, ModelUnavailable, UsageError
from igym.models import Completion, Message, Model, Request, ToolSchema, Usage
from igym.models.output import ask_for_output
from igym.runtime.budget import Admission, BudgetSpent, Share
from igym.runtime.journal.conversations import Chain, Written
from igym.runtime.journal.records import Effects, ModelRequest, Note, Record, StepEnded, StepFields
from igym.runtime.journal.values import pack
from igym.runtime.journal.writer import JournalWriter
from igym.runtime.replay.sequencer import Sequencer
from igym.runtime.replay.step import Step
from igym.runtime.reply import Reply
from igym.runtime.run_models import RunModels

if TYPE_CHECKING:
    from pydantic import BaseModel

E = TypeVar("E", bound=Effects)


class CallInFlight:
    """A model call that has been sent, and the text that has arrived since anyone looked."""

    def __init__(self, began: float) -> None:
        self.began = began
        self.pieces: list[str] = []

    def take(self) -> str:
        text, self.pieces = "".join(self.pieces), []
        return text


class ModelCalls:
    """A run's model calls: each is admitted by the budget, made once and recorded."""

    def __init__(
        self,
        steps: Sequencer,
        writer: JournalWriter,
        admission: Admission,
        model: Model | None,
        records: Iterable[Record],
    ) -> None:
        self._steps = steps
        self._writer = writer
        self.images = writer.images
        self._admission = admission
        self.available = RunModels(model, lambda: writer.ledger.config)
        self._written = Written()
        self._schemas_written: set[str] = set()
        self.in_flight: dict[str, CallInFlight] = {}
        """By the ids that their records will have."""
        self.call_ids: set[str] = set()
        """Of the tool calls in all replies so far."""
        for record in records:
            if record["type"] == "step" and record["kind"] == "llm":
                self.call_ids.update(
                    c["id"] for c in record.get("message", {}).get("tool_calls", ())
                )
                self._schemas_written.update(record["request"].get("schemas", ()))

    def recorded_message(self, record: StepEnded) -> Message:
        message = Message.from_record(record["message"], self.images.folder)
        self._written.digests.add(message.digest)
        return message

    def recorded_request(self, record: StepEnded) -> None:
        """Note the messages of a call that is not replayed, so that none is stored again."""
        self._written.recall(record["request"])
        if "message" in record:
            self.recorded_message(record)

    def to_record(self, chain: Chain, length: int, tools: Mapping[str, ToolSchema]) -> ModelRequest:
        """The messages and schemas of a request that is about to be written, less those known."""
        recorded = self._written.delta(chain, length)
        for label in tools.keys() - self._schemas_written:
            recorded.setdefault("schemas", {})[label] = tools[label].to_wire()["function"]
            self._schemas_written.add(label)
        return recorded

    async def ask(
        self,
        shares: Sequence[Share],
        messages: Sequence[Message],
        tools: Mapping[str, ToolSchema],
        settings: Mapping[str, Any],
        output: ToolSchema | None = None,
    ) -> Message:
        """Make one call, as a step. `tools` are by their labels."""
        if not messages:
            raise UsageError("A model call needs at least one message.")
        task = self._steps.current_task()
        chain = task.conversation = (task.conversation or Chain()).following(messages)
        length = len(messages)
        self.images.keep_all(chain.messages[self._written.known(chain, length) :])
        asked: ModelRequest = {}
        if tools:
            asked["tools"] = list(tools)
        if isinstance(other := settings.get("model"), Model):
            other = other.name  # Its server may have moved by the time of a resume.
        if named := {**settings, "model": other} if other else settings:
            asked["settings"] = pack(dict(sorted(named.items())), loosely=True)
        if output:  # without its wording, which an upgrade may change
            asked["output"] = [output.name, *output.parameters.get("properties", ())]

        async def body(step: Step) -> StepFields:
            defaults = {name: value for name, value in settings.items() if name != "model"}
            given = self._writer.ledger.config.model_settings
            sent = Request(chain.messages[:length], list(tools.values()), output, defaults, given)
            abandoned = partial(self._steps.add_fields, step)
            name = settings.get("model")
            failure: Exception
            while True:
                try:
                    return await self.complete(step.id, sent, name, shares, abandoned)
                except BudgetSpent as spent:
                    failure = LimitReached(f"The run reached its {spent.limit} limit.")
                except (ModelUnavailable, ModelSetupError) as error:
                    failure = error
                # Other tasks may be hours into a command, so the run ends only after them.
                await self._steps.hold(step, failure)

        step = Step(
            "llm",
            "llm",
            [chain.links[length], asked],
            body,
            request=lambda: self.to_record(chain, length, tools) | asked,
            on_replay=lambda _: self._written.add(chain, length),
            prompt=lambda: (chain.messages[:length], asked, tools),
        )
        return self.recorded_message(await self._steps.run(step))

    async def ask_for(
        self,
        shares: Sequence[Share],
        messages: Sequence[Message],
        tools: Mapping[str, ToolSchema],
        settings: Mapping[str, Any],
        output: type[BaseModel],
    ) -> Reply[Any]:
        """`ask` for structured output, and again while the reply is malformed."""
        reply, parsed = await ask_for_output(
            lambda messages, schema: self.ask(shares, messages, tools, settings, schema),
            list(messages),
            output,
            may_call_tools=bool(tools),
            # Recorded, because its wording changes with pydantic's version.
            word=lambda error: self._steps.observe("output error", error.__str__),
        )
        return Reply.of(reply, parsed)

    async def complete(
        self,
        record_id: str,
        request: Request,
        wanted: str | Model | None,
        shares: Sequence[Share],
        on_abandoned: Callable[[StepFields], None],
        send: Callable[..., Awaitable[Completion]] | None = None,
    ) -> StepFields:
        """Admit and send a request, and return the fields of its record. It needs no step.

        Providers bill a request that is cancelled, so `on_abandoned` is given an estimate.
        `send` stands in for `Model.complete`, and is given its deadline and hooks.

        Raises:
            BudgetSpent: A limit of the run is used up.
        """

        def charged(record: E, usage: Usage) -> E:
            record["usage"] = {k: v for k, v in vars(usage).items() if v != 0}  # 0 is the default
            if shares:
                record["shares"] = [share.id for share in shares]
            return record

        def billed(usage: Usage) -> None:
            self._writer.write(charged(Note(type="note"), usage))

        def retrying(reason: str, wait: float) -> None:
            self._writer.announce({"type": "retry", "reason": reason, "wait": wait})
            call.pieces.append(f"\n[{reason}; sending it again in {wait:.0f} s]\n")

        def arrived(text: str) -> None:
            self._writer.announce({"type": "text", "id": record_id, "text": text})
            call.pieces.append(text)

        model, request = await self.available.choose(wanted, request)
        send = send or partial(self._send, model, request)
        async with self._admission.call(model, request, shares):
            call = self.in_flight[record_id] = CallInFlight(self._writer.clock.now())
            try:
                completion = await send(
                    seconds_left=self._admission.seconds_left(),
                    on_billed=billed,
                    on_retry=retrying,
                    on_text=arrived,
                )
            except asyncio.CancelledError:
                on_abandoned(charged(StepFields(), model.estimate(request)))
                raise
            finally:
                self.in_flight.pop(record_id, None)
        fields: StepFields = {"message": completion.message.to_record()}
        if completion.adjustments:
            fields["adjustments"] = completion.adjustments
        return charged(fields, completion.usage)

    async def _send(self, model: Model, request: Request, **hooks: Any) -> Completion:
        completion = await model.complete(request, taken_ids=self.call_ids, **hooks)
        choice = {**request.defaults, **request.settings}.get("tool_choice")
        if completion.message.tool_calls or not request.tools or choice == "none":
            return completion
        from igym.models.text_calls import lift_calls

        message = lift_calls(completion.message, request.tools, self.call_ids)
        return replace(completion, message=message)

    async def close(self) -> None:
        await self.available.close()
