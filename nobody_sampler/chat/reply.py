"""One answer of a chat: it gives a `Run` the model's logits, and shows what that has settled."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from nobody_sampler.chat.logprobs import TokenLogprob, token_logprob
from nobody_sampler.chat.partials import PartialJson
from nobody_sampler.chat.passes import Passes
from nobody_sampler.constraints import JsonSchema, ToolCall, ToolCalls, Turn
from nobody_sampler.errors import ConfigError, ConstraintError
from nobody_sampler.runtimes.messages import Message
from nobody_sampler.runtimes.tools import TurnReader, answer_constraint, message_of
from nobody_sampler.sampling import SamplerChain
from nobody_sampler.sampling.answers import Answer, answer_at
from nobody_sampler.sampling.drafting import Guess
from nobody_sampler.sampling.run import Run


class Reply:
    """One answer of a chat. It is generated as it is read: iterate to stream it, or call `completed`.

    Attributes:
        finish_reason: `None` until the end; then `"stop"`, `"closed"` (valid, but the token budget steered
            its ending) or `"length"` (cut off).
        context_full: the context's size, and not `max_tokens`, closed or cut off this reply.
        prompt_tokens: the length of the prompt, with any prefill.
        token_ids: the generated tokens so far, the end token included. One that may yet be taken back is not
            here.
        logprobs: an entry for each of those tokens, or `None` if `ask` was not given `logprobs`.
    """

    def __init__(
        self,
        passes: Passes,
        chain: SamplerChain,
        prompt: list[int],
        messages: list[Message],
        bounded_by_context: bool,
        alternatives: int | None,
    ) -> None:
        self.finish_reason: str | None = None
        self.context_full = False
        self.prompt_tokens = len(prompt) + chain.now.count
        self.token_ids: list[int] = []
        self.logprobs: list[TokenLogprob] | None = None if alternatives is None else []
        model, constraint = passes.model, chain.setup.constraint
        score = (
            None if alternatives is None else partial(token_logprob, model.vocabulary, leading=alternatives)
        )
        self._passes, self._prompt, self._prefilled = passes, prompt, chain.now.count
        self._run = Run(chain.setup, chain.now, model.suppressed, score, passes.context_size - len(prompt))
        self._reader = TurnReader(self._run, messages)
        self._has_tools, self._constraint = isinstance(constraint, ToolCalls), answer_constraint(constraint)
        self._bounded_by_context = bounded_by_context

    @property
    def text(self) -> str:
        """The answer so far, without the reasoning. With tools, it is the text around the calls."""
        return self._turn().content

    @property
    def reasoning(self) -> str:
        """What the model has so far written between its markers for reasoning, or before `after=`."""
        turn, marker = self._turn(), self._constraint and self._constraint.after
        if turn.reasoning or not marker or marker not in turn.content:
            return turn.reasoning
        return turn.content.partition(marker)[0].strip().removeprefix(marker.replace("</", "<")).lstrip()

    @property
    def tool_calls(self) -> list[ToolCall]:
        """The calls that the model made. Reading them generates the rest of the reply.

        It is a `ConstraintError` if the reply was cut off inside a call, or a call changed without leave.
        An `OverruledError` has the calls as its `value`.
        """
        self.completed()
        if self._has_tools:
            answer = self._answer
            unasked = {why: found for why, places in answer.unasked.items() if (found := _of_calls(places))}
            finish = "length" if self._reader.is_cut_in_call(answer) else "stop"
            findings = {place: answer.findings[place] for place in _of_calls(answer.findings)}
            answer = replace(answer, finish_reason=finish, unasked=unasked, findings=findings)
            self._check(answer, None, "tool_calls", self._calls)
        return self._calls()

    def _calls(self) -> list[ToolCall]:
        return copy.deepcopy(self._turn().tool_calls)

    def check(self) -> None:
        """Generate the rest, and raise if `tool_calls`, or else `parsed`, would."""
        if not self.tool_calls:
            self.parsed()

    def _turn(self) -> Turn:
        return self._reader.so_far() if self.finish_reason is None else self._last_turn

    @cached_property
    def _last_turn(self) -> Turn:
        return self._reader.last(self._answer)

    @cached_property
    def _answer(self) -> Answer:
        """Only for a reply that is over. If it was stopped, the start of a banned phrase stays hidden."""
        return answer_at(self._run.setup, self._run.settled)

    def __iter__(self) -> Iterator[str]:
        """Yield the text from its start, in pieces that never split a character."""
        given = 0
        while True:
            if piece := self.text[given:]:
                given += len(piece)
                yield piece
            elif self.finish_reason is None:
                self.advance()
            else:
                return

    def completed(self) -> str:
        """Generate the rest, and return the whole text."""
        while self.finish_reason is None:
            self.advance()
        return self.text

    @property
    def altered(self) -> list[str]:
        """The JSON Pointers of the values that were cut short, written or left out in the model's place.

        Reading it generates the rest of the reply, so an empty list means that all is the model's own.
        """
        self.completed()
        return list(self._answer.altered)

    @property
    def overruled(self) -> dict[str, str]:
        """For each value that the schema could not hold, the JSON that the model wanted there."""
        self.completed()
        return dict(self._answer.overruled)

    @property
    def confidence(self) -> dict[str, float]:
        """By place, the model's own probability of each scalar value. It generates the rest of the reply."""
        self.completed()
        return self._run.confidence

    def parsed(self, strict: bool | None = None) -> Any:
        """The completed answer: under a JSON schema its data or an instance of its type, and otherwise text.

        It is a `ConstraintError` if a constrained answer was cut off, or a value was changed without leave.
        With `strict=True` any change is one, and with `strict=False` only an answer that is not valid.
        """
        text = self.completed()
        if self._constraint is None:
            self._check(replace(self._answer, constraint=None, findings={}), strict, "parsed()", self._value)
            return text
        if self._turn().tool_calls:
            raise ConstraintError(
                "The model called a tool, and has not answered yet.",
                place="parsed()",
                remedy="Look at reply.tool_calls first, and ask again with their results.",
            )
        self._check(self._answer, strict, "parsed()", self._value)
        return self._value()

    def _value(self) -> Any:
        return self.text if self._constraint is None else self._constraint.parse(self.text)

    def _check(self, answer: Answer, strict: bool | None, place: str, value: Callable[[], Any]) -> None:
        more_room = "Shorten the conversation" if self.context_full else "Raise max_tokens"
        try:
            answer.check(strict, place, more_room, value)
        except ConstraintError as error:
            if answer.finish_reason == "length" and not self._run.finished:
                error.cause = "The reply was stopped before it was complete."
                error.remedy = "Read a reply to its end before you ask again."
            raise

    def partials(self) -> Iterator[Any]:
        """Under a JSON schema, yield the data so far each time that it grows. The last is all of it.

        Strings come as they are written; a key comes with its value, and a number only when it is whole.
        A list or object that is finished is shared with the later results, so copy it before you change it.
        At the end this raises what `parsed` would for a reply that was cut off or changed.
        """
        if not isinstance(self._constraint, JsonSchema):
            raise ConfigError(
                "This reply is not under a JSON schema, so it has no data.",
                place="partials()",
                remedy="Use constrain_with_json_schema, or iterate over the reply to stream its text.",
            )
        return self._partials(self._constraint.after or "")

    def _partials(self, marker: str) -> Iterator[Any]:
        reader, before = PartialJson(), ""
        for piece in self:
            if marker:
                before, found, piece = (before[-len(marker) :] + piece).partition(marker)
                marker = "" if found else marker
            if reader.grows_by(piece):
                yield reader.data()
        if self._run.finished and not self._turn().tool_calls:
            self._check(self._answer, None, "partials()", self._value)
            if reader.grows_by(" "):  # it ends a number
                yield reader.data()

    def stop(self) -> None:
        """End the reply where it stands. If it was not over, it counts as cut off."""
        self.finish_reason = self.finish_reason or "length"

    def advance(self) -> None:
        """Generate one more step, if the reply is not over. That may settle no token, or several."""
        if self.finish_reason is not None:
            return
        if not self._run.finished:  # or else an interrupt came just after the last token
            self._run.advance(self._passes.next_logits(*self._request()))
        self._publish()

    def _request(self) -> tuple[list[int], Iterator[Guess]]:
        """The tokens after which the logits are needed next, and guesses at those that follow."""
        return self._prompt + self._run.tokens, self._run.guesses()

    def _take(self, logits: Any) -> None:
        """`advance`, for a batch that has run the model itself."""
        self._run.advance(logits)
        self._publish()

    def _publish(self) -> None:
        """Show the tokens that are now settled."""
        for moment in self._run.settled.generated(self._prefilled + len(self.token_ids)):
            if self.logprobs is not None:
                scored = self._run.scores[moment]._replace(steered=moment.steered is not None)
                self.logprobs[len(self.token_ids) :] = [scored]
            self.token_ids.append(moment.token)
        self.finish_reason = self._run.now.finish
        self.context_full = self._bounded_by_context and self.finish_reason in ("closed", "length")


def _of_calls(places: Iterable[str]) -> list[str]:
    return [place for place in places if not place.startswith("/content")]


def as_message(reply: Reply) -> Message:
    """The reply so far, as it stands in the history."""
    return message_of(reply._turn())
