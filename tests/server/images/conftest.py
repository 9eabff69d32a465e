import pytest
from server.images.askers import asker_for


@pytest.fixture(scope="package")
def asker(sighted):
    with asker_for(sighted, "seer") as connected:
        yield connected
