"""From an answer's text to its value."""

from __future__ import annotations

import json
import math
from collections import Counter
from typing import Any

from nobody_sampler.errors import ConstraintError, LimitError

REMEDY = "Parse only a finished reply that was generated under this constraint."


def read_answer(text: str) -> Any:
    """Strict JSON: Python's own reader would take NaN, and drop the first of two equal keys."""
    try:
        return json.loads(text, object_pairs_hook=_members, parse_float=_finite, parse_constant=_finite)
    except json.JSONDecodeError as error:
        cause, remedy = f"The text is not JSON: {error.msg}.", "Parse only a reply that has finished."
        raise ConstraintError(cause, place="text", remedy=remedy).pointing_at(text, error.pos) from None
    except ValueError as error:
        raise ConstraintError(f"The text cannot be read: {error}.", place="text", remedy=REMEDY) from None
    except RecursionError:
        raise too_deep() from None


def _members(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(members := dict(pairs)) < len(pairs):
        key = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise ValueError(f"the key {key!r:.60} stands twice in one object")
    return members


def _finite(numeral: str) -> float:
    if not math.isfinite(number := float(numeral)):
        raise ValueError(f"{numeral:.60} is not a finite number")
    return number


def too_deep() -> LimitError:
    return LimitError(
        "The text nests more deeply than Python's stack can follow.",
        place="text",
        remedy="Bound the depth in the schema, or raise sys.setrecursionlimit.",
    )
