"""Times `turing serve` over HTTP: many streams, a repeated prompt, and streams beside long prompts.

docs/scheduling.md describes each measure. The clients run on the server's own cores.
"""

import argparse
import json
import random
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from statistics import median, quantiles
from threading import Event
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener

from speed import BENCH, print_row, report_of

STREAMS = 8
DEPTH = 16
LONG_PROMPT = 2000
# A stream withholds part of a character, so every reply is this token, which is text in every vocabulary.
SPOKEN_TOKEN = 1000


def random_prompt(tokens: int) -> list[int]:
    return [random.randrange(300, 30000) for _ in range(tokens)]


class Client:
    def __init__(self, url: str, model: str, pid: int) -> None:
        self.url, self.model, self.pid = url, model, pid
        self.opener = build_opener(ProxyHandler({}))

    def arrivals(self, prompt: list[int], tokens: int, lane: str = "interactive") -> Iterator[float]:
        """When each token of a greedy reply arrives."""
        body = {"model": self.model, "prompt": prompt, "max_tokens": tokens, "temperature": 0}
        body |= {"stream": True, "logit_bias": {SPOKEN_TOKEN: 100}}
        headers = {"Content-Type": "application/json", "X-Turing-Lane": lane}
        heard = 0
        with self.opener.open(
            Request(f"{self.url}/v1/completions", json.dumps(body).encode(), headers)
        ) as reply:
            for line in reply:
                if line.startswith(b"data: {") and json.loads(line[6:])["choices"][0]["text"]:
                    heard += 1
                    yield time.perf_counter()
        if heard != tokens:
            raise SystemExit(f"a reply of {tokens} tokens came in {heard} pieces")

    def first_token_seconds(self, prompt: list[int], lane: str = "interactive") -> float:
        start = time.perf_counter()
        [arrival] = self.arrivals(prompt, 1, lane)
        return arrival - start

    def streams(self, count: int, tokens: int) -> list[list[float]]:
        with ThreadPoolExecutor(count) as pool:
            return list(pool.map(lambda _: list(self.arrivals(random_prompt(DEPTH), tokens)), range(count)))


@contextmanager
def served(arguments: argparse.Namespace, file: Path | str, *flags: str) -> Iterator[Client]:
    command = [str(arguments.turing), "serve", str(file), "--port", "0", "--device", "cpu"]
    command += ["--speculate", "off"]  # replies to random tokens loop, which would flatter the speed
    command += ["--threads", str(arguments.threads), "--alias", f"timed={file}", *flags]
    with (
        subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server,
        ThreadPoolExecutor(1) as pool,
    ):
        assert server.stderr is not None
        try:
            address = next(filter(None, (re.search(r"http://[\w.:]+", line) for line in server.stderr)), None)
            if address is None:
                raise SystemExit(f"{' '.join(command)} failed")
            pool.submit(server.stderr.read)
            client = Client(address[0], "timed", server.pid)
            client.first_token_seconds(random_prompt(64))  # touches the weights
            yield client
        finally:
            server.terminate()


def our_decode(arguments: argparse.Namespace, file: Path) -> float:
    """From the moment when every stream has begun until the last one ends."""
    with served(arguments, file) as client:
        streams = client.streams(STREAMS, arguments.tokens + 1)
    start, end = max(stream[0] for stream in streams), max(stream[-1] for stream in streams)
    return sum(arrival > start for stream in streams for arrival in stream) / (end - start)


def peer_decode(arguments: argparse.Namespace, file: Path) -> float:
    command = [sys.executable, str(BENCH / "llama_cpp_peer.py"), str(file), "--sequences", str(STREAMS)]
    command += ["--threads", str(arguments.threads), "--prompt-tokens", str(DEPTH), "--depth", str(DEPTH)]
    return float(report_of([*command, "--tokens", str(arguments.tokens)])["decode"][0]["tokens_per_second"])


def measure_decode(arguments: argparse.Namespace, file: Path) -> dict[str, Any]:
    ours: list[float] = []
    peer: list[float] = []
    sides = [(ours, our_decode), (peer, peer_decode)]
    for _ in range(arguments.rounds):
        for rates, measure in sides:
            rates.append(measure(arguments, file))
        sides.reverse()
    ratios = [mine / theirs for mine, theirs in zip(ours, peer, strict=True)]
    return {
        "Turing, tokens/s": f"{median(ours):.0f}",
        "llama.cpp": f"{median(peer):.0f}",
        "Ratio (range)": f"{median(ratios):.1f} ({min(ratios):.1f}-{max(ratios):.1f})",
    }


def measure_repeat(arguments: argparse.Namespace, file: Path) -> dict[str, Any]:
    with served(arguments, file) as client:
        prompts = [random_prompt(LONG_PROMPT) for _ in range(arguments.rounds)]
        first = median(client.first_token_seconds(prompt) for prompt in prompts)
        again = median(client.first_token_seconds(prompt) for prompt in prompts)
    return {
        "First token, ms": f"{first * 1e3:.0f}",
        "Again": f"{again * 1e3:.1f}",
        "Ratio": f"{first / again:.0f}",
    }


def batch_prefill_rate(client: Client, prompts: int) -> float:
    seconds = sum(client.first_token_seconds(random_prompt(LONG_PROMPT), "batch") for _ in range(prompts))
    return prompts * LONG_PROMPT / seconds


def beside_streams(client: Client, count: int, prompts: int) -> tuple[float, list[list[float]]]:
    """The rate of batch prompts, and the arrivals of the streams that run for as long as they do."""
    done = Event()

    def follow(stream: Iterator[float]) -> list[float]:
        arrivals = []
        for arrival in stream:
            arrivals.append(arrival)
            if done.is_set():
                return arrivals
        raise SystemExit("a stream ended before the prompts did")

    streams = [client.arrivals(random_prompt(DEPTH), LONG_PROMPT) for _ in range(count)]
    for stream in streams:
        next(stream)
    with ThreadPoolExecutor(count) as pool:
        followed = pool.map(follow, streams)
        start = time.perf_counter()
        try:
            rate = batch_prefill_rate(client, prompts)
        finally:
            done.set()
        return rate, [[arrival for arrival in stream if arrival > start] for stream in followed]


def median_and_p99(streams: list[list[float]]) -> tuple[float, float]:
    gaps = [1e3 * (later - earlier) for stream in streams for earlier, later in pairwise(stream)]
    return median(gaps), quantiles(gaps, n=100, method="inclusive")[98]


def measure_mixed(arguments: argparse.Namespace, file: Path) -> dict[str, Any]:
    solo_rates, shares, quiet_streams, busy_streams = [], [], [], []
    with served(arguments, file) as client:
        for _ in range(arguments.rounds):
            solo_rates.append(batch_prefill_rate(client, 1))
            rate, streams = beside_streams(client, arguments.streams, 2)
            shares.append(rate / solo_rates[-1])
            busy_streams += streams
            quiet_streams += client.streams(len(streams), len(streams[0]))
    quiet, busy = median_and_p99(quiet_streams), median_and_p99(busy_streams)
    return {
        "Streams": arguments.streams,
        "Quiet P50, P99, ms": "{:.1f}, {:.1f}".format(*quiet),
        "With prompts": "{:.1f}, {:.1f}".format(*busy),
        "P99 over quiet P99 (over P50)": f"{busy[1] / quiet[1]:.1f} ({busy[1] / quiet[0]:.1f})",
        "Prefill alone, tokens/s": f"{median(solo_rates):.0f}",
        "Kept (range)": f"{median(shares):.0%} ({min(shares):.0%}-{max(shares):.0%})",
    }


MEASURES = {"decode": measure_decode, "repeat": measure_repeat, "mixed": measure_mixed}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--measures", nargs="+", choices=MEASURES, default=list(MEASURES))
    parser.add_argument("--turing", type=Path, default=BENCH.parent / "build" / "turing")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--tokens", type=int, default=64, help="for decode, in each stream")
    parser.add_argument("--streams", type=int, default=1, help="for mixed, beside the long prompts")
    arguments = parser.parse_args()

    for name in arguments.measures:
        rows = [{"File": file.stem, **MEASURES[name](arguments, file)} for file in arguments.files]
        for cells in (rows[0], ["---"] * len(rows[0]), *(row.values() for row in rows)):
            print_row(map(str, cells))
        print(flush=True)


if __name__ == "__main__":
    main()
