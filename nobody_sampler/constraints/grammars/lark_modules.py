"""The statements of a Lark grammar: what each name stands for, after `%import`, `%override` and `%extend`.

lark's own loader is not used for this, as it forgets where names stand, has no bound on its work, and opens
whatever file an `%import` names.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import lark
from lark import Token, Tree

from nobody_sampler.errors import UnsupportedError
from nobody_sampler.files import bundled_files, read_text
from nobody_sampler.limits import DEFAULT_LIMITS

from .lark_json import Json, check_options, taken_out
from .source import Notation, Source, Syntax, branches, tokens_in

_NOTATION = Notation(
    r"""
    start: (_statement? _NEWLINE)*
    _statement: define | override | extend | ignore | declare | import_one | import_many | options

    define: marks RULE attributes parameters priority ":" either
        | none TERMINAL none none priority ":" either
    marks: MARKS?
    attributes: ("[" attribute ("," attribute)* "]")?
    attribute: RULE ("=" (_value | NUMBER ("." NUMBER)?))?
    parameters: ("{" RULE ("," RULE)* "}")?
    none:
    priority: ("." NUMBER)?
    override: "%override" define
    extend: "%extend" define
    ignore: IGNORE either
    options: OPTIONS
    declare: "%declare" _name+
    import_one: "%import" path ("->" _name)?
    import_many: "%import" path "(" _name ("," _name)* ")"
    !path: "."? _name ("." _name)*
    _name: RULE | TERMINAL

    ?either: _branch (_BAR _branch)*
    _branch: both | alias
    alias: both "->" RULE
    ?both: series ("&" series)*
    ?series: (_operand | loop)*
    loop: _operand (OPERATOR | "~" NUMBER (".." NUMBER)?)
    _operand: _atom | negation
    negation: _NOT _atom
    _atom: "(" either ")" | maybe | _value
    maybe: "[" either "]"
    _value: _name | STRING | REGEX | JSON | SUBSTRINGS | TOKEN | range | template
    range: STRING ".." STRING
    template: RULE "{" _value ("," _value)* "}"

    IGNORE: "%ignore"
    JSON: "%json"
    SUBSTRINGS: "%regex"
    OPTIONS: "%llguidance"
    RULE: /_?[a-z](?:[_a-z0-9]|-(?!>))*+/
    TERMINAL: /_?[A-Z](?:[_A-Z0-9]|-(?!>))*+/
    TOKEN: /<(?:\[[^\]\n]*+\]|[^<>\s]++)>/
    MARKS.2: /(?<![^\s\ufeff])(?:!\??|\?!?)(?=[_a-z][\w-]*+(?:[ \t]*+[\[{].{0,200}?[\]}])?[ \t]*+[.:])/
    OPERATOR: /[*+?]|\{[0-9, \t]++\}/
    _NOT.2: /~(?!\s*+[+-]?[0-9])/
    NUMBER: /[+-]?[0-9]+/
    STRING: /"(?:[^"\\\n]++|\\.)*+"i?/
    REGEX: /\/(?:[^\/\\]++|\\.)++\/[imslux]*/s
    _BAR.2: /(?:\n(?:\s++|(?:\/\/|#).*+)*+)?\|/
    _NEWLINE: /\n(?:\s++|(?:\/\/|#).*+)*+/
    %ignore /(?:[^\S\n]|\ufeff|(?:\/\/|#).*+|\\[ \r]*+\n)++/
    """,
    {'"': "string", "/": "regular expression"},
    'A rule looks like: name: "text" TERMINAL (other | /[a-z]/)*, and goes on only on lines that start '
    "with |. Rules have lower-case names and terminals upper-case ones. In GBNF the first rule has ::=.",
)
_REFUSED = {
    "stop": ("It takes text back from the model", "Use suffix, which keeps the text in the reply."),
    "max_tokens": (
        "One token can reach over a rule's end, so the count is not exact",
        "Count characters, with {m,n}.",
    ),
    "temperature": ("A constraint does not change the sampler's steps", "Set it in the sampler."),
}


@dataclass(eq=False)
class Definition:
    """A rule, a template or a terminal. Each of its bodies is read in the module that wrote it.

    Attributes:
        overridden: a terminal's bodies before `%override`. As in lark, imported terminals still use those.
        marks: the `?` and `!` in front of a rule's name.
        is_lazy, suffix, captures: what llguidance's attributes say; the last holds a name by attribute.
    """

    name: Token
    module: Module
    bodies: list[tuple[Syntax, Module]]
    parameters: list[Token] = field(default_factory=list)
    priority: int = 0
    overridden: Definition | None = None
    marks: str = ""
    is_lazy: bool = False
    suffix: list[tuple[Syntax, Module]] = field(default_factory=list)
    captures: dict[str, str] = field(default_factory=dict)

    @property
    def is_terminal(self) -> bool:
        return self.name.type == "TERMINAL"


class Module:
    """The names of one grammar file."""

    def __init__(self, source: Source, tree: Tree[Token] | None = None, library: str = "") -> None:
        self.source, self._library = source, library
        text, self._json = ("", {}) if tree else taken_out(source)
        self.names: dict[str, Definition] = {}
        self.ignored: list[Definition] = []
        self._imported: dict[str, Module] = {}
        statements = [s for s in (tree or source.parse(_NOTATION, text)).children if isinstance(s, Tree)]
        for statement in sorted(statements, key=lambda statement: not statement.data.startswith("import")):
            if statement.data.startswith("import"):
                self._import(statement)
            elif statement.data == "define":
                definition = self._definition(statement)
                self._bind(definition.name, definition)
            elif statement.data == "declare":
                for name in tokens_in(statement):
                    self._bind(name, Definition(name, self, []))
            elif statement.data == "options":
                check_options(source, tokens_in(statement)[0], self.json_of(tokens_in(statement)[0]))
            elif statement.data == "ignore":
                keyword, body = statement.children
                assert isinstance(keyword, Token)
                self.ignored.append(Definition(keyword.update("TERMINAL"), self, [(body, self)]))
            else:
                self._change(self._definition(statement.children[0]), extend=statement.data == "extend")

    def json_of(self, directive: Token) -> Json:
        if directive.start_pos not in self._json:
            raise self.source.error(directive, f"{directive} takes JSON.", "Add it, as in %json {}.")
        return self._json[directive.start_pos]

    def qualified(self, name: str) -> str:
        """The name under which a grammar that imports this one knows it, as in lark."""
        return (
            "_" * name.startswith("_") + f"{self._library}__{name.removeprefix('_')}"
            if self._library
            else str(name)
        )

    def lookup(self, name: Token) -> Definition:
        if name not in self.names:
            if name.type == "TERMINAL" and name in Module(*_library("common")).names:
                raise self.source.error(name, f"{name} is not defined.", f"Add: %import common.{name}")
            raise self.source.undefined(name, self.names)
        return self.names[name]

    def _definition(self, define: Syntax) -> Definition:
        marks, name, attributes, parameters, priority, body = branches(define)
        assert isinstance(name, Token) and isinstance(parameters, Tree) and isinstance(priority, Tree)
        names, seen = tokens_in(parameters), set()
        for parameter in names:
            if parameter in seen:
                raise self.source.error(parameter, "Two parameters have this name.", "Rename one of them.")
            seen.add(parameter)
        definition = Definition(
            name, self, [(body, self)], names, sum(int(n[:18]) for n in tokens_in(priority))
        )
        definition.marks = "".join(map(str, branches(marks)))
        for attribute in branches(attributes):
            self._set_attribute(definition, *branches(attribute))
        if "stop_capture" in definition.captures and not definition.suffix:
            raise self.source.error(name, "stop_capture has no suffix to capture.", 'Add suffix="...".')
        return definition

    def _set_attribute(self, definition: Definition, key: Syntax, *values: Syntax) -> None:
        assert isinstance(key, Token)
        is_name = len(values) == 1 and isinstance(values[0], Token) and values[0].type == "STRING"
        if key in _REFUSED:
            reason, remedy = _REFUSED[key]
            raise self.source.error(
                key, f"llguidance's {key} is not supported. {reason}.", remedy, UnsupportedError
            )
        if key == "lazy" and not values:
            definition.is_lazy = True
        elif key == "suffix" and values and not (isinstance(values[0], Token) and values[0].type == "NUMBER"):
            if values[0] != '""':
                definition.is_lazy, definition.suffix = True, [(values[0], self)]
        elif key == "capture" and not values:
            definition.captures[str(key)] = str(definition.name)
        elif (
            key in ("capture", "stop_capture")
            and is_name
            and len(name := str(values[0])) > 2
            and "\\" not in name
        ):
            definition.captures[str(key)] = name.removesuffix("i")[1:-1]
        else:
            remedy = 'Write lazy, suffix="text", capture, capture="name" or stop_capture="name".'
            raise self.source.error(key, "This is not an attribute of a rule.", remedy)

    def _bind(self, name: Token, definition: Definition) -> None:
        if self.names.setdefault(name, definition) is not definition:
            remedy = "Join the two with |, or write %override or %extend before this one."
            raise self.source.error(name, f"{name:.80} is defined twice.", remedy)

    def _change(self, new: Definition, extend: bool) -> None:
        old = self.lookup(new.name)
        if not extend:
            if old.is_terminal and old.module is not self and old.overridden is None:
                old.overridden = Definition(old.name, old.module, old.bodies)
            old.bodies, old.parameters, old.priority = new.bodies, new.parameters, new.priority
            old.marks, old.is_lazy, old.suffix, old.captures = (
                new.marks,
                new.is_lazy,
                new.suffix,
                new.captures,
            )
        elif old.is_lazy or new.is_lazy or new.captures:
            raise self.source.error(new.name, "%extend cannot be used with attributes.", "Use %override.")
        elif old.parameters != new.parameters:
            raise self.source.error(new.name, "Its definition has other parameters.", "Use the same ones.")
        else:
            old.bodies = new.bodies + old.bodies

    def _import(self, statement: Tree[Token]) -> None:
        path = statement.children[0]
        assert isinstance(path, Tree)
        steps, names = tokens_in(path), tokens_in(statement)
        pairs = list(zip(names, names, strict=True))
        if statement.data == "import_one":
            if len(steps) == 1:
                raise self.source.error(steps[0], "Nothing is imported.", "Add a name, as in common.NUMBER.")
            pairs, steps = [(steps[-1], (names or steps)[-1])], steps[:-2]
        library = "".join(steps)
        if library not in _library_files():
            raise self.source.error(
                steps[0] if steps else pairs[0][0],
                "A grammar never reads a file, so %import reaches only the grammars that are installed.",
                f"Paste the rules in, or import from one of: {', '.join(_library_files())}.",
                UnsupportedError,
            )
        if library not in self._imported:
            self._imported[library] = Module(*_library(library), library)
        available = self._imported[library].names
        for name, alias in pairs:
            if name not in available:
                raise self.source.undefined(name, available)
            if name.type != alias.type:
                remedy = "Give a terminal an upper-case name, and a rule a lower-case one."
                raise self.source.error(alias, "This name is of the wrong kind.", remedy)
            self._bind(alias, available[name])


@cache
def _library_files() -> dict[str, Path]:
    paths = [*(Path(lark.__file__).parent / "grammars").iterdir(), *bundled_files("grammars").values()]
    return {path.stem: path for path in sorted(paths, key=lambda path: path.stem) if path.suffix == ".lark"}


@cache
def _library(name: str) -> tuple[Source, Tree[Token]]:
    source = Source(read_text(_library_files()[name]), DEFAULT_LIMITS, f"the imported grammar {name}")
    return source, source.parse(_NOTATION)
