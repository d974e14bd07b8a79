"""The look aside with SmolLM2, through `Chat` and the llama.cpp wrapper."""

import json

import pytest

from nobody_sampler import OverruledError, build_sampler
from tests.chat.helpers import chat_with, user
from tests.runtimes.models import load_gguf, smollm2, smollm2_gguf

FIELDS = {
    "guest": {"type": "string"},
    "arrival": {"type": "string", "format": "date"},
    "nights": {"type": "integer", "maximum": 30},
}
SCHEMA = {"type": "object", "properties": FIELDS, "required": list(FIELDS), "additionalProperties": False}
SAMPLER = build_sampler().constrain_with_json_schema(SCHEMA).max_tokens(60).greedy()
PROMPT = (
    "Extract the booking from the text as JSON with the keys guest, arrival, nights.\n\n"
    "Ana Silva arrives on 14 March 2025 and stays for 45 nights."
)
WRITTEN = {"guest": "Ana Silva", "arrival": "2025-03-14", "nights": 4}


def test_a_chat_streams_the_same_respelled_reply_with_and_without_drafts():
    model = smollm2()
    plain, drafted = (chat_with(model, SAMPLER, drafts=each).ask(PROMPT) for each in (False, True))
    pieces = list(drafted)
    assert "".join(pieces) == plain.completed() and len(pieces) > 8
    assert drafted.token_ids == plain.token_ids
    assert drafted.overruled == plain.overruled == {"/nights": "45"}
    assert drafted.confidence == pytest.approx(plain.confidence, abs=1e-3)
    assert plain.confidence["/nights"] < 0.1 < plain.confidence["/guest"]
    with pytest.raises(OverruledError, match='"maximum":30') as caught:
        plain.parsed()
    assert caught.value.value == plain.parsed(strict=False) == WRITTEN


@pytest.mark.runtimes
def test_the_llama_cpp_wrapper_streams_a_respelled_reply():
    from nobody_sampler.runtimes.llama_cpp import create_chat_completion

    chunks = create_chat_completion(SAMPLER, load_gguf(smollm2_gguf()), [user(PROMPT)], stream=True)
    choices = [chunk["choices"][0] for chunk in chunks]
    assert json.loads("".join(each["delta"].get("content") or "" for each in choices)) == WRITTEN
    assert choices[-1]["overruled"] == {"/nights": "45"}
