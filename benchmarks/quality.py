"""A model's scores by kind of text, against Apertium, and by the style of the source."""

import re
import shutil
import subprocess
from argparse import Namespace
from collections.abc import Callable
from typing import Any

from benchmarks.peer import held_out
from dhaa_jax.data.corpus.pair_file import Pair
from dhaa_jax.data.corpus.readers import read_corpus
from dhaa_jax.training.evaluation.confidence import confidence_report
from dhaa_jax.training.evaluation.scores import bleu_of_each, score_text
from dhaa_jax.translation.options import make_request
from dhaa_jax.translation.pipeline import Pipeline
from dhaa_jax.translation.protect.spans import find_protected
from dhaa_jax.translation.translator import Translator

_NAME = re.compile(r"(?<=\w )[A-Z][a-zà-ÿ]{2,}\b")


def _with_emphasis(text: str) -> str:
    longest = max(re.findall(r"\w+", text), key=len, default="")
    return text.replace(longest, longest.upper(), 1)


STYLES: dict[str, Callable[[str], str]] = {
    "as it is": str,
    "in capitals": str.upper,
    "in Title Case": lambda text: re.sub(r"(?<![\w'])\w", lambda first: first[0].upper(), text),
    "with its longest word in capitals": _with_emphasis,
    "in brackets": "({})".format,
    "without the final stop": lambda text: text.rstrip(".?!"),
    "with one no-break space": lambda text: text.replace(" ", "\xa0", 1),
}


def _apertium(sources: list[str]) -> list[str]:
    """Translate with Apertium. Blank lines keep it from moving a word into the next source."""
    text = "\n\n".join(" ".join(source.split()) for source in sources)
    command = ["apertium", "-u", "eng-spa"]
    return subprocess.check_output(command, input=text, encoding="utf-8").split("\n\n")


def _scores(texts: list[str], pairs: list[Pair]) -> dict[str, Any]:
    """Compute BLEU and chrF, and count the names and protected spans that survive.

    A name is a capitalised word inside a sentence that the reference keeps unchanged.
    """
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
    """Score each kind of text at the default settings, and with Apertium if it is installed."""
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


def _bare(text: str) -> str:
    return re.sub("[¿¡()]", "", text.lower()).rstrip(".?!")


def style(options: Namespace) -> dict[str, Any]:
    """Score restyled test sources with and without truecasing, ignoring case and final stops."""
    translator, pairs = Translator.load(options.model), held_out(options, "test")
    references, results = [_bare(target) for _, target in pairs], {}
    for name, change in STYLES.items():
        sources = [change(source) for source, _ in pairs]
        found = ([*map(_bare, translator.translate(sources, plain=p))] for p in (False, True))
        results[name] = dict(
            zip(("handled", "plain"), bleu_of_each(found, references), strict=True)
        )
    return results
