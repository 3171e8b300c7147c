"""A model in memory: everything that translating needs."""

from dataclasses import dataclass

from dhaa_jax.config import Config
from dhaa_jax.core.transformer import Params, Transformer
from dhaa_jax.data.vocabulary import Vocabulary
from dhaa_jax.runtime.allocator import Calibration


def build_network(config: Config, vocab_size: int) -> Transformer:
    """The Flax module that a config describes."""
    return Transformer(config.model, vocab_size, config.allocation.scope == "all")


@dataclass(frozen=True)
class Model:
    """`length_ratio` bounds a translation's length by its source's."""

    config: Config
    vocabulary: Vocabulary
    params: Params
    calibration: Calibration
    length_ratio: float

    @property
    def network(self) -> Transformer:
        """The module that `params` belong to."""
        return build_network(self.config, len(self.vocabulary))
