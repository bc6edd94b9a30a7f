"""What a run was asked to do. It is stored in the journal, and holds no secret."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from igym.runtime.budget import Budget, parse_size
from igym.sandbox import SandboxConfig


@dataclass(frozen=True)
class RunConfig:
    """A run's agent, task, model, limits and sandbox."""

    agent: str
    """The agent's name, for display."""
    location: Mapping[str, str]
    """How to find the agent again."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    directory: str | None = None
    """The working directory in which the settings were given."""
    agent_version: int = 1
    task: str | None = None
    """What `load_task` takes."""
    task_view: Mapping[str, Any] | None = None
    """The task as the agent first saw it, so that rewording a task does not strand a run."""
    task_version: str | None = None
    best_known: float | None = None
    model: str | None = None
    scripted: bool = False
    base_url: str | None = None
    key_variable: str | None = None
    """The name of the variable that holds the key, if it is not the provider's."""
    model_settings: Mapping[str, Any] = field(default_factory=dict)
    seed: int = 0
    limits: Budget = field(default_factory=Budget)
    sandbox: SandboxConfig = field(default_factory=SandboxConfig)
    cpus: int | None = None
    gpus: int | None = None
    disk_budget: int | None = None
    """Bytes for snapshots, images and workspace folders. `None` leaves it to the free space."""

    def with_disk_budget(self, size: int | str | None) -> Self:
        """This configuration, with another disk budget if one is given."""
        return self if size is None else dataclasses.replace(self, disk_budget=parse_size(size))

    def to_record(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        sandbox: dict[str, Any] = {
            name: tuple(value) if isinstance(value, list) else value
            for name, value in record["sandbox"].items()
        }
        parts = {"limits": Budget(**record["limits"]), "sandbox": SandboxConfig(**sandbox)}
        return cls(**{**record, **parts})
