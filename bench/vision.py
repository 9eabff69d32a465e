"""Has a vision model read documents in Turing and in transformers, in turns, and times the first token.

Both start from a file's bytes, with the model loaded and used once. docs/vision.md describes each measure.
"""

import argparse
import base64
import io
import json
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import pairwise, takewhile
from pathlib import Path
from statistics import median, quantiles
from typing import Any
from urllib.request import Request

import pypdfium2
import torch
from documents import DOCUMENTS, Document
from PIL import Image
from serving import DEPTH, Client, random_prompt, served
from speed import BENCH, print_row
from transformers import AutoModelForImageTextToText, AutoProcessor

REPLY_TOKENS = 24


@dataclass
class Reading:
    seconds: float  # to the first token
    text: str


class Peer:
    def __init__(self, name: str) -> None:
        self.processor: Any = AutoProcessor.from_pretrained(name)  # type: ignore[no-untyped-call]
        self.model: Any = AutoModelForImageTextToText.from_pretrained(name, dtype=torch.float32)
        self.arrivals: list[float] = []

    def put(self, _tokens: torch.Tensor) -> None:
        """`generate` calls this with the prompt, and then with each token."""
        self.arrivals.append(time.perf_counter())

    def end(self) -> None:
        pass

    def read(self, document: Document, **options: Any) -> Reading:
        start, self.arrivals = time.perf_counter(), []
        if document.name.endswith(".pdf"):
            page = pypdfium2.PdfDocument(document.data)[0]
            longest = self.processor.image_processor.size["longest_edge"]
            picture = page.render(scale=longest / max(page.get_size())).to_pil()
        else:
            picture = Image.open(io.BytesIO(document.data))
        content = [{"type": "image"}, {"type": "text", "text": document.question}]
        text = self.processor.apply_chat_template(
            [{"role": "user", "content": content}], add_generation_prompt=True
        )
        inputs = self.processor(text=text, images=[picture], return_tensors="pt", **options)
        tokens = self.model.generate(**inputs, max_new_tokens=REPLY_TOKENS, do_sample=False, streamer=self)
        reply = tokens[0, inputs["input_ids"].shape[1] :]
        return Reading(
            self.arrivals[1] - start, self.processor.decode(reply, skip_special_tokens=True).strip()
        )


def read(client: Client, document: Document, salt: str = "", detail: str = "auto") -> Reading:
    """Nothing is cached, except under the same salt."""
    start = time.perf_counter()
    url = "data:application/octet-stream;base64," + base64.b64encode(document.data).decode()
    content = [
        {"type": "image_url", "image_url": {"url": url, "detail": detail}},
        {"type": "text", "text": document.question},
    ]
    body = {"model": client.model, "messages": [{"role": "user", "content": content}], "stream": True}
    body |= {"max_tokens": REPLY_TOKENS, "temperature": 0, "cache_salt": salt or uuid.uuid4().hex}
    headers = {"Content-Type": "application/json"}
    pieces = []
    with client.opener.open(
        Request(f"{client.url}/v1/chat/completions", json.dumps(body).encode(), headers)
    ) as reply:
        for line in reply:
            if line.startswith(b"data: {") and (
                text := json.loads(line[6:])["choices"][0]["delta"].get("content")
            ):
                pieces.append((time.perf_counter() - start, text))
    return Reading(pieces[0][0], "".join(text for _, text in pieces).strip())


def compare(peer: Peer, clients: dict[str, Client], rounds: int) -> None:
    print_row(["Document", "Engine", "First token, s", "Sooner by", "Reply"])
    print_row(["---"] * 5)
    for document in DOCUMENTS:
        theirs: list[Reading] = []
        ours: dict[str, list[Reading]] = {name: [] for name in clients}
        for _ in range(rounds):
            theirs.append(peer.read(document))
            for name, client in clients.items():
                ours[name].append(read(client, document))
        for name, readings in ({"transformers": theirs} | ours).items():
            seconds = median(reading.seconds for reading in readings)
            ratio = median(a.seconds / b.seconds for a, b in zip(theirs, readings, strict=True))
            verdict = "right" if document.figure in readings[0].text else "WRONG"
            print_row(
                [document.name, name, f"{seconds:.2f}", f"{ratio:.2f}", f"{verdict}: {readings[0].text!r}"]
            )


def gaps(arrivals: Iterator[float]) -> str:
    milliseconds = [1000 * (b - a) for a, b in pairwise(arrivals)]
    return f"median {median(milliseconds):.1f} ms, P99 {quantiles(milliseconds, n=100)[-1]:.1f} ms"


def measure_sharing(client: Client) -> None:
    document = DOCUMENTS[0]
    print("A stream's gaps alone:", gaps(client.arrivals(random_prompt(DEPTH), 200)))
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(read, client, document, "twice")
        beside = takewhile(lambda _: not first.done(), client.arrivals(random_prompt(DEPTH), 4000))
        print("While an image is read:", gaps(beside))
        del beside  # which closes the stream
    print(f"That image's first token: {first.result().seconds:.2f} s")
    second = read(client, document._replace(question="Who is it from?"), "twice")
    print(f"A second question's: {second.seconds:.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolVLM-256M-Instruct")
    parser.add_argument("--turing", type=Path, default=BENCH.parent / "build" / "turing")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)

    peer = Peer(arguments.model)
    peer.read(DOCUMENTS[0], do_image_splitting=False)
    with ExitStack() as servers:
        clients = {
            name: servers.enter_context(served(arguments, arguments.model, *flags))
            for name, flags in (("Turing", []), ("Turing, Q8_0", ["--quant", "q8_0"]))
        }
        for client in clients.values():
            read(client, DOCUMENTS[0], detail="low")
        compare(peer, clients, arguments.rounds)
        measure_sharing(clients["Turing, Q8_0"])


if __name__ == "__main__":
    main()
