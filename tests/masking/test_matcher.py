"""A matcher's life: accepting, going back, forking, markers and vocabularies with gaps."""

import pickle
import random

import numpy as np
import pytest
import regex

from benchmarks.walks import assert_mask_agrees_with_accept, straddling_vocabulary, walk
from nobody_sampler import (
    Choice,
    ConfigError,
    ConstraintError,
    Grammar,
    JsonSchema,
    Limits,
    Regex,
    TokenRejectedError,
    Vocabulary,
)

PERSON = {
    "type": "object",
    "properties": {"name": {"type": "string", "maxLength": 12}, "tags": {"items": {"pattern": "[a-f]{2}"}}},
    "required": ["name"],
}


def vocabulary_of(*tokens, **options):
    return Vocabulary([*tokens, b"<end>"], eos_ids=[len(tokens)], **options)


def after(constraint, vocabulary, tokens):
    matcher = constraint.compile(vocabulary).matcher()
    for token in tokens:
        matcher.accept(token)
    return matcher


@pytest.mark.parametrize("token", [ord("x"), 256, 257, -1, 1.5, "a", None])
def test_a_refused_token_changes_nothing(byte_vocabulary, token):
    matcher = after(Regex("abc"), byte_vocabulary, b"a")
    with pytest.raises(TokenRejectedError) as caught:
        matcher.accept(token)
    assert caught.value.place == "the token after 'a'"
    assert matcher.allowed_ids() == [ord("b")]


def test_rollback_crosses_the_end_token_and_a_fork_goes_its_own_way(byte_vocabulary):
    matcher = after(Regex("ab?"), byte_vocabulary, [np.int64(97), 256])
    assert (matcher.finished, matcher.allowed_ids(), matcher.completion()) == (True, [], b"")
    fork = matcher.fork()
    matcher.rollback(1)
    assert (matcher.allowed_ids(), fork.finished) == ([98, 256], True)
    with pytest.raises(ConfigError, match="only 1 were accepted"):
        matcher.rollback(2)
    assert matcher.can_end
    fork.reset()
    assert fork.allowed_ids() == [97]


def test_the_bitmask_is_packed_least_bit_first_and_cleared_beyond_the_vocabulary(byte_vocabulary):
    matcher = after(Regex("[\x00\x1f!]?"), byte_vocabulary, [])
    for rows in (np.full((2, 9), -1, np.int32), np.full((2, 12), -1, np.int32)):
        matcher.fill_bitmask(rows[1])
        assert rows[1].tolist() == [1 - 2**31, 2, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0][: rows.shape[1]]
        assert (rows[0] == -1).all()
    for wrong in (np.zeros(8, np.int32), np.zeros(9, np.int64), np.zeros((2, 9), np.int32), [0] * 9):
        with pytest.raises(ConfigError, match="9 int32"):
            matcher.fill_bitmask(wrong)


def test_forced_bytes_and_completion(byte_vocabulary):
    constraint = JsonSchema(PERSON, whitespace="spaced", extra_keys=False, key_order="schema")
    assert after(constraint, byte_vocabulary, b"").forced_bytes() == b'{"name": "'
    assert after(constraint, byte_vocabulary, b'{"name": "A').forced_bytes() == b""
    assert after(constraint, byte_vocabulary, b'{"name": "A",').forced_bytes() == b' "tags": '
    assert after(constraint, byte_vocabulary, b'{"name": "A", "tags": ["x').completion() == b'aa"]}'


def test_special_tokens_never_match_by_their_spelling():
    vocabulary = vocabulary_of(b"<", b"s>", b"<s>", special_ids=[2])
    assert after(Regex("<s>|<end>"), vocabulary, []).allowed_ids() == [0]


def test_stop_ids_end_the_text_and_are_never_text(byte_vocabulary):
    matcher = Regex("a[b;]*").compile(byte_vocabulary).matcher(stop_ids=[ord(";")])
    assert matcher.allowed_ids() == [97]
    matcher.accept(97)
    matcher.accept(ord(";"))
    assert matcher.finished


MARKED = vocabulary_of(
    *(bytes([b]) for b in range(256)), b"</t>", b"<t>", b"t>\nye", b">no!", special_ids=[256, 257]
)


@pytest.mark.parametrize("marker", [[256], [*b"</t>"], [*b"<</", 257, *b"t>"]])
def test_the_constraint_holds_after_the_marker_however_it_is_written(marker):
    matcher = after(Choice(["yes", "no"], after="</t>"), MARKED, [257, *b"no\xff"])
    assert matcher.allowed_ids() == list(range(260))
    assert matcher.completion() == b"</t>no"
    for token in marker:
        matcher.accept(token)
    assert matcher.allowed_ids() == [*b"\t\n\r ny"]
    matcher.rollback(1)
    assert ord("z") in matcher.allowed_ids()


def test_a_token_may_straddle_the_marker():
    constraint = Choice(["yes", "no"], after="</t>")
    assert after(constraint, MARKED, [*b"</", 258]).allowed_ids() == [ord("s")]
    assert 259 not in after(constraint, MARKED, b"</t").allowed_ids()


def test_only_the_first_marker_counts_and_parse_reads_what_follows():
    constraint = JsonSchema({"type": "string"}, after="</t>")
    assert constraint.parse('hm</t>\n\n"</t>"') == "</t>"
    assert not constraint.matches('a</t>b</t>""')
    assert not constraint.matches("</t>" + " " * 17 + '""')
    assert Regex(" a", after="|").parse("x|\n a") == " a"


def test_one_leading_space_is_free_where_the_decoder_drops_it():
    vocabulary = vocabulary_of(b" yes", b"yes", b" ", b" no", b"  no", strips_leading_space=True)
    assert after(Regex("yes| no"), vocabulary, []).allowed_ids() == [0, 1, 2, 4]
    assert after(Regex("yes| no"), vocabulary, [2]).allowed_ids() == [1, 3]


@pytest.mark.parametrize("seed", range(60))
def test_a_vocabulary_with_gaps_allows_exactly_what_its_tokens_can_finish(seed):
    rng = random.Random(seed)
    tokens = sorted({"".join(rng.choices("abé", k=rng.randint(1, 3))).encode() for _ in range(5)} | {b"\xc3"})
    pattern = rng.choice(["(ab|é){2}b?", "[ab]{3}é?", "a?(bé|éé|ba){1,2}", "[aé]{1,4}", "abab|éa|b{3}"])
    oracle, vocabulary = regex.compile(pattern), vocabulary_of(*tokens)

    def is_match(text):
        return bool(oracle.fullmatch(text.decode(errors="replace")))

    def can_finish(text):
        viable = oracle.fullmatch(text.removesuffix(b"\xc3").decode(errors="replace"), partial=True)
        return is_match(text) or (bool(viable) and any(can_finish(text + token) for token in tokens))

    if not can_finish(b""):
        with pytest.raises(ConstraintError, match="cannot spell"):
            Regex(pattern).compile(vocabulary)
        return
    matcher, text = Regex(pattern).compile(vocabulary).matcher(), b""
    while viable := [index for index, token in enumerate(tokens) if can_finish(text + token)]:
        assert matcher.allowed_ids() == viable + [len(tokens)] * is_match(text)
        assert_mask_agrees_with_accept(matcher, vocabulary)
        matcher.accept(token := rng.choice(viable))
        text += tokens[token]
    assert matcher.allowed_ids() == [len(tokens)]


def test_real_vocabularies_with_gaps(smollm2_vocabulary):
    assert smollm2_vocabulary.id_of(b"x") not in after(Regex("x\x04|y"), smollm2_vocabulary, []).allowed_ids()
    t5 = Vocabulary.from_pretrained("google-t5/t5-small")
    with pytest.raises(ConstraintError, match=r"no way to write '\{'"):
        JsonSchema(PERSON).compile(t5)
    constraint = JsonSchema({"type": "array", "items": {"enum": ["yes", "<no>", 3]}, "minItems": 2})
    texts = [text for seed in range(5) for text in walk(constraint.compile(t5), random.Random(seed), 12)]
    assert texts and all(constraint.matches(text.decode().removeprefix(" ")) for text in texts)


@pytest.mark.parametrize(
    ("constraint", "text"),
    [
        (
            JsonSchema(PERSON),
            '{"name": "Zoë 🌵", "tags": ["x ab", "\\"ff"], "": 1.5, "other": {".": []}, "x": "y"}',
        ),
        (JsonSchema({"items": {"format": "uri"}, "uniqueItems": True}), '["a:.", "https://x.org/?q=%20"]'),
        (Regex(r"[\w ]{3,20}\.\d+"), "the quick brown fox.125"),
    ],
)
def test_masks_on_a_real_vocabulary_agree_with_accept(smollm2_vocabulary, constraint, text):
    rng, rest = random.Random(0), text.encode()
    quoted = [token for token, more in enumerate(smollm2_vocabulary.texts) if b'"' in more]
    matcher = after(constraint, smollm2_vocabulary, [])
    while rest:
        sample = rng.sample(range(len(smollm2_vocabulary)), 150) + rng.sample(quoted, 100)
        assert_mask_agrees_with_accept(matcher, smollm2_vocabulary, sample)
        size = max(size for size in range(1, 9) if smollm2_vocabulary.id_of(rest[:size]) is not None)
        matcher.accept(smollm2_vocabulary.id_of(rest[:size]))
        rest = rest[size:]
    assert matcher.can_end


def test_a_token_of_a_thousand_bytes():
    vocabulary = vocabulary_of(*(bytes([byte]) for byte in range(256)), b"(" * 1000)
    assert after(Grammar('root ::= "(" root ")" | "x"'), vocabulary, []).allowed_ids() == [*b"(x", 256]


@pytest.mark.parametrize(
    "constraint", [JsonSchema(PERSON), JsonSchema({"uniqueItems": True}), Grammar.builtin("sql_select")]
)
def test_emptying_the_caches_changes_no_result(constraint):
    forgetful = straddling_vocabulary(limits=Limits(max_cache_bytes=30_000))
    runs = [
        list(walk(constraint.compile(v), random.Random(1), 60)) for v in (straddling_vocabulary(), forgetful)
    ]
    assert runs[0] == runs[1]


def test_a_compiled_constraint_pickles_without_its_caches(byte_vocabulary):
    compiled = JsonSchema(PERSON).compile(byte_vocabulary)
    size = len(pickle.dumps(compiled))
    allowed = compiled.matcher().allowed_ids()
    assert len(pickle.dumps(compiled)) == size
    assert pickle.loads(pickle.dumps(compiled)).matcher().allowed_ids() == allowed
