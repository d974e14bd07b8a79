"""Refuse a request, or fit its preset to the request's own settings. This runs in vLLM's front end.

The worker can tell the front end only which token ended a text. So a plain text is always ended with the
model's main end token, and any other with a *mark*: a token that no text needs, such as the byte 0xFF, which
is added to the request's stop ids and thus comes back as `stop_reason`. Each cause has its own mark.
"""

from __future__ import annotations

import json
import secrets
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from nobody_sampler.config import SamplerConfig
from nobody_sampler.constraints import ToolCalls, named_special_tokens, structural_tag
from nobody_sampler.errors import ConfigError
from nobody_sampler.limits import Limits
from nobody_sampler.runtimes.requests import PRESET_KEY, read_preset, read_request
from nobody_sampler.runtimes.requests import SERVING_LIMITS as SERVING_LIMITS
from nobody_sampler.runtimes.room import token_limit, within
from nobody_sampler.vocabulary import Vocabulary

TICKET_KEY = "nobody_sampler_ticket"
SCHEMA_OPTIONS = ("disable_any_whitespace", "disable_additional_properties")

_PLAIN_KEY = "nobody_sampler_plain"  # the request came without a preset
_CUTS = ("temperature", "top_k", "top_p", "min_p")
_PENALTIES_OFF = {"repetition_penalty": 1.0, "presence_penalty": 0.0, "frequency_penalty": 0.0}
_NO_SEED = -(2**62)  # vLLM tells the choices of one request apart only by counting up from its seed
_NEVER_IN_UTF8 = (*range(0xFF, 0xF4, -1), 0xC1, 0xC0)
_AGAINST_A_CONSTRAINT = {
    "stop": "Let the constraint say where the text ends.",
    "min_tokens": "Use the step min_tokens in the preset.",
    "bad_words": "Use the step bad_words in the preset.",
    "allowed_token_ids": "Say in the constraint what is allowed.",
    "structured_outputs": "Give one constraint. It also comes from response_format and from tools.",
    "thinking_token_budget": "Use max_reasoning_tokens in the preset.",
    "repetition_detection": "Use stop_loops in the preset.",
    "include_stop_str_in_output": "Leave it out.",
    "trace_decode_token_ids": "Leave it out.",
}


class Ticket(NamedTuple):
    """What the front end adds to a request for the worker.

    Attributes:
        number: by which a request is known again when it comes back from preemption.
        seed: the request's, or else the preset's, or else a fresh one.
        first_choice: the request's `seed` in its first choice. Each later one has the next.
    """

    number: int
    seed: int
    first_choice: int


class Served(NamedTuple):
    """What the front end knows of the model and of one prompt. `defaults` are the checkpoint's settings."""

    vocabulary: Vocabulary
    context_left: int
    defaults: Mapping[str, Any] = MappingProxyType({})


class Marks(NamedTuple):
    """The token that ends a text for each cause. With few spare tokens, the last ones are the same.

    Attributes:
        allowed: only what the preset allows was changed.
        cut_off: it reached the preset's `max_tokens`.
        overruled: `parsed()` would refuse a value that the model did not mean.
        failed: the worker gave up on it, so it may not be valid.
        altered: a value was changed without leave.
    """

    allowed: int
    cut_off: int
    overruled: int
    failed: int
    altered: int

    def causes(self) -> dict[int, str | None]:
        """The `stop_reason` for each mark whose text a client must not take for whole."""
        named = {self.overruled: "overruled", self.failed: "failed", self.altered: "altered"}
        return {self.cut_off: None, **named}


def is_ours(params: Any) -> bool:
    return PRESET_KEY in (params.extra_args or {})


def preset_of(params: Any, limits: Limits) -> SamplerConfig:
    return read_preset(params.extra_args[PRESET_KEY], limits)


def spare_specials(config: SamplerConfig, vocabulary: Vocabulary) -> list[int]:
    """The special tokens that no text needs, the last first, as those are the least used."""
    named = () if config.constraint is None else named_special_tokens(config.constraint, vocabulary)
    # Not token 0, which a client's `if stop_reason:` would take for a plain ending.
    used = (*vocabulary.eos_ids, *config.stop_token_ids, *_turn_ends(config, vocabulary), *named, 0)
    return sorted(vocabulary.special_ids.difference(used), reverse=True)


def marks_of(config: SamplerConfig, vocabulary: Vocabulary) -> Marks:
    spare = [token for byte in _NEVER_IN_UTF8 if (token := vocabulary.id_of(bytes([byte]))) is not None]
    spare += spare_specials(config, vocabulary)
    if not spare:
        raise ConfigError(
            "The model has no spare token by which to tell a changed answer from a plain one.",
            place="tokenizer",
            remedy="Add a special token to it.",
        )
    return Marks(*(spare[min(at, len(spare) - 1)] for at in range(len(Marks._fields))))


def _turn_ends(config: SamplerConfig, vocabulary: Vocabulary) -> set[int]:
    spellings = config.constraint.format.end_tokens if isinstance(config.constraint, ToolCalls) else ()
    return {token for each in spellings if (token := vocabulary.id_of(each.encode())) is not None}


def adopt(params: Any, limits: Limits, options: Mapping[str, bool], after: str | None) -> None:
    """Move the request's constraint into its preset, or into a new one that has its temperature and cuts.

    Args:
        options: the server's `SCHEMA_OPTIONS`.
        after: the marker at which the model's reasoning ends, and the constraint begins.
    """
    if is_ours(params):
        _drop_derived_tag(preset_of(params, limits), params, limits)
    if params.structured_outputs is None:
        return
    given = {name: value for name, value in vars(params.structured_outputs).items() if name[0] != "_"}
    body = {"structured_outputs": given | {name: True for name in options if options[name]}}
    body |= {"vllm_xargs": params.extra_args} if is_ours(params) else {n: getattr(params, n) for n in _CUTS}
    preset = read_request(body, limits=limits).config.to_dict()
    if after is not None:
        preset["constraint"]["after"] = after
    added = {PRESET_KEY: json.dumps(preset), _PLAIN_KEY: not is_ours(params)}
    params.structured_outputs, params.extra_args = None, (params.extra_args or {}) | added


def _drop_derived_tag(config: SamplerConfig, params: Any, limits: Limits) -> None:
    """vLLM makes a tag of a request's tools. A preset's `ToolCalls` stands in, unless it asks for less."""
    tag = getattr(getattr(params, "structured_outputs", None), "structural_tag", None)
    if isinstance(calls := config.constraint, ToolCalls) and tag is not None:
        is_call_demanded = calls.choice not in ("auto", "none")
        if is_call_demanded or structural_tag(tag, limits=limits).matches("Any text"):
            params.structured_outputs = None


def fitted(config: SamplerConfig, params: Any, vocabulary: Vocabulary, context_left: int) -> SamplerConfig:
    """The config with all its stop ids, and the room that vLLM leaves."""
    known = {*vocabulary.eos_ids, *config.stop_token_ids, *marks_of(config, vocabulary)}
    turn_ends = _turn_ends(config, vocabulary)
    stops = sorted(set(params.stop_token_ids or ()) - known - turn_ends)
    if more := [*stops, *sorted(turn_ends - known)]:
        config = config.replace(stop_token_ids=(*config.stop_token_ids, *more))
    texts = [token for token in stops if token < len(vocabulary) and vocabulary.texts[token]]
    if texts and config.constraint is not None:
        raise ConfigError(
            f"Token {texts[0]} is text, and stopping at it would break the constraint.",
            place="stop_token_ids",
            remedy=_AGAINST_A_CONSTRAINT["stop"],
        )
    return within(config, vocabulary, min(params.max_tokens or context_left, context_left))


def admit(params: Any, limits: Limits, served: Served) -> None:
    """Refuse a request, or else add to its `params` what the worker and the detokenizer need.

    `LLM` passes the caller's own object, once for each prompt. So nothing that is written here, the ticket
    aside, depends on the prompt, and writing it twice changes nothing.
    """
    config = preset_of(params, limits)
    _drop_derived_tag(config, params, limits)
    _check_settings(config, params)
    fitted(config, params, served.vocabulary, served.context_left).compile(served.vocabulary)
    _prepare_output(config, params, served)
    if params.seed is None and params.n > 1:
        params.seed = _NO_SEED
    seed = config.seed if params.seed in (None, _NO_SEED) else params.seed % 2**64
    ticket = Ticket(secrets.randbits(63), secrets.randbits(64) if seed is None else seed, params.seed or 0)
    params.extra_args = {**params.extra_args, TICKET_KEY: list(ticket)}


def _check_settings(config: SamplerConfig, params: Any) -> None:
    if params.ignore_eos:
        remedy = "Leave it out. A preset with no constraint can have the step ignore_eos."
        raise ConfigError("A preset ends its text at the end token.", place="ignore_eos", remedy=remedy)
    for name, remedy in _AGAINST_A_CONSTRAINT.items() if config.constraint is not None else ():
        value = getattr(params, name, None)
        if value or (name == "thinking_token_budget" and value == 0):
            cause = f"The request's {name} could break its constraint."
            raise ConfigError(cause, place=name, remedy=remedy)


def _prepare_output(config: SamplerConfig, params: Any, served: Served) -> None:
    ends = (*marks_of(config, served.vocabulary), *served.vocabulary.eos_ids[1:])  # vLLM adds those later
    params.stop_token_ids = list(dict.fromkeys([*params.stop_token_ids, *ends]))
    for name, off in () if params.extra_args.get(_PLAIN_KEY) else _PENALTIES_OFF.items():
        if getattr(params, name) == served.defaults.get(name):  # the checkpoint's, not the client's
            setattr(params, name, off)
    if (limit := token_limit(config)) is not None:
        params.max_tokens = min(params.max_tokens or limit, limit)
        params.min_tokens = min(params.min_tokens, params.max_tokens)
    params.stop = list(dict.fromkeys([*params.stop, *config.stop_strings]))
    if config.constraint is not None:
        params.spaces_between_special_tokens = False
        if named_special_tokens(config.constraint, served.vocabulary):
            params.skip_special_tokens = False
    try:
        params.__post_init__()  # the engine checks them again, where an error would hang it for every user
    except Exception as error:
        remedy = (
            "The preset's stops count too. Use fewer, or raise vLLM's limit, such as VLLM_MAX_STOP_STRINGS."
        )
        raise ConfigError(str(error), place="stop", remedy=remedy) from None
