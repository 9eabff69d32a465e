"""Regular expressions against Python's, and GBNF."""

import itertools
import random
import re

import pytest

TEXTS = ["".join(letters) for size in range(5) for letters in itertools.product("ab1é", repeat=size)]


def random_regex(generator, depth=3):
    kind = generator.random()
    if depth == 0 or kind < 0.25:
        return generator.choice(["a", "b", "é", ".", r"\d", r"\W", "[^a]", "[a-b1]", r"\u00e9", "^", "$", ""])
    one, other = random_regex(generator, depth - 1), random_regex(generator, depth - 1)
    if kind < 0.55:
        return one + other
    if kind < 0.7:
        return f"({one}|{other})"
    if kind < 0.8:
        return f"(?{generator.choice('=!')}{one}){other}"
    return f"(?:{one}){generator.choice(['*', '+', '?', '{2}', '{1,3}', '{2,}', '*?'])}"


@pytest.mark.parametrize("is_search", [False, True])
def test_random_expressions(bind, is_search):
    generator = random.Random(2)
    compared = 0
    for _ in range(300):
        regex = random_regex(generator)
        pattern = re.compile(regex, re.ASCII)
        expected = [bool((pattern.search if is_search else pattern.fullmatch)(text)) for text in TEXTS]
        if is_search:
            result = bind(
                schema={"type": "string", "pattern": regex}, texts=[f'"{t}"' for t in TEXTS], walks=2
            )
        else:
            result = bind(regex=regex, texts=TEXTS, walks=2)
        if "error" in result:
            assert "supported" in result["error"] or "repeated" in result["error"] or not any(expected), regex
            continue
        assert result["accepts"] == expected, regex
        compared += 1
    assert compared > 200


def test_unicode_categories(bind):
    texts = ["Éa山", "éa", "É1"]
    assert bind(regex=r"\p{Lu}\p{L}+", texts=texts)["accepts"] == [True, False, False]


ARITHMETIC = r"""
# Sums and products.
root ::= sum
sum ::= sum "+" product
      | product
product ::= atom ("\u00d7" atom){0,2}  # at most three
atom ::= [0-9]+ | "(" sum ")"
"""


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_grammar(bind, line_end):
    texts = ["1+(22×3+4)×5", "((7))", "1+", "(1", "1×2×3×4", ""]
    result = bind(grammar=ARITHMETIC.replace("\n", line_end), texts=texts, walks=20)
    assert result["accepts"] == [True, True, False, False, False, False]
    for walk in result["walks"]:
        assert not walk["ended"] or walk["text"].count("(") == walk["text"].count(")")


def test_an_ambiguous_grammar(bind):
    texts = ["a" * 60, "a" * 60 + "b"]
    assert bind(grammar='root ::= "a" root root | "a" root | ""', texts=texts)["accepts"] == [True, False]


@pytest.mark.parametrize(
    ("job", "words"),
    [
        ({"regex": "a(b"}, "')' is missing at column 4"),
        ({"regex": "(?<=a)b"}, "look-behind"),
        ({"regex": r"\bword"}, r"\b is not supported"),
        ({"regex": "[z-a]"}, "backwards"),
        ({"regex": "(" * 5000}, "nest"),
        ({"grammar": 'start: "a"'}, "GBNF"),
        ({"grammar": "root ::= other"}, "other"),
        ({"grammar": 'root ::= "a"\nb ::= "'}, "line 2"),
        ({"grammar": 'root ::= b "x"\nb ::= root | "y"'}, "left recursion"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_name_the_cause(bind, job, words):
    assert words in bind(**job)["error"]


@pytest.mark.parametrize(
    ("kind", "source"), [("regex", r"^(?!x)(\d{2,3}|[^\w\u{e9}-])+\p{L}$"), ("grammar", ARITHMETIC)]
)
def test_damaged_sources_are_refused_or_can_be_followed(bind, kind, source):
    generator = random.Random(3)
    refused = 0
    for _ in range(300):
        damaged = list(source)
        for _ in range(generator.randint(1, 3)):
            damaged[generator.randrange(len(damaged))] = generator.choice([*source, "", ""])
        refused += "error" in bind(**{kind: "".join(damaged)}, walks=1)
    assert 30 < refused < 290
