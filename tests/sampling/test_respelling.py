"""Reading a wanted value from free text, and its other spellings."""

import ast
import datetime
import json
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nobody_sampler.sampling.meaning.reading import Slot, read_value
from nobody_sampler.sampling.meaning.respelling import spellings

JSON, PYTHON, ITEM = Slot(key="days_to_pay"), Slot("python"), Slot(in_list=True)
TAGGED, GEMMA = Slot("tagged", "</parameter>"), Slot("gemma", "<escape>")
quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)


def others(text, slot=JSON):
    """The spellings of a whole value that say something new."""
    wanted = read_value(text, slot, 0, True)
    return set(spellings(wanted, slot)) - {text, slot.string(wanted.content)}


@pytest.mark.parametrize(
    ("text", "slot", "value"),
    [
        ('365, "', JSON, "365"),
        ("1,250}", JSON, "1,250"),
        ("1,250]", ITEM, "1"),
        ("5 // five", JSON, "5"),
        ("1.5 million\n", JSON, "1.5 million"),
        ("365)", PYTHON, "365"),
        ('"3/4" valve", "', JSON, '"3/4" valve"'),
        ('"He said "hi", then left"}', JSON, '"He said "hi", then left"'),
        ('"Bob" "age": 3', JSON, '"Bob"'),
        ('"5" inches, "price": "3"}', JSON, '"5"'),
        ("'it's', n=", PYTHON, "'it's'"),
        ('{"a": "}"}, ', JSON, '{"a": "}"}'),
        ("14 March\n</parameter>\n<", TAGGED, "14 March"),
        ("<escape>a, b<escape>}", GEMMA, "<escape>a, b<escape>"),
        ("36", JSON, None),
        ("1,", JSON, None),
        ('"3/4" valve', JSON, None),
        ('["a", ["b"]', JSON, None),
        ("365\n</param", TAGGED, None),
    ],
)
def test_where_a_value_ends(text, slot, value):
    wanted = read_value(text, slot, 0, False)
    assert (wanted and wanted.text) == value


@pytest.mark.parametrize(
    ("wanted", "written"),
    [
        ("993.00", "993"),
        ('"993"', "993"),
        ("1e3", "1000"),
        ("+14", "14"),
        (".5", "0.5"),
        ('"$12,480.50"', "12480.50"),
        ('"-$5"', "-5"),
        ('"1.250,50 €"', "1250.50"),
        ('"12,34,567"', "1234567"),
        ('"30 days"', "30"),
        ("12345", '"12345"'),
        ("True", "true"),
        ("None", "null"),
        ('"Yes"', "true"),
        ('["7"]', "7"),
        (r"'it\'s'", '"it\'s"'),
        ('"3/4" valve"', r'"3/4\" valve"'),
        (r'"C:\Users\new"', r'"C:\\Users\\new"'),
        (r'"a\nb \d"', r'"a\nb \\d"'),
        ('"Friday, 8 August 2025 at 3 p.m."', '"2025-08-08T15:00:00"'),
        ('"2025-03-14 10:00:00-05:00"', '"2025-03-14T10:00:00-05:00"'),
        ('"10:00 UTC"', '"10:00:00Z"'),
        ('"12:05 AM"', '"00:05"'),
        ('"04/04/2025"', '"2025-04-04"'),
        ('"https://example.org/Köln?q=é%20"', '"https://example.org/K%C3%B6ln?q=%C3%A9%20"'),
    ],
)
def test_a_value_has_other_spellings(wanted, written):
    assert written in spellings(read_value(wanted, JSON, 0, True), JSON)


@pytest.mark.parametrize(
    "content",
    [
        *("03/04/2025", "14 March", "March 2025", "Monday, March 2025", "14 March 25", "14-16 March 2025"),
        *("2025-02-30", "2025-13-04", "10:00-11:00", "10:00 and 11:00", "10:00 IST", "10:00 GMT+3"),
        *("1.5 million", "5k", "2 weeks", "12%", "50¢", "0,250", "1,2", "3/4", "5-7", "--5", "N/A"),
        *("1.250 €", "€12.500", "EUR 1.000"),
    ],
)
def test_a_text_with_two_readings_has_no_other_spelling(content):
    assert others(f'"{content}"') == set()


def test_a_point_before_three_zeros_may_group_thousands():
    assert "1" not in others("1.000") and "1000" not in others("1.000")


@pytest.mark.parametrize("word", ["null", "None"])
def test_null_never_becomes_a_string(word):
    assert others(word) <= {"null", "None"}
    assert f'"{word}"' not in spellings(read_value(word, JSON, 0, True), JSON)


@quick
@given(
    st.dates(datetime.date(1000, 1, 1)),
    st.sampled_from(
        ["%d %B %Y", "%b %d, %Y", "%A, %d %b %Y", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y"]
    ),
)
def test_a_date_is_respelled_rightly_unless_day_and_month_could_swap(day, form):
    could_swap = form[:2] in ("%d", "%m") and "b" not in form.lower() and day.month != day.day <= 12
    assert others(f'"{day:{form}}"') == (set() if could_swap else {f'"{day}"'})


@quick
@given(st.decimals(-(10**12), 10**12, places=2), st.sampled_from(["{:,}", '"${:,}"', '"{} EUR"']))
def test_every_spelling_of_an_amount_is_that_amount(amount, form):
    found = list(spellings(read_value(form.format(amount), JSON, 0, True), JSON))[1:]
    numerals = [each for each in found if each[0] != '"']
    assert numerals and all(json.loads(each, parse_float=Decimal) == amount for each in numerals)


@quick
@given(st.text("ab \n\t\\\"'é\0ux0"), st.sampled_from("\"'"), st.sampled_from([JSON, PYTHON]))
def test_any_string_is_read_and_written_back_whole(inside, quote, slot):
    if wanted := read_value(quote + inside + quote, slot, 0, True):
        assert json.loads(slot.string(wanted.string)) == wanted.string
        if quote == "'" or slot is PYTHON:
            assert ast.literal_eval(wanted.escaped) == wanted.string
