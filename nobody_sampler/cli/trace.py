"""`generate --trace`: the answer, with how probable the model found each token.

In colour, each token is drawn in place. Without colour the answer is printed plain, and then a line for each
token. Everything goes out as `Text`, which rich never reads as markup.
"""

from __future__ import annotations

import codecs
import math
from collections.abc import Iterator

from rich.console import Console
from rich.text import Text

from nobody_sampler.chat import Reply
from nobody_sampler.chat.logprobs import TokenLogprob
from nobody_sampler.chat.reply import as_message
from nobody_sampler.cli.output import harmless, result

# The least probability of each band, its colour, and its name.
_BANDS = (
    (0.9, "green", "90% or more"),
    (0.5, "cyan", "50% or more"),
    (0.1, "yellow", "10% or more"),
    (0.0, "red", "less"),
)
_BAR_WIDTH = 10


def trace(reply: Reply, console: Console) -> None:
    """Generate and show a reply that was asked for with `logprobs`."""
    if console.color_system is None or console.no_color:
        stream(reply)
        result("")
        for token in reply.logprobs or ():
            result(_line(token))
    else:
        _draw(reply, console)
    for line in overruled_lines(reply):
        result(line)


def overruled_lines(reply: Reply) -> list[str]:
    """A line for each value that the model wanted and the constraint could not hold."""
    return [
        harmless(f"Overruled: for {place or 'the answer'} the model wanted {wanted}")
        for place, wanted in reply.overruled.items()
    ]


def _draw(reply: Reply, console: Console) -> None:
    # A character that is split over several tokens is drawn with the last of them.
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    for token in _tokens(reply):
        text = harmless(decoder.decode(token.bytes))
        console.print(_drawn(text, math.exp(token.logprob), token.steered), end="", soft_wrap=True)
    legend = [*(_drawn(name, least, False) for least, _, name in _BANDS), _drawn("steered", 0, True)]
    console.print(Text("\n\nThe model's probability: ") + Text("  ").join(legend), soft_wrap=True)


def stream(reply: Reply) -> None:
    """Generate and print a reply's text alone."""
    for piece in reply:
        result(piece, end="")
    is_only_calls = not reply.text and "tool_calls" in as_message(reply)
    result("", end="" if is_only_calls or reply.text.endswith("\n") else "\n")


def _tokens(reply: Reply) -> Iterator[TokenLogprob]:
    given, tokens = 0, reply.logprobs
    assert tokens is not None
    for _ in reply:
        yield from tokens[given:]
        given = len(tokens)
    yield from tokens[given:]


def _drawn(text: str, probability: float, steered: bool) -> Text:
    colour = next((colour for least, colour, _ in _BANDS if probability >= least), "red")
    return Text(f"⟦{text}⟧", f"{colour} reverse") if steered else Text(text, colour)


def _line(token: TokenLogprob) -> str:
    probability = math.exp(token.logprob)
    bar = "#" * sum(probability * _BAR_WIDTH > step + 0.5 for step in range(_BAR_WIDTH))
    notes = ["steered"] if token.steered else []
    notes += [
        f"the model's best was {best.text!r} at {math.exp(best.logprob):.1%}"
        for best in token.alternatives[:1]
        if best.id != token.id
    ]
    return f"{probability:6.1%} {bar:{_BAR_WIDTH}} {token.text!r:16} {'; '.join(notes)}".rstrip()
