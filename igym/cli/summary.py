"""A run's result as text."""

from __future__ import annotations

import os
import shlex
from pathlib import Path
from typing import TYPE_CHECKING

from igym.cli.output import columns
from igym.formatting import INSIDE_EVALUATOR, count, duration, money, number, plain, tokens

if TYPE_CHECKING:
    from igym.models import Usage
    from igym.runtime.journal.results import RunResult


def nearby(path: Path) -> str:
    """A path as it is printed: relative to the current folder, if it is inside it."""
    return os.path.relpath(path) if path.is_relative_to(Path.cwd()) else str(path)


def model_label(result: RunResult) -> str:
    """The name of a run's model, marked if its replies were scripted."""
    model = result.model or "-"
    return f"{model} (scripted replies)" if result.scripted else model


def spending(usage: Usage) -> str:
    """Calls, tokens and cost, in one phrase."""
    return f"{count(usage.calls, 'call')}, {tokens(usage)} tokens, {money(usage.cost)}"


def describe(result: RunResult, *, with_error: bool = True) -> str:
    """A run's result as the labelled lines that commands print."""
    usage, folder = result.usage, nearby(result.folder)
    about = "about " if usage.estimated else ""
    rows = {
        "run": folder,
        "status": result.status + (f": {result.error}" if result.error and with_error else ""),
        "agent": result.agent,
        "restart": "\n".join(result.restarts),
        "model": result.model and model_label(result),
        "task": result.task,
        "spent": f"{count(usage.calls, 'call')}, {about}{usage.input_tokens:,} tokens in and "
        f"{usage.output_tokens:,} out, {money(usage.cost)}, {duration(result.seconds)}",
        "score": _score(result),
        "": _instances(result),
        "answer": result.submission and nearby(result.submission),
        "patch": result.patch and nearby(result.patch),
        "note": INSIDE_EVALUATOR if result.inside_evaluator else None,
        "output": None if result.output is None else str(result.output),
        "next": _next(result, shlex.quote(folder)),
    }
    lines = (f"{name:8}{text}".replace("\n", "\n" + " " * 8) for name, text in rows.items() if text)
    return plain("\n".join(lines))


def _next(result: RunResult, folder: str) -> str | None:
    """The command that would continue the run, if it has not finished."""
    if result.cause == "ModelSetupError":  # a resume can change neither the model nor its settings
        return (
            f"with the key or --base-url mended: igym resume {folder}\n"
            f"with another -m or -M: igym fork {folder} --at {result.steps} -m MODEL"
        )
    return {
        "limit": f"igym resume {folder}, with a higher limit",
        "interrupted": f"igym resume {folder}",
        "failed": f"mend the cause, then: igym resume {folder}",
    }.get(result.status)


def _score(result: RunResult) -> str | None:
    if not result.feasible:
        return None if result.feasible is None else f"infeasible: {result.reason}"
    if result.score is None:
        return "valid, with no score"
    parts = [f"{result.score:.12g}"]
    if result.measurements:
        parts.append(f"the median of {len(result.measurements)} fresh measurements")
    for name in ("baseline", "best_known", "gain", "ratio"):
        if (value := getattr(result, name)) is not None:
            parts.append(f"{name.replace('_', ' ')} {value:{'.12g' if name[0] == 'b' else '+.4g'}}")
    if result.record:
        parts.append("beats the record")
    return ", ".join(parts) + (f"\n{result.reason}" if result.reason else "")


def _instances(result: RunResult) -> str | None:
    """The table of a task that is a set."""
    from igym.tasks.scoring.feedback import instance_results  # listings never need the tasks

    rows = [
        (name, number(each["score"], ".12g"), number(each["ratio"], "+.4g"))
        if each["feasible"]
        else (name, "invalid", "-")
        for name, each in instance_results(result.details.get("instances")).items()
    ]
    return columns([("instance", "score", "ratio"), *rows]) if rows else None
