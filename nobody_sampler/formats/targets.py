"""What every export checks: whatever the target cannot express is an error, or for a safeguard a note."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from nobody_sampler.config import SamplerConfig
from nobody_sampler.constraints import Constraint
from nobody_sampler.constraints.json_schema.reading.document import subschemas
from nobody_sampler.errors import ConfigError
from nobody_sampler.formats.values import Note
from nobody_sampler.sampling.options import ChainOptions
from nobody_sampler.steps import Dry, Penalties, Step

_COMBINING = {"allOf", "not", "if", "contains", "dependencies", "dependentSchemas", "patternProperties"}
_COMBINING |= {"unevaluatedProperties", "unevaluatedItems"}
_BRANCHING = {"anyOf", "oneOf", "$ref"}
_SAFEGUARDS = {
    "stop_loops": "a text that repeats itself will run on",
    "max_reasoning_tokens": "reasoning may take any number of tokens",
    **dict.fromkeys(("may_shorten", "reserve_tokens"), "an answer that does not fit will be cut off"),
}
_GBNF_ESCAPES = {code: f"\\x{code:02X}" for code in range(32)} | {ord('"'): '\\"', ord("\\"): "\\\\"}


def cannot_express(
    what: str, target: str, place: str, remedy: str = "Take it out of the config."
) -> ConfigError:
    return ConfigError(f"The format {target} cannot express {what}.", place=place, remedy=remedy)


def check_options(config: SamplerConfig, target: str, note: Note, *known: str) -> None:
    """Refuse the options that the target lacks, and note those that only step in when a text goes wrong."""
    for name, field in ChainOptions.model_fields.items():
        if name in known or getattr(config, name) == field.default:
            continue
        if name not in _SAFEGUARDS:
            raise cannot_express(name, target, name)
        note(f"{name} is not carried: in {target}, {_SAFEGUARDS[name]}.")


def for_reply_only(config: SamplerConfig, target: str, note: Note) -> SamplerConfig:
    """`config` with `include_prompt` at its default, for a target that never counts the prompt.

    A step that does count it is noted and not refused: in a chain that is given no prompt it is the same.
    """
    steps = list(config.steps)
    for index, step in enumerate(steps):
        if isinstance(step, Penalties | Dry):
            if step.include_prompt and not step.is_off:
                note(
                    f"At steps[{index}], {step.name} counts the prompt, and in {target} it will count only "
                    "the reply. Set include_prompt to false to have the same here."
                )
            steps[index] = step.model_copy(update={"include_prompt": True})
    return config.replace(steps=steps)


def seed_below(seed: int, bound: int, target: str) -> int:
    if seed >= bound:
        raise cannot_express(f"the seed {seed}", target, "seed", f"Use a seed below {bound}.")
    return seed


def parameters(step: Step, known: Collection[str] | None, target: str, place: str) -> dict[str, Any]:
    """The step's values for the parameters that the target knows. Its others must be at their defaults."""
    if known is None:
        raise cannot_express(f"the step {step.name}", target, place)
    for name, field in type(step).model_fields.items():
        if name not in known and getattr(step, name) != field.default:
            raise cannot_express(
                f"{step.name} with {name}={getattr(step, name)!r}", target, f"{place}.{name}"
            )
    values = {name: getattr(step, name) for name in known}
    if not all(isinstance(breaker, str) for breaker in values.get("seq_breakers", ())):
        raise cannot_express(
            "token ids as breakers", target, f"{place}.seq_breakers", "Give them as strings."
        )
    return {name: list(value) if isinstance(value, tuple) else value for name, value in values.items()}


def plain_source(constraint: Constraint, target: str) -> tuple[str, Any]:
    """The constraint's kind and source, which must say everything about it. A choice becomes GBNF."""
    if constraint.kind not in ("json_schema", "regex", "grammar", "choice"):
        raise cannot_express(
            f"the constraint {constraint.kind}", target, "constraint", "Write it as a grammar."
        )
    options = constraint.to_dict()
    kind, source = constraint.kind, options.pop(constraint.kind)
    if options.pop("extra_keys", None) is False:  # as for a Python type
        _close(source, target)  # a copy of the schema
    if getattr(constraint, "syntax", "") == "xgrammar":
        raise cannot_express("a grammar in xgrammar's syntax", target, "constraint", "Write it as GBNF.")
    if options.get("key_order") == "schema":  # which is how the targets write keys
        del options["key_order"]
    for name in options.keys() - {"syntax"}:
        raise cannot_express(f"a constraint's {name}", target, f"constraint.{name}")
    if kind == "choice":
        return "grammar", "root ::= " + " | ".join(f'"{text.translate(_GBNF_ESCAPES)}"' for text in source)
    return kind, source


def _close(root: Any, target: str) -> None:
    """Say `extra_keys=False` in the schema. That works only if no two subschemas describe one object."""
    for schema in (pending := [root] * isinstance(root, dict)):
        if schema.keys() & _COMBINING or ("properties" in schema and schema.keys() & _BRANCHING):
            what, remedy = (
                "extra_keys for a schema that combines others",
                "Write additionalProperties: false instead.",
            )
            raise cannot_express(what, target, "constraint.extra_keys", remedy)
        if "properties" in schema:
            schema.setdefault("additionalProperties", False)
        pending += subschemas(schema)
