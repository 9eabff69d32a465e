"""Renders one request with the probe and with transformers."""

import functools
import json
import subprocess

SPECIAL_TOKENS = {"bos_token": "<|bos|>", "eos_token": "<|eos|>"}


def request(template, messages, tools=None, add_generation_prompt=True, **variables):
    return {
        "template": template,
        "special_tokens": SPECIAL_TOKENS,
        "messages": messages,
        "tools": tools,
        "variables": variables,
        "add_generation_prompt": add_generation_prompt,
    }


def ours(build, requests):
    """For each request, {"text", "quoted"} or {"error"}."""
    lines = "".join(json.dumps(one) + "\n" for one in requests).encode()
    output = subprocess.run([build / "chat_probe"], input=lines, stdout=subprocess.PIPE, check=True).stdout
    return [json.loads(line) for line in output.splitlines()]


@functools.cache
def tokenizer():
    from tokenizers import Tokenizer, models
    from transformers import PreTrainedTokenizerFast

    return PreTrainedTokenizerFast(tokenizer_object=Tokenizer(models.BPE()), **SPECIAL_TOKENS)


def theirs(one):
    """{"text"} or {"error"}."""
    apply_chat_template = tokenizer().apply_chat_template
    try:
        text = apply_chat_template(
            one["messages"],
            tools=one["tools"],
            chat_template=one["template"],
            add_generation_prompt=one["add_generation_prompt"],
            tokenize=False,
            **one["variables"],
        )
    except Exception as error:  # a template can raise nearly any of Python's
        return {"error": repr(error)}
    return {"text": text}


def disagreements(build, requests):
    """The named requests on which the two differ in text, or on whether there is one."""
    found = {}
    for (name, one), answer in zip(requests.items(), ours(build, requests.values()), strict=True):
        expected = theirs(one)
        if answer.get("text") != expected.get("text"):
            answer = ours(build, [one])[0]  # again, in case the template prints a date that just changed
        if answer.get("text") != expected.get("text"):
            found[name] = {"ours": answer.get("text", answer), "transformers": expected.get("text", expected)}
    return found
