"""Look a few bytes ahead of a position: what is a real choice there, and what is only whitespace.

After `{"a": 1`, a space is *padding*: the same things can follow it, and it is part of no value. The
*choices* are another digit, `,` and `}`. After `{"a": "x`, a space is part of the string, and so a choice.
"""

from __future__ import annotations

from typing import NamedTuple

from nobody_sampler.masking.automata import WHITESPACE, is_prose
from nobody_sampler.masking.parsing import Parser, Recent, State, cost_bound, next_bytes


class Probe(NamedTuple):
    parser: Parser
    state: State
    before: Recent
    read: bytes = b""

    def recent(self, size: int) -> bytes:
        return self.before(size) + self.read

    def after(self, data: bytes) -> Probe | None:
        state = self.parser.feed(self.state, data, self.recent)[0] if data else self.state
        return None if state is None else Probe(self.parser, state, self.before, self.read + data)

    def is_in_prose(self) -> bool:
        return any(is_prose(lexeme) for lexeme, _, _ in self.state.threads)

    def is_padding(self, data: bytes) -> bool:
        if not data or data.strip(WHITESPACE):
            return False
        if any(
            is_prose(inside) for lexeme, _, _ in self.state.threads if (inside := lexeme.edges().get(data[0]))
        ):
            return False
        after = self.after(data)
        if after is None or cost_bound(after.state) != cost_bound(self.state):
            return False
        return after._prospects() - {(b"", 0, 0)} <= self._prospects()

    def _prospects(self) -> set[tuple[bytes, float, int]]:
        """How each thread would go on, by value, since equal nodes need not be one object."""
        threads = self.state.threads
        return {
            (lexeme.shortest().strip(WHITESPACE), node.cost(), frame.cost())
            for lexeme, node, frame in threads
        }

    def choices(self) -> set[object]:
        """The bytes that may come next, without padding, and the other ways: whole tokens, and the end."""
        found: set[object] = {*next_bytes(self.state)}
        found -= {byte for byte in WHITESPACE if byte in found and self.is_padding(bytes([byte]))}
        found |= {lexeme for lexeme, _, _ in self.state.threads if lexeme.reads_tokens and not lexeme.edges()}
        return found | {"the end"} if self.state.can_end else found
