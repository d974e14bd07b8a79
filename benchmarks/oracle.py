"""The `jsonschema` package as a judge of texts, with formats on."""

import json
import math
from fractions import Fraction
from functools import cache

from jsonschema import Draft202012Validator, ValidationError, validators
from referencing import Registry


def _decimal_multiple_of(validator, divisor, instance, schema):
    """The package divides floats, by which 0.07 is no multiple of 0.01. The standard means decimals."""
    if validator.is_type(instance, "number") and Fraction(repr(instance)) % Fraction(repr(divisor)):
        yield ValidationError(f"{instance!r} is not a multiple of {divisor}")


@cache
def _extended(draft):
    return validators.extend(draft, {"multipleOf": _decimal_multiple_of})


def validator_for(schema):
    draft = validators.validator_for(schema, default=Draft202012Validator)
    if isinstance(schema, dict):  # with it, the package would go back to its own class at each reference
        schema = {key: value for key, value in schema.items() if key != "$schema"}
    return _extended(draft)(schema, format_checker=Draft202012Validator.FORMAT_CHECKER, registry=Registry())


def _object(pairs):
    assert len(dict(pairs)) == len(pairs), f"a key repeats in {pairs}"
    return dict(pairs)


def _float(text):
    assert math.isfinite(float(text)), f"{text} is infinite"
    return float(text)


def read(text):
    """Parse strictly: UTF-8, no repeated key, no infinite number, no lone surrogate."""
    value = json.loads(text.decode(), object_pairs_hook=_object, parse_float=_float)
    json.dumps(value, ensure_ascii=False).encode()
    return value


def assert_valid(validator, text):
    error = next(validator.iter_errors(read(text)), None)
    assert error is None, f"{error.message[:200]}: {text!r} under {json.dumps(validator.schema)[:2000]}"
