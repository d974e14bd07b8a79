"""Each loader against the tokenizer's own encoder and decoder."""

import json
import pickle
import subprocess
import sys

import pytest
import tiktoken
import tokenizers
from huggingface_hub import hf_hub_download
from tokenizers import AddedToken, Tokenizer, decoders, models

from benchmarks.llama3 import llama3_encoding
from nobody_sampler.errors import ConfigError
from nobody_sampler.limits import Limits
from nobody_sampler.vocabulary import Vocabulary
from tests.vocabulary.gguf_files import SMOLLM2

GPT2, T5 = "openai-community/gpt2", "google-t5/t5-small"
TEXTS = ['{"name": "Zoë", "n": -1.5e3}', "  two\n\tspaces ", "日本語 🦙 ñ", "x" * 300 + "=" * 200]


def real_tokenizer(name):
    return Tokenizer.from_file(hf_hub_download(name, "tokenizer.json"))


@pytest.mark.parametrize(("name", "not_utf8", "eos_ids"), [(SMOLLM2, 313, (2,)), (GPT2, 344, (50256,))])
def test_byte_level_tokens_are_what_the_decoder_gives(name, not_utf8, eos_ids):
    vocabulary, tokenizer = Vocabulary.from_pretrained(name), real_tokenizer(name)
    decoded = tokenizer.decode_batch([[token] for token in range(tokenizer.get_vocab_size())])
    assert [text.decode(errors="replace") for text in vocabulary.texts] == decoded
    assert sum(text.decode(errors="ignore").encode() != text for text in vocabulary.texts) == not_utf8
    for text in TEXTS:
        assert vocabulary.decode(tokenizer.encode(text).ids) == text.encode()
    assert vocabulary.eos_ids == eos_ids
    assert not vocabulary.strips_leading_space


def test_every_special_token_is_found_and_keeps_its_spelling(smollm2_vocabulary):
    assert smollm2_vocabulary.special_ids == set(range(17))
    assert smollm2_vocabulary.tokens[1] == b"<|im_start|>"
    assert smollm2_vocabulary.texts[1] == b""


def test_t5_keeps_its_spaces_and_drops_the_first():
    vocabulary, tokenizer = Vocabulary.from_pretrained(T5), real_tokenizer(T5)
    anchor = tokenizer.token_to_id("x")  # the decoder treats a first token differently
    decoded = tokenizer.decode_batch([[anchor, token] for token in range(tokenizer.get_vocab_size())])
    assert [f"x{text.decode()}" for text in vocabulary.texts] == decoded
    assert vocabulary.decode(tokenizer.encode("yes, für sure").ids) == "yes, für sure".encode()
    assert (len(vocabulary), vocabulary.eos_ids, vocabulary.strips_leading_space) == (32100, (1,), True)


def test_llama3(llama3_vocabulary):
    encoding = llama3_encoding()
    assert len(llama3_vocabulary) == 128_256
    assert llama3_vocabulary.special_ids == set(range(128_000, 128_256))
    assert llama3_vocabulary.tokens[llama3_vocabulary.eos_ids[0]] == b"<|eot_id|>"
    for text in TEXTS:
        assert llama3_vocabulary.decode(encoding.encode(text)) == text.encode()


def test_holes_in_a_tiktoken_encoding_have_no_text():
    ranks = {bytes([byte]): byte for byte in range(256)}
    encoding = tiktoken.Encoding("holes", pat_str=".", mergeable_ranks=ranks, special_tokens={"<end>": 259})
    vocabulary = Vocabulary.from_tiktoken(encoding, [259], limits=Limits(max_cache_bytes=5))
    assert vocabulary.tokens[255:] == (b"\xff", b"", b"", b"", b"<end>")
    assert vocabulary.limits.max_cache_bytes == 5


@pytest.mark.parametrize("name", [SMOLLM2, T5])
def test_a_transformers_tokenizer_gives_what_its_files_give(name):
    from transformers import AutoTokenizer

    loaded, read = (
        Vocabulary.from_tokenizer(AutoTokenizer.from_pretrained(name)),
        Vocabulary.from_pretrained(name),
    )
    assert loaded.__getstate__() == read.__getstate__()
    assert pickle.loads(pickle.dumps(loaded)).texts == read.texts


def sentencepiece_tokenizer(*, strips):
    pieces = ["<unk>", "</s>", "<0x41>", "<0xC3>", "<0xA9>", "A", "▁yes", "<0xZZ>"]
    vocab = {piece: token for token, piece in enumerate(pieces)}
    tokenizer = Tokenizer(models.BPE(vocab, [], unk_token="<unk>", byte_fallback=True))
    stages = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence(stages + [decoders.Strip(" ", 1, 0)] * strips)
    tokenizer.add_special_tokens(["</s>", "<end_of_turn>"])
    tokenizer.add_tokens(["▁▁", "<think>"])
    return tokenizer


@pytest.mark.parametrize("strips", [True, False])
def test_byte_fallback_and_added_tokens(strips):
    tokenizer = sentencepiece_tokenizer(strips=strips)
    vocabulary = Vocabulary.from_tokenizer(tokenizer, eos_ids=[1])
    assert vocabulary.texts[:6] == (b"", b"", b"A", b"\xc3", b"\xa9", b"A")
    ids = [6, 2, 3, 4, 7, 8, 9, 10, 6]
    assert vocabulary.decode(ids).decode() == tokenizer.decode(ids)


def test_added_tokens_of_a_byte_level_tokenizer_are_literal():
    tokenizer = real_tokenizer(GPT2)
    tokenizer.add_tokens([AddedToken("café  au lait"), AddedToken("<é>")])
    assert Vocabulary.from_tokenizer(tokenizer).texts[-2:] == ("café  au lait".encode(), "<é>".encode())


def test_a_folder_gives_every_end_token_with_the_end_of_a_turn_first(tmp_path):
    sentencepiece_tokenizer(strips=False).save(str(tmp_path / "tokenizer.json"))
    later = {"12": {"content": "<late>", "special": True}}
    settings = {"eos_token": {"content": "</s>"}, "added_tokens_decoder": later}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings), encoding="utf-8-sig")
    assert Vocabulary.from_pretrained(tmp_path).eos_ids == (1,)
    (tmp_path / "generation_config.json").write_text('{"eos_token_id": [12, 8]}')
    vocabulary = Vocabulary.from_pretrained(tmp_path)
    assert vocabulary.eos_ids == (8, 1, 12)
    assert vocabulary.tokens[11:] == (b"", b"<late>")


@pytest.mark.parametrize("decoder", [decoders.WordPiece(), decoders.BPEDecoder(), None])
def test_tokens_without_fixed_bytes_are_refused(decoder):
    tokenizer = tokenizers.Tokenizer(models.WordPiece({"[UNK]": 0, "a": 1, "##a": 2}))
    if decoder:
        tokenizer.decoder = decoder
    with pytest.raises(ConfigError, match="depends on its neighbours"):
        Vocabulary.from_tokenizer(tokenizer)


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "no tokenizer.json"), ("{", "as JSON"), ("[]", "JSON object"), ('{"model": 3}', "laid out")],
)
def test_a_broken_folder_is_named(tmp_path, content, message):
    if content is not None:
        (tmp_path / "tokenizer.json").write_text(content)
    with pytest.raises(ConfigError, match=message) as caught:
        Vocabulary.from_pretrained(tmp_path)
    assert str(tmp_path) in caught.value.place


def test_other_wrong_arguments(tmp_path):
    with pytest.raises(ConfigError, match="not a folder"):
        Vocabulary.from_pretrained(tmp_path / "missing")
    with pytest.raises(ConfigError, match="not a tokenizer"):
        Vocabulary.from_tokenizer("gpt2")
    with pytest.raises(ConfigError, match="not a tiktoken"):
        Vocabulary.from_tiktoken("gpt2", [0])


def test_from_pretrained_needs_neither_torch_nor_transformers():
    script = (
        f"import sys; from nobody_sampler.vocabulary import Vocabulary; Vocabulary.from_pretrained({T5!r});"
        "assert not {'torch', 'transformers'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
