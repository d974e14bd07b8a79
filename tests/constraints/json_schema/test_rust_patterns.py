"""A pydantic pattern, judged by pydantic's own engine on the characters where engines differ."""

import json
import re
from itertools import product
from typing import Annotated

import pytest
from pydantic import Field, TypeAdapter, ValidationError

from nobody_sampler import JsonSchema

# Two marks, a tie, a joiner, a circled letter, and a digit that Python 3.11 does not know.
DISPUTED = "\u093f\u0301\u203f\u200d\u24b6\U00011f50"
PLAIN = "a1 -"


def pydantic_takes(kind, text):
    try:
        return TypeAdapter(kind).validate_python(text) == text
    except ValidationError:
        return False


@pytest.mark.parametrize(
    "pattern",
    [
        r"^\W+$",
        r"^[^\w\s]a?$",
        r"^[\W1]{2}$",
        r"^\D+$",
        r"^[^\d]$",
        r"a\b",
        r"\b1",
        r"-\B",
        r"(?i)^A\W",
        r"\\W|-",
    ],
)
def test_what_we_allow_pydantic_takes(pattern):
    kind = Annotated[str, Field(pattern=pattern)]
    constraint = JsonSchema(kind)
    for text in (*PLAIN, *DISPUTED, *map("".join, product(PLAIN + DISPUTED, repeat=2))):
        if (is_allowed := constraint.matches(json.dumps(text))) or text.isascii():
            assert is_allowed == pydantic_takes(kind, text), ascii(text)


@pytest.mark.parametrize(
    "source",
    [
        Annotated[str, Field(pattern=r"^[\w\W]$")],
        Annotated[str, Field(pattern=r"^\D$")],
        Annotated[str, Field(pattern=re.compile(r"^\W$"))],
        {"pattern": r"^\W$"},
    ],
)
def test_a_mark_stays_where_its_engine_takes_it(source):
    assert JsonSchema(source).matches('"\u093f"')
