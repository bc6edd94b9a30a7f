"""Recognises a command that only runs a Python script, which a warm interpreter can stand in for.

That interpreter has imported just what the script imports before it does anything else. So a
script that first sets a thread count, say, still imports numpy itself.
"""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

_PRELOADABLE = {
    *("__future__", "abc", "bisect", "collections", "collections.abc", "contextlib", "copy", "csv"),
    *("dataclasses", "datetime", "decimal", "fractions", "functools", "heapq", "importlib"),
    *("importlib.machinery", "importlib.util", "io", "itertools", "json", "math", "numpy"),
    *("operator", "os", "pathlib", "pickle", "random", "re", "runpy", "shutil", "signal"),
    *("statistics", "string", "subprocess", "sys", "tempfile", "time", "traceback", "typing"),
    "warnings",
}
"""They are imported outside the jail, and must keep no state that a new process would not share."""
_COMMAND = re.compile(r"(python3?(?: -u)?) (\w+\.py)", re.ASCII)
_OPENING = re.compile(
    r'\s+|#.*|try:|"""[^\\]*?"""|import (?P<modules>[\w., ]+)'
    r"|from (?P<module>[\w.]+) import (?:\([\w,\s]*\)|[\w,* ]+)"
)


def opening_imports(path: str | os.PathLike[str]) -> tuple[list[str], str]:
    """The preloadable modules that a script imports before all else, and the text after them."""
    text = ""
    with suppress(OSError), open(path, "rb", 0, opener=_open_plain) as file:
        text = (file.read(1 << 18) or b"").decode(errors="replace")
    found, end = list[str](), 0
    while match := _OPENING.match(text, end):
        named = match["modules"] or match["module"] or ""
        modules = re.findall(r"(?:^|,) *([\w.]+)", named)
        if not _PRELOADABLE.issuperset(modules):
            break
        found, end = found + modules, match.end()
    return found, text[end:]


def _open_plain(path: str, flags: int) -> int:
    """Sandboxed code may have put a link or a pipe there."""
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK)


def script_of(command: str, cwd: str, preload: Sequence[str]) -> dict[str, Any] | None:
    """What an executor needs to know of a command that is `python NAME.py` and no more."""
    if not (match := _COMMAND.fullmatch(command)):
        return None
    imports, _ = opening_imports(os.path.join(cwd, match[2]))
    return {"python": match[1], "name": match[2], "imports": sorted({*imports, *preload})}
