"""Reading an answer back: its JSON, and whether that value satisfies the schema.

`{ "b": 2.0, "a": 1 }` may be a text that the masks would never write, and still be a valid value.
"""

from __future__ import annotations

import json
import math
from collections import Counter
from functools import partial
from typing import Any

from nobody_sampler.errors import ConstraintError, LimitError
from nobody_sampler.limits import Limits
from nobody_sampler.work import Work

from .diagnosis import pointer_of
from .reading.document import escaped
from .solving.checking import Checker
from .solving.context import Context
from .values.shapes import NO_VALUE, Schema

_REMEDY = "Parse only a finished reply that was generated under this constraint."


def read_answer(text: str) -> Any:
    """Strict JSON: Python's own reader would take NaN, and drop the first of two equal keys."""
    try:
        return json.loads(text, object_pairs_hook=_members, parse_float=_finite, parse_constant=_finite)
    except json.JSONDecodeError as error:
        cause, remedy = f"The text is not JSON: {error.msg}.", "Parse only a reply that has finished."
        raise ConstraintError(cause, place="text", remedy=remedy).pointing_at(text, error.pos) from None
    except ValueError as error:
        raise ConstraintError(f"The text cannot be read: {error}.", place="text", remedy=_REMEDY) from None
    except RecursionError:
        raise _too_deep() from None


def _members(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(members := dict(pairs)) < len(pairs):
        key = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise ValueError(f"the key {key!r:.60} stands twice in one object")
    return members


def _finite(numeral: str) -> float:
    if not math.isfinite(number := float(numeral)):
        raise ValueError(f"{numeral:.60} is not a finite number")
    return number


def _too_deep() -> LimitError:
    return LimitError(
        "The text nests more deeply than Python's stack can follow.",
        place="text",
        remedy="Bound the depth in the schema, or raise sys.setrecursionlimit.",
    )


def breach(context: Context, root: Schema, value: Any, limits: Limits) -> ConstraintError | None:
    """The error for a value that breaks the schema, or that is too much to check."""
    normal_form = partial(Work(limits, "max_compile_steps", "text").run, context.algebra.normal_form)
    try:
        with context.solver.lock:
            fault = Checker(context, normal_form).fault(root, value)
    except RecursionError:
        return _too_deep()
    except ConstraintError as error:
        return error
    if fault is None:
        return None
    for key in fault.path:
        value = value[key]
    what = "object" if isinstance(value, dict) else "array" if isinstance(value, list) else "value"
    subject = f"The value {json.dumps(value):.60}" if what == "value" else f"This {what}"
    if fault.schema is NO_VALUE:
        cause = "The schema allows no value here."
    else:
        where, how = pointer_of(fault.schema), f": {fault.detail}" * bool(fault.detail)
        cause = f"{subject} breaks the schema{f' at {where}' * bool(where)}{how}."
    pointer = "".join(f"/{escaped(key)}" for key in fault.path)
    return ConstraintError(cause, place=", ".join(filter(None, ("text", pointer))), remedy=_REMEDY)
