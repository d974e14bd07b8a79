"""Terminals that can read a token as a whole, by its id, where the others read bytes."""

from __future__ import annotations

from abc import abstractmethod
from itertools import chain

from nobody_sampler.errors import ConstraintError
from nobody_sampler.masking.terminals import DONE, Terminal, intern
from nobody_sampler.masking.work import spend
from nobody_sampler.vocabulary import Vocabulary


class TokenTerminal(Terminal):
    __slots__ = ()
    reads_tokens = True

    @abstractmethod
    def whole_tokens(self, vocabulary: Vocabulary) -> list[int]:
        """The ids that it can read whole."""

    @abstractmethod
    def read_token(self, token: int, vocabulary: Vocabulary) -> Terminal | None:
        """The state after reading a token whole, if it can."""

    @abstractmethod
    def closing_token(self, vocabulary: Vocabulary) -> int | None:
        """A token that ends the terminal, if there is one."""


class TokenReference(TokenTerminal):
    """One token, given by its spelling or by ranges of ids; or, negated, any one text token but those.

    As in llama.cpp, a token that a grammar names is read only whole, and never as text.
    """

    __slots__ = ("name", "negated")

    def __init__(self, name: str | tuple[range, ...], negated: bool = False) -> None:
        super().__init__()
        self.name, self.negated = name, negated

    def __str__(self) -> str:
        if isinstance(self.name, str):
            return "!" * self.negated + self.name
        ids = ",".join(f"{ids[0]}-{ids[-1]}" if len(ids) > 1 else str(ids[0]) for ids in self.name)
        return "!" * self.negated + f"<[{ids}]>"

    def _ranges(self, vocabulary: Vocabulary) -> tuple[range, ...]:
        if not isinstance(self.name, str):
            return self.name
        token = vocabulary.id_of(self.name.encode(errors="surrogatepass"))
        return () if token is None else (range(token, token + 1),)

    def token_ids(self, vocabulary: Vocabulary) -> list[int]:
        """The ids that it names, once they are checked against the vocabulary."""
        ranges = self._ranges(vocabulary)
        if not ranges or any(ids.stop > len(vocabulary) for ids in ranges):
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

    def whole_tokens(self, vocabulary: Vocabulary) -> list[int]:
        named = set(self.token_ids(vocabulary))
        if not self.negated:
            return sorted(named.difference(vocabulary.eos_ids))
        return [token for token, text in enumerate(vocabulary.texts) if text and token not in named]

    def read_token(self, token: int, vocabulary: Vocabulary) -> Terminal | None:
        named = any(token in ids for ids in self._ranges(vocabulary)) and token not in vocabulary.eos_ids
        return DONE if (not named and vocabulary.texts[token] if self.negated else named) else None

    def closing_token(self, vocabulary: Vocabulary) -> int | None:
        tokens = range(len(vocabulary)) if self.negated else chain(*self._ranges(vocabulary))
        return next((token for token in tokens if self.read_token(token, vocabulary)), None)

    def cost(self) -> float:
        return 1  # costs bound the number of tokens, so one token counts as one byte


class UntilMarker(TokenTerminal):
    """Anything, up to the first occurrence of a marker, of which `matched` bytes have just been read."""

    __slots__ = ("marker", "matched")

    def __init__(self, marker: bytes, matched: int) -> None:
        super().__init__()
        self.marker, self.matched = marker, matched

    def _expand(self) -> dict[int, Terminal]:
        edges: dict[int, Terminal] = dict.fromkeys(range(256), intern(UntilMarker, self.marker, 0))
        for byte in set(self.marker):
            text = self.marker[: self.matched] + bytes([byte])
            matched = next(size for size in range(len(text), -1, -1) if text.endswith(self.marker[:size]))
            edges[byte] = DONE if matched == len(self.marker) else intern(UntilMarker, self.marker, matched)
        return edges

    def shortest(self) -> bytes:
        return self.marker[self.matched :]

    def whole_tokens(self, vocabulary: Vocabulary) -> list[int]:
        return [token for token in vocabulary.special_ids if self.read_token(token, vocabulary)]

    def read_token(self, token: int, vocabulary: Vocabulary) -> Terminal | None:
        if token not in vocabulary.special_ids or token in vocabulary.eos_ids or not vocabulary.tokens[token]:
            return None
        return DONE if vocabulary.tokens[token] == self.marker else self  # other special tokens add no text

    def closing_token(self, vocabulary: Vocabulary) -> int | None:
        token = vocabulary.id_of(self.marker)
        return token if token is not None and self.read_token(token, vocabulary) else None
