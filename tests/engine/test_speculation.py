"""Lookup and the grammar draft for real models, and change nothing."""

import pytest
from engine.speculation import accepted_with_the_same_replies, batches_of_every_kind
from models.tiny_checkpoints import build_model
from models.tiny_hybrids import build_hybrid
from models.tiny_latent import build_model as build_latent
from models.tiny_mixtures import build_mixture
from support.sparse_model import save_byte_tokenizer

MODELS = {
    "gpt2": build_model,
    "gemma3_text": build_model,
    "gpt_oss": build_mixture,
    "qwen3_next": build_hybrid,
    "deepseek_v3": build_latent,
    "glm5_next": build_latent,
}


@pytest.mark.parametrize("family", MODELS)
def test_a_family_gives_the_same_replies(build, tmp_path, family):
    MODELS[family](family).save_pretrained(tmp_path)
    save_byte_tokenizer(tmp_path)
    accepted = accepted_with_the_same_replies(build, tmp_path, batches_of_every_kind())
    assert accepted["lookup"] > 10 and accepted["grammar"] > 5


def test_a_real_model_edits_code_in_few_steps(build, hub_folder):
    code = "def mean(values):\n    total = 0\n    for value in values:\n        total += value\n"
    code += "    return total / len(values)"
    messages = [{"role": "user", "content": f"Rename the function to average.\n\n```python\n{code}\n```"}]
    batches = [[{"messages": messages, "max_tokens": 32, "logprobs": True}]]
    model = hub_folder("HuggingFaceTB/SmolLM2-135M-Instruct")
    assert accepted_with_the_same_replies(build, model, batches, context=256)["lookup"] > 12
