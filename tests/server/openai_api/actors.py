"""Scripted models that think, call tools and write JSON."""

import json

from server.openai_api.replies import function
from server.scripted import (
    HERMES,
    QWEN_CODER,
    THINKS,
    blind_template,
    hermes_call,
    write_scripted_chat,
    write_scripted_model,
)

DIM = function("dim", {"room": {"type": "string"}})
RECORD_TEXT = (
    r"""{"name": "ř🦫 \u0159\ud83e\uddab\"\n", "tags": [true, null, -12.5e-8, {}], "a": {"b": [[]]}}"""
)
RECORD = json.loads(RECORD_TEXT)
BROODING = 1100  # tokens: more than a low effort allows, and less than a medium one


def dim(room):
    return hermes_call("dim", '{"room":', f' "{room}"', "}")


def bytewise(*pieces):
    return [bytes([byte]) for byte in "".join(pieces).encode()]


def tagged_call(name, **arguments):
    values = [
        part
        for key, value in arguments.items()
        for part in (f"<parameter={key}>\n", value, "\n</parameter>\n")
    ]
    return ["<tool_call>", f"\n<function={name}>\n", *values, "</function>\n", "</tool_call>"]


THOUGHT = ["<think>", "\n", "Both", ".", "\n", "</think>", "\n\n"]
SCRIPTS = {
    "dimmer": (HERMES, [*dim("hall"), "\n", *dim("loft")]),
    "talker": (HERMES + THINKS, [*THOUGHT, "On", " it", ".", "\n", *dim("hall"), "\n", *dim("loft")]),
    "muser": (HERMES + THINKS, ["<think>", "No need for a ", "<tool_call>", " tag.", "</think>", "Nine."]),
    "brooder": (THINKS, ["<think>", *[" hm"] * BROODING]),
    "tagger": (QWEN_CODER, tagged_call("note", zip="00710", word="false", code="\t\tpass\n", count="8")),
    "mistral": ("[TOOL_CALLS] [ARGS]", ["[TOOL_CALLS]", "dim", "[ARGS]", '{"room": "hall"}']),
    "recorder": (THINKS, [*THOUGHT, *bytewise(RECORD_TEXT)]),
    "filer": (
        HERMES,
        ["<tool_call>", *bytewise(*hermes_call("file", RECORD_TEXT)[1:-1]), "</tool_call>", *dim("loft")],
    ),
}
CHATS = {
    "looper": [[*THOUGHT, *dim("hall")], dim("loft"), ["Both", " are", " dim", "."]],
    "patcher": [
        [*hermes_call("patch", r'{"input": "+a\n-b"}'), "\n", *hermes_call("lamps__dim", '{"room": "hall"}')],
        ["Done."],
    ],
}


def write_actors(root):
    controls = ["[TOOL_CALLS]", "[ARGS]"]
    for name, (marks, script) in SCRIPTS.items():
        yield write_scripted_model(
            root / name, script, blind_template(marks), len(script) + 64, controls=controls
        )
    for name, replies in CHATS.items():
        yield write_scripted_chat(root / name, *replies, marks=HERMES + THINKS)
