"""What commands print: results on stdout, everything else on stderr."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING

import click

from igym.formatting import as_json, plain

if TYPE_CHECKING:
    from rich.console import Console

json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print the result as one JSON object."
)


def echo_json(value: object) -> None:
    """Print a value on stdout as one line of JSON."""
    sys.stdout.buffer.write(as_json(value) + b"\n")
    sys.stdout.flush()


def tell(message: object) -> None:
    """Print an error or a warning on stderr, after the program's name."""
    click.echo(f"igym: {plain(message)}", err=True)


@cache
def console(stderr: bool = False) -> Console:
    """A rich console that reads no markup in the strings it is given."""
    from rich.console import Console

    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)


def as_drawn(line: str) -> str:
    """A line as it was last drawn: a progress bar returns to its start many times."""
    return line.rstrip("\r").rpartition("\r")[2]


def columns(rows: Sequence[Sequence[object]]) -> str:
    """Rows as aligned text, a line each. rich takes seconds for thousands of rows."""
    cells = [[plain(cell).replace("\n", " ").replace("\t", " ") for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
