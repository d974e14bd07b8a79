"""No template takes much time or memory, whatever it does, and metering changes no text."""

import random

import jinja2
import pytest
from jinja2.defaults import DEFAULT_FILTERS, DEFAULT_TESTS

from nobody_sampler import LimitError, Limits
from nobody_sampler.constraints.tools.templates.sandbox import RenderError, Template
from nobody_sampler.work import Work
from tests.constraints.capped import run_capped
from tests.constraints.test_limits import needs_caps

LOOP = "{%% for a in range(99999) %%}{%% for b in range(99999) %%}%s{%% endfor %%}{%% endfor %%}"
TEXT, NUMBERS = "{% set s = 'x' * 4000000 %}", "{% set s = range(50000) | list %}"
HOSTILE = {
    "slices": TEXT + LOOP % "{% set t = s[::-1] %}",
    "tests": NUMBERS + LOOP % "{% if -1 is in s %}{% endif %}",
    "the left of a comparison": TEXT + LOOP % "{% if s in {} %}{% endif %}",
    "sums": "{{ ([[1] * 10] * 3000) | sum(start=[]) | length }}",
    "empty loops": LOOP % "",
    "tests of loops": "{% for a in range(99999) %}{% for b in range(99999) if 0 %}{% endfor %}{% endfor %}",
    "branching macros": "{% macro f(n) %}{{ n and f(n - 1) ~ f(n - 1) }}{% endmacro %}{{ f(50) }}",
    "doubling": "{% set n = namespace(v=[]) %}" + LOOP % "{% set n.v = [n.v, n.v] %}{{ n if b == 99 }}",
    "a computed width": "{{ '{:{}{}{}}'.format(1, 999, 999, 9999) }}{{ 'x' * 10**10 }}",
    "a list that grows": "{% set s = [1] %}{% for a in s %}{{ s.append(a) or '' }}{% endfor %}",
    "many names": "".join(f"{{% if a{n} %}}{{% set b{n} = 1 %}}{{% endif %}}" for n in range(4000)),
}
RENDER = "from tests.constraints.tools.test_sandbox import *\n"
# Each is cheap to make, and the worst operand of something.
OPERANDS = [
    *("'a ' * 900000", "'\\U000e0001\\n' * 500000", "'<a' * 1500", "'a' * 9000 ~ 'b'", "''", "[]", "0", "1"),
    *("'%9999999999s'", "'%*s'", "'{0:9999999999}'", "'{0}' * 9000", "'punycode'", "'center'", "'in'"),
    *("3000", "99999999", "10**18", "-99999999", "1e300", "(9999999999, 'a')", "range(99999)"),
    *("[[1] * 9] * 3000", "['a' * 3000] * 3000", "{'a': 'b' * 900000}.items()", "{97: 'b' * 900000}"),
]
METHODS = sorted({name for kind in (str, list, dict, int) for name in dir(kind) if name[0] != "_"})
OPERATIONS = [
    *(f"x | {name}(%s)" for name in sorted({*DEFAULT_FILTERS, "from_json"})),
    *(f"x is {name}(%s)" for name in sorted(DEFAULT_TESTS) if name.isalpha()),
    *(f"x.{name}(%s)" for name in METHODS),
    *(f"x {operator} (%s)" for operator in ["+", "-", "*", "/", "//", "%%", "**", "~", "in", "<", "=="]),
    *("x[%s]", "x[::(%s)]", "dict(%s)", "cycler(*x).next(%s)", "strftime_now(%s)", "x | map(%s) | list"),
]


def random_template(seed):
    rng = random.Random(seed)
    names = "".join(f"{{% set {name} = {rng.choice(OPERANDS)} %}}" for name in "xyz")
    operation = OPERATIONS[seed % len(OPERATIONS)] % ", ".join("yz"[: rng.randint(0, 2)])
    return names + LOOP % f"{{% set t = {operation} %}}"


def outcome(source, steps):
    """It must stop by itself: a `MemoryError` would show the cap of the test, and not our limit."""
    limits = Limits(max_compile_steps=steps)
    try:
        with Work(limits, "max_compile_steps", "template"):
            return Template(source, limits).render({})
    except (LimitError, RenderError) as error:
        assert not isinstance(error.__context__, MemoryError), source
        return type(error)


@needs_caps
def test_hostile_templates_are_stopped():
    programs = {
        name: f"{RENDER}assert outcome(HOSTILE[{name!r}], 300_000) in (LimitError, RenderError)"
        for name in HOSTILE
    }
    program = "\n".join(programs.values())
    assert run_capped({"all": program}, seconds=20) == {"all": "ok"}


@needs_caps
def test_every_operation_on_random_operands_is_stopped():
    program = f"{RENDER}for seed in range(len(OPERATIONS)): outcome(random_template(seed), 300_000)"
    assert run_capped({"all": program}, seconds=40) == {"all": "ok"}


@pytest.mark.parametrize(
    "source",
    [
        "{% for a, b in {'x': 1, 'y': 2} | dictsort if b > 1 %}{{ loop.index ~ a }}{% else %}-{% endfor %}",
        "{% for a in [[1, [2]], 3] recursive %}{{ loop(a) if a is iterable else a }}{% endfor %}",
        "{% macro f(a, b=2) %}{{ a ~ b }}{{ caller() }}{% endmacro %}{% call f(*[1]) %}c{% endcall %}",
        "{% set t | upper %}a{{ 'bcd'[1:] }}{% endset %}{% filter trim %} {{ t }} {% endfilter %}",
        "{{ '{}: 2024 {:>4}'.format(1, 2) }}{{ '%s %5.2f' % ('a', 1) }}{{ 1700000000 | string }}",
        "{% set n = namespace(v=[]) %}{% set n.v = n.v + [1] %}{{ n.v | map('abs') | join | center(9) }}",
        "{% with a = 1 %}{% if a is odd and 0 %}x{% elif a in (1, 2) %}y{% else %}z{% endif %}{% endwith %}",
    ],
)
def test_metering_changes_no_text(source):
    assert outcome(source, 10_000) == jinja2.Template(source).render()
