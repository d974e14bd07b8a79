"""Render a chat template as transformers does, in jinja2's sandbox and under our limits.

The sandbox keeps a template away from Python, but not from `'x' * 10**10` or a loop in a loop. So each round
of a loop and each call spends work, and whatever can make a value grow is measured first.
"""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime
from typing import Any

from jinja2 import TemplateError, TemplateSyntaxError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import SandboxedEnvironment
from jinja2.utils import Namespace
from jinja2.visitor import NodeTransformer

from nobody_sampler.errors import ConstraintError, LimitError
from nobody_sampler.limits import Limits
from nobody_sampler.work import spend

PLACE = "template"
_PER_STEP = 64  # characters that count as one step
_LARGEST_NUMBER = 2**64
_TODAY = datetime(2026, 1, 1)
_PADS = {"center", "ljust", "rjust", "zfill", "batch", "slice", "round", "to_bytes"}
_MULTIPLIES = {"replace", "join", "indent", "expandtabs", "wordwrap", "translate", "tojson", "urlize"}
_FORMATS = {"format", "format_map", "%"}


class RenderError(Exception):
    """The template does not take this conversation."""


class _Generation(Extension):
    """transformers' `{% generation %}`, which only marks a part."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True), lineno=line)


class _Metering(NodeTransformer):
    def visit_For(self, node: nodes.For) -> nodes.Node:
        self.generic_visit(node)
        size = sum(1 + len(getattr(each, "data", "")) // 8 for each in node.find_all(nodes.Node))
        node.iter = _filtered(node.iter, "_rounds", nodes.Const(1 + size // _PER_STEP))
        return node

    def visit_Concat(self, node: nodes.Concat) -> nodes.Node:
        self.generic_visit(node)
        node.nodes = [_filtered(each, "_measured") for each in node.nodes]
        return node

    def visit_Compare(self, node: nodes.Compare) -> nodes.Node:
        self.generic_visit(node)
        for operand in node.ops:
            operand.expr = _filtered(operand.expr, "_measured")
        return node

    def visit_Output(self, node: nodes.Output) -> nodes.Node:
        self.generic_visit(node)
        node.nodes = [_filtered(each, "_measured") for each in node.nodes]
        return node


def _filtered(node: nodes.Node, name: str, *arguments: nodes.Expr) -> nodes.Expr:
    return nodes.Filter(node, name, list(arguments), [], None, None, lineno=node.lineno)


def _size(value: Any) -> int:
    """About its length as text. Each part is paid for, so a list that holds itself runs out of work."""
    total, pending = 0, [value]
    while pending:
        part = pending.pop()
        if isinstance(part, Namespace):
            part = part._Namespace__attrs
        if isinstance(part, dict | list | tuple | set):
            spend(len(part) // 2 + 1)
            pending += [*part, *part.values()] if isinstance(part, dict) else part
        total += len(part) if isinstance(part, str | bytes | range) else 1
    spend(total // _PER_STEP)
    return total


def _measured(value: Any) -> Any:
    _size(value)
    return value


def _rounds(items: Iterable[Any], steps: int) -> Iterator[Any]:
    for item in items:
        spend(steps)
        yield item


def _pay(name: str, arguments: list[Any]) -> None:
    """Spend what a call could cost at worst, before it is made."""
    sizes = sorted([1, 1, *map(_size, arguments)])
    most = max((abs(each) for each in arguments if isinstance(each, int)), default=0)
    if name in _FORMATS:
        widths = re.findall(
            r"[%:][^%{}]{0,4}?(\d{4,12})", " ".join(a for a in arguments if isinstance(a, str))
        )
        most = max([most, *map(int, widths)])
    if name in _PADS or name in _FORMATS:
        spend(most // 8)
    if name in _MULTIPLIES or name in _FORMATS:
        spend(sizes[-1] * max(sizes[-2], most) // (_PER_STEP * 8))
    spend(2)


class _Sandbox(SandboxedEnvironment):
    intercepted_binops = frozenset(["+", "*", "**", "%"])

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        numbers = [abs(each) for each in (left, right) if isinstance(each, int)]
        if max(numbers, default=0) > _LARGEST_NUMBER or (operator == "**" and max(numbers, default=0) > 64):
            raise RenderError("it computes with a huge number")
        if operator == "*" and len(numbers) == 1:
            spend(numbers[0] * max(_size(left), _size(right)) // 8)
        elif len(numbers) < 2:
            _pay(operator, [left, *right] if isinstance(right, tuple) else [left, right])
        return super().call_binop(context, operator, left, right)

    def call(self, context: Any, function: Any, /, *arguments: Any, **named: Any) -> Any:
        owner = getattr(function, "__self__", None) or getattr(
            getattr(function, "__wrapped__", 0), "__self__", None
        )
        if isinstance(owner, str | bytes | int | list):
            arguments = tuple(list(each) if isinstance(each, Iterator) else each for each in arguments)
            given = [value for key, value in named.items() if not key.startswith("_")]
            _pay(function.__name__, [owner, *arguments, *given])
        spend(10)
        return super().call(context, function, *arguments, **named)


def _metered(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def paid(*arguments: Any, **named: Any) -> Any:
        arguments = tuple(list(each) if isinstance(each, Iterator) else each for each in arguments)
        _pay(name, [*arguments, *named.values()])
        return function(*arguments, **named)

    return paid


def _tojson(value: Any, ensure_ascii: bool = False, indent: Any = None, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, **options)


def _raise(message: object) -> None:
    raise TemplateError(str(message))


@functools.cache
def _environment() -> SandboxedEnvironment:
    """A template may change its lists, as Kimi's do. They are our own copies."""
    environment = _Sandbox(
        trim_blocks=True, lstrip_blocks=True, optimized=False, extensions=[loopcontrols, _Generation]
    )
    filters = {**environment.filters, "tojson": _tojson, "from_json": json.loads}
    environment.filters = {name: _metered(name, function) for name, function in filters.items()}
    environment.filters |= {"_rounds": _rounds, "_measured": _measured}
    environment.globals |= {"raise_exception": _raise, "strftime_now": _TODAY.strftime}
    del environment.globals["lipsum"]
    return environment


class Template:
    """Build it and render it inside a `Work`."""

    def __init__(self, source: str, limits: Limits) -> None:
        limits.check_size(source, PLACE)
        spend(len(source) * 2)
        environment = _environment()
        try:
            tree = _Metering().visit(environment.parse(source))
            self._template = environment.from_string(tree.set_environment(environment))
        except TemplateSyntaxError as error:
            cause = f"This is not a Jinja template: {str(error.message).rstrip('.')}."
            found = ConstraintError(cause, place=PLACE, remedy="Pass the text of the model's chat template.")
            offset = sum(map(len, source.splitlines(keepends=True)[: error.lineno - 1]))
            raise found.pointing_at(source, offset) from None
        except (SyntaxError, MemoryError):  # Python refuses more than 20 blocks inside each other
            raise limits.exceeded("max_nesting", "The template is nested too deeply", PLACE) from None

    def render(self, variables: Mapping[str, Any]) -> str:
        try:
            return self._template.render(variables)
        except LimitError:
            raise
        except Exception as error:  # a template can make any operation fail
            raise RenderError(f"{str(error).rstrip('.'):.200}") from None
