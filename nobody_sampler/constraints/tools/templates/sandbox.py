"""Render a chat template as transformers does, in jinja2's sandbox and under our limits.

The sandbox keeps a template away from Python, but not from `'x' * 10**10` or a loop in a loop. So the whole
rendering spends work, at the prices in `metering`.
"""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime
from typing import Any

from jinja2 import TemplateError, TemplateSyntaxError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import Macro
from jinja2.sandbox import SandboxedEnvironment

from nobody_sampler.errors import ConstraintError, LimitError
from nobody_sampler.limits import Limits
from nobody_sampler.work import spend

from .metering import KINDS, METERS, copied, meter, pay_for

PLACE = "template"
_LARGEST_NUMBER = 2**64
_TODAY = datetime(2026, 1, 1)


class RenderError(Exception):
    """The template does not take this conversation."""


class _Generation(Extension):
    """transformers' `{% generation %}`, which only marks a part."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True), lineno=line)


class _Sandbox(SandboxedEnvironment):
    intercepted_binops = frozenset(SandboxedEnvironment.default_binop_table)

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        numbers = [abs(each) for each in (left, right) if isinstance(each, int | float)]
        if max(numbers, default=0) > (64 if operator == "**" else _LARGEST_NUMBER):
            raise RenderError("it computes with a huge number")
        if len(numbers) < 2 and operator != "+":
            pay_for(operator, [right, left] if isinstance(left, int) else [left, right])
        return copied(super().call_binop(context, operator, left, right))

    def call(self, context: Any, function: Any, /, *arguments: Any, **named: Any) -> Any:
        spend(10)
        if not isinstance(function, Macro):  # whose statements pay for themselves
            owner = getattr(getattr(function, "__wrapped__", function), "__self__", None)
            arguments = tuple(map(_listed, arguments))
            given = [value for key, value in named.items() if key not in ("_loop_vars", "_block_vars")]
            name = getattr(function, "__name__", "").lower()
            pay_for(name, arguments if owner is None else [owner, *arguments], given)
        return copied(super().call(context, function, *arguments, **named))


def _listed(value: Any) -> Any:
    return list(value) if isinstance(value, Iterator) else value


def _metered(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """A filter or a test that pays first, and leaves no work for later in a generator."""
    skipped = hasattr(function, "jinja_pass_arg")  # then jinja2 puts its context in front

    @functools.wraps(function)
    def paid(*arguments: Any, **named: Any) -> Any:
        arguments, named = tuple(map(_listed, arguments)), {key: _listed(each) for key, each in named.items()}
        pay_for(name, arguments[skipped:], named.values())
        result = function(*arguments, **named)
        return iter(copied(list(result))) if isinstance(result, Iterator) else result

    return paid


def _tojson(value: Any, ensure_ascii: bool = False, indent: Any = None, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, **options)


def raise_exception(message: object) -> None:
    raise TemplateError(str(message))


@functools.cache
def _environment() -> SandboxedEnvironment:
    """A template may change its lists, as Kimi's do. They are our own copies."""
    environment = _Sandbox(
        trim_blocks=True, lstrip_blocks=True, optimized=False, extensions=[loopcontrols, _Generation]
    )
    filters = {**environment.filters, "tojson": _tojson, "from_json": json.loads}
    environment.filters = {name: _metered(name, function) for name, function in filters.items()}
    environment.filters |= METERS
    tests: dict[str, Any] = {
        name: each for name, each in environment.tests.items() if name not in KINDS.split()
    }
    environment.tests |= {name: _metered(name, function) for name, function in tests.items()}
    environment.globals |= {"raise_exception": raise_exception, "strftime_now": _TODAY.strftime}
    del environment.globals["lipsum"]
    return environment


class Template:
    """Build it and render it inside a `Work`."""

    def __init__(self, source: str, limits: Limits) -> None:
        limits.check_size(source, PLACE)
        spend(len(source) * 2)
        environment = _environment()
        try:
            tree = environment.parse(source)
            names = {each.name for each in tree.find_all(nodes.Name)}
            branches = sum(1 for _ in tree.find_all((nodes.If, nodes.For, nodes.Macro)))
            spend(5 * meter(tree)[1] + len(names) * branches // 4)  # jinja2 copies its names at each branch
            tree.set_environment(environment)
            self._template = environment.from_string(tree)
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
