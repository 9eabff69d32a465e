"""Holds a real model's bound replies against `jsonschema`, and times them beside free ones.

docs/structured-output.md describes each measure. SCHEMAS has a JSON object with a "schema" on each line.
"""

import argparse
import json
import os
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request

from jsonschema.validators import validator_for
from serving import STREAMS, Client, served
from speed import BENCH

MESSAGES = [{"role": "user", "content": "Make up a short, realistic example."}]


def post(client: Client, path: str, **body: Any) -> Any:
    data = json.dumps({"model": client.model, **body}).encode()
    with client.opener.open(Request(client.url + path, data, {"Content-Type": "application/json"})) as reply:
        return json.load(reply)


def as_format(schema: Any) -> dict[str, Any]:
    return {"response_format": {"type": "json_schema", "json_schema": {"name": "example", "schema": schema}}}


def as_call(schema: Any) -> dict[str, Any]:
    tool = {"type": "function", "function": {"name": "record", "parameters": schema, "strict": True}}
    return {"tools": [tool], "tool_choice": {"type": "function", "function": {"name": "record"}}}


def outcome(client: Client, schema: Any, demand: dict[str, Any], tokens: int) -> str:
    try:
        reply = post(client, "/v1/chat/completions", messages=MESSAGES, max_tokens=tokens, seed=1, **demand)
    except HTTPError as error:
        if error.code != 400:
            raise
        return "too long" if b"context_length_exceeded" in error.read() else "refused"
    [choice] = reply["choices"]
    calls = choice["message"].get("tool_calls")
    value = json.loads(calls[0]["function"]["arguments"] if calls else choice["message"]["content"])
    if choice["finish_reason"] == "length":
        return "length"
    return "valid" if validator_for(schema)(schema).is_valid(value) else "INVALID"


def measure_validity(client: Client, schemas: list[Any], arguments: argparse.Namespace) -> None:
    """Schemas that are refused, or do not fit in the context, give their places to later ones."""
    for name, demand in {"formats": as_format, "calls": as_call}.items():
        waiting = [schema for schema in schemas if demand is as_format or schema.get("type") == "object"]
        counts: Counter[str] = Counter()
        while waiting and (
            missing := arguments.count - counts["valid"] - counts["length"] - counts["INVALID"]
        ):
            batch, waiting = waiting[:missing], waiting[missing:]
            with ThreadPoolExecutor(STREAMS) as pool:
                jobs = [pool.submit(outcome, client, one, demand(one), arguments.tokens) for one in batch]
            counts.update(job.result() for job in jobs)
        print(name, dict(counts), flush=True)


def timed_reply(client: Client, **body: Any) -> tuple[float, int]:
    start = time.perf_counter()
    reply = post(client, "/v1/completions", seed=1, **body)
    return time.perf_counter() - start, reply["usage"]["completion_tokens"]


def measure_speed(client: Client, schemas: list[Any], arguments: argparse.Namespace) -> None:
    """Both replies follow one cached prompt and have as many tokens. The bound one compiles its schema."""
    bound = free = 0.0
    total = 0
    for schema in [schema for schema in schemas if len(json.dumps(schema)) < 2000][: arguments.count]:
        text = f"An example of {json.dumps(schema)}:\n"
        timed_reply(client, prompt=text, max_tokens=1)
        try:
            seconds, tokens = timed_reply(
                client, prompt=text, max_tokens=arguments.tokens, **as_format(schema)
            )
        except HTTPError as error:
            if error.code != 400:
                raise
            continue
        bound += seconds
        free += timed_reply(client, prompt=text, max_tokens=tokens, ignore_eos=True)[0]
        total += tokens
    print(f"{total} tokens: bound {total / bound:.1f}/s, free {total / free:.1f}/s, ratio {free / bound:.3f}")


def main() -> None:
    measures = {"validity": measure_validity, "speed": measure_speed}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("model", type=Path)
    parser.add_argument("schemas", type=Path)
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--tokens", type=int, default=512)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--turing", type=Path, default=BENCH.parent / "build" / "turing")
    arguments = parser.parse_args()
    schemas = [json.loads(line)["schema"] for line in arguments.schemas.read_text().splitlines()]
    with served(arguments, arguments.model) as client:
        measures[arguments.measure](client, schemas, arguments)


if __name__ == "__main__":
    main()
