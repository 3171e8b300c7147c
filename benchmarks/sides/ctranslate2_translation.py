"""CTranslate2 on an exported model."""

import math
import os
from typing import Any

import ctranslate2
import sentencepiece

from benchmarks.sides.serve import Work, serve


def prepare(model: str, compute_type: str, batch: int, length_ratio: float) -> Work:
    """Each round translates `calls`, a list of texts at a time, with one worker per core."""
    workers = len(os.sched_getaffinity(0))
    translator = ctranslate2.Translator(
        model, device="auto", compute_type=compute_type, inter_threads=workers, intra_threads=1
    )
    vocabulary = sentencepiece.SentencePieceProcessor(f"{model}/sentencepiece.model")

    def translate(calls: list[list[str]], beam: int) -> dict[str, Any]:
        texts = []
        for call in calls:
            threads = workers if len(call) > 1 else 1
            pieces = vocabulary.encode(call, out_type=str, num_threads=threads)
            cap = math.ceil(length_ratio * (max(map(len, pieces)) + 1)) + 10
            results = translator.translate_batch(
                pieces, max_batch_size=batch, beam_size=beam, max_decoding_length=cap
            )
            texts += vocabulary.decode([r.hypotheses[0] for r in results], num_threads=threads)
        return {"amount": len(texts), "texts": texts}

    return translate


if __name__ == "__main__":
    serve(prepare, "ctranslate2")
