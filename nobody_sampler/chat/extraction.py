"""Extract a record from a text, or from each of many, outside a chat's conversation.

The text comes last in the prompt, so the system prompt, the schema and the instructions are one start that
all the prompts share, and that the model runs once.
"""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator, Sized
from importlib import import_module
from typing import Any

from pydantic import Field

from nobody_sampler.chat.batches import FailedReply, finished
from nobody_sampler.chat.passes import Passes
from nobody_sampler.chat.reply import Reply
from nobody_sampler.checks import AnyText, Flag, Length, Model, Text
from nobody_sampler.config import SamplerConfig, SamplerLike, as_config
from nobody_sampler.constraints import Constraint, JsonSchema
from nobody_sampler.errors import ConfigError, SamplerError

_INSTRUCTIONS = "Extract the data from this text as JSON."


class _Prompt(Model):
    instructions: AnyText | None = Field(description="It says what to extract, and stands before the text.")
    show_schema: Flag


class _Row(Model):
    text: Text = Field(description="It is the text to extract from.")


class _Batch(Model):
    batch_size: Length = Field(description="It is the most texts in one pass of the model.")
    progress: Flag | None = Field(
        description="With None, a bar is drawn only on a terminal or in a notebook."
    )


def default_config() -> SamplerConfig:
    """The preset `extraction`, without `stop_loops`: a record has no place to say that a value was cut."""
    return SamplerConfig.load("extraction").replace(stop_loops=None)


def progress_bar(rows: Iterable[Any], total: int | None, is_shown: bool | None) -> Any:
    """The rows, counted on standard error as they are taken."""
    disable = None if is_shown is None else not is_shown
    return import_module("tqdm.auto").tqdm(rows, total=total, unit=" rows", disable=disable, position=0)


class Extraction:
    """One question for any number of texts, put to a copy of a `Chat` that keeps only its system prompt."""

    def __init__(
        self, chat: Any, schema: Any, sampler: SamplerLike | None, instructions: str | None, show_schema: bool
    ) -> None:
        self._prompt = _Prompt(instructions=instructions, show_schema=show_schema)
        if isinstance(schema, Constraint) and not isinstance(schema, JsonSchema):
            remedy = "Give a pydantic model or a JSON schema. For any other constraint, use ask()."
            raise ConfigError(f"A {type(schema).__name__} is not a schema.", place="schema", remedy=remedy)
        constraint = schema if isinstance(schema, JsonSchema) else JsonSchema(schema, extra_keys=False)
        config = default_config() if sampler is None else as_config(sampler)
        self._chat = copy.copy(chat)
        self._chat.set_sampler_config(config.replace(constraint=constraint))

    def reply(self, text: str) -> Reply:
        """The reply for one text, not yet generated."""
        if _Row(text=text).text.isspace():
            cause = "The text is blank, so any record would be made up."
            raise ConfigError(cause, place="text", remedy="Leave it out.")
        instructions = _INSTRUCTIONS if self._prompt.instructions is None else self._prompt.instructions
        prompt = f"{instructions}\n\n{text}" if instructions else text
        self._chat.reset_history()
        reply: Reply = self._chat.ask(prompt, show_schema=self._prompt.show_schema)
        return reply

    def replies(
        self, texts: Iterable[str], passes: Passes, batch_size: int, progress: bool | None
    ) -> Iterator[Reply]:
        """A finished reply for each text, in order. The texts are read only as there is room for them."""
        batch = _Batch(batch_size=batch_size, progress=progress)
        if isinstance(texts, str | bytes) or not isinstance(texts, Iterable):
            remedy = "Give a list of texts. For one text, use extract()."
            raise ConfigError(f"A {type(texts).__name__} is not many texts.", place="texts", remedy=remedy)
        replies = finished(map(self._reply_or_failure, texts), passes, batch.batch_size)
        total = len(texts) if isinstance(texts, Sized) else None
        return (reply for reply in progress_bar(replies, total, batch.progress))

    def _reply_or_failure(self, text: str) -> Reply:
        try:
            return self.reply(text)
        except SamplerError as error:
            return FailedReply(error)
