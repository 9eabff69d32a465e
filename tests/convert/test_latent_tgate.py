"""A .tgate of the families whose tensors their readers split, flatten or turn from integers into floats."""

import numpy as np
import pytest
from convert.test_mixture_export import TOKENS, save_tokenizer
from models.logits import our_logits
from models.tiny_latent import build_model


@pytest.mark.parametrize("family", ["deepseek_v3", "deepseek_v4", "glm5_next"])
def test_only_a_tgate_is_written_and_it_keeps_the_bits(build, convert, tmp_path, family):
    build_model(family).save_pretrained(tmp_path)
    save_tokenizer(tmp_path)
    assert f'"{family}", which Turing cannot write as GGUF' in convert(tmp_path, status=1)
    packed = convert(tmp_path, "--quant", "Q8_0", name="out.tgate")
    np.testing.assert_array_equal(
        our_logits(build, packed, TOKENS), our_logits(build, tmp_path, TOKENS, quant="Q8_0")
    )
