"""Presets and settings as people paste and type them."""

import pytest

from nobody_sampler import ConfigError, SamplerConfig, build_sampler
from nobody_sampler.formats import import_settings
from nobody_sampler.steps.catalogue import SHIFT_STEPS, TERMINALS

CAUSES = ("fence", "no-break space", "comment", "trailing comma", "curly", "Python", "decimal")
PASTED = [
    ("json", '```json\n{"seed": 1}\n```', "fence"),
    ("json", 'Here it is:\n\n```\n{"seed": 1}\n```', "fence"),
    ("json", '{"seed": 1}\n```', "fence"),
    ("json", '{\n\xa0\xa0"seed": 1}', "no-break space"),
    ("json", '{"seed":\u202f1}', "no-break space"),
    ("json", '// mine\n{"seed": 1}', "comment"),
    ("json", '{"seed": 1, /* mine */ "a": 1}', "comment"),
    ("json", '{"seed": 1 # mine\n}', "comment"),
    ("json", '{"seed": 1,\n}', "trailing comma"),
    ("json", '{"a": [1, 2, ]}', "trailing comma"),
    ("json", '{"seed": 1},', "trailing comma"),
    ("json", "{“seed”: 1}", "curly"),
    ("json", "{'seed': 1}", "Python"),
    ("json", '{"seed": None}', "Python"),
    ("json", '{"seed": 0,7}', "decimal"),
    ("json", '{"a": "// \xa0 ``` ,}" "seed": 1}', None),
    ("yaml", "```yaml\nseed: 1\n```", "fence"),
    ("yaml", "Try this:\n\n```yaml\nseed: 1\n```", "fence"),
    ("yaml", "seed:\xa01", "no-break space"),
    ("yaml", "seed:\xa01\nmax_tokens: 2", "no-break space"),
    ("yaml", "seed: 1\n\xa0\nmax_tokens: 2", "no-break space"),
    ("yaml", "seed: 1\xa0# mine", "no-break space"),
    ("yaml", "a:\n\xa0\xa0- top_k: 40", "no-break space"),
    ("yaml", "a:\n  -\xa0top_k: 40", "no-break space"),
    ("yaml", "a: [b,\xa0c]", "no-break space"),
    ("yaml", "// mine\nseed: 1", "comment"),
    ("yaml", "seed: 1 // mine", "comment"),
    ("yaml", "seed: 1,\nmax_tokens: 2", "trailing comma"),
    ("yaml", 'a: "b",\nseed: 1', "trailing comma"),
    ("yaml", "seed: “1”", "curly"),
    ("yaml", "seed: 0,7", "decimal"),
    ("yaml", "a: 'b // \xa0' # \xa0\n seed: 1", None),
]


@pytest.mark.parametrize("read", [SamplerConfig.load, lambda path: import_settings(path, "llama.cpp")])
@pytest.mark.parametrize(("suffix", "text", "cause"), PASTED)
def test_the_remedy_names_the_cause_and_no_other(tmp_path, read, suffix, text, cause):
    (path := tmp_path / f"a.{suffix}").write_text(text, encoding="utf-8")
    with pytest.raises(ConfigError) as caught:
        read(path)
    assert [word for word in CAUSES if word in caught.value.remedy] == ([cause] if cause else [])
    assert caught.value.line


def test_a_fence_around_a_modelfile(tmp_path):
    (tmp_path / "Modelfile").write_text("```\nFROM x\n```")
    with pytest.raises(ConfigError, match="Markdown fence"):
        import_settings(tmp_path / "Modelfile")


def test_small_slips_that_can_mean_only_one_thing():
    assert SamplerConfig.from_yaml("version: 1.0\ndescription:") == SamplerConfig()
    with pytest.raises(ConfigError, match="empty"):
        SamplerConfig.from_json("\n")
    quoted = import_settings({"temperature": "2", "sampler_order": ["5", 0.0], "logit_bias": {"1": "-100"}})
    assert (
        quoted.config == build_sampler().logit_bias({1: "-inf"}).temperature(2).top_k(100).seed(None).dist()
    )


def test_a_no_break_space_that_is_text_is_kept():
    config = SamplerConfig.from_yaml("description: Note:\xa0a\xa0\nstop_strings: [a\xa0b, '\xa0c']")
    assert config.stop_strings == ("a\xa0b", "\xa0c")
    assert SamplerConfig.from_yaml(config.to_yaml()) == config


def test_a_quoted_number_is_a_number_where_text_is_not_taken():
    text = """
    version: "1"
    steps:
      - top_k: "40"
      - min_p: {p: '1e-3', min_keep: " 2"}
      - logit_bias: {"7": "-1.5", "8": "-inf"}
      - bad_words: [["1", "2"]]
      - dry: {multiplier: ".5", seq_breakers: ["1", 2]}
    terminal: {mirostat_v2: "4"}
    seed: "18446744073709551615"
    max_tokens: "9"
    stop_token_ids: ["3"]
    stop_strings: ["4"]
    """
    builder = build_sampler().top_k(40).min_p(0.001, 2).logit_bias({7: -1.5, 8: "-inf"}).bad_words([[1, 2]])
    builder = builder.dry(0.5, seq_breakers=["1", 2]).seed(2**64 - 1).max_tokens(9).stop([3], "4")
    assert SamplerConfig.from_yaml(text) == builder.mirostat_v2(4)
    adjusted = SamplerConfig.from_json('{"extends": "chat", "adjust": {"temperature": "0.3"}}')
    assert adjusted.steps[-1].temperature == 0.3
    schema = SamplerConfig.from_yaml("constraint: {json_schema: {const: '1'}, max_digits: '3'}").constraint
    assert (schema.max_digits, schema.schema) == (3, {"const": "1"})


@pytest.mark.parametrize("written", ["1.5", "1,000", "1_0", "nan", "٤", "", "9" * 5000])
def test_other_quoted_text_is_no_whole_number(written):
    with pytest.raises(ConfigError, match="top_k"):
        SamplerConfig.from_dict({"steps": [{"top_k": written}]})


@pytest.mark.parametrize(
    ("text", "offered"),
    [
        ("terminal: top_q", [kind.name for kind in TERMINALS]),
        ("terminal: {mirostat_v3: {tau: 4}}", [kind.name for kind in TERMINALS]),
        ("steps: [top_q]", [kind.name for kind in SHIFT_STEPS]),
        ("extends: default\nadjust: {top_q: 1}", ["top_k", "top_p", "temperature", "dist"]),
    ],
)
def test_a_misspelt_name_is_offered_only_what_can_stand_there(text, offered):
    with pytest.raises(ConfigError) as caught:
        SamplerConfig.from_yaml(text)
    guess, _, choices = caught.value.remedy.partition("The choices are: ")
    assert choices == ", ".join(offered) + "." and (not guess or guess.split("'")[1] in offered)


def test_a_misspelt_terminal_among_the_steps_is_sent_to_its_place():
    with pytest.raises(ConfigError, match="terminal: greedy"):
        SamplerConfig.from_yaml("steps: [gredy]")
