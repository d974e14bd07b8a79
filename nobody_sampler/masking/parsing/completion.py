"""Ways to finish a text: a short one, the part that is forced, and a quick bound on the length."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from operator import itemgetter

from nobody_sampler.masking.automata import Lexeme, OneOf, TokenLexeme
from nobody_sampler.vocabulary import Vocabulary
from nobody_sampler.work import spend

from .frames import BOTTOM, UNKNOWN_COST, Frame
from .nodes import Ending, Node, Recall, Recent
from .parser import Parser, State, Thread

_MOST_FORCED = 4096
_MANY_KEYS = 8
LONGEST_DETOUR = 1024  # bytes by which a completion that is worth comparing may exceed the shortest


def cost_bound(state: State) -> int:
    """At least the length in bytes of the state's cheapest `Completion`; huge when that is not known."""
    if state.cost is None:
        if state.can_end:
            state.cost = 0
        elif len(state.threads) == 1:  # the usual case, on the path of every new token
            state.cost = _thread_cost(state.threads[0])
        else:
            state.cost = min(map(_thread_cost, state.threads))
    return state.cost


def rough_bound(state: State) -> int:
    """At least `cost_bound`. Where there are thousands of keys to compare, any one of them will do."""
    for lexeme, node, frame in state.threads:
        if isinstance(lexeme, OneOf) and lexeme.labels and len(lexeme.words) > _MANY_KEYS:
            return _thread_cost((OneOf(lexeme.words[:1], lexeme.labels, lexeme.depth), node, frame))
    return cost_bound(state)


def _thread_cost(thread: Thread) -> int:
    lexeme, node, frame = thread
    if isinstance(lexeme, OneOf) and lexeme.labels:
        cost = node.cheapest_word(lexeme)[0]
    else:
        cost = lexeme.cost() + node.cost()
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


def cheapest_threads(state: State, most: int) -> list[Thread]:
    """The threads with the shortest completions, the shortest first."""
    if len(state.threads) == 1:
        return list(state.threads)
    ways = sorted([(_thread_cost(thread), thread) for thread in state.threads], key=itemgetter(0))[:most]
    return [thread for cost, thread in ways if cost <= ways[0][0] + LONGEST_DETOUR]


def thread_ending(thread: Thread) -> tuple[bytes | Lexeme, Node]:
    """What finishes the thread's lexeme most cheaply, and the node that this leads to."""
    lexeme, node, _ = thread
    if isinstance(lexeme, OneOf) and lexeme.labels:
        word = node.cheapest_word(lexeme)[1]
        return word[lexeme.depth :], node.labelled(lexeme.labels[word])
    return lexeme, node


def needs_text(node: object) -> bool:
    """Does this node's ending depend on the text before it?"""
    return isinstance(node, Recall) and node.cost() == math.inf


def complete(parts: Ending, frame: Frame, recent: Recent | None, vocabulary: Vocabulary) -> Completion:
    """Finish some parts, and then a frame. Without `recent`, stop where the text would be needed."""
    completion, pending = Completion(), list(reversed(parts))
    while pending or frame is not BOTTOM:
        if not pending:
            node, frame = frame.way_out()
            pending.append(node)
        part = pending.pop()
        if isinstance(part, bytes):
            completion.write(part)
        elif isinstance(part, Recall) and needs_text(part):
            completion.used_text = True
            if recent is None:
                break
            pending.append(part.resolve(lambda size: recent(size) + completion.text(vocabulary)))
        elif isinstance(part, Node):
            pending += reversed(part.ending())
        elif isinstance(part, TokenLexeme):
            for piece in part.closing_parts(vocabulary):
                if isinstance(piece, bytes):
                    completion.write(piece)
                else:
                    completion.parts.append(piece)
        else:
            completion.write(part.shortest())
    return completion


def forced_bytes(parser: Parser, state: State, recent: Recent) -> bytes:
    """The bytes that every way on from here starts with."""
    forced = bytearray()
    current: State | None = state
    while current is not None and not current.can_end and len(forced) < _MOST_FORCED:
        if reads_tokens(current):
            break
        options = next_bytes(current)
        if len(options) != 1:
            break
        current = parser.feed(current, bytes(options), lambda size: recent(size) + forced)[0]
        forced.extend(options)
    return bytes(forced)


def next_bytes(state: State) -> set[int]:
    return {byte for lexeme, _, _ in state.threads for byte in lexeme.edges()}


def reads_tokens(state: State) -> bool:
    """May a token be read whole here, by its id?"""
    return any(lexeme.reads_tokens for lexeme, _, _ in state.threads)
