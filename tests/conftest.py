import os
from pathlib import Path

import pytest

from benchmarks.llama3 import llama3_encoding, llama3_end_ids
from nobody_sampler.vocabulary import Vocabulary


@pytest.fixture(scope="session")
def data_dir():
    folder = os.environ.get("NOBODY_SAMPLER_DATA")
    if not folder:
        pytest.skip("set NOBODY_SAMPLER_DATA to the folder of the outside data sets (see docs/development.md)")
    return Path(folder)


@pytest.fixture(scope="session")
def byte_vocabulary():
    return Vocabulary([bytes([byte]) for byte in range(256)] + [b"<end>"], eos_ids=[256])


@pytest.fixture(scope="session")
def smollm2_vocabulary():
    return Vocabulary.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")


@pytest.fixture(scope="session")
def llama3_vocabulary():
    return Vocabulary.from_tiktoken(llama3_encoding(), llama3_end_ids())
