"""Lark's rules, as expressions. Only what the start rule reaches is built; a template once for each use.

Aliases, priorities and the marks `?`, `!` and `_` shape lark's parse trees, and leave the language alone.
"""

from __future__ import annotations

from collections.abc import Mapping

from lark import Token, Tree

from nobody_sampler.constraints.grammars.lark_modules import Definition, Module
from nobody_sampler.constraints.grammars.lark_terminals import Terminals, bounds, literal_pattern, operands
from nobody_sampler.constraints.grammars.source import Reading, Source, Syntax, tokens_in
from nobody_sampler.constraints.rules.expressions import (
    IMPOSSIBLE,
    Either,
    Expression,
    Loop,
    Rule,
    Series,
    Text,
    bottom_up,
)
from nobody_sampler.errors import UnsupportedError
from nobody_sampler.masking.work import spend

_Value = Expression | Definition  # a template can be passed to another, and is then still a definition


def read(source: Source, start: str | None) -> Reading:
    return _Reader(Module(source)).read("start" if start is None else start)


class _Reader:
    def __init__(self, main: Module) -> None:
        self._main = main
        self._terminals = Terminals(main)
        self._texts: dict[Definition | str, Text] = {}
        self._patterns: list[tuple[Token, Text, int]] = []
        self._rules: dict[tuple[Definition, tuple[_Value, ...]], Rule] = {}
        self._pending: list[tuple[Definition, tuple[_Value, ...]]] = []
        self._named: set[Definition] = set()

    def read(self, start: str) -> Reading:
        main = self._main
        for definition in dict.fromkeys([*main.names.values(), *main.ignored]):
            for body, module in definition.bodies:
                if module is main:
                    _check_names(definition, body, main)
        if start not in main.names:
            raise main.source.no_start(start, main.names)
        first = main.names[start]
        rule = Rule(self._expression(self._named_value(first), first.name, first.module))
        for definition, arguments in self._pending:
            bound = dict(zip(definition.parameters, arguments, strict=True))
            bodies = [self._body(body, module, bound) for body, module in definition.bodies]
            self._rules[definition, arguments].body = Either(bodies)
        reading = Reading(rule, [(d.name, r) for (d, _), r in self._rules.items() if d.module is main])
        reading.ignored = [self._terminals.language(definition) for definition in main.ignored]
        reading.terminals = [(name, text.language, priority) for name, text, priority in self._patterns]
        for definition in main.names.values():
            used = definition in self._named or definition in self._terminals.patterns
            if definition.module is main and not used:
                reading.note_unused(definition.name)
        return reading

    def _body(self, body: Syntax, module: Module, bound: Mapping[Token, _Value]) -> Expression:
        def named(name: Token) -> _Value:
            return bound[name] if name in bound else self._named_value(module.lookup(name), name, module)

        def value(syntax: Syntax, parts: list[_Value]) -> _Value:
            if isinstance(syntax, Token):
                return named(syntax) if syntax.type in ("RULE", "TERMINAL") else self._literal(syntax, module)
            if syntax.data == "range":
                return Text(literal_pattern(module.source, syntax).language)
            if syntax.data == "template":
                name = tokens_in(syntax)[0]
                return self._instance(named(name), tuple(parts), name, module)
            items = [
                self._expression(part, operand, module)
                for part, operand in zip(parts, operands(syntax), strict=True)
            ]
            if syntax.data in ("loop", "maybe"):
                return Loop(items[0], *bounds(module.source, syntax))
            return Either(items) if syntax.data == "either" else Series(items)

        return self._expression(bottom_up(body, operands, value), body, module)

    def _expression(self, value: _Value, syntax: Syntax, module: Module) -> Expression:
        if isinstance(value, Definition):
            assert isinstance(syntax, Token)
            return self._instance(value, (), syntax, module)
        return value

    def _named_value(
        self, definition: Definition, name: Token | None = None, module: Module | None = None
    ) -> _Value:
        self._named.add(definition)
        if not definition.is_terminal:
            return definition
        if definition not in self._texts:
            text = self._texts[definition] = Text(self._terminals.language(definition))
            if name is not None and module is self._main:
                place = definition.name if definition.module is module else name
                self._patterns.append((place, text, definition.priority))
        return self._texts[definition]

    def _literal(self, token: Token, module: Module) -> Text:
        if token not in self._texts:
            language = module.source.terminal(literal_pattern(module.source, token), token)
            text = self._texts[token] = Text(language)
            if token.type == "REGEX" and module is self._main:
                self._patterns.append((token, text, 0))
        return self._texts[token]

    def _instance(self, rule: _Value, arguments: tuple[_Value, ...], name: Token, module: Module) -> Rule:
        takes = len(rule.parameters) if isinstance(rule, Definition) else 0
        if not isinstance(rule, Definition) or takes != len(arguments):
            cause = f"{name:.80} takes {takes} argument{'s' * (takes != 1)}, and is given {len(arguments)}."
            raise module.source.error(name, cause, 'A template is used as in list{item, ","}.')
        if not rule.bodies:
            cause = f"{name:.80} is only declared, so there is no text to write for it."
            raise module.source.error(name, cause, "Define it.", UnsupportedError)
        if (rule, arguments) not in self._rules:
            spend(20)
            self._rules[rule, arguments] = Rule(IMPOSSIBLE)
            self._pending.append((rule, arguments))
        return self._rules[rule, arguments]


def _check_names(definition: Definition, body: Syntax, module: Module) -> None:
    """Every name must be defined, even in a rule that is never used, and a terminal can hold no rule."""
    parameters = set(definition.parameters)
    pending = [body]
    for syntax in pending:
        spend(1)
        pending += operands(syntax)
        if isinstance(syntax, Tree):
            if syntax.data == "alias" and definition.is_terminal:
                raise module.source.error(tokens_in(syntax)[-1], "A terminal has no alias.", "Remove it.")
            pending += syntax.children[:1] if syntax.data == "template" else ()
        elif syntax.type == "RULE" and definition.is_terminal:
            remedy = "Use only terminals here, which have upper-case names."
            raise module.source.error(syntax, "A rule cannot stand in a terminal or in %ignore.", remedy)
        elif syntax.type in ("RULE", "TERMINAL") and syntax not in parameters:
            module.lookup(syntax)
