"""Llama 3's tokenizer (128,256 tokens), from Meta's `llama-models` package."""

from functools import cache


@cache
def llama3_encoding():
    from llama_models.llama3.tokenizer import Tokenizer

    return Tokenizer.get_instance().model


def llama3_end_ids():
    return [llama3_encoding().encode_single_token(name) for name in ("<|eot_id|>", "<|end_of_text|>")]
