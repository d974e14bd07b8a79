"""The texts that a constraint spells out itself: its markup, its declared keys and its listed values.

For `{"properties": {"size": {"enum": ["big", 3]}}}` they are `"size":`, `"big"`, `3` and JSON's punctuation.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from functools import partial
from itertools import islice

from nobody_sampler.caches import PROCESS, Table
from nobody_sampler.masking.automata import Marker, TokenReference
from nobody_sampler.masking.languages import Literal, Union, has_length, strings

from .base import Constraint, compiling
from .composites import Composite
from .json_schema import JsonSchema
from .json_schema.solving.shortest import live_layouts
from .json_schema.spelling.literals import bare_literals, listed_strings
from .regex import Choice
from .rules.expressions import Embedded, Marked, Regular, Rule, parts_of
from .tools.constraint import ToolCalls, TurnConstraint
from .tools.markup import SLOT
from .tools.styles import GAP, StyledArguments
from .traced import Traced

Fixed = tuple[str, str]  # what it is, and the text
_MARKUP, _KEY, _VALUE = "markup", "key", "listed value"
_IN_PYTHON = {"true": "True", "false": "False", "null": "None"}
_MOST_KEYS = 256  # that `propertyNames` may allow and still count as a list

_known: Table[object, list[Fixed]] = Table(PROCESS, 500, 1)


def fixed_texts(constraint: Constraint) -> list[Fixed]:
    """Each of them, needed or optional, as it is written. A regular expression has none."""
    if (found := _known[key := (constraint._identity, constraint.after)]) is None:
        found = list(dict.fromkeys(_in_constraint(constraint)))
        _known.put(key, found, constraint._source_size() + sum(150 + len(text) for _, text in found))
    return found


def _in_constraint(constraint: Constraint) -> Iterator[Fixed]:
    yield _MARKUP, constraint.after or ""
    if isinstance(constraint, JsonSchema):
        with compiling(constraint.limits, constraint.kind):
            found = list(_in_schema(constraint))
        yield from found
    elif isinstance(constraint, Choice):
        yield from ((_VALUE, choice) for choice in constraint.choices)
    elif isinstance(constraint, Composite):
        for piece in dict.fromkeys(constraint._pieces):
            yield from [("text", piece)] if isinstance(piece, str) else fixed_texts(piece)
    else:
        yield from _in_turn(constraint) if isinstance(constraint, TurnConstraint) else _in_rules(constraint)


def _markup(*patterns: str | None) -> list[Fixed]:
    return [(_MARKUP, text.replace(GAP, "")) for each in patterns for text in SLOT.split(each or "")[::2]]


def _in_turn(turn: TurnConstraint) -> Iterator[Fixed]:
    format = turn.format
    yield from _markup(format.text, None if format.reasoning_state == "closed" else format.reasoning)
    if turn._allowed.answer is not None and turn.answer is not None:
        yield from fixed_texts(turn.answer)
    if isinstance(turn, ToolCalls) and turn._arguments:
        separator = format.separator * turn._allowed.many
        yield from _markup(format.preamble, format.open, separator, format.close, format.optional_close)
        for name, arguments in turn._arguments.items():
            yield from _markup(*(pattern.replace("{name}", name) for pattern in format.call))
            yield from fixed_texts(arguments)


def _in_rules(constraint: Constraint) -> Iterator[Fixed]:
    pending, seen = [constraint._marked if isinstance(constraint, Traced) else constraint._trace()], set()
    for part in pending:
        if part in seen:
            continue
        seen.add(part)
        if isinstance(part, Marked) and isinstance(part.label, Embedded):
            yield from () if (inner := part.label.constraint) in (None, constraint) else fixed_texts(inner)
        elif isinstance(part, Marker):
            yield _MARKUP, part.marker.decode()
        elif isinstance(part, TokenReference) and not part.negated:
            yield from ((_MARKUP, name) for name in part.names if isinstance(name, str))
        elif isinstance(part, Regular):
            options = part.language.members if isinstance(part.language, Union) else [part.language]
            yield from sorted(("text", each.text) for each in options if isinstance(each, Literal))
        else:
            pending += [part.body] if isinstance(part, Rule) else parts_of(part)


def _in_schema(schema: JsonSchema) -> Iterator[Fixed]:
    context, document, reachable = schema._solved()
    style = schema._style if isinstance(schema, StyledArguments) else None
    quoted = partial(json.dumps, ensure_ascii=False)
    for each in reachable:
        values = each.values
        assert values is not None
        yield from ((_VALUE, text if style else quoted(text)) for text in sorted(listed_strings(values)))
        for word in sorted(text.decode() for text in bare_literals(values)):
            yield from [(_VALUE, word)] * (not style or style.values != "python")
            yield from [(_VALUE, _IN_PYTHON.get(word, word))] * bool(style and style.values != "json")
        arrays, objects = live_layouts(context, values)
        marks = [*"[,]" * bool(arrays), *'"' * bool(values.strings and not style)]
        own = style if each is document.root else None
        for layout in objects:
            keys = [key for index, key in enumerate(layout.names) if layout.variants(index)]
            for others in (one.language for one in layout.classes):
                listed = (
                    [] if has_length(others, 100, None) else list(islice(strings(others), _MOST_KEYS + 1))
                )
                keys += listed * (len(listed) <= _MOST_KEYS)
            yield from ((_KEY, key if style else f"{quoted(key)}:") for key in keys)
            if own is not None and own.kind == "tagged":
                tags = (own.argument, own.other_argument)
                marks += [own.separator, *(tag.replace("{key}", key) for key in keys for tag in tags), *tags]
            else:
                marks += "=," if own and own.kind == "python" else "{:,}"
        yield from _markup(*marks, style.quote if style else "")
