"""Next-product recommendation: task 1 of the Amazon KDD Cup 2023."""

from __future__ import annotations

import math
import zlib
from pathlib import Path
from typing import TYPE_CHECKING

from igym.tasks.builtin.prediction import rankings
from igym.tasks.builtin.prediction.competition import Competition, leaderboard, read_ids
from igym.tasks.builtin.prediction.rankings import ID, LIST
from igym.tasks.guest.files import MB, task_data
from igym.tasks.guest.table import read_table
from igym.tasks.guest.verdict import Infeasible
from igym.tasks.methods import MethodFile

if TYPE_CHECKING:
    from igym.tasks.builtin.prediction.metrics import Array

INSTRUCTION = f"""
Predict the product that a shopper will look at next. `data/` holds training sessions and a
catalogue; look there first, and read any README. `data/sessions_test.csv` gives each test
session's `{ID}`, its locale and the products seen so far.

Write `submission.parquet` with one row for each test session, in any order, and two columns:
`{ID}`, and `{LIST}`, a list of up to {rankings.LONGEST} product ids as strings,
the likeliest first.

A session scores 1 / the place of the true next product in your list, or 0 if it is not there. The
score is 100 times the mean over the sessions; higher is better. The true products are hidden: hold
out training sessions to estimate it.
"""


class NextProduct(Competition):
    name = "npr"
    title = "Recommend the next product of a shopping session"
    metric = "mean reciprocal rank at 100, %"
    submission = "submission.parquet"
    max_bytes = 2048 * MB
    layout = (
        f"visible/sessions_test.csv ({ID}), hidden/labels.csv ({ID},next_item) and the training "
        "sessions and products in visible/"
    )
    official_size = 316_971
    best = leaderboard(41.21, "2023", "Amazon KDD Cup 2023, task 1")
    baseline = 29.53
    methods = MethodFile(__file__, "npr_methods.toml")

    def instruction(self) -> str:
        rankings.require_pyarrow()  # Before a run begins, not once it has an answer.
        return INSTRUCTION

    def check_data(self, visible: Path, hidden: Path) -> int:
        return len(self._read_truth(hidden, self._read_sessions(visible)))

    def validate(self, path: Path) -> None:
        ids = self._sessions()
        _score(path, ids, [""] * len(ids))

    def evaluate(self, path: Path) -> float:
        ids = self._sessions()
        with task_data():
            truth = self._read_truth(self.hidden_data, ids)
        return _score(path, ids, truth)

    def example(self, path: Path) -> None:
        rankings.require_pyarrow()
        import pyarrow
        import pyarrow.parquet

        ids = self._sessions()
        pyarrow.parquet.write_table(pyarrow.table({ID: ids, LIST: [["none"]] * len(ids)}), path)

    def _sessions(self) -> list[str]:
        with task_data():
            return self._read_sessions(self.visible_data)

    def _read_sessions(self, visible: Path) -> list[str]:
        import numpy as np

        file = visible / "sessions_test.csv"
        ids = self.cached("ids", file, lambda: np.array(read_ids(file, ID, "next_item")))
        return list(ids.tolist())

    def _read_truth(self, hidden: Path, ids: list[str]) -> list[str]:
        import numpy as np

        def read() -> Array:
            table = read_table(hidden / "labels.csv", [ID, "next_item"])
            products = table.text("next_item")
            if "" in products:
                raise Infeasible(f"{table.where(products.index(''))}: next_item is empty.")
            return np.array(products)[table.order(ID, ids)]

        purpose = f"labels of {zlib.crc32(' '.join(ids).encode())}"
        return list(self.cached(purpose, hidden / "labels.csv", read).tolist())


def _score(path: Path, ids: list[str], truth: list[str]) -> float:
    """The mean reciprocal rank. Whether the file is refused does not depend on `truth`."""
    is_text = path.name.lower().endswith((".csv", ".tsv", ".csv.gz"))
    ranks = (rankings.from_csv if is_text else rankings.from_parquet)(path, ids, truth)
    return 100 * (math.fsum(1 / rank for rank in ranks) / len(ids))


load = NextProduct.load
