import os
from pathlib import Path

import pytest

from benchmarks.llama3 import llama3_encoding, llama3_end_ids
from nobody_sampler.vocabulary import Vocabulary


def pytest_addoption(parser):
    parser.addoption("--fail-on-skip", action="store_true", help="count a skipped test as failed")


def _fail_if_skipped(report, config):
    if report.skipped and config.getoption("--fail-on-skip"):
        report.outcome = "failed"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _fail_if_skipped((yield), item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _fail_if_skipped((yield), collector.config)


@pytest.fixture(scope="session")
def data_dir():
    folder = os.environ.get("NOBODY_SAMPLER_DATA")
    if not folder:
        pytest.skip(
            "set NOBODY_SAMPLER_DATA to the folder of the outside data sets (see docs/development.md)"
        )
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
