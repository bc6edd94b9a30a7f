"""The TOML file that describes an outside agent."""

from __future__ import annotations

import dataclasses
import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from igym.errors import UsageError
from igym.spelling import did_you_mean

_PLAIN = str | int | float
_KINDS: dict[str, tuple[Any, Any, str]] = {
    "mounts": (list, str, "a list of paths"),
    "env": (dict, _PLAIN, "a table of texts and numbers"),
    "settings": (dict, _PLAIN, "a table of texts, numbers and booleans"),
    "needs_model": (bool, None, "true or false"),
    "needs_task": (bool, None, "true or false"),
}
"""For each key that is not a text: its type, the type of its items, and both in words."""
_NAMED_FILE = re.compile(r"""\$\{?IGYM_AGENT\}?"?/([^\s"';&|)]+)""")


@dataclass(frozen=True)
class AgentFile:
    """The file's keys, which docs/outside-agents.md explains."""

    path: Path
    name: str
    run: str
    resume: str | None = None
    program: str | None = None
    install: str | None = None
    version: str | None = None
    needs_model: bool = False
    needs_task: bool = False
    mounts: Sequence[str] = ()
    env: Mapping[str, Any] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read and check a file. Raises `UsageError` for whatever is wrong with it."""
        try:
            given = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        except OSError as error:
            raise UsageError(f"Cannot read the agent {path}: {error.strerror}.") from None
        except ValueError as error:
            raise UsageError(f"{path} is not valid TOML in UTF-8: {error}.") from None
        keys = [each.name for each in dataclasses.fields(cls)][1:]
        for key, value in given.items():
            if key not in keys:
                raise UsageError(
                    f"{path} has the unknown key {key!r}.{did_you_mean(key, keys)} "
                    f"An agent's keys are: {', '.join(keys)}."
                )
            _check(path, key, value)
        if "run" not in given:
            raise UsageError(f'{path} needs the command that starts the agent: run = "...".')
        return cls(path, **{"name": path.stem, **given})

    @property
    def shown(self) -> list[Path]:
        """The file's folder and its mounts."""
        folder = self.path.parent
        return [folder, *((folder / Path(each).expanduser()).resolve() for each in self.mounts)]

    @property
    def sources(self) -> list[Path]:
        """This file, and those beside it that its commands name."""
        names = _NAMED_FILE.findall(f"{self.run} {self.resume or ''}")
        named = (self.path.parent / name for name in dict.fromkeys(names))
        return [self.path, *filter(Path.is_file, named)]


def _check(path: Path, key: str, value: Any) -> None:
    kind, item, words = _KINDS.get(key, (str, None, "a text that is not empty"))
    right = isinstance(value, kind) and (kind is not str or value.strip())
    if right and item:
        right = all(isinstance(each, item) for each in (value.values() if kind is dict else value))
    if not right:
        raise UsageError(f"In {path}, {key} must be {words}, not {value!r}.")
    for name in value if kind is dict else ():
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise UsageError(f"In {path}, {name!r} in {key} needs a name of letters, digits and _.")
