"""What the model is shown of a tool, and what the tool gets back."""

import dataclasses
import datetime
import enum
import functools
import json
from typing import Annotated, Literal

import pytest
from pydantic import AfterValidator, BaseModel, Field
from typing_extensions import Doc, TypedDict

from nobody_sampler import ConstraintError, Limits, ToolCalls
from nobody_sampler.constraints.tools.definitions import openai_tools, typed_arguments
from nobody_sampler.constraints.tools.display import shown_tools
from nobody_sampler.constraints.tools.templates.sandbox import RenderError, Template

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}


class Speed(enum.Enum):
    SLOW = "economy"
    FAST = "overnight"


class Address(BaseModel):
    postcode: str = Field(description="Four digits.")


class Tree(BaseModel):
    twigs: list["Tree"]


def positive(number):
    if number <= 0:
        raise ValueError("give a weight above 0")
    return number


def ship(
    to: Address,
    day: Annotated[datetime.date, "When to fetch it."],
    speed: Speed | None = None,
    grams: Annotated[int, AfterValidator(positive), Doc("With the box.")] | None = None,
    floor: Literal[417, 418] = Field(417, description="Of the tower."),
):
    """Send a parcel.

    Args:
        to: Who gets it.
        day (date): Not a
            Sunday.
        Note: It costs money.

    Returns:
        A receipt.

    Ask the user first.
    """


def function_of(tool):
    return openai_tools([tool])[0]["function"]


def takes(tool, arguments):
    call = json.dumps({"name": function_of(tool)["name"], "arguments": arguments})
    return ToolCalls([tool], "hermes", choice="required").matches(f"<tool_call>\n{call}\n</tool_call>")


def test_no_word_of_a_docstring_or_an_annotation_is_lost():
    function = function_of(ship)
    assert function["description"] == (
        "Send a parcel.\n\nNote: It costs money.\n\nReturns:\n    A receipt.\n\nAsk the user first."
    )
    assert [each.get("description") for each in function["parameters"]["properties"].values()] == [
        "Who gets it.",
        "When to fetch it. Not a Sunday.",
        None,
        "With the box.",
        "Of the tower.",
    ]


def test_arguments_come_typed_and_validated():
    arguments = {"to": {"postcode": "0150"}, "day": "2025-03-03", "speed": "overnight"}
    assert typed_arguments(ship, arguments) == {
        "to": Address(postcode="0150"),
        "day": datetime.date(2025, 3, 3),
        "speed": Speed.FAST,
        "floor": 417,
    }
    with pytest.raises(ConstraintError, match="give a weight above 0") as caught:
        typed_arguments(ship, arguments | {"grams": 0})
    assert caught.value.place.startswith("ship, grams")
    assert typed_arguments({"name": "f"}, arguments) == arguments


class AsModel(BaseModel):
    when: Annotated[datetime.date, "A weekday."] = Field(alias="day")


@dataclasses.dataclass
class AsDataclass:
    day: Annotated[datetime.date, "A weekday."]


class AsDict(TypedDict):
    day: Annotated[datetime.date, "A weekday."]


@pytest.mark.parametrize("kind", [AsModel, AsDataclass, AsDict])
def test_a_class_can_be_made_from_its_typed_arguments(kind):
    typed = typed_arguments(kind, {"day": "2025-03-03"})
    assert typed == {"day": datetime.date(2025, 3, 3)}
    assert kind(**typed)
    assert function_of(kind)["parameters"]["properties"]["day"]["description"] == "A weekday."


def find(database: "NotImported", city: str, user: int = 0):  # noqa: F821
    """Find a city.

    Args:
        user: Who asks.
    """


class Finder:
    """Find a city."""

    def __call__(self, city: "str"):
        pass


@pytest.mark.parametrize(
    ("tool", "name"),
    [
        (functools.partial(find, object(), user=7), "find"),
        (functools.partial(functools.partial(find, user=7), database=None), "find"),
        (functools.update_wrapper(functools.partial(find, None, user=7), find), "find"),
        (Finder(), "Finder"),
    ],
)
def test_a_partial_or_a_callable_object_is_a_tool_without_what_it_has_bound(tool, name):
    assert function_of(tool) == {"name": name, "description": "Find a city.", "parameters": CITY}
    assert takes(tool, {"city": "Oslo"})
    assert not takes(tool, {"city": "Oslo", "user": 1})
    tool(**typed_arguments(tool, {"city": "Oslo"}))


@pytest.mark.parametrize(
    "tool",
    [
        {"type": "function", "function": {"name": "f"}, "parameters": CITY},
        {"type": "function", "name": "f", "function": {"parameters": CITY}},
        {"name": "f", "parameters": {"city": "string"}},
        {"name": "f", "parameters": {"city": {"type": "string"}}, "required": ["city"]},
        {"name": "f", "parameters": {"city": {"type": "string", "required": True}}},
        {"name": "f", "parameters": {"schema": CITY}},
        {
            "type": "function",
            "function": {"name": "f", "parameters": CITY | {"required": []}},
            "required": ["city"],
        },
    ],
)
def test_a_misplaced_part_of_a_tool_is_read_as_meant(tool):
    assert takes(tool, {"city": "Oslo"})
    assert not takes(tool, {})


def shown_schema(tool):
    return shown_tools(openai_tools([tool]))[0]["function"]["parameters"]


def test_references_are_unfolded_and_null_is_a_flag():
    properties = shown_schema(ship)["properties"]
    assert properties["to"]["properties"] == {"postcode": {"type": "string", "description": "Four digits."}}
    assert (
        properties["speed"].items()
        >= {"type": "string", "enum": ["economy", "overnight"], "nullable": True}.items()
    )
    assert shown_schema({"name": "f", "parameters": CITY}) == CITY


def test_a_reference_stays_where_unfolding_would_never_end_or_be_enormous():
    tree = shown_schema(Tree)
    assert tree["properties"]["twigs"]["items"] == {"$ref": "#/$defs/Tree"}
    assert "Tree" in tree["$defs"]
    levels = {
        f"d{n}": {"properties": {key: {"$ref": f"#/$defs/d{n + 1}"} for key in "abcdefgh"}} for n in range(30)
    }
    schema = {"$ref": "#/$defs/d0", "$defs": levels | {"d30": {}}}
    assert len(json.dumps(shown_schema({"name": "f", "parameters": schema}))) < 60_000


AWKWARD = [
    {"type": ["string", "null"]},
    {"type": "null"},
    {"type": "dict"},
    {"enum": [1, None], "default": 1},
    True,
]


@pytest.mark.corpus
def test_every_real_template_shows_what_the_model_is_held_to(data_dir):
    awkward = {"name": "f", "parameters": {"properties": {f"p{at}": each for at, each in enumerate(AWKWARD)}}}
    checked = 0
    for path in sorted((data_dir / "chat_templates").glob("*.jinja")):
        template = Template(path.read_text(encoding="utf-8"), Limits())

        def render(tools, template=template):
            messages = [{"role": "user", "content": "Hello."}]
            return template.render({"messages": messages, "tools": tools, "bos_token": "", "eos_token": ""})

        try:
            if "city" not in render(openai_tools([{"name": "f", "parameters": CITY}])):
                continue
        except RenderError:
            continue
        prompt = render(shown_tools(openai_tools([ship, awkward]), render))
        words = ("postcode", "Four digits.", "overnight", "418", "With the box.", "Ask the user first.")
        assert [word for word in words if word not in prompt] == [], path.name
        checked += 1
    assert checked > 40
