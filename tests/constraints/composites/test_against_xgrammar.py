"""Generated structural tags: our masks against the tokens that xgrammar accepts, step by step.

A tag is made of texts or of tokens. Where the two meet, xgrammar reads one token both ways at once.
"""

import json
from itertools import product
from random import Random

import pytest

from benchmarks.walks import bytes_and
from nobody_sampler import Grammar, UnsupportedError, Vocabulary, structural_tag

pytestmark = pytest.mark.runtimes

SEEDS = range(1)
PIECES = 'a b c é 1 2 < > / , [ ] { } : " <a <b a> b> </ /> </a> ab ba aa >< >a 1< 1, ,< {" ": 1} }< [1 1]'
TOKENS = ["<end>", "<s>", "<t>", " ", "\n", *PIECES.split()]
VOCABULARY = Vocabulary(dict.fromkeys([*map(str.encode, TOKENS), *(bytes([b]) for b in range(256))]), [0])
SCHEMAS = [
    {"type": "integer", "minimum": 1, "maximum": 21},
    {"enum": ["a", "b>"]},
    {"type": "array", "items": {"const": 1}, "maxItems": 2},
    {"type": "object", "properties": {"a": {"const": 1}, "b": {"const": 2}}, "required": ["b"]},
]
GRAMMARS = [{"grammar": 'root ::= "a" | "[" root "]"'}, {"grammar": 'start: "a"~1..2 "b"?', "syntax": "lark"}]


def some(random, options, least=0):
    return random.sample(options, random.randint(least, 2))


def text_formats(random, inner, flags):
    """For each type, what makes its keys: the types without a format inside, and the others."""

    def tag(begin):
        end = random.choice(["</a>", ">", ["/>", "</a>"], "aa"])
        return {"type": "tag", "begin": begin, "content": inner(), "end": end}

    excludes, triggers = some(random, ["c", "12", "/>"]), some(random, ["<a", "<b", "bb"], 1)
    leaves = {
        "const_string": lambda: {"value": random.choice(["", "a", "é", "<a>", "1,"])},
        "regex": lambda: {"pattern": random.choice(["[ab]+", r"\d?", ".", r"^a\w$"])},
        "grammar": lambda: random.choice(GRAMMARS),
        "json_schema": lambda: {"json_schema": random.choice(SCHEMAS)},
        "any_text": lambda: {"excludes": excludes},
    }
    return leaves, {
        "repeat": lambda: {"content": inner(), "min": random.randint(0, 2), "max": random.choice([-1, 2, 3])},
        "tag": lambda: tag(random.choice(["", "<a>"])),
        "tags_with_separator": lambda: {
            "tags": [tag("<a"), tag("<b>")],
            "separator": random.choice(["", ","]),
            **flags,
        },
        "triggered_tags": lambda: {
            "triggers": triggers,
            "tags": [
                tag(trigger + rest) for trigger in triggers for rest in some(random, ["", ">", "1>"], 1)
            ],
            "excludes": excludes,
            **flags,
        },
        "dispatch": lambda: {
            "rules": [[trigger, inner()] for trigger in triggers],
            "loop": flags["at_least_one"],
            "excludes": excludes,
        },
    }


def token_formats(random, inner, flags):
    """The same for tokens. There is no `repeat`, in which xgrammar crashes on some."""

    def tag(begin):
        begin, end = ({"type": "token", "token": token} for token in (begin, random.choice(["<t>", ">"])))
        return {"type": "tag", "begin": begin, "content": inner(), "end": end}

    triggers = some(random, ["<s>", TOKENS.index("<a")], 1)
    # xgrammar takes equal formats for one, though the tags around them differ, so they are rarely equal.
    excluded = {"exclude_tokens": [*some(random, ["<t>", "1"]), *random.sample(range(23, len(TOKENS)), 2)]}
    leaves = {
        "token": lambda: {"token": random.choice(["<s>", TOKENS.index("ab")])},
        "exclude_token": lambda: excluded,
        "any_tokens": lambda: excluded,
    }
    return leaves, {
        "tag": lambda: tag("<s>"),
        "token_triggered_tags": lambda: (
            {"trigger_tokens": triggers, "tags": list(map(tag, triggers))} | excluded | flags
        ),
        "token_dispatch": lambda: (
            {"rules": [[t, inner()] for t in triggers], "loop": flags["at_least_one"]} | excluded
        ),
    }


def random_format(random, formats, seen, depth=3):
    def inner():
        return random_format(random, formats, seen, depth - 1)

    flags = {"at_least_one": random.random() < 0.4, "stop_after_first": random.random() < 0.3}
    leaves, nested = formats(random, inner, flags)
    nested |= dict.fromkeys(["sequence", "or"], lambda: {"elements": [inner(), inner()]})
    nested |= dict.fromkeys(["optional", "star", "plus"], lambda: {"content": inner()})
    kinds = nested if depth > 1 and random.random() < 0.75 else leaves
    seen.add(kind := random.choice(list(kinds)))
    return {"type": kind} | kinds[kind]()


def walk_beside_xgrammar(request, random, walks=4, steps=10):
    """Both must allow the same at each step. Gives the number of steps."""
    import xgrammar

    compiler = xgrammar.GrammarCompiler(xgrammar.TokenizerInfo(TOKENS, stop_token_ids=[0]), max_threads=1)
    theirs = compiler.compile_structural_tag(json.dumps(request))
    ours, compared = structural_tag(request).compile(VOCABULARY), 0
    for _ in range(walks):
        matcher, peer, taken = ours.matcher(), xgrammar.GrammarMatcher(theirs), []
        for _ in range(steps):
            allowed = [token for token in matcher.allowed_ids() if 0 < token < len(TOKENS)]
            expected = [token for token in range(1, len(TOKENS)) if peer.fork().accept_token(token)]
            differences = {TOKENS[token]: token in allowed for token in set(allowed) ^ set(expected)}
            assert not differences and matcher.can_end == peer.is_completed(), (request, taken, differences)
            compared += 1
            if not allowed:
                break
            marks = [token for token in allowed if set(TOKENS[token]) & set("<>")]
            matcher.accept(token := random.choice(marks if marks and random.random() < 0.5 else allowed))
            peer.accept_token(token)
            taken.append(TOKENS[token])
    return compared


@pytest.mark.parametrize("seed", SEEDS)
def test_masks_of_generated_tags_are_xgrammars(seed):
    random, seen, compared = Random(seed), set(), 0
    for formats in [text_formats, text_formats, token_formats] * 100:
        request = {"type": "structural_tag", "format": random_format(random, formats, seen)}
        compared += walk_beside_xgrammar(request, random)
    assert len(seen) == 20
    assert compared > 5000


def test_the_tags_that_xgrammar_makes_for_models_are_read_or_refused_by_style():
    from xgrammar.builtin_structural_tag import _structural_tag_registry, get_model_structural_tag

    parameters = {"type": "object", "properties": {"a": {"const": 1}}, "required": ["a"]}
    tools = [{"type": "function", "function": {"name": name, "parameters": parameters}} for name in "fg"]
    vocabulary, read = bytes_and(), 0
    for model, choice in product(_structural_tag_registry, ["auto", "required"]):
        tag = get_model_structural_tag(model, tools=tools, tool_choice=choice)
        try:
            text = structural_tag(tag).compile(vocabulary).matcher().completion().decode()
        except UnsupportedError as error:
            assert "in the style" in error.cause
        else:
            read += '{"a":1}' in text
            assert is_accepted(tag, text), (model, text)
    assert read >= 5


def is_accepted(tag, text):
    import xgrammar

    compiled = xgrammar.GrammarCompiler(xgrammar.TokenizerInfo([])).compile_structural_tag(tag)
    peer = xgrammar.GrammarMatcher(compiled, terminate_without_stop_token=True)
    return peer.accept_string(text) and peer.is_completed()


@pytest.mark.parametrize("style", ["qwen_xml", "glm_xml", "kimi_k3_xml", "gemma"])
@pytest.mark.parametrize(
    "schema",
    [
        {"type": "string"},
        {"type": "string", "enum": ["c", "f"]},
        {"type": "string", "pattern": "^c+$"},
        {"type": ["string", "null"]},
        {"type": "integer"},
    ],
)
def test_a_value_by_itself_is_written_as_in_an_argument(schema, style):
    tag = {"type": "structural_tag", "format": {"type": "json_schema", "json_schema": schema, "style": style}}
    texts = ["", "c", "ccc", '"c"', "x", "null", "12", "c</parameter>c", '<|"|>c<|"|>', '<|"|>ccc<|"|>']
    ours = structural_tag(tag)
    assert list(filter(ours.matches, texts)) == [text for text in texts if is_accepted(tag, text)]


@pytest.mark.parametrize(
    "grammar",
    [
        'root ::= a "b"\na ::= "x" (=("b" [c]*))',
        r'root ::= "\/\'\?" | "\b\f\a\e\v" | [\.\+\^]{2, -1}',
        'root ::= a.b | "x"\na.b ::= [^] "b"',
        r'root ::= "\x78b" | [^\0-\x1f]',
    ],
)
def test_a_grammar_is_in_xgrammars_ebnf(grammar):
    tag = {"type": "structural_tag", "format": {"type": "grammar", "grammar": grammar}}
    texts = ["x", "b", "xb", "\u078b", "/'?", "\b\f\a\x1b\v", ".", ".+", ".+^.", "\t", "\nb"]
    ours = structural_tag(tag)
    assert list(filter(ours.matches, texts)) == [text for text in texts if is_accepted(tag, text)] != []


def test_a_grammar_that_xgrammar_printed_is_known_by_its_text():
    import xgrammar

    schema = {"type": "array", "items": {"type": "object", "properties": {"a": {"type": "string"}}}}
    grammar = Grammar(str(xgrammar.Grammar.from_json_schema(json.dumps(schema))))
    assert [grammar.matches(text) for text in ('[{"a": "\\n"}, {}]', '[{"a": 1}]')] == [True, False]
    assert Grammar(r'root ::= "(=" [,-1}] "\\b" # (= \b').syntax == "gbnf"
