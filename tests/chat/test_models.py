"""What a chat takes from a loaded model: its templates and its precision."""

import pytest
import torch

from nobody_sampler import Chat, ConfigError, build_sampler
from tests.chat.helpers import TOOL_TEMPLATE, calling, chat_with, record_inputs, user
from tests.runtimes.models import load_gguf, tiny_llama, tokenizer
from tests.vocabulary.gguf_files import write_random_model

NAMED = {
    "default": "plain:{% for m in messages %}{{ m.content }}{% endfor %}",
    "tool_use": "{% for tool in tools %}{% endfor %}tooled:" + TOOL_TEMPLATE,
}
GREEDY = build_sampler().max_tokens(60).may_shorten().greedy()
AFTER_A_CALL = [user("Hi"), calling("ring", {}), {"role": "tool", "content": "ok"}]


def ring():
    """Ring the bell."""


def test_of_named_templates_tool_use_serves_the_conversations_with_tools():
    model = tiny_llama()
    seen = record_inputs(model)

    def asked(prompt, **options):
        seen.clear()
        reply = chat_with(model, GREEDY, template=NAMED).ask(prompt, **options)
        reply.completed()
        return tokenizer().decode(seen[0]).partition(":")[0], [call.name for call in reply.tool_calls]

    assert asked("Hi") == ("plain", [])
    assert asked("Hi", tools=[ring], tool_choice="ring") == ("tooled", ["ring"])
    assert asked(AFTER_A_CALL) == ("tooled", [])
    with pytest.raises(ConfigError, match="None of the chat templates is named default: rag"):
        chat_with(model, template={"rag": "x"})


@pytest.mark.runtimes
def test_a_gguf_file_has_named_templates_too(tmp_path):
    templates = [{"name": name, "template": source} for name, source in NAMED.items()]
    llm = load_gguf(write_random_model(tmp_path / "m.gguf", template=templates))
    for prompt, start in (("Hi", b"plain:"), (AFTER_A_CALL, b"tooled:")):
        Chat.from_llama(llm, GREEDY.replace(max_tokens=1)).ask(prompt).completed()
        assert llm.detokenize(llm.input_ids[: llm.n_tokens].tolist()).lstrip().startswith(start)


def test_a_small_model_runs_in_float32_on_a_cpu_unless_a_dtype_is_given(tmp_path):
    tiny_llama().to(torch.bfloat16).save_pretrained(tmp_path)
    tokenizer().save_pretrained(tmp_path)
    assert Chat.from_path(tmp_path)._model.is_precise
    assert not Chat.from_path(tmp_path, dtype="auto")._model.is_precise
