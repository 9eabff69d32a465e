"""Tiny random heads as they are published, with their arithmetic put together from transformers' modules."""

import json

import torch
from models import tiny_hybrids, tiny_latent
from models.tiny_checkpoints import VOCABULARY
from safetensors.torch import load_file, save_file
from torch import nn
from transformers import LlamaConfig
from transformers.models.llama import modeling_llama as llama

ATTENDING = {"layer_types": [tiny_hybrids.ATTENDS]}
ONE_LAYER = {
    "deepseek_v3": {"first_k_dense_replace": 0},
    "glm5_next": {"layer_types": ["indexed_attention"], "mlp_layer_types": ["sparse"]},
}


def _randomise(modules, norms_centre_on):
    random = torch.Generator().manual_seed(1)
    for parameter in modules.parameters():
        noise = torch.randn(parameter.shape, generator=random)
        is_norm = parameter.ndim == 1
        parameter.data = noise * 0.3 + norms_centre_on if is_norm else noise * 1.3 / noise.shape[-1] ** 0.5


def _under(tensors, start, instead):
    return {instead + name.removeprefix(start): tensors[name] for name in tensors if name.startswith(start)}


class _PlainResidual(nn.Module):
    """In the place of a hyper-connection: all streams stay equal, and each gets the whole branch."""

    def forward(self, streams):
        count = streams.shape[-2]
        return (
            torch.ones(streams.shape[:-1]),
            torch.eye(count).expand(*streams.shape[:-1], count),
            streams[..., 0, :],
        )


class MultiTokenHead:
    """A model with its head. The head's layer and final norm are a model of one layer, of the same family."""

    def __init__(self, variant):
        self.is_latent = not variant.startswith("qwen")
        build = tiny_latent.build_model if self.is_latent else tiny_hybrids.build_hybrid
        self.model, self.body = (
            build(variant),
            build(variant, num_hidden_layers=1, **ONE_LAYER.get(variant, ATTENDING)),
        )
        self.text, self.layer = (
            getattr(part.model, "language_model", part.model) for part in (self.model, self.body)
        )
        width, epsilon = self.text.config.hidden_size, self.text.config.rms_norm_eps
        norms = {name: type(self.text.norm)(width, epsilon) for name in ("enorm", "hnorm")}
        self.entry = nn.ModuleDict(norms | {"eh_proj": nn.Linear(2 * width, width, bias=False)})
        _randomise(nn.ModuleList([self.entry, self.layer]), int(self.is_latent))
        if variant == "glm5_next":
            self.layer.layers[0].attn_hc = self.layer.layers[0].ffn_hc = _PlainResidual()

    def states(self, tokens):
        return self.text(tokens, use_cache=False).last_hidden_state

    def predict(self, states, tokens):
        """The logits, and the states that are fed back."""
        pair = [self.entry.enorm(self.text.embed_tokens(tokens)), self.entry.hnorm(states)]
        hidden = self.layer(inputs_embeds=self.entry.eh_proj(torch.cat(pair, -1)), use_cache=False)
        return self.model.lm_head(hidden.last_hidden_state), hidden.last_hidden_state

    def save(self, folder):
        def saved(model):
            model.save_pretrained(folder) if self.is_latent else tiny_hybrids.save_as_published(model, folder)
            tensors = load_file(folder / "model.safetensors")
            return {name.replace("language_model.", ""): tensors[name].clone() for name in tensors}

        folder.mkdir(exist_ok=True)
        body, tensors, entry = saved(self.body), saved(self.model), self.entry.state_dict()
        if self.is_latent:
            at = f"model.layers.{self.text.config.num_hidden_layers}."
            tensors |= _under(body, "model.layers.0.", at) | _under(entry, "", at)
            tensors |= _under(body, "model.norm.", at + "shared_head.norm.")
            tensors[at + "embed_tokens.weight"] = tensors["model.embed_tokens.weight"].clone()
            tensors[at + "shared_head.head.weight"] = tensors["lm_head.weight"].clone()
        else:
            tensors |= _under(body, "model.layers.", "mtp.layers.") | _under(body, "model.norm.", "mtp.norm.")
            names = {"enorm": "pre_fc_norm_embedding", "hnorm": "pre_fc_norm_hidden", "eh_proj": "fc"}
            tensors |= {f"mtp.{stored}.weight": entry[f"{own}.weight"] for own, stored in names.items()}
        save_file(tensors, folder / "model.safetensors")
        return folder

    def write_gguf(self, path):
        layers = self.text.config.num_hidden_layers

        def own_tensors(body):
            entry = self.entry.state_dict() | {"shared_head_norm.weight": self.layer.norm.weight.data}
            adds = {name: "norm" in name and not self.is_latent for name in entry}
            nextn = {f"blk.{layers}.nextn.{name}": entry[name].numpy() + adds[name] for name in entry}
            return _under(body, "blk.0.", f"blk.{layers}.") | nextn

        if self.is_latent:
            architecture, fields, tensors = tiny_latent.gguf_contents(self.model)
            fields |= {"block_count": layers + 1, "nextn_predict_layers": 1}
            tensors |= own_tensors(tiny_latent.gguf_contents(self.body)[2])
            return tiny_latent.write_gguf(path, architecture, fields, tensors)
        body = {}
        tiny_hybrids.write_hybrid_gguf(self.body, path, edit=lambda _, tensors: body.update(tensors))
        return tiny_hybrids.write_hybrid_gguf(
            self.model, path, edit=lambda _, tensors: tensors.update(own_tensors(body))
        )


class Eagle3Head:
    """`inputs` are the layers whose inputs it reads, and `settings` whatever its config.json adds."""

    def __init__(self, model, inputs, is_speculator=False, width=64, outputs=100, **settings):
        self.model, self.inputs, self.is_speculator = model, inputs, is_speculator
        self.settings = {"draft_vocab_size": outputs} | settings
        self.layer_settings = {
            "model_type": "llama",
            "vocab_size": VOCABULARY,
            "hidden_size": width,
            "intermediate_size": 96,
            "num_hidden_layers": 1,
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
            "head_dim": 32,
            "max_position_embeddings": 64,  # which published heads outrun too
            "rms_norm_eps": 0.03,
            "rope_theta": 300.0,
            "rope_scaling": None,
        }
        config = LlamaConfig(**self.layer_settings, attn_implementation="eager")
        tapped = len(inputs) * model.config.hidden_size
        self.rotary, self.layer = llama.LlamaRotaryEmbedding(config), llama.LlamaDecoderLayer(config, 0)
        self.layer.hidden_norm = llama.LlamaRMSNorm(width, config.rms_norm_eps)
        for name in ("q_proj", "k_proj", "v_proj"):
            rows = getattr(self.layer.self_attn, name).out_features
            setattr(self.layer.self_attn, name, nn.Linear(2 * width, rows, bias=False))
        self.own = nn.ModuleDict({"fc": nn.Linear(tapped, width, bias=False)})
        self.own["norm"] = llama.LlamaRMSNorm(width, config.rms_norm_eps)
        if outputs:
            self.own["lm_head"] = nn.Linear(width, outputs, bias=False)
        if is_speculator:
            self.own["embed_tokens"] = nn.Embedding(VOCABULARY, width)
        if settings.get("norm_before_fc"):
            self.own["input_norm"] = llama.LlamaRMSNorm(tapped, config.rms_norm_eps)
        _randomise(nn.ModuleList([self.layer, self.own]), 1)
        self.tokens = torch.arange(outputs) * 3 + 2 if outputs else torch.arange(VOCABULARY)

    def states(self, tokens):
        entering = self.model(tokens, use_cache=False, output_hidden_states=True).hidden_states
        taps = torch.cat([entering[layer] for layer in self.inputs], -1)
        return self.own.fc(self.own.input_norm(taps) if "input_norm" in self.own else taps)

    def predict(self, states, tokens):
        layer, count = self.layer, tokens.shape[1]
        embed = self.own.embed_tokens if self.is_speculator else self.model.model.embed_tokens
        normed = layer.hidden_norm(states)
        attended, _ = layer.self_attn(
            torch.cat([layer.input_layernorm(embed(tokens)), normed], -1),
            position_embeddings=self.rotary(states, torch.arange(count)[None]),
            attention_mask=torch.full((count, count), -torch.inf).triu(1)[None, None],
        )
        hidden = (
            normed if self.settings.get("norm_before_residual", self.is_speculator) else states
        ) + attended
        hidden = hidden + layer.mlp(layer.post_attention_layernorm(hidden))
        head = self.own.lm_head if "lm_head" in self.own else self.model.lm_head
        logits = torch.full((1, count, VOCABULARY), -torch.inf)
        logits[..., self.tokens] = head(self.own.norm(hidden))
        return logits, hidden

    def save(self, folder):
        folder.mkdir(exist_ok=True)
        config = self.layer_settings | {"architectures": ["LlamaForCausalLM"]}
        if self.is_speculator:
            config = {
                "architectures": ["Eagle3Speculator"],
                "speculators_model_type": "eagle3",
                "speculators_config": {"verifier": {"architectures": [type(self.model).__name__]}},
                "target_hidden_size": self.model.config.hidden_size,
                "transformer_layer_config": self.layer_settings,
            }
        (folder / "config.json").write_text(json.dumps(config | self.settings))
        at = "layers.0." if self.is_speculator else "midlayer."
        tensors = _under(self.layer.state_dict(), "", at) | self.own.state_dict()
        if "lm_head" in self.own:
            tensors["d2t"] = self.tokens - torch.arange(len(self.tokens))
            tensors["t2d"] = torch.isin(torch.arange(VOCABULARY), self.tokens)
        save_file(tensors, folder / "model.safetensors")
        return folder


@torch.no_grad()
def chain_logits(head, known, drafts):
    """After the tokens that are known, and then after each of the drafts. It caches nothing."""
    states, rows = head.states(torch.tensor([known[:-1]])), []
    for count in range(len(drafts) + 1):
        logits, fed_back = head.predict(states, torch.tensor([known[1:] + drafts[:count]]))
        states = torch.cat([states, fed_back[:, -1:]], 1)
        rows.append(logits[0, -1])
    return torch.stack(rows)
