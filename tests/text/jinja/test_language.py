"""The template language, feature by feature and at random, against Jinja as transformers sets it up."""

import random
from pathlib import Path

import pytest
from text.chat.oracle import disagreements, ours, request

VARIABLES = {
    "text": " Größe 你好 🙂\n",
    "numbers": [3, 1, 2],
    "people": [
        {"name": "Zoë", "age": 30, "tags": []},
        {"name": "ann", "age": 41, "tags": ["x"]},
        {"name": "Bo", "age": 30, "tags": ["y", "z"]},
    ],
    "schema": {"type": "größe < 5 & a/b", "items": {"z": 1.5, "a": None}, "update": 1},
}


def requests_for(sources):
    messages = [{"role": "user", "content": "a<b", "name": None, "reasoning": "hm"}]
    return {source: request(source, messages, **VARIABLES) for source in sources}


def snippets():
    """Maps each template to whether it must fail."""
    lines = (Path(__file__).parent / "snippets.txt").read_text(encoding="utf-8").split("\n")
    controls = str.maketrans("␤␍␉", "\n\r\t")
    return {
        line.removeprefix("! ").translate(controls): line.startswith("! ")
        for line in lines
        if line and not line.startswith("# ")
    }


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
def test_snippets(build):
    must_fail = snippets()
    requests = requests_for(must_fail)
    assert disagreements(build, requests) == {}
    answers = dict(zip(requests, ours(build, requests.values()), strict=True))
    assert {
        source: answer for source, answer in answers.items() if ("error" in answer) != must_fail[source]
    } == {}


def test_white_space_around_random_tags(build):
    rng = random.Random(1)

    def tag(opening, inside, closing):
        return opening + rng.choice(["", "", "-", "+"]) + inside + rng.choice(["", "", "-", "+"]) + closing

    def piece():
        text = "".join(rng.choices([" ", "\t", "\n", "\r\n", "\r", "a", "\u00a0"], k=rng.randrange(4)))
        return text + rng.choice(
            [tag("{%", " set x = 1 ", "%}"), tag("{#", " c ", "#}"), tag("{{", " 1 ", "}}"), ""]
        )

    sources = ["." * rng.randrange(2) + "".join(piece() for _ in range(4)) + "{{ 0 }}" for _ in range(1000)]
    assert disagreements(build, requests_for(sources)) == {}


def test_random_expressions(build):
    rng = random.Random(2)
    atoms = [
        *VARIABLES,
        "missing",
        "none",
        "true",
        "0",
        "2",
        "-3",
        "1.5",
        "''",
        "'a b'",
        "'A'",
        "[]",
        "(1, 'a')",
    ]
    forms = [
        *(f"(@ {op} @)" for op in ["+", "-", "/", "//", "~", "==", "<", ">=", "in", "and", "or"]),
        *(
            f"@|{name}"
            for name in ["length", "string", "trim", "upper", "title", "first", "last", "list", "int"]
        ),
        *(
            f"@|{name}"
            for name in ["float", "tojson", "sort", "min", "sum", "join(@)", "default(@)", "dictsort"]
        ),
        *(f"@|{name}|list" for name in ["select", "unique", "reverse", "map('string')", "items"]),
        *(f"(@).{call}" for call in ["split(@)", "strip(@)", "get(@)", "name", "startswith(@)", "count(@)"]),
        *[
            "(@)[@]",
            "(text)[@:@]",
            "(numbers)[@::@]",
            "[@, @]",
            "(@ if @ else @)",
            "(not @)",
            "(@ is sequence)",
        ],
    ]

    def expression(depth):
        if depth == 0:
            return rng.choice(atoms)
        first, *rest = rng.choice(forms).split("@")
        return first + "".join(expression(rng.randrange(depth)) + after for after in rest)

    sources = ["{{ [" + expression(3) + "] }}" for _ in range(4000)]
    assert disagreements(build, requests_for(sources)) == {}
