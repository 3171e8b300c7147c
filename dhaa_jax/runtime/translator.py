"""Text in, text out."""

import os
import re
import warnings
from collections.abc import Iterable
from numbers import Integral
from typing import NamedTuple, Self

import numpy as np

from dhaa_jax.config import SearchConfig, validate
from dhaa_jax.data.sentences import Sentences
from dhaa_jax.errors import DhaaError, DhaaWarning
from dhaa_jax.runtime.allocator import assign_heads, complexities, variances
from dhaa_jax.runtime.engine import Engine
from dhaa_jax.runtime.model import Model
from dhaa_jax.runtime.run_folder import RunFolder

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]+")


class Translation(NamedTuple):
    """A blank line has no score, and uses no heads."""

    text: str
    score: float | None
    complexity: float
    heads: int


class Request(NamedTuple):
    """How to translate. `heads`, if given, takes the place of `budget`."""

    search: SearchConfig
    budget: float
    heads: int | None


def make_request(
    model: Model, beam: int | None = None, budget: float | None = None, heads: int | None = None
) -> Request:
    """Fill in the model's defaults, refuse what it cannot do, and warn of what it does badly."""
    config = model.config
    search = config.search
    if beam is not None:
        beam = int(beam) if isinstance(beam, Integral) else beam
        search = validate(SearchConfig, search.model_dump() | {"beam": beam}, "search")
    if budget is not None and heads is not None:
        raise DhaaError("give a budget or a number of heads, not both")
    if budget is not None and not config.lowest_budget <= budget <= 1:
        raise DhaaError(f"budget must be from {config.lowest_budget:g} to 1 for this model")
    if heads is not None and heads not in range(1, config.model.heads + 1):
        raise DhaaError(f"heads must be from 1 to {config.model.heads} for this model")
    asked = budget if heads is None else heads / config.model.heads
    if config.budget == 1 and asked not in (None, 1):
        message = "this model was trained with all its heads, and translates badly with fewer"
        warnings.warn(message, DhaaWarning, stacklevel=3)
    elif config.budget < 1 and (heads is not None or budget not in (None, config.budget)):
        message = (
            f"this model was trained at budget {config.budget:g}; sentences that now get another "
            "number of heads, even a higher one, may be translated worse"
        )
        warnings.warn(message, DhaaWarning, stacklevel=3)
    return Request(search, budget or config.budget, None if heads is None else int(heads))


def allocate(engine: Engine, sources: Sentences, request: Request) -> tuple[np.ndarray, np.ndarray]:
    """Each sentence's complexity and head count."""
    model = engine.model
    complexity = complexities(
        variances(engine.embedding, sources), sources, model.calibration.scale
    )
    if request.heads is not None:
        return complexity, np.full(len(sources), request.heads, np.int32)
    heads = assign_heads(model.config, model.calibration, complexity, sources, request.budget)
    return complexity, heads


def translate_lines(
    engine: Engine, lines: list[str], request: Request, scored: bool = False, first_line: int = 1
) -> list[Translation]:
    """One result for each line, in order; it has a score only if `scored`.

    A line past the model's length is translated in parts. It reports their mean score and their
    highest complexity and head count.
    """
    results = [Translation("", None, 0.0, 0)] * len(lines)
    filled = [i for i, line in enumerate(lines) if line.strip()]
    if not filled:
        return results
    vocabulary, limit = engine.model.vocabulary, engine.model.config.data.max_length
    whole = vocabulary.encode([lines[i].strip() for i in filled])
    sources, parts = vocabulary.cut(whole, limit)
    for i in np.flatnonzero(parts > 1):
        warnings.warn(
            f"line {first_line + filled[i]} has {whole.lengths[i]:,} tokens, more than the "
            f"model's {limit}, and is translated in {parts[i]} parts",
            DhaaWarning,
            stacklevel=3,
        )
    complexity, heads = allocate(engine, sources, request)
    scored = scored or request.search.beam > 1
    tokens, scores = engine.run(sources, heads, request.search, scored)
    texts = vocabulary.decode(tokens)
    first = np.cumsum(parts) - parts
    columns = (
        first,
        first + parts,
        np.add.reduceat(scores, first) / parts,
        np.maximum.reduceat(complexity, first),
        np.maximum.reduceat(heads, first),
    )
    for i, start, end, score, *rest in zip(filled, *(c.tolist() for c in columns), strict=True):
        text = _CONTROL.sub(" ", " ".join(texts[start:end])).strip()
        results[i] = Translation(text, score if scored else None, *rest)
    return results


class Translator:
    """A trained model, ready to translate. Get one from `Translator.load`."""

    _engine: Engine

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Open the best model of a run folder. No code from the folder is run."""
        translator = cls()
        translator._engine = Engine(RunFolder(path).load_model())
        return translator

    def translate(
        self,
        texts: Iterable[str],
        *,
        beam: int | None = None,
        budget: float | None = None,
        heads: int | None = None,
    ) -> list[str]:
        """One translation for each text, in order. A blank text gives an empty one.

        Args:
            texts: sentences; many in one call are much faster than one call each.
            beam: the beam's width, 1 for greedy search; by default the model's.
            budget: the share of heads to use; by default the one trained with.
            heads: one head count for every sentence, in place of a budget.

        Raises:
            DhaaError: if the model cannot serve these options.
        """
        lines = None if isinstance(texts, str) else list(texts)
        if lines is None or not all(isinstance(line, str) for line in lines):
            raise TypeError("texts must be a list of strings; for one sentence, pass [text]")
        request = make_request(self._engine.model, beam, budget, heads)
        return [result.text for result in translate_lines(self._engine, lines, request)]
