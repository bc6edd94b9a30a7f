"""Finding the user's copy of a program, and what it needs to run, without starting it."""

from __future__ import annotations

import re
import shlex
import shutil
import site
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

_SYSTEM = {Path("/"), Path("/usr"), Path("/usr/local")}
"""Prefixes that every sandbox has already, and that a container must keep its own."""
_VERSION_MANAGERS = ("pyenv", "nodenv", "rbenv", "asdf", "mise")
_SHEBANG = (
    # For a long path, pip writes a shell script whose second line names the interpreter.
    r"""#!/bin/sh\n'''exec' ["']?(.+?)["']? (?:-\w+ )*"\$0\""""
    r"|#! ?(?:\S+/env +(?:-S +)?)?(\S+)"
)


@dataclass(frozen=True)
class Installed:
    """A program on this machine."""

    path: Path
    interpreter: Path | None
    """What runs it, if it is a script."""

    @property
    def launcher(self) -> str:
        """A shell script that runs it. Its own folder would bring another `python` to the path."""
        command = shlex.join(str(each) for each in (self.interpreter, self.path) if each)
        return f'exec {command} "$@"'

    @property
    def env(self) -> dict[str, str]:
        """The variables that say what it runs on."""
        found = {"IGYM_INTERPRETER": self.interpreter, "PYTHONUSERBASE": self._user_base}
        return {name: str(path) for name, path in found.items() if path}

    @property
    def software(self) -> list[Path]:
        """The paths of its code and its interpreter's, but none with its logins or settings."""
        packages = [folder for folder in self.path.parents if folder.name == "node_modules"]
        paths = [packages[-1] if packages else self.path]
        if interpreter := self.path if _is_python(self.path) else self.interpreter:
            paths += _interpreter_files(interpreter)
        if self._user_base:
            paths += self._user_base.glob("lib/python*")
        return [path for path in dict.fromkeys(paths) if path.exists()]

    @property
    def _user_base(self) -> Path | None:
        """Where `pip install --user` has put it, if it did."""
        base = Path(site.getuserbase()).resolve()
        is_script = self.interpreter and _is_python(self.interpreter)
        return base if is_script and self.path.parent == base / "bin" else None


def find_installed(name: str, folder: Path) -> Installed | None:
    """The program of this name on the path or, if the name has a slash, relative to `folder`."""
    if not (found := _which(folder / Path(name).expanduser() if "/" in name else name)):
        return None
    if _is_python(found):  # following its link would leave its virtual environment
        return Installed(found, None)
    path = found.resolve()
    with path.open("rb") as file:
        head = file.read(1024).decode(errors="replace")
    named = re.match(_SHEBANG, head)
    return Installed(path, _which(named[1] or named[2]) if named else None)


def _which(name: str | Path) -> Path | None:
    """The file that a command runs. A version manager is asked what its shim stands for."""
    if not (found := shutil.which(name)):
        return None
    path = Path(found).absolute()
    root = path.parent.parent
    if path.parent.name != "shims" or (manager := root.name.lstrip(".")) not in _VERSION_MANAGERS:
        return path
    if not (asked := shutil.which(root / "bin" / manager) or shutil.which(manager)):
        return None
    said = subprocess.run([asked, "which", path.name], capture_output=True, text=True, check=False)
    return None if said.returncode else Path(said.stdout.strip())


def _is_python(path: Path) -> bool:
    return bool(re.fullmatch(r"python[\d.]*", path.name))


def _interpreter_files(interpreter: Path) -> Iterator[Path]:
    """An interpreter's program and libraries and, for a virtual environment, its base's too."""
    for program in (interpreter, interpreter.resolve()):
        if (prefix := program.parent.resolve().parent) not in _SYSTEM:
            yield from (program, prefix / "lib", prefix / "lib64", prefix / "pyvenv.cfg")
