"""Large inputs work, hostile ones cost one quick error, and the caches stay within their limit.

What might take all memory runs in a process of its own, under caps on its processor time and its memory.
"""

import builtins
import io
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from random import Random

import pytest

from benchmarks.walks import straddling_vocabulary
from nobody_sampler import (
    Choice,
    Grammar,
    JsonSchema,
    LimitError,
    Limits,
    Regex,
    SamplerConfig,
    SamplerError,
    Vocabulary,
)
from tests.constraints.capped import run_capped

needs_caps = pytest.mark.skipif(sys.platform != "linux", reason="the caps are Linux's resource limits")


LARGE = {
    "maxLength filled": """
constraint = JsonSchema({"type": "string", "maxLength": 100_000})
matcher = write(constraint, '"' + "a" * 100_000 + '"', 7)
assert not constraint.matches('"' + "a" * 100_001 + '"')""",
    "enum": 'write(JsonSchema({"enum": [f"value {n}" for n in range(10_000)]}), \'"value 9876"\', 2)',
    "choice": 'write(Choice([f"value {n}" for n in range(10_000)]), "value 9876", 2)',
    "alternatives": 'write(Regex("|".join(f"value{n}" for n in range(10_000))), "value9876", 2)',
    "alternatives in GBNF": """
write(Grammar("root ::= " + " | ".join(f'"value {n}"' for n in range(10_000))), "value 9876", 2)""",
    "optional properties": """
schema = {"properties": {f"key{n}": {"type": "integer"} for n in range(1000)}, "additionalProperties": False}
write(JsonSchema(schema), json.dumps({f"key{n}": n for n in range(0, 1000, 3)}), 4)""",
    "deep JSON": 'write(JsonSchema({}), "[" * 10_000 + "]" * 10_000, 3)',
    "deep grammar": """
grammar = Grammar.builtin("arithmetic")
matcher = write(grammar, "(" * 10_000 + "1" + ")" * 10_000, 3)
matcher.rollback(3334)
assert len(matcher.completion()) == 10_000""",
    "exponential automaton": """
from random import Random
text = "".join(Random(0).choices("ab", k=3000)) + "a" + "b" * 24
write(Regex("(a|b)*a(a|b){24}"), text, 3)""",
    "counted word": r'assert write(Regex(r"\w{1,500}"), "aé語_" * 125, 3).mask().ids().size == 1',
    "right recursion": """
grammar = Grammar('root ::= item more\\nmore ::= "," root | ""\\nitem ::= [a-z]+ | "[" root "]"')
write(grammar, ",".join(["ab"] * 10_000), 4)""",
    "right recursion in Lark": """
write(Grammar('start: /[a-z]+/ | /[a-z]+/ "," start\\n%ignore " "'), ", ".join(["ab"] * 10_000), 3)""",
    "optional items": """
grammar = Grammar("start: " + " ".join(f'"item{n}"?' for n in range(40)) + '\\n%ignore " "')
write(grammar, " ".join(f"item{n}" for n in range(0, 40, 2)), 3)""",
    "counted rule": 'write(Grammar(\'root ::= ("a" | "(" root ")"){5000}\'), "a" * 5000, 4)',
    "chain of rules": """
rules = "".join(f'r{n} ::= r{n + 1} "a" | "(" r0 ")"\\n' for n in range(2000))
write(Grammar(rules + 'r2000 ::= "b"'), "b" + "a" * 2000, 4)""",
    "nesting at the limit": """
write(Regex("(" * 256 + "a" + ")?b" * 256), "a" + "b" * 256, 3)
write(Regex("(a" * 256 + "|c)*" * 256), "a" * 20 + "c", 3)
write(Grammar("root ::= " + '("a" ' * 256 + '| "c" root)?' * 256), "a" * 256, 3)
write(Grammar("start: " + "[" * 256 + '"a"' + '] "b"' * 256), "a" + "b" * 256, 3)""",
}
HOSTILE = {
    "long pattern": 'Regex("a" * (8 * 2**20 + 1))',
    "long choices": 'Choice(["a" * 2**20] * 9)',
    "long grammar": "Grammar('start: \"a\"' + ' ' * 8 * 2**20)",
    "long schema": 'JsonSchema(json.dumps({"const": "a" * 8 * 2**20}))',
    "long preset": 'SamplerConfig.from_yaml("#" * (8 * 2**20 + 1))',
    "nested groups": 'Regex("(" * 100_000 + "a" + ")" * 100_000)',
    "nested groups in Lark": "Grammar('start: ' + '(' * 100_000 + '\"a\"' + ')' * 100_000)",
    "nested groups in GBNF": "Grammar('root ::= ' + '(' * 100_000 + '\"a\"' + ')' * 100_000)",
    "nested schema": """JsonSchema('{"items":' * 10_000 + "{}" + "}" * 10_000)""",
    "nested dictionaries": """
schema = {}
for _ in range(10_000):
    schema = {"items": schema}
JsonSchema(schema)""",
    "reference to itself": 'JsonSchema({"$ref": "#"})',
    "alias bomb": """
lines = [f"    - &a{n} [{', '.join([f'*a{n - 1}' if n else 'x'] * 9)}]\\n" for n in range(12)]
SamplerConfig.from_yaml("constraint:\\n  json_schema:\\n   enum:\\n" + "".join(lines))""",
    "allOf of oneOfs": """
either = lambda n: {"oneOf": [{"required": [f"a{n}"]}, {"required": [f"b{n}"]}, {"required": [f"c{n}"]}]}
JsonSchema({"type": "object", "allOf": [either(n) for n in range(30)]})""",
}
LABORIOUS = {
    "many atoms": (Regex, "[ab]?" * 2**20),
    "many letters in any case": (Regex, "(?i)" + "ab" * 2**21),
    "many classes": (Regex, "".join(rf"[\W{chr(0x4E00 + n)}]" for n in range(20_000))),
    "many properties": (Regex, "".join(rf"\p{{L{'_' * n}etter}}" for n in range(70))),
    "lookaheads that rule each other out": (Regex, "(?=.*a.{40}$)(?=.*b.{40}$).*"),
    "counted atomic group": (Regex, "(?>(?:ab?){1,1000000000}c)"),
    "many items": (Grammar, "root ::= " + '"a" ' * 2**20),
    "endless templates": (Grammar, 'start: t{"a"}\nt{x}: x | t{u{x}}\nu{x}: x x'),
    "doubling terminals": (
        Grammar,
        "start: T60\nT0: /[ab]c/\n" + "".join(f"T{n + 1}: T{n} T{n}\n" for n in range(60)),
    ),
    "many schemas": (Grammar, "start: " + "".join(f'%json {{"minimum": {n}}} ' for n in range(50_000))),
    "long source to quote": (Grammar, 'start: %regex {"substring_chars": "' + "ab" * 2**20 + '"}'),
    "lookahead in a large count": (Grammar, "start: /a(?!b)/{1,1000000000}"),
    "lookahead after a large count": (Grammar, "start: /a{1,1000000000}(?!b)/"),
    "many lazy rules": (
        Grammar,
        "start: ("
        + "|".join(f"r{n}" for n in range(2000))
        + ")* /.*/\n"
        + "".join(f"r{n}[lazy]: /.*<{n}>/\n" for n in range(2000)),
    ),
    "exponential ignored terminal": (Grammar, 'start: "x"\n%ignore /(a|b)*a(a|b){24}/'),
}


@needs_caps
def test_large_inputs_work_within_seconds_and_a_gigabyte():
    assert run_capped(LARGE, seconds=15) == dict.fromkeys(LARGE, "ok")


@needs_caps
def test_hostile_inputs_are_refused_within_five_seconds_and_a_gigabyte():
    expected = dict.fromkeys(HOSTILE, "LimitError") | {"reference to itself": "ConstraintError"}
    assert run_capped(HOSTILE, seconds=5) == expected


@pytest.mark.parametrize("name", LABORIOUS)
def test_every_kind_of_work_is_counted(name):
    make, source = LABORIOUS[name]
    with pytest.raises(LimitError, match="max_compile_steps"):
        make(source, limits=Limits(max_compile_steps=50_000))


@pytest.mark.parametrize(
    ("make", "source"),
    [
        (Regex, "(((a|b)c)d)"),
        (Grammar, 'root ::= ((("a" | "b") "c") "d")'),
        (Grammar, 'start: ((("a" | "b") "c") "d")'),
        (Grammar, "start: /(((a|b)c)d)/"),
        (JsonSchema, '{"items": {"items": {"items": {"type": "null"}}}, "type": "array"}'),
    ],
)
@pytest.mark.parametrize("limit", ["max_source_bytes", "max_nesting", "max_compile_steps"])
def test_each_limit_can_be_set(make, source, limit):
    make(source)
    with pytest.raises(LimitError, match=limit):
        make(source, limits=Limits(**{limit: 2}))


def test_no_source_reads_a_file_or_opens_a_connection(tmp_path, monkeypatch):
    (tmp_path / "mine.lark").write_text('A: "a"\n')
    (tmp_path / "mine.json").write_text("{}")
    (tmp_path / "mine.yaml").write_text("seed: 1\n")
    monkeypatch.chdir(tmp_path)
    touched, real_open = [], io.open

    def watched_open(file, *arguments, **options):
        touched.extend([file] if "mine" in str(file) else [])
        return real_open(file, *arguments, **options)

    monkeypatch.setattr(io, "open", watched_open)
    monkeypatch.setattr(builtins, "open", watched_open)
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        attempts = [
            (Grammar, "start: A\n%import mine.A"),
            (Grammar, "start: A\n%import .mine.A"),
            (JsonSchema, {"$ref": "mine.json"}),
            (JsonSchema, {"$ref": (tmp_path / "mine.json").as_uri()}),
            (JsonSchema, {"$ref": f"http://127.0.0.1:{server.getsockname()[1]}/mine.json"}),
            (SamplerConfig.from_yaml, "constraint: {file: mine.json}"),
            (SamplerConfig.from_yaml, "constraint: {builtin: ./mine.lark}"),
            (SamplerConfig.from_yaml, "extends: ./mine.yaml"),
        ]
        for make, source in attempts:
            with pytest.raises(SamplerError):
                make(source)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert touched == []
    SamplerConfig.load(tmp_path / "mine.yaml")
    assert touched  # so the watch does see reads


def masks_of_walk(constraint, vocabulary, seed):
    random, matcher, masks = Random(seed), constraint.compile(vocabulary).matcher(), []
    for _ in range(20):
        masks.append((allowed := matcher.allowed_ids(), matcher.completion()))
        text = [token for token in allowed if token not in vocabulary.eos_ids]
        if not text:
            break
        matcher.accept(random.choice([token for token in text if token >= 256] or text))
    return masks


def constraints_of_every_kind():
    record = {"properties": {"a": {"pattern": "^[ab]+$"}, "b": {"uniqueItems": True, "type": "array"}}}
    yield JsonSchema(record | {"type": "object"}, key_order="any")
    yield from map(Grammar.builtin, ["json", "arithmetic"])
    yield Grammar('start: S ("," S)*\n%import common.ESCAPED_STRING -> S\n%ignore " "')
    yield Regex(r'(?a)(?:\b\w{1,20}\b[,"]+){3,}')
    yield Choice(["a", "ab", "é"])


@pytest.mark.parametrize("cache_bytes", [Limits().max_cache_bytes, 1_500_000])
def test_eight_threads_get_the_masks_that_one_gets(cache_bytes):
    jobs = [(constraint, seed) for constraint in constraints_of_every_kind() for seed in range(4)]
    alone = straddling_vocabulary()
    shared = Vocabulary(alone.tokens, alone.eos_ids, limits=Limits(max_cache_bytes=cache_bytes))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            together = list(pool.map(lambda job: masks_of_walk(job[0], shared, job[1]), jobs))
    finally:
        sys.setswitchinterval(interval)
    assert together == [masks_of_walk(constraint, alone, seed) for constraint, seed in jobs]


@needs_caps
def test_memory_levels_off_at_the_cache_limit():
    code = """
from benchmarks.scaling import memory_over_schemas
tokens = [bytes([byte]) for byte in range(256)] + [b"<end>"]
vocabulary = Vocabulary(tokens, [256], limits=Limits(max_cache_bytes={}))
peaks = memory_over_schemas(vocabulary, 500)
assert peaks[-1] - peaks[1] < 3"""
    outcomes = run_capped({"small": code.format(2**20), "too large to act": code.format(2**28)}, seconds=60)
    assert outcomes == {"small": "ok", "too large to act": "AssertionError()"}
