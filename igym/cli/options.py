"""The options that commands have in common."""

from __future__ import annotations

import contextlib
import dataclasses
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

import click

from igym.errors import UsageError

if TYPE_CHECKING:
    from igym.runtime.budget import LimitOptions
    from igym.sandbox import SandboxConfig

F = TypeVar("F", bound=Callable[..., Any])


def option(usage: str, help: str, name: str | None = None, **settings: Any) -> Callable[[F], F]:
    """A click option, written as `--help` shows it: `-o --out DIR`. `name` is its parameter's."""
    flags = usage.split()
    metavar = None if flags[-1].startswith("-") else flags.pop()
    return click.option(*flags, *filter(None, [name]), metavar=metavar, help=help, **settings)


def group(*options: Callable[[F], F]) -> Callable[[F], F]:
    """Several options as one decorator."""

    def apply(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return apply


def _size(ctx: click.Context, parameter: click.Parameter, text: str | None) -> int | None:
    if text is None:
        return None
    from igym.runtime.budget import parse_size

    try:
        return parse_size(text)
    except UsageError:
        raise click.BadParameter("write a size like 512M or 8G") from None


COUNT = click.IntRange(min=0)
_KINDS = click.Choice(["local", "container", "none"])

folder_argument = click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
moved_task_option = option("--task DIR", "The run's task, if it has moved.")
base_url_option = option("--base-url URL", "The address of the model's server.")
AGENT_HELP = "The agent: a registered name, file.toml, file.py:function or module:function."
MODEL_HELP = "The model, as provider/name, such as openai/gpt-5.6."
retry_interrupted_option = option(
    "--retry-interrupted",
    "Repeat tool calls that a crash cut short, even if they are not safe to repeat.",
    is_flag=True,
    default=None,
)
model_settings_option = option(
    "-M K=V",
    "A model setting, such as temperature=0.5. Repeat it for several.",
    "model_settings",
    multiple=True,
)
settings_option = option(
    "-A K=V",
    "An agent setting, such as steps=20. Repeat it for several.",
    "settings",
    multiple=True,
)
program_options: Callable[[Any], Any] = group(
    option("--program PATH", "A file or folder to improve. With --evaluator, it makes a task."),
    option("--evaluator FILE", "A Python file with evaluate(path), as written for OpenEvolve."),
)
data_options: Callable[[Any], Any] = group(
    option("--data DIR", "A folder of your own data. With --goal, it replaces a task."),
    option("--goal TEXT", "The agent's instruction, in place of a task."),
    program_options,
    option(
        "--hide-scores",
        "Tell the agent only whether an answer is valid.",
        is_flag=True,
        default=None,
    ),
)
limit_options: Callable[[Any], Any] = group(
    option("--call-limit N", "The most model calls that a run may make.", type=COUNT),
    option("--token-limit N", "The most input and output tokens that a run may use.", type=COUNT),
    option("--cost-limit USD", "The most that a run may spend on models.", type=float),
    option("--time-limit 12h", "The longest that a run may work. Downtime does not count."),
    option("--episode-limit N", "The most valid submissions that a run may make.", type=COUNT),
)
disk_budget_option = option(
    "--disk-budget 20G",
    "The size of a run's folder past which old snapshots are deleted.",
    callback=_size,
)
slot_options: Callable[[Any], Any] = group(
    option("--cpus N", "The number of cores that a run waits for and is confined to.", type=COUNT),
    option("--gpus N", "The number of GPUs that a run waits for and can see.", type=COUNT),
)
sandbox_options: Callable[[Any], Any] = group(
    option(
        "--sandbox",
        "The kind of sandbox that the agent's code runs in. [local]",
        "kind",
        type=_KINDS,
    ),
    option("--python PATH", "The Python interpreter for the agent's code."),
    option(
        "--mount DIR", "A further folder that sandboxed code may read.", "mounts", multiple=True
    ),
    option("--env NAME", "An environment variable to pass into the sandbox.", multiple=True),
    option("--network", "Let sandboxed code use the network.", is_flag=True, default=None),
    option("--image IMAGE", "The image for a container sandbox."),
    option("--engine NAME", "The container engine: docker, podman or apptainer."),
    option("--memory 8G", "The most memory that a command may use.", callback=_size),
    option("--disk 50G", "The most that a command may write to disk.", callback=_size),
    option("--processes N", "The most processes that a command may have at once.", type=COUNT),
)
scoring_options: Callable[[Any], Any] = group(
    option("--sandbox", "The kind of sandbox that submitted code runs in.", "kind", type=_KINDS),
    option("--python", "The Python interpreter for submitted code."),
)


def limits_from(options: dict[str, Any]) -> LimitOptions:
    """The limits among a command's options."""
    from igym.runtime.budget import LimitOptions

    return cast(LimitOptions, {name: options[name] for name in LimitOptions.__annotations__})


def sandbox_from(
    options: dict[str, Any], stored: Callable[[], SandboxConfig] | None = None
) -> SandboxConfig | None:
    """The sandbox that the options ask for, on top of a stored one. None if they name none."""
    from igym.sandbox import SandboxConfig

    names = (field.name for field in dataclasses.fields(SandboxConfig))
    given = {name: options[name] for name in names if options.get(name) not in (None, ())}
    if not given:
        return None
    if "image" in given or "engine" in given:
        given.setdefault("kind", "container")
    return dataclasses.replace(stored() if stored else SandboxConfig(), **given)


def agent_settings(pairs: Sequence[str]) -> dict[str, Any]:
    """The `-A` settings. They stay text, since the agent's annotations say how to read them."""
    from igym.runtime.agent import Text

    return {name: Text(value) for name, value in _split(pairs, "-A").items()}


def model_settings(pairs: Sequence[str]) -> dict[str, Any]:
    """The `-M` settings. A value is read as JSON if it can be, and otherwise as text."""
    settings: dict[str, Any] = _split(pairs, "-M")
    for name, text in settings.items():
        with contextlib.suppress(ValueError):
            settings[name] = json.loads(text.lower() if text in ("True", "False") else text)
    return settings


def _split(pairs: Sequence[str], flag: str) -> dict[str, str]:
    values: dict[str, str] = {}
    for pair in pairs:
        if "=" not in pair:
            raise UsageError(f"{flag} takes NAME=VALUE, not {pair!r}.")
        name, _, value = pair.partition("=")
        if (name := name.strip().replace("-", "_")) in values:
            raise UsageError(f"{flag} {name} takes one value, and was given more than once.")
        values[name] = value
    return values


def task_from(task: str | None, options: dict[str, Any]) -> Any:
    """The task that was named, or one made of `--program`, `--evaluator`, `--data` and `--goal`."""
    program, evaluator, data, goal = map(options.get, ("program", "evaluator", "data", "goal"))
    if program is None and evaluator is None and data is None and goal is None:
        return task
    if task is not None:
        raise UsageError("Give either a task, or --goal with --data or --program.")
    from igym.tasks import data_task, program_task

    if program is None and evaluator is None:
        return data_task(data, goal or "")
    if not (program and evaluator):
        raise UsageError("--program and --evaluator go together. Give both.")
    if data is not None:
        raise UsageError("With --program, keep data beside the evaluator, or give --mount DIR.")
    return program_task(program, evaluator, goal)
