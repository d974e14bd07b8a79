"""One answer of a chat: it gives a `Run` the model's logits, and shows what that has settled."""

from __future__ import annotations

import copy
import json
from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any

from nobody_sampler.chat.logprobs import TokenLogprob, token_logprob
from nobody_sampler.chat.messages import Message
from nobody_sampler.chat.model import LanguageModel
from nobody_sampler.chat.partials import data_so_far
from nobody_sampler.chat.passes import Passes
from nobody_sampler.constraints import Constraint, JsonSchema, ToolCall, ToolCalls, Turn
from nobody_sampler.errors import ConfigError, ConstraintError
from nobody_sampler.runtimes.room import warn
from nobody_sampler.runtimes.tools import answer_constraint, message_of
from nobody_sampler.sampling import SamplerChain
from nobody_sampler.sampling.answers import altered_at, describe_altered
from nobody_sampler.sampling.drafting import Guess
from nobody_sampler.sampling.run import Run


class Reply:
    """One answer of a chat. It is generated as it is read: iterate to stream it, or call `completed`.

    Attributes:
        finish_reason: `None` until the end; then `"stop"`, `"closed"` (valid, but the token budget steered
            its ending) or `"length"` (cut off).
        context_full: the context's size, and not `max_tokens`, closed or cut off this reply.
        token_ids: the tokens so far, the end token included. One that a ban may yet take back is not here.
        logprobs: an entry for each of those tokens, or `None` if `ask` was not given `logprobs`.
    """

    def __init__(
        self,
        model: LanguageModel,
        passes: Passes,
        constraint: Constraint | None,
        chain: SamplerChain,
        prompt: list[int],
        bounded_by_context: bool,
        alternatives: int | None,
    ) -> None:
        self.finish_reason: str | None = None
        self.context_full = False
        self.token_ids: list[int] = []
        self.logprobs: list[TokenLogprob] | None = None if alternatives is None else []
        self._model = model
        self._passes = passes
        self._calls = constraint if isinstance(constraint, ToolCalls) else None
        self._constraint = answer_constraint(constraint)
        score = (
            None if alternatives is None else partial(token_logprob, model.vocabulary, leading=alternatives)
        )
        self._run = Run(chain.setup, chain.now, model.suppressed, score)
        self._prompt = prompt
        self._bounded_by_context = bounded_by_context

    @property
    def text(self) -> str:
        """The text so far. With tools, it is the text around the calls, without the reasoning."""
        return self._turn().content

    @property
    def reasoning(self) -> str:
        """With tools, what the model has so far written between its markers for reasoning."""
        return self._turn().reasoning

    @property
    def tool_calls(self) -> list[ToolCall]:
        """The calls that the model made. Reading them generates the rest of the reply.

        If the budget touched a call, this gives a `BudgetWarning`, and the call's `altered` says where.
        """
        self.completed()
        if self._calls is not None:
            self._check_whole("tool_calls")
            self._report_altered([each for each in self.altered if not each.startswith("/content")], False)
        return copy.deepcopy(self._turn().tool_calls)

    def _turn(self) -> Turn:
        if self._calls is not None and self.finish_reason in ("stop", "closed"):
            return self._whole_turn
        run, text = self._run, self._run.settled_text
        if self._calls is not None:
            return self._calls.parse_start(text)
        # A stop string can no longer come, but the start of a banned phrase stays hidden.
        return Turn(
            content=run.setup.text(run.now) if self.finish_reason and run.settled is run.now else text
        )

    @cached_property
    def _whole_turn(self) -> Turn:
        assert self._calls is not None
        return self._calls.parse(self._run.settled_text, self.altered)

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

    @property
    def altered(self) -> list[str]:
        """The JSON Pointers of the values that the budget or `stop_loops` cut short, wrote or left out.

        Reading it generates the rest of the reply, so an empty list means that all is the model's own.
        """
        self.completed()
        return altered_at(self._run.setup, self._run.now)

    def parsed(self, strict: bool = False) -> Any:
        """The completed answer, without any reasoning before it.

        Under a JSON schema that is its data, or an instance of its Python type. Otherwise it is text. If
        anything is `altered`, this gives a `BudgetWarning`, or with `strict` a `ConstraintError`.
        """
        text = self.completed()
        if self._constraint is not None:
            self._check_whole("parsed()")
            if self._turn().tool_calls:
                raise ConstraintError(
                    "The model called a tool, and has not answered yet.",
                    place="parsed()",
                    remedy="Look at reply.tool_calls first, and ask again with their results.",
                )
        self._report_altered(self.altered, strict)
        return text if self._constraint is None else self._constraint.parse(text)

    def _check_whole(self, place: str) -> None:
        if self.finish_reason == "length":
            raise ConstraintError(
                "The reply was stopped before it was complete.",
                place=place,
                remedy="Read a reply to its end before you ask again.",
            )

    def _report_altered(self, altered: list[str], strict: bool) -> None:
        if not altered:
            return
        more_room = "Shorten the conversation" if self.context_full else "Raise max_tokens"
        cause = describe_altered(altered)
        remedy = f"{more_room} for more room, unless the model was looping."
        if strict:
            raise ConstraintError(cause, place="parsed(strict=True)", remedy=remedy)
        warn(f"{cause} {remedy}")

    def partials(self) -> Iterator[Any]:
        """Under a JSON schema, yield the data so far each time that it grows. The last is all of it.

        Strings come as they are written; a key comes with its value, and a number only when it is whole.
        """
        if not isinstance(self._constraint, JsonSchema):
            raise ConfigError(
                "This reply is not under a JSON schema, so it has no data.",
                place="partials()",
                remedy="Use constrain_with_json_schema, or iterate over the reply to stream its text.",
            )
        return self._partials(self._constraint.after)

    def _partials(self, marker: str | None) -> Iterator[Any]:
        answer, last = "", ""  # `last` is a repr, as the caller may change the data that we yield
        for _ in self:
            answer = self.text.partition(marker)[2] if marker else self.text
            for data in data_so_far(answer):
                if repr(data) != last:
                    last = repr(data)
                    yield data
        if self.finish_reason != "length" and not self._turn().tool_calls:
            self._report_altered(self.altered, strict=False)
            if repr(data := json.loads(answer)) != last:
                yield data

    def stop(self) -> None:
        """End the reply where it stands. If it was not over, it counts as cut off."""
        self.finish_reason = self.finish_reason or "length"

    def _advance(self) -> None:
        """Go on by one row of the model's logits."""
        if not self._run.finished:  # or else an interrupt came just after the last token
            self._run.advance(self._passes.next_logits(*self._request()))
        self._publish()

    def _request(self) -> tuple[list[int], Iterator[Guess]]:
        """The tokens after which the logits are needed next, and guesses at those that follow."""
        return self._prompt + self._run.tokens, self._run.guesses()

    def _take(self, logits: Any) -> None:
        """`_advance`, for a batch that has run the model itself."""
        self._run.advance(logits)
        self._publish()

    def _publish(self) -> None:
        """Show the tokens that are now settled."""
        for moment in self._run.settled.generated(len(self.token_ids)):
            if self.logprobs is not None:
                scored = self._run.scores[moment]._replace(steered=moment.steered is not None)
                self.logprobs[moment.count - 1 :] = [scored]
            self.token_ids.append(moment.token)
        self.finish_reason = self._run.now.finish
        self.context_full = self._bounded_by_context and self.finish_reason in ("closed", "length")


def as_message(reply: Reply) -> Message:
    """The reply so far, as it stands in the history."""
    return message_of(reply._turn())
