"""The package is imported from the build folder, where links to its sources join its compiled module."""

import os
import sys
from pathlib import Path

import pytest

PACKAGES = Path(os.environ.get("TURING_BUILD", Path(__file__).parents[2] / "build")).resolve() / "python"
sys.path.insert(0, str(PACKAGES))


@pytest.fixture(autouse=True)
def seeded_on_one_thread():
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def random_stem():
    """Makes a stem none of whose weights is special."""
    import torch

    from lumenbridge import LumenBridgeStem

    def make(d_model=40, patch_size=4, **options):
        stem = LumenBridgeStem(d_model, patch_size, **options)
        for tensor in stem.state_dict().values():
            tensor += torch.randn_like(tensor) * 0.1
        return stem

    return make


@pytest.fixture(scope="session")
def photographs():
    """Paths of the real photographs that scikit-image ships, by their names."""
    import skimage.data

    return lambda *names: [Path(skimage.data.__file__).parent / name for name in names]


@pytest.fixture(scope="session")
def vit_folder(hub_folder):
    return hub_folder("google/vit-base-patch16-224")
