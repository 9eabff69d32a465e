"""The module on CUDA tensors, against PyTorch's own operations. CI has only tests/stem/cuda."""

import copy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import lumenbridge
from lumenbridge import LumenBridgeStem, _native, ops, quantize

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no NVIDIA GPU")

SHAPES = [
    # options, pixels
    ({"d_model": 768, "patch_size": 16}, (40, 3, 224, 224)),
    ({"d_model": 768, "patch_size": 16, "kernel_size": 24}, (2, 3, 100, 228)),
    ({"d_model": 1152, "patch_size": 14, "rank": 196}, (3, 3, 45, 71)),
    ({"d_model": 50, "patch_size": 4, "kernel_size": 7, "rank": (9, 2)}, (90, 3, 31, 40)),
    ({"d_model": 33, "patch_size": 16, "kernel_size": 24, "rank": 5, "norm": False}, (2, 3, 16, 100)),
    ({"d_model": 7, "patch_size": 1, "kernel_size": 2, "rank": 1}, (1, 3, 5, 3)),
    ({"d_model": 130, "patch_size": 32, "rank": (70, 1), "eps": 0.1}, (5, 3, 32, 33)),
]
TOO_MANY_FEATURES_FOR_SHARED_MEMORY = {"d_model": 64, "patch_size": 32, "rank": 1024}, (9, 3, 64, 96)


def randn(*shape, **options):
    return torch.randn(*shape, device="cuda", **options)


def in_doubles(stem, pixels):
    return copy.deepcopy(stem).double().reference(pixels.double()).float()


def assert_near(found, expected, tolerance=2e-5):
    assert_close(found, expected, rtol=0, atol=tolerance * expected.abs().max().item())


@pytest.fixture(autouse=True)
def whole_floats():
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


@pytest.fixture
def stem(random_stem):
    return random_stem(kernel_size=6).cuda()


def test_it_runs_the_fused_kernel_and_copies_nothing(stem):
    pixels = randn(2, 3, 8, 8)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        stem(pixels)
    names = {event.name for event in profile.events()}
    assert "lumenbridge::stem" in names and not names & {"aten::convolution", "aten::copy_"}


@pytest.mark.parametrize(("options", "shape"), [*SHAPES, TOO_MANY_FEATURES_FOR_SHARED_MEMORY])
@torch.no_grad()
def test_floats_equal_the_reference(random_stem, options, shape):
    stem, pixels = random_stem(**options).cuda(), randn(shape)
    assert_near(stem(pixels), in_doubles(stem, pixels))


@pytest.mark.parametrize(("options", "shape"), SHAPES)
@torch.no_grad()
def test_bytes_equal_the_reference(random_stem, options, shape):
    pixels = (torch.randn(shape) * 256).round() / 256
    small = quantize(random_stem(**options), pixels[:2] * 0.7)  # so that some pixels saturate
    if small.colour is not None:  # exact sums, or a fused multiply-add could round a plane the other way
        small.colour.copy_((small.colour * 64).round() / 64)
    expected = small.reference(pixels)
    assert_near(small.cuda()(pixels.cuda()).cpu(), expected)


@pytest.mark.parametrize("int8", [False, True])
@torch.no_grad()
def test_bits_do_not_depend_on_the_batch(random_stem, int8):
    stem, pixels = random_stem(kernel_size=6), torch.randn(200, 3, 36, 44)
    stem, pixels = (quantize(stem, pixels[:4]) if int8 else stem).cuda(), pixels.cuda()
    assert torch.equal(stem(pixels), torch.cat([stem(image[None]) for image in pixels]))


def test_gradients_equal_the_reference(stem):
    pixels = randn(2, 3, 12, 16, requires_grad=True)
    inputs, weights = [pixels, *stem.parameters()], randn(2, 12, 40)
    found, expected = (torch.autograd.grad(run(pixels), inputs, weights) for run in (stem, stem.reference))
    for each, wanted in zip(found, expected, strict=True):
        assert_near(each, wanted)


@torch.no_grad()
def test_any_layout_is_accepted(stem):
    pixels = randn(4, 3, 16, 24)
    unaligned = randn(pixels.numel() + 1)[1:].view_as(pixels)
    for view in (pixels.to(memory_format=torch.channels_last), pixels.mT, pixels[::2, :, 1:, ::2], unaligned):
        assert torch.equal(stem(view), stem(view.clone(memory_format=torch.contiguous_format)))
    assert stem(pixels[:0]).shape == (0, 24, 40)


@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
@torch.no_grad()
def test_a_bad_pixel_spoils_only_its_own_token(random_stem, bad):
    pixels = randn(1, 3, 8, 12)
    pixels[0, 1, 0, 4] = bad
    assert random_stem().cuda()(pixels).isnan().any(-1).tolist() == [
        [False, True, False, False, False, False]
    ]


@torch.no_grad()
def test_it_follows_the_current_stream(stem):
    pixels, later, stream = randn(2, 3, 8, 8), randn(2, 3, 8, 8), torch.cuda.Stream()
    expected = stem(later)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(100_000_000)
        tokens = stem(pixels.copy_(later))
    stream.synchronize()
    assert torch.equal(tokens, expected)


@torch.no_grad()
def test_a_graph_reads_new_pixels_and_weights(stem):
    pixels, graph = randn(2, 3, 8, 8), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        tokens = stem(pixels)
    pixels.normal_()
    stem.pointwise.normal_()
    graph.replay()
    assert_near(tokens, in_doubles(stem, pixels))


def test_even_the_first_call_can_be_captured():
    program = """
import lumenbridge, torch
stem, pixels = lumenbridge.LumenBridgeStem(8, 4).cuda(), torch.rand(1, 3, 8, 8).cuda()
with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
    tokens = stem(pixels)
graph.replay()
assert torch.equal(tokens, stem(pixels))
"""
    subprocess.run([sys.executable, "-c", program], cwd=Path(lumenbridge.__file__).parents[1], check=True)


def test_python_threads_share_a_stem(stem):
    batches = [randn(1 + index % 3, 3, 40, 8 + 4 * index) for index in range(24)]
    with ThreadPoolExecutor(4) as pool:
        for tokens, pixels in zip(pool.map(stem, batches), batches, strict=True):
            assert torch.equal(tokens, stem(pixels))


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="one GPU")
def test_it_runs_on_the_weights_gpu(stem):
    pixels = randn(2, 3, 8, 8)
    expected = stem(pixels).cpu()
    assert_near(stem.to("cuda:1")(pixels.to("cuda:1")).cpu(), expected)
    assert torch.cuda.current_device() == 0


def test_other_types_and_autocast(stem):
    pixels = randn(2, 3, 8, 8).half()
    expected = stem(pixels.float())
    with torch.autocast("cuda"):
        assert torch.equal(stem(pixels), expected)
    assert_near(stem.half()(pixels).float(), expected, 1e-2)


def test_compile_and_export(stem):
    pixels = randn(2, 3, 12, 16)
    assert torch.equal(torch.compile(stem, fullgraph=True, backend="aot_eager")(pixels), stem(pixels))
    assert torch.equal(torch.export.export(stem, (pixels,)).module()(pixels), stem(pixels))


def test_bad_input_is_named(stem):
    pixels = randn(1, 3, 8, 8)
    for call, message in [
        (lambda: stem(pixels.cpu()), "pixels must be on cuda:0, not on the CPU"),
        (lambda: LumenBridgeStem(8, 4)(pixels), "pixels must be on the CPU, not on cuda:0"),
        (lambda: ops.stem(pixels, stem.operands()._replace(colour=torch.eye(3))), "colour must be on cuda:0"),
        (lambda: stem(pixels.half()), "pixels must be float32, not float16"),
        (lambda: stem(pixels[:, :2]), r"not \[1, 2, 8, 8\]"),
        (lambda: stem(pixels[:, :, :0]), "to hold a patch"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            call()


def test_a_gpu_that_the_build_does_not_serve_gets_the_reference(stem, monkeypatch):
    monkeypatch.setattr(_native, "gpu_obstacle", lambda index: "no kernel image")
    pixels = randn(1, 3, 8, 8)
    with pytest.warns(RuntimeWarning, match="cannot run on cuda:0.*no kernel image"):
        assert torch.equal(stem(pixels), stem.reference(pixels))
