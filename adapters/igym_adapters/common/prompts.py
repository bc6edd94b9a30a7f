"""A scaffold's templates: read once, checked, and stored in the run."""

from __future__ import annotations

import functools
import os
import tomllib
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Self

import igym
from igym.errors import UsageError
from igym.formatting import clip
from igym.spelling import did_you_mean
from igym_adapters.common.replies import language_of
from igym_adapters.common.text import duration, fenced

if TYPE_CHECKING:
    import jinja2

_SHARED = Path(__file__).with_name("prompts.toml")

Templates = Path | Mapping[str, str]
"""A TOML file of templates, or the templates themselves by name."""


class Prompts:
    """Named templates. The values put into one are never read as a template themselves.

    A run keeps the templates that it began with, until it is restarted.
    """

    def __init__(self, sources: Mapping[str, str], parts: Sequence[Templates] = ()) -> None:
        self._sources = sources
        self._parts = parts

    @classmethod
    async def load(
        cls, ctx: igym.Context, *parts: Templates, override: str | os.PathLike[str] | None = None
    ) -> Self:
        """The shared templates, then those of `parts`, then the user's from `override`."""

        def prompts() -> dict[str, str]:
            return cls.read(*parts, override=override)

        return cls(await ctx.step(prompts), parts)

    @staticmethod
    def read(*parts: Templates, override: str | os.PathLike[str] | None = None) -> dict[str, str]:
        """The templates as they are on disk now. Raises `UsageError` for a faulty `override`."""
        built_in: dict[str, str] = {}
        for part in (_SHARED, *parts):
            built_in.update(_read(part) if isinstance(part, Path) else part)
        own = _read(Path(override).expanduser()) if override else {}
        for name, source in own.items():
            _check(f"{override}", name, source, built_in)
        return built_in | own

    def render(self, name: str, /, **values: object) -> str:
        import jinja2

        if name not in self._sources:  # the run began on a release that lacked it
            self._sources = self.read(*self._parts) | dict(self._sources)
        try:
            return _compiled(self._sources[name]).render(values).strip()
        except (jinja2.TemplateError, TypeError) as error:
            raise UsageError(
                f"The prompt {name!r} cannot be filled in: {error}. Mend it and restart the run."
            ) from None


def _read(path: Path) -> dict[str, str]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UsageError(f"Cannot read the prompts in {path}: {error.strerror}.") from None
    except ValueError as error:
        raise UsageError(
            f"Cannot read the prompts in {path}: {error}. "
            "Save it as TOML in UTF-8, with entries such as name = '''text'''."
        ) from None


def _check(file: str, name: str, source: object, built_in: Mapping[str, str]) -> None:
    import jinja2

    if name not in built_in:
        raise UsageError(f"{file}: there is no prompt {name!r}. {_choices(name, built_in)}")
    if not isinstance(source, str):
        raise UsageError(f"{file}: the prompt {name!r} must be text: {name} = '''...'''.")
    try:
        _compiled(source)
    except jinja2.TemplateSyntaxError as error:
        raise UsageError(
            f"{file}: line {error.lineno} of the prompt {name!r}: {error.message} "
            "(put literal braces between {% raw %} and {% endraw %})."
        ) from None
    known = _placeholders(built_in[name])
    if unknown := min(_placeholders(source) - known, default=None):
        raise UsageError(
            f"{file}: the prompt {name!r} has no placeholder {unknown!r}. "
            + _choices(unknown, known)
        )


def _choices(wrong: str, known: Collection[str]) -> str:
    choices = ", ".join(sorted(known)) or "none"
    return f"{did_you_mean(wrong, known)} The choices are: {choices}.".lstrip()


def _placeholders(source: str) -> set[str]:
    """The variables that a template uses, and as `.name` the attributes."""
    from jinja2 import meta, nodes

    tree = _environment().parse(source)
    attributes = {
        f".{node.attr}"
        for node in tree.find_all(nodes.Getattr)
        if getattr(node.node, "name", None) != "loop"
    }
    return meta.find_undeclared_variables(tree) | attributes


@functools.lru_cache(maxsize=512)
def _compiled(source: str) -> jinja2.Template:
    return _environment().from_string(source)


@functools.cache
def _environment() -> jinja2.Environment:
    from jinja2 import StrictUndefined
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    verdicts: dict[tuple[type, str], bool] = {}

    class Environment(ImmutableSandboxedEnvironment):
        """Sandboxed, because templates also come out of run folders, which people pass around."""

        def is_safe_attribute(self, obj: object, attr: str, value: object) -> bool:
            if (key := (type(obj), attr)) not in verdicts:  # Jinja's slow check needs no more
                verdicts[key] = super().is_safe_attribute(obj, attr, value)
            return verdicts[key]

    environment = Environment(undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters.update(clip=clip, duration=duration, fenced=fenced, language=language_of)
    return environment
