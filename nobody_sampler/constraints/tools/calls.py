"""One call to any of some tools: the rule that reads it, and the expression that finds its parts.

Both come from the format's pattern. With `<f={name}>{arguments}</f>`, the rule reads `<f=`, one of the names,
and then what that name selects: `>`, the tool's own rule, and `</f>`. So a tool is compiled by itself, and
its masks serve every request that holds it.
"""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property, partial

from nobody_sampler.errors import UnsupportedError
from nobody_sampler.masking.automata import spell
from nobody_sampler.masking.languages import CharSet, Language, chars, concat, literal, repeat, union
from nobody_sampler.masking.parsing import END, Edge, Ending, Fragment, Node, fork

from ..rules.expressions import Either, Expression, Marked, Regular, Series
from .format import ToolFormat
from .markup import GAP, SLOT, TAG, Ways, Words, behind, calling, fixed, markers_in, without_lead

_DIGITS = "0123456789"
_ALPHANUMERIC = _DIGITS + "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
_LONGEST_INDEX, _LONGEST_ID = 4, 64
_BETWEEN_PUNCTUATION = re.compile(r"(?<=[{,:]) *| *(?=[}:])")

ARGUMENTS = "{arguments}"


class CallRules:
    """`tools` has the rule for the arguments of each name.

    If the first call `may_be_bare`, it can start without its outer tag, as Qwen3-Coder's often does.
    """

    def __init__(self, format: ToolFormat, tools: Mapping[str, Fragment], may_be_bare: bool) -> None:
        self._format, self._names, self._rules = format, list(tools), list(tools.values())
        self._may_be_bare = may_be_bare
        self._patterns = [SLOT.split(pattern) for pattern in format.call]
        length = format.id_length
        self._runs = {
            "{index}": _run(_DIGITS, 1, _LONGEST_INDEX),
            "{id}": _run(_ALPHANUMERIC, length, length)
            if length
            else _run(_ALPHANUMERIC + "_-", 1, _LONGEST_ID),
        }

    def _language(self, part: str) -> Language | None:
        """What may stand for a part of a pattern, if that is not just its own text.

        Where a call has no marker, its JSON may be spaced in any way, or such a call would pass as text.
        """
        if part in self._runs or not self._format.first_characters or "<" in part:
            return self._runs.get(part)
        first, *others = map(literal, _BETWEEN_PUNCTUATION.split(part))
        return concat([first, *(each for other in others for each in (GAP, other))]) if others else None

    def _firsts(self, lead: str, parts: Sequence[str], trims: bool) -> list[str]:
        """The texts with which a call can start behind `lead`."""
        first = (lead + parts[0]).lstrip() if trims else lead + parts[0]
        bare = without_lead(first) if self._may_be_bare and trims and lead == self._format.open else ""
        return [first, *[bare] * bool(bare)]

    @cached_property
    def _from_name(self) -> list[Node]:
        """For each pattern, the rule from its name on."""
        nodes: list[Node] = []
        for parts in self._patterns:
            at = parts.index("{name}")
            labels = {_spelled(name, parts, at).encode(): index for index, name in enumerate(self._names)}
            nodes.append(Words(labels, partial(self._after_name, parts, at)))
        return nodes

    def _after_name(self, parts: Sequence[str], name_at: int, tool: int) -> Node:
        node = END
        for at in range(len(parts) - 1, name_at, -1):
            if parts[at] == ARGUMENTS:
                node = calling(self._rules[tool].start, node)
            elif parts[at] == "{name}":
                node = Words({_spelled(self._names[tool], parts, at).encode(): 0}, [node].__getitem__)
            else:
                node = self._before(parts[at], node)
        return node

    def _before(self, part: str, node: Node) -> Node:
        language = self._language(part)
        return behind(part, node) if language is None else fork((spell(language), node))

    def fragment(self, lead: str, *, trims: bool = False, surcharge: float = 0) -> Fragment:
        """A call behind the text `lead`. If it `trims`, the whitespace at its start is left out.

        With a `surcharge` it seems longer by so many bytes, and so the budget never picks it as a way out.
        """
        edges: list[Edge] = []
        texts: list[str] = []
        for parts, from_name in zip(self._patterns, self._from_name, strict=True):
            for first in self._firsts(lead, parts, trims):
                node = from_name
                for part in reversed([first, *parts[1 : parts.index("{name}")]]):
                    node = self._before(part, node)
                edges.append((node, _Surcharge(surcharge)) if surcharge else (None, node))
                texts += first, *parts[2::2]
        rules = tuple(self._rules)
        written = "".join([*texts, *self._names, _ALPHANUMERIC, "_-"])

        def needed() -> set[CharSet]:
            return {CharSet.of(char) for char in set(written)}.union(*(rule.charsets() for rule in rules))

        markers = dict.fromkeys([*markers_in(texts), *(each for rule in rules for each in rule.markers)])
        return Fragment(Ways(edges), needed, (), list(markers), rules)

    def marked(self, lead: str, *, trims: bool = False) -> Expression:
        """What `fragment` reads, with a mark on `{id}` and `{index}`, and `(name,)` on the arguments."""
        ways: list[Expression] = []
        for parts, from_name in zip(self._patterns, self._marked_from_name, strict=True):
            firsts = Either(list(map(self._expression, self._firsts(lead, parts, trims))))
            ways.append(Series([firsts, *map(self._expression, parts[1 : parts.index("{name}")]), from_name]))
        return Either(ways)

    @cached_property
    def _marked_from_name(self) -> list[Expression]:
        def one(parts: Sequence[str], name: str, rule: Fragment) -> Iterator[Expression]:
            for at in range(parts.index("{name}"), len(parts)):
                if parts[at] == "{name}":
                    yield Regular(literal(_spelled(name, parts, at)))
                else:
                    yield Marked(rule, (name,)) if parts[at] == ARGUMENTS else shared[parts[at]]

        shared = {part: self._expression(part) for parts in self._patterns for part in parts}
        tools = list(zip(self._names, self._rules, strict=True))
        return [Either([Series(list(one(parts, *tool))) for tool in tools]) for parts in self._patterns]

    def _expression(self, part: str) -> Expression:
        language = self._language(part)
        if language is None:
            return fixed(part) if part else Series([])
        return Marked(Regular(language), part) if part in self._runs else Regular(language)

    def heads(self, names: Collection[str]) -> Language:
        """The starts that make a text a call: these names in their markup, or any with arguments."""

        def head(parts: Sequence[str], name: Language) -> Language:
            first, *others = parts[: parts.index(ARGUMENTS)]
            pieces = [(self._format.open + first).lstrip(), *others]
            return concat(
                [name if each == "{name}" else self._language(each) or literal(each) for each in pieces]
            )

        word = _run(_ALPHANUMERIC + "_.-", 1, None)
        is_python = self._format.style == "python"
        argument = union([literal(")"), concat([word, literal("=")])]) if is_python else literal("")
        ways = [concat([head(parts, word), argument]) for parts in self._patterns]
        for parts in self._patterns:
            ways.append(
                head(parts, union([literal(_spelled(each, parts, parts.index("{name}"))) for each in names]))
            )
        return union(ways)


def _run(characters: str, least: int, most: int | None) -> Language:
    return repeat(chars(CharSet.of(characters)), least, most)


def _is_in_json(parts: Sequence[str], at: int) -> bool:
    return re.search(r'[{:]\s*"$', parts[at - 1]) is not None and parts[at + 1].startswith('"')


def _spelled(name: str, parts: Sequence[str], at: int) -> str:
    return json.dumps(name, ensure_ascii=False)[1:-1] if _is_in_json(parts, at) else name


def check_name(name: str, format: ToolFormat) -> None:
    """Outside a JSON string nothing is escaped, so refuse a name that would be read as markup."""
    for parts in map(SLOT.split, format.call):
        for at in range(1, len(parts), 2):
            if parts[at] == "{name}" and not _is_in_json(parts, at):
                ends = '<>"' + parts[at + 1][:1] + "{" * (format.style in ("json", "gemma"))
                if (
                    TAG.search(name)
                    or name != name.strip()
                    or not name.isprintable()
                    or set(ends) & set(name)
                ):
                    raise UnsupportedError(
                        f"In this format, the name {name!r:.60} could be taken for markup.",
                        remedy="Name the tool with letters, digits, dots, hyphens and underscores.",
                    )


class _Surcharge(Node):
    __slots__ = ("_cost",)
    may_loop = False

    def __init__(self, cost: float) -> None:
        self._cost = cost

    def edges(self) -> Sequence[Edge]:
        return ((None, END),)

    def ending(self) -> Ending:
        return ()

    def cost(self) -> float:
        return self._cost
