"""A workspace as the sandbox sees it."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from igym.sandbox.guest.files import within


@dataclass(frozen=True)
class WorkspacePaths:
    """The folders of one workspace: where its commands run, and what else they may touch."""

    name: str
    cwd: Path
    state: Path
    """Where the interpreter saves its variables."""
    writable: tuple[Path, ...] = ()
    readable: tuple[Path, ...] = ()
    software: tuple[Path, ...] = ()
    """Installed programs. They are readable too, and are not searched for credentials."""

    @cached_property
    def message(self) -> dict[str, Any]:
        """The paths as an executor is told of them."""
        cwd, state = os.path.abspath(self.cwd), os.path.abspath(self.state)

        def outside(paths: tuple[Path, ...]) -> list[str]:
            # Sandboxed code could swap a path in its own folders for a link to anywhere.
            absolute = map(os.path.abspath, paths)
            return [path for path in absolute if not within(path, cwd) and not within(path, state)]

        paths = {"cwd": cwd, "state": state, "writable": outside(self.writable)}
        shown = {
            "scanned": outside(self.readable),
            "readable": outside(self.readable + self.software),
        }
        return {"name": self.name, **paths, **shown}
