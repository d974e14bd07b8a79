"""Our constraints as a grammar backend of SGLang: `--grammar-backend nobody_sampler`.

SGLang finds `register` by its entry point. A backend only gives masks: it sees no logits and is not told a
request's `max_tokens`, so the steps and the token budget are not offered here.
"""

from __future__ import annotations

from typing import Any

__all__: list[str] = []

_NAME = "nobody_sampler"


def register() -> None:
    """Make the backend's name known. SGLang calls this at every start, whichever backend it is to use."""
    from sglang.srt.constrained.base_grammar_backend import register_grammar_backend
    from sglang.srt.server_args import add_grammar_backend_choices

    add_grammar_backend_choices([_NAME])
    register_grammar_backend(_NAME, _backend)


def _backend(server_args: Any, tokenizer: Any, vocab_size: int, eos_ids: Any) -> Any:
    from sglang.srt.runtime_context import get_serving

    from nobody_sampler.runtimes.sglang.backend import backend_for

    return backend_for(get_serving(), tokenizer, eos_ids)
