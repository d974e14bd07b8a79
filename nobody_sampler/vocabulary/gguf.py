"""Token bytes and other metadata from the head of a GGUF file.

We read the key-value section ourselves: the `gguf` package makes two NumPy views for every string, which
takes many seconds for a vocabulary and its merges. The tensors are never touched.
"""

from __future__ import annotations

import mmap
import struct
from enum import IntEnum
from pathlib import Path
from typing import Any

import numpy as np

from nobody_sampler.errors import ConfigError, LimitError
from nobody_sampler.vocabulary.table import (
    BYTE_PIECES,
    SPACE_MARK,
    TURN_ENDS,
    TokenTable,
    byte_level_bytes,
    turn_end_first,
)

MAGIC = b"GGUF"
_SCALAR_CODES = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
_STRING, _ARRAY = 8, 9
_LENGTH = struct.Struct("<Q")

# A stranger's header may claim anything. 262,144 tokens with their merges are some 1.3 million values.
_MOST_BYTES = 64 * 2**20
_MOST_VALUES = 2_500_000
_MOST_TOKENS = 2**19
_MOST_TOKEN_BYTES = 8 * 2**20
_MOST_SAMPLING_BYTES = 2**16  # each name in them can become a step or a note
_CONTAINER_COST = 16  # in values: a key or an array takes that much longer to read than a token

_END_KEYS = ("eot_token_id", "eos_token_id", "eom_token_id")
_KEY_TYPES = {"model": bytes, "tokens": [bytes], "token_type": [int], **dict.fromkeys(_END_KEYS, int)}

# Whether each tokenizer model puts a space before the text, unless the file says otherwise.
_ADDS_SPACE = {"gpt2": False, "llama": True, "t5": False, "gemma4": False}
_OTHER_ENDS = (
    b"<|endoftext|>",
    b"<|end_of_text|>",
    b"<|eom_id|>",
    b"<|call|>",
    b"<|tool_response>",
    b"<eos>",
)


class _Kind(IntEnum):
    NORMAL = 1
    UNKNOWN = 2
    CONTROL = 3
    USER_DEFINED = 4
    UNUSED = 5
    BYTE = 6


def read_metadata(path: Path) -> dict[str, Any]:
    """The key-value pairs of a GGUF file. Strings stay bytes, since tokens need not be UTF-8."""
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            reader = _Reader(data)
            magic, version, _, count = reader.unpack("4sIQQ")
            if magic == MAGIC and version in (2, 3):
                return dict(reader.pair() for _ in range(count))
        cause = "This is not a little-endian GGUF file of version 2 or 3."
    except LimitError as error:
        raise error.within(str(path)) from None
    except OSError as error:
        cause = f"The file cannot be read: {error.strerror}."
    except (struct.error, KeyError, ValueError, OverflowError, RecursionError):
        cause = "This is not a GGUF file, or it is damaged or cut short."
    raise ConfigError(cause, place=str(path), remedy="Check the path, or download the model again.")


def _too_large(what: str, limit: int) -> LimitError:
    cause = f"The GGUF file's header has more than {limit:,} {what}, which is the limit."
    return LimitError(cause, remedy="The file is probably damaged. Download the model again.")


class _Reader:
    def __init__(self, data: mmap.mmap) -> None:
        self._data = data
        self._offset = 0
        self._values_left = _MOST_VALUES
        self._sampling_bytes = 0

    def _check_end(self, offset: int) -> None:
        if offset > len(self._data):
            raise ValueError("a value runs past the end of the file")
        if offset > _MOST_BYTES:
            raise _too_large("bytes", _MOST_BYTES)

    def unpack(self, codes: str) -> tuple[Any, ...]:
        layout, start = struct.Struct("<" + codes), self._offset
        self._offset += layout.size
        self._check_end(self._offset)
        return layout.unpack_from(self._data, start)

    def pair(self) -> tuple[str, Any]:
        start = self._offset
        (key,) = self._values(_STRING, 1)
        (kind,) = self.unpack("I")
        (value,) = self._values(kind, 1)
        if key.startswith(b"general.sampling."):
            self._sampling_bytes += self._offset - start
            if self._sampling_bytes > _MOST_SAMPLING_BYTES:
                raise _too_large("bytes of sampler settings", _MOST_SAMPLING_BYTES)
        return key.decode(), value

    def _values(self, kind: int, count: int) -> list[Any]:
        self._check_end(self._offset + count)  # each takes a byte at least
        self._values_left -= count + _CONTAINER_COST
        if self._values_left < 0:
            raise _too_large("values", _MOST_VALUES)
        if kind == _STRING:
            return self._strings(count)
        if kind == _ARRAY:
            return [self._values(*self.unpack("IQ")) for _ in range(count)]
        return list(self.unpack(f"{count}{_SCALAR_CODES[kind]}"))

    def _strings(self, count: int) -> list[bytes]:
        data, offset, end, strings = self._data, self._offset, min(len(self._data), _MOST_BYTES), []
        for _ in range(count):
            start = offset + _LENGTH.size
            offset = start + _LENGTH.unpack_from(data, offset)[0]
            if offset > end:
                self._check_end(offset)
            strings.append(data[start:offset])
        self._offset = offset
        return strings


def _tokenizer_keys(path: Path) -> dict[str, Any]:
    """The tokenizer's keys without their prefix. Those that we read are of the right type."""
    metadata = {key.removeprefix("tokenizer.ggml."): value for key, value in read_metadata(path).items()}
    for key, value in metadata.items():
        kind = [type(item) for item in value[:1]] if isinstance(value, list) else type(value)
        if key in _KEY_TYPES and kind != _KEY_TYPES[key]:
            raise ConfigError(
                f"The GGUF file's tokenizer.ggml.{key} is of the wrong type.",
                place=str(path),
                remedy="Convert or download the model again.",
            )
    if len(metadata.get("tokens", ())) > _MOST_TOKENS:
        raise _too_large("tokens", _MOST_TOKENS).within(str(path))
    if sum(map(len, metadata.get("tokens", ()))) > _MOST_TOKEN_BYTES:
        raise _too_large("bytes of tokens", _MOST_TOKEN_BYTES).within(str(path))
    return metadata


def read_gguf(path: Path) -> TokenTable:
    """Read the tokenizer of a GGUF file."""
    metadata = _tokenizer_keys(path)
    model = metadata.get("model", b"none")[:60].decode(errors="replace")
    if model not in _ADDS_SPACE or not metadata.get("tokens"):
        raise ConfigError(
            f"The file's tokenizer model is {model!r}, whose tokens we cannot turn into fixed bytes.",
            place=str(path),
            remedy=f"Use a file that lists its tokens, for one of the models {', '.join(_ADDS_SPACE)}.",
        )
    pieces: list[bytes] = metadata["tokens"]
    kinds = metadata.get("token_type") or [_Kind.NORMAL] * len(pieces)
    if len(kinds) != len(pieces):
        raise ConfigError(
            "The file's tokens and token types differ in number.",
            place=str(path),
            remedy="Convert or download the model again.",
        )

    is_normal = np.array(kinds) == _Kind.NORMAL
    normal = [piece if plain else b"" for piece, plain in zip(pieces, is_normal.tolist(), strict=True)]
    if model == "gpt2":
        tokens = [byte_level_bytes(piece.decode(errors="replace")) for piece in normal]
    else:
        mark = SPACE_MARK.encode()
        tokens = [piece.replace(mark, b" ") for piece in normal]
    marked: dict[bytes, int] = {}
    special = []
    for token in np.flatnonzero(~is_normal).tolist():
        kind, piece = kinds[token], pieces[token]
        if kind == _Kind.BYTE:
            tokens[token] = BYTE_PIECES.get(piece.decode(errors="replace"), b"")
        elif kind != _Kind.UNUSED and piece != b"[PAD%d]" % token:  # some files call padding user-defined
            tokens[token], marked[piece] = piece, token
            if kind != _Kind.USER_DEFINED:
                special.append(token)

    if b"<|return|>" in marked:  # in gpt-oss's format, <|end|> closes one channel and not the reply
        marked.pop(b"<|end|>", None)
    declared = [metadata[key] for key in _END_KEYS if key in metadata]
    if not declared and model == "llama":
        declared = [2]  # llama.cpp's default
    eos_ids = declared + [marked[name] for name in (*TURN_ENDS, *_OTHER_ENDS) if name in marked]
    adds_space = bool(metadata.get("add_space_prefix", _ADDS_SPACE[model]))
    return TokenTable(tokens, turn_end_first(eos_ids, tokens), special, adds_space)
