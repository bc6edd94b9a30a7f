"""Run LLM agents for hours, resume them after any crash, and judge what they found."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from igym import errors, testing
    from igym.creativity import judge
    from igym.errors import IGymError, LimitReached, ToolError
    from igym.experiments import compare, open_experiment
    from igym.images import Image, image
    from igym.models import Message, Model, ToolCall, Usage, assistant, system, user
    from igym.report import write_report
    from igym.runtime.agent import Agent, agent, load_agent
    from igym.runtime.api import fork, replay, resume, run
    from igym.runtime.budget import Budget
    from igym.runtime.config import RunConfig
    from igym.runtime.context import Branch, Context
    from igym.runtime.journal.answer import Attempt
    from igym.runtime.journal.reader import RunRecord, open_run
    from igym.runtime.journal.results import RunResult
    from igym.runtime.journal.running import RunningStep
    from igym.runtime.journal.sessions import SessionEnd, SessionRecord
    from igym.runtime.journal.steps import StepRecord
    from igym.runtime.journal.writer import Event
    from igym.runtime.lifecycle.maintenance import gc, rescore, stop
    from igym.runtime.past import Conversation, PastAttempt
    from igym.runtime.replay.timers import Deadline
    from igym.runtime.reply import Reply
    from igym.runtime.tools.context import ToolContext
    from igym.runtime.tools.definition import Session, Tool, tool
    from igym.runtime.tools.files import Files
    from igym.runtime.tools.program import OutsideProgram
    from igym.runtime.workspace.feedback import Submission
    from igym.sandbox import Outcome, SandboxConfig
    from igym.tasks import Infeasible, Task, TaskView, data_task, load_task, program_task
else:
    # Loaded on first use, so that `igym --help` and short scripts start at once.
    _MODULES = {
        "creativity": "judge",
        "errors": "IGymError LimitReached ToolError",
        "experiments": "compare open_experiment",
        "images": "Image image",
        "models": "Message Model ToolCall Usage assistant system user",
        "report": "write_report",
        "runtime.agent": "Agent agent load_agent",
        "runtime.api": "fork replay resume run",
        "runtime.budget": "Budget",
        "runtime.config": "RunConfig",
        "runtime.context": "Branch Context",
        "runtime.journal.answer": "Attempt",
        "runtime.journal.reader": "RunRecord open_run",
        "runtime.journal.results": "RunResult",
        "runtime.journal.sessions": "SessionEnd SessionRecord",
        "runtime.journal.running": "RunningStep",
        "runtime.journal.steps": "StepRecord",
        "runtime.journal.writer": "Event",
        "runtime.lifecycle.maintenance": "gc rescore stop",
        "runtime.past": "Conversation PastAttempt",
        "runtime.replay.timers": "Deadline",
        "runtime.reply": "Reply",
        "runtime.tools.context": "ToolContext",
        "runtime.tools.definition": "Session Tool tool",
        "runtime.tools.files": "Files",
        "runtime.tools.program": "OutsideProgram",
        "runtime.workspace.feedback": "Submission",
        "sandbox": "Outcome SandboxConfig",
        "tasks": "Infeasible Task TaskView data_task load_task program_task",
    }

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module 'igym' has no attribute {name!r}")
        for module, names in _MODULES.items():
            if name in names.split():
                globals()[name] = getattr(import_module(f"igym.{module}"), name)
                return globals()[name]
        return import_module(f"igym.{name}")

    def __dir__():
        return __all__


__all__ = [
    "Agent", "Attempt", "Branch", "Budget", "Context", "Conversation", "Deadline", "Event", "Files",
    "IGymError", "Image", "Infeasible", "LimitReached", "Message", "Model", "Outcome",
    "OutsideProgram", "PastAttempt", "Reply", "RunConfig", "RunRecord", "RunResult", "RunningStep",
    "SandboxConfig", "Session", "SessionEnd", "SessionRecord", "StepRecord", "Submission", "Task",
    "TaskView", "Tool", "ToolCall", "ToolContext", "ToolError", "Usage", "agent", "assistant",
    "compare", "data_task", "errors", "fork", "gc", "image", "judge", "load_agent", "load_task",
    "open_experiment", "open_run", "program_task", "replay", "rescore", "resume", "run", "stop",
    "system", "testing", "tool", "user", "write_report",
]  # fmt: skip
