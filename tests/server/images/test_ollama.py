"""`images`, and the ways in which Ollama's API rebuilds a prompt."""

import ollama
import pytest
from server.images.askers import ollama_message, user
from server.pictures import base64_of, noise, plain

GREEN, PURPLE = plain("green"), plain("purple")


def rendered(server, text):
    """The whole prompt for a message."""
    tokens = server.post("/tokenize", model="seer", messages=[user(text)]).json()["tokens"]
    return server.post("/detokenize", model="seer", tokens=tokens).json()["prompt"]


def test_images_without_a_place_come_first(asker):
    message = user("Is it [img]?") | {"images": [GREEN, PURPLE]}
    assert asker.to_ollama_chat([message]) == asker.ask("chat", [PURPLE, "Is it ", GREEN, "?"])
    assert asker.generate("What?", images=[GREEN]).response == asker.ask("chat", [GREEN, "What?"]).text
    assert asker.generate("", images=[GREEN]).response == asker.ask("chat", [GREEN]).text
    assert asker.to_ollama_chat([user("[img]")]) == asker.ask("chat", ["[img]"])


def test_a_raw_prompt_places_its_images(asker, sighted):
    expected = asker.ask("chat", ["Is ", GREEN, " or ", PURPLE, "?"]).text
    marked = rendered(sighted, "Is <image> or <image>?")
    assert asker.generate(marked, raw=True, images=[GREEN, PURPLE]).response == expected
    numbered = rendered(sighted, "Is [img-1] or [img-0]?")
    assert asker.generate(numbered, raw=True, images=[PURPLE, GREEN]).response == expected
    for prompt in ["none", "[img-0]", "[img-0][img-0]", "[img-0][img-2]", "[img-0][img-1"]:
        with pytest.raises(ollama.ResponseError) as caught:
            asker.generate(prompt, raw=True, images=[GREEN, PURPLE])
        assert caught.value.status_code == 400


def test_a_context_may_come_before_images_but_cannot_carry_them(asker, sighted):
    earlier = sighted.post("/tokenize", model="seer", prompt="Earlier words. ").json()["tokens"]
    reply = asker.generate("Is [img]?", images=[GREEN], context=earlier)
    whole = "Earlier words. " + rendered(sighted, "Is <image>?").removeprefix("<s>")
    assert reply.response == asker.generate(whole, raw=True, images=[GREEN]).response
    with pytest.raises(ollama.ResponseError, match="context is of a prompt with images"):
        asker.generate("And?", context=reply.context)
    with pytest.raises(ollama.ResponseError, match="images cannot be used with a suffix"):
        asker.generate("a", suffix="b", images=[GREEN])


@pytest.mark.parametrize("limit", [400, 1024], ids=["num_ctx", "the model's context"])
def test_old_turns_are_dropped_with_their_images(asker, sighted, limit):
    messages = []
    for seed in range(40, 60):
        messages += [{"role": "assistant", "content": "Yes."}, ollama_message([noise(seed), "This?"])]
    messages = messages[1:]
    sent = [message | {"images": list(map(base64_of, message.get("images", [])))} for message in messages]
    body = {"model": "seer", "messages": sent, "stream": False, "options": asker.options(num_ctx=limit)}
    reply = sighted.post("/api/chat", **body).json()
    kept = asker.to_ollama_chat(messages[reply["dropped_messages"] :])
    assert (reply["message"]["content"], reply["prompt_eval_count"]) == (kept.text, kept.prompt_tokens)
    one_more = asker.to_ollama_chat(messages[reply["dropped_messages"] - 2 :])
    assert kept.prompt_tokens <= limit * 3 // 4 < one_more.prompt_tokens
    assert sighted.post("/api/chat", **body, truncate=False).status_code == 400
