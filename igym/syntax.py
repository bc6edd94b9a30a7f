"""Parsing Python source from any thread.

CPython 3.11 raises `SystemError` when two threads build syntax trees at once, as the runs of an
experiment would. So all of the driver's parsing takes turns here.
"""

import ast
import threading
from collections.abc import Iterable, Iterator
from typing import Any

_LOCK = threading.RLock()
_BLOCKS = ("body", "handlers", "orelse", "finalbody", "cases")


def parse(source: str | bytes, filename: str = "<unknown>") -> ast.Module:
    """`ast.parse`."""
    with _LOCK:
        return ast.parse(source, filename)


def parse_expression(source: str) -> ast.expr:
    """The tree of one expression."""
    with _LOCK:
        return ast.parse(source, mode="eval").body


def literal(source: str) -> Any:
    """`ast.literal_eval`."""
    with _LOCK:
        return ast.literal_eval(source)


def imports(trees: Iterable[ast.AST]) -> Iterator[ast.Import | ast.ImportFrom]:
    """The imports in these trees, in the order of `ast.walk`, which would visit expressions too."""
    for tree in trees:
        nodes = [tree]
        for node in nodes:
            if isinstance(node, ast.Import | ast.ImportFrom):
                yield node
            nodes += (child for block in _BLOCKS for child in getattr(node, block, ()))
