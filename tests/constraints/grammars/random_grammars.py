"""Random grammars that can be written in either syntax, and their short texts by plain enumeration."""

from itertools import product

ALPHABET = "ab(é"
_LEAVES = [("a",), ("b",), ("(",), ("é",), ("ab",), ("aa",), ("a", "b"), ("b", "é")]
_COUNTS = [(0, 1), (0, 1), (0, None), (1, None), (2, 2), (1, 3), (0, 10)]


def random_grammar(random, *, left_recursion=True):
    """Rules by name. Without `left_recursion`, calls follow text and loops read some, for llama.cpp."""
    names = ["top", "one", "two"][: random.randint(1, 3)]

    def guarded(expression):
        return expression if left_recursion else ("series", [("text", random.choice(_LEAVES)), expression])

    def expression(depth):
        roll = random.random()
        if depth == 0 or roll < 0.15:
            called = random.random() < 0.4
            return guarded(("call", random.choice(names))) if called else ("text", random.choice(_LEAVES))
        if roll < 0.5:
            return "series", [expression(depth - 1) for _ in range(random.choice([0, 2, 2, 2, 2, 3]))]
        if roll < 0.75:
            return "either", [expression(depth - 1) for _ in range(2)]
        return "loop", guarded(expression(depth - 1)), *random.choice(_COUNTS)

    return {name: ("either", [expression(2) for _ in range(random.randint(1, 3))]) for name in names}


def as_gbnf(rules):
    return "".join(f"{name} ::= {_written(body, False)}\n" for name, body in rules.items())


def as_lark(rules):
    return "".join(f"{name}: {_written(body, True)}\n" for name, body in rules.items())


def _written(expression, lark):
    match expression:
        case "text", (text,):
            return f'"{text}"'
        case "text", members:
            return f"/[{''.join(members)}]/" if lark else f"[{''.join(members)}]"
        case "pattern", pattern:
            return f"/{pattern}/"
        case "call", name:
            return name
        case "loop", body, low, high:
            counted = f"~{low}..{high}" if lark else f"{{{low},{high}}}"
            operator = {(0, 1): "?", (0, None): "*", (1, None): "+"}.get((low, high), counted)
            return f"({_written(body, lark)}){operator}"
    kind, items = expression
    return "(" + (" | " if kind == "either" else " ").join(_written(item, lark) for item in items) + ")"


def derivable(rules, keep, start="top"):
    """The texts of one rule, by a least fixpoint over the texts that pass `keep`."""
    known = {name: set() for name in rules}

    def joined(heads, tails):
        return {text for head, tail in product(heads, tails) if keep(text := head + tail)}

    def texts(expression):
        match expression:
            case "text", members:
                return set(filter(keep, members))
            case "call", name:
                return known[name]
            case "either", items:
                return set().union(*map(texts, items))
            case "series", items:
                found = {""}
                for item in items:
                    found = joined(found, texts(item))
                return found
        _, body, low, high = expression
        each, level, found, rounds = texts(body), {""}, set(), 0
        while (high is None or rounds <= high) and (rounds < low or not level <= found):
            found |= level if rounds >= low else set()
            level, rounds = joined(level, each), rounds + 1
        return found

    while (grown := {name: texts(body) for name, body in rules.items()}) != known:
        known = grown
    return known[start]


def derives(rules, text):
    return text in derivable(rules, text.__contains__)
