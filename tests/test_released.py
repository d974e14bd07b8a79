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
