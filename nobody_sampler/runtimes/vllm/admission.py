"""Read a request's preset as a stranger's text, and fit it to the request's own settings.

vLLM tells a client only which token ended its text. So a plain text is always ended with the model's main
end token, for which `stop_reason` is null, and a changed one with the *mark*: a token that no text needs,
such as the byte 0xFF, which is added to the request's stop ids and thus comes back as `stop_reason`.
"""

from __future__ import annotations

import secrets
import traceback
from functools import lru_cache
from typing import Any, NamedTuple

from nobody_sampler.checks import shown
from nobody_sampler.config import SamplerConfig
from nobody_sampler.constraints import ToolCalls, named_special_tokens
from nobody_sampler.errors import ConfigError, LimitError, SamplerError
from nobody_sampler.limits import Limits
from nobody_sampler.runtimes.following import check_end_token
from nobody_sampler.steps import NoRepeatNgram
from nobody_sampler.vocabulary import Vocabulary

PRESET_KEY, TICKET_KEY = "nobody_sampler", "nobody_sampler_ticket"
# Every other request waits while one is read, so these are tighter than the defaults.
SERVING_LIMITS = Limits(max_source_bytes=2**20, max_values=50_000, max_compile_steps=500_000)

_MOST_STEPS = 32
_LONGEST_NGRAM = 256  # its memory is this length times that of the prompt
_NO_SEED = -(2**62)  # vLLM tells the choices of one request apart only by counting up from its seed
_NEVER_IN_UTF8 = (*range(0xFF, 0xF4, -1), 0xC1, 0xC0)
_WITHOUT_STOP_REASON = tuple(
    f"vllm.entrypoints.{package}." for package in ("openai.responses", "anthropic", "speech_to_text")
)
_AGAINST_A_CONSTRAINT = {
    "stop": "Let the constraint say where the text ends.",
    "min_tokens": "Use the step min_tokens in the preset.",
    "bad_words": "Use the step bad_words in the preset.",
    "allowed_token_ids": "Say in the constraint what is allowed.",
    "structured_outputs": "Give one constraint. It also comes from response_format and from tool_choice.",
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
    """What the front end knows of the model and of one prompt."""

    vocabulary: Vocabulary
    context_left: int
    default_penalty: float | None = None


def is_ours(params: Any) -> bool:
    return PRESET_KEY in (params.extra_args or {})


def preset_of(params: Any, limits: Limits) -> SamplerConfig:
    given = params.extra_args[PRESET_KEY]
    if not isinstance(given, str):
        remedy = "Give a bundled preset's name, or a preset as a string of JSON."
        raise ConfigError(f"{shown(given)} is not a preset.", place=PRESET_KEY, remedy=remedy)
    return _read(given, limits)


@lru_cache(maxsize=32)
def _read(text: str, limits: Limits) -> SamplerConfig:
    if text.lstrip().startswith("{"):
        config = SamplerConfig.from_json(text, limits=limits)
    else:
        config = SamplerConfig.from_dict({"extends": text}, limits=limits)
    if len(config.steps) > _MOST_STEPS:
        raise LimitError(f"A server runs at most {_MOST_STEPS} steps.", place="steps", remedy="Use fewer.")
    if any(isinstance(step, NoRepeatNgram) and step.size > _LONGEST_NGRAM for step in config.steps):
        cause = f"A server bans n-grams of at most {_LONGEST_NGRAM} tokens."
        raise LimitError(cause, place=NoRepeatNgram.name, remedy="Use a smaller size.")
    return config


def mark_of(config: SamplerConfig, vocabulary: Vocabulary) -> int:
    """The token that ends a changed text."""
    for byte in _NEVER_IN_UTF8:
        if (token := vocabulary.id_of(bytes([byte]))) is not None:
            return token
    named = () if config.constraint is None else named_special_tokens(config.constraint, vocabulary)
    # Not token 0, which a client's `if stop_reason:` would take for a plain ending.
    if spare := vocabulary.special_ids.difference(vocabulary.eos_ids, named, [0]):
        return min(spare)
    raise ConfigError(
        "The model has no spare token by which to tell a changed answer from a plain one.",
        place="tokenizer",
        remedy="Add a special token to it.",
    )


def fitted(config: SamplerConfig, params: Any, vocabulary: Vocabulary, context_left: int) -> SamplerConfig:
    """The config with all its stop ids and, under a constraint, the budget that vLLM leaves."""
    known = {*vocabulary.eos_ids, *config.stop_token_ids, mark_of(config, vocabulary)}
    spellings = config.constraint.format.end_tokens if isinstance(config.constraint, ToolCalls) else ()
    turn_ends = {token for each in spellings if (token := vocabulary.id_of(each.encode())) is not None}
    stops = sorted(set(params.stop_token_ids or ()) - known - turn_ends)
    if more := [*stops, *sorted(turn_ends - known)]:
        config = config.replace(stop_token_ids=(*config.stop_token_ids, *more))
    if config.constraint is None:
        return config
    if texts := [token for token in stops if token < len(vocabulary) and vocabulary.texts[token]]:
        raise ConfigError(
            f"Token {texts[0]} is text, and stopping at it would break the constraint.",
            place="stop_token_ids",
            remedy=_AGAINST_A_CONSTRAINT["stop"],
        )
    room = min(params.max_tokens or context_left, context_left) - 1  # the end token counts
    if room < 1:
        remedy = "Raise max_tokens, or shorten the prompt."
        raise ConfigError("There is room only for the end token.", place="max_tokens", remedy=remedy)
    return config.replace(max_tokens=min(room, config.max_tokens or room))


def admit(params: Any, limits: Limits, served: Served | None) -> None:
    """Refuse a request, or else add to its `params` what the worker and the detokenizer need.

    `LLM` passes the caller's own object, once for each prompt. So nothing that is written here, the ticket
    aside, depends on the prompt, and writing it twice changes nothing.
    """
    _check_endpoint()
    config = preset_of(params, limits)
    _check_settings(config, params)
    if served is not None:
        _check_fit(config, params, served)
        _prepare_output(config, params, served)
    if params.seed is None and params.n > 1:
        params.seed = _NO_SEED
    seed = config.seed if params.seed in (None, _NO_SEED) else params.seed % 2**64
    ticket = Ticket(secrets.randbits(63), secrets.randbits(64) if seed is None else seed, params.seed or 0)
    params.extra_args = {**params.extra_args, TICKET_KEY: list(ticket)}


def _check_endpoint() -> None:
    """Nothing in a request's `params` says where it came in, but the endpoint is on the stack."""
    for frame, _ in traceback.walk_stack(None):
        if frame.f_globals.get("__name__", "").startswith(_WITHOUT_STOP_REASON):
            raise ConfigError(
                "This endpoint has no field that would tell a changed answer from a plain one.",
                place=PRESET_KEY,
                remedy="Use /v1/chat/completions or /v1/completions.",
            )


def _check_settings(config: SamplerConfig, params: Any) -> None:
    if params.ignore_eos:
        remedy = "Leave it out. A preset with no constraint can have the step ignore_eos."
        raise ConfigError("A preset ends its text at the end token.", place="ignore_eos", remedy=remedy)
    for name, remedy in _AGAINST_A_CONSTRAINT.items() if config.constraint is not None else ():
        value = getattr(params, name, None)
        if value or (name == "thinking_token_budget" and value == 0):
            cause = f"The request's {name} could break the preset's constraint."
            raise ConfigError(cause, place=name, remedy=remedy)


def _check_fit(config: SamplerConfig, params: Any, served: Served) -> None:
    check_end_token(served.vocabulary)
    bounded = fitted(config, params, served.vocabulary, served.context_left)
    try:
        bounded.compile(served.vocabulary)
    except SamplerError as error:
        if bounded.max_tokens == config.max_tokens or "max_tokens" not in error.place:
            raise
        note = "The request's max_tokens and the model's context bound it, and the end token takes one."
        raise type(error)(error.cause, place=error.place, remedy=f"{error.remedy} {note}") from None


def _prepare_output(config: SamplerConfig, params: Any, served: Served) -> None:
    if (mark := mark_of(config, served.vocabulary)) not in params.stop_token_ids:
        params.stop_token_ids = [*params.stop_token_ids, mark]
        if hasattr(params, "_stop_token_ids_set"):  # what the scheduler reads, from vLLM 0.35
            params._stop_token_ids_set = frozenset(params.stop_token_ids)
    if params.repetition_penalty == served.default_penalty:  # the checkpoint's, not the client's
        params.repetition_penalty = 1.0
    if config.constraint is None:
        params.stop = list(dict.fromkeys([*params.stop, *config.stop_strings]))
        if config.max_tokens is not None:
            params.max_tokens = min(params.max_tokens or config.max_tokens, config.max_tokens)
            params.min_tokens = min(params.min_tokens, params.max_tokens)
    else:
        params.spaces_between_special_tokens = False
        if named_special_tokens(config.constraint, served.vocabulary):
            params.skip_special_tokens = False
