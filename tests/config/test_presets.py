"""Presets: the bundled ones, users' files, and text from strangers."""

import json
import math
import random
from pathlib import Path

import pytest
import yaml

from nobody_sampler import steps
from nobody_sampler.config import (
    LlamaCppParams,
    SamplerConfig,
    SamplerPresets,
    as_config,
    build_sampler,
    bundled_presets,
)
from nobody_sampler.config.constraints import constraint_from_file
from nobody_sampler.config.documents import read_yaml, write_yaml
from nobody_sampler.constraints import Choice, Grammar, JsonSchema, Regex
from nobody_sampler.errors import ConfigError, ConstraintError, LimitError, SamplerError, UnsupportedError
from nobody_sampler.limits import Limits

SAVED = Path(__file__).parents[1] / "data" / "preset_version_1.yaml"


def nobodywho(builder=None, top_k=20, top_p=0.95, temperature=0.6):
    return (builder or build_sampler()).top_k(top_k).top_p(top_p).temperature(temperature).dist()


def test_nobodywhos_presets():
    builder = build_sampler()
    assert SamplerPresets.default() == nobodywho()
    assert SamplerPresets.greedy() == builder.greedy()
    assert SamplerPresets.temperature(0.2) == nobodywho(temperature=0.2)
    assert SamplerPresets.top_k(3) == nobodywho(top_k=3)
    assert SamplerPresets.top_p(0.5) == nobodywho(top_p=0.5)
    assert SamplerPresets.dry() == nobodywho(builder.dry())
    assert SamplerPresets.json() == nobodywho(builder.constrain_with_json_schema({"type": "object"}))
    assert SamplerPresets.json() == SamplerPresets.constrain_with_json_schema('{"type": "object"}')
    assert SamplerPresets.constrain_with_regex("a|b") == nobodywho(builder.constrain(Regex("a|b")))
    assert SamplerPresets.constrain_with_grammar('start: "a"') == nobodywho(
        builder.constrain(Grammar('start: "a"'))
    )
    assert SamplerPresets.llama_cpp() == LlamaCppParams(seed=1234).to_config()
    with pytest.raises(ConfigError, match="temperature"):
        SamplerPresets.temperature(None)


@pytest.mark.parametrize("name", bundled_presets())
def test_bundled_presets_load_and_are_clean(name, byte_vocabulary):
    config = SamplerConfig.load(name)
    assert config.compile(byte_vocabulary).sample([0.0] * 257) in range(257)
    assert config.replace(max_tokens=99).lint() == []
    if name in ("factual", "chat", "creative"):
        assert getattr(SamplerPresets, name)() == config


def test_version_1_reads_and_writes_as_it_always_has():
    schema = {"type": "object", "properties": {"no": {"const": 1}}}
    builder = build_sampler().dry().logit_bias({7: 1.5, 3: -math.inf}).top_p(0.9, 2).infill().seed(None)
    builder = builder.constrain_with_json_schema(schema, key_order="any", after="</think>")
    config = builder.max_tokens(200).stop(token_ids=[5]).mirostat_v2(4, 0.2)
    assert SamplerConfig.load(SAVED) == config
    assert config.to_yaml() == SAVED.read_text().partition("\n")[2]
    assert json.loads(json.dumps(config.to_dict(), allow_nan=False)) == read_yaml(config.to_yaml())


AWKWARD = [
    "no",
    "null",
    "1e3",
    "0o7",
    "1_000",
    "2024-01-01",
    "<<",
    "=",
    "",
    " a ",
    "a: b",
    "#",
    "é😀",
    "-",
    "~",
]
AWKWARD += [
    "a\nb",
    "a\n",
    "\n a\n\nb\n\n",
    " a\nb ",
    "a\r\nb",
    "\t",
    "\x85",
    "\u2028",
    "\ufeff",
    "\x00",
    "a  b " * 60,
]
AWKWARD += [1, 1.0, True, None, 1e-7, 1e22, -0.0, 10**30, 0.1 + 0.2, [], {}]


def test_any_data_survives_yaml_exactly():
    rng = random.Random(0)

    def value(depth):
        if depth == 0 or rng.random() < 0.3:
            return rng.choice(AWKWARD)
        items = [value(depth - 1) for _ in range(rng.randint(1, 3))]
        return items if rng.random() < 0.5 else {str(rng.choice(AWKWARD)): item for item in items}

    for _ in range(300):
        data = {"constraint": value(3)}
        text = write_yaml(data)
        assert json.dumps(read_yaml(text)) == json.dumps(data) == json.dumps(yaml.safe_load(text)), text


@pytest.mark.parametrize(
    "constraint",
    [
        lambda: JsonSchema({"properties": {"z": {"const": 1}, "1": {"const": True}, "a": {"enum": AWKWARD}}}),
        lambda: JsonSchema(True, whitespace="compact", extra_keys=False, max_digits=5),
        lambda: JsonSchema(list[int]),
        lambda: Regex("yes|no\n", after="</think>"),
        lambda: Choice(["no", "1"]),
        lambda: Grammar('\n  a: b\n  b: "x"\n', start="a"),
        lambda: Grammar.builtin("csv"),
    ],
)
def test_constraints_round_trip(constraint):
    config = build_sampler().constrain(constraint()).dist()
    for form in ("yaml", "json", "dict"):
        again = getattr(SamplerConfig, f"from_{form}")(getattr(config, f"to_{form}")())
        assert again == config and again.to_json() == config.to_json()


def test_key_order_and_types_tell_schemas_apart():
    schemas = ["{properties: {a: {}, b: {}}}", "{properties: {b: {}, a: {}}}", "{const: 1}", "{const: true}"]
    assert len({SamplerConfig.from_yaml(f"constraint: {{json_schema: {schema}}}") for schema in schemas}) == 4


def test_scalars_follow_yaml_1_2():
    text = "[1e-3, .5, 010, 0x10, 0o10, -.inf, yes, no, on, 2024-01-01, 1:30, 1_0, TRUE, ~, '1', !!str 1]"
    expected = [
        0.001,
        0.5,
        10,
        16,
        8,
        -math.inf,
        "yes",
        "no",
        "on",
        "2024-01-01",
        "1:30",
        "1_0",
        True,
        None,
        "1",
        "1",
    ]
    assert repr(read_yaml(text)) == repr(expected)
    assert read_yaml("a: &a {1: x, true: y}\nb: {<<: *a, 1: z}")["b"] == {"1": "z", "true": "y"}


def test_extends_and_adjust(tmp_path):
    (tmp_path / "base").mkdir()
    (tmp_path / "base" / "words.lark").write_text('start: "é"', encoding="utf-8")
    (tmp_path / "base" / "base.yml").write_text(
        "steps: [{top_p: {p: 0.5, min_keep: 3}}, temp, top_p]\nterminal: {mirostat_v2: {eta: 0.3}}\n"
        "seed: 7\nconstraint: {file: words.lark, after: x}"
    )
    (tmp_path / "child.json").write_text(
        '{\n\t"extends": "base/base.yml", "adjust": {"nucleus": 0.7, "mirostat_v2": 2}}'
    )
    (tmp_path / "other.yaml").write_text("extends: child.json\nsteps: [top_k]\nconstraint: null\nseed: null")
    child = build_sampler().top_p(0.7, 3).temperature().top_p(0.7).seed(7).mirostat_v2(2, 0.3)
    loaded = as_config(tmp_path / "child.json")
    assert loaded.replace(constraint=None) == child
    assert loaded.constraint.matches("xé")
    assert as_config(str(tmp_path / "other.yaml")) == child.replace(steps=[steps.TopK()], seed=None)


def test_files_as_people_save_them(tmp_path):
    text = 'description: café\nsteps:\n  - min_p: 1e-3\nconstraint:\n  grammar: |\n    start: "é"\n'
    saved = "\ufeff" + text.replace("\n", "\r\n")
    (tmp_path / "a.YML").write_bytes(saved.encode())
    (tmp_path / "s.JSON").write_bytes('\ufeff{\r\n\t"const": "é"}'.encode())
    assert (
        SamplerConfig.load(tmp_path / "a.YML")
        == SamplerConfig.from_yaml(saved)
        == SamplerConfig.from_yaml(text)
    )
    assert constraint_from_file(tmp_path / "s.JSON", max_digits=3) == JsonSchema({"const": "é"}, max_digits=3)


@pytest.mark.parametrize(
    ("text", "position", "words"),
    [
        ("seed: 1\nstepz: []", (2, 1), "Did you mean 'steps'"),
        ("temperature: 0.3", (1, 1), "is a step"),
        ("steps:\n  - dry\n  - tempature: 1", (3, 5), "Did you mean 'temperature'"),
        ("steps:\n  - top_p: {top_p: 1, minkeep: 2}", (2, 23), "Did you mean 'min_keep'"),
        ("steps:\n  - top_p: {min_keep: 1, p: 2}", (2, 5), "less than or equal to 1"),
        ("steps:\n  - temperature: .nan", (2, 5), "finite"),
        ("steps:\n  - top_k: 1\n    top_p: 1", (2, 5), "its own dash"),
        ("steps:\n  - top_k:40", (2, 5), "Did you mean 'top_k'"),
        ("steps:\n  - top_a", (2, 5), "no default"),
        ("steps:\n  - ignore_eos: false", (2, 5), "no parameters"),
        ("steps: {top_k: 4}", (1, 1), "with a dash"),
        ("steps: [greedy]\nterminal: dist", (1, 9), "only one terminal"),
        ("terminal: [dist, greedy]", (1, 1), "one terminal"),
        ("terminal: top_k", (1, 1), "not a terminal"),
        ("description: é\nseed: 1\nseed: 2", (3, 1), "repeated"),
        ("steps:\n\t- dry", (2, 1), "tab"),
        ("steps:\n  - top_p:\n  \ttop_p: 1", (3, 3), "tab"),
        ("steps: [dry", (2, 1), "not valid YAML"),
        ("seed: 1\n---\nseed: 2", (2, 1), "second document"),
        ("seed: \x07", (1, 7), "character"),
        ("seed: " + "9" * 5000, (1, 7), "too many digits"),
        ("seed: !!python/name:os.getcwd ''", (1, 7), "tag"),
        ("steps: &a [*a]", (1, 12), "complete before"),
        ("version: 2\nnew_key: 1", (1, 1), "Upgrade"),
        ("extends: chatt", (1, 1), "Did you mean 'chat'"),
        ("extends: ./chat.yaml", (1, 1), "only SamplerConfig.load"),
        ("extends: chat\nadjust: {xtc: 1}", (2, 10), "no xtc to adjust"),
        ("steps: [top_k]\nadjust: {top_k: 1}", (2, 1), "inherits none"),
        ("constraint: {file: schema.json}", (1, 14), "only SamplerConfig.load"),
        ("constraint: {regexp: a}", (1, 14), "Did you mean 'regex'"),
        ("constraint: {regex: a, choice: [b]}", (1, 24), "exactly one"),
        ("constraint: {regex: a, key_order: any}", (1, 24), "option of regex"),
        ("stop_strings: [x]\nconstraint: {regex: a}", (1, 1), "cut a constrained text off"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_errors_say_where_and_what_to_do(text, position, words):
    with pytest.raises(ConfigError) as caught:
        SamplerConfig.from_yaml(text + "\n")
    assert (caught.value.line, caught.value.column) == position
    assert words in str(caught.value) and caught.value.remedy


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ('{"seed": 1,\n"seed": 2}', 2, "repeated"),
        ('{\n"seed": 1,}', 2, "JSON"),
        ('{\n"seed": NaN}', 2, "integer"),
    ],
)
def test_errors_in_json(text, line, words):
    with pytest.raises(ConfigError, match=words) as caught:
        SamplerConfig.from_json(text)
    assert caught.value.line == line


def test_an_error_names_the_file_that_holds_the_fault(tmp_path):
    files = {
        "a.yaml": "extends: b.yaml",
        "b.yaml": "seed: 1\nconstraint:\n  regex: '(a)\\1'",
        "c.yaml": "constraint: {file: d.gbnf}",
        "d.gbnf": 'root ::= "a"\nother ::= ) b',
        "e.yaml": "seed: 1\nextends: ./e.yaml",
        "f.yaml": "seed: 1\nextends: missing.yaml",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    for name, kind, file, line in [
        ("a.yaml", UnsupportedError, "b.yaml", 3),
        ("c.yaml", ConstraintError, "d.gbnf", 2),
        ("e.yaml", ConfigError, "e.yaml", 2),
        ("f.yaml", ConfigError, "f.yaml", 2),
    ]:
        with pytest.raises(kind) as caught:
            SamplerConfig.load(tmp_path / name)
        assert (Path(caught.value.file).name, caught.value.line) == (file, line)
    with pytest.raises(ConfigError, match="Did you mean 'creative'"):
        SamplerConfig.load("creativ")
    with pytest.raises(ConfigError, match=r"\.lark"):
        constraint_from_file(tmp_path / "a.yaml")


def test_input_past_the_limits_is_refused():
    bomb = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
    tower = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(300))
    for text in (bomb, tower, "steps: " + "[" * 100_000, "- " * 100_000, "#" * (8 * 2**20 + 1)):
        with pytest.raises(LimitError):
            SamplerConfig.from_yaml(text)
    with pytest.raises(LimitError, match="1,000 steps"):
        SamplerConfig.from_dict({"steps": ["dry"] * 1001})
    for depth in (300, 100_000):
        with pytest.raises(LimitError):
            SamplerConfig.from_json("[" * depth + "]" * depth)
    shared, circular = ["x"], []
    circular.append(circular)
    for _ in range(60):
        shared = [shared, shared]
    for data in (shared, circular):
        with pytest.raises(LimitError):
            SamplerConfig.from_dict({"steps": data})
    with pytest.raises(LimitError, match="max_nesting is 2"):
        SamplerConfig.from_yaml("steps: [{top_k: 1}]", limits=Limits(max_nesting=2))
    assert SamplerConfig.from_yaml("steps: [top_k]", limits=Limits(max_nesting=2)).steps == (steps.TopK(),)


def test_yaml_may_nest_right_up_to_the_limit():
    text = "[" * 128 + "{a: " * 128 + "1" + "}" * 128 + "]" * 128
    assert str(read_yaml(text)).count("{") == 128
    with pytest.raises(LimitError):
        read_yaml(f"[{text}]")


def test_a_damaged_preset_gives_a_config_or_our_error():
    original, rng, refused = SAVED.read_text(), random.Random(0), 0
    scraps = [
        *"[]{}:,-&*!|>'\"\t\n ?%\ud800",
        "null",
        "true",
        "-1",
        "²",
        "[[]]",
        "{a: 1}",
        ".inf",
        "*a",
        "&a ",
    ]
    for _ in range(600):
        at = rng.randrange(len(original))
        try:
            SamplerConfig.from_yaml(
                original[:at] + rng.choice(scraps) + original[at + rng.choice([0, 1, 4]) :]
            )
        except SamplerError as error:
            assert error.cause and error.remedy
            refused += 1
    assert 200 < refused < 600


@pytest.mark.parametrize(
    "junk", [None, True, -1, 1.5, "x", "", [], [[]], [None], {}, {"²": 1}, {1: {}}, b"x"]
)
def test_any_value_in_any_place_gives_a_config_or_our_error(junk):
    keys = ["version", "description", "extends", "steps", "terminal", "seed", "stop_strings", "constraint"]
    kinds = ["json_schema", "regex", "grammar", "choice", "builtin", "file"]
    presets = [junk, *({key: junk} for key in keys), {"extends": "chat", "adjust": junk}]
    presets += [{"constraint": {kind: junk}} for kind in kinds]
    presets += [
        {"constraint": {"json_schema": True, key: junk}} for key in ("key_order", "whitespace", "max_digits")
    ]
    presets += [{"constraint": {"grammar": 'start: "a"', key: junk}} for key in ("syntax", "start", "after")]
    presets += [{"steps": [{name: junk}]} for name in ("logit_bias", "bad_words", "dry", "infill")]
    for preset in presets:
        try:
            config = SamplerConfig.from_dict(preset)
        except SamplerError as error:
            assert error.remedy
        else:
            assert SamplerConfig.from_yaml(config.to_yaml()) == config
