"""Whether an answer's value satisfies the schema.

`{ "b": 2.0, "a": 1 }` may be a text that the masks would never write, and still be a valid value.
"""

from __future__ import annotations

import json
from functools import partial
from typing import Any

from nobody_sampler.errors import ConstraintError
from nobody_sampler.limits import Limits
from nobody_sampler.work import Work

from .diagnosis import pointer_of
from .reading.document import escaped
from .solving.checking import Checker
from .solving.context import Context
from .values.shapes import NO_VALUE, Schema
from .values.strict_json import REMEDY, too_deep


def breach(context: Context, root: Schema, value: Any, limits: Limits) -> ConstraintError | None:
    """The error for a value that breaks the schema, or that is too much to check."""
    normal_form = partial(Work(limits, "max_compile_steps", "text").run, context.algebra.normal_form)
    try:
        with context.solver.lock:
            fault = Checker(context, normal_form).fault(root, value)
    except RecursionError:
        return too_deep()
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
    return ConstraintError(cause, place=", ".join(filter(None, ("text", pointer))), remedy=REMEDY)
