"""Which of a workspace's files are code or a write-up. Judges read those, so they always stay."""

import os
from pathlib import PurePath

MAX_FILE = 20 * 2**20
"""Bytes, with a notebook's outputs."""

PROSE = {".md", ".markdown", ".rst", ".tex", ".txt"}
CODE = {
    *(".py", ".pyx", ".ipynb", ".r", ".rmd", ".qmd", ".jl", ".m", ".sh", ".sql", ".lean", ".mzn"),
    *(".c", ".h", ".cc", ".cpp", ".cxx", ".hpp", ".cu", ".f90", ".rs", ".go", ".zig", ".swift"),
    *(".java", ".kt", ".scala", ".cs", ".js", ".ts", ".rb", ".pl", ".lua", ".hs", ".ml"),
}
_NOT_OWN_WORK = {"__pycache__", "__MACOSX", "node_modules", "site-packages"}


def suffix_of(path: str | PurePath) -> str:
    return os.path.splitext(path)[1].lower()


def is_own_work(name: str) -> bool:
    """Whether a file or folder of this name may be part of a solution."""
    return not name.startswith(".") and name not in _NOT_OWN_WORK


def is_source(path: str) -> bool:
    """Whether a file in a workspace is code or a write-up. There, `.txt` is mostly data."""
    suffix = suffix_of(path)
    wanted = suffix in CODE or (suffix in PROSE and suffix != ".txt")
    return wanted and all(map(is_own_work, path.split("/")))
