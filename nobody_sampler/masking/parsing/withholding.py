"""Rules within which some tokens are never text, as in a GBNF grammar that names them.

In `root ::= [^!]* </think> "ok"`, the token `</think>` must not be read by the class, even if it is a text
token. That holds only inside the grammar, which may be one part of many. So the rule is called with a node
of its own to return to, and a thread is inside if its frames lead there.
"""

from __future__ import annotations

from collections.abc import Sequence

from nobody_sampler.masking.automata import TokenReference
from nobody_sampler.vocabulary import Vocabulary
from nobody_sampler.work import spend

from .frames import Frame
from .nodes import END, Edge, Ending, Node


class Withholding(Node):
    """Reads what `rule` does, and never as text the tokens that `references` name."""

    __slots__ = ("_exit", "_rule")

    def __init__(self, rule: Node, references: Sequence[TokenReference]) -> None:
        self._rule, self._exit = rule, _Exit(references)

    def edges(self) -> Sequence[Edge]:
        call = (self._rule, self._exit)
        return (call,) if self.cost() else (call, (None, END))

    def ending(self) -> Ending:
        return (self._rule,)

    def cost(self) -> float:
        return self._rule.cost()


class _Exit(Node):
    __slots__ = ("references",)

    def __init__(self, references: Sequence[TokenReference]) -> None:
        self.references = references

    def edges(self) -> Sequence[Edge]:
        return ((None, END),)

    def cost(self) -> float:
        return 0


def is_withheld(token: int, vocabulary: Vocabulary, frame: Frame) -> bool:
    """Is the frame inside a rule that withholds the token?"""
    frames, seen = [frame], {frame}
    for callee in frames:
        for node, caller in callee.returns:
            spend(1)
            if isinstance(node, _Exit):
                return any(reference.names_token(token, vocabulary) for reference in node.references)
            if caller not in seen:
                seen.add(caller)
                frames.append(caller)
    return False
