"""How many tokens the rest of a text wants, if its values are to be whole and not just valid.

After `{"note": "abc`, the shortest ending may be `","total":0}`. Its `Room` also counts the number as one
that needs several digits, and any optional key that could follow. Rooms add up along a rule and down the
stack, so each is worked out once.
"""

from __future__ import annotations

from operator import add
from typing import NamedTuple

from nobody_sampler.caches import Table
from nobody_sampler.masking.automata import Kind, Lexeme, OneOf, TokenLexeme, sample_of
from nobody_sampler.masking.parsing import (
    BOTTOM,
    Alternatives,
    Frame,
    Maybe,
    Node,
    Outlook,
    Thread,
    Times,
    thread_ending,
)
from nobody_sampler.work import spend

from .masker import Masker
from .tails import Speller

SPACING = 2  # tokens that a model spends around a value, beyond the fewest that spell it
_PROSE = b"the committee has reviewed it, and Okonkwo agrees"


class Room(NamedTuple):
    """What some text wants. The length of a number or of prose is left open, since it follows the budget.

    Attributes:
        fixed: tokens for punctuation, keys and short values.
        numbers, prose: how many of those there are.
        optional_fixed, optional_values: the same for what may be left out, with both kinds counted as one.
    """

    fixed: int = 0
    numbers: int = 0
    prose: int = 0
    optional_fixed: int = 0
    optional_values: int = 0

    def plus(self, other: Room) -> Room:
        return Room(*map(add, self, other))

    def weight(self) -> int:
        """Roughly its tokens, to compare it with another."""
        return self.fixed + self.optional_fixed + 8 * (self.numbers + self.prose + self.optional_values)


_NO_ROOM = Room()


class Rooms:
    """The rooms of one constraint on one vocabulary.

    Attributes:
        word, name: tokens for a long word, and for a few words.
        short_number, long_number: tokens for six digits, and for twenty.
    """

    def __init__(self, masker: Masker, speller: Speller) -> None:
        self._speller, self._vocabulary = speller, masker.vocabulary
        self._nodes: Table[Node, Room] = Table(masker.cache, 250)
        self._frames: Table[Frame, Room] = Table(masker.cache, 200)
        self._lexemes: Table[Lexeme, Room] = Table(masker.cache, 200)
        self._prose_tokens = self.tokens(_PROSE)
        self.word, self.name = self._as_prose(14), self._as_prose(22)
        self.short_number, self.long_number = self.tokens(b"314159"), self.tokens(b"31415926535897932384")

    def tokens(self, text: bytes) -> int:
        spend(len(text) // 4)
        return len(self._speller.spell(text) or text)

    def to_finish(self, lexeme: Lexeme) -> int:
        """About how many tokens end a lexeme at once."""
        if isinstance(lexeme, TokenLexeme) and lexeme.closing_token(self._vocabulary) is not None:
            return 1
        return self.tokens(lexeme.shortest()) if lexeme.cost() < 64 else self._as_prose(int(lexeme.cost()))

    def _as_prose(self, length: int) -> int:
        return -(-length * self._prose_tokens // len(_PROSE))

    def of_thread(self, thread: Thread, declared_first: bool = False) -> tuple[Room, Room]:
        """The room of the thread's lexeme, and that of all that follows it.

        Among several keys we expect the cheapest, or with `declared_first` the one that was declared first.
        """
        lexeme, node, frame = thread
        first, then = thread_ending(thread)
        if declared_first and isinstance(lexeme, OneOf) and lexeme.labels:
            word = min(lexeme.words, key=lexeme.labels.__getitem__)  # type: ignore[arg-type]
            first, then = word[lexeme.depth :], node.labelled(lexeme.labels[word])
        return self._of([first]), self._of_node(then).plus(self._of_frame(frame))

    def _of_frame(self, frame: Frame) -> Room:
        pending = []
        while (room := _NO_ROOM if frame is BOTTOM else self._frames.get(frame)) is None:
            node, outer = frame.way_out()
            pending.append((frame, self._of_node(node)))
            frame = outer
        for frame, own in reversed(pending):
            room = self._frames.put(frame, own.plus(room))
        return room

    def _of_node(self, node: Node) -> Room:
        """A rule may be far longer than Python's stack is deep, so its last part is followed in a loop."""
        pending = []
        while (room := self._nodes.get(node)) is None:
            parts = node.outlook()
            if not (parts and isinstance(last := parts[-1], Node)):
                room = self._nodes.put(node, self._of(parts))
                break
            pending.append((node, self._of(parts[:-1])))
            node = last
        for node, own in reversed(pending):
            room = self._nodes.put(node, own.plus(room))
        return room

    def _of(self, parts: Outlook) -> Room:
        total = _NO_ROOM
        for part in parts:
            spend(3)
            if isinstance(part, bytes):
                room = Room(self.tokens(part))
            elif isinstance(part, Lexeme):
                room = self._lexemes.get(part) or self._lexemes.put(part, self._of_lexeme(part))
            elif isinstance(part, Node):
                room = self._of_node(part)
            elif isinstance(part, Alternatives):
                room = max(map(self._of, part.options), key=Room.weight, default=_NO_ROOM)
            elif isinstance(part, Times):
                room = Room(*(part.times * each for each in self._of(part.parts)))
            else:
                assert isinstance(part, Maybe)
                fixed, numbers, prose, optional_fixed, optional_values = self._of(part.parts)
                room = Room(0, 0, 0, fixed + optional_fixed, numbers + prose + optional_values)
            total = total.plus(room)
        return total

    def _of_lexeme(self, lexeme: Lexeme) -> Room:
        kind, text = sample_of(lexeme)
        if kind is Kind.NUMBER:
            return Room(SPACING, numbers=1)
        if kind is Kind.PROSE:
            return Room(self._as_prose(int(min(lexeme.cost(), 2**40))), prose=1)
        return Room(self.tokens(text) + SPACING * (kind is Kind.SHORT) + (not text and lexeme.reads_tokens))
