"""The presets that releases saved, and the tokens that they gave."""

from pathlib import Path

import numpy as np

from nobody_sampler import Vocabulary

FOLDER = Path(__file__).parent / "data" / "released"


def tokens_of(config):
    """At most 60 tokens, from logits that are the same everywhere."""
    words = [b'{"', b'":', b'",', b'"}', b'","', b"null", b"true", b"the ", b"</think>"]
    vocabulary = Vocabulary([*(bytes([byte]) for byte in range(256)), *words, b"<end>"], [265])
    chain, tokens = config.compile(vocabulary), []
    while chain.finish_reason is None and len(tokens) < 60:
        tokens.append(
            chain.sample((np.arange(266) * (len(tokens) % 7 + 3) * 37 % 101 / 16).astype(np.float32))
        )
    return tokens
