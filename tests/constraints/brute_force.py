"""Checks a constraint's masks against an oracle that only knows whole texts."""

from itertools import product

from benchmarks.walks import bytes_and


def all_texts(alphabet, longest):
    return ["".join(text) for length in range(longest + 1) for text in product(alphabet, repeat=length)]


def straddling_vocabulary(alphabet, random):
    """Every byte, so that all can be spelled, and pieces cut from texts with no regard for characters."""
    text = "".join(random.choices(alphabet, k=200)).encode()
    starts = random.sample(range(len(text) - 5), 40)
    pieces = sorted({text[start : start + random.randint(2, 5)] for start in starts})
    return bytes_and(*pieces)


def check_masks(constraint, vocabulary, alphabet, accepts, known, random, steps=5):
    """Walk at random. `known` holds texts that match, and `accepts` judges any text.

    A token that is allowed must lead to a text that the oracle accepts, which its completion supplies.
    A token that is refused must begin no known text.
    """
    known = [text.encode() for text in known]
    (end,) = vocabulary.eos_ids
    candidates = sorted({*"".join(alphabet).encode(), *range(256, end)})
    matcher, text = constraint.compile(vocabulary).matcher(), b""
    for _ in range(steps):
        rests = [match[len(text) :] for match in known if match.startswith(text)]
        beginnings = {rest[:size] for rest in rests for size in range(6)}
        allowed = set(matcher.allowed_ids())
        assert matcher.can_end == (end in allowed) == _accepts_bytes(accepts, text), text
        for token in candidates:
            piece = vocabulary.tokens[token]
            if token in allowed:
                after = matcher.fork()
                after.accept(token)
                ending = after.completion()
                assert _accepts_bytes(accepts, text + piece + ending), (text, piece, ending)
            else:
                assert piece not in beginnings, (text, piece)
        _check_forced(matcher, rests)
        if not (options := sorted(allowed.intersection(candidates))):
            break
        token = random.choice(options)
        matcher.accept(token)
        text += vocabulary.tokens[token]


def _accepts_bytes(accepts, data):
    text = data.decode(errors="ignore")
    return text.encode() == data and bool(accepts(text))


def _check_forced(matcher, rests):
    forced, after = matcher.forced_bytes(), matcher.fork()
    assert all(rest.startswith(forced) for rest in rests)
    for byte in forced:
        assert not after.can_end
        assert [token for token in after.allowed_ids() if token < 256] == [byte]
        after.accept(byte)
    assert after.can_end or sum(token < 256 for token in after.allowed_ids()) > 1


def mutated(source, random, marks):
    """The source with a few characters dropped, doubled, moved or replaced by some of `marks`."""
    for _ in range(random.randint(1, 3)):
        start = random.randrange(len(source) + 1)
        end = start + random.choice([0, 0, 1, 1, 3])
        other = random.randrange(len(source) + 1)
        source = source[:start] + random.choice(["", *marks, source[other : other + 4]]) + source[end:]
    return source
