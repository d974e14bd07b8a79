"""The generation loop: logits, a pick, a piece of text, until the chain says that the reply is over."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from nobody_sampler.chat.model import LanguageModel
from nobody_sampler.constraints import Constraint
from nobody_sampler.errors import ConstraintError
from nobody_sampler.sampling import SamplerChain


class Reply:
    """One answer of a chat. It is generated as it is read: iterate to stream it, or call `completed`.

    Attributes:
        finish_reason: `None` until the end; then `"stop"`, `"closed"` (valid, but the token budget steered
            its ending) or `"length"` (cut off).
        context_full: the context's size, and not `max_tokens`, closed or cut off this reply.
        token_ids: the tokens so far, the end token included.
    """

    def __init__(
        self,
        model: LanguageModel,
        constraint: Constraint | None,
        chain: SamplerChain,
        prompt: list[int],
        bounded_by_context: bool,
    ) -> None:
        self.finish_reason: str | None = None
        self.context_full = False
        self.token_ids: list[int] = []
        self._model = model
        self._constraint = constraint
        self._chain = chain
        self._prompt = prompt
        self._bounded_by_context = bounded_by_context

    @property
    def text(self) -> str:
        """The text so far."""
        return self._chain.text if self.finish_reason else self._chain.settled_text

    def __iter__(self) -> Iterator[str]:
        """Yield the text from its start, in pieces that never split a character."""
        given = 0
        while True:
            if piece := self.text[given:]:
                given += len(piece)
                yield piece
            elif self.finish_reason is None:
                self._advance()
            else:
                return

    def completed(self) -> str:
        """Generate the rest, and return the whole text."""
        while self.finish_reason is None:
            self._advance()
        return self.text

    def parsed(self) -> Any:
        """The completed answer, without any reasoning before it.

        Under a JSON schema that is its data, or an instance of its Python type. Otherwise it is text.
        """
        text = self.completed()
        if self._constraint is None:
            return text
        if self.finish_reason == "length":
            raise ConstraintError(
                "The reply was stopped before it was complete.",
                place="parsed()",
                remedy="Read a reply to its end before you ask again.",
            )
        return self._constraint.parse(text)

    def stop(self) -> None:
        """End the reply where it stands. If it was not over, it counts as cut off."""
        self.finish_reason = self.finish_reason or "length"

    def _advance(self) -> None:
        self.token_ids.append(self._chain.sample(self._model.next_logits(self._prompt + self.token_ids)))
        self.finish_reason = self._chain.finish_reason
        self.context_full = self._bounded_by_context and self.finish_reason in ("closed", "length")
