"""Mistral's own tokenizers, against mistral-common and the real files that it ships."""

import json
import shutil
from base64 import b64encode
from importlib.resources import files
from types import SimpleNamespace

import pytest

from nobody_sampler import Chat, ConfigError, Vocabulary, build_sampler
from nobody_sampler.runtimes.vocabularies import served_vocabulary

TEXTS = ['{"name": "Zoë", "n": -1.5e3}', "two\n\tlines ", "日本語 🦙 [INST]"]
PIECES = [*(bytes([byte]) for byte in range(256)), b"ye", b"yes", b"beyond the model"]


def write_tekken(folder, size=1258, **more):
    vocab = [
        {"rank": rank, "token_bytes": b64encode(piece).decode(), "token_str": None}
        for rank, piece in enumerate(PIECES)
    ]
    config = {"pattern": r"\s*\S+|\s+", "default_vocab_size": size, "default_num_special_tokens": 1000}
    data = {"config": config | {"version": "v3"}, "vocab": vocab} | more
    (folder / "tekken.json").write_text(json.dumps(data))
    return folder


def test_a_tekken_file_names_its_special_tokens_and_is_cut_at_the_models_size(tmp_path):
    specials = [{"rank": rank, "token_str": name} for rank, name in enumerate(["<s>", "</s>", "[THINK]"])]
    vocabulary = Vocabulary.from_pretrained(write_tekken(tmp_path, special_tokens=specials))
    assert vocabulary.tokens[:4] == (b"<s>", b"</s>", b"[THINK]", b"<SPECIAL_3>")
    assert vocabulary.tokens[1000:] == tuple(PIECES[:-1])
    assert (vocabulary.eos_ids, vocabulary.special_ids) == ((1,), set(range(1000)))
    with pytest.raises(ConfigError, match="not laid out as expected"):
        Vocabulary.from_pretrained(write_tekken(tmp_path, size=2000))


@pytest.mark.runtimes
@pytest.mark.parametrize("name", ["tekken_240911.json", "mistral_instruct_tokenizer_240323.model.v3"])
def test_real_tokenizers_spell_what_mistral_common_encodes(name, tmp_path):
    from mistral_common.tokens.tokenizers.mistral import MistralTokenizer

    path = files("mistral_common") / "data" / name
    wrapper = MistralTokenizer.from_file(str(path))
    vocabulary, core = Vocabulary.from_tokenizer(wrapper), wrapper.instruct_tokenizer.tokenizer
    for text in TEXTS:
        assert vocabulary.decode(core.encode(text, bos=True, eos=True)) == text.encode()
    assert vocabulary.eos_ids == (2,) and vocabulary.id_of(b"[INST]") in vocabulary.special_ids

    class OfVllm(SimpleNamespace):
        __hash__ = object.__hash__

    served = served_vocabulary(OfVllm(tokenizer=core, eos_token_id=2), None)
    assert (served.tokens, served.eos_ids) == (vocabulary.tokens, (2,))
    if name.startswith("tekken"):
        shutil.copy(path, tmp_path / "tekken.json")
        read = Vocabulary.from_pretrained(tmp_path)
        assert (read.tokens, read.special_ids, read.eos_ids) == (vocabulary.tokens, core.special_ids, (2,))


@pytest.mark.runtimes
def test_a_chat_gives_a_tekken_model_the_prompt_of_mistral_common(tmp_path):
    import transformers

    from tests.chat.helpers import record_inputs, user

    shape = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1, "num_key_value_heads": 1}
    config = transformers.MistralConfig(vocab_size=1258, num_hidden_layers=1, **shape)
    (model := transformers.MistralForCausalLM(config).eval()).save_pretrained(write_tekken(tmp_path))
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    assert type(tokenizer).__name__ == "MistralCommonBackend"
    sampler, seen = build_sampler().constrain_with_regex("yes|no").greedy(), record_inputs(model)
    asked = [{"role": "system", "content": "Be brief."}, user("Is [INST] cold?")]
    assert Chat.from_transformers(model, tokenizer, sampler).ask(asked).completed() in ("yes", "no")
    assert seen[0] == tokenizer.apply_chat_template(asked)["input_ids"]
    assert Chat.from_path(tmp_path, sampler).ask("Cold?").completed() in ("yes", "no")
