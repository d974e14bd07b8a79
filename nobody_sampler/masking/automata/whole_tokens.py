"""Lexemes that can read a token as a whole, by its id, where the others read bytes.

A special token has no bytes, so only these can read one. `Marker(b"<call>{", 0)` takes the special token
`<call>` and then the byte `{`, or else all seven bytes as text.
"""

from __future__ import annotations

import re
from abc import abstractmethod
from itertools import chain

from nobody_sampler.caches import intern
from nobody_sampler.errors import ConstraintError
from nobody_sampler.masking.languages import literal
from nobody_sampler.vocabulary import Vocabulary
from nobody_sampler.work import spend

from .lexemes import DONE, Lexeme
from .spelling import spell

_LONGEST_SPECIAL = 256  # bytes


class TokenLexeme(Lexeme):
    __slots__ = ()
    reads_tokens = True

    @abstractmethod
    def whole_tokens(self, vocabulary: Vocabulary) -> list[int]:
        """The ids that it can read whole."""

    @abstractmethod
    def read_token(self, token: int, vocabulary: Vocabulary) -> Lexeme | None:
        """The state after reading a token whole, if it can."""

    @abstractmethod
    def closing_token(self, vocabulary: Vocabulary) -> int | None:
        """A token that ends the lexeme, if there is one."""

    @abstractmethod
    def named_tokens(self, vocabulary: Vocabulary) -> list[int]:
        """The ids that it asks for by name, here or further on."""

    def closing_parts(self, vocabulary: Vocabulary) -> list[bytes | int]:
        """A short way to its end, as text and whole tokens."""
        token = self.closing_token(vocabulary)
        return [self.shortest() if token is None else token]

    def as_text(self) -> Lexeme:
        """The lexeme that reads the same in a text in which tokens stand as they are spelled."""
        return self


class TokenReference(TokenLexeme):
    """One of some tokens, given by their spellings or by ranges of ids; or, negated, any one other token.

    Attributes:
        withholds: the tokens that it names are never text in its grammar.
        as_llama_cpp: it does not stand for its spelling in a text, and negated it reads only text tokens.
    """

    __slots__ = ("as_llama_cpp", "names", "negated", "withholds")

    def __init__(
        self,
        names: tuple[str | range, ...],
        negated: bool = False,
        withholds: bool = False,
        as_llama_cpp: bool = False,
    ) -> None:
        super().__init__()
        self.names, self.negated, self.withholds, self.as_llama_cpp = names, negated, withholds, as_llama_cpp

    def __str__(self) -> str:
        shown = [name for name in self.names if isinstance(name, str)]
        ranges = [name for name in self.names if isinstance(name, range)]
        if ranges or not shown:
            ids = ",".join(f"{ids[0]}-{ids[-1]}" if len(ids) > 1 else str(ids[0]) for ids in ranges)
            shown.append(f"<[{ids}]>")
        return "!" * self.negated + ", ".join(shown)

    @property
    def spelling(self) -> str | None:
        """The text that stands for it, if that is known without a vocabulary."""
        name = self.names[0] if len(self.names) == 1 and not self.negated and not self.as_llama_cpp else None
        return name if isinstance(name, str) else None

    def as_text(self) -> Lexeme:
        return self if self.spelling is None else spell(literal(self.spelling))

    def _ranges(self, vocabulary: Vocabulary) -> list[range]:
        return [_id_spelled(name, vocabulary) if isinstance(name, str) else name for name in self.names]

    def names_token(self, token: int, vocabulary: Vocabulary) -> bool:
        return any(token in ids for ids in self._ranges(vocabulary))

    def token_ids(self, vocabulary: Vocabulary) -> list[int]:
        """The ids that it names, once they are checked against the vocabulary."""
        ranges = self._ranges(vocabulary)
        if not all(ids and ids.stop <= len(vocabulary) for ids in ranges):
            raise ConstraintError(
                "This vocabulary has no such token.",
                place=str(self),
                remedy="Name a token of this model, or write the text in quotes.",
            )
        spend(sum(len(ids) // 20 for ids in ranges))
        named = [token for ids in ranges for token in ids]
        if not self.negated and set(vocabulary.eos_ids).issuperset(named):
            raise ConstraintError(
                "This token ends the reply, so a grammar cannot ask for it.",
                place=str(self),
                remedy="Leave it out: an end token is allowed wherever the grammar can end.",
            )
        if self.negated and self.closing_token(vocabulary) is None:
            raise ConstraintError("This rules out every token.", place=str(self), remedy="Name fewer.")
        return named

    def named_tokens(self, vocabulary: Vocabulary) -> list[int]:
        return [] if self.negated else self.whole_tokens(vocabulary)

    def _others(self, vocabulary: Vocabulary) -> tuple[bytes, ...]:
        """Empty for each id that it cannot read even when negated."""
        return vocabulary.texts if self.as_llama_cpp else vocabulary.tokens

    def whole_tokens(self, vocabulary: Vocabulary) -> list[int]:
        named = set(self.token_ids(vocabulary))
        if not self.negated:
            return sorted(named.difference(vocabulary.eos_ids))
        named.update(vocabulary.eos_ids)
        return [token for token, text in enumerate(self._others(vocabulary)) if text and token not in named]

    def read_token(self, token: int, vocabulary: Vocabulary) -> Lexeme | None:
        if token in vocabulary.eos_ids or self.names_token(token, vocabulary) == self.negated:
            return None
        return DONE if not self.negated or self._others(vocabulary)[token] else None

    def closing_token(self, vocabulary: Vocabulary) -> int | None:
        tokens = chain(*self._ranges(vocabulary))
        if self.negated:
            with_text = (token for token, text in enumerate(vocabulary.texts) if text)
            tokens = chain(with_text, sorted(vocabulary.special_ids))
        return next((token for token in tokens if self.read_token(token, vocabulary)), None)

    def shortest(self) -> bytes:
        return b""  # no bytes lead to its end; see `closing_token`

    def cost(self) -> float:
        return 1  # costs bound the number of tokens, so one token counts as one byte


def _id_spelled(spelling: str, vocabulary: Vocabulary) -> range:
    token = vocabulary.id_of(spelling.encode(errors="surrogatepass"))
    return range(0) if token is None else range(token, token + 1)


def _is_special(token: int | None, vocabulary: Vocabulary) -> bool:
    return token in vocabulary.special_ids and token not in vocabulary.eos_ids


class Marker(TokenLexeme):
    """A fixed text, any piece of which may come as the special token that is spelled so.

    Its first `matched` bytes have been read.
    """

    __slots__ = ("marker", "matched")

    def __init__(self, marker: bytes, matched: int) -> None:
        super().__init__()
        self.marker, self.matched = marker, matched

    def _after(self, size: int) -> Lexeme:
        matched = self.matched + size
        return DONE if matched == len(self.marker) else intern(Marker, self.marker, matched)

    def _expand(self) -> dict[int, Lexeme]:
        return {self.marker[self.matched]: self._after(1)}

    def shortest(self) -> bytes:
        return self.marker[self.matched :]

    def as_text(self) -> Lexeme:
        rest = self.shortest()
        return self if rest[0] & 0xC0 == 0x80 else spell(literal(rest.decode()))

    def _special_tokens(self, start: int, vocabulary: Vocabulary) -> list[int]:
        rest = self.marker[start : start + _LONGEST_SPECIAL]
        tokens = (vocabulary.id_of(rest[:size]) for size in range(1, len(rest) + 1))
        return [token for token in tokens if token is not None and _is_special(token, vocabulary)]

    def whole_tokens(self, vocabulary: Vocabulary) -> list[int]:
        return self._special_tokens(self.matched, vocabulary)

    def named_tokens(self, vocabulary: Vocabulary) -> list[int]:
        rest, tokens = self.shortest(), vocabulary.tokens
        return [t for t in vocabulary.special_ids if tokens[t] in rest and _is_special(t, vocabulary)]

    def read_token(self, token: int, vocabulary: Vocabulary) -> Lexeme | None:
        is_next = token in vocabulary.special_ids and token in self.whole_tokens(vocabulary)
        return self._after(len(vocabulary.tokens[token])) if is_next else None

    def closing_token(self, vocabulary: Vocabulary) -> int | None:
        token = vocabulary.id_of(self.shortest())
        return token if token is not None and self.read_token(token, vocabulary) else None

    def closing_parts(self, vocabulary: Vocabulary) -> list[bytes | int]:
        """A model has seen a special token only whole, so that is how we write it."""
        named = {vocabulary.tokens[token]: token for token in self.named_tokens(vocabulary)}
        spellings = b"|".join(map(re.escape, sorted(filter(None, named), key=len, reverse=True)))
        parts = re.split(b"(%s)" % spellings, self.shortest()) if spellings else [self.shortest()]
        return [named.get(part, part) for part in parts if part]


class UntilMarker(TokenLexeme):
    """Anything, up to the first occurrence of a marker, of which `matched` bytes have just been read."""

    __slots__ = ("marker", "matched")

    def __init__(self, marker: bytes, matched: int) -> None:
        super().__init__()
        self.marker, self.matched = marker, matched

    def _expand(self) -> dict[int, Lexeme]:
        edges: dict[int, Lexeme] = dict.fromkeys(range(256), intern(UntilMarker, self.marker, 0))
        for byte in set(self.marker):
            text = self.marker[: self.matched] + bytes([byte])
            matched = next(size for size in range(len(text), -1, -1) if text.endswith(self.marker[:size]))
            edges[byte] = DONE if matched == len(self.marker) else intern(UntilMarker, self.marker, matched)
        return edges

    def shortest(self) -> bytes:
        return self.marker[self.matched :]

    def whole_tokens(self, vocabulary: Vocabulary) -> list[int]:
        return [token for token in vocabulary.special_ids if self.read_token(token, vocabulary)]

    def named_tokens(self, vocabulary: Vocabulary) -> list[int]:
        return Marker(self.marker, 0).named_tokens(vocabulary)

    def read_token(self, token: int, vocabulary: Vocabulary) -> Lexeme | None:
        if not _is_special(token, vocabulary) or not (spelling := vocabulary.tokens[token]):
            return None
        if not self._reads_spelled(spelling):
            return self
        state, end = self.advance(spelling, 0)
        return state if end == len(spelling) else None

    def _reads_spelled(self, spelling: bytes) -> bool:
        """A special token that is no piece of the marker adds no text."""
        return spelling in self.marker

    def closing_token(self, vocabulary: Vocabulary) -> int | None:
        token = vocabulary.id_of(self.shortest())
        return token if token is not None and self.read_token(token, vocabulary) else None

    def closing_parts(self, vocabulary: Vocabulary) -> list[bytes | int]:
        return Marker(self.marker, self.matched).closing_parts(vocabulary)


class UntilUnquoted(UntilMarker):
    """Anything up to a marker that does not follow an opening quote, as it does in: the tag "</think>".

    Attributes:
        opening: 1 after a byte that an opening quote may follow, and 2 after that quote.
        quote: the quote that is open on this line, or 0. So the second one in `", "` opens nothing.
    """

    __slots__ = ("opening", "quote")

    def __init__(self, marker: bytes, matched: int, opening: int = 0, quote: int = 0) -> None:
        super().__init__(marker, matched)
        self.opening, self.quote = opening, quote

    def _expand(self) -> dict[int, Lexeme]:
        edges: dict[int, Lexeme] = {}
        for byte, target in super()._expand().items():
            matched = target.matched if isinstance(target, UntilMarker) else len(self.marker)
            matched = 0 if self.opening == 2 else matched
            opening, quote = int(byte in b" \n("), 0 if byte in (self.quote, ord("\n")) else self.quote
            if byte != self.quote and byte in (b"`\"'" if self.opening == 1 else b'"'):
                opening, quote = 2 * (self.opening == 1), byte
            is_whole = matched == len(self.marker)
            edges[byte] = DONE if is_whole else intern(UntilUnquoted, self.marker, matched, opening, quote)
        return edges

    def shortest(self) -> bytes:
        return b" " * (self.opening == 2) + super().shortest()

    def _reads_spelled(self, spelling: bytes) -> bool:
        return True

    def closing_parts(self, vocabulary: Vocabulary) -> list[bytes | int]:
        return [b" "] * (self.opening == 2) + super().closing_parts(vocabulary)
