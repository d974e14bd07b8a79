"""Random patterns over a small alphabet, so that random texts often match them."""

ALPHABET = "ab \né"
_ATOMS = [
    "a",
    "b",
    "ab",
    "é",
    " ",
    r"\n",
    ".",
    "[ab]",
    "[^a]",
    r"\w",
    r"\W",
    r"\s",
    r"\S",
    r"[^\W]",
    "(?i:A)",
]
_ONE_WIDE = [atom for atom in _ATOMS if atom != "ab"]
_ANCHORS = ["^", "$", r"\A", r"\Z", r"\b", r"\B", "(?m:^)", "(?m:$)"]
_COUNTS = ["*", "+", "?", "{2}", "{,2}", "{1,3}", "{2,}", "{0}", "{1,12}"]


def random_pattern(random, depth=3, *, assertions=True, atomic=False):
    def inner():
        return random_pattern(random, depth - 1, assertions=assertions, atomic=atomic)

    roll = random.random()
    if depth == 0 or roll < 0.1:
        return random.choice(_ANCHORS if assertions and random.random() < 0.25 else _ATOMS)
    if roll < 0.4:
        return "".join(inner() for _ in range(random.randint(2, 3)))
    if roll < 0.55:
        return f"(?:{inner()}|{inner() if random.random() < 0.85 else ''})"
    if roll < 0.8 or not assertions:
        return f"(?:{inner()}){random.choice(_COUNTS)}{random.choice(['', '', '?'])}"
    if atomic and roll < 0.88:
        return f"(?>{inner()}){inner()}"
    if roll < 0.92:
        return f"(?{random.choice('=!')}{inner()}){inner()}"
    behind = [random.choice(_ONE_WIDE) for _ in range(random.randint(0, 2))]  # Python wants a fixed width
    if random.random() < 0.5:
        assertion = random.choice([*_ANCHORS, f"(?={inner()})", f"(?<!{random.choice(_ONE_WIDE)})"])
        behind.insert(random.randint(0, len(behind)), assertion)
    return f"{inner()}(?<{random.choice('=!')}{''.join(behind)})"
