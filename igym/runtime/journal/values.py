"""Values and exceptions as JSON, so that a replayed step gives back what the live one did.

Plain JSON stands for itself. Anything else is an object tagged with `$`. A class is stored by
name and found again among the classes already loaded: reading a journal imports nothing, and
builds only pydantic models, dataclasses, named tuples, enums and exceptions.
"""

from __future__ import annotations

import base64
import contextlib
import dataclasses
import datetime
import decimal
import enum
import inspect
import math
import sys
import uuid
from collections import Counter, deque
from collections.abc import Callable, Mapping
from pathlib import Path, PurePath
from typing import Any

import orjson

from igym.errors import IGymError, UsageError
from igym.images import Image
from igym.models import Message
from igym.runtime.journal.records import PackedError
from igym.runtime.reply import Reply

_COLLECTIONS: dict[str, type] = {
    kind.__name__: kind for kind in (tuple, set, frozenset, deque, Counter)
}
# tag: (type, to text, from text). A subclass stands before its base.
_SCALARS: dict[str, tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "int": (int, hex, lambda text: int(text, 16)),
    "float": (float, lambda number: repr(float(number)), float),
    "complex": (complex, lambda number: repr(complex(number)), complex),
    "str": (
        str,
        lambda text: text.encode("unicode_escape").decode(),
        lambda text: text.encode().decode("unicode_escape"),
    ),
    "bytes": (bytes, lambda data: base64.b64encode(data).decode(), base64.b64decode),
    "path": (PurePath, lambda path: pack(str(path)), lambda text: Path(unpack(text))),
    "datetime": (datetime.datetime, str, datetime.datetime.fromisoformat),
    "date": (datetime.date, str, datetime.date.fromisoformat),
    "timedelta": (
        datetime.timedelta,
        lambda span: [span.days, span.seconds, span.microseconds],
        lambda parts: datetime.timedelta(*parts),
    ),
    "decimal": (decimal.Decimal, str, decimal.Decimal),
    "uuid": (uuid.UUID, str, uuid.UUID),
}


_DEEPEST = 60
_PREVIEW = 4096


Keep = Callable[[Image], None] | None


def pack(value: Any, *, loosely: bool = False, keep: Keep = None) -> Any:
    """JSON for `value`. With `loosely`, as `pack_request` makes it.

    It only names an image, which is given to `keep`.
    """
    return pack_request(value)[0] if loosely else _pack(value, None, 0, set(), keep)


def pack_request(value: Any) -> tuple[Any, bool]:
    """JSON for what is compared but never rebuilt, and whether it holds the whole value.

    An unsupported object becomes its type's name, as do instances nested more than two deep (a
    node's whole tree), and classes lose their module, which depends on how a script started.
    """
    omitted: list[object] = []
    return _pack(value, omitted, 0, set(), None), not omitted


def preview(packed: Any) -> Any:
    """A packed request, or if it is long, its start. The fingerprint covers all of it."""
    data = orjson.dumps(packed)
    return packed if len(data) <= _PREVIEW else data[:_PREVIEW].decode(errors="ignore") + "..."


def _pack(
    value: Any, omitted: list[object] | None, depth: int, around: set[int], keep: Keep
) -> Any:
    kind = type(value)
    if value is None or kind is bool:
        return value
    if (
        (kind is str and (value.isascii() or _encodes(value)))
        or (kind is int and -(2**63) <= value < 2**63)
        or (kind is float and math.isfinite(value))
    ):
        return value
    if depth > _DEEPEST or id(value) in around:
        if omitted is not None:
            omitted.append(value)
            return f"<{kind.__name__}>"
        raise UsageError(
            f"A {kind.__name__} that holds itself, or lies over {_DEEPEST} levels deep, cannot be "
            "recorded. Return flat data, such as a node without its parent and children."
        )
    around.add(id(value))
    try:
        if kind is list:
            return [_pack(item, omitted, depth + 1, around, keep) for item in value]
        return _pack_compound(value, omitted, depth + 1, around, keep)
    finally:
        around.discard(id(value))


def _pack_compound(
    value: Any, omitted: list[object] | None, depth: int, around: set[int], keep: Keep
) -> Any:
    kind, loosely = type(value), omitted is not None

    def inner(item: Any) -> Any:
        return _pack(item, omitted, depth, around, keep)

    def instance(content: Any) -> dict[str, Any]:
        module = {} if loosely else {"module": kind.__module__}
        packed = _pack(content, omitted, depth + loosely * _DEEPEST // 3, around, keep)
        return {"$": "instance", "class": kind.__qualname__, **module, "v": packed}

    if isinstance(value, enum.Enum):
        return instance(value.value)
    if _COLLECTIONS.get(kind.__name__) is kind:
        items = inner(dict(value) if kind is Counter else list(value))
        if isinstance(value, set | frozenset):
            items.sort(key=orjson.dumps)  # the same in every process, whatever its hash seed
        return {"$": kind.__name__, "v": items}
    if isinstance(value, Mapping):
        if "$" not in value and all(type(key) is str and _encodes(key) for key in value):
            return {key: inner(item) for key, item in value.items()}
        return {"$": "dict", "v": [[inner(key), inner(item)] for key, item in value.items()]}
    if kind.__module__ == "numpy" and hasattr(value, "dtype"):
        content = [value.tolist(), value.dtype.str, list(value.shape)]
        return {"$": "numpy", "v": inner(content)}
    if isinstance(value, Image):
        if keep:
            keep(value)
        return {"$": "image", "v": value.to_record()}
    if isinstance(value, Message):
        inner(value.images)
        output = {"output": inner(value.output)} if isinstance(value, Reply) and not loosely else {}
        return {"$": "message", "v": value.to_record(), **output}
    for tag, (base, to_text, _) in _SCALARS.items():
        if isinstance(value, base):
            return {"$": tag, "v": to_text(value)}
    if dataclasses.is_dataclass(kind):
        # One that was recorded before its class gained a field must still match its record.
        own = getattr(value, "__dict__", None)
        fields = (f for f in dataclasses.fields(value) if not own or not f.init or f.name in own)
        return instance({f.name: getattr(value, f.name) for f in fields})
    if hasattr(kind, "model_construct"):
        return instance(dict(value))
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return instance(list(value))
    if omitted is not None:
        omitted.append(value)
        return f"<{kind.__name__}>"
    if inspect.iscoroutine(value):
        value.close()
        raise UsageError(f"{value.__qualname__}() was called without `await`.")
    raise UsageError(
        f"A {kind.__name__} cannot be recorded. Return plain data, a dataclass or a pydantic "
        "model, and keep anything else in a file."
    )


def unpack(data: Any, *, classes: bool = True, images: Path | None = None) -> Any:
    """The value that `pack` stored. Without `classes`, an instance is its plain content.

    `images` is the folder in which its images were kept.
    """
    if isinstance(data, list):
        return [unpack(item, classes=classes, images=images) for item in data]
    if not isinstance(data, dict):
        return data
    if (tag := data.get("$")) is None:
        return {key: unpack(item, classes=classes, images=images) for key, item in data.items()}
    if tag == "image":
        return Image.from_record(data["v"], images)
    if tag == "message":
        message = Message.from_record(data["v"], images)
        if "output" not in data:
            return message
        return Reply.of(message, unpack(data["output"], classes=classes, images=images))
    if tag in _SCALARS:
        return _SCALARS[tag][2](data["v"])
    content = unpack(data["v"], classes=classes, images=images)
    if tag == "instance":
        return _build(data, content) if classes else content
    if tag == "numpy":
        import numpy

        return numpy.array(content[0], content[1]).reshape(content[2])[()]
    return dict(content) if tag == "dict" else _COLLECTIONS[tag](content)


def pack_error(error: BaseException) -> PackedError:
    """JSON for an exception: its class, message, arguments and plain attributes."""
    attributes = {}
    names = ("errno", "strerror", "filename") if isinstance(error, OSError) else ()
    for name in (*vars(error), *names):
        with contextlib.suppress(UsageError):
            attributes[name] = pack(getattr(error, name))
    packed: PackedError = {
        "class": type(error).__qualname__,
        "module": type(error).__module__,
        "text": pack(str(error)),
        "attributes": attributes,
    }
    if isinstance(error, BaseExceptionGroup):
        return {**packed, "args": [error.message], "group": list(map(pack_error, error.exceptions))}
    with contextlib.suppress(UsageError):
        packed["args"] = pack(list(error.args))
    return packed


def unpack_error(data: PackedError, original: Exception | None = None) -> Exception:
    """An exception that is caught, and prints, as the recorded one did."""
    text = unpack(data["text"])
    args = unpack(data["args"]) if "args" in data else [text]
    if "group" in data:
        return ExceptionGroup(args[0], list(map(unpack_error, data["group"])))
    kind: Any = original and type(original)
    kind = kind or _find_class(data, lambda found: issubclass(found, Exception)) or IGymError
    with contextlib.suppress(Exception):
        error = _bare_error(kind, args, data)
        if str(error) == text and kind.__qualname__ == data["class"]:
            return error
    members = {"__str__": lambda _: text, "__qualname__": data["class"], "_igym_stand_in": True}
    name = data["class"].rpartition(".")[2]
    try:
        return _bare_error(type(name, (kind,), members), args, data)
    except TypeError:  # a class written in C may be final, or demand its own arguments
        base = next(base for base in kind.__mro__ if base.__module__ == "builtins")
        return _bare_error(type(name, (base,), members), args, data)


def _bare_error(kind: Any, args: list[Any], data: PackedError) -> Exception:
    """Built without `__init__`, whose parameters need not match `args`."""
    of_pydantic = getattr(kind, "from_exception_data", None)
    error: Exception = of_pydantic("", []) if of_pydantic else kind.__new__(kind)
    error.args = tuple(args)
    for name, value in data["attributes"].items():
        if value is not None or not hasattr(error, name):  # OSError prints a filename of None
            setattr(error, name, unpack(value))
    return error


def _build(data: Mapping[str, Any], content: Any) -> Any:
    kind = _find_class(data, _is_data_class)
    if kind is None:
        raise UsageError(
            f"The record holds a {data['module']}.{data['class']}, and no such class is loaded. "
            "Import it at the top of the agent's file."
        )
    if issubclass(kind, enum.Enum):
        return kind(content)
    if issubclass(kind, tuple):
        return kind(*content)
    if hasattr(kind, "model_construct"):
        return kind.model_construct(**content)
    value = object.__new__(kind)
    for name, item in content.items():
        object.__setattr__(value, name, item)
    return value


def _is_data_class(kind: type) -> bool:
    return (
        dataclasses.is_dataclass(kind)
        or issubclass(kind, enum.Enum)
        or hasattr(kind, "model_construct")
        or (issubclass(kind, tuple) and hasattr(kind, "_fields"))
    )


def _find_class(data: Mapping[str, Any], fits: Callable[[type], bool]) -> Any:
    name, module = data["class"], data["module"]
    named = getattr(sys.modules.get(module), "__dict__", {}).get(name)
    if isinstance(named, type) and fits(named):
        return named
    # It was defined inside a function, has moved, or is in a script that has another name now.
    found: list[type] = []
    seen: set[int] = set()
    queue: list[type] = [object]
    while queue:
        children: list[type] = type.__subclasses__(queue.pop())
        kinds = [kind for kind in children if id(kind) not in seen]
        seen.update(map(id, kinds))
        queue += kinds
        found += [
            kind
            for kind in kinds
            if kind.__qualname__ == name and fits(kind) and "_igym_stand_in" not in vars(kind)
        ]

    def nearness(kind: type) -> tuple[bool, bool]:
        return kind.__module__ == module, kind.__module__.split(".")[0] == module.split(".")[0]

    return max(reversed(found), key=nearness, default=None)


def _encodes(text: str) -> bool:
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True
