"""The rules of stacks and trucks, and the cost. Rule 1 is checked as the files are read."""

import math
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Sequence

from igym.tasks.builtin.optimisation.rectangles import find_overlap
from igym.tasks.builtin.optimisation.violations import Violations
from igym.tasks.builtin.roadef2022.loads import Loads, Stack, heights
from igym.tasks.builtin.roadef2022.problem import LoadingProblem, Truck
from igym.tasks.guest.files import short
from igym.tasks.guest.verdict import Measured

TOLERANCE = 1e-6
"""In kg: enough for rounding in sums of weights."""

ALIKE = 2, "the items of a stack are alike"
FOOTPRINT = 3, "a stack has its items' footprint, in an allowed orientation"
HEIGHTS = 4, "items rest on each other"
CRUSHED = 5, "the weight on the bottom item"
COUNT = 6, "max stackability"
DENSITY = 6, "max density"
INSIDE = 7, "stacks lie inside the truck"
OVERLAP = 7, "stacks do not overlap"
SUPPORT = 8, "a stack rests against one in front of it"
ORDER = 9, "loading order"
WEIGHT = 10, "the truck's max weight"
AXLES = 11, "axle loads"


def measure(problem: LoadingProblem, loads: Loads) -> Measured:
    """The cost. Raises `Infeasible` unless rules 2 to 11 hold."""
    found = Violations()
    fares, holding = [], []
    for name, stacks in loads.items():
        truck = problem.truck(name)
        assert truck is not None
        for stack in stacks:
            check_stack(name, truck, stack, found)
            for item in stack.items:
                days = (item.latest.date() - truck.arrival.date()).days
                holding.append(item.inventory_cost * days)
        check_load(name, truck, stacks, found)
        fares.append(truck.cost * (1 if name == truck.id else 1 + problem.extra_coefficient))
    found.raise_if_any()
    transport, inventory = math.fsum(fares), math.fsum(holding)
    return Measured(
        problem.transport_coefficient * transport + problem.inventory_coefficient * inventory,
        {"trucks": len(loads), "transport_cost": transport, "inventory_cost": inventory},
    )


def check_stack(name: str, truck: Truck, stack: Stack, found: Violations) -> None:
    """The rules that concern one stack of the truck called `name`."""
    items, place = stack.items, f"stack {short(stack.id)} of {name}"
    if len({(i.route.supplier, i.route.supplier_dock, i.route.plant) for i in items}) > 1:
        found.add(ALIKE, f"{place} mixes suppliers, supplier docks or plants")
    elif len({item.stackability for item in items}) > 1:
        found.add(ALIKE, f"{place} mixes stackability codes")
    elif (docks := _docks(stack)) > 1:
        first, last = _orders(truck, stack)
        if not truck.mixes_docks:
            found.add(ALIKE, f"{place} mixes plant docks, which this truck does not allow")
        elif docks > 2 or last[2] - first[2] != 1:
            found.add(ALIKE, f"{place} mixes plant docks other than two consecutive ones")

    for item, space in stack.layers:
        if space.floor != stack.floor:
            found.add(FOOTPRINT, f"{item.id} covers {space.floor}, but {place} {stack.floor}")
        elif stack.floor.size not in item.footprints:
            size, *allowed = (f"{x} x {y}" for x, y in (stack.floor.size, *item.footprints))
            found.add(FOOTPRINT, f"{place} is {size}, but {item.id} needs {' or '.join(allowed)}")

    for (item, space), (bottom, top) in zip(stack.layers, heights(items), strict=True):
        if (space.bottom, space.top) != (bottom, top):
            given = f"Z {space.bottom} to {space.top}"
            found.add(HEIGHTS, f"{item.id} in {place} has {given}, not {bottom} to {top}")
            break
    else:
        if (stack.space.bottom, stack.space.top) != (0, top):
            given = f"Z {stack.space.bottom} to {stack.space.top}"
            found.add(HEIGHTS, f"{place} has {given}, but its items reach from 0 to {top}")

    base, weight = items[0], stack.weight
    if weight - base.weight > (limit := truck.routes[base.route].max_above) + TOLERANCE:
        found.add(CRUSHED, f"{place} has {_over(weight - base.weight, limit)} on {base.id}")
    if len(items) > (most := min(item.max_stacked for item in items)):
        found.add(COUNT, f"{place} has {len(items)} items, over the limit of {most}")
    if (density := weight * 1e6 / (base.length * base.width)) > truck.max_density + TOLERANCE:
        found.add(DENSITY, f"{place} has {_over(density, truck.max_density)} on a square metre")
    if not stack.floor.within(truck.length, truck.width) or stack.space.top > truck.height:
        room = f"{truck.length} x {truck.width} x {truck.height}"
        found.add(INSIDE, f"{place} covers {stack.floor}, z to {stack.space.top}, in {room}")


def check_load(name: str, truck: Truck, stacks: Sequence[Stack], found: Violations) -> None:
    """The rules that concern the stacks of one truck together."""
    codes = Counter(stack.items[0].stackability for stack in stacks if _docks(stack) > 1)
    for code, count in codes.items():
        if count > 1 and truck.mixes_docks:
            found.add(ALIKE, f"{name} has {count} stacks of code {code} that mix plant docks")
    solid = [stack for stack in stacks if min(stack.floor.size) > 0]
    if pair := find_overlap([stack.floor for stack in solid]):
        one, other = (f"{short(solid[index].id)} ({solid[index].floor})" for index in pair)
        found.add(OVERLAP, f"stacks {one} and {other} of {name}")
    else:
        _check_support(name, solid, found)
    _check_order(name, truck, stacks, found)
    _check_weights(name, truck, stacks, found)


def _docks(stack: Stack) -> int:
    return len({item.route.plant_dock for item in stack.items})


def _orders(truck: Truck, stack: Stack) -> tuple[tuple[int, int, int], tuple[int, int, int]]:
    """The first and last place of its items in the loading order."""
    orders = [truck.routes[item.route].order for item in stack.items]
    return min(orders), max(orders)


def _over(weight: float, limit: float) -> str:
    return f"{weight:.10g} kg (the limit is {limit:.10g})"


def _check_support(name: str, stacks: Sequence[Stack], found: Violations) -> None:
    """The rule that a stack touches one in front of it, if only at a corner."""
    # Stacks do not overlap, so the backs at one X are disjoint in Y.
    backs = defaultdict(list)
    for floor in sorted((stack.floor for stack in stacks), key=lambda floor: floor.y0):
        backs[floor.x1].append((floor.y0, floor.y1))
    for stack in stacks:
        x, y0, _, y1 = stack.floor
        below = bisect_right(backs[x], (y1, math.inf))
        if x > 0 and not (below and backs[x][below - 1][1] >= y0):
            gap = f"no stack ends at X = {x} between Y = {y0} and {y1}"
            found.add(SUPPORT, f"{gap}, in front of stack {short(stack.id)} of {name}")


def _check_order(name: str, truck: Truck, stacks: Sequence[Stack], found: Violations) -> None:
    placed = sorted((stack.floor.x0, *_orders(truck, stack), stack.id) for stack in stacks)
    ahead_x, ahead_order, _, ahead = placed[0]
    for x, first, last, stack_id in placed:
        if last < ahead_order:
            found.add(
                ORDER,
                f"in {name}, stack {short(stack_id)} (order {last}, X {x}) must not be behind "
                f"stack {short(ahead)} (order {ahead_order}, X {ahead_x})",
            )
        elif first > ahead_order:
            ahead_x, ahead_order, ahead = x, first, stack_id


def _check_weights(name: str, truck: Truck, stacks: Sequence[Stack], found: Violations) -> None:
    by_supplier = defaultdict(list)
    for stack in stacks:
        by_supplier[_orders(truck, stack)[0][0]].append(stack)
    weight = moment = 0.0
    for order, added in sorted(by_supplier.items()):
        weight += math.fsum(stack.weight for stack in added)
        moment += math.fsum(stack.weight * (stack.floor.x0 + stack.floor.x1) / 2 for stack in added)
        middle, rear = truck.axle_loads(weight, moment)
        for axle, load, key in (("middle", middle, "EMmm"), ("rear", rear, "EMmr")):
            if load > truck.axles[key] + TOLERANCE:
                burden = f"the {axle} axle of {name} bears {_over(load, truck.axles[key])}"
                found.add(AXLES, f"{burden} after the supplier with loading order {order}")
    if weight > truck.max_weight + TOLERANCE:
        found.add(WEIGHT, f"{name} carries {_over(weight, truck.max_weight)}")
