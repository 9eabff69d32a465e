"""What agents send, through every template: nothing is refused, and the model sees all of it."""

from itertools import pairwise

from text.chat.conversations import say, tools
from text.chat.oracle import ours, request

LOOSE_PROPERTIES = {
    "anything": True,
    "nothing": False,
    "untyped": {},
    "void": {"type": "null"},
    "maybe": {"type": ["integer", "null"], "default": None},
    "either": {"anyOf": [{"type": "string"}, {"type": "null"}], "description": None},
    "one": {"oneOf": [{"type": "integer"}, True], "default": 3},
    "level": {"enum": [1, None], "default": 1},
    "linked": {"$ref": "#/$defs/node"},
    "pair": {"type": "array", "items": [{"type": "string"}, True]},
    "bag": {"type": "array"},
    "map": {"type": "object", "additionalProperties": True},
    "nest": {"type": "object", "properties": {"inner": True}, "required": True},
}
LOOSE_FUNCTIONS = [
    {},
    {"description": None, "parameters": None},
    {"parameters": {}},
    {"parameters": True},
    {"parameters": {"type": "object"}},
    {"parameters": {"$ref": "#/$defs/node", "$defs": {"node": {"type": "object"}}}},
    {"parameters": {"anyOf": [{"required": ["a"]}, {"required": ["b"]}], "required": None}},
    *({"parameters": {"properties": {f"its_{name}": schema}}} for name, schema in LOOSE_PROPERTIES.items()),
]


def prompts(build, requests):
    answers = ours(build, requests)
    assert [answer["error"] for answer in answers if "error" in answer] == []
    return [answer["text"] for answer in answers]


def calling(*numbers, content=None, **fields):
    calls = [
        {
            "id": f"toolu_01A9x-{n}",
            "type": "function",
            "function": {"name": "weather", "arguments": {"zone": f"Zone{n}"}},
        }
        for n in numbers
    ]
    return say("assistant", content, tool_calls=calls, **fields)


def results(*numbers):
    return [say("tool", f"Sky{n}", tool_call_id=f"toolu_01A9x-{n}") for n in numbers]


def test_loose_tools_are_all_shown(build, templates):
    loose = [
        {"type": "function", "function": {"name": f"loose_{i}_", **function}}
        for i, function in enumerate(LOOSE_FUNCTIONS)
    ]
    wanted = [tool["function"]["name"] for tool in loose] + [f"its_{name}" for name in LOOSE_PROPERTIES]
    for name, source in templates.items():
        [prompt] = prompts(build, [request(source, [say("user", "Hello")], loose)])
        assert [text for text in wanted if text not in prompt] == [], name
        assert ("You have access to these tools" in prompt) == (
            "You have access to these tools"
            in prompts(build, [request(source, [say("user", "Hello")], tools())])[0]
        ), name


def test_a_tool_loop_is_shown_whole_with_the_instruction(build, templates):
    messages = [
        say("user", "Hello"),
        calling(1, 2, content="Remark", reasoning_content="Hm"),
        *results(2, 1),
        calling(3),
        *results(3),
    ]
    later = [*messages, say("user", "Interruption"), say("assistant", "Answer"), say("user", "Thanks")]
    shown = ["Hello", "Does weather.", "Zone1", "Zone2", "Zone3", "Sky1", "Sky2", "Sky3", "Use JSON."]
    for name, source in templates.items():
        now, then = prompts(
            build,
            [request(source, turns, tools()) | {"instruction": "Use JSON."} for turns in (messages, later)],
        )
        assert [text for text in shown if text not in now] == [], name
        assert [text for text in [*shown, "Interruption", "Answer", "Thanks"] if text not in then] == [], name
        assert "Remark" in now or "Nemo-" in name, name  # it has no place for text before a call


def test_each_prompt_of_a_tool_loop_starts_with_the_history_of_the_last(build, templates):
    rounds = [[calling(1, 2), *results(1, 2)], [calling(3), *results(3)], [calling(4), *results(4)]]
    steps = [sum(rounds[:count], [say("user", "Hello")]) for count in (1, 2, 3)]
    for name, source in templates.items():
        for before, after in pairwise(prompts(build, [request(source, turns, tools()) for turns in steps])):
            assert after.startswith(before[: before.rindex("Sky") + 4]), name
