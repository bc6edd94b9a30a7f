"""Reading submissions as people save them, and refusing what is not a plain file."""

from __future__ import annotations

import json
import math
import os
import re
import stat
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from igym.errors import UsageError
from igym.tasks.guest.verdict import Infeasible

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MB = 1 << 20
MAX_FILES = 20_000
ARCHIVES = (".zip", ".whl", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")

_STRAY_BYTE = re.compile("[\udc80-\udcff]")


def short(value: object) -> str:
    """A value from a submission, quoted and cut to fit in a reason."""
    text = repr(value)
    return text if len(text) <= 60 else f"{text[:57]}..."


@contextmanager
def task_data() -> Iterator[None]:
    """Wraps the reading of a task's own files, whose faults are not the submission's."""
    try:
        yield
    except Infeasible as error:
        raise UsageError(f"The task's data cannot be used: {error.reason}") from None


def check_plain(path: Path, max_bytes: int) -> None:
    """Refuses anything but plain files and folders, of at most `max_bytes` in all."""
    total, count, pending = 0, 0, [path]
    while pending:
        item = pending.pop()
        name = item.relative_to(path.parent)
        try:
            status = item.lstat()
            if stat.S_ISDIR(status.st_mode):
                for child in item.iterdir():
                    pending.append(child)
                    if (count := count + 1) > MAX_FILES:
                        raise Infeasible(f"{path.name} holds more than {MAX_FILES:,} files.")
                continue
        except FileNotFoundError:
            raise Infeasible(f"{name} does not exist.") from None
        except OSError as error:
            raise Infeasible(f"{name} cannot be read: {error.strerror}.") from None
        if stat.S_ISLNK(status.st_mode):
            raise Infeasible(f"{name} is a symbolic link. Submit the file itself.")
        if not stat.S_ISREG(status.st_mode):
            raise Infeasible(f"{name} is a pipe, socket or device. Submit a plain file.")
        if (total := total + status.st_size) > max_bytes:
            raise Infeasible(f"{path.name} is larger than the limit of {max_bytes / MB:g} MB.")


def read_bytes(path: Path, max_bytes: int | None = None) -> bytes:
    """A plain file's content. A `.gz` file is unpacked, up to `max_bytes` (by default 256 MB)."""
    try:
        # Non-blocking, so that a pipe cannot hang the reader.
        with open(path, "rb", opener=lambda p, flags: os.open(p, flags | os.O_NONBLOCK)) as file:
            if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                raise Infeasible(f"{path.name} is not a plain file.")
            if path.suffix.lower() != ".gz":
                return file.read()
            import gzip

            limit = max_bytes or 256 * MB
            content = gzip.GzipFile(fileobj=file).read(limit + 1)
    except FileNotFoundError:
        raise Infeasible(f"{path.name} does not exist.") from None
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise Infeasible(f"{path.name} cannot be read: {cause}.") from None
    if len(content) > limit:
        raise Infeasible(f"{path.name} unpacks to more than the limit of {limit / MB:g} MB.")
    return content


def read_archive(archive: Path, limit: int) -> Iterator[tuple[str, bytes]]:
    """The name and content of each file of up to `limit` bytes in a zip or tar archive."""
    import tarfile
    import zipfile

    try:
        if zipfile.is_zipfile(archive):
            with zipfile.ZipFile(archive) as zipped:
                for info in zipped.infolist():
                    if info.file_size <= limit:
                        yield info.filename, zipped.read(info)
            return
        with tarfile.open(archive) as tar:
            for member in tar:
                if member.isfile() and member.size <= limit and (file := tar.extractfile(member)):
                    yield member.name, file.read()
    except (tarfile.TarError, zipfile.BadZipFile, RuntimeError, EOFError) as error:
        raise Infeasible(str(error)) from None


def tail(path: Path, size: int) -> str:
    """The end of a file that sandboxed code wrote; nothing if it is not a plain file."""
    if path.is_symlink() or not path.is_file():
        return ""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - size))
        return file.read().decode(errors="replace")


def read_text(path: Path, max_bytes: int | None = None, *, strict: bool = True) -> str:
    """A UTF-8 file's text, without its byte order mark. Line ends are left as they are.

    Unless `strict`, other bytes stay as surrogates: pass what is used through `is_garbled`.
    """
    text = read_bytes(path, max_bytes).decode("utf-8-sig", errors="surrogateescape")
    if "\0" in text or (strict and is_garbled(text)):
        raise not_utf8(path.name)
    return text


def is_garbled(text: str) -> bool:
    return not text.isascii() and _STRAY_BYTE.search(text) is not None


def not_utf8(where: str) -> Infeasible:
    return Infeasible(f"{where} is not UTF-8 text. Save the file in UTF-8.")


def read_json(path: Path, max_bytes: int | None = None) -> Any:
    """A JSON file's value. It may hold NaN: pass numbers through `finite`."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        members = dict(pairs)
        if len(members) < len(pairs):
            key = next(key for key, _ in pairs if members.pop(key, pairs) is pairs)
            raise Infeasible(f"{path.name} has the key {short(key)} twice in one object.")
        return members

    content = read_bytes(path, max_bytes)
    if not content.strip():
        raise Infeasible(f"{path.name} is empty.")
    try:
        return json.loads(content, object_pairs_hook=unique)
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, column {error.colno}"
        raise Infeasible(f"{path.name} is not valid JSON: {error.msg} ({where}).") from None
    except UnicodeDecodeError:
        raise not_utf8(path.name) from None
    except (ValueError, RecursionError):
        raise Infeasible(f"{path.name} has a number too long or nesting too deep.") from None


def read_list(path: Path, key: str, max_bytes: int | None = None) -> list[Any]:
    """The list under `key`, in any letter case, in a JSON object; or a file's bare list."""
    value = read_json(path, max_bytes)
    if isinstance(value, dict):
        found = [member for name, member in value.items() if name.strip().lower() == key]
        value = found[0] if len(found) == 1 else value
    # pandas saves a column as an object whose keys are its row numbers.
    if isinstance(value, dict) and value and all(str(i) in value for i in range(len(value))):
        value = [value[str(i)] for i in range(len(value))]
    if not isinstance(value, list):
        raise Infeasible(f'{path.name} must hold one JSON object with a list: {{"{key}": [...]}}.')
    return value


def members(value: object, keys: Sequence[str], where: str, what: str) -> list[Any]:
    """What the JSON object `value` holds under each of `keys`. It may have no other."""
    if not isinstance(value, dict):
        raise Infeasible(f"{where} must be a JSON object with one entry for each {what}.")
    known = set(keys)
    # pandas writes null for the cells that a table does not fill.
    if unknown := [key for key in value if key not in known and value[key] is not None]:
        raise Infeasible(f"{where}: {what} {short(unknown[0])} is not in the task.")
    if missing := [key for key in keys if key not in value]:
        raise Infeasible(
            f"{where} has no entry for {what} {short(missing[0])} "
            f"({len(missing):,} of {len(keys):,} are missing)."
        )
    return [value[key] for key in keys]


def read_members(path: Path, keys: Sequence[str], what: str) -> list[Any]:
    """`members` of a JSON file, which may be large. Very long whole numbers become floats."""
    import orjson

    # orjson takes under half the time, but names no fault and drops a repeated key unseen.
    # With a key goes its colon, so counting those shows that none was dropped.
    content = read_bytes(path)
    with suppress(orjson.JSONDecodeError, orjson.JSONEncodeError):
        value = orjson.loads(content)
        if isinstance(value, dict) and not (b"\\" in content and b"\\u003" in content):
            colons = sum(orjson.dumps(item).count(b":") + 1 for item in value.items())
            if colons == content.count(b":"):
                return members(value, keys, path.name, what)
    return members(read_json(path), keys, path.name, what)


def is_strings(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)


def finite(value: object, what: str) -> float:
    """A JSON value as a finite float. `what` names it in the reason."""
    if isinstance(value, bool) or not isinstance(value, (int, float)):
        raise Infeasible(f"{what} must be a number, not {short(value)}.")
    try:
        if math.isfinite(value):
            return float(value)
    except OverflowError:
        pass
    raise Infeasible(f"{what} must be finite, not {short(value)}.")


def walk(root: Path) -> Iterator[Path]:
    """`root` if it is no folder, else all files and links under it, in a fixed order."""
    if not root.is_dir():
        yield root
        return
    for entry in sorted(os.scandir(root), key=lambda entry: entry.name):
        if entry.is_dir(follow_symlinks=False):
            yield from walk(Path(entry.path))
        else:
            yield Path(entry.path)


def digest(roots: Iterable[Path]) -> str:
    """A short digest of names and contents, cheap on any amount of data.

    A file over 64 MB counts by its size and samples, and after 256 MB of a root, by size alone.
    """
    import hashlib

    total = hashlib.sha256()
    for root in roots:
        budget = 256 * MB
        for path in walk(root):
            if path.name.startswith(".") or path.suffix == ".pyc" or not path.is_file():
                continue
            size = path.stat().st_size
            total.update(os.fsencode(f"{path.relative_to(root)}\0{size}\0"))
            if budget <= 0:
                continue
            budget -= max(min(size, 64 * MB), MB // 16)
            with path.open("rb") as file:
                for offset in range(0, size, MB if size <= 64 * MB else size // 16):
                    file.seek(offset)
                    total.update(file.read(min(size, MB)))
    return total.hexdigest()[:12]
