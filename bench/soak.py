"""Overloads `turing serve` for minutes, with clients that leave and requests that are malformed.

It first measures how many requests a second the server can finish, then offers a multiple of that. It fails
if a request gets neither an answer nor a clean refusal, if a higher lane loses more than a lower one, if
memory grows, or if a page stays held.
"""

import argparse
import http.client
import json
import random
import re
import socket
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

LANES = {"interactive": 0.15, "batch": 0.25, "background": 0.6}  # shares of the requests
# What the end of a complete stream holds.
ENDINGS = {"/v1/chat/completions": b"[DONE]", "/v1/messages": b"message_stop", "/api/chat": b'"done":true'}
OUTCOMES = ("answered", "refused", "shed", "left", "malformed", "UNCLEAN")
WORDS = "the a river stone lamp carries beneath quiet northern market winter and over seven".split()  # noqa: SIM905
PATIENCE = 900


@dataclass
class Visit:
    path: str
    lane: str
    body: bytes
    is_streamed: bool
    is_malformed: bool = False
    leaves_after: float | None = None


def ordinary_visit(rng: random.Random, model: str) -> Visit:
    path, is_streamed = rng.choice(list(ENDINGS)), rng.random() < 0.5
    shared = " ".join(random.Random(rng.randrange(4)).choices(WORDS, k=60))
    text = f"{shared} {' '.join(rng.choices(WORDS, k=rng.randrange(10, 400)))}\nTell a story about that."
    tokens = rng.randrange(8, 120)
    body = {"model": model, "messages": [{"role": "user", "content": text}], "stream": is_streamed}
    body |= {"options": {"num_predict": tokens}} if path == "/api/chat" else {"max_tokens": tokens}
    (lane,) = rng.choices(list(LANES), list(LANES.values()))
    return Visit(path, lane, json.dumps(body).encode(), is_streamed)


def unruly_visit(rng: random.Random, model: str) -> Visit:
    visit, chance = ordinary_visit(rng, model), rng.random()
    if chance < 0.05:
        cut, wrong = visit.body[: rng.randrange(len(visit.body))], visit.body.replace(b'"user"', b"7")
        visit.body, visit.is_malformed = rng.choice([cut, wrong, rng.randbytes(200), b"[" * 9999]), True
    elif chance < 0.15:
        visit.leaves_after = rng.expovariate(0.5)
    return visit


def outcome_of(visit: Visit, response: http.client.HTTPResponse) -> str:
    body = response.read()
    if visit.is_malformed:
        return "malformed" if response.status == 400 and "error" in json.loads(body) else "UNCLEAN"
    if response.status in (429, 503) and response.getheader("Retry-After") and "error" in json.loads(body):
        return "refused" if response.status == 429 else "shed"
    if response.status != 200:
        return "UNCLEAN"
    last = json.loads(body) if not visit.is_streamed else body.strip().splitlines()[-1]
    if not visit.is_streamed:
        return "answered" if "usage" in last or "eval_count" in last else "UNCLEAN"
    return "answered" if ENDINGS[visit.path] in last else "shed" if b'"error"' in last else "UNCLEAN"


def pay(visit: Visit, port: int) -> tuple[str, str]:
    try:
        with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)) as connection:
            connection.request("POST", visit.path, visit.body, {"X-Turing-Lane": visit.lane})
            if visit.leaves_after is None:
                return visit.lane, outcome_of(visit, connection.getresponse())
            time.sleep(visit.leaves_after)
            return visit.lane, "left"
    except (OSError, ValueError, http.client.HTTPException) as error:
        print(f"{visit.path}: {error!r}")
        return visit.lane, "UNCLEAN"


def metric(port: int, pattern: str) -> float:
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)) as connection:
        connection.request("GET", "/metrics")
        text = connection.getresponse().read().decode()
    return sum(map(float, re.findall(rf"^{pattern}\S* (\S+)$", text, re.MULTILINE)))


@contextmanager
def serving(command: list[str]) -> Iterator[int]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.NamedTemporaryFile() as file:
        log = Path(file.name)
        server = subprocess.Popen([*command, "--host", "127.0.0.1", "--port", str(port)], stderr=file)
        try:
            while server.poll() is None and "listening" not in log.read_text():
                time.sleep(0.1)
            print(log.read_text(), end="")
            yield port
        finally:
            server.terminate()
            if server.wait() != 0:
                raise SystemExit(
                    f"the server ended with status {server.returncode}:\n{log.read_text()[-6000:]}"
                )


def measure_capacity(rng: random.Random, model: str, port: int, requests: int) -> float:
    visits = [ordinary_visit(rng, model) for _ in range(requests)]
    for visit in visits:
        visit.lane = "interactive"  # which is never shed
    start = time.monotonic()
    with ThreadPoolExecutor(16) as clients:
        answered = sum(outcome == "answered" for _, outcome in clients.map(pay, visits, [port] * requests))
    return answered / (time.monotonic() - start)


def overload(
    rng: random.Random, model: str, port: int, rate: float, seconds: int
) -> tuple[Counter[tuple[str, str]], list[float]]:
    """The outcomes by lane, and the resident megabytes after each tenth of the time."""
    memory, visits = [], []
    start = due = time.monotonic()
    with ThreadPoolExecutor(1000) as clients:
        for tenth in range(1, 11):
            while due < start + seconds * tenth / 10:
                time.sleep(max(due - time.monotonic(), 0))
                visits.append(clients.submit(pay, unruly_visit(rng, model), port))
                due += rng.expovariate(rate)
            memory.append(metric(port, "process_resident_memory_bytes") / 1e6)
    return Counter(visit.result() for visit in visits), memory


def report(outcomes: Counter[tuple[str, str]], memory: list[float], held: float) -> list[str]:
    """Prints the figures, and returns the faults."""
    print(f"| Lane | {' | '.join(OUTCOMES)} |\n{'| --- ' * (len(OUTCOMES) + 1)}|")
    losses = []
    for lane in LANES:
        print(f"| {lane} | {' | '.join(str(outcomes[lane, outcome]) for outcome in OUTCOMES)} |")
        lost = outcomes[lane, "refused"] + outcomes[lane, "shed"]
        losses.append(lost / max(lost + outcomes[lane, "answered"], 1))
    print(f"resident MB: {' '.join(f'{size:.0f}' for size in memory)}; pages held at the end: {held:.0f}")
    faults = {
        "a request ended uncleanly": any(outcomes[lane, "UNCLEAN"] for lane in LANES),
        "a higher lane lost more than a lower one": losses != sorted(losses),
        "memory grew by 5% in the second half": max(memory[5:]) > 1.05 * max(memory[:5]),
        "pages stayed held": held > 0,
    }
    return [fault for fault, happened in faults.items() if happened]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to `turing serve`.")
    parser.add_argument("model")
    parser.add_argument("--turing", default=str(Path(__file__).parent.parent / "build" / "turing"))
    parser.add_argument("--seconds", type=int, default=600)
    parser.add_argument("--overload", type=float, default=4)
    parser.add_argument("--calibration", type=int, default=96, help="requests that measure the capacity")
    arguments, flags = parser.parse_known_args()

    rng = random.Random(0)
    with serving([arguments.turing, "serve", arguments.model, "--speculate", "off", *flags]) as port:
        capacity = measure_capacity(rng, arguments.model, port, arguments.calibration)
        print(f"capacity: {capacity:.2f} requests a second")
        outcomes, memory = overload(
            rng, arguments.model, port, capacity * arguments.overload, arguments.seconds
        )
        time.sleep(2)  # for the last client's leaving to reach the engine
        faults = report(outcomes, memory, metric(port, r'turing_cache_pages\S*state="held"'))
        print(f"pre-emptions: {metric(port, 'turing_preemptions_total'):.0f}")
    raise SystemExit("; ".join(faults) or None)


if __name__ == "__main__":
    main()
