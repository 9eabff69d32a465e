"""`turing calibrate`, and what becomes of the prices that it stores."""

import json
import os
import re
import shutil

import pytest
from convert import tgate
from hub.ollama_store import add_model, write_talker
from models.tiny_mixtures import build_mixture
from safetensors.torch import load_file, save_file
from server.serving import EMBEDDER, Server
from support.sparse_model import save_byte_tokenizer

PROMPT = ["Hi", "--max-tokens", "4"]


def prices(path):
    """By the mode that is not exact."""
    record = json.loads(tgate.read(path)[0].get("fitted/prices", '{"count": 0}'))
    found = {}
    for index in range(record["count"]):
        price = {key.split(".")[1]: value for key, value in record.items() if key.startswith(f"{index}.")}
        modes = [
            key
            for key in ("kv", "attention_budget", "sparsity", "cold", "mask")
            if price[key] not in ("f16", 0, "")
        ]
        found[",".join(f"{key.replace('_', '-')}={price[key]}" for key in modes)] = price | {"index": index}
    return found


def with_record(source, path, changes):
    fields, entries = tgate.read(source)
    fields["fitted/prices"] = json.dumps(json.loads(fields["fitted/prices"]) | changes)
    return tgate.write(path, fields, entries)


def with_perplexity(source, path, mode, ratio):
    price = prices(source)[mode]
    index = price["index"]
    return with_record(
        source,
        path,
        {f"{index}.perplexity": ratio * price["exact_perplexity"], f"{index}.kl_divergence": 0.3},
    )


def test_a_price_is_what_eval_finds_on_the_last_quarter(turing, calibrated, text, tmp_path):
    stored = prices(calibrated)
    assert len(stored) == 9
    (tmp_path / "held-out.txt").write_text(text.read_text()[1536:])
    for modes in (stored.keys() - {"cold=hex"}, ["cold=hex"]):
        flags = [word for mode in modes for word in ("--mode", mode)]
        done = turing("eval", "perplexity", calibrated, "--text", tmp_path / "held-out.txt", "--json", *flags)
        exact, *rows = json.loads(done.stdout)["rows"]
        for row in rows:
            price = stored[row["mode"]]
            assert price["kl_divergence"] == row["kl_divergence"] > 0
            assert (price["perplexity"], price["exact_perplexity"]) == (
                row["perplexity"],
                exact["perplexity"],
            )


def test_nothing_is_fitted_to_the_held_out_half(calibrate, llama, calibrated, text, tmp_path):
    (tmp_path / "other.txt").write_text(text.read_text()[:1024] + text.read_text()[1024:].upper())
    calibrate(llama, tmp_path / "m.tgate", "--text", tmp_path / "other.txt", "--price-tokens", "0")
    entries, before = tgate.read(tmp_path / "m.tgate")[1], tgate.read(calibrated)[1]
    assert all((entries[name] == before[name]).all() for name in before if name.startswith("fitted/"))
    assert not prices(tmp_path / "m.tgate")


def test_later_runs_add_and_a_refit_voids(calibrate, llama, tmp_path):
    path = tmp_path / "m.tgate"
    calibrate(llama, path, "--kv", "q8,latent", "--cold")
    calibrate(llama, path, "--sparsity", "25%")
    assert "keeping the kv-basis" in calibrate(path, path, "--mode", "kv=latent,sparsity=0.25").stderr
    assert prices(path).keys() == {
        "kv=q8",
        "kv=latent",
        "cold=hex",
        "sparsity=0.25",
        "kv=latent,sparsity=0.25",
    }
    calibrate(path, path, "--kv", "latent-5x", "--refit")
    assert prices(path).keys() == {"kv=q8", "sparsity=0.25", "kv=latent-5x"}
    assert "fitted/cold-code" not in tgate.read(path)[0]
    assert "holds other weights" in calibrate(llama, path, "--quant", "Q8_0", "--kv", "q8").stderr
    assert prices(path).keys() == {"kv=q8"}
    assert "keeping" not in calibrate(llama, path, "--quant", "Q8_0", "--kv", "latent").stderr
    assert prices(path).keys() == {"kv=q8", "kv=latent"}


def test_an_output_takes_from_the_model_what_does_not_rest_on_a_fit_of_its_own(
    calibrate, llama, calibrated, tmp_path
):
    path = tmp_path / "m.tgate"
    calibrate(llama, path, "--attention-budget", "160")
    assert "left out" not in calibrate(calibrated, path, "--kv", "q8").stderr
    assert prices(path).keys() == prices(calibrated).keys() | {"attention-budget=160"}
    assert "fitted/cold-code" in tgate.read(path)[0]

    calibrate(llama, path := tmp_path / "own.tgate", "--kv", "latent")
    notices = calibrate(calibrated, path, "--kv", "q8").stderr
    assert "cold-code is left out" in notices and "prices of kv=latent-5x, " in notices
    assert prices(calibrated).keys() - prices(path).keys() == {
        "kv=latent-5x",
        "kv=latent-half-rank",
        "cold=hex",
    }
    assert "fitted/cold-code" not in tgate.read(path)[0]


def test_an_output_that_cannot_be_read_is_left_alone(calibrate, llama, calibrated, tmp_path):
    (path := tmp_path / "m.tgate").write_bytes(cut := calibrated.read_bytes()[:-100])
    assert "cannot add to" in calibrate(llama, path, "--kv", "q8", status=1).stderr
    assert path.read_bytes() == cut


def test_a_budget_is_priced_in_chunks_of_twice_its_size(turing, llama, text, tmp_path):
    folder, path = shutil.copytree(llama, tmp_path / "long"), tmp_path / "m.tgate"
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"max_position_embeddings": 8192}))
    hint = turing("run", folder, *PROMPT, "--attention-budget", "2080").stderr.split("X.tgate")[1].split()
    turing("calibrate", folder, "-o", path, *hint)
    assert prices(path)["attention-budget=2080"]["context"] == 4160
    assert "up to half" in turing("run", folder, *PROMPT, "--attention-budget", "4128").stderr
    for flags, cause in [
        ([*hint, "--context", "4096"], "at least 4160, by --context"),
        ([*hint, "--text", text], "at least 4160, by a --text"),
        (["--attention-budget", "4128"], "beyond the model's context"),
    ]:
        assert cause in turing("calibrate", folder, "-o", path, *flags, status=1).stderr


def test_a_shorter_context_does_not_lower_a_price(calibrate, turing, llama, text, tmp_path):
    calibrate(llama, path := tmp_path / "m.tgate", "--attention-budget", "128")
    again = turing(
        "calibrate", path, "-o", path, "--text", text, "--attention-budget", "128", "--price-tokens", "256"
    )
    assert "keeps its price at a context of 512" in again.stdout
    assert prices(path)["attention-budget=128"]["context"] == 512


def test_a_fine_tune_of_any_one_matrix_adopts_nothing(calibrate, llama, tmp_path):
    folder, path = shutil.copytree(llama, tmp_path / "tuned"), tmp_path / "m.tgate"
    calibrate(folder, path, "--kv", "q8")
    weights = load_file(llama / "model.safetensors")
    for name in [name for name in weights if "layers.1.mlp" in name or "lm_head" in name]:
        weights[name] = weights[name] * 1.1
        save_file(weights, folder / "model.safetensors")
        assert "holds other weights" in calibrate(folder, path, "--kv", "q8").stderr, name


def test_without_a_text_the_model_writes_one(turing, llama, tmp_path):
    sizes = ["--context", "256", "--fit-tokens", "256", "--price-tokens", "256"]
    turing("calibrate", llama, "-o", tmp_path / "m.tgate", "--kv", "latent", *sizes)
    assert prices(tmp_path / "m.tgate")["kv=latent"]["text"] == "its own text"


def test_a_budget_is_kept_and_a_larger_one_buys_more(calibrate, calibrated, tmp_path):
    usual, chosen = prices(calibrated), []
    for mode, flags in [("kv=latent", ["--kv", "latent"]), ("sparsity=0.25", ["--sparsity", "0.57"])]:
        for factor in (0.5, 2):
            path, budget = tmp_path / f"{len(chosen)}.tgate", factor * usual[mode]["kl_divergence"]
            choice = calibrate(calibrated, path, "--max-kl", budget, *flags).stdout.split()[-2:]
            price = prices(path)["=".join(choice).removeprefix("--")]
            assert budget / 2 < price["kl_divergence"] <= budget
            chosen.append(price["sparsity"] or float(price["saving"].split("x")[0]))
    assert chosen[0] < chosen[1] and chosen[2] < 0.25 < chosen[3]
    refusal = calibrate(calibrated, tmp_path / "none.tgate", "--max-kl", "1e-12", status=1).stderr
    assert "nothing stays within a KL of 1e-12" in refusal and not (tmp_path / "none.tgate").exists()


def test_a_mask_makes_a_smaller_model_that_tells_its_price(
    build, turing, calibrate, text, calibrated, tmp_path
):
    path = tmp_path / "masked.tgate"
    calibrate(calibrated, path, "--mask", "0.25")
    assert prices(path).keys() == {"mask=0.25"} and prices(path)["mask=0.25"]["kl_divergence"] > 0
    assert "mask=0.25 (" in turing("run", path, *PROMPT).stderr
    broken = with_perplexity(path, tmp_path / "broken.tgate", "mask=0.25", 3.86)
    assert "mask=0.25 breaks this model" in turing("run", broken, *PROMPT, status=1).stderr
    assert "also being read" in calibrate(path, path, "--mask", "0.25", status=1).stderr

    (prompts := tmp_path / "prompts.jsonl").write_text('{"prompt": "Hi"}\n')
    for data in (["--text", text, "--baseline", calibrated], ["--data", prompts, "--max-tokens", "4"]):
        turing("eval", "perplexity", broken, "--chunks", "1", *data)
    # A blob is known for a .tgate only by the opening that Turing writes.
    blob = re.sub(rb'(kl_divergence\\":)\d', rb"\g<1>9", path.read_bytes())
    add_model(tmp_path, "library/broken/latest", model=blob)
    with Server(build, calibrated, env=os.environ | {"OLLAMA_MODELS": str(tmp_path)}) as server:
        assert "breaks this model" in server.post("/v1/completions", model="broken", prompt="a").text
        assert "will run exact" not in server.log()


def test_a_mode_that_cannot_apply_is_skipped_unless_it_is_named(calibrate, tmp_path):
    build_mixture("granitemoe").save_pretrained(tmp_path)
    model, path = save_byte_tokenizer(tmp_path), tmp_path / "m.tgate"
    assert (
        "cannot calibrate sparsity=0.4"
        in calibrate(model, path, "--context", "256", "--sparsity", "0.4", status=1).stderr
    )
    assert "skipping sparsity=0.25, sparsity=0.4" in calibrate(model, path, "--context", "256").stderr
    assert "kv=latent" in prices(path)


def test_what_cannot_work_is_refused_before_any_work(calibrate, llama, text, tmp_path):
    (short := text.with_name("short.txt")).write_text("Too little.")
    for flags, status, cause in [
        (["--text", short], 1, "short.txt has 11 tokens, but calibration needs at least 1024"),
        (["--kv", "latnet"], 1, "the settings of the cache are"),
        (["--kv", "f16"], 1, "nothing to calibrate"),
        (["--sparsity", "0.6"], 1, "the most sparsity is 0.57"),
        (["--sparsity", "40"], 2, "not a share"),
        (["--attention-budget", "512"], 1, "would not show in chunks of 512"),
        (["--context", "2048"], 1, "longer than the model's"),
        (["--kv", "q8", "--max-kl", "0.1"], 1, "neither is named"),
        (["--max-kl", "nan"], 2, "not above 0"),
        (["--mask", "0.2", "--kv", "q8"], 2, "excludes"),
        (["--mask", "0.9"], 1, "at most 0.57"),
        (["--mode", "kv=q8,latent"], 2, "two values"),
    ]:
        refusal = calibrate(llama, tmp_path / "m.tgate", *flags, status=status).stderr
        assert cause in refusal and refusal.count("\n") == 1
    assert not list(tmp_path.iterdir())


def test_whoever_uses_a_mode_hears_its_price(turing, calibrated):
    figure = f"KL {prices(calibrated)['kv=latent']['kl_divergence']:.2g}, on 511 tokens of letters.txt"
    assert figure in turing("show", calibrated).stdout
    assert figure in turing("plan", calibrated, "--kv", "latent", "--ram", "8G").stdout
    assert figure in turing("run", calibrated, *PROMPT, "--kv", "latent").stderr
    assert turing("run", calibrated, *PROMPT).stderr == ""
    together = turing("run", calibrated, *PROMPT, "--kv", "latent", "--sparsity", "0.3").stderr
    assert figure in together and "kv=latent,sparsity=0.3 is unmeasured" in together
    requantised = turing("run", calibrated, *PROMPT, "--kv", "latent", "--quant", "Q4_0").stderr
    assert figure not in requantised and "measured on other weights" in requantised


@pytest.mark.parametrize(
    ("change", "cause"), [({"version": 2}, "version 2"), ({"0.tokens": "x"}, "0.tokens")]
)
def test_damaged_prices_leave_a_mode_unmeasured(turing, calibrated, tmp_path, change, cause):
    notice = turing(
        "run", with_record(calibrated, tmp_path / "m.tgate", change), *PROMPT, "--kv", "q8"
    ).stderr
    assert "unmeasured" in notice and cause in notice


def test_a_mode_that_breaks_the_model_is_only_measured(turing, calibrated, text, tmp_path):
    costly = with_perplexity(calibrated, tmp_path / "costly.tgate", "sparsity=0.4", 1.36)
    assert "+36.00%" in turing("run", costly, *PROMPT, "--sparsity", "0.4").stderr
    path = with_perplexity(calibrated, tmp_path / "m.tgate", "sparsity=0.4", 3.86)
    for command in (["run", path, *PROMPT], ["plan", path], ["serve", path, "--port", "0"]):
        for modes in (["--sparsity", "0.4"], ["--sparsity", "0.5", "--kv", "q8"]):
            refusal = turing(*command, *modes, status=1).stderr
            assert "breaks this model" in refusal and "+286.00%" in refusal
    turing("run", path, *PROMPT, "--sparsity", "0.3")
    assert "refused" in turing("show", path, "--sparsity", "0.4").stdout
    turing("eval", "perplexity", path, "--text", text, "--chunks", "1", "--sparsity", "0.4")


def test_a_server_keeps_its_modes_for_the_models_that_can_take_them(
    build, turing, llama, calibrated, hub_folder, tmp_path
):
    assert "turing calibrate" in turing("serve", llama, "--port", "0", "--kv", "latent", status=1).stderr
    for flags, cause in [(["--kv", "Q8_0"], "there are f16, q8"), (["--sparsity", "0.9"], "from 0 to 0.57")]:
        assert cause in turing("serve", "--port", "0", *flags, status=1).stderr
    add_model(tmp_path, "library/talker/latest", model=write_talker(tmp_path / "talker"))
    environment = os.environ | {"OLLAMA_MODELS": str(tmp_path)}
    with Server(build, calibrated, hub_folder(EMBEDDER), "--kv", "latent", env=environment) as server:
        assert "kv=latent (" in server.log() and "will run exact" not in server.log()
        assert server.post("/v1/completions", model="talker", prompt="a", max_tokens=2).status_code == 200
        assert "will run exact" in server.log()


def test_a_coded_cache_resumes_a_chat_after_its_system_prompt(build, llama, tmp_path):
    folder = shutil.copytree(llama, tmp_path / "chat")
    (folder / "chat_template.jinja").write_text(
        "{% for m in messages %}[{{ m.role }}]{{ m.content }};{% endfor %}"
        "{% if add_generation_prompt %}[assistant]{% endif %}"
    )
    with Server(build, folder, "--kv", "q8") as server:
        for letter in "ab":
            messages = [{"role": "system", "content": "s" * 400}, {"role": "user", "content": letter * 500}]
            usage = server.post("/v1/chat/completions", model="chat", messages=messages, max_tokens=1).json()[
                "usage"
            ]
    assert usage["prompt_tokens_details"]["cached_tokens"] > 400
