"""Random schemas and values from one small world, so that keywords and values meet often."""

KEYS = ["a", "b", "ab", "é", ""]
STRINGS = ["", "a", "b", "ab", "ba", "aab", "é", "1", "a\n", '"', "2024-02-29", "🌵"]
NUMBERS = [0, 1, 2, 3, -1, 4, 6, 10, 0.5, 1.5, -2.25, 0.1]
PATTERNS = ["^a", "b$", "^[ab]$", "^[ab]{1,2}$", "a", "^(ab|é)?$", "^[0-9]+$", "^[^a]*$"]
DISPUTED_PATTERNS = [r"^\d$", r"^\w+$", r"\W", "^.$"]  # ECMA-262 and Python read these differently
TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]


def random_value(rng, depth=2):
    kind = rng.randrange(7 if depth else 4)
    if kind < 4:
        return rng.choice([[None, True, False], NUMBERS, STRINGS, [0, 1, "a"]][kind])
    if kind == 4:
        return [random_value(rng, depth - 1) for _ in range(rng.randrange(4))]
    return {key: random_value(rng, depth - 1) for key in rng.sample(KEYS, rng.randrange(4))}


def random_schema(rng, depth=3, patterns=PATTERNS + DISPUTED_PATTERNS, focus=None, nested=False):
    """Keywords for one type, the `focus`, mostly; `nested` schemas may refer to the root."""
    if rng.random() < 0.08:
        return rng.random() < 0.7
    focus = focus or rng.choice(["number", "string", "array", "object"] + ["array", "object"] * (depth > 1))

    def inner():
        return random_schema(rng, depth - 1, patterns, nested=True)

    def beside():
        return random_schema(rng, depth - 1, patterns, focus, nested)

    def several(make):
        return [make() for _ in range(rng.randint(1, 3))]

    def by_key(make, keys=KEYS):
        return {key: make() for key in rng.sample(keys, rng.randint(1, 3))}

    def small():
        return rng.randrange(4)

    plain = {
        "number": {
            **dict.fromkeys(
                ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"], lambda: rng.choice(NUMBERS)
            ),
            "multipleOf": lambda: rng.choice([1, 2, 3, 0.5, 0.25, 0.1, 1.5]),
            "type": lambda: rng.choice(["integer", "number"]),
        },
        "string": {
            "minLength": small,
            "maxLength": small,
            "pattern": lambda: rng.choice(patterns),
            "format": lambda: rng.choice(["date", "ipv4", "unknown"]),
        },
        "array": {"minItems": small, "maxItems": small, "uniqueItems": lambda: True},
        "object": {
            "required": lambda: rng.sample(KEYS, rng.randint(1, 2)),
            "minProperties": small,
            "maxProperties": small,
            "dependentRequired": lambda: by_key(lambda: rng.sample(KEYS, 1)),
        },
    }
    applied = {
        "array": {
            **dict.fromkeys(["items", "contains", "unevaluatedItems"], inner),
            **dict.fromkeys(["minContains", "maxContains"], small),
            "prefixItems": lambda: several(inner),
        },
        "object": {
            **dict.fromkeys(["additionalProperties", "unevaluatedProperties"], inner),
            "properties": lambda: by_key(inner),
            "patternProperties": lambda: by_key(inner, patterns),
            "propertyNames": lambda: random_schema(rng, 1, patterns, "string"),
            "dependentSchemas": lambda: by_key(beside),
        },
    }
    makers = plain[focus] | (applied.get(focus, {}) if depth > 0 else {})
    schema = {key: makers[key]() for key in rng.sample(sorted(makers), min(rng.randint(0, 3), len(makers)))}
    if rng.random() < 0.5:
        schema.setdefault("type", focus if rng.random() < 0.8 else rng.sample(TYPES, 2))
    if rng.random() < 0.15:
        schema = {"enum": several(lambda: random_value(rng, 1))} | (schema if rng.random() < 0.3 else {})
    if depth > 0 and rng.random() < 0.45:
        keyword = rng.choice(["allOf", "anyOf", "oneOf", "not", "if"])
        if keyword == "if":
            schema |= {"if": beside(), "then": beside()} | ({"else": beside()} if rng.random() < 0.5 else {})
        else:
            schema[keyword] = beside() if keyword == "not" else several(beside)
    if nested and rng.random() < 0.04:
        schema["$ref"] = "#"
    return schema
