"""Llama 3's tokenizer (128,256 tokens), from Meta's `llama-models` package."""

from functools import cache

_END_TOKENS = ("<|eot_id|>", "<|end_of_text|>")


@cache
def llama3_encoding():
    from llama_models.llama3.tokenizer import Tokenizer

    return Tokenizer.get_instance().model


def llama3_end_ids(encoding=None):
    return [(encoding or llama3_encoding()).encode_single_token(name) for name in _END_TOKENS]


@cache
def large_encoding(size=262_144):
    """A made-up tokenizer of Gemma's size: Llama 3's tokens, then Llama 4's, then those behind a space."""
    import tiktoken
    from llama_models.llama4.tokenizer import Tokenizer

    small, other = llama3_encoding(), Tokenizer.get_instance().model
    tokens = [*small._mergeable_ranks, *other._mergeable_ranks]
    tokens = list(dict.fromkeys([*tokens, *(b" " + token for token in tokens)]))[: size - 2]
    return tiktoken.Encoding(
        "large",
        pat_str=small._pat_str,
        mergeable_ranks={token: rank for rank, token in enumerate(tokens)},
        special_tokens={name: size - 2 + index for index, name in enumerate(_END_TOKENS)},
    )
