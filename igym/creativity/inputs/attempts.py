"""The solution behind each of a run's submissions."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress

from igym.creativity.inputs.solutions import Part, Solution, Unreadable, parse, shown
from igym.runtime.journal.answer import Attempt
from igym.runtime.journal.reader import RunRecord
from igym.runtime.workspace.sources import MAX_FILE, is_source

_SUBMISSION_SHOWN = 10_000
_NAME = re.compile(r"[A-Za-z_]\w*")
_FUNCTION = re.compile(r"^(?:async def|def|class) +(\w+)", re.MULTILINE)


def episode_solutions(record: RunRecord) -> Iterator[tuple[Attempt, Solution]]:
    """Each episode with its plan, the code that made it, and its workspace's source files."""
    submission = (record.config.task_view or {}).get("submission")
    shared: dict[Part, Part] = {}  # episodes have most of their files in common
    sessions: dict[str, list[tuple[str, set[str]]]] = {}

    def wanted(path: str) -> bool:
        return is_source(path) or path == submission

    for attempt in record.episodes:
        code = (attempt.code or "").strip()
        earlier = sessions.setdefault(attempt.workspace, [])
        # Files come first, so that the early pieces of a large workspace are described only once.
        parts: list[Part] = []
        submitted = b""
        for path, content in record.files(attempt, MAX_FILE, wanted):
            if is_source(path):
                with suppress(Unreadable):
                    files = parse(shown(path), content)
                    parts += [part for part in files if part.text.strip() not in code]
            else:
                submitted = content[:_SUBMISSION_SHOWN]
        parts += [Part("code run earlier", text, ".py") for text in _needed(code, earlier)]
        parts += [Part("plan", (attempt.plan or "").strip()), Part("code", code, ".py")]
        parts = [part for part in parts if part.text]
        earlier.append((code, set(_FUNCTION.findall(code))))
        if not parts:  # the answer was written down directly, and is all that there is
            with suppress(Unreadable):
                parts = parse("submission", submitted)
        own = tuple(shared.setdefault(part, part) for part in parts)
        yield attempt, Solution(f"Attempt {attempt.id}", own)


def _needed(code: str, earlier: list[tuple[str, set[str]]]) -> list[str]:
    """The code that defined what `code` calls, from earlier episodes' code and what it defines."""
    defined = set(_FUNCTION.findall(code))
    missing, needed = _called(code) - defined, []
    for text, defines in reversed(earlier):
        if defines & missing:
            needed.append(text)
            defined |= defines
            missing = (missing | _called(text)) - defined
    return needed[::-1]


def _called(code: str) -> set[str]:
    return set(_NAME.findall(re.sub(r"#.*|\.\w+", " ", code)))
