"""Seeded runs whose tokens must not move: budgets, loops, bans, beams and rollbacks.

`tests/data/released/seeded_runs.json` holds what release 6855431 gave for each.
"""

import itertools
import zlib

import numpy as np

from nobody_sampler import Choice, FreeText, Grammar, JsonSchema, Named, Regex, Vocabulary, build_sampler

_WORDS = [
    '{"',
    '":',
    '",',
    '"}',
    '","',
    "null",
    "true",
    "the",
    "cat",
    "dog",
    "</think>",
    "12",
    "345",
    "],",
    "ab",
]
_PIECES = [bytes([byte]) for byte in range(256)] + [each.encode() for each in _WORDS]
_PIECES += [b" the", b" cat", b" sat", b"  "]
VOCABULARY = Vocabulary([*_PIECES, b"<end>"], [len(_PIECES)])
_SCHEMA = {
    "type": "object",
    "properties": {
        "note": {"type": "string"},
        "kind": {"enum": ["cat", "dog", "the other"]},
        "sizes": {"type": "array", "items": {"type": "integer"}},
    },
    "required": ["note", "kind", "sizes"],
    "additionalProperties": False,
}
_CONSTRAINTS = {
    "free": lambda: None,
    "schema": lambda: JsonSchema(_SCHEMA, key_order="schema"),
    "regex": lambda: Regex("[a-z ]+[.!]"),
    "grammar": lambda: Grammar('start: "[" WORD ("," WORD)* "]"\nWORD: /[a-z]+/\n%ignore " "'),
    "reasoning": lambda: Choice(["a cat", "the dog", "the cat sat"], after="</think>"),
    "composite": lambda: Named("say", FreeText(["!"])) + "!" + Named("n", Regex("[0-9]+")),
}
_CHAINS = {
    "greedy": lambda builder: builder.greedy(),
    "filters": lambda builder: builder.penalties(1.2).top_k(20).xtc(0.3).min_p(0.02).temperature(0.9).dist(),
    "mirostat": lambda builder: builder.dry().mirostat_v2(),
}
_SETTINGS = {
    "tight": lambda builder: builder.max_tokens(34),
    "reserve": lambda builder: builder.max_tokens(56).reserve_tokens(4),
    "loops": lambda builder: builder.max_tokens(64).stop_loops(min_length=8),
    "bans": lambda builder: builder.max_tokens(48).ban_phrases(["the cat", "sat", "ab"]),
}
_WAYS = ("sample", "rollback", "beam", "rewind")
CASES = [
    "-".join(case)
    for case in itertools.product(_CONSTRAINTS, _CHAINS, _SETTINGS, _WAYS)
    if {"beam": case[2] != "loops", "rewind": case[2] == "bans"}.get(case[3], True)
]


def logits_after(case, tokens):
    """A model that likes words, and that repeats itself in the cases about loops."""
    recent = tokens[-1:] if "loops" in case else [len(tokens), *tokens[-2:]]
    logits = np.random.default_rng([zlib.crc32(case.encode()), *recent]).normal(0, 2, len(VOCABULARY))
    logits[128:256] -= 9
    logits[256:-1] += 3
    logits[-4:-2] += 2
    return logits.astype(np.float32)


def chain_for(case):
    constraint, chain, setting, _ = case.split("-")
    builder = _SETTINGS[setting](build_sampler().may_shorten().seed(len(case)))
    if (constraint := _CONSTRAINTS[constraint]()) is not None:
        if setting == "bans" and isinstance(constraint, Choice):  # a ban may not rule out a listed value
            constraint = Regex("|".join(constraint.choices), after=constraint.after)
        builder = builder.constrain(constraint)
        builder = builder.max_reasoning_tokens(20) if constraint.after else builder
    compiled = _CHAINS[chain](builder).compile(VOCABULARY)
    compiled.reset(prompt=[1, 2, 3])
    return compiled


def outcome(case, with_rewinds):
    """The tokens and the finish reason, and unless a beam chose them, the indexes of the steered ones."""
    chain, tokens, way = chain_for(case), [], case.rpartition("-")[2]
    if way == "rewind":
        return with_rewinds(chain, lambda tokens: logits_after(case, tokens))
    while chain.finish_reason is None:
        logits = logits_after(case, tokens)
        if way == "beam":
            tokens.append(int(chain.apply(logits, best=3).argmax()))
            chain.accept(tokens[-1])
            continue
        if way == "rollback" and len(tokens) % 5 == 4:
            chain.sample(-logits)
            chain.rollback()
            chain = chain.fork()
        tokens.append(chain.sample(logits))
    return [tokens] if way == "beam" else [tokens, chain.finish_reason, chain.steered, chain.altered]
