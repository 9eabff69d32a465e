"""Puts a stem in the place of a transformers model's patch embedding."""

from torch import Tensor, nn

from lumenbridge.checkpoint import find_layer
from lumenbridge.stem import Stem


class StemAsConvolution(nn.Module):
    """Gives a stem's tokens as [batch, width, rows, columns]. It is a view, which the model turns back."""

    def __init__(self, stem: Stem) -> None:
        super().__init__()
        self.stem = stem

    @property
    def weight(self) -> Tensor:
        """Models read the type of their input from this."""
        return self.stem.bias

    def forward(self, pixels: Tensor) -> Tensor:
        maps: Tensor = self.stem(pixels).mT.unflatten(2, self.stem.grid(*pixels.shape[2:]))
        return maps


def replace_patch_embedding(model: nn.Module, stem: Stem) -> None:
    """Makes a ViT, a SigLIP or a model with such a tower embed its patches with `stem`."""
    try:
        name = find_layer([name for name, _ in model.named_modules()])
    except ValueError as error:
        raise ValueError(f"cannot put a stem into {type(model).__name__}: {error}") from error
    old = model.get_submodule(name)
    new = stem.config.d_model, stem.config.patch_size
    shape = new
    if isinstance(old, nn.Conv2d):
        shape = old.out_channels, old.stride[0]
    elif isinstance(old, StemAsConvolution):
        shape = old.stem.config.d_model, old.stem.config.patch_size
    if shape != new:
        raise ValueError(f"the model's width and patch size are {shape}, and the stem's are {new}")
    model.set_submodule(name, StemAsConvolution(stem))
