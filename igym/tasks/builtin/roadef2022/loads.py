"""Loaded trucks, and the files that describe them."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from igym.tasks.builtin.optimisation.formats import integer_columns
from igym.tasks.builtin.optimisation.rectangles import Box
from igym.tasks.builtin.optimisation.violations import Violations
from igym.tasks.builtin.roadef2022.problem import Cargo, LoadingProblem
from igym.tasks.guest.files import short
from igym.tasks.guest.table import read_table, write_table

STACKS, ITEMS = "output_stacks.csv", "output_items.csv"
PLACE = ("X origin", "Y origin", "Z origin", "X extremity", "Y extremity", "Z extremity")

ONCE = 1, "each copy is loaded once"
TRUCK = 1, "the truck may carry the item"
WINDOW = 1, "the truck arrives in the item's time window"


class Space(NamedTuple):
    """The cuboid that a stack or an item takes up in a truck."""

    floor: Box
    bottom: int
    top: int


@dataclass
class Stack:
    """Items piled on one another in a truck."""

    id: str
    space: Space
    layers: list[tuple[Cargo, Space]] = field(default_factory=list)
    """From the bottom up."""

    @property
    def floor(self) -> Box:
        return self.space.floor

    @property
    def items(self) -> list[Cargo]:
        return [item for item, _ in self.layers]

    @property
    def weight(self) -> float:
        return math.fsum(item.weight for item, _ in self.layers)


Loads = dict[str, list[Stack]]
"""The stacks of each truck that is used, by its name."""


def heights(items: Sequence[Cargo]) -> Iterator[tuple[int, int]]:
    """The bottom and top of each item when they are stacked in this order."""
    top = 0
    for level, item in enumerate(items):
        bottom, top = top, top + item.height - (item.nesting if level else 0)
        yield bottom, top


def _rows(path: Path, names: Sequence[str], limit: int) -> Iterator[tuple[list[str], Space]]:
    table = read_table(path, [*names, *PLACE], max_bytes=limit)
    places = zip(*integer_columns(table, PLACE), strict=True)
    for *ids, (x0, y0, z0, x1, y1, z1) in zip(*map(table.ids, names), places, strict=True):
        yield ids, Space(Box(x0, y0, x1, y1), z0, z1)


def read_loads(problem: LoadingProblem, folder: Path, max_bytes: int) -> Loads:
    """The loads in a submission's two files. Raises `Infeasible` unless rule 1 holds."""
    found = Violations()
    stacks: dict[tuple[str, str], Stack] = {}
    for (name, stack_id), space in _rows(folder / STACKS, ["Id truck", "Id stack"], max_bytes):
        if (name, stack_id) in stacks:
            found.add(ONCE, f"{STACKS} lists stack {short(stack_id)} of {short(name)} twice")
        stacks[name, stack_id] = Stack(stack_id, space)

    counts: Counter[str] = Counter()
    columns = ["Item ident", "Id truck", "Id stack"]
    for (item_id, name, stack_id), space in _rows(folder / ITEMS, columns, max_bytes):
        counts[item_id] += 1
        item, stack = problem.items.get(item_id), stacks.get((name, stack_id))
        if item is None:
            found.add(ONCE, f"item {short(item_id)} does not exist")
        elif stack is None:
            place = f"stack {short(stack_id)} of truck {short(name)}"
            found.add(ONCE, f"item {item_id} is in {place}, which {STACKS} does not list")
        else:
            stack.layers.append((item, space))
            _check_truck(problem, name, item, found)
    for item in problem.items.values():
        if counts[item.id] != item.copies:
            found.add(ONCE, f"item {item.id} is loaded {counts[item.id]} times, not {item.copies}")

    loads: Loads = {}
    for (name, _), stack in stacks.items():
        if not stack.layers:
            found.add(ONCE, f"stack {short(stack.id)} of truck {short(name)} is empty")
        stack.layers.sort(key=lambda layer: (layer[1].bottom, layer[1].top))
        loads.setdefault(name, []).append(stack)
    found.raise_if_any()
    return loads


def _check_truck(problem: LoadingProblem, name: str, item: Cargo, found: Violations) -> None:
    if (truck := problem.truck(name)) is None:
        found.add(TRUCK, f"{short(name)} is neither a planned truck P<n> nor a copy Q<n>_<k>")
    elif item.route not in truck.routes:
        found.add(TRUCK, f"{name} has no row for the supplier, plant and product of {item.id}")
    elif not item.earliest <= truck.arrival <= item.latest:
        window = f"{item.earliest:%Y%m%d%H%M} to {item.latest:%Y%m%d%H%M}"
        found.add(
            WINDOW, f"{name} arrives at {truck.arrival:%Y%m%d%H%M}, {item.id} is due {window}"
        )


def write_loads(folder: Path, loads: Loads) -> None:
    def place(space: Space) -> tuple[int, ...]:
        return *space.floor[:2], space.bottom, *space.floor[2:], space.top

    stacks, items = [], []
    for name, load in loads.items():
        for number, stack in enumerate(load, 1):
            stacks.append((name, stack.id, f"S{number}", *place(stack.space)))
            for level, (item, space) in enumerate(stack.layers, 1):
                items.append((item.id, name, stack.id, f"S{number}_{level}", *place(space)))
    folder.mkdir()
    ids = ("Id truck", "Id stack")
    write_table(folder / STACKS, (*ids, "Stack code", *PLACE), stacks, ";")
    write_table(folder / ITEMS, ("Item ident", *ids, "Item code", *PLACE), items, ";")
