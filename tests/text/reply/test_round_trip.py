"""Calls as published templates write them parse back to the same calls, however the reply is split."""

import json
import os
import re
import subprocess

import pytest
from text.chat.conversations import call, say, tools
from text.chat.oracle import ours, request, theirs

WEATHER = {"zone": ' 007 "Zürich" <&>\\\n\tfalse 🙂\n', "area": -1e-7}
PACK = {"box": {"lid": None, "in": {"a b": []}}, "tags": ["a'b,}", 3, 1.5], "fragile": True, "note": ""}
TURNS = [[("weather", WEATHER)], [("pack", {})], [("weather", WEATHER), ("pack", PACK)]]

CONTROL_TOKEN = re.compile(
    r"<\|?[\w\"]+\|>|<\|\w+>|<｜[\w▁]+｜>|｜DSML｜|\[/?[A-Z_]{4,}\]|</?(?:think|tool_call|arg_key|arg_value)>"
)
TURN_END = re.compile(
    r"<\|(?:eos|im_end|end|eot_id|call|end_of_text|END_OF_TURN_TOKEN|tools_suffix)\|>(?!<\|start\|>)"
    r"|<｜end▁of▁sentence｜>|<\|tool_response>|<turn\|>|<end_of_turn>|\Z"
)

SYNTAXES = {
    "Apertus-8B-Instruct": "apertus",
    "CohereForAI-c4ai-command-r7b-12-2024-tool_use": "cohere",
    "GLM-4.6": "glm",
    "GLM-5.2": "glm",
    "NVIDIA-Nemotron-3-Nano-30B-A3B-BF16": "qwen-coder",
    "NousResearch-Hermes-3-Llama-3.1-8B-tool_use": "hermes",
    "Qwen-QwQ-32B": "hermes",
    "Qwen-Qwen2.5-7B-Instruct": "hermes",
    "Qwen-Qwen3-0.6B": "hermes",
    "Qwen3-Coder": "qwen-coder",
    "Qwen3.5-4B": "qwen-coder",
    "deepseek-ai-DeepSeek-R1-Distill-Qwen-32B": "deepseek-r1",
    "deepseek-ai-DeepSeek-V3.1": "deepseek-v3.1",
    "deepseek-ai-DeepSeek-V4": "deepseek-v4",
    "google-gemma-4-31B-it": "gemma-4",
    "google-gemma-4-31B-it-interleaved": "gemma-4",
    "meta-llama-Llama-3.1-8B-Instruct": "llama-3",
    "meta-llama-Llama-3.2-3B-Instruct": "llama-3",
    "mistralai-Ministral-3-14B-Reasoning-2512": "mistral",
    "mistralai-Mistral-Nemo-Instruct-2407": "mistral-list",
    "openai-gpt-oss-120b": "harmony",
    "unsloth-mistral-Devstral-Small-2507": "mistral",
}
# Under transformers these write no calls, so the history that we write for them is read back instead.
SYNTAXES_WITHOUT_HISTORY = {
    "HuggingFaceTB-SmolLM3-3B": "hermes",
    "Kimi-K2-Instruct": "kimi",
    "LFM2-8B-A1B": "hermes",
    "google-gemma-2-2b-it": "hermes",
    "ibm-granite-granite-3.3-2B-Instruct": "granite",
    "microsoft-Phi-3.5-mini-instruct": "hermes",
}


def exchange(render, source, calls):
    """The prompt, and the reply that makes `calls`, up to its end token."""
    made = [call(number, name, arguments) for number, (name, arguments) in enumerate(calls)]
    messages = [say("user", "Hello"), say("assistant", "", tool_calls=made, reasoning_content="Hm.")]
    prompt = render(request(source, messages[:1], tools(), enable_thinking=True))["text"]
    whole = render(request(source, messages, tools(), False, enable_thinking=True))["text"]
    start = len(os.path.commonprefix([prompt, whole]))
    if start < len(prompt):  # the history leaves out a thought that the prompt opens
        start = whole.rindex("<", 0, start + 1)
    return whole[:start], whole[start : TURN_END.search(whole, start).start()]


@pytest.mark.parametrize("name", [*SYNTAXES, *SYNTAXES_WITHOUT_HISTORY])
def test_calls_parse_back(build, published_templates, name):
    source, syntax = published_templates[name], (SYNTAXES | SYNTAXES_WITHOUT_HISTORY)[name]
    render = theirs if name in SYNTAXES else lambda one: ours(build, [one])[0]
    for calls in TURNS[:2] if syntax in ("llama-3", "harmony") else TURNS:
        prompt, reply = exchange(render, source, calls)
        for control_tokens in ([], sorted(set(CONTROL_TOKEN.findall(reply)))):
            asked = {
                "template": source,
                "control_tokens": control_tokens,
                "tools": ["pack", "weather"],
                "json_keys": ["area", "box", "tags", "fragile"],
                "prompt": prompt,
                "reply": reply,
            }
            output = subprocess.run(
                [build / "reply_probe"], input=json.dumps(asked).encode(), stdout=subprocess.PIPE, check=True
            )
            parsed = json.loads(output.stdout)
            assert parsed["syntax"] == syntax
            assert [(one["name"], json.loads(one["arguments"])) for one in parsed["calls"]] == calls, reply
            assert (parsed["thought"], parsed["text"]) == ("Hm." if "Hm." in reply else "", ""), reply
            assert parsed["splits_agree"], reply


NEXT = "<|end|><|start|>assistant"
THOUGHT = "<|channel|>analysis<|message|>Hm." + NEXT
CALL = "<|channel|>commentary to=functions.pack <|constrain|>json<|message|>{}"


@pytest.mark.parametrize(
    ("reply", "thought", "text", "calls"),
    [
        ("<|channel|>final<|message|>So.", "", "So.", 0),
        (THOUGHT + "<|channel|>final<|message|>So.", "Hm.", "So.", 0),
        (THOUGHT + CALL, "Hm.", "", 1),
        (THOUGHT + "<|channel|>commentary<|message|>Wait." + NEXT + CALL, "Hm.", "Wait.", 1),
        (
            THOUGHT + "<|channel|>commentary<|message|>Wait. " + NEXT + "<|channel|>final<|message|>So.",
            "Hm.",
            "Wait. So.",
            0,
        ),
        (THOUGHT + THOUGHT + "<|channel|>final<|message|>So.", "Hm.Hm.", "So.", 0),
    ],
)
def test_replies_of_several_harmony_messages(build, published_templates, reply, thought, text, calls):
    source = published_templates["openai-gpt-oss-120b"]
    asked = {
        "template": source,
        "control_tokens": sorted(set(CONTROL_TOKEN.findall(THOUGHT + CALL))),
        "tools": ["pack", "weather"],
        "json_keys": [],
        "prompt": theirs(request(source, [say("user", "Hello")], tools()))["text"],
        "reply": reply,
    }
    output = subprocess.run(
        [build / "reply_probe"], input=json.dumps(asked), capture_output=True, text=True, check=True
    )
    parsed = json.loads(output.stdout)
    assert (parsed["thought"], parsed["text"], len(parsed["calls"])) == (thought, text, calls)
    assert parsed["splits_agree"]
