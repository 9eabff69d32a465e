"""Small schemas and values over a few names and numbers, so that they often meet."""

KEYS = ["a", "b", "ab", 'é"']
SCALARS = [None, True, False, 0, 1, 2, -3, 10, 2.5, -0.25, "", "a", "ab", "\nb", "abc", "é", "8", "true"]
TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]
# Without `$`, which in Python also matches before a last newline.
PATTERNS = ["^a", "b(?![^b]|b)", "^[a-c]{2}", "a|é", "^[^b]{1}(?![^b]|b)", "^(?!ab)"]


def random_value(random, depth=2):
    kind = random.random()
    if depth == 0 or kind < 0.5:
        return random.choice(SCALARS)
    if kind < 0.7:
        return [random_value(random, depth - 1) for _ in range(random.randrange(4))]
    return {key: random_value(random, depth - 1) for key in random.sample(KEYS, random.randrange(4))}


def random_schema(random, negations, depth=3):
    def part():
        if depth == 0 or random.random() < 0.15:
            return random.choice([True, True, False, {"type": random.choice(TYPES)}])
        return random_schema(random, negations, depth - 1)

    def parts():
        return [part() for _ in range(random.randint(1, 3))]

    def bound():
        return random.choice([-3, 0, 1, 2, 2.5, 10])

    def count():
        return random.randrange(4)

    makers = {
        "type": lambda: random.sample(TYPES, random.randint(1, 4)),
        "enum": lambda: [random_value(random, 1) for _ in range(random.randint(2, 6))],
        "multipleOf": lambda: random.choice([2, 5, 0.25]),
        "pattern": lambda: random.choice(PATTERNS),
        "prefixItems": parts,
        "properties": lambda: {key: part() for key in random.sample(KEYS, 2)},
        "patternProperties": lambda: {pattern: part() for pattern in random.sample(PATTERNS, 2)},
        "required": lambda: random.sample(KEYS, 1),
        "minProperties": lambda: 1,
        "dependentRequired": lambda: {random.choice(KEYS): random.sample(KEYS, 1)},
        **dict.fromkeys(["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"], bound),
        **dict.fromkeys(["minLength", "maxLength", "minItems", "maxItems", "maxProperties"], count),
        **dict.fromkeys(["items", "additionalProperties", "propertyNames"], part),
        **dict.fromkeys(["allOf", "anyOf"], parts),
    }
    if negations:
        makers |= {"oneOf": parts, "not": part, "if": part, "then": part, "else": part}
    names = random.sample(list(makers), random.randint(1, 4))
    if negations and random.random() < 0.5:
        names += random.choice([["oneOf"], ["not"], ["if", "then", "else"]])
    # Unless it says so, a schema that lists properties gets no others.
    return {"additionalProperties": True} | {name: makers[name]() for name in names}
