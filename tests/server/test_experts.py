"""A model whose experts do not fit its budget, through the server."""

import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from server.serving import Server, wait_until
from support.sparse_model import EXPERT_BYTES, EXPERTS, MIB, TOKEN_BYTES, least_mib

FLAGS = ["--device", "cpu", "--parallel", "2", "--context", "4096"]


def prompt(length, seed=0):
    return np.random.default_rng(seed).integers(256, size=length).tolist()


def complete(server, tokens, max_tokens=12):
    model = server.http.get("/v1/models").json()["data"][0]["id"]
    return server.post(
        "/v1/completions", model=model, prompt=tokens, max_tokens=max_tokens, temperature=0, logprobs=1
    )


def scores(server, tokens, max_tokens=12):
    return complete(server, tokens, max_tokens).json()["choices"][0]["logprobs"]["token_logprobs"]


def split(server):
    return [server.metric("turing_elastic_bytes", use=use) for use in ("experts", "pages")]


def serve(build, folder, more_mib, *flags):
    memory = least_mib(build, folder, "--serve", *FLAGS) + more_mib
    return Server(build, folder, *FLAGS, "--memory", f"{memory}M", *flags)


@pytest.fixture(scope="module")
def expected(build, sparse):
    with Server(build, sparse, *FLAGS) as server:
        answers = {length: scores(server, prompt(length, length)) for length in (20, 3000)}
        assert "turing_expert" not in server.http.get("/metrics").text
        return answers


@pytest.mark.parametrize(("more_mib", "flags"), [(0, []), (30, ["--no-prefetch"])])
def test_a_long_prompt_takes_slots_and_changes_no_bit(build, sparse, expected, more_mib, flags):
    with serve(build, sparse, more_mib, *flags) as server:
        assert f"of the {EXPERTS} experts" in server.log()
        budget, pages = split(server)
        assert pages == 0 and budget < 0.6 * EXPERTS * EXPERT_BYTES

        with ThreadPoolExecutor() as pool:
            answers = pool.map(lambda length: scores(server, prompt(length, length)), expected)
            assert list(answers) == list(expected.values())
        experts, pages = split(server)
        assert pages > 2500 * TOKEN_BYTES
        assert experts + pages == pytest.approx(budget, abs=EXPERT_BYTES)

        # The old prompt gives way as other work goes on.
        assert scores(server, prompt(20, 20), 30)[:12] == expected[20]
        wait_until(lambda: split(server)[0] > 0.75 * budget)

        def look_ups(outcome):
            return server.metric("turing_expert_lookups_total", phase="decode", outcome=outcome)

        assert look_ups("hit") > 0 and look_ups("miss") > 0
        assert (look_ups("prefetched") == 0) == ("--no-prefetch" in flags)


def test_the_least_budget_that_a_refusal_names_is_enough(build, sparse):
    def run(mib):
        flags = ["--device", "cpu", "--max-tokens", "3", "--memory", f"{mib}M"]
        return subprocess.run([build / "turing", "run", sparse, "Hi", *flags], capture_output=True)

    least = least_mib(build, sparse)
    assert run(least).returncode == 0
    refused = run(least - 1)
    assert refused.returncode == 1 and f"needs {least} MiB".encode() in refused.stderr


def test_reading_experts_leaves_the_page_cache_alone(build, sparse, tmp_path):
    folder = shutil.copytree(sparse, tmp_path / "copy")
    weights = folder / "model.safetensors"

    def cached_mib():
        return int(subprocess.check_output(["fincore", "-bn", "-o", "RES", weights])) / MIB

    with weights.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    if cached_mib() > 0:
        pytest.skip("this file system lies in memory")
    with serve(build, folder, 0) as server:
        loaded = cached_mib()
        scores(server, prompt(300))
        assert server.metric("turing_expert_fetched_bytes_total") > 60 * MIB
        assert cached_mib() == loaded < 40


def test_a_file_that_is_cut_short_fails_its_request_and_is_loaded_anew(build, sparse, expected, tmp_path):
    folder = shutil.copytree(sparse, tmp_path / "copy")
    weights = folder / "model.safetensors"
    with serve(build, folder, 0) as server:
        body = {"model": "copy", "prompt": prompt(5), "max_tokens": 4000, "stream": True}
        with server.http.stream("POST", "/v1/completions", json=body) as reply:
            lines = reply.iter_lines()
            next(lines)
            os.truncate(weights, 4096)
            [error] = [line for line in lines if '"error"' in line]
        assert "an expert could not be read" in error and "model.safetensors has changed" in error
        assert str(tmp_path) not in error

        shutil.copyfile(sparse / weights.name, weights)
        assert scores(server, prompt(20, 20)) == expected[20]

        # Nor does a change go unseen while the model is idle.
        unloads = server.log().count("unloading")
        weights.touch()
        assert scores(server, prompt(20, 20)) == expected[20]
        assert server.log().count("unloading") == unloads + 1
