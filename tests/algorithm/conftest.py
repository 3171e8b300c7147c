import jax
import pytest

from dhaa_jax.algorithm.layer import slices


@pytest.fixture
def small_slices(monkeypatch):
    """Let batches of a few dozen tokens take the fast path, on any device."""
    monkeypatch.setattr(slices, "FEWEST_TOKENS", {"cpu": 24, "accelerator": 24})


@pytest.fixture
def flax_promotes_ranks():
    with jax.numpy_rank_promotion("allow"):
        yield
