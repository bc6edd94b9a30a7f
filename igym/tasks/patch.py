"""The difference between two versions of a program, for `git apply` or `patch -p1`."""

import difflib
import io
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from igym.tasks.guest.files import walk
from igym.tasks.start import CACHES

_ESCAPES = {ord("\\"): "\\\\", ord('"'): '\\"', **{code: f"\\{code:03o}" for code in range(32)}}
_COMPILED = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"!<arch>\n")
"""How programs, objects and libraries begin. They may be older than their source."""


class _File(NamedTuple):
    content: bytes = b""
    mode: bytes | None = None
    """As git writes it, or None if there is no such file."""


def patch(before: Path, after: Path) -> bytes:
    """A diff of all but compiled files. Its paths start inside a folder, or beside a file."""
    old, new = _files(before), _files(after)
    changes = []
    for name in sorted(old.keys() | new.keys()):
        was, now = old.get(name, _File()), new.get(name, _File())
        if was != now and not any(file.content.startswith(_COMPILED) for file in (was, now)):
            changes.append((_quoted(f"a/{name}"), _quoted(f"b/{name}"), was, now))
    # Headers come last, or `patch` would take the next file's hunks for theirs.
    return b"".join(line for part in (_diff, _header) for each in changes for line in part(*each))


def _files(root: Path) -> dict[str, _File]:
    base = root if root.is_dir() else root.parent
    return {
        str(name): _File(file.read_bytes(), b"100755" if file.stat().st_mode & 0o100 else b"100644")
        for file in walk(root)
        if CACHES.isdisjoint((name := file.relative_to(base)).parts)
    }


def _diff(a: bytes, b: bytes, old: _File, new: _File) -> Iterator[bytes]:
    if old.content != new.content:
        yield b"--- %s\t\n" % (a if old.mode else b"/dev/null")
        yield b"+++ %s\t\n" % (b if new.mode else b"/dev/null")
        for line in _hunks(old.content, new.content):
            yield line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n"


def _header(a: bytes, b: bytes, old: _File, new: _File) -> Iterator[bytes]:
    """Git's header, only for a mode or an empty file: its paths count from a repository's top."""
    if not (old.content or new.content or (old.mode and new.mode)):
        change = b"deleted" if old.mode else b"new"
        yield b"diff --git %s %s\n%s file mode %s\n\n" % (a, b, change, old.mode or new.mode)
    elif new.mode not in (None, was := old.mode or b"100644"):
        yield b"diff --git %s %s\nold mode %s\nnew mode %s\n" % (a, b, was, new.mode)


def _hunks(old: bytes, new: bytes) -> list[bytes]:
    was, now = io.BytesIO(old).readlines(), io.BytesIO(new).readlines()
    if b"\0" not in old + new:
        return [*difflib.diff_bytes(difflib.unified_diff, was, now)][2:]
    # Binary data is replaced whole, since matching its lines can take quadratic time.
    span = b"@@ -%d,%d +%d,%d @@\n" % (bool(was), len(was), bool(now), len(now))
    return [span, *(b"-" + line for line in was), *(b"+" + line for line in now)]


def _quoted(path: str) -> bytes:
    escaped = path.translate(_ESCAPES)
    return os.fsencode(path if escaped == path else f'"{escaped}"')
