"""No run ends inside its warm-up, and an interrupted one takes up its schedule where it stopped."""

import pytest

from dhaa_jax.training import run as training
from dhaa_jax.training.callbacks import InterruptibleCallbacks
from dhaa_jax.training.evaluation.report import Evaluation
from dhaa_jax.training.run import train
from tests.helpers import metrics, skip_steps, small_config
from tests.training.test_training import trainer_for

LONG_WARM_UP = {"train.warmup_steps": 4000, "train.learning_rate": 1, "train.schedule": "constant"}


@pytest.fixture
def steps(monkeypatch):
    """The input and the learning rate of each step, none of which is computed."""
    return skip_steps(monkeypatch)


@pytest.fixture
def falling_scores(monkeypatch):
    def evaluate(pipeline, *_):
        scores = dict.fromkeys(("loss", "accuracy", "chrf", "head_share"), 1.0)
        return Evaluation(scores | {"bleu": -pipeline.model.provenance.step}, *[None] * 4)

    monkeypatch.setattr(training, "evaluate", evaluate)
    monkeypatch.setattr(training, "calibrate_confidence", lambda *_: None)


@pytest.mark.parametrize(
    ("settings", "planned_steps"),
    [
        ({"train.max_steps": 1}, None),
        ({"train.max_steps": 9}, None),
        ({"train.epochs": 3, "train.pool_size": 100}, None),
        ({"train.epochs": 999}, 12),
    ],
)
def test_the_warm_up_takes_at_most_half_of_a_run(model, steps, settings, planned_steps):
    trainer = trainer_for(model, LONG_WARM_UP | settings)
    trainer.progress.planned_steps = planned_steps
    while trainer.done < 1:
        trainer.step()
    rates = [rate for _, rate in steps]
    assert rates == sorted(rates)
    assert rates.index(1) == pytest.approx(len(rates) / 2 - 1, abs=1.5)


@pytest.mark.parametrize(("expected_steps", "rate"), [(10, 2 / 5), (None, 2 / 4000)])
def test_a_resumed_run_keeps_the_warm_up_that_it_began_with(model, steps, expected_steps, rate):
    first, resumed = (trainer_for(model, LONG_WARM_UP | {"train.max_steps": 10}) for _ in "ab")
    first.step()
    arrays, record = first.checkpoint(first.model())
    if record["standing"]["expected_steps"] != expected_steps:  # as earlier releases saved it
        del record["standing"]["expected_steps"]
    resumed.restore(arrays, record)
    resumed.step()
    assert [rate for _, rate in steps] == pytest.approx([1 / 5, rate])


@pytest.mark.usefixtures("steps", "falling_scores")
def test_patience_runs_out_only_after_the_warm_up(tmp_path):
    settings = {"train.warmup_steps": 5, "train.validate_every": 2, "train.patience": 1}
    assert train(small_config(settings), tmp_path).step == 6


@pytest.mark.usefixtures("falling_scores")
@pytest.mark.parametrize("settings", [{"train.max_steps": 2}, {"train.epochs": 2}])
def test_a_validation_that_was_interrupted_is_made_on_resuming(tmp_path, steps, settings):
    class Impatient(InterruptibleCallbacks):
        def wait_for(self, work):
            if getattr(work, "func", None) is training.evaluate:
                self.interrupt()
            return super().wait_for(work)

    config = small_config(settings | {"data.sample": 150})
    stopped = train(config, tmp_path, Impatient())
    assert (stopped.finished, stopped.step, metrics(tmp_path)) == (False, len(steps), [])
    assert train(config, tmp_path).step == len(steps)
    assert (metrics(tmp_path)[0]["step"], "valid_bleu" in metrics(tmp_path)[0]) == (
        stopped.step,
        True,
    )
