"""An experiment's plan: its tasks, arms and cells, and the conditions that all runs share."""

from __future__ import annotations

import dataclasses
import hashlib
import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

from igym.runtime.budget import Budget
from igym.sandbox import SandboxConfig

SAMPLING = (
    *("temperature", "top_p", "top_k", "min_p"),
    *("frequency_penalty", "presence_penalty", "repetition_penalty"),
)
"""The sampling settings. Each is the provider's default in every run, unless the user gives it."""
AGENTS_OWN = "agent"
"""The value of a sampling setting that leaves the choice to each agent."""


@dataclass(frozen=True)
class TaskInfo:
    """What an experiment records of a task."""

    name: str
    version: str | None = None
    metric: str = "score"
    lower_is_better: bool | None = False
    best_known: float | None = None
    comparable: bool = True
    """Whether its scores can be set against `best_known`."""
    unit: str | None = None
    """As `Task.unit`."""


@dataclass(frozen=True)
class Arm:
    """One contestant: an agent with its settings, on a model with its settings."""

    agent: str
    model: str | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    """The agent's settings that differ from its defaults."""
    model_settings: Mapping[str, Any] = field(default_factory=dict)
    """The model settings that the user gave."""
    code: str | None = None
    """A digest of the agent's source. None for one that declares its version."""
    module: str | None = None
    """The name of the agent's file. None for a registered agent."""
    version: int = 1

    @cached_property
    def key(self) -> str:
        """The arm's identity. It is part of stored folders' names, so it must never change."""
        fields = dataclasses.asdict(self)
        if self.version == 1:  # as in format 1, which had no versions
            del fields["version"]
        return short_digest(fields)

    @property
    def backbone(self) -> str:
        """A digest of the model and its settings."""
        return short_digest([self.model, self.model_settings])

    def sent_settings(self) -> dict[str, Any]:
        """The model settings of its runs. None keeps an agent's own value from being sent."""
        settings = {**dict.fromkeys(SAMPLING), **self.model_settings} if self.model else {}
        return {k: v for k, v in settings.items() if not (k in SAMPLING and v == AGENTS_OWN)}


@dataclass(frozen=True)
class PlannedCell:
    """One task, arm and seed: a cell of the experiment's matrix."""

    id: str
    """The name of its run's folder."""
    task: str
    arm: Arm
    seed: int
    asked: bool = True
    """Whether the latest command included it."""

    @classmethod
    def of(cls, task: str, arm: Arm, seed: int) -> Self:
        words = (re.sub(r"[^A-Za-z0-9_]+", "-", name)[:40].strip("-") for name in (task, arm.agent))
        return cls(
            "_".join([*words, short_digest([task, arm.key]), f"seed{seed}"]), task, arm, seed
        )


@dataclass(frozen=True)
class Plan:
    """The cells of an experiment, and the conditions under which all of them run."""

    tasks: Mapping[str, TaskInfo] = field(default_factory=dict)
    cells: Sequence[PlannedCell] = ()
    limits: Budget = field(default_factory=Budget)
    """The limits of each run."""
    sandbox: SandboxConfig = field(default_factory=SandboxConfig)
    cpus: int | None = None
    gpus: int | None = None
    base_urls: Mapping[str, str] = field(default_factory=dict)
    """Each model's server, by the model's name."""
    judge: str | None = None
    disk_budget: int | str | None = None

    def to_record(self) -> dict[str, Any]:
        arms = {cell.arm.key: cell.arm for cell in self.cells}
        fields = dataclasses.asdict(dataclasses.replace(self, cells=()))
        del fields["cells"]
        return {
            **fields,
            "arms": {key: dataclasses.asdict(arm) for key, arm in arms.items()},
            "slots": [[c.id, c.task, c.arm.key, c.seed, c.asked] for c in self.cells],
        }

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        arms = {key: Arm(**fields) for key, fields in record["arms"].items()}
        return cls(
            {name: TaskInfo(**fields) for name, fields in record["tasks"].items()},
            [
                PlannedCell(name, task, arms[arm], *rest)
                for name, task, arm, *rest in record["slots"]
            ],
            Budget(**record["limits"]),
            SandboxConfig(**record["sandbox"]),
            **{name: record[name] for name in ("cpus", "gpus", "base_urls", "judge")},
            disk_budget=record.get("disk_budget"),
        )

    @property
    def arms(self) -> dict[str, Arm]:
        """The arms, by label."""
        return {self.labels[cell.arm.key]: cell.arm for cell in self.cells}

    @cached_property
    def outdated(self) -> set[str]:
        """The keys of the arms whose agent the latest command had in another version."""
        now = {(c.arm.agent, c.arm.module): c.arm.version for c in self.cells if c.asked}
        arms = (cell.arm for cell in self.cells if not cell.asked)
        return {a.key for a in arms if now.get((a.agent, a.module), a.version) != a.version}

    @cached_property
    def labels(self) -> dict[str, str]:
        """Each arm's name in tables, by key: its agent, and whatever sets it apart."""
        arms = list({cell.arm.key: cell.arm for cell in self.cells}.values())
        labels = {arm.key: _label(arm, arms) for arm in arms}
        counts = Counter(labels.values())
        return {
            key: text if counts[text] == 1 else f"{text} #{key}" for key, text in labels.items()
        }


def _label(arm: Arm, arms: Sequence[Arm]) -> str:
    kin = [other for other in arms if other.agent == arm.agent]
    parts = [arm.agent]
    if arm.module and any(other.module != arm.module for other in kin):
        parts = [f"{arm.module}:{arm.agent}"]
    kin = [other for other in kin if other.module == arm.module]
    if any(other.version != arm.version for other in kin):
        parts.append(f"version {arm.version}")
    kin = [other for other in kin if other.version == arm.version]
    if any(other.code != arm.code for other in kin):
        versions = list(dict.fromkeys(other.code for other in kin))
        parts.append(f"v{versions.index(arm.code) + 1}")
    if any(other.model != arm.model for other in arms):
        parts.append(arm.model or "no model")
    parts += _own(arm.settings, [other.settings for other in kin])
    parts += _own(arm.model_settings, [o.model_settings for o in arms if o.model == arm.model])
    return " ".join(parts)


def _own(settings: Mapping[str, Any], others: Sequence[Mapping[str, Any]]) -> list[str]:
    return [
        spell(name, value)
        for name, value in settings.items()
        if any(other.get(name, ...) != value for other in others)
    ]


def spell(name: str, value: Any) -> str:
    """A setting as the command line takes it."""
    return f"{name}={value if isinstance(value, str) else json.dumps(value)}"


def short_digest(value: Any) -> str:
    """A ten-character digest of a JSON value, in which 1 and 1.0 are the same."""
    numbers = json.loads(json.dumps(value), parse_float=_plain_number)
    return hashlib.blake2b(json.dumps(numbers, sort_keys=True).encode(), digest_size=5).hexdigest()


def _plain_number(text: str) -> float:
    number = float(text)
    return int(number) if number.is_integer() else number
