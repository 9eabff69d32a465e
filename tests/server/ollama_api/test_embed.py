import numpy as np
import ollama
import pytest
from huggingface_hub import snapshot_download
from server.mutations import mutations
from server.serving import CHAT, EMBEDDER

TEXTS = ["The lantern glows red.", "Rivers run to the sea."]


@pytest.fixture(scope="module", autouse=True)
def embedder():
    snapshot_download(
        EMBEDDER, allow_patterns=["*.json", "*.txt", "model.safetensors"], ignore_patterns=["onnx/*"]
    )


def test_vectors_are_the_openai_routes(server, client):
    expected = server.post("/v1/embeddings", model=EMBEDDER, input=TEXTS).json()
    rows = np.array([row["embedding"] for row in expected["data"]])
    reply = client.embed(EMBEDDER, TEXTS, options={"temperature": 0, "num_ctx": 8192})
    np.testing.assert_allclose(reply.embeddings, rows, atol=1e-6)
    assert reply.prompt_eval_count == expected["usage"]["prompt_tokens"]

    short = client.embed(EMBEDDER, TEXTS[0], dimensions=16).embeddings
    np.testing.assert_allclose(short, [rows[0, :16] / np.linalg.norm(rows[0, :16])], atol=1e-6)
    unscaled = np.array(client.embeddings(EMBEDDER, TEXTS[0]).embedding)
    assert np.linalg.norm(unscaled) > 2
    np.testing.assert_allclose(unscaled / np.linalg.norm(unscaled), rows[0], atol=1e-6)


def test_a_long_text_is_cut_and_the_reply_says_so(server, client):
    texts = ["one two three", "one two three four five"]
    reply = server.post("/api/embed", model=EMBEDDER, input=texts, options={"num_ctx": 5}).json()
    assert (reply["truncated_inputs"], reply["prompt_eval_count"]) == ([1], 10)
    assert reply["embeddings"][0] == reply["embeddings"][1]
    context = client.show(EMBEDDER).modelinfo["bert.context_length"]
    assert client.embed(EMBEDDER, "word " * 600).prompt_eval_count == context


def test_an_empty_request_only_loads(client):
    assert client.embed(EMBEDDER, "").embeddings == client.embeddings(EMBEDDER, "").embedding == []
    assert client.show(EMBEDDER).capabilities == ["embedding"]


@pytest.mark.parametrize(
    ("route", "fields", "named"),
    [
        ("embed", {"input": "word " * 600, "truncate": False}, "602 tokens"),
        ("embeddings", {"prompt": "word " * 600}, "602 tokens"),
        ("embed", {"input": "a", "options": {"num_ctx": 1}}, "num_ctx is 1"),
        ("embed", {"input": "a", "dimensions": 385}, "dimensions"),
        ("embed", {"input": ["a", 1]}, "input[1]"),
        ("embed", {"input": ["a"] * 2049}, "the limit is 2048"),
        ("embed", {"prompt": "a"}, "prompt"),
        ("embed", {"input": "a", "model": CHAT}, "not for embeddings"),
        ("generate", {"prompt": "a"}, "not for generating"),
    ],
)
def test_refusals(server, route, fields, named):
    response = server.post(f"/api/{route}", **{"model": EMBEDDER} | fields)
    assert response.status_code == 400 and named in response.json()["error"]


def test_an_unknown_model_is_not_found(client):
    with pytest.raises(ollama.ResponseError, match="model 'no/such' not found") as caught:
        client.embed("no/such", "a")
    assert caught.value.status_code == 404


def test_no_mutated_request_is_a_server_error(server):
    request = {
        "model": EMBEDDER,
        "input": ["a", "b"],
        "truncate": True,
        "dimensions": 4,
        "options": {"num_ctx": 8},
    }
    statuses = {server.http.post("/api/embed", content=body).status_code for body in mutations(request, 100)}
    assert {200, 400} <= statuses <= {200, 400, 404}


def test_litellm(server, client, litellm):
    reply = litellm.embedding(f"ollama/{EMBEDDER}", TEXTS, api_base=server.url)
    assert [row["embedding"] for row in reply.data] == client.embed(EMBEDDER, TEXTS).embeddings
