"""Models that read images, from a GGUF file and its mmproj, and from Ollama's store."""

import functools
import subprocess

import gguf
import numpy as np
import pytest
from hub.ollama_store import add_model
from image.pictures import encoded, noise
from image.probe import Probe, Refused
from models.logits import mean_kl, our_logits, reference_logits
from models.tiny_checkpoints import build_model, random_tokens, write_gguf
from models.tiny_vision import CONFIGS, Prompt, build_vision_model, error_of, our_answer, prompt_with_tiles
from models.vision_gguf import PROJECTOR_TYPES, write_as_ollama, write_language_model, write_projector
from server.serving import Server

TOLERANCE = 0.01


@functools.cache
def model_of(family):
    if family != "qwen3_vl":
        return build_vision_model(family)
    # So that a merger's layer is not its place in the list.
    return build_vision_model(
        family, vision_config=CONFIGS[family]["vision_config"] | {"deepstack_visual_indexes": [1, 2]}
    )


@pytest.fixture
def error(build, tmp_path):
    def measure(path, family, prompt=None):
        prompt = prompt or prompt_with_tiles(family)
        return error_of(our_answer(build, path, prompt, tmp_path), model_of(family), prompt)

    return measure


@pytest.fixture
def look(build, tmp_path):
    """Shows a model a picture, through its template and its processor."""
    messages = [{"role": "user", "content": [{"type": "image", "image": 0}, {"type": "text", "text": "Hi"}]}]
    with Probe(build / "image_probe", tmp_path) as probe:
        yield lambda model: probe.ask([encoded(noise(30, 20))], model=model, messages=messages, runs=True)


@pytest.fixture
def turing(build):
    def call(*args, status=0):
        done = subprocess.run(
            [build / "turing", *args], stdin=subprocess.DEVNULL, capture_output=True, errors="replace"
        )
        assert done.returncode == status, done.stderr
        return done.stderr if status else done.stdout

    return call


@pytest.mark.parametrize("family", PROJECTOR_TYPES)
def test_agrees_with_transformers(error, tmp_path, family):
    path = write_language_model(model_of(family), tmp_path / "m-Q4_0.gguf")
    assert error(path, family, Prompt(list(range(3, 60)), [])) < TOLERANCE
    write_projector(model_of(family), tmp_path / "mmproj-F32.gguf")
    assert error(path, family) < TOLERANCE


@pytest.mark.parametrize("family", ["idefics3", "gemma3"])
def test_the_first_converters_swapped_names_and_named_no_activation(error, tmp_path, family):
    def age(fields, tensors):
        del fields["clip.use_gelu"]
        for up in [name for name in tensors if "ffn_up" in name]:
            down = up.replace("ffn_up", "ffn_down")
            tensors[up], tensors[down] = tensors[down], tensors[up]

    write_projector(model_of(family), tmp_path / "mmproj.gguf", age)
    assert error(write_language_model(model_of(family), tmp_path / "m.gguf"), family) < TOLERANCE


@pytest.mark.parametrize("family", ["gemma3", "qwen3_vl"])
def test_ollamas_own_files(error, tmp_path, family):
    assert error(write_as_ollama(model_of(family), tmp_path / "blob"), family) < TOLERANCE
    mixed = write_as_ollama(model_of(family), tmp_path / "mixed", gguf.GGMLQuantizationType.Q8_0)
    assert error(mixed, family) < 0.2


def test_a_manifests_projector_layer(error, tmp_path):
    model = model_of("idefics3")
    weights, projector = write_language_model(model, tmp_path / "a"), write_projector(model, tmp_path / "b")
    manifest = add_model(
        tmp_path, "library/m/latest", model=weights.read_bytes(), projector=projector.read_bytes()
    )
    assert error(manifest, "idefics3") < TOLERANCE


def test_ollamas_gemma_chats_without_a_template_of_its_own(turing, tmp_path):
    blob = write_as_ollama(model_of("gemma3"), tmp_path / "blob")
    manifest = add_model(
        tmp_path, "library/gemma3/4b", model=blob.read_bytes(), template="{{ .Messages }}", system="Be brief."
    )
    flags = "--seed=1", "--max-tokens=4", "--logprobs=3"
    raw = "<start_of_turn>user\nBe brief.\n\nHello<end_of_turn>\n<start_of_turn>model\n"
    assert turing("run", manifest, "Hello", *flags) == turing("run", blob, raw, "--raw", *flags)
    assert "<end_of_turn>" in turing("show", manifest)


def test_a_picture_in_a_chat_with_ollamas_gemma(look, tmp_path):
    reply = look(write_as_ollama(model_of("gemma3"), tmp_path / "blob"))
    start_of_turn, start_of_image, end_of_image = 259, 261, 262
    assert reply.ids[:7] == [1, start_of_turn, *(byte + 3 for byte in b"user\n")]
    assert (reply.ids[reply.positions[0] - 1], reply.ids[reply.positions[0] + 16]) == (
        start_of_image,
        end_of_image,
    )
    assert len(reply.likeliest) == 100


def test_a_missing_or_doubtful_projector_is_the_cause(look, tmp_path):
    path = write_language_model(model_of("gemma3"), tmp_path / "a.gguf")
    with pytest.raises(Refused, match="does not read images: no mmproj file was found"):
        look(path)
    (tmp_path / "b.gguf").touch()
    (tmp_path / "mmproj-F16.gguf").touch()
    with pytest.raises(Refused, match="could belong to another model .* name it mmproj-a.gguf"):
        look(path)
    (tmp_path / "Q8_0").mkdir()
    rival = (tmp_path / "b.gguf").rename(tmp_path / "Q8_0" / "b.gguf")
    with pytest.raises(Refused, match="could belong to another model"):
        look(path)
    rival.unlink()
    with pytest.raises(
        Refused, match="cannot use the projector mmproj-F16.gguf: mmproj-F16.gguf is not a GGUF"
    ):
        look(path)


def set_field(key, value):
    def edit(fields, _):
        kind = gguf.GGUFValueType.get_type(value)
        fields[key] = gguf.GGUFValue(value, kind)

    return edit


UNUSABLE = [
    (set_field("clip.projector_type", "pixtral"), "the projector type pixtral is not supported"),
    (set_field("clip.projector_type", "gemma3"), "it is for a gemma3 model, not llama"),
    (set_field("clip.vision.projection_dim", 576), "it is for a model of width 576, not 64"),
    (set_field("clip.vision.window_size", 112), "clip.vision.window_size is an unknown setting"),
    (set_field("clip.vision.patch_size", 0), "clip.vision.patch_size"),
    (
        lambda _, tensors: tensors.pop("v.blk.1.ln2.bias"),
        "lacks tensor vision.encoder.layers.1.layer_norm2.bias",
    ),
    (
        lambda _, tensors: tensors.update({"v.class_embd": np.ones(96, np.float32)}),
        "v.class_embd has no place",
    ),
]


@pytest.mark.parametrize(("edit", "cause"), UNUSABLE)
def test_a_projector_that_cannot_be_used_leaves_the_text(error, look, turing, tmp_path, edit, cause):
    path = write_language_model(model_of("idefics3"), tmp_path / "m.gguf")
    projector = write_projector(model_of("idefics3"), tmp_path / "mmproj-m.gguf", edit)
    assert error(path, "idefics3", Prompt(list(range(3, 20)), [])) < TOLERANCE
    with pytest.raises(Refused, match=f"does not read images: .*{cause}"):
        look(path)
    assert cause in turing("show", path, "--mmproj", projector, status=1)


def test_a_text_model_of_the_same_width_does_not_take_it(turing, tmp_path):
    path = write_language_model(model_of("idefics3"), tmp_path / "m.gguf", markers=[])
    projector = write_projector(model_of("idefics3"), tmp_path / "mmproj.gguf")
    assert "mmproj" not in turing("plan", "--ram=8G", path)
    assert "has the token <fake_token_around_image>" in turing(
        "plan", "--ram=8G", path, "--mmproj", projector, status=1
    )


def test_the_flag_names_it_or_leaves_it_out(turing, tmp_path):
    path = write_language_model(model_of("gemma3"), tmp_path / "m.gguf")
    projector = write_projector(model_of("gemma3"), tmp_path / "eyes.gguf")
    alone = turing("plan", "--ram=8G", path, "--memory=1G")
    assert "with eyes.gguf" in turing("plan", "--ram=8G", path, "--mmproj", projector)
    assert "is a vision projector (mmproj), not a model" in turing("run", projector, "Hi", status=1)
    assert "not a projector" in turing("plan", "--ram=8G", path, "--mmproj", path, status=1)
    projector.rename(tmp_path / "mmproj-m.gguf")
    assert (
        turing("plan", "--ram=8G", path, "--memory=1G")
        != alone
        == turing("plan", "--ram=8G", path, "--memory=1G", "--mmproj=none")
    )


def test_a_server_gives_the_flag_to_its_first_model(build, tmp_path):
    first, second = (write_language_model(model_of("gemma3"), tmp_path / f"{name}.gguf") for name in "ab")
    with Server(
        build, first, second, "--mmproj", write_projector(model_of("gemma3"), tmp_path / "eyes")
    ) as server:
        cards = [server.http.post("/api/show", json={"model": name}).json() for name in "ab"]
    sizes = [card["model_info"]["general.parameter_count"] for card in cards]
    assert sizes[0] == sum(parameter.numel() for parameter in model_of("gemma3").parameters()) > sizes[1]


def test_ollamas_gemma_is_mended_by_its_depth(build, tmp_path):
    """The 1B's file has a cap that the model lacks, and the 4B's lacks its scaling."""
    for layers in (26, 34):
        model = build_model("gemma3_text", num_hidden_layers=layers)

        def edit(writer, layers=layers):
            fields = writer.kv_data[0]
            fields["gemma3.rope.local.freq_base"] = fields.pop("gemma3.rope.freq_base_swa")
            if layers == 26:
                writer.add_final_logit_softcapping(3.0)
            else:
                del fields["gemma3.rope.scaling.type"], fields["gemma3.rope.scaling.factor"]

        tokens = random_tokens(40)
        ours = our_logits(build, write_gguf(model, tmp_path / "blob", edit=edit), tokens)
        assert mean_kl(reference_logits(model, tokens), ours) < 1e-4


@pytest.mark.parametrize(
    ("model", "others", "chosen"),
    [
        ("a-Q8_0", ["mmproj-a-Q8_0", "mmproj-a-f16"], "mmproj-a-Q8_0"),
        ("a-Q4_K_M", ["mmproj-a-Q8_0", "mmproj-a-f16", "mmproj-b-f16", "b-Q4_K_M"], "mmproj-a-f16"),
        ("A-4B.i1-Q4_0", ["a4b.mmproj-Q8_0", "mmproj-F16"], "a4b.mmproj-Q8_0"),
        ("a-UD-Q4_K_XL", ["a-Q8_0", "mmproj-BF16", "mmproj-F16", "mmproj-F32"], "mmproj-F16"),
        ("a-4b-q4_0", ["a-12b-q4_0", "mmproj-model-f16-4B", "mmproj-model-f16-12B"], "mmproj-model-f16-4B"),
        ("Q8_0/a-Q8_0", ["a-Q4_0", "mmproj-F16"], "mmproj-F16"),
        ("mine/a-Q8_0", ["mmproj-F16"], None),
        ("a-Q8_0", ["mmproj-b-f16"], None),
        ("a-Q8_0", ["b-Q8_0", "mmproj-F16"], None),
        ("a-tuned-Q8_0", ["a-Q8_0", "mmproj-a-f16"], None),
    ],
)
def test_which_file_beside_a_model_is_its_own(turing, tmp_path, model, others, chosen):
    weights = write_language_model(model_of("gemma3"), tmp_path / "weights")
    projector = write_projector(model_of("gemma3"), tmp_path / "projector")
    for name in [model, *others]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / f"{name}.gguf").symlink_to(projector if "mmproj" in name else weights)
    described = turing("plan", "--ram=8G", tmp_path / f"{model}.gguf").splitlines()[0]
    assert f"with {chosen}.gguf," in described if chosen else "mmproj" not in described
