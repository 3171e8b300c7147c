import pytest

from dhaa_jax.training.evaluation.scores import score_text
from dhaa_jax.training.progress import TrainProgress


def test_token_scores_by_a_worked_example():
    # Shared tokens: "cat" once, although written twice; then "a" and ".". Case counts.
    scores = score_text(["the cat cat", "a b."], ["The cat", "a."])
    assert (scores["precision"], scores["recall"], scores["f1"]) == (50, 75, pytest.approx(60))


def test_chinese_gets_its_own_tokeniser():
    scores = score_text(["我今天很喜欢喝绿茶。"], ["我今天很喜欢喝红茶。"])
    assert "tok:zh" in scores["bleu_signature"]
    assert 50 < scores["bleu"] < 100


def test_japanese_is_not_scored_as_one_word():
    assert score_text(["私は毎朝お茶を飲みます。"], ["私は毎朝お水を飲みます。"])["bleu"] > 30


def test_a_bleu_of_zero_is_explained():
    scores = score_text(["buenos días"], ["buenos días"])
    assert (scores["bleu"], scores["chrf"]) == (0, 100)
    assert "four tokens" in scores["note"]


@pytest.mark.parametrize(
    ("metric", "bleus", "losses", "best", "stale"),
    [
        ("bleu", (1, 3, 2), (1, 3, 2), 1, 1),
        ("loss", (1, 3, 2), (1, 3, 2), 0, 2),
        ("bleu", (0, 0, 0), (3, 2, 1), 2, 0),
    ],
)
def test_the_best_follows_the_metric_s_direction_and_then_the_loss(
    metric, bleus, losses, best, stale
):
    progress = TrainProgress()
    for progress.step, (bleu, loss) in enumerate(zip(bleus, losses, strict=True)):
        progress.record_validation(metric, {"bleu": bleu, "loss": loss})
    assert (progress.best_step, progress.stale) == (best, stale)
