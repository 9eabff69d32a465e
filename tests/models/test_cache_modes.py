"""Coded caches and attention budgets, against transformers with the same losses."""

import functools
import subprocess

import numpy as np
import pytest
from convert import tgate
from models import tiny_mixtures
from models.logits import Refused, mean_kl, our_logits, reference_logits
from models.lossy_attention import fitted_codes, make_lossy, q8_codes
from models.tiny_checkpoints import build_model, random_tokens
from support.sparse_model import save_byte_tokenizer

TOKENS = random_tokens(250)
MODELS = {
    "llama": lambda: build_model("llama-biases", head_dim=64),
    "qwen3": lambda: build_model("qwen3", head_dim=48),
    "gemma2": lambda: build_model("gemma2"),
    "gpt2": lambda: build_model("gpt2"),
    "gpt_oss": lambda: tiny_mixtures.build_mixture("gpt_oss"),
}


@pytest.fixture(scope="module")
def calibrated(build, tmp_path_factory):
    @functools.cache
    def calibrate(name):
        folder = tmp_path_factory.mktemp(name)
        MODELS[name]().save_pretrained(folder)
        save_byte_tokenizer(folder)
        (folder / "text").write_bytes(np.random.default_rng(1).integers(32, 127, 9000, np.uint8).tobytes())
        flags = ["--kv", "latent", "--text", folder / "text", "--price-tokens", "0", "--fit-tokens", "2048"]
        subprocess.run([build / "turing", "calibrate", folder, "-o", folder / "x.tgate", *flags], check=True)
        return folder / "x.tgate"

    return calibrate


@pytest.mark.parametrize(
    ("name", "kv", "budget"),
    [
        *((name, "latent-5x", 0) for name in MODELS),
        ("llama", "latent", 0),
        ("llama", "latent-half-rank", 0),
        ("llama", "f16", 128),
        ("llama", "q8", 160),
        ("gemma2", "latent", 128),
    ],
)
def test_the_loss_is_the_one_that_is_described(build, calibrated, name, kv, budget):
    path, model = calibrated(name), MODELS[name]()
    exact = reference_logits(model, TOKENS)
    codes = {"f16": None, "q8": q8_codes(64)}[kv] if kv in ("f16", "q8") else fitted_codes(path, kv)
    expected = reference_logits(make_lossy(model, codes, budget), TOKENS)
    ours = our_logits(build, path, TOKENS, kv=kv, budget=budget)
    assert mean_kl(expected, ours) < 0.2 * mean_kl(exact, expected)
    assert mean_kl(exact[:64], ours[:64]) < 1e-5


def test_q8_is_nearly_exact_and_more_bits_cost_less(build, calibrated):
    exact, *others = (
        our_logits(build, calibrated("llama"), TOKENS, kv=kv) for kv in ("f16", "q8", "latent", "latent-5x")
    )
    q8, latent, smaller = (mean_kl(exact, logits) for logits in others)
    assert 0 < 20 * q8 < latent < smaller / 2


@pytest.mark.parametrize(("setting", "times"), [("latent", 3.6), ("latent-5x", 5)])
def test_a_setting_has_its_size_with_the_scales(calibrated, setting, times):
    bits = tgate.read(calibrated("llama"))[1][f"fitted/kv-basis/bits/{setting}"].reshape(-1, 4)
    assert times <= 16 * 64 / (16 * bits.sum(1) + 16).mean() < 1.01 * times
    assert len(set(bits.sum(1))) > 1


def test_a_budget_that_covers_the_context_changes_no_bit(build, calibrated):
    exact, budgeted = (our_logits(build, calibrated("llama"), TOKENS, budget=budget) for budget in (0, 192))
    assert np.array_equal(exact[:192], budgeted[:192])
    assert not np.array_equal(exact[192], budgeted[192])


@pytest.mark.parametrize(
    ("variant", "changes", "modes", "message"),
    [
        ("llama", {}, {"kv": "latent"}, "no fitted basis for its cache; make one with turing calibrate"),
        ("llama", {"head_dim": 24}, {"kv": "q8"}, "its heads are 24 wide"),
        ("llama", {}, {"budget": 127}, "127 tokens is too small; the least is 128"),
        ("mistral-window", {}, {"budget": 128}, "none of its layers keeps keys and values for the whole"),
    ],
)
def test_a_mode_that_cannot_apply_is_refused(build, tmp_path, variant, changes, modes, message):
    build_model(variant, **changes).save_pretrained(tmp_path)
    with pytest.raises(Refused, match=message):
        our_logits(build, tmp_path, TOKENS, **modes)


@pytest.mark.parametrize(
    ("entry", "change", "message"),
    [
        ("bits/latent", lambda bits: bits * 0 + 7, "a number of bits that no band can have"),
        ("bits/latent", lambda bits: np.resize(bits, 112), "bits/latent is not 48 bytes"),
        ("1/values/forward", lambda values: values * np.nan, "1/values/forward is not 8192 finite numbers"),
        ("model/model.norm.weight", lambda values: values * 2, "not for this model"),
    ],
)
def test_damaged_or_foreign_data_is_refused(build, calibrated, tmp_path, entry, change, message):
    fields, entries = tgate.read(calibrated("llama"))
    name = f"fitted/kv-basis/{entry}"
    path = tgate.write(tmp_path / "x.tgate", fields, entries | {name: change(entries[name])})
    with pytest.raises(Refused, match=message):
        our_logits(build, path, TOKENS, kv="latent")
    our_logits(build, path, TOKENS[:4], kv="q8")
