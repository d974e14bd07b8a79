"""The places that `may_shorten` can name."""

from __future__ import annotations

import pytest
from pydantic import BaseModel

from nobody_sampler import (
    ConfigError,
    FreeText,
    Grammar,
    JsonSchema,
    Named,
    Regex,
    Repeat,
    ToolCalls,
    structural_tag,
)
from nobody_sampler.caches import Cache
from nobody_sampler.constraints.compiled import altered_values
from nobody_sampler.constraints.parts import is_covered
from nobody_sampler.constraints.places import check_places
from nobody_sampler.masking.matching import Decision
from nobody_sampler.masking.parsing import END, Parser


class Item(BaseModel):
    note: str
    kit: list[Item] = []


class Order(BaseModel):
    summary: str
    items: list[Item]
    buyer: Item | None
    pair: tuple[int, str]
    tags: dict[str, list[str]]


ORDER = JsonSchema(Order)
OPEN = JsonSchema({"properties": {"summary": {"type": "string"}, "a/b": {}, "never": False}})
EITHER = JsonSchema({"anyOf": [{"type": "object", "properties": {key: {"type": "string"}}} for key in "ab"]})
REPORT = Named("prose", FreeText(["{"])) + Repeat(Named("order", ORDER))
TAG = structural_tag({"type": "json_schema", "json_schema": ORDER.schema})
TOOLS = ToolCalls([Order], "hermes", answer=JsonSchema(Item))
COMMAND = Grammar('start: "PUT " %json {"type": "object", "properties": {"note": {"type": "string"}}}')


@pytest.mark.parametrize(
    ("constraint", "places"),
    [
        (ORDER, ["", "/summary", "/items/*/note", "/items/3", "/items/0/kit/*/kit/1/note", "/buyer/note"]),
        (ORDER, ["/*", "/*/note", "/pair/1", "/tags/anything/*", "/tags/*"]),
        (OPEN, ["/summary", "/a~1b/any/thing"]),
        (EITHER, ["/a", "/b"]),
        (JsonSchema(Order, after="</think>") + "!", ["/summary"]),
        (REPORT, ["", "prose", "order", "order/items/*/note", "*"]),
        (TAG, ["/summary"]),
        (TOOLS, ["/content/note", "/tool_calls", "/tool_calls/0/arguments/items/*/note"]),
        (COMMAND, ["/note"]),
        (Regex("a+"), [""]),
    ],
)
def test_places_that_a_text_can_have(constraint, places):
    check_places(constraint, places)
    with pytest.raises(ConfigError) as caught:
        check_places(constraint, [*places, "zzz"])
    assert caught.value.place == f"may_shorten[{len(places)}]"


@pytest.mark.parametrize(
    ("constraint", "place", "remedy"),
    [
        (ORDER, "/sumary", "Did you mean '/summary'?"),
        (ORDER, "summary", "Did you mean '/summary'?"),
        (ORDER, "/Items/*/notes", "Did you mean '/items/*/note'?"),
        (ORDER, "/items/note", "Did you mean '/items/*/note'?"),
        (ORDER, "items.*.note", "Did you mean '/items/*/note'?"),
        (ORDER, "/note", "Did you mean '/buyer/note'?"),
        (ORDER, "/summary/0", "Did you mean '/summary'?"),
        (ORDER, "/pair/2", "Did you mean '/pair/*'?"),
        (ORDER, "/zzz", "It has: '/summary', '/items', '/buyer', '/pair', '/tags'."),
        (OPEN, "/sumary", "Did you mean '/summary'?"),
        (OPEN, "/never", "It has: '/summary', '/a~1b'"),
        (REPORT, "proze", "Did you mean 'prose'?"),
        (REPORT, "/prose", "Did you mean 'prose'?"),
        (REPORT, "/summary", "Did you mean 'order/summary'?"),
        (TOOLS, "/summary", "Did you mean '/tool_calls/*/arguments/summary'?"),
        (Regex("a+"), "/a", "It has: ''."),
    ],
)
def test_any_other_is_refused_with_the_nearest(constraint, place, remedy):
    with pytest.raises(ConfigError, match="has no place") as caught:
        check_places(constraint, [place])
    assert remedy in caught.value.remedy


@pytest.mark.parametrize(
    ("place", "inside", "outside"),
    [
        ("/a", ["/a", "/a/0"], ["/ab", "", "a"]),
        ("/a/*/b", ["/a/0/b", "/a/key/b/c", "/a//b"], ["/a", "/a/0", "/a/0/c"]),
        ("", ["", "/a"], ["who"]),
        ("who", ["who", "who/born"], ["", "whom", "/who"]),
        ("*", ["who"], ["", "/a"]),
    ],
)
def test_a_place_covers_what_is_inside_it(place, inside, outside):
    assert [pointer for pointer in inside + outside if is_covered(pointer, [place])] == inside


@pytest.mark.parametrize(
    ("allowed", "left"),
    [
        ([], ["all", "prose", "item"]),
        (["all"], []),
        (["prose", "item/note"], []),
        (["prose", "item/kit"], ["all", "item"]),
        (["item", ""], ["all", "prose"]),
    ],
)
def test_a_place_may_be_finer_than_the_names_that_altered_lists(allowed, left):
    report = Named("all", Named("prose", FreeText(["{"])) + Named("item", JsonSchema(Item)))
    text = 'So {"note": "cut"}'
    state = Parser(Cache()).start(END)
    decisions = [Decision(offset, b"x", state) for offset in (1, text.index('"}'))]
    assert altered_values(report, text, decisions, allowed) == left
