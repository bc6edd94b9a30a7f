"""Reading the six-part reply and its action's input."""

import contextlib
import json
import re
from collections.abc import Sequence
from typing import NamedTuple

LABELS = (
    "Reflection",
    "Research Plan and Status",
    "Fact Check",
    "Thought",
    "Action",
    "Action Input",
)
STOP = "\nObservation:"

_JSON = json.JSONDecoder(strict=False)
_ESCAPE = re.compile(r'\\(["\\/nrt])')


class LabelledReply(NamedTuple):
    """A reply, split into its labelled parts."""

    reflection: str
    plan: str
    fact_check: str
    thought: str
    action: str
    action_input: str

    def __str__(self) -> str:
        return "\n".join(f"{label}: {part}" for label, part in zip(LABELS, self, strict=True))


class MissingLabel(ValueError):
    """A reply lacks a label, or has it out of order. The argument is that label."""


def parse_reply(text: str) -> LabelledReply:
    """A reply's six parts, under labels that may be bold or headings. Any rest is dropped."""
    marks: list[re.Match[str]] = []
    for label in LABELS:
        start = marks[-1].end() if marks else 0
        if not (mark := _label(label).search(text, start) or _inline(label).search(text, start)):
            raise MissingLabel(label)
        marks.append(mark)
    ends = [mark.start() for mark in marks[1:]] + [len(text)]
    *parts, action, given = (
        text[m.end() : end].strip() for m, end in zip(marks, ends, strict=True)
    )
    if end := _object(given)[1]:
        given = given[given.index("{") : end]
    elif invented := _label("Observation").search(given):
        given = given[: invented.start()].rstrip()
    return LabelledReply._make([*parts, action.strip("`*\"'. "), given])


def parse_input(text: str, keys: Sequence[str]) -> dict[str, str] | None:
    """The values of exactly these keys: from JSON or, failing that, from the keys in order."""
    found, end = _object(text)
    if not end:
        return _by_keys(text, keys)
    if found.keys() != set(keys):
        return None
    return {key: v if isinstance(v, str) else json.dumps(v) for key, v in found.items()}


def _label(name: str) -> re.Pattern[str]:
    return re.compile(rf"^[ \t#*\d.-]{{0,12}}{name}\**:(?:\*\*)?", re.MULTILINE | re.IGNORECASE)


def _inline(name: str) -> re.Pattern[str]:
    return re.compile(f"{name}:")


def _object(text: str) -> tuple[dict[str, object], int]:
    """The JSON object at the first brace, and its end; 0 if there is none."""
    with contextlib.suppress(ValueError, RecursionError):
        found, end = _JSON.raw_decode(text, text.index("{"))
        return found, end
    return {}, 0


def _by_keys(text: str, keys: Sequence[str]) -> dict[str, str] | None:
    """The values in an object that is not JSON, most often for its bare quotation marks."""
    marks: list[re.Match[str]] = []
    for key in keys:
        start = marks[-1].end() if marks else 0
        if not (mark := re.compile(rf"""["']{key}["']\s*:""").search(text, start)):
            return None
        marks.append(mark)
    if (close := text.rfind("}")) < marks[-1].end():
        return None
    values = {}
    for key, mark, end in zip(keys, marks, [*(m.start() for m in marks[1:]), close], strict=True):
        value = text[mark.end() : end].strip().removesuffix(",").rstrip()
        if len(value) > 1 and value[0] == value[-1] and value[0] in "\"'":
            value = _ESCAPE.sub(lambda escape: str(json.loads(f'"{escape[0]}"')), value[1:-1])
        values[key] = value
    return values
