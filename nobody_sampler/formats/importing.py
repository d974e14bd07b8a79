"""Open a settings file, tell which program wrote it, and hand it to the reader.

The same keys mean different things in different programs, so a file that bears no mark of its program is
an error and not a guess.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Set
from os import PathLike
from pathlib import Path
from typing import Any

from nobody_sampler.checks import shown, unknown_name
from nobody_sampler.config.documents import located, read_json, read_yaml
from nobody_sampler.constraints import ToolFormat
from nobody_sampler.errors import ConfigError, SamplerError
from nobody_sampler.files import read_text
from nobody_sampler.formats import constraints, modelfile, nobodywho
from nobody_sampler.formats.programs import (
    ASKED_OF_THE_REPLY,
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
from nobody_sampler.formats.values import is_set
from nobody_sampler.limits import DEFAULT_LIMITS, Limits
from nobody_sampler.vocabulary.gguf import read_metadata

FORMATS = (nobodywho.NAME, *PROGRAMS)
_YAML = (".yaml", ".yml")

# Keys that only one program has.
_SURE = {
    nobodywho.NAME: "sample_step grammar_steps constraining_steps",
    SILLYTAVERN.name: "temp",
    TRANSFORMERS.name: "transformers_version _from_model_config",
}
# Keys that point to a program, and which requests for others may carry too.
_MARKS = {
    KOBOLDCPP.name: "max_context_length sampler_seed stop_sequence genkey trim_stop typical",
    TRANSFORMERS.name: "bos_token_id eos_token_id pad_token_id",
    OLLAMA.name: "options format num_predict num_ctx keep_alive",
    WEBUI.name: "sampler_priority temperature_last repetition_penalty_range mirostat_mode tfs top_a",
    LLAMA_CPP.name: "samplers n_predict n_probs n_keep cache_prompt repeat_penalty repeat_last_n grammar "
    "json_schema mirostat dynatemp_range min_keep dry_penalty_last_n",
    OPENAI.name: "structured_outputs guided_decoding guided_json guided_regex guided_choice guided_grammar "
    "structural_tag regex ebnf bad_words",
}
_OF_A_CHAT = {"model", "messages", "response_format", "max_completion_tokens", "tools", "tool_choice"}
_OPENAI_KEYS = {"temperature", "top_p", "frequency_penalty", "presence_penalty", "logit_bias", "seed", "stop"}
_SOUNDS_LIKE_A_SETTING = re.compile(
    r"order|sampl|mirostat|penalty|(^|_)(pen|top|temp(?!late))", re.IGNORECASE
)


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


def _detect(data: dict[str, Any], filename: str) -> str:
    """The one program that these settings point to, and that knows every key which its rivals know."""
    keys: Set[str] = data.keys()
    if any(key.startswith(GGUF_PREFIX) for key in keys):
        return GGUF.name
    if "sample_step" not in keys and keys & {"steps", "terminal", "extends", "constraint"}:
        raise ConfigError(
            "This is one of our own presets, and not another program's settings.",
            remedy="Read it with SamplerConfig.load. To export it, name the target: convert --to FORMAT.",
        )
    if sure := [name for name, marks in _SURE.items() if keys & set(marks.split())]:
        return sure[0]
    keys = {key for key in keys if key not in constraints.KEYS or data[key] not in (None, "")}
    marked, hinted = _marked(keys), _hinted(data.keys(), filename)
    known = {name: keys & _keys_of(name) for name in PROGRAMS}
    rivals = list(dict.fromkeys(marked + [name for name in hinted if name == OPENAI.name or not marked]))
    telling = _OF_A_CHAT.union(*map(str.split, _MARKS.values()))
    explained = {
        key for name in rivals for key in known[name] if key in telling or key not in PROGRAMS[name].ignored
    }
    fitting = [name for name in marked or hinted if known[name] >= explained]
    unknown = (key for key in set(keys).difference(*known.values()) if not isinstance(data[key], Mapping))
    if not rivals:
        cause = "Nothing says which program these settings are for, and each has its own defaults and order."
    elif strange := sorted(
        key for key in unknown if is_set(data[key]) and _SOUNDS_LIKE_A_SETTING.search(key)
    ):
        cause = f"These may be another program's settings: none that we read has {shown(strange)}."
    elif "sampler_order" in keys and keys.isdisjoint({"sampler_priority", "samplers"}):
        return _with_kobolds_names(keys)
    elif len(fitting) == 1 or (fitting and not marked):
        return fitting[0]
    else:
        cause = f"These keys fit {' and '.join(fitting or rivals)}, which would read them differently."
    raise ConfigError(cause, remedy=f"Name the format (--from on the command line): {', '.join(FORMATS)}.")


def _with_kobolds_names(keys: Set[str]) -> str:
    """SillyTavern's presets share them with koboldcpp's requests, but hold no prompt."""
    is_request = keys & {"temperature", "prompt", "messages", *_MARKS[KOBOLDCPP.name].split()}
    return KOBOLDCPP.name if is_request else SILLYTAVERN.name


def _keys_of(name: str) -> set[str]:
    program = PROGRAMS[name]
    own = (program.keys, program.text_bans, program.unsupported, program.refused, program.ignored)
    return set(_MARKS.get(name, "").split()).union(*own, ASKED_OF_THE_REPLY, constraints.KEYS - {"format"})


def _marked(keys: Set[str]) -> list[str]:
    names = [name for name, marks in _MARKS.items() if keys & set(marks.split())]
    if keys & {"rep_pen", "rep_pen_range", "sampler_order"}:
        names.append(_with_kobolds_names(keys))
    return list(dict.fromkeys(names + [KOBOLDCPP.name] * (keys >= {"prompt", "max_length"})))


def _hinted(keys: Set[str], filename: str) -> list[str]:
    """The programs that weaker signs point to, the likeliest first."""
    signs = {
        WEBUI.name: filename.endswith(_YAML),
        TRANSFORMERS.name: "generation_config" in filename or keys & {"do_sample", "max_new_tokens"},
        LLAMA_CPP.name: ("prompt" in keys and "model" not in keys)
        or keys & {"dry_multiplier", "xtc_probability"},
        OPENAI.name: keys & _OF_A_CHAT
        or (keys and keys <= _OPENAI_KEYS | {"max_tokens", "logprobs", "top_logprobs"}),
    }
    return [name for name, sign in signs.items() if sign]
