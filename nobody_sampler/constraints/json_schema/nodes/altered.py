"""What a choice between the members of a container touched, in any notation.

In `{"tags":["a"],"n":2}`, a decision at the `]` ended the list, which gives `/tags`. One at the `}` left out
the keys that could still have come. Only the parser's state knows which those were.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterable
from functools import partial
from operator import attrgetter

from nobody_sampler.constraints.parts import CONTAINERS, IN_NUMBER, Part
from nobody_sampler.masking.automata import OneOf
from nobody_sampler.masking.matching import Decision
from nobody_sampler.masking.parsing import Node, next_bytes

from ..reading.document import escaped
from .object_nodes import KeyNode, OtherKey

PastMarkup = Callable[[Node], Iterable[Node]]  # the nodes that lie behind the markup which starts at a node


def explained(root: Part, text: str, owner: object, past_markup: PastMarkup = lambda node: (node,)) -> Part:
    """The tree of a schema's value, with its `owner`, and with `between` set on each container."""
    root.owner = owner
    in_array, in_object = partial(_in_array, text), partial(_in_object, text, past_markup)
    for part in root.walk():
        if part.kind in CONTAINERS:
            part.between = in_array if part.kind == "array" else in_object
    return root


def _in_array(text: str, array: Part, decision: Decision) -> list[Part]:
    offset, wanted, state = decision
    if not array.holds(offset):
        return []
    options, char = next_bytes(state), text[offset]
    if array.inner and offset == array.inner[0].start:  # the model may have wanted no item at all
        return [array] * (ord("]") in options and wanted in b"] ")
    if any(item.holds(offset) for item in array.touching(offset)) or wanted == char.encode():
        return []
    if char == "]":
        return [array] * (ord(",") in options or not array.inner)
    return [array] * (offset == array.start or ord("]") in options)


def _in_object(text: str, past_markup: PastMarkup, whole: Part, decision: Decision) -> Iterable[Part]:
    offset, wanted, state = decision
    has_braces = whole.notation != "tagged" and text.startswith("{", whole.start, whole.end)
    if has_braces and not whole.start < offset < whole.end:
        return [whole] * (offset == whole.start)
    index = bisect_right(whole.inner, offset, key=attrgetter("end"))
    following = whole.inner[index] if index < len(whole.inner) else None
    if following is not None and following.kind != "key":  # only tags tell a value's type in front of it
        return [following] * (following.notation == "tagged" and offset < following.start)
    ahead = [(lexeme, key) for lexeme, node, _ in state.threads for key in past_markup(node)]
    named = [key for _, key in ahead if isinstance(key, KeyNode)]
    others = [key for _, key in ahead if isinstance(key, OtherKey)]
    if not (named or others):  # in the tag that closes an argument, which could still have been in a string
        return whole.inner[index - 1 : index] * (whole.notation == "tagged" and offset < whole.end)
    if following is None:
        behind = [key for each in named for _, node in each.edges() for key in past_markup(node)]
        others += [key for key in behind if isinstance(key, OtherKey)]
        return [] if wanted == b"}" else _passed_over(whole, named, others, None, wanted)
    if others or any(isinstance(lexeme, OneOf) for lexeme, _ in ahead):
        return _passed_over(whole, named, others, whole.inner[index + 1], wanted)
    return [whole] * (wanted != text[offset].encode() and any(key.could_close() for key in named))


def _passed_over(
    whole: Part, named: list[KeyNode], others: list[OtherKey], written: Part | None, wanted: bytes
) -> list[Part]:
    """The keys that could have come and did not, and the one that did unless it had to."""
    present, found = {part.step for part in whole.inner}, []
    for name, is_required in (pair for key in named for pair in key.names().items()):
        if (step := f"/{escaped(name)}") not in present:
            found.append(whole.absent(step))
        elif written is not None and step == written.step and not is_required:
            found.append(written)
    # A key that the schema does not name has no pointer, so its object stands for it.
    was_after_one = written is not None or not (found or wanted in IN_NUMBER + b" ")
    return [whole] if any(was_after_one or key.is_data() for key in others) else found
