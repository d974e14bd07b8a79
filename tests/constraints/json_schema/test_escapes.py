"""Only a free string may write plain ASCII by its number."""

import json
import random
from contextlib import nullcontext

import pytest

from benchmarks.walks import straddling_vocabulary
from nobody_sampler import JsonSchema, TokenRejectedError, ToolCalls

PATTERNS = [
    {"format": "date"},
    {"pattern": "^[0-9-]+$"},
    {"pattern": "2"},
    {"pattern": "^2", "maxLength": 20},
]


def in_python(schema, literal):
    tool = {"name": "f", "parameters": {"properties": {"s": {"type": "string", **schema}}}}
    return ToolCalls([tool], "pythonic", choice="required").matches(f"[f(s={literal})]")


@pytest.mark.parametrize("schema", [*PATTERNS, {}, {"maxLength": 20}, {"minLength": 1}])
def test_plain_ascii_is_escaped_only_in_a_free_string(schema):
    is_free = schema not in PATTERNS
    assert JsonSchema(schema).matches('"2024-03-03"')
    assert in_python(schema, "'2024-03-03'")
    for text in (r'"\u0032024-03-03"', r'"2024-03-0\u0033"'):
        assert JsonSchema(schema).matches(text) == is_free
    for escape in (r"\x33", r"\u0033", r"\U00000033"):
        assert (
            in_python(schema, f"'2024-03-0{escape}'") == in_python(schema, f'"2024-03-0{escape}"') == is_free
        )


def test_what_must_be_escaped_stays_writable():
    schema, value = {"pattern": "^[^a]+$"}, "\"\\/'\n\x01\x7fé😀"
    for text in (json.dumps(value), json.dumps(value, ensure_ascii=False), r'"\/\u0022\u005c\u000a"'):
        assert JsonSchema(schema).matches(text)
    assert in_python(schema, repr(value))
    assert in_python(schema, ascii(value))


@pytest.mark.parametrize("schema", [*PATTERNS, {"pattern": "^[a/]+$"}, {"pattern": "a"}, {}])
def test_masks_agree_with_the_parser_and_lead_into_no_dead_end(schema):
    vocabulary, rng = straddling_vocabulary(), random.Random(0)
    matcher = JsonSchema({"type": "string", **schema}).compile(vocabulary).matcher()
    escapes = [token for token, text in enumerate(vocabulary.texts) if text and b"\\" in text]
    for _ in range(12):
        allowed = matcher.allowed_ids()
        for token in escapes:
            after = matcher.fork()
            with nullcontext() if token in allowed else pytest.raises(TokenRejectedError):
                after.accept(token)
            assert after.allowed_ids()
        if inside := [token for token in allowed if vocabulary.texts[token]]:
            matcher.accept(rng.choice(inside))
