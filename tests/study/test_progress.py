import pytest

from dhaa_jax.experiments.study.runner import StudyProgress


def follow(waiting, at_once, *news):
    shown = []
    progress = StudyProgress(waiting, 10, at_once, lambda *line: shown.append(line))
    for name, share, seconds in news:
        progress.update(name, share, seconds)
    return shown


def test_no_time_is_guessed_before_a_job_has_a_pace():
    assert follow({"a": "big", "b": "big"}, 1, ("a", 0.0, 5)) == [("a", 8, 10, None)]


@pytest.mark.parametrize(("at_once", "left"), [(1, 3600), (2, 1800), (8, 1800)])
def test_runs_share_the_machine_and_a_timing_job_adds_minutes_at_most(at_once, left):
    waiting = {"a": "big", "b": "big", "timing": None}
    name, done, _, guess = follow(waiting, at_once, ("a", 0.5, 1800), ("b", 0.5, 1800))[-1]
    assert (name, done) == ("a", 8)
    assert left < guess <= left + 300


def test_each_experiment_keeps_its_own_pace_and_timing_jobs_run_one_at_a_time():
    waiting = {"a": "big", "b": "small", "c": "big", "t": None, "u": None, "v": None}
    news = [("a", 1.0, 1000), ("b", 0.5, 5), ("b", 1.0, 10), ("c", 1.0, 1000), ("t", 1.0, 40)]
    shown = follow(waiting, 2, *news)
    assert shown[1][3] == 1000 + 3 * 10
    assert shown[-1] == ("u", 8, 10, 2 * 40)
