"""The `turing` executable, as a user meets it, on real models and against transformers."""

import json
import re
from contextlib import closing
from pathlib import Path

import pytest
import torch
from cli.oracle import GREEDY, SMOL, greedy_reply, user
from hub.mock_hub import MockHub, folder_model
from transformers import AutoModelForCausalLM

TEXT = (
    "The lighthouse keeper rose before dawn, as he had for thirty years, and climbed the stairs to trim "
    "the lamp.\nBelow him the sea was grey and restless. A café in the village (naïvely named Zürich) was "
    "opening its shutters, and 12 boats were leaving the harbour one after another.\n\n"
    "He wrote the weather in the log.\n"
)


@pytest.fixture
def altered(smol, tmp_path):
    """A copy of the model with some keys of its JSON files changed."""

    def alter(**files):
        folder = tmp_path / "model"
        folder.mkdir()
        for file in smol.iterdir():
            if file.stem in files:
                (folder / file.name).write_text(json.dumps(json.loads(file.read_text()) | files[file.stem]))
            else:
                (folder / file.name).symlink_to(file)
        return folder

    return alter


def test_greedy_reply_equals_transformers(turing, reference):
    question = "What is the capital of France?"
    expected = greedy_reply(reference, [user(question)], 30)
    assert "Paris" in expected
    assert turing("run", SMOL, question, *GREEDY, "--max-tokens", "30", "--device", "cpu") == (
        expected + "\n",
        "",
    )


def test_piped_input_precedes_the_prompt_however_it_was_saved(turing, smol, reference):
    messages = [{"role": "system", "content": "Be brief."}, user("Name: Zoë\nPet: a cat\n\nWho has a pet?")]
    piped = "\ufeffName: Zoë\r\nPet: a cat\r\n".encode()
    flags = [*GREEDY, "--max-tokens", "12", "--system", "Be brief.", "--repetition-penalty", "1.3"]
    reply, _ = turing("run", smol, "Who has a pet?", *flags, stdin=piped)
    assert reply.strip() == greedy_reply(reference, messages, 12, repetition_penalty=1.3).strip()


def test_logprobs_are_the_models_own(turing, smol, reference):
    tokenizer, model = reference
    flags = ["--raw", "--max-tokens", "4", "--logprobs", "3", "--temperature", "2", "--logit-bias", "1000=50"]
    lines = [json.loads(line) for line in turing("run", smol, "Once upon a", *flags)[0].splitlines()]
    assert [line["token"] for line in lines] == [1000] * 4
    tokens = tokenizer.encode("Once upon a") + [1000] * 3
    with torch.no_grad():
        expected = model(torch.tensor([tokens])).logits[0, -4:].log_softmax(-1)
    for line, row in zip(lines, expected, strict=True):
        assert line["logprob"] == pytest.approx(row[1000].item(), abs=0.05)
        assert [other["logprob"] for other in line["likeliest"]] == pytest.approx(
            row.topk(3).values.tolist(), abs=0.05
        )


def test_a_seed_fixes_the_reply_at_any_thread_count(turing, smol):
    def story(seed, threads):
        return turing(
            "run",
            smol,
            "Tell a story.",
            "--temperature",
            "1.2",
            "--max-tokens",
            "12",
            "--seed",
            seed,
            "--threads",
            threads,
        )

    assert story("7", "1") == story("7", "2") != story("8", "2")


def test_speculation_shows_in_the_statistics_and_not_in_the_reply(turing, smol):
    def run(*flags):
        settings = ["--raw", "--stats", "--max-tokens", "24", *GREEDY, *flags]
        reply, notice = turing("run", smol, "red, green, blue, " * 4 + "red,", *settings)
        counts = re.search(r"reply: 24 tokens at [\d.]+ a second; drafts: (\d+) of (\d+) accepted", notice)
        return reply, int(counts[1]), int(counts[2])

    reply, accepted, drafted = run()
    assert 0 < accepted <= drafted
    assert run("--speculate", "off") == (reply, 0, 0)
    assert "'on' is not auto or off" in turing("run", smol, "Hi", "--speculate", "on", status=2)[1]


def test_a_stop_string_cuts_the_reply(turing, smol):
    assert (
        turing("run", smol, "--raw", "--stop", "never", "--stop", ", 7", *GREEDY, stdin=b"1, 2, 3, 4,\n")[0]
        == " 5, 6\n"
    )


def test_the_last_of_a_repeated_flag_counts(turing, smol):
    flags = ["--raw", *GREEDY, "--max-tokens", "9", "--max-tokens", "3"]
    assert turing("run", smol, *flags, "--", "--1, 2, 3, 4,")[0] == " 5,\n"


def test_a_full_context_is_reported(turing, smol):
    _, notice = turing("run", smol, "1, 2, 3, 4,", "--raw", "--context", "16", *GREEDY)
    assert "context of 16 tokens is full" in notice


def test_the_models_settings_and_every_end_token_apply(turing, altered):
    settings = {"do_sample": True, "temperature": 5.0, "top_k": 1, "eos_token_id": [1000]}
    folder = altered(generation_config=settings)
    assert turing("run", folder, "1, 2, 3, 4,", "--raw", "--max-tokens", "3")[0] == " 5,\n"
    for token in (1000, 2):  # the second is the tokenizer's
        flags = ["--logit-bias", f"{token}=100", "--logprobs", "0", "--max-tokens", "3"]
        line = json.loads(turing("run", folder, "Hi", *flags)[0])
        assert (line["token"], line["text"]) == (token, "")


def test_a_model_without_a_template_continues_the_text(turing, altered):
    folder = altered(tokenizer_config={"chat_template": None})
    reply, notice = turing("run", folder, "1, 2, 3, 4,", "--max-tokens", "3", *GREEDY)
    assert reply == " 5,\n"
    assert "no chat template" in notice
    assert "--system needs a chat template" in turing("run", folder, "Hi", "--system", "x", status=1)[1]


def test_a_broken_template_stops_chat_but_not_raw_text(turing, altered):
    folder = altered(tokenizer_config={"chat_template": "{% if %}"})
    assert "template" in turing("run", folder, "Hi", status=1)[1]
    assert turing("run", folder, "1, 2, 3, 4,", "--raw", "--max-tokens", "3", *GREEDY)[0] == " 5,\n"


@pytest.mark.parametrize("special", [False, True])
def test_only_control_tokens_may_lie_beyond_the_vocabulary(turing, smol, altered, special):
    added = json.loads((smol / "tokenizer.json").read_text())["added_tokens"]
    added.append(added[0] | {"id": 49152, "content": "<extra>", "special": special})
    message = turing("show", altered(tokenizer={"added_tokens": added}), status=0 if special else 1)[1]
    assert ("it has 49153 tokens, and the model 49152" in message) != special


def test_a_context_beyond_memory_is_shortened_or_refused(turing, altered):
    folder = altered(config={"max_position_embeddings": 1 << 24})  # 387 GB of cache
    assert "free memory holds a context of" in turing("run", folder, "Hi", "--max-tokens", "1")[1]
    assert "is free" in turing("run", folder, "Hi", "--context", str(1 << 24), status=1)[1]


@pytest.mark.parametrize(
    ("args", "stdin", "status", "cause"),
    [
        (
            ["run", SMOL, "--raw", "--context", "8"],
            b"a" + b" a" * 19,
            1,
            "20 tokens, but the context holds 8",
        ),
        (["run", SMOL, "Hi", "--context", "9000"], b"", 1, "9000 tokens is more than the model's 8192"),
        (["run", SMOL], b"", 1, "there is no prompt"),
        (["run", SMOL, ""], b"", 1, "the prompt is empty"),
        (["run", SMOL, "", "--raw"], b"", 1, "the prompt is empty"),
        (["run", SMOL], "café".encode("latin-1"), 1, "UTF-8"),
        (["run", SMOL], "Hi".encode("utf-16"), 1, "UTF-16"),
        (["run", SMOL, b"caf\xe9"], b"", 1, "PROMPT"),
        (["run", SMOL, "Hi", "--top-p", "2"], b"", 1, "top_p is 2"),
        (["run", SMOL, "Hi", "--temperature", "nan"], b"", 1, "temperature is nan"),
        (["run", SMOL, "Hi", "--logit-bias", f"{2**40}=1"], b"", 1, f"logit_bias holds token {2**40}"),
        (["run", SMOL, "Hi", "--quant", "Q9"], b"", 1, "Q9"),
        (["run", SMOL, "Hi", "--logit-bias", "7"], b"", 2, "TOKEN=X"),
        (["run", SMOL, "Hi", "--temperature", "0,7"], b"", 2, "'0,7' is not a number"),
        (["run", SMOL, "Hi", "--seed", "-1"], b"", 2, "--seed"),
        (["run", SMOL, "Hi", "--threads", "0"], b"", 2, "--threads"),
        (["run", SMOL, "Hi", "--device", "tpu"], b"", 2, "auto, cpu or cuda"),
        (["run", SMOL, "Hi", "--raw", "--system", "x"], b"", 2, "--raw"),
        (["run", "./no\nsuch\x1b.gguf", "Hi"], b"", 1, "such"),
        (["run"], b"", 2, "MODEL"),
        (["run", SMOL, "Hi", "--think", "hard"], b"", 2, "off, low, medium or high"),
        (["run", SMOL, "Hi", "--schema", "absent.json"], b"", 1, "cannot open absent.json"),
        (["eval", SMOL], b"", 2, "turing eval perplexity MODEL"),
        (["help", "walk"], b"", 2, "no command 'turing walk'"),
        (["walk", "far"], b"", 2, "no command 'walk'"),
        (["run", SMOL, "Why", "is", "it", "so?"], b"", 2, "'is' is one argument too many"),
        (["run", SMOL, "Hi", "--temp", "0"], b"", 2, "no flag --temp"),
        (["bench", SMOL, "--sequences", "1,0"], b"", 2, "--sequences"),
        (["eval", "perplexity", SMOL, "--text", "absent.txt"], b"", 1, "cannot open absent.txt"),
        (["eval", "perplexity", SMOL, "--text", "."], b"", 1, "Is a directory"),
        (["eval", "perplexity", SMOL, "--text", "/dev/stdin"], b"a", 1, "too short"),
    ],
)
def test_a_failure_is_one_line_that_names_the_cause(turing, smol, args, stdin, status, cause):
    output, message = turing(*args, stdin=stdin, status=status)
    assert output == ""
    assert cause in message
    assert message.startswith("turing: ") and message[:-1].isprintable()


@pytest.mark.parametrize("command", [[], ["run"], ["eval", "perplexity"]])
def test_help_is_a_command_too(turing, command):
    assert turing("help", *command) == turing(*command, "--help")


def test_cuda_is_not_replaced_in_silence(turing, smol):
    assert "CUDA" in turing("run", smol, "Hi", "--device", "cuda", status=1, CUDA_VISIBLE_DEVICES="")[1]


def test_perplexity_equals_transformers(turing, smol, reference, tmp_path):
    tokenizer, model = reference
    file = tmp_path / "text.txt"
    file.write_text(TEXT * 2, encoding="utf-8-sig", newline="\r\n")
    chunks = torch.tensor([tokenizer.encode(TEXT * 2)]).split(100, dim=1)
    with torch.no_grad():
        surprise = sum(model(chunk, labels=chunk).loss.item() * (chunk.numel() - 1) for chunk in chunks)
    tokens = sum(chunk.numel() - 1 for chunk in chunks)

    result = json.loads(turing("eval", "perplexity", smol, "--text", file, "--context", "100", "--json")[0])
    assert (result["chunks"], result["tokens"]) == (len(chunks), tokens)
    assert result["perplexity"] == pytest.approx(torch.tensor(surprise / tokens).exp().item(), rel=2e-3)


def test_divergence_from_a_baseline_equals_transformers(turing, smol, reference, altered, tmp_path):
    tokenizer, baseline = reference
    folder = altered(config={"rope_theta": 20000.0})
    chunk = torch.tensor([tokenizer.encode(TEXT)[:70]])
    with torch.no_grad():
        p = baseline(chunk).logits[0, :-1].log_softmax(-1)
        q = (
            AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)(chunk)
            .logits[0, :-1]
            .log_softmax(-1)
        )

    flags = ["--text", "/dev/stdin", "--baseline", smol, "--context", "70", "--chunks", "1", "--json"]
    result = json.loads(turing("eval", "perplexity", folder, *flags, stdin=TEXT.encode())[0])
    assert result["kl_divergence"] == pytest.approx((p.exp() * (p - q)).sum(-1).mean().item(), rel=0.01)
    agreement = (p.argmax(-1) == q.argmax(-1)).float().mean().item()
    assert result["top1_agreement"] == pytest.approx(agreement, abs=0.015)


def test_bench_reports_speed_and_memory(turing, smol):
    flags = [
        "--prompt-tokens",
        "40",
        "--tokens",
        "2",
        "--sequences",
        "1,3",
        "--depth",
        "31",
        "--repeats",
        "2",
    ]
    result = json.loads(turing("bench", smol, *flags, "--device", "cpu", "--json")[0])
    assert [decode["sequences"] for decode in result["decode"]] == [1, 3]
    for speed in (result["prefill"], *result["decode"]):
        assert speed["tokens_per_second"] == pytest.approx(sum(speed["runs"]) / 2)
        assert speed["share_of_ceiling"] > 0
    assert result["kv_bytes"] == 3 * 64 * (30 * 2 * 3 * 64 * 2)  # two pages for each sequence
    file_bytes = (smol / "model.safetensors").stat().st_size
    assert file_bytes < result["peak_memory_bytes"] < 1.1 * file_bytes + result["kv_bytes"] + 100e6


def test_show_describes_the_model(turing, smol):
    fields = {line[:21].strip(): line[21:] for line in turing("show", smol)[0].splitlines()}
    assert fields["parameters"] == "134.5 million"
    assert fields["layers"] == "30 of width 576"
    assert fields["end tokens"] == "2 <|im_end|>"


@pytest.mark.parametrize(
    ("repository", "task", "route"),
    [
        ("sentence-transformers/all-MiniLM-L6-v2", "makes embeddings of 384 numbers", "/v1/embeddings"),
        ("cross-encoder/ms-marco-MiniLM-L6-v2", "ranks documents", "/v1/rerank"),
    ],
)
def test_a_model_that_writes_no_text_says_what_it_is_for(turing, repository, task, route):
    assert task in turing("show", repository)[0]
    for command in [
        ("run", repository, "Hi"),
        ("bench", repository),
        ("eval", "perplexity", repository, "--text", __file__),
    ]:
        output, errors = turing(*command, status=1)
        assert (output, errors.count("\n")) == ("", 1)
        assert errors.endswith(f"does not write text; turing serve offers it at {route}\n")


def test_pull_list_and_rm(turing, tmp_path):
    with closing(MockHub()) as hub:
        hub.publish("org/repo", folder_model())
        places = {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path / "hub")}
        places |= {"HF_TOKEN": "", "HF_HUB_OFFLINE": "0", "no_proxy": "127.0.0.1"}
        path, progress = turing("pull", "org/repo", **places)
        assert "org/absent" in turing("pull", "org/absent", status=1, **places)[1]
    assert Path(path.strip(), "model.safetensors").read_bytes() == folder_model()["model.safetensors"]
    assert "downloading model.safetensors (49 KiB)" in progress
    assert turing("list", **places)[0].split()[:3] == ["org/repo", "49", "KiB"]
    assert turing("rm", "org/repo", **places)[0] == "removed org/repo and freed 49 KiB\n"
    assert turing("list", **places)[0] == ""
    assert "org/repo" in turing("rm", "org/repo", "org/other", status=1, **places)[1]
