"""Defining agents, checking their settings, and finding them again."""

from __future__ import annotations

import contextlib
import copy
import functools
import hashlib
import importlib
import importlib.util
import inspect
import json
import sys
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, Protocol, TypeVar, overload

from igym.errors import IGymError, UsageError
from igym.runtime.tools.parameters import Annotations, explain
from igym.spelling import did_you_mean

if TYPE_CHECKING:
    from igym.runtime.config import RunConfig
    from igym.runtime.context import Context

P = ParamSpec("P")
T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class Agent(Generic[P, T_co]):
    """An async function of a `Context`. Calling it from another agent runs it as part of that."""

    def __init__(
        self,
        function: Callable[Concatenate[Context, P], Awaitable[T_co]],
        *,
        needs_model: bool = False,
        needs_task: bool = False,
        version: int | None = None,
        input_files: Collection[str] = (),
    ) -> None:
        self.name: str = getattr(function, "__name__", "agent")
        if not inspect.iscoroutinefunction(function) or not inspect.signature(function).parameters:
            raise UsageError(f"An agent is an async function: `async def {self.name}(ctx): ...`.")
        functools.update_wrapper(self, function, updated=())
        self.function: Callable[..., Awaitable[T_co]] = function
        self.needs_model = needs_model
        self.needs_task = needs_task
        self.version = version
        self.input_files = input_files
        self.check: Callable[[RunConfig], None] = lambda config: None
        """Raises `UsageError` if it cannot work on this machine, before a run starts."""
        self.sources: Sequence[Path] = ()
        """For one that is defined by a file and not by its function: the files that make it."""
        self.location: dict[str, str] = {
            "module": getattr(function, "__module__", ""),
            "function": getattr(function, "__qualname__", ""),
        }
        if file := getattr(inspect.unwrap(function), "__globals__", {}).get("__file__"):
            self.location["file"] = str(Path(file).resolve())

    def __call__(self, ctx: Context, /, *args: P.args, **kwargs: P.kwargs) -> Awaitable[T_co]:
        return self.function(ctx, *args, **kwargs)

    @property
    def parameters(self) -> dict[str, inspect.Parameter]:
        """Its settings."""
        return dict(list(inspect.signature(self.function).parameters.items())[1:])

    def takes(self, setting: str) -> bool:
        parameters = self.parameters
        return setting in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values())

    def check_settings(self, given: Mapping[str, Any], *, new: Collection[str]) -> dict[str, Any]:
        """Settings as the function takes them. Text is read as the annotation asks.

        For those in `new`, a validator finds `new_run` in its context: a stored one needs no file.
        """
        parameters = self.parameters
        rest = next((p for p in parameters.values() if p.kind is p.VAR_KEYWORD), None)
        for name, parameter in parameters.items():
            variadic = parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
            if name not in given and parameter.default is parameter.empty and not variadic:
                raise UsageError(f"{self.name} needs the setting {name}: -A {name}=VALUE.")
        checked = {}
        for name, value in given.items():
            if (declared := parameters.get(name, rest)) is None:
                known = ", ".join(parameters) or "none"
                raise UsageError(f"{self.name} has no setting {name!r}. It has: {known}.")
            checked[name] = self._convert(name, declared, value, name in new)
        return checked

    def _convert(self, name: str, parameter: inspect.Parameter, value: Any, new: bool) -> Any:
        if type(value) is type(parameter.default) and value == parameter.default:
            return value
        import pydantic

        kind: Any = str if isinstance(parameter.default, str) else Any
        if parameter.annotation is not parameter.empty:
            with contextlib.suppress(NameError):
                kind = Annotations(self.function).of(parameter)
        try:
            adapter = pydantic.TypeAdapter(kind)
        except pydantic.PydanticUserError:
            return value
        readings = [str(value) if isinstance(value, Text) else value]
        if isinstance(value, str):
            with contextlib.suppress(ValueError):
                parsed = json.loads(value)
                untyped = isinstance(value, Text) and (kind is Any or parsed is None)
                readings.insert(0 if untyped else 1, parsed)
            readings.append([str(value)])  # one item of a list
        problems = []
        for reading in readings:
            try:
                return adapter.validate_python(reading, context={"new_run": new})
            except pydantic.ValidationError as error:
                problems.append(explain(error))
        raise UsageError(f"{self.name} cannot take {name}={value}: {problems[0]}.")


class Text(str):
    """A setting from the command line, whose type is yet to be worked out."""


class _AgentDecorator(Protocol):
    def __call__(
        self, function: Callable[Concatenate[Context, P], Awaitable[T]], /
    ) -> Agent[P, T]: ...


@overload
def agent(function: Callable[Concatenate[Context, P], Awaitable[T]], /) -> Agent[P, T]: ...
@overload
def agent(
    *,
    needs_model: bool = False,
    needs_task: bool = False,
    version: int | None = None,
    input_files: Collection[str] = (),
) -> _AgentDecorator: ...
def agent(function: Any = None, /, **options: Any) -> Any:
    """Make an agent of an async function. Its keyword parameters are its settings.

    Args:
        needs_model, needs_task: A run without one is refused before it starts.
        version: Raise it when the agent's steps change. Older runs then restart when they are
            resumed, and experiments tell contestants apart by it and not by the source.
        input_files: The settings that name a file. Experiments tell these apart by content.
    """
    make: Any = functools.partial(Agent, **options)
    return make if function is None else make(function)


AgentLike = Agent[..., Any] | Callable[..., Awaitable[Any]] | str | Path


def load_agent(spec: AgentLike) -> Agent[..., Any]:
    """An agent, by a registered name, `file.toml`, `file.py:function` or `module:function`."""
    if not isinstance(spec, str | Path):
        return spec if isinstance(spec, Agent) else Agent(spec)
    if (spec := str(spec)).lower().endswith(".toml"):
        return find_agent({"file": spec})
    source, colon, function = spec.rpartition(":")
    if colon:
        key = "file" if source.endswith(".py") else "module"
        return find_agent({key: source, "function": function})
    if spec.endswith(".py"):
        raise UsageError(f"Name the function too: {spec}:FUNCTION.")
    from importlib.metadata import entry_points

    registered = entry_points(group="igym.agents")
    if spec not in registered.names:
        if inside := sorted(Path(spec).expanduser().glob("*.toml")):
            raise UsageError(f"Name the agent's file: {' or '.join(map(str, inside))}.")
        raise UsageError(
            f"There is no agent {spec!r}.{did_you_mean(spec, registered.names)} "
            f"Use one of {', '.join(sorted(registered.names))}, file.py:function or file.toml."
        )
    return _placed(registered[spec].load(), spec, {"name": spec})


def find_agent(location: Mapping[str, str]) -> Agent[..., Any]:
    """The agent that a run stored the location of."""
    if "name" in location:
        return load_agent(location["name"])
    if "function" not in location:
        from importlib.metadata import entry_points

        path = Path(location["file"]).expanduser().resolve()
        described = entry_points(group="igym.agent_files")["toml"].load()(path)
        return _placed(described, described.name, {"file": str(path)})
    module, file, function = location.get("module", ""), location.get("file"), location["function"]
    remedy = "Give the agent: -a file.py:function, or agent= in Python."
    if "<" in function:
        raise UsageError(f"{function} is not at the top of a module. {remedy}")
    if module == "__main__" and not file and not hasattr(sys.modules[module], function):
        raise UsageError(
            f"{function} was defined in a notebook or at a prompt. Define it again and pass it as "
            f"agent=, or save it in a file and give -a file.py:{function}."
        )
    try:
        if file and ("." not in module or module == "__main__") and Path(file).is_file():
            loaded = _import_file(Path(file).resolve())
        elif module and (module != "__main__" or not file):
            if file and len(parents := Path(file).parents) > module.count("."):
                depth = module.count(".") + (Path(file).stem == "__init__")
                sys.path += {str(parents[depth])} - set(sys.path)
            loaded = importlib.import_module(module)
        else:
            missing = Path(file or "")
            beside = (path.name for path in missing.parent.glob("*.py"))
            hint = did_you_mean(missing.name, beside) or f" {remedy}"
            raise UsageError(f"There is no file {file}.{hint}")
    except IGymError:
        raise
    except Exception as error:
        if not (
            isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}.")
        ):
            remedy = "Mend that, and try again."  # the module was found
        if "asyncio.run()" in str(error):
            remedy = 'Put the code that starts a run under `if __name__ == "__main__":`.'
        raise UsageError(f"Cannot import {file or module}: {_where(error)}. {remedy}") from error
    if not hasattr(loaded, function):
        agents = [name for name, value in vars(loaded).items() if isinstance(value, Agent)]
        remedy = f"Its agents: {', '.join(agents)}." if agents else remedy
        raise UsageError(f"{file or module} has no function {function!r}. {remedy}")
    place = {**location, "file": str(Path(file).resolve())} if file else dict(location)
    return _placed(getattr(loaded, function), function, place)


def _placed(function: Any, name: str, location: dict[str, str]) -> Agent[..., Any]:
    placed = copy.copy(load_agent(function))
    placed.name, placed.location = name, location
    return placed


def _import_file(path: Path) -> ModuleType:
    """Import a file as Python would run it, with its folder on the path; again if it changed."""
    source = path.read_bytes()
    version = hashlib.blake2b(source).digest()
    name = path.stem
    for candidate in (name, "__main__"):
        module = sys.modules.get(candidate)
        file = getattr(module, "__file__", None)
        if module and file and Path(file).resolve() == path:
            if getattr(module, "__igym_source__", version) == version:
                return module
        elif module and candidate == name:
            name = f"{name}_{hashlib.blake2b(bytes(path), digest_size=4).hexdigest()}"
    if getattr(module := sys.modules.get(name), "__igym_source__", None) == version and module:
        return module
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    sys.path[:0] = {str(path.parent)} - set(sys.path)
    try:
        # Not through cached bytecode, which misses an edit made within the same second.
        exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    except BaseException:
        del sys.modules[name]
        raise
    vars(module)["__igym_source__"] = version
    return module


def _where(error: Exception) -> str:
    import traceback

    frames = [f for f in traceback.extract_tb(error.__traceback__)[1:] if f.filename != __file__]
    line = f" (line {frames[0].lineno})" if frames and frames[0].name == "<module>" else ""
    return f"{type(error).__name__}: {error}{line}"
