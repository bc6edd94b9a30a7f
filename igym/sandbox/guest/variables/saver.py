"""Saves the variables after each cell, and loads them in a new interpreter."""

from __future__ import annotations

import gc
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from types import CodeType
from typing import Any

from .bytecode import LIBRARY
from .files import read_only
from .modules import SavedSources
from .process import ProcessState
from .records import GroupRecords
from .scope import VariableScope
from .settings import without_warnings
from .store import VariableStore
from .tracker import ChangeTracker, Reach
from .unpickling import USER_ERRORS, explain

_DEPTH = 10_000
_RESTARTED = "The interpreter was restarted"
_ANEW = "its own variables, since it counts as a library and was imported again"
_LIBRARIES = (
    "Threads and child processes have ended. Common options were restored, but other state inside"
    " libraries, such as callbacks and pyplot's current figure, is back at its defaults."
)


class VariableSaver:
    """Makes `folder` hold the state of the interpreter whose cells run in `namespace`.

    Create it before the first cell, in the starting directory. Both methods return sentences for
    the model, and neither raises because of a user's object.
    """

    def __init__(self, namespace: dict[str, Any], folder: str) -> None:
        self._scope = VariableScope(namespace)
        self._store = VariableStore(folder)
        self._records = GroupRecords(self._scope, self._store)
        self._tracker = ChangeTracker(self._scope)
        self._process = ProcessState(self._scope)
        self._reported: dict[str, str] = {}
        self._unsure = True
        """Whether the groups may not match the namespace, as after an interrupted save."""

    def save(self, cells: Sequence[CodeType]) -> list[str]:
        """Save the state after `cells` ran, naming each variable that cannot be saved once."""
        try:
            lost = self._update(cells)
            self._store.commit()
        except USER_ERRORS as error:
            return [f"The variables could not be saved after this cell: {explain(error)}."]
        return _sentences(lost.items(), "cannot be saved and would be lost in a restart:")

    def load(self) -> list[str]:
        """Bring back the saved state, and say what did not come back."""
        try:
            latest = self._store.read()
        except USER_ERRORS as error:
            return [f"{_RESTARTED} and all its variables were lost: {explain(error)}."]
        if latest and not self._store.rows:
            return []
        parts = self._store.section("process")
        lost = self._restore(parts)
        partial = self._records.partial()
        # 0.1.0 saved no modules, and its groups mention their definitions in another way.
        self._update((), loaded="modules" in parts)
        partial = [pair for pair in partial if pair[0] not in lost]
        partial += ((top, _ANEW) for top in self._scope.workspace_libraries())
        notes = [f"{_RESTARTED} and its variables, functions, classes and imports were restored."]
        if not latest:
            notes.append("They are from an earlier cell, because the latest could not be saved.")
        if self._process.imports:
            notes.append(_LIBRARIES)
        notes += _sentences(lost.items(), "could not be restored:")
        if any(map(self._scope.in_module, lost)):
            notes.append(
                "`importlib.reload` runs a module's file again, and so remakes its values."
            )
        return notes + _sentences(partial, "came back without")

    def _restore(self, parts: dict[str, Any]) -> dict[str, str]:
        """Restore the process and bind the variables. Return why some could not be."""
        start, sources = self._scope.start, self._store.section("module")
        assigned, unsaved = parts.get("libraries", ((), ()))
        self._scope.assigned.update(assigned)
        lost = dict.fromkeys(unsaved, "it is part of a library, and has its default again")
        # The guard slows the process for good, so installed libraries alone do not get it.
        guarded = parts.get("foreign") or self._records.have_hooks()
        with read_only(start, but=self._store.folder) if guarded else nullcontext():
            self._process.restore(parts)
            if sources:  # A large package may import small modules, which must be filled first.
                with SavedSources(start, dict.fromkeys(sources)), _undisturbed():
                    self._records.read_modules()
            with SavedSources(start, sources):
                self._process.import_libraries(parts, list(sources), lost)
                with _undisturbed():
                    lost.update(self._records.read())
        self._process.restore_randomness(parts, lost)
        return lost

    def _update(self, cells: Sequence[CodeType], *, loaded: bool = False) -> dict[str, str]:
        """Save again what is in reach, and return the names that newly cannot be saved."""
        with _undisturbed():
            reach, lost = self._update_groups(cells, loaded)
        if LIBRARY in reach.uses.reads:
            self._update_process(reach)
        return lost

    def _update_groups(
        self, cells: Sequence[CodeType], loaded: bool
    ) -> tuple[Reach, dict[str, str]]:
        unsure, self._unsure = self._unsure, True
        reach = self._tracker.reach(cells, everything=unsure)
        groups = self._tracker.regroup(reach, cells)
        if unsure:
            outdated = {key for key in self._store.rows if key[0] == "group"}
        else:
            outdated = {("group", *sorted(group.names)) for group in reach.groups}
        lost: dict[str, str] = {}
        for group in groups:
            names = sorted(group.names)
            key = ("group", *names)
            if not (loaded and key in outdated):
                lost.update(self._records.write(names, group))
            outdated.discard(key)
        for key in outdated:
            self._store.set(key, None)
        self._unsure = False
        news = {name: why for name, why in lost.items() if self._reported.get(name) != why}
        for name in reach.names:
            self._reported.pop(name, None)
        self._reported.update(lost)
        return reach, news

    def _update_process(self, reach: Reach) -> None:
        self._process.notice_imports(reach.uses.imports)
        libraries = (
            sorted(self._scope.assigned),
            sorted(self._scope.unsaved - self._scope.assigned),
        )
        for module, source in self._scope.new_sources():
            self._store.set(("module", module), source and ((), source))
        for part, state in (*self._process.describe(), ("libraries", libraries)):
            self._store.set(("process", part), ((), state))


@contextmanager
def _undisturbed() -> Iterator[None]:
    """No collection shifts reference counts, and pickle recurses deep but never off the stack."""
    collecting, limit = gc.isenabled(), sys.getrecursionlimit()
    gc.disable()
    sys.setrecursionlimit(_DEPTH)
    try:
        with without_warnings():
            yield
    finally:
        sys.setrecursionlimit(limit)
        if collecting:
            gc.enable()


def _sentences(reasons: Iterable[tuple[str, str]], fate: str) -> list[str]:
    by_reason: dict[str, list[str]] = {}
    for name, reason in sorted(reasons):
        by_reason.setdefault(reason, []).append(f"`{name.replace(':', '.')}`")
    return [f"{', '.join(names)} {fate} {reason}." for reason, names in by_reason.items()]
