"""The outside data sets: MaskBench and the official JSON Schema test suite."""

import argparse
import json
import os
from dataclasses import dataclass
from pathlib import Path

# These need a server, a format vocabulary, or a custom meta-schema.
SUITE_FILES_LEFT_OUT = {"refRemote", "format", "vocabulary"}


@dataclass(frozen=True)
class Case:
    """A schema, and its texts with whether each is valid."""

    name: str
    schema: object
    tests: list[tuple[str, bool]]


def add_data_option(parser: argparse.ArgumentParser):
    default = os.environ.get("NOBODY_SAMPLER_DATA")
    parser.add_argument(
        "--data",
        type=Path,
        default=default,
        required=not default,
        help="the folder that holds maskbench/ and json-schema-test-suite/ (default: $NOBODY_SAMPLER_DATA)",
    )


def _case(name, group):
    tests = [(json.dumps(test["data"], ensure_ascii=False), test["valid"]) for test in group.get("tests", [])]
    return Case(name, group["schema"], tests)


def maskbench(data: Path, every=1):
    for path in sorted((data / "maskbench").glob("*.json"))[::every]:
        yield _case(path.stem, json.loads(path.read_bytes()))


def official_suite(data: Path, draft="draft2020-12"):
    for path in sorted((data / "json-schema-test-suite" / "tests" / draft).glob("*.json")):
        if path.stem not in SUITE_FILES_LEFT_OUT:
            for group in json.loads(path.read_bytes()):
                if draft == "draft4":  # that suite leaves the draft to the validator
                    group["schema"].setdefault("$schema", "http://json-schema.org/draft-04/schema#")
                yield _case(f"{path.stem}: {group['description']}", group)
