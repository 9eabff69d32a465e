"""LiteLLM, as a gateway in front of the server would call it."""

import pytest
from server.openai_api.wire import user
from server.serving import CHAT, EMBEDDER, RANKER

REPLY = "red lantern glows"


@pytest.fixture
def address(server):
    return {"api_base": f"{server.url}/v1", "api_key": "none"}


@pytest.mark.parametrize("provider", ["openai", "hosted_vllm"])
def test_chat(litellm, address, provider):
    asked = {"model": f"{provider}/lantern", "messages": [user("Hello")], **address}
    reply = litellm.completion(**asked)
    assert (reply.choices[0].message.content, reply.usage.total_tokens) == (REPLY, 6)
    streamed = list(litellm.completion(**asked, stream=True, stream_options={"include_usage": True}))
    joined = litellm.stream_chunk_builder(streamed)
    assert (joined.choices[0].message.content, joined.usage.total_tokens) == (REPLY, 6)
    replayed = asked | {"messages": [user("Hello"), reply.choices[0].message.model_dump(), user("Again")]}
    assert litellm.completion(**replayed).choices[0].message.content == REPLY


def test_an_overflow_is_recognised(litellm, address):
    with pytest.raises(litellm.ContextWindowExceededError):
        litellm.completion(model=f"openai/{CHAT}", messages=[user("1" * 9000)], **address)


def test_completions(litellm, address):
    asked = {"model": "text-completion-openai/lantern", "prompt": "?", **address}
    assert litellm.text_completion(**asked).choices[0].text == REPLY
    assert (
        "".join(chunk.choices[0].text or "" for chunk in litellm.text_completion(**asked, stream=True))
        == REPLY
    )


def test_responses(litellm, address):
    asked = {"model": "hosted_vllm/lantern", "input": "Hello", **address}
    first = litellm.responses(**asked)
    assert first.output[0].content[0].text == REPLY
    events = list(litellm.responses(**asked, previous_response_id=first.id, stream=True))
    assert "".join(event.delta for event in events if event.type == "response.output_text.delta") == REPLY
    assert events[-1].type == "response.completed"


def test_models(litellm, server):
    found = litellm.get_valid_models(
        check_provider_endpoint=True, custom_llm_provider="openai", api_base=server.url, api_key="none"
    )
    assert "lantern" in found


@pytest.mark.usefixtures("encoder_folders")
def test_embeddings_and_reranking(litellm, address):
    texts = ["Paris is a city.", "Beavers build dams."]
    for provider in ["openai", "hosted_vllm"]:
        vectors = litellm.embedding(model=f"{provider}/{EMBEDDER}", input=texts, **address).data
        assert [len(vector["embedding"]) for vector in vectors] == [384, 384]
    ranked = litellm.rerank(
        model=f"hosted_vllm/{RANKER}", query="Who builds dams?", documents=texts, top_n=1, **address
    )
    assert [(result["index"], result["document"]["text"]) for result in ranked.results] == [(1, texts[1])]
