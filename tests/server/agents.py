"""Models that think and call tools, and requests like an agent's, for Anthropic's and Ollama's tests."""

from typing import Literal

import pydantic
import pytest
from server.scripted import (
    HERMES,
    THINKS,
    blind_template,
    hermes_call,
    write_scripted_chat,
    write_scripted_model,
)
from server.serving import Server

THOUGHT = ["<think>", "Too", " bright.", "</think>"]
HALL = hermes_call("dim", '{"room":', ' "ha', 'll"', "}")
LOFT = hermes_call("dim", '{"room":', ' "lo', "ft", b"\xc3", b'\xa9"', "}")
NOTE = [
    '{"',
    "title",
    '": ',
    '"a',
    "\\",
    "n",
    b"\xc3",
    b"\xa9",
    '", "tags": [',
    "1",
    "2",
    ",",
    " 3",
    "]",
    "}",
]
SCRIPTS = {
    "dimmer": [*THOUGHT, "On", " it.", "\n", *HALL, "\n", *LOFT],
    "caller": [*HALL, "\n", *LOFT],
    "noter": [*THOUGHT, *NOTE],
    "musing": ["<think>", "halt", "?", " No need for a ", "<tool_call>", " tag.", "</think>", "Go on."],
    "ponderer": ["<think>", *[" la"] * 4200],
}
ROOM = {"type": "object", "properties": {"room": {"type": "string"}}, "required": ["room"]}
CYCLE = {"$ref": "#/$defs/p", "$defs": {"p": {"$ref": "#/$defs/q"}, "q": {"$ref": "#/$defs/p"}}}


class Note(pydantic.BaseModel):
    title: str
    tags: list[int]


class City(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid")

    name: Literal["Paris", "Rome", "Oslo"]
    is_capital: bool


def loose_schemas():
    """Forty, with what no grammar can enforce and what no validator would accept."""
    oddities = [
        {"type": "string", "format": "uri", "description": "A long description. " * 3},
        {"type": "string", "pattern": r"^(?!\.)(\w+)\1$"},
        {"type": "array", "items": {"type": "object"}, "uniqueItems": True},
        {"type": "integer, string"},
        {"type": "object", "propertyNames": {"type": "string"}, "additionalProperties": {}},
        {"$ref": "#/$defs/missing"},
        {"type": "number", "exclusiveMinimum": 0, "maximum": 9007199254740991},
        {"not": {"required": ["a"]}, "if": {"minProperties": 1}, "then": {"required": ["b"]}},
    ]
    draft = {"$schema": "http://json-schema.org/draft-07/schema#", "type": "object"}
    return {f"mcp__box__tool_{n}": draft | {"properties": {"x": oddities[n % 8]}} for n in range(40)}


@pytest.fixture(scope="session")
def agent_server(build, tmp_path_factory):
    """Serves SCRIPTS, and "butler", who dims the hall, then the loft, and then says so."""
    root = tmp_path_factory.mktemp("agents")
    template = blind_template(HERMES + THINKS)
    folders = [
        write_scripted_model(root / name, script, template, context=len(script) + 128)
        for name, script in SCRIPTS.items()
    ]
    turns = [*THOUGHT, *HALL], LOFT, ["Both", " are dim."]
    folders.append(write_scripted_chat(root / "butler", *turns, marks=HERMES + THINKS))
    with Server(build, *folders) as running:
        yield running
