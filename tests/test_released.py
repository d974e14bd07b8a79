"""A preset that a release saved opens whole."""

import json

import pytest

from nobody_sampler import SamplerConfig
from tests.released import FOLDER, tokens_of

PRESETS = json.loads((FOLDER / "presets.json").read_text())


@pytest.mark.parametrize("name", PRESETS)
def test_a_saved_preset_opens_whole_and_gives_its_tokens(name):
    saved = PRESETS[name]
    config = SamplerConfig.from_yaml(saved["yaml"])
    assert config == SamplerConfig.from_dict(saved["data"])
    assert config.to_dict() == saved["data"]
    # Where a budget steers, the tokens are no part of the promise.
    if config.constraint is None or config.max_tokens is None:
        assert tokens_of(config) == saved["tokens"]


LATER = json.loads((FOLDER / "presets_6855431.json").read_text())
READ_AS_MEANT = {
    "an envelope": LATER["an envelope"]["data"]["constraint"]["json_schema"]["schema"],
    "a slip": {"type": "string", "maxLength": 3},
}


@pytest.mark.parametrize("name", LATER)
def test_a_preset_of_the_second_release_opens_whole(name):
    saved, config = LATER[name]["data"], SamplerConfig.from_yaml(LATER[name]["yaml"])
    assert config == SamplerConfig.from_dict(saved)
    meant = {"constraint": {"json_schema": READ_AS_MEANT[name]}} if name in READ_AS_MEANT else {}
    assert config.to_dict() == saved | meant
