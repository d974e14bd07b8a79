import os
import re
from pathlib import Path

import pytest

from benchmarks.llama3 import llama3_encoding, llama3_end_ids
from benchmarks.walks import bytes_and
from nobody_sampler.vocabulary import Vocabulary

NEEDS_TORCH = re.compile(r"ModuleNotFoundError: No module named '(torch|transformers)'")


def pytest_addoption(parser):
    parser.addoption("--fail-on-skip", action="store_true", help="count a skipped test as failed")
    parser.addoption("--without-torch", action="store_true", help="leave out what cannot import torch")


def _judged(report, config):
    if report.skipped and config.getoption("--fail-on-skip"):
        report.outcome = "failed"
    elif report.failed and config.getoption("--without-torch") and NEEDS_TORCH.search(report.longreprtext):
        report.outcome, report.longrepr = "skipped", (report.fspath, 0, "needs torch")
        report.needs_torch = True
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _judged((yield), item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    report = _judged((yield), collector.config)
    if hasattr(report, "needs_torch"):  # the whole module does, and counts as having no tests
        report.outcome, report.longrepr = "passed", None
    return report


def pytest_report_teststatus(report):
    return ("left out", "-", "NEEDS TORCH") if hasattr(report, "needs_torch") else None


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
    return bytes_and()


@pytest.fixture(scope="session")
def smollm2_vocabulary():
    return Vocabulary.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")


@pytest.fixture(scope="session")
def llama3_vocabulary():
    return Vocabulary.from_tiktoken(llama3_encoding(), llama3_end_ids())


@pytest.fixture
def fresh_registry(monkeypatch):
    """The steps that a test registers are forgotten after it."""
    from nobody_sampler.steps import catalogue

    monkeypatch.setattr(catalogue, "_BY_NAME", dict(catalogue._BY_NAME))
    monkeypatch.setattr(catalogue, "_REGISTERED", {})
