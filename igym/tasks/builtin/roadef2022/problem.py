"""Truck-loading instances: items, planned trucks and the coefficients of cost."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from igym.tasks.guest.table import CsvTable, read_table


class TruckRoute(NamedTuple):
    """A product's way from supplier to plant. A truck takes an item only on a listed route."""

    supplier: str
    supplier_dock: str
    plant: str
    plant_dock: str
    product: str


class Terms(NamedTuple):
    """How a truck carries the items of one route."""

    order: tuple[int, int, int]
    """The loading order of the supplier, its dock and the plant's dock."""
    max_above: float


@dataclass(frozen=True)
class Cargo:
    """An item to ship, in one or more copies."""

    id: str
    route: TruckRoute
    copies: int
    length: int
    width: int
    height: int
    nesting: int
    weight: float
    stackability: str
    max_stacked: int
    orientation: str
    earliest: datetime
    latest: datetime
    inventory_cost: float

    @property
    def footprints(self) -> list[tuple[int, int]]:
        """Its allowed sizes along X and Y."""
        ways = {"widthwise": (self.width, self.length), "lengthwise": (self.length, self.width)}
        return [ways[self.orientation]] if self.orientation in ways else list(ways.values())


@dataclass(frozen=True)
class Truck:
    """A planned truck, with the routes that it serves."""

    id: str
    arrival: datetime
    length: int
    width: int
    height: int
    max_weight: float
    max_density: float
    mixes_docks: int
    cost: float
    axles: Mapping[str, float]
    """The constants of rule 11, under the challenge's names."""
    routes: dict[TruckRoute, Terms] = field(default_factory=dict)

    def axle_loads(self, weight: float, moment: float) -> tuple[float, float]:
        """The loads on the middle and rear axle. `moment` is the sum of weight times X."""
        c = self.axles
        hitch = (weight * (c["EJeh"] + c["EJhr"]) - moment + c["EM"] * c["EJcr"]) / c["EJhr"]
        return (c["CM"] * c["CJfc"] + hitch * c["CJfh"]) / c["CJfm"], weight + c["EM"] - hitch


@dataclass(frozen=True)
class LoadingProblem:
    """An instance: the items, the planned trucks and the weights of the costs."""

    items: dict[str, Cargo]
    trucks: dict[str, Truck]
    inventory_coefficient: float
    transport_coefficient: float
    extra_coefficient: float

    def truck(self, name: str) -> Truck | None:
        """The planned truck that `name` is, or is an extra copy of."""
        extra = re.fullmatch(r"Q(\w{1,40})_[1-9][0-9]{0,8}", name)
        return self.trucks.get(f"P{extra[1]}" if extra else name)


def _times(table: CsvTable, column: str) -> list[datetime]:
    return [datetime.fromisoformat(f"{cell[:8]}T{cell[8:]}") for cell in table.text(column)]


_Columns = Mapping[str, tuple[str, Callable[[CsvTable, str], Sequence[Any]]]]
"""For each field, its column and how to read it."""

_ROUTE = ("Supplier code", "Supplier dock", "Plant code", "Plant dock", "Product code")
_ORDERS = ("Supplier loading order", "Supplier dock loading order", "Plant dock loading order")
_AXLES = ("EMmm", "EMmr", "CM", "CJfm", "CJfc", "CJfh", "EM", "EJhr", "EJcr", "EJeh")
_SIZES: _Columns = {name: (name.title(), CsvTable.ints) for name in ("length", "width", "height")}
_ITEM: _Columns = {
    **_SIZES,
    "id": ("Item ident", CsvTable.text),
    "copies": ("Number of items", CsvTable.ints),
    "nesting": ("Nesting height", CsvTable.ints),
    "weight": ("Weight", CsvTable.floats),
    "stackability": ("Stackability code", CsvTable.text),
    "max_stacked": ("Max stackability", CsvTable.ints),
    "orientation": ("Forced orientation", CsvTable.text),
    "earliest": ("Earliest arrival time", _times),
    "latest": ("Latest arrival time", _times),
    "inventory_cost": ("Inventory cost", CsvTable.floats),
}
_TRUCK: _Columns = {
    **_SIZES,
    "id": ("Id truck", CsvTable.text),
    "arrival": ("Arrival time", _times),
    "max_weight": ("Max weight", CsvTable.floats),
    "max_density": ("Max density", CsvTable.floats),
    "mixes_docks": ("Stack with multiple docks", CsvTable.ints),
    "cost": ("Cost", CsvTable.floats),
    "max_above": ("Max weight on the bottom item in stacks", CsvTable.floats),
    **{name: (name, CsvTable.ints) for name in _ORDERS},
    **{name: (name, CsvTable.floats) for name in _AXLES},
}
_COEFFICIENTS = (
    "Coefficient inventory cost",
    "Coefficient transportation cost",
    "Coefficient cost extra truck",
)


def _rows(path: Path, fields: _Columns) -> Iterator[tuple[TruckRoute, dict[str, Any]]]:
    table = read_table(path, [*_ROUTE, *(column for column, _ in fields.values())])
    routes = map(TruckRoute, *map(table.text, _ROUTE))
    columns = (read(table, column) for column, read in fields.values())
    for route, *cells in zip(routes, *columns, strict=True):
        yield route, dict(zip(fields, cells, strict=True))


def read_problem(folder: Path) -> LoadingProblem:
    listed = _rows(folder / "input_items.csv", _ITEM)
    items = {row["id"]: Cargo(route=route, **row) for route, row in listed}
    trucks: dict[str, Truck] = {}
    for route, row in _rows(folder / "input_trucks.csv", _TRUCK):
        terms = Terms(tuple(map(row.pop, _ORDERS)), row.pop("max_above"))
        axles = {name: row.pop(name) for name in _AXLES}
        trucks.setdefault(row["id"], Truck(axles=axles, **row)).routes[route] = terms
    table = read_table(folder / "input_parameters.csv", _COEFFICIENTS)
    return LoadingProblem(items, trucks, *(table.floats(column)[0] for column in _COEFFICIENTS))
