"""A coded cache and an attention budget in transformers, made from docs/kv-cache.md.

Unlike the engine, it rebuilds each key and value, and leaves the queries as they are.
"""

import numpy as np
import torch
from convert.tgate import read
from transformers import AttentionInterface

STEPS = {0: 1, 2: 0.996, 3: 0.586, 4: 0.335, 5: 0.188, 6: 0.104, 8: 0.0308}


class Code:
    def __init__(self, mean, forward, backward, bits, steps):
        self.mean, self.forward, self.backward = (torch.tensor(x).float() for x in (mean, forward, backward))
        self.middles = torch.tensor((2.0 ** np.repeat(bits, 16) - 1) / 2).float()
        self.steps = torch.tensor(np.repeat(steps, 16)).float()

    def coordinates(self, x):
        return ((x - self.mean) @ self.forward / self.steps).half().float()

    def rebuild(self, y):
        return (y * self.steps) @ self.backward + self.mean

    def round(self, y):
        y = y * (self.middles > 0)
        unclipped = (y.abs() / (self.middles + 0.5)).amax(-1, keepdim=True)
        steps = unclipped * (1 - 0.07 * torch.arange(8))[:, None, None]
        levels = (y / steps + self.middles + 0.5).floor().clamp(
            0 * self.middles, 2 * self.middles
        ) - self.middles
        best = ((levels * y).sum(-1) ** 2 / (levels**2).sum(-1)).argmax(0)
        levels = levels[best, torch.arange(len(y))]
        return levels * (y * y).sum(-1, keepdim=True) / (levels * y).sum(-1, keepdim=True)


def q8_codes(width):
    block = width & -width
    signs = np.ones((1, 1))
    while len(signs) < block:
        signs = np.block([[signs, signs], [signs, -signs]])
    mixing = np.kron(np.eye(width // block), signs) / block**0.5
    code = Code(np.zeros(width), mixing, mixing, [8] * (width // 16), [1] * (width // 16))
    return lambda layer, head: (code, code)


def fitted_codes(path, setting):
    entries = {name.removeprefix("fitted/kv-basis/"): value for name, value in read(path)[1].items()}
    layers = sorted(int(name.split("/")[0]) for name in entries if name.endswith("/keys/mean"))
    width = entries[f"{layers[0]}/keys/forward"].size // entries[f"{layers[0]}/keys/mean"].size
    bits = entries[f"bits/{setting}"].reshape(len(layers), -1, 2, width // 16)

    def code(layer, head, side):
        name, own = f"{layer}/{('keys', 'values')[side]}/", bits[layers.index(layer), head, side]
        matrices = (entries[name + kind].reshape(-1, width, width)[head] for kind in ("forward", "backward"))
        return Code(entries[name + "mean"].reshape(-1, width)[head], *matrices, own, [STEPS[b] for b in own])

    return lambda layer, head: (code(layer, head, 0), code(layer, head, 1))


def summary(page):
    width, mean = page.shape[1], page.mean(0).half().float()
    code = Code(np.zeros(width), np.eye(width), np.eye(width), [2] * (width // 16), [1] * (width // 16))
    return mean + code.round(page - mean)


def within_budget(queries, summaries, keys, values, capped, budget):
    """The positions that each row reads, and the scores and value of the token that stands for the others."""
    scores = capped(queries @ summaries.T)
    group, tokens, _ = scores.shape
    pages, by_page = torch.arange(tokens) // 32, scores.unflatten(-1, (-1, 32)).logsumexp(-1)
    reads = torch.ones(tokens, tokens, dtype=torch.bool)
    rest, rest_values = torch.full((group, tokens, 1), -torch.inf), torch.zeros_like(values)
    for row in range(budget, tokens):
        own = row // 32
        ranked = by_page[:, row, 1 : own - 1].softmax(-1).sum(0).argsort(descending=True)
        skipped, rated = ranked[budget // 32 - 3 :], slice(32, (own - 1) * 32)
        reads[row] = ~torch.isin(pages, 1 + skipped)
        rest[:, row, 0] = capped(queries[:, row] @ keys[rated].mean(0)) + np.log(32 * len(skipped))
        rest_values[row] = values[rated].mean(0)
    return reads, rest, rest_values


def make_lossy(model, codes=None, budget=0):
    def attend(module, query, key, value, mask, scaling, sliding_window=None, softcap=None, s_aux=None, **_):
        def capped(scores):
            return softcap * (scores / softcap).tanh() if softcap else scores

        tokens, group = key.shape[2], query.shape[1] // key.shape[1]
        rows, columns = torch.arange(tokens)[:, None], torch.arange(tokens)
        is_coded = (columns >= 32) & (columns <= rows - 32)
        outputs = []
        for head in range(key.shape[1]):
            heads = slice(head * group, (head + 1) * group)
            q, k, v = query[0, heads] * scaling, key[0, head], value[0, head]
            seen = (columns <= rows) & (columns > rows - (sliding_window or tokens))
            rough_k, rough_v, stored, rebuild = k, v, k, lambda y: y
            if codes and not sliding_window:
                of_keys, of_values = codes(module.layer_idx, head)
                stored, rebuild = of_keys.coordinates(k), of_keys.rebuild
                rough_k = rebuild(of_keys.round(stored))
                rough_v = of_values.rebuild(of_values.round(of_values.coordinates(v)))
            rest, rest_values = torch.full((group, tokens, 1), -torch.inf), 0
            if budget and not sliding_window:
                pages = stored[: tokens // 32 * 32].unflatten(0, (-1, 32))
                summaries = rebuild(torch.cat([summary(page) for page in pages]))
                reads, rest, rest_values = within_budget(q, summaries, k, v, capped, budget)
                seen &= reads
            scores = capped(torch.where(is_coded, q @ rough_k.T, q @ k.T)).masked_fill(~seen, -torch.inf)
            sinks = torch.full((group,), -torch.inf) if s_aux is None else s_aux[heads]
            shares = torch.cat([scores, rest, sinks[:, None, None].expand(-1, tokens, 1)], -1).softmax(-1)
            weights = shares[..., :tokens]
            outputs.append(
                (weights * is_coded) @ rough_v
                + (weights * ~is_coded) @ v
                + shares[..., tokens, None] * rest_values
            )
        return torch.cat(outputs).transpose(0, 1)[None], None

    AttentionInterface.register("lossy", attend)
    model.config._attn_implementation = "lossy"
    return model
