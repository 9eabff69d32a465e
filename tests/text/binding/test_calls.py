"""Whatever a reply's grammar allows, the parser reads as valid calls or a valid answer."""

import json
import re

import jsonschema
import pytest

# What each syntax is recognised by.
SIGNS = [
    "<tool_call> </think>",
    "<tool_call> <parameter= </think>",
    "<tool_call> <arg_key> </think>",
    '<|start_header_id|>ipython "parameters" <|python_tag|>',
    "[TOOL_CALLS]",
    "[TOOL_CALLS] [ARGS] [CALL_ID] [THINK] [/THINK]",
    "<｜tool▁sep｜> ```json </think>",
    "<｜tool▁sep｜>",
    "｜DSML｜ </think>",
    "<|channel|> <|message|> <|end|> <|start|> <|constrain|>",
    '<|tool_call> <tool_call|> <|"|> <|channel> <channel|>',
    "<|tool_call|> <|start_of_role|> </think> <response></response>",
    "<|tool_calls_section_begin|>",
    "<|START_ACTION|> <|END_THINKING|>",
    "<|tools_prefix|> <|inner_suffix|>",
    "named SmolLM, trained by Hugging Face<|im_end|>",
]
PARAMETERS = {
    "get": {"type": "object", "properties": {}},
    "get_all": {
        "type": "object",
        "properties": {
            "code": {"type": "string", "pattern": r"^\w{2}-\d{3}$"},
            "note": {"type": "string", "minLength": 2, "maxLength": 90000},
            "level": {"type": ["string", "integer", "boolean"], "minimum": 9},
            "box": {
                "type": "object",
                "properties": {"lid": {"anyOf": [{"const": "teal"}, {"type": "null"}]}},
                "required": ["lid"],
            },
            "sizes": {"type": "array", "items": {"type": "number"}, "maxItems": 2},
            "any thing": {},
        },
        "required": ["level"],
    },
    "set.values": {"type": "object", "additionalProperties": {"type": "integer"}},
}
ANSWER = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}


def tool(name, parameters, strict=False):
    return {"type": "function", "function": {"name": name, "parameters": parameters, "strict": strict}}


TOOLS = [tool(name, parameters) for name, parameters in PARAMETERS.items()]


@pytest.mark.parametrize("has_controls", [False, True])
@pytest.mark.parametrize(
    "demand", [{"required": True}, {}, {"schema": ANSWER}], ids=["required", "auto", "or-json"]
)
@pytest.mark.parametrize("signs", SIGNS)
def test_random_replies(bind, signs, demand, has_controls):
    controls = re.findall(r"<[|｜][^<>]*>|<[^<>]*\|>|\[/?[A-Z_]+\]", signs) if has_controls else []
    walks = bind(template=signs, tools=TOOLS, controls=controls, walks=200, **demand)["walks"]
    for walk in walks:
        arguments = [(call["name"], json.loads(call["arguments"])) for call in walk["calls"]]
        if not walk["ended"]:
            continue
        for name, value in arguments:
            assert jsonschema.Draft202012Validator(PARAMETERS[name]).is_valid(value), walk
        if "required" in demand:
            assert arguments and not walk["text"], walk
        if "schema" in demand:
            assert bool(arguments) != bool(walk["text"]), walk
            assert arguments or jsonschema.Draft202012Validator(ANSWER).is_valid(json.loads(walk["text"]))
    assert any(walk["ended"] and walk["calls"] for walk in walks)


def hermes(arguments):
    return f'<tool_call>\n{{"name": "f", "arguments": {json.dumps(arguments)}}}\n</tool_call>'


def accepted(bind, parameters, *calls):
    return bind(template="", tools=[tool("f", parameters)], texts=[hermes(one) for one in calls])["accepts"]


def test_arguments_come_in_any_order_and_only_if_declared(bind):
    parameters = {"properties": {"a": {}, "b": {}}, "required": ["a", "b"]}
    assert accepted(bind, parameters, {"b": 1, "a": 2}, {"a": 1, "b": 2, "c": 3}, {"a": 1}) == [1, 0, 0]


LOOSE = [
    {"type": "array", "uniqueItems": True, "contains": {}},
    {"type": "array", "items": {"type": "str", "pattern": "(?i)a", "required": True}},
    {"type": "array", "items": {"$ref": "#/nowhere"}},
    {"type": "array", "oneOf": [{"title": "one"}, {"title": "the same"}]},
]


@pytest.mark.parametrize("loose", LOOSE)
def test_only_a_strict_tool_is_refused_and_others_enforce_the_rest(bind, loose):
    parameters = {"properties": {"x": loose}, "required": ["x"]}
    assert accepted(bind, parameters, {"x": [1]}, {"x": 1}, {}) == [1, 0, 0]
    error = bind(template="", tools=[TOOLS[0], tool("f", parameters, strict=True)])["error"]
    assert error.startswith("tools[1]: ") and "#/properties/x" in error


@pytest.mark.parametrize("hopeless", [{"$ref": "#"}, {"type": "string"}, "none"])
def test_a_hopeless_schema_leaves_any_object(bind, hopeless):
    assert accepted(bind, hopeless, {"x": 1}, [1]) == [1, 0]


def test_a_thought_is_free_and_text_is_not_a_call(bind):
    texts = ["<think>No <tool_call> tag.</think>Nine.", "<think>Unfinished", "Use <tool_call x>."]
    assert bind(template=SIGNS[0], tools=TOOLS, texts=texts)["accepts"] == [1, 0, 0]


@pytest.mark.parametrize(
    ("loose", "value"),
    [
        ({"oneOf": [{"type": "string"}, {"enum": ["auto"]}]}, "auto"),
        ({"oneOf": [{"type": "integer"}, {"type": "number"}]}, 1),
        ({"type": "array", "enum": ["a", "b"]}, ["a"]),
    ],
)
def test_a_slip_costs_no_argument(bind, loose, value):
    assert accepted(bind, {"properties": {"x": loose}}, {"x": value}, {"y": value}) == [1, 0]


def test_the_most_tools_are_all_served(bind):
    costly = {"properties": {"x": {"type": "string", "pattern": "^(ab)+$", "minLength": 10**9}}}
    tools = [tool(f"f{n or ''}", costly) for n in reversed(range(1024))]
    assert bind(template="", tools=tools, texts=[hermes({"x": 1})])["accepts"] == [1]


def test_a_strict_tool_whose_tags_could_be_misread_is_refused(bind):
    options = [{"properties": {"v": {"type": kind}}, "required": ["v"]} for kind in ("string", "integer")]
    tools = [tool("f", {"anyOf": options}, strict=True)]
    assert "cannot express" in bind(template=SIGNS[1], tools=tools)["error"]
    assert "error" not in bind(template=SIGNS[0], tools=tools)


def test_text_may_start_as_a_bare_call_does(bind):
    texts = ['{"name": "Bob"}', '{"name": "get", "parameters": {}}', '{"name": "get", "parameters": 1}']
    assert bind(template=SIGNS[3], tools=TOOLS, texts=texts)["accepts"] == [1, 1, 0]


def test_gemma_writes_any_key(bind):
    keys = ["src/a.py", "New York", '<|"|>a:b<|"|>', "a:b"]
    texts = [f"<|tool_call>call:set.values{{{key}:1}}<tool_call|>" for key in keys]
    assert bind(template=SIGNS[10], tools=TOOLS, texts=texts)["accepts"] == [1, 1, 1, 0]


def test_an_answer_after_a_thought_cannot_start_with_space(bind):
    assert "white space" in bind(template="</think>", regex=" yes")["error"]
    texts = ["<think>a</think>\n\nno", " yes"]
    assert bind(template="</think>", regex=" yes|no", texts=texts)["accepts"] == [1, 0]


def test_a_forbidden_call_is_not_begun_under_another_tag(bind):
    texts = [" <tool_use>", "It is <b>so</b>.", "So <tool_call>"]
    assert bind(template="", tools=TOOLS, forbidden=True, texts=texts)["accepts"] == [0, 1, 0]
