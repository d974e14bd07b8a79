"""Each format's two patterns, held between the checkers of `jsonschema` and the standard library."""

import ipaddress
import json
import os
import random
import re
import uuid
import warnings
from datetime import date, datetime, time
from urllib.parse import urlsplit

import pytest
from jsonschema import Draft202012Validator, FormatChecker

from nobody_sampler import JsonSchema
from nobody_sampler.constraints.json_schema.reading.formats import FORMATS, format_strings
from tests.constraints.json_schema.texts import random_texts

WALKS = int(os.environ.get("NOBODY_SAMPLER_WALKS", 12))
CHECKERS = (FormatChecker(), Draft202012Validator.FORMAT_CHECKER)
SLOW_TO_CHECK = ("iri", "iri-reference")  # by an Earley parser

PARSERS = {
    "date": date.fromisoformat,
    "time": time.fromisoformat,
    "date-time": datetime.fromisoformat,
    "ipv4": ipaddress.IPv4Address,
    "ipv6": ipaddress.IPv6Address,
    "uuid": uuid.UUID,
    "uri": urlsplit,
    "uri-reference": urlsplit,
    "hostname": lambda text: text.encode("idna"),
    "regex": re.compile,
}

EXAMPLES = {
    "date": ["2024-02-29", "2000-02-29", "0001-01-31"],
    "time": ["23:59:59Z", "08:30:06.283185+05:30"],
    "date-time": ["1985-04-12T23:20:50.52Z", "1996-12-19T16:39:57-08:00"],
    "duration": ["P1Y2M3DT4H5M6S", "PT36H", "P2W"],
    "email": ["first.last+tag@mail.example.org"],
    "idn-email": ["a@example.org"],
    "hostname": ["www.example.org", "a-1"],
    "idn-hostname": ["www.example.org"],
    "ipv4": ["192.0.2.255"],
    "ipv6": ["2001:db8::1", "::ffff:192.0.2.1", "1:2:3:4:5:6:7:8", "::"],
    "uri": ["https://me@example.org:80/a%20b?c=d#e", "urn:isbn:0", "http://[2001:db8::1]/"],
    "uri-reference": ["../a?b#c", "", "//example.org"],
    "iri": ["http://é.org/ü?ß"],
    "iri-reference": ["é/ü#ß"],
    "uri-template": ["/a/{b:1}/{c,d*}{?e}"],
    "uuid": ["2eb8aa08-AA98-11ea-b4aa-73b441d16380"],
    "json-pointer": ["", "/a~0b/~1/0"],
    "relative-json-pointer": ["0#", "12/a"],
    "regex": [r"^(?:[a-z0-9_]+|\d{2,4})\.x?$"],
}


def verdicts(name, text):
    found = set()
    for checker in CHECKERS[name == "time" or name in SLOW_TO_CHECK :]:  # the first has draft 3's time
        try:
            with warnings.catch_warnings(action="ignore"):
                found.add(checker.conforms(text, name))
        except (ArithmeticError, ValueError):  # some checkers crash on what they do not accept
            found.add(False)
    return found


@pytest.mark.parametrize("name", FORMATS)
def test_what_we_write_passes_every_checker(name):
    constraint = JsonSchema({"type": "string", "format": name})
    assert all(constraint.matches(json.dumps(text)) for text in EXAMPLES[name])
    walks = WALKS // 4 if name in SLOW_TO_CHECK else WALKS
    for text in map(json.loads, random_texts(constraint, walks, 45, b"00129aAfx::..--//%@[]{}()?#*+|^~,T")):
        assert verdicts(name, text) == {True}, text
        PARSERS.get(name, str)(text)


def mutated(text, rng):
    for _ in range(rng.randint(1, 2)):
        at = rng.choice([0, len(text), rng.randint(0, len(text))])
        put = rng.choice(["", "", *'0169aTtZzP:.-+/%@[]{}#~_, \n\t"<\\^|é٣²。', "60", "%25"])
        text = text[:at] + put + text[at + rng.randint(0, 1) :]
    return text


@pytest.mark.parametrize("name", FORMATS)
def test_near_misses_are_on_the_side_where_every_checker_puts_them(name):
    rng = random.Random(name)
    shape = {"type": "string", "format": name}
    inside, outside = JsonSchema(shape), JsonSchema({"anyOf": [{"type": "null"}, {"not": shape}]})
    for _ in range(WALKS * (1 if name in SLOW_TO_CHECK else 25)):
        text = mutated(rng.choice(EXAMPLES[name]), rng)
        found = verdicts(name, text)
        assert not (False in found and inside.matches(json.dumps(text))), text
        assert not (True in found and outside.matches(json.dumps(text))), text


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("date-time", "1998-12-31T23:59:60Z"),
        ("date", "0000-02-29"),
        ("email", '"a b"@[IPv6:::1]'),
        ("hostname", "xn--9n2bp8q.example"),
        ("idn-hostname", "실례.테스트"),
        ("uri", "http://[v1.a]/"),
        ("regex", r"(?<a>b)\k<a>"),
    ],
)
def test_valid_strings_beyond_our_subset_are_written_neither_way(name, text):
    assert format_strings(name).holds(text) is None


def test_a_hostname_keeps_to_its_lengths():
    constraint, label = JsonSchema({"format": "hostname"}), "a" * 63
    assert constraint.matches(f'"{label}.{label}.{label}.{label[:61]}"')
    assert not constraint.matches(f'"{label}.{label}.{label}.{label[:62]}"')
    assert not constraint.matches(f'"{label}a"')


@pytest.mark.corpus
def test_the_official_suite(data_dir):
    written = valid = 0
    for name in FORMATS:
        path = data_dir / f"json-schema-test-suite/tests/draft2020-12/optional/format/{name}.json"
        cases = [case for group in json.loads(path.read_bytes()) for case in group["tests"]]
        for case in cases:
            if isinstance(case["data"], str):
                verdict = format_strings(name).holds(case["data"])
                assert verdict in (None, case["valid"]), (name, case)
                valid += case["valid"]
                written += verdict is True
    assert written / valid >= 0.6
