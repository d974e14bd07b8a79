"""Random composites, each beside an oracle that finds every way to read a text by plain search."""

import json
import re
from functools import cache
from typing import NamedTuple

import jsonschema

from nobody_sampler import AnyOf, Choice, Concat, FreeText, Grammar, JsonSchema, Named, Regex, Repeat

ALPHABET = 'a1é[]",'


class Case(NamedTuple):
    """`readings(text)` is a set: for each way to read the whole text, its (name, start, end) in order."""

    constraint: object
    readings: object
    example: object


def leaf(constraint, accepts, examples):
    readings = cache(lambda text: {()} if accepts(text) else set())
    return Case(constraint, readings, lambda random: random.choice(examples))


def _json_leaf(schema, examples):
    validator = jsonschema.Draft202012Validator(schema)

    def accepts(text):
        try:
            return text == text.strip() and validator.is_valid(json.loads(text))
        except ValueError:
            return False

    return leaf(JsonSchema(schema, whitespace="compact"), accepts, examples)


def _is_balanced(text):
    while "[]" in text:
        text = text.replace("[]", "")
    return not text


def _leaves():
    patterns = {"a+": ["a", "aa"], "1?": ["", "1"], "[aé]{2}|,": ["aé", ","], "(?!aa)[a1]*$": ["", "a1"]}
    texts = ["", "a", "é", ",", "a1", "]["]
    excluded = [[], ["a"], ["aa", "é,"], ["[", '"']]
    return [
        *(leaf(text, text.__eq__, [text]) for text in texts),
        *(leaf(Regex(p), re.compile(p).fullmatch, examples) for p, examples in patterns.items()),
        *(leaf(FreeText(w), lambda t, w=w: not any(x in t for x in w), ["", "1", "é1"]) for w in excluded),
        leaf(Choice(["", "a", "a,"]), {"", "a", "a,"}.__contains__, ["", "a,"]),
        leaf(Grammar('root ::= ("[" root "]")*'), _is_balanced, ["", "[]", "[[]]"]),
        leaf(Regex("1", after="a,"), re.compile(r"(?s)((?!a,).)*a,[ \t\r\n]*1").fullmatch, ["a,1", "éa,1"]),
        _json_leaf({"type": "integer"}, ["1", "11"]),
        _json_leaf({"type": "string", "maxLength": 2}, ['""', '"é,"']),
        _json_leaf({"type": "array", "items": {"type": "integer"}, "uniqueItems": True}, ["[]", "[1,11]"]),
    ]


LEAVES = _leaves()


def _joined(first, second, text, cuts):
    return {
        head + tuple((name, start + cut, end + cut) for name, start, end in tail)
        for cut in cuts
        for head in first(text[:cut])
        for tail in second(text[cut:])
    }


def _then(first, second):
    return cache(lambda text: _joined(first, second, text, range(len(text) + 1)))


def _concat(parts):
    readings = parts[0].readings
    for part in parts[1:]:
        readings = _then(readings, part.readings)
    return Case(
        Concat(*(part.constraint for part in parts)),
        readings,
        lambda random: "".join(part.example(random) for part in parts),
    )


def _any_of(parts):
    return Case(
        AnyOf(*(part.constraint for part in parts)),
        cache(lambda text: set().union(*(part.readings(text) for part in parts))),
        lambda random: random.choice(parts).example(random),
    )


def _repeat(part, low, high, separator):
    later = _then(separator.readings, part.readings)

    @cache
    def after(done, text):
        found = {()} if done >= low and not text else set()
        if done != high:
            may_be_empty = done < max(low, 1)
            rounds = done + 1 if high is not None else min(done + 1, max(low, 1))
            cuts = range(not may_be_empty, len(text) + 1)
            found |= _joined(later if done else part.readings, lambda rest: after(rounds, rest), text, cuts)
        return found

    def example(random):
        rounds = random.randint(low, low + 2 if high is None else high)
        return separator.example(random).join(part.example(random) for _ in range(rounds))

    return Case(
        Repeat(part.constraint, low, high, separator.constraint), lambda text: after(0, text), example
    )


def _named(name, part):
    readings = cache(lambda text: {((name, 0, len(text)), *inner) for inner in part.readings(text)})
    return Case(Named(name, part.constraint), readings, part.example)


def random_composite(random, depth=3, *, named=False):
    def part():
        if depth == 1 or random.random() < 0.45:
            return random.choice(LEAVES)
        return random_composite(random, depth - 1, named=named)

    roll = random.random() * (1.5 if named else 1)
    if roll > 1:
        return _named(random.choice("xy"), part())
    if roll < 0.7:
        return (_concat if roll < 0.45 else _any_of)([part() for _ in range(random.randint(2, 3))])
    low, high = random.choice([(0, None), (1, None), (2, None), (0, 1), (2, 2), (1, 3), (0, 0)])
    return _repeat(part(), low, high, random.choice([LEAVES[0], LEAVES[0], LEAVES[3], LEAVES[7]]))
