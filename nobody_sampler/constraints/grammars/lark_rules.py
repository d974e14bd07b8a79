"""Lark's rules, as expressions. Only what the start rule reaches is built; a template once for each use.

Aliases, priorities, captures and the marks `?`, `!` and `_` leave the language alone. They count only in a
reading that is `marked`.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping

from lark import Token, Tree

from nobody_sampler.caches import intern
from nobody_sampler.errors import UnsupportedError
from nobody_sampler.masking.automata import TokenReference
from nobody_sampler.masking.languages import concat
from nobody_sampler.work import spend

from ..rules.expressions import IMPOSSIBLE, Expression, Loop, Regular, Rule, Series, bottom_up
from .heredocs import here_document
from .lark_json import schema_of
from .lark_marks import Marks, NoMarks
from .lark_modules import Definition, Module
from .lark_terminals import Terminals, bounds, literal_pattern, operands
from .lazy import up_to_first_match
from .source import Reading, Source, Syntax, tokens_in

_Value = Expression | Definition  # a template can be passed to another, and is then still a definition
_ONLY_IN_RULES = {"RULE": "A rule", "JSON": "%json", "TOKEN": "A token"}
_ONLY_IN_TERMINALS = {"both": "&", "negation": "~"}


def read(source: Source, start: str | None, marked: bool = False) -> Reading:
    main = Module(source)
    return _Reader(main, Marks(main) if marked else NoMarks()).read("start" if start is None else start)


class _Reader:
    def __init__(self, main: Module, marks: NoMarks) -> None:
        self._main, self._marks = main, marks
        self._terminals = Terminals(main)
        self._reading = Reading(Rule(IMPOSSIBLE), [])
        self._texts: dict[Hashable, Expression] = {}
        self._rules: dict[tuple[Definition, tuple[_Value, ...]], Rule] = {}
        self._pending: list[tuple[Definition, tuple[_Value, ...]]] = []
        self._named: set[Definition] = set()

    def read(self, start: str) -> Reading:
        main, reading = self._main, self._reading
        for definition in dict.fromkeys([*main.names.values(), *main.ignored]):
            for body, module in (*definition.bodies, *definition.suffix):
                if module is main:
                    _check_body(definition, body, main, reading)
        if start not in main.names:
            raise main.source.no_start(start, main.names)
        first = main.names[start]
        reading.start.body = self._expression(self._named_value(first), first.name, first.module)
        for definition, arguments in self._pending:
            self._rules[definition, arguments].body = self._rule_body(definition, arguments)
        reading.rules = [(d.name, rule) for (d, _), rule in self._rules.items() if d.module is main]
        reading.ignored = [self._terminals.language(definition) for definition in main.ignored]
        for definition in main.names.values():
            used = definition in self._named or definition in self._terminals.patterns
            if definition.module is main and not used:
                reading.note_unused(definition.name)
        return reading

    def _rule_body(self, definition: Definition, arguments: tuple[_Value, ...]) -> Expression:
        marks = self._marks
        if definition.is_lazy:
            parts = [self._terminals.language(definition)]
            if definition.suffix:
                parts.append(
                    self._terminals.language(
                        Definition(definition.name, definition.module, definition.suffix)
                    )
                )
            self._reading.lazy.append(text := Regular(up_to_first_match(concat(parts))))
            syntax = definition.bodies[0][0]
            body = marks.alternative(marks.terminal(text, syntax), syntax, definition)
            return marks.captured(body, definition, parts if definition.suffix else ())
        bound = dict(zip(definition.parameters, arguments, strict=True))
        alternatives = [
            marks.alternative(self._body(option, module, bound, definition), option, definition)
            for body, module in definition.bodies
            for option in (body.children if isinstance(body, Tree) and body.data == "either" else [body])
        ]
        return marks.captured(marks.either(alternatives), definition)

    def _body(
        self, body: Syntax, module: Module, bound: Mapping[Token, _Value], rule: Definition
    ) -> Expression:
        def named(name: Token) -> _Value:
            return bound[name] if name in bound else self._named_value(module.lookup(name), name, module)

        def value(syntax: Syntax, parts: list[_Value]) -> _Value:
            if isinstance(syntax, Token) and syntax.type in ("RULE", "TERMINAL"):
                return named(syntax)
            if isinstance(syntax, Token) or syntax.data == "range":
                return self._literal(syntax, module)
            if syntax.data == "template":
                name = tokens_in(syntax)[0]
                return self._instance(named(name), tuple(parts), name, module)
            items = [
                self._expression(part, operand, module)
                for part, operand in zip(parts, operands(syntax), strict=True)
            ]
            if syntax.data == "maybe":
                return self._marks.maybe(items[0], rule)
            if syntax.data == "loop":
                return Loop(items[0], *bounds(module.source, syntax))
            return self._marks.either(items) if syntax.data == "either" else Series(items)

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
            source, bodies = definition.module.source, definition.bodies
            text = _as_here_document(source, bodies[0][0]) if len(bodies) == 1 else None
            text = text or source.leaf(self._terminals.pattern(definition), definition.name)
            if name is not None and module is self._main and isinstance(text, Regular):
                place = definition.name if definition.module is module else name
                self._reading.terminals.append((place, text.language, definition.priority))
            self._texts[definition] = self._marks.terminal(text, definition.name, definition)
        return self._texts[definition]

    def _literal(self, syntax: Syntax, module: Module) -> Expression:
        token = syntax if isinstance(syntax, Token) else tokens_in(syntax)[0]
        key = (module, token.start_pos) if token.type in ("JSON", "SUBSTRINGS") else syntax
        if key not in self._texts:
            source, text = module.source, None
            if token.type == "JSON":
                schema = schema_of(source, token, module.json_of(token))
                self._reading.parts.append((token, schema))
                text = self._marks.embedded(schema)
            leaf = text or _reference(source, token) or _as_here_document(source, syntax)
            leaf = leaf or source.leaf(literal_pattern(module, syntax), token)
            if token.type == "REGEX" and module is self._main and isinstance(leaf, Regular):
                self._reading.terminals.append((token, leaf.language, 0))
            self._texts[key] = self._marks.terminal(leaf, syntax)
        return self._texts[key]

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
            self._marks.call(self._rules[rule, arguments], rule)
            self._pending.append((rule, arguments))
        return self._rules[rule, arguments]


def _as_here_document(source: Source, syntax: Syntax) -> Expression | None:
    return here_document(source, syntax) if isinstance(syntax, Token) and syntax.type == "REGEX" else None


def _reference(source: Source, token: Token) -> Expression | None:
    """As in llguidance, a token that is given by its spelling is never text."""
    if token.type != "TOKEN":
        return None
    if token == "<[*]>":
        return intern(TokenReference, (), True)
    negated = token.startswith("<[^")
    names = source.token_names(token, "<[" + token[3:] if negated else str(token))
    return intern(TokenReference, names, negated, isinstance(names[0], str))


def _check_body(definition: Definition, body: Syntax, module: Module, reading: Reading) -> None:
    """Every name must be defined, even in a rule that is never used, and a terminal can hold no rule."""
    source, parameters = module.source, set(definition.parameters)
    is_lexical = definition.is_terminal or definition.is_lazy
    pending = [body]
    for syntax in pending:
        spend(1)
        pending += operands(syntax)
        if isinstance(syntax, Tree):
            if syntax.data == "alias" and definition.is_terminal:
                raise source.error(tokens_in(syntax)[-1], "A terminal has no alias.", "Remove it.")
            if syntax.data in _ONLY_IN_TERMINALS and not is_lexical:
                cause = f"{_ONLY_IN_TERMINALS[syntax.data]} works only in a terminal, and this is a rule."
                raise source.error(
                    definition.name, cause, "Move that part into a terminal, with an upper-case name."
                )
            pending += syntax.children[:1] if syntax.data == "template" else ()
        elif syntax.type in _ONLY_IN_RULES and is_lexical:
            cause = f"{_ONLY_IN_RULES[syntax.type]} cannot stand in a terminal, in a lazy rule or in %ignore."
            raise source.error(
                syntax, cause, "Use only strings, patterns and terminals, which have upper-case names."
            )
        elif syntax.type in ("RULE", "TERMINAL") and syntax not in parameters:
            module.lookup(syntax)
