"""Heads and small models compute what PyTorch does, change no token, and are refused for another model."""

import json
import re
import shutil
import subprocess

import numpy as np
import pytest
import torch
from engine.speculation import accepted_with_the_same_replies, batches_of_every_kind, serve
from engine.tiny_heads import Eagle3Head, MultiTokenHead, chain_logits
from models.tiny_checkpoints import VOCABULARY, build_model, edit_json, random_tokens
from models.tiny_hybrids import build_hybrid
from models.tiny_mixtures import build_mixture
from safetensors.torch import load_file, save_file
from server.serving import Server
from support.sparse_model import least_mib, save_byte_tokenizer

DRAFTS = random_tokens(3)
ENDS = [30, 31, 35, 70]  # drafts cross a page, and are overwritten
OWN_HEADS = ["qwen3_next", "qwen3_5_text", "qwen3_5_moe_text", "deepseek_v3", "glm5_next"]
ALONE = {"looks_up": False, "follows_grammar": False}


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    torch.set_num_threads(1)


@pytest.fixture
def emulated(build, tmp_path):
    """A build whose GPU is the emulator."""
    folder = tmp_path / "emulated"
    folder.mkdir()
    for program in ("turing", "draft_probe", "speculation_probe"):
        shutil.copy(build / program, folder)
    shutil.copy(build / "libturing_emulated_module.so", folder / "libturing_cuda.so")
    return folder


def assert_agrees(build, model, expected_after, ends=ENDS, **options):
    """For one prompt among a few, since rounding can tip a tie between experts or chunks."""
    errors = []
    for seed in (1, 2, 3):
        tokens = random_tokens(80, seed)
        given = {"model": model, "tokens": tokens, "ends": ends, "drafts": DRAFTS} | options
        done = subprocess.run([build / "draft_probe", json.dumps(given, default=str)], capture_output=True)
        assert done.returncode == 0, done.stderr
        expected = torch.cat([expected_after(tokens[: end + 1]) for end in ends]).numpy()
        ours, exists = np.frombuffer(done.stdout, np.float32).reshape(expected.shape), np.isfinite(expected)
        assert (np.isfinite(ours) == exists).all() and expected[exists].std() > 1
        errors.append(np.abs(ours[exists] - expected[exists]).max())
        if errors[-1] < 0.02:
            return
    pytest.fail(f"logits differ by {errors}")


def drafts_of(head):
    return lambda known: chain_logits(head, known, DRAFTS)


def save(model, folder):
    model.save_pretrained(folder)
    save_byte_tokenizer(folder)
    return folder


def turing(build, *arguments, status=0):
    done = subprocess.run([build / "turing", *arguments], capture_output=True, stdin=subprocess.DEVNULL)
    assert done.returncode == status, done.stderr
    return done.stdout.decode(errors="replace"), done.stderr.decode()


def run(build, model, *flags, status=0, device="cpu"):
    usual = ["--raw", "Hi", "--max-tokens", "8", "--seed", "1", "--device", device, "--threads", "1"]
    return turing(build, "run", model, *usual, *flags, status=status)


def plan(build, model, *flags):
    output, notices = turing(build, "plan", model, "--ram", "8G", *flags)
    return dict(line.split(None, 1) for line in output.splitlines()) | {"notices": notices}


@pytest.mark.parametrize("family", OWN_HEADS)
def test_a_multi_token_head_agrees_with_pytorch_in_every_format(build, tmp_path, family):
    head = MultiTokenHead(family)
    folder, packed = head.save(tmp_path / "model"), tmp_path / "model.tgate"
    save_byte_tokenizer(folder)
    turing(build, "convert", folder, "-o", packed, "--threads", "1")
    for model in (folder, head.write_gguf(tmp_path / "model.gguf"), packed):
        assert_agrees(build, model, drafts_of(head))


EAGLES = {
    "original": {"inputs": [2, 4, 5]},
    "sglang": {"inputs": [1, 3, 7], "eagle_config": {"eagle_aux_hidden_state_layer_ids": [0, 2, 6]}},
    "no-vocabulary": {"inputs": [2, 4, 5], "outputs": None},
    "speculators": {"inputs": [2, 4, 5], "is_speculator": True},
    "speculators-odd": {"inputs": [0, 6], "is_speculator": True, "width": 96}
    | {"eagle_aux_hidden_state_layer_ids": [0, 6], "norm_before_fc": True, "norm_before_residual": False},
}


@pytest.mark.parametrize("layout", EAGLES)
def test_an_eagle3_head_agrees_with_pytorch(build, tmp_path, layout):
    head = Eagle3Head(build_model("llama", num_hidden_layers=8), **EAGLES[layout])
    head.model.save_pretrained(tmp_path)
    assert_agrees(build, tmp_path, drafts_of(head), draft=head.save(tmp_path / "head"))


def test_a_head_does_not_draft_from_a_page_that_no_step_filled(build, tmp_path):
    head = Eagle3Head(build_model("llama", num_hidden_layers=8), **EAGLES["original"])
    head.model.save_pretrained(tmp_path)
    given = {"model": tmp_path, "draft": head.save(tmp_path / "head"), "tokens": random_tokens(80)}
    given |= {"ends": ENDS, "drafts": [], "imports": True}
    done = subprocess.run([build / "draft_probe", json.dumps(given, default=str)], capture_output=True)
    assert (len(done.stdout), done.stderr) == (4 * VOCABULARY, b"the drafter gave no logits\n")


def test_a_small_model_agrees_with_pytorch(build, tmp_path):
    build_model("llama", num_hidden_layers=5).save_pretrained(tmp_path)
    small = build_model("mistral-window", vocab_size=VOCABULARY + 19)
    small.save_pretrained(tmp_path / "small")

    def expected_after(known):
        with torch.no_grad():
            return small(torch.tensor([known + DRAFTS])).logits[0, len(known) - 1 :, :VOCABULARY]

    assert_agrees(build, tmp_path, expected_after, draft=tmp_path / "small")


def favour(lm_head, rows):
    """Leaves a random model three likely tokens, so that a random drafter is often right."""
    lm_head.weight.data *= 0.1
    lm_head.weight.data[rows] *= 60
    lm_head.weight.data[rows[-1]] = -lm_head.weight.data[rows[:-1]].sum(0)


def with_drafter(kind, family, folder):
    """Saves a model whose likely tokens are 5, 8 and 11, and returns the options for that drafter."""
    if kind == "mtp":
        head = MultiTokenHead(family)
        favour(head.model.lm_head, [5, 8, 11])
        save_byte_tokenizer(head.save(folder))
        return {}
    model = build_model(family) if family == "llama" else build_hybrid(family)
    favour(model.lm_head, [5, 8, 11])
    save(model, folder)
    if kind == "eagle3":
        head = Eagle3Head(model, [0, 1, 2], eagle_aux_hidden_state_layer_ids=[0, 1, 2])
        favour(head.own.lm_head, [1, 2, 3])
        return {"draft": head.save(folder / "head")}
    small = build_model("qwen3", vocab_size=VOCABULARY - 21, num_hidden_layers=1, head_dim=32)
    favour(small.lm_head, [5, 8, 11])
    return {"draft": save(small, folder / "small")}


@pytest.mark.parametrize(
    ("kind", "family"),
    [("mtp", "deepseek_v3"), ("mtp", "glm5_next"), ("eagle3", "llama"), ("model", "llama")]
    + [(kind, "qwen3_next") for kind in ("mtp", "eagle3", "model")],
)
def test_a_drafter_changes_no_token(build, tmp_path, kind, family):
    options = with_drafter(kind, family, tmp_path) | ALONE
    batches = batches_of_every_kind(favoured=[])
    assert accepted_with_the_same_replies(build, tmp_path, batches, **options)[kind] > 5


@pytest.mark.parametrize(("kind", "family"), [("mtp", "qwen3_next"), ("eagle3", "llama"), ("model", "llama")])
def test_on_the_emulated_gpu(emulated, tmp_path, kind, family):
    options = with_drafter(kind, family, tmp_path) | ALONE | {"device": "cuda", "context": 64}
    greedy = {"prompt": [7, 6, 5], "max_tokens": 10, "logprobs": True, "draft_tokens": 3}
    batches = [[greedy, greedy | {"prompt": [9, 4], "temperature": 1}]]
    assert accepted_with_the_same_replies(emulated, tmp_path, batches, **options)[kind] > 0


@pytest.mark.parametrize("kind", ["mtp", "model"])
def test_a_gpu_loads_a_drafter_during_its_first_steps(emulated, tmp_path, kind):
    draft = with_drafter(kind, "qwen3_next", tmp_path).get("draft")
    flags = ["--context", "64", "--temperature", "0", *(["--draft", draft] if draft else [])]
    reply, notices = run(emulated, tmp_path, *flags, device="cuda")
    assert reply == run(emulated, tmp_path, *flags)[0] and "left out" not in notices


def test_a_gpu_replays_a_head_as_pytorch_computes_it(emulated, tmp_path):
    head = MultiTokenHead("qwen3_5_text")
    assert_agrees(emulated, head.save(tmp_path / "model"), drafts_of(head), ends=[4, 5], device="cuda")


def test_a_head_shares_an_embedding_that_a_gpu_leaves_to_the_host(emulated, tmp_path):
    head = MultiTokenHead("deepseek_v3")
    assert_agrees(
        emulated, head.save(tmp_path / "model"), drafts_of(head), ends=[5], device="cuda", splits=True
    )


def test_a_model_that_drafts_for_itself_is_right_once_it_has_caught_up(build, tmp_path):
    model = build_model("llama", max_position_embeddings=512, eos_token_id=None)
    model.lm_head.weight.data *= 20
    save(model, tmp_path)
    request = {"prompt": random_tokens(300), "max_tokens": 40}
    other = request | {"prompt": request["prompt"][:280] + [9]}  # takes a copy of part of a page
    options = ALONE | {"draft": tmp_path, "row_cost": 0.01, "most_children": 1}
    first, second = serve(build, tmp_path, [[request], [other]], **options)
    for answer in (first, second):
        assert answer["replies"][0]["drafted"] == answer["replies"][0]["accepted"] > 25
    assert first["steps"] >= second["steps"] + 2  # it read the first prompt in three steps, and keeps it


@pytest.mark.parametrize("family", ["qwen3_next", "glm5_next"])
def test_a_head_that_computes_nan_costs_only_its_drafts(build, tmp_path, family):
    head = MultiTokenHead(family)
    head.entry.enorm.weight.data[0] = torch.nan
    save_byte_tokenizer(head.save(tmp_path))
    batches = [[{"prompt": random_tokens(60), "max_tokens": 8, "logprobs": True}]]
    assert accepted_with_the_same_replies(build, tmp_path, batches, quant="Q8_0", **ALONE)["mtp"] == 0


def test_a_drafter_for_another_model_is_refused(build, tmp_path):
    model = build_model("llama", num_hidden_layers=8)
    edit_json(save(model, tmp_path) / "config.json", draft_vocab_size=100)  # which makes no head of a model

    def refusal(draft):
        message = run(build, tmp_path, "--draft", draft, status=1)[1]
        assert f"cannot draft with {draft}: " in message and message.count("\n") == 1
        return message

    def head(**settings):
        return Eagle3Head(model, [2, 4, 5], **settings).save(tmp_path / "head")

    assert "a model of width 128, not 64" in refusal(head(target_hidden_size=128))
    assert "a vocabulary of 400 tokens, not 301" in refusal(head(vocab_size=400))
    assert "layer 29, and the model has 8" in refusal(head(eagle_aux_hidden_state_layer_ids=[2, 4, 29]))
    assert "fc.weight has shape [64, 192]" in refusal(head(eagle_aux_hidden_state_layer_ids=[2, 4]))
    qwen = {"verifier": {"architectures": ["Qwen3ForCausalLM"]}}
    assert "a Qwen3ForCausalLM, and the model is a llama" in refusal(
        head(is_speculator=True, speculators_config=qwen)
    )
    assert "speculators_model_type" in refusal(head(is_speculator=True, speculators_model_type="mlp"))
    assert "--draft" in run(build, head(), status=1)[1]

    assert "is no smaller than the model" in run(build, tmp_path, "--draft", tmp_path)[1]
    assert "recurrent layers" in refusal(save(build_hybrid("qwen3_5_text"), tmp_path / "hybrid"))
    assert "a vocabulary of 2000" in refusal(save(build_model("llama", vocab_size=2000), tmp_path / "small"))
    tokenizer = save(build_model("llama"), tmp_path / "small") / "tokenizer.json"
    bpe = json.loads(tokenizer.read_text())["model"]
    bpe["vocab"]["a"], bpe["vocab"]["b"] = bpe["vocab"]["b"], bpe["vocab"]["a"]
    edit_json(tokenizer, model=bpe)
    assert 'is "b", not "a"' in refusal(tmp_path / "small")


def test_a_head_that_is_incomplete_is_left_out(build, tmp_path):
    save_byte_tokenizer(MultiTokenHead("qwen3_next").save(tmp_path))
    reply, notices = run(build, tmp_path)
    assert "left out" not in notices
    whole = load_file(tmp_path / "model.safetensors")
    for name in ("mtp.fc.weight", "mtp.layers.0.self_attn.q_proj.weight"):
        save_file({key: whole[key].clone() for key in whole} | {name: torch.ones(3)}, tmp_path / "changed")
        (tmp_path / "changed").rename(tmp_path / "model.safetensors")
        output, notices = run(build, tmp_path)
        assert output == reply and f"multi-token head is left out: tensor {name}" in notices
        assert "left out" not in run(build, tmp_path, "--speculate", "off")[1]
    assert "left out" in turing(build, "convert", tmp_path, "-o", tmp_path / "model.tgate")[1]


@pytest.mark.parametrize("family", ["qwen3_5_text", "qwen3_next"])
def test_a_head_that_does_not_fit_is_left_out(build, tmp_path, family):
    save_byte_tokenizer(MultiTokenHead(family).save(tmp_path))
    assert plan(build, tmp_path)["drafter"].startswith("multi-token head: ")
    # That leaves the mixture room for the head's bytes, but has its experts cached.
    tight = ["--memory", f"{least_mib(build, tmp_path) + (20 if family == 'qwen3_next' else 0)}M"]
    assert "drafter" not in plan(build, tmp_path, *tight)
    assert "multi-token head is left out: memory has no room" in run(build, tmp_path, *tight)[1]


def test_only_a_dense_model_drafts_beside_cached_experts(build, tmp_path, sparse):
    save(build_model("llama", vocab_size=256), tmp_path)
    tight = ["--memory", f"{least_mib(build, sparse) + 20}M"]
    reply, notices = run(build, sparse, *tight, "--draft", tmp_path)
    assert reply == run(build, sparse)[0] and "read from the disk" in notices
    save(build_mixture("mixtral", vocab_size=256), tmp_path)
    assert "it has experts" in run(build, sparse, *tight, "--draft", tmp_path, status=1)[1]


def test_a_server_gives_the_draft_to_its_first_model_as_planned(build, tmp_path):
    first = save(build_model("llama-wide"), tmp_path / "first")
    second = save(build_model("llama", vocab_size=2000), tmp_path / "second")
    flags = ["--device", "cpu", "--threads", "1", "--draft", first]
    plain, planned = plan(build, first, "--serve"), plan(build, first, "--serve", *flags)
    assert planned["weights"] == plain["weights"]
    assert (
        planned["drafter"]
        == f"small model: {plain['weights']}, and {plain['cache'].split(' when')[0]} of the cache"
    )
    with Server(build, first, second, *flags) as server:
        totals = re.findall(r"up to (.*) of memory", server.log())
    assert len(totals) == 2 and planned["total"].startswith(totals[0]) and planned["total"] != plain["total"]
