"""`turing run` with a schema, and with a model that thinks."""

import json

import jsonschema
import pytest
from cli.oracle import GREEDY
from cli.terminal import Terminal
from server.scripted import THINKS, blind_template, write_scripted_model

SCHEMA = {
    "type": "object",
    "properties": {"city": {"enum": ["Zürich", "Kraków"]}, "is_capital": {"type": "boolean"}},
    "required": ["city", "is_capital"],
    "additionalProperties": False,
}
MUSING = ["<think>", "Hm", "\x1b[2J.", "</think>", '{"', "a", '": ', "1", "}"]


@pytest.fixture
def save(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "schema.json").write_bytes(text.encode(encoding))
        return tmp_path / "schema.json"

    return write


@pytest.fixture(scope="module")
def musing(tmp_path_factory):
    return write_scripted_model(tmp_path_factory.mktemp("cli") / "musing", MUSING, blind_template(THINKS))


@pytest.mark.parametrize(
    ("saved", "flags"),
    [(SCHEMA, []), ({"type": "json_schema", "json_schema": {"name": "a", "schema": SCHEMA}}, ["--raw"])],
    ids=["bare", "wrapped and raw"],
)
def test_a_real_model_follows_a_schema_however_it_was_saved(turing, smol, save, saved, flags):
    file = save(json.dumps(saved, indent=2, ensure_ascii=False).replace("\n", "\r\n"), "utf-8-sig")
    output, notices = turing("run", smol, "Name a city.", "--schema", file, *GREEDY, *flags)
    jsonschema.validate(json.loads(output), SCHEMA)
    assert notices == ""


@pytest.mark.parametrize(
    ("text", "encoding", "cause"),
    [
        ("", "utf-8", "is not valid JSON"),
        ('{"type": "object",\n}', "utf-8", "line 2"),
        ("[]", "utf-8", "must hold a JSON Schema"),
        ("{}", "utf-16", "save it as UTF-8"),
        ('{"$ref": "#"}', "utf-8", "$ref"),
    ],
)
def test_a_bad_schema_fails_before_the_model_is_looked_for(turing, save, text, encoding, cause):
    output, message = turing("run", "./absent.gguf", "Hi", "--schema", save(text, encoding), status=1)
    assert output == "" and "schema.json" in message and cause in message


def test_the_thought_goes_to_standard_error(turing, musing, save):
    assert turing("run", musing, "Hi", "--schema", save("{}")) == ('{"a": 1}\n', "Hm\x1b[2J.\n\n")


def test_a_cut_is_told(turing, musing, save):
    output, notices = turing("run", musing, "Hi", "--schema", save("{}"), "--max-tokens", "8")
    assert json.loads(output) == {"a": 1} and "the JSON was cut short" in notices
    assert "cut short before its answer" in turing("run", musing, "Hi", "--max-tokens", "2")[1]


def test_logprobs_lines_hold_every_token_and_the_closing(turing, musing, save):
    output, _ = turing("run", musing, "Hi", "--schema", save("{}"), "--max-tokens", "8", "--logprobs", "1")
    lines = [json.loads(line) for line in output.splitlines()]
    assert [line["likeliest"][0]["text"] for line in lines] == MUSING[:8]
    assert "".join(line.get("thought", "") for line in lines) == "Hm\x1b[2J."
    assert json.loads("".join(line["text"] for line in lines)) == {"a": 1}


def test_think_sets_the_budget(turing, tmp_path):
    script = ["<think>", *[" la"] * 1100]
    model = write_scripted_model(tmp_path / "ponderer", script, blind_template(THINKS), context=1200)
    for level, budget in {"off": 0, "low": 1024}.items():
        answer, thought = turing("run", model, "Hi", "--think", level)
        assert thought.count("la") == pytest.approx(budget, abs=1) and answer.startswith("la la")
    plain = write_scripted_model(tmp_path / "plain", ["a"])
    assert "does not think" in turing("run", plain, "Hi", "--think", "high")[1]


def test_a_chat_dims_the_thought_and_keeps_it(build, tmp_path):
    # A longer prompt skips the thought, so the second reply shows that the template was given the first's.
    template = "{# </think> #}{% for m in messages if m.reasoning_content %}....{% endfor %}?"
    with Terminal(build, "run", write_scripted_model(tmp_path / "musing", MUSING, template)) as terminal:
        terminal.read_until("> ")
        first = terminal.ask("Hi")
        assert first.startswith("\x1b[2mHm\x1b[22m\x1b[2m␛[2J.\x1b[22m") and first.endswith('[22m{"a": 1}')
        assert terminal.ask("Again") == '{"a": 1}'
