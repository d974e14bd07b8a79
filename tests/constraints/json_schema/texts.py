"""Random finished texts of a constraint, over single bytes."""

import random

from nobody_sampler import Vocabulary

_END = 256
_BYTES = Vocabulary([*(bytes([byte]) for byte in range(_END)), b"<end>"], eos_ids=[_END])


def random_texts(constraint, walks, steps, favoured=b"", seed=0):
    """Each walk has its own liking for a few bytes, and so runs into bounds that even odds would miss."""
    rng, compiled, texts = random.Random(seed), constraint.compile(_BYTES), set()
    for _ in range(walks):
        matcher, text = compiled.matcher(), b""
        liked = set(rng.sample(list(favoured), min(len(favoured), rng.randint(1, 8))))
        for _ in range(rng.randint(1, steps)):
            allowed = [int(token) for token in matcher.allowed_ids() if token != _END]
            assert allowed or matcher.can_end, f"a dead end after {text!r}"
            if not allowed:
                break
            unescaped = [token for token in allowed if token != ord("\\")]
            pools = [[token for token in allowed if token in liked], unescaped, allowed]
            token = rng.choice(rng.choices(pools, [70, 28, 2])[0] or unescaped or allowed)
            matcher.accept(token)
            text += bytes([token])
            if matcher.can_end or rng.random() < 0.15:
                texts.add(text + matcher.completion())
        texts.add(text + matcher.completion())
    return sorted(text.decode() for text in texts)
