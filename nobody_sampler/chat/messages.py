"""What a chat adds to its messages for one prompt: the schema that the answer must follow."""

from __future__ import annotations

import json
from typing import Any

from nobody_sampler.constraints import Constraint, JsonSchema
from nobody_sampler.errors import ConfigError
from nobody_sampler.runtimes.messages import Message as Message
from nobody_sampler.runtimes.messages import content_text, plain_data

_LONGEST_SHOWN_PATTERN = 100


def with_schema(messages: list[Message], constraint: Constraint | None) -> list[Message]:
    """The messages, with the schema in front of the user's last one. Behind it, a small model copies it."""
    if not isinstance(constraint, JsonSchema):
        remedy = "Use constrain_with_json_schema. Describe any other constraint in the prompt."
        raise ConfigError("The sampler has no JSON schema to show.", place="show_schema", remedy=remedy)
    schema = json.dumps(json.loads(constraint.text, object_hook=_without_long_pattern), ensure_ascii=False)
    request = plain_data(f"Answer in JSON that follows this schema:\n{schema}", "show_schema")
    for index, message in reversed(list(enumerate(messages))):
        if message["role"] == "user":
            content = request + "\n\n" + content_text(message["content"], "content")
            return [*messages[:index], message | {"content": content}, *messages[index + 1 :]]
    return [*messages, {"role": "user", "content": request}]


def _without_long_pattern(schema: dict[str, Any]) -> dict[str, Any]:
    """Such a pattern, as for a Python `datetime`, costs hundreds of tokens and tells a model nothing."""
    if isinstance(schema.get("pattern"), str) and len(schema["pattern"]) > _LONGEST_SHOWN_PATTERN:
        del schema["pattern"]
    return schema
