"""Drives speculation_probe, and holds a model's replies with drafts against those without."""

import json
import subprocess

SCHEMA = {
    "type": "array",
    "items": {"type": "object", "properties": {"name": {"enum": ["ab", "ba"]}}, "required": ["name"]}
    | {"additionalProperties": False},
    "minItems": 3,
}


def serve(build, model, batches, **options):
    """An answer for each batch of requests."""
    command = [build / "speculation_probe", model, json.dumps(options, default=str)]
    lines = "".join(json.dumps(batch) + "\n" for batch in batches)
    done = subprocess.run(command, input=lines, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def batches_of_every_kind(tokens=40, **settings):
    """Greedy and sampled, alone and together, free and bound. Few tokens are likely, so guesses often hit."""
    common = {"max_tokens": tokens, "logprobs": True, "favoured": [5, 6, 7], **settings}
    greedy = common | {"prompt": [5, 6, 7, 6, 5, 7, 7, 5, 6, 6] * 2 + [5, 5, 7]}
    sampled = common | {"prompt": [7, 6, 5, 9], "temperature": 1, "seed": 1, "frequency_penalty": 0.1}
    bound = common | {"prompt": [6, 9], "temperature": 1, "seed": 2, "schema": SCHEMA, "favoured": []}
    return [[greedy], [sampled], [bound], [greedy, sampled | {"seed": 3}, bound | {"temperature": 0}]]


def accepted_with_the_same_replies(build, model, batches, **options):
    """Asserts that tokens and log-probabilities are the same, and returns what each drafter got accepted."""
    plain = serve(build, model, batches, **options | {"is_on": False})
    drafted = serve(build, model, batches, **{"row_cost": 0.01} | options)
    for expected, answer in zip(plain, drafted, strict=True):
        assert not any(reply["drafted"] for reply in expected["replies"])
        for part in ("tokens", "logprobs"):
            assert [reply[part] for reply in answer["replies"]] == [
                reply[part] for reply in expected["replies"]
            ]
    return drafted[-1]["accepted_so_far"]
