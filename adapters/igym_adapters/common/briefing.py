"""The briefing: the one description of a task and its surroundings, for every scaffold."""

import json
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import igym
from igym.errors import ContextOverflow
from igym_adapters.common.prompts import Prompts
from igym_tools import validate

_PROBE_SECONDS = 60
_UNKNOWN: dict[str, Any] = {"machine": None, "preview": "", "network": False, "cpus": None}
"""For each field that the probe did not reach."""


@dataclass(frozen=True)
class Briefing:
    """What a model is told before it begins."""

    task: str
    """The instruction, where the submission goes and how it is scored."""
    environment: str
    """The workspace, interpreter, hardware and network."""
    data: str
    """A preview of `data/`. It is empty for a task with no data."""
    start: str = ""
    """For a program that is to be improved: the verdict on it as it stands."""

    @property
    def text(self) -> str:
        return "\n\n".join(filter(None, (self.task, self.environment, self.data, self.start)))


async def brief(ctx: igym.Context, prompts: Prompts, *, interactive: bool = True) -> Briefing:
    """The briefing for the task, from a look at the sandbox. It takes no model call.

    A model that is not `interactive` only writes code, so it is told nothing about commands.
    """
    view = ctx.task
    found = _UNKNOWN | await ctx.call(probe_environment, has_data=view.has_data)
    facts = {**vars(view), **found, "in_place": view.in_place, "interactive": interactive}
    task, environment = prompts.render("task", **facts), prompts.render("environment", **facts)
    data = prompts.render("data", preview=found["preview"]) if found["preview"] else ""
    if not (view.in_place and interactive):
        return Briefing(task, environment, data)
    start = prompts.render("starting_program", check=await ctx.call(validate))
    return Briefing(task, environment, data, start)


def task_too_long(overflow: ContextOverflow) -> ContextOverflow:
    """The error for a request that overflows with nothing left to trim."""
    return ContextOverflow(
        "The task and the scaffold's instructions alone do not fit the model's context window. "
        f"Use a model with a larger one, or raise the server's limit. {overflow}"
    )


@igym.tool(idempotent=True, reads=["workspace"], version="1")
async def probe_environment(sandbox: igym.ToolContext, has_data: bool) -> dict[str, Any]:
    """Describe the sandbox's interpreter, hardware and data, as its own commands find them."""
    probes = ["environment_probe.py", *["data_probe.py"] * has_data]
    scripts = (Path(__file__).with_name(name).read_text(encoding="utf-8") for name in probes)
    command = "; ".join(f"python -c {shlex.quote(each)} data 2>/dev/null" for each in scripts)
    outcome = await sandbox.shell(command, timeout=_PROBE_SECONDS, output_limit=200_000)
    found: dict[str, Any] = {}
    for line in outcome.output.splitlines():  # a stalled disk costs only the lines after it
        if line.startswith('{"') and line.endswith("}"):
            found.update(json.loads(line))
    return found | {"network": sandbox.network, "cpus": sandbox.cpus}
