"""What a template's rendering costs, in steps of `work`.

Nothing is free unless it is listed as cheap. Each run of statements pays for its length. Each value that is
used pays for its size. Each call, filter, test and operator pays beforehand for the square of what it is
given, with a number counted as that many characters. So an operation that nobody thought of is dear, and the
lists below only make the usual ones affordable.
"""

from __future__ import annotations

import re
import string
from collections.abc import Collection, Iterable, Mapping, Sequence, Sized
from types import MethodType
from typing import Any

from jinja2 import TemplateError, TemplateSyntaxError, nodes
from jinja2.utils import Namespace

from nobody_sampler.work import spend

_PER_STEP = 64  # characters
_ITEM = 32  # the size of a place in a list, in characters

# The tests that look only at a value's type.
KINDS = "defined undefined none boolean false true integer float number string mapping iterable sequence"
# Their time does not depend on the first operand.
_CONSTANT = "length first last default d get items keys values append safe_range"
# Their time and their result are at most the product of the two largest operands.
_ON_TEXT = """* % format format_map trim strip lstrip rstrip split rsplit splitlines partition rpartition
    startswith endswith find rfind index replace removeprefix removesuffix lower upper string float
    capitalize safe escape e int tojson from_json indent truncate pop insert extend update setdefault copy
    in eq == equalto ne != lt < gt > le <= ge >= count odd even divisibleby raise_exception strftime"""
# The same, and they take a step of Python for each item, which may be a character.
_ON_ITEMS = "list join map select reject selectattr rejectattr sort dictsort reverse min max title"
_PRICE_OF = {name: kind for kind in (_CONSTANT, _ON_TEXT, _ON_ITEMS) for name in kind.split()}
_WIDTH = re.compile(r"[%)][-#+ .\d]{0,9}?(?:\*|\d{3})|[%)][-#+ .\d]{10}")

# These only hand on their parts, or pay in `pay_for`.
_HANDS_ON = (
    *(nodes.Assign, nodes.AssignBlock, nodes.If, nodes.For, nodes.With, nodes.Macro, nodes.CallBlock),
    *(nodes.FilterBlock, nodes.CondExpr, nodes.BinExpr, nodes.Not, nodes.List, nodes.Tuple, nodes.Keyword),
    *(nodes.Getattr, nodes.Getitem, nodes.Slice, nodes.Pair, nodes.Call, nodes.Filter, nodes.Test),
)
_ALWAYS_USED = {"arg", "key", "dyn_args", "dyn_kwargs"}  # fields that are hashed or unpacked
_FIXED = (nodes.Const, nodes.TemplateData, nodes.Slice)


def meter(node: nodes.Node) -> tuple[int, int]:
    """Make a tree pay as it runs. Gives its number of nodes, without and with the statements inside it."""
    if isinstance(node, nodes.Block):
        raise TemplateSyntaxError("a chat template has no blocks", node.lineno)
    text = (
        node.data
        if isinstance(node, nodes.TemplateData)
        else node.value
        if isinstance(node, nodes.Const)
        else ""
    )
    own = whole = 1 + _size(text) // _PER_STEP * 4
    for field, value in node.iter_fields():
        children = [
            each for each in (value if isinstance(value, list) else [value]) if isinstance(each, nodes.Node)
        ]
        if not children:
            continue
        direct, nested = map(sum, zip(*map(meter, children), strict=True))
        is_used = field in _ALWAYS_USED or not isinstance(node, _HANDS_ON)
        children = [_paying(each, is_used) for each in children]
        whole += nested
        if field in ("body", "else_"):
            children.insert(
                0, nodes.ExprStmt(_filtered(nodes.Const(0), "_step", 1 + direct // 4 + nested // _ITEM))
            )
        else:
            own += direct
        setattr(node, field, children if isinstance(value, list) else children[0])
    if isinstance(node, nodes.For):  # a round pays even if its test fails, or it has no body
        node.test = _filtered(node.test, "_step", own) if node.test else None
        node.body = node.body or [nodes.ExprStmt(_filtered(nodes.Const(0), "_step", own))]
    return own, whole


def _paying(node: nodes.Node, is_used: bool) -> nodes.Node:
    if is_used and isinstance(node, nodes.Expr) and not isinstance(node, _FIXED):
        return _filtered(node, "_used")
    is_slice = isinstance(node, nodes.Getitem) and isinstance(node.arg, nodes.Slice)
    return _filtered(node, "_copied") if is_slice else node


def _filtered(node: nodes.Node, name: str, *numbers: int) -> nodes.Expr:
    return nodes.Filter(
        node, name, [nodes.Const(each) for each in numbers], [], None, None, lineno=node.lineno or 1
    )


def _step(value: Any, steps: int) -> Any:
    spend(steps)
    return value


def _used(value: Any) -> Any:
    _size(value)
    return value


def copied(value: Any) -> Any:
    """Pay for a new text, or for a new list of items that were there."""
    if isinstance(value, str | bytes | list | tuple):
        spend(1 + len(value) // (_PER_STEP if isinstance(value, str) else 8))
    return value


METERS = {"_step": _step, "_used": _used, "_copied": copied}


def _size(value: Any) -> int:
    """About its length as indented text. It pays as it goes, so a list that holds itself runs out of work."""
    if isinstance(value, str):
        spend(len(value) // _PER_STEP)
        return len(value)
    total, depth, level = 0, 0, [value]
    while level:
        below: list[Any] = []
        for part in level:
            if isinstance(part, Namespace | MethodType):
                part = part._Namespace__attrs if isinstance(part, Namespace) else [part.__self__]
            if isinstance(part, str | bytes | int):
                total += part.bit_length() if isinstance(part, int) else len(part)
            elif isinstance(part, Collection):
                spend(1 + len(part) // 2)
                total += len(part) * (_ITEM + 2 * depth)
                below += [*part, *part.values()] if isinstance(part, Mapping) else part
        level, depth = below, depth + 1
    spend(1 + total // _PER_STEP)
    return total


def pay_for(name: str, operands: Sequence[Any], named: Iterable[Any] = ()) -> None:
    """Spend what an operation could cost at worst, before it is made."""
    price = _PRICE_OF.get(name)
    first, *others = (*operands, *(() if name in ("namespace", "dict") else named)) or [None]
    if price is _CONSTANT:
        _size(others if name == "get" else None)  # a key is hashed
        return
    counts = price is None or name in ("*", "indent", "tojson")
    sizes = [
        _size(first),
        *(abs(each) if counts and isinstance(each, int) else _size(each) for each in others),
    ]
    if price is None:
        spend(4 + sum(sizes) ** 2 // 16)
        return
    if name in ("%", "format", "format_map"):
        _refuse_wide_fields(str(first))
        sizes.append(100)
    *_, second, largest = sorted([0, *sizes])
    spend(2 + largest * (second + 8) // _PER_STEP)
    spend(len(first) if price is _ON_ITEMS and isinstance(first, Sized) else 0)


def _refuse_wide_fields(text: str) -> None:
    """A width is a number inside a text, which no size shows."""
    spend(len(text))
    try:
        is_wide = any(re.search(r"\{|\d{3}", spec or "") for _, _, spec, _ in string.Formatter().parse(text))
    except ValueError:  # a lone brace, with no wide field in front of it
        is_wide = False
    if is_wide or _WIDTH.search(text):
        raise TemplateError("it pads a field to a width over 99, or to one that it computes")
