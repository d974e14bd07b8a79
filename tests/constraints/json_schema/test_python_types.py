"""Python types, judged by pydantic's validator: all that we write passes, and what it dumps matches."""

import collections
import dataclasses
import enum
import ipaddress
import json
import math
import os
import pickle
import random
import re
from collections.abc import Callable, Hashable, Sequence
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, NewType, NotRequired
from uuid import UUID
from zoneinfo import ZoneInfo

import pydantic
import pytest
from jsonschema import Draft202012Validator, FormatChecker
from pydantic import AfterValidator, AliasChoices, AliasPath, BaseModel, ConfigDict, Field, TypeAdapter
from typing_extensions import TypeAliasType, TypedDict

from nobody_sampler import ConstraintError, JsonSchema, UnsupportedError
from tests.constraints.json_schema.texts import random_texts

pytestmark = pytest.mark.filterwarnings("error")
WALKS = int(os.environ.get("NOBODY_SAMPLER_WALKS", 5))


def limited(kind, **limits):
    return Annotated[kind, Field(**limits)]


class Colour(enum.Enum):
    RED = "red"
    GREEN = "grün"


class Level(enum.IntEnum):
    LOW = 1
    HIGH = 20


class Mixed(enum.Enum):
    ONE = 1
    HALF = 0.5
    TWO = 2.0
    WORD = "word"


class Cat(BaseModel):
    kind: Literal["cat"] = Field("cat", alias="Kind")
    lives: int = Field(9, ge=0, le=9)


class Dog(BaseModel):
    kind: Literal["dog", "puppy"] = Field("dog", alias="Kind")
    weight: float = math.inf


class Tree(BaseModel):
    label: Colour
    children: list["Tree"] = []


class Point(BaseModel, frozen=True):
    x: Literal[0, 1]
    y: bool


@dataclasses.dataclass
class Span:
    start: date
    days: int = 1


class Movie(TypedDict):
    title: str
    year: NotRequired[int]


class Pair(NamedTuple):
    left: int
    right: str = ""


class Strict(BaseModel, strict=True):
    when: datetime
    level: Level
    price: Decimal
    pair: tuple[float, UUID]
    counts: dict[int, timedelta]
    site: pydantic.AnyHttpUrl


class Aliased(BaseModel, extra="allow", populate_by_name=True):
    size: int = Field(0, alias="a")
    b: int = Field(0, validation_alias=AliasChoices(AliasPath("0", 1), "c", "1"))


class Configured(BaseModel):
    model_config = ConfigDict(
        str_strip_whitespace=True, str_min_length=2, val_json_bytes="hex", ser_json_bytes="hex"
    )
    name: str
    data: bytes = Field(max_length=2)


class Encoded(BaseModel, val_json_bytes="base64", ser_json_bytes="base64"):
    data: bytes


ID = UUID("12345678-1234-4234-9234-123456789abc")
NOON = datetime(2024, 2, 29, 12, 0, 0, 500)
EAST = timezone(timedelta(hours=5, minutes=30))
Checked = Annotated[str, AfterValidator(str)]
Network = TypeAliasType("Network", ipaddress.IPv4Network)

# name: (type, values that it accepts)
TYPES = {
    "recursive": (Tree, [{"label": "red", "children": [{"label": "grün"}]}]),
    "tagged": (limited(Cat | Dog, discriminator="kind"), [Cat(), Dog(Kind="puppy", weight=1e-7)]),
    "dataclass": (Span, [Span(date(2024, 2, 29))]),
    "typed dict": (Movie, [{"title": "é\n"}, {"title": "", "year": -1}]),
    "named tuple": (Pair, [(1, "a")]),
    "strict": (Strict, []),
    "aliases": (Aliased, []),
    "configured": (Configured, [{"name": "a b", "data": "00ff"}]),
    "bytes in base64": (Encoded, [Encoded(data=b"\xff\xfe"), Encoded(data=b"")]),
    "enums": (tuple[Colour, Level, Mixed], [("red", 20, 0.5), ("red", 1, 2.0)]),
    "literals": (list[Literal[1, "a", None, True, Level.HIGH]], [[1, "a", None, True, Level.HIGH]]),
    "new type": (NewType("Id", int) | None, [None, 10**30]),
    "any": (dict[str, Any], [{"a": [1.5, {}]}]),
    "collections": (
        tuple[collections.deque[int], collections.Counter[int], Sequence[bool]],
        [([1], {2: 3}, [])],
    ),
    "default dict": (collections.defaultdict[int, list[int]], [{1: [2]}]),
    "hashable": (Hashable, ["a", 1]),
    "set of any": (set, [{1, "a"}]),
    "set of tuples": (frozenset[tuple[Any, int]], [{("a", 1)}]),
    "set of models": (limited(set[Point], min_length=3), []),
    "set of floats": (limited(set[limited(float, ge=1, le=1.0000000000000007)], min_length=3), []),
    "set of uuids": (limited(set[UUID], min_length=2), [{ID, UUID(int=1)}]),
    "set of times": (limited(set[limited(time, le=time(0, 0, 2))], min_length=3), []),
    "set of decimals": (limited(set[limited(Decimal, ge=0, le=1, decimal_places=1)], min_length=5), []),
    "int keys": (
        limited(dict[limited(int, gt=-3, le=12), bool], min_length=4),
        [dict.fromkeys([-2, 0, 9, 12], True)],
    ),
    "float keys": (dict[limited(float, lt=0.25), None], [{-1.5: None, 0.2: None}]),
    "enum keys": (
        tuple[dict[Colour, int], dict[Level, int], dict[bool, int]],
        [({"red": 1}, {20: 1}, {True: 1})],
    ),
    "uuid keys": (dict[UUID, int], [{ID: 1}]),
    "pattern keys": (dict[limited(str, pattern="^a+$", max_length=3), int], [{"aa": 1}]),
    "union keys": (dict[date | int, int], [{date(2020, 1, 1): 1, 5: 1}]),
    "decimal keys": (dict[Decimal, int], [{"1.5": 1}]),
    "datetime": (datetime, [NOON, NOON.replace(tzinfo=UTC), NOON.replace(tzinfo=EAST), datetime.min]),
    "aware": (pydantic.AwareDatetime, [NOON.replace(tzinfo=EAST)]),
    "naive": (pydantic.NaiveDatetime, [NOON]),
    "between datetimes": (
        limited(datetime, gt=NOON, le=NOON + timedelta(seconds=70)),
        [NOON + timedelta(seconds=70)],
    ),
    "aware bound": (limited(datetime, ge=NOON.replace(tzinfo=EAST), lt=NOON.replace(tzinfo=UTC)), []),
    "between dates": (
        limited(date, ge=date(1999, 12, 30), lt=date(2000, 3, 1)),
        ["1999-12-30", "2000-02-29"],
    ),
    "past": (tuple[pydantic.PastDate, pydantic.PastDatetime], [("2020-01-01", NOON)]),
    "time": (limited(time, gt=time(9), le=time(17, 30)), [time(9, 0, 0, 1), time(17, 30)]),
    "timedelta": (timedelta, [0, -1.5, 3605, timedelta(days=400, microseconds=1)]),
    "positive timedelta": (limited(timedelta, gt=timedelta(0)), [timedelta(hours=1)]),
    "between timedeltas": (
        limited(timedelta, gt=timedelta(seconds=-2.5), le=timedelta(minutes=2)),
        [-2, 0, 59],
    ),
    "uuids": (tuple[pydantic.UUID4, pydantic.UUID1 | None], [(ID, None)]),
    "decimal": (Decimal, ["-12.50", "0"]),
    "money": (limited(Decimal, gt=0, max_digits=5, decimal_places=2), ["999.99", "0.01", "5"]),
    "decimal digits": (limited(Decimal, max_digits=3), ["0.123", "123", "-1.23"]),
    "decimal fraction": (limited(Decimal, max_digits=2, decimal_places=2), ["0.25", "0.00"]),
    "decimal bounds": (limited(Decimal, ge=Decimal("0.10000000000000000001"), le=Decimal("0.11")), ["0.110"]),
    "decimal cents": (limited(Decimal, multiple_of=Decimal("0.01")), ["0.07"]),
    "decimal steps": (limited(Decimal, multiple_of=Decimal("0.25")), []),
    "float steps": (limited(float, multiple_of=0.1), [0.3, -1234.5]),
    "whole float steps": (limited(float, multiple_of=3), [9.0]),
    "int steps": (limited(int, multiple_of=7, gt=10), [14, 7 * 10**30]),
    "limited union": (limited(int | float, gt=3, le=5), [4, 3.5]),
    "late limits": (limited(Checked, pattern="^[ab]*$", min_length=2, max_length=3), ["ab"]),
    "late size": (limited(Annotated[dict[str, int], AfterValidator(dict)], min_length=1), [{"a": 1}]),
    "stripped": (pydantic.constr(strip_whitespace=True, min_length=2), ["a b"]),
    "flags": (limited(str, pattern=re.compile("^[^a-y]b$", re.IGNORECASE)), ["zB"]),
    "bytes": (limited(bytes, min_length=1, max_length=3), [b"abc"]),
    "base64": (tuple[pydantic.Base64Str, pydantic.Base64UrlBytes], [("aGVsbG8=", "-_8=")]),
    "secret": (limited(pydantic.SecretStr, min_length=2), ["abc"]),
    "path": (Path, ["/a b/é"]),
    "regex": (re.Pattern, ["^a+$"]),
    "other numbers": (tuple[complex, Fraction, pydantic.ByteSize], [(1 - 2.5j, Fraction(-1, 3), "1KiB")]),
    "http url": (pydantic.HttpUrl, ["https://a-b.example.org:8080/p%20q?x=1&y=2#z", "http://192.0.2.1"]),
    "short url": (limited(pydantic.HttpUrl, max_length=14), ["http://a.org"]),
    "any url": (pydantic.AnyUrl, ["ftp://me:pw@[2001:db8::1]/", "file:///a/b", "mailto:a@example.org"]),
    "dsn": (pydantic.PostgresDsn, ["postgresql+asyncpg://me:pw@db.example.org:5432/app"]),
    "addresses": (tuple[ipaddress.IPv6Address, pydantic.IPvAnyAddress], [("::1", "192.0.2.1")]),
    "interfaces": (pydantic.IPvAnyInterface, ["192.0.2.1/24", "2001:db8::1/64"]),
    "networks": (pydantic.IPvAnyNetwork, ["172.16.0.0/12", "2001:db8::/32"]),
    "aliased network": (tuple[Network, Network], [("10.0.0.0/8", "0.0.0.0/0")]),
}
if find_spec("email_validator"):
    TYPES["email"] = (pydantic.EmailStr, ["first.last+tag@mail.example.org", "a@example.testing"])
    TYPES["name and email"] = (pydantic.NameEmail, ["Some One <one@example.org>"])


@pytest.mark.parametrize("name", TYPES)
def test_what_we_write_is_valid_and_what_pydantic_dumps_matches(name):
    kind, values = TYPES[name]
    adapter, constraint = TypeAdapter(kind), JsonSchema(kind, whitespace="compact")
    Draft202012Validator.check_schema(constraint.schema)
    standard = Draft202012Validator(constraint.schema, format_checker=FormatChecker())
    for text in random_texts(constraint, WALKS, 50, b'0019..-:,,"""]}aAxn/ '):
        adapter.validate_json(text)
        assert "multipleOf" in constraint.text or standard.is_valid(json.loads(text)), text
    for value in values:
        dump = adapter.dump_json(adapter.validate_python(value), by_alias=True).decode()
        assert constraint.matches(dump), dump
        assert constraint.parse(dump) == adapter.validate_json(dump)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("tagged", '{"lives":1}'),
        ("aliases", '{"size":"x"}'),
        ("aliases", '{"1":"x"}'),
        ("set of any", "[[]]"),
        ("set of uuids", json.dumps([str(ID), str(ID).upper()])),
        ("set of floats", "[1,1.0,1.00000000000000001]"),
        ("set of times", '["00:00:00","00:00:00.0","00:00:01"]'),
        ("int keys", '{"0":true,"-0":true,"1":true,"2":true}'),
        ("pattern keys", '{"b":1}'),
        ("stripped", '" a"'),
        ("flags", '"Ab"'),
        ("bytes", '"éé"'),
        ("money", '"1000"'),
        ("money", "0.001"),
        ("decimal", '"ten"'),
        ("decimal bounds", "0.1"),
        ("http url", '"ftp://example.org"'),
        ("http url", '"http://example.999"'),
        ("http url", '"http://xn--a.org"'),
        ("http url", '"http://example.org:65536"'),
        ("short url", '"http://abc.org"'),
        ("networks", '"10.0.0.1/8"'),
    ],
)
def test_what_pydantics_own_schema_lets_through_is_masked(name, text):
    kind, _ = TYPES[name]
    with pytest.raises(pydantic.ValidationError):
        TypeAdapter(kind).validate_json(text)
    assert not JsonSchema(kind).matches(text)


def test_bounds_on_a_decimal_string_are_exact():
    rng = random.Random(0)
    numerals = [
        "0",
        "0.0",
        "0.05",
        "0.5",
        "0.50",
        "1",
        "1.05",
        "9",
        "9.99",
        "10",
        "10.01",
        "19",
        "100",
        "109.9",
    ]
    numerals += [f"-{numeral}" for numeral in numerals[2:]]
    for name, holds in {
        "gt": Decimal.__gt__,
        "ge": Decimal.__ge__,
        "lt": Decimal.__lt__,
        "le": Decimal.__le__,
    }.items():
        for bound in map(Decimal, ["0", *rng.sample(numerals, 5)]):
            constraint = JsonSchema(limited(Decimal, **{name: bound}))
            for numeral in numerals:
                assert constraint.matches(f'"{numeral}"') == holds(Decimal(numeral), bound), (
                    name,
                    bound,
                    numeral,
                )


class Nested(BaseModel):
    value: int = Field(validation_alias=AliasPath("a", "b"))


class Unfinished(BaseModel):
    other: "Missing"  # noqa: F821


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        (pydantic.FilePath, "path exists"),
        (pydantic.ImportString, "imported"),
        (ZoneInfo, "time zones"),
        (pydantic.FutureDate, "future"),
        (pydantic.Json[int], "inside a string"),
        (Literal[Colour.RED], "members"),
        (dict[tuple[int, int], int], "keys"),
        (set[list[int]], "hashable"),
        (set[Cat], "hashable"),
        (limited(set[timedelta], min_length=2), "equal in Python"),
        (limited(set[int | bool], min_length=2), "equal in Python"),
        (limited(set[pydantic.constr(to_lower=True)], min_length=2), "equal in Python"),
        (limited(str, pattern="^[[:alpha:]]$"), "regex engine"),
        (limited(int | str, gt=1), "gt cannot"),
        (Nested, "at Nested.value"),
        (Unfinished, "not fully defined"),
        (Callable[[], int], "cannot describe"),
        (random.Random, "cannot describe"),
    ],
)
def test_what_cannot_be_enforced_is_refused(kind, words):
    with pytest.raises(UnsupportedError, match=words) as caught:
        JsonSchema(kind)
    assert caught.value.place
    assert caught.value.remedy


def test_a_schema_given_with_the_type_overrules_ours():
    zone = Annotated[ZoneInfo, pydantic.WithJsonSchema({"enum": ["UTC"]})]
    assert JsonSchema(zone).schema == {"enum": ["UTC"]}


@pytest.mark.parametrize(
    ("value", "words"),
    [(None, "for example"), (5, "for example"), (print, "for example"), (["a"], "enum"), (b"{}", "Decode"),
     (Path("a.json"), "Read the file"), (Cat(), "the class, Cat"), (Span(date.min), "the class, Span")],
)  # fmt: skip
def test_neither_a_schema_nor_a_type(value, words):
    with pytest.raises(ConstraintError, match=words):
        JsonSchema(value)


def test_a_custom_validator_fails_at_parse():
    class Even(BaseModel):
        number: int

        @pydantic.field_validator("number")
        @classmethod
        def is_even(cls, number):
            if number % 2:
                raise ValueError("must be even")
            return number

    constraint = JsonSchema(Even)
    assert constraint.matches('{"number":1}')
    with pytest.raises(ConstraintError, match=r"(?s)number.*must be even.*validators"):
        constraint.parse('{"number":1}')
    with pytest.raises(ConstraintError, match="finished"):
        constraint.parse('{"number":')
    assert pickle.loads(pickle.dumps(constraint)).parse('{"number":2}') == {"number": 2}


def test_a_type_travels_as_its_schema():
    constraint = JsonSchema(Strict)
    options = constraint.to_dict()
    assert JsonSchema(options.pop("json_schema"), **options) == constraint
    assert pickle.loads(pickle.dumps(JsonSchema(Cat))).parse("{}") == Cat()


def test_objects_are_closed_unless_the_type_or_the_caller_opens_them():
    assert not JsonSchema(Cat).matches('{"other":1}')
    assert JsonSchema(Cat, extra_keys=True).matches('{"other":1}')
    assert JsonSchema(Aliased).matches('{"a":1,"c":2,"other":1}')
