"""Whole conversations through `Chat`, with a scripted model under a real template.

The model reasons, says a word and makes two calls, gets their results, makes another call, answers, and is
asked one more thing without tools. Its calls are written by plain jinja2. Each reply must come back as it was
meant, and each next prompt must hold the conversation so far, in order, and leave the turn open.
"""

import json
import re

import numpy as np
from jinja2.sandbox import ImmutableSandboxedEnvironment

from nobody_sampler import Chat, Vocabulary, build_sampler
from nobody_sampler.chat.model import LanguageModel

SWITCHES = {
    True: {"enable_thinking": True, "thinking": True, "reasoning_effort": "high"},
    False: {"enable_thinking": False, "thinking": False},
}
# How these templates' prompts end if they have opened the reasoning, or closed it. Both are model-labelled.
OPENED = re.compile(r"(<(\w+\|)?think(:\w+)?>|<\|START_THINKING\|>|<\|channel>thought|reasoning steps:)\s*\Z")
CLOSED = re.compile(r"(</(\w+\|)?think(:\w+)?>|<\|END_THINKING\|>|<channel\|>)\s*\Z")
_SPECIAL = re.compile(r'<\|[\w/:|]+\|>|<\|"\|>|<\|\w+>|<\w+\|>|<｜[\w▁:]+｜>|\[/?[A-Z][A-Z_]{3,}\]')
_ADDED = re.compile(r"</?(?:think|tool_call|tool_response)>")


def _fail(message):
    raise ValueError(message)


def compiled(source, kind=ImmutableSandboxedEnvironment):
    """The template under jinja2 as transformers sets it up, with the filter `from_json` besides."""
    environment = kind(trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"])
    environment.filters["tojson"] = lambda value, ensure_ascii=False, **options: json.dumps(
        value, ensure_ascii=ensure_ascii, default=list, **options
    )
    environment.filters["from_json"] = json.loads
    environment.globals |= {"raise_exception": _fail, "strftime_now": str}
    return environment.from_string(re.sub(r"\{%-? *(end)?generation *-?%\}", "", source))


class ScriptedModel(LanguageModel):
    """Its tokens are bytes and the template's tags. Once it is off its script, it wants to end the turn.

    `say` sets the script: a text, or a function of the prompt. `prompt` is the text that it was last given.
    """

    context_size, is_precise = 100_000, True

    def __init__(self, source, special=()):
        tags = sorted({"<EOS>", *special, *_SPECIAL.findall(source)})
        added = sorted(set(_ADDED.findall(source)) - set(tags))
        self._ids = {tag: 256 + at for at, tag in enumerate(tags + added)}
        self._tags = re.compile(f"({'|'.join(map(re.escape, self._ids))})")
        tokens = [*(bytes([byte]) for byte in range(256)), *map(str.encode, self._ids)]
        self.vocabulary = Vocabulary(tokens, [self._ids["<EOS>"]], special_ids=range(256, 256 + len(tags)))
        self.template, self._compiled = source, compiled(source)
        self._template_tokens = {"bos_token": "", "eos_token": "<EOS>"}
        self._opening, self._unknown_id = [], None
        self.say("")

    def say(self, script):
        self._script, self._wanted, self.prompt = script, None, None

    def _apply_template(self, messages, options):
        variables = {"messages": messages, "add_generation_prompt": True, **self._template_tokens}
        return self._compiled.render(variables | options)

    def _tokenize(self, text):
        pieces = self._tags.split(text)
        return [
            token
            for piece in pieces
            for token in ([self._ids[piece]] if piece in self._ids else piece.encode())
        ]

    def _added_ids(self):
        return self._ids.values()

    def recommended_config(self):
        return build_sampler().max_tokens(2000).greedy()

    def suppressed(self, position):
        return []

    def draft_room(self, length, wanted):
        return 0

    def logits(self, tokens, count):
        if self._wanted is None:
            self.prompt = b"".join(self.vocabulary.tokens[token] for token in tokens).decode()
            script = self._script(self.prompt) if callable(self._script) else self._script
            self._wanted = [*tokens, *self._tokenize(script)]
        rows = np.zeros((1, len(self.vocabulary)), np.float32)
        rows[0, [self._ids["<EOS>"], *b'"}']] = 10, 6, 5
        if len(tokens) < len(self._wanted) and tokens == self._wanted[: len(tokens)]:
            rows[0, self._wanted[len(tokens)]] = 20
        return rows


def weather(city: str, days: int | None = None):
    """The weather in a city."""


def _script(format, renderer, thinks, thought, words, calls):
    """What the model writes after a prompt. The list gets the reasoning, if the prompt lets it reason."""
    reasoned, (opener, closer) = [""], (format.reasoning or "{text}").split("{text}")
    body = format.text.replace("{text}", words)
    if calls:
        body = renderer.turn(calls)
        body = body.rpartition(closer)[2] if closer and format.reasoning_state != "optional" else body
        body = re.sub(r"\A\s*<think>\s*</think>", "", body)
        body = (format.preamble or "{text}\n").replace("{text}", words) * bool(words) + body

    def write(prompt):
        is_open = OPENED.search(prompt)
        if not is_open and not (thinks and opener and not CLOSED.search(prompt)):
            return body
        reasoned[0] = thought
        return opener * (not is_open) + thought + closer + body

    return write, reasoned


def _in_order(words, text):
    return re.search(".*".join(map(re.escape, words)), text, re.DOTALL) is not None


def fault_in_conversation(source, format, renderer, thinks):
    """The first thing that goes wrong, or None. `renderer` writes calls, and the prompt after a result."""
    model, options = ScriptedModel(source), SWITCHES[thinks]
    chat, asked, seen, ids = Chat(model, drafts=False), "Which is colder?", ["Which is colder?"], []
    takes_words = format.preamble is not None or format.first_characters
    for thought, words, cities, tools in (
        (
            "Both first.",
            "I will look." * bool(takes_words),
            ["Oslo", "Lima"][: renderer.most_calls],
            [weather],
        ),
        ("One more.", "", ["Tromsø"], [weather]),
        ("That settles it.", "Tromsø is.", [], [weather]),
        ("A greeting.", "You are welcome.", [], [weather] if "{%- for tool in tools %}" in source else None),
    ):
        calls = [{"name": "weather", "arguments": {"city": city}} for city in cities]
        script, reasoned = _script(format, renderer, thinks, thought, words, calls)
        model.say(script)
        reply = chat.ask(asked, tools=tools, template_options=options)
        made = [{"name": call.name, "arguments": call.arguments} for call in reply.tool_calls]
        if (reply.reasoning, reply.text, made, reply.finish_reason) != (reasoned[0], words, calls, "stop"):
            return f"{script(model.prompt)!r} gives {reply.reasoning[:80]!r}, {reply.text[:80]!r}, {made}"
        since = model.prompt.rpartition("Which is colder?")[2]
        if not _in_order(seen[1:], since) or re.search(r"""None|'city'|\\"city""", since):
            return f"the prompt does not hold {seen}: {since!r}"
        ending = renderer.ending(isinstance(asked, str), tools is not None, options)
        if not model.prompt.endswith(ending):
            return f"the prompt does not end in {ending!r}: {since!r}"
        results = [(call.id, f"{call.arguments['city']} degrees") for call in reply.tool_calls]
        asked = [{"role": "tool", "tool_call_id": id, "content": text} for id, text in results] or "Thanks."
        ids += [id for id, _ in results]
        seen += [*cities, *(text for _, text in results)] if cities else [words, asked]
    return None if len(set(ids)) == len(ids) else f"the ids repeat: {ids}"
