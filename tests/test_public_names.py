"""What the package exports is kept for good, so a change to this list must be meant."""

import subprocess
import sys

import pytest

import nobody_sampler

RELEASED = """
Chat Choice CompiledConstraint ConfigError Constraint ConstraintError ContextFullError Grammar JsonSchema
LimitError Limits LlamaCppParams LogitsError LogitsProcessor Matcher ProcessorPriority Regex
RepetitionPenaltyProcessor Reply SamplerBuilder SamplerChain SamplerConfig SamplerError SamplerPresets
SamplingContext SamplingParams TokenRejectedError UnsupportedError Vocabulary build_sampler steps
"""
ADDED = """
AnyOf Concat FreeText Named Repeat Token structural_tag BudgetWarning register_step sample_batch
ToolCall ToolCalls ToolFormat
"""


def test_the_exports_are_the_released_names_and_each_resolves():
    assert dir(nobody_sampler) == sorted(RELEASED.split() + ADDED.split())
    assert all(getattr(nobody_sampler, name).__name__.endswith(name) for name in nobody_sampler.__all__)
    assert not hasattr(nobody_sampler, "Masker")


@pytest.mark.parametrize(
    ("statement", "unwanted"),
    [
        ("from nobody_sampler import *", {"torch", "transformers", "typer", "rich", "interegular", "jinja2"}),
        ("from nobody_sampler import Regex, Vocabulary", {"torch", "yaml", "nobody_sampler.chat"}),
    ],
)
def test_importing_loads_no_more_than_it_needs(statement, unwanted):
    script = f"{statement}\nimport sys\nprint(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert unwanted & set(loaded.split()) == set()
