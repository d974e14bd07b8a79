"""Random walks under a constraint's masks, with the checks that hold for every kind."""

import pytest

from nobody_sampler import TokenRejectedError, Vocabulary

# Tokens that straddle JSON's terminals, close keys and items, and split characters and escapes.
STRADDLING = [
    *(
        b'{"',
        b'":',
        b'",',
        b'"}',
        b'"]',
        b'","',
        b'":"',
        b'":[',
        b'":{"',
        b'},{"',
        b"]]",
        b"],[",
        b"}}",
        b"[]",
        b"{}",
    ),
    *(
        b'a"',
        b'b"',
        b'"a"',
        b'"b":',
        b'""',
        b'ab":',
        b'a":1,"a"',
        b'a":1,"b":',
        b'a","a"',
        b'a","b',
        b'"a","',
        b'":0,"',
    ),
    *(
        b"1,1",
        b"1,2,",
        b"0,0]",
        b"10",
        b"1.",
        b".5",
        b".0",
        b"e-",
        b"-0",
        b"00",
        b"1]",
        b"1}",
        b", ",
        b": ",
        b"\n  ",
    ),
    *(
        b"true",
        b"false",
        b"null",
        b"null,null",
        b"ab",
        b"aa",
        b"ba",
        b"\\n",
        b'\\"',
        b"\\u",
        b"\\u006",
        b'\\u0061"',
        b'1":',
    ),
    *("é".encode(), b'\xa9"', b'"\xc3', b"\xf0\x9f", b"\x8c\xb5", b"\\ud83c", b"\\udf35"),
]


def bytes_and(*pieces, **options):
    """A vocabulary in which each byte is its own id. The pieces follow, and the end token is last."""
    tokens = [*(bytes([byte]) for byte in range(256)), *pieces]
    return Vocabulary([*tokens, b"<end>"], eos_ids=[len(tokens)], **options)


def straddling_vocabulary(**options):
    return bytes_and(*STRADDLING, **options)


def assert_mask_agrees_with_accept(matcher, vocabulary, tokens=None):
    """The mask comes from the trie and the caches, `accept` from the parser alone."""
    allowed = set(matcher.allowed_ids())
    for token in tokens or range(len(vocabulary)):
        if token in allowed:
            matcher.fork().accept(token)
        else:
            with pytest.raises(TokenRejectedError):
                matcher.fork().accept(token)


def walk(compiled, rng, steps, thorough=False):
    """Texts that the masks allow: at every few random tokens, the text so far with its completion."""
    vocabulary, matcher, tokens = compiled.vocabulary, compiled.matcher(), []
    for step in range(steps):
        allowed = [token for token in matcher.allowed_ids() if token not in vocabulary.eos_ids]
        assert allowed or matcher.can_end, f"a dead end after {vocabulary.decode(tokens)!r}"
        if thorough:
            assert_mask_agrees_with_accept(matcher, vocabulary)
        if thorough or not allowed or step == steps - 1 or rng.random() < 0.1:
            completion = matcher.completion()
            assert (completion == b"") == matcher.can_end
            assert completion.removeprefix(b" ").startswith(matcher.forced_bytes().removeprefix(b" "))
            yield vocabulary.decode(tokens) + completion
        if not allowed:
            return
        lively = [token for token in allowed if token >= 256 or vocabulary.tokens[token] in b'",:[]{}ab012']
        tokens.append(rng.choice(lively if lively and rng.random() < 0.85 else allowed))
        matcher.accept(tokens[-1])
