"""Figures, text and JSON as iGym prints them. Every command imports this, so keep it light."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Mapping
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from igym.models import Usage

INSIDE_EVALUATOR = "The program ran inside its evaluator, so it could have forged its score."
_CONTROL = "\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff"


def plain(text: object, *, one_line: bool = False) -> str:
    """Text with its control characters spelled out, so that it cannot steer a terminal.

    With `one_line`, tabs and line breaks are spelled out too.
    """
    breaks = "\t\n\u2028\u2029" if one_line else ""
    return re.sub(f"[{_CONTROL}{breaks}]", lambda match: ascii(match[0])[1:-1], str(text))


def clip(text: str, limit: int) -> str:
    """The text or, if it is longer, `limit` characters of its ends with a marker between them."""
    if len(text) <= limit:
        return text
    head, omitted = limit // 2, len(text) - limit
    return f"{text[:head]}\n[... {omitted} characters omitted ...]\n{text[head + omitted :]}"


def count(number: int, noun: str) -> str:
    """A number with its noun: `1 run`, `2 runs`."""
    return f"{number:,} {noun}{'s' * (number != 1)}"


def number(value: float | None, form: str = ".6g") -> str:
    """A number in the given format, or a dash for None."""
    return "-" if value is None else format(value, form)


def tokens(usage: Usage) -> str:
    """The total tokens, with "about" if they were estimated."""
    return f"{'about ' * usage.estimated}{usage.total_tokens:,}"


def money(cost: float | None) -> str:
    """An amount in US dollars, or "cost unknown"."""
    return "cost unknown" if cost is None else f"${cost:.4f}" if cost < 1 else f"${cost:,.2f}"


def cost(usage: Usage) -> str:
    """The cost of some usage, for a place that is already headed "cost"."""
    return "unknown" if usage.cost is None else "about " * usage.estimated + money(usage.cost)


def duration(seconds: float) -> str:
    """A length of time: `4.2s`, `3m05s`, `2h10m`."""
    minutes, rest = divmod(int(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60}h{minutes % 60:02}m"
    return f"{minutes}m{rest:02}s" if minutes else f"{seconds:.1f}s"


def as_json(value: object) -> bytes:
    """Any value as strict JSON on one line. Paths, dataclasses and models take their usual form."""
    from pydantic_core import to_json

    try:
        return to_json(value, fallback=repr, inf_nan_mode="null", bytes_mode="base64")
    except ValueError:  # a lone surrogate, as in the name of a file that is not UTF-8
        return to_json(_unicode(value), fallback=repr, inf_nan_mode="null", bytes_mode="base64")


def _unicode(value: Any) -> Any:
    """The value with every lone surrogate in it replaced."""
    if isinstance(value, str | PurePath):
        return str(value).encode(errors="replace").decode()
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    elif hasattr(value, "model_construct"):
        value = dict(value)
    if isinstance(value, Mapping):
        return {_unicode(key): _unicode(item) for key, item in value.items()}
    return tuple(map(_unicode, value)) if isinstance(value, list | tuple | set) else value
