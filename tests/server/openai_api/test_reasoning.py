"""Thoughts, and their budgets."""

import pytest
from server.openai_api.actors import BROODING, DIM, THOUGHT
from server.openai_api.replies import CHATS, Reply, ask, body_for
from server.openai_api.wire import answer


@pytest.mark.parametrize(
    "model, fields, budget",
    [
        ("brooder", {"thinking_token_budget": 20}, 20),
        ("brooder", {"effort": "low"}, 1024),
        ("brooder/low", {}, 1024),
        ("brooder/high", {"effort": "minimal"}, 1024),
        ("brooder/high", {"effort": "low", "thinking_token_budget": 20}, 20),
        ("brooder/high", {"effort": "none"}, 0),
        ("brooder/high", {"chat_template_kwargs": {"enable_thinking": False}}, 0),
    ],
)
def test_a_thought_is_closed_at_its_budget_and_an_answer_follows(stage, api, model, fields, budget):
    reply = ask(stage, api, model, **fields)
    assert budget - 1 <= reply.thought.count("hm") <= budget  # its opening mark may count
    assert (reply.text[:5], reply.finish) == ("hm hm", "stop")


@pytest.mark.parametrize("model, fields", [("brooder", {}), ("brooder/low", {"effort": "medium"})])
def test_a_thought_within_its_budget_is_left_alone(stage, api, model, fields):
    assert ask(stage, api, model, **fields) == Reply(" ".join(["hm"] * BROODING))


def test_a_reply_that_is_cut_in_its_thought_has_no_answer(stage, api):
    assert ask(stage, api, "brooder", max_tokens=3) == Reply("hm hm", finish="length")


def test_a_model_that_does_not_think_ignores_an_effort(server, api):
    assert ask(server, api, "lantern/high", effort="max") == Reply(text="red lantern glows")


def test_a_reply_names_its_effort_and_counts_its_thought(stage, api):
    reply = answer(stage.post(api, **body_for(api, model="Talker/HIGH", functions=[DIM])))
    details = reply["usage"]["completion_tokens_details" if api == CHATS else "output_tokens_details"]
    assert (reply["model"], details["reasoning_tokens"]) == ("talker/high", THOUGHT.index("</think>"))


@pytest.mark.parametrize("model, tokens", [("talker", ["On", " it", "."]), ("dimmer", [])])
def test_only_the_text_has_scores(stage, api, model, tokens):
    body = body_for(api, model=model, functions=[DIM], top_logprobs=1)
    if api == CHATS:
        scores = answer(stage.post(api, **body, logprobs=True))["choices"][0]["logprobs"]["content"]
    else:
        items = answer(stage.post(api, **body))["output"]
        scores = [
            one for item in items if item["type"] == "message" for one in item["content"][0]["logprobs"]
        ]
    assert [score["token"] for score in scores] == tokens
