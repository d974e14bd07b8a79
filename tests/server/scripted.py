"""A model of single bytes that wants to write what a script says, and our server on it, on loopback."""

import re
import threading

import numpy as np
from jinja2.sandbox import SandboxedEnvironment

from benchmarks.loopback import on_loopback
from nobody_sampler import Chat, Vocabulary, build_sampler
from nobody_sampler.chat.model import LanguageModel

NAME = "scripted"
START, END = 256, 257
TEMPLATE = (
    "{% for tool in tools or [] %}{{ tool | tojson }}\n{% endfor %}"
    "{% for m in messages %}<|start|>{{ m.role }}\n"
    "{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}{{ m.content }}"
    "{% for call in m.tool_calls or [] %}"
    '<call>{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}</call>'
    "{% endfor %}<|end|>\n{% endfor %}{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
_SPECIAL = {"<|start|>": START, "<|end|>": END}


class Scripted(LanguageModel):
    """`script(prompt)` is the text that it wants. Once it is overruled, it wants to close what is open, or 0.

    Attributes:
        prompt: the latest, as text. A reply starts behind its last "assistant\\n", or else its last ":".
        passes: how many it has made. Each waits for `may_run`.
    """

    vocabulary = Vocabulary(
        [*(bytes([byte]) for byte in range(256)), *map(str.encode, _SPECIAL)], [END], special_ids=[START, END]
    )
    template, context_size, is_precise = TEMPLATE, 100_000, False
    _opening, _unknown_id = [], None

    def __init__(self):
        self.script, self.prompt, self.passes = lambda _: "Hello", "", 0
        self.may_run = threading.Event()
        self.may_run.set()
        self._compiled = SandboxedEnvironment().from_string(TEMPLATE)

    def say(self, text):
        self.script = lambda _: text

    def _apply_template(self, messages, options):
        return self._compiled.render(messages=messages, add_generation_prompt=True, **options)

    def _tokenize(self, text):
        pieces = re.split(r"(<\|start\|>|<\|end\|>)", text)
        return [
            token for each in pieces for token in ([_SPECIAL[each]] if each in _SPECIAL else each.encode())
        ]

    def _added_ids(self):
        return _SPECIAL.values()

    def recommended_config(self):
        return None

    def suppressed(self, position):
        return []

    def draft_room(self, length, wanted):
        return 0

    def logits(self, tokens, count):
        self.passes += 1
        assert self.may_run.wait(60)
        text = b"".join(self.vocabulary.tokens[token] for token in tokens)
        prompt, mark, done = text.rpartition(b"assistant\n" if b"assistant\n" in text else b":")
        self.prompt = (prompt + mark).decode()
        wanted, row = self.script(self.prompt), np.zeros((1, 258), np.float32)
        if wanted is None:  # any small letter
            row[0, ord("a") : ord("z") + 1] = 40
            return row
        row[0, [END, ord('"'), ord("}"), ord("0")]] = 40, 30, 25, 20
        if wanted.encode().startswith(done) and len(done) < len(wanted.encode()):
            row[0, wanted.encode()[len(done)]] = 80
        return row


def serving(model, sampler=None, context_size=None, **options):
    """A context that gives the server's address."""
    chat = Chat(model, sampler or build_sampler().dist().replace(seed=None), context_size=context_size)
    return on_loopback(chat, NAME, **options)
