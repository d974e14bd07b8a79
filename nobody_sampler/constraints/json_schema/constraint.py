"""The `JsonSchema` constraint."""

from __future__ import annotations

import json
import weakref
from typing import Any, get_args

from nobody_sampler.constraints.base import Constraint
from nobody_sampler.constraints.json_schema.context import KeyOrder, Options
from nobody_sampler.constraints.json_schema.diagnosis import ignored_keywords, overlapping_patterns, why_empty
from nobody_sampler.constraints.json_schema.document import Document, Site
from nobody_sampler.constraints.json_schema.formula import AllOf, Schema
from nobody_sampler.constraints.json_schema.keywords import KeywordReader, active_keywords
from nobody_sampler.constraints.json_schema.punctuation import Whitespace
from nobody_sampler.constraints.json_schema.python_types import PythonType
from nobody_sampler.constraints.json_schema.rules import Rules
from nobody_sampler.constraints.json_schema.source import canonical_text
from nobody_sampler.constraints.json_schema.unevaluated import UNEVALUATED, Unevaluated
from nobody_sampler.errors import ConstraintError, LimitError
from nobody_sampler.limits import DEFAULT_LIMITS, Limits
from nobody_sampler.masking.grammar import MaskGrammar

_DEFAULTS = {"key_order": "schema", "whitespace": "bounded", "extra_keys": None, "max_digits": 40}


class JsonSchema(Constraint):
    """JSON that is valid under a schema of draft 4 to 2020-12.

    Args:
        schema: a dict, a bool, JSON text, or any type that pydantic can describe.
        key_order: "schema" writes the declared keys in order and then any others; "any" allows every order.
        whitespace: what may stand between JSON tokens: "bounded", "compact", "spaced" or "any".
        extra_keys: False closes every object that declares properties and is silent on other keys.
            That is the default for a Python type; True leaves such a type open.
        max_digits: the longest run of digits in a number.

    Attributes:
        text: the schema as JSON, in its own key order.
    """

    kind = "json_schema"

    def __init__(
        self,
        schema: Any,
        *,
        key_order: KeyOrder = "schema",
        whitespace: Whitespace = "bounded",
        extra_keys: bool | None = None,
        max_digits: int = 40,
        after: str | None = None,
        limits: Limits = DEFAULT_LIMITS,
    ) -> None:
        _check_option("key_order", key_order, key_order in get_args(KeyOrder), '"schema" or "any"')
        _check_option(
            "whitespace",
            whitespace,
            whitespace in get_args(Whitespace),
            '"bounded", "compact", "spaced" or "any"',
        )
        _check_option(
            "extra_keys",
            extra_keys,
            extra_keys is None or isinstance(extra_keys, bool),
            "True, False or None",
        )
        _check_option(
            "max_digits", max_digits, type(max_digits) is int and max_digits > 0, "a whole number above 0"
        )
        self._type = None if isinstance(schema, dict | bool | str) else PythonType(schema)
        self.text = canonical_text(schema if self._type is None else self._type.schema(), limits)
        self.key_order, self.whitespace, self.max_digits = key_order, whitespace, max_digits
        closed = extra_keys is False or (extra_keys is None and self._type is not None)
        self.extra_keys = False if closed else None
        super().__init__(after=after, limits=limits)

    @property
    def schema(self) -> Any:
        """A fresh copy of the schema, as a dict or a bool."""
        return json.loads(self.text)

    def _source(self) -> Any:
        return self.schema

    def _options(self) -> dict[str, Any]:
        return {
            name: getattr(self, name) for name, default in _DEFAULTS.items() if getattr(self, name) != default
        }

    def __reduce__(self) -> tuple[Any, ...]:
        state = {"_type": self._type} if self._type is not None and self._type.can_be_pickled() else None
        return *super().__reduce__(), state

    def _build(self) -> MaskGrammar:
        rules = Rules(Options(self.key_order, self.whitespace, self.extra_keys is False, self.max_digits))
        reader = KeywordReader(rules.algebra, self.limits)

        def read(site: Site) -> Schema:
            keywords = active_keywords(site)
            parts = reader.read(site, keywords)
            parts += [Unevaluated(reader, word).formula(site) for word in UNEVALUATED if word in keywords]
            return parts[0] if len(parts) == 1 else AllOf(parts)

        self._document = document = Document(self.schema, self.text, read)
        if rules.solver.example(document.root) is None:
            raise why_empty(document.root, rules)
        rules.explore(document.root)
        grammar = MaskGrammar(rules.rule(document.root), rules.charsets)
        weakref.finalize(grammar, _release, weakref.ref(rules)).atexit = False
        return grammar

    def warnings(self) -> list[ConstraintError]:
        sites = list(self._document.sites.values())
        return [
            w for site in sites for w in (*ignored_keywords(site), *overlapping_patterns(site, self.limits))
        ]

    def _value_of(self, answer: str) -> Any:
        try:
            return json.loads(answer) if self._type is None else self._type.validate(answer)
        except json.JSONDecodeError as error:
            raise ConstraintError(
                f"The text is not JSON: {error.msg}.",
                place="text",
                remedy="Parse only a reply that has finished.",
            ).pointing_at(answer, error.pos) from None
        except RecursionError:
            raise LimitError(
                "The text nests more deeply than Python's JSON reader can follow.",
                place="text",
                remedy="Bound the depth in the schema, or raise sys.setrecursionlimit.",
            ) from None


def _release(rules: weakref.ref[Rules]) -> None:
    """Nodes form cycles, which would otherwise wait for the collector."""
    if (alive := rules()) is not None:
        alive.forget()


def _check_option(name: str, value: object, valid: bool, expected: str) -> None:
    if not valid:
        raise ConstraintError(f"{name} cannot be {value!r:.60}.", place=name, remedy=f"Pass {expected}.")
