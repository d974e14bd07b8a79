"""The look aside, `overruled` and `confidence`, with a model that knows what it wants to write."""

import datetime
import json
import math
import pickle
from typing import Literal

import numpy as np
import pytest
from pydantic import BaseModel, Field, HttpUrl

from nobody_sampler import (
    Concat,
    ConstraintError,
    JsonSchema,
    LogitsError,
    Named,
    OverruledError,
    ToolCalls,
    Vocabulary,
    build_sampler,
)
from nobody_sampler.sampling.answers import answer_at
from nobody_sampler.sampling.run import Run

WORDS = ['":', ' "', '",', '"}', '{"', " March", "null", "None", "True", "20", "ID", ",\n", "</", "valve"]
BYTES = [bytes([byte]) for byte in range(256)]
VOCABULARIES = {
    "bytes": Vocabulary([*BYTES, b"<end>"], eos_ids=[256]),
    "words": Vocabulary([*BYTES, b"<end>", *map(str.encode, WORDS)], eos_ids=[256]),
}
INTEGER, NUMBER, STRING = {"type": "integer"}, {"type": "number"}, {"type": "string"}
DAYS, DATE = INTEGER | {"maximum": 90}, STRING | {"format": "date"}
STATUS = {"enum": ["paid", "Pending", "in_progress"]}


@pytest.fixture(params=VOCABULARIES)
def vocabulary(request):
    return VOCABULARIES[request.param]


def row_after(vocabulary, tokens, scripts):
    """The model follows the first script that its text is a start of. The later ones are its runners-up."""
    written, row = b"".join(vocabulary.tokens[each] for each in tokens), np.zeros(len(vocabulary), np.float32)
    row[[256, *b'"}]']] = 4, 3, 2, 1
    rests = [each.encode()[len(written) :] for each in scripts if each.encode().startswith(written)]
    for rank, rest in reversed(list(enumerate(rests))):
        starts = [token for token, text in enumerate(vocabulary.tokens) if rest.startswith(text)] or [256]
        row[starts] = [30 - 8 * rank + 20 * (rank == 0 and token == starts[-1]) for token in starts]
    return row


class Outcome:
    """A finished run, with each text that a stream showed, and the number of passes."""

    def __init__(self, vocabulary, constraint, *scripts, sampler=None, **options):
        chain = (sampler or build_sampler()).constrain(constraint).greedy().compile(vocabulary)
        self.run = run = Run(chain.setup, chain.now, **options)
        self.shown, self.longest = [], 0
        while not run.finished:
            assert len(self.shown) < 3000
            self.longest = max(self.longest, len(run.tokens))
            run.advance(row_after(vocabulary, run.tokens, scripts))
            self.shown.append(run.settled_text)
        self.answer = answer_at(run.setup, run.now)
        self.text, self.overruled = self.answer.text, self.answer.overruled
        assert all(map(str.startswith, self.shown[1:], self.shown))
        assert self.shown[-1] == self.text


def record(**fields):
    return {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}


def pair(schema):
    return JsonSchema(record(a=schema, z=INTEGER))


def texts(*values):
    return [f'{{"a": {value}, "z": 1}}' for value in values]


def hooked(vocabulary, constraint, *scripts):
    chain, tokens = build_sampler().constrain(constraint).greedy().compile(vocabulary), []
    while chain.finish_reason is None:
        tokens.append(chain.sample(row_after(vocabulary, tokens, scripts)))
    return chain


@pytest.mark.parametrize(
    ("schema", "wanted", "written"),
    [
        (INTEGER, "993.00", "993"),
        (INTEGER, '"993"', "993"),
        (INTEGER, "1,250", "1250"),
        (NUMBER, '"$12,480.50"', "12480.50"),
        (STRING, "12345", '"12345"'),
        ({"type": "boolean"}, "True", "true"),
        ({"type": ["string", "null"]}, "None", "null"),
        (STRING, "'it'", '"it"'),
        (STATUS, '"PAID"', '"paid"'),
        (STATUS, '"Paid"', '"paid"'),
        (STATUS, '"InProgress"', '"in_progress"'),
        (STATUS, '"in progress"', '"in_progress"'),
        (STRING | {"pattern": "^[A-Z]{3}$"}, '"usd"', '"USD"'),
        (DATE, '"14 March 2025"', '"2025-03-14"'),
        (DATE, '"March 14, 2025"', '"2025-03-14"'),
        (DATE, '"2025/3/14"', '"2025-03-14"'),
        (STRING | {"format": "time"}, '"10:30:00 PM UTC"', '"22:30:00Z"'),
        (STRING, '"3/4" valve"', r'"3/4\" valve"'),
        (STRING, '"He said "hi", then left"', r'"He said \"hi\", then left"'),
        (STRING, '"é\nb\n"', r'"é\nb\n"'),
        (STRING, '"Dear Bob,\n\nHi"', r'"Dear Bob,\n\nHi"'),
        (STRING, r'"C:\temp\Users"', r'"C:\\temp\\Users"'),
        (STRING | {"format": "uri"}, '"https://a.org/Kölner_Dom"', '"https://a.org/K%C3%B6lner_Dom"'),
    ],
)
def test_a_value_is_written_in_an_allowed_spelling(vocabulary, schema, wanted, written):
    outcome = Outcome(vocabulary, pair(schema), *texts(wanted, written))
    assert (outcome.text, outcome.overruled) == (*texts(written), {})
    assert outcome.answer.finish_reason == "stop"
    assert outcome.answer.parsed(strict=True)["a"] == json.loads(written)


@pytest.mark.parametrize(
    ("schema", "wanted", "written", "raises"),
    [
        (DAYS, "365", "36", True),
        (INTEGER, "57.25", "57", True),
        (INTEGER | {"minimum": 10}, "5", "50", True),
        (INTEGER, '"2 million"', "2", True),
        (INTEGER, '"7 days"', "7", True),
        (INTEGER, '"15%"', "15", True),
        (DAYS, '"365 days"', "36", True),
        (DATE, '"03/04/2025"', '"0304-01-01"', True),
        (DATE, '"14 March"', '"1430-03-14"', True),
        (STRING, "null", '""', True),
        ({"type": "array"}, "null", "[]", True),
        (STATUS, "None", '"paid"', True),
        ({"enum": ["EUR", "USD"]}, '"CHF"', '"EUR"', False),
        ({"enum": ["ab", "AB"]}, '"Ab"', '"AB"', False),
        ({"enum": ["A", "B"]}, '"A-"', '"A"', False),
        ({"enum": [1, 2, 3]}, "7", "3", False),
        (STRING | {"maxLength": 3}, '"abcdef"', '"abc"', False),
    ],
)
def test_any_other_value_is_overruled(vocabulary, schema, wanted, written, raises):
    outcome = Outcome(vocabulary, pair(schema), *texts(wanted, written))
    answer, value = outcome.answer, {"a": json.loads(written), "z": 1}
    assert answer.overruled == {"/a": wanted}
    assert answer.parsed(strict=False) == value and answer.altered == []
    for strict in (True, None) if raises else (True,):
        with pytest.raises(OverruledError) as caught:
            answer.parsed(strict)
        error = pickle.loads(pickle.dumps(caught.value))
        assert (error.value, error.overruled) == (value, {"/a": wanted})
        assert all(each in str(error) for each in ("/a", wanted, written))
    assert raises or answer.parsed() == value


@pytest.mark.parametrize(
    "wanted",
    [
        '```json\n{"a": 5, "z": 1}',
        '{"b": 5, "z": 1}',
        "Note:\n",
        '{"a": 5}',
        '{"a": {"value": 4}}',
        '{"a":  5,  "z": 1}',
        '{"a": 5 // five\n, "z": 1}',
        '{"a": 5, "z": 1, "more": 2}',
    ],
)
def test_keys_marks_and_whitespace_are_no_values(vocabulary, wanted):
    outcome = Outcome(vocabulary, pair(INTEGER), wanted, *texts(5), '{"a": 5 , "z": 1}')
    assert (json.loads(outcome.text), outcome.overruled) == ({"a": 5, "z": 1}, {})


@pytest.mark.parametrize("first", ["true", '{"day": 14}'])
def test_a_model_that_mistook_the_key_gets_another_look(vocabulary, first):
    scripts = texts(first, '"14 March 2025"', '"2025-03-14"')
    outcome = Outcome(vocabulary, pair(DATE), *scripts)
    assert (outcome.text, outcome.overruled) == (scripts[2], {})


@pytest.mark.parametrize(("key", "raises"), [("days_to_pay", True), ("weeks", False)])
def test_a_unit_counts_where_the_key_names_one(vocabulary, key, raises):
    scripts = [json.dumps({key: value}) for value in ("2 weeks", 2)]
    answer = Outcome(vocabulary, JsonSchema(record(**{key: INTEGER})), *scripts).answer
    assert answer.text == scripts[1]
    assert [each.is_invented for each in answer.findings.values()] == [True] * raises


def test_a_number_ends_where_the_model_ended_it(vocabulary):
    outcome = Outcome(vocabulary, JsonSchema(record(a=INTEGER)), '{"a": 5, "b": 1}', '{"a": 50}')
    assert (outcome.text, outcome.overruled) == ('{"a": 5}', {})


def test_a_comma_in_a_list_is_never_read_as_grouping(vocabulary):
    numbers = JsonSchema({"type": "array", "items": INTEGER})
    assert Outcome(vocabulary, numbers, "[1,250]").text == "[1,250]"
    assert Outcome(vocabulary, numbers, "[1,050]", "[1,0]").overruled == {"/1": "050"}


@pytest.mark.parametrize(
    ("schema", "wanted", "written", "overruled"),
    [
        (DAYS, "The answer is 42.", "42", {}),
        (DAYS, "42 is the answer", "42", {}),
        (DAYS, "42.0", "42", {}),
        (DAYS, "None", "0", {"": "None"}),
        (DAYS, "365 days", "36", {"": "365"}),
        (STATUS, "PAID", '"paid"', {}),
        ({"type": "boolean"}, "Yes", "true", {}),
    ],
)
def test_an_answer_that_is_one_scalar(vocabulary, schema, wanted, written, overruled):
    outcome = Outcome(vocabulary, JsonSchema(schema), wanted, written)
    assert (outcome.text, outcome.overruled) == (written, overruled)


class Visit(BaseModel):
    day: datetime.date
    link: HttpUrl
    kind: Literal["walk_in", "booked"]
    days: list[int] = Field(max_length=3)


def test_a_python_type_after_reasoning(vocabulary):
    steps = [
        '"9 Oct 2024", "link": "',
        '"2024-10-09", "link": "https://a.org/é", ',
        '"2024-10-09", "link": "https://a.org/%C3%A9", "kind": "Walk-In", ',
        '"2024-10-09", "link": "https://a.org/%C3%A9", "kind": "walk_in", "days": [1, "2"]}',
        '"2024-10-09", "link": "https://a.org/%C3%A9", "kind": "walk_in", "days": [1, 2]}',
    ]
    scripts = ['Say {"day": 3.5}</think>{"day": ' + each for each in steps]
    outcome = Outcome(vocabulary, JsonSchema(Visit, after="</think>"), *scripts)
    assert outcome.answer.parsed(strict=True) == Visit(
        day="2024-10-09", link="https://a.org/é", kind="walk_in", days=[1, 2]
    )


def test_values_in_a_composite(vocabulary):
    both = Concat("é ", Named("n", JsonSchema(INTEGER)), "; ", Named("who", pair(DAYS)))
    outcome = Outcome(vocabulary, both, "é 7.0\n", *("é 7; " + each for each in texts(365, 36)))
    assert (outcome.text, outcome.overruled) == ('é 7; {"a": 36, "z": 1}', {"who/a": "365"})


BOOK = {"name": "book", "parameters": record(day=DATE, status=STATUS, days=DAYS, note=STRING)}
KEYS = list(BOOK["parameters"]["properties"])
CALLS = {
    "hermes": '<tool_call>\n{{"name": "book", "arguments": '
    '{{"day": "{}", "status": "{}", "days": {}, "note": "{}"}}}}\n</tool_call>',
    "pythonic": "[book(day='{}', status='{}', days={}, note='{}')]",
    "function_gemma": "<start_function_call>call:book{{day:<escape>{}<escape>,status:<escape>{}<escape>,"
    "days:{},note:<escape>{}<escape>}}<end_function_call>",
    "qwen_xml": "<tool_call>\n<function=book>"
    + "".join(f"\n<parameter={key}>\n{{}}\n</parameter>" for key in KEYS)
    + "\n</function>\n</tool_call>",
    "glm_4_7": "<tool_call>book"
    + "".join(f"<arg_key>{key}</arg_key><arg_value>{{}}</arg_value>" for key in KEYS)
    + "</tool_call>",
}


@pytest.mark.parametrize(("days", "overruled"), [("36.0", {}), ("365", {"/days": "365"})])
@pytest.mark.parametrize("format", CALLS)
def test_tool_calls_in_every_style(vocabulary, format, days, overruled):
    steps = [("14 March 2025", "", 0), ("2025-03-14", "Paid", 0), ("2025-03-14", "paid", days)]
    scripts = [CALLS[format].format(*each, "x") for each in (*steps, ("2025-03-14", "paid", 36))]
    outcome = Outcome(vocabulary, ToolCalls([BOOK], format=format, choice="book"), *scripts)
    (call,) = outcome.answer.parsed(strict=False).tool_calls
    assert call.arguments == {"day": "2025-03-14", "status": "paid", "days": 36, "note": "x"}
    assert call.overruled == overruled


def test_a_quote_that_is_a_special_token_is_written_as_that_token():
    vocabulary = Vocabulary([*BYTES, b"<end>", b"<escape>"], eos_ids=[256], special_ids=[257])
    scripts = [CALLS["function_gemma"].format(day, "paid", 1, "x") for day in ("14 March 2025", "2025-03-14")]
    outcome = Outcome(vocabulary, ToolCalls([BOOK], format="function_gemma", choice="book"), *scripts)
    assert outcome.text == scripts[1]
    assert [moment.token for moment in outcome.run.now.generated()].count(257) == 6


@pytest.mark.parametrize(
    ("format", "note"),
    [
        ("qwen_xml", "a </function> b"),
        ("qwen_xml", "a </parameter> b"),
        ("qwen_xml", "a\n</parameter> b"),
        ("glm_4_7", "a </arg_value> b"),
        ("function_gemma", "a <escape> b"),
    ],
)
def test_a_text_that_its_tags_cannot_hold_is_not_cut_in_silence(vocabulary, format, note):
    tags = (note, note.replace("> b", " b"), note.partition("<")[0].rstrip("\n"))
    scripts = [CALLS[format].format("2025-03-14", "paid", 1, each) for each in tags]
    outcome = Outcome(vocabulary, ToolCalls([BOOK], format=format, choice="book"), *scripts)
    assert outcome.overruled == {"/tool_calls/0/arguments/note": json.dumps(note)}
    with pytest.raises(OverruledError):
        outcome.answer.parsed()


@pytest.mark.parametrize(
    "sampler",
    [
        build_sampler().logit_bias({ord("p"): -math.inf}),
        build_sampler().logit_bias({ord("p"): -100}),
        build_sampler().bad_words([list(b"ai")]),
    ],
)
def test_a_ban_holds_against_a_respelling(vocabulary, sampler):
    outcome = Outcome(vocabulary, pair(STATUS), *texts('"P_AID"', '"Pending"'), sampler=sampler)
    assert (outcome.text, outcome.overruled) == (*texts('"Pending"'), {"/a": '"P_AID"'})


def test_a_token_that_a_bias_has_ruled_out_is_not_wanted(vocabulary):
    sampler = build_sampler().logit_bias({ord("C"): -math.inf})
    outcome = Outcome(vocabulary, pair({"enum": ["EUR", "USD"]}), *texts('"CHF"', '"EUR"'), sampler=sampler)
    assert (outcome.text, outcome.overruled) == (*texts('"EUR"'), {})


def test_a_long_string_streams_and_costs_no_more_passes(vocabulary):
    (text,) = texts(json.dumps("word " * 60))
    outcome = Outcome(vocabulary, pair(STRING), text)
    assert len(outcome.shown) == outcome.run.now.count
    assert {text[:size] for size in range(8, 300)} <= set(outcome.shown)


def test_a_long_string_with_bare_line_ends_is_kept_whole(vocabulary):
    raw = 'say "hi" now\n' * 30
    mended = [json.dumps(raw[:size])[:-1] + raw[size:] + '"' for size in range(len(raw) + 1)]
    outcome = Outcome(vocabulary, pair(STRING), *dict.fromkeys(texts(*mended)))
    assert outcome.answer.parsed(strict=True)["a"] == raw
    assert len(outcome.shown) < 1.2 * len(raw)


def test_a_look_is_bounded_and_stays_in_the_context(vocabulary):
    scripts = texts("1" * 500, 11)
    assert len(Outcome(vocabulary, pair(DAYS), *scripts).shown) < 60
    short = Outcome(vocabulary, pair(DAYS), *scripts, room=20)
    assert short.longest < 20 and short.overruled["/a"].startswith("111")


def test_a_limit_that_the_answer_fits_changes_no_token(vocabulary):
    scripts = texts('"Friday, 14 March 2025"', '"2025-03-14"')
    free = Outcome(vocabulary, pair(DATE), *scripts)
    sampler = build_sampler().max_tokens(free.run.now.count - 1)
    assert Outcome(vocabulary, pair(DATE), *scripts, sampler=sampler).answer == free.answer
    cut = Outcome(vocabulary, pair(DATE), *scripts, sampler=build_sampler().max_tokens(9)).answer
    assert cut.finish_reason == "length" and free.text.startswith(cut.text)
    with pytest.raises(ConstraintError, match="may_shorten"):
        cut.parsed(strict=False)


@pytest.mark.parametrize(
    ("schema", "wanted", "written", "seen"),
    [
        (INTEGER | {"maximum": 1000}, "2567", "256", "2567"),
        (INTEGER, "57.25", "57", "57."),
        (INTEGER, "1,250", "1", "1,2"),
        (INTEGER, "5k", "5", "5k"),
        (DATE, '"14/03/2025"', '"1430-03-14"', '"14/'),
        ({"enum": ["EUR", "USD"]}, '"CHF"', '"EUR"', '"C'),
        (STRING, '"3/4" pipe"', '"3/4" ', '"3/4" p'),
        (STATUS, '"PAID"', '"Pending"', '"PA'),
        ({"enum": ["paid", "open"]}, '"PAID"', '"paid"', None),
        (INTEGER, '"993"', "993", None),
        ({"type": "boolean"}, "True", "true", None),
    ],
)
def test_a_chain_reports_what_it_sees_without_going_back(vocabulary, schema, wanted, written, seen):
    chain = hooked(vocabulary, pair(schema), *texts(wanted, written))
    assert chain.text == texts(written)[0]
    assert chain.overruled == ({"/a": seen} if seen else {})


def test_a_respelled_value_survives_shortening(vocabulary):
    schema = JsonSchema(record(note=STRING, day=DATE))
    notes = [("word " * 20)[:size] for size in range(100, -1, -1)]
    scripts = [
        f'{{"note":"{note}","day":"{day}"}}' for note in notes for day in ("14 March 2025", "2025-03-14")
    ]
    outcome = Outcome(
        vocabulary, schema, *scripts, sampler=build_sampler().max_tokens(90).may_shorten("/note")
    )
    assert (outcome.answer.altered, outcome.overruled) == (["/note"], {})
    assert outcome.answer.parsed()["day"] == "2025-03-14"


def test_a_refused_point_names_the_remedies(vocabulary):
    chain = hooked(vocabulary, pair(INTEGER), *texts("57.25", 57))
    with pytest.raises(OverruledError, match=r"float.*Chat"):
        answer_at(chain.setup, chain.now).parsed()
    chain.rollback(chain.now.count - 2)
    assert chain.overruled == {}


def test_confidence_is_the_product_of_the_tokens_probabilities():
    vocabulary = VOCABULARIES["bytes"]
    text = b'{"s":"ab","n":[12],"t":true}'
    odds = {b'{"s":"a': {"b": 0.5, "c": 0.5}, b'{"s":"ab","n":[': {"1": 0.8, "2": 0.2}}
    odds[b'{"s":"ab","n":[12'] = {"]": 0.5, ",": 0.25, "3": 0.25}
    chain = build_sampler().constrain(JsonSchema({"type": "object"})).greedy().compile(vocabulary)
    run = Run(chain.setup, chain.now)
    while not run.finished:
        row, done = np.full(257, -np.inf), bytes(run.tokens)
        for character, chance in odds.get(done, {text[len(done) :].decode()[:1] or "\u0100": 1}).items():
            row[ord(character)] = math.log(chance) + 7
        run.advance(row)
    assert run.confidence == pytest.approx({"/s": 0.5, "/n/0": 0.8 * 0.75, "/t": 1})


def test_a_respelled_value_keeps_its_confidence_and_an_overruled_one_has_none(vocabulary):
    assert Outcome(vocabulary, pair(STATUS), *texts('"PAID"', '"paid"')).run.confidence["/a"] > 0.99
    assert Outcome(vocabulary, pair(DAYS), *texts(365, 36)).run.confidence["/a"] < 0.01


SCRAPS = [
    *"0159.,-:\"'\\\n {}[]<é",
    '": ',
    '", "',
    "null",
    "True",
    "PAID",
    " May ",
    "2025",
    "</parameter>",
    "$",
]


def rambler(vocabulary, seed):
    """A model that writes scraps of JSON at random. Its logits depend on the text alone."""
    liked = [token for token, text in enumerate(vocabulary.tokens) if text.decode("latin-1") in SCRAPS]

    def row(tokens):
        logits = (
            np.random.default_rng(abs(hash((seed, *tokens)))).normal(size=len(vocabulary)).astype(np.float32)
        )
        logits[liked] += 2
        return logits

    return row


@pytest.mark.parametrize("format", [None, *CALLS])
def test_any_model_gets_a_valid_text_that_only_grows(format):
    tokens = [*BYTES, b"<end>", *(each.encode() for each in SCRAPS if len(each) > 1), b" {", b" 1"]
    vocabulary = Vocabulary(tokens, eos_ids=[256], strips_leading_space=format is None)
    calls = format and ToolCalls([BOOK], format=format, choice="book")
    constraint, found = calls or JsonSchema({"type": "array", "items": BOOK["parameters"], "minItems": 1}), 0
    for seed in range(2):
        sampler = build_sampler().constrain(constraint).max_tokens(260).may_shorten().seed(seed).top_k(8)
        chain, model, shown = sampler.dist().compile(vocabulary), rambler(vocabulary, seed), ""
        run = Run(chain.setup, chain.now)
        while not run.finished:
            run.advance(model(run.tokens))
            assert run.settled_text.startswith(shown)
            shown = run.settled_text
        answer = answer_at(run.setup, run.now)
        assert constraint.matches(answer.text) and all(0 <= each <= 1 for each in run.confidence.values())
        found += len(answer.overruled)
    assert found


def test_an_interrupt_in_a_look_changes_nothing(vocabulary):
    scripts = texts('"14 March 2025"', '"2025-03-14"')
    for interrupted in range(6, 20):
        chain = build_sampler().constrain(pair(DATE)).greedy().compile(vocabulary)
        run = Run(chain.setup, chain.now)
        for step in range(100):
            if step == interrupted:
                with pytest.raises(LogitsError):
                    run.advance([])
            if not run.finished:
                run.advance(row_after(vocabulary, run.tokens, scripts))
        assert run.settled_text == scripts[1]


def test_each_token_of_a_respelling_has_its_own_score(vocabulary):
    scripts = texts('"14 March 2025"', '"2025-03-14"')
    run = Outcome(vocabulary, pair(DATE), *scripts, score=lambda row, token: row[token]).run
    tokens = [moment.token for moment in run.now.generated()]
    expected = [row_after(vocabulary, tokens[:at], scripts)[token] for at, token in enumerate(tokens)]
    assert [run.scores[moment] for moment in run.now.generated()] == expected
