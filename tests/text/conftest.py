from pathlib import Path

import pytest


def read_templates(root):
    found = {path.stem: path.read_bytes().decode() for path in sorted((root / "templates").glob("*.jinja"))}
    assert found
    return found


@pytest.fixture
def published_templates(outside_data):
    return read_templates(outside_data)


@pytest.fixture(params=["own", "published"])
def templates(request):
    is_own = request.param == "own"
    return (
        read_templates(Path(__file__).parent / "chat")
        if is_own
        else request.getfixturevalue("published_templates")
    )
