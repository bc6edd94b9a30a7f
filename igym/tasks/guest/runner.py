"""Calls an evaluator in Python. It runs once for each submission, so it imports little."""

from __future__ import annotations

import json
import os
import sys
from importlib.machinery import ModuleSpec, SourceFileLoader

from igym.errors import UsageError
from igym.tasks.guest.verdict import Infeasible, Measured, jsonable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

TIMES = {"seconds": "IGYM_SECONDS", "cpu_seconds": "IGYM_CPU_SECONDS"}


def finished(result: Any) -> Any:
    """What a function gave, also if it is async."""
    if not hasattr(result, "__await__"):
        return result
    import asyncio

    return asyncio.run(result)


def load(script: str) -> Any:
    sys.path[0], (name, ending) = os.path.dirname(script), os.path.splitext(script)
    if ending != ".py":
        raise UsageError(f"{script} is not a Python file. Give it the ending .py.")
    name = os.path.basename(name)
    module = sys.modules[name] = type(sys)(name)
    module.__loader__ = loader = SourceFileLoader(name, script)
    module.__file__, module.__spec__ = script, ModuleSpec(name, loader, origin=script)
    loader.exec_module(module)
    return module


def call_script(module: Any, function: str, submission: str) -> Any:
    """Calls the script's `validate`, if it has one, and then `evaluate` if that is asked for.

    For `validate`, the result says whether there was one.
    """
    from pathlib import Path

    script = module.__file__
    if hasattr(module, "validate"):
        verdict = finished(module.validate(Path(submission)))
        if isinstance(verdict, str):
            raise Infeasible(verdict)
        if isinstance(verdict, (tuple, list, dict)):
            raise UsageError(f"validate in {script} must return nothing, or raise Infeasible.")
        if verdict is not None and not verdict:
            raise Infeasible("The task's validator refused the submission.")
    if function == "validate":
        return hasattr(module, "validate")
    if not hasattr(module, "evaluate"):
        raise UsageError(f"{script} must define evaluate(submission), which returns the score.")
    result = finished(module.evaluate(Path(submission), **times_for(module.evaluate)))
    return {**result.details, "score": result.score} if isinstance(result, Measured) else result


def times_for(function: Any) -> dict[str, float]:
    """The measured times of a submitted program that `function` has parameters for."""
    if TIMES["seconds"] not in os.environ:
        return {}
    import inspect

    wanted = list(inspect.signature(function).parameters)[1:]
    return {name: float(os.environ[TIMES[name]]) for name in wanted if name in TIMES}


def call_openevolve(script: str, settings: Any, submission: str, reply_file: str) -> Any:
    from igym.tasks.guest import openevolve

    # An installed OpenEvolve would take a second or more to import, for each candidate.
    sys.modules["openevolve.evaluation_result"] = openevolve
    module = load(script)
    if not hasattr(module, "evaluate"):
        name = os.path.basename(module.__file__)
        raise UsageError(f"{name} must define evaluate(path), which returns the metrics.")
    if os.path.isdir(submission):  # Its modules come before their originals beside the evaluator.
        is_beside = os.path.basename(submission) == os.path.basename(os.path.dirname(script))
        sys.path.insert(0, submission if is_beside else os.path.dirname(submission))
    os.mkdir(f"{reply_file}.loaded")  # From here on, a crash is the program's.
    return openevolve.verdict(module, lambda function: finished(function(submission)), **settings)


def main(script: str, function: str, submission: str, reply_file: str) -> None:
    """`function` is "evaluate", "validate", or the settings of an OpenEvolve evaluator in JSON."""
    reply: dict[str, Any]
    try:
        if function.startswith("{"):
            value = call_openevolve(script, json.loads(function), submission, reply_file)
        else:
            value = call_script(load(script), function, submission)
        reply = {"value": value}
    except Infeasible as error:
        from igym.tasks.guest.wording import wording

        reply = {"infeasible": error.reason, "wording": wording(error), "details": error.details}
    except UsageError as error:
        reply = {"misuse": str(error)}
    with open(reply_file, "w") as file:
        file.write(json.dumps(jsonable(reply, strict=False)))
    os._exit(0)  # A thread that the evaluator left running must not hold up its verdict.
