"""Nothing is changed without leave: `max_tokens` alone only cuts off; `may_shorten` keeps to its places."""

import json
import random

import numpy as np
import pytest

from nobody_sampler import (
    Choice,
    ConfigError,
    ConstraintError,
    FreeText,
    Grammar,
    JsonSchema,
    Named,
    Regex,
    SamplerConfig,
    ToolCalls,
    Vocabulary,
    build_sampler,
)
from nobody_sampler.sampling.answers import answer_at
from nobody_sampler.sampling.run import Run
from tests.sampling.scripted import continuation, logits_for, run, run_json
from tests.sampling.seeded_runs import VOCABULARY

BYTES = Vocabulary([bytes([byte]) for byte in range(256)] + [b"<end>"], [256])
TEXT, NUMBER = {"type": "string"}, {"type": "number"}


def record(**properties):
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


ITEM = record(note=TEXT, price=NUMBER)
ORDER = record(summary=TEXT, email=TEXT, items={"type": "array", "items": ITEM}, total=NUMBER)
SAY = {"name": "say", "parameters": record(text=TEXT, times={"type": "integer"})}
CONSTRAINTS = {
    "schema": JsonSchema(ITEM),
    "grammar": Grammar('start: WORD ("," WORD)*\nWORD: /[a-z]+/'),
    "composite": Named("say", FreeText(["!"])) + "!" + Named("n", Regex("[0-9]+")),
    "reasoning": JsonSchema({"enum": [1, 12, 12345]}, after="</think>"),
    "hermes": ToolCalls([SAY], "hermes", choice="required", parallel=False),
    "pythonic": ToolCalls([SAY], "pythonic", choice="required"),
}


def answer_of(chain):
    return answer_at(chain.setup, chain.now)


def random_run(config, seed):
    chain, tokens = config.compile(VOCABULARY), []
    while chain.finish_reason is None:
        logits = np.random.default_rng([seed, len(tokens)]).normal(0, 2, len(VOCABULARY))
        logits[[*b'"}])!', *range(256, len(VOCABULARY))]] += 4
        tokens.append(chain.sample(logits))
    return [token for token in tokens if token not in VOCABULARY.eos_ids], answer_of(chain)


@pytest.mark.parametrize("name", CONSTRAINTS)
def test_max_tokens_alone_gives_the_unlimited_tokens_or_a_start_of_them(name):
    for seed in range(12):
        builder = build_sampler().seed(seed).top_k(20).constrain(CONSTRAINTS[name])
        whole, free = random_run(builder.dist(), seed)
        for limit in {
            len(whole) + 1,
            len(whole),
            len(whole) - 1,
            random.Random(seed).randint(1, len(whole) + 1),
        } - {0, -1}:
            tokens, answer = random_run(builder.max_tokens(limit).dist(), seed)
            assert (tokens, answer.altered) == (whole[:limit], [])
            if limit >= len(whole):
                assert answer == free
                continue
            assert answer.finish_reason == "length"
            with pytest.raises(ConstraintError, match=r"(?s)cut off.*Raise max_tokens.*may_shorten"):
                answer.parsed()


def test_a_number_that_is_cut_off_is_valid_and_handed_out_only_on_request():
    chain = (
        build_sampler().constrain_with_json_schema({"type": "integer"}).max_tokens(2).greedy().compile(BYTES)
    )
    run(chain, BYTES, lambda written: b"365"[len(written) :])
    assert (chain.text, chain.finish_reason, answer_of(chain).parsed(strict=False)) == ("36", "length", 36)
    with pytest.raises(ConstraintError, match="cut off"):
        answer_of(chain).parsed()


def test_with_no_end_token_a_text_that_could_go_on_is_cut_off():
    chain = build_sampler().constrain_with_regex("a+").max_tokens(2).greedy().compile(Vocabulary([b"a"], []))
    assert ([chain.sample([1]), chain.sample([1])], chain.finish_reason) == ([0, 0], "length")


def random_order(rng):
    def words(most):
        return " ".join(
            rng.choice(["crates", "came", "on", "Monday", "late"]) for _ in range(rng.randint(1, most))
        )

    items = [{"note": words(12), "price": rng.randint(1, 99999) / 100} for _ in range(rng.randint(0, 3))]
    email = rng.choice(["bo@example.com", "maria.del.carmen.olsen@accounts.example.com"])
    return {"summary": words(60), "email": email, "items": items, "total": rng.randint(1, 10**6)}


def emptied(order):
    return order | {"summary": "", "items": [item | {"note": ""} for item in order["items"]]}


@pytest.mark.parametrize("can_go_back", [False, True])
def test_only_the_named_places_give_way(can_go_back):
    closed = 0
    for seed in range(16):
        order = random_order(rng := random.Random(seed))
        least, most = (len(json.dumps(each, separators=(",", ":"))) for each in (emptied(order), order))
        builder = build_sampler().constrain_with_json_schema(ORDER, whitespace="compact")
        builder = builder.max_tokens(limit := rng.randint(least, most)).may_shorten(
            "/summary", "/items/*/note"
        )
        chain, shown = builder.greedy().compile(BYTES), ""
        if can_go_back:
            loop = Run(chain.setup, chain.now)
            while not loop.finished:
                loop.advance(logits_for(BYTES, continuation(BYTES.decode(loop.tokens), order, None)))
                assert loop.settled_text.startswith(shown)
                chain.now, shown = loop.now, loop.settled_text
        else:
            run_json(chain, BYTES, order)
        assert all(place == "/summary" or place.endswith("/note") for place in chain.altered), seed
        if chain.finish_reason != "length":
            data = answer_of(chain).parsed()
            assert emptied(data) == emptied(order), seed
            assert order["summary"].startswith(data["summary"])
            closed += 1
        else:  # a chain keeps back at most half of the budget
            assert not can_go_back and least > limit // 2, seed
    assert closed > 8


def test_a_budget_that_the_places_cannot_meet_cuts_the_text_off():
    order = random_order(random.Random(0))
    chain = (
        build_sampler()
        .constrain_with_json_schema(ORDER)
        .max_tokens(30)
        .may_shorten("/summary")
        .greedy()
        .compile(BYTES)
    )
    run_json(chain, BYTES, order)
    assert (chain.text, chain.finish_reason) == (f'{{"summary":"","email":"{order["email"]}'[:30], "length")


def test_what_was_allowed_is_listed_and_refused_only_when_strict():
    builder = build_sampler().constrain_with_json_schema(ITEM).max_tokens(50).may_shorten()
    run_json(chain := builder.greedy().compile(BYTES), BYTES, {"note": "all crates came " * 9, "price": 2.5})
    answer = answer_of(chain)
    assert (answer.parsed()["price"], answer.altered) == (2.5, ["/note"])
    with pytest.raises(ConstraintError, match="/note"):
        answer.parsed(strict=True)


def test_a_bans_way_out_is_no_leave():
    chain = build_sampler().constrain_with_regex("cat|dog").ban_phrases("cat").greedy().compile(BYTES)
    chain.sample(np.where(np.arange(257) == ord("c"), 0, -np.inf))
    run(chain, BYTES, lambda written: b"dog"[len(written) :])
    assert answer_of(chain).parsed(strict=False) == "dog"
    with pytest.raises(ConstraintError, match="A banned phrase"):
        answer_of(chain).parsed()


def test_places_are_checked_and_saved():
    builder = build_sampler().constrain_with_json_schema(ORDER)
    for config in (builder.may_shorten().dist(), builder.may_shorten("/summary", "/items/*/note").dist()):
        assert SamplerConfig.from_yaml(config.to_yaml()) == config != builder.dist()
    assert "may_shorten" not in builder.dist().to_dict()
    assert SamplerConfig.from_yaml("may_shorten: /summary").may_shorten == ("/summary",)
    with pytest.raises(ConfigError, match="Did you mean '/summary'"):
        builder.may_shorten("/sumary")
    with pytest.raises(ConfigError, match="Did you mean '/summary'"):
        build_sampler().may_shorten("/sumary").constrain_with_json_schema(ORDER)
    with pytest.raises(ConfigError, match="may_shorten"):
        builder.may_shorten(3)


ROWS = {"type": "array"}
COPIES = [
    ("Rainfall: 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 4.2", [0.0] * 12 + [4.2]),
    ("".join(f"Day {day}: 0.0 mm\n" for day in "ABCDEFGHIJ") + "Day K: 0.5 mm", [0.0] * 10 + [0.5]),
    ("Thanks\n" + "-" * 70 + "\nPlease pay", ["Thanks\n" + "-" * 70 + "\nPlease pay"]),
    ("|a|b|\n" + "|-----" * 9 + "|\n|1|2|", ["|a|b|\n" + "|-----" * 9 + "|\n|1|2|"]),
    (
        "In USD:\n" + "Widget  1  2.50\n" * 6 + "Bolt 2 1.00",
        [{"name": "Widget", "n": 1, "price": 2.5, "in": "USD"}] * 6 + [7],
    ),
    ("Ref " + "0" * 60 + "1", ["0" * 60 + "1"]),
    ("Top" + "\n" * 30 + "End", ["Top" + "\n" * 30 + "End"]),
]


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(("prompt", "data"), COPIES, ids=range(len(COPIES)))
def test_a_copy_of_the_prompt_is_no_loop(prompt, data, indent):
    config = SamplerConfig.load("extraction").replace(constraint=JsonSchema(ROWS))
    chain = config.compile(BYTES)
    chain.reset([*prompt.encode()])
    run_json(chain, BYTES, data, indent)
    assert (json.loads(chain.text), chain.altered) == (data, [])
    chain.reset([*b"Nix"])
    run_json(chain, BYTES, data, indent)
    assert chain.altered


def test_a_loop_that_outruns_the_prompt_is_ended():
    chain = SamplerConfig.load("extraction").replace(constraint=JsonSchema(ROWS)).compile(BYTES)
    chain.reset([*b"Widget, "] * 6)
    run_json(chain, BYTES, ["Widget"] * 60)
    assert 6 <= len(json.loads(chain.text)) <= 9


def test_leave_for_a_place_is_no_leave_to_cut_the_reasoning():
    builder = (
        build_sampler().constrain(JsonSchema(ITEM, after="</think>")).max_tokens(90).may_shorten("/note")
    )
    wanted = b"Let me see. " * 9
    run(chain := builder.greedy().compile(BYTES), BYTES, lambda written: wanted[len(written) :])
    assert (chain.text, chain.finish_reason) == (wanted[:90].decode(), "length")


@pytest.mark.parametrize(
    ("places", "text", "altered"), [((), "no!", ["verdict"]), (("end",), "not enough", [])]
)
@pytest.mark.parametrize("end", ["", "!"])
def test_a_stand_in_that_the_pick_starts_with_is_a_change(places, text, altered, end):
    words = [b"not", b" enough", b" information", b"no"]
    vocabulary = Vocabulary([*BYTES.tokens, *words], [256])
    verdict = Named("verdict", Choice(["no", "not enough information"])) + Named("end", Regex(end))
    chain = build_sampler().constrain(verdict).max_tokens(2).may_shorten(*places).greedy().compile(vocabulary)
    run(
        chain,
        vocabulary,
        lambda written: f"not enough information{end}".encode()[len(written) :] * (written != b"no"),
    )
    assert chain.text == (text if end else text.rstrip("!"))
    assert [place for place in chain.altered if place != "end"] == altered
