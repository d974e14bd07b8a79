"""What a Lark grammar says about its parse trees and its captures, as marks on its expressions.

The names follow lark: a rule that comes in only with an imported one is called `library__rule`, and an
unnamed terminal takes the name of an equal one, or one such as `PLUS` or `__ANON_0`.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, partial

from lark import Lark, LarkError, Token, Tree

from nobody_sampler.limits import Limits
from nobody_sampler.masking.languages import Language

from ..base import Constraint
from ..rules.expressions import (
    NOTHING,
    Capture,
    Either,
    Embedded,
    Expression,
    Loop,
    Marked,
    Regular,
    Rule,
    Series,
    bottom_up,
    leaves_of,
    parts_of,
)
from ..rules.tracing import spans
from .lark_modules import Definition, Module
from .source import Syntax, tokens_in
from .trees import Branch, Leaf, Missing

_UNNAMED = "__ANON_"
_NAMES = {"JSON": "JSON", "SUBSTRINGS": "SUBSTRING"}


class NoMarks:
    """For masks, which need none."""

    def terminal(
        self, terminal: Expression, syntax: Syntax, definition: Definition | None = None
    ) -> Expression:
        return terminal

    def embedded(self, schema: Constraint) -> Expression:
        return schema._fragment

    def call(self, rule: Rule, definition: Definition) -> None:
        """Hear of a new rule, before it has a body."""

    def either(self, items: Sequence[Expression]) -> Expression:
        return Either(items)

    def maybe(self, item: Expression, within: Definition) -> Expression:
        return Loop(item, 0, 1)

    def alternative(self, body: Expression, syntax: Syntax, definition: Definition) -> Expression:
        return body

    def captured(
        self, body: Expression, definition: Definition, parts: Sequence[Language] = ()
    ) -> Expression:
        """`parts` are the body and the suffix of a rule that has one."""
        return body


class Marks(NoMarks):
    def __init__(self, main: Module) -> None:
        self._main = main
        self._names = {definition: str(name) for name, definition in main.names.items()}
        bodies = (
            (each.bodies[0][0], name)
            for each, name in self._names.items()
            if each.is_terminal and len(each.bodies) == 1
        )
        self._equal = {body: name for body, name in bodies if isinstance(body, Token)}
        self._unnamed: dict[str, str] = {}
        self._priorities: dict[Expression, int] = {}
        self._inlined: set[Rule] = set()

    def _name(self, definition: Definition) -> str:
        return self._names.get(definition) or definition.module.qualified(definition.name)

    def terminal(
        self, terminal: Expression, syntax: Syntax, definition: Definition | None = None
    ) -> Expression:
        if definition is not None and definition.is_terminal:
            self._priorities[terminal] = definition.priority
            leaf = Leaf(partial(str, self._name(definition)), self._name(definition).startswith("_"))
        elif isinstance(syntax, Token) and syntax.type == "STRING":
            leaf = Leaf(cache(partial(self._literal_name, syntax)), is_dropped=True)
        else:
            leaf = Leaf(partial(str, self._literal_name(syntax)))
        return Marked(terminal, leaf, trims=True)

    def embedded(self, schema: Constraint) -> Expression:
        return Marked(schema._fragment, Embedded(schema), trims=True)

    def _literal_name(self, syntax: Syntax) -> str:
        if isinstance(syntax, Token):
            if syntax.type in ("TERMINAL", "TOKEN"):
                return str(syntax)
            if known := _NAMES.get(syntax.type) or self._equal.get(syntax):
                return known
            if syntax.type == "STRING" and not (name := _name_in_lark(syntax)).startswith(_UNNAMED):
                return name
        return self._unnamed.setdefault(str(syntax), f"{_UNNAMED}{len(self._unnamed)}")

    def call(self, rule: Rule, definition: Definition) -> None:
        self._priorities[rule] = definition.priority
        if self._name(definition).startswith("_"):
            self._inlined.add(rule)

    def either(self, items: Sequence[Expression]) -> Expression:
        """The earlier alternative is preferred, so those that name higher priorities go first."""
        return Either(
            sorted(items, key=lambda item: -sum(self._priorities.get(each, 0) for each in leaves_of(item)))
        )

    def maybe(self, item: Expression, within: Definition) -> Expression:
        def size(part: Expression, sizes: list[int]) -> int:
            if isinstance(part, Marked):
                return isinstance(part.label, Leaf) and ("!" in within.marks or not part.label.is_dropped)
            if isinstance(part, Loop):
                return sizes[0] * (part.high or 0)
            if isinstance(part, Series | Either):
                return sum(sizes) if isinstance(part, Series) else max(sizes)
            return isinstance(part, Rule) and part not in self._inlined

        return Either([item, Marked(NOTHING, Missing(min(bottom_up(item, parts_of, size), 1000)))])

    def alternative(self, body: Expression, syntax: Syntax, definition: Definition) -> Expression:
        name = self._name(definition)
        is_inlined, collapses = name.startswith("_"), "?" in definition.marks
        if isinstance(syntax, Tree) and syntax.data == "alias":
            name, collapses = definition.module.qualified(tokens_in(syntax)[-1]), False
        return Marked(body, Branch(name, is_inlined, collapses, "!" in definition.marks))

    def captured(
        self, body: Expression, definition: Definition, parts: Sequence[Language] = ()
    ) -> Expression:
        for index, key in reversed(list(enumerate(("capture", "stop_capture")))):
            if name := definition.captures.get(key):
                value = partial(_piece, parts, index, self._main.source.limits) if parts else str
                body = Marked(body, Capture(name, value), trims=True)
        return body


def _name_in_lark(string: Token) -> str:
    try:
        return str(next(iter(Lark(f"start: {string}", parser="lalr").terminals)).name)
    except LarkError:
        return _UNNAMED


def _piece(parts: Sequence[Language], index: int, limits: Limits, text: str) -> str:
    """The body or the suffix of a rule's text. The suffix is as long as it can be."""
    body, suffix = parts
    found = spans(
        Series([Marked(Regular(body, gives_way=True), None), Marked(Regular(suffix), None)]), text, limits
    )
    assert found is not None
    return text[found[index].start : found[index].end]
