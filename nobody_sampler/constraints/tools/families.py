"""The named formats, as the fields of a `ToolFormat`."""

from __future__ import annotations

from typing import Any

_THINK = {"reasoning": "<think>{text}</think>"}
_PYTHON = {"style": "python", "call": "{name}({arguments})", "separator": ", "}
_DEEPSEEK = {
    "open": "<｜tool▁calls▁begin｜>",
    "close": "<｜tool▁calls▁end｜>",
    "end_tokens": ["<｜end▁of▁sentence｜>"],
    **_THINK,
}
_MISTRAL = {"id_length": 9, "end_tokens": ["</s>"]}
_GLM = {"style": "tagged", "text_after": True, "end_tokens": ["<|observation|>", "<|user|>"], **_THINK}
_GEMMA = {"style": "gemma", "quote": '<|"|>'}
_HARMONY_HEADS = (
    " to=functions.{name}<|channel|>commentary",
    "<|channel|>commentary to=functions.{name}",
    "<|channel|>analysis to=functions.{name}",
)
_HARMONY_TYPES = (" json", " <|constrain|>json", "<|constrain|>json", "")


def _dsml(section: str, space: str = "") -> dict[str, Any]:
    def parameter(is_string: str) -> str:
        tag = f"｜DSML｜{space}parameter"
        return f'\n<{tag} name="{{key}}" string="{is_string}">{{value}}</{tag}>'

    return {
        **_DEEPSEEK,
        "open": f"<｜DSML｜{space}{section}>",
        "call": f'\n<｜DSML｜{space}invoke name="{{name}}">{{arguments}}\n</｜DSML｜{space}invoke>',
        "close": f"\n</｜DSML｜{space}{section}>",
        "style": "tagged",
        "argument": parameter("true"),
        "other_argument": parameter("false"),
        "no_arguments": "\n",
    }


FAMILIES: dict[str, dict[str, Any]] = {
    "hermes": {
        "call": '<tool_call>\n{"name": "{name}", "arguments": {arguments}}\n</tool_call>',
        "separator": "\n",
        "text_after": True,
        **_THINK,
    },
    "qwen_xml": {
        "call": "<tool_call>\n<function={name}>{arguments}\n</function>\n</tool_call>",
        "separator": "\n",
        "style": "tagged",
        "argument": "\n<parameter={key}>\n{value}\n</parameter>",
        "values": "mixed",
        "text_after": True,
        **_THINK,
    },
    "llama3": {
        "call": [
            '{"name": "{name}", "parameters": {arguments}}',
            '<|python_tag|>{"name": "{name}", "parameters": {arguments}}',
            '{"name": "{name}", "arguments": {arguments}}',
            '{"type": "function", "name": "{name}", "parameters": {arguments}}',
        ],
        "parallel": False,
        "preamble": None,
        "end_tokens": ["<|eot_id|>", "<|eom_id|>"],
    },
    "pythonic": {**_PYTHON, "open": "[", "close": "]", "values": "python", "preamble": None},
    "lfm2": {
        **_PYTHON,
        "open": "<|tool_call_start|>[",
        "close": "]<|tool_call_end|>",
        "values": "mixed",
        **_THINK,
    },
    "mistral": {
        "call": ["[TOOL_CALLS]{name}[ARGS]{arguments}", "[TOOL_CALLS]{name}[CALL_ID]{id}[ARGS]{arguments}"],
        "reasoning": "[THINK]{text}[/THINK]",
        **_MISTRAL,
    },
    "mistral_nemo": {
        "open": "[TOOL_CALLS][",
        "call": ['{"name": "{name}", "arguments": {arguments}' + end for end in (', "id": "{id}"}', "}")],
        "separator": ", ",
        "close": "]",
        **_MISTRAL,
    },
    "deepseek": {
        **_DEEPSEEK,
        "call": "<｜tool▁call▁begin｜>{name}<｜tool▁sep｜>{arguments}<｜tool▁call▁end｜>",
    },
    "deepseek_r1": {
        **_DEEPSEEK,
        "call": "<｜tool▁call▁begin｜>function<｜tool▁sep｜>{name}"
        "\n```json\n{arguments}\n```<｜tool▁call▁end｜>",
        "separator": "\n",
    },
    "deepseek_v3_2": _dsml("function_calls"),
    "deepseek_v4": _dsml("tool_calls"),
    "deepseek_v4_1": _dsml("calls", " "),
    "harmony": {
        "call": [
            f"{head}{kind}<|message|>{{arguments}}" for head in _HARMONY_HEADS for kind in _HARMONY_TYPES
        ],
        "parallel": False,
        "text": "<|channel|>final<|message|>{text}",
        "preamble": "<|channel|>commentary<|message|>{text}<|end|><|start|>assistant",
        "reasoning": "<|channel|>analysis<|message|>{text}<|end|><|start|>assistant",
        "end_tokens": ["<|call|>", "<|return|>"],
    },
    "glm": {
        **_GLM,
        "call": "<tool_call>{name}{arguments}\n</tool_call>",
        "separator": "\n",
        "argument": "\n<arg_key>{key}</arg_key>\n<arg_value>{value}</arg_value>",
    },
    "glm_4_7": {
        **_GLM,
        "call": "<tool_call>{name}{arguments}</tool_call>",
        "argument": "<arg_key>{key}</arg_key><arg_value>{value}</arg_value>",
    },
    "kimi": {
        "open": "<|tool_calls_section_begin|>",
        "call": "<|tool_call_begin|>functions.{name}:{index}"
        "<|tool_call_argument_begin|>{arguments}<|tool_call_end|>",
        "close": "<|tool_calls_section_end|>",
        "id": "functions.{name}:{index}",
        **_THINK,
    },
    "gemma": {
        **_GEMMA,
        "call": "<|tool_call>call:{name}{arguments}<tool_call|>",
        "text_after": True,
        "reasoning": "<|channel>thought{text}<channel|>",
        "end_tokens": ["<|tool_response>", "<turn|>"],
    },
    "function_gemma": {
        **_GEMMA,
        "call": "<start_function_call>call:{name}{arguments}<end_function_call>",
        "quote": "<escape>",
        "end_tokens": ["<start_function_response>", "<end_of_turn>"],
    },
    "minimax": {
        "open": "<minimax:tool_call>",
        "call": '\n<invoke name="{name}">{arguments}\n</invoke>',
        "close": "\n</minimax:tool_call>",
        "style": "tagged",
        "argument": '\n<parameter name="{key}">{value}</parameter>',
        **_THINK,
    },
}
