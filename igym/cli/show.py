"""`igym show`: a run's steps and result, one step in full, or its files."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from igym.cli.options import folder_argument, option
from igym.cli.output import as_drawn, columns, echo_json, json_option
from igym.cli.summary import describe
from igym.formatting import duration, plain

if TYPE_CHECKING:
    from igym.models import Message
    from igym.runtime.journal.reader import RunRecord
    from igym.runtime.journal.running import RunningStep
    from igym.runtime.journal.steps import StepRecord

_GIST = 70
_LINES = 20


@click.command()
@folder_argument
@option("--step N", "Print this step in full.", "number", type=int)
@option("--checkout NEW", "A new folder for the files as they were at --step, or at the end.")
@option("--workspace NAME", "The workspace to check out.")
@json_option
def command(
    folder: Path, number: int | None, checkout: str | None, workspace: str | None, as_json: bool
) -> None:
    """Show a run's steps, those in flight with their output, and its result so far."""
    from igym.runtime.journal.reader import open_run

    run = open_run(folder)
    if checkout:
        run.checkout(number or len(run.steps), checkout, workspace or (None if number else "main"))
        if as_json:
            echo_json({"checkout": Path(checkout).absolute()})
        else:
            click.echo(plain(f"The files are in {checkout}"))
    elif number is not None:
        step = run.step(number)
        if as_json:
            echo_json(_details(run, step))
        else:
            click.echo(plain("\n".join(_in_full(run, step))))
    elif as_json:
        steps = [_brief(step) for step in run.steps]
        echo_json({**run.result.to_dict(), "step_list": steps, "running": run.running})
    else:
        if run.steps:
            rows = [(s.number, duration(s.ended), s.task_path, s.name, _gist(s)) for s in run.steps]
            click.echo(columns([("step", "time", "task", "name", ""), *rows]) + "\n")
        for each in run.running:
            click.echo(plain("\n".join(_in_flight(each))) + "\n")
        click.echo(describe(run.result))


def _in_flight(step: RunningStep) -> Iterator[str]:
    yield f"Running: {step.name}, for {duration(step.seconds)}"
    lines = step.output.rstrip().split("\n")[-_LINES:]
    yield from (f"  | {as_drawn(line)}" for line in lines if step.output)


def _brief(step: StepRecord) -> dict[str, Any]:
    names = ("number", "kind", "name", "strand", "workspace", "began", "ended", "error")
    return {name: getattr(step, name) for name in names}


def _details(run: RunRecord, step: StepRecord) -> dict[str, Any]:
    request = [m.to_record() for m in run.messages(step)] if step.kind == "llm" else step.arguments
    outcome = {
        "message": step.message and step.message.to_record(),
        "usage": vars(step.usage) if step.billed else None,
        "adjustments": step.adjustments or None,
    }
    return {**_brief(step), "request": request, "value": step.value, **outcome}


def _gist(step: StepRecord) -> str:
    if message := step.message:
        calls = ", ".join(call.name for call in message.tool_calls)
        text = f"-> {calls} {message.text}" if calls else message.text
    else:
        text = step.error or ("" if step.value is None else str(step.value))
    text = " ".join(text[: 4 * _GIST].split())
    return text if len(text) <= _GIST else text[: _GIST - 3] + "..."


def _in_full(run: RunRecord, step: StepRecord) -> Iterator[str]:
    yield f"Step {step.number}: {step.name}, from {step.began:.1f} s to {step.ended:.1f} s"
    if step.kind == "llm":
        for message in run.messages(step):
            yield from _message(message)
    else:
        yield from ("", "[arguments]", *_arguments(step.arguments))
    if reply := step.message:
        yield from _message(reply, "reply" if step.kind == "llm" else "result")
    else:
        yield from ("", "[result]", step.error or str(step.value))
    yield from (f"\nAdjusted: {note}" for note in step.adjustments)


def _message(message: Message, label: str | None = None) -> Iterator[str]:
    yield from ("", f"[{label or message.role}]", *filter(None, [message.text]))
    for call in message.tool_calls:
        yield from (f"-> {call.name}", *_arguments(call.arguments))


def _arguments(arguments: Any) -> list[str]:
    if not isinstance(arguments, dict):
        return [json.dumps(arguments, ensure_ascii=False, default=repr)]
    return [f"{name}: {value}" for name, value in arguments.items()]
