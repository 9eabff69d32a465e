"""Who may use the server."""

import os
import subprocess

import pytest
from server.serving import Server

ASK = {"model": "lantern", "prompt": "?", "max_tokens": 2}


@pytest.fixture(scope="module")
def locked(build, scripted_folders):
    flags = ["--api-key", "first", "--allow-origin", "https://chat.example"]
    environment = os.environ | {"TURING_API_KEY": "second third\n"}
    with Server(build, scripted_folders["lantern"], *flags, env=environment) as running:
        yield running


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 401),
        (bearer("firs"), 401),
        (bearer("first2"), 401),
        ({"Authorization": "first"}, 401),
        (bearer("first"), 200),
        ({"Authorization": "bearer third"}, 200),
        ({"x-api-key": "second"}, 200),
    ],
)
def test_keys(locked, headers, status):
    assert locked.post("/v1/completions", headers, **ASK).status_code == status


def test_only_routes_that_tell_nothing_are_open(locked):
    for path in ["/health", "/", "/ui"]:
        assert locked.http.get(path, follow_redirects=True).status_code == 200
    for path in ["/metrics", "/v1/models", "/v1/models/lantern", "/api/tags", "/api/ps"]:
        assert locked.http.get(path).status_code == 401
    assert locked.http.get("/v1/models").json()["error"]["code"] == "invalid_api_key"


def test_keys_and_salts_keep_caches_apart(locked):
    def cached(key, **salt):
        usage = locked.post("/v1/completions", bearer(key), **ASK | {"prompt": "z" * 100}, **salt).json()[
            "usage"
        ]
        return usage["prompt_tokens_details"]["cached_tokens"]

    assert [cached("first"), cached("first"), cached("second"), cached("second")] == [0, 99, 0, 99]
    assert [cached("first", cache_salt=salt) for salt in "aab"] == [0, 99, 0]
    assert cached("second", cache_salt="a") == 0


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("LocalHost:8000", 200),
        ("[::1]:8000", 200),
        ("192.168.1.7", 200),
        ("turing", 200),
        ("host.docker.internal:8000", 200),
        ("turing.default.svc.cluster.local", 200),
        ("rebound.example:8000", 403),
        ("localhost.example", 403),
        ("127.0.0.1.example", 403),
    ],
)
def test_without_a_key_the_host_header_must_be_private(server, locked, host, status):
    assert server.http.get("/health", headers={"Host": host}).status_code == status
    assert locked.http.get("/health", headers={"Host": host}).status_code == 200


@pytest.mark.parametrize(
    ("origin", "allowed"),
    [
        ("http://localhost:3000", True),
        ("vscode-webview://1a2b", True),
        ("https://own.example", True),
        ("https://chat.example", True),
        ("http://chat.example", False),
        ("https://own.example:444", False),
        ("http://localhost.example", False),
        ("null", False),
    ],
)
def test_origins(locked, origin, allowed):
    headers = {"Origin": origin, "Host": "own.example"}
    response = locked.post("/v1/completions", headers | bearer("first"), **ASK)
    assert response.status_code == (200 if allowed else 403)
    assert response.headers.get("Access-Control-Allow-Origin") == (origin if allowed else None)
    asks = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
    preflight = locked.http.options("/v1/completions", headers=headers | asks)
    assert preflight.headers.get("Access-Control-Allow-Headers") == ("authorization" if allowed else None)


@pytest.mark.parametrize(
    ("flags", "environment", "cause"),
    [
        (["--host", "0.0.0.0"], {}, "needs --api-key"),
        (["--api-key", ""], {}, "API key"),
        ([], {"TURING_API_KEY": ""}, "holds no key"),
        (["--memory", "900"], {}, "not a size"),
        (["--alias", "a=./absent.gguf"], {}, "absent.gguf"),
        (["--quant", "q9"], {}, "q9"),
        (["--device", "cuda"], {"CUDA_VISIBLE_DEVICES": ""}, "CUDA"),
        (["./absent.gguf"], {}, "absent.gguf"),
    ],
)
def test_an_unsafe_or_mistaken_start_is_refused(build, flags, environment, cause):
    command = [build / "turing", "serve", "--port", "0", *flags]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment, timeout=60)
    assert done.returncode != 0
    assert cause in done.stderr
    assert done.stderr.count("\n") == 1


def test_a_request_cannot_name_a_path(server, scripted_folders, tmp_path):
    (tmp_path / "other").symlink_to(scripted_folders["lantern"])
    for name in [tmp_path / "other", os.path.relpath(tmp_path / "other"), "org/not-downloaded"]:
        assert server.post("/v1/completions", **ASK | {"model": str(name)}).status_code == 404
    assert str(scripted_folders["lantern"].parent) not in server.http.get("/v1/models").text


def test_prompts_stay_out_of_the_log_and_the_metrics(server):
    secret = "marzipan"
    server.post("/v1/completions", **ASK | {"prompt": secret})
    server.post("/v1/completions", **ASK | {"model": secret})
    server.post("/v1/completions", **ASK | {"lane": secret})
    server.http.post("/v1/completions", content=f'{{"prompt": "{secret}')
    last = server.http.get(f"/{secret}?{secret}")
    assert last.headers["X-Request-Id"] in server.log()
    assert secret not in server.log() + server.http.get("/metrics").text
