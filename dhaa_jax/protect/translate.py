"""Sentences with their protected spans and style kept, around the plain path."""

import math
from itertools import chain, islice, pairwise

import numpy as np

from dhaa_jax.engines.segments import SegmentResults, Segments, SegmentTranslator, concatenated
from dhaa_jax.protect.loops import may_loop, without_loops
from dhaa_jax.protect.placeholders import ATTEMPTS
from dhaa_jax.protect.protector import SpanProtector
from dhaa_jax.protect.truecasing import Truecaser
from dhaa_jax.text.sentences import Candidate, Sentence, distinct, join_best
from dhaa_jax.text.tokens import TokenIds


def _each_whole(translate: SegmentTranslator, texts: list[str]) -> SegmentResults:
    """One segment for each text: the parts of one that was cut are joined again."""
    results = translate(texts, [Sentence(i, 0, len(text)) for i, text in enumerate(texts)])
    sources, line_index, _, notices = results.segments
    if not notices:
        return results
    first = np.searchsorted(line_index, np.arange(len(texts)))
    parts = [slice(*bounds) for bounds in pairwise([*first, len(line_index)])]

    def highest(values: np.ndarray) -> np.ndarray:
        return np.maximum.reduceat(values, first) if len(values) else values

    whole = TokenIds(sources.ids, np.add.reduceat(sources.lengths, first))
    return results._replace(
        segments=results.segments._replace(sources=whole),
        variance=highest(results.variance),
        complexity=highest(results.complexity),
        heads=highest(results.heads),
        tokens=[concatenated(results.tokens[part]) for part in parts],
        candidates=[join_best(results.candidates[part], translate.n_best) for part in parts],
    )


def _restored(
    guard: SpanProtector, attempt: int, apart: list[str], tokens: list[int], found: list[Candidate]
) -> tuple[list[Candidate], int, bool]:
    """The candidates as the user gets them; the first one's repairs, and whether it looped."""
    candidates, repairs, looped = [], [], []
    for rank, (output, score) in enumerate(found):
        text = without_loops(output, guard.template) if rank or may_loop(tokens) else output
        looped.append(text != output)
        text, count = guard.restore(text, attempt, apart)
        candidates.append(Candidate(text, score))
        repairs.append(count)
    return distinct(candidates, len(found)) if found[1:] else candidates, repairs[0], looped[0]


def translate_protected(
    translate: SegmentTranslator,
    truecaser: Truecaser,
    lines: list[str],
    sentences: list[Sentence],
) -> SegmentResults:
    """One segment for each sentence. One that needs repair is tried with other stand-ins first."""
    guards = [SpanProtector(lines[sentence.line], sentence, truecaser) for sentence in sentences]
    apart = [guard.stretches() for guard in guards]
    if any(apart):
        found = iter(_each_whole(translate, list(chain(*apart))).candidates)
        apart = [[best[0].text for best in islice(found, len(own))] for own in apart]

    results = tried = _each_whole(translate, [guard.source(0) for guard in guards])
    flags: list[tuple[str, ...]] = [()] * len(guards)
    fewest, pending = [math.inf] * len(guards), list(range(len(guards)))
    for attempt in range(ATTEMPTS):
        if attempt:
            tried = _each_whole(translate, [guards[i].source(attempt) for i in pending])
        for i, tokens, outputs in zip(pending, tried.tokens, tried.candidates, strict=True):
            candidates, repairs, looped = _restored(guards[i], attempt, apart[i], tokens, outputs)
            if repairs < fewest[i]:
                fewest[i], results.tokens[i], results.candidates[i] = repairs, tokens, candidates
                flags[i] = ("repaired",) * (repairs > 0) + ("loop",) * looped
        if not (pending := [i for i in pending if fewest[i] and guards[i].has_stand_ins]):
            break

    segments = Segments(
        results.segments.sources,
        [sentence.line for sentence in sentences],
        [(sentence.start, sentence.end) for sentence in sentences],
        [(sentences[i].line, notice) for i, notice in results.segments.notices],
    )
    return results._replace(segments=segments, flags=flags)
