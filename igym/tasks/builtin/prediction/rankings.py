"""The rank of each session's true product in a submission, which is Parquet or CSV.

A full one has 30 million product ids, so it is checked and scored in one pass, in small batches.
"""

import csv
import io
import re
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from igym.errors import UsageError
from igym.extras import install_command
from igym.tasks.guest.files import MB, short
from igym.tasks.guest.table import parse_table, read_table
from igym.tasks.guest.verdict import Infeasible

ID, LIST = "session_id", "next_item_prediction"
LIST_ALIAS = "next_item"
LONGEST = 100
ID_BYTES = 64

# pandas saves a list as ['A', 'B'] and an array as ['A' 'B'].
_PUNCTUATION = str.maketrans("[](),;'\"", " " * 8)


def require_pyarrow() -> None:
    if find_spec("pyarrow") is None:
        raise UsageError(f"Parquet needs an extra: {install_command('parquet')}")


def _too_long(where: str) -> Infeasible:
    return Infeasible(f"{where}: a list may hold at most {LONGEST} products.")


def from_csv(path: Path, ids: list[str], truth: list[str]) -> Iterator[int]:
    """The ranks, from 1, of the true products that are listed. Raises `Infeasible`."""
    table = read_table(path, [ID, LIST], aliases={LIST_ALIAS: LIST}, max_bytes=2048 * MB)
    cells = table.text(LIST)
    for row, wanted in sorted(zip(table.order(ID, ids), truth, strict=True)):
        products = cells[row].translate(_PUNCTUATION).split()
        if len(products) > LONGEST:
            raise _too_long(table.where(row))
        if wanted in products:
            yield products.index(wanted) + 1


def from_parquet(path: Path, ids: list[str], truth: list[str]) -> Iterator[int]:
    """The same for a Parquet file."""
    require_pyarrow()
    import numpy as np
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.parquet as pq

    def batches(column: str) -> Iterator[Any]:
        return (b.column(0) for b in file.iter_batches(512, columns=[column], use_threads=False))

    def strings(values: Any) -> Any:
        values = values.cast(pa.string())
        if (pc.max(pc.binary_length(values)).as_py() or 0) > ID_BYTES:
            raise Infeasible(f"{path.name} holds an id longer than {ID_BYTES} bytes.")
        return values

    try:
        file = pq.ParquetFile(path, buffer_size=MB, pre_buffer=False)
        key, column = _columns(path, file, len(ids))
        given = [each for keys in batches(key) for each in strings(keys).to_pylist()]
        wanted, done = pa.array(truth).take(np.argsort(_order(path.name, given, ids))), 0
        for lists in batches(column):
            products = strings(lists.flatten())
            if lists.null_count or products.null_count:
                raise Infeasible(f"{path.name}: {LIST} holds a null. Give a shorter or empty list.")
            lengths = pc.list_value_length(lists).to_numpy()
            if lengths.max(initial=0) > LONGEST:
                raise _too_long(f"{path.name}, row {done + lengths.argmax() + 1}")
            rows = np.flatnonzero(lengths)
            ends = np.cumsum(lengths[rows], dtype=np.int64)
            # Each session's true product, as often as its list is long.
            repeated = pa.RunEndEncodedArray.from_arrays(ends, wanted.take(done + rows))
            matches = pc.equal(products, pc.run_end_decode(repeated))
            hits = pc.indices_nonzero(matches).to_numpy().astype(np.int64)
            sessions, first = np.unique(np.searchsorted(ends, hits, "right"), return_index=True)
            yield from (hits[first] - (ends - lengths[rows])[sessions] + 1).tolist()
            done += len(lengths)
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise Infeasible(f"{path.name} is not a readable Parquet file: {error}") from None


def _columns(path: Path, file: Any, sessions: int) -> tuple[str, str]:
    """The file's names for the ids and the lists, once their types and sizes are checked."""
    names = {name.strip().lower(): name for name in file.schema_arrow.names}
    key, column = names.get(ID), names.get(LIST) or names.get(LIST_ALIAS)
    if key is None or column is None:
        raise Infeasible(f"{path.name} needs the columns {ID} and {LIST}.")
    if not hasattr(kind := file.schema_arrow.field(column).type, "value_field"):
        raise Infeasible(f"{path.name}: {LIST} must hold lists, not {short(str(kind))}.")
    # Parquet can pack very much into very little, so sizes are checked before it is unpacked.
    for group in map(file.metadata.row_group, range(file.metadata.num_row_groups)):
        if file.metadata.num_rows > 2 * sessions:
            raise Infeasible(f"{path.name} has more rows than the {sessions:,} test sessions.")
        for chunk in map(group.column, range(group.num_columns)):
            if chunk.path_in_schema.split(".")[0] in (key, column) and (
                chunk.num_values > 2 * LONGEST * group.num_rows
                or chunk.total_uncompressed_size > 2 * ID_BYTES * chunk.num_values + MB
            ):
                raise Infeasible(
                    f"{path.name} is too large: a list may hold at most {LONGEST} products, of "
                    f"{ID_BYTES} bytes each."
                )
    return key, column


def _order(name: str, given: list[Any], ids: list[str]) -> list[int]:
    """The row of each of `ids`, by the rules for a CSV file."""
    if given == ids:
        return list(range(len(ids)))
    text = io.StringIO()
    # The second column keeps a row with no id from being skipped as empty.
    csv.writer(text).writerows([(ID, "kept"), *((item, 1) for item in given)])
    try:
        return parse_table(name, text.getvalue(), [ID]).order(ID, ids)
    except Infeasible as error:
        raise Infeasible(re.sub(r"^(.*?), line \d+", r"\1", error.reason, count=1)) from None
