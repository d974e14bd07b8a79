"""Find what stands around a turn's body: the header, the reasoning's markers, and the end token.

In `<|im_start|>assistant\\n<think>\\n\\n</think>\\n\\nHello<|im_end|>`, the body is `\\n\\nHello`. A template
often spells an old turn's reasoning otherwise than the prompt does, so the header is the prompt without that.
"""

from __future__ import annotations

import re

from ..format import PLAIN, ReasoningState
from ..history import NAMES, ONE_CALL, REPLY, THOUGHT, TWO_CALLS, VALUES
from ..markup import TAG, common_start
from .samples import EOS, Samples, unsure

_SIDES = re.compile(r"start|begin|end|open|close|prefix|suffix|[^a-z]")


def _are_a_pair(opener: str, closer: str) -> bool:
    return opener != closer and _SIDES.sub("", opener.lower()) == _SIDES.sub("", closer.lower()) != ""


class Framing:
    """What a template puts around every turn.

    Attributes:
        reasoning, state, optional_close: as in a `ToolFormat`.
        end_tokens: the tags that end a turn, the one after a call first.
    """

    def __init__(self, samples: Samples, source: str) -> None:
        self._samples = samples
        self._prompt = self._header = samples.prompt()
        self._opener = self._closer = ""
        self.state: ReasoningState = "optional"
        self._find_reasoning(source)
        self.reasoning = self._opener + PLAIN + self._closer if self._closer else None
        self.end_tokens: list[str] = []
        self.optional_close = ""
        if samples.has_tools:
            self._find_ends()
        self._own_ends = self.end_tokens
        # Solar ends each message with one tag, also the reasoning. That tag cannot end the turn.
        self.end_tokens = [each for each in self._own_ends if each != EOS and each not in self._closer]

    def _find_reasoning(self, source: str) -> None:
        samples, prompt = self._samples, self._prompt
        with_text = samples.attempt(content=REPLY, reasoning=THOUGHT)
        shown = with_text if THOUGHT in with_text else samples.attempt(ONE_CALL, reasoning=THOUGHT)
        before, thought, after = shown.partition(THOUGHT)
        openers, closer = list(TAG.finditer(before)), TAG.match(after.lstrip())
        if thought and openers and closer and _are_a_pair(openers[-1][0], closer[0]):
            self._opener, self._closer = before[openers[-1].start() :].strip(), closer[0]
        elif thought:
            self._find_message_of_reasoning(before, after)
            return
        else:  # it drops old reasoning, but names the tags
            tags = [tag for tag in dict.fromkeys(TAG.findall(prompt + source)) if "think" in tag.lower()][:32]
            closers = [tag for tag in tags if re.search("/|end", tag.lower())]
            pairs = [(a, b) for b in closers for a in (*tags, b.replace("/", "")) if _are_a_pair(a, b)]
            if not pairs:
                if any(tag in prompt for tag in tags):
                    raise unsure("the prompt opens reasoning, and nothing shows how that ends")
                return
            self._opener, self._closer = pairs[0]
        if found := re.search(f"{re.escape(self._opener)}|{re.escape(self._closer)}", prompt):
            self._header = prompt[: found.start()]
            self.state = "closed" if self._closer in prompt else "open"

    def _find_message_of_reasoning(self, before: str, after: str) -> None:
        """Reasoning that is a message of its own, as in `<|think|>...<|end|><|begin|>assistant`."""
        plain = self._samples.turn(content=REPLY).partition(REPLY)[0]
        if REPLY not in after or not TAG.match(after.lstrip()):
            raise unsure("no tag shows where its reasoning ends")
        self._header = common_start(common_start(self._prompt, plain), before)
        self._opener, between = before[len(self._header) :], after.partition(REPLY)[0]
        text_header, rest = plain[len(self._header) :], self._prompt[len(self._header) :]
        if not between.endswith(text_header) or (rest and self._opener and rest != self._opener):
            raise unsure("its reasoning changes the rest of the turn")
        self._closer = between.removesuffix(text_header).strip()
        self.state = "open" if rest else "optional"

    def _find_ends(self) -> None:
        samples = self._samples
        after_text = self._opened(samples.turn(content=REPLY)).partition(REPLY)[2]
        before_next = samples.attempt(content=REPLY, then="user").partition(REPLY)[2]
        after_call = self._opened(samples.turn(ONE_CALL)).rpartition(VALUES[0])[2]
        between = samples.attempt(TWO_CALLS).partition(VALUES[0])[2].rpartition(NAMES[1])[0]
        candidates = TAG.findall(after_text) or after_text.split()[:1] or TAG.findall(before_next)[:1]
        candidates = [tag for tag in candidates if tag not in between]
        if common := [tag for tag in candidates if tag in after_call]:
            self.end_tokens = common[:1]
            if after_call.count(common[0]) > 1 and after_call.rstrip().endswith(common[0]):
                last = TAG.findall(after_call.partition(common[0])[0] + " ")
                if not last or not re.search("end|/", last[-1].lower()):
                    raise unsure(f"{common[0]} stands twice after a call")
            return
        self.end_tokens = candidates[-1:]
        last = (TAG.findall(after_call) or [""])[-1]
        if last and after_call.rstrip().endswith(last) and last not in between and not last.startswith("</"):
            self.end_tokens.insert(0, last)
            self.optional_close = last
        elif not after_text.strip():  # then the header of the tool's result is what ends a call
            before_result = samples.attempt(ONE_CALL, then="tool").rpartition(VALUES[0])[2]
            if before_result.startswith(after_call):
                self.end_tokens[:0] = TAG.findall(before_result.removeprefix(after_call))[:1]

    def _opened(self, turn: str) -> str:
        """A turn without its header, and without the next one's, which some templates always add."""
        header = self._header if turn.startswith(self._header) else self._header.rstrip()
        if not turn.startswith(header):
            raise unsure("a turn does not start as the prompt ends")
        return turn[len(header) :]

    def ended(self, turn: str) -> str:
        """All that the model would write of a turn, if the prompt were only the header."""
        text = self._opened(turn)
        for end in (*self._own_ends, EOS):
            more = self._closer.partition(end)[2]  # with this after it, it only ends one message of the turn
            text = re.split(re.escape(end) + f"(?!{re.escape(more)})" * bool(more), text)[0]
        return text

    def body(self, turn: str) -> str:
        """What the model would write of a turn behind its reasoning."""
        text, opener, closer = self.ended(turn), self._opener.strip(), self._closer
        if closer and (text.lstrip().startswith((opener, closer)) if opener else closer in text):
            return text.partition(closer if closer in text else opener)[2]
        return text

    def lead(self, thought: str = "") -> str:
        """What the model writes in front of a body, to reason or to leave reasoning that is open."""
        if self.state == "open":
            return thought + self._closer
        return self._opener + thought + self._closer if thought else ""
