"""Each way in which `generate` can mislead a logits processor, on the real `generate`."""

import copy
import json
import re

import jsonschema
import pytest
import torch
import transformers

from nobody_sampler import build_sampler
from nobody_sampler.errors import BudgetWarning, ConfigError, LogitsError, TokenRejectedError
from nobody_sampler.runtimes.transformers import (
    BeamSearchProcessor,
    beam_search_kwargs,
    generate_kwargs,
    model_vocabulary,
)
from tests.runtimes.models import PERSON, plain_loop, tiny_llama, tokenizer, uncached_logits

PROMPT = "one two three one two three one two"
PLAIN = build_sampler().penalties(1.3).top_k(40).temperature(1.2).max_tokens(12).dist()
MIROSTAT = build_sampler().dry().xtc(0.5, 0.01).max_tokens(24).mirostat_v2(tau=3, eta=0.5)
SCHEMA = build_sampler().constrain_with_json_schema(PERSON).may_shorten().max_tokens(24).dist()


@pytest.fixture
def model():
    return tiny_llama()


@pytest.fixture
def expected(model, smollm2_vocabulary):
    return lambda config, prompt=PROMPT: plain_loop(
        config, smollm2_vocabulary, tokenizer().encode(prompt), uncached_logits(model)
    )


def encode(*prompts):
    return tokenizer()(list(prompts), padding=True, return_tensors="pt")


def pairs(kwargs, output):
    return list(map(tuple, kwargs.answers(output)))


def answers(config, model, *prompts, **more):
    kwargs = generate_kwargs(config, model, tokenizer())
    return pairs(kwargs, model.generate(**encode(*prompts or [PROMPT]), **kwargs, **more))


def new_text(output, inputs):
    return tokenizer().batch_decode(output[:, inputs["input_ids"].shape[1] :], skip_special_tokens=True)


@pytest.mark.parametrize("config", [PLAIN, MIROSTAT, SCHEMA])
def test_our_chain_alone_picks(model, expected, config):
    assert answers(config, model) == [expected(config)]


def test_the_checkpoints_own_settings_are_switched_off(model, expected):
    wanted = expected(PLAIN)
    first = tokenizer().encode(wanted[0])[0]
    model.generation_config = transformers.GenerationConfig(
        do_sample=True, temperature=0.1, top_k=2, top_p=0.1, repetition_penalty=9.0, no_repeat_ngram_size=1,
        bad_words_ids=[[first]], sequence_bias=[[[77], 50.0]], min_new_tokens=40, forced_eos_token_id=2,
        num_beams=3, max_length=11, eos_token_id=2, pad_token_id=2,
    )  # fmt: skip
    assert answers(PLAIN, model) == [wanted]


def test_suppressed_tokens_stay_suppressed(model):
    config = build_sampler().logit_bias({77: 100}).max_tokens(3).greedy()
    model.generation_config.suppress_tokens = [77]
    assert 77 not in model.generate(**encode(PROMPT), **generate_kwargs(config, model, tokenizer()))


def test_max_tokens_counts_text_and_the_end_token_follows(model):
    inputs = encode(PROMPT)
    length = inputs["input_ids"].shape[1]
    assert model.generate(**inputs, **generate_kwargs(PLAIN, model, tokenizer())).shape[1] == length + 12
    digits = build_sampler().constrain_with_regex("[0-9]{5}").max_tokens(5).build()  # one token for each
    output = model.generate(**inputs, **generate_kwargs(digits, model, tokenizer()))
    assert output[0, length + 5 :].tolist() == [2]


def test_a_constraint_without_max_tokens_is_not_cut_at_twenty(model):
    ((text, reason),) = answers(build_sampler().constrain_with_regex("[0-9]{30}").build(), model)
    assert (len(text), reason) == (30, "stop")


def test_left_padding_is_not_history(model, expected):
    # The pad id is the end token, which a negative penalty would make the best pick if it were history.
    config = build_sampler().penalties(penalty_present=-100, penalty_last_n=-1).max_tokens(4).greedy()
    assert answers(config, model, "Hi", PROMPT) == [expected(config, "Hi"), expected(config)]


def test_rows_finish_at_different_times_and_differ(model):
    inputs = encode("Hi", PROMPT)
    config = build_sampler().temperature(50).constrain_with_regex("[0-9]{1,9}x").build()
    texts = new_text(
        model.generate(**inputs, **generate_kwargs(config, model, tokenizer()), num_return_sequences=4),
        inputs,
    )
    assert all(re.fullmatch("[0-9]{1,9}x", text) for text in texts)
    assert len(set(texts)) >= 6
    assert len(set(map(len, texts))) > 1


@pytest.mark.parametrize("pad", [2, 0, 500])
def test_a_row_that_the_caller_ends_is_padded_and_reported_as_cut_off(model, pad):
    model.generation_config.pad_token_id = pad
    start = encode(PROMPT)["input_ids"].shape[1]

    def end_first_row(input_ids, scores, **_):
        return torch.tensor([input_ids.shape[1] >= start + 3, False])

    (_, reason), (second, _) = answers(SCHEMA, model, PROMPT, PROMPT, stopping_criteria=[end_first_row])
    assert reason == "length"
    jsonschema.validate(json.loads(second), PERSON)


@pytest.mark.parametrize("config", [PLAIN, SCHEMA])
@pytest.mark.parametrize("kept", [lambda kwargs: kwargs, dict], ids=["itself", "a copy"])
def test_the_arguments_can_be_reused_even_on_the_last_output(model, config, kept):
    kwargs = kept(generate_kwargs(config, model, tokenizer()))
    first = model.generate(**encode(PROMPT), **kwargs)
    assert torch.equal(model.generate(**encode(PROMPT), **kwargs), first)
    for prompt in (first, first[:, :-3]):
        inputs = {"input_ids": prompt, "attention_mask": torch.ones_like(prompt)}
        fresh = model.generate(**inputs, **generate_kwargs(config, model, tokenizer()))
        assert torch.equal(model.generate(**inputs, **kwargs), fresh)


def test_looking_at_the_arguments_changes_nothing(model, expected):
    kwargs = generate_kwargs(SCHEMA, model, tokenizer())
    before = dict(kwargs)

    def look(input_ids, scores, **_):
        assert {**kwargs} == before
        assert list(kwargs.keys()) == list(before)
        return torch.tensor([False])

    assert pairs(kwargs, model.generate(**encode(PROMPT), **kwargs, stopping_criteria=[look])) == [
        expected(SCHEMA)
    ]


@pytest.mark.parametrize(
    "limit",
    [
        {"max_new_tokens": 17},
        {"max_new_tokens": None, "max_length": 8 + 17},
        {"max_new_tokens": 17, "prompt_lookup_num_tokens": 3},
        {"max_new_tokens": 17, "assistant_model": "another"},
    ],
)
@pytest.mark.parametrize("own", [None, 24])
def test_the_calls_own_limit_is_a_budget(model, expected, limit, own):
    if "assistant_model" in limit:
        limit = limit | {"assistant_model": tiny_llama(seed=1)}
    kwargs = generate_kwargs(SCHEMA.replace(max_tokens=own), model, tokenizer())
    output = model.generate(**encode(PROMPT), **kwargs | limit)
    assert pairs(kwargs, output) == [expected(SCHEMA.replace(max_tokens=16))]
    assert output[0, -1] == 2


def test_the_limit_may_come_from_the_checkpoint_or_a_pipeline_and_holds_in_a_search(model):
    unlimited, inputs = SCHEMA.replace(max_tokens=None), encode(PROMPT)
    model.generation_config.max_new_tokens = 17
    pipeline = transformers.pipeline("text-generation", model=model, tokenizer=tokenizer())
    kwargs = generate_kwargs(unlimited, model, tokenizer())
    texts = [
        *new_text(model.generate(**inputs, **kwargs), inputs),
        *new_text(model.generate(**inputs, **beam_search_kwargs(unlimited, model, tokenizer())), inputs),
        pipeline("Hi", return_full_text=False, **kwargs, max_new_tokens=15)[0]["generated_text"],
    ]
    for text in texts:
        jsonschema.validate(json.loads(text), PERSON)


def test_a_limit_that_no_valid_text_fits_is_loud(model):
    kwargs = generate_kwargs(SCHEMA.replace(max_tokens=None), model, tokenizer())
    with pytest.warns(BudgetWarning, match="allows only 3 token") as caught:
        model.generate(**encode(PROMPT), **kwargs, max_new_tokens=3)
    assert caught[0].filename == __file__


def test_a_loop_of_ones_own_can_call_the_processor(model, expected):
    (processor,) = generate_kwargs(SCHEMA, model, tokenizer())["logits_processor"]
    tokens, next_logits = tokenizer().encode(PROMPT), uncached_logits(model)
    while tokens[-1] != 2:
        tokens.append(processor(torch.tensor([tokens]), next_logits(tokens)[None]).argmax().item())
    assert tokenizer().decode(tokens[:-1]) == PROMPT + expected(SCHEMA)[0]


def test_a_copy_of_the_arguments_tells_prompts_apart(model):
    copied = dict(generate_kwargs(SCHEMA, model, tokenizer()))  # as a pipeline keeps them
    for prompts in (["Answer"], ["Answer"], ["Answer:"], ["Hi", PROMPT], ["Hi"]):
        inputs = encode(*prompts)
        fresh = model.generate(**inputs, **generate_kwargs(SCHEMA, model, tokenizer()))
        assert torch.equal(model.generate(**inputs, **copied), fresh)


@pytest.mark.parametrize("config", [PLAIN, MIROSTAT, SCHEMA])
@pytest.mark.parametrize("helper", ["itself", "near", "other", "lookup"])
def test_assisted_decoding_changes_nothing(model, expected, config, helper):
    assistant = tiny_llama(seed=int(helper == "other"))
    if helper == "near":
        assistant.lm_head.weight.data *= 1.05
    more = {"prompt_lookup_num_tokens": 3} if helper == "lookup" else {"assistant_model": assistant}
    assistant.generation_config.num_assistant_tokens = 4
    assert answers(config, model, **more) == [expected(config)]


def test_an_assistant_with_another_tokenizer_is_refused(model):
    other = transformers.AutoTokenizer.from_pretrained("openai-community/gpt2")
    assistant = tiny_llama(vocab_size=len(other))
    with pytest.raises(ConfigError, match="shares the model's tokenizer"):
        answers(PLAIN, model, assistant_model=assistant, tokenizer=tokenizer(), assistant_tokenizer=other)


def test_inputs_embeds(model):
    kwargs = generate_kwargs(SCHEMA, model, tokenizer())
    embeds = model.get_input_embeddings()(encode(PROMPT)["input_ids"])
    assert pairs(kwargs, model.generate(inputs_embeds=embeds, **kwargs)) == answers(SCHEMA, model)


def test_an_encoder_decoder_with_logits_wider_than_its_tokenizer():
    t5 = transformers.AutoModelForSeq2SeqLM.from_pretrained("google-t5/t5-small")
    t5_tokenizer = transformers.AutoTokenizer.from_pretrained("google-t5/t5-small")
    config = (
        build_sampler()
        .constrain_with_regex("(Das|Der) [A-Z][a-z]+ ist [a-z]+[.]")
        .may_shorten()
        .max_tokens(12)
        .greedy()
    )
    inputs = t5_tokenizer("translate English to German: The house is wonderful.", return_tensors="pt")
    for kwargs in (generate_kwargs(config, t5, t5_tokenizer), beam_search_kwargs(config, t5, t5_tokenizer)):
        output = t5.generate(**inputs, **kwargs)
        assert t5_tokenizer.decode(output[0], skip_special_tokens=True) == "Das Haus ist wunderbar."


@pytest.mark.parametrize("make_kwargs", [generate_kwargs, beam_search_kwargs])
@pytest.mark.parametrize(
    ("saved", "called"), [(0, {}), (None, {"forced_bos_token_id": 5}), (0, {"forced_bos_token_id": None})]
)
def test_a_forced_first_token_counts_as_prompt(make_kwargs, saved, called):
    sizes = dict.fromkeys(
        ("encoder_layers", "decoder_layers", "encoder_attention_heads", "decoder_attention_heads"), 1
    )
    settings = transformers.BartConfig(
        vocab_size=49152, d_model=8, encoder_ffn_dim=8, decoder_ffn_dim=8, **sizes
    )
    bart = transformers.BartForConditionalGeneration(settings).eval()
    bart.generation_config.forced_bos_token_id = saved
    kwargs = make_kwargs(build_sampler().constrain_with_regex("[0-9]{4}").max_tokens(4), bart, tokenizer())
    output = bart.generate(**encode(PROMPT), **kwargs, **called)
    ((text, reason),) = kwargs.answers(output)
    forced = called.get("forced_bos_token_id", saved)
    assert output[0, 1:].tolist() == [*([] if forced is None else [forced]), *tokenizer().encode(text), 2]
    assert (len(text), reason) == (4, "stop")


@pytest.mark.parametrize("make_kwargs", [generate_kwargs, beam_search_kwargs])
@pytest.mark.parametrize("more", [{}, {"return_dict_in_generate": True}])
def test_whisper_returns_no_prompt_and_no_end_token(make_kwargs, more):
    whisper = transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
    own = transformers.AutoTokenizer.from_pretrained("openai/whisper-tiny")
    config = build_sampler().temperature(50).constrain_with_regex(" (yes|no no no)").max_tokens(6)
    kwargs = make_kwargs(config, whisper, own)
    sound = torch.stack([torch.zeros(80, 3000), torch.ones(80, 3000)])
    output = whisper.generate(input_features=sound, language="en", **kwargs, **more)
    found = pairs(kwargs, output)
    assert [text for text, _ in found] == own.batch_decode(
        output.sequences if more else output, skip_special_tokens=True
    )
    assert all(text in (" yes", " no no no") and reason != "length" for text, reason in found)
    with pytest.raises(ConfigError, match="recent generate call"):
        kwargs.answers(torch.tensor([[7], [8]]))


@pytest.mark.parametrize("width", [49152 + 128, 49152 - 100])
def test_logits_of_another_width_than_the_tokenizer(width):
    model = tiny_llama(vocab_size=width)
    model.lm_head.weight.data[49152:] *= 100
    ((text, _),) = answers(SCHEMA, model)
    jsonschema.validate(json.loads(text), PERSON)


@pytest.mark.parametrize("ends", [None, 0, [0, 4]])
def test_a_finished_constraint_ends_on_an_id_that_stops_generate(model, ends):
    model.generation_config.eos_token_id = ends
    config = build_sampler().constrain_with_regex("7").max_tokens(9).build()
    assert model.generate(**encode("Hi"), **generate_kwargs(config, model, tokenizer())).shape[1] == 3


def test_stop_ids_and_stop_strings(model):
    free = build_sampler().max_tokens(12)
    tokens = model.generate(**encode("Hi"), **generate_kwargs(free.greedy(), model, tokenizer()))[
        0, 1:
    ].tolist()
    before, whole = tokenizer().decode(tokens[:4]), tokenizer().decode(tokens)
    assert answers(free.stop(token_ids=[tokens[4]]).greedy(), model, "Hi") == [(before, "stop")]
    spanning = whole[len(before) - 2 : len(before) + 3]
    assert answers(free.stop(strings=[spanning]).greedy(), model, "Hi") == [(before[:-2], "stop")]


def test_bfloat16_and_the_raw_logits_are_left_alone(model):
    kwargs = generate_kwargs(SCHEMA, model.to(torch.bfloat16), tokenizer())
    output = model.generate(**encode(PROMPT), **kwargs, output_logits=True, return_dict_in_generate=True)
    assert all(logits.isfinite().all() for logits in output.logits)
    jsonschema.validate(json.loads(kwargs.answers(output)[0].text), PERSON)


def test_a_row_with_no_token_left_is_our_error(model):
    model.generation_config.suppress_tokens = [tokenizer().convert_tokens_to_ids("7")]
    with pytest.raises(LogitsError):
        answers(build_sampler().constrain_with_regex("7").build(), model)


def test_a_later_processor_cannot_break_the_constraint_in_silence(model):
    kwargs = generate_kwargs(SCHEMA, model, tokenizer())
    kwargs["logits_processor"].append(lambda input_ids, scores: scores.index_fill(1, torch.tensor([500]), 99))
    with pytest.raises(TokenRejectedError):
        model.generate(**encode(PROMPT), **kwargs)


def test_calls_share_one_vocabulary_until_the_tokenizer_grows(model):
    own = copy.deepcopy(tokenizer())
    first = model_vocabulary(model, own)
    assert model_vocabulary(model, own) is first
    own.add_tokens(["<new>"])
    assert model_vocabulary(model, own).tokens[-1] == b"<new>"


def test_a_pipeline(model):
    pipeline = transformers.pipeline("text-generation", model=model, tokenizer=tokenizer())
    kwargs = generate_kwargs(SCHEMA, model, tokenizer())
    for (result,) in pipeline(["Hi", PROMPT], return_full_text=False, **kwargs):
        jsonschema.validate(json.loads(result["generated_text"]), PERSON)


def test_answers_refuses_another_calls_output(model):
    kwargs = generate_kwargs(PLAIN, model, tokenizer())
    model.generate(**encode(PROMPT), **kwargs)
    with pytest.raises(ConfigError, match="recent generate call"):
        kwargs.answers(encode("Hi")["input_ids"])


def test_beam_search_with_shifts_is_transformers_own(model):
    inputs = encode(PROMPT)
    config = build_sampler().penalties(1.5, penalty_last_n=-1).no_repeat_ngram(2).max_tokens(10).build()
    ours = model.generate(**inputs, **beam_search_kwargs(config, model, tokenizer()), num_return_sequences=4)
    theirs = {"repetition_penalty": 1.5, "no_repeat_ngram_size": 2, "max_new_tokens": 10, "num_beams": 4}
    assert torch.equal(ours, model.generate(**inputs, **theirs, num_return_sequences=4))


@pytest.mark.parametrize("budget", [14, 20])
def test_every_beam_is_valid_within_the_budget(model, budget):
    inputs = encode("Hi", PROMPT)
    kwargs = beam_search_kwargs(SCHEMA.replace(max_tokens=budget), model, tokenizer(), num_beams=3)
    for _ in range(2):
        texts = new_text(model.generate(**inputs, **kwargs, num_return_sequences=3), inputs)
        assert len(set(texts)) > 2
        for text in texts:
            jsonschema.validate(json.loads(text), PERSON)


def test_more_beams_than_allowed_tokens(model):
    inputs = encode(PROMPT)
    processor = BeamSearchProcessor(build_sampler().constrain_with_regex("12[34]"), model, tokenizer())
    search = {"num_beams": 5, "num_return_sequences": 2, "max_new_tokens": 9}
    output = model.generate(**inputs, logits_processor=[processor], **search)
    assert sorted(new_text(output, inputs)) == ["123", "124"]
