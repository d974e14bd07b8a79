"""How large a loaded vocabulary may be: tables are indexed by id, and the trie has a node for each byte."""

from __future__ import annotations

from collections.abc import Sequence

from nobody_sampler.errors import LimitError

_MOST_IDS = 2**20
_LONGEST_TOKEN = 4096
_MOST_BYTES = 8 * 2**20
_REMEDY = (
    "Check that the file is the model's own. If you trust it, give its tokens to Vocabulary(tokens, eos_ids)."
)


def check_count(count: int) -> None:
    """Refuse a tokenizer that needs this many ids, if that is too many."""
    if count > _MOST_IDS:
        raise LimitError(f"A tokenizer's ids must be below {_MOST_IDS:,}.", place="tokens", remedy=_REMEDY)


def check_tokens(tokens: Sequence[bytes]) -> None:
    """Refuse tokens that are too many or too long."""
    check_count(len(tokens))
    if max(map(len, tokens), default=0) > _LONGEST_TOKEN or sum(map(len, tokens)) > _MOST_BYTES:
        cause = f"A token can have at most {_LONGEST_TOKEN:,} bytes, and all of them {_MOST_BYTES:,}."
        raise LimitError(cause, place="tokens", remedy=_REMEDY)
