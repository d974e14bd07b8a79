"""What each program calls its settings, what it assumes when one is missing, and its order of steps.

Read from transformers 5.27, llama.cpp f5e6915c2, openai 3.76, vLLM 0.33, Ollama fb30760, koboldcpp,
text-generation-webui 1dcde41 and SillyTavern's bundled presets. The keys of constraints are in `constraints`.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

from nobody_sampler.config.stages import LLAMA_NAMES, LLAMA_ORDER
from nobody_sampler.formats import values
from nobody_sampler.formats.values import Converter


@dataclass(frozen=True, kw_only=True)
class Program:
    """One program's table.

    Attributes:
        keys: its key, and the field of `Settings` that it sets, with a converter if it needs one.
        text_bans: keys that ban text, each with the converter that lists its phrases.
        defaults: by its keys, what it uses for a missing one where that is not "off".
        order: the stages in the order that it runs them, unless a setting gives another.
        order_setting: whether its own list of names `"selects"` the steps that run, or only `"sorts"` them.
        unsupported: keys that are not carried, each with the values at which it is off.
        reasons: why not, where the reason is not that we have no step for it.
        refused: keys without which the output would be of another kind, each with the reason.
        ignored: keys that are not about sampling.
        remark: a note for every import.
    """

    name: str
    keys: dict[str, str | tuple[str, Converter]]
    order: tuple[str, ...]
    text_bans: dict[str, Converter] = field(default_factory=dict)
    defaults: dict[str, Any] = field(default_factory=dict)
    order_setting: Literal["selects", "sorts"] = "selects"
    unsupported: dict[str, tuple[Any, ...]] = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)
    refused: dict[str, str] = field(default_factory=dict)
    ignored: tuple[str, ...] = ()
    remark: str = ""

    def setting(self, key: str) -> str:
        entry = self.keys[key]
        return entry if isinstance(entry, str) else entry[0]


def _words(text: str) -> tuple[str, ...]:
    return tuple(text.split())


def _same(text: str) -> dict[str, str]:
    """Keys that have our own name."""
    return {name: name for name in text.split()}


# Other names of a stage in a program's list, in lower case and without `_` or `-`.
STAGE_ALIASES = {
    **LLAMA_NAMES,
    "tfsz": "tfs",
    "repetitionpenalty": "penalties",
    "presencepenalty": "penalties",
    "frequencypenalty": "penalties",
    "quadraticsampling": "smoothing",
    "mirostat": "mirostat_v2",
}

_REQUEST = _words("model messages prompt stream stream_options user echo suffix")

# What any request may ask of its reply, beside the text, and why a config does not say it.
_LOGPROBS = "a config only picks tokens. Chat.ask(..., logprobs=k) reports their probabilities"
ASKED_OF_THE_REPLY: dict[str, tuple[tuple[Any, ...], str]] = {
    **dict.fromkeys(("logprobs", "prompt_logprobs", "logprob_token_ids"), ((), _LOGPROBS)),
    **dict.fromkeys(("top_logprobs", "n_probs"), ((0,), _LOGPROBS)),
    **dict.fromkeys(("n", "n_cmpl", "best_of", "num_return_sequences"), ((1,), "a chain writes one text")),
}
_NO_TAIL_FREE = "{} no longer runs it. To have it all the same, add the step tail_free"
_NEEDS_THE_MARKER = "max_reasoning_tokens does that, but has to be told where the reasoning ends"
_COUNTS_THE_PROMPT = {
    "min_length": "it counts the prompt too. The step min_tokens counts the reply",
    "max_length": "it counts the prompt too. max_tokens counts the reply",
}

TRANSFORMERS = Program(
    name="transformers",
    keys={
        **_same("do_sample temperature top_k top_p min_p typical_p top_h epsilon_cutoff eta_cutoff"),
        **_same("num_beams penalty_alpha"),
        "repetition_penalty": "repeat_penalty",
        "no_repeat_ngram_size": "no_repeat_ngram",
        "sequence_bias": ("logit_bias", values.sequence_biases),
        "bad_words_ids": "bad_words",
        "suppress_tokens": ("suppressed", values.one_token_each),
        "min_new_tokens": "min_tokens",
        "max_new_tokens": "max_tokens",
        "stop_strings": ("stop", values.strings),
    },
    defaults={"do_sample": False, "top_k": 50},
    order=_words(
        "logit_bias penalties no_repeat_ngram bad_words min_tokens suppressed "
        "temperature top_h top_k top_p min_p typ_p epsilon_cutoff eta_cutoff"
    ),
    unsupported={
        **dict.fromkeys(_words("encoder_repetition_penalty guidance_scale"), (1,)),
        **dict.fromkeys(_words("min_length encoder_no_repeat_ngram_size"), (0,)),
        **dict.fromkeys(
            _words("max_length max_time forced_bos_token_id forced_eos_token_id dola_layers"), ()
        ),
        **dict.fromkeys(_words("begin_suppress_tokens exponential_decay_length_penalty"), ()),
        "watermarking_config": (),
    },
    reasons=_COUNTS_THE_PROMPT,
    refused=dict.fromkeys(
        ("force_words_ids", "constraints"), "Constrained beam search is not a chain of steps."
    ),
    ignored=_words(
        "_from_model_config _commit_hash transformers_version bos_token_id eos_token_id pad_token_id "
        "decoder_start_token_id use_cache cache_implementation cache_config compile_config output_scores "
        "output_logits output_attentions output_hidden_states return_dict_in_generate renormalize_logits "
        "length_penalty early_stopping num_beam_groups diversity_penalty"
    ),
)

_LLAMA_CUTS = {"top_k": 40, "top_p": 0.95, "min_p": 0.05}

LLAMA_CPP = Program(
    name="llama.cpp",
    keys={
        **_same(
            "temperature dynatemp_range dynatemp_exponent top_k top_p min_p typical_p top_n_sigma min_keep"
        ),
        **_same("xtc_probability xtc_threshold repeat_penalty frequency_penalty presence_penalty"),
        **_same("dry_multiplier dry_allowed_length mirostat mirostat_tau mirostat_eta"),
        **_same("adaptive_target adaptive_decay ignore_eos"),
        "repeat_last_n": ("penalty_window", values.negative_is_off),
        "dry_base": ("dry_base", values.dry_base),
        "dry_penalty_last_n": "dry_window",
        "dry_sequence_breakers": "dry_breakers",
        "logit_bias": ("logit_bias", values.llama_biases),
        "samplers": ("order", values.names_or_letters),
        "seed": ("seed", values.seed),
        **dict.fromkeys(("n_predict", "max_completion_tokens", "max_tokens"), "max_tokens"),
        "stop": ("stop", values.strings),
    },
    text_bans={"logit_bias": values.llama_phrases},
    defaults={**_LLAMA_CUTS, "temperature": 0.8, "repeat_last_n": 64, "dry_penalty_last_n": 64},
    order=LLAMA_ORDER,
    unsupported={
        "tfs_z": (1,),
        **dict.fromkeys(("t_max_predict_ms", "n_indent"), (0, -1)),
        "reasoning_budget_tokens": (-1,),
    },
    reasons={"tfs_z": _NO_TAIL_FREE.format("llama.cpp"), "reasoning_budget_tokens": _NEEDS_THE_MARKER},
    refused={"grammar_lazy": "A lazy grammar may never start, whereas a constraint always holds."},
    ignored=_REQUEST
    + _words(
        "cache_prompt n_keep n_discard n_cache_reuse id_slot return_tokens return_progress lora "
        "timings_per_token post_sampling_probs response_fields backend_sampling reasoning_format "
        "chat_template_kwargs preserved_tokens verbose grammar_triggers grammar_type parallel_tool_calls"
    ),
)

GGUF_PREFIX = "general.sampling."
GGUF = Program(
    name="gguf",
    keys={
        **_same("top_k mirostat"),
        **{
            key: (key, values.float32)
            for key in _words("top_p min_p xtc_probability xtc_threshold mirostat_tau mirostat_eta")
        },
        "temp": ("temperature", values.float32),
        "penalty_repeat": ("repeat_penalty", values.float32),
        "penalty_last_n": ("penalty_window", values.negative_is_off),
        "sequence": ("order", values.names),
    },
    defaults={**_LLAMA_CUTS, "temp": 0.8, "penalty_last_n": 64},
    order=LLAMA_ORDER,
)

OPENAI = Program(
    name="openai",
    keys={
        **_same("temperature top_p frequency_penalty presence_penalty"),
        "logit_bias": ("logit_bias", values.openai_biases),
        "seed": ("seed", values.seed),
        **dict.fromkeys(("max_completion_tokens", "max_tokens", "max_output_tokens"), "max_tokens"),
        "stop": ("stop", values.strings),
        # What compatible servers add
        **_same("top_k min_p min_tokens ignore_eos stop_token_ids"),
        "repetition_penalty": "repeat_penalty",
    },
    order=_words("ignore_eos logit_bias min_tokens penalties temperature min_p top_k top_p"),
    text_bans={"bad_words": values.strings},
    unsupported={"thinking_token_budget": (-1,)},
    reasons={"thinking_token_budget": _NEEDS_THE_MARKER},
    refused={
        "use_beam_search": "Beam search compares whole sequences, so it is not a chain of steps.",
        "allowed_token_ids": "No step or constraint allows only a list of token ids.",
    },
    ignored=_REQUEST
    + _words(
        "input instructions store metadata service_tier reasoning_effort parallel_tool_calls modalities "
        "chat_template_kwargs"
    ),
    remark="OpenAI does not state its order of steps, so vLLM's is used: temperature before the cuts.",
)

OLLAMA = Program(
    name="ollama",
    keys={
        **_same("temperature top_k top_p min_p typical_p repeat_penalty frequency_penalty presence_penalty"),
        "repeat_last_n": "penalty_window",
        "seed": ("seed", values.seed),
        "num_predict": "max_tokens",
        "stop": ("stop", values.strings),
    },
    defaults={"temperature": 0.8, "top_k": 40, "top_p": 0.9, "repeat_last_n": 64},
    order=LLAMA_ORDER,
    unsupported={"tfs_z": (1,), "mirostat": (0,), "mirostat_tau": (5,), "mirostat_eta": (0.1,)},
    reasons={
        "tfs_z": _NO_TAIL_FREE.format("Ollama"),
        "mirostat": "Ollama no longer runs it. To have it all the same, end in mirostat_v1 or mirostat_v2",
        **dict.fromkeys(("mirostat_tau", "mirostat_eta"), "Ollama no longer runs mirostat"),
    },
    ignored=_REQUEST
    + _words(
        "system template context raw keep_alive images think num_ctx num_keep num_batch num_gpu main_gpu "
        "num_thread use_mmap use_mlock numa low_vram"
    ),
    remark="Ollama also takes values from the base model's own parameters, which are not in this file.",
)

_WEBUI_KEYS: dict[str, str | tuple[str, Converter]] = {
    **_same("do_sample top_k top_p min_p typical_p top_a tfs xtc_probability xtc_threshold temperature_last"),
    **_same("smoothing_factor smoothing_curve dynatemp_exponent dry_multiplier dry_base dry_allowed_length"),
    **_same("mirostat_tau mirostat_eta adaptive_decay penalty_alpha num_beams"),
    "epsilon_cutoff": ("epsilon_cutoff", values.ten_thousandths),
    "eta_cutoff": ("eta_cutoff", values.ten_thousandths),
    "dry_sequence_breakers": ("dry_breakers", values.list_in_string),
    "no_repeat_ngram_size": "no_repeat_ngram",
    "mirostat_mode": "mirostat",
    "adaptive_target": ("adaptive_target", values.zero_is_off),
    "sampler_priority": ("order", values.names),
    "ban_eos_token": "ignore_eos",
    "seed": ("seed", values.seed),
}
_WEBUI_ORDER = _words(
    "penalties dry top_n_sigma temperature dynamic_temperature smoothing top_k top_p typ_p epsilon_cutoff "
    "eta_cutoff tfs top_a min_p adaptive_p mirostat_v1 mirostat_v2 xtc no_repeat_ngram"
)
_WEBUI_IGNORED = _words("add_bos_token skip_special_tokens negative_prompt length_penalty early_stopping")

WEBUI = Program(
    name="webui",
    keys={
        **_WEBUI_KEYS,
        **_same("temperature top_n_sigma frequency_penalty presence_penalty dynatemp_low dynatemp_high"),
        "dynamic_temperature": "dynatemp",
        "repetition_penalty": "repeat_penalty",
        "repetition_penalty_range": ("penalty_window", values.zero_is_everything),
        "custom_token_bans": ("bad_words", values.comma_separated_bans),
        "max_new_tokens": "max_tokens",
    },
    defaults={"repetition_penalty_range": 1024},
    order=_WEBUI_ORDER,
    order_setting="sorts",
    unsupported={"encoder_repetition_penalty": (1,), "guidance_scale": (1,), "min_length": (0,)},
    reasons=_COUNTS_THE_PROMPT,
    ignored=_WEBUI_IGNORED,
)

TAVERN_BAN_SWITCH = "send_banned_tokens"
SILLYTAVERN = Program(
    name="sillytavern",
    keys={
        **_WEBUI_KEYS,
        **_same("dynatemp min_keep"),
        "temp": "temperature",
        "min_temp": "dynatemp_low",
        "max_temp": "dynatemp_high",
        "nsigma": "top_n_sigma",
        "rep_pen": "repeat_penalty",
        "rep_pen_range": ("penalty_window", values.zero_is_everything),
        "freq_pen": "frequency_penalty",
        "presence_pen": "presence_penalty",
        "dry_penalty_last_n": ("dry_window", values.zero_is_everything),
        "logit_bias": ("logit_bias", values.tavern_biases),
        "banned_tokens": ("bad_words", values.tavern_bans),
        "ignore_eos_token": "ignore_eos",
        "genamt": "max_tokens",
        # The orders of its other back ends, and the names in its presets for Kobold
        "sampler_order": ("order", values.kobold_numbers),
        "samplers": ("order", values.names),
        "typical": "typical_p",
        "mirostat": "mirostat",
        "use_default_badwordsids": "ignore_eos",
    },
    text_bans={
        "banned_tokens": values.tavern_phrases,
        "global_banned_tokens": values.tavern_global_phrases,
        "banned_strings": values.strings,
    },
    order=_WEBUI_ORDER,
    order_setting="sorts",
    unsupported={
        **dict.fromkeys(("encoder_rep_pen", "guidance_scale"), (1,)),
        **dict.fromkeys(("min_length", "rep_pen_decay", "rep_pen_size", "skew"), (0,)),
        "rep_pen_slope": (0, 1),
    },
    reasons=_COUNTS_THE_PROMPT,
    ignored=_WEBUI_IGNORED
    + _words("samplers_priorities spaces_between_special_tokens speculative_ngram max_length extensions")
    + (TAVERN_BAN_SWITCH,),
)
TAVERN_ORDERS = ("sampler_priority", "sampler_order", "samplers", "samplers_priorities")

KOBOLDCPP = Program(
    name="koboldcpp",
    keys={
        **_same("temperature top_k top_a top_p min_p tfs presence_penalty xtc_probability xtc_threshold"),
        **_same("dynatemp_range dynatemp_exponent smoothing_factor smoothing_curve adaptive_decay"),
        **_same("dry_multiplier dry_base dry_allowed_length mirostat mirostat_tau mirostat_eta"),
        "mirostat_mode": "mirostat",
        "typical": "typical_p",
        "nsigma": "top_n_sigma",
        **dict.fromkeys(("rep_pen", "repetition_penalty", "repeat_penalty"), "repeat_penalty"),
        "rep_pen_range": ("penalty_window", values.at_least_one),
        "dry_penalty_last_n": ("dry_window", values.zero_is_everything),
        "dry_sequence_breakers": ("dry_breakers", values.list_in_string),
        "adaptive_target": ("adaptive_target", values.zero_is_off),
        "sampler_order": ("order", values.kobold_numbers),
        "logit_bias": ("logit_bias", values.kobold_biases),
        "custom_token_bans": ("bad_words", values.comma_separated_bans),
        **dict.fromkeys(("ban_eos_token", "use_default_badwordsids"), "ignore_eos"),
        **dict.fromkeys(("sampler_seed", "seed"), ("seed", values.kobold_seed)),
        **dict.fromkeys(("max_length", "max_tokens", "max_completion_tokens"), "max_tokens"),
        **dict.fromkeys(("stop_sequence", "stop"), ("stop", values.strings)),
    },
    defaults={
        "temperature": 0.75,
        "top_k": 100,
        "top_p": 0.92,
        "xtc_threshold": 0.2,
        "rep_pen_range": 320,
        "dry_penalty_last_n": 320,
        "dry_sequence_breakers": [],
    },
    order=values.KOBOLD_ORDER,
    text_bans=dict.fromkeys(("banned_tokens", "banned_strings"), values.strings),
    unsupported={
        "bypass_eos": (),
        "guidance_scale": (1,),
        "rep_pen_slope": (0, 1),
    },
    refused={"grammar_retain_state": "A constraint starts afresh with each text."},
    ignored=_REQUEST
    + _words("memory negative_prompt images audio max_context_length genkey quiet trim_stop render_special"),
)

PROGRAMS = {p.name: p for p in (TRANSFORMERS, GGUF, LLAMA_CPP, OPENAI, OLLAMA, WEBUI, SILLYTAVERN, KOBOLDCPP)}
