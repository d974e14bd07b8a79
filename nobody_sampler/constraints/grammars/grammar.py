"""`Grammar`: the constraint that the Lark and GBNF front ends share."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import TYPE_CHECKING, Literal

from pydantic import Field, StrictStr

from nobody_sampler.errors import ConstraintError
from nobody_sampler.files import bundled_files, read_text
from nobody_sampler.limits import DEFAULT_LIMITS, Limits
from nobody_sampler.masking.parsing import Fragment, Withholding

from ..base import Settings, compiling
from ..overlap import overlaps
from ..rules.expressions import Expression, Rule
from ..rules.folding import fold
from ..rules.nodes import Layout
from ..traced import Traced
from .ignoring import with_gaps
from .lazy import with_rivals_cut
from .lookahead import with_lookaheads

if TYPE_CHECKING:
    from lark import Token, Tree

    from .source import Reading, Source

# Only the first definition is looked at, so nothing in a literal or a comment can mislead.
_STARTS_AS_GBNF = re.compile(r"(?:[\s\ufeff]++|(?:#|//)[^\r\n]*+)*+[\w-]++\s*+::=")
# What only xgrammar reads: a look-ahead hint, a count of -1, or one of its escapes in a string or a class.
_HAS_EBNF = re.compile(
    r"""(?:"(?:[^"\\]++|\\[^0abefv'/?])*+"|\[(?:[^\]\\]++|\\[^0abefv'/?])*+\]|(?:\#|//)[^\r\n]*+
    |/(?:[^/\\]++|\\.)++/|<[^>]*+>|(?!\(=|,\s*+-1\})[^"\[])*+
    (?:\(=|,|["\[](?:[^\\]++|\\[^0abefv'/?])*+\\.)""",
    re.VERBOSE | re.DOTALL,
)
_MOST_WARNINGS = 100


class _GrammarSettings(Settings):
    grammar: StrictStr = Field(description="The grammar's source. If that is a file, read it.")
    syntax: Literal["auto", "lark", "gbnf", "xgrammar"] = "auto"
    start: StrictStr | None = Field(None, description="The name of a rule.")


class Grammar(Traced):
    """The texts of a context-free grammar, written in Lark's syntax or in llama.cpp's GBNF.

    Attributes:
        syntax: "lark", "gbnf", or "xgrammar" for its EBNF. With "auto", the text tells.
        start: the rule that the whole text must match. By default `start` in Lark, and in GBNF `root`
            or else the first rule.
    """

    kind = "grammar"

    def __init__(
        self,
        text: str,
        syntax: Literal["auto", "lark", "gbnf", "xgrammar"] = "auto",
        start: str | None = None,
        *,
        after: str | None = None,
        limits: Limits = DEFAULT_LIMITS,
    ) -> None:
        is_evident = isinstance(text, str) and syntax == _syntax_of(text)  # then equal to one that omits it
        settings = _GrammarSettings(
            grammar=text, syntax="auto" if is_evident else syntax, start=start, after=after
        )
        limits.check_size(text, "grammar")
        self.text, self.start = settings.grammar, settings.start
        self.syntax = _syntax_of(text) if syntax == "auto" else syntax
        super().__init__(settings, limits)

    @classmethod
    def builtin(cls, name: str, *, after: str | None = None, limits: Limits = DEFAULT_LIMITS) -> Grammar:
        """One of the grammars that ship with the package, such as "json", "csv" or "sql_select"."""
        files = bundled_files("grammars")
        if not isinstance(name, str) or name not in files:
            cause = f"There is no bundled grammar {name!r:.60}."
            raise ConstraintError(cause, place="builtin", remedy=f"Choose one of: {', '.join(files)}.")
        return cls(read_text(files[name]), after=after, limits=limits)

    def _rules(self, marked: bool) -> tuple[Source, Reading, Rule]:
        """Rules for the masks; or, `marked`, for finding the parts of a text, and then left unfolded."""
        # These import lark, which a program with no grammar should not wait for.
        from ..grammars import gbnf, lark_rules
        from .source import Source

        source = Source(self.text, self.limits, is_ebnf=self.syntax == "xgrammar")
        reading = (lark_rules if self.syntax == "lark" else gbnf).read(source, self.start, marked)
        start = with_rivals_cut(reading.start, reading.lazy) if reading.lazy else reading.start
        if not marked:
            fold(start, join=not reading.ignored)
        spaced = with_gaps(start, reading.ignored, marked) if reading.ignored else start
        start = with_lookaheads(spaced)
        if start is not spaced and not marked:
            fold(start, join=not reading.ignored)
        return source, reading, start

    def _lay_out(self) -> tuple[Source, Reading, Layout]:
        source, reading, start = self._rules(marked=False)
        return source, reading, Layout(start)

    def _marking(self) -> Expression:
        return self._rules(marked=True)[2]

    def _trace(self) -> Expression:
        return self._marked if "capture" in self.text or "%json" in self.text else self._answer

    def tree(self, text: str) -> Tree[Token]:
        """The parse tree of a text that matches, shaped as lark shapes it."""
        from .trees import tree_of

        self._check_readable(text)
        answer = self._answer_in(text)
        return tree_of(self._spans(self._marked, answer), answer)

    def _build(self) -> Fragment:
        source, reading, layout = self._lay_out()
        if layout.start is None:
            cause, remedy = "No text matches this grammar", "Give it an alternative that can end."
            if endless := [name for name, rule in reading.rules if layout.is_endless(rule)]:
                raise source.error(endless[-1], f"{cause}: {endless[-1]:.80} can never be finished.", remedy)
            raise ConstraintError(f"{cause}.", place="grammar", remedy=remedy)
        fragment = layout.fragment(reading.references)
        if withholding := [reference for reference in fragment.references if reference.withholds]:
            return replace(fragment, start=Withholding(fragment.start, withholding))
        return fragment

    def warnings(self) -> list[ConstraintError]:
        """Rules that are never used or can never end, overlaps, POSIX classes, and then its schemas' own."""
        with compiling(self.limits, self.kind):
            source, reading, layout = self._lay_out()
        remarks = reading.remarks + [
            (name, f"{name:.80} can never be finished.", "Give it an alternative that can end.")
            for name, rule in reading.rules
            if layout.is_endless(rule)
        ]
        terminals = sorted(reading.terminals, key=lambda terminal: terminal[0].start_pos or 0)
        for first, second, example in overlaps([language for _, language, _ in terminals], self.limits):
            (one, _, priority), (other, _, other_priority) = terminals[first], terminals[second]
            if priority == other_priority:
                cause = f"The terminals {one:.80} and {other:.80} overlap: both match {example!r:.80}."
                remedy = (
                    "Masks allow both readings. If a lexer will read the text, give one a priority: NAME.2"
                )
                remarks.append((other, cause, remedy))
        remarks.sort(key=lambda remark: remark[0].start_pos or 0)
        inner = [
            source.relayed(token, warning) for token, part in reading.parts for warning in part.warnings()
        ]
        return [source.error(*remark) for remark in remarks[:_MOST_WARNINGS]] + inner


def _syntax_of(text: str) -> Literal["lark", "gbnf", "xgrammar"]:
    return "lark" if not _STARTS_AS_GBNF.match(text) else "xgrammar" if _HAS_EBNF.match(text) else "gbnf"
