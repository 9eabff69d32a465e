import functools

import pytest
from image.probe import Probe


@pytest.fixture(scope="package")
def probe(build, tmp_path_factory):
    with Probe(build / "image_probe", tmp_path_factory.mktemp("probe")) as running:
        yield running


@pytest.fixture(scope="package")
def reader(tmp_path_factory):
    """A family's tiny model, saved once."""
    from image.tiny_readers import save_reader

    return functools.cache(lambda family: save_reader(family, tmp_path_factory.mktemp(family)))
