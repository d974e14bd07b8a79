"""Our GGUF reader against files that the `gguf` package wrote, and against llama.cpp's own pieces."""

import ctypes
import struct

import gguf
import pytest

from nobody_sampler.errors import ConfigError, LimitError
from nobody_sampler.vocabulary import Vocabulary
from nobody_sampler.vocabulary.gguf import read_metadata
from tests.vocabulary.gguf_files import finish, write_random_model, write_smollm2


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gguf")
    return {
        "random": write_random_model(folder / "random.gguf", sampling={"top_k": 7, "temp": 0.5}),
        "smollm2": write_smollm2(folder / "smollm2.gguf", weights=False),
    }


def write_tokens(path, model, tokens, **keys):
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model(model)
    writer.add_token_list(list(tokens))
    writer.add_token_types(list(tokens.values()))
    for key, value in keys.items():
        getattr(writer, f"add_{key}")(value)
    return finish(writer, path)


def test_metadata_is_what_the_gguf_package_reads(files):
    def text(value):
        return [*map(text, value)] if isinstance(value, list) else getattr(value, "decode", lambda: value)()

    fields = gguf.GGUFReader(files["random"]).fields
    expected = {key: field.contents() for key, field in fields.items() if not key.startswith("GGUF.")}
    assert {key: text(value) for key, value in read_metadata(files["random"]).items()} == expected


def test_smollm2_is_the_same_as_from_its_tokenizer(files, smollm2_vocabulary):
    vocabulary = Vocabulary.from_gguf(files["smollm2"])
    assert vocabulary.tokens == smollm2_vocabulary.tokens
    assert vocabulary.special_ids == smollm2_vocabulary.special_ids
    assert (vocabulary.eos_ids, vocabulary.strips_leading_space) == ((2, 0), False)


def test_sentencepiece(files):
    vocabulary = Vocabulary.from_gguf(files["random"])
    assert vocabulary.texts[:259] == (b"", b"", b"", *(bytes([byte]) for byte in range(256)))
    assert vocabulary.texts[260] == b" yes"
    assert (vocabulary.eos_ids, vocabulary.strips_leading_space) == ((2,), True)


def test_each_token_type(tmp_path):
    tokens = {"<eos>": 3, "▁a": 1, "<think>▁": 4, "[PAD3]": 4, "spare": 5, "<end_of_turn>": 4, "<EOT>": 1}
    path = write_tokens(tmp_path / "t.gguf", "llama", tokens, eos_token_id=0, add_space_prefix=False)
    vocabulary = Vocabulary.from_gguf(path)
    assert vocabulary.texts == (b"", b" a", "<think>▁".encode(), b"", b"", b"", b"<EOT>")
    assert (vocabulary.eos_ids, vocabulary.strips_leading_space) == ((5, 0), False)


def test_the_end_of_a_channel_is_not_the_end_of_a_reply(tmp_path):
    path = write_tokens(tmp_path / "t.gguf", "gpt2", {"a": 1, "<|end|>": 3, "<|return|>": 3, "<|call|>": 3})
    assert Vocabulary.from_gguf(path).eos_ids == (2, 3)


def test_wordpiece_is_refused(tmp_path):
    with pytest.raises(ConfigError, match="'bert'"):
        Vocabulary.from_gguf(write_tokens(tmp_path / "t.gguf", "bert", {"a": 1}))


def test_a_missing_damaged_or_cut_file_is_a_clear_error(files, tmp_path):
    whole, path = files["random"].read_bytes(), tmp_path / "bad.gguf"
    huge_count = whole[:24] + (1).to_bytes(8, "little") + b"k\x09\0\0\0\x08\0\0\0" + b"\xff" * 16
    with pytest.raises(ConfigError, match="cannot be read"):
        Vocabulary.from_gguf(path)
    for content in [
        b"not a model, but long enough",
        huge_count,
        *(whole[:size] for size in range(0, 5000, 97)),
    ]:
        path.write_bytes(content)
        with pytest.raises(ConfigError, match="GGUF file"):
            Vocabulary.from_gguf(path)


def header(*pairs, count=None):
    """The start of a file. Each pair is a key, and the bytes of its type and value."""
    start = b"GGUF" + struct.pack("<IQQ", 3, 0, count or len(pairs))
    return start + b"".join(struct.pack("<Q", len(key)) + key + value for key, value in pairs)


def array(kind, count):
    return struct.pack("<IIQ", 9, kind, count)


LLAMA = (b"tokenizer.ggml.model", struct.pack("<IQ", 8, 5) + b"llama")


@pytest.mark.parametrize(
    ("start", "what"),
    [
        (header(count=2**60), "values"),
        (header((b"k", array(0, 2**30))), "bytes"),
        (header((b"k", array(0, 2**25))), "values"),
        (header((b"k", array(8, 2**22))), "values"),
        (header((b"k", array(9, 2**21))), "values"),
        (header((b"k", struct.pack("<IQ", 8, 2**30))), "bytes"),
        (header((b"general.sampling.sequence", struct.pack("<IQ", 8, 2**20))), "bytes of sampler settings"),
        (header(LLAMA, (b"tokenizer.ggml.tokens", array(8, 2**19 + 1))), "tokens"),
        (
            header(LLAMA, (b"tokenizer.ggml.tokens", array(8, 1) + struct.pack("<Q", 2**24))),
            "bytes of tokens",
        ),
    ],
    ids=[
        "keys",
        "huge array",
        "numbers",
        "strings",
        "arrays",
        "long string",
        "settings",
        "tokens",
        "long token",
    ],
)
def test_a_header_past_a_limit_is_refused(tmp_path, start, what):
    with (tmp_path / "sparse.gguf").open("wb") as file:
        file.write(start)
        file.truncate(2**31)  # zeros, which take no room and read as empty keys, strings and arrays
    with pytest.raises(LimitError, match=rf"(?s)sparse\.gguf.*more than [\d,]+ {what}"):
        Vocabulary.from_gguf(tmp_path / "sparse.gguf")


@pytest.mark.parametrize("key", ["model", "tokens", "token_type", "eos_token_id"])
@pytest.mark.parametrize(
    "value", [struct.pack("<If", 6, 1.5), array(6, 1) + bytes(4), array(9, 1) + bytes(12)]
)
def test_a_key_of_the_wrong_type_is_named(tmp_path, key, value):
    tokens = (b"tokenizer.ggml.tokens", array(8, 1) + struct.pack("<Q", 1) + b"a")
    (tmp_path / "t.gguf").write_bytes(header(LLAMA, tokens, (b"tokenizer.ggml." + key.encode(), value)))
    with pytest.raises(ConfigError, match=f"{key} is of the wrong type"):
        Vocabulary.from_gguf(tmp_path / "t.gguf")


@pytest.mark.runtimes
@pytest.mark.parametrize("name", ["random", "smollm2"])
def test_tokens_are_llama_cpps_pieces(files, name):
    import llama_cpp

    llm = llama_cpp.Llama(str(files[name]), vocab_only=True, verbose=False)
    handle, buffer = llama_cpp.llama_model_get_vocab(llm.model), ctypes.create_string_buffer(1024)
    pieces = []
    for token in range(llm.n_vocab()):
        size = llama_cpp.llama_token_to_piece(handle, token, buffer, len(buffer), 0, True)
        pieces.append(buffer.raw[:size])
    assert list(Vocabulary.from_gguf(files[name]).tokens) == pieces
