"""Small models and runs. They share one shape, so that the suite compiles it once."""

import json
import os
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np

from dhaa_jax.model.model import SearchDefaults
from dhaa_jax.model.settings.loading import load_config
from dhaa_jax.model.settings.model_settings import allocation_of, spec_of
from dhaa_jax.model.settings.schema import as_dict
from dhaa_jax.storage import checkpoint
from dhaa_jax.storage.checkpoint_dir import saved_steps
from dhaa_jax.storage.run_folder import RunFolder
from dhaa_jax.training.callbacks import Callbacks
from dhaa_jax.training.compiled.loss import Totals
from dhaa_jax.training.stepper import StepOutput, Stepper

ROOT = Path(__file__).parent.parent
SMALL = {
    "data.sample": 600,
    "data.held_out": 40,
    "data.vocab_size": 520,
    "model.width": 48,
    "model.ff_width": 96,
    "model.heads": 4,
    "model.dropout": 0.05,
    "allocation.tiers": [2, 4],
    "allocation.budget": 0.75,
    "train.epochs": 2,
    "train.batch_tokens": 480,
    "train.learning_rate": 0.006,
    "train.warmup_steps": 20,
    "train.momentum": 0.0,
    "train.orthogonal": False,
    "train.weight_decay": 0.0,
}


class At(Callbacks):
    """Does something after one step; by default, asks the run to stop."""

    def __init__(self, step, action=None):
        super().__init__()
        self.step, self.action = step, action or (lambda _: self.stop.set())

    def stepped(self, trainer):
        if trainer.progress.step == self.step:
            self.action(trainer)


def skip_steps(monkeypatch):
    """Compute no step, where only the loop is under test. Gives each step's input and rate."""
    seen = []

    def step(_, work, rate, flags):
        seen.append((work, rate))
        return StepOutput(Totals(0.0, 0.0, 1.0), 0.0, flags)

    monkeypatch.setattr(Stepper, "is_compiled", lambda *_: True)
    monkeypatch.setattr(Stepper, "step", step)
    return seen


def untuned(threads=None, **_):
    """Stands in for the command's process-wide settings, which would outlast a test."""


def small_config(overrides=None):
    return load_config("demo", SMALL | (overrides or {}))


def variant(model, overrides):
    """A model's weights under other settings."""
    config = small_config(overrides)
    return replace(
        model,
        spec=spec_of(config, model.vocabulary),
        allocation=allocation_of(config),
        search=SearchDefaults(**as_dict(config.search)),
    )


def write_pairs(path, pairs):
    path.write_text("".join(f"{source}\t{target}\n" for source, target in pairs), "utf-8")
    return path


def small_arguments(out, overrides=None):
    """The `dhaa` arguments that train `small_config(overrides)` in `out`."""
    settings = (SMALL | (overrides or {})).items()
    flags = [part for key, value in settings for part in ("--set", f"{key}={json.dumps(value)}")]
    return ["train", "--config", "demo", "--out", str(out), *flags]


def spawn(arguments, devices=None, **options):
    """Start Python in a new process, on `devices` CPU devices if that is given."""
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    env = os.environ | {"PYTHONPATH": path}
    if devices:
        env |= {"JAX_NUM_CPU_DEVICES": str(devices), "JAX_PLATFORMS": "cpu"}
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [sys.executable, *map(str, arguments)]
    return subprocess.Popen(command, env=env, encoding="utf-8", **(pipes | options))


def finish(process, status=0):
    """Wait for a process, check how it ended, and give its output and its errors."""
    try:
        out, err = process.communicate(timeout=400)
    finally:
        process.kill()
    assert process.returncode == status, err
    assert "Traceback" not in err
    return out, err


def newest(folder):
    """The arrays and the record of a run's newest checkpoint."""
    return checkpoint.load(saved_steps(RunFolder(folder).latest)[-1])


def metrics(folder):
    """A run's metrics without the columns that depend on the clock or the machine."""
    rows = map(json.loads, (Path(folder) / "metrics.jsonl").read_text().splitlines())
    varies = re.compile("second|mfu|memory|wait").search
    return [{key: value for key, value in row.items() if not varies(key)} for row in rows]


def contents(folder):
    """Every file under a folder, by name."""
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def assert_close(actual, expected, tolerance=1e-5):
    """Two trees hold the same numbers; a tolerance of 0 asks for the same bits."""

    def check(a, b):
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance, equal_nan=False)

    jax.tree.map(check, actual, expected)
