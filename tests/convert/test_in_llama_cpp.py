"""Our files in llama.cpp itself. Skipped without llama-cpp-python, which takes minutes to build."""

import unicodedata

import numpy as np
import pytest
from convert.folders import TEXTS, TOKENIZERS, save_folder, save_with_tokenizer
from convert.test_mixture_export import save_mixture, save_tokenizer
from models.logits import mean_kl, our_logits, reference_logits
from models.tiny_checkpoints import GGUF_VARIANTS, random_tokens, rope
from models.tiny_mixtures import YARN, save_reader_with_experts

llama_cpp = pytest.importorskip("llama_cpp")

TOKENS = random_tokens(150)


def their_logits(path, tokens):
    model = llama_cpp.Llama(
        str(path), n_ctx=256, logits_all=True, n_threads=1, n_threads_batch=1, verbose=False
    )
    model.eval(tokens)
    return np.array(model.scores[: len(tokens)])


@pytest.mark.parametrize("variant", [*GGUF_VARIANTS, "granite-biases"])
def test_logits(convert, tmp_path, variant):
    folder = tmp_path / "model"  # llama.cpp expects certain tokens of a model with "phi3" in its name
    model = save_folder(folder, variant)
    tokens = (
        TOKENS[:11] if variant in ("mistral-window", "phi3-window") else TOKENS
    )  # it ignores their windows
    assert mean_kl(reference_logits(model, tokens), their_logits(convert(folder), tokens)) < 1e-4


@pytest.mark.parametrize("variant", ["mixtral", "qwen3_moe", "granitemoe", "gpt_oss"])
def test_logits_of_mixtures(convert, tmp_path, variant):
    changes = rope("yarn", **YARN, truncate=True) if variant == "gpt_oss" else {}  # as it always does
    model = save_mixture(tmp_path, variant, **changes)
    assert mean_kl(reference_logits(model, TOKENS), their_logits(convert(tmp_path), TOKENS)) < 1e-4


def test_logits_of_qwen3_vl_with_experts(convert, tmp_path):
    model = save_reader_with_experts(tmp_path)
    save_tokenizer(tmp_path)
    path = convert(tmp_path, "--mmproj", "none")
    assert mean_kl(reference_logits(model, TOKENS), their_logits(path, TOKENS)) < 1e-4


@pytest.mark.parametrize(
    "quant", ["Q2_K", "Q3_K_M", "IQ4_XS", "IQ4_NL", "Q4_1", "Q4_K_M", "Q5_1", "Q5_K_M", "BF16"]
)
def test_quantised_logits(build, convert, tmp_path, quant):
    save_folder(tmp_path, "llama-wide")
    path = convert(tmp_path, "--quant", quant)
    assert mean_kl(our_logits(build, path, TOKENS, "reference"), their_logits(path, TOKENS)) < 5e-3


@pytest.mark.parametrize("name", TOKENIZERS)
def test_tokens(convert, tmp_path, name):
    reference = save_with_tokenizer(tmp_path, name)
    model = llama_cpp.Llama(str(convert(tmp_path)), vocab_only=True, verbose=False)
    for text in (unicodedata.normalize("NFC", text) for text in TEXTS):  # which it leaves to its caller
        assert model.tokenize(text.encode(), special=True) == reference.encode(text).ids, ascii(text)
