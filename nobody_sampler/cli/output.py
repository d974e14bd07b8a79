"""Writing a user's or a model's text. A terminal is shown control characters, and never obeys them."""

from __future__ import annotations

import re
import sys

from nobody_sampler.errors import SamplerError

REFUSED = 3  # the exit status for an answer that `parsed` would refuse

# Control characters but tab and newline, and those that reverse the direction of text.
_OBEYED = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def harmless(text: str) -> str:
    return _OBEYED.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def result(text: str, end: str = "\n") -> None:
    """Data, on standard output. A pipe or a file gets it exactly."""
    print(harmless(text) if sys.stdout.isatty() else text, end=end, flush=True)


def remark(text: str) -> None:
    """Anything that is not a result, on standard error."""
    print(harmless(text), file=sys.stderr)


def report(error: SamplerError) -> None:
    remark(f"{type(error).__name__}: {error}")
