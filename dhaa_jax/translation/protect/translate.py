"""Translating sentences as they are written, and stepping in only where a check fails.

A sentence that fails is tried again with stand-ins for what failed, and then with a wider beam too.
The attempt with the least wrong is kept, and whatever is still wrong with it is flagged.
"""

from dataclasses import replace
from math import inf
from typing import NamedTuple

from dhaa_jax.engines.segments import SegmentTranslator, SentenceResult
from dhaa_jax.model.model import MAX_BEAM
from dhaa_jax.text.alignment import Trace
from dhaa_jax.text.identify import is_in_target_language
from dhaa_jax.text.sentences import Candidate, Sentence, distinct
from dhaa_jax.translation.aids.knowledge import WordKnowledge
from dhaa_jax.translation.protect.checks import ECHO_SHARE, SUSPICIOUS_SHARE, Fault, copied_share
from dhaa_jax.translation.protect.draft import Draft, make_draft
from dhaa_jax.translation.protect.markup import Protected
from dhaa_jax.translation.protect.repair import may_loop, without_loops
from dhaa_jax.translation.protect.restore import restore
from dhaa_jax.translation.protect.stand_ins import ATTEMPTS

_WIDE_BEAM, _WIDE_MARGIN = 4, 3.0
_COSTS = {"unusable": inf, "untranslated": 10}  # Any other fault costs 1, and a mended one half.


class Failure(NamedTuple):
    """A sentence that may do better in another attempt, with the best result so far."""

    sentence: Sentence
    result: SentenceResult
    cost: float
    spans: list[Protected]  # what the first attempt lost, and a stand-in could bring through


class _Judged(NamedTuple):
    """A candidate as the user gets it, what is wrong with it, and how much of it is a copy."""

    cost: float
    candidate: Candidate
    traces: tuple[Trace, ...]
    faults: list[Fault]
    copied: float


def _judge(
    draft: Draft, found: Candidate, traces: tuple[Trace, ...], knowledge: WordKnowledge
) -> _Judged:
    output = found.text
    if len(traces) > 1 or may_loop(traces[0].output):
        output = without_loops(output, draft.template)
    text, faults = restore(draft, output, traces, knowledge)
    if (copied := copied_share(draft.given, output)) >= ECHO_SHARE:
        faults.append(Fault("untranslated"))
    if output != found.text:
        # Cutting mends a short loop, but one that ran on has displaced the translation.
        is_mended = 3 * len(output) > 2 * len(found.text)
        faults.append(Fault("loop", is_mended=is_mended))
    cost = sum(0.5 if f.is_mended else _COSTS.get(f.flag, 1) for f in faults) if faults else 0
    return _Judged(cost, Candidate(text, found.score), traces, faults, copied)


def _attempt(
    drafts: list[Draft], translate: SegmentTranslator, knowledge: WordKnowledge, wide: bool = False
) -> list[tuple[SentenceResult, _Judged]]:
    """Each draft's result, with the candidates that have the least wrong, and its best one."""
    search, n_best = translate.search, translate.n_best
    attend = [bool(draft.spans or draft.capitals) for draft in drafts]
    if wide:
        beam = min(MAX_BEAM, max(_WIDE_BEAM, 2 * search.beam))
        search = search._replace(
            beam=beam, num_hypotheses=beam, scored=True, margin=_WIDE_MARGIN, recombine=0
        )
    translate = replace(translate, search=search, n_best=search.beam if wide else n_best)
    attempts = []
    results = translate.whole([draft.given for draft in drafts], attend)
    for draft, found in zip(drafts, results, strict=True):
        best = _judge(draft, found.candidates[0], found.traces[0], knowledge)
        candidates = [best.candidate]
        if len(found.candidates) > 1 and (n_best > 1 or best.cost):
            others = zip(found.candidates[1:], found.traces[1:], strict=True)
            judged = [best, *(_judge(draft, *other, knowledge) for other in others)]
            best = min(judged, key=lambda each: each.cost)
            candidates = distinct((j.candidate for j in judged if j.cost == best.cost), n_best)
        flags = best.traces[0].flags
        if best.faults or len(best.traces) > 1:
            decoded = (flag for trace in best.traces for flag in trace.flags)
            flags = tuple(dict.fromkeys([*decoded, *(fault.flag for fault in best.faults)]))
        line, start, end, _ = draft.sentence
        result = found._replace(
            line=line,
            start=start,
            end=end,
            candidates=candidates,
            traces=[best.traces],
            flags=flags,
        )
        attempts.append((result, best))
    return attempts


def _is_in_target_language(text: str, copied: float, knowledge: WordKnowledge) -> bool:
    """The identifier is slow, so it is asked only if the output or the word lists raise a doubt."""
    is_doubtful = copied >= SUSPICIOUS_SHARE or knowledge.leans_to_target(text)
    return is_doubtful and is_in_target_language(text, *knowledge.languages)


def _may_improve(draft: Draft, faults: list[Fault]) -> bool:
    """Whether to try again. A certain repair, or a name put back by alignment, is good enough."""
    only_names = not draft.sentence.protected
    return any(f.span or not (f.is_mended or (only_names and f.flag == "repaired")) for f in faults)


def first_attempt(
    translate: SegmentTranslator,
    knowledge: WordKnowledge,
    lines: list[str],
    sentences: list[Sentence],
) -> tuple[list[SentenceResult], list[Failure]]:
    """The results that are final, and the failures, which are faster to retry all together."""
    drafts = [make_draft(lines[sentence.line], sentence, knowledge) for sentence in sentences]
    results, failures = [], []
    for draft, (result, best) in zip(drafts, _attempt(drafts, translate, knowledge), strict=True):
        if _is_in_target_language(draft.masked, best.copied, knowledge):
            copy = [Candidate(draft.original, best.candidate.score)]
            results.append(result._replace(candidates=copy, flags=("language", "target language")))
        elif best.cost and _may_improve(draft, best.faults):
            spans = [fault.span for fault in best.faults if fault.span]
            failures.append(Failure(draft.sentence, result, best.cost, spans))
        else:
            results.append(result)
    return results, failures


def retried(
    translate: SegmentTranslator,
    knowledge: WordKnowledge,
    lines: list[str],
    failures: list[Failure],
) -> list[SentenceResult]:
    """The best result that the other attempts give for each failure."""
    best = list(failures)
    for number in range(1, ATTEMPTS):
        is_last = number == ATTEMPTS - 1
        drafts = {
            i: make_draft(lines[sentence.line], sentence, knowledge, number, spans)
            for i, (sentence, _, cost, spans) in enumerate(best)
            if cost
        }
        # Without a stand-in to change, the same search would give the same output.
        drafts = {
            i: draft for i, draft in drafts.items() if is_last or draft.words or best[i].spans
        }
        tried = _attempt([*drafts.values()], translate, knowledge, is_last) if drafts else []
        for i, (result, judged) in zip(drafts, tried, strict=True):
            if judged.cost < best[i].cost:
                best[i] = best[i]._replace(result=result, cost=judged.cost)
    return [failure.result for failure in best]
