"""What the loaders share: their result, and the two ways in which tokenizers spell bytes as text."""

from __future__ import annotations

import codecs
from collections.abc import Iterable, Sequence
from typing import NamedTuple

SPACE_MARK = "▁"

# Chat models often name only their end-of-text token, although a reply ends with one of these.
TURN_ENDS = (
    b"<|eot_id|>",
    b"<|eot|>",
    b"<|im_end|>",
    b"<|return|>",
    b"<|end|>",
    b"<end_of_turn>",
    b"<turn|>",
    b"<end_of_utterance>",
    b"<EOT>",
    b"[EOT]",
)


class TokenTable(NamedTuple):
    """The arguments of a `Vocabulary`."""

    tokens: list[bytes]
    eos_ids: Iterable[int]
    special_ids: Iterable[int]
    strips_leading_space: bool = False


def _byte_level_alphabet() -> str:
    """GPT-2's character for each byte: itself if it is visible, else the next one from U+0100."""
    visible = {*range(33, 127), *range(161, 173), *range(174, 256)}
    stand_ins = iter(range(0x100, 0x200))
    return "".join(chr(byte if byte in visible else next(stand_ins)) for byte in range(256))


_BYTE_OF_CHARACTER = {ord(char): byte for byte, char in enumerate(_byte_level_alphabet())}


def byte_level_bytes(piece: str) -> bytes:
    """The bytes of a byte-level BPE piece. As in its decoder, one outside the alphabet is plain UTF-8."""
    try:
        return codecs.charmap_encode(piece, "strict", _BYTE_OF_CHARACTER)[0]
    except UnicodeEncodeError:
        return piece.encode()


BYTE_PIECES = {f"<0x{byte:02X}>": bytes([byte]) for byte in range(256)}


def turn_end_first(eos_ids: Iterable[int], tokens: Sequence[bytes]) -> list[int]:
    """Order the end tokens so that one which ends a chat turn leads."""
    return sorted(eos_ids, key=lambda token: not (0 <= token < len(tokens) and tokens[token] in TURN_ENDS))
