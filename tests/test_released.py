"""The two promises: released programs keep working, and saved presets open whole."""

import json

import pytest

from nobody_sampler import SamplerConfig
from tests.released import FOLDER, listing, tokens_of

PRESETS = json.loads((FOLDER / "presets.json").read_text())


def test_every_released_name_argument_and_flag_is_still_there():
    assert sorted(set(json.loads((FOLDER / "api.json").read_text())) - listing()) == []


@pytest.mark.parametrize("name", PRESETS)
def test_a_saved_preset_opens_whole_and_gives_its_tokens(name):
    saved = PRESETS[name]
    config = SamplerConfig.from_yaml(saved["yaml"])
    assert config == SamplerConfig.from_dict(saved["data"])
    assert config.to_dict() == saved["data"]
    # The release steered only at the very end of the budget, which is what no reserve means.
    assert tokens_of(config.replace(reserve_tokens=0)) == saved["tokens"]
