"""`turing plan` says what `run` and `serve` then do."""

import re

import pytest
from cli.oracle import SMOL
from server.serving import Server
from support.sparse_model import least_mib


def plan(turing, *arguments):
    output, _ = turing("plan", SMOL, "--device", "cpu", *arguments)
    return dict(line.split(None, 1) for line in output.splitlines())


def first_number(text):
    return int(re.search(r"\d+", text)[0])


def test_run_takes_the_planned_context_and_no_longer_one(turing, smol):
    flags = ["--memory", "450M"]
    planned = plan(turing, *flags)
    longest = first_number(planned["longest"])
    assert 256 < first_number(planned["context"]) == longest < 8192
    assert planned["total"].endswith("of the 450 MiB that it may take")

    run = ["run", SMOL, "Hi", "--max-tokens", "1", "--device", "cpu", *flags]
    assert f"a context of {longest} tokens" in turing(*run)[1]
    too_long = ["--context", str(longest + 1)]
    assert (
        turing(*run, *too_long, status=1)[1]
        == turing("plan", SMOL, "--device", "cpu", *flags, *too_long, status=1)[1]
    )


@pytest.mark.parametrize("flags", [["--memory", "600M"], ["--context", "100", "--parallel", "3"]])
def test_serve_follows_the_plan(build, turing, smol, flags):
    planned = plan(turing, "--serve", *flags)
    cached = first_number(planned["cache"].split("for")[1])
    total = planned["total"].split(" of ")[0]
    with Server(build, SMOL, "--device", "cpu", *flags) as server:
        assert (
            f"a context of {planned['context']}, a cache of {cached}, up to {total} of memory" in server.log()
        )


def plan_elsewhere(turing, model, *arguments):
    output, notices = turing("plan", model, *arguments)
    return dict(line.split(None, 1) for line in output.splitlines()) | {"notices": notices}


def test_a_described_machine_gets_a_placement_and_an_estimate(build, turing, smol, sparse):
    def speed(planned):
        return float(re.match(r"about ([\d.]+) tokens/s", planned["estimate"])[1])

    roomy = plan_elsewhere(turing, SMOL, "--ram", "256G", "--vram", "24G")
    assert roomy["device"] == "cuda" and roomy["bandwidth"] == "vram 950 GB/s (assumed)"

    slow, fast = (
        plan_elsewhere(turing, SMOL, "--ram", "8G", "--vram", "700M", "--bandwidth", f"ram={rate}")
        for rate in (20, 40)
    )
    assert slow["device"] == "cpu" and "not the GPU: the model needs" in slow["notices"]
    assert speed(fast) == pytest.approx(2 * speed(slow), rel=0.02)

    least = least_mib(build, sparse)
    tight, looser, whole = (
        plan_elsewhere(turing, sparse, "--ram", f"{least + more}M") for more in (5, 50, 500)
    )
    assert "on disk" in tight["experts"] and whole["experts"] == "96 MiB, all resident"
    assert speed(tight) < speed(looser) < speed(whole)
    assert "in host memory" in plan_elsewhere(turing, sparse, "--ram", "8G", "--vram", "760M")["experts"]
