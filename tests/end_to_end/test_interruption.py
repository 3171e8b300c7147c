"""Real processes, really killed, against a run that was never interrupted."""

import signal
import time

import pytest

from tests.helpers import assert_close, finish, metrics, newest, small_arguments, spawn

# Several pools in an epoch, so that recalibration falls between and across interruptions.
SETTINGS = {"train.epochs": 3, "train.pool_size": 300, "train.validate_every": 14}

# Runs the command, and sends itself a signal at the nth call of a function.
SIGNAL_AT = """
import os, pkgutil, signal, sys
from dhaa_jax.cli.main import main
owner, name, nth, number, *arguments = sys.argv[1:]
owner, calls = pkgutil.resolve_name(owner), []
original = getattr(owner, name)
def counted(*args, **kwargs):
    calls.append(None)
    if len(calls) == int(nth):
        os.kill(os.getpid(), int(number))
    return original(*args, **kwargs)
setattr(owner, name, counted)
main(arguments)
"""
RUNTIME = "dhaa_jax.runtime"


def signalled(folder, owner, name, nth, number):
    return spawn(
        ["-c", SIGNAL_AT, owner, name, nth, int(number), *small_arguments(folder, SETTINGS)]
    )


def plain(folder):
    return spawn(["-m", "dhaa_jax", *small_arguments(folder, SETTINGS)])


def assert_same_run(folder, unbroken):
    assert metrics(folder) == metrics(unbroken)
    for shelf in ("latest", "best"):
        assert_close(newest(folder, shelf)[0], newest(unbroken, shelf)[0], 0)
    ours, theirs = (newest(f)[1]["standing"] for f in (folder, unbroken))
    for key in ("step", "best", "best_step", "stale", "finished"):
        assert ours[key] == theirs[key]
    assert len(list((folder / "tensorboard").iterdir())) == 1


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    finish(plain(folder))
    return folder


def test_sigkill_at_every_awkward_moment(unbroken, tmp_path):
    moments = [
        (f"{RUNTIME}.run_folder", "write_whole", 2),  # while the folder is being set up
        (f"{RUNTIME}.checkpoint", "write_whole", 4),  # half-way through saving the latest
        (f"{RUNTIME}.trainer:Trainer", "contents", 2),  # after the best, before the latest
    ]
    for moment in moments:
        finish(signalled(tmp_path, *moment, signal.SIGKILL), -signal.SIGKILL)
    assert newest(tmp_path)[1]["standing"]["batch"] > 0

    process = plain(tmp_path)  # and from outside, while Orbax itself is writing
    while process.poll() is None and not list(tmp_path.glob("checkpoints/*/incomplete/*")):
        time.sleep(0.001)
    process.kill()
    finish(process, -signal.SIGKILL)

    assert "Resuming from step" in finish(plain(tmp_path))[1]
    assert_same_run(tmp_path, unbroken)


def test_ctrl_c_and_sigterm_save_and_exit_cleanly(unbroken, tmp_path):
    for number, step in ((signal.SIGINT, 7), (signal.SIGTERM, 17)):
        nth = step - 2 - (7 if number == signal.SIGTERM else 0)
        process = signalled(tmp_path, f"{RUNTIME}.trainer:Trainer", "step", nth, number)
        assert f"Stopped and saved at step {step}" in finish(process, 128 + number)[1]
    finish(plain(tmp_path))
    assert_same_run(tmp_path, unbroken)
