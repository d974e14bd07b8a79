"""Each family's calls, written and read with no help from the library."""

import ast
import json
import re


def _raw(value, words=json.dumps):
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else words(value)


def _json(value):
    return json.dumps(value, ensure_ascii=False)


def _gemma(value, quote='<|"|>'):
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_gemma(item, quote)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(_gemma(item, quote) for item in value) + "]"
    return quote + value + quote if isinstance(value, str) else json.dumps(value)


def _keywords(arguments):
    return ", ".join(f"{key}={value!r}" for key, value in arguments.items())


def _each(arguments, write):
    return "".join(write(key, value) for key, value in arguments.items())


def _dsml(section, space=""):
    def parameter(key, value):
        tag, is_string = f"｜DSML｜{space}parameter", json.dumps(isinstance(value, str))
        return f'<{tag} name="{key}" string="{is_string}">{_raw(value)}</{tag}>\n'

    def call(name, arguments):
        return f'<｜DSML｜{space}invoke name="{name}">\n{_each(arguments, parameter)}</｜DSML｜{space}invoke>'

    return f"\n\n<｜DSML｜{space}{section}>\n", call, "\n", f"\n</｜DSML｜{space}{section}>"


def _glm(gap):
    def pair(key, value):
        return f"<arg_key>{key}</arg_key>{gap}<arg_value>{_raw(value)}</arg_value>{gap}"

    return gap, lambda name, arguments: f"<tool_call>{name}{gap}{_each(arguments, pair)}</tool_call>", gap, ""


def _qwen(name, arguments):
    inside = _each(arguments, lambda key, value: f"<parameter={key}>\n{_raw(value, str)}\n</parameter>\n")
    return f"<tool_call>\n<function={name}>\n{inside}</function>\n</tool_call>"


def _minimax(name, arguments):
    inside = _each(arguments, lambda key, value: f'<parameter name="{key}">{_raw(value)}</parameter>\n')
    return f'<invoke name="{name}">\n{inside}</invoke>'


_BEGIN, _END, _SEP = "<｜tool▁call▁begin｜>", "<｜tool▁call▁end｜>", "<｜tool▁sep｜>"
_DEEPSEEK = "<｜tool▁calls▁begin｜>", "<｜tool▁calls▁end｜>"
# What opens the calls, how one is written, what stands between two (None: there is one), what closes them.
WRITERS = {
    "hermes": ("", lambda n, a: f"<tool_call>\n{_json({'name': n, 'arguments': a})}\n</tool_call>", "\n", ""),
    "qwen_xml": ("", _qwen, "\n", ""),
    "llama3": ("", lambda n, a: _json({"name": n, "parameters": a}), None, ""),
    "pythonic": ("[", lambda n, a: f"{n}({_keywords(a)})", ", ", "]"),
    "lfm2": ("<|tool_call_start|>[", lambda n, a: f"{n}({_keywords(a)})", ", ", "]<|tool_call_end|>"),
    "mistral": ("", lambda n, a: f"[TOOL_CALLS]{n}[ARGS]{_json(a)}", "", ""),
    "mistral_nemo": (
        "[TOOL_CALLS][",
        lambda n, a: _json({"name": n, "arguments": a, "id": "call00000"}),
        ", ",
        "]",
    ),
    "deepseek": (_DEEPSEEK[0], lambda n, a: f"{_BEGIN}{n}{_SEP}{_json(a)}{_END}", "", _DEEPSEEK[1]),
    "deepseek_r1": (
        _DEEPSEEK[0],
        lambda n, a: f"{_BEGIN}function{_SEP}{n}\n```json\n{_json(a)}\n```{_END}",
        "\n",
        _DEEPSEEK[1],
    ),
    "deepseek_v3_2": _dsml("function_calls"),
    "deepseek_v4": _dsml("tool_calls"),
    "deepseek_v4_1": _dsml("calls", " "),
    "harmony": (
        "",
        lambda n, a: f" to=functions.{n}<|channel|>commentary json<|message|>{_json(a)}",
        None,
        "",
    ),
    "glm": _glm("\n"),
    "glm_4_7": _glm(""),
    "kimi": (
        "<|tool_calls_section_begin|>",
        lambda n, a: (
            f"<|tool_call_begin|>functions.{n}:0<|tool_call_argument_begin|>{_json(a)}<|tool_call_end|>"
        ),
        "",
        "<|tool_calls_section_end|>",
    ),
    "gemma": ("", lambda n, a: f"<|tool_call>call:{n}{_gemma(a)}<tool_call|>", "", ""),
    "function_gemma": (
        "",
        lambda n, a: f"<start_function_call>call:{n}{_gemma(a, '<escape>')}<end_function_call>",
        "",
        "",
    ),
    "minimax": ("\n<minimax:tool_call>\n", _minimax, "\n", "\n</minimax:tool_call>"),
}
ONE_OF_EACH_STYLE = ["hermes", "qwen_xml", "glm", "deepseek_v3_2", "pythonic", "lfm2", "gemma"]


def written(family, *calls):
    """`calls` are pairs of a name and arguments."""
    opener, write, separator, closer = WRITERS[family]
    return opener + (separator or "").join(write(*call) for call in calls) + closer


def pairs(turn):
    return [(call.name, call.arguments) for call in turn.tool_calls]


def same(first, second):
    """Equal with the same types, which Python's own `True == 1` is not."""
    return json.dumps(first, sort_keys=True) == json.dumps(second, sort_keys=True)


def read_by_python(text):
    calls = ast.parse(text.strip(), mode="eval").body.elts
    return [
        (ast.unparse(c.func), {each.arg: ast.literal_eval(each.value) for each in c.keywords}) for c in calls
    ]


def special_tokens(family):
    """The tags that a vocabulary of this family may have as tokens of their own."""
    text = written(family, ("f", {"s": "a"}))
    found = re.findall(
        r'｜DSML｜|<\|"\|>|\[[A-Z_]+\]|<(?!/?(?:｜DSML|parameter|function|invoke))[^<>]+>', text
    )
    return list(dict.fromkeys([*found, "<think>", "</think>"]))
