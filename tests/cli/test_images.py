"""`turing run --image`, `turing embed` and `turing show`."""

import json

import numpy as np
import pytest
import torch
from cli.terminal import Terminal
from image.tiny_readers import FAMILIES, save_reader
from PIL import Image
from safetensors.numpy import load_file
from sentence_transformers import SentenceTransformer
from server.pictures import base64_of, noise, pdf, plain
from server.serving import EMBEDDER, Server

SCORED = ["--temperature", "0", "--max-tokens", "1", "--logprobs", "0"]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    root = tmp_path_factory.mktemp("pictures")
    contents = {
        "a.png": noise(1),
        "it's b.png": plain("purple"),
        "c.pdf": pdf("red", "blue"),
        "d.png": b"text",
    }
    for name, data in contents.items():
        (root / name).write_bytes(data)
    return [root / name for name in contents]


def test_run_reads_files_in_order_as_the_server_does(build, turing, seer, files):
    first, second, document, _ = files
    with Server(build, seer) as server:
        for paths in [[first, second], [second, first], [document]]:
            flags = [word for path in paths for word in ["--image", path]]
            ours = json.loads(turing("run", seer, *flags, "What?", *SCORED)[0])
            images = [base64_of(path.read_bytes()) for path in paths]
            body = {"prompt": "What?", "images": images, "logprobs": True, "stream": False}
            reply = server.post(
                "/api/generate", model="seer", **body, options={"temperature": 0, "num_predict": 1}
            )
            assert ours["logprob"] == pytest.approx(reply.json()["logprobs"][0]["logprob"], abs=1e-6)


def test_a_pipe_and_a_raw_prompt(turing, seer, files):
    def raw(prompt, path=files[0], **more):
        return turing("run", seer, "--raw", prompt, "--image", path, *SCORED, **more)[0]

    assert raw("What?") == raw("<image>What?") != raw("What?<image>")
    assert raw("What?") == raw("What?", "/dev/stdin", stdin=files[0].read_bytes())


@pytest.mark.parametrize("command", [["run", "no/model", "What?"], ["embed", "no/model"]])
def test_a_bad_file_is_reported_before_the_model_is_looked_for(turing, files, command):
    folder = files[0].parent
    for path in [files[3], folder / "missing.png", folder]:
        out, error = turing(*command, "--image", path, status=1, HF_HUB_OFFLINE="1")
        assert out == "" and str(path) in error and error.count("\n") == 1


def test_a_model_must_suit_its_input(turing, smol, seer, files):
    assert "does not read images" in turing("run", smol, "What?", "--image", files[0], status=1)[1]
    assert "does not read images" in turing("embed", smol, "--image", files[0], status=1)[1]
    assert "for the tokens of a picture, use --image" in turing("embed", seer, "A text.", status=1)[1]
    assert "nothing to embed" in turing("embed", seer, status=1)[1]
    assert "excludes" in turing("embed", seer, "A text.", "--image", files[0], status=2)[1]
    assert "16 tokens for each tile of 48 x 48 pixels" in turing("show", seer)[0]
    assert "images" not in turing("show", smol)[0]


def test_a_chat_attaches_to_the_next_message_and_remembers(build, turing, seer, files):
    first, second, _, bad = files
    both = turing("run", seer, "What?", "--image", first, "--image", second, *SCORED)[0].strip()
    with Terminal(build, "run", seer, "--image", first, *SCORED, "--context", "400") as terminal:
        terminal.read_until("> ")
        assert str(bad) in terminal.ask(f"/image {bad}")
        assert "next message: 2" in terminal.ask(f"/image {second}")
        assert terminal.ask("What?").endswith(both)
        after_both = terminal.ask("Why?").partition("{")[2]  # past the status line

        terminal.ask("/clear")
        assert "next message: 2" in terminal.ask(f'/image "{second}" {first.parent}/a.*')
        terminal.ask("What?")
        assert terminal.ask("Why?").partition("{")[2] not in ["", after_both]
        terminal.ask(f"/image {first.parent}/[ac].*")
        assert "forgot the oldest" in terminal.ask("And these?")


@pytest.mark.parametrize("family", FAMILIES)
def test_embed_gives_the_tokens_that_transformers_does(turing, family, files, tmp_path):
    reader = save_reader(family, tmp_path)
    inputs = reader.processor.image_processor([[Image.open(files[0])]], return_tensors="pt")
    given = {name: inputs[name] for name in ["pixel_values", "image_grid_thw"] if name in inputs}
    with torch.no_grad():
        features = reader.model.model.get_image_features(**given).pooler_output
    expected = torch.cat(list(features)).flatten(0, -2).numpy()
    tokens = json.loads(turing("embed", tmp_path, "--image", files[0])[0])["embeddings"]
    np.testing.assert_allclose(tokens, expected, atol=0.01 * np.abs(expected).max())


def test_embed_writes_the_same_numbers_in_every_format(turing, seer, files, tmp_path):
    command = ["embed", seer, "--image", files[0], "--image", files[2]]
    printed = json.loads(turing(*command)[0])
    tokens = np.array(printed["embeddings"], np.float32)
    assert printed["offsets"] == [0, 48, 144] and len(tokens) == 144

    for name in ["t.npy", "t.safetensors"]:
        assert turing(*command, "-o", tmp_path / name)[0] == ""
    stored = load_file(tmp_path / "t.safetensors")
    assert np.array_equal(np.load(tmp_path / "t.npy"), tokens) and np.array_equal(
        stored["embeddings"], tokens
    )
    assert stored["offsets"].tolist() == printed["offsets"]


def test_embed_loses_no_file(turing, seer, files, tmp_path):
    kept, broken = tmp_path / "kept.npy", tmp_path / "broken.png"
    kept.write_text("earlier")
    broken.write_bytes(noise(2)[:2000])
    turing("embed", seer, "--image", files[0], "--image", broken, "-o", kept, status=1)
    assert kept.read_text() == "earlier" and set(tmp_path.iterdir()) == {kept, broken}
    assert "must end in" in turing("embed", seer, "--image", files[0], "-o", files[0], status=1)[1]
    weights = (seer / "model.safetensors").read_bytes()
    turing("embed", seer, "--image", files[0], "-o", seer / "model.safetensors", status=1)
    assert (seer / "model.safetensors").read_bytes() == weights


def test_embed_gives_the_vectors_that_sentence_transformers_does(turing):
    texts = ["A beaver.", "A dam, near a river.", "long " * 600]
    expected = SentenceTransformer(EMBEDDER, device="cpu").encode(texts)
    printed = json.loads(turing("embed", EMBEDDER, *texts, "--truncate")[0])
    assert printed["offsets"] == [0, 1, 2, 3]
    np.testing.assert_allclose(printed["embeddings"], expected, atol=1e-3)
    piped = json.loads(turing("embed", EMBEDDER, stdin=b"A beaver.\n")[0])
    assert piped["embeddings"] == printed["embeddings"][:1]
    assert "text 3 has 602 tokens" in turing("embed", EMBEDDER, *texts, status=1)[1]
