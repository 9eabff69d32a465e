"""A mixture that does not fit the GPU, from the plan to the server's answer."""

import re
import subprocess

import pytest
from server.serving import Server
from server.test_experts import prompt, scores, split
from support.sparse_model import EXPERT_BYTES, EXPERTS, MIB

FLAGS = ["--device", "cuda", "--context", "4096"]


def test_the_least_budget_gives_slots_from_lent_pages_and_the_same_bits(programs, sparse):
    tokens = prompt(3)
    with Server(programs, sparse, *FLAGS) as server:
        expected = scores(server, tokens, 4)

    plan = [programs / "turing", "plan", sparse, "--serve", "--memory", "1M", *FLAGS]
    least = re.search(
        r"the model needs (\d+) MiB", subprocess.run(plan, capture_output=True, text=True).stderr
    )[1]
    with Server(programs, sparse, *FLAGS, "--memory", f"{least}M", "--no-cpu-experts") as server:
        assert f"of the {EXPERTS} experts" in server.log()
        at_rest = split(server)[0]
        assert at_rest > 14 * MIB  # of the 16 that the context's pages take
        assert scores(server, tokens, 4) == expected
        assert split(server)[0] <= at_rest - 4 * EXPERT_BYTES
        assert server.metric("turing_expert_lookups_total", phase="decode", outcome="miss") > 0

    with Server(programs, sparse, *FLAGS, "--memory", f"{least}M") as server:
        assert scores(server, tokens, 4) == pytest.approx(expected, abs=0.02)
