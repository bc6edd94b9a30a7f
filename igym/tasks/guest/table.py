"""CSV tables, as spreadsheets, pandas and Windows save them."""

from __future__ import annotations

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from operator import itemgetter
from pathlib import Path
from typing import TypeVar

from igym.tasks.guest.files import is_garbled, not_utf8, read_text, short
from igym.tasks.guest.verdict import Infeasible

T = TypeVar("T")

SEPARATORS = ",;\t|"
TITLE_LINES = 30
"""How far down the header is looked for."""

_WHOLE = re.compile(r"([+-]?\d+)(?:\.0*|,(?!000$)0+)")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


def plain_id(cell: str) -> str:
    """An id or label without the `.0` that a column of floats gives to whole numbers."""
    whole = _WHOLE.fullmatch(cell) if cell[-1:] == "0" else None
    return whole[1] if whole else cell


def _key(name: str) -> str:
    return re.sub(r"[\s_-]+", "", name).casefold()


@dataclass(frozen=True)
class _Layout:
    """Where a file's data begins, how its rows are split, and each wanted column's place."""

    separator: str
    skip: int
    """The lines above the first row of data."""
    width: int
    places: dict[str, int]
    header: list[str]


class CsvTable:
    """The wanted columns of a CSV file. Every fault raises `Infeasible` and names its line."""

    def __init__(self, name: str, text: str, layout: _Layout) -> None:
        self.name = name
        self.header, self.columns = layout.header, list(layout.places)
        self._text, self._layout = text, layout
        self._columns: dict[str, list[str]] = {column: [] for column in layout.places}
        self._length = 0
        self._kept: list[int] | None = None
        self._load()
        if is_garbled(text):
            self._check_encoding()

    def __len__(self) -> int:
        return self._length

    def __contains__(self, column: str) -> bool:
        return column in self._columns

    def where(self, row: int) -> str:
        """`FILE, line N` for a row counted from 0. It reads the text again: use it for errors."""
        reader = csv.reader(self._lines(), delimiter=self._layout.separator, skipinitialspace=True)
        next(islice(filter(_filled, reader), self._kept[row] if self._kept else row, None), None)
        return f"{self.name}, line {self._layout.skip + reader.line_num}"

    def keep(self, rows: Sequence[int]) -> None:
        """Drops all other rows. Errors still name the lines of the file."""
        self._kept = [self._kept[row] if self._kept else row for row in rows]
        self._columns = {
            name: [cells[row] for row in rows] for name, cells in self._columns.items()
        }
        self._length = len(rows)

    def text(self, column: str) -> list[str]:
        """The cells, without surrounding space."""
        return self._columns[column]

    def ids(self, column: str) -> list[str]:
        """The cells, with `3.0` read as `3`."""
        return list(map(plain_id, self.text(column)))

    def ints(self, column: str) -> list[int]:
        try:
            return list(map(int, self.text(column)))
        except ValueError:
            return self._convert(column, self._int, "a whole number")

    def floats(self, column: str) -> list[float]:
        """Finite numbers, with a decimal point or comma."""
        try:
            values = list(map(float, self.text(column)))
            if all(map(math.isfinite, values)):
                return values
        except ValueError:
            pass
        return self._convert(column, self._float, "a finite number")

    def order(self, column: str, ids: Sequence[str]) -> list[int]:
        """The row of each of `ids`, which are distinct. Each must be there once, and no other."""
        cells = self.text(column)
        rows = dict(zip(cells, range(len(cells))))
        if len(cells) == len(ids) and all(map(rows.__contains__, ids)):
            return list(map(rows.__getitem__, ids))
        # Spreadsheets and pandas turn 007 into 7 and 7 into 7.0.
        spellings: dict[str, str | None] = {}
        for wanted in ids:
            bare = _bare(wanted)
            spellings[bare] = None if bare in spellings else wanted
        known, rows = set(ids), {}
        for row, cell in enumerate(cells):
            meant = cell if cell in known else spellings.get(_bare(cell))
            if meant is None:
                raise Infeasible(f"{self.where(row)}: {column} {short(cell)} is not in the task.")
            if rows.setdefault(meant, row) != row:
                raise Infeasible(f"{self.where(row)}: {column} {short(cell)} appears twice.")
        if missing := [wanted for wanted in ids if wanted not in rows]:
            raise Infeasible(
                f"{self.name} has no row for {column} {short(missing[0])} "
                f"({len(missing):,} of {len(ids):,} are missing)."
            )
        return list(map(rows.__getitem__, ids))

    def distinct(self, column: str) -> list[str]:
        """The cells of a column of ids: at least one, and none twice."""
        if not (ids := self.text(column)):
            raise Infeasible(f"{self.name} has no rows.")
        if len(set(ids)) < len(ids):
            self.order(column, list(dict.fromkeys(ids)))  # Names the repeated one.
        return ids

    def _lines(self) -> Iterator[str]:
        return islice(io.StringIO(self._text, newline=""), self._layout.skip, None)

    def _load(self) -> None:
        layout = self._layout
        needed = max(layout.places.values(), default=-1) + 1
        reader = csv.reader(self._lines(), delimiter=layout.separator, skipinitialspace=True)
        rows = filter(_filled, reader)
        try:
            # Small batches keep rows from piling up for the garbage collector to scan.
            while batch := list(islice(rows, 256)):
                if not needed <= min(map(len, batch)) <= max(map(len, batch)) <= layout.width:
                    self._check_widths(batch, needed)
                for column, place in layout.places.items():
                    self._columns[column] += map(str.strip, map(itemgetter(place), batch))
                self._length += len(batch)
        except csv.Error as error:
            line = layout.skip + reader.line_num
            raise Infeasible(f"{self.name}, line {line}: {error}. Is a quote left open?") from None

    def _check_encoding(self) -> None:
        for column, cells in self._columns.items():
            if is_garbled(column):
                raise not_utf8(f"The header of {self.name}")
            for row, cell in enumerate(cells):
                if is_garbled(cell):
                    raise not_utf8(f"{self.where(row)}: {column}")

    def _check_widths(self, batch: list[list[str]], needed: int) -> None:
        width = self._layout.width
        for row, cells in enumerate(batch, self._length):
            if len(cells) < needed or _filled(cells[width:]):
                raise Infeasible(f"{self.where(row)}: expected {width} cells, found {len(cells)}.")

    def _convert(self, column: str, convert: Callable[[str], T], expected: str) -> list[T]:
        values = []
        for row, cell in enumerate(_ungrouped(self.text(column))):
            try:
                values.append(convert(cell))
            except ValueError:
                raise Infeasible(
                    f"{self.where(row)}: {column} must be {expected}, not {short(cell)}."
                ) from None
        return values

    def _float(self, cell: str) -> float:
        # 1,250 is a decimal only where semicolons show that the file uses decimal commas.
        if self._layout.separator == ";" or not _THOUSANDS.fullmatch(cell):
            cell = cell.replace(",", ".")
        if not math.isfinite(value := float(cell)):
            raise ValueError(cell)
        return value

    def _int(self, cell: str) -> int:
        try:
            return int(plain_id(cell))
        except ValueError:
            value = self._float(cell)
            if _THOUSANDS.fullmatch(cell) or not value.is_integer() or abs(value) > 2**53:
                raise
            return int(value)


def _ungrouped(cells: list[str]) -> list[str]:
    """A column without its thousands separators, if some cell leaves no doubt what they are."""
    joined = "".join(cells)
    for marks, point in ((",", "."), (".", ","), (" \xa0\u202f'", ".,")):
        if not any(mark in joined for mark in marks):
            continue
        grouped = re.compile(rf"[+-]?[1-9]\d{{0,2}}(?:[{marks}]\d{{3}})+([{point}]\d+)?")
        matches = list(map(grouped.fullmatch, cells))
        if any(match and (match[1] or len(marks) > 1) for match in matches):
            drop = dict.fromkeys(map(ord, marks))
            return [c.translate(drop) if m else c for c, m in zip(cells, matches)]
    return cells


def _filled(cells: list[str]) -> str:
    return "".join(cells).strip()


def _bare(cell: str) -> str:
    cell = plain_id(cell)
    return (cell.lstrip("0") or "0") if cell.isdigit() else cell


def read_table(
    path: Path,
    columns: Sequence[str] | None = None,
    *,
    optional: Sequence[str] = (),
    aliases: Mapping[str, str] | None = None,
    by_position: bool = False,
    rest: bool = False,
    max_bytes: int | None = None,
) -> CsvTable:
    """Reads `columns`, and those of `optional` that are there. Other columns are ignored.

    Names match whatever their case, spaces, hyphens and underscores; `aliases` maps other names
    to wanted ones. With `by_position`, a file whose header has other names, or that has none, is
    read in the order of `columns`. With `rest`, all columns are read, under their own names.
    Without `columns`, the header is the first line that is as wide as the rows below it.
    """
    # A title or an unread column in another encoding does no harm.
    text = read_text(path, max_bytes, strict=False)
    return parse_table(path.name, text, columns, optional, aliases, by_position, rest)


def parse_table(
    name: str,
    text: str,
    columns: Sequence[str] | None = None,
    optional: Sequence[str] = (),
    aliases: Mapping[str, str] | None = None,
    by_position: bool = False,
    rest: bool = False,
) -> CsvTable:
    """`read_table` for the text of a file called `name`."""
    top = list(_top_rows(text))
    if not top or text.isspace():
        raise Infeasible(f"{name} is empty.")
    if columns is None:
        columns = _names(top)
    layout = _by_name(name, top, columns, optional, aliases or {})
    if layout is not None and rest:
        named = [cell for cell in layout.header if not _is_index(cell)]
        line = (layout.separator, layout.skip - 1, layout.header)
        layout = _by_name(name, [line], named, (), {})
    if layout is None and by_position:
        layout = _by_position(top, columns)
    if layout is None:
        raise Infeasible(
            f"{name} needs a header with the columns {', '.join(columns)}; "
            f"it begins with {short(text.lstrip()[:200].splitlines()[0])}."
        )
    return CsvTable(name, text, layout)


def write_table(
    path: Path, header: Sequence[str], rows: Iterable[Sequence[object]], separator: str = ","
) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter=separator, lineterminator="\n")
        writer.writerow(header)
        writer.writerows(rows)


_Row = tuple[str, int, list[str]]
"""A separator, a line's number from 0, and that line's cells under that separator."""


def _top_rows(text: str) -> Iterator[_Row]:
    lines = enumerate(io.StringIO(text[: 1 << 20], newline=""))
    filled = ((number, line) for number, line in lines if line.strip(SEPARATORS + ' "\r\n'))
    for number, line in islice(filled, TITLE_LINES):
        for separator in SEPARATORS:
            try:
                cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            except csv.Error:
                continue
            yield separator, number, [cell.strip() for cell in cells]


def _count(cells: list[str]) -> int:
    return sum(map(bool, cells))


def _names(top: list[_Row]) -> list[str]:
    """The header's names, where none is known: the first line that is as wide as most are."""
    shapes = Counter((separator, len(cells)) for separator, _, cells in top if len(cells) > 1)
    # Decimal commas split rows as evenly as the true separator does, but not the header.
    shape = max(shapes, key=lambda s: (shapes[s], s[0] != ",", s[1]), default=(",", 1))
    rows = [cells for separator, _, cells in top if (separator, len(cells)) == shape]
    named = max(map(_count, rows), default=0)
    # A spreadsheet pads a title with separators, and pandas leaves its index unnamed.
    header = next((c for c in rows if _count(c) + (not c[0]) >= min(named, max(2, named // 2))), [])
    return [cell for cell in header if not _is_index(cell)]


def _is_index(name: str) -> bool:
    return not name or name.lower().startswith("unnamed: ")


def _by_name(
    name: str,
    top: list[_Row],
    columns: Sequence[str],
    optional: Sequence[str],
    aliases: Mapping[str, str],
) -> _Layout | None:
    meanings = {_key(other): column for other, column in aliases.items()}
    meanings |= {_key(column): column for column in (*columns, *optional)}
    exact = {*columns, *optional}
    for separator, number, cells in top:
        named = [cell if cell in exact else meanings.get(_key(cell)) for cell in cells]
        places = {column: place for place, column in enumerate(named) if column is not None}
        if all(column in places for column in columns):
            for place, column in enumerate(named):
                if column is not None and places[column] != place:
                    raise Infeasible(f"{name}, line {number + 1}: two columns are named {column}.")
            return _Layout(separator, number + 1, len(cells), places, cells)
    return None


def _by_position(top: list[_Row], columns: Sequence[str]) -> _Layout | None:
    for separator, number, cells in top:
        if _count(cells) < len(columns):
            continue
        start = int(_is_index(cells[0]))
        if _count(cells[start:]) != len(columns):
            continue
        numbered = cells[start:] == [str(place) for place in range(len(columns))] and start
        is_data = not numbered and any(re.fullmatch(r"[-+.,\de]*\d", cell) for cell in cells)
        places = {column: place for place, column in enumerate(columns, start)}
        width = start + len(columns)
        return _Layout(separator, number + (not is_data), width, places, [] if is_data else cells)
    return None
