import shutil
import subprocess

import pytest
from support.sparse_model import save_with_tokenizer
from transformers import LlamaConfig


@pytest.fixture(scope="session")
def dense(tmp_path_factory):
    config = LlamaConfig(
        vocab_size=256,
        hidden_size=256,
        intermediate_size=256,
        num_hidden_layers=6,
        num_attention_heads=4,
        initializer_range=0.08,
        eos_token_id=None,
    )
    return save_with_tokenizer(config, tmp_path_factory.mktemp("split") / "dense")


@pytest.fixture(params=["emulated", "gpu"])
def programs(request, build, dense, tmp_path):
    """A folder whose `turing` and probes have a GPU."""
    if request.param == "gpu":
        plan = [build / "turing", "plan", dense, "--device", "cuda"]
        refusal = subprocess.run(plan, capture_output=True, text=True).stderr
        if "no CUDA module" in refusal or "no NVIDIA" in refusal:
            pytest.skip(refusal)
        return build
    for name in ("turing", "logits_probe", "speculation_probe"):
        shutil.copy(build / name, tmp_path)
    shutil.copy(build / "libturing_emulated_module.so", tmp_path / "libturing_cuda.so")
    return tmp_path
