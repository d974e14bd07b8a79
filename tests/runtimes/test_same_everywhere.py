"""One preset, one model in float32, three runtimes, one text."""

import json
import sys
from pathlib import Path

import jsonschema
import pytest

from nobody_sampler import Chat, build_sampler
from nobody_sampler.errors import ConfigError
from nobody_sampler.runtimes import llama_cpp, mlx, transformers
from tests.runtimes.models import PERSON, smollm2, smollm2_gguf, tokenizer
from tests.vocabulary.gguf_files import SMOLLM2

CONFIG = build_sampler().dry().constrain_with_json_schema(PERSON).may_shorten().max_tokens(30).greedy()
MESSAGES = [{"role": "user", "content": "Extract the person as JSON: Ada Lovelace is 36 years old."}]


@pytest.mark.runtimes
def test_transformers_llama_cpp_and_mlx_write_the_same_text():
    import mlx.core as mx
    import mlx_lm
    from huggingface_hub import hf_hub_download
    from llama_cpp import Llama

    inputs = tokenizer().apply_chat_template(MESSAGES, add_generation_prompt=True, return_tensors="pt")
    prompt = inputs["input_ids"][0].tolist()
    output = smollm2().generate(**inputs, **transformers.generate_kwargs(CONFIG, smollm2(), tokenizer()))
    text = tokenizer().decode(output[0, len(prompt) :], skip_special_tokens=True)
    jsonschema.validate(json.loads(text), PERSON)
    assert json.loads(text)["age"] == 36

    llm = Llama(str(smollm2_gguf()), n_threads=1, n_threads_batch=1, verbose=False)
    mlx_model, mlx_tokenizer = mlx_lm.load(str(Path(hf_hub_download(SMOLLM2, "model.safetensors")).parent))
    mlx_model.set_dtype(mx.float32)
    question = MESSAGES[0]["content"]
    others = {
        "Chat on transformers": Chat.from_transformers(smollm2(), tokenizer(), CONFIG)
        .ask(question)
        .completed(),
        "Chat on llama.cpp": Chat.from_llama(llm, CONFIG).ask(question).completed(),
        "llama.cpp": llama_cpp.create_chat_completion(CONFIG, llm, MESSAGES)["choices"][0]["message"][
            "content"
        ],
        "mlx-lm": mlx_lm.generate(
            mlx_model, mlx_tokenizer, prompt, **mlx.generate_kwargs(CONFIG, mlx_tokenizer)
        ),
    }
    assert others == dict.fromkeys(others, text)


@pytest.mark.parametrize(
    ("module", "extra", "call"),
    [
        ("torch", "transformers", lambda: Chat.from_path(SMOLLM2)),
        ("llama_cpp", "llama-cpp", lambda: Chat.from_path("model.gguf")),
        ("mlx.core", "mlx", lambda: mlx.generate_kwargs(CONFIG, None)),
    ],
)
def test_a_missing_runtime_gives_the_install_command(monkeypatch, module, extra, call):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ConfigError) as caught:
        call()
    assert f'pip install ".[{extra}]"' in str(caught.value)
