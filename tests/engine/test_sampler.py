"""The sampler's draws against the distribution that transformers' logits processors leave."""

import json
import subprocess

import pytest
import torch
from transformers.generation import logits_process as hf

DRAWS = 40_000
PROCESSORS = {  # in the order in which `generate` applies them
    "logit_bias": lambda pairs: hf.SequenceBiasLogitsProcessor({(token,): bias for token, bias in pairs}),
    "repetition_penalty": hf.RepetitionPenaltyLogitsProcessor,
    "temperature": hf.TemperatureLogitsWarper,
    "top_k": hf.TopKLogitsWarper,
    "top_p": hf.TopPLogitsWarper,
    "min_p": hf.MinPLogitsWarper,
}
EVERYTHING = {
    "logit_bias": [[3, 6.0], [11, -2.5], [500, 5.0]],
    "repetition_penalty": 1.3,
    "temperature": 1.4,
    "top_k": 60,
    "top_p": 0.9,
    "min_p": 0.02,
}


def random_logits(size, spread):
    return torch.randn(size, generator=torch.Generator().manual_seed(size)) * spread


def probe(build, logits, prompt=(), draws=DRAWS, vary="seed", **settings):
    request = {"logits": logits.tolist(), "prompt": list(prompt), "draws": draws, "vary": vary, **settings}
    return json.loads(subprocess.check_output([build / "sampler_probe"], input=json.dumps(request).encode()))


def assert_drawn_from(tokens, probabilities):
    counts = torch.bincount(torch.as_tensor(tokens), minlength=len(probabilities)).double()
    expected = probabilities.double() * len(tokens)
    assert counts[expected == 0].sum() == 0
    assert counts[expected > 20].min() > 0
    # Pearson's test, with the rare tokens pooled, at four standard deviations.
    rare = expected < 10
    counts, expected = (torch.cat([x[~rare], x[rare].sum()[None]]) for x in (counts, expected))
    freedom = int((expected > 0).sum()) - 1
    assert ((counts - expected) ** 2 / expected).nansum() < freedom + 4 * (2 * freedom) ** 0.5


@pytest.mark.parametrize("vary", ["seed", "position"])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"temperature": 0.5},
        {"top_k": 5},
        {"top_k": 200, "temperature": 3.0},
        {"top_p": 0.3},
        {"top_p": 0.95, "temperature": 0.8},
        {"top_k": 20, "top_p": 0.7},
        {"min_p": 0.05, "temperature": 2.0},
        {"top_p": 0.5, "min_p": 0.2},
        EVERYTHING,
    ],
    ids=lambda settings: "-".join(settings) or "plain",
)
def test_draws_follow_the_processed_distribution(build, settings, vary):
    logits = random_logits(1003, 2.0)
    prompt = torch.cat([logits.topk(6).indices[::2], torch.tensor([3, 3, 40, 41])])
    scores = logits[None].clone()
    for name, processor in PROCESSORS.items():
        if name in settings:
            scores = processor(settings[name])(prompt[None], scores)
    tokens = probe(build, logits, prompt.tolist(), vary=vary, **settings)["tokens"]
    assert_drawn_from(tokens, scores[0].softmax(0))


def test_a_long_tail_gets_its_share_of_a_large_vocabulary(build):
    logits = random_logits(128_256, 0.5)
    logits[77_777] = 12.0
    tokens = torch.tensor(probe(build, logits, draws=5000)["tokens"])
    assert_drawn_from(tokens // 2004, logits.softmax(0).view(64, 2004).sum(1))


@pytest.mark.parametrize("vary", ["seed", "position"])
def test_neighbouring_draws_are_independent(build, vary):
    logits = random_logits(12, 0.5)
    pairs = torch.tensor(probe(build, logits, vary=vary)["tokens"]).view(-1, 2)
    assert_drawn_from(pairs[:, 0] * 12 + pairs[:, 1], logits.softmax(0).outer(logits.softmax(0)).flatten())


def test_log_probabilities_are_the_models_own(build):
    logits = random_logits(128_256, 3.0)
    result = probe(build, logits, [3, 11], draws=1, **EVERYTHING)
    expected = logits.double().log_softmax(0)
    assert result["logprob"] == pytest.approx(expected[result["tokens"][0]].item(), abs=1e-5)
    tokens, logprobs = zip(*result["likeliest"], strict=True)
    assert list(tokens) == expected.topk(5).indices.tolist()
    assert logprobs == pytest.approx(expected.topk(5).values.tolist(), abs=1e-5)
