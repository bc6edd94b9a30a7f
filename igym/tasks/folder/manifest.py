"""`task.toml`, the description of a user's task. docs/own-tasks.md is its reference."""

import inspect
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from igym.errors import UsageError
from igym.sandbox.config import SandboxKind
from igym.spelling import did_you_mean
from igym.tasks.base import Kind
from igym.tasks.folder.labels import Labels
from igym.tasks.folder.metrics import METRICS
from igym.tasks.guest.files import read_text, task_data
from igym.tasks.methods import Method

FORMAT = 1
RESERVED = ("", ".", "..", "data", "input", "scratch")
_EXPECTED = {
    "string_type": "text in quotes",
    "bool_type": "true or false",
    "int_type": "a number",
    "float_type": "a number",
    "finite_number": "a number",
    "greater_than": "above 0",
    "less_than_equal": "at most 100",
    "model_type": "a table, [{key}]",
    "list_type": "a list, in square brackets",
}


def _plain_name(value: str) -> str:
    name = value.removesuffix("/")
    if "/" in name or name in RESERVED:
        raise ValueError("must be a plain name other than data, input or scratch.")
    return value


def _file_as_list(value: Any) -> Any:
    return [f"-r {value}"] if isinstance(value, str) else value


_PlainName = Annotated[str, AfterValidator(_plain_name)]
_ANY_CASE = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)


class _TomlTable(pydantic.BaseModel):
    """A table of the file. Each error's text begins with the key that it is about."""

    model_config = pydantic.ConfigDict(strict=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, values: Any) -> Any:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in values if isinstance(values, dict) else ():
            if key not in known:
                hint = did_you_mean(key, known) or f" Known here: {', '.join(known)}."
                raise ValueError(key, f"is not a known key.{hint}")
        return values


class EvaluatorTable(_TomlTable):
    """`[evaluator]`: a Python file, a shell command, or a metric over a table of labels."""

    python: str = "evaluate.py"
    openevolve: str | None = None
    thresholds: list[float] = [0.5, 0.75]
    features: list[str] = ["complexity", "diversity"]
    command: str | None = None
    validator: str | None = Field(None, alias="validate")
    metric: Annotated[str | None, _ANY_CASE] = None
    id: str = "id"
    target: str = ""
    labels: str = "hidden/labels.csv"
    ids: str = "visible/test.csv"
    timeout: float = Field(600, gt=0)
    sandbox: Annotated[SandboxKind | None, _ANY_CASE] = None
    interpreter: str | None = None
    mounts: list[str] = []
    writable: list[str] = []
    env: list[str] = []
    network: bool = False

    @model_validator(mode="after")
    def _check_kind(self) -> Self:
        keys = self.model_fields_set
        kinds = ("python", "openevolve", "command", "metric")
        if len(given := [key for key in kinds if key in keys]) > 1:
            raise ValueError(given[0], f"and {given[1]} exclude each other. Keep one.")
        if self.validator is not None and self.command is None:
            raise ValueError("validate", "needs command. In Python, define validate(submission).")
        if self.openevolve is not None:
            self.python = self.openevolve
        elif stray := keys & {"thresholds", "features"}:
            raise ValueError(min(stray), "needs openevolve. Add that, or remove this.")
        if self.metric is None:
            if stray := keys & {"id", "target", "labels", "ids"}:
                raise ValueError(min(stray), "needs metric. Add that, or remove this.")
        elif self.metric not in METRICS:
            raise ValueError("metric", f"must be one of {', '.join(METRICS)}, not {self.metric!r}.")
        elif "target" not in keys:
            raise ValueError("target", "is missing. Add it.")
        return self

    @property
    def table(self) -> Labels | None:
        """The evaluator, if it is a metric."""
        if self.metric is None:
            return None
        return Labels(self.metric, self.id, self.target, self.labels, self.ids)


class CodeTable(_TomlTable):
    """`[code]`: how a submitted program is run to get the answer that the evaluator reads."""

    command: str
    output: _PlainName
    entry: str | None = None
    input: str | None = None
    trial_input: str | None = None
    timeout: float = Field(600, gt=0)
    repeats: int = Field(1, gt=0, le=100)


class EnvironmentTable(_TomlTable):
    """`[environment]`: what the agent's code and the evaluator need."""

    requirements: Annotated[list[str], BeforeValidator(_file_as_list)] = []
    image: str | None = None
    cpus: int | None = Field(None, gt=0)
    gpus: int | None = Field(None, gt=0)

    @model_validator(mode="after")
    def _check_one_source(self) -> Self:
        if self.requirements and self.image:
            raise ValueError("requirements", "and image exclude each other. Install them in it.")
        return self


class BestTable(_TomlTable):
    """`[best]`: the best-known value."""

    value: float
    date: Annotated[str, BeforeValidator(str)] = ""  # TOML reads 2025 and 2025-11-03 as no text.
    source: str = ""
    world_record: bool = False


_METHOD_KEYS: dict[str, Any] = {
    name: (each.annotation, ... if each.default is each.empty else each.default)
    for name, each in inspect.signature(Method, eval_str=True).parameters.items()
}
MethodTable = pydantic.create_model("MethodTable", __base__=_TomlTable, **_METHOD_KEYS)
"""One of `[[methods]]`, whose keys are the fields of a `Method`."""


class SolutionTable(_TomlTable):
    """One of `[[solutions]]`: a known solution with its score, or one that must be refused."""

    path: str
    feasible: bool = True
    score: float | None = None
    tolerance: float = Field(1e-6, gt=0)

    @model_validator(mode="after")
    def _check_score(self) -> Self:
        if self.feasible == (self.score is None):
            fault = "is missing. Add it." if self.feasible else "contradicts feasible = false."
            raise ValueError("score", fault)
        return self


class Manifest(_TomlTable):
    """The whole file."""

    format: int = FORMAT
    name: str | None = None
    title: str = ""
    kind: Annotated[Kind, _ANY_CASE] = "improvable"
    direction: Annotated[Literal["minimize", "minimise", "maximize", "maximise"], _ANY_CASE] = (
        "maximize"
    )
    submission: _PlainName = "submission.csv"
    example: str | None = None
    show_score: bool | None = None
    noisy: bool | None = None
    network: bool = False
    max_mb: float = Field(256, gt=0)
    baseline: float | None = None
    best: BestTable | None = None
    methods: list[MethodTable] = []  # type: ignore[valid-type]
    solutions: list[SolutionTable] = []
    evaluator: EvaluatorTable = Field(default_factory=EvaluatorTable.model_construct)
    code: CodeTable | None = None
    environment: EnvironmentTable = Field(default_factory=EnvironmentTable.model_construct)

    @field_validator("best", "code", mode="before")
    @classmethod
    def _drop_empty_table(cls, value: Any) -> Any:
        return None if value == {} else value

    @model_validator(mode="after")
    def _check_whole(self) -> Self:
        if self.evaluator.metric:
            implied = "minimize" if METRICS[self.evaluator.metric].lower_is_better else "maximize"
            if "direction" in self.model_fields_set and self.direction[:3] != implied[:3]:
                raise ValueError("direction", f"contradicts the metric, for which it is {implied}.")
            self.direction = "minimize" if implied == "minimize" else "maximize"
        elif missing := {"direction", "submission"} - self.model_fields_set:
            raise ValueError(min(missing), "is missing. Add it.")
        if self.evaluator.openevolve and self.code:
            raise ValueError("code", "runs the submission apart, so evaluator.openevolve cannot.")
        if self.submission.endswith((".py", ".sh")) and not (
            self.code or self.evaluator.openevolve
        ):
            raise ValueError(
                "submission",
                "is a program, which could read the hidden files if the evaluator ran it. Add a "
                "[code] table with its command and output, and it will run in the sandbox.",
            )
        return self


def read_manifest(file: Path) -> Manifest:
    try:
        with task_data():
            values = tomllib.loads(read_text(file))
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{file} is not valid TOML: {error}.") from None
    if type(found := values.get("format")) is int and found != FORMAT:
        raise UsageError(f"{file}: format is {found}, but this iGym reads {FORMAT}. Upgrade iGym.")
    try:
        return Manifest.model_validate(values)
    except pydantic.ValidationError as error:
        raise UsageError(f"{file}: {_explain(error.errors()[0])}") from None


def _explain(error: Any) -> str:
    """One of pydantic's errors as a sentence in TOML's terms."""
    keys, kind = [key for key in error["loc"] if isinstance(key, str)], error["type"]
    if kind == "value_error":
        *inner, fault = error["ctx"]["error"].args
        return f"{'.'.join([*keys, *inner])} {fault}"
    key = ".".join(keys)
    if kind == "missing":
        return f"{key} is missing. Add it."
    if kind == "literal_error":
        expected = "one of " + error["ctx"]["expected"].replace("'", "")
    elif key in ("methods", "solutions"):
        expected = f"a list of tables, [[{key}]]"
    else:
        expected = _EXPECTED.get(kind, "another value").format(key=key)
    return f"{key} must be {expected}, not {error['input']!r}."
