"""Token bytes from Mistral's own tokenizers: a `tekken.json`, or an object that mistral-common backs.

In tekken the special tokens take the first ids, and a list of bytes by rank follows them. The file lists more
ranks than the model has ids.
"""

from __future__ import annotations

from base64 import b64decode
from typing import Any

from nobody_sampler.vocabulary.sizes import check_count
from nobody_sampler.vocabulary.table import BYTE_PIECES, SPACE_MARK, TokenTable

# Files up to version 7 may leave their special tokens out, and then have these.
_EARLY_SPECIALS = (
    *("<unk>", "<s>", "</s>", "[INST]", "[/INST]", "[AVAILABLE_TOOLS]", "[/AVAILABLE_TOOLS]"),
    *("[TOOL_RESULTS]", "[/TOOL_RESULTS]", "[TOOL_CALLS]", "[IMG]", "<pad>", "[IMG_BREAK]", "[IMG_END]"),
    *("[PREFIX]", "[MIDDLE]", "[SUFFIX]", "[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]", "[TOOL_CONTENT]"),
)


def read_tekken(file: dict[str, Any]) -> TokenTable:
    """Read the data of a `tekken.json`."""
    size, count = file["config"]["default_vocab_size"], file["config"]["default_num_special_tokens"]
    check_count(max(size, count))
    names = [entry["token_str"] for entry in file.get("special_tokens") or ()] or list(_EARLY_SPECIALS)
    names += [f"<SPECIAL_{token}>" for token in range(len(names), count)]
    ranked = {entry["rank"]: entry["token_bytes"] for entry in file["vocab"]}
    tokens = [name.encode() for name in names[:count]]
    tokens += [b64decode(ranked[rank], validate=True) for rank in range(size - count)]
    return TokenTable(tokens, [names.index("</s>")], range(count))


def mistral_core(tokenizer: Any) -> Any:
    """mistral-common's tokenizer inside its own wrapper, transformers' or vLLM's; `None` for any other."""
    for wrapped in ("tokenizer", "instruct_tokenizer", "tokenizer"):
        tokenizer = getattr(tokenizer, wrapped, tokenizer)
    return tokenizer if type(tokenizer).__module__.startswith("mistral_common.") else None


def read_mistral(core: Any) -> TokenTable:
    """Read what `mistral_core` found: tekken, or the SentencePiece of older models."""
    ids, is_tekken = range(core.n_words), hasattr(core, "id_to_byte_piece")
    if is_tekken:  # a special token has no bytes
        tokens = [core.id_to_byte_piece(token) or core.id_to_piece(token).encode() for token in ids]
    else:
        pieces = map(core.id_to_piece, ids)
        tokens = [BYTE_PIECES.get(piece) or piece.replace(SPACE_MARK, " ").encode() for piece in pieces]
    special = [token for token in ids if core.is_special(token) or token == core.unk_id]
    return TokenTable(tokens, [core.eos_id], special, strips_leading_space=not is_tekken)
