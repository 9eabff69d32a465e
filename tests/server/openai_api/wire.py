"""What the tests of these routes say and read."""

import json

import httpx
import openai
from server.serving import PATIENCE


def user(content):
    return {"role": "user", "content": content}


def sdk_for(server, key="none"):
    http = openai.DefaultHttpxClient(trust_env=False)
    return openai.OpenAI(
        base_url=f"{server.url}/v1", api_key=key, max_retries=0, timeout=PATIENCE, http_client=http
    )


def answer(response: httpx.Response):
    assert response.status_code == 200, response.text
    return response.json()


def refusal(response: httpx.Response, status=400):
    assert response.status_code == status, response.text
    error = response.json()["error"]
    assert error.keys() == {"message", "type", "param", "code"}
    return error


def frames(body: bytes):
    """The name and the data of each server-sent event. Bytes that are not UTF-8 fail."""
    *blocks, rest = body.decode().split("\n\n")
    assert rest == ""
    events = [dict(line.split(": ", 1) for line in block.split("\n")) for block in blocks if block[0] != ":"]
    return [(event.get("event"), event["data"]) for event in events]


def chunks(response: httpx.Response):
    assert response.headers["content-type"].startswith("text/event-stream"), response.text
    *events, last = frames(response.content)
    assert last == (None, "[DONE]")
    return [json.loads(data) for _, data in events]
