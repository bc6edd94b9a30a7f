"""Takes keys, credentials and the user's folders out of text that is to be shared."""

from __future__ import annotations

import dataclasses
import os
import re
import sys
from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, TypeVar

from igym.home import home
from igym.models.secrets import is_secret_name, redact
from igym.runtime.config import RunConfig
from igym.runtime.journal.reader import RunRecord
from igym.runtime.journal.results import RunResult
from igym.tasks.registry import folder_of

T = TypeVar("T")

# Each pattern begins with a literal, which lets the search skip ahead at C speed.
_USER_INFO = re.compile(r"://[^\s/\\\"'<>\0]{1,512}@")
_QUERY = re.compile(r"\?[\w.-]{1,64}=[^\s\\\"'<>\0]+")
_PARAMETER = re.compile(r"([\w.-]{1,64})=[^&]+")
_SIGNED = re.compile("signature|credential|token", re.IGNORECASE)
_PATH_START = r"/(?:(?<![\w./~…-]/)|(?<=file:///)|(?<=\\[nt]/)|(?<=\s-[A-Za-z]/))"
_PATH_END = r"(?![\w@+-]|\.\w)"


class Scrubber:
    """Removes secrets from text, and hides the user's folders, as in `…/train.py`."""

    def __init__(self, folder: Path) -> None:
        self._home = str(Path.home())
        self._roots: frozenset[str] = frozenset()
        source = Path(__file__).parents[2]
        self._add(folder, self._home, Path.cwd(), sys.prefix, sys.base_prefix, source, home())

    def learn(self, run: RunRecord | RunResult) -> None:
        """Also hide the folders that a run has been in, and those that it was given."""
        current = [run.config] if isinstance(run, RunRecord) else []
        for config in (*current, *(session.config for session in run.sessions)):
            self._add(*_folders(config))
        for folder in (session.folder or run.folder for session in run.sessions):
            self._add(folder.parent if folder.parent.name == "runs" else folder)

    def _add(self, *places: str | Path) -> None:
        found = set()
        for path in map(Path, places):
            # `/tmp`, `/root` and `/usr/local` say nothing of anyone, and are common in other text.
            system = path.is_relative_to("/usr") and not path.is_relative_to("/usr/home")
            if path.is_absolute() and len(path.parts) > 2 and not system:
                found.add(str(path))
            if path.parts[1:2] in (("home",), ("Users",)) and len(path.parts) > 3:
                found.add(str(Path(*path.parts[:3])))  # the run may be someone else's
        if not found <= self._roots:
            self._roots |= found

    def __call__(self, text: str) -> str:
        text = without_secrets(text)
        if not self._roots:
            return text
        return _pattern(self._roots).sub(lambda root: "~" if root[0] == self._home else "…", text)

    def many(self, texts: Sequence[str]) -> list[str]:
        """Scrub several texts in one pass."""
        joined = "\0".join(text.replace("\0", "␀") for text in texts)
        return self(joined).split("\0") if texts else []

    def within(self, value: T) -> T:
        """Scrub every text in a nest of lists, tuples and dataclasses."""
        scrub = cache(self)

        def visit(part: Any) -> Any:
            if isinstance(part, list | tuple):
                return type(part)(map(visit, part))
            if dataclasses.is_dataclass(part) and not isinstance(part, type):
                return dataclasses.replace(part, **{k: visit(v) for k, v in vars(part).items()})
            return scrub(part) if isinstance(part, str) else part

        scrubbed: T = visit(value)
        return scrubbed


@lru_cache(maxsize=1)
def _pattern(roots: frozenset[str]) -> re.Pattern[str]:
    known = "|".join(re.escape(root[1:]) for root in sorted(roots, reverse=True))
    return re.compile(f"{_PATH_START}(?:{known}){_PATH_END}")


def _folders(config: RunConfig) -> list[str]:
    task = folder_of(config.task) if config.task else None
    folders = list(filter(None, (task, *config.sandbox.mounts)))
    # Whether a setting is a path, only the disk can tell.
    named = [v for v in config.settings.values() if isinstance(v, str) and os.path.exists(v)]
    for path in filter(None, (config.location.get("file"), config.sandbox.python, *named)):
        folders.append(path if os.path.isdir(path) else os.path.dirname(path))
    return folders


def without_secrets(text: str) -> str:
    """The text without keys, and without the credentials in URLs."""
    text = _USER_INFO.sub("://", redact(text))
    return _QUERY.sub(lambda query: _PARAMETER.sub(_parameter, query[0]), text)


def json_without_secrets(text: str) -> str:
    """`without_secrets`, for text that is JSON."""
    # The letter of an escape would otherwise pass for the start of the word after it.
    return without_secrets(text.replace(r"\n", "\\n\0").replace(r"\t", "\\t\0")).replace("\0", "")


def _parameter(match: re.Match[str]) -> str:
    name = match[1]
    return f"{name}=[key]" if is_secret_name(name) or _SIGNED.search(name) else match[0]
