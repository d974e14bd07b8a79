"""Open a settings file, tell which program wrote it, and hand it to the reader.

The same keys mean different things in different programs, so a file that bears no mark of its program is
an error and not a guess.
"""

from __future__ import annotations

from collections.abc import Mapping, Set
from os import PathLike
from pathlib import Path
from typing import Any

from nobody_sampler.checks import unknown_name
from nobody_sampler.config.documents import located, read_json, read_yaml
from nobody_sampler.constraints import ToolFormat
from nobody_sampler.errors import ConfigError, SamplerError
from nobody_sampler.files import read_text
from nobody_sampler.formats import constraints, modelfile, nobodywho
from nobody_sampler.formats.programs import (
    GGUF,
    GGUF_PREFIX,
    KOBOLDCPP,
    LLAMA_CPP,
    OLLAMA,
    OPENAI,
    PROGRAMS,
    SILLYTAVERN,
    TRANSFORMERS,
    WEBUI,
)
from nobody_sampler.formats.reader import Imported, gguf_settings, read_settings
from nobody_sampler.limits import DEFAULT_LIMITS, Limits
from nobody_sampler.vocabulary.gguf import read_metadata

FORMATS = (nobodywho.NAME, *PROGRAMS)
_YAML = (".yaml", ".yml")

# Keys that give a program away, tried in this order.
_MARKS = {
    nobodywho.NAME: "sample_step grammar_steps constraining_steps",
    SILLYTAVERN.name: "temp rep_pen rep_pen_range sampler_order",
    TRANSFORMERS.name: "transformers_version _from_model_config bos_token_id eos_token_id pad_token_id",
    OLLAMA.name: "options format num_predict num_ctx keep_alive",
    WEBUI.name: "sampler_priority temperature_last repetition_penalty_range mirostat_mode tfs top_a",
    LLAMA_CPP.name: "samplers n_predict n_probs n_keep cache_prompt repeat_penalty repeat_last_n grammar "
    "json_schema mirostat dynatemp_range min_keep dry_penalty_last_n",
    OPENAI.name: "structured_outputs guided_decoding guided_json guided_regex guided_choice guided_grammar "
    "structural_tag regex ebnf bad_words",
}
_KOBOLD_KEYS = {"max_context_length", "sampler_seed", "stop_sequence", "genkey", "trim_stop", "typical"}
_OPENAI_KEYS = {"temperature", "top_p", "frequency_penalty", "presence_penalty", "logit_bias", "seed", "stop"}


def import_settings(
    path: str | PathLike[str] | Mapping[str, Any],
    format: str | None = None,
    *,
    tool_format: ToolFormat | str | None = None,
    limits: Limits = DEFAULT_LIMITS,
) -> Imported:
    """Read another program's sampler settings from a file, or from a mapping such as a request's body.

    Args:
        format: `"nobodywho"`, `"transformers"`, `"gguf"`, `"llama.cpp"`, `"openai"`, `"ollama"`, `"webui"`,
            `"sillytavern"` or `"koboldcpp"`. Without it, the keys and the file's name decide.
        tool_format: how the model writes a call to the request's `tools`: a `ToolFormat`, or the name of one.
    """
    if format is not None and format not in FORMATS:
        raise unknown_name(format, FORMATS, "format to import", "format")
    if isinstance(path, Mapping):
        return _import({str(key): value for key, value in path.items()}, format, "", limits, tool_format)
    path = Path(path)
    is_gguf = path.suffix.lower() == ".gguf" or (format == GGUF.name and path.suffix.lower() != ".json")
    content = read_metadata(path) if is_gguf else read_text(path, limits)
    try:
        if isinstance(content, str):
            return _import_text(content, format, path.name.lower(), limits, tool_format)
        return _import(content, GGUF.name, "", limits, tool_format)
    except SamplerError as error:
        raise error.within(file=str(path)) from None


def _import_text(
    text: str, format: str | None, filename: str, limits: Limits, tool_format: ToolFormat | str | None
) -> Imported:
    if not filename.endswith((".json", *_YAML)) and (
        "modelfile" in filename or modelfile.looks_like_modelfile(text)
    ):
        parameters, offsets = modelfile.read_parameters(text, limits)
        try:
            return _import(parameters, format or OLLAMA.name, filename, limits, tool_format)
        except SamplerError as error:
            offset = offsets.get(error.place)
            raise (error if offset is None else error.pointing_at(text, offset, len(error.place))) from None
    is_json = filename.endswith(".json") or (text.lstrip().startswith("{") and not filename.endswith(_YAML))
    data = (read_json if is_json else read_yaml)(text, limits)
    if not isinstance(data, dict):
        raise ConfigError(
            "The file does not hold settings by name.",
            remedy="Give a JSON object, a YAML mapping, a Modelfile or a .gguf file.",
        )
    try:
        return _import(data, format, filename, limits, tool_format)
    except SamplerError as error:
        raise (error if error.line else located(error, text, limits)) from None


def _import(
    data: dict[str, Any],
    format: str | None,
    filename: str,
    limits: Limits,
    tool_format: ToolFormat | str | None,
) -> Imported:
    data = _with_inner(data, "extra_body")  # OpenAI's client sends these as keys of the request
    detected = format or _detect(data, filename)
    if detected == nobodywho.NAME:
        return nobodywho.read(data, limits)
    if detected == OLLAMA.name:
        data = _with_inner(data, "options")
    if detected == GGUF.name:
        data = gguf_settings(data)
    imported = read_settings(data, PROGRAMS[detected], limits, tool_format)
    if format is None and detected == OPENAI.name:
        note = "Read as an OpenAI request. If it is for llama.cpp, whose defaults differ, name that format."
        return imported._replace(notes=(note, *imported.notes))
    return imported


def _with_inner(data: dict[str, Any], holder: str) -> dict[str, Any]:
    """`data` with the settings under the key `holder` among its own, which they replace."""
    if not isinstance(data.get(holder), Mapping):
        return data
    inner = {str(key): value for key, value in data[holder].items() if value is not None}
    for key in constraints.KEYS & inner.keys():
        if data.get(key) not in (None, inner[key]):
            raise ConfigError(
                f"{key} is given twice.", place=f"{holder}.{key}", remedy="Keep one of the two."
            )
    return {key: value for key, value in data.items() if key != holder} | inner


def _is_kobold_request(keys: Set[str]) -> bool:
    """SillyTavern's presets share most of its keys, but say `temp` and hold no prompt."""
    is_shared = keys & {"rep_pen", "rep_pen_range", "sampler_order"} and keys & {
        "temperature",
        "prompt",
        "messages",
    }
    return "temp" not in keys and bool(is_shared or keys & _KOBOLD_KEYS or keys >= {"prompt", "max_length"})


def _detect(data: dict[str, Any], filename: str) -> str:
    if any(key.startswith(GGUF_PREFIX) for key in data):
        return GGUF.name
    if "sample_step" not in data and data.keys() & {"steps", "terminal", "extends", "constraint"}:
        raise ConfigError(
            "This is one of our own presets, and not another program's settings.",
            remedy="Read it with SamplerConfig.load. To export it, name the target: convert --to FORMAT.",
        )
    if _is_kobold_request(data.keys()):
        return KOBOLDCPP.name
    for name, marks in _MARKS.items():
        if data.keys() & set(marks.split()):
            return name
    if filename.endswith(_YAML):
        return WEBUI.name
    if "generation_config" in filename or data.keys() & {"do_sample", "max_new_tokens"}:
        return TRANSFORMERS.name
    if ("prompt" in data and "model" not in data) or data.keys() & {"dry_multiplier", "xtc_probability"}:
        return LLAMA_CPP.name
    if data.keys() & {
        "model",
        "messages",
        "response_format",
        "max_completion_tokens",
        "tools",
        "tool_choice",
    }:
        return OPENAI.name
    if data and data.keys() <= _OPENAI_KEYS | {"max_tokens", "logprobs", "top_logprobs"}:
        return OPENAI.name
    raise ConfigError(
        "Nothing says which program these settings are for, and each has its own defaults and order.",
        remedy=f"Name the format (--from on the command line): {', '.join(FORMATS)}.",
    )
