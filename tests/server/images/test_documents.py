"""A real model reads figures from documents."""

import runpy

import pytest
from server.images.askers import APIS, asker_for, chat_part, user
from server.serving import Server

READER = "HuggingFaceTB/SmolVLM-256M-Instruct"


@pytest.fixture(scope="module")
def reader(build):
    with Server(build, READER, "--quant", "q8_0", "--threads", "2", "--heartbeat", "0.05") as running:
        yield running


@pytest.mark.parametrize("name", ["invoice.png", "chart.png", "report.pdf"])
def test_the_right_figure_through_each_api(reader, request, name):
    documents = runpy.run_path(request.config.rootpath / "bench" / "documents.py")["DOCUMENTS"]
    [(_, data, question, figure)] = [document for document in documents if document.name == name]
    messages = [user([chat_part(data), chat_part(question)])]
    stream = reader.post("/v1/chat/completions", model=READER, messages=messages, max_tokens=1, stream=True)
    assert stream.text.startswith(": waiting\n\n" * 3)  # the encoder works for seconds
    encoded = reader.metric("turing_encoded_tiles_total")
    with asker_for(reader, READER, length=24) as asker:
        for api in APIS:
            assert figure in asker.ask(api, [data, question]).text, api
    assert reader.metric("turing_encoded_tiles_total") == encoded
