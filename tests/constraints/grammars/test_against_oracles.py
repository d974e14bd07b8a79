"""Random grammars, against plain enumeration, lark's Earley parser and llama.cpp's grammar sampler."""

import ctypes
from contextlib import suppress
from functools import cache, partial
from random import Random

import lark
import numpy as np
import pytest

from nobody_sampler import ConfigError, ConstraintError, Grammar, SamplerError, Vocabulary, build_sampler
from nobody_sampler.files import bundled_files
from nobody_sampler.formats import export_settings
from tests.constraints.brute_force import all_texts, check_masks, mutated, straddling_vocabulary
from tests.constraints.grammars.random_grammars import (
    ALPHABET,
    as_gbnf,
    as_lark,
    derivable,
    derives,
    random_grammar,
)

SEEDS = range(1)
IGNORED = [
    ['" "'],
    ["/ +/"],
    ["/[ b]+/"],
    [r"/#[^ ]*/", '" "'],
    [r"/#[^b]*/", "/ +/"],
    [r"/#.*?#/"],
    ["/ #?/", "/#a+/"],
]


def lark_oracle(source):
    parser = lark.Lark(source, parser="earley", lexer="dynamic_complete", ambiguity="forest")

    def accepts(text):
        try:
            parser.parse(text)
        except lark.UnexpectedInput:
            return False
        return True

    return cache(accepts)


@pytest.mark.parametrize("seed", SEEDS)
def test_masks_agree_with_enumeration(seed):
    random = Random(seed)
    vocabulary = straddling_vocabulary(ALPHABET, random)
    for _ in range(50):
        rules = random_grammar(random)
        known = derivable(rules, lambda text: len(text) <= 4)
        source = random.choice([as_gbnf, as_lark])(rules)
        try:
            grammar = Grammar(source, start="top")
        except ConstraintError as error:
            assert "No text matches" in error.cause, source
            assert not known, source
            continue
        assert set(filter(grammar.matches, all_texts(ALPHABET, 3))) == {t for t in known if len(t) <= 3}, (
            source
        )
        check_masks(grammar, vocabulary, ALPHABET, cache(partial(derives, rules)), known, random, steps=3)


def test_masks_of_a_highly_ambiguous_grammar_stay_within_the_work_limit():
    grammar = Grammar("""
        top ::= (one | "ab") (one | two) | "(" two one top
        one ::= [ab] | two | top top | top | ""
        two ::= (one | [ab]){2} | "aa"? "aa"? | top
    """)
    vocabulary = straddling_vocabulary(ALPHABET, Random(10))
    matcher = grammar.compile(vocabulary).matcher()
    for byte in b"a((((b((":
        matcher.accept(byte)
    pieces = {vocabulary.tokens[token] for token in matcher.allowed_ids()}
    assert pieces - {b"<end>"} == {piece for piece in vocabulary.tokens if set(piece) <= set(b"ab(")}


@pytest.mark.parametrize("seed", SEEDS)
def test_lark_grammars_with_ignored_terminals_agree_with_lark(seed):
    random, alphabet, compared = Random(seed), ALPHABET + " #", 0
    vocabulary = straddling_vocabulary(alphabet, random)
    for _ in range(25):
        rules = random_grammar(random)
        short = sorted(derivable(rules, lambda text: len(text) <= 3))
        source = "start: top\n" + as_lark(rules).replace("~0..10", "~0..2")
        source += "".join(f"%ignore {i}\n" for i in random.choice(IGNORED))
        try:
            accepts = lark_oracle(source)
        except lark.GrammarError:  # it refuses a rule that has the same alternative twice
            continue
        if short:
            compared += 1
            grammar = Grammar(source)
            texts = [
                mutated(random.choice(short), random, [" ", "  ", "#", "#a", "# ", "##"]) for _ in range(40)
            ]
            for text in texts:
                assert grammar.matches(text) == accepts(text), (source, text)
            if compared % 5 == 0:  # lark is slow
                check_masks(grammar, vocabulary, alphabet, accepts, filter(accepts, texts), random, steps=2)
    assert compared > 10


@pytest.mark.parametrize("seed", SEEDS)
def test_a_mutated_grammar_gives_a_result_or_a_sampler_error(seed, byte_vocabulary):
    random, built = Random(seed), 0
    bundled = [path.read_text() for name, path in bundled_files("grammars").items() if name != "sql_select"]
    extras = '%import common (INT, WS)\n%import common.C_COMMENT -> C\n%ignore WS\n%extend INT: "a".."f"i\n'
    marks = [
        *'()[]{}|*+?~.,:"/\\#<>!%-\n\0\ud800',
        "::=",
        "->",
        "<[1]>",
        "%declare ",
        "%override ",
        "top",
        "INT",
    ]
    for _ in range(200):
        rules = random_grammar(random)
        lark_source = f"start: top pair{{INT, C}}\npair{{x, y}}.2: x y -> z\n{as_lark(rules)}{extras}"
        source = mutated(random.choice([as_gbnf(rules), lark_source, random.choice(bundled)]), random, marks)
        with suppress(SamplerError):
            grammar = Grammar(source)
            matcher = grammar.compile(byte_vocabulary).matcher()
            built += bool(matcher.allowed_ids())
            assert "<" in source or grammar.matches(matcher.completion().decode()), source
            assert all(warning.line for warning in grammar.warnings())
    assert built > 20


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    """A function from a grammar to llama.cpp's (mask, accept), and the same tokens as our vocabulary."""
    import llama_cpp

    from tests.vocabulary.gguf_files import write_random_model

    path = write_random_model(tmp_path_factory.mktemp("gguf") / "random.gguf")
    model, vocabulary = llama_cpp.Llama(str(path), vocab_only=True, verbose=False), Vocabulary.from_gguf(path)
    samplers = []

    def start(source, root):
        handle = llama_cpp.llama_model_get_vocab(model.model)
        samplers.append(
            sampler := llama_cpp.llama_sampler_init_grammar(handle, source.encode(), root.encode())
        )
        assert sampler, source

        def allowed():
            data = np.zeros(len(vocabulary), [("id", "i4"), ("logit", "f4"), ("p", "f4")])
            data["id"] = np.arange(len(data))
            pointer = data.ctypes.data_as(llama_cpp.llama_token_data_p)
            array = llama_cpp.llama_token_data_array(pointer, len(data), -1, False)
            llama_cpp.llama_sampler_apply(sampler, ctypes.byref(array))
            return set(data["id"][data["logit"] == 0].tolist())

        return allowed, partial(llama_cpp.llama_sampler_accept, sampler)

    yield start, Vocabulary(vocabulary.tokens, vocabulary.eos_ids, special_ids=vocabulary.special_ids)
    for sampler in samplers:
        llama_cpp.llama_sampler_free(sampler)


def walk_beside_llama_cpp(llama, source, root, random, our_source=None):
    start, vocabulary = llama
    allowed, accept = start(source, root)
    grammar = Grammar(source, start=root) if our_source is None else Grammar(our_source)
    matcher = grammar.compile(vocabulary).matcher()
    # llama.cpp reads special tokens as text, never allows NUL, and lets a character begin that cannot end.
    plain = {
        token for token, text in enumerate(vocabulary.texts) if text not in (b"", b"\0") and text < b"\x80"
    }
    plain |= {vocabulary.id_of("é".encode()), *vocabulary.eos_ids}
    for _ in range(8):
        ours = plain.intersection(matcher.allowed_ids())
        assert ours == allowed() & plain, source
        if not (options := sorted(ours.difference(vocabulary.eos_ids))):
            break
        matcher.accept(token := random.choice(options))
        accept(token)


@pytest.mark.runtimes
@pytest.mark.parametrize("seed", SEEDS)
def test_masks_agree_with_llama_cpp(seed, llama):
    random, compared = Random(seed), 0
    for _ in range(300):
        rules = random_grammar(random, left_recursion=False)
        # Where a rule can never end, llama.cpp walks into it and we do not.
        if all(derivable(rules, lambda text: len(text) <= 3, name) for name in rules):
            compared += 1
            walk_beside_llama_cpp(llama, as_gbnf(rules), "top", random)
    assert compared > 100


@pytest.mark.runtimes
@pytest.mark.parametrize(
    "source",
    [
        r'root ::= [a-c-e\-\]^] [-a] [a-] [z-ab] [^\x00-\x60c-\U0010FFFF] "\[\t\\\"\u00e9" . []',
        'root ::= "a"+? "b"{2}{ 1 , 2 } ("c" # why\n | ){0} "d"{2,}',
        'root ::=\r\n\t"a" |\r\n 0-x\r0-x ::= "b"\r0-x ::= "c#\n" # the last one counts',
        'root ::= <[100,102-104]> !<[101]>{2} <[101]> [a-f]* "!"',
        "root ::= [a-c]{2} <[265]> [a-c]+",
    ],
)
def test_corners_of_the_syntax_agree_with_llama_cpp(source, llama):
    for seed in range(30):
        walk_beside_llama_cpp(llama, source, "root", Random(seed))


@pytest.mark.runtimes
def test_an_exported_grammar_is_refused_or_has_the_same_masks_in_llama_cpp(llama):
    random, compared, refused = Random(0), 0, 0
    for _ in range(400):
        rules = random_grammar(random)
        if all(derivable(rules, lambda text: len(text) <= 3, name) for name in rules):
            source = as_gbnf(rules).replace("one", "o_ne").replace("{0,", "{,").replace(" | ", " // or\n | ")
            try:
                request = export_settings(build_sampler().constrain_with_grammar(source), "llama.cpp")
            except ConfigError:
                refused += 1
            else:
                compared += 1
                walk_beside_llama_cpp(llama, request["grammar"], "root", random, source)
    assert min(compared, refused) > 50
