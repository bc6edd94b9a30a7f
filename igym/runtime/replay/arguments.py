"""The arguments of a step or a tool call, in the form in which replay compares them."""

from __future__ import annotations

import contextlib
import copyreg
import functools
import hashlib
import sys
from collections.abc import Mapping
from pathlib import PurePath
from types import FunctionType, ModuleType
from typing import Any

import orjson

from igym.errors import UsageError
from igym.runtime.journal.values import pack, pack_request


class Arguments:
    """Arguments as they were when the call was made.

    The `owner` of a method counts as one if it is a value, such as a path or a table. Any other may
    be a client, or have state that only the skipped calls would have changed.
    """

    def __init__(self, values: object, owner: object = None) -> None:
        self.packed, whole = pack_request(values)
        """JSON, in which an object that has none is only its type's name."""
        self.digest: str | None = None
        """Of their full value, where `packed` leaves something out."""
        self.refusal: UsageError | None = None
        """Why they cannot be compared."""
        if not whole:
            try:
                self.digest = _digest(values, ())
            except UsageError as refusal:
                self.digest, self.refusal = "refused", refusal
        if owner is not None and (
            isinstance(owner, str | bytes | PurePath) or hasattr(type(owner), "__array__")
        ):
            with contextlib.suppress(UsageError):
                self.digest = _digest([self.digest, owner], ())


def _digest(root: object, open_sets: tuple[int, ...]) -> str:
    """A hash that is the same in every process, which a pickle's bytes are not."""
    hashed = hashlib.blake2b(digest_size=8)
    seen: dict[int, tuple[int, object]] = {}  # it holds each object, so that no id is used again
    queue = [root]
    while queue:
        value = queue.pop()
        content: Any
        if value is None or type(value) in (bool, int, float, complex, str):
            content = orjson.dumps(pack(value))
        elif type(value) in (bytes, bytearray):
            content = value
        elif id(value) in seen:
            content = b"@%d" % seen[id(value)][0]
        else:
            if type(value) is not tuple:  # whether equal tuples are one object is up to Python
                seen[id(value)] = len(seen), value
            try:
                parts = _parts(value, open_sets)
            except UsageError:
                raise
            except Exception as error:
                raise UsageError(
                    f"A {type(value).__name__} cannot be an argument of a step or a tool, because "
                    f"replay could not tell whether it has changed ({error}). Pass plain data. "
                    "Let the function take a client or a connection from its enclosing scope."
                ) from None
            content = b"%d" % len(parts)
            queue += parts
        hashed.update(f"{type(value).__name__} {len(content)} ".encode())
        hashed.update(content)
    return hashed.hexdigest()


def _parts(value: Any, open_sets: tuple[int, ...]) -> list[Any]:
    """What an object consists of: for most, what pickle would save."""
    kind = type(value)
    if kind in (list, tuple):
        return list(value)
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, set | frozenset):
        if id(value) in open_sets:
            raise ValueError("its members lead back to it")
        return sorted(_digest(member, (*open_sets, id(value))) for member in value)
    if isinstance(value, type | FunctionType | ModuleType):  # code may be edited before a resume
        return [value.__name__]
    if hasattr(kind, "__array__") and (numpy := sys.modules.get("numpy")):
        # The pickles of tables and tensors depend on their layout in memory.
        array = numpy.asarray(value)
        items = array.tolist() if array.dtype.hasobject else array.tobytes()
        labels = (
            getattr(value, name, None) for name in ("axes", "name", "mask") if hasattr(kind, name)
        )
        return [items, array.shape, str(array.dtype), *(x for x in labels if not callable(x))]
    reducer = copyreg.dispatch_table.get(kind)
    reduced = reducer(value) if reducer else value.__reduce_ex__(4)
    if isinstance(reduced, str):
        return [reduced]
    _, arguments, state, items, pairs = (*reduced, None, None, None)[:5]
    if type(state) is dict:  # a step's body may have filled a cache, and replay skips the body
        cached = functools.cached_property
        state = {
            k: v for k, v in state.items() if type(getattr(kind, str(k), None)) is not cached
        } or None
    return [arguments, state, list(items or ()), list(pairs or ())]
