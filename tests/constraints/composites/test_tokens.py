"""Whole tokens in composites, against a search over token sequences."""

from itertools import product
from random import Random

import numpy as np
import pytest

from nobody_sampler import (
    AnyOf,
    Concat,
    ConstraintError,
    FreeText,
    Grammar,
    Named,
    Regex,
    Repeat,
    Token,
    UnsupportedError,
    Vocabulary,
    build_sampler,
    structural_tag,
)
from nobody_sampler.constraints import named_special_tokens

TOKENS = [b"<end>", b"<s>", b"<t>", b"a", b"b", b"ab", b"ba", b"<", b"s", b">"]
END, S, T, A, B, AB, BA = range(7)
VOCABULARY = Vocabulary(TOKENS, [END], special_ids=[S, T])


def sequences(constraint, longest, vocabulary=VOCABULARY):
    """Every sequence of up to `longest` tokens after which the masks allow the end."""
    found, pending = set(), [((), constraint.compile(vocabulary).matcher())]
    for tokens, matcher in pending:
        allowed = matcher.allowed_ids()
        assert allowed == [token for token in range(len(vocabulary)) if matcher.fits(token)]
        assert matcher.closing_token() is not None
        found |= {tokens} if END in allowed else set()
        for token in allowed if len(tokens) < longest else ():
            if token != END:
                (after := matcher.fork()).accept(token)
                pending.append(((*tokens, token), after))
    return found


def text_part(constraint, accepts):
    def reads(pieces):
        return all(token not in (S, T) for token, _ in pieces) and accepts(
            b"".join(b for _, b in pieces).decode()
        )

    return constraint, reads


def is_whole(pieces, token):
    return pieces == [(token, TOKENS[token])]


def reads_withholding(pieces):
    """`[ab]* <[5]>`, in which no piece of the token 5 is text."""
    return is_whole(pieces[-1:], AB) and all(token in (A, B, BA) for token, _ in pieces[:-1])


def reads_marker(pieces):
    return b"".join(piece for _, piece in pieces) == b"<s>a"


PARTS = [
    text_part("a", "a".__eq__),
    text_part(Regex("[ab]*"), lambda text: set(text) <= set("ab")),
    text_part(FreeText(["<", "bb"]), lambda text: "<" not in text and "bb" not in text),
    (Token("<s>"), lambda pieces: is_whole(pieces, S)),
    (Token("ab"), lambda pieces: is_whole(pieces, AB)),
    (Token(BA), lambda pieces: is_whole(pieces, BA)),
    (Grammar("root ::= [ab]* <[5]>"), reads_withholding),
    (structural_tag({"type": "const_string", "value": "<s>a"}), reads_marker),
    (
        structural_tag({"type": "exclude_token", "exclude_tokens": ["ab", S]}),
        lambda pieces: any(is_whole(pieces, token) for token in range(T, len(TOKENS)) if token != AB),
    ),
]


def can_be_divided(pieces, readers):
    """Can the readers take the pieces in turn? A text token may be cut in two, and a special one may not."""
    if len(readers) == 1:
        return readers[0](pieces)
    cuts = [(pieces[:at], pieces[at:]) for at in range(len(pieces) + 1)]
    for at, (token, piece) in enumerate(pieces):
        if token not in (S, T) and len(piece) == 2:
            cuts.append(([*pieces[:at], (token, piece[:1])], [(token, piece[1:]), *pieces[at + 1 :]]))
    return any(readers[0](head) and can_be_divided(tail, readers[1:]) for head, tail in cuts)


def test_a_token_in_one_part_changes_nothing_in_another():
    every = [tokens for size in range(4) for tokens in product(range(1, len(TOKENS)), repeat=size)]
    triples = Random(0).sample(list(product(PARTS, repeat=3)), 25)
    for parts in [*product(PARTS, repeat=2), *triples]:
        constraints, readers = zip(*parts, strict=True)
        expected = {t for t in every if can_be_divided([(token, TOKENS[token]) for token in t], readers)}
        assert sequences(Concat(*constraints), 3) == expected, constraints


def test_token_parts_finish_under_every_budget():
    noise = np.random.default_rng(0)
    for parts in product(PARTS, repeat=2):
        constraints, readers = zip(*parts, strict=True)
        for budget in (4, 5, 12):
            chain = (
                build_sampler()
                .constrain(Concat(*constraints))
                .may_shorten()
                .max_tokens(budget)
                .greedy()
                .compile(VOCABULARY)
            )
            tokens = []
            while chain.finish_reason is None:
                tokens.append(
                    chain.sample(noise.normal(size=len(TOKENS)) - 9 * (np.arange(len(TOKENS)) == END))
                )
            assert (tokens[-1], len(tokens) <= budget + 1) == (END, True)
            assert can_be_divided([(token, TOKENS[token]) for token in tokens[:-1]], readers)
            assert chain.altered in ([], [""])


def test_a_grammar_does_not_reserve_its_tokens_in_the_reasoning():
    assert (AB, S, AB) in sequences(Grammar("root ::= [ab]* <[5]>", after="<s>"), 3)


def test_a_text_holds_a_token_as_it_is_spelled():
    call = Concat(Named("say", FreeText()), Repeat(Named("call", Token("<|call|>")) + Regex("[0-9]"), 1))
    text = "Let me see, at some length.<|call|>1<|call|>2"
    assert call.matches(text)
    assert call.parse(text) == text
    assert call.captures(text) == {"say": ["Let me see, at some length."], "call": ["<|call|>"] * 2}
    assert Concat("a", Token("<|call|>")).mismatch("a<|cal|>") == Concat("a<|call|>").mismatch("a<|cal|>")


def test_a_token_with_no_spelling_is_not_matched_against_text():
    constraint = AnyOf("a", Named("n", Token(12)))
    for read in (constraint.matches, constraint.mismatch, constraint.captures):
        with pytest.raises(UnsupportedError, match="token ids"):
            read("a")
    assert constraint.parse("a") == "a"


@pytest.mark.parametrize(
    ("token", "words"), [("<u>", "no such"), (99, "no such"), ("<end>", "ends the reply")]
)
def test_a_token_that_cannot_be_written_is_refused_at_compile(token, words):
    with pytest.raises(ConstraintError, match=words):
        AnyOf("a", Token(token)).compile(VOCABULARY)


@pytest.mark.parametrize(
    ("constraint", "expected"),
    [
        (Concat("<s>", Token("ab")), set()),
        (Repeat(Token("<s>") | Token(T)), {S, T}),
        ("a" + Regex("a", after="<t>"), {T}),
        (Regex("a", after="<t>\n"), {T}),
        (Grammar("root ::= !<t> <s>"), {S}),
        (structural_tag({"type": "const_string", "value": "a<t>b<end>"}), {T}),
    ],
)
def test_the_special_tokens_that_a_text_must_keep(constraint, expected):
    assert named_special_tokens(constraint, VOCABULARY) == expected


def test_a_marker_keeps_the_space_that_the_decoder_would_drop():
    vocabulary = Vocabulary([b"<end>", b" ", b"a", b" a"], [END], strips_leading_space=True)
    marked = structural_tag({"type": "const_string", "value": " a"})
    assert sequences(marked, 3, vocabulary) == {(1, 3), (1, 1, 2)}
