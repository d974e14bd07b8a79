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

from nobody_sampler.errors import ConfigError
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
    except OSError as error:
        cause = f"The file cannot be read: {error.strerror}."
    except (struct.error, KeyError, ValueError, OverflowError, RecursionError):
        cause = "This is not a GGUF file, or it is damaged or cut short."
    raise ConfigError(cause, place=str(path), remedy="Check the path, or download the model again.")


class _Reader:
    def __init__(self, data: mmap.mmap) -> None:
        self._data = data
        self._offset = 0

    def unpack(self, codes: str) -> tuple[Any, ...]:
        layout = struct.Struct("<" + codes)
        values = layout.unpack_from(self._data, self._offset)
        self._offset += layout.size
        return values

    def pair(self) -> tuple[str, Any]:
        (key,) = self._strings(1)
        (kind,) = self.unpack("I")
        return key.decode(), self._values(kind, 1)[0]

    def _values(self, kind: int, count: int) -> list[Any]:
        if kind == _STRING:
            return self._strings(count)
        if kind == _ARRAY:
            return [self._values(*self.unpack("IQ")) for _ in range(count)]
        return list(self.unpack(f"{count}{_SCALAR_CODES[kind]}"))

    def _strings(self, count: int) -> list[bytes]:
        data, offset, size, strings = self._data, self._offset, len(self._data), []
        for _ in range(count):
            start = offset + _LENGTH.size
            offset = start + _LENGTH.unpack_from(data, offset)[0]
            if offset > size:
                raise ValueError("a string runs past the end of the file")
            strings.append(data[start:offset])
        self._offset = offset
        return strings


def read_gguf(path: Path) -> TokenTable:
    """Read the tokenizer of a GGUF file."""
    metadata = {key.removeprefix("tokenizer.ggml."): value for key, value in read_metadata(path).items()}
    model = metadata.get("model", b"none").decode(errors="replace")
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

    if model == "gpt2":
        tokens = [byte_level_bytes(piece.decode(errors="replace")) for piece in pieces]
    else:
        mark = SPACE_MARK.encode()
        tokens = [piece.replace(mark, b" ") for piece in pieces]
    marked: dict[bytes, int] = {}
    special = []
    for token in np.flatnonzero(np.array(kinds) != _Kind.NORMAL).tolist():
        kind, piece = kinds[token], pieces[token]
        if kind == _Kind.BYTE:
            tokens[token] = BYTE_PIECES.get(piece.decode(errors="replace"), b"")
        elif kind == _Kind.UNUSED or piece == b"[PAD%d]" % token:  # some files call padding user-defined
            tokens[token] = b""
        else:
            tokens[token], marked[piece] = piece, token
            if kind != _Kind.USER_DEFINED:
                special.append(token)

    if b"<|return|>" in marked:  # in gpt-oss's format, <|end|> closes one channel and not the reply
        marked.pop(b"<|end|>", None)
    declared = [metadata[key] for key in ("eot_token_id", "eos_token_id", "eom_token_id") if key in metadata]
    if not declared and model == "llama":
        declared = [2]  # llama.cpp's default
    eos_ids = declared + [marked[name] for name in (*TURN_ENDS, *_OTHER_ENDS) if name in marked]
    adds_space = bool(metadata.get("add_space_prefix", _ADDS_SPACE[model]))
    return TokenTable(tokens, turn_end_first(eos_ids, tokens), special, adds_space)
