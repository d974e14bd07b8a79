"""A preset and a JSON schema on a real model. Prints the model's JSON, after checking it with `jsonschema`.

python examples/demo.py
"""

import json
import sys

import jsonschema

from nobody_sampler import Chat, SamplerConfig

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "Extract the person as JSON: Mara Olsen is 34 years old and works as a baker in Oslo."
SCHEMA = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 40},
        "age": {"type": "integer", "minimum": 0, "maximum": 120},
        "city": {"type": "string", "maxLength": 40},
        "job": {"type": "string", "maxLength": 40},
    },
    "required": ["name", "age", "city", "job"],
    "additionalProperties": False,
}


def main():
    preset = SamplerConfig.load("factual")
    config = preset.to_builder().constrain_with_json_schema(SCHEMA).max_tokens(80).may_shorten().build()
    print(f"Asking {MODEL} (270 MB to download, once):\n{PROMPT}", file=sys.stderr)
    reply = Chat.from_path(MODEL, sampler=config).ask(PROMPT)
    print(reply.completed())
    jsonschema.validate(json.loads(reply.text), SCHEMA)
    print(f"Valid against the schema. The reply ended with {reply.finish_reason!r}.", file=sys.stderr)


if __name__ == "__main__":
    main()
