"""Prints the experts that transformers chooses in some chats, for expert_replay.

The chats are the JSON lines that `experts.py --chats` saves. Each line printed is a layer, a step's rows, and
how many of them chose each expert.
"""

import argparse
import json
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

STEP_ROWS = 512


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a Granite-MoE folder or hub id")
    parser.add_argument("chats", type=Path)
    arguments = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32)
    experts = model.config.num_local_experts

    chosen: list[torch.Tensor] = []  # [tokens, chosen] for each layer

    def note(router: torch.nn.Module, inputs: tuple[torch.Tensor], _: object) -> None:
        logits = inputs[0].flatten(end_dim=-2) @ next(router.parameters()).T
        chosen.append(logits.topk(model.config.num_experts_per_tok).indices)

    for name, module in model.named_modules():
        if name.endswith(".router"):
            module.register_forward_hook(note)

    print(model.config.num_hidden_layers, experts)
    for line in arguments.chats.read_text().splitlines():
        chat = json.loads(line)
        question = [{"role": "user", "content": chat["prompt"]}]
        text = tokenizer.apply_chat_template(question, add_generation_prompt=True, tokenize=False)
        prompt = tokenizer.encode(str(text))
        tokens = prompt + tokenizer.encode(chat["reply"], add_special_tokens=False)
        chosen.clear()
        with torch.no_grad():
            model(torch.tensor([tokens]), use_cache=False, logits_to_keep=1)
        starts = [*range(0, len(prompt), STEP_ROWS), *range(len(prompt), len(tokens))]
        for start, end in zip(starts, [*starts[1:], len(tokens)], strict=True):
            for layer, choices in enumerate(chosen):
                print(layer, end - start, *choices[start:end].flatten().bincount(minlength=experts).tolist())


if __name__ == "__main__":
    main()
