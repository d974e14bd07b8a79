"""`Grammar`: the constraint that the Lark and GBNF front ends share."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any, Literal

from nobody_sampler.constraints.base import Constraint
from nobody_sampler.constraints.grammars.ignoring import with_gaps
from nobody_sampler.constraints.overlap import overlaps
from nobody_sampler.constraints.rules.folding import fold
from nobody_sampler.constraints.rules.nodes import Layout
from nobody_sampler.errors import ConstraintError
from nobody_sampler.files import bundled_files, read_text
from nobody_sampler.limits import DEFAULT_LIMITS, Limits
from nobody_sampler.masking.grammar import MaskGrammar
from nobody_sampler.masking.work import Work

if TYPE_CHECKING:
    from nobody_sampler.constraints.grammars.source import Reading, Source

# Only the first definition is looked at, so nothing in a literal or a comment can mislead.
_STARTS_AS_GBNF = re.compile(r"(?:[\s\ufeff]++|(?:#|//)[^\r\n]*+)*+[\w-]++\s*+::=")
_MOST_WARNINGS = 100


class Grammar(Constraint):
    """The texts of a context-free grammar, written in Lark's syntax or in llama.cpp's GBNF.

    Attributes:
        syntax: "lark" or "gbnf". With "auto", the grammar's first definition tells.
        start: the rule that the whole text must match. By default `start` in Lark, and in GBNF `root`
            or else the first rule.
    """

    kind = "grammar"

    def __init__(
        self,
        text: str,
        syntax: Literal["auto", "lark", "gbnf"] = "auto",
        start: str | None = None,
        *,
        after: str | None = None,
        limits: Limits = DEFAULT_LIMITS,
    ) -> None:
        if not isinstance(text, str):
            cause = f"A grammar must be text, not {type(text).__name__}."
            raise ConstraintError(
                cause, place="grammar", remedy="Pass its source. If that is a file, read it."
            )
        if syntax not in ("auto", "lark", "gbnf"):
            cause = f"{syntax!r:.60} is not a syntax."
            raise ConstraintError(cause, place="syntax", remedy='Use "lark", "gbnf" or "auto".')
        if start is not None and not isinstance(start, str):
            cause = f"{start!r:.60} is not the name of a rule."
            raise ConstraintError(cause, place="start", remedy="Give the name as text.")
        limits.check_size(text, "grammar")
        self.text, self.start = text, start
        self.syntax = _syntax_of(text) if syntax == "auto" else syntax
        super().__init__(after=after, limits=limits)

    @classmethod
    def builtin(cls, name: str, *, after: str | None = None, limits: Limits = DEFAULT_LIMITS) -> Grammar:
        """One of the grammars that ship with the package, such as "json", "csv" or "sql_select"."""
        files = bundled_files("grammars")
        if not isinstance(name, str) or name not in files:
            cause = f"There is no bundled grammar {name!r:.60}."
            raise ConstraintError(cause, place="builtin", remedy=f"Choose one of: {', '.join(files)}.")
        return cls(read_text(files[name]), after=after, limits=limits)

    def _source(self) -> str:
        return self.text

    def _options(self) -> dict[str, Any]:
        syntax = {} if self.syntax == _syntax_of(self.text) else {"syntax": self.syntax}
        return syntax | ({} if self.start is None else {"start": self.start})

    def _lay_out(self) -> tuple[Source, Reading, Layout]:
        # These import lark, which a program with no grammar should not wait for.
        from nobody_sampler.constraints.grammars import gbnf, lark_rules
        from nobody_sampler.constraints.grammars.source import Source

        source = Source(self.text, self.limits)
        reading = (gbnf if self.syntax == "gbnf" else lark_rules).read(source, self.start)
        fold(reading.start, join=not reading.ignored)
        start = with_gaps(reading.start, reading.ignored) if reading.ignored else reading.start
        return source, reading, Layout(start)

    def _build(self) -> MaskGrammar:
        source, reading, layout = self._lay_out()
        if layout.start is None:
            cause, remedy = "No text matches this grammar", "Give it an alternative that can end."
            if endless := [name for name, rule in reading.rules if layout.is_endless(rule)]:
                raise source.error(endless[-1], f"{cause}: {endless[-1]:.80} can never be finished.", remedy)
            raise ConstraintError(f"{cause}.", place="grammar", remedy=remedy)
        return layout.grammar(reading.references)

    def warnings(self) -> list[ConstraintError]:
        """Rules that are never used or can never end, and terminals that overlap, from top to bottom."""
        with Work(self.limits, "max_compile_steps", self.kind):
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
        return [source.error(*remark) for remark in remarks[:_MOST_WARNINGS]]


def _syntax_of(text: str) -> Literal["lark", "gbnf"]:
    return "gbnf" if _STARTS_AS_GBNF.match(text) else "lark"
