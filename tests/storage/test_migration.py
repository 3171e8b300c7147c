"""Settings that an earlier release stored keep the values that they had then."""

import json
import shutil

import pytest
import yaml
from msgspec import structs

from dhaa_jax.experiments.study.design import load_study, runs_of
from dhaa_jax.model.model import Origin
from dhaa_jax.model.settings.loading import dump_config, load_config
from dhaa_jax.model.settings.model_settings import inherited_of, spec_of
from dhaa_jax.model.settings.schema import Config, changed, flatten
from dhaa_jax.storage.run_folder import RunFolder
from dhaa_jax.training.progress import TrainProgress
from tests.helpers import ROOT

FIXTURES = ROOT / "tests" / "fixtures"
CURRENT = {"train.momentum": 0.9, "train.orthogonal": True, "train.weight_decay": 0.05}
FORMER = {"train.momentum": 0.0, "train.orthogonal": False, "train.weight_decay": 0.0}


def optimiser_of(config):
    return {key: flatten(config)[key] for key in CURRENT}


@pytest.fixture
def config_of_command(dhaa, monkeypatch):
    """Gives the config that `dhaa train` would train with these arguments."""
    seen = []

    def train(config, *_, **__):
        seen.append(config)
        return TrainProgress(finished=True, best_step=0)

    def run(*arguments):
        assert dhaa("train", *arguments)[0] == 0
        return seen.pop()

    monkeypatch.setattr("dhaa_jax.training.run.train", train)
    return run


def test_a_stored_config_that_lacks_a_key_has_its_former_default():
    assert optimiser_of(Config()) == CURRENT
    assert optimiser_of(load_config(FIXTURES / "format-1" / "config.yaml")) == FORMER


def test_a_user_s_file_resumes_its_old_run_and_gives_a_new_run_the_new_defaults(
    config_of_command, tmp_path
):
    old = FIXTURES / "format-1"
    file = shutil.copy(old / "config.yaml", tmp_path / "mine.yaml")
    assert config_of_command("--config", file, "--out", old) == RunFolder(old).config
    assert optimiser_of(config_of_command("--config", file, "--out", tmp_path / "new")) == CURRENT


def test_a_run_that_stored_presets_resumes_from_its_config_alone(config_of_command, tmp_path):
    run = shutil.copytree(FIXTURES / "format-3", tmp_path / "run")
    presets = {"minutes": {"train": {"epochs": 9}}, "<defaults>": CURRENT}
    info = json.loads((run / "run.json").read_bytes()) | {"format_version": 4, "presets": presets}
    (run / "run.json").write_text(json.dumps(info))
    for arguments in (), ("--data", "demo:"), ("--config", run / "config.yaml"):
        config = config_of_command(*arguments, "--out", run)
        assert config == RunFolder(run).config
        assert (config.data.rules_version, config.train.weight_decay) == (1, 0.01)


def test_a_stored_study_keeps_its_optimiser_in_any_folder(tmp_path):
    def optimisers(settings, out=None):
        (tmp_path / "study.yaml").write_text(yaml.safe_dump(settings))
        return [
            optimiser_of(r.config) for r in runs_of(load_study(tmp_path / "study.yaml", {}, out))
        ]

    (tmp_path / "runs").mkdir()
    study = {
        "corpora": {"c": "demo:"},
        "experiments": {"e": {"config": "demo", "arms": ["static"]}},
    }
    assert optimisers(study) == [CURRENT]
    for out in (None, tmp_path):
        assert optimisers(study | {"presets": {"demo": {}}}, out) == [FORMER]


def test_inherited_settings_are_yaml_and_their_former_json_string_is_read(tmp_path):
    spec = structs.replace(spec_of(Config(), 300), gated=True, prefix=(5, 6))
    inherited = inherited_of(spec, Origin("t5-small", None, "apache-2.0"))
    config, file = changed(Config(), {"model.inherited": inherited}), tmp_path / "c.yaml"
    assert yaml.safe_load(dump_config(config))["model"]["inherited"]["prefix"] == [5, 6]
    for text in (dump_config(config), yaml.dump({"model": {"inherited": json.dumps(inherited)}})):
        file.write_text(text)
        assert load_config(file) == config
        assert spec_of(load_config(file), 300) == spec


@pytest.mark.parametrize("config", ["demo", "mine.yaml"])
def test_a_study_keeps_the_defaults_that_it_stored_among_its_presets(tmp_path, monkeypatch, config):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.yaml").write_text("seed: 0")
    (tmp_path / "runs").mkdir()
    study = {
        "corpora": {"c": "demo:"},
        "experiments": {"e": {"config": config, "arms": ["static"]}},
        "presets": {"demo": {}, "<defaults>": CURRENT},
    }
    (tmp_path / "study.yaml").write_text(yaml.safe_dump(study))
    for _ in "as it was stored", "as resuming stores it again":
        loaded = load_study(tmp_path / "study.yaml", {}, tmp_path)
        (run,) = runs_of(loaded)
        assert (run.config.data.rules_version, optimiser_of(run.config)) == (1, CURRENT)
        (tmp_path / "study.yaml").write_text(dump_config(loaded))
