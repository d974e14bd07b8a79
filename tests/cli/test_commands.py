import gc
import io
import json
import re
import subprocess
import sys
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

import jsonschema
import numpy as np
import pytest
from rich.console import Console

from nobody_sampler import SamplerConfig, Vocabulary, build_sampler
from nobody_sampler.chat.transformers_model import TransformersModel
from nobody_sampler.cli import main
from nobody_sampler.cli.changes import with_changes
from nobody_sampler.cli.explain import draw
from nobody_sampler.files import bundled_files
from tests.chat.helpers import TOOL_TEMPLATE, with_template
from tests.runtimes.models import PERSON, tiny_llama, tiny_llama_folder, tokenizer

NAMED = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit:
            main(list(map(str, arguments)))
        return Outcome(exit.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def generate(run):
    return lambda *arguments: run("generate", "Hi", "--model", tiny_llama_folder(), *arguments)


def save(name, text):
    Path(name).write_text(text, encoding="utf-8-sig", newline="\r\n")
    return name


def test_generate_prints_only_the_answer_and_says_when_it_was_closed(generate):
    schema = save("named.json", json.dumps(NAMED))
    status, out, err = generate("--json-schema", schema, "--may-shorten", "--max-tokens", 16)
    jsonschema.validate(json.loads(out), NAMED)
    assert status == 0
    assert "closed to fit 16 tokens" in err


def test_generate_exits_with_3_for_a_cut_answer_unless_its_long_value_may_be_shortened(generate):
    long = {
        "type": "object",
        "properties": {"a": {"type": "string"}, "b": {"enum": ["x"]}},
        "required": ["a", "b"],
    }
    asking = (
        "--json-schema",
        json.dumps(long | {"additionalProperties": False}),
        "--max-tokens",
        60,
        "--preset",
        "greedy",
    )
    for leave in ((), ("--may-shorten", "/b")):
        status, _, err = generate(*asking, *leave)
        assert status == 3 and "cut off to fit 60 tokens" in err and "--may-shorten" in err
    for leave in (
        ("--may-shorten", "/a"),
        ("--may-shorten=/b", "--may-shorten=/a"),
        ("--set", "may_shorten"),
    ):
        status, out, err = generate(*asking, *leave)
        assert (status, json.loads(out)["b"]) == (0, "x") and "left out: /a" in err
    status, _, err = generate(*asking, "--may-shorten", "/c")
    assert status == 1 and "Loading" not in err
    assert generate("--max-tokens", 2).status == 0  # free text is of use though it is cut off


def test_generate_prints_each_tool_call_as_a_line_of_json(run, tmp_path):
    tiny_llama().save_pretrained(tmp_path / "model")
    with_template(TOOL_TEMPLATE).save_pretrained(tmp_path / "model")
    listing = save("tools.json", json.dumps({"tools": [{"name": "add_person", "inputSchema": NAMED}]}))
    asking = (
        "generate",
        "Hi",
        "--model",
        "model",
        "--tool-choice",
        "add_person",
        "--max-tokens",
        26,
        "--may-shorten",
    )
    status, out, err = run(*asking, "--tools", listing)
    call = json.loads(out)
    jsonschema.validate(call["arguments"], NAMED)
    assert (status, call["name"], out[0]) == (0, "add_person", "{")
    assert call["altered"] and "/tool_calls/0" in err
    status, out, err = run(*asking, "--tools", listing, "--tool-format", "hermez")
    assert (status, out) == (1, "") and "Did you mean 'hermes'" in err
    status, out, err = run(*asking, "--tools", listing, "--tool-format", "pythonic")
    assert (status, json.loads(out)["name"]) == (0, "add_person")
    status, out, err = run(*asking, "--tools", save("bad.json", '[{"description": "x"}]'))
    assert (status, out) == (1, "") and "bad.json, at tools[0]" in err and "Loading" not in err


def test_generate_says_when_it_was_cut_off_and_follows_the_seed(generate):
    first, again, other = (
        generate("--max-tokens", 5, "--preset", "creative", "--seed", seed) for seed in (1, 1, 2)
    )
    assert first.out == again.out != other.out
    assert "cut off" in first.err


def test_generate_with_a_regex_or_a_grammar(generate):
    status, out, err = generate("--regex", "é[0-9]")
    assert (status, re.fullmatch("é[0-9]\n", out) is not None) == (0, True)
    assert "The answer" not in err
    assert generate("--grammar", save("g.gbnf", 'root ::= "a" b\nb ::= "b"')).out == "ab\n"
    json.loads(generate("--grammar", "json", "--max-tokens", 8, "--may-shorten").out)


def test_a_terminal_is_shown_escapes_and_a_pipe_gets_them(generate, monkeypatch):
    assert generate("--regex", r"\x1b\[2J").out == "\x1b[2J\n"
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert generate("--regex", r"\x1b\[2J").out == "\\x1b[2J\n"


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["generate", "Hi", "--regex", "("], 1, "ConstraintError"),
        (["generate", "Hi", "--preset", "creatve"], 1, "creative"),
        (["generate", "Hi", "--json-schema", "[bold]\x1b.json"], 1, "[bold]\\x1b.json"),
        (["generate", "Hi", "--grammar", "jsn"], 1, "json"),
        (["generate", "Hi", "--max-tokens", "0"], 1, "max_tokens"),
        (["generate", "Hi", "--regex", "a", "--grammar", "csv"], 2, "only one"),
        (["generate"], 2, "PROMPT"),
        (["presets", "nope"], 1, "nope"),
        (["convert", "default", "--to", "openai"], 1, "top_k"),
        (["check", "missing.yaml"], 1, "missing.yaml"),
        (["check", "default", "--text", "a"], 1, "no constraint"),
    ],
)
def test_bad_input_is_a_message_on_standard_error_before_any_model_loads(run, arguments, status, message):
    outcome = run(*arguments)
    assert (outcome.status, outcome.out) == (status, "")
    assert message in outcome.err
    assert "Loading" not in outcome.err


def test_check_goes_through_every_file(run):
    status, out, err = run(
        "check",
        save("bad.yml", "steps:\n  - top_kk: 4\n"),
        save("odd.yaml", "# crème\nsteps:\n  - top_k: 5\n  - penalties: 1.1\n"),
        save("preset.json", '{"steps": ["dry"]}'),
        save("schema.json", '{"type": "object", "description": "é"}'),
        save("foreign.json", '{"temp": 0.7}'),
        save("spare.lark", 'start: "a"\nspare: "b"\n'),
        save("tabs.yaml", "steps:\n\t- dry\n"),
    )
    assert status == 1
    assert "bad.yml:2:5" in err
    assert re.search(r"tabs.yaml:2.*\btab", err, re.DOTALL | re.IGNORECASE)
    for expected in ("warning: odd.yaml:4:5", "preset.json: ok (preset)", "schema.json: ok (JSON schema)"):
        assert expected in out
    assert "convert command" in out
    assert "spare.lark: ok (grammar, 1 warning)" in out


def test_check_gives_the_line_of_a_fault_in_a_schema(run):
    schema = '{"anyOf": [false,\n {"properties": {"a/b":\n  {"type": "strng"}}}]}'
    preset = save("inline.yaml", f"seed: 1\nconstraint:\n json_schema: {schema}")
    status, out, err = run("check", save("bad.json", schema), preset)
    assert (status, out) == (1, "")
    assert "bad.json:3:4, at #/anyOf/1/properties/a~1b/type" in err
    assert "inline.yaml:5:4" in err


def test_check_does_not_take_a_misspelt_json_preset_for_a_schema(run):
    status, _, err = run("check", save("p.json", '{"version": 1, "stps": []}'))
    assert status == 1
    assert "Did you mean 'steps'?" in err


def test_check_shows_where_a_text_stops_matching(run):
    grammar = save("g.lark", 'start: "é[b]" ("x" | "y")')
    assert run("check", grammar, "--text", "é[b]x")[:2] == (
        0,
        "g.lark: ok (grammar)\ng.lark: the text matches\n",
    )
    status, out, _ = run("check", grammar, "--text", "é[b]\x1b")
    assert status == 1
    assert "line 1, column 5" in out
    assert "é[b]" in out
    assert re.search("Expected: .*x.*y", out)
    assert "\x1b" not in out
    assert "too soon" in run("check", grammar, "--text", "é").out


def test_everything_bundled_is_listed_printed_and_passes_check(run):
    listing = run("presets").out
    for folder in ("presets", "grammars"):
        for name, path in bundled_files(folder).items():
            assert re.search(rf"^  {name} +\w", listing, re.MULTILINE)
            assert run("presets", path.name).out == path.read_text(encoding="utf-8")
            assert run("check", name).status == 0
    assert SamplerConfig.from_yaml(run("presets", "creative").out) == SamplerConfig.load("creative")


def test_convert_there_and_back(run):
    status, out, err = run("convert", save("Modelfile", "FROM x\nPARAMETER temperature 0.5\n"))
    assert (
        SamplerConfig.from_yaml(out)
        == build_sampler().top_k(40).top_p(0.9).temperature(0.5).seed(None).dist()
    )
    assert (status, "top_k 40" in err) == (0, True)
    request = json.loads(run("convert", save("mine.yaml", out), "--to", "llama.cpp").out)
    assert request["samplers"] == ["top_k", "top_p", "temperature"]
    assert json.loads(run("convert", "Modelfile", "--from", "ollama", "--to", "llama.cpp").out) == request
    assert "our own presets" in run("convert", "mine.yaml").err


def test_explain_reports_each_step_of_a_model(run):
    status, out, _ = run("explain", "Hi", "--model", tiny_llama_folder(), "--regex", "[0-9]", "--top", 3)
    assert status == 0
    assert "49,152 → 10 tokens" in out
    assert re.findall(r"^\w+", out, re.MULTILINE) == [
        "logits",
        "constraint",
        "top_k",
        "top_p",
        "temperature",
        "dist",
    ]


def test_bars_are_to_scale_and_tokens_are_not_markup():
    vocabulary = Vocabulary([b"[red]", b"\x1b[2J", b":smile:", b"<end>"], [3])
    reports = build_sampler().top_k(2).build().compile(vocabulary).explain([1.0986123, 0, -9, -9], leading=3)
    screen = io.StringIO()
    draw(reports, Console(file=screen, width=70))
    lines = screen.getvalue().splitlines()
    assert "':smile:'" in lines[3]
    assert re.fullmatch(r" +'\[red\]' +75.0% █{30} *", lines[7])
    assert re.fullmatch(r" +'\\x1b\[2J' +25.0% █{9}[█▉] *", lines[8])


def test_python_dash_m():
    command = [sys.executable, "-m", "nobody_sampler", "presets", "nope"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith("ConfigError")


def test_version(run):
    assert run("--version") == (0, f"nobody-sampler {metadata.version('nobody-sampler')}\n", "")


def test_set_changes_and_adds_steps(run, generate):
    def labels(*changes):
        arguments = [part for change in changes for part in ("--set", change)]
        out = run("explain", "Hi", "--model", tiny_llama_folder(), "--preset", "creative", *arguments).out
        return re.findall(r"^\w+\(.*?\)", out, re.MULTILINE), out

    assert labels("temperature=0.5", "dry.base=2", "min_p.min_keep=2", "mirostat_v2")[0] == [
        *("dry(0.8, base=2.0)", "min_p(0.05, min_keep=2)", "temperature(0.5)", "mirostat_v2(5.0)")
    ]
    assert "A coin flip: xtc acts on 25% of picks" in labels("xtc=0.25")[1]
    banned = generate("--regex", "red|green", "--set", "ban_phrases=[red]", "--set", "max_tokens=9")
    assert banned.out == "green\n"
    assert (
        "temperature cannot act" in generate("--preset=greedy", "--set=temperature=2", "--max-tokens=1").err
    )
    for change, said in (
        ("temprature=1", "'temperature'"),
        ("top_p=2", "top_p cannot"),
        ("max_token=2", "max_tokens"),
        ("stop=x", "'stop_strings'"),
        ("presence_penalty=1", "'penalties.presence_penalty'"),
        ("temperature=", "missing"),
        ("seed", "missing"),
    ):
        status, _, err = generate("--set", change)
        assert (status, said in err, f"--set {change}" in err, "Loading" in err) == (1, True, True, False)


@pytest.mark.parametrize(
    ("changes", "preset"),
    [
        (["stop_strings=User:"], "stop_strings: ['User:']"),
        (["stop_strings=###"], "stop_strings: ['###']"),
        ([r'stop_strings="\n"'], r'stop_strings: ["\n"]'),
        (["stop_token_ids=7", "seed=null"], "{stop_token_ids: [7], seed: null}"),
        (["ban_phrases=number #1"], "steps: [ban_phrases: ['number #1']]"),
        (["stop_loops"], "stop_loops: true"),
        (["stop_loops=4", "stop_loops.min_length=9"], "stop_loops: {repeats: 4, min_length: 9}"),
        (["terminal=greedy"], "terminal: greedy"),
    ],
)
def test_set_means_what_a_preset_would(changes, preset):
    assert with_changes(SamplerConfig(), changes) == SamplerConfig.from_yaml(preset)


def test_a_loop_is_not_blamed_on_the_budget_alone(generate):
    looping = ("--set", "logit_bias={100: 99}", "--set", "stop_loops.min_length=4")
    assert "cut off to end a loop" in generate(*looping).err


def test_a_schema_or_a_pattern_on_the_command_line(run, generate):
    assert generate("--json-schema", '{"const": [1]}').out.replace(" ", "").split() in (
        ["[1]"],
        ["[", "1", "]"],
    )
    assert run("check", "--regex", "a+b", "--text", "aab")[:2] == (
        0,
        "--regex: ok (regex)\n--regex: the text matches\n",
    )
    assert run("check", "--regex", "a+b", "--text", "aac").status == 1
    assert run("check", "--regex", "a(").status == 1
    assert run("check", "--json-schema", '{"type": "integer"}', "--text", "1.5").status == 1
    assert "--json-schema" in run("check", "--json-schema", "{type: integer}").err
    assert run("check").status == 2


@pytest.mark.parametrize(
    ("name", "text", "format"),
    [
        ("Modelfile", "FROM llama3\nPARAMETER temperature 1\n", "ollama"),
        ("my preset.json", '{"temp": 0.7, "rep_pen": 1.1}', "sillytavern"),
        ("typo.yaml", "stepz: [dry]", None),
    ],
)
def test_another_programs_file_as_a_preset_points_to_convert(generate, name, text, format):
    status, _, err = generate("--preset", save(name, text))
    assert status == 1
    assert re.findall(r"like (\w+) settings.*nobody-sampler convert", err) == ([format] if format else [])


@pytest.mark.parametrize(
    ("text", "is_order"),
    [
        ('{"age": 3, "name": "Al"}', True),
        ('{"age": 3, "name": 5}', True),
        ('{"name": "Al", "age": "3"}', False),
        ('{"ages": 3, "name": "Al"}', False),
    ],
)
def test_check_names_the_order_of_keys_only_when_that_is_the_cause(run, text, is_order):
    status, out, _ = run("check", "--json-schema", json.dumps(PERSON), "--text", text)
    assert (status, "key_order" in out) == (1, is_order)


def test_a_schema_may_be_a_python_type(run, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    Path("shop").mkdir()
    save("shop/stock_models.py", "from pydantic import BaseModel\nclass Item(BaseModel):\n    count: int\n")
    for name in ("shop.stock_models:Item", "shop/stock_models.py:Item"):
        assert run("check", "--json-schema", name, "--text", '{"count": 1}').status == 0
        assert run("check", "--json-schema", name, "--text", '{"count": "1"}').status == 1
    status, _, err = run("check", "--json-schema", "shop.stock_models:Itme")
    assert status == 1 and "has no attribute 'Itme'" in err


def test_a_command_freezes_the_collector_once_the_model_is_loaded(generate):
    gc.unfreeze()
    assert generate("--max-tokens", 1).status == 0
    assert gc.get_freeze_count() > 10_000
    gc.unfreeze()


def test_an_overruled_number_is_shown_and_refused(run, monkeypatch):
    schema = {
        "properties": {"days": {"type": "integer", "maximum": 90}},
        "required": ["days"],
        "type": "object",
    }
    script = [*tokenizer().encode('{"days": 365}'), tokenizer().eos_token_id]

    def logits(_, tokens, count):  # it wants the script, and once overruled it wants to end
        start = len(tokens) - tokens[::-1].index(tokenizer().convert_tokens_to_ids("<|im_start|>")) + 3
        rows = np.zeros((count, 49152), np.float32)
        rows[:, script[-2]] = 10
        for row, end in zip(rows, range(len(tokens) - count + 1, len(tokens) + 1), strict=True):
            if tokens[start:end] == script[: end - start] and end - start < len(script):
                row[script[end - start]] = 20
        return rows

    monkeypatch.setattr(TransformersModel, "logits", logits)
    asking = ("--model", tiny_llama_folder(), "--preset", "greedy", "--json-schema", json.dumps(schema))
    line = "Overruled: for /days the model wanted 365\n"
    status, out, err = run("generate", "Hi", *asking)
    assert (status, out) == (3, '{"days": 36}\n') and line in err and "OverruledError" in err
    assert run("generate", "Hi", *asking, "--trace").out.endswith(line)
    assert run("explain", "Hi", *asking).out.endswith(f'{{"days": 36}}\n{line}')
    status, out, _ = run("extract", save("t.txt", "Hi"), *asking, "--batch-size", 1)
    assert (status, json.loads(out)["overruled"]) == (3, {"/days": "365"}) and "value" not in json.loads(out)
