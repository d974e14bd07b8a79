"""The generated pages are current, and the schema for editors agrees with the loader."""

import jsonschema
import pytest

from nobody_sampler.config import SamplerConfig, bundled_presets
from nobody_sampler.config.documents import read_yaml
from nobody_sampler.errors import ConfigError
from nobody_sampler.files import bundled_files
from nobody_sampler.steps.catalogue import SHIFT_STEPS, TERMINALS
from tests.config.generated import DOCS, pages, preset_schema
from tests.config.test_builder import unusual_parameters
from tests.config.test_presets import SAVED

VALIDATOR = jsonschema.Draft7Validator(preset_schema())


def test_the_pages_are_current():
    for name, text in pages().items():
        assert (DOCS / name).read_text(encoding="utf-8") == text, "run python -m tests.config.generated"


def test_the_manual_lists_every_bundled_preset():
    page = (DOCS / "presets.md").read_text(encoding="utf-8")
    assert [name for name in bundled_presets() if f"| `{name}` |" not in page] == []


def test_the_schema_takes_what_we_ship_and_what_we_write():
    VALIDATOR.check_schema(VALIDATOR.schema)
    for path in (*bundled_files("presets").values(), SAVED):
        VALIDATOR.validate(read_yaml(path.read_text(encoding="utf-8")))
    shift_steps = [kind(**unusual_parameters(kind)) for kind in SHIFT_STEPS]
    for kind in TERMINALS:
        VALIDATOR.validate(
            SamplerConfig(steps=shift_steps, terminal=kind(**unusual_parameters(kind))).to_dict()
        )


@pytest.mark.parametrize(
    "text",
    [
        "stepz: []",
        "steps: [greedy]",
        "steps: [top_a]",
        "steps: [top_k: -1]",
        "steps: [top_k: 1.5]",
        "steps: [top_p: 2]",
        "steps: [top_p: {keep: 1}]",
        "steps: [logit_bias: {a: 1}]",
        "terminal: {mirostat_v1: {m: 1}}",
        "seed: -1",
        "constraint: {regex: a, key_order: any}",
    ],
)
def test_the_schema_refuses_what_the_loader_refuses(text):
    assert not VALIDATOR.is_valid(read_yaml(text))
    with pytest.raises(ConfigError):
        SamplerConfig.from_yaml(text)
