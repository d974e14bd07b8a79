"""Types that pydantic 2.12 describes in ways of its own. Every release must give the same constraint."""

from collections import deque
from fractions import Fraction
from typing import Annotated

import pytest
from pydantic import BaseModel, Field, TypeAdapter

from nobody_sampler import JsonSchema


class Unaliased(BaseModel, validate_by_alias=False, validate_by_name=True):
    size: int = Field(alias="a")


class Sized(BaseModel, str_min_length=2, str_max_length=3):
    name: str


@pytest.mark.parametrize(
    ("kind", "good", "bad"),
    [
        (Unaliased, '{"size":1}', ['{"a":1}']),
        (Sized, '{"name":"ab"}', ['{"name":"a"}', '{"name":"abcd"}']),
        (Fraction, '"-1/3"', ['""', '"1/0"']),
        (Annotated[deque[int], Field(min_length=2, max_length=3)], "[1,2]", ["[1]", "[1,2,3,4]"]),
    ],
    ids=["aliases off", "lengths in the config", "fraction", "sized deque"],
)
def test_the_constraint_agrees_with_the_validator(kind, good, bad):
    constraint = JsonSchema(kind)
    assert constraint.matches(good) and constraint.parse(good) == TypeAdapter(kind).validate_json(good)
    assert not any(map(constraint.matches, bad))
