"""A random mixture of experts with a tokenizer, just large enough that a budget can be too small for it."""

import re
import subprocess

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

MIB = 2**20
EXPERTS = 4 * 64
EXPERT_BYTES = 3 * 256 * 256 * 2
TOKEN_BYTES = 4 * 2 * 256 * 2


def save_sparse_model(folder):
    config = AutoConfig.for_model(
        "granitemoe",
        vocab_size=256,
        hidden_size=256,
        intermediate_size=256,
        num_hidden_layers=4,
        num_attention_heads=4,
        num_local_experts=64,
        num_experts_per_tok=2,
        max_position_embeddings=4096,
        initializer_range=0.08,
        attention_multiplier=0.125,
        eos_token_id=None,
    )
    return save_with_tokenizer(config, folder)


def save_with_tokenizer(config, folder):
    """Random weights, and a token for each byte."""
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    return save_byte_tokenizer(folder)


def save_byte_tokenizer(folder):
    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: token for token, letter in enumerate(letters)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    template = "{% for message in messages %}{{ message.content }}{% endfor %}"
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, chat_template=template).save_pretrained(folder)
    return folder


def least_mib(build, folder, *flags):
    """What a refusal says would do."""
    command = [build / "turing", "plan", folder, "--device", "cpu", "--memory", "1M", *flags]
    refusal = subprocess.run(command, capture_output=True, text=True).stderr
    return int(re.search(r"the model needs (\d+) MiB", refusal)[1])
