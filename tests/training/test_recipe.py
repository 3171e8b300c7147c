"""Several corpora, augmentation, averaging and bfloat16 products, in whole runs."""

import jax
import numpy as np
import pytest

from dhaa_jax import DhaaError
from dhaa_jax.data.corpus.readers.demo import demo_pairs
from dhaa_jax.model.network.params import to_params
from dhaa_jax.model.settings.schema import AugmentConfig, as_dict
from dhaa_jax.storage.lookup import open_model
from dhaa_jax.training.callbacks import Callbacks
from dhaa_jax.training.run import train
from dhaa_jax.translation.aids.capitals import is_ordinary_word
from dhaa_jax.translation.aids.knowledge import WordKnowledge
from dhaa_jax.translation.aids.names import find_names
from tests.helpers import At, assert_close, metrics, newest, small_config, write_pairs


@pytest.mark.slow
def test_a_mixed_augmented_averaged_run_resumes_to_the_same_bits(tmp_path):
    extra = write_pairs(
        tmp_path / "extra.tsv", [(f"Ana: {s}", f"Ana: {t}") for s, t in demo_pairs(90)]
    )
    settings = {f"augment.{name}": 0.1 for name in as_dict(AugmentConfig())} | {
        "data.source": ["demo:", f"{extra}@0.7"],
        "data.clean": True,
        "data.max_length": 40,
        "allocation.policy": "static",
        "train.pool_size": 250,
        "train.average": 0.7,
        "train.sampled_softmax": 400,
    }
    config = small_config(settings)
    whole = train(config, tmp_path / "whole")
    assert train(config, tmp_path / "parts", At(whole.step // 2 + 2)).averaged > 1
    with pytest.raises(DhaaError, match="different data"):
        train(small_config(settings | {"data.source": ["demo:", f"{extra}@2"]}), tmp_path / "parts")
    train(config, tmp_path / "parts")
    assert_close(newest(tmp_path / "parts")[0], newest(tmp_path / "whole")[0], 0)
    assert metrics(tmp_path / "parts") == metrics(tmp_path / "whole")
    assert metrics(tmp_path / "whole")[-1]["epoch"] == 2
    model = open_model(tmp_path / "parts")
    assert model.vocabulary.has_slots
    knowledge = WordKnowledge(model)
    assert find_names("The Cat sees Ana and Priya Rao.", knowledge) == [(21, 30)]
    assert [knowledge.is_target_word(word) for word in ("gato", "cat")] == [True, False]
    assert [is_ordinary_word(word, knowledge) for word in ("CAT", "ČTK")] == [True, False]


def test_the_model_is_the_mean_of_the_last_steps_weights(tmp_path):
    seen = []

    class Keeping(Callbacks):
        def stepped(self, trainer):
            seen.append(trainer.stepper.params())

    train(small_config({"train.max_steps": 8, "train.average": 0.5}), tmp_path, Keeping())
    model = open_model(tmp_path)
    mean = jax.tree.map(lambda *steps: np.mean(steps, axis=0), *seen[4:])
    assert_close(to_params(model.spec, model.weights), mean)
