"""The task format: what an agent is told, and how its submission is evaluated."""

from __future__ import annotations

import copy
import math
import re
from collections.abc import Awaitable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

from igym.errors import UsageError
from igym.tasks import store
from igym.tasks.environment import TaskEnvironment
from igym.tasks.guest.files import MB, check_plain, digest
from igym.tasks.guest.verdict import Infeasible, Measured
from igym.tasks.methods import Method
from igym.tasks.score import FAILURE_RATIO
from igym.tasks.start import BLOCK_RULE, Blocks, copy_files
from igym.tasks.store import Progress, Source

Kind = Literal["solved", "improvable", "exploratory"]
SATURATED = "Saturated: a strong model reaches the best known at once, so agents tend to tie."
_BUILTIN = "igym.tasks.builtin."


@dataclass(frozen=True)
class Best:
    """A best-known value. Beating it is announced as a record only if `world_record` is set."""

    value: float
    date: str
    source: str
    world_record: bool = False


@dataclass(frozen=True)
class Instance:
    """A part of a task that is answered and scored by itself. Paths are in the workspace."""

    name: str
    data: str | None
    """The folder with its data, if it has any."""
    answer: str
    """The submission, or its place inside it."""
    lower_is_better: bool | None


@dataclass(frozen=True)
class TaskView:
    """All that an agent may know of its task."""

    name: str
    instruction: str
    submission: str
    lower_is_better: bool | None
    shows_score: bool
    has_data: bool
    start: Sequence[str] = ()
    """The names of the files and folders that the workspace starts with."""
    instances: Sequence[Instance] = field(default=(), repr=False)
    """Those of a set, or else the whole task as one."""

    def __post_init__(self) -> None:
        given = (Instance(**each) if isinstance(each, dict) else each for each in self.instances)
        object.__setattr__(self, "instances", tuple(given))  # a run stores them as JSON

    @property
    def in_place(self) -> bool:
        """Whether the workspace starts with a submission, which is to be improved by editing it."""
        return self.submission in self.start


class Task:
    """A problem with a validator and an evaluator.

    A subclass sets the attributes and writes `instruction`, `evaluate` and `example`. Creating a
    task must be cheap and need no data; everything but the attributes may assume `prepare`.
    """

    name: str
    title: str = ""
    instance: str | None = None
    instances: Sequence[str] = ()
    """Everything that may follow `name:`."""
    kind: Kind = "improvable"
    metric: str = "score"
    lower_is_better: bool | None = False
    submission: str = "submission.json"
    submits_folder: bool | None = False
    """None where either a file or a folder will do."""
    max_bytes: int = 64 * MB
    shows_score: bool = True
    """Whether the agent may see its score. False wherever `evaluate` reads hidden data."""
    score_withheld: bool = False
    """The task would show its score, and the user has hidden it."""
    has_evaluator: bool = True
    """Without one, submissions are only validated."""
    inside_evaluator: bool = False
    """The evaluator runs the submission, which could therefore forge its score."""
    noisy: bool = False
    """Scores may vary, so a run measures its answer again if scores chose it."""
    network: bool = False
    run_environment = TaskEnvironment()
    best: Best | None = None
    comparable: bool = True
    """Whether scores here can be set against `best`. If not, no gain or ratio is reported."""
    baseline: float | None = None
    tie: float = 1e-9
    """A gain up to this is a tie, not a record."""
    methods: Sequence[Method] = ()
    caveats: Sequence[str] = ()
    revision: int = 1
    """Raise it when scoring or the prepared files change."""
    needs_data: bool = False
    heavy: bool = False
    """Scoring can take over a tenth of a second, so it gets a process and not a thread."""

    # What a subclass writes.

    def instruction(self) -> str:
        """The rules, the format and the score, with paths relative to the workspace."""
        raise NotImplementedError

    def evaluate(self, path: Path) -> float | Measured | Awaitable[float | Measured]:
        """The submission's score. Raises `Infeasible` if it breaks a rule. It may be async."""
        raise NotImplementedError

    def validate(self, path: Path) -> object:
        """Raises `Infeasible` as `evaluate` would, but reads nothing hidden. It may be async.

        Where the score is hidden, this is all that the agent hears, and the default accepts.
        """
        return self.evaluate(path) if self.shows_score else None

    def example(self, path: Path) -> None:
        """Writes a trivial, feasible submission at `path`, which does not exist yet."""
        raise NotImplementedError

    def draw(self, path: Path) -> str | None:
        """A feasible submission as SVG, or None where the task has no picture."""
        return None

    def sources(self) -> Sequence[Source]:
        """The upstream files that `build` needs."""
        return ()

    def all_sources(self) -> Sequence[Source]:
        """The upstream files of every instance. A folder given to `prepare` is searched for all."""
        return self.sources()

    def build(self, out: Path, source: Path | None, progress: Progress | None) -> None:
        """Fills the empty folder `out` with `visible/` and, if there is any, `hidden/`.

        Either may be a link to a folder of the user's. `source` is the folder given to `prepare`.
        """
        for item in self.sources():
            item.copy_to(out / "visible" / item.name, progress)

    # What iGym reads.

    @property
    def unit(self) -> str | None:
        """What tasks share if their scores can be averaged. None where it is the task's own.

        A default name says nothing of the unit, and a regression's error has that of its target.
        """
        own = re.search(r"^(combined_)?score$|rmse|mae|(squared|absolute).error", self.metric)
        return None if own else self.metric

    @property
    def full_name(self) -> str:
        """`name`, or `name:instance`."""
        return self.name if self.instance is None else f"{self.name}:{self.instance}"

    @property
    def spec(self) -> str:
        """What `load_task` takes to give this task again, from any folder."""
        own = type(self)
        parents = (base for base in own.__mro__ if base.__module__.startswith(_BUILTIN))
        if not own.__module__.startswith(_BUILTIN) and any(
            getattr(parent, "name", None) == self.name for parent in parents
        ):  # The bare name would load the parent.
            return f"subclass:{own.__name__}({self.full_name})"
        return self.full_name

    @property
    def best_known(self) -> float | None:
        return self.best.value if self.best else None

    @property
    def version(self) -> str:
        """Changes whenever scoring would. Read it after `prepare`."""
        if self.has_hidden_data:
            return f"{self.revision}-{digest([self.hidden_data])}"
        return str(self.revision)

    @property
    def root(self) -> Path:
        """The folder that `build` filled."""
        return store.task_folder(self.name, self.instance, self.revision)

    @property
    def visible_data(self) -> Path:
        return (self.root / "visible").resolve()

    @property
    def hidden_data(self) -> Path:
        return (self.root / "hidden").resolve()

    @property
    def has_hidden_data(self) -> bool:
        return self.needs_data and self.hidden_data.exists()

    @property
    def start_files(self) -> Mapping[str, Path]:
        """The files that a workspace starts with, by their path in it."""
        return {}

    @property
    def starting_program(self) -> dict[str, Path]:
        """The part of `start_files` that is a submission."""
        return {
            k: file for k, file in self.start_files.items() if Path(k).parts[0] == self.submission
        }

    @property
    def entry_points(self) -> frozenset[str]:
        """Names that the evaluator may look up in a submitted program. Empty if not known."""
        return frozenset()

    @cached_property
    def _blocks(self) -> Blocks:
        return Blocks(self.starting_program)

    def editing_rules(self) -> str:
        """What an instruction says of the starting program."""
        where = self.submission + "/" * bool(self.submits_folder)
        rules = f"Your workspace starts with `{where}`. Improve it in place: it is your submission."
        return f"{rules} {BLOCK_RULE}" if self._blocks else rules

    def copy_start(self, path: Path) -> None:
        """Writes the starting program at `path`."""
        files = self.starting_program.items()
        copy_files({str(Path(path.name, *Path(k).parts[1:])): v for k, v in files}, path.parent)

    @property
    def data(self) -> Path | None:
        """The folder that the agent sees as `data/`."""
        return self.visible_data if self.needs_data else None

    @property
    def hidden(self) -> tuple[Path, ...]:
        """What sandboxed code must never read. Known methods are part of it."""
        paths = [Path(__file__).resolve().parent / "builtin", store.downloads()]
        if self.needs_data:
            paths.append(self.hidden_data)
        return tuple(path for path in paths if path.exists())

    @property
    def prepared(self) -> bool:
        return not self.needs_data or self.visible_data.is_dir()

    @property
    def view(self) -> TaskView:
        return TaskView(
            name=self.full_name,
            instruction=self.instruction().strip(),
            submission=self.submission,
            lower_is_better=self.lower_is_better,
            shows_score=self.shows_score,
            has_data=self.data is not None,
            start=sorted({Path(name).parts[0] for name in self.start_files}),
            instances=list(self.by_instance()),
        )

    def by_instance(self) -> Mapping[Instance, Task]:
        """The task's instances, each with the task that scores its answer alone."""
        name, data = self.instance or self.name, "data" if self.data else None
        return {Instance(name, data, self.submission, self.lower_is_better): self}

    def with_hidden_score(self) -> Self:
        """This task under InnoGym's protocol: the agent learns only whether an answer is valid."""
        if not self.shows_score:
            return self
        task = copy.copy(self)
        task.shows_score, task.score_withheld = False, True
        return task

    def prepare(self, source: Path | None = None, progress: Progress | None = None) -> None:
        """Puts the task's data in place, from upstream or from the folder `source`.

        Blocking, atomic, safe beside other processes, and fast when there is nothing to do.
        """
        if source is not None:
            source = Path(source).expanduser().resolve()
            if not source.is_dir():
                raise UsageError(f"{source} is not a folder. Give the one with the task's data.")
        if not self.needs_data or (source is None and self.prepared):
            return
        with store.locked(self.root):
            if source is not None:
                store.adopt(self.all_sources(), source)
            elif self.prepared:
                return
            with store.staged(self.root) as out:
                self.build(out, source, progress)

    def check_shape(self, path: Path) -> None:
        """Refuses what is not the plain file or folder that this task takes."""
        if self.submits_folder and path.is_file():
            raise Infeasible(f"{path.name} is a file, but this task takes a folder.")
        if self.submits_folder is False and path.is_dir():
            raise Infeasible(f"{path.name} is a folder, but this task takes one file.")
        check_plain(path, self.max_bytes)
        self._blocks.check(path)

    def gain_and_ratio(self, score: float, best: float) -> tuple[float, float | None]:
        """How far `score` beats `best`, and that as a share. The ratio is None if it has no scale.

        Where lower is better the divisor is the score, which keeps poor answers apart above -1.
        """
        gain, divisor = (best - score, score) if self.lower_is_better else (score - best, best)
        if not divisor:
            return gain, FAILURE_RATIO if best < 0 else None
        ratio = max(gain / abs(divisor), FAILURE_RATIO)
        return gain, ratio if math.isfinite(ratio) else None
