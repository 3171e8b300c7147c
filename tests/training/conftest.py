import pytest

from dhaa_jax.storage.history import History


@pytest.fixture(autouse=True)
def no_curves(monkeypatch):
    """Drawing takes longer than these runs' steps. The `trained` run, made earlier, does draw."""
    monkeypatch.setattr(History, "draw", lambda *_: None)
