"""Kobold's numbered order and koboldcpp's defaults; what Ollama has dropped, and how it reads quotes."""

import math

import pytest

from nobody_sampler import ConfigError, build_sampler
from nobody_sampler.formats import import_settings

B = build_sampler().seed(None)
KOBOLD = B.top_k(100).top_p(0.92).temperature(0.75)
ALL_ON = {"top_k": 9, "top_a": 0.1, "top_p": 0.8, "min_p": 0.02, "tfs": 0.7, "typical": 0.6, "rep_pen": 1.2}


@pytest.mark.parametrize(
    ("order", "expected"),
    [
        ([6, 0, 1, 3, 4, 2, 5], "penalties top_k top_a tail_free typical_p top_p min_p temperature"),
        ([], "penalties top_k top_a tail_free typical_p top_p min_p temperature"),
        ([5, 4, 3, 2, 1, 0, 6], "temperature typical_p tail_free top_p min_p top_a top_k penalties"),
        ([0, 5], "top_k temperature"),
    ],
)
@pytest.mark.parametrize(("key", "format"), [("temp", "sillytavern"), ("temperature", "koboldcpp")])
def test_sampler_order(key, format, order, expected):
    more = {"sampler_order": order, key: 2, "dry_multiplier": 1, "xtc_probability": 0.5}
    imported = import_settings(ALL_ON | more | {"temperature_last": True})
    assert (imported.format, imported.config.processor_names()) == (format, ["dry", *expected.split(), "xtc"])
    assert any(note.startswith("rep_pen") for note in imported.notes) == ("penalties" not in expected)


def test_sillytavern_says_which_of_its_orders_it_took():
    preset = {"temp": 2, "top_k": 5, "sampler_order": [0, 5], "samplers": ["temperature", "top_k"]}
    for left_out, first, note in [
        ("sampler_order", "top_k", "is sampler_priority, not samplers."),
        ("sampler_priority", "top_k", "is sampler_order, not samplers."),
    ]:
        data = preset | {"sampler_priority": ["top_k", "temperature"], left_out: None}
        imported = import_settings(data)
        assert imported.config.steps[0].name == first and imported.notes[0].endswith(note)
    assert import_settings(preset | {"sampler_order": None}).config == B.temperature(2).top_k(5).dist()


@pytest.mark.parametrize("order", [[7], [-1], ["top_k"], "6,0", [True]])
def test_a_sampler_order_holds_kobolds_numbers(order):
    with pytest.raises(ConfigError, match="from 0 to 6"):
        import_settings({"temp": 1, "sampler_order": order})


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"max_context_length": 4096, "sampler_seed": 0}, KOBOLD.dist()),
        (
            {"max_length": 80, "sampler_seed": 5, "stop_sequence": ["You:"]},
            KOBOLD.max_tokens(80).seed(5).stop(strings="You:").dist(),
        ),
        (
            {"rep_pen": 1, "repetition_penalty": 1.1, "temperature": 0},
            B.penalties(1.1, penalty_last_n=320).greedy(),
        ),
        (
            {"rep_pen": 1.1, "rep_pen_range": 0, "mirostat": 2, "dynatemp_range": 0.5},
            B.penalties(1.1, penalty_last_n=1).temperature(0.75).mirostat_v2(),
        ),
        (
            {"genkey": "a", "dry_multiplier": 1, "logit_bias": {"3": -200, "4": 200}, "temperature": 0},
            B.logit_bias({3: -math.inf, 4: 100}).dry(1, penalty_last_n=320, seq_breakers=[]).greedy(),
        ),
        (
            {"genkey": "a", "dynatemp_range": 0.25, "xtc_probability": 0.5},
            B.top_k(100).top_p(0.92).dynamic_temperature(0.75, 0.25).xtc(0.5, 0.2).dist(),
        ),
        (
            {"genkey": "a", "top_p": 1, "adaptive_target": 0.4},
            B.top_k(100).min_p(0.002).temperature(0.75).adaptive_p(0.4),
        ),
    ],
)
def test_a_koboldcpp_request(fields, expected):
    imported = import_settings({"prompt": "Once"} | fields)
    assert (imported.format, imported.config) == ("koboldcpp", expected)
    assert not any("that we know" in note for note in imported.notes)


def modelfile(tmp_path, text):
    (tmp_path / "Modelfile").write_text(f"FROM x\n{text}", encoding="utf-8")
    return import_settings(tmp_path / "Modelfile")


def test_what_ollama_has_dropped_is_noted_with_our_step(tmp_path):
    on = "PARAMETER mirostat 2\nPARAMETER tfs_z 0.5"
    for imported in (modelfile(tmp_path, on), import_settings({"options": {"mirostat": 2, "tfs_z": 0.5}})):
        assert imported.config == B.top_k(40).top_p(0.9).temperature(0.8).dist()
        assert "mirostat_v2" in imported.notes[1] and "tail_free" in imported.notes[2]
    assert "tail_free" in import_settings({"n_predict": 1, "tfs_z": 0.5}).notes[0]
    assert (
        modelfile(tmp_path, "PARAMETER mirostat 0\nPARAMETER tfs_z 1.0").notes
        == modelfile(tmp_path, "").notes
    )


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ('"""a """b""" c\nPARAMETER top_k 1\n"""', 'a """b""" c\nPARAMETER top_k 1\n'),
        ('"""say "a""""', 'say "a"'),
        ('""""a" b"""  ', '"a" b'),
        ('"a "b" c"', 'a "b" c'),
        ('"a" b\n# c"', 'a" b\n# c'),
        ('""a""', '"a"'),
        ('a "b', 'a "b'),
        ('  " a "\t', " a "),
    ],
)
def test_a_quoted_value_ends_only_at_the_end_of_a_line(tmp_path, written, value):
    text = f"SYSTEM {written}\nPARAMETER stop {written}\nTEMPLATE \nPARAMETER temperature 0"
    assert modelfile(tmp_path, text).config == B.stop(strings=value).greedy()
