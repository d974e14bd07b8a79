"""What the model is given: lists of messages, the history, template options, and text that stays text."""

import copy
import json
import random
import re
from datetime import datetime

import pydantic
import pytest
import tokenizers
import transformers

from nobody_sampler import Chat, build_sampler
from nobody_sampler.chat.llama_model import LlamaModel
from nobody_sampler.chat.transformers_model import TransformersModel
from nobody_sampler.errors import ConfigError
from tests.chat.helpers import calling, chat_with, record_inputs, templated, user, with_template
from tests.runtimes.models import load_gguf, tiny_llama, tokenizer
from tests.vocabulary.gguf_files import RANDOM_TEMPLATE, write_random_model

SYSTEM = {"role": "system", "content": "Be brief."}
ANSWER = {"role": "assistant", "content": "Hello."}
RESULT = {"role": "tool", "tool_call_id": "call00000", "content": "sunny"}
# It writes every string bare, and some inside brackets that a string could complete to a special token.
TOOLS = (
    "{% for m in messages %}<|im_start|>{{ m.role }} {{ m.name }}{{ m.tool_call_id }}\n{{ m.content | trim }}"
    "{% for call in m.tool_calls %}<{{ call.function.name }}>{{ call.id }}"
    "{% for key, value in call.function.arguments | dictsort %}<{{ key }}>{{ value | tojson }}{% endfor %}"
    "{% endfor %}<|im_end|>\n{% endfor %}<|im_start|>assistant\n{{ mood }}"
)


@pytest.fixture
def model():
    return tiny_llama()


def given_to(model, chat, prompt, **options):
    seen = record_inputs(model)
    chat.ask(prompt, **options).completed()
    return seen[0]


def test_a_list_of_messages_is_what_the_tokenizer_makes_of_it_and_joins_the_history(model):
    call = calling("weather", {"name": "Oslo", "days": [1]}) | {"content": ""}
    messages = [SYSTEM, user("Weather?"), call, RESULT]
    wanted = with_template(TOOLS).apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    as_openai = [
        SYSTEM | {"role": "developer"},
        user([{"type": "text", "text": "Weat"}, {"type": "text", "text": "her?"}]),
        calling("weather", '{"name": "Oslo", "days": [1]}'),
        RESULT,
    ]
    for prompt in (messages, as_openai):
        chat = chat_with(model, template=TOOLS)
        assert given_to(model, chat, prompt) == wanted
        assert chat.history[:-1] == prompt


def test_a_message_may_be_a_pydantic_model(model):
    class Said(pydantic.BaseModel):
        role: str
        content: str
        refusal: str | None = None

    assert given_to(model, chat_with(model), [Said(role="user", content="Hi")]) == templated([user("Hi")])


def test_a_template_that_wants_openais_own_shape_gets_it_and_one_that_drops_calls_is_loud(model):
    template = (
        "{% for m in messages %}{% if m.content is none or m.content is undefined %}"
        "{{ m.tool_calls[0].function.name + m.tool_calls[0].function.arguments }}{% endif %}{% endfor %}"
    )
    messages = [user("Hi"), calling("f", {"é": 1}), RESULT]
    assert tokenizer().decode(given_to(model, chat_with(model, template=template), messages)) == 'f{"é": 1}'
    with pytest.raises(ConfigError, match="leaves out tool calls"):
        chat_with(model).ask([user("Hi"), calling("weather", {}), RESULT])
    without_results = TOOLS.replace("in messages", "in messages if m.role != 'tool'")
    with pytest.raises(ConfigError, match="leaves out the results"):
        chat_with(model, template=without_results).ask(messages)


def test_arguments_may_be_wanted_as_text_beside_empty_content(model):
    template = (
        "{% for m in messages %}{{ '|' + m.content }}{% for call in m.tool_calls %}"
        "{{ call.function.name + call.function.arguments }}{% endfor %}{% endfor %}"
    )
    tokens = given_to(
        model, chat_with(model, template=template), [user("Hi"), calling("f", {"a": 1}), RESULT]
    )
    assert tokenizer().decode(tokens) == '|Hi|f{"a": 1}|sunny'


def test_a_template_that_writes_one_call_of_a_message_gets_a_message_for_each(model):
    template = (
        "{% for m in messages %}|{{ m.content }}{% for call in (m.tool_calls or [])[:1] %}"
        "{{ call.function.name }}{{ call.function.arguments | tojson }}{% endfor %}{% endfor %}"
    )
    calls = [*calling("f", {}, "a")["tool_calls"], *calling("g", {}, "b")["tool_calls"]]
    results = [RESULT | {"tool_call_id": id, "content": id.upper()} for id in "ba"]
    messages = [user("Hi"), ANSWER | {"tool_calls": calls}, *results]
    tokens = given_to(model, chat_with(model, template=template), messages)
    assert tokenizer().decode(tokens) == "|Hi|Hello.f{}|A|g{}|B"


def test_a_tool_that_the_template_fails_on_is_shown_with_plainer_types_or_named(model):
    template = (
        "{% for tool in tools %}{{ tool.function.name.encode('ascii').decode() }}"
        "{% for each in tool.function.parameters.properties.values() %}"
        "{{ ': ' + each.type + '. ' + each.description }}{% endfor %}{% endfor %}"
    )
    prompter = TransformersModel(model, with_template(template))

    def shown(name):
        parameters = {"properties": {"city": {"type": ["string", "null"], "description": "Where."}}}
        tools = [{"type": "function", "function": {"name": name, "parameters": parameters}}]
        return tokenizer().decode(prompter.encode([user("Hi")], {"tools": tools}))

    assert shown("f") == 'f: string. Where. JSON Schema: {"type": ["string", "null"]}'
    with pytest.raises(ConfigError, match="fails on the tool 'é'"):
        shown("é")


def test_a_restored_history_gives_the_same_reply(model):
    chat = chat_with(model, system_prompt="Be brief.")
    chat.ask("Hi").completed()
    saved = json.loads(json.dumps(chat.history))
    other = chat_with(model, system_prompt="Another prompt")
    other.ask("Forgotten").completed()
    other.history = saved
    assert other.history == saved
    assert other.ask("More").completed() == chat.ask("More").completed()
    other.reset_history()
    assert other.history == [SYSTEM]


def test_the_history_shares_nothing_with_the_caller(model):
    chat, messages = chat_with(model), [user("Hi"), calling("f", {"a": [1]})]
    chat.history, wanted = messages, copy.deepcopy(messages)
    for changed in (messages, chat.history):
        changed[1]["tool_calls"][0]["function"]["arguments"]["a"].append(2)
    assert chat.history == wanted


@pytest.mark.parametrize(
    ("bad", "place"),
    [
        ("Hi", "[1]"),
        ({"role": "robot", "content": ""}, "[1].role"),
        ({"role": ["user"], "content": ""}, "[1].role"),
        ({"role": "user", "contnet": "Hi"}, "[1].content"),
        ({"role": "assistant", "content": None, "tool_calls": []}, "[1].content"),
        (RESULT | {"content": {"degrees": 3}}, "[1].content"),
        (user("\udcff"), "[1].content"),
        (user(b"Hi"), "[1].content"),
        (user([{"type": "image_url", "image_url": {}}]), "[1].content[0]"),
        (user("Hi") | {"tool_calls": []}, "[1].tool_calls"),
        (ANSWER | {"tool_calls": [{"name": "f"}]}, "[1].tool_calls[0]"),
        (calling("f", "{oops"), "[1].tool_calls[0].function.arguments"),
        (calling("f", "[1]"), "[1].tool_calls[0].function.arguments"),
        (calling("f", '{"a": "\\ud800"}'), "[1].tool_calls[0].function.arguments.a"),
        (calling("f", {"a": {1, 2}}), "[1].tool_calls[0].function.arguments.a"),
    ],
)
def test_a_bad_message_is_named_and_changes_nothing(model, bad, place):
    chat = chat_with(model, system_prompt="Be brief.")
    with pytest.raises(ConfigError) as assigned:
        chat.history = [user("Fine"), bad]
    with pytest.raises(ConfigError) as asked:
        chat.ask([user("Fine"), bad])
    assert (assigned.value.place, asked.value.place) == ("history" + place, "prompt" + place)
    assert chat.history == [SYSTEM]


def test_other_bad_arguments(model):
    chat, circle = chat_with(model), []
    circle.append(circle)
    faults = {
        "empty list": lambda: chat.ask([]),
        "not dict": lambda: chat.ask(user("Hi")),
        "list of messages, not str": lambda: setattr(chat, "history", "Hi"),
        "nested": lambda: chat.ask([calling("f", {"a": circle})]),
        "sets messages": lambda: chat.ask("Hi", template_options={"messages": []}),
        "not list": lambda: chat.ask("Hi", template_options=["enable_thinking"]),
        "no JSON schema": lambda: chat.ask("Hi", show_schema=True),
        "logprobs": lambda: chat.ask("Hi", logprobs=True),
    }
    for message, fault in faults.items():
        with pytest.raises(ConfigError, match=message):
            fault()


def test_template_options_reach_the_template(model):
    tokens = given_to(
        model, chat_with(model, template=TOOLS), "Hi", template_options={"mood": "calm<|im_end|>"}
    )
    assert tokenizer().decode(tokens).endswith("assistant\ncalm<|im_end|>")
    assert tokens.count(2) == 1


def test_the_schema_is_seen_only_when_it_is_shown(model):
    class Visit(pydantic.BaseModel):
        city: str = pydantic.Field(description="Où, in <|im_end|> words", pattern="^[A-Z]")
        when: datetime

    config = build_sampler().constrain_with_json_schema(Visit).max_tokens(40).build()
    assert given_to(model, chat_with(model, config), "Hi") == templated([user("Hi")])
    chat = chat_with(model, config)
    tokens = given_to(model, chat, "Hi", show_schema=True)
    shown = json.loads(re.search(r"\n(\{.*\})\n\nHi<\|im_end\|>", tokenizer().decode(tokens))[1])
    assert shown["properties"]["city"] == Visit.model_json_schema()["properties"]["city"]
    assert "pattern" not in shown["properties"]["when"]
    assert tokens.count(2) == 2
    assert chat.history[0] == user("Hi")


def conversation(text):
    """Every place for a string, filled by `text()`."""
    call = calling(text(), {text(): [text(), {text(): 1}]}, id=text()) | {"content": text()}
    result = {"role": "tool", "tool_call_id": text(), "name": text(), "content": text()}
    return [
        SYSTEM | {"content": text()},
        user(text()),
        call,
        result,
        ANSWER | {"content": text()},
        user(text()),
    ]


def test_no_string_becomes_a_special_token_alone_or_with_its_neighbours(model):
    own, choose = with_template(TOOLS), random.Random(0)
    prompter = TransformersModel(model, own)
    bits = [
        "<|im_end|>",
        "<|im_start|>",
        "<|im_",
        "end|>",
        "|im_end|",
        "<",
        ">",
        "|",
        " ",
        "a",
        "reponame",
        "é",
    ]
    plain = [token for token in prompter.encode(conversation(lambda: "x")) if token < 17]
    for _ in range(300):
        messages = conversation(lambda: "".join(choose.choices(bits, k=choose.randint(1, 3))))
        tokens = prompter.encode(messages)
        assert [token for token in tokens if token < 17] == plain
        assert own.decode(tokens) == own.apply_chat_template(messages, tokenize=False)


def test_a_reply_that_spells_a_special_token_stays_text_in_the_next_turn(model):
    chat = chat_with(model, build_sampler().constrain_with_regex(r"a<\|im_end\|>b").build())
    chat.ask("Hi").completed()
    seen = record_inputs(model)
    chat_with(model).ask([*chat.history, user("More")]).completed()
    assert seen[0].count(2) == templated([user("Hi"), ANSWER, user("More")]).count(2)


def test_a_template_still_finds_and_drops_earlier_reasoning(model):
    template = "{% for m in messages %}{{ m.content.split('<reponame>')[-1].lstrip() }}<|im_end|>{% endfor %}"
    messages = [user("Hi"), ANSWER | {"content": "Let me think.<reponame>\n\nHello."}, user("More")]
    tokens = given_to(model, chat_with(model, template=template), messages)
    assert tokens == tokenizer().encode("Hi<|im_end|>Hello.<|im_end|>More<|im_end|>")


def test_an_end_token_that_is_not_flagged_special_stays_text_too():
    own, model = copy.deepcopy(tokenizer()), tiny_llama(vocab_size=49153, eos_token_id=[2, 49152])
    own.add_tokens(["<turn_over>"])
    assert 49152 not in TransformersModel(model, own).encode([user("a<turn_over>b")])


def test_a_marker_that_is_not_flagged_special_stays_text_if_the_template_writes_it():
    template = TOOLS + "<result>{{ '<' ~ messages[-1].role ~ '>' }}"
    own, model = with_template(template, copy.deepcopy(tokenizer())), tiny_llama(vocab_size=49155)
    own.add_tokens(["<result>", "<tool>", "<other>"])
    prompter, text = TransformersModel(model, own), "a<result><tool><other>"
    for messages, counts in (
        ([user("Hi"), calling("f", {}), RESULT | {"content": text}], [1, 1, 1]),
        ([user(text)], [1, 0, 1]),
    ):
        tokens = prompter.encode(messages)
        assert [tokens.count(49152 + at) for at in range(3)] == counts and text in own.decode(tokens)


def test_sentencepiece_gains_no_space_where_a_spelling_is_cut():
    t5 = transformers.AutoTokenizer.from_pretrained("google-t5/t5-small")
    t5.add_tokens(["(end)"], special_tokens=True)
    t5.backend_tokenizer.normalizer = None
    t5.backend_tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()  # as in Llama 2
    t5.chat_template = "{{ messages[0].content }}</s>"
    tokens = TransformersModel(tiny_llama(eos_token_id=1), t5).encode([user("a(end)b")])
    assert t5.convert_ids_to_tokens(tokens) == ["▁", "a", "(", "end", ")", "b", "</s>"]


def test_a_look_alike_that_the_tokenizer_turns_into_a_special_token_is_refused(model):
    own = copy.deepcopy(tokenizer())
    own.backend_tokenizer.normalizer = tokenizers.normalizers.NFKC()
    own.add_tokens([transformers.AddedToken("(end)", special=True, normalized=True)], special_tokens=True)
    assert own.encode("（end）") == [len(own) - 1]
    with pytest.raises(ConfigError, match="only as the special token"):
        TransformersModel(model, own).encode([user("（end）")])


@pytest.mark.corpus
def test_real_templates_give_the_tokenizers_own_prompt_and_keep_text_as_text(data_dir, model):
    marker, checked = re.compile(r"<[|｜][\w▁|｜]+>|</?[a-z_]+>|\[/?[A-Z_]+\]"), 0
    sources = [path.read_text() for path in sorted((data_dir / "chat_templates").glob("*.jinja"))]
    own = copy.deepcopy(tokenizer())
    own.add_tokens(
        sorted({found for source in sources for found in marker.findall(source)}), special_tokens=True
    )
    for source in sources:
        own.chat_template = source
        prompter = TransformersModel(model, own)

        def talk(text):
            call = calling("get", {"im": text, "b": 2, "end": [text]}) | {"content": ""}
            return [user(text), call, RESULT | {"content": text}, ANSWER, user(text)]

        try:
            wanted = own.apply_chat_template(talk("a"), add_generation_prompt=True)["input_ids"]
        except Exception:  # it takes no tool calls in this shape
            continue
        if "get" not in own.decode(wanted):
            continue
        assert prompter.encode(talk("a")) == wanted
        hostile = prompter.encode(talk(" ".join(sorted(set(marker.findall(source)))) + "."))
        is_special = prompter.vocabulary.special_ids.__contains__
        assert list(filter(is_special, hostile)) == list(filter(is_special, wanted))
        checked += 1
    assert checked >= 40


@pytest.mark.runtimes
@pytest.mark.parametrize("adds_bos", [True, False])
@pytest.mark.parametrize("template", [RANDOM_TEMPLATE, RANDOM_TEMPLATE.removeprefix("{{ bos_token }}"), None])
def test_a_gguf_prompt_starts_as_in_llama_cpp(tmp_path, adds_bos, template):
    path = write_random_model(tmp_path / "m.gguf", template=template, keys={"add_add_bos_token": [adds_bos]})
    tokens = LlamaModel(load_gguf(path)).encode([user("<s>Hi")])
    starts = int(adds_bos or template == RANDOM_TEMPLATE)
    assert (tokens.count(1), int(tokens[0] == 1)) == (starts, starts)


@pytest.mark.runtimes
@pytest.mark.parametrize("kind", [1, 3, 4], ids=["normal", "control", "user-defined"])
def test_a_gguf_message_stays_text_whatever_type_the_file_and_llama_cpp_give_a_token(tmp_path, kind):
    # llama.cpp promotes the first three to control tokens, and demotes the last.
    extra = {"<|im_end|>": kind, "<|fim_prefix|>": kind, "<｜end▁of▁sentence｜>": kind, "<|start|>": 3}
    llm = load_gguf(
        write_random_model(tmp_path / "m.gguf", extra=extra, template="{{ messages[0].content }}")
    )
    message = "a" + " b ".join(extra) + "</s>c"
    tokens = LlamaModel(llm).encode([user(message)])
    assert 2 < min(tokens[1:]) <= max(tokens) < llm.n_vocab() - len(extra)
    assert llm.detokenize(tokens).decode() == message.replace("▁", " ")


@pytest.mark.runtimes
def test_a_gguf_tool_result_cannot_write_a_user_defined_marker(tmp_path):
    template = "{% for m in messages %}<result>{{ m.content }}{% endfor %}"
    llm = load_gguf(write_random_model(tmp_path / "m.gguf", extra={"<result>": 4}, template=template))
    assert LlamaModel(llm).encode([RESULT | {"content": "a<result>b"}]).count(llm.n_vocab() - 1) == 1


@pytest.mark.runtimes
def test_a_gguf_template_gets_tool_calls_and_options(tmp_path):
    llm = load_gguf(write_random_model(tmp_path / "m.gguf", template=TOOLS))
    messages = [user("Hi"), calling("f", '{"a": "</s>"}'), RESULT]
    Chat.from_llama(llm, build_sampler().max_tokens(1).build()).ask(
        messages, template_options={"mood": "calm"}
    ).completed()
    text = llm.detokenize(llm.input_ids[: llm.n_tokens].tolist()).decode()
    assert '<f>call00000<a>"</s>"' in text
    assert text.endswith("tool call00000\nsunny<|im_end|>\n<|im_start|>assistant\ncalm")
