"""Conversations that between them reach what chat templates branch on."""

import itertools


def say(role, content, **fields):
    return {"role": role, "content": content, **fields}


def call(number, name, arguments):
    return {"id": f"call0000{number}", "type": "function", "function": {"name": name, "arguments": arguments}}


def result(number, name, content):
    return say("tool", content, tool_call_id=f"call0000{number}", name=name)


def parts(*texts):
    return [{"type": "text", "text": text} for text in texts]


def tools(t=str):
    """`t` rewrites every text that the caller is free to choose."""
    lid = {"anyOf": [{"const": t("teal")}, {"type": "null"}]}
    weather = {
        t("zone"): {"type": "string", "description": t("größe < 5 & a/b"), "enum": [t("north"), t("it's")]},
        t("area"): {"type": "number", "description": t("km²"), "default": 2.5, "maximum": 2**64 - 1},
    }
    packing = {
        t("box"): {"type": "object", "description": t("A box"), "properties": {t("lid"): lid}},
        t("tags"): {"type": "array", "description": t('Some "tags"\n'), "items": {"type": "string"}},
        t("fragile"): {"type": "boolean", "description": t("Careful?"), "nullable": True},
    }
    return [
        {
            "type": "function",
            "function": {
                "name": t(name),
                "description": t(f"Does {name}."),
                "parameters": {
                    "type": "object",
                    "properties": properties,
                    "required": [next(iter(properties))],
                },
            },
        }
        for name, properties in {"weather": weather, "pack": packing}.items()
    ]


def conversations(t=str):
    system, ask, again = say("system", t("Be brief.")), say("user", t("Hello")), say("user", t("And now?"))
    answer = say("assistant", t("Hi there."))
    weather = call(1, t("weather"), {t("zone"): t("Zürich <&>"), t("area"): 1e-7})
    pack = call(2, t("pack"), {t("box"): {t("lid"): None}, t("tags"): [t("a'b"), 3, 1.0], t("fragile"): True})
    sunny, packed = result(1, t("weather"), t('{"sky": "☀"}')), result(2, t("pack"), t("done"))
    calling = say("assistant", "", tool_calls=[weather])
    return {
        "one turn": [ask],
        "system": [system, ask],
        "many turns": [system, ask, answer, again, answer, ask],
        "ends in a reply": [ask, answer],
        "starts with a reply": [answer, ask],
        "two from the user": [ask, again],
        "empty texts": [say("system", ""), say("user", ""), say("assistant", ""), ask],
        "spaces and scripts": [
            say("user", t("\u3000 Straße 你好 🙂 İ\r\n\tمرحبا \\n {{ x }}\x00\u00a0\n")),
            say("assistant", t("\n\n ΟΔΟΣ \u2028")),
            again,
        ],
        "call": [ask, calling],
        "call and result": [system, ask, calling, sunny],
        "call without content": [ask, say("assistant", None, tool_calls=[weather]), sunny, answer, again],
        "two calls": [
            ask,
            say("assistant", t("Wait."), tool_calls=[weather, pack]),
            sunny,
            packed,
            answer,
            again,
        ],
        "calls in turn": [ask, calling, sunny, say("assistant", "", tool_calls=[pack]), packed],
        "arguments as text": [
            ask,
            say("assistant", "", tool_calls=[call(1, t("weather"), t('{"a": 1}'))]),
            sunny,
        ],
        "no calls": [
            ask,
            say("assistant", t("No."), tool_calls=[]),
            again,
            say("assistant", "x", tool_calls=None),
        ],
        "reasoning field": [ask, say("assistant", t("So."), reasoning_content=t("\nHm.\n")), again],
        "reasoning last": [ask, say("assistant", t("So."), thinking=t("Hm."))],
        "reasoning and call": [ask, say("assistant", "", reasoning=t("Hm."), tool_calls=[weather]), sunny],
        "reasoning inline": [ask, say("assistant", "<think>\nHm.\n</think>\n\nSo."), again],
        "reasoning inline last": [say("system", "/no_think"), ask, say("assistant", "<think>Hm.</think>So.")],
        "parts": [say("user", parts(t("One "), t(" two"))), say("assistant", parts(t("Three"))), again],
        "system parts": [say("system", parts(t("Be brief."))), ask],
        "image": [say("user", [{"type": "image"}, *parts(t("What is this?"))])],
        "unknown role": [ask, say(t("narrator"), t("Meanwhile.")), again],
    }


def cases(t=str):
    """By name, the arguments of `oracle.request` that follow the template."""
    settings = {
        "plain": {},
        "no prompt": {"add_generation_prompt": False},
        "thinking": {"enable_thinking": True, "thinking": True, "reasoning_effort": "high"},
        "no thinking": {"enable_thinking": False},
        "documents": {"documents": [{"doc_id": 1, "title": t("Atlas"), "text": t("Maps.")}]},
    }
    offers = {"no tools": None, "tools": tools(t)}
    return {
        f"{name}, {offer}, {setting}": {"messages": messages, "tools": offers[offer], **settings[setting]}
        for (name, messages), offer, setting in itertools.product(conversations(t).items(), offers, settings)
    }
