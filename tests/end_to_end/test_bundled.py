from dhaa_jax.config.loading import load_config
from dhaa_jax.config.model_settings import config_of
from dhaa_jax.config.schema import changed, differences
from dhaa_jax.storage.lookup import BUNDLED, find_model, open_model
from dhaa_jax.training.fine_tuning import fine_tuning_config
from tests.helpers import contents


def test_the_bundled_model_is_small_and_is_what_its_presets_describe():
    assert sum(map(len, contents(BUNDLED / "en-es").values())) <= 20_000_000
    trained_with = config_of(open_model("en-es"))
    assert trained_with.model == load_config("en-es").model
    second_stage = fine_tuning_config("en-es", "en-es-elastic", {})
    assert not differences(trained_with, changed(second_stage, {"init": None}))


def test_a_model_of_that_name_goes_first_and_another_folder_does_not(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "en-es").mkdir()
    assert find_model("en-es") == BUNDLED / "en-es"
    (tmp_path / "en-es" / "model.json").touch()
    assert find_model("en-es").resolve() == tmp_path / "en-es"
