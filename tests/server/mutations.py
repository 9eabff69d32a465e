"""Request bodies that are nearly right, for seeded fuzzing."""

import copy
import json
import random

STRANGERS = [
    None,
    True,
    0,
    -1,
    1.5,
    2**31,
    -(2**63),
    2**64,
    1e308,
    "",
    "a",
    "\0\n",
    [],
    [[]],
    [None],
    {},
    {"": {}},
]


def places(value):
    """Every (container, key) inside `value`."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


def mutations(request, count, seed=0):
    """`request` as JSON text, and then `count` copies with parts deleted, replaced or moved about."""
    chance = random.Random(seed)
    parts = [container[key] for container, key in places(request)]
    yield json.dumps(request)
    for _ in range(count):
        body = copy.deepcopy(request)
        for _ in range(chance.randint(1, 2)):
            container, key = chance.choice(list(places(body)))
            if chance.random() < 0.2:
                del container[key]
            else:
                container[key] = copy.deepcopy(chance.choice(chance.choice([STRANGERS, parts])))
        yield json.dumps(body)
