"""A mask must hold exactly the tokens that the parser accepts one by one, which shares no code with it."""

from contextlib import suppress
from random import Random

import pytest
import regex

from benchmarks.walks import bytes_and
from nobody_sampler import (
    Choice,
    Concat,
    ConstraintError,
    FreeText,
    Grammar,
    JsonSchema,
    Regex,
    Repeat,
    Vocabulary,
)
from nobody_sampler.masking.masks import exits, moves
from nobody_sampler.masking.masks.sweep import Sweep
from nobody_sampler.masking.matching.masker import Masker
from tests.constraints.brute_force import all_texts
from tests.constraints.grammars.random_grammars import ALPHABET, as_gbnf, random_grammar


def check_walk(constraint, vocabulary, random, steps):
    matcher, text = constraint.compile(vocabulary).matcher(), b""
    for _ in range(steps):
        allowed = matcher.allowed_ids()
        assert allowed == list(filter(matcher.fits, range(len(vocabulary)))), (constraint, text)
        if not (options := [token for token in allowed if 0 < len(vocabulary.texts[token]) < 5]):
            return
        matcher.accept(token := random.choice(options))
        text += vocabulary.texts[token]


@pytest.mark.parametrize("fewest_wide", [1, 10**6], ids=["large exits stay in the trie", "all in lanes"])
def test_random_grammars_on_every_short_text(fewest_wide, monkeypatch):
    monkeypatch.setattr(exits, "_FEWEST_WIDE", fewest_wide)
    monkeypatch.setattr(exits, "_MANY_RESTS", 0)
    monkeypatch.setattr(exits, "_FEW_WANTED", 0.7)
    texts = all_texts(ALPHABET, 4) + ["a" + text for text in all_texts(ALPHABET, 4)]
    vocabulary, random = bytes_and(*sorted({text.encode() for text in texts if text})), Random(fewest_wide)
    for _ in range(40):
        with suppress(ConstraintError):  # no text matches
            grammar = Grammar(as_gbnf(random_grammar(random)), syntax="gbnf", start="top")
            check_walk(grammar, vocabulary, random, 3)


@pytest.mark.parametrize(
    "schema",
    [
        {"properties": {"a": {"const": 1}, "b": {"type": "string", "maxLength": 1}}, "type": "object"},
        {"type": "array", "items": {"enum": ["a", "b", 1]}, "uniqueItems": True},
        {"type": "array", "items": {"type": "string"}, "uniqueItems": True},
    ],
    ids=["keys", "unique words", "unique strings"],
)
def test_tokens_that_run_from_a_grammar_through_a_schema_and_out(schema):
    values = ['{"a":1,"b":"a"}', '{"b":1}', '{"a":"b"}', '{"c":1,"c":1}', '["a","b",1]', '["a","a"]']
    text = "".join(f"ab{value};" for value in values).encode()
    pieces = {text[start : start + size] for start in range(len(text)) for size in range(2, 19)}
    vocabulary, random = bytes_and(*sorted(pieces)), Random(0)
    call = Concat(Grammar("root ::= [a-b]+", syntax="gbnf"), JsonSchema(schema, whitespace="compact"), ";")
    for _ in range(3):
        check_walk(Repeat(call), vocabulary, random, 8)


def test_a_token_may_nest_deeper_than_pythons_stack():
    vocabulary = bytes_and(b"(" * 1500, b"(" * 700 + b")" * 701)
    matcher = Grammar('root ::= "(" root? ")"', syntax="gbnf").compile(vocabulary).matcher()
    assert matcher.allowed_ids() == [ord("("), 256]


def test_a_stop_id_that_the_schema_needs_is_got_round_with_few_tries(smollm2_vocabulary, monkeypatch):
    steps, step = [], Masker.step
    monkeypatch.setattr(Masker, "step", lambda *arguments: steps.append(1) or step(*arguments))
    properties = {"name": {"type": "string"}, "age": {"type": "integer"}}
    schema = {"properties": properties, "required": ["name", "age"], "additionalProperties": False}
    compiled, id_of = (
        JsonSchema({"type": "object", **schema}).compile(smollm2_vocabulary),
        smollm2_vocabulary.id_of,
    )
    matcher = compiled.matcher([id_of(b"}")])
    for piece in (b'{"', b"name", b'":', b' "', b"Al", b'",', b' "', b"age", b'":', b" ", b"3", b" }"):
        assert id_of(piece) in matcher.mask()
        assert id_of(b"}") not in matcher.mask()
        matcher.accept(id_of(piece))
    assert matcher.can_end
    assert len(steps) < len(smollm2_vocabulary) // 2


def test_a_real_vocabulary_is_warm_once_it_has_loaded(smollm2_vocabulary, monkeypatch):
    vocabulary = Vocabulary(smollm2_vocabulary.tokens, smollm2_vocabulary.eos_ids)
    monkeypatch.setattr(Sweep, "_run_whole", lambda *_: pytest.fail("a pass over all the tokens"))
    schema = {"properties": {"town": {"type": "string", "maxLength": 20}, "note": {"type": "string"}}}
    matcher = JsonSchema(schema).compile(vocabulary).matcher()
    for piece in (b'{"', b"town", b'":', b' "', b"Paris", b'",', b' "', b"note", b'":', b' "', b"ok", b'"}'):
        assert vocabulary.id_of(piece) in matcher.mask()
        matcher.accept(vocabulary.id_of(piece))


def test_states_that_share_a_table_keep_their_own_masks(smollm2_vocabulary, monkeypatch):
    monkeypatch.setattr(moves, "_MANY_STATES", 5)
    vocabulary, random = Vocabulary(smollm2_vocabulary.tokens[:4000], [2], special_ids=range(17)), Random(0)
    words = [text.decode() for text in vocabulary.texts[1500::9] if text.isalpha()]
    for constraint in (FreeText(excluding=words), Concat(FreeText(excluding=words[1:]), Choice(words))):
        check_walk(constraint, vocabulary, random, 8)
    assert moves._last_large


RUNS = ["[a-z]", "[a-zA-Z ]", "[^\n]", "[^e]", "[a-y_ ]", "[A-Z]", r'(?:[^"\\]|\\[nt"])', "[^é ]", "[ -~а-я]"]
COUNTS = ["*", "+", "?", "{2}", "{1,3}", "{3,12}", "{4,}"]
BETWEEN = ["", " ", "e", "ing", "(?:the|then|-)", "[.,]", "[0-9]?", "\n"]


@pytest.mark.parametrize("seed", range(4))
def test_runs_of_letters_on_real_tokens_agree_with_a_prefix_matcher(seed, smollm2_vocabulary, monkeypatch):
    ways, run = set(), Sweep._run_whole

    def noted(sweep, trie, tops):
        left = run(sweep, trie, tops)
        ways.add(
            (type(trie).__name__, "gave up" if left is None else "went on" if len(left[0]) else "settled")
        )
        return left

    monkeypatch.setattr(Sweep, "_run_whole", noted)
    monkeypatch.setattr(exits, "_MANY_RESTS", 20)
    random = Random(seed)
    texts = [text.decode(errors="replace") for text in smollm2_vocabulary.texts[300::16]]
    texts = [text for text in texts if "\ufffd" not in text] + [
        r"\n",
        r"\nabc",
        r"\x",
        " да",
        "дар!",
        "café",
        "the",
    ] * 2
    vocabulary = bytes_and(*(text.encode() for text in texts))
    for _ in range(25):
        pattern = "".join(random.choice(each) for each in (RUNS, COUNTS, BETWEEN) * 2) + ";"
        matcher, oracle, text = Regex(pattern).compile(vocabulary).matcher(), regex.compile(pattern), ""
        for _ in range(3):
            viable = [i for i, more in enumerate(texts, 256) if oracle.fullmatch(text + more, partial=True)]
            assert [i for i in matcher.allowed_ids() if 256 <= i < 256 + len(texts)] == viable, (
                pattern,
                text,
            )
            if viable:
                matcher.accept(token := random.choice(viable))
                text += texts[token - 256]
    assert ways == {
        ("Contours", "settled"),
        ("Contours", "went on"),
        ("Contours", "gave up"),
        ("Trie", "settled"),
    }
