"""Settings that an earlier release stored keep the values that they had then."""

import json
import shutil

import pytest
import yaml
from msgspec import structs

from dhaa_jax.experiments.study.design import load_study, runs_of
from dhaa_jax.model.model import Origin
from dhaa_jax.model.settings.loading import dump_config, load_config, presets_used, read_settings
from dhaa_jax.model.settings.migration import DEFAULTS
from dhaa_jax.model.settings.model_settings import inherited_of, spec_of
from dhaa_jax.model.settings.schema import Config, changed, differences, dotted, flatten
from dhaa_jax.storage.run_folder import RunFolder
from dhaa_jax.training.fine_tuning import fine_tuning_config
from tests.helpers import ROOT

FIXTURES = ROOT / "tests" / "fixtures"
CURRENT = {"train.momentum": 0.9, "train.orthogonal": True, "train.weight_decay": 0.05}
FORMER = {"train.momentum": 0.0, "train.orthogonal": False, "train.weight_decay": 0.0}


def optimiser_of(config):
    return {key: flatten(config)[key] for key in CURRENT}


def as_resumed(name, run, overrides=None):
    return load_config(name, overrides, presets_used([name], run.pinned_presets()))


@pytest.fixture
def old_run(tmp_path):
    """A run that pinned its presets, but not the defaults."""
    run = shutil.copytree(FIXTURES / "format-3", tmp_path / "run")
    info = json.loads((run / "run.json").read_bytes())
    presets = {"minutes": {"train": {"momentum": 0.9, "orthogonal": True}}, "fine-tune": {}}
    (run / "run.json").write_text(json.dumps(info | {"presets": presets}))
    return RunFolder(run)


def test_a_stored_config_that_lacks_a_key_has_its_former_default():
    assert optimiser_of(Config()) == CURRENT
    assert optimiser_of(load_config(FIXTURES / "format-1" / "config.yaml")) == FORMER


def test_a_user_s_file_resumes_its_old_run_and_gives_a_new_run_the_new_defaults(tmp_path, trained):
    file = str(shutil.copy(FIXTURES / "format-1" / "config.yaml", tmp_path / "mine.yaml"))
    run = RunFolder(FIXTURES / "format-1")
    assert not differences(run.config, as_resumed(file, run))
    assert "momentum" in differences(run.config, as_resumed(file, run, {"train.momentum": 0.9}))
    for new in (tmp_path / "new", trained):
        assert optimiser_of(as_resumed(file, RunFolder(new))) == CURRENT


def test_a_pinned_preset_has_the_former_defaults_and_a_shipped_one_does_not(old_run):
    assert optimiser_of(as_resumed("minutes", old_run)) == CURRENT | {"train.weight_decay": 0}
    assert optimiser_of(fine_tuning_config("x", "fine-tune", {}, old_run)) == FORMER
    assert as_resumed("demo", old_run) == load_config("demo")
    # `--minutes` chooses only the keys that its preset does not name.
    assert "train.weight_decay" not in dotted(read_settings("minutes", old_run.pinned_presets()))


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


def test_a_run_that_pinned_only_some_defaults_keeps_its_rules_for_splitting(old_run, trained):
    info = json.loads((old_run.path / "run.json").read_bytes())
    info["presets"][DEFAULTS] = CURRENT
    (old_run.path / "run.json").write_text(json.dumps(info))
    resumed = as_resumed("minutes", old_run)
    assert (resumed.data.rules_version, optimiser_of(resumed)) == (1, CURRENT)
    assert old_run.config.data.rules_version == 1
    assert as_resumed("demo", RunFolder(trained)).data.rules_version == 2
