"""Base classes for competitions that run on the user's data, and checks of that data."""

from __future__ import annotations

from collections.abc import Callable, Sequence, Sized
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Generic, TypeVar

from igym.atomic import atomic_write
from igym.errors import UsageError
from igym.tasks.base import Best
from igym.tasks.builtin.single import SingleTask
from igym.tasks.guest.files import task_data
from igym.tasks.guest.table import CsvTable, read_table
from igym.tasks.guest.verdict import Infeasible, Measured
from igym.tasks.store import Progress

if TYPE_CHECKING:
    from igym.tasks.builtin.prediction.metrics import Array

Test = TypeVar("Test", bound=Sized)
Answer = TypeVar("Answer")
Truth = TypeVar("Truth")

UNTRIED = "Untried on the real data: checked on synthetic data only."
OFFICIAL = "official"
"""The file in `hidden/` by which the user says that the test set is the leaderboard's."""


def leaderboard(value: float, year: str, edition: str) -> Best:
    """A leaderboard's top score, as InnoGym reports it."""
    return Best(value, year, f"{edition} leaderboard, as in InnoGym (arXiv:2512.01822), table 2")


class Competition(SingleTask):
    """A competition on a user's folder that holds `visible/` and `hidden/`. Scores run to 100."""

    needs_data = True
    shows_score = False
    layout: str
    """The files that the folder must hold."""
    official_size: int | None = None
    """About how many items the leaderboard's test set has, where that is known."""
    caveats: Sequence[str] = (
        UNTRIED,
        f"A gain is reported only if the file hidden/{OFFICIAL} declares your test set to be "
        "the leaderboard's.",
    )

    def check_data(self, visible: Path, hidden: Path) -> int:
        """The test set's size. Raises `Infeasible` unless the folders hold valid data."""
        raise NotImplementedError

    @property
    def comparable(self) -> bool:  # type: ignore[override]
        return (self.root / OFFICIAL).exists() and (self.hidden_data / OFFICIAL).exists()

    @property
    def hidden(self) -> tuple[Path, ...]:
        return (*super().hidden, *filter(Path.exists, [self._cache]))

    @property
    def _cache(self) -> Path:
        return self.root.with_name("parsed")

    def cached(self, purpose: str, file: Path, read: Callable[[], Array]) -> Array:
        """What `read` makes of `file`, kept until that changes, where parsing it takes long."""
        import numpy as np

        # Only `build` makes the folder, so that each run knows from its start to hide it.
        if not (file.is_file() and self._cache.is_dir()):
            return read()
        status = file.stat()
        stamp = f"{purpose} {file} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
        stored = self._cache / f"{file.stem}.npz"
        with suppress(FileNotFoundError), np.load(stored) as kept:
            if kept["stamp"] == stamp:
                return np.asarray(kept["array"])
        array = read()
        # A read-only home costs time, nothing else.
        with suppress(OSError), atomic_write(stored) as part:
            np.savez(part, stamp=stamp, array=array)
        return array

    def build(self, out: Path, source: Path | None, progress: Progress | None) -> None:
        from igym.tasks.leaks import find_leaks

        if source is None or not all((source / part).is_dir() for part in ("visible", "hidden")):
            raise UsageError(
                f"{self.name} runs on data that you supply. Make a folder with {self.layout}, "
                f"then run `igym tasks prepare {self.name} --from FOLDER`."
            )
        visible, hidden = (source / "visible").resolve(), (source / "hidden").resolve()
        if leaks := find_leaks(source, [visible], [hidden], thorough=False):
            raise UsageError(f"The agent would see hidden data: {leaks[0]}. Remove it.")
        self._cache.mkdir(exist_ok=True)
        try:
            size = self.check_data(visible, hidden)
        except Infeasible as error:
            raise Infeasible(f"{error.reason} {source} must hold {self.layout}.") from None
        if (hidden / OFFICIAL).exists():
            # A held-out part of the training data is the likely mistake, and is of another size.
            expected = self.official_size or size
            if abs(size - expected) > 0.1 * expected:
                raise UsageError(
                    f"hidden/{OFFICIAL} says that this is the leaderboard's test set, but that "
                    f"has about {expected:,} items and this one {size:,}. Remove that file."
                )
            (out / OFFICIAL).touch()
        (out / "visible").symlink_to(visible)
        (out / "hidden").symlink_to(hidden)


class Predictions(Competition, Generic[Test, Answer, Truth]):
    """A competition whose submission is an answer file.

    Only `read_answer` may find it infeasible, and that is given visible data alone, so what the
    agent is told cannot depend on a label.
    """

    def read_test(self, visible: Path) -> Test:
        """The test items, from the visible data."""
        raise NotImplementedError

    def read_answer(self, path: Path, test: Test) -> Answer:
        """The submitted predictions. Raises `Infeasible` if they are malformed."""
        raise NotImplementedError

    def read_truth(self, hidden: Path, test: Test) -> Truth:
        """The hidden labels of the test items."""
        raise NotImplementedError

    def measure(self, truth: Truth, answer: Answer) -> float | Measured:
        """The competition's metric."""
        raise NotImplementedError

    def check_data(self, visible: Path, hidden: Path) -> int:
        test = self.read_test(visible)
        self.read_truth(hidden, test)
        return len(test)

    def test_set(self) -> Test:
        with task_data():
            return self.read_test(self.visible_data)

    def validate(self, path: Path) -> None:
        self.read_answer(path, self.test_set())

    def evaluate(self, path: Path) -> float | Measured:
        test = self.test_set()
        answer = self.read_answer(path, test)
        with task_data():
            truth = self.read_truth(self.hidden_data, test)
        return self.measure(truth, answer)


def read_ids(path: Path, column: str, label: str | None = None) -> list[str]:
    """The distinct ids of a visible table, which must not show the column `label`."""
    table = read_table(path, [column], optional=[label] if label else [])
    if label and label in table and len(set(table.text(label))) > 1:
        raise Infeasible(f"visible/{path.name} shows the agent the column {label}.")
    return table.distinct(column)


def counted_rows(labels: CsvTable) -> list[bool]:
    """Which rows of an answer key count: all, or the private ones if Kaggle's `Usage` is there."""
    if "usage" not in labels:
        return [True] * len(labels)
    counted = [cell.lower() == "private" for cell in labels.text("usage")]
    if not any(counted):
        raise Infeasible(f"{labels.name} has the column Usage, but no Private row.")
    return counted


def refuse_grouped(labels: Sequence[object], file: str) -> None:
    """Refuses a test set that is sorted by label, whose order would give the labels away."""
    classes = len(set(labels))
    runs = sum(1 for _ in groupby(labels))
    if runs == classes > 1 and len(labels) >= max(30, 5 * classes):
        raise Infeasible(f"visible/{file} is sorted by label. Shuffle and renumber its rows.")
