"""An experiment's spec: the checked arguments of one `compare`, and the plan that they lead to."""

from __future__ import annotations

import asyncio
import dataclasses
import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from igym.errors import UsageError
from igym.experiments.arms import expand_arms, listed
from igym.experiments.cells import Cell, run_folder
from igym.experiments.options import PARALLEL, Options, check_options, seeds_of
from igym.experiments.plan import Plan, PlannedCell, TaskInfo
from igym.experiments.reader import Experiment
from igym.experiments.runner.jobs import Job, version_of
from igym.models import Model
from igym.models.settings import only_heeded
from igym.runtime.agent import AgentLike
from igym.runtime.budget import Budget, LimitOptions
from igym.runtime.layout import RunFolder
from igym.runtime.lifecycle.other_writer import without_outgrown
from igym.runtime.lifecycle.preflight import StrPath
from igym.runtime.tools.resources import cpu_count
from igym.sandbox import SandboxConfig
from igym.sandbox.config import with_absolute_paths
from igym.tasks import Task
from igym.tasks.registry import load_tasks

Tasks = StrPath | Task | Sequence[StrPath | Task]
Agents = AgentLike | Sequence[AgentLike]
Models = str | Model | Sequence[str | Model] | None

MOST_CELLS = 100_000
_ELSEWHERE = "Results under different conditions are never mixed: choose a new folder."


class Spec:
    """The tasks, arms, seeds and options that one call of `compare` asks for.

    Making one checks all that can be checked without the experiment's folder.
    """

    def __init__(self, tasks: Tasks, agents: Agents, models: Models, options: Options) -> None:
        check_options(options)
        self.options = options
        self.seeds = seeds_of(options)
        limits: Any = {name: options.get(name) for name in LimitOptions.__annotations__}
        self._limits: LimitOptions = limits
        Budget().updated(self._limits)
        Budget().updated({"cost_limit": options.get("judge_cost_limit")})
        self.tasks: dict[str, Task] = {}
        for task in load_tasks(listed(tasks)):
            name = task.full_name
            task = task.with_hidden_score() if options.get("hide_scores") else task
            if self.tasks.setdefault(name, task).spec != task.spec:
                raise UsageError(f"Two tasks are called {name}. Rename one of them.")
        if not self.tasks or not listed(agents):
            raise UsageError("An experiment needs a task and an agent: -t TASK -a AGENT.")
        given: list[Any] = listed(models)
        self._models = {model if isinstance(model, str) else model.name: model for model in given}
        if len(self._models) < len(given):
            raise UsageError("Two models have the same name. Give each its own: model.name = ...")
        settings = options.get("settings") or {}, options.get("model_settings") or {}
        self._arms = expand_arms(listed(agents), self._models, *settings)
        url = options.get("base_url")
        if url and not any(isinstance(model, str) for model in given):
            raise UsageError("A base URL needs models that are named as text, such as -m my-model.")
        if objects := [model for model in given if isinstance(model, Model)]:
            others = [Model(m, base_url=url) if isinstance(m, str) else m for m in given]
            self._models |= {model.name: model.beside(others) for model in objects}
        if (count := len(self.tasks) * len(self._arms) * len(self.seeds)) > MOST_CELLS:
            raise UsageError(f"That makes {count:,} runs, and {MOST_CELLS:,} is the most.")
        self._infos = {name: describe_task(name, task, None) for name, task in self.tasks.items()}
        self._begun: set[str] = set()
        """The backbones that have runs, whose settings an earlier release may have accepted."""

    async def read_tasks(self, *, prepare: bool = True) -> None:
        """Prepare the tasks and find their versions. Without `prepare`, skip the unprepared."""
        for name, task in self.tasks.items():
            if prepare or task.prepared:
                self._infos[name] = describe_task(
                    name, task, await asyncio.to_thread(version_of, task)
                )

    def plan(self, before: Experiment) -> tuple[Plan, list[Cell]]:
        """The stored plan with this spec added, and the cells whose empty runs are to go."""
        old, options = before.plan, self.options
        arms = [arm for arm, _, _ in self._arms.values()]
        asked = [
            PlannedCell.of(t, arm, seed) for t in self.tasks for arm in arms for seed in self.seeds
        ]
        kept = {cell.id for cell in before.cells if not _blank(cell)}
        self._begun = {cell.arm.backbone for cell in old.cells if cell.id in kept}
        wanted = {cell.id for cell in asked}
        staying = kept | wanted
        cells = {c.id: dataclasses.replace(c, asked=False) for c in old.cells if c.id in staying}
        tasks = {cell.task: old.tasks[cell.task] for cell in old.cells if cell.id in kept}
        urls = dict(old.base_urls)
        if url := options.get("base_url"):
            urls |= {name: url for name, model in self._models.items() if isinstance(model, str)}
        judge = options.get("judge") or old.judge
        sandbox, budget = options.get("sandbox") or old.sandbox, options.get("disk_budget")
        limits = old.limits.updated(without_outgrown(self._limits, before.outgrown))
        cpus = options.get("cpus")
        needs = [task.run_environment for task in self.tasks.values()]
        gpus = old.gpus if options.get("gpus") is None else options.get("gpus")
        if gpus is None and not kept:
            gpus = max(each.gpus or 0 for each in needs) or None
        if cpus is None:
            cpus = old.cpus
            if cpus is None and not kept:
                cpus = max(each.cpus or 0 for each in needs) or None
            if cpus is None and limits.seconds is not None and not kept:
                cpus = self._equal_share()
        new = Plan(
            {**tasks, **self._infos},
            list((cells | {cell.id: cell for cell in asked}).values()),
            limits,
            with_absolute_paths(SandboxConfig(sandbox) if isinstance(sandbox, str) else sandbox),
            cpus,
            gpus,
            base_urls=urls,
            judge=judge.name if isinstance(judge, Model) else judge,
            disk_budget=old.disk_budget if budget is None else budget,
        )
        if kept and (change := next(_changes(dataclasses.replace(old, tasks=tasks), new), None)):
            raise UsageError(f"{change} {_ELSEWHERE}")
        for key in sorted(new.outdated - old.outdated):
            logging.getLogger("igym").warning(
                "igym: the runs of %s stay in the report. Its new version is another contestant, "
                "which starts from nothing.",
                new.labels[key],
            )
        staying = kept if any(_changes(old, new)) else staying
        return new, [cell for cell in before.cells if cell.id not in staying]

    def _equal_share(self) -> int:
        """The cores of each run. Time is a fair budget only if it buys all runs the same."""
        if self.options.get("ray"):
            return 1
        return max(1, cpu_count() // (self.options.get("parallel") or PARALLEL))

    def parallel(self, plan: Plan) -> int:
        """How many runs go at a time: as asked, unless there are cores for fewer."""
        asked = self.options.get("parallel") or PARALLEL
        if not plan.cpus or self.options.get("ray"):
            return asked
        return max(1, min(asked, cpu_count() // plan.cpus))

    def jobs(self, folder: Path, plan: Plan) -> list[Job]:
        """A job for each cell of the plan that was asked for."""
        conditions = dataclasses.replace(plan, cells=())
        retry = bool(self.options.get("retry_interrupted"))

        def job(cell: PlannedCell) -> Job:
            arm, agent, settings = self._arms[cell.arm.key]
            task, model = self.tasks[cell.task], self._models.get(arm.model or "")
            place = run_folder(folder, cell).path
            sent: Mapping[str, Any] = arm.sent_settings()
            if arm.model and arm.backbone in self._begun:
                url = model.base_url if isinstance(model, Model) else plan.base_urls.get(arm.model)
                sent = only_heeded(arm.model, url, sent)
            return Job(cell, place, agent, settings, task, model, sent, conditions, retry)

        return [job(cell) for cell in plan.cells if cell.asked]


def describe_task(name: str, task: Task, version: str | None) -> TaskInfo:
    scoring = task.metric, task.lower_is_better, task.best_known, task.comparable, task.unit
    return TaskInfo(name, version, *scoring)


def _blank(cell: Cell) -> bool:
    """Whether a cell's run holds nothing worth keeping, as after a mistyped model name."""
    if (result := cell.result) is None:
        return not RunFolder(cell.folder).journal.exists()
    if cell.counted or cell.state == "running" or result.usage.calls or result.episodes:
        return False
    untouched = not result.steps and not RunFolder(cell.folder).sandbox.exists()
    return untouched or result.cause in ("ModelSetupError", "UsageError")


def _changes(old: Plan, new: Plan) -> Iterator[str]:
    """The changes that keep one plan's runs from continuing under another, as sentences."""
    for name, higher, lower in old.limits.lowered_in(new.limits):
        had = "no" if higher is None else f"{higher:g} as their"
        yield f"The runs in this folder had {had} {name}; {lower:g} is lower."
    conditions = [
        {**vars(plan.sandbox), "cpus": plan.cpus, "gpus": plan.gpus} for plan in (old, new)
    ]
    for name, was in conditions[0].items():
        if (now := conditions[1][name]) != was:
            option = "sandbox" if name == "kind" else name
            yield f"The runs in this folder had {option} = {was!r}, not {now!r}."
    for name, was in old.tasks.items():
        now = dataclasses.replace(new.tasks.get(name, was), metric=was.metric, unit=was.unit)
        if dataclasses.replace(now, version=now.version or was.version) != was:
            yield (
                f"The task {name} has changed since the runs in this folder were made. If only "
                "its evaluator has, run `igym rescore` on the folder first."
            )
