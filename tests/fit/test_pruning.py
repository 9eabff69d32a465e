"""Skipped and masked channels, against transformers with those channels zeroed."""

import subprocess

import numpy as np
import pytest
import torch
from models.logits import mean_kl, reference_logits
from models.tiny_checkpoints import VOCABULARY, build_model, random_tokens

TOKENS = random_tokens(48)


def probe(build, model, folder, mode, share):
    model.save_pretrained(folder)
    command = [build / "pruning_probe", folder, ",".join(map(str, TOKENS)), mode, str(share)]
    result = subprocess.run(command, capture_output=True)
    if result.returncode != 0:
        raise RuntimeError(result.stderr.decode())
    logits, rest = np.split(np.frombuffer(result.stdout, np.float32), [len(TOKENS) * VOCABULARY])
    return logits.reshape(len(TOKENS), -1), torch.tensor(rest)


def tiny(variant):
    """Its feed-forward weights are numbers that Q8_0 holds exactly."""
    model = build_model(variant, **({"mlp_bias": True} if variant == "llama" else {}))
    for name, weight in model.named_parameters():
        if ".mlp." in name and weight.dim() == 2:
            step = 2.0 ** torch.log2(weight.abs().max() / 127).round()
            codes = (weight / step).round().clamp(-127, 127).reshape(-1, 32)
            codes[range(len(codes)), torch.randint(32, [len(codes)])] = -127
            weight.data = (codes * step).reshape(weight.shape)
    return model


def cut(module, cutoffs, shares):
    def hook(_, inputs):
        small = inputs[0].abs() < cutoffs
        small[:, 0] = False
        shares.append(small[:, 1:].float().mean().item())
        return inputs[0] * ~small

    module.register_forward_pre_hook(hook)


@pytest.mark.parametrize("variant", ["llama", "phi3", "gemma2", "granite"])
def test_decoding_skips_what_is_below_its_cutoff(build, tmp_path, variant):
    model = tiny(variant)
    dense = reference_logits(model, TOKENS)
    ours, cutoffs = probe(build, model, tmp_path, "sparsity", 0.4)

    layers, inputs, hidden = model.model.layers, [], []
    for layer, own in zip(layers, cutoffs.reshape(len(layers), -1), strict=True):
        cut(layer.mlp, own[: model.config.hidden_size], inputs)
        cut(layer.mlp.down_proj, own[model.config.hidden_size :], hidden)
        scores = own[model.config.hidden_size :] * layer.mlp.down_proj.weight.norm(dim=0)
        assert scores.max() - scores.min() < 1e-4 * scores.max()
    expected = reference_logits(model, TOKENS)

    # Rounding takes a channel across its cutoff now and then, which changes that row.
    rows = [mean_kl(expected[[row]], ours[[row]]) for row in range(len(TOKENS))]
    assert np.median(rows) < mean_kl(dense, expected) / 200
    # Each matrix is one tile of outputs, with a byte for each input and two for its scale.
    assert (2 * 64 * np.mean(inputs) + 96 * np.mean(hidden)) / (2 * 66 + 98) == pytest.approx(0.4, abs=0.03)


@pytest.mark.parametrize("variant", ["llama", "phi3"])
def test_a_mask_drops_the_channels_that_add_least(build, tmp_path, variant):
    model = tiny(variant)
    ours, _ = probe(build, model, tmp_path, "mask", 0.33)

    squares = {}
    downs = [layer.mlp.down_proj for layer in model.model.layers]
    for down in downs:
        down.register_forward_pre_hook(lambda module, x: squares.update({module: x[0][0].square().sum(0)}))
    dense = reference_logits(model, TOKENS)
    for down in downs:
        down.weight.data[:, (squares[down] * down.weight.square().sum(0)).argsort()[:32]] = 0
    assert mean_kl(reference_logits(model, TOKENS), ours) < mean_kl(dense, ours) / 1000


def test_a_network_without_gates_is_refused(build, tmp_path):
    with pytest.raises(RuntimeError, match="have no gates"):
        probe(build, build_model("gpt2"), tmp_path, "sparsity", 0.4)
