"""A function's parameters as a JSON schema, and a model's arguments as the function's."""

from __future__ import annotations

import contextlib
import inspect
import json
import re
import sys
import types
import typing
from collections.abc import Callable, Mapping
from functools import cached_property
from inspect import Parameter
from typing import TYPE_CHECKING, Annotated, Any

from igym import syntax
from igym.errors import ToolError, UsageError

if TYPE_CHECKING:
    from pydantic import BaseModel, ValidationError

_MOST_REPAIRS = 4
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
_JSON_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean"}


class Annotations:
    """Resolves a function's annotations one by one, so that the others need not resolve.

    Make it while the function is being defined: only then can local classes be found.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        plain = inspect.unwrap(function)
        if not inspect.isroutine(plain) and not inspect.isclass(plain):
            plain = type(plain).__call__
        self._function, self._locals = plain, dict[str, Any]()
        frame = inspect.currentframe() if "<locals>" in getattr(plain, "__qualname__", "") else None
        while frame and not any(c is getattr(plain, "__code__", 0) for c in frame.f_code.co_consts):
            frame = frame.f_back
        if frame:
            quoted = (p.annotation for p in inspect.signature(plain).parameters.values())
            names = re.findall(r"\w+", " ".join(map(str, quoted)))
            self._locals = {name: frame.f_locals[name] for name in {*names} & {*frame.f_locals}}

    def of(self, parameter: Parameter) -> Any:
        holder = type("Holder", (), {"__annotations__": {"it": parameter.annotation}})
        scope = getattr(self._function, "__globals__", {}) | self._locals
        return typing.get_type_hints(holder, scope, include_extras=True)["it"]


class Parameters:
    """The parameters of the tool `name` that a model gives, with a docstring's descriptions.

    Importing pydantic takes a third of a process's start. So where all are plain strings, numbers
    or flags, it is loaded only for arguments that have to be converted or refused.
    """

    def __init__(
        self,
        name: str,
        declared: Mapping[str, Parameter],
        annotations: Annotations,
        descriptions: Mapping[str, str | None],
    ) -> None:
        self._name = name
        self._declared = declared
        self._annotations = annotations
        self._descriptions = descriptions

    def schema(self) -> dict[str, Any]:
        if self._plain_types is not None:
            return self._plain_schema(self._plain_types)
        from pydantic import PydanticUserError

        try:
            schema = self._model.model_json_schema()
        except PydanticUserError as error:
            raise self._unusable(error) from None
        for part in (schema, *schema["properties"].values()):
            part.pop("title", None)
        return schema

    def without_notes(self) -> Parameters | None:
        """These parameters less their notes and `Field` defaults, or None if they have none."""
        if self._plain_types is not None:
            return None
        from pydantic import Field
        from pydantic.fields import FieldInfo

        plain = {}
        for name, parameter in self._declared.items():
            kind, default = self._type(parameter), parameter.default
            if any(map(_words, notes := getattr(kind, "__metadata__", ()))):
                kind = Annotated[kind.__origin__, None, *(n for n in notes if not _words(n))]
                plain[name] = parameter.replace(annotation=kind)
            if isinstance(default, FieldInfo):
                plain[name] = parameter.replace(
                    annotation=kind, default=Field(default_factory=list)
                )
        declared = {**self._declared, **plain}
        return (
            Parameters(self._name, declared, self._annotations, self._descriptions)
            if plain
            else None
        )

    def validate(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments by name, or a `ToolError` that tells a model what to mend."""
        complete = {**self._defaults, **arguments}
        if {name: type(value) for name, value in complete.items()} == self._plain_types:
            return complete
        from pydantic import ValidationError

        with contextlib.suppress(ValidationError):
            return self._by_name(self._model.model_validate(arguments))
        problem = ""
        for _ in range(_MOST_REPAIRS):
            try:
                try:  # As JSON, where text may be a date or a member of an enum, however strict.
                    text = json.dumps(arguments)
                except (TypeError, ValueError):
                    return self._by_name(self._model.model_validate(arguments))
                return self._by_name(self._model.model_validate_json(text))
            except ValidationError as error:
                problem = explain(error)
                if (repaired := self._repair(arguments, error)) is None:
                    break
                arguments = repaired
        names = ", ".join(str(field.alias) for field in self._model.model_fields.values())
        raise ToolError(f"Invalid arguments for {self._name}({names}): {problem}. Nothing was run.")

    @cached_property
    def _defaults(self) -> dict[str, Any]:
        return {name: p.default for name, p in self._declared.items() if p.default is not p.empty}

    @cached_property
    def _plain_types(self) -> dict[str, type] | None:
        """Each parameter's type, if all are among `_JSON_TYPES`, with a default of that type."""
        try:
            kinds = {name: self._type(parameter) for name, parameter in self._declared.items()}
        except NameError as error:
            raise self._unusable(error) from None
        plain = (
            all(type(kind) is type and kind in _JSON_TYPES for kind in kinds.values())
            and all(type(default) is kinds[name] for name, default in self._defaults.items())
            and all(parameter.kind not in _VARIADIC for parameter in self._declared.values())
        )
        return kinds if plain else None

    def _plain_schema(self, kinds: Mapping[str, type]) -> dict[str, Any]:
        """What pydantic would give, in the same order: stored runs hold its digest."""
        properties: dict[str, Any] = {}
        for name, kind in kinds.items():
            properties[name] = {"default": self._defaults[name]} if name in self._defaults else {}
            if words := self._descriptions.get(name):
                properties[name]["description"] = words
            properties[name]["type"] = _JSON_TYPES[kind]
        schema = {"additionalProperties": False, "properties": properties}
        if required := [name for name in kinds if name not in self._defaults]:
            schema["required"] = required
        return schema | {"type": "object"}

    def _repair(self, given: Mapping[str, Any], error: ValidationError) -> dict[str, Any] | None:
        """Mend what models do: send null for a default, JSON as a string, or the other way."""
        optional = {f.alias for f in self._model.model_fields.values() if not f.is_required()}
        arguments = dict(given)
        for problem in error.errors():
            path, value = problem["loc"], problem["input"]
            if len(path) == 1 and value is None and path[0] in optional:
                arguments.pop(str(path[0]), None)
            elif problem["type"] == "string_type" and isinstance(value, dict):
                arguments = _replaced(arguments, path, value, json.dumps(value, default=str))
            elif isinstance(value, str) and problem["type"].endswith(
                ("_type", "_parsing", "enum", "literal_error")
            ):
                arguments = _replaced(arguments, path, value, _decoded(value))
        return None if arguments == given else arguments

    def _by_name(self, model: BaseModel) -> dict[str, Any]:
        named = {name[2:]: value for name, value in vars(model).items()}
        omitted = {name[2:] for name in vars(model).keys() - model.model_fields_set}
        for name in omitted - self._declared.keys():  # a key of `**kwargs: Unpack[...]`
            del named[name]
        return (model.model_extra or {}) | named

    @cached_property
    def _model(self) -> type[BaseModel]:
        import pydantic

        fields: dict[str, Any] = {}
        config = pydantic.ConfigDict(extra="forbid", coerce_numbers_to_str=True)
        try:
            for name, parameter in self._declared.items():
                kind, default = self._type(parameter), parameter.default
                if parameter.kind is Parameter.VAR_POSITIONAL:
                    fields[f"p_{name}"] = self._field(name, list[kind], [])  # type: ignore[valid-type]
                elif parameter.kind is not Parameter.VAR_KEYWORD:
                    fields[f"p_{name}"] = self._field(name, kind, default)
                elif getattr(typing.get_origin(kind), "_name", "") == "Unpack":
                    for key, (hint, required) in _keys(typing.get_args(kind)[0]).items():
                        default = Parameter.empty if required else None
                        fields[f"p_{key}"] = self._field(key, hint, default)
                else:
                    config["extra"] = "allow"
                    fields["__pydantic_extra__"] = (dict[str, kind], pydantic.Field(init=False))  # type: ignore[valid-type]
            return pydantic.create_model(self._name, __config__=config, **fields)
        except (NameError, pydantic.PydanticUserError) as error:
            raise self._unusable(error) from None

    def _type(self, parameter: Parameter) -> Any:
        if parameter.annotation is not Parameter.empty:
            return self._annotations.of(parameter)
        return Any if parameter.kind in _VARIADIC else type(parameter.default)

    def _field(self, name: str, kind: Any, default: object) -> tuple[Any, Any]:
        from pydantic import Field
        from pydantic.fields import FieldInfo

        if isinstance(default, FieldInfo):
            kind, default = Annotated[kind, default], Parameter.empty
        # The alias lets a parameter be called `schema`, `copy` or `_x`.
        options: dict[str, Any] = {"alias": name}
        notes = map(_words, getattr(kind, "__metadata__", ()))
        if words := self._descriptions.get(name) or " ".join(filter(None, notes)):
            options["description"] = words
        if default is not Parameter.empty:
            options["default"] = default
        return _for_pydantic(kind), Field(**options)

    def _unusable(self, error: Exception) -> UsageError:
        return UsageError(
            f"The parameters of the tool {self._name} must be JSON types, dataclasses or pydantic "
            f"models: {str(error).splitlines()[0]}"
        )


def check_annotated(tool: str, parameter: Parameter) -> None:
    """Raise unless the parameter's type is stated, or plain from its default."""
    plain = parameter.kind in _VARIADIC or type(parameter.default) in (str, int, float, bool)
    if parameter.annotation is Parameter.empty and not plain:
        raise UsageError(
            f"The parameter {parameter.name!r} of the tool {tool} needs a type annotation, "
            f"such as `{parameter.name}: str`. The model is told the types."
        )


def explain(error: ValidationError) -> str:
    """A validation error on one line, without the links and versions of pydantic's own text."""
    return "; ".join(
        f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}".removeprefix(": ")
        for problem in error.errors()[:10]
    )


def _words(note: object) -> str:
    """The description in an `Annotated` type's note, if that is a string or a `Doc`."""
    words = getattr(note, "documentation", note)
    return words if isinstance(words, str) else ""


def _decoded(text: str) -> object:
    """The value that the text spells in JSON or Python, or else the text."""
    for read in (json.loads, syntax.literal):
        with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return json.loads(json.dumps(read(text.strip())))
    return text


def _replaced(tree: Any, path: tuple[int | str, ...], old: object, new: object) -> Any:
    """A copy with `new` for the `old` on an error's path, which also names members of unions."""
    if not path:
        return new if tree == old else tree
    key, rest = path[0], path[1:]
    if isinstance(tree, dict) and key in tree:
        return {**tree, key: _replaced(tree[key], rest, old, new)}
    if isinstance(tree, list) and isinstance(key, int) and key < len(tree):
        return [*tree[:key], _replaced(tree[key], rest, old, new), *tree[key + 1 :]]
    return _replaced(tree, rest, old, new)


def _keys(typed_dict: Any) -> dict[str, tuple[Any, bool]]:
    """Each key's type, and whether it is required."""
    keys = {}
    for key, hint in typing.get_type_hints(typed_dict, include_extras=True).items():
        required, origin = key in typed_dict.__required_keys__, typing.get_origin(hint)
        if origin in (typing.Required, typing.NotRequired):
            hint, required = typing.get_args(hint)[0], origin is typing.Required
        keys[key] = hint, required
    return keys


def _for_pydantic(kind: Any, within: tuple[Any, ...] = ()) -> Any:
    """The type without `typing.TypedDict`, which pydantic refuses before Python 3.12."""
    if sys.version_info >= (3, 12):
        return kind
    if kind in within:
        return dict[str, Any]
    if typing.is_typeddict(kind):
        import typing_extensions

        marks, make = (typing.NotRequired, typing.Required), vars(typing_extensions)["TypedDict"]
        keys = {
            key: marks[required][_for_pydantic(hint, (*within, kind))]
            for key, (hint, required) in _keys(kind).items()
        }
        return make(kind.__name__, keys)
    origin: Any = typing.get_origin(kind)
    given = typing.get_args(kind)
    if (arguments := tuple(_for_pydantic(each, within) for each in given)) == given:
        return kind
    return (typing.Union if origin is types.UnionType else origin)[arguments]
