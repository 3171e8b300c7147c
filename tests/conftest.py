"""Settings for the whole suite, and one small trained model that many tests share."""

import gc
import os
import signal
import socket
import tempfile
from importlib.metadata import version
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis.internal.conjecture import providers

# Child processes inherit these. JAX's compilation cache is kept from one run to the next.
os.environ["JAX_PLATFORMS"] = os.environ.get("DHAA_TEST_PLATFORM", "cpu")
os.environ["JAX_NUMPY_RANK_PROMOTION"] = "raise"
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
# Most tests spend their time compiling. XLA's older emitters, unoptimised, do that four times as
# fast. XLA aborts on a flag that it does not know, so they are used only where they were tried.
if os.environ["JAX_PLATFORMS"] == "cpu" and version("jaxlib").startswith("0.10."):
    _flags = "--xla_backend_optimization_level=0 --xla_cpu_use_fusion_emitters=false"
    _flags += " --xla_cpu_parallel_codegen_split_count=1"
else:
    _flags = "--xla_backend_optimization_level=1"
os.environ.setdefault("XLA_FLAGS", _flags)
# Leave the other core to the other worker.
for _name in ("PJRT_NPROC", "OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"):
    os.environ.setdefault(_name, "1")
# On a GPU, processes share its memory, and the tests that compare bits need sums in a fixed order.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
if os.environ["JAX_PLATFORMS"] != "cpu":
    os.environ["XLA_FLAGS"] += " --xla_gpu_deterministic_ops=true"
    os.environ.setdefault("JAX_DEFAULT_MATMUL_PRECISION", "highest")
if "DHAA_TEST_SCRATCH" not in os.environ:
    _scratch = tempfile.TemporaryDirectory(prefix="dhaa-tests-")
    os.environ["DHAA_TEST_SCRATCH"] = _scratch.name
SCRATCH = Path(os.environ["DHAA_TEST_SCRATCH"])
os.environ["DHAA_MODELS"] = str(SCRATCH / "no-models")  # A pulled en-es would hide the bundled one.
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(Path(__file__).parent.parent / ".jax_cache"))

# Importing and tracing make millions of long-lived objects, which the collector need not revisit.
gc.set_threshold(100_000)

# A shell's background job ignores Ctrl-C, and so would the processes that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")
# Hypothesis also draws on the literals of each module that is imported, and has no setting against
# that. A test's examples would then change with any edit, and with the tests that ran before it.
providers._get_local_constants = lambda: providers._local_constants  # noqa: SLF001


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch, request):
    """Fail a test that looks up any other host, even if the code swallows the error."""
    resolve, asked = socket.getaddrinfo, []

    def guarded(host, *args, **kwargs):
        if host != "127.0.0.1" and not request.node.get_closest_marker("hub"):
            asked.append(host)
            raise OSError("tests stay on loopback")
        return resolve(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield
    assert not asked


@pytest.fixture(scope="session")
def trained():
    """The folder of a finished run on the built-in corpus. Tests must not change it."""
    import portalocker

    from dhaa_jax.training.run import train
    from tests.helpers import small_config

    with portalocker.Lock(SCRATCH / "trained.lock", timeout=600):
        if not (SCRATCH / "trained").exists():
            config = small_config({"data.sample": 4000, "train.epochs": 3})
            train(config, SCRATCH / "trained")
    return SCRATCH / "trained"


@pytest.fixture(scope="session")
def pipeline(trained):
    from dhaa_jax.translation.pipeline import Pipeline

    return Pipeline.load(trained)


@pytest.fixture(scope="session")
def translator(pipeline):
    from dhaa_jax import Translator

    return Translator(pipeline)


@pytest.fixture(scope="session")
def model(trained):
    from dhaa_jax.storage.lookup import open_model

    return open_model(trained)


@pytest.fixture
def dhaa(capfd, monkeypatch):
    """Run the command in this process; gives the status, standard output and standard error."""
    from dhaa_jax.cli import process
    from dhaa_jax.cli.main import main
    from tests.helpers import untuned

    monkeypatch.setattr(process, "tune", untuned)

    def run(*arguments):
        capfd.readouterr()
        with pytest.raises(SystemExit) as ended:
            main([str(argument) for argument in arguments])
        return ended.value.code, *capfd.readouterr()

    return run


@pytest.fixture
def on_a_gpu(monkeypatch):
    """Trace as for a GPU, with XLA's attention in place of cuDNN's."""
    import jax

    from dhaa_jax.model.network import fused

    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(fused, "cudnn_attention", jax.nn.dot_product_attention)
    monkeypatch.setattr(fused, "SHORTEST_ROW", 16)
    with jax.numpy_rank_promotion("allow"):
        yield
