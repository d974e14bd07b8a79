"""What each program calls its settings, what it assumes when one is missing, and its order of steps.

Read from transformers 5.27, llama.cpp f5e6915c2, openai 3.76, Ollama fb30760, text-generation-webui 1dcde41
and SillyTavern's bundled presets.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

from nobody_sampler.formats import values
from nobody_sampler.formats.values import Converter


@dataclass(frozen=True, kw_only=True)
class Program:
    """One program's table.

    Attributes:
        keys: its key, and the field of `Settings` that it sets, with a converter if it needs one.
        defaults: by its keys, what it uses for a missing one where that is not "off".
        order: the stages in the order that it runs them, unless a setting gives another.
        order_setting: whether its own list of names `"selects"` the steps that run, or only `"sorts"` them.
        unsupported: keys that we have no step for, each with the values at which it is off.
        refused: keys without which the output would be of another kind, each with the reason.
        ignored: keys that are not about sampling.
        remark: a note for every import.
    """

    name: str
    keys: dict[str, str | tuple[str, Converter]]
    order: tuple[str, ...]
    defaults: dict[str, Any] = field(default_factory=dict)
    order_setting: Literal["selects", "sorts"] = "selects"
    unsupported: dict[str, tuple[Any, ...]] = field(default_factory=dict)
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
    "nucleus": "top_p",
    "temp": "temperature",
    "typ": "typ_p",
    "typical": "typ_p",
    "typicalp": "typ_p",
    "tfsz": "tfs",
    "repetitionpenalty": "penalties",
    "presencepenalty": "penalties",
    "frequencypenalty": "penalties",
    "quadraticsampling": "smoothing",
    "mirostat": "mirostat_v2",
}
BEFORE_ANY_LIST = ("ignore_eos", "logit_bias", "bad_words", "min_tokens")

_REQUEST = _words("model messages prompt stream stream_options user echo suffix logprobs top_logprobs")
_TOOLS = {"tools": (), "functions": (), "tool_choice": ("none", "auto"), "function_call": ("none", "auto")}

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
        **dict.fromkeys(_words("encoder_repetition_penalty guidance_scale num_return_sequences"), (1,)),
        **dict.fromkeys(_words("min_length encoder_no_repeat_ngram_size"), (0,)),
        **dict.fromkeys(
            _words("max_length max_time forced_bos_token_id forced_eos_token_id dola_layers"), ()
        ),
        **dict.fromkeys(_words("begin_suppress_tokens exponential_decay_length_penalty"), ()),
        "watermarking_config": (),
    },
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

_LLAMA_ORDER = _words("penalties dry top_n_sigma top_k typ_p top_p min_p xtc temperature")
_LLAMA_CUTS = {"top_k": 40, "top_p": 0.95, "min_p": 0.05}

LLAMA_CPP = Program(
    name="llama.cpp",
    keys={
        **_same(
            "temperature dynatemp_range dynatemp_exponent top_k top_p min_p typical_p top_n_sigma min_keep"
        ),
        **_same("xtc_probability xtc_threshold repeat_penalty frequency_penalty presence_penalty"),
        **_same("dry_multiplier dry_allowed_length mirostat mirostat_tau mirostat_eta"),
        **_same("adaptive_target adaptive_decay ignore_eos grammar"),
        "repeat_last_n": ("penalty_window", values.negative_is_off),
        "dry_base": ("dry_base", values.dry_base),
        "dry_penalty_last_n": "dry_window",
        "dry_sequence_breakers": "dry_breakers",
        "logit_bias": ("logit_bias", values.llama_biases),
        "samplers": ("order", values.names_or_letters),
        "seed": ("seed", values.seed),
        **dict.fromkeys(("n_predict", "max_completion_tokens", "max_tokens"), "max_tokens"),
        "stop": ("stop", values.strings),
        "response_format": ("json_schema", values.response_format),
        "json_schema": ("json_schema", values.empty_is_object),
    },
    defaults={**_LLAMA_CUTS, "temperature": 0.8, "repeat_last_n": 64, "dry_penalty_last_n": 64},
    order=_LLAMA_ORDER,
    unsupported={
        **_TOOLS,
        **dict.fromkeys(("n", "n_cmpl", "tfs_z"), (1,)),
        **dict.fromkeys(("t_max_predict_ms", "n_indent"), (0, -1)),
        "reasoning_budget_tokens": (-1,),
    },
    refused={"grammar_lazy": "A lazy grammar may never start, whereas a constraint always holds."},
    ignored=_REQUEST
    + _words(
        "cache_prompt n_keep n_discard n_probs n_cache_reuse id_slot return_tokens return_progress lora "
        "timings_per_token post_sampling_probs response_fields backend_sampling reasoning_format "
        "chat_template_kwargs preserved_tokens verbose"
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
    order=_LLAMA_ORDER,
)

OPENAI = Program(
    name="openai",
    keys={
        **_same("temperature top_p frequency_penalty presence_penalty"),
        "logit_bias": ("logit_bias", values.openai_biases),
        "seed": ("seed", values.seed),
        **dict.fromkeys(("max_completion_tokens", "max_tokens"), "max_tokens"),
        "stop": ("stop", values.strings),
        "response_format": ("json_schema", values.response_format),
        # What compatible servers add
        **_same("top_k min_p min_tokens ignore_eos"),
        "repetition_penalty": "repeat_penalty",
    },
    order=_words("ignore_eos logit_bias min_tokens penalties temperature min_p top_k top_p"),
    unsupported={**_TOOLS, "n": (1,), "best_of": (1,)},
    ignored=_REQUEST + _words("store metadata service_tier reasoning_effort parallel_tool_calls modalities"),
    remark="OpenAI does not state its order of steps, so vLLM's is used: temperature before the cuts.",
)

OLLAMA = Program(
    name="ollama",
    keys={
        **_same("temperature top_k top_p min_p typical_p repeat_penalty frequency_penalty presence_penalty"),
        **_same("mirostat mirostat_tau mirostat_eta"),
        "repeat_last_n": "penalty_window",
        "seed": ("seed", values.seed),
        "num_predict": "max_tokens",
        "stop": ("stop", values.strings),
        "format": ("json_schema", values.ollama_format),
    },
    defaults={"temperature": 0.8, "top_k": 40, "top_p": 0.9, "repeat_last_n": 64},
    order=_LLAMA_ORDER,
    unsupported={**_TOOLS, "tfs_z": (1,)},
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
    "grammar_string": "grammar",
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
    ignored=_WEBUI_IGNORED,
)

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
        "json_schema": ("json_schema", values.empty_is_none),
        "genamt": "max_tokens",
    },
    order=_WEBUI_ORDER,
    order_setting="sorts",
    unsupported={
        **dict.fromkeys(("encoder_rep_pen", "guidance_scale"), (1,)),
        **dict.fromkeys(("min_length", "rep_pen_decay", "rep_pen_size", "skew"), (0,)),
        "rep_pen_slope": (0, 1),
    },
    ignored=_WEBUI_IGNORED
    + _words(
        "samplers samplers_priorities sampler_order spaces_between_special_tokens speculative_ngram "
        "json_schema_allow_empty max_length extensions"
    ),
    remark="SillyTavern keeps an order for each back end. This one is sampler_priority.",
)

PROGRAMS = {p.name: p for p in (TRANSFORMERS, GGUF, LLAMA_CPP, OPENAI, OLLAMA, WEBUI, SILLYTAVERN)}
