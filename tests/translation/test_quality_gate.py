"""The bundled model's scores on everyday, formal and software sentences.

A language model wrote the pairs for this test, so they are in no training corpus. The references
address the reader as "tú", as the model is meant to. Each threshold is about two standard errors
below the score, so that another kernel's rounding passes and a worse model does not.
"""

from pathlib import Path

import pytest

from dhaa_jax.training.evaluation.scores import score_text
from tests.stubs import bundled

LINES = Path(__file__).with_name("quality_gate.tsv").read_text("utf-8").splitlines()
SOURCES, REFERENCES = map(list, zip(*(line.split("\t") for line in LINES), strict=True))


@pytest.mark.filterwarnings("error::dhaa_jax.DhaaWarning")
@pytest.mark.parametrize(
    ("options", "bleu", "chrf"),
    [({}, 82, 90.5), ({"beam": 1}, 82, 90), ({"beam": 1, "budget": 0.5}, 81, 90)],
)
def test_the_bundled_model_translates_new_sentences_well(options, bleu, chrf):
    scores = score_text(bundled().translate(SOURCES, **options), REFERENCES)
    assert scores["bleu"] > bleu
    assert scores["chrf"] > chrf
