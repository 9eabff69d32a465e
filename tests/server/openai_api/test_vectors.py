"""/v1/embeddings and /v1/rerank, beside sentence-transformers."""

import numpy as np
import pytest
import torch
from openai.types import CreateEmbeddingResponse
from sentence_transformers import CrossEncoder, SentenceTransformer
from server.openai_api.wire import answer, refusal, user
from server.serving import EMBEDDER, RANKER

QUERY = "How do beavers build dams?"
TEXTS = [
    "Paris is a city.",
    "Beavers build dams from sticks and mud.",
    "",
    "Größe 山 🦫",
    "A dam holds water.",
]
LONG = "A beaver gnaws the birch. " * 100

pytestmark = pytest.mark.usefixtures("encoder_folders")


@pytest.fixture(scope="module")
def embedder(encoder_folders):
    torch.set_num_threads(1)
    return SentenceTransformer(str(encoder_folders[EMBEDDER]), device="cpu")


@pytest.fixture(scope="module")
def ranker(encoder_folders):
    torch.set_num_threads(1)
    return CrossEncoder(str(encoder_folders[RANKER]), device="cpu")


def embed(sdk, texts, **options):
    reply = sdk.embeddings.create(model=EMBEDDER, input=texts, **options)
    assert [one.index for one in reply.data] == list(range(len(reply.data)))
    return np.array([one.embedding for one in reply.data], np.float32)


def assert_close(ours, theirs):
    assert np.linalg.norm(ours, axis=1) == pytest.approx(1, abs=1e-5)
    assert (np.sum(ours * theirs, axis=1) > 0.9999).all()


def test_embeddings_match(sdk, embedder):
    assert_close(embed(sdk, TEXTS), embedder.encode(TEXTS))


def test_every_form_of_input_and_output_gives_the_same_bits(server, sdk, embedder):
    ids = embedder.tokenizer(TEXTS)["input_ids"]
    body = answer(server.post("/v1/embeddings", model=EMBEDDER, input=TEXTS))
    reply = CreateEmbeddingResponse.model_validate(body, strict=True)
    assert reply.usage.prompt_tokens == reply.usage.total_tokens == sum(map(len, ids))
    floats = [one.embedding for one in reply.data]
    assert embed(sdk, TEXTS).tolist() == embed(sdk, ids).tolist() == floats  # the SDK asks for base64
    assert embed(sdk, TEXTS[1]).tolist() == embed(sdk, ids[1]).tolist() == [floats[1]]


@pytest.mark.parametrize("dimensions", [1, 32, 33])
def test_dimensions_keep_the_start_at_unit_length(sdk, embedder, dimensions):
    theirs = embedder.encode(TEXTS[:2], truncate_dim=dimensions, normalize_embeddings=True)
    assert_close(embed(sdk, TEXTS[:2], dimensions=dimensions), theirs)


def test_a_long_text_is_cut_only_on_request(server, sdk, embedder, ranker):
    assert (
        refusal(server.post("/v1/embeddings", model=EMBEDDER, input=LONG))["code"]
        == "context_length_exceeded"
    )
    assert_close(embed(sdk, LONG, extra_body={"truncate_prompt_tokens": -1}), embedder.encode([LONG]))
    body = {"model": RANKER, "query": QUERY, "documents": [LONG], "use_activation": False}
    assert refusal(server.post("/v1/rerank", **body))["code"] == "context_length_exceeded"
    (result,) = answer(server.post("/v1/rerank", **body, truncate_prompt_tokens=-1))["results"]
    assert result["relevance_score"] == pytest.approx(ranker.predict([(QUERY, LONG)])[0], abs=0.02)


def test_rerank_scores_match(server, ranker):
    documents = [text for text in TEXTS if text]
    logits = ranker.predict([(QUERY, text) for text in documents], activation_fn=torch.nn.Identity())
    order = np.argsort(-logits).tolist()
    body = {"model": RANKER, "query": QUERY, "documents": documents}
    reply = answer(server.post("/v1/rerank", **body))
    assert [(one["index"], one["document"]["text"]) for one in reply["results"]] == [
        (index, documents[index]) for index in order
    ]
    scores = [one["relevance_score"] for one in reply["results"]]
    assert scores == pytest.approx(1 / (1 + np.exp(-logits[order])), rel=0.02)
    assert reply["usage"]["total_tokens"] == sum(
        len(ranker.tokenizer(QUERY, text)["input_ids"]) for text in documents
    )

    body["documents"] = [{"text": text} for text in documents]
    best = answer(server.post("/v2/rerank", **body, top_n=2, return_documents=False, use_activation=False))[
        "results"
    ]
    assert best == [
        {"index": index, "relevance_score": pytest.approx(logits[index], abs=0.02)} for index in order[:2]
    ]


@pytest.mark.parametrize(
    "path, body",
    [
        ("/v1/embeddings", {"model": "lantern", "input": "a"}),
        ("/v1/rerank", {"model": EMBEDDER, "query": "a", "documents": ["b"]}),
        ("/v1/chat/completions", {"model": EMBEDDER, "messages": [user("a")]}),
    ],
)
def test_a_model_for_another_task_is_refused(server, path, body):
    assert refusal(server.post(path, **body))["param"] == "model"


def test_an_encoders_tokens_can_be_sent_back_as_input(server, embedder):
    ids = answer(server.post("/tokenize", model=EMBEDDER, prompt=TEXTS[1]))["tokens"]
    assert ids == embedder.tokenizer.encode(TEXTS[1])


def test_another_tokenizers_ids_are_refused_with_the_remedy(server):
    for ids in [[9906, 1917], [101, 1917], [9906, 102], [101]]:
        error = refusal(server.post("/v1/embeddings", model=EMBEDDER, input=[ids]))
        assert "check_embedding_ctx_length=False" in error["message"]


def test_ids_that_are_cut_keep_their_closing_token(sdk, embedder):
    cut = {"extra_body": {"truncate_prompt_tokens": -1}}
    assert embed(sdk, embedder.tokenizer.encode(LONG), **cut).tolist() == embed(sdk, LONG, **cut).tolist()
