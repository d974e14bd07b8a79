"""Other programs' bans on text become `ban_phrases`."""

import pytest

from nobody_sampler import ConfigError
from nobody_sampler.formats import export_settings, import_settings
from nobody_sampler.steps import BadWords, BanPhrases

TAVERN = {"temp": 1, "banned_tokens": '"shivers down"\r\n[4, 5]\r\n\r\ntapestry\r\n"{{char}} smirks"\r\n" "'}


@pytest.mark.parametrize(
    ("settings", "phrases", "case_sensitive"),
    [
        (TAVERN, ["shivers down", "tapestry"], False),
        ({"temp": 1, "send_banned_tokens": True, "global_banned_tokens": '"a b"'}, ["a b"], False),
        ({"max_context_length": 9, "banned_tokens": ["a b", ""]}, ["a b"], False),
        ({"max_context_length": 9, "banned_strings": ["a b"]}, ["a b"], False),
        ({"model": "m", "extra_body": {"bad_words": ["Cat"]}}, ["Cat"], True),
        ({"n_predict": 9, "logit_bias": [["Cat", False], ["dog", 1], [7, False]]}, ["Cat"], True),
    ],
)
def test_text_bans_are_carried(settings, phrases, case_sensitive):
    config, notes, _ = import_settings(settings)
    assert config.steps[0] == BanPhrases(phrases, case_sensitive=case_sensitive)
    assert sum("whole words" in note for note in notes) == 1
    assert not any("that we know" in note for note in notes)
    with pytest.raises(ConfigError, match="cannot express the step ban_phrases"):
        export_settings(config, "llama.cpp")


def test_what_is_left_of_a_tavern_list_is_noted():
    config, notes, _ = import_settings(TAVERN)
    assert config.steps[1] == BadWords([[4], [5]])
    assert "{{char}}" in "".join(notes) and "only whitespace" in "".join(notes)
    config, notes, _ = import_settings(TAVERN | {"send_banned_tokens": False})
    assert config.steps == () and "send_banned_tokens is off" in "".join(notes)


def test_a_list_of_the_wrong_shape_is_an_error_at_its_key():
    for value in ([1], 5):
        with pytest.raises(ConfigError, match="at bad_words"):
            import_settings({"model": "m", "bad_words": value})
