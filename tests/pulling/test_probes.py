"""The probes keep a model that translates, however weakly, and refuse nonsense."""

import pytest

from dhaa_jax import DhaaError
from dhaa_jax.translation.pulling.probes import check_translates
from tests.stubs import bundled_pipeline


class Writing:
    def __init__(self, write):
        self.write = write

    def records(self, lines, **_):
        return [{"text": self.write(line)} for line in lines]


@pytest.mark.parametrize("languages", [("en", "es"), ("en", "es-MX"), ("en", "qaa")])
def test_a_weak_model_passes_with_sentences_word_lists_or_no_references(languages):
    assert check_translates(bundled_pipeline(), languages) is None


@pytest.mark.parametrize(
    ("write", "target"),
    [
        (lambda _: "la " * 90, "es"),
        (lambda _: "", "es"),
        (lambda text: text, "es"),
        (lambda _: "La casa es pequeña.", "es"),
        (lambda _: "El presidente de la comisión no ha dicho nada.", "es"),
        (lambda _: "la la", "qaa"),
        (lambda text: text * 50, "qaa"),
    ],
)
def test_nonsense_is_refused(write, target):
    with pytest.raises(DhaaError, match="it writes nonsense"):
        check_translates(Writing(write), ("en", target))


def test_a_model_for_another_language_is_refused():
    with pytest.raises(DhaaError, match=r'small\." became "La casa es pequeña'):
        check_translates(bundled_pipeline(), ("en", "de"))
