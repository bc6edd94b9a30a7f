"""The graph of objects behind some names: which names share objects, and who else holds them.

The walk counts the references that it finds to each object. If the interpreter counts more, the
object is also held somewhere unseen (a library, a thread), and its group is *exposed*. So a
reference that the walk cannot follow costs time, never a stale value. Objects with one reference,
the bulk of any large structure, are passed over in batches and not remembered.
"""

from __future__ import annotations

import enum
import functools
import gc
import operator
import sys
import weakref
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import compress
from types import BuiltinFunctionType, CodeType, FrameType, FunctionType, ModuleType
from typing import Any

from . import files, tensors
from .bytecode import (
    ANYTHING,
    LIBRARY,
    REFLECTIVE_BUILTINS,
    REFLECTIVE_MODULES,
    WORKSPACE,
    CodeUses,
    descendants,
    nested,
)
from .kinds import ObjectKind, classify, flusher, is_hint, package
from .scope import SCALARS, VariableScope

_BATCH = 1 << 16
_SHORT = 64


class VariableGroup:
    """Names whose values share objects, and are therefore saved together."""

    def __init__(self, name: str) -> None:
        self.names = [name]
        self.uses = CodeUses()
        """What the code held by these values can touch when it runs."""
        self.needs: Counter[str] = Counter()
        """References to the top-level classes and functions, each saved under its own name."""
        self.definitions: dict[str, weakref.ref[Any]] = {}
        self.codes: list[weakref.ref[CodeType]] = []
        self.exposed = False
        self.holds_export = False
        """Whether a list or dict in it belongs to a module, like `sys.path`."""
        self.with_sets: set[str] = set()
        """The names that hold a set, whose order follows from a history that pickle drops."""

    def absorb(self, other: VariableGroup) -> None:
        """Take over the names of `other`."""
        self.names += other.names
        self.uses.update(other.uses)
        self.needs.update(other.needs)
        self.definitions.update(other.definitions)
        self.codes += other.codes
        self.exposed |= other.exposed
        self.holds_export |= other.holds_export
        self.with_sets |= other.with_sets


def find_groups(
    scope: VariableScope,
    values: dict[str, Any],
    cells: Sequence[CodeType],
    needed: Mapping[str, int],
) -> list[VariableGroup]:
    """Sort `values` into groups, and flush the open files that they hold.

    The caller holds the values in `values` alone. `cells` is the code that just ran, and `needed`
    counts the references to each definition from groups outside `values`.
    """
    return _ObjectGraph(scope).run(values, cells, needed)


def _holders(objects: Iterable[Any]) -> list[int]:
    return list(map(sys.getrefcount, objects))


_UNHELD = _holders([object()])[0]


class _ObjectGraph:
    """One walk over the values. Two groups are joined when both meet the same object."""

    def __init__(self, scope: VariableScope) -> None:
        self._scope = scope
        self._kinds: dict[type, ObjectKind] = {}
        self._groups: dict[str, VariableGroup] = {}
        self._objects: dict[int, Any] = {}
        self._finder: dict[object, str] = {}
        self._found: Counter[int] = Counter()
        self._executed: set[int] = set()
        """Code that runs in the namespace, whether from a cell or from `exec`."""
        self._flushers: dict[type, tuple[str, str]] = {}
        self._writers: list[tuple[tuple[str, str], Any]] = []
        self._name = ""
        self._group = VariableGroup("")

    def run(
        self, values: dict[str, Any], cells: Sequence[CodeType], needed: Mapping[str, int]
    ) -> list[VariableGroup]:
        for name in values:
            self._name = name
            self._group = self._groups[name] = VariableGroup(name)
            try:
                self._walk(values[name])
            except Exception:  # An object too odd to inspect could hold, or be held by, anything.
                self._group.exposed = True
                self._group.uses.reads.add(ANYTHING)
        for group in dict.fromkeys(self._groups.values()):
            for name, count in group.needs.items():
                self._found[id(values.get(name))] += count
            for name in group.definitions:
                self._found[id(values[name])] += needed.get(name, 0)
        self._found.update(map(id, values.values()))
        self._found.update(
            id(code)
            for outer in (*cells, *descendants(cells))
            if id(outer) not in self._objects
            for code in nested(outer)
        )
        files.flush(self._writers)
        for holder in (self._kinds, self._flushers, self._writers):
            holder.clear()  # Their references must not be counted.
        for key, holders in zip(self._objects, _holders(self._objects.values())):
            if holders - _UNHELD > self._found[key]:
                self._groups[self._finder[key]].exposed = True
        self._join_cycles()
        return list(dict.fromkeys(self._groups.values()))

    def _walk(self, value: Any) -> None:
        if self._scope.definition(value) == self._name:
            self._group.definitions[self._name] = weakref.ref(value)
        elif type(value) is tuple or (type(value) in (str, bytes) and len(value) > _SHORT):
            self._link(("constant", id(value)))
        stack = [value]
        while stack:
            batch = stack[-_BATCH:]
            del stack[-_BATCH:]
            stack += self._expand(batch)

    def _expand(self, batch: list[Any]) -> list[Any]:
        """What the objects of `batch` hold, leaving out those expanded before."""
        kinds = {cls: self._kind(cls) for cls in set(map(type, batch))}
        if not any(kinds.values()):
            return []
        if not all(kinds.values()):
            batch[:] = compress(batch, map(kinds.__getitem__, map(type, batch)))
        holders: Iterable[int] = map(
            operator.add, _holders(batch), map(weakref.getweakrefcount, batch)
        )
        if ObjectKind.SPECIAL in kinds.values():
            weights = {cls: 2 * (kind is ObjectKind.SPECIAL) for cls, kind in kinds.items()}
            holders = map(operator.add, holders, map(weights.__getitem__, map(type, batch)))
        is_shared = list(map((_UNHELD + 1).__lt__, holders))
        shared = list(compress(batch, is_shared))
        fresh = list(compress(batch, map(operator.not_, is_shared)))
        counts = Counter(map(id, shared))
        held: list[Any] = []
        for key, obj in dict(zip(map(id, shared), shared)).items():
            if kinds[type(obj)] is ObjectKind.SPECIAL:
                held += self._special(obj, counts[key])
            elif not self._is_borrowed(obj) and self._meet(obj, counts[key]):
                fresh.append(obj)
                if weakref.getweakrefcount(obj):  # Dropping it may run a library's finalizer.
                    self._group.uses.reads.add(LIBRARY)
        sets = {cls for cls in kinds if issubclass(cls, (set, frozenset))}
        if sets and any(type(obj) in sets and len(obj) > 1 for obj in batch):
            self._group.with_sets.add(self._name)
        for cls in self._flushers.keys() & kinds.keys():
            self._writers += ((self._flushers[cls], obj) for obj in fresh if type(obj) is cls)
        if max(kinds.values()) >= ObjectKind.ARRAY:
            for obj in fresh:
                if kinds[type(obj)] is ObjectKind.ARRAY:
                    held += _array_parts(obj)
                elif kinds[type(obj)] is ObjectKind.TENSOR:
                    for storage in tensors.storages(obj):
                        self._link(storage)
                    self._group.exposed |= not tensors.is_inert(obj)
                elif kinds[type(obj)] is ObjectKind.OPAQUE:
                    self._group.exposed = True
        return held + gc.get_referents(*fresh) if held else gc.get_referents(*fresh)

    def _kind(self, cls: type) -> ObjectKind:
        kind = self._kinds.get(cls)
        if kind is None:
            kind = self._kinds[cls] = classify(cls)
            if key := flusher(cls):
                self._flushers[cls] = key
        if cls.__name__ != "ndarray" and (kind or package(cls) == "logging"):
            self._calls(cls.__module__)
        return kind

    def _calls(self, module: object) -> None:
        """Note that the group holds something from `module`, whose code it can therefore run."""
        if module not in ("builtins", "__main__", "collections"):
            self._group.uses.reads.add(LIBRARY)
            if module in self._scope.workspace:
                self._group.uses.reads.add(WORKSPACE)
            elif module in REFLECTIVE_MODULES:
                self._group.uses.reads.add(ANYTHING)

    def _is_borrowed(self, obj: Any) -> bool:
        """Whether `obj` is a constant, or belongs to a module."""
        if type(obj) in (tuple, frozenset):
            return _is_constant(obj, 3)
        if obj is self._scope.namespace or obj is sys.modules:
            self._group.uses.reads.add(ANYTHING)
        elif place := self._scope.export(obj):
            self._calls(place[0])
        else:
            return self._scope.importable(obj)
        self._group.holds_export |= type(obj) in (list, dict)
        return True

    def _meet(self, obj: object, count: int) -> bool:
        """Count references to `obj`, and say whether it is new."""
        self._found[id(obj)] += count
        self._objects[id(obj)] = obj
        return self._link(id(obj))

    def _link(self, key: object) -> bool:
        """Join the group that met `key` first, or say that this one is the first."""
        if key not in self._finder:
            self._finder[key] = self._name
            return True
        self._group = self._join(self._group, self._groups[self._finder[key]])
        return False

    def _join(self, one: VariableGroup, other: VariableGroup) -> VariableGroup:
        if one is not other:
            if len(one.names) < len(other.names):
                one, other = other, one
            one.absorb(other)
            self._groups.update(dict.fromkeys(other.names, one))
        return one

    def _special(self, obj: Any, count: int) -> list[Any]:
        """What a SPECIAL object holds. The batch has `count` references to it."""
        cls, namespace = type(obj), self._scope.namespace
        if self._scope.importable(wrapped := obj.__func__ if cls is staticmethod else obj):
            self._calls(wrapped.__module__)
        elif (name := self._scope.definition(obj)) and name != self._name:
            self._group.needs[name] += count
        elif cls in weakref.ProxyTypes or obj is sys.modules.get("__main__"):
            self._group.uses.reads.add(ANYTHING)
        elif cls is ModuleType and self._scope.is_detached(vars(obj)):
            return [vars(obj)] if self._meet(obj, count) else []
        elif issubclass(cls, ModuleType):
            self._calls(obj.__name__)
            if any(name.startswith(f"{obj.__name__}.") for name in self._scope.workspace):
                self._group.uses.reads.add(WORKSPACE)
        elif cls is BuiltinFunctionType and (
            isinstance(obj.__self__, (ModuleType, type(None)))
            or self._scope.importable(obj.__self__)
        ):
            self._calls(obj.__module__)
            if obj.__name__ in REFLECTIVE_BUILTINS:
                self._group.uses.reads.add(ANYTHING)
        elif issubclass(cls, enum.Enum):
            # A member belongs to its class, however many groups mention it.
            if self._scope.definition(cls) not in (None, self._name) or self._scope.importable(cls):
                return self._special(cls, 0)
            if self._link(id(obj)):
                return gc.get_referents(obj)
        elif is_hint(cls):
            parts = (obj.__origin__, *getattr(obj, "__args__", ()))
            special = [part for part in parts if classify(type(part)) is ObjectKind.SPECIAL]
            return [held for part in special for held in self._special(part, 0)]
        elif cls is CodeType:
            mine = "<cell" in obj.co_filename or id(obj) in self._executed
            if mine and self._meet(obj, count):
                self._executed.update(map(id, nested(obj)))
                self._group.uses.scan(obj)
                self._group.codes.append(weakref.ref(obj))
                return nested(obj)
        elif cls is FrameType:
            if obj.f_globals is namespace and self._meet(obj, count):
                return _referents(obj, namespace, obj.f_builtins, obj.f_back)
        elif not self._is_borrowed(obj) and self._meet(obj, count):
            return self._parts(obj)
        return []

    def _parts(self, obj: Any) -> list[Any]:
        if type(obj) is FunctionType:
            if obj.__globals__ is self._scope.namespace:
                self._executed.add(id(obj.__code__))
            elif place := self._scope.export(obj.__globals__):
                self._calls(place[0])
            else:
                return gc.get_referents(obj)
            return _referents(obj, obj.__globals__, getattr(obj, "__builtins__", None))
        if type(obj) is functools._lru_cache_wrapper:  # The cache is not saved.
            return [obj.__wrapped__, vars(obj)]
        if isinstance(obj, weakref.ref):
            target = weakref.ref.__call__(obj)
            if isinstance(target, type):  # Caches are full of these, and classes have their names.
                return gc.get_referents(obj)
            self._found[id(target)] -= 1
            return [target, *gc.get_referents(obj)]
        if package(type(obj)) == "pandas":
            # The labels of an Index would join a frame to its every summary. They cannot change,
            # unless they are a view of a frame's columns.
            base = getattr(vars(obj).get("_data"), "base", None)
            return [base] if getattr(base, "ndim", 0) == 2 else []
        return gc.get_referents(obj)

    def _join_cycles(self) -> None:
        """Join groups that need each other's definitions, since neither could be loaded first."""
        for name in [name for group in set(self._groups.values()) for name in group.definitions]:
            for other in self._needed_by(self._groups[name]):
                if self._groups[name] in self._needed_by(self._groups[other.names[0]]):
                    self._join(self._groups[name], self._groups[other.names[0]])

    def _needed_by(self, group: VariableGroup) -> set[VariableGroup]:
        found: set[VariableGroup] = set()
        stack = [group]
        while stack:
            more = {self._groups[n] for n in stack.pop().needs if n in self._groups} - found
            found |= more
            stack += more
        return found


def _is_constant(obj: Any, depth: int) -> bool:
    if type(obj) not in (tuple, frozenset) or not depth:
        return type(obj) in SCALARS
    return SCALARS.issuperset(map(type, obj)) or all(_is_constant(x, depth - 1) for x in obj)


def _referents(obj: object, *ignored: object) -> list[Any]:
    return [part for part in gc.get_referents(obj) if id(part) not in map(id, ignored)]


def _array_parts(array: Any) -> list[Any]:
    if array.base is not None:
        return [array.base]
    if not array.dtype.hasobject:
        return []
    plain = sys.modules["numpy"].asarray(array)
    fields = [plain[name] for name in plain.dtype.names or ()] or [plain]
    return [item for field in fields if field.dtype.kind == "O" for item in field.ravel("K")]
