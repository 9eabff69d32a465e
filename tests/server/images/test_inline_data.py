"""Files as clients write them into a request."""

import base64
import random
import socket
from urllib.parse import quote

import pytest
from server.images.askers import chat_part, user
from server.pictures import base64_of, data_url, noise, plain

CHATS = "/v1/chat/completions"
PICTURE = noise(20)


def image(url, **more):
    return {"type": "image_url", "image_url": {"url": url, **more}}


def spellings(data):
    text = base64_of(data)
    return [
        text,
        text.rstrip("="),
        base64.urlsafe_b64encode(data).decode(),
        base64.encodebytes(data).decode().replace("\n", "\r\n"),
        data_url(data, "image/jpeg"),
        data_url(data, "application/octet-stream;charset=utf-8"),
        f" DATA:;BASE64,{quote(text)}\n",
        f"data:image/png,{quote(data)}",
    ]


def test_every_spelling_is_the_same_picture(asker, sighted):
    expected = asker.ask("chat", [PICTURE])
    encoded = sighted.metric("turing_encoded_tiles_total")
    parts = [image(url) for url in spellings(PICTURE)]
    parts += [image(data_url(noise(20, kind="WEBP", lossless=True)))]
    parts += [{"type": "image_url", "image_url": data_url(PICTURE)}]
    parts += [{"type": "file", "file": {"file_data": base64_of(PICTURE)}}]
    for part in parts:
        assert asker.to_chat([user([part])]) == expected
    assert sighted.metric("turing_encoded_tiles_total") == encoded


def test_a_text_file_of_any_length_arrives_whole(sighted):
    def tokens(*parts):
        return sighted.post("/tokenize", model="seer", messages=[user(list(parts))]).json()["tokens"]

    chance = random.Random(0)
    for length in range(1, 13):
        text = "".join(chance.choices("a?>~ÿ語\n", k=length))
        expected = tokens(chat_part(f"notes.txt\n{text}"))
        for data in spellings(text.encode()):
            assert tokens({"type": "file", "file": {"filename": "notes.txt", "file_data": data}}) == expected


@pytest.mark.parametrize(
    "url, why",
    [
        ("", "holds no data"),
        ("data:image/png;base64,", "holds no data"),
        ("data:image/png;base64", "without the comma"),
        ("data:image/png;base64,b'AAAA'", "not valid base64"),
        ("data:image/png;base64,AA==AA==", "not valid base64"),
        ("AAAAA", "neither base64 nor a data URL"),
        (7, "must be a string"),
    ],
)
def test_a_bad_spelling(sighted, url, why):
    response = sighted.post(CHATS, model="seer", messages=[user([image(url)])])
    error = response.json()["error"]
    assert (response.status_code, error["param"]) == (400, "messages[0].content[0].image_url.url")
    assert why in error["message"]


def test_nothing_is_fetched_or_opened(sighted, tmp_path):
    path = tmp_path / "green.png"
    path.write_bytes(plain("green"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/green.png"
        requests = [
            (CHATS, {"messages": [user([image(place)])]}) for place in [url, path.as_uri(), str(path)]
        ]
        requests += [("/api/generate", {"prompt": "a", "images": [place]}) for place in [url, str(path)]]
        requests += [(CHATS, {"messages": [user([{"type": "file", "file": {"file_id": "file-1"}}])]})]
        for part in [{"type": "input_file", "file_url": url}, {"type": "input_image", "file_id": "file-1"}]:
            requests += [("/v1/responses", {"input": [user([part])]})]
        for kind in ["image", "document"]:
            for source in [{"type": "url", "url": url}, {"type": "file", "file_id": "file_1"}]:
                messages = [user([{"type": kind, "source": source}])]
                requests += [("/v1/messages", {"max_tokens": 1, "messages": messages})]
        for route, body in requests:
            response = sighted.post(route, model="seer", **body)
            assert response.status_code == 400 and "send the file's data inline" in response.text
        listener.setblocking(False)
        pytest.raises(BlockingIOError, listener.accept)


def test_the_limit_on_files(sighted):
    response = sighted.post("/api/generate", model="seer", images=["AAAA"] * 1001)
    assert response.json()["error"] == "images[1000] is past the limit of 1000 images in a request"
