"""Starting a model from the vocabulary and embeddings of a pretrained multilingual model.

In such a table a word lies near its translations, which a model would otherwise have to learn from
its own corpus.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from dhaa_jax.errors import DhaaError
from dhaa_jax.model.model import Origin
from dhaa_jax.storage.convert.embeddings import Embeddings
from dhaa_jax.text.vocabulary import Vocabulary, reserved_pieces

# Pieces are dropped in two rounds, since the text of those that go first moves to the others.
_ROUNDS = 1.4, 1.0
_CHARACTER_COVERAGE = 0.9999
_UNKNOWN_SCORE = -20.0
_MAX_UNKNOWN_SHARE = 0.1


class WarmStart(NamedTuple):
    """A vocabulary, with the pretrained row of each piece that has one, and zeros for the rest."""

    vocabulary: Vocabulary
    rows: np.ndarray
    origin: Origin


def _alphabet(texts: Sequence[str]) -> set[str]:
    """The texts' characters, but for the rarest, which are left to byte fallback."""
    codes = np.frombuffer("".join(texts).encode("utf-32-le"), np.uint32)
    counts = np.bincount(codes, minlength=1)
    order = np.argsort(-counts, kind="stable")
    size = np.searchsorted(counts[order].cumsum(), _CHARACTER_COVERAGE * len(codes)) + 1
    return {c for c in map(chr, order[:size].tolist()) if c.isprintable()} - {" "} | {"▁"}


def _require_known_script(embeddings: Embeddings, alphabet: set[str], texts: Sequence[str]) -> None:
    """Refuse a table that lacks a script of the texts, which would be cut into single letters."""
    known = set("".join(embeddings.pieces).lower())
    missing = "".join(sorted(c for c in alphabet if c.isalpha() and c.lower() not in known))
    text = "".join(texts)
    share = 1 - len(text.translate(dict.fromkeys(map(ord, missing)))) / len(text) if missing else 0
    if share > _MAX_UNKNOWN_SHARE:
        raise DhaaError(
            f"{embeddings.origin.source} has no pieces for {share:.0%} of this corpus's text, "
            f"such as {missing[:8]}; give a model that knows both languages, or train without one"
        )


def _count_pieces(scores: Mapping[str, float], texts: Sequence[str]) -> Counter[str]:
    """How often each of these pieces is used when the texts are cut into them."""
    vocabulary = Vocabulary.unigram(scores)
    counts = np.bincount(vocabulary.encode(texts).ids, minlength=len(vocabulary))
    return Counter(dict(zip(scores, counts[reserved_pieces(False) :].tolist(), strict=True)))


def trim_vocabulary(
    embeddings: Embeddings, texts: Sequence[str], size: int, slots: bool
) -> Vocabulary:
    """Keep the texts' characters and their most used pretrained pieces, at most `size` in all.

    With `slots`, the model learns to copy numbers, and so each digit is a piece.
    """
    alphabet = _alphabet(texts)
    _require_known_script(embeddings, alphabet, texts)
    if (spare := size - reserved_pieces(slots) - len(alphabet)) < 0:
        raise DhaaError(
            f"data.vocab_size: {size} is too small for this text's alphabet; {size - spare} is "
            "enough, and more leaves room for longer pieces"
        )
    scores = dict.fromkeys(sorted(alphabet), _UNKNOWN_SCORE) | {
        text: piece.score
        for text, piece in embeddings.pieces.items()
        if text and alphabet.issuperset(text)
        if not (slots and len(text.lstrip("▁")) > 1 and any(map(str.isdigit, text)))
    }
    for excess in _ROUNDS:
        counts = _count_pieces(scores, texts)
        by_use = [text for text, _ in counts.most_common()]
        longer = [text for text in by_use if counts[text] and text not in alphabet]
        kept = alphabet.union(longer[: round(excess * spare)])
        scores = {text: scores[text] for text in by_use if text in kept}
    return Vocabulary.unigram(scores, slots)


def warm_start(embeddings: Embeddings, vocabulary: Vocabulary) -> WarmStart:
    """Look up each of a vocabulary's pieces in the pretrained table."""
    found = {
        i: embeddings.pieces[text].row
        for i, text in enumerate(vocabulary.pieces())
        if text in embeddings.pieces
    }
    rows = np.zeros((len(vocabulary), embeddings.table.shape[1]), np.float32)
    rows[list(found)] = embeddings.table[list(found.values())]
    if rows.any(1).sum() < 2 or not np.isfinite(rows).all():
        raise DhaaError(f"{embeddings.origin.source} has no usable embeddings for this corpus")
    return WarmStart(vocabulary, rows, embeddings.origin)


def _unit(rows: np.ndarray) -> np.ndarray:
    return np.asarray(rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12))


def project(rows: np.ndarray, width: int, seed: int) -> np.ndarray:
    """Bring rows to `width` features and unit length, keeping what can be kept of their angles.

    Each principal component is divided by the fourth root of its variance, so that the first few do
    not decide every similarity. A random rotation then spreads them evenly over the features.
    """
    rows = _unit(rows - rows.mean(0)).astype(np.float64)
    variances, axes = np.linalg.eigh(rows.T @ rows / len(rows))
    variances, axes = variances[-width:], axes[:, -width:]
    components = rows @ (axes / np.maximum(variances, 1e-6 * variances[-1] + 1e-30) ** 0.25)
    rotation, _ = np.linalg.qr(np.random.RandomState(seed).normal(size=(width, len(variances))))
    return _unit(components @ rotation.T).astype(np.float32)


def initial_table(start: WarmStart, random_table: np.ndarray, seed: int) -> np.ndarray:
    """The projected rows, with those of `random_table` for slots, bytes and other new pieces."""
    table, known = np.array(random_table), start.rows.any(1)
    table[known] = project(start.rows[known], table.shape[1], seed)
    return table
