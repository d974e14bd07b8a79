"""The Ray Data example on a real local Ray, against the same work in this process."""

import json
import subprocess
import sys

import jsonschema
import pytest

from examples import ray_data
from tests.runtimes.models import tiny_llama_folder


@pytest.mark.runtimes
def test_a_pool_of_actors_gives_what_one_process_gives():
    folder = str(tiny_llama_folder())
    command = [sys.executable, "-m", "examples.ray_data", folder]
    printed = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, timeout=300).stdout
    rows = [json.loads(line) for line in printed.split("\n") if line.startswith('{"')]

    extract = ray_data.Extractor(folder, ray_data.CONFIG)
    assert rows == [extract(row) for row in ray_data.ROWS]
    assert len({row["answer"] for row in rows}) == len(rows)
    for row in rows:
        jsonschema.validate(json.loads(row["answer"]), ray_data.SCHEMA)
