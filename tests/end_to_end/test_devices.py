"""Several devices, and several hosts on loopback, against one device."""

import json
import shutil
import signal
import socket

import pytest

from dhaa_jax.data.corpus.readers.demo import demo_pairs
from tests.end_to_end.test_interruption import SIGNAL_AT
from tests.helpers import assert_close, finish, metrics, newest, small_arguments, spawn

# One tier keeps compilation short. A large epsilon keeps RMSprop from amplifying the rounding
# noise in gradients that should be zero, such as that of a key's bias.
SETTINGS = {
    "allocation.budget": 0.5,
    "train.max_steps": 12,
    "train.epsilon": 1e-4,
    "train.batch_tokens": 7 * 40,  # seven rows, which no count of devices here divides
    "data.held_out": 11,
}
STOP_EARLY = ["-c", SIGNAL_AT, "dhaa_jax.training.trainer:Trainer", "step", 4, int(signal.SIGTERM)]
COMMAND = ["-m", "dhaa_jax"]


def assert_same_training(folder, single):
    assert_close(newest(folder)[0]["params"], newest(single)[0]["params"], 2e-5)
    for key in ("step", "train_loss", "valid_loss", "valid_accuracy"):
        assert metrics(folder)[-1][key] == pytest.approx(metrics(single)[-1][key], rel=1e-4)
    assert len(metrics(folder)) == len(metrics(single))


@pytest.fixture(scope="module")
def single(tmp_path_factory):
    folder = tmp_path_factory.mktemp("single")
    finish(spawn([*COMMAND, *small_arguments(folder, SETTINGS)], devices=1))
    return folder


@pytest.mark.slow
def test_a_run_saved_on_four_devices_moves_and_ends_on_one(single, tmp_path):
    first = spawn([*STOP_EARLY, *small_arguments("here", SETTINGS)], devices=4, cwd=tmp_path)
    assert "on 4 x cpu" in finish(first, 128 + signal.SIGTERM)[1]
    moved = shutil.move(tmp_path / "here", tmp_path / "there")
    _, err = finish(spawn([*COMMAND, *small_arguments(moved, SETTINGS)], devices=1))
    assert "Resuming from step 6" in err
    assert_same_training(moved, single)


@pytest.mark.slow
def test_two_hosts_of_two_devices_stop_together_resume_and_equal_one(single, tmp_path):
    def hosts(*commands):
        with socket.create_server(("127.0.0.1", 0)) as free:
            address = f"127.0.0.1:{free.getsockname()[1]}"
        arguments = *small_arguments(tmp_path, SETTINGS), "--coordinator", address, "--hosts", 2
        return [spawn([*c, *arguments, "--host-id", i], devices=2) for i, c in enumerate(commands)]

    for process in hosts(COMMAND, STOP_EARLY):
        assert "saved at step 6" in finish(process, 128 + signal.SIGTERM)[1]
    leader, follower = (finish(process)[1] for process in hosts(COMMAND, COMMAND))
    assert "on 4 x cpu" in leader
    assert "BLEU" in leader
    assert "BLEU" not in follower
    assert_same_training(tmp_path, single)


FILLER_ROWS = """
import jax, numpy as np
from dhaa_jax.model.settings.schema import TrainConfig
from dhaa_jax.model.network.params import to_params, to_weights
from dhaa_jax.training.compiled.step import batch_loss
from dhaa_jax.training.stepper import Stepper
from tests.network import toy
from tests.helpers import assert_close

config, network = TrainConfig(clip_norm=None, rms_decay=0.0), toy.network()
stepper = Stepper(config, network, to_params(network.spec, toy.weights()))
padded, pair = (toy.batch([0], [4], height, members=[3]) for height in (4, 1))
totals = stepper.step(toy.work(padded, 4), 0, (False, False)).totals
alone = jax.jit(jax.grad(batch_loss, has_aux=True), static_argnums=(1, 3, 4, 5))
gradient, (expected, _) = alone(toy.weights(), network, pair, 4, 0.1, True)
assert_close(totals, expected)
squares = to_weights(network.spec, stepper.moments()["nu"])
assert_close(jax.tree.map(np.sqrt, squares), jax.tree.map(lambda g: abs(g) / 5, gradient))
print(totals.tokens)
"""


@pytest.mark.slow
def test_one_pair_and_three_filler_rows_on_four_devices_equal_the_pair_alone():
    assert finish(spawn(["-c", FILLER_ROWS], devices=4))[0] == "5.0\n"


@pytest.mark.slow
def test_eleven_sentences_score_the_same_on_four_devices(dhaa, trained, tmp_path):
    (tmp_path / "d.tsv").write_text("".join(f"{s}\t{t}\n" for s, t in demo_pairs(11)), "utf-8")
    arguments = (
        "eval",
        trained,
        "--data",
        tmp_path / "d.tsv",
        "--beam",
        1,
        "--json",
        "--engine",
        "jax",
        "--hypotheses",
    )
    one = json.loads(dhaa(*arguments, tmp_path / "one")[1])
    four = json.loads(finish(spawn([*COMMAND, *arguments, tmp_path / "four"], devices=4))[0])
    assert (tmp_path / "four").read_bytes() == (tmp_path / "one").read_bytes()
    assert (tmp_path / "four").read_bytes().count(b"\n") == 11
    for key in ("bleu", "loss", "accuracy", "head_share"):
        assert four[key] == pytest.approx(one[key], rel=1e-4)
