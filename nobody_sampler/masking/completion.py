"""Ways to finish a text: a short one, the part that is forced, and a quick bound on the length."""

from __future__ import annotations

from dataclasses import dataclass, field
from operator import itemgetter

from nobody_sampler.masking.frames import BOTTOM, UNKNOWN_COST
from nobody_sampler.masking.grammar import Capture, Node, Recent
from nobody_sampler.masking.parser import Parser, State, Thread
from nobody_sampler.masking.terminals import Terminal
from nobody_sampler.masking.whole_tokens import TokenTerminal
from nobody_sampler.masking.words import OneOf
from nobody_sampler.masking.work import spend
from nobody_sampler.vocabulary import Vocabulary

_MOST_FORCED = 4096
_LONGEST_DETOUR = 1024  # bytes by which a completion that is worth comparing may exceed the shortest


def cost_bound(state: State) -> int:
    """At least the length in bytes of the state's first `Completion`; huge when that is not known."""
    if state.cost is None:
        if state.can_end:
            state.cost = 0
        elif len(state.threads) == 1:  # the usual case, on the path of every new token
            state.cost = _thread_cost(state.threads[0])
        else:
            state.cost = min(map(_thread_cost, state.threads))
    return state.cost


def _thread_cost(thread: Thread) -> int:
    terminal, node, frame = thread
    if isinstance(terminal, OneOf) and terminal.labels:
        cost = terminal.cheapest(node)[0]
    else:
        cost = terminal.cost() + node.cost()
    return (int(cost) if cost < UNKNOWN_COST else UNKNOWN_COST) + frame.cost()


@dataclass
class Completion:
    """The rest of a text: runs of bytes, and tokens that must come whole.

    Attributes:
        used_text: it depends on the text so far, and not on the parser's state alone.
    """

    parts: list[bytearray | int] = field(default_factory=list)
    used_text: bool = False

    def write(self, data: bytes) -> None:
        spend(1 + len(data) // 8)  # spelling it in tokens takes far more room than its bytes
        if self.parts and isinstance(self.parts[-1], bytearray):
            self.parts[-1] += data
        elif data:
            self.parts.append(bytearray(data))

    def text(self, vocabulary: Vocabulary) -> bytes:
        return b"".join(vocabulary.tokens[part] if isinstance(part, int) else part for part in self.parts)


def completions(state: State, recent: Recent, vocabulary: Vocabulary, most: int = 1) -> list[Completion]:
    """A short way to finish from each of the `most` cheapest threads, the cheapest first."""
    if state.can_end:
        return [Completion()]
    ways = sorted([(_thread_cost(thread), thread) for thread in state.threads], key=itemgetter(0))[:most]
    dearest = ways[0][0] + _LONGEST_DETOUR
    return [_complete(thread, recent, vocabulary) for cost, thread in ways if cost <= dearest]


def _complete(thread: Thread, recent: Recent, vocabulary: Vocabulary) -> Completion:
    terminal, node, frame = thread
    completion = Completion()
    pending: list[bytes | Terminal | Node] = [node, terminal]
    if isinstance(terminal, OneOf) and terminal.labels:
        word = terminal.cheapest(node)[1]
        pending = [node.labelled(terminal.labels[word]), word[terminal.depth :]]
    while pending or frame is not BOTTOM:
        if not pending:
            node, frame = frame.way_out()
            pending.append(node)
        part = pending.pop()
        if isinstance(part, bytes):
            completion.write(part)
        elif isinstance(part, Capture):
            completion.used_text = True
            pending.append(part.resolve(lambda size: recent(size) + completion.text(vocabulary)))
        elif isinstance(part, Node):
            pending += reversed(part.ending())
        elif isinstance(part, TokenTerminal) and (token := part.closing_token(vocabulary)) is not None:
            completion.parts.append(token)
        else:
            completion.write(part.shortest())
    return completion


def forced_bytes(parser: Parser, state: State, recent: Recent) -> bytes:
    """The bytes that every way on from here starts with."""
    forced = bytearray()
    current: State | None = state
    while current is not None and not current.can_end and len(forced) < _MOST_FORCED:
        if any(terminal.reads_tokens for terminal, _, _ in current.threads):
            break
        options = next_bytes(current)
        if len(options) != 1:
            break
        current = parser.feed(current, bytes(options), lambda size: recent(size) + forced)[0]
        forced.extend(options)
    return bytes(forced)


def next_bytes(state: State) -> set[int]:
    return {byte for terminal, _, _ in state.threads for byte in terminal.edges()}
