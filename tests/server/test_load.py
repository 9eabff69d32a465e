"""Queues, lanes and clients that leave, as a client and the metrics see them."""

import json

import pytest
from server.serving import Server, response_of, wait_until

ENDLESS = {"prompt": "?", "max_tokens": 32000}
QUICK = {"prompt": "?", "max_tokens": 1}


@pytest.fixture(scope="module")
def narrow_server(build, scripted_folders):
    flags = ["--parallel", "1", "--max-queue", "1", "--heartbeat", "0.05"]
    with Server(build, scripted_folders["endless"], *flags) as running:
        yield running


@pytest.fixture
def narrow(narrow_server):
    """It computes one sequence at a time, and is idle again after the test."""
    yield narrow_server
    wait_until(lambda: is_idle(narrow_server))


def is_idle(server):
    busy = server.metric("turing_requests_running") + server.metric("turing_requests_waiting")
    return busy == 0 and server.metric("turing_cache_pages", state="held") == 0


def occupy(server, **fields):
    client = server.start("/v1/completions", **ENDLESS | fields)
    wait_until(lambda: server.metric("turing_requests_running") == 1)
    return client


def enqueue(server, **fields):
    before = server.metric("turing_requests_waiting")
    client = server.start("/v1/completions", **QUICK | fields)
    wait_until(lambda: server.metric("turing_requests_waiting") > before)
    return client


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("prompt", ["?", "?" * 30000], ids=["decode", "prefill"])
def test_a_client_that_leaves_frees_its_place(narrow, prompt, stream):
    cancelled = narrow.metric("turing_requests_total", outcome="cancelled")
    with occupy(narrow, prompt=prompt, stream=stream, cache_prompt=False):
        waiting = narrow.metric("turing_requests_waiting")
        enqueue(narrow, stream=stream).close()
        wait_until(lambda: narrow.metric("turing_requests_waiting") == waiting)
    assert narrow.post("/v1/completions", **QUICK).status_code == 200
    wait_until(lambda: narrow.metric("turing_requests_total", outcome="cancelled") == cancelled + 2)


def test_a_hundred_leavers_leave_nothing_behind(narrow):
    def leave(times):
        for _ in range(times):
            with narrow.start("/v1/completions", **ENDLESS, stream=True) as client:
                response_of(client).close()
        wait_until(lambda: is_idle(narrow))
        return narrow.metric("process_resident_memory_bytes")

    before = leave(20)
    assert leave(100) < before * 1.1 + 20e6


def test_a_full_queue_refuses_its_own_lane_and_sheds_a_lower_one(narrow):
    with occupy(narrow), enqueue(narrow, lane="background") as low:
        refused = narrow.post("/v1/completions", {"X-Turing-Lane": "background"}, **QUICK)
        assert refused.status_code == 429
        assert int(refused.headers["Retry-After"]) >= 1
        high = narrow.start("/v1/completions", **QUICK)
        shed = response_of(low)
        assert shed.status == 503
        assert int(shed.headers["Retry-After"]) >= 1
    with high:
        assert response_of(high).status == 200
    assert narrow.metric("turing_requests_total", outcome="shed", lane="background") == 1
    assert narrow.metric("turing_requests_total", outcome="refused", lane="background") == 1


def test_a_waiting_stream_gets_heartbeats_and_then_its_reply(narrow):
    with occupy(narrow) as first, enqueue(narrow, stream=True) as second:
        response = response_of(second)
        assert response.readline().startswith(b":")
        first.close()
        data = [line for line in response.read().splitlines() if line.startswith(b"data: {")]
    assert json.loads(data[0][6:])["choices"][0]["text"] == " la"


def test_metrics_count_tokens_and_time_them(narrow):
    def figures():
        names = [
            "generated_tokens_total",
            "prompt_tokens_total",
            "first_token_seconds_count",
            "inter_token_seconds_count",
        ]
        return [narrow.metric(f"turing_{name}", lane="batch") for name in names]

    assert figures() == [0, 0, 0, 0]
    narrow.post("/v1/completions", prompt="abc", max_tokens=5, n=2, lane="batch")
    assert figures() == [10, 6, 2, 8]
    for name in ["turing_first_token_seconds", "turing_inter_token_seconds"]:
        median, high, highest = (
            narrow.metric(name, lane="batch", quantile=q) for q in ["0.5", "0.95", "0.99"]
        )
        assert 0 < median <= high <= highest
