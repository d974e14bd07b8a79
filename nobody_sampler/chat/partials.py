"""The data in a JSON text that is still being written.

    {"name": "Ma                 gives  {"name": "Ma"}
    {"name": "Mara", "age": 3    gives  {"name": "Mara"}

The start of a string is true as far as it goes. The start of a number is another number, so it is held back.
"""

from __future__ import annotations

import re
from typing import Any

from pydantic_core import from_json

# Strings are matched too, so that digits inside one are not taken for a number.
_STRING_OR_LAST_NUMBER = re.compile(r'("(?:[^"\\]+|\\.?)*+"?)|-?\d[\d.eE+-]*+\Z')


def data_so_far(text: str) -> list[Any]:
    """The data as a list of one, or an empty list if there is none yet. `None` is data too."""
    try:
        return [from_json(_STRING_OR_LAST_NUMBER.sub(r"\1", text), allow_partial="trailing-strings")]
    except ValueError:
        return []
