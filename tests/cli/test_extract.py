import io
import json
import sys
from pathlib import Path

import pytest

from nobody_sampler import Chat
from nobody_sampler.chat.transformers_pool import TransformersPool
from tests.cli.test_commands import run, save  # noqa: F401
from tests.runtimes.models import tiny_llama_folder

SCHEMA = {"type": "object", "properties": {"name": {"type": "string", "maxLength": 9}}, "required": ["name"]}
SCHEMA |= {"additionalProperties": False}
TEXTS = ["Zoë is here.", "Al\u2028left.", "Bo"]


@pytest.fixture
def extract(run):  # noqa: F811
    def extract(*arguments, schema=None):
        schema = schema or json.dumps(SCHEMA)
        status, out, err = run("extract", *arguments, "--json-schema", schema, "--model", tiny_llama_folder())
        assert out.endswith("\n") or not out
        return status, [json.loads(line) for line in out.split("\n")[:-1]], err

    return extract


@pytest.fixture(scope="module")
def values():
    chat = Chat.from_path(tiny_llama_folder())
    values = [chat.extract(text, SCHEMA) for text in TEXTS]
    assert values[0] != values[1]
    return values


def test_each_text_gets_a_line_with_what_extract_gives(extract, values, monkeypatch):
    status, rows, err = extract(save("texts.txt", f"{TEXTS[0]}\n \n{TEXTS[1]} \n{TEXTS[2]}"))
    assert [(row["line"], row["value"]) for row in rows] == list(zip([1, 3, 4], values, strict=True))
    assert status == 0 and "3/3" in err and list(rows[0]) == ["line", "value", "altered", "overruled"]
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(TEXTS[0].encode())))
    assert extract("-")[1] == rows[:1]


def test_a_bad_line_is_an_error_in_its_place(extract, values):
    bad = {
        b'{"body": "a"': "not JSON",
        b'["a"]': "not a JSON object",
        b'{"bodi": "a"}': "Did you mean 'bodi'",
        b'{"body": null}': "holds null",
        b'{"body": ""}': "empty",
        '{"body": "é"}'.encode("cp1252"): "not UTF-8",
        '{"body": "a"}'.encode("utf-16-le"): "not UTF-8",
        json.dumps({"body": "word " * 600}).encode(): "context is full",
    }
    first, last = (json.dumps({"body": text}).encode() for text in TEXTS[:2])
    Path("rows.jsonl").write_bytes(b"\n".join([first, *bad, last]))
    status, rows, err = extract("rows.jsonl", "--field", "body")
    assert (status, [rows[0]["value"], rows[-1]["value"]]) == (3, values[:2]) and "8 of 10 rows" in err
    for row, cause in zip(rows[1:-1], bad.values(), strict=True):
        assert cause in row["error"] and "value" not in row
    status, rows, err = extract("missing.txt")
    assert (status, rows) == (1, []) and "cannot be read" in err and "Loading" not in err


def test_a_class_validates_and_writes_its_values(extract, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    source = (
        "import datetime, pydantic\n"
        "class Day(pydantic.BaseModel):\n"
        "    name: str = pydantic.Field(max_length=3)\n"
        "    @pydantic.computed_field\n"
        "    def day(self) -> datetime.date: return datetime.date(2025, 3, 14)\n"
        "class Never(Day):\n"
        "    def model_post_init(self, _): raise KeyError('no such name')\n"
    )
    save("day_models.py", source)
    assert extract(save("t.txt", "Bo"), schema="day_models:Day")[1][0]["value"]["day"] == "2025-03-14"
    status, (row,), _ = extract("t.txt", schema="day_models:Never")
    assert status == 3 and "no such name" in row["error"]


def test_an_interrupted_command_has_written_the_rows_that_it_finished(extract, values, monkeypatch):
    passing = TransformersPool.__call__

    def interrupted(pool, requests):
        if any(len(tokens) > 300 for tokens, _ in requests):
            raise KeyboardInterrupt
        return passing(pool, requests)

    monkeypatch.setattr(TransformersPool, "__call__", interrupted)
    status, rows, _ = extract(save("t.txt", "\n".join([*TEXTS * 2, "word " * 300])), "--batch-size", 2)
    assert status == 130 and len(rows) >= 3
    assert [row["value"] for row in rows] == (values * 2)[: len(rows)]
