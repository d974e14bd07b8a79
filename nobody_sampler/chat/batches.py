"""Finish many replies with one pass of the model for them all.

Each reply goes on by itself until it needs a row of logits that its latest passes did not give. The next pass
then serves all that wait, and a finished reply gives its place to a new one. A reply never sees another, so
it is what it would be alone, but for rounding.

Among n replies, a right guess saves its own token and an nth of a pass. So it is run if its chance is at
least n / (n + the cost of a pass in tokens).
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from typing import Any, NoReturn

from nobody_sampler.chat.model import Pool, Request
from nobody_sampler.chat.passes import Latest, Passes, likely
from nobody_sampler.chat.reply import Reply

_PASS_COST = 12  # tokens, on a CPU; less than it takes, since the slowest reply sets the number of passes
_MOST_HELD = 8  # batches of finished replies that may wait behind a slow one


class FailedReply(Reply):
    """Stands for a reply that could not be made. Its `finish_reason` is "error", and `parsed` raises that."""

    text = reasoning = ""
    altered = tool_calls = property(lambda _: [])
    overruled = confidence = property(lambda _: {})

    def __init__(self, error: Exception) -> None:
        self.finish_reason, self.context_full, self.token_ids, self.logprobs = "error", False, [], None
        self.prompt_tokens = 0
        self._error = error

    def __iter__(self) -> Iterator[str]:
        return iter(())

    def parsed(self, *_: Any, **__: Any) -> NoReturn:
        raise self._error

    check = partials = parsed


class _Row:
    """A reply in a batch."""

    def __init__(self, reply: Reply) -> None:
        self.reply, self.latest = reply, Latest()

    def request(self, passes: Passes, sharing: int) -> Request | None:
        """Go on as far as the latest passes allow. Gives what the next must run, or `None` at the end."""
        try:
            while self.reply.finish_reason is None:
                tokens, guesses = self.reply._request()
                if (row := self.latest.row_after(tokens)) is None:
                    room = passes.context_size - len(tokens) if passes.may_guess else 0
                    draft = [token for token, _ in likely(guesses, room, sharing / (sharing + _PASS_COST))]
                    return tokens + draft, 1 + len(draft)
                self.reply._take(row)
            self.reply.completed()
        except Exception as error:  # a user's own step may raise anything
            self.reply = FailedReply(error)
        self.latest = Latest()
        return None


def finished(replies: Iterator[Reply], passes: Passes, size: int) -> Iterator[Reply]:
    """Yield the replies in order, each once it is finished. At most `size` of them are in a pass."""
    pool = passes.model.pool(passes.context_size) if size > 1 else None
    return map(_finished_alone, replies) if pool is None else _together(replies, pool, passes, size)


def _finished_alone(reply: Reply) -> Reply:
    try:
        reply.completed()
    except Exception as error:
        return FailedReply(error)
    return reply


def _together(replies: Iterator[Reply], pool: Pool, passes: Passes, size: int) -> Iterator[Reply]:
    rows, waiting = deque[_Row](), dict[_Row, Request]()
    failure = None
    while True:
        sharing = len(waiting) or size
        waiting = {row: request for row in waiting if (request := row.request(passes, sharing))}
        while rows and rows[0] not in waiting:
            yield rows.popleft().reply
        while failure is None and len(waiting) < size and len(rows) < _MOST_HELD * size:
            try:
                rows.append(row := _Row(next(replies)))
            except Exception as error:  # the end of the replies, or a fault in reading their texts
                failure = error
            else:
                waiting |= {row: request} if (request := row.request(passes, sharing)) else {}
        if waiting:
            for (row, (tokens, _)), logits in zip(waiting.items(), pool(list(waiting.values())), strict=True):
                row.latest.add(tokens, list(logits))
        elif not rows and failure is not None:
            break
    if not isinstance(failure, StopIteration):
        raise failure
