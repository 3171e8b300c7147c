import jax
import numpy as np

from dhaa_jax.model.network.blocks import PackedRows
from dhaa_jax.model.network.transformer import Transformer
from dhaa_jax.model.spec import ModelSpec
from dhaa_jax.training.compiled.initial_weights import initial_weights, start_by_copying


def test_before_any_training_the_decoder_predicts_the_source_s_token():
    network = Transformer(ModelSpec(30, 64, 8, 2, 32, 1, 1, (2,), "all"))
    weights = start_by_copying(initial_weights(network.spec, 0))
    words = np.arange(4, 30)[:, None]
    source, target = (PackedRows(x, 0 * x + 1, 0 * x) for x in (words, 0 * words + 2))
    states, _ = jax.jit(network, static_argnums=3)(weights, source, target, 2)
    assert (states @ weights.embedding.T).argmax(-1).tolist() == words.tolist()
