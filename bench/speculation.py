"""Times speculation against plain decoding, by drafter and category; docs/speculation.md has the method.

PROMPTS is Spec-Bench's question.jsonl. A mode is NAME=OPTIONS, with tests/engine/speculation_probe.cpp's
options as a JSON object. Every mode answers each prompt in turn, and must give the plain reply.
"""

import argparse
import json
import subprocess
import tomllib
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

BENCH = Path(__file__).resolve().parent
CHAT = {"writing", "roleplay", "reasoning", "math", "coding", "extraction", "stem", "humanities"}
WHOLE = "all Spec-Bench"
EDITING = "editing"
EDITING_TOKENS = 256


@dataclass
class Total:
    tokens: int = 0
    steps: int = 0
    seconds: float = 0

    def add(self, answer: dict[str, Any]) -> None:
        self.tokens += answer["tokens"]
        self.steps += answer["steps"]
        self.seconds += answer["seconds"]


class Engine:
    def __init__(self, stack: ExitStack, arguments: argparse.Namespace, options: dict[str, Any]) -> None:
        self.settings = {"draft_tokens": options.pop("draft_tokens")} if "draft_tokens" in options else {}
        common = {"threads": 0, "context": 4096, "sequences": arguments.streams, "quant": arguments.quant}
        command = [arguments.build / "speculation_probe", arguments.model, json.dumps(common | options)]
        pipe = subprocess.PIPE
        self.process = stack.enter_context(subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True))

    def serve(self, requests: list[dict[str, Any]]) -> Any:
        assert self.process.stdin and self.process.stdout
        print(
            json.dumps([request | self.settings for request in requests]), file=self.process.stdin, flush=True
        )
        return json.loads(self.process.stdout.readline())


def prompts_by_category(path: Path) -> dict[str, list[str]]:
    prompts = defaultdict(list)
    for line in path.read_text().splitlines():
        question = json.loads(line)
        prompts["chat" if question["category"] in CHAT else question["category"]].append(question["turns"][0])
    for edit in tomllib.loads((BENCH / "editing_prompts.toml").read_text())["prompts"]:
        code = f"```{edit['language']}\n{edit['code']}```"
        prompts[EDITING].append(f"{code}\n\n{edit['change']} Reply with the whole new code.")
    return prompts


def loops(tokens: list[int]) -> bool:
    """Whether it ends with a stretch that has come three times in a row, or twice if it is long."""
    for period in range(1, len(tokens) // 2 + 1):
        repeated = max(24, 2 * period) if period < 24 else period
        if repeated + period <= len(tokens) and tokens[-repeated:] == tokens[-repeated - period : -period]:
            return True
    return False


def print_table(totals: dict[str, dict[str, Total]], streams: int) -> None:
    """Each cell has tokens a pass, and the speed against plain decoding."""
    names = list(next(iter(totals.values())))[1:]
    print("| Category | Tokens | Plain, tokens/s | " + " | ".join(names) + " |")
    for category, by_mode in sorted(
        totals.items(), key=lambda entry: (entry[0] == EDITING, entry[0] == WHOLE)
    ):
        plain = by_mode["plain"]
        cells = [
            f"{total.tokens / total.steps:.2f}, " * (streams == 1)
            + f"{total.tokens / total.seconds * plain.seconds / plain.tokens:.2f}x"
            for total in map(by_mode.__getitem__, names)
        ]
        print(f"| {category} | {plain.tokens} | {plain.tokens / plain.seconds:.1f} | {' | '.join(cells)} |")


def measure(engines: dict[str, Engine], arguments: argparse.Namespace) -> None:
    totals: dict[str, dict[str, Total]] = defaultdict(lambda: {name: Total() for name in engines})
    order, looping = list(engines), 0
    for category, prompts in prompts_by_category(arguments.prompts).items():
        if arguments.categories and category not in arguments.categories:
            continue
        settings = {
            "max_tokens": EDITING_TOKENS if category == EDITING else arguments.tokens,
            "temperature": arguments.temperature,
        }
        requests = [
            {"messages": [{"role": "user", "content": prompt}], "seed": seed} | settings
            for seed, prompt in enumerate(prompts[:: 1 if category == EDITING else arguments.every])
        ]
        for first in range(0, len(requests) - arguments.streams + 1, arguments.streams):
            order = order[1:] + order[:1]
            answers = {
                name: engines[name].serve(requests[first : first + arguments.streams]) for name in order
            }
            replies = {name: [reply["tokens"] for reply in answers[name]["replies"]] for name in order}
            assert all(tokens == replies["plain"] for tokens in replies.values()), (
                f"{category} {first} differs"
            )
            if any(map(loops, replies["plain"])):
                looping += 1
                continue
            for name, answer in answers.items():
                totals[category][name].add(answer)
                if category != EDITING:
                    totals[WHOLE][name].add(answer)
    print_table(totals, arguments.streams)
    print(f"{looping} left out for a reply that loops")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("prompts", type=Path)
    parser.add_argument("modes", nargs="*", default=["default={}"])
    parser.add_argument("--build", type=Path, default=BENCH.parent / "build")
    parser.add_argument("--quant", default="")
    parser.add_argument("--categories", nargs="+")
    parser.add_argument("--every", type=int, default=1, help="take one of Spec-Bench's prompts in this many")
    parser.add_argument("--tokens", type=int, default=128, help="the most in a reply to one of those")
    parser.add_argument("--temperature", type=float, default=0)
    parser.add_argument("--streams", type=int, default=1)
    arguments = parser.parse_args()
    modes = {"plain": {"is_on": False}}
    modes |= {name: json.loads(options) for name, options in (mode.split("=", 1) for mode in arguments.modes)}
    with ExitStack() as stack:
        measure({name: Engine(stack, arguments, options) for name, options in modes.items()}, arguments)


if __name__ == "__main__":
    main()
