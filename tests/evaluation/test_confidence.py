import json
from dataclasses import replace

import numpy as np
import pytest

from dhaa_jax.data.corpus.readers.demo import demo_pairs
from dhaa_jax.training.evaluation.confidence import calibrate_confidence, confidence_report
from dhaa_jax.training.evaluation.scores import sentence_chrf
from dhaa_jax.translation.options import make_request
from dhaa_jax.translation.pipeline import Pipeline
from tests.helpers import variant, write_pairs


def test_confidence_is_calibrated_and_ranks_other_sentences(model):
    # With too few heads for its training, the model is right on some sentences and not on others.
    weak = Pipeline(
        variant(
            model, {"allocation.scope": "all", "train.elastic": True, "allocation.budget": 0.5}
        ),
        "auto",
    )
    valid, test = demo_pairs(600)[:300], demo_pairs(600)[300:]
    request = make_request(weak.model, detailed=True)
    fitted = calibrate_confidence(weak, weak.run([s for s, _ in valid], request), valid)
    weak.model = replace(weak.model, confidence=fitted)
    translations = weak.run([s for s, _ in test], request)
    quality = np.mean(sentence_chrf(translations.texts(), [t for _, t in test])) / 100
    assert quality < 0.9
    assert np.mean([r.confidence for r in translations.results()]) == pytest.approx(
        quality, abs=0.05
    )
    assert confidence_report(translations, test)["confidence_correlation"] > 0.3
    assert calibrate_confidence(weak, weak.run([valid[0][0]], request), valid[:1]) is None


def test_a_run_s_best_model_is_calibrated_and_eval_reports_on_it(dhaa, trained, model, tmp_path):
    assert "the" in model.confidence.source_words
    data = write_pairs(tmp_path / "d.tsv", [*demo_pairs(9), ("23", "23")])
    report = json.loads(dhaa("eval", trained, "--data", data, "--json")[1])
    assert (report["sentences"], report["flagged"], report["bleu"] > 90) == (10, 0, True)
