"""Each program's order, hidden defaults and spellings, and the rule that nothing is dropped in silence."""

import json
import math
import random

import pytest

from nobody_sampler import Grammar, JsonSchema, SamplerPresets, build_sampler
from nobody_sampler.errors import ConfigError, SamplerError
from nobody_sampler.formats import import_settings
from nobody_sampler.formats.programs import PROGRAMS
from tests.vocabulary.gguf_files import write_random_model

B = build_sampler().seed(None)
LLAMA_CUTS = B.top_k(40).top_p(0.95).min_p(0.05)
SCHEMA = {"type": "object", "properties": {"é": {"type": "integer"}}}
MODELFILE = '''# A comment
from llama3.2
SYSTEM """
PARAMETER temperature 9
"""
parameter  Temperature 1.2
TEMPLATE "{{ .Prompt }}
PARAMETER top_k 1"
MESSAGE user Is "this" fine?
PARAMETER stop "<|end of turn|>"
PARAMETER stop Café:
PARAMETER repeat_penalty 1.1
PARAMETER repeat_last_n -1
PARAMETER min_p 1e-3
PARAMETER num_ctx 4096
'''


@pytest.mark.parametrize(
    ("data", "format", "expected"),
    [
        ({"eos_token_id": 2}, "transformers", B.greedy()),
        (
            {"do_sample": True, "top_p": 0.9, "temperature": 2, "repetition_penalty": 1.1, "min_p": None},
            "transformers",
            B.penalties(1.1, penalty_last_n=-1).temperature(2).top_k(50).top_p(0.9).dist(),
        ),
        ({"n_predict": -1}, "llama.cpp", LLAMA_CUTS.temperature(0.8).dist()),
        (
            {"samplers": ["temp", "Min-P", "adaptive_p", "dry"], "adaptive_target": 0.3, "dry_multiplier": 1},
            "llama.cpp",
            B.temperature(0.8).min_p(0.05).dry(1, penalty_last_n=64).adaptive_p(0.3),
        ),
        (
            {"samplers": "tk", "dynatemp_range": 0.5, "logit_bias": [[5, False], [6, 1.5]], "seed": 7},
            "llama.cpp",
            B.logit_bias({5: -math.inf, 6: 1.5}).dynamic_temperature(0.8, 0.5).top_k(40).seed(7).dist(),
        ),
        ({"mirostat": 1, "mirostat_tau": 4}, "llama.cpp", B.temperature(0.8).mirostat_v1(4)),
        ({"repeat_penalty": 1.2, "temperature": -1}, "llama.cpp", B.penalties(1.2).greedy()),
        ({"repeat_penalty": 1.2, "repeat_last_n": 0, "temperature": 1}, "llama.cpp", LLAMA_CUTS.dist()),
        (
            {"samplers": [], "grammar": 'root ::= "a"', "max_tokens": 9},
            "llama.cpp",
            B.constrain(Grammar('root ::= "a"', "gbnf")).max_tokens(9).dist(),
        ),
        (
            {"samplers": [], "json_schema": {}},
            "llama.cpp",
            B.constrain(JsonSchema({"type": "object"})).dist(),
        ),
        (
            {
                "model": "m",
                "top_p": 0.5,
                "temperature": 0.7,
                "presence_penalty": 1,
                "logit_bias": {"3": -100},
            },
            "openai",
            B.logit_bias({3: -math.inf})
            .penalties(penalty_present=1, penalty_last_n=-1, include_prompt=False)
            .temperature(0.7)
            .top_p(0.5),
        ),
        (
            {"temperature": 0, "stop": "\n", "max_tokens": 5},
            "openai",
            B.stop(strings=["\n"]).max_tokens(5).greedy(),
        ),
        (
            {"response_format": {"type": "json_schema", "json_schema": {"name": "n", "schema": SCHEMA}}},
            "openai",
            B.constrain_with_json_schema(SCHEMA),
        ),
        (
            {"response_format": {"type": "json_object"}},
            "openai",
            B.constrain_with_json_schema({"type": "object"}),
        ),
        ({"response_format": {"type": "text"}}, "openai", B),
        (
            {"model": "m", "format": SCHEMA, "options": {"top_k": 0, "seed": 3}},
            "ollama",
            B.top_p(0.9).temperature(0.8).seed(3).constrain_with_json_schema(SCHEMA),
        ),
        (
            {
                "temperature_last": True,
                "temperature": 2,
                "eta_cutoff": 3,
                "repetition_penalty": 1.1,
                "top_a": 0.2,
            },
            "webui",
            B.penalties(1.1, penalty_last_n=1024).eta_cutoff(0.0003).top_a(0.2).temperature(2),
        ),
        (
            {"repetition_penalty_range": 0, "dry_multiplier": 0.5, "dry_sequence_breakers": '"\\n", ","'},
            "webui",
            B.dry(0.5, seq_breakers=["\n", ","]),
        ),
        (
            {"sampler_priority": "min_p\ndynamic_temperature", "min_p": 0.1, "dynamic_temperature": True}
            | {"dynatemp_low": 0.6, "dynatemp_high": 1.2},
            "webui",
            B.min_p(0.1).dynamic_temperature(0.9, 0.3),
        ),
        (
            {"temp": 1, "rep_pen": 1.2, "rep_pen_range": 0, "json_schema": {}, "banned_tokens": "[4, 5]\n"},
            "sillytavern",
            B.bad_words([[4], [5]]).penalties(1.2, penalty_last_n=-1),
        ),
    ],
)
def test_the_format_is_recognised_and_gives_the_programs_chain(data, format, expected):
    imported = import_settings(data)
    assert (imported.format, imported.config) == (format, getattr(expected, "build", lambda: expected)())


@pytest.mark.parametrize(
    ("data", "named"),
    [
        ({"n_predict": 5}, "top_k 40, top_p 0.95, min_p 0.05, temperature 0.8"),
        ({"eos_token_id": 2, "temperature": 0.6}, "temperature: not carried"),
        ({"eos_token_id": 2, "sequence_bias": [[[1, 2], 1.0]]}, "[1, 2]"),
        ({"eos_token_id": 2, "dry_multiplier": 0.8}, "dry_multiplier"),
        ({"samplers": ["top_k"], "xtc_probability": 0.5}, "xtc_probability"),
        ({"samplers": ["top_z"]}, "top_z"),
        ({"n_predict": 5, "adaptive_target": 0.5}, "adaptive_target"),
        ({"mirostat": 2, "repeat_penalty": 1.3}, "repeat_penalty"),
        ({"n_predict": 5, "logit_bias": [["Hello", 1]]}, "Hello"),
        ({"repeat_penalty": 1.1, "repeat_last_n": -1}, "repeat_last_n"),
        ({"model": "m", "n": 3}, "n is 3"),
        ({"model": "m", "response_format": {"type": "json_object"}, "stop": ["}"]}, "stop"),
        ({"temp": 1, "encoder_rep_pen": 1.07}, "encoder_rep_pen"),
        ({"temp": 1, "banned_tokens": '"shivers"'}, "shivers"),
        ({"mirostat_mode": 2, "temperature": 2, "temperature_last": True}, "temperature"),
    ],
)
def test_what_is_assumed_or_not_carried_is_named(data, named):
    assert named in " ".join(import_settings(data).notes)


def test_what_is_off_is_not_mentioned():
    off = {
        "temperature_last": False,
        "guidance_scale": 1,
        "penalty_alpha": 0,
        "unheard_of": False,
        "num_beams": 1,
    }
    assert import_settings(off).notes == ()


@pytest.mark.parametrize(
    ("data", "place"),
    [
        ({"do_sample": False, "num_beams": 4}, "num_beams"),
        ({"do_sample": False, "penalty_alpha": 0.6}, "penalty_alpha"),
        ({"grammar": 'root ::= "a"', "grammar_lazy": True}, "grammar_lazy"),
        ({"grammar": 'root ::= "a"', "json_schema": {"type": "string"}}, "grammar, json_schema"),
        ({"mirostat": 3}, "mirostat"),
        ({"temp": "0,7"}, "temp"),
        ({"temp": True}, "temp"),
        ({"temp": math.nan}, "temp"),
        ({"temp": 1, "rep_pen": -1}, "rep_pen"),
        ({"response_format": {"type": "xml"}}, "response_format"),
    ],
)
def test_what_is_no_chain_or_no_value_is_refused_under_its_own_key(data, place):
    with pytest.raises(ConfigError) as caught:
        import_settings(data)
    assert caught.value.place == place


def test_settings_without_a_mark_are_not_guessed():
    data = {"temperature": 1.5, "top_k": 40, "top_p": 0.9}
    with pytest.raises(ConfigError, match="Name the format"):
        import_settings(data)
    assert import_settings(data, "webui").config == B.temperature(1.5).top_k(40).top_p(0.9).dist()
    assert import_settings(data, "ollama").config == B.top_k(40).top_p(0.9).temperature(1.5).dist()
    with pytest.raises(ConfigError, match=r"llama\.cpp"):
        import_settings(data, "llamacpp")


@pytest.mark.parametrize("format", [*PROGRAMS, "nobodywho"])
def test_any_value_under_any_key_gives_a_config_or_our_error(format):
    odd = [
        None,
        True,
        -1,
        0,
        0.5,
        10**400,
        math.inf,
        "",
        "x",
        "[",
        [],
        [[]],
        [1],
        [[1, 2]],
        {},
        {"a": {}},
        [{}],
    ]
    odd += [{"type": "dist"}, [{"type": "dry", "value": 1}], [{"type": []}], [{"type": "regex", "value": 1}]]
    program = PROGRAMS.get(format)
    keys = (
        [*program.keys, *program.unsupported]
        if program
        else ["steps", "sample_step", "seed", "grammar_steps"]
    )
    generator, outcomes = random.Random(0), set()
    for _ in range(1500):
        data = {key: generator.choice(odd) for key in generator.sample(keys, 2)}
        try:
            import_settings(
                {f"general.sampling.{k}": v for k, v in data.items()} if format == "gguf" else data, format
            )
            outcomes.add("config")
        except SamplerError:
            outcomes.add("error")
    assert outcomes == {"config", "error"}


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_files_as_people_save_them(tmp_path, encoding, newline):
    ollama = B.penalties(1.1, penalty_last_n=-1).top_k(40).top_p(0.9).min_p(0.001).temperature(1.2)
    files = {
        "café.txt": (MODELFILE, ollama.stop(strings=["<|end of turn|>", "Café:"]).dist()),
        "Preset.YML": ("# crème\nmin_p: 1e-3\ntop_k: 20\n", B.top_k(20).min_p(0.001).dist()),
        "request": ('{\n\t"samplers": "m",\n\t"min_p": 1e-3\n}', B.min_p(0.001).dist()),
    }
    for name, (text, expected) in files.items():
        (tmp_path / name).write_text(text, encoding=encoding, newline=newline)
        assert import_settings(tmp_path / name).config == expected


@pytest.mark.parametrize(
    ("name", "text", "line"),
    [
        ("Modelfile", 'FROM x\nSYSTEM """never closed\nPARAMETER top_k 1\n', 2),
        ("Modelfile", "FROM x\n\nPARAMETR top_k 1\n", 3),
        ("Modelfile", "# nothing\n", None),
        ("Modelfile", "FROM x\nPARAMETER top_k 4\nPARAMETER top_p 0,9\n", 3),
        ("a.yaml", "top_k: 4\ntop_p: high\n", 2),
        ("a.yaml", "top_k: 4\ntop_k: 5\n", 2),
        ("a.json", '{"temp": 1,\n}', 2),
    ],
)
def test_an_error_in_a_file_has_its_line(tmp_path, name, text, line):
    (tmp_path / name).write_text(text)
    with pytest.raises(ConfigError) as caught:
        import_settings(tmp_path / name)
    assert (caught.value.file, caught.value.line) == (str(tmp_path / name), line)


def test_gguf_metadata(tmp_path):
    sampling = {
        "temp": 0.6,
        "top_p": 0.8,
        "penalty_repeat": 1.05,
        "sequence": "temperature;top_p;min_p;penalties",
    }
    path = write_random_model(tmp_path / "model.gguf", sampling=sampling)
    assert import_settings(path).config == B.temperature(0.6).top_p(0.8).min_p(0.05).penalties(1.05).dist()


NOBODYWHO = (
    '{"grammar_steps":[{"type":"regex","value":"yes|no"}],"steps":[{"type":"top_k","value":{"top_k":20}},'
    '{"type":"top_p","value":{"min_keep":1,"top_p":0.95}},{"type":"temperature","value":{"temperature":0.6}}],'
    '"sample_step":{"type":"dist"},"seed":1234}'
)


def test_nobodywho_in_each_of_its_layouts():
    current = json.loads(NOBODYWHO)
    constraints = current.pop("grammar_steps")
    inline = current | {"steps": constraints + current["steps"]}
    for data in (json.loads(NOBODYWHO), current | {"constraining_steps": constraints}, inline):
        assert import_settings(data).config == SamplerPresets.constrain_with_regex("yes|no")


def test_nobodywhos_odd_spellings():
    def read(*steps):
        entries = [{"type": kind, "value": value} for kind, value in steps]
        return import_settings(
            {"steps": entries, "sample_step": {"type": "greedy"}, "seed": 2**32 - 1}
        ).config

    bias = ("logit_bias", {"biases": {"1": None, "2": -3.4e38, "3": 2.0}})
    assert (
        read(bias, ("top_k", {"top_k": -1}))
        == B.logit_bias({1: -math.inf, 2: -math.inf, 3: 2}).top_k(0).greedy()
    )
    grammar = {"trigger_on": None, "root": "b", "grammar": 'a ::= "a"\nb ::= "b"'}
    assert read(("grammar", grammar)).constraint.matches("b")
    assert read(("lark_with_slices", ['start: "c"', []])).constraint.matches("c")
    for step in (("grammar", grammar | {"trigger_on": "<tool>"}), ("top_z", {}), ("top_p", {"top_p": 0.5})):
        with pytest.raises(ConfigError, match=r"steps\[0\]"):
            read(step)


@pytest.mark.corpus
def test_real_files_import_or_are_refused_with_the_reason(data_dir):
    tavern = B.penalties(1.21, penalty_last_n=-1).top_k(91).top_p(0.21).eta_cutoff(0.001078).top_a(0.75)
    big_o = B.penalties(1.01, penalty_last_n=1024).temperature(0.87).top_k(85).top_p(0.99).typical_p(0.68)
    expected = {
        "hf_smollm2_generation_config": B.greedy(),
        "ollama_mario": B.top_k(40).top_p(0.9).dist(),
        "sillytavern_beam_search": "Beam search",
        "sillytavern_default": B.penalties(1.1, penalty_last_n=-1).top_p(0.95).min_p(0.01).dist(),
        "sillytavern_deterministic": B.penalties(1.18, penalty_last_n=-1).greedy(),
        "sillytavern_miro_gold": B.temperature(1.17).mirostat_v2(9.91, 1),
        "sillytavern_titanic": tavern.temperature(1.01).dist(),
        "sillytavern_universal_light": B.temperature(1.25).min_p(0.1).dist(),
        "textgen_webui_big_o": big_o.tail_free(0.68).dist(),
        "textgen_webui_contrastive_search": "Contrastive search",
        "textgen_webui_creative": B.min_p(0.02).xtc(0.5, 0.1).dist(),
        "textgen_webui_deterministic": B.greedy(),
        "textgen_webui_qwen3_thinking": B.temperature(0.6).top_k(20).top_p(0.95).dist(),
    }
    paths = {path.stem: path for path in (data_dir / "foreign_presets").iterdir() if path.suffix != ".md"}
    assert paths.keys() == expected.keys()
    for name, wanted in expected.items():
        if isinstance(wanted, str):
            with pytest.raises(ConfigError, match=wanted):
                import_settings(paths[name])
        else:
            imported = import_settings(paths[name])
            assert imported.config == wanted, name
            assert not any("that we know" in note for note in imported.notes)


@pytest.mark.parametrize(("written", "window"), [(-1, -1), (-2, 0), (5, 5)])
def test_only_minus_one_is_the_whole_history_in_nobodywhos_penalties(written, window):
    value = {"penalty_last_n": written, "penalty_repeat": 1.1, "penalty_freq": 0, "penalty_present": 0}
    settings = {"steps": [{"type": "penalties", "value": value}], "sample_step": {"type": "dist"}}
    assert import_settings(settings).config.steps[0].penalty_last_n == window


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ({"prompt": "", "rep_pen": 1.1, "sampler_seed": -1, "sampler_priority": []}, "koboldcpp and webui"),
        ({"prompt": "", "rep_pen": 1.1, "n_predict": 9, "repeat_last_n": 0}, "llama.cpp and koboldcpp"),
        ({"messages": [], "max_tokens": 9, "top_a": 0.1}, "webui and openai"),
        ({"mirostat_mode": 2, "repeat_last_n": 9}, "webui and llama.cpp"),
        ({"order": [2, 3, 0], "top_a": 0, "tail_free_sampling": 0.9}, "another program.*tail_free_sampling"),
        ({"top_a": 0.1, "prompt_order": [1]}, "another program"),
    ],
)
def test_settings_are_not_taken_for_another_programs(data, words):
    with pytest.raises(ConfigError, match=words) as caught:
        import_settings(data)
    assert "Name the format" in caught.value.remedy
