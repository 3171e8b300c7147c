"""The parts of `make accelerator-check`. Each imports only what it needs, and raises on failure."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from dhaa_jax.cli import process
from dhaa_jax.experiments.bench import harness

_SMALL_MODEL = {"model.width": 32, "model.ff_width": 64, "model.heads": 4, "model.head_width": 8}


def machine(small: bool) -> dict[str, Any]:
    """Describe the hardware and the versions."""
    import jax

    return harness.machine() | {"platform": jax.default_backend()}


def tests(small: bool) -> dict[str, Any]:
    """Run the numerical tests of the layer, the network and the JAX engine on the device."""
    # Another process asks, since a process that has used JAX holds on to the device.
    ask = [sys.executable, "-c", "import jax; print(jax.default_backend())"]
    backend = subprocess.check_output(ask, text=True).strip()
    platform = {"gpu": "cuda,cpu", "tpu": "tpu,cpu"}.get(backend, "cpu")
    selected = ["tests/algorithm", "tests/network", "tests/engines/test_conformance.py"]
    selected += ["-k", "not native and not simulated", "--dist", "worksteal"]
    # Compiling takes most of the time, so the workers share a GPU. A TPU takes one process.
    selected += ["-n", str(min(12, os.cpu_count() or 1)) if platform == "cuda,cpu" else "0"]
    if small:
        selected = ["tests/algorithm/test_complexity.py"]
    with tempfile.TemporaryDirectory() as folder:
        results = Path(folder) / "results.xml"
        command = [sys.executable, "-m", "pytest", "-q", f"--junitxml={results}", *selected]
        env = {"DHAA_TEST_PLATFORM": platform, "JAX_DEFAULT_MATMUL_PRECISION": "highest"}
        subprocess.run(command, env=os.environ | env, check=True)
        [suite] = ElementTree.parse(results).getroot()
    skipped = int(suite.attrib["skipped"])
    return {"passed": int(suite.attrib["tests"]) - skipped, "skipped": skipped}


def pmap(small: bool) -> dict[str, Any]:
    """Train the demo on every device with the default arithmetic, and translate with it."""
    process.tune(cache=False)
    import sacrebleu

    from dhaa_jax import Translator
    from dhaa_jax.data.corpus.readers.demo import demo_pairs
    from dhaa_jax.model.settings.loading import load_config
    from dhaa_jax.training.run import train

    # The masked form compiles once for all tiers.
    settings: dict[str, Any] = {"allocation.fast_path": False, "train.metric": "loss"}
    if small:
        settings |= _SMALL_MODEL | {"data.sample": 300, "data.held_out": 20, "train.max_steps": 5}
    sources, references = zip(*demo_pairs(1 if small else 200), strict=True)
    with tempfile.TemporaryDirectory() as folder:
        run = Path(folder) / "run"
        progress = train(load_config("demo", settings), run, validation_engine="jax")
        translations = Translator.load(run, engine="jax").translate(list(sources), plain=True)
    bleu = sacrebleu.corpus_bleu(translations, [references]).score
    if not small and bleu < 90:
        raise SystemExit(f"the demo reached BLEU {bleu:.1f}, and should reach 90")
    return {"steps": progress.step, "bleu": bleu}


def layer(small: bool) -> list[str]:
    """Time the layer beside Flax's, and return the table. XLA has its defaults, as in a model."""
    from dhaa_jax.experiments.bench.layer import Case, measure
    from dhaa_jax.runtime import silent

    sizes = (32, 4, 16, 32) if small else (1024, 16, 128, 1024)
    return measure([Case(*sizes, 0.5, "bfloat16", False)], None, 1 if small else 9, silent).lines()


def training(small: bool) -> dict[str, Any]:
    """Time steps of the `base` preset's model beside PyTorch's, on the built-in corpus."""
    from benchmarks.training import beside_pytorch

    settings: dict[str, Any] = {"data.source": "demo:", "data.langs": None, "data.vocab_size": 600}
    settings |= {"train.batch_tokens": 16_384, "train.accumulate": 1, "data.held_out": 20}
    if small:
        settings |= _SMALL_MODEL | {"model.encoder_layers": 1, "model.decoder_layers": 1}
        settings |= {"data.sample": 300, "train.batch_tokens": 400}
    return beside_pytorch("base", settings, steps=2 if small else 12, rounds=1 if small else 5)
