"""An agent's source files, and the copy of them that a run keeps for its readers."""

from __future__ import annotations

import ast
import inspect
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from igym import syntax
from igym.atomic import atomic_write
from igym.models.secrets import is_secret_name, redact
from igym.runtime.agent import Agent
from igym.runtime.layout import RunFolder
from igym.sandbox.guest.isolation.grants import is_credential

_MOST_BYTES = 1 << 20
"""A larger file is no source."""
_LITERAL = re.compile(
    r"""(?<![\w-])([\w-]+)["']?\]?(?: *: *str)? *[:=,] *[bfr]?["']([^"'\n]{8,})["']"""
)
_VARIABLE = re.compile(r"""\b([A-Z][A-Z\d_]*)=([\w+/][\w+/=.-]{7,})(?=[\s"';]|$)""")
_USER_INFO = re.compile(r"""(?<=://)[^\s/"'{]+@""")


def neighbours(
    trees: Sequence[ast.AST], folder: Path, seen: set[Path]
) -> Iterator[tuple[Path, ast.Module]]:
    """The files in `folder` that this code imports, and those that they import, but for `seen`."""
    for node in syntax.imports(trees):
        package = getattr(node, "module", None) or ""
        for name in (package, *(f"{package}.{alias.name}" for alias in node.names)):
            stem = folder.joinpath(*name.split("."))
            for path in (stem.with_suffix(".py"), stem / "__init__.py") if name else ():
                if path not in seen and path.is_file():
                    seen.add(path)
                    module = syntax.parse(path.read_bytes())
                    yield path, module
                    yield from neighbours([module], path.parent, seen)


def keep_source(folder: RunFolder, agent: Agent[..., Any]) -> None:
    """Copy the agent's source to `source/1/`, or, if it has changed, to the next number.

    An installed agent with a version is not copied: the run records its release.
    """
    if "name" in agent.location and agent.version:
        return
    with suppress(OSError, TypeError):  # there may be no source, and the run does not depend on it
        files = {name: _without_secrets(text) for name, text in _sources(agent).items()}
        kept = [int(path.name) for path in folder.source.glob("*") if path.name.isdecimal()]
        last = folder.source / str(max(kept, default=0))
        if not all((last / n).is_file() and (last / n).read_bytes() == files[n] for n in files):
            for name, content in files.items():
                with atomic_write(last.with_name(str(int(last.name) + 1)) / name) as file:
                    file.write(content)


def _sources(agent: Agent[..., Any]) -> dict[Path, bytes]:
    """The agent's files, by their paths from the folder of the first."""
    function = inspect.unwrap(agent.function)
    paths = list(agent.sources) or [Path(agent.location.get("file", ""))]
    if not paths[0].is_file():  # it was defined in a notebook
        return {Path("agent.py"): inspect.getsource(function).encode()}
    depth = agent.location.get("module", "").count(".") + (paths[0].name == "__init__.py")
    root = paths[0].parents[min(depth, len(paths[0].parents) - 1)]
    found = set(paths)
    for path in (path for path in paths if path.suffix == ".py"):
        with suppress(SyntaxError, ValueError):
            module = syntax.parse(path.read_bytes())
            for base in {path.parent, root}:
                found.update([each for each, _ in neighbours([module], base, found)])
    return {
        path.relative_to(root): path.read_bytes()
        for path in found
        if path.is_relative_to(root) and ".." not in path.parts
        if path.stat().st_size <= _MOST_BYTES and not _is_private(path)
    }


def _is_private(path: Path) -> bool:
    return is_credential(str(path)) or is_secret_name(path.stem) or "credential" in path.stem


def _without_secrets(source: bytes) -> bytes:
    """The source without keys, and without the text that is assigned to names like a key's."""

    def hide(match: re.Match[str]) -> str:
        name, value = match.groups()
        secret = is_secret_name(name) or name.upper().endswith(("_KEY", "_TOKEN"))
        return match[0].replace(value, "[key]") if secret else match[0]

    text = _USER_INFO.sub("", redact(source.decode(errors="surrogateescape")))
    return _VARIABLE.sub(hide, _LITERAL.sub(hide, text)).encode(errors="surrogateescape")
