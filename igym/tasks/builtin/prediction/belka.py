"""BELKA (Kaggle, NeurIPS 2024): which small molecules bind to a protein."""

from __future__ import annotations

from contextlib import suppress
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING

from igym.tasks.builtin.prediction.competition import (
    Predictions,
    counted_rows,
    leaderboard,
    read_ids,
    refuse_grouped,
)
from igym.tasks.guest.files import MB
from igym.tasks.guest.table import CsvTable, read_table, write_table
from igym.tasks.guest.verdict import Infeasible
from igym.tasks.methods import MethodFile

if TYPE_CHECKING:
    from igym.tasks.builtin.prediction.metrics import Array

SAMPLE = "sample_submission.csv"

INSTRUCTION = """
Predict whether a small molecule binds to a protein. `data/` holds labelled pairs of a molecule,
written as SMILES, and a protein, and the test pairs; look there first, and read any README. Few
molecules bind, and some test molecules are made of building blocks that no training molecule has.

Write `submission.csv` with the header `id,binds` and one row for each id in
`data/sample_submission.csv`, in any order. `binds` is a probability, from 0 to 1.

The test pairs are divided by protein and by how much of their chemistry is new. The score is 100
times the mean of each division's average precision, so a small division counts as much as a large
one. Higher is better. The labels and divisions are hidden: hold out building blocks to estimate it.
"""


class Belka(Predictions["Array", "Array", "Array"]):
    """The BELKA competition: predicting which molecules bind to a protein.

    The test set is the sorted ids. The truth has two rows: the label, and the group or -1.
    """

    name = "belka"
    title = "Predict which small molecules bind to three proteins"
    metric = "mean average precision, %"
    submission = "submission.csv"
    max_bytes = 1024 * MB
    layout = (
        f"visible/{SAMPLE} (id), hidden/labels.csv (id,binds,protein_name,split_group) and the "
        "molecules in visible/"
    )
    official_size = 1_674_896
    best = leaderboard(30.62, "2024", "BELKA, NeurIPS 2024")
    baseline = 1.26
    methods = MethodFile(__file__, "belka_methods.toml")

    def instruction(self) -> str:
        return INSTRUCTION

    def check_data(self, visible: Path, hidden: Path) -> int:
        import numpy as np

        size = super().check_data(visible, hidden)
        with suppress(FileNotFoundError), (visible / "test.csv").open("rb") as file:
            if b"binds" in file.readline(4096).lower():
                raise Infeasible("visible/test.csv shows the agent the column binds.")
        binds, groups = self.read_truth(hidden, self.read_test(visible))
        refuse_grouped(np.compress(groups >= 0, binds).tolist(), SAMPLE)
        return size

    def read_test(self, visible: Path) -> Array:
        import numpy as np

        def read() -> Array:
            ids = read_ids(visible / SAMPLE, "id", "binds")
            if not all(item.isascii() and item.isdigit() and len(item) < 19 for item in ids):
                raise Infeasible(f"{SAMPLE}: every id must be a whole number.")
            return np.unique(np.array(list(map(int, ids))))

        return self.cached("ids", visible / SAMPLE, read)

    def read_answer(self, path: Path, test: Array) -> Array:
        import numpy as np

        if (chances := _read_clean(path, test)) is not None:
            return chances
        table = read_table(path, ["id", "binds"])
        rows, chances = _order(table, test), np.array(table.floats("binds"))
        if len(wrong := np.flatnonzero((chances < 0) | (chances > 1))):
            raise Infeasible(f"{table.where(int(wrong[0]))}: binds must be from 0 to 1.")
        return chances[rows]

    def read_truth(self, hidden: Path, test: Array) -> Array:
        import numpy as np

        def read() -> Array:
            columns = ["id", "binds", "protein_name", "split_group"]
            table = read_table(hidden / "labels.csv", columns, optional=["usage"])
            rows, binds = _order(table, test), table.ints("binds")
            if not {0, 1}.issuperset(binds):
                raise Infeasible("labels.csv: binds must be 0 or 1.")
            codes: dict[tuple[str, str], int] = {}
            pairs = zip(table.text("protein_name"), table.text("split_group"), strict=True)
            groups = [codes.setdefault(pair, len(codes)) for pair in pairs]
            both = [binds, np.where(counted_rows(table), groups, -1)]
            return np.array(both, dtype=np.int32)[:, rows]

        return self.cached(f"labels of {len(test)}, {test.sum()}", hidden / "labels.csv", read)

    def measure(self, truth: Array, answer: Array) -> float:
        import numpy as np

        from igym.tasks.builtin.prediction.metrics import average_precision

        binds, groups = truth
        inside = (groups == group for group in np.unique(groups) if group >= 0)
        return 100 * fmean(average_precision(binds[rows] == 1, answer[rows]) for rows in inside)

    def example(self, path: Path) -> None:
        write_table(path, ["id", "binds"], product(self.test_set().tolist(), [0.5]))


def _read_clean(path: Path, ids: Array) -> Array | None:
    """The answer of a faultless file in the plainest dialect, which NumPy reads far faster."""
    import numpy as np

    columns = np.dtype([("id", np.int64), ("binds", np.float64)])
    with suppress(ValueError, OSError), path.open(encoding="ascii") as file:
        if file.readline(16) == "id,binds\n" and path.stat().st_size > 1024:
            rows = np.loadtxt(file, columns, comments=None, delimiter=",", ndmin=1)
            rows = rows[np.argsort(rows["id"])]
            chances = np.ascontiguousarray(rows["binds"])
            if np.array_equal(rows["id"], ids) and ((chances >= 0) & (chances <= 1)).all():
                return chances
    return None


def _order(table: CsvTable, ids: Array) -> Array:
    """`CsvTable.order` for sorted whole numbers, which are several times faster to match."""
    import numpy as np

    with suppress(Infeasible, OverflowError):
        given = np.array(table.ints("id"), dtype=np.int64)
        rows = np.argsort(given)
        if np.array_equal(given[rows], ids):
            return rows
    return np.array(table.order("id", list(map(str, ids.tolist()))))


load = Belka.load
