"""Files and messages to tokens and tiles, against the processors of transformers."""

import hashlib
import json
import shutil
import struct

import numpy as np
import pytest
import torch
from image.pictures import distance, encoded, grey_pdf, noise, plain
from image.probe import Refused
from image.tiny_readers import FAMILIES
from PIL import Image
from torchvision.transforms.v2.functional import InterpolationMode, resize
from transformers import AutoProcessor

SIZES = [(1, 1), (3, 3), (400, 9), (9, 400), (48, 48), (96, 96), (97, 31), (20, 28), (640, 481), (333, 1000)]


def question(images):
    """The images between words."""
    parts = [
        part
        for image in images
        for part in ({"type": "image", "image": image}, {"type": "text", "text": "\nSee?"})
    ]
    return [{"role": "user", "content": parts}]


def processed(processor, pictures, **options):
    return processor.apply_chat_template(
        question(map(Image.fromarray, pictures)),
        add_generation_prompt=True,
        tokenize=True,
        return_dict=True,
        return_tensors="pt",
        processor_kwargs=options,
    )


def tiles_in(inputs):
    values = inputs["pixel_values"]
    if "image_grid_thw" not in inputs:
        return list(values.flatten(0, -4).permute(0, 2, 3, 1).numpy())
    grids = inputs["image_grid_thw"]
    return [
        patches.reshape(rows // 2, columns // 2, 2, 2, 3, 2, 4, 4)[:, :, :, :, :, 0]
        .permute(0, 2, 5, 1, 3, 6, 4)
        .reshape(rows * 4, columns * 4, 3)
        .numpy()
        for patches, (_, rows, columns) in zip(
            values.split(grids.prod(1).tolist()), grids.tolist(), strict=True
        )
    ]


def ours(probe, folder, pictures, **request):
    return probe.ask(
        list(map(encoded, pictures)), model=folder, messages=question(range(len(pictures))), **request
    )


def check(probe, folder, processor, sizes, coarse=False, **options):
    pictures = [noise(*size, seed=index) for index, size in enumerate(sizes)]
    reply = ours(probe, folder, pictures, **({"coarse": True} if coarse else {}))
    expected = processed(processor, pictures, do_rescale=False, do_normalize=False, **options)
    assert reply.ids == expected["input_ids"][0].tolist()
    for tile, theirs in zip(reply.bitmaps, tiles_in(expected), strict=True):
        assert distance(tile, theirs) == 0


def with_settings(reader, folder, **settings):
    shutil.copytree(reader.folder, folder, dirs_exist_ok=True)
    path = folder / "processor_config.json"
    config = json.loads(path.read_text())
    config["image_processor"] |= settings
    path.write_text(json.dumps(config))
    return folder


@pytest.mark.parametrize(("number", "name"), [(1, "lanczos"), (2, "bilinear"), (3, "bicubic")])
def test_resampling_is_torchvisions_to_the_byte(probe, number, name):
    random = np.random.default_rng(number)
    cases = [(5000, 1, 96, 2), (2, 5000, 3, 1), (1, 1, 40, 40), (33, 700, 17, 700), (64, 64, 64, 48)]
    for width, height, new_width, new_height in cases + random.integers(1, 200, size=(40, 4)).tolist():
        picture = noise(width, height)
        expected = resize(
            torch.from_numpy(picture).permute(2, 0, 1), [new_height, new_width], InterpolationMode(name)
        )
        result = probe.decode(encoded(picture), width=new_width, height=new_height, filter=number)
        assert distance(result, expected.permute(1, 2, 0).numpy()) == 0


@pytest.mark.parametrize("family", FAMILIES)
def test_tokens_and_tiles_are_the_processors(probe, reader, family):
    sizes = SIZES + np.random.default_rng(0).integers(4, 300, size=(20, 2)).tolist()
    check(probe, reader(family).folder, reader(family).processor, sizes)


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("idefics3", {"do_image_splitting": False}),
        ("idefics3", {"size": {"longest_edge": 48}}),
        ("idefics3", {"size": {"longest_edge": 131}, "resample": 3}),
        ("gemma3", {"do_pan_and_scan": True}),
        (
            "gemma3",
            {"do_pan_and_scan": True, "pan_and_scan_min_crop_size": 9, "pan_and_scan_max_num_crops": 3},
        ),
        ("qwen3_vl", {"size": {"shortest_edge": 3000, "longest_edge": 4000}, "resample": 2}),
    ],
    ids=str,
)
def test_settings_are_followed(probe, reader, tmp_path, family, settings):
    check(
        probe,
        with_settings(reader(family), tmp_path, **settings),
        reader(family).processor,
        SIZES,
        **settings,
    )


@pytest.mark.parametrize(
    ("family", "settings", "coarse"),
    [
        ("idefics3", {}, {"do_image_splitting": False}),
        ("gemma3", {"do_pan_and_scan": True}, {}),
        ("qwen3_vl", {"max_pixels": 10**6}, {"size": {"shortest_edge": 256, "longest_edge": 512 * 512}}),
    ],
    ids=FAMILIES,
)
def test_a_coarse_picture_is_one_small_tile(probe, reader, tmp_path, family, settings, coarse):
    folder = with_settings(reader(family), tmp_path, **settings)
    check(probe, folder, reader(family).processor, [(900, 400)], coarse=True, **coarse)


@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolVLM-256M-Instruct", "ibm-granite/granite-docling-258M"])
def test_published_models(probe, hub_folder, name):
    folder = hub_folder(name)
    check(probe, folder, AutoProcessor.from_pretrained(folder), [(700, 290), (5000, 1)])


@pytest.mark.parametrize("family", FAMILIES)
def test_from_a_png_to_log_probabilities(probe, reader, family):
    pictures = [noise(150, 70), noise(30, 45, seed=1)]
    with torch.no_grad():
        logits = reader(family).model(**processed(reader(family).processor, pictures), use_cache=False).logits
    expected = logits[0, -1].log_softmax(-1)

    def error(shown):
        likeliest = ours(probe, reader(family).folder, shown, runs=True).likeliest
        return max(abs(expected[token] - logprob) for token, logprob in likeliest)

    assert error(pictures) < 0.01 < error([255 - picture for picture in pictures])


@pytest.mark.parametrize(
    ("family", "key", "value"),
    [
        ("idefics3", "resample", 0),
        ("idefics3", "max_image_size", {"longest_edge": 64}),
        ("idefics3", "size", {"height": 96, "width": 96}),
        ("idefics3", "image_processor_type", "LlavaImageProcessor"),
        ("gemma3", "size", {"height": 48, "width": 64}),
        ("gemma3", "do_center_crop", True),
        ("qwen3_vl", "do_resize", False),
        ("qwen3_vl", "patch_size", 14),
    ],
    ids=str,
)
def test_a_setting_that_cannot_be_followed_fails_only_images(probe, reader, tmp_path, family, key, value):
    folder = with_settings(reader(family), tmp_path, **{key: value})
    with pytest.raises(Refused, match=f"file0: the model's images cannot be prepared: .*{key}"):
        ours(probe, folder, [noise(9, 9)])
    assert probe.ask(model=folder, messages=[{"role": "user", "content": "ping"}], runs=True).likeliest


def test_a_sliver_is_resized_or_refused_with_the_limit(probe, reader):
    for family in ("idefics3", "gemma3"):
        check(probe, reader(family).folder, reader(family).processor, [(5000, 1), (1, 5000)])
    with pytest.raises(Refused, match=r"5000 by 1 pixels, but .* 200 times"):
        ours(probe, reader("qwen3_vl").folder, [noise(5000, 1)])


def test_a_digest_is_of_the_size_and_the_pixels(probe, reader):
    files = [plain(9, (32, 64)), plain(9, (64, 32)), plain(10, (64, 32))]
    reply = probe.ask(files, model=reader("qwen3_vl").folder, messages=question(range(3)))
    for tile, digest in zip(reply.bitmaps, reply.digests, strict=True):
        assert (
            bytes(digest) == hashlib.sha256(struct.pack("=ii", *tile.shape[1::-1]) + tile.tobytes()).digest()
        )


def test_a_page_is_drawn_to_suit_the_model_whatever_its_paper(probe, reader):
    for size in [(20, 10), (14_000, 7000)]:
        reply = probe.ask([grey_pdf(80, size=size)], model=reader("qwen3_vl").folder, messages=question([0]))
        assert distance(reply.bitmaps[0], np.full((80, 160, 3), 80)) == 0  # all the pixels that it allows
