"""Explain `.dist().max_tokens(3)`.

On a builder `max_tokens` is a method, and on the finished config it is a number or `None`, so Python would
only say "'NoneType' object is not callable". The attribute has to stay a plain value. So we look at the
instruction that reads it, and if that is about to call it, we leave the answer to the config's `__getattr__`.
"""

from __future__ import annotations

import sys
from opcode import opname
from typing import Any


def _is_method_call(code: bytes, at: int) -> bool:
    if sys.version_info < (3, 12):
        return opname[code[at]] == "LOAD_METHOD"
    return opname[code[at]] == "LOAD_ATTR" and bool(code[at + 1] & 1)


class Uncallable:
    """Stands in front of a field whose value is never callable."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, config: object, owner: type) -> Any:
        caller = sys._getframe(1)
        if config is None or _is_method_call(caller.f_code.co_code, caller.f_lasti):
            raise AttributeError(self._name)
        return vars(config)[self._name]

    def __set__(self, config: object, value: object) -> None:
        vars(config)[self._name] = value
