"""Generated grammars in llguidance's Lark: our masks against llguidance's, step by step.

Its lexer is greedy and ours is not, so each terminal here is followed by a mark that it cannot read.
"""

import json
from random import Random

import pytest

from nobody_sampler import Grammar, Vocabulary

pytestmark = pytest.mark.runtimes

SEEDS = range(1)
PIECES = 'ab ba aa a; b; ;a ;b ;( (a ); a< <f <g f= =1 1; 1> >a [1 1] 1, ]; {"a": 1} é é; a.'
TEXTS = [*"ab1;()<>=fg[]{},. ", *PIECES.split(), "b a"]
TOKENS = list(
    dict.fromkeys([b"<end>", b"<s>", b"<t>", *map(str.encode, TEXTS), *(bytes([b]) for b in range(255))])
)
COMPARED = 3 + len(TEXTS)
VOCABULARY = Vocabulary(TOKENS, [0], special_ids=[1, 2])
SCHEMAS = [
    {"type": "integer", "minimum": 1, "maximum": 111},
    {"type": "array", "items": {"type": "integer", "minimum": 1, "maximum": 1}, "maxItems": 2},
    {
        "type": "array",
        "items": {"type": "integer", "minimum": 1, "maximum": 1},
        "x-guidance": {"whitespace_flexible": False},
    },
    {
        "type": "object",
        "properties": {"a": {"type": "integer", "minimum": 1, "maximum": 1}},
        "required": ["a"],
        "additionalProperties": False,
    },
]


class Tokenizer:
    eos_token_id, bos_token_id, tokens, special_token_ids = 0, None, TOKENS, (0, 1, 2)

    def __call__(self, text):
        return [TOKENS.index(bytes([byte])) for byte in (text.encode() if isinstance(text, str) else text)]


def random_terminal(random, depth=2):
    roll = random.random()
    if depth == 0 or roll < 0.2:
        return random.choice(['"a"', '"ab"', '"é"', "/[ab]+/", "/a*b/", "/[ab1]{2}/", '"b"i'])
    if roll < 0.35:
        kind = random.choice(["substring_chars", "substring_words", "substring_chunks"])
        given = (
            ["ab", "a", "é1", "ba"]
            if kind == "substring_chunks"
            else random.choice(["ab a.. b_1é", "aab, ba"])
        )
        return f"%regex {json.dumps({kind: given})}"
    first, second = random_terminal(random, depth - 1), random_terminal(random, depth - 1)
    count = random.choice(["{2}", "{1,2}", "{,2}", "{2,}", "*"])
    forms = [
        f"{first} {second}",
        f"{first} | {second}",
        f"{first}{count}",
        f"/[ab1]*/ & ~{first}",
        f"{first} & /.+/ | {second}",
    ]
    return f"({random.choice(forms)})"


def random_rules(random):
    """Rules around terminals, schemas and tokens, with llguidance's names and comments."""
    definitions = []

    def item(depth):
        roll, name = random.random(), f"part-{len(definitions)}"
        if depth and roll < 0.5:
            first, second = item(depth - 1), item(depth - 1)
            count = random.choice(["{2}", "{1,3}", "{,2}", "*", "?"])
            return random.choice([f"({first} {second})", f"({first} | {second})", f"({first}){count}"])
        if roll < 0.7:
            definitions.append(f'{name.upper()}: {random_terminal(random)} ";"  # a comment')
            return name.upper()
        if roll < 0.8:
            opening = "(" * len(definitions)  # llguidance mixes up two schemas that start at one place
            definitions.append(
                f'{name}[capture]: "({opening};" %json {json.dumps(random.choice(SCHEMAS))} ")"'
            )
        elif roll < 0.9:
            definitions.append(f'{name}: "<" {random.choice(["<s>", "<[2]>", "<[1-2]>", "<[^0,1,4]>"])}')
        else:
            attribute = random.choice(["lazy", 'suffix=";"', "suffix=/1+>/"])
            definitions.append(f'{name}[{attribute}]: "=" /[ab;1>]*/ "b"')
        return name

    return "\n".join([f"start: {item(3)}", *definitions])


def random_calls(random):
    """Free text, and calls whose heads are lazy, in the ways that people put them together."""
    start = random.choice(
        [
            "(f | g)* TEXT",
            "(f | g)+ text",
            "f? text",
            "g{1,2} TEXT",
            "text | f text",
            "f start | text",
            '"(" f ";" | "(" text',
            "(f-head nested)* TEXT",
            '(f-head nested ";")* TEXT',
            'think (f ";" | text)',
            "think f* text | think g",
        ]
    )
    g_head = random.choice(
        ['[lazy]: TEXT "<g"', '[suffix="<g"]: TEXT', '[lazy]: TEXT "<f"', '[lazy]: TEXT "<"']
    )
    return f"""
        start: {start}
        text: TEXT
        TEXT: {random.choice(["/(?s:.*)/", "/[^;]*/"])}
        think[suffix=";"]: /[ab]*/
        f: f-head "=" %json {{"type": "integer", "minimum": 1, "maximum": 11}} ">"
        f-head[lazy]: TEXT "<f"
        g: g-head "=" /[ab]/
        g-head{g_head}
        nested: "(" nested* ")"
    """


@pytest.fixture(scope="module")
def tokenizer():
    import llguidance

    return llguidance.LLTokenizer(llguidance.TokenizerWrapper(Tokenizer()))


def walk_beside_llguidance(tokenizer, source, random, walks=4, steps=12):
    """Both must allow the same at each step. Gives the number of steps."""
    import llguidance

    source = '%llguidance {"no_forcing": true}\n' + source
    ours, compared = Grammar(source).compile(VOCABULARY), 0
    for _ in range(walks):
        matcher, peer, taken = ours.matcher(), llguidance.LLMatcher(tokenizer, source, log_level=0), []
        for _ in range(steps):
            assert not peer.is_error(), (source, peer.get_error())
            allowed = [token for token in matcher.allowed_ids() if token < COMPARED]
            expected = [token for token, bias in enumerate(peer.compute_logit_bias()[:COMPARED]) if bias]
            differences = {TOKENS[token]: token in allowed for token in set(allowed) ^ set(expected)}
            assert not differences, (source, taken, differences)
            compared += 1
            if not (options := [token for token in allowed if token]):
                break
            marks = [token for token in options if set(TOKENS[token]) & set(b"<fg")]
            matcher.accept(token := random.choice(marks if marks and random.random() < 0.4 else options))
            peer.consume_token(token)
            taken.append(TOKENS[token])
    return compared


@pytest.mark.parametrize("generate", [random_rules, random_calls])
@pytest.mark.parametrize("seed", SEEDS)
def test_masks_of_generated_grammars_are_llguidances(seed, generate, tokenizer):
    random = Random(seed)
    assert sum(walk_beside_llguidance(tokenizer, generate(random), random) for _ in range(150)) > 2000
