"""The block formats, against the gguf package."""

import subprocess

import gguf
import numpy as np
import pytest

QUANTISED = [
    "Q8_0",
    "Q5_0",
    "Q4_0",
    "Q6_K",
    "Q4_K",
    "Q4_1",
    "Q5_1",
    "Q2_K",
    "Q3_K",
    "Q5_K",
    "IQ4_NL",
    "IQ4_XS",
]
ONLY_READ = ["MXFP4"]
SHAPE = (256, 256)

SAMPLES = {
    "normal": lambda random: random.normal(0, 0.02, SHAPE),
    "heavy_tailed": lambda random: random.standard_t(3, SHAPE) * 0.1,
    "uniform": lambda random: random.uniform(-1, 1, SHAPE),
    "positive": lambda random: random.exponential(3, SHAPE),
}

# The gguf package cannot write K or IQ types. These are the relative errors of llama.cpp's
# ggml_quantize_chunk, without an importance matrix, on the samples above.
LLAMA_CPP_ERRORS = {
    "Q6_K": {"normal": 0.017886, "heavy_tailed": 0.025941, "uniform": 0.013259, "positive": 0.021771},
    "Q4_K": {"normal": 0.071394, "heavy_tailed": 0.090382, "uniform": 0.054686, "positive": 0.054707},
    "Q2_K": {"normal": 0.298063, "heavy_tailed": 0.340455, "uniform": 0.232675, "positive": 0.227695},
    "Q3_K": {"normal": 0.151035, "heavy_tailed": 0.185372, "uniform": 0.125147, "positive": 0.172394},
    "Q5_K": {"normal": 0.036209, "heavy_tailed": 0.046660, "uniform": 0.027572, "positive": 0.026559},
    "IQ4_NL": {"normal": 0.076419, "heavy_tailed": 0.098834, "uniform": 0.064016, "positive": 0.087618},
    "IQ4_XS": {"normal": 0.077003, "heavy_tailed": 0.100426, "uniform": 0.064579, "positive": 0.088393},
}


@pytest.fixture
def convert(build):
    def run(data, source, target, importance=()):
        probe = [build / "blocks_probe", source, target, *map(str, importance)]
        output = subprocess.run(probe, input=data.tobytes(), capture_output=True, check=True).stdout
        return np.frombuffer(output, np.float32 if target == "F32" else np.uint8).reshape(len(data), -1)

    return run


def sample(name):
    return SAMPLES[name](np.random.RandomState(0)).astype(np.float32)


def dequantize(stored, kind):
    return gguf.dequantize(stored, gguf.GGMLQuantizationType[kind])


def relative_error(values, stored, kind):
    return np.linalg.norm(dequantize(stored, kind).astype(np.float64) - values) / np.linalg.norm(values)


@pytest.mark.filterwarnings("ignore:invalid value", "ignore:overflow")
@pytest.mark.parametrize("kind", [*QUANTISED, *ONLY_READ, "F16", "BF16"])
def test_any_bytes_decode_to_the_same_numbers(convert, kind):
    shape = gguf.quant_shape_to_byte_shape(SHAPE, gguf.GGMLQuantizationType[kind])
    stored = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    np.testing.assert_array_equal(convert(stored, kind, "F32"), dequantize(stored, kind))


@pytest.mark.parametrize("kind", ["F16", "BF16"])
def test_floats_round_the_same_way(convert, kind):
    values = sample("normal") * np.logspace(-7, 5, SHAPE[1], dtype=np.float32)
    expected = gguf.quantize(values, gguf.GGMLQuantizationType[kind])
    assert convert(values, "F32", kind).tobytes() == expected.tobytes()


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize("kind", QUANTISED)
def test_quantising_loses_no_more_than_llama_cpp(convert, kind, name):
    values = sample(name)
    if kind in LLAMA_CPP_ERRORS:
        theirs = LLAMA_CPP_ERRORS[kind][name]
    else:
        theirs = relative_error(values, gguf.quantize(values, gguf.GGMLQuantizationType[kind]), kind)
    assert relative_error(values, convert(values, "F32", kind), kind) <= theirs


IMPORTANCE = np.random.RandomState(1).lognormal(0, 1.2, SHAPE[1])


@pytest.mark.parametrize("kind", [kind for kind in QUANTISED if kind != "Q8_0"])
def test_errors_move_to_the_columns_that_matter_less(convert, kind):
    values = sample("normal")

    def cost(importance):
        return (IMPORTANCE * (dequantize(convert(values, "F32", kind, importance), kind) - values) ** 2).sum()

    assert cost(IMPORTANCE) < 0.9 * cost(np.ones(SHAPE[1]))


@pytest.mark.parametrize("importance", [(), IMPORTANCE], ids=["plain", "calibrated"])
@pytest.mark.parametrize("kind", QUANTISED)
def test_degenerate_blocks_survive(convert, kind, importance):
    spike = np.eye(1, 256, 77)[0]
    rows = [np.full(256, value) for value in (0, 1e-42, -1e-20, 0.5, -3, 65504, -65504)]
    values = np.array([*rows, spike, -spike, spike * 65504 - 1e-30], np.float32)
    restored = dequantize(convert(values, "F32", kind, importance), kind)
    tolerance = 0.03 if kind == "IQ4_XS" else 0.01  # its parts' scales are a 32nd of the largest apart
    assert (np.abs(restored - values) <= tolerance * np.abs(values).max(1, keepdims=True) + 1e-19).all()
