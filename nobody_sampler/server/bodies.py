"""The fields of a request that are not about the sampler. All the others go to `read_request`."""

from __future__ import annotations

from typing import Annotated, Any, Self

from pydantic import Field, field_validator

from nobody_sampler.checks import Flag, Model, whole
from nobody_sampler.errors import ConfigError

_MOST_CHOICES = 128
_Alternatives = Annotated[int, *whole(0, 21)]
_NOT_SERVED = {
    "functions": "Use tools.",
    "audio": "Ask for text.",
    "echo": "Put the prompt before the text yourself.",
    "suffix": "Write the model's own markers for filling in the middle into the prompt.",
}


class Body(Model):
    """What both endpoints take. A field that is null counts as left out."""

    model: str = Field(default="", description="The name that /v1/models gives.")
    n: Annotated[int, *whole(1, _MOST_CHOICES + 1)] = Field(default=1, description="The number of choices.")
    stream: Flag = False
    stream_options: dict[str, Any] = Field(default={}, description='Write {"include_usage": true}.')
    others: dict[str, Any]

    @classmethod
    def read(cls, fields: dict[str, Any]) -> Self:
        for name, remedy in _NOT_SERVED.items():
            if fields.get(name):
                raise ConfigError(f"This server does not take {name}.", place=name, remedy=remedy)
        for name in ("max_tokens", "max_completion_tokens"):
            if fields.get(name) == 0:
                raise ConfigError("There is room for no token.", place=name, remedy="Give 1 or more.")
        own = {name: fields[name] for name in cls.model_fields if fields.get(name) is not None}
        return cls(**own | {"others": {name: fields[name] for name in fields if name not in own}})


class ChatBody(Body):
    """A request to /v1/chat/completions."""

    messages: list[Any] = Field(min_length=1, description='Write [{"role": "user", "content": "Hello"}].')
    logprobs: Flag = False
    top_logprobs: _Alternatives = Field(default=0, description="From 0 to 20.")
    chat_template_kwargs: dict[str, Any] = Field(default={}, description="Variables for the chat template.")
    reasoning_effort: str = ""
    continue_final_message: Flag = False
    show_schema: Flag = False

    @field_validator("messages")
    @classmethod
    def _with_reasoning_content(cls, messages: list[Any]) -> list[Any]:
        """Templates read the reasoning of an earlier turn under this name, and some clients use another."""
        return [
            {"reasoning_content": each["reasoning"]} | each
            if isinstance(each, dict) and "reasoning" in each
            else each
            for each in messages
        ]

    def template_options(self) -> dict[str, Any]:
        effort = {"reasoning_effort": self.reasoning_effort} if self.reasoning_effort else {}
        return effort | self.chat_template_kwargs

    def conversation(self) -> tuple[list[Any], str]:
        """The messages to answer, and the text with which the reply must start."""
        if not self.continue_final_message:
            return self.messages, ""
        match self.messages:
            case [*earlier, {"role": "assistant", "content": str(start)}]:
                return earlier, start
        remedy = "End the messages with a text of the assistant."
        raise ConfigError("There is no reply to continue.", place="continue_final_message", remedy=remedy)


class CompletionBody(Body):
    """A request to /v1/completions."""

    prompt: list[Any] = Field(
        min_length=1,
        max_length=_MOST_CHOICES,
        description=f"A text, a list of token ids, or a list of up to {_MOST_CHOICES} of either.",
    )
    logprobs: _Alternatives | None = Field(default=None, description="From 0 to 20 alternatives.")

    @field_validator("prompt", mode="before")
    @classmethod
    def _as_several(cls, prompt: Any) -> Any:
        is_several = isinstance(prompt, list) and all(isinstance(each, str | list) for each in prompt)
        return prompt if is_several else [prompt]
