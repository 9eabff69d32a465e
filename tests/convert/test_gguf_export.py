"""`turing convert` to GGUF, against transformers, tokenizers and the gguf package."""

import json
import resource
import signal

import gguf
import numpy as np
import pytest
from convert.folders import (
    TEMPLATE,
    TEXTS,
    TOKENIZERS,
    byte_level,
    read_tokenizer,
    save_folder,
    save_with_tokenizer,
)
from models.logits import mean_kl, our_logits, reference_logits
from models.tiny_checkpoints import GGUF_VARIANTS, edit_json, random_tokens, write_gguf
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer

TOKENS = random_tokens(150)


def tensors_of(path):
    return {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}


def fields_of(path):
    return {name: field.contents() for name, field in gguf.GGUFReader(path).fields.items()}


@pytest.mark.parametrize("variant", [*GGUF_VARIANTS, "granite-biases", "llama-dynamic"])
def test_every_family_keeps_its_logits(build, convert, tmp_path, variant):
    model = save_folder(tmp_path, variant)
    ours = convert(tmp_path)
    assert mean_kl(reference_logits(model, TOKENS), our_logits(build, ours, TOKENS)) < 1e-4

    written, expected = tensors_of(ours), tensors_of(write_gguf(model, tmp_path / "theirs.gguf"))
    assert written.keys() == expected.keys()
    for name, tensor in expected.items():
        np.testing.assert_allclose(written[name].data, tensor.data, rtol=1e-5, err_msg=name)


@pytest.mark.parametrize(
    ("variant", "setting"),
    [
        ("llama-gelu", "hidden_act"),
        ("llama-yarn_betas", "beta_fast"),
        ("llama-yarn_mscale", "mscale"),
        ("qwen2-window", "use_sliding_window"),
        ("qwen3-biases", "attention_bias"),
        ("gemma2-uncapped", "attn_logit_softcapping"),
        ("gemma3_text-layer_types", "attention_bias"),
        ("smollm3-window", "no_rope_layers"),
        ("gpt2-scales", "scale_attn_weights"),
        ("opt", "model_type"),
    ],
)
def test_what_gguf_cannot_express_is_refused_by_name(convert, tmp_path, variant, setting):
    save_folder(tmp_path, variant)
    assert setting in convert(tmp_path, status=1)
    assert not list(tmp_path.glob("out*"))


@pytest.mark.parametrize("variant", ["llama-llama3", "phi3-longrope", "gpt2"])
def test_a_gguf_file_is_quantised_as_its_folder_is(build, convert, tmp_path, variant):
    save_folder(tmp_path, variant)
    direct = convert(tmp_path, "--quant", "Q4_K_M", "--threads", "1")
    indirect = convert(
        convert(tmp_path, name="floats.gguf"), "--quant", "Q4_K_M", "--threads", "3", name="again.gguf"
    )
    assert direct.read_bytes() == indirect.read_bytes()
    np.testing.assert_array_equal(
        our_logits(build, direct, TOKENS), our_logits(build, tmp_path, TOKENS, quant="Q4_K_M")
    )


def test_a_tgate_is_a_source_too(convert, tmp_path):
    save_folder(tmp_path, "llama-llama3")
    packed = convert(tmp_path, "--quant", "Q4_0", name="out.tgate")
    direct, indirect = (
        tensors_of(convert(tmp_path, "--quant", "Q4_0")),
        tensors_of(convert(packed, name="again.gguf")),
    )
    assert {name: tensor.data.tobytes() for name, tensor in direct.items()} == {
        name: tensor.data.tobytes() for name, tensor in indirect.items()
    }


def test_each_mix_has_its_number_and_its_type(convert, tmp_path):
    save_folder(tmp_path, "llama-wide", num_hidden_layers=1)
    mixes = (
        "Q2_K Q3_K_S Q3_K_M IQ4_XS IQ4_NL Q4_0 Q4_1 Q4_K_S Q4_K_M Q5_0 Q5_1 Q5_K_S Q5_K_M Q6_K Q8_0 F16 BF16"
    )
    for mix in mixes.split():
        path = convert(tmp_path, "--quant", mix)
        assert fields_of(path)["general.file_type"] == gguf.LlamaFileType[f"MOSTLY_{mix}"]
        assert tensors_of(path)["blk.0.ffn_up.weight"].tensor_type.name == mix.removesuffix(
            "_S"
        ).removesuffix("_M")


@pytest.mark.parametrize("factor", [1, 2])
def test_a_tied_head_is_kept_only_if_it_differs(convert, tmp_path, factor):
    save_folder(tmp_path, "llama-tied")
    weights = load_file(tmp_path / "model.safetensors")
    save_file(
        weights | {"lm_head.weight": factor * weights["model.embed_tokens.weight"]},
        tmp_path / "model.safetensors",
    )
    assert ("output.weight" in tensors_of(convert(tmp_path))) == (factor != 1)


def assert_same_tokens(build, path, reference):
    for text, ours in zip(TEXTS, read_tokenizer(build, path, TEXTS)["texts"], strict=True):
        assert ours["prompt"] == reference.encode(text).ids, ascii(text)


@pytest.mark.parametrize("name", TOKENIZERS)
def test_tokenizers_keep_their_tokens(build, convert, tmp_path, name):
    reference = save_with_tokenizer(tmp_path, name)
    path = convert(tmp_path)
    assert_same_tokens(build, path, reference)
    fields = fields_of(path)
    assert fields.get("tokenizer.ggml.pre") == (None if name.startswith("sentencepiece") else name)
    kinds = dict(zip(fields["tokenizer.ggml.tokens"], fields["tokenizer.ggml.token_type"], strict=True))
    assert [gguf.TokenType(kinds[token]).name for token in ("</s>", "<think>", "[PAD719]")] == [
        "CONTROL",
        "USER_DEFINED",
        "UNUSED",
    ]


def test_a_real_model_keeps_its_tokens_and_logits(build, convert, hub_folder):
    folder = hub_folder("HuggingFaceTB/SmolLM2-135M-Instruct")
    path = convert(folder)
    assert_same_tokens(build, path, Tokenizer.from_file(str(folder / "tokenizer.json")))
    np.testing.assert_array_equal(our_logits(build, path, TOKENS[:8]), our_logits(build, folder, TOKENS[:8]))


def test_a_pipeline_without_a_name_is_refused(convert, tmp_path):
    save_folder(tmp_path, tokenizer=byte_level(pattern=r"\p{N}{2}|\s"))
    assert "pre_tokenizer" in convert(tmp_path, status=1)


def test_the_template_end_tokens_and_sampling_carry_over(build, convert, tmp_path):
    save_folder(tmp_path)
    sampling = {"do_sample": True, "temperature": 0.5, "top_k": 7, "top_p": 0.75, "repetition_penalty": 1.25}
    (tmp_path / "generation_config.json").write_text(json.dumps(sampling | {"eos_token_id": [2, 290, 291]}))
    path = convert(tmp_path)
    fields = fields_of(path)
    keys = gguf.Keys.General
    names = [keys.SAMPLING_TEMP, keys.SAMPLING_TOP_K, keys.SAMPLING_TOP_P, keys.SAMPLING_PENALTY_REPEAT]
    assert [fields[name] for name in names] == [0.5, 7, 0.75, 1.25]
    assert fields[gguf.Keys.Tokenizer.CHAT_TEMPLATE] == TEMPLATE
    report = read_tokenizer(build, path)
    assert (report["end_tokens"], report["special_tokens"]) == (
        [2, 290, 291],
        {"bos_token": "<s>", "eos_token": "</s>"},
    )

    edit_json(tmp_path / "generation_config.json", eos_token_id=[2, 290, 291, 292])
    assert "end token 292" in convert(tmp_path, status=1)


def test_a_failure_leaves_the_old_file_and_nothing_else(convert, tmp_path):
    save_folder(tmp_path)
    path = convert(tmp_path)
    before = path.read_bytes(), set(tmp_path.iterdir())

    def fill_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    assert "File too large" in convert(tmp_path, status=1, preexec_fn=fill_disk)
    assert "also being read" in convert(path, "--quant", "Q8_0", status=1)
    assert "must end in" in convert(tmp_path, name="out.bin", status=1)
    weights = load_file(tmp_path / "model.safetensors")
    weights["model.layers.2.mlp.up_proj.weight"][5, 5] = np.nan
    save_file(weights, tmp_path / "model.safetensors")
    assert "model.layers.2.mlp.up_proj.weight holds nan" in convert(tmp_path, "--quant", "Q8_0", status=1)
    assert (path.read_bytes(), set(tmp_path.iterdir())) == before
