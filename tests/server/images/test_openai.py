"""Images in chats and responses."""

from dataclasses import replace

import openai
import pytest
from server.images.askers import chat_part, response_part, user
from server.pictures import noise, plain

GREEN, PURPLE = plain("green"), plain("purple")


def test_low_detail_is_one_tile(asker, sighted):
    def ask(detail):
        part = chat_part(noise(30))
        part["image_url"]["detail"] = detail
        return asker.to_chat([user([part])])

    before = sighted.metric("turing_encoded_tiles_total")
    low = ask("low")
    assert sighted.metric("turing_encoded_tiles_total") == before + 1
    assert asker.to_responses([user([response_part(noise(30)) | {"detail": "low"}])]) == low
    assert ask("auto") == ask("high") == ask("original") == asker.ask("chat", [noise(30)])
    assert ask("high").prompt_tokens > low.prompt_tokens + 2 * 16
    with pytest.raises(openai.BadRequestError, match="must be auto, low, high or original"):
        ask("medium")


def test_every_choice_of_a_stream_sees_the_image(asker, sighted):
    request = {
        "model": "seer",
        "messages": [user([chat_part(noise(31))])],
        "temperature": 0,
        "max_tokens": 16,
    }
    before = sighted.metric("turing_encoded_tiles_total")
    with asker.openai.chat.completions.stream(**request, n=3) as stream:
        chunks = [event.chunk for event in stream if event.type == "chunk"]
    assert sighted.metric("turing_encoded_tiles_total") == before + 3
    texts = [""] * 3
    for choice in (choice for chunk in chunks for choice in chunk.choices):
        texts[choice.index] += choice.delta.content or ""
    assert texts == [asker.to_chat(request["messages"]).text] * 3


def test_tokens_are_counted_without_encoding(asker, sighted):
    messages = [user([chat_part(noise(32)), chat_part("What?")])]
    before = sighted.metric("turing_encoded_tiles_total")
    tokens = sighted.post("/tokenize", model="seer", messages=messages).json()["tokens"]
    rendered = sighted.post("/v1/chat/completions/render", model="seer", messages=messages).json()
    assert sighted.metric("turing_encoded_tiles_total") == before
    assert rendered["token_ids"] == tokens and len(tokens) == asker.to_chat(messages).prompt_tokens


def test_a_stored_conversation_keeps_its_images(asker):
    items, previous = [], None
    for question in [[GREEN, "What?"], ["And now?"], [PURPLE, "And this?"], ["Which?"]]:
        turn = user([response_part(part) for part in question])
        reply = asker.respond([turn], previous_response_id=previous)
        whole = asker.to_responses([*items, turn])
        assert (reply.output_text, reply.usage.input_tokens) == (whole.text, whole.prompt_tokens)
        items += [turn, {"role": "assistant", "content": reply.output_text}]
        previous = reply.id
    with pytest.raises(openai.BadRequestError, match="previous_response_id holds an image"):
        replace(asker, model="lantern").respond("Again?", previous_response_id=previous)


def test_the_store_counts_a_photograph_once_and_keeps_to_its_limit(asker):
    photograph = [user([response_part(noise(33, (3000, 2200)))])]
    assert 24e6 < len(photograph[0]["content"][0]["image_url"]) < 32 << 20  # so two exceed the store
    first = asker.respond(photograph)
    second = asker.respond("More?", previous_response_id=first.id)
    assert second.store and asker.openai.responses.retrieve(first.id).store
    assert not asker.respond(photograph, previous_response_id=second.id).store
    assert asker.respond(photograph).store
    for forgotten in [first, second]:
        pytest.raises(openai.NotFoundError, asker.openai.responses.retrieve, forgotten.id)
