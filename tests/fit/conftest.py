import random
import subprocess

import pytest
import torch
from support.sparse_model import save_with_tokenizer
from transformers import AutoModelForCausalLM, LlamaConfig


@pytest.fixture(scope="package")
def turing(build):
    def call(*words, status=0):
        where = [] if words[0] == "show" else ["--device", "cpu", "--threads", "1"]
        command = [build / "turing", *map(str, words), *where]
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
        )
        assert done.returncode == status, done.stderr
        return done

    return call


@pytest.fixture(scope="package")
def llama(tmp_path_factory):
    """Random, with a token for each byte. Its head is sharpened, so that lossy modes show."""
    config = LlamaConfig(
        vocab_size=256,
        hidden_size=64,
        intermediate_size=256,
        num_hidden_layers=2,
        num_attention_heads=1,
        max_position_embeddings=1024,
        initializer_range=0.08,
        eos_token_id=None,
    )
    folder = save_with_tokenizer(config, tmp_path_factory.mktemp("modes") / "llama")
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    model.lm_head.weight.data *= 2
    model.save_pretrained(folder)
    return folder


@pytest.fixture(scope="package")
def text(llama):
    path = llama.parent / "letters.txt"
    path.write_text("".join(random.Random(0).choices("abcdefghijklmnopqrstuvwxyz    .", k=2048)))
    return path


@pytest.fixture(scope="package")
def calibrate(turing, text):
    def call(model, output, *flags, status=0):
        sizes = ["--context", "512", "--fit-tokens", "1024", "--price-tokens", "512"]
        return turing("calibrate", model, "-o", output, "--text", text, *sizes, *flags, status=status)

    return call


@pytest.fixture(scope="package")
def calibrated(calibrate, llama):
    """With all the usual modes."""
    path = llama.parent / "calibrated.tgate"
    calibrate(llama, path)
    return path
