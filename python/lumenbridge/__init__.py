"""LumenBridge turns images into tokens with one fused kernel."""

from importlib.util import find_spec

if missing := [
    name for name in ("torch", "numpy", "safetensors", "PIL", "huggingface_hub") if not find_spec(name)
]:
    raise ModuleNotFoundError(f'lumenbridge needs {", ".join(missing)}: install it as ".[vision]"')

from lumenbridge import ops, reference
from lumenbridge.pretrained import replace_patch_embedding
from lumenbridge.quantization import quantize
from lumenbridge.stem import LumenBridgeStem, QuantizedStem, load

__all__ = [
    "LumenBridgeStem",
    "QuantizedStem",
    "load",
    "ops",
    "quantize",
    "reference",
    "replace_patch_embedding",
]
