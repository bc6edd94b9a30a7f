"""Lengths of time and fenced text, as prompts give them to a model."""

import re


def duration(seconds: float) -> str:
    """Such as `45 s`, `7 min 30 s`, `20 min` or `11 h 59 min`, rounded down."""
    if seconds < 120:
        return f"{int(seconds)} s"
    minutes, rest = divmod(int(seconds), 60)
    parts = (minutes // 60, "h"), (minutes % 60, "min"), (rest if minutes < 10 else 0, "s")
    return " ".join(f"{n} {unit}" for n, unit in parts if n)


def fenced(text: str, language: str = "") -> str:
    """`text` in a fence that nothing inside it can close."""
    fence = "`" * (max(map(len, re.findall(r"`{3,}", text)), default=2) + 1)
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"
