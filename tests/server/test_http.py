"""The protocol below the APIs, and its limits."""

import contextlib
import json
import random
import signal
import socket

import pytest
from server.serving import Server, response_of, wait_until

ASK = {"model": "lantern", "prompt": "?"}
BODY = json.dumps(ASK).encode()
POST = b"POST /v1/completions HTTP/1.1\r\nHost: localhost\r\n"
WHOLE = POST + b"Content-Length: %d\r\n\r\n" % len(BODY) + BODY
CHUNKED = POST + b"Transfer-Encoding: chunked\r\n\r\n5\r\n%s\r\n%x\r\n%s\r\n0\r\n\r\n" % (
    BODY[:5],
    len(BODY) - 5,
    BODY[5:],
)


@pytest.fixture(scope="module")
def strict(build, scripted_folders):
    with Server(build, scripted_folders["lantern"], "--max-body", "1M", "--client-timeout", "1") as running:
        yield running


def everything_from(client):
    return b"".join(iter(lambda: client.recv(65536), b""))


@pytest.mark.parametrize("data", [WHOLE, CHUNKED], ids=["whole", "chunked"])
def test_a_request_may_come_a_byte_at_a_time(server, data):
    with server.connect() as client:
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for byte in data:
            client.send(bytes([byte]))
        assert json.load(response_of(client))["choices"][0]["text"] == "red lantern glows"


def test_pipelined_requests_are_answered_in_order(server):
    with server.connect() as client:
        client.sendall(
            WHOLE
            + b"HEAD /health HTTP/1.1\r\n\r\n"
            + CHUNKED
            + b"GET /none HTTP/1.1\r\nConnection: close\r\n\r\n"
        )
        responses = everything_from(client).split(b"HTTP/1.1 ")[1:]
    assert [int(response[:3]) for response in responses] == [200, 200, 200, 404]
    assert responses[1].endswith(b"\r\n\r\n")


def test_expect_continue(server):
    with server.connect() as client:
        client.sendall(POST + b"Expect: 100-continue\r\nContent-Length: %d\r\n\r\n" % len(BODY))
        assert client.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        client.sendall(BODY)
        assert response_of(client).status == 200


def test_http_1_0_streams_without_chunks(server):
    body = json.dumps(ASK | {"stream": True}).encode()
    with server.connect() as client:
        client.sendall(b"POST /v1/completions HTTP/1.0\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))
        events = everything_from(client).partition(b"\r\n\r\n")[2]
    assert events.startswith(b"data: {")
    assert events.endswith(b"data: [DONE]\n\n")


@pytest.mark.parametrize(
    ("data", "status"),
    [
        pytest.param(b"\x16\x03\x01 hello\r\n\r\n", 400, id="TLS"),
        pytest.param(POST + b"Content-Length: -1\r\n\r\n", 400, id="negative length"),
        pytest.param(
            POST + b"Content-Length: 2\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n", 400, id="two lengths"
        ),
        pytest.param(POST + b"Transfer-Encoding: chunked\r\n\r\nzz\r\n", 400, id="bad chunk"),
        pytest.param(POST + b"Content-Length: 30000\r\n\r\n" + b"[" * 30000, 400, id="deep"),
        pytest.param(POST + b"Content-Encoding: gzip\r\n\r\n", 415, id="compressed"),
        pytest.param(b"GET /v1/completions HTTP/1.1\r\n\r\n", 405, id="method"),
        pytest.param(b"GET /%00%ff%zz HTTP/1.1\r\n\r\n", 404, id="odd path"),
        pytest.param(POST + b"Cookie: " + b"x" * 70000, 431, id="large header"),
        pytest.param(POST + b"Content-Length: 99999999999\r\n\r\n", 413, id="announced size"),
        pytest.param(POST + b"Content-Length: 3000000\r\n\r\n" + b" " * 3000000, 413, id="sent size"),
        pytest.param(
            POST + b"Transfer-Encoding: chunked\r\n\r\n200000\r\n" + b" " * 0x200000, 413, id="chunked size"
        ),
        pytest.param(POST, 408, id="stalled headers"),
        pytest.param(WHOLE[:-1], 408, id="stalled body"),
    ],
)
def test_refusals(strict, data, status):
    with strict.connect() as client:
        client.sendall(data)
        response = response_of(client)
        assert response.status == status
        assert json.load(response)["error"]["message"]


@pytest.mark.parametrize(("encoding", "status"), [("utf-8-sig", 200), ("utf-16", 400), ("utf-16-be", 400)])
def test_bodies_as_windows_saves_them(server, encoding, status):
    response = server.http.post("/v1/completions", content=f"{BODY.decode()}\r\n".encode(encoding))
    assert response.status_code == status
    assert ("must be UTF-8" in response.text) == (status == 400)


def test_an_idle_connection_is_closed(strict):
    with strict.connect() as client:
        assert everything_from(client) == b""


def test_large_bodies_share_a_limit_that_spares_small_ones(build, scripted_folders):
    large = BODY.ljust(1000000)
    with Server(build, scripted_folders["lantern"], "--max-body", "1M") as server:

        def status(body):
            return server.http.post("/v1/completions", content=body).status_code

        with contextlib.ExitStack() as held:

            def hold_one_more_and_ask():
                held.enter_context(server.connect()).sendall(
                    POST + b"Content-Length: 1000001\r\n\r\n" + large
                )
                return status(large)

            wait_until(lambda: hold_one_more_and_ask() == 429)
            assert status(BODY) == 200
        wait_until(lambda: status(large) == 200)


def test_connections_past_the_limit_are_refused_until_one_ends(build):
    def status():
        with server.connect() as client:
            client.sendall(b"GET /health HTTP/1.1\r\n\r\n")
            return response_of(client).status

    with Server(build, "--max-connections", "2") as server:
        with server.connect(), server.connect():
            assert status() == 503
        wait_until(lambda: status() == 200)


def test_damaged_requests_get_a_refusal_or_an_answer(server):
    rng = random.Random(1)
    for _ in range(300):
        data = bytearray(rng.choice([WHOLE, CHUNKED]))
        for _ in range(rng.randint(1, 3)):
            start = rng.randrange(len(data))
            data[start : start + rng.randint(0, 3)] = rng.choice(
                [b"", b"\r\n", b"\0", b"9" * 20, rng.randbytes(2)]
            )
        with server.connect() as client:
            client.sendall(data)
            client.shutdown(socket.SHUT_WR)
            assert not everything_from(client).startswith(b"HTTP/1.1 5"), data
    assert server.post("/v1/completions", **ASK).status_code == 200


def test_sigterm_lets_requests_finish_and_takes_no_more(build, scripted_folders):
    def is_refused():
        try:
            server.connect().close()
        except ConnectionError:
            return True

    with (
        Server(build, scripted_folders["lantern"], "--drain", "100") as server,
        server.connect() as idle,
        server.connect() as busy,
    ):
        busy.sendall(POST + b"Expect: 100-continue\r\nContent-Length: %d\r\n\r\n" % len(BODY))
        busy.recv(100)
        server.process.send_signal(signal.SIGTERM)
        wait_until(is_refused)
        assert everything_from(idle) == b""
        busy.sendall(BODY)
        assert b"red lantern glows" in everything_from(busy)
        busy.close()
        assert server.process.wait(60) == 0


def test_a_reply_that_outlasts_the_drain_ends_with_an_error(build, scripted_folders):
    with Server(build, scripted_folders["endless"], "--drain", "0") as server:
        with server.start("/v1/completions", prompt="?", max_tokens=32000, stream=True) as client:
            response = response_of(client)
            server.process.send_signal(signal.SIGTERM)
            assert b"shutting down" in response.read().splitlines()[-2]
        assert server.process.wait(60) == 0
