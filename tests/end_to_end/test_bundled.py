from dhaa_jax.cli.train import DEFAULT_WARM_START
from dhaa_jax.model.settings.loading import load_config
from dhaa_jax.model.settings.model_settings import config_of
from dhaa_jax.model.settings.schema import differences
from dhaa_jax.storage.lookup import BUNDLED, find_model, open_model
from tests.helpers import contents


def test_the_bundled_model_is_small_and_is_what_its_recipe_describes():
    assert sum(map(len, contents(BUNDLED / "en-es").values())) <= 20_000_000
    model, config = open_model("en-es"), load_config("en-es")
    assert not differences(config_of(model), config)
    assert model.provenance.warm_start.source == DEFAULT_WARM_START
    # A model is kept at a validation, and only the one that ends a run is off the interval.
    assert model.provenance.step % config.train.validate_every


def test_a_model_of_that_name_goes_first_and_another_folder_does_not(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "en-es").mkdir()
    assert find_model("en-es") == BUNDLED / "en-es"
    (tmp_path / "en-es" / "model.json").touch()
    assert find_model("en-es").resolve() == tmp_path / "en-es"
