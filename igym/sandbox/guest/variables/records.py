"""Group records: each group as a row of the store, and the way back to variables."""

from __future__ import annotations

import importlib
import linecache
import pickle
from typing import Any, NamedTuple

from .object_graph import VariableGroup
from .pickling import ExportingPickler, GroupPickler
from .rebuild import LoadContext
from .scope import ABSENT, SCALARS, VariableScope
from .store import ChunkWriter, VariableStore
from .unpickling import (
    USER_ERRORS,
    GroupUnpickler,
    RelocatingUnpickler,
    SalvagingUnpickler,
    explain,
)

LIMIT = 8 << 30
"""The most bytes that one group is saved with."""


class GroupRecord(NamedTuple):
    """The content of a group's row."""

    chunks: list[str]
    inline: bytes
    """The pickle, if it is too short for chunks."""
    needs: list[str]
    """Definitions that other groups hold."""
    files: list[str]
    """The cells that defined its functions."""
    lost: dict[str, str]
    """Why each name that is not in the pickle could not be saved."""
    partial: tuple[tuple[str, str], ...] = ()
    """Names that come back without some part, each with that part."""
    workspace: str = ""
    """The workspace's path, if the pickle mentions it."""
    has_hooks: bool = True
    """Whether it holds a class whose own code runs when its instances are loaded."""


class GroupRecords:
    """Writes and reads groups."""

    def __init__(self, scope: VariableScope, store: VariableStore) -> None:
        self._scope = scope
        self._store = store
        self._loaded: set[tuple[str, ...]] = set()

    def write(self, names: list[str], group: VariableGroup) -> dict[str, str]:
        """Save the values of `names` together, and return why some could not be."""
        values = {name: self._scope.get(name) for name in names}
        values = {name: value for name, value in values.items() if value is not ABSENT}
        lost: dict[str, str] = {}
        try:
            kept, record = self._dump(values, self._store, group)
        except USER_ERRORS as error:
            lost = self._culprits(values, group, error)
            values = {name: value for name, value in values.items() if name not in lost}
            try:
                kept, record = self._dump(values, self._store, group)
            except USER_ERRORS as error:
                lost.update(dict.fromkeys(values, explain(error)))
                kept, record = self._dump({}, self._store, group)
        for file in record.files:
            self._store.set(("source", file), ((), "".join(linecache.getlines(file))))
        self._store.set(("group", *names), (kept, tuple(record._replace(lost=lost))))
        return lost

    def have_hooks(self) -> bool:
        """Whether reading can run the user's code."""
        return any(record.has_hooks for record in self._all().values())

    def partial(self) -> list[tuple[str, str]]:
        """The saved names that come back without some part, each with that part."""
        return [pair for record in self._all().values() for pair in record.partial]

    def read_modules(self) -> None:
        """Bind those attributes of the workspace's modules that can be loaded already."""
        in_module = self._scope.in_module
        waiting = {n: record for n, record in sorted(self._all().items()) if any(map(in_module, n))}
        while ready := [n for n in waiting if n not in self._loaded and self._load(n, waiting[n])]:
            self._loaded.update(ready)

    def read(self) -> dict[str, str]:
        """Bind every saved name, and return why some could not be."""
        waiting = self._all()
        lost = {name: why for record in waiting.values() for name, why in record.lost.items()}
        self._read_sources({file for record in waiting.values() for file in record.files})
        # Large values come late, since their `__setstate__` and `__hash__` may use any global.
        # Changes to libraries come last, since a variable may hold the function that one replaces.
        waiting = {names: waiting[names] for names in waiting.keys() - self._loaded}
        order = sorted(waiting)
        order.sort(key=lambda n: (any(map(self._scope.in_library, n)), bool(waiting[n].chunks)))
        unread = {name for names in order for name in names}
        while order:
            for names in order:
                if unread.isdisjoint(waiting[names].needs) and self._load(names, waiting[names]):
                    unread.difference_update(names)
                    del waiting[names]
            if len(waiting) == len(order):
                ready = [names for names in order if unread.isdisjoint(waiting[names].needs)]
                for names in ready or order[:1]:
                    lost = {**self._salvage(names, waiting.pop(names)), **lost}
                    unread.difference_update(names)
            order = [names for names in order if names in waiting]
        return lost

    def _all(self) -> dict[tuple[str, ...], GroupRecord]:
        rows = self._store.rows.items()
        return {key[1:]: GroupRecord(*row[1]) for key, row in rows if key[0] == "group"}

    def _dump(
        self, values: dict[str, Any], store: VariableStore | None, group: VariableGroup
    ) -> tuple[list[str], GroupRecord]:
        writer = ChunkWriter(store, LIMIT, self._scope.start)
        pairs = tuple(values.items())  # Unlike a dict, a tuple is built around a failed item.
        needs, files, has_hooks = [], [], False
        partial = [(name, "the order of a set") for name in values if name in group.with_sets]
        if SCALARS.issuperset(map(type, values.values())):
            pickle.dump(pairs, writer, 5)
        else:
            kind = ExportingPickler if group.holds_export else GroupPickler
            pickler = kind(writer, self._scope, values)
            pickler.dump(pairs)
            needs, has_hooks = sorted(pickler.needs), pickler.has_hooks
            files = sorted(file for file in pickler.files if "<cell" in file)
            for part, ids in pickler.partial.items():
                direct = ids.issubset(map(id, values.values()))
                partial += [(n, part) for n, value in pairs if not direct or id(value) in ids]
        workspace = self._scope.start if writer.has_text else ""
        return writer.kept, GroupRecord(
            *writer.finish(), needs, files, {}, tuple(partial), workspace, has_hooks
        )

    def _culprits(
        self, values: dict[str, Any], group: VariableGroup, error: BaseException
    ) -> dict[str, str]:
        """The names that fail on their own, found by halving."""
        if len(values) == 1:
            cause = error.__cause__
            return dict.fromkeys(values, explain(cause if type(cause) is RecursionError else error))
        lost, items = {}, list(values.items())
        for half in dict(items[: len(items) // 2]), dict(items[len(items) // 2 :]):
            try:
                self._dump(half, None, group)
            except USER_ERRORS as error:
                lost.update(self._culprits(half, group, error))
        return lost

    def _open(self, record: GroupRecord) -> tuple[Any, LoadContext]:
        stream = self._store.reader(record.chunks, record.inline)
        return stream, LoadContext(self._scope, self._store)

    def _load(self, names: tuple[str, ...], record: GroupRecord) -> bool:
        try:
            if self._as_imported(names, record):
                return True
            unpickler: GroupUnpickler | RelocatingUnpickler
            if record.workspace in ("", self._scope.start):
                unpickler = GroupUnpickler(*self._open(record))
            else:
                unpickler = RelocatingUnpickler(*self._open(record), record.workspace)
            for name, value in unpickler.load():
                self._scope.bind(name, value)
        except USER_ERRORS:
            return False
        return True

    def _as_imported(self, names: tuple[str, ...], record: GroupRecord) -> bool:
        """Whether these are module attributes that importing has set to the saved values.

        Such values are left alone, because the module may hold them in other places too.
        """
        modules = [name.partition(":")[0] for name in names if ":" in name]
        for module in modules:
            importlib.import_module(module)
        if len(modules) < len(names):
            return False
        self._scope.notice_imports()
        values = {name: self._scope.get(name) for name in names}
        if any(value is ABSENT for value in values.values()):
            return False
        try:
            fresh = self._dump(values, self._store, VariableGroup(""))
        except USER_ERRORS:
            return False
        return fresh[1][:2] == record[:2]

    def _salvage(self, names: tuple[str, ...], record: GroupRecord) -> dict[str, str]:
        lost = dict.fromkeys(names, "")
        try:
            salvager = SalvagingUnpickler(*self._open(record), record.workspace)
            for name, value in salvager.load():
                try:
                    lost[name] = salvager.damage([value]) or ""
                    if not lost[name]:
                        self._scope.bind(name, value)
                        del lost[name]
                except USER_ERRORS as error:
                    lost[name] = explain(error)
        except USER_ERRORS as error:
            return {name: why or explain(error) for name, why in lost.items()}
        return lost

    def _read_sources(self, wanted: set[str]) -> None:
        """Give tracebacks and `inspect` the cells that defined the saved functions."""
        for file, source in self._store.section("source").items():
            if file in wanted:
                entry = (len(source), None, source.splitlines(keepends=True), file)
                linecache.cache.setdefault(file, entry)
            else:
                self._store.set(("source", file), None)
