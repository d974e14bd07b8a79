"""A stand-in for a model that knows what it wants to say, and goes on to the next value when cut off."""

import json
import re

import numpy as np

_STRING = re.compile(r'"(?:[^"\\]|\\.)*"')
_BARE = re.compile(r"[\w.+-]+")
_MISSING = object()


class _WantsError(Exception):
    """The text has run out, and this is what should come next."""


def _dump(value, indent, depth):
    separators = (",", ":") if indent is None else (", ", ": ") if indent == 0 else (",", ": ")
    text = json.dumps(value, ensure_ascii=False, indent=indent or None, separators=separators)
    return text.replace("\n", "\n" + " " * (indent or 0) * depth)


class _Follower:
    """Reads the text so far beside the script."""

    def __init__(self, text, indent):
        self.text, self.at, self.indent = text, 0, indent

    def skip_space(self, wanted):
        """At the end of the text, ask for `wanted` less the whitespace that is already there."""
        start = self.at
        while self.text[self.at : self.at + 1].isspace():
            self.at += 1
        if self.at == len(self.text):
            had = self.text[start:]
            raise _WantsError(wanted[len(had) :] if wanted.startswith(had) else wanted.lstrip())

    def line(self, depth, is_first=True):
        return "\n" + " " * self.indent * depth if self.indent else " " * (self.indent == 0 and not is_first)

    def value(self, script, depth, before, after):
        whole = "0" if script is _MISSING else _dump(script, self.indent, depth)
        self.skip_space(before + whole + after)
        first, rest = self.text[self.at], self.text[self.at :]
        if first in "[{":
            self.at += 1
            return self.container(script, first == "{", depth, after)
        found = (_STRING if first == '"' else _BARE).match(rest)
        is_open = found is None or (first != '"' and found.end() == len(rest))
        if is_open:
            raise _WantsError(
                whole[len(rest) :] + after if whole.startswith(rest) else '"' * (first == '"') + after
            )
        self.at += found.end()
        return None

    def container(self, script, is_object, depth, after):
        script = script if isinstance(script, dict if is_object else list) else {} if is_object else []
        keys, closer, count = list(script) if is_object else list(range(len(script))), "]}"[is_object], 0
        gap = "" if self.indent is None else " "

        def opening(key):
            return f'"{key}":{gap}' if is_object else ""

        def rest(is_first):
            if not keys:
                return ("" if is_first else self.line(depth)) + closer + after
            member = opening(keys[0]) + _dump(script[keys[0]], self.indent, depth + 1)
            return "," * (not is_first) + self.line(depth + 1, is_first) + member

        while True:
            self.skip_space(rest(count == 0))
            if self.text[self.at] == closer:
                self.at += 1
                return
            if count:
                self.at += 1
                self.skip_space(rest(False)[1:] if keys else '"' * is_object or "0")
            key = count
            if is_object:
                if (found := _STRING.match(self.text, self.at)) is None:
                    begun = self.text[self.at :]
                    options = [opening(each) for each in keys if opening(each).startswith(begun)]
                    raise _WantsError(options[0][len(begun) :] if options else '"')
                key, self.at = json.loads(found[0]), found.end()
                self.skip_space(":" + gap)
                self.at += 1
            is_known = key in script if is_object else key < len(script)
            keys = keys[keys.index(key) + 1 :] if key in keys else keys
            self.value(script[key] if is_known else _MISSING, depth + 1, gap * is_object, rest(False))
            count += 1


def continuation(written, script, indent):
    """The bytes that should follow those written. `indent` is None for compact JSON and 0 for one line."""
    text = written.decode(errors="ignore")
    try:
        _Follower(text, indent).value(script, 0, "", "")
    except _WantsError as wanted:
        return wanted.args[0].encode()[len(written) - len(text.encode()) :]
    return b""


def logits_for(vocabulary, wanted):
    """The longest token that starts `wanted` is best. Next best is going on without its whitespace."""
    logits = np.zeros(len(vocabulary), np.float32)
    for level, text in ((20, wanted.lstrip()), (80, wanted)):
        for size in range(1, min(len(text), 12) + 1):
            if (token := vocabulary.id_of(text[:size])) is not None:
                logits[token] = level + 4 * size
    logits[list(vocabulary.eos_ids)] = 0 if wanted else 100
    return logits


def run(chain, vocabulary, wanted):
    """Let a chain run, where `wanted(written)` gives the bytes that the model would like next."""
    tokens = []
    while chain.finish_reason is None:
        tokens.append(chain.sample(logits_for(vocabulary, wanted(vocabulary.decode(tokens)))))
    return [token for token in tokens if token not in vocabulary.eos_ids]


def run_json(chain, vocabulary, script, indent=None):
    return run(chain, vocabulary, lambda written: continuation(written, script, indent))
