"""A stranger's preset, settings file or tokenizer costs little, and a user's large one still opens."""

import math

import pytest

from nobody_sampler import LimitError, Limits, SamplerConfig, build_sampler
from tests.constraints.capped import run_capped

HELPERS = """
from pathlib import Path
from nobody_sampler.formats import import_settings
yaml, data = SamplerConfig.from_yaml, SamplerConfig.from_dict
def saved(name, content):
    Path(folder, name).write_text(content if isinstance(content, str) else json.dumps(content))
    return Path(folder, name)
def settings(name, content): import_settings(saved(name, content))
def tokenizer(vocab, stages=({"type": "ByteLevel"},), **more):
    decoder = {"type": "Sequence", "decoders": stages}
    saved("tokenizer.json", {"model": {"vocab": vocab}, "decoder": decoder} | more)
    Vocabulary.from_pretrained(folder)
def dry(count): return [{"dry": {"seq_breakers": [f"{i} {j}" for j in range(64)]}} for i in range(count)]
"""
HOSTILE = {
    """yaml("stop_token_ids: [" + "1," * 4_000_000 + "]")""": "LimitError",
    """yaml("steps: [&a {bad_words: [" + "[1]," * 9000 + "]}" + ", *a" * 99 + "]")""": "LimitError",
    """yaml("".join(f"%TAG !a{i}! x\\n" for i in range(400_000)) + "---")""": "ConfigError",
    """yaml("\\n" * 8_000_000 + "x: 1")""": "ConfigError",
    """yaml("steps: [top_k: 0x" + "1" * 8_000_000 + "]")""": "ConfigError",
    """SamplerConfig.from_json('{"steps": [' + "[]," * 2_666_000 + "1]}")""": "LimitError",
    """data({"steps": [{"dry": {"seq_breakers": [[None] * 260_000]}}]})""": "ConfigError",
    """data({"steps": [{"logit_bias": [[]] * 260_000}]})""": "ConfigError",
    """data({"stop_token_ids": [[]] * 100_000})""": "ConfigError",
    """data({"stop_token_ids": [1] * 100_001})""": "LimitError",
    """data({"stop_strings": ["a"] * 10_001})""": "LimitError",
    """data({"steps": dry(65)})""": "LimitError",
    """data({"steps": dry(64)}).compile(Vocabulary([b"%d" % i for i in range(260_000)], [0]))""": "ok",
    """settings("Modelfile", "FROM x\\n" + 'PARAMETER stop "a"\\n' * 100_000)""": "LimitError",
    """settings("Modelfile", "FROM x\\n" * 1_000_000)""": "LimitError",
    """settings("Modelfile", 'SYSTEM "' + '" x' * 2_000_000)""": "ConfigError",
    """settings("a.json", {"samplers": ["top_k"] * 100_000})""": "ConfigError",
    """settings("a.json", {"tfs": 1, "custom_token_bans": "1," * 4_000_000})""": "LimitError",
    """settings("a.json", {"sample_step": {}, "steps": [{"type": "dry"}] * 100_000})""": "LimitError",
    """import_settings({"model": "m", "stop_token_ids": [1] * 5_000_000})""": "LimitError",
    """tokenizer({"a": 0, "b": 2**20 - 1})""": "ok",
    """tokenizer({"a": 0, "b": 2**20})""": "LimitError",
    """tokenizer({"a": 0}, added_tokens=[{"id": 2**31, "content": "b"}])""": "LimitError",
    """tokenizer({"a" * 4097: 0})""": "LimitError",
    """tokenizer({"a": 0}, [{"type": "Fuse"}] * 9)""": "LimitError",
    """tokenizer({"a": 0}, [{"type": "Replace", "pattern": {"String": "a"}, "content": "a" * 99}] * 8)""": (
        "LimitError"
    ),
    """saved("tokenizer.json", "[" + "[]," * 20_000_000); Vocabulary.from_pretrained(folder)""": "LimitError",
    """saved("tokenizer.json", " " * 70_000_000); Vocabulary.from_pretrained(folder)""": "LimitError",
}


def test_a_strangers_file_costs_one_quick_error(tmp_path):
    programs = {line: f"folder = {str(tmp_path)!r}\n{HELPERS}\n{line}" for line in HOSTILE}
    assert run_capped(programs, seconds=5) == HOSTILE


def test_a_ban_on_every_token_of_a_large_vocabulary_still_opens():
    config = build_sampler().logit_bias(dict.fromkeys(range(262_143), -math.inf)).dist()
    assert SamplerConfig.from_json(config.to_json()) == config


@pytest.mark.parametrize("read", [SamplerConfig.from_yaml, SamplerConfig.from_json])
def test_yaml_and_json_count_values_alike(read):
    text = '{"seed": 1, "stop_token_ids": [1, 2, 3]}'
    assert read(text, limits=Limits(max_values=6)).stop_token_ids == (1, 2, 3)
    with pytest.raises(LimitError, match="max_values is 5"):
        read(text, limits=Limits(max_values=5))
