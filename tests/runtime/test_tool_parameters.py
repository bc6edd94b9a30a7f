"""Parameters as people write them for other SDKs, and arguments as models send them."""

from __future__ import annotations

import dataclasses
import datetime
import enum
import json
from collections.abc import Callable
from typing import Annotated, Literal, NotRequired, TypedDict, Unpack

import pydantic
import pytest
from pydantic import Field
from typing_extensions import Doc

import igym
from igym.errors import ToolError, UsageError
from igym.testing import ScriptedModel, call


def result(tool, **arguments):
    return tool.bind(tool.validate(arguments))()


class Colour(enum.Enum):
    RED = "red"


class Size(TypedDict):
    width: int
    unit: NotRequired[str]


class Box(TypedDict):
    sizes: list[Size]


class Booking(pydantic.BaseModel, strict=True):
    day: datetime.date
    colour: Colour
    seats: tuple[int, int]


def test_fields_and_notes_describe_and_constrain():
    @igym.tool
    def weigh(
        count: int = Field(gt=0, description="How many."),
        unit: Annotated[str, "The unit."] = "kg",
        tags: Annotated[list[str], Doc("Labels.")] = Field(default_factory=list),  # noqa: B008
        scale: float = Field(2.0),
        exact=False,
    ):
        return count, unit, tags, scale, exact

    schema = weigh.schema.parameters
    described = [each.get("description") for each in schema["properties"].values()]
    assert described == ["How many.", "The unit.", "Labels.", None, None]
    assert (schema["required"], schema["properties"]["exact"]["type"]) == (["count"], "boolean")
    assert result(weigh, count=1) == (1, "kg", [], 2.0, False)
    with pytest.raises(ToolError, match="count: Input should be greater than 0"):
        result(weigh, count=0)


@pytest.mark.parametrize(
    "section",
    [
        "Args:\n    x (int): The thing.",
        "Parameters\n----------\nx : int\n    The thing.",
        ":param x: The thing.",
    ],
)
def test_docstring_styles(section):
    def f(x: int): ...

    f.__doc__ = f"Do it.\n\n{section}\n"
    schema = igym.tool(f).schema
    assert schema.description == "Do it."
    assert schema.parameters["properties"]["x"]["description"] == "The thing."


def test_such_a_tool_keeps_the_label_that_stored_runs_know():
    def old(a: Annotated[str, "A note.", Field(max_length=3)], b: int = Field(5, gt=0)):
        """Old."""

    assert igym.tool(old).label == "old@1ceef4f3"


def test_plain_parameters_fare_as_they_do_with_pydantic(monkeypatch):
    def none(): ...

    def optional(title: str = "é", flag=True, *, scale: float = 0.5): ...

    def mixed(type: int, schema: str, default: float, on: bool = False):
        """Mix.

        Args:
            type: A kind.
            on: Whether to.
        """

    def fate(function, arguments):
        try:
            return sorted((k, repr(v)) for k, v in igym.tool(function).validate(arguments).items())
        except ToolError as error:
            return str(error)

    def fates():
        given = {"type": 1, "schema": "s", "default": 2.0}
        slips = [{"type": True}, {"type": "1"}, {"default": 2}, {"schema": 3}, {"on": None}]
        calls = [{}, {"flag": 0}, {"other": 1}, given, *(given | slip for slip in slips)]
        return [
            (json.dumps(igym.tool(each).schema.parameters), [fate(each, call) for call in calls])
            for each in (none, optional, mixed)
        ]

    plain = fates()
    monkeypatch.setattr("igym.runtime.tools.parameters.Parameters._plain_types", None)
    assert plain == fates()


def test_typed_dicts_and_local_classes():
    @dataclasses.dataclass
    class Local:
        x: int

    @igym.tool
    def pack(box: Box | None, local: Local):
        return box, local

    given = {"sizes": [{"width": "2"}]}
    assert result(pack, box=given, local={"x": 1}) == ({"sizes": [{"width": 2}]}, Local(1))
    assert pack.schema.parameters["$defs"]["Size"]["required"] == ["width"]


def test_positional_and_variadic_parameters():
    @igym.tool
    def spread(a: int, /, b: int, *rest: int, **more: float):
        return a, b, rest, more

    @igym.tool
    def unpack(**size: Unpack[Size]):
        return size

    assert result(spread, a=1, b=2, rest=[3], z="4") == (1, 2, (3,), {"z": 4.0})
    assert result(spread, a=1, b=2) == (1, 2, (), {})
    assert result(unpack, width="1") == {"width": 1}
    assert unpack.schema.parameters["required"] == ["width"]


async def test_a_context_may_be_optional_and_no_model_can_give_it():
    @igym.tool
    def look(sandbox: igym.ToolContext | None = None, **more: str): ...

    assert (look.context_kind, look.schema.parameters["properties"]) == ("tool", {})
    with pytest.raises(ToolError, match="no parameter 'sandbox'"):
        look.validate({"sandbox": "mine"})


def test_arguments_are_validated_as_json():
    @igym.tool
    def book(booking: Booking):
        return booking

    wanted = Booking(day=datetime.date(2027, 1, 2), colour=Colour.RED, seats=(1, 2))
    assert result(book, booking=wanted.model_dump(mode="json")) == wanted
    assert result(book, booking=wanted.model_dump_json()) == wanted
    assert result(book, booking=wanted) is wanted


@igym.tool
def mixed(
    values: list[int] | None = None,
    box: Box | None = None,
    level: Literal[1, 2] = 1,
    text: str = "plain",
):
    return {"values": values, "box": box, "level": level, "text": text}


@pytest.mark.parametrize(
    ("name", "sent", "meant"),
    [
        ("values", "[1, 2]", [1, 2]),
        ("values", "null", None),
        ("values", "None", None),
        ("box", "{'sizes': []}", {"sizes": []}),
        (
            "box",
            {"sizes": ['{"width": 1, "unit": "[2]"}']},
            {"sizes": [{"width": 1, "unit": "[2]"}]},
        ),
        ("level", "2", 2),
        ("level", None, 1),
        ("text", None, "plain"),
        ("text", "[1, 2]", "[1, 2]"),
        ("text", {"a": 1}, '{"a": 1}'),
    ],
)
def test_slips_with_one_meaning_are_mended(name, sent, meant):
    assert result(mixed, **{name: sent})[name] == meant


@pytest.mark.parametrize("sent", ["[1, 2", "7", "[" * 10_000, ["x"], "\ud800"], ids=range(5))
def test_other_slips_are_explained(sent):
    with pytest.raises(ToolError, match=r"mixed\(values, box, level, text\): .*Nothing was run"):
        result(mixed, values=sent)


def test_a_type_that_json_lacks_is_misuse():
    def f(then: Callable[[], int]): ...

    with pytest.raises(UsageError, match="must be JSON types"):
        _ = igym.tool(f).schema


async def test_a_model_gets_a_long_result_clipped_and_code_gets_it_whole(tmp_path):
    @igym.tool
    def dump(fail: bool = False):
        text = "start" + "x" * 500_000 + "end"
        if fail:
            raise ValueError(text)
        return text

    async def agent(ctx):
        told = await ctx.dispatch((await ctx.llm("Go.", tools=[dump])).tool_calls, [dump])
        return [len(await ctx.call(dump)), *(message.text for message in told)]

    model = ScriptedModel([[call("dump"), call("dump", fail=True)]])
    length, *told = (await igym.run(agent, model=model, out=tmp_path / "run")).output
    assert length == 500_008
    for text in told:
        assert (
            len(text) < 101_000 and "start" in text and "omitted" in text and text.endswith("end")
        )
