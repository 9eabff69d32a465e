"""What holds for images on all the APIs alike."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from server.images.askers import APIS, REFUSALS, block, chat_part, ollama_message, response_part, user
from server.mutations import mutations
from server.pictures import base64_of, data_url, noise, pdf, plain

GREEN, PURPLE = plain("green"), plain("purple")
CHATS = "/v1/chat/completions"


def tiles(server):
    return server.metric("turing_encoded_tiles_total", model="seer")


def test_all_give_one_answer_which_depends_on_the_files_and_their_places(asker):
    questions = [
        [GREEN, "What?"],
        [PURPLE, "What?"],
        ["What?", GREEN],
        [GREEN, "or", PURPLE, "?"],
        [PURPLE, "or", GREEN, "?"],
        [GREEN],
        [pdf("green"), "Read."],
        [pdf("green", "purple"), "Read."],
    ]
    answers = []
    for question in questions:
        first, *others = [asker.ask(api, question) for api in APIS]
        assert others == [first] * len(others)
        assert first not in answers
        answers.append(first)


def test_an_image_in_a_tool_result_is_seen(asker):
    def answers(*result):
        call = {"name": "look", "arguments": "{}"}
        chat = [
            {"role": "assistant", "tool_calls": [{"id": "c", "type": "function", "function": call}]},
            {"role": "tool", "tool_call_id": "c", "content": [chat_part(part) for part in result]},
        ]
        items = [
            {"type": "function_call", "call_id": "c", **call},
            {"type": "function_call_output", "call_id": "c", "output": list(map(response_part, result))},
        ]
        blocks = [
            {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "look", "input": {}}]},
            user([{"type": "tool_result", "tool_use_id": "c", "content": list(map(block, result))}]),
        ]
        llama = [
            {"role": "assistant", "tool_calls": [{"function": {"name": "look", "arguments": {}}}]},
            ollama_message(result, "tool"),
        ]
        answer = asker.to_messages([user("Look."), *blocks])
        counted = asker.anthropic.messages.count_tokens(model="seer", messages=[user("Look."), *blocks])
        assert counted.input_tokens == answer.prompt_tokens
        assert asker.to_chat([user("Look."), *chat]) == answer
        assert asker.to_responses([user("Look."), *items]) == answer
        assert asker.to_ollama_chat([user("Look."), *llama]) == answer
        return answer

    without, green, purple = (answers("see attached", *files) for files in [[], [GREEN], [PURPLE]])
    assert green.prompt_tokens == purple.prompt_tokens > without.prompt_tokens + 3 * 16
    assert green.text != purple.text
    assert answers("see attached", pdf("green", "purple")).prompt_tokens > green.prompt_tokens


@pytest.mark.parametrize("api", APIS)
def test_a_second_question_encodes_nothing(asker, sighted, api):
    picture = noise(APIS.index(api))
    before = tiles(sighted)
    asker.ask(api, [picture, "What is it?"])
    assert tiles(sighted) == before + 3  # two halves and the whole
    cached = sighted.metric("turing_cached_tokens_total")
    asker.ask(api, [picture, "Where is it?"])
    assert sighted.metric("turing_cached_tokens_total") >= cached + 32
    asker.ask(api, ["After other words:", picture])
    assert tiles(sighted) == before + 3


@pytest.mark.parametrize(
    "api, field",
    [
        ("chat", "messages[0].content[1].image_url.url"),
        ("responses", "input[0].content[1].image_url"),
        ("messages", "messages[0].content[1].source.data"),
        ("ollama_chat", "messages[0].images[1]"),
        ("ollama_generate", "images[1]"),
    ],
)
def test_a_bad_file_fails_alone_and_is_named_but_not_quoted(asker, sighted, api, field):
    expected = asker.ask(api, [GREEN, "What?"])
    for bad in [b"a private letter, and no picture", noise(9)[:2000]]:
        with ThreadPoolExecutor(2) as pool:
            refused, answered = (pool.submit(asker.ask, api, [GREEN, last]) for last in [bad, "What?"])
        assert answered.result() == expected
        error = refused.exception()
        assert isinstance(error, REFUSALS) and error.status_code == 400 and field in str(error)
        for text in [str(error), sighted.log()]:
            assert "private" not in text and base64_of(bad)[:16] not in text


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("file", [GREEN, pdf("green")], ids=["picture", "PDF"])
def test_a_model_of_text_alone_refuses(asker, api, file):
    with pytest.raises(REFUSALS, match="but lantern does not read images") as caught:
        replace(asker, model="lantern").ask(api, [file, "What?"])
    assert caught.value.status_code == 400


@pytest.mark.parametrize(
    "api, wording",
    [("chat", "maximum context length is 1024"), ("messages", r"prompt is too long: \d+ tokens > 1024")],
)
def test_too_many_pages_overflow_in_the_words_that_agents_know(asker, api, wording):
    with pytest.raises(REFUSALS, match=wording):
        asker.ask(api, [pdf(*["green"] * 30)])


def test_models_say_whether_they_read_images(asker):
    for model, reads in {"seer": True, "lantern": False}.items():
        assert ("image" in asker.openai.models.retrieve(model).input_modalities) == reads
        capabilities = asker.anthropic.models.retrieve(model).capabilities
        assert capabilities.image_input.supported == capabilities.pdf_input.supported == reads
        assert ("vision" in asker.ollama.show(model).capabilities) == reads


def test_a_stream_stays_alive_while_pictures_are_decoded(sighted):
    large = plain("green", (6000, 4000))
    messages = [user([chat_part(large), chat_part(large[: len(large) // 2])])]
    text = sighted.post(CHATS, model="seer", messages=messages, stream=True).text
    *beats, last = text.strip().split("\n\n")
    assert set(beats) == {": waiting"}
    assert "content[1]" in json.loads(last.removeprefix("data: "))["error"]["message"]


DOT = plain("red", (4, 4))
NOTE = {"type": "document", "title": "t", "source": {"type": "content", "content": [block("a"), block(DOT)]}}
FILE = {"type": "input_file", "filename": "a", "file_data": data_url(b"a")}


@pytest.mark.parametrize(
    "path, body",
    [
        (
            CHATS,
            {"messages": [user([chat_part(DOT), FILE]), {"role": "assistant", "content": [chat_part(DOT)]}]},
        ),
        ("/v1/responses", {"input": [{"role": "assistant", "content": [response_part(DOT), FILE]}] * 2}),
        (
            "/v1/messages",
            {"messages": [user([{"type": "tool_result", "tool_use_id": "c", "content": [NOTE]}])]},
        ),
        ("/api/chat", {"messages": [{"role": "user", "content": "a[img]", "images": [base64_of(DOT)]}]}),
        (
            "/api/chat",
            {"messages": [user("a"), {"role": "assistant", "content": "b", "images": [base64_of(DOT)]}]},
        ),
        ("/api/generate", {"prompt": "[img-0]", "raw": True, "images": [base64_of(DOT)]}),
    ],
)
def test_nearly_right_requests_are_answered_or_refused(sighted, path, body):
    fixed = {"model": "seer", "stream": False, "num_predict" if "api" in path else "max_tokens": 1}
    bodies = [json.loads(text) | fixed for text in mutations(body | {"lane": "batch"}, 40)]
    statuses = [sighted.post(path, **mutated).status_code for mutated in bodies]
    assert statuses[0] == 200 and set(statuses) == {200, 400}
