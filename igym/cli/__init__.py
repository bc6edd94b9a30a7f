"""The `igym` command. A subcommand's module is imported only when it is called."""

from __future__ import annotations

import importlib
from collections import Counter
from typing import Any

import click

from igym.cli.output import tell
from igym.errors import IGymError, ModelSetupError, UsageError

# name: (module and attribute, summary)
COMMANDS = {
    "run": ("runs:run", "Run an agent, on a task or on your own data."),
    "resume": ("runs:resume", "Continue a run after a crash, a stop or a limit."),
    "fork": ("runs:fork", "Start a new run from an earlier step of another."),
    "replay": ("runs:replay", "Check an agent against a run's journal, with no live calls."),
    "stop": ("folders:stop", "Suspend a run or an experiment, and end its processes."),
    "ls": ("folders:ls", "List runs."),
    "show": ("show:command", "Show a run, one of its steps, or its files."),
    "tail": ("tail:command", "Follow a run or an experiment as it goes."),
    "gc": ("folders:gc", "Delete the old snapshots of runs, to free disk space."),
    "score": ("score:command", "Score a submission."),
    "rescore": ("rescore:command", "Score a run or an experiment again, with its task as it is."),
    "tasks": ("tasks:command", "List, prepare, create and check tasks."),
    "judge": ("judge:command", "Measure the novelty and creativity of solutions."),
    "calibrate": ("calibrate:command", "Check a judge against known ratings."),
    "compare": ("compare:command", "Compare agents over tasks, models and seeds."),
    "report": ("report:command", "Write the HTML report of a run or an experiment."),
    "view": ("view:command", "Serve the live report of a run or an experiment."),
    "export": ("export:command", "Export runs as JSON Lines, ATIF or MLE-bench submissions."),
    "doctor": ("doctor:command", "Check the sandbox, the interpreter and a model."),
    "demo": ("demo:command", "Run a short comparison on scripted replies, with no key."),
}


class _Commands(click.Group):
    """The group of subcommands. It loads them lazily, and prints iGym's errors as one message."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module, attribute = COMMANDS[cmd_name][0].split(":")
        command: click.Command = getattr(importlib.import_module(f"igym.cli.{module}"), attribute)
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, rest = super().resolve_command(ctx, args)
        _refuse_repeats(command, rest)
        return name, command, rest

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (IGymError, OSError) as error:
            tell(error)
            ctx.exit(2 if isinstance(error, UsageError | ModelSetupError) else 1)
        except KeyboardInterrupt:
            ctx.exit(130)


def _refuse_repeats(command: click.Command | None, args: list[str]) -> None:
    """Raise if an option that takes one value is given twice. Click would keep the last."""
    if command is None:
        return
    ctx = click.Context(command, resilient_parsing=True)  # other mistakes are click's to report
    _, rest, given = command.make_parser(ctx).parse_args(list(args))
    for option, count in Counter(given).items():
        if (
            count > 1
            and isinstance(option, click.Option)
            and not (option.multiple or option.is_flag)
        ):
            raise UsageError(
                f"{'/'.join(option.opts)} takes one value, and was given {count} times."
            )
    if isinstance(command, click.Group) and rest:
        _refuse_repeats(command.get_command(ctx, rest[0]), rest[1:])


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="igym")
def main() -> None:
    """Run LLM agents for hours, resume them after any crash, and judge what they found."""
