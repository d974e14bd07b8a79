"""The step reference and the presets' schema, made from the models: `python -m tests.config.generated`."""

import inspect
import json
from pathlib import Path

from nobody_sampler.config import bundled_presets
from nobody_sampler.config.constraints import OPTIONS
from nobody_sampler.config.preset_files import FORMAT_VERSION, KEYS
from nobody_sampler.constraints.tools.families import FAMILIES
from nobody_sampler.files import bundled_files
from nobody_sampler.sampling.options import ChainOptions, LoopLimit
from nobody_sampler.steps import LogitBias
from nobody_sampler.steps.catalogue import SHIFT_STEPS, TERMINALS

DOCS = Path(__file__).parents[2] / "docs"

INTRODUCTION = """\
<!-- Generated from the steps' classes by `python -m tests.config.generated`. Edit those, not this page. -->
# Steps

A sampler is an optional constraint, shift steps in the order written (repeats allowed), and one terminal.
Each step has the same name as a builder method and in a [preset](presets.md), and a class in
`nobody_sampler.steps`. Its first parameter is its main one. For advice, see
[Choosing a sampler](choosing-a-sampler.md).

The rules are llama.cpp's unless a step names another source. They use these terms:

| Term | Meaning |
|---|---|
| `z`, `V` | the logits, and how many there are |
| live, drop | a token is live if its logit is finite. To drop it is to set `-inf`: it counts in nothing |
| `n`, `p`, `H` | how many tokens are live, their softmax as the step receives them, its entropy in nats |
| rank order | by descending logit, the lower id first among equals |
| history, window | the prompt, if the chain was given it, and the tokens since; the last so many of those |
| draw | take a random `u` in [0, 1), and the first token by id whose cumulative probability exceeds it |
| ban | drop a token by id. Leaving no token is a `LogitsError`; under a constraint the ban gives way |

A filter never changes a survivor's logit, and keeps at least the first `min_keep` tokens in rank order
unless its rule says otherwise. Arithmetic never drops a token: it saturates at ±3.4e38. A value outside its
range, a NaN, or a bool or a fraction where an integer belongs is a `ConfigError` when the step is declared.

We differ from llama.cpp where it counts dropped tokens as candidates, makes a NaN of them, or trusts an
order that `logit_bias` has upset. It leaves ties unspecified, and its random numbers are not ours.
"""

PART = {"anyOf": [{"type": "string"}, {"$ref": "#/definitions/constraint"}]}
CONSTRAINT_KEYS = {
    "json_schema": {"type": ["object", "boolean", "string"], "description": "A JSON schema."},
    "regex": {"type": "string", "description": "A pattern in Python's syntax, matched in full."},
    "grammar": {"type": "string", "description": "A Lark or GBNF grammar."},
    "choice": {
        "type": "array",
        "items": {"type": "string"},
        "minItems": 1,
        "description": "The allowed texts.",
    },
    "builtin": {"enum": list(bundled_files("grammars")), "description": "A bundled grammar."},
    "file": {"type": "string", "description": "A .json, .lark or .gbnf file, relative to this one."},
    "concat": {"type": "array", "items": PART, "description": "Texts and constraints, one after another."},
    "any_of": {"type": "array", "items": PART, "minItems": 1, "description": "Any one of these parts."},
    "repeat": PART | {"description": "A part that comes from min to max times."},
    "min": {"type": "integer", "minimum": 0},
    "max": {"type": ["integer", "null"], "minimum": 0},
    "separator": PART,
    "free_text": {
        "type": ["array", "string", "null"],
        "items": {"type": "string", "minLength": 1},
        "description": "Any text without these strings.",
    },
    "named": {"type": "string", "minLength": 1, "description": "The name of the part beside it."},
    "part": PART,
    "token": {
        "type": ["string", "integer"],
        "minimum": 0,
        "description": "One token: its spelling or its id.",
    },
    "structural_tag": {"type": ["object", "string"], "description": "A structural tag of xgrammar."},
    "tool_calls": {
        "type": "array",
        "items": {"type": "object"},
        "description": "The tools that the model may call, as OpenAI or MCP describes them.",
    },
    "format": {"anyOf": [{"enum": list(FAMILIES)}, {"type": "object"}], "description": "The tool format."},
    "parallel": {"type": "boolean"},
    "answer": {"anyOf": [{"$ref": "#/definitions/constraint"}, {"type": "null"}]},
    "after": {"type": ["string", "null"], "description": "The text is free until this marker."},
    "key_order": {"enum": ["required", "schema", "any"]},
    "whitespace": {"enum": ["bounded", "compact", "spaced", "any"]},
    "extra_keys": {"type": ["boolean", "null"]},
    "max_digits": {"type": "integer", "minimum": 1},
    "dialect": {"enum": ["standard", "lenient"]},
    "syntax": {"enum": ["auto", "lark", "gbnf", "xgrammar"]},
    "start": {"type": ["string", "null"], "description": "The rule to start from."},
}
TOOL_CHOICE = {"choice": {"type": ["string", "object"], "description": "auto, required, none, or a tool."}}
BIASES = {
    "type": "object",
    "propertyNames": {"pattern": "^[0-9]+$"},
    "additionalProperties": {"anyOf": [{"type": "number"}, {"const": "-inf"}]},
}


def field_schemas(model):
    fields = model.model_json_schema().get("properties", {})
    return {
        name: {key: value for key, value in field.items() if key != "title"} for name, field in fields.items()
    }


def closed(properties, **keywords):
    return {"type": "object", "properties": properties, "additionalProperties": False, **keywords}


def parameters_schema(kind):
    fields = field_schemas(kind)
    if kind is LogitBias:
        fields["biases"] = {"anyOf": [BIASES, {"type": "array", "items": {"type": "array"}}]}
    main = list(fields.values())[:1]
    mapping = closed(fields | {alias: fields[field] for alias, field in kind.aliases.items()})
    summary = " ".join(inspect.getdoc(kind).split("\n\n")[0].split())
    return {"description": summary, "anyOf": [*main, mapping, {"type": "null"}]}


def by_name(kinds):
    return {
        name: {"$ref": f"#/definitions/{kind.name}"}
        for kind in kinds
        for name in (kind.name, *kind.other_names)
    }


def one_step(kinds):
    complete = [
        kind for kind in kinds if not any(field.is_required() for field in kind.model_fields.values())
    ]
    return [{"enum": list(by_name(complete))}, closed(by_name(kinds), minProperties=1, maxProperties=1)]


def preset_schema():
    constraints = [
        closed(
            {key: CONSTRAINT_KEYS[key] for key in (kind, *options)}
            | (TOOL_CHOICE if kind == "tool_calls" else {}),
            required=[kind, *["part"] * (kind == "named"), *["format"] * (kind == "tool_calls")],
        )
        for kind, options in OPTIONS.items()
    ]
    properties = {
        "version": {"const": FORMAT_VERSION},
        "description": {"type": "string"},
        "extends": {
            "description": "A bundled preset's name, or a path relative to this file.",
            "anyOf": [{"enum": list(bundled_presets())}, {"type": "string"}],
        },
        "adjust": closed(by_name((*SHIFT_STEPS, *TERMINALS)), description="New values for inherited steps."),
        "add": {
            "description": "More steps, each put at its usual place.",
            "type": "array",
            "items": {"anyOf": one_step(SHIFT_STEPS)},
        },
        "steps": {"type": "array", "items": {"anyOf": one_step(SHIFT_STEPS)}},
        "terminal": {"anyOf": one_step(TERMINALS)},
        **field_schemas(ChainOptions),
        "may_shorten": {
            "description": ChainOptions.model_fields["may_shorten"].description,
            "type": ["boolean", "string", "array", "null"],
            "items": {"type": "string"},
        },
        "stop_loops": {
            "description": ChainOptions.model_fields["stop_loops"].description,
            "anyOf": [
                {"type": ["boolean", "null"]},
                field_schemas(LoopLimit)["repeats"],
                closed(field_schemas(LoopLimit)),
            ],
        },
        "constraint": {"anyOf": [{"$ref": "#/definitions/constraint"}, {"type": "null"}]},
    }
    assert tuple(properties) == KEYS
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": f"A nobody-sampler preset, format version {FORMAT_VERSION}",
        **closed(properties),
        "definitions": {kind.name: parameters_schema(kind) for kind in (*SHIFT_STEPS, *TERMINALS)}
        | {"constraint": {"anyOf": constraints}},
    }


def allowed_values(schema):
    if "enum" in schema:
        return ", ".join(f"`{value}`" for value in schema["enum"])
    signs = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}
    bounds = ", ".join(f"{sign} {schema[key]:g}" for key, sign in signs.items() if key in schema)
    return f"{schema['type'].replace('array', 'list')} {bounds}".strip()


def step_section(kind):
    names = ", ".join(f"`{name}`" for name in kind.other_names)
    other_names = names and f"; also called {names}"
    lines = [f"### {kind.name}", "", f"`steps.{kind.__name__}`{other_names}", "", inspect.getdoc(kind)]
    if kind.model_fields:
        lines += ["", "| Parameter | Default | Values | Meaning | Also written |", "|---|---|---|---|---|"]
    for name, schema in field_schemas(kind).items():
        default = f"`{json.dumps(schema['default'])}`" if "default" in schema else "required"
        aliases = ", ".join(f"`{alias}`" for alias, field in kind.aliases.items() if field == name)
        lines.append(
            f"| `{name}` | {default} | {allowed_values(schema)} | {schema['description']} | {aliases} |"
        )
    return "\n".join(lines)


def step_reference():
    parts = [INTRODUCTION.rstrip()]
    for heading, kinds in (("Shift steps", SHIFT_STEPS), ("Terminals", TERMINALS)):
        contents = " · ".join(f"[{kind.name}](#{kind.name})" for kind in kinds)
        parts += [f"## {heading}", contents, *map(step_section, kinds)]
    return "\n\n".join(parts) + "\n"


def pages():
    return {"steps.md": step_reference(), "preset.schema.json": json.dumps(preset_schema(), indent=1) + "\n"}


if __name__ == "__main__":
    for name, text in pages().items():
        (DOCS / name).write_text(text, encoding="utf-8")
