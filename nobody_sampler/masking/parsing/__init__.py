"""Floor 3: rules, and the parser that follows a text through them. It reads bytes, and makes no masks.

    word = fork((spell(literal("hi")), END))
    quoted = fork((spell(literal("<")), fork((word, fork((spell(literal(">")), END))))))

A front end describes a rule as `nodes`, whose edges read a lexeme or call a rule. After `<h`, the `parser`'s
state has one *thread*: inside the lexeme "hi", with END to follow, in a *frame* that returns to the node
before `>` (`frames`). Ambiguous text gives several threads.

Every thread can be finished, so "some thread is alive" means "the text can still match". `completion` finds a
short way to finish, here `i>`, and `reading` runs a whole text for `matches` and `mismatch`.
"""

from .completion import (
    LONGEST_DETOUR,
    Completion,
    cheapest_threads,
    complete,
    cost_bound,
    forced_bytes,
    needs_text,
    next_bytes,
    reads_tokens,
    rough_bound,
    thread_ending,
)
from .frames import BOTTOM, UNKNOWN_COST, Frame, Place
from .leading_space import with_free_leading_space
from .nodes import (
    END,
    Alternatives,
    Edge,
    Ending,
    Fork,
    Fragment,
    Maybe,
    Node,
    Outlook,
    Recall,
    Recent,
    Times,
    fork,
)
from .parser import Parser, State, Thread, first_bytes
from .reading import Mismatch, TextParser, TextReader
from .withholding import Withholding, is_withheld
