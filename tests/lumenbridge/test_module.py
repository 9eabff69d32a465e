"""The module and its operator, against the same model built of torch.nn's layers."""

import copy
import itertools
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest
import torch
from torch import nn
from torch.testing import assert_close

from lumenbridge import LumenBridgeStem, ops, pictures, quantize

SHAPES = [
    # options, pixels
    ({"d_model": 768, "patch_size": 16}, (1, 3, 224, 224)),
    ({"d_model": 96, "patch_size": 14, "rank": 33}, (3, 3, 45, 71)),
    ({"d_model": 50, "patch_size": 4, "kernel_size": 7, "rank": (9, 2)}, (2, 3, 31, 40)),
    ({"d_model": 33, "patch_size": 16, "kernel_size": 24, "rank": 5, "norm": False}, (2, 3, 16, 100)),
    ({"d_model": 7, "patch_size": 1, "kernel_size": 2, "rank": 1}, (1, 3, 5, 3)),
    ({"d_model": 130, "patch_size": 32, "rank": (70, 1), "eps": 0.1}, (5, 3, 32, 33)),
]


def through_layers(stem, pixels):
    """In doubles, sharing no code with the package."""
    config, side = stem.config, stem.config.kernel_size
    planes = pixels.double()
    if stem.colour is not None:
        planes = torch.einsum("pc,bchw->bphw", stem.colour.double(), planes)
    maps = []
    for plane, filters in enumerate(stem.depthwise.double().split(config.ranks, dim=1)):
        layer = nn.Conv2d(1, filters.shape[1], side, config.patch_size, config.padding, bias=False)
        weight = filters.view(side, side, 1, -1).permute(3, 2, 0, 1)
        maps.append(torch.func.functional_call(layer, {"weight": weight}, planes[:, [plane]]))
    tokens = (
        torch.einsum("brhw,rd->bhwd", torch.cat(maps, 1), stem.pointwise.double()).flatten(1, 2) + stem.bias
    )
    if config.norm:
        centred = tokens - tokens.mean(-1, keepdim=True)
        tokens = centred / (centred.square().mean(-1, keepdim=True) + config.eps).sqrt()
        tokens = tokens * stem.norm_weight + stem.norm_bias
    return tokens.float()


def assert_near(found, expected):
    assert_close(found, expected, rtol=0, atol=2e-5 * expected.abs().max().item())


def test_the_first_example_runs_the_fused_kernel():
    with torch.profiler.profile() as profile:
        tokens = LumenBridgeStem(d_model=768, patch_size=16)(torch.rand(4, 3, 224, 224))
    assert tokens.shape == (4, 196, 768) and tokens.is_contiguous()
    names = {event.name for event in profile.events()}
    assert "lumenbridge::stem" in names and "aten::convolution" not in names


@pytest.mark.parametrize(("options", "shape"), SHAPES)
@torch.no_grad()
def test_every_instruction_set_equals_the_reference(random_stem, monkeypatch, options, shape):
    stem, pixels = random_stem(**options), torch.randn(shape)
    expected = through_layers(stem, pixels)
    assert_near(stem.reference(pixels), expected)

    small = quantize(stem, pixels * 0.7)  # so that some pixels saturate
    if small.colour is not None:  # exact sums, or a fused multiply-add could round a plane the other way
        small.colour.copy_((small.colour * 64).round() / 64)
    coarse = (pixels * 256).round() / 256
    assert "portable" in ops.instruction_sets()
    for isa in ops.instruction_sets():
        monkeypatch.setenv("TURING_ISA", isa)
        assert_near(stem(pixels), expected)
        assert_near(small(coarse), small.reference(coarse))


@pytest.mark.parametrize(("options", "shape"), SHAPES)
def test_gradients_equal_the_reference(random_stem, options, shape):
    stem, pixels = random_stem(**options), torch.randn(shape, requires_grad=True)
    inputs, weights = [pixels, *stem.parameters()], torch.randn_like(stem(pixels))
    expected = torch.autograd.grad(through_layers(stem, pixels), inputs, weights)
    for found, wanted in zip(torch.autograd.grad(stem(pixels), inputs, weights), expected, strict=True):
        assert_near(found, wanted)


def test_second_derivatives_and_hooks(random_stem):
    stem, pixels, calls = random_stem(), torch.randn(2, 3, 8, 8, requires_grad=True), []

    def curvature(forward):
        (slope,) = torch.autograd.grad(forward(pixels).sin().sum(), pixels, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), stem.depthwise)[0]

    assert_near(curvature(stem), curvature(stem.reference))
    stem.bias.register_hook(calls.append)
    stem.depthwise.requires_grad_(False)
    torch.utils.checkpoint.checkpoint(stem, pixels.detach(), use_reentrant=False).sum().backward()
    assert len(calls) == 1 and stem.depthwise.grad is None


def test_it_learns(random_stem):
    student, pixels = LumenBridgeStem(40, 4), torch.randn(8, 3, 16, 16)
    target, optimiser, losses = (
        random_stem()(pixels).detach(),
        torch.optim.Adam(student.parameters(), 0.03),
        [],
    )
    for _ in range(60):
        optimiser.zero_grad()
        losses.append((student(pixels) - target).square().mean())
        losses[-1].backward()
        optimiser.step()
    assert losses[-1] < losses[0] / 5


@torch.no_grad()
def test_weights_changed_in_place_take_effect(random_stem):
    stem, other, pixels = random_stem(), random_stem(), torch.randn(1, 3, 8, 8)
    before = stem(pixels)
    stem.pointwise.detach().numpy()[3] += 1  # PyTorch's version counter does not see this
    assert not torch.equal(stem(pixels), before)
    assert_near(stem(pixels), through_layers(stem, pixels))
    stem.load_state_dict(other.state_dict())
    assert torch.equal(stem(pixels), other(pixels))
    assert torch.equal(copy.deepcopy(stem)(pixels), other(pixels))


@pytest.mark.parametrize("int8", [False, True])
@torch.no_grad()
def test_bits_depend_on_neither_threads_nor_batch(random_stem, int8):
    stem, pixels = random_stem(kernel_size=6), torch.randn(7, 3, 36, 44)
    stem = quantize(stem, pixels) if int8 else stem
    expected = torch.cat([stem(image[None]) for image in pixels])
    for threads, count in itertools.product((1, 2, 5), (1, 3, 7)):
        torch.set_num_threads(threads)
        assert torch.equal(stem(pixels[:count]), expected[:count])


@torch.no_grad()
def test_any_layout_is_accepted(random_stem):
    stem, pixels = random_stem(), torch.randn(4, 3, 16, 24)
    views = pixels.to(memory_format=torch.channels_last), pixels.mT, pixels[::2, :, 1:, ::2]
    for view in (*views, pixels[:, :1].expand(-1, 3, -1, -1), pixels[1:]):
        assert torch.equal(stem(view), stem(view.clone(memory_format=torch.contiguous_format)))
    assert stem(pixels[:0]).shape == (0, 24, 40)


@torch.no_grad()
def test_a_nan_spoils_only_its_own_token(random_stem):
    pixels = torch.randn(1, 3, 8, 12)
    pixels[0, 1, 0, 4] = torch.nan
    assert random_stem()(pixels).isnan().any(-1).tolist() == [[False, True, False, False, False, False]]


def test_other_types_devices_and_autocast(random_stem):
    stem, pixels = random_stem(), torch.randn(2, 3, 8, 8)
    expected = stem(pixels)
    with torch.autocast("cpu"):
        assert torch.equal(stem(pixels.bfloat16()), stem(pixels.bfloat16().float()))
    assert_near(stem.double()(pixels.double()).float(), expected)
    assert stem.to("meta")(pixels.double().to("meta")).shape == expected.shape


def test_compile_and_export(random_stem):
    stem, pixels = random_stem(kernel_size=6), torch.randn(2, 3, 12, 16, requires_grad=True)
    checks = "test_schema", "test_autograd_registration", "test_faketensor"
    torch.library.opcheck(torch.ops.lumenbridge.stem.default, (pixels, *stem.operands()), test_utils=checks)
    compiled = torch.compile(stem, fullgraph=True, dynamic=True, backend="aot_eager")
    for each in (pixels, torch.randn(5, 3, 20, 8, requires_grad=True)):
        assert torch.equal(compiled(each), stem(each))
        inputs = [each, *stem.parameters()]
        assert_close(*(torch.autograd.grad(run(each).sin().sum(), inputs) for run in (compiled, stem)))
    assert torch.equal(torch.export.export(stem, (pixels,)).module()(pixels), stem(pixels))


def test_python_threads_share_a_stem(random_stem):
    torch.set_num_threads(2)
    stem, batches = random_stem(), [torch.randn(1 + index % 3, 3, 40, 8 + 4 * index) for index in range(24)]
    with ThreadPoolExecutor(4) as pool:
        for tokens, pixels in zip(pool.map(stem, batches), batches, strict=True):
            assert torch.equal(tokens, stem(pixels))


@pytest.mark.filterwarnings("ignore:.*fork")
@torch.no_grad()
def test_a_forked_child_runs_it(random_stem):
    torch.set_num_threads(2)
    stem, pixels = random_stem(), torch.randn(4, 3, 64, 64)
    expected = stem(pixels).numpy()
    if (child := os.fork()) == 0:
        try:
            signal.alarm(60)
            os._exit(0 if (stem(pixels).numpy() == expected).all() else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"d_model": 0}, "d_model must be a whole number from 1"),
        ({"patch_size": "16"}, "patch_size must be a whole number from 1 to 128, not '16'"),
        ({"kernel_size": 8}, "kernel_size must be a whole number from 16 to 128, not 8"),
        ({"rank": 257}, "rank must be a whole number from 1 to 256, not 257"),
        ({"rank": (8, 0)}, "rank must be a whole number from 1 to 256, not 0"),
        ({"rank": (8, 4, 2)}, r"rank must be a number or \(luma, chroma\)"),
        ({"eps": -1.0}, "eps must be finite and not negative"),
        ({"image_std": (1, 0, 1)}, "image_std"),
    ],
)
def test_bad_settings_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        LumenBridgeStem(**options)


@torch.no_grad()
def test_new_tokens_hold_a_scanned_page(photographs):
    page = (
        torch.from_numpy(numpy.array(pictures.open_picture(*photographs("page.png")))).permute(2, 0, 1) / 255
    )
    patches = nn.functional.unfold(page, 16, stride=16).T

    def unexplained(stem):
        blank = stem(torch.zeros(1, 3, 16, 16))[0]
        matrix = stem(torch.eye(768).view(768, 3, 16, 16))[:, 0] - blank
        recovered = (stem(page[None])[0] - blank) @ torch.linalg.pinv(matrix, rtol=1e-4)
        return (recovered - patches).square().sum() / (patches - patches.mean(1, keepdim=True)).square().sum()

    assert unexplained(LumenBridgeStem(norm=False)) < 0.12
    assert unexplained(LumenBridgeStem(norm=False, rank=1)) > 0.99
