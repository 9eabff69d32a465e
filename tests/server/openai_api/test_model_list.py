"""/v1/models."""

import openai
import pytest
from openai.types import Model
from server.openai_api.wire import answer, sdk_for
from server.serving import CHAT


def test_the_list_and_its_members(server, sdk):
    listed = {card["id"]: card for card in answer(server.http.get("/v1/models"))["data"]}
    assert [model.id for model in sdk.models.list()] == list(listed)
    for name in [CHAT, "lantern"]:
        assert sdk.models.retrieve(name) == Model.model_validate(listed[name], strict=True)
    assert answer(server.http.get(f"/v1/models/{CHAT}")) == listed[CHAT]
    assert listed["lantern"]["max_model_len"] == 256


def test_an_unknown_model(sdk):
    for use in [
        sdk.models.retrieve,
        lambda name: sdk.completions.create(model=name, prompt="?", stream=True),
    ]:
        with pytest.raises(openai.NotFoundError) as caught:
            use("nobody/nothing")
        assert caught.value.code == "model_not_found"


def test_a_model_of_the_cache_is_described_without_loading_it(odd_server, hub_folder):
    hub_folder(CHAT)
    with sdk_for(odd_server, "ours") as sdk:
        model = sdk.models.retrieve(CHAT)
        assert model.id == CHAT
        assert model in sdk.models.list().data
        assert "max_model_len" not in model.to_dict()
