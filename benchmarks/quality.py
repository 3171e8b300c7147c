"""A model's scores by kind of text, beside Apertium's English-to-Spanish rules."""

import re
import shutil
import subprocess
from argparse import Namespace
from typing import Any

from benchmarks.peer import held_out
from dhaa_jax.corpus.pair_file import Pair
from dhaa_jax.corpus.readers import read_corpus
from dhaa_jax.evaluation.confidence import confidence_report
from dhaa_jax.evaluation.scores import score_text
from dhaa_jax.protect.spans import find_protected
from dhaa_jax.translation.options import make_request
from dhaa_jax.translation.pipeline import Pipeline

_NAME = re.compile(r"(?<=\w )[A-Z][a-zà-ÿ]{2,}\b")


def _apertium(sources: list[str]) -> list[str]:
    """Blank lines keep its rules from moving a word into the next source."""
    text = "\n\n".join(" ".join(source.split()) for source in sources)
    command = ["apertium", "-u", "eng-spa"]
    return subprocess.check_output(command, input=text, encoding="utf-8").split("\n\n")


def _scores(texts: list[str], pairs: list[Pair]) -> dict[str, Any]:
    """A name is a word with a capital, inside a sentence, that the reference keeps as it is."""
    names, spans = [], []
    for text, (source, target) in zip(texts, pairs, strict=True):
        names += [name in text for name in _NAME.findall(source) if name in _words(target)]
        spans += [span.text in text for span in find_protected(source)]
    scores = score_text(texts, [target for _, target in pairs])
    return {
        "bleu": scores["bleu"],
        "chrf": scores["chrf"],
        "names": [sum(names), len(names)],
        "spans": [sum(spans), len(spans)],
    }


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text)


def quality(options: Namespace) -> dict[str, Any]:
    """At the default settings. Apertium is left out if it is not installed."""
    corpora = {"everyday sentences": held_out(options, "test")}
    for kind, spec in (("news", options.news), ("software messages", options.messages)):
        if spec:
            corpora[kind] = list(read_corpus(spec).pairs)
    pipeline, results = Pipeline.load(options.model), {}
    for kind, pairs in corpora.items():
        sources = [source for source, _ in pairs]
        found = pipeline.run(sources, make_request(pipeline.model, detailed=True))
        ours = _scores(found.texts(), pairs) | confidence_report(found, pairs)
        results[kind] = {"lines": len(pairs), "dhaa": ours}
        if shutil.which("apertium"):
            results[kind]["Apertium"] = _scores(_apertium(sources), pairs)
    return results
