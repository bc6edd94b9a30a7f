"""The records of a run's journal. This file defines their format.

A journal is a list of JSON objects, told apart by `type`; `igym_checkpoints.records` says how they
lie in the file. Each process that works on the run writes a `session` record, then the records of
its steps, and, unless it dies, an `end` record. `Ledger` folds them into the run's state.

To add a type, define it here, add it to `Record`, and fold it in `Ledger.apply`. A reader ignores
a type or field that it does not know, so `FORMAT` goes up only where that would mislead it.

Format 1 is what 0.1.0 wrote. It has no `wake` records, and none of the fields marked "Format 2".
A run that a later release resumed has sessions of both formats.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NotRequired, Required, TypeAlias, TypedDict, final

FORMAT = 2

Packed: TypeAlias = Any
"""A Python value as JSON: see `values`."""
Fields: TypeAlias = Mapping[str, Any]
"""The fields of a class that writes and reads them itself, named where this is used."""

Status = Literal["running", "finished", "limit", "interrupted", "failed"]

# Parts of records

PackedError = TypedDict(
    "PackedError",
    {
        "class": str,
        "module": str,
        "text": Packed,
        "attributes": dict[str, Packed],
        "args": NotRequired[Packed],
        "group": NotRequired[list["PackedError"]],  # the members of an exception group
    },
)


class ModelRequest(TypedDict, total=False):
    """The `request` of a model call. `conversations` explains `after` and `add`."""

    after: str
    add: list[str | Fields]
    tools: list[str]  # labels: NAME@VERSION
    schemas: dict[str, Fields]  # by label, in the first request that uses each
    settings: Packed
    output: list[str]  # the name of the structure that was asked for, and its fields


class AttemptFields(TypedDict, total=False):
    """A new attempt, or the fields that change in a known one. `Attempt` explains them."""

    id: int
    workspace: str
    tree: str | None
    digest: str | None
    verdict: Fields | None
    submitted: bool
    plan: str
    code: str
    label: str
    parents: Sequence[int]
    metric: float | None
    lower_is_better: bool | None
    baseline: bool  # Format 2
    remeasured: Fields  # Format 2
    rescored: bool  # Format 2: `verdict` is that of a changed evaluator
    merged_into: str  # Format 2: the workspace that it moves to


class Platform(TypedDict):
    """The software and hardware that a session ran on."""

    python: str
    system: str
    host: str
    cpu: str | None
    cpus: int
    memory: int
    gpus: list[str | None]
    packages: dict[str, str]


class ForkPoint(TypedDict):
    """The run folder's name and the step from which a run was forked."""

    of: str
    at: int


class Effects(TypedDict, total=False):
    """What a step or a note changes in the run's state."""

    usage: Fields  # a `Usage`
    shares: list[str]  # the shares of the budget that `usage` counts against
    trees: dict[str, str]  # new snapshots, by workspace
    attempt: AttemptFields


class StepFields(Effects, total=False):
    """How a step ended: one of `value`, `message`, `error` and `cancelled`, and what it changed."""

    value: Packed
    message: Fields  # a `Message`: the model's reply, or what a tool tells the model
    error: PackedError
    cancelled: bool
    bases: dict[str, str]  # by branch, the snapshot that its next merge is compared with
    finished: list[str]  # branches that the agent has let go of
    state: Packed  # what the tool's `Session` saved
    adjustments: Sequence[str]  # how the request was changed so that the provider took it
    open: bool  # it may have taken effect, so its `start` still counts
    gap: int  # seconds for which the agent sat still before it
    objects: str  # Format 2: a digest of the arguments that `request` leaves out
    program: str  # Format 2: an outside program in this workspace made the call; `id` is STEP/NAME
    code: str  # Format 2: the argument that holds the code which the tool ran or wrote


class EndFields(TypedDict, total=False):
    """How a session ended."""

    status: Status
    output: Packed
    error: str
    cause: str  # the error's class
    unwound: list[str]  # the steps that were cancelled or issued as the error left the agent
    culprit: str  # the step whose error that was
    repeatable: bool  # the culprit runs again on a resume
    answer: int | None  # Format 2: the id of the attempt that was handed in


# Records


class _Stamped(TypedDict, total=False):
    """What the writer adds to any record."""

    t: float  # the run's clock, in seconds; every stored record has it
    cpu: dict[str, float]  # Format 2: by executor, the CPU seconds of its commands so far


@final
class SessionStarted(_Stamped):
    """A process takes up the run."""

    type: Literal["session"]
    format: int
    config: Fields  # a `RunConfig`
    folder: NotRequired[str]  # where the run was then
    at: float  # seconds since the epoch
    environment: Platform
    retry: NotRequired[bool]  # calls that a crash interrupted may run again
    raised: NotRequired[Fields]  # the ledger adds it: the last `limits` noted in the session
    fork: NotRequired[ForkPoint]
    restart: NotRequired[str]  # Format 2: why the agent starts again from its first line


@final
class StepStarted(_Stamped):
    """A step begins whose start matters after a crash: a tool with effects, or a long timer."""

    type: Literal["start"]
    id: str
    fp: str
    workspace: NotRequired[str]  # the one that it may write to
    timer: NotRequired[bool]
    kind: NotRequired[str]  # Format 2, as is `name`
    name: NotRequired[str]


@final
class StepEnded(_Stamped, StepFields):
    """A step ends. Steps are numbered from 1, in the order of these records."""

    type: Literal["step"]
    id: str  # TASK_PATH:NUMBER
    fp: str  # the request's fingerprint, which a replay must match
    t0: float  # when it began
    kind: str  # llm, tool, step, workspace, time or note
    name: str
    request: Packed  # a `ModelRequest`; for a tool, `workspace` and `arguments` or a model's `call`
    optional: NotRequired[bool]  # never stored: `replay_script` marks what need not be asked again


@final
class StepCancelled(_Stamped):
    """The agent gives up on a step. The step's own record may follow."""

    type: Literal["cancel"]
    id: str
    t0: float
    state: NotRequired[Packed]  # never stored: `replay_script` takes it from the step's record


@final
class Woken(_Stamped, total=False):
    """Format 2: one of the agent's own timers or threads ends, or one with a `start` is dropped."""

    type: Required[Literal["wake"]]
    id: Required[str]
    fp: str
    t0: float
    cancelled: bool


@final
class Note(_Stamped, Effects):
    """Something counts that is no step. An empty note only keeps the clock."""

    type: Literal["note"]
    limits: NotRequired[Fields]  # Format 2: the run's limits from now on, raised while it ran
    outcomes: NotRequired[dict[str, Packed]]  # Format 2: of commands that a restart collected
    collected: NotRequired[bool]  # snapshots have been thinned out
    answer_kept: NotRequired[bool]  # Format 2: the answer of a killed run has been written out
    versions: NotRequired[dict[str, str]]  # Format 2: an outside program starts, by its name
    rescored: NotRequired[Fields]  # Format 2: the `task_version` and `best_known` from now on


@final
class SessionEnded(_Stamped, EndFields):
    """A process puts the run down."""

    type: Literal["end"]


Scripted: TypeAlias = StepEnded | StepCancelled | Woken
"""A record that a replay follows."""
Record: TypeAlias = SessionStarted | StepStarted | Scripted | Note | SessionEnded


@final
class Retry(TypedDict):
    """A model call waits to be sent again. Watchers are told, and the journal is not."""

    type: Literal["retry"]
    reason: str
    wait: float


@final
class TextArrived(TypedDict):
    """A piece of a streamed reply. Watchers are told, and the journal is not."""

    type: Literal["text"]
    id: str
    """The step's, as in its record. After a retry, its text starts again."""
    text: str
