import jax
import pytest

from dhaa_jax.algorithm.layer import tiles


@pytest.fixture
def small_tiles(monkeypatch):
    """Let batches of a few dozen tokens take the fast path, on any device."""
    monkeypatch.setattr(tiles, "FEWEST_CHUNK_TOKENS", {"cpu": 24, "accelerator": 24})


@pytest.fixture
def flax_promotes_ranks():
    with jax.numpy_rank_promotion("allow"):
        yield
