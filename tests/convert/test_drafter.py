"""`turing calibrate --drafter`, and the drafter that it stores."""

import json
import re
import shutil
import subprocess

import numpy as np
import pytest
import torch
from convert import tgate
from engine.speculation import accepted_with_the_same_replies, batches_of_every_kind, serve
from models.tiny_checkpoints import build_model
from models.tiny_hybrids import build_hybrid
from models.tiny_mixtures import build_mixture
from support.sparse_model import save_byte_tokenizer, save_with_tokenizer
from transformers import AutoModelForCausalLM, LlamaConfig

KIND = "fitted/block-drafter"
GREEDY = [[{"prompt": [40 + start, 70, 81], "max_tokens": 24, "logprobs": True}] for start in range(4)]
PROMPT = ["Hi", "--max-tokens", "8", "--temperature", "0", "--device", "cpu", "--threads", "1"]


def turing(build, *words, status=0):
    done = subprocess.run([build / "turing", *words], capture_output=True, text=True, errors="replace")
    assert done.returncode == status, done.stderr
    return done


def calibrate(build, model, output, *flags, status=0):
    command = ["calibrate", model, "--drafter", "-o", output, "--device", "cpu", "--threads", "1"]
    return turing(build, *command, "--effort", "0.001", *flags, status=status)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A Llama whose next token follows mostly from the last, so a few thousand tokens teach it."""
    config = LlamaConfig(
        vocab_size=256,
        hidden_size=64,
        intermediate_size=64,
        num_hidden_layers=1,
        num_attention_heads=1,
        eos_token_id=255,
    )
    folder = save_with_tokenizer(config, tmp_path_factory.mktemp("drafter") / "tiny-llama")
    model = AutoModelForCausalLM.from_pretrained(folder)
    model.lm_head.weight.data *= 40
    model.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def fitted(build, folder):
    path = folder.parent / "fitted.tgate"
    last_line = calibrate(build, folder, path, "--effort", "0.04").stdout.splitlines()[-1]
    assert float(re.match(r"drafter: (\S+) tokens a pass", last_line)[1]) > 1.5
    assert last_line.removeprefix("drafter: ") in turing(build, "show", path).stdout
    return path


def test_a_file_drafts_by_itself_and_changes_no_reply(build, fitted):
    assert accepted_with_the_same_replies(build, fitted, GREEDY, looks_up=False)["block"] > 35
    assert accepted_with_the_same_replies(build, fitted, batches_of_every_kind(), head_width=32)["block"] > 0
    with pytest.raises(AssertionError, match="no width 48; it has 32 64"):
        serve(build, fitted, [], head_width=48)


def test_it_drafts_on_an_emulated_gpu(build, fitted, tmp_path):
    shutil.copy(build / "speculation_probe", tmp_path)
    shutil.copy(build / "libturing_emulated_module.so", tmp_path / "libturing_cuda.so")
    options = {"device": "cuda", "looks_up": False, "context": 64}
    assert accepted_with_the_same_replies(tmp_path, fitted, GREEDY[:1], **options)["block"] > 7


def test_it_is_lent_to_another_quantisation(build, folder, fitted, convert):
    gguf = convert(folder, "--quant", "Q4_0")
    assert accepted_with_the_same_replies(build, gguf, GREEDY, looks_up=False, draft=fitted)["block"] > 25


@pytest.mark.parametrize(("tensor", "change"), [("embed_tokens", 1), ("post_attention_layernorm", 0.02)])
def test_another_model_of_the_same_shapes_is_refused(build, folder, fitted, tmp_path, tensor, change):
    model = AutoModelForCausalLM.from_pretrained(folder)
    for name, weight in model.named_parameters():
        if tensor in name:
            weight.data *= 1 + change * torch.randn(weight.shape, generator=torch.manual_seed(0))
    model.save_pretrained(tmp_path)
    refusal = turing(build, "run", save_byte_tokenizer(tmp_path), *PROMPT, "--draft", fitted, status=1).stderr
    assert "made for tiny-llama" in refusal and tensor in refusal


@pytest.mark.parametrize(
    ("family", "builder"), [("gpt2", build_model), ("gpt_oss", build_mixture), ("qwen3_next", build_hybrid)]
)
def test_any_family_can_be_fitted_without_a_chat_template(build, tmp_path, family, builder):
    builder(family).save_pretrained(tmp_path)
    (save_byte_tokenizer(tmp_path) / "chat_template.jinja").unlink()
    calibrate(build, tmp_path, tmp_path / "out.tgate")
    batches = batches_of_every_kind(12)
    accepted_with_the_same_replies(build, tmp_path / "out.tgate", batches, looks_up=False)
    assert "tokens a pass" in turing(build, "show", tmp_path / "out.tgate").stdout


def test_a_broken_chat_template_is_done_without(build, folder, tmp_path):
    model = shutil.copytree(folder, tmp_path / "model")
    (model / "chat_template.jinja").write_text("{{ raise_exception('never') }}")
    assert "cannot chat" in calibrate(build, model, tmp_path / "out.tgate").stderr


def test_the_file_does_not_depend_on_the_threads(build, folder, tmp_path):
    for threads in "13":
        calibrate(build, folder, tmp_path / f"{threads}.tgate", "--effort", "0.004", "--threads", threads)
    assert (tmp_path / "1.tgate").read_bytes() == (tmp_path / "3.tgate").read_bytes()


def test_a_file_is_calibrated_in_place_and_keeps_what_else_was_fitted(build, fitted, tmp_path):
    fields, entries = tgate.read(fitted)
    later = {
        "fitted/later/scales": np.arange(16, dtype=np.float32),
        "fitted/later/mask": np.ones(64, np.uint8),
    }
    fields |= {"fitted/later": '{"price":0.25}'} | dict.fromkeys(later, "plain")
    path = tgate.write(tmp_path / "m.tgate", fields, later | entries)
    assert "later was fitted to weights" in calibrate(build, path, path, "--quant", "Q4_0", status=1).stderr
    calibrate(build, path, path)
    new_fields, new_entries = tgate.read(path)
    assert new_fields["fitted/later"] == fields["fitted/later"] and new_fields[KIND] != fields[KIND]
    for name, values in (later | entries).items():
        assert name.startswith((KIND, "padding")) or (new_entries[name] == values).all()


def test_what_cannot_work_is_refused_before_the_model_writes(build, folder, fitted, tmp_path):
    for model, output, flags, status, cause in [
        (folder, tmp_path / "out.gguf", [], 1, "only a .tgate"),
        (folder, tmp_path / "absent" / "out.tgate", [], 1, "cannot write"),
        (fitted, fitted, ["--quant", "Q4_0"], 1, "also being read"),
        (folder, tmp_path / "out.tgate", ["--memory", "1M"], 1, "MiB"),
        (folder, tmp_path / "out.tgate", ["--effort", "nan"], 2, "not from 0.001 to 100"),
    ]:
        refusal = calibrate(build, model, output, *flags, status=status).stderr
        assert cause in refusal and refusal.count("\n") == 1
    assert not list(tmp_path.iterdir())


def with_token(token):
    return lambda stored: np.concatenate([np.int32([token]).view(np.uint8), stored[4:]])


@pytest.mark.parametrize(
    ("part", "change", "cause"),
    [
        ("version", 2, "has version 2"),
        ("state", 64, "from_hidden is not a matrix of 64 by 64"),
        ("layers", 9, "is not a matrix"),
        ("widths", [32, 96], "widths"),
        ("default_width", 48, "default_width"),
        ("tokens_per_pass", [1.5], "one for each width"),
        ("/head_tokens", with_token(256), "token 256"),
        ("/head_tokens", with_token(-1), "token -1"),
        ("/head_tokens", np.zeros_like, "token 0 is repeated"),
        ("/recall", lambda stored: stored[16:], "recall is not 256 finite numbers"),
        ("/head_bias", lambda stored: stored * np.float32("nan"), "head_bias is not 256 finite numbers"),
        ("/head", lambda stored: stored[64:], "cannot be Q8_0.panels1"),
    ],
)
def test_a_damaged_drafter_is_named_and_does_not_cost_the_model(build, fitted, tmp_path, part, change, cause):
    fields, entries = tgate.read(fitted)
    if callable(change):
        entries[KIND + part] = change(entries[KIND + part])
    else:
        fields[KIND] = json.dumps(json.loads(fields[KIND]) | {part: change})
    path = tgate.write(tmp_path / "m.tgate", fields, entries)
    assert cause in turing(build, "show", path).stdout
    assert cause in turing(build, "run", fitted, *PROMPT, "--draft", path, status=1).stderr
    without, off = (turing(build, "run", path, *PROMPT, "--speculate", way) for way in ("auto", "off"))
    assert cause in without.stderr and cause not in off.stderr
    assert without.stdout == off.stdout != ""
