"""transformers on PyTorch, in float32, with batches of sentences of about one length."""

import math
import os
from typing import Any

from benchmarks.sides.serve import Work, serve

_BATCH = 32


def prepare(model: str, revision: str | None, prefix: str, length_ratio: float) -> Work:
    """Each round translates `calls`, a list of texts at a time."""
    import torch
    import transformers

    torch.set_num_threads(len(os.sched_getaffinity(0)))
    tokeniser: Any = transformers.AutoTokenizer.from_pretrained(model, revision=revision)
    network: Any = transformers.AutoModelForSeq2SeqLM.from_pretrained(model, revision=revision)

    def translate(texts: list[str], beam: int) -> list[str]:
        ordered, done = sorted(set(texts), key=lambda text: (len(text), text)), dict[str, str]()
        for at in range(0, len(ordered), _BATCH):
            batch = ordered[at : at + _BATCH]
            ids = tokeniser([f"{prefix} {t}" for t in batch], padding=True, return_tensors="pt")
            cap = math.ceil(length_ratio * ids["input_ids"].shape[1]) + 10
            with torch.inference_mode():
                out = network.generate(**ids, num_beams=beam, do_sample=False, max_new_tokens=cap)
            decoded = tokeniser.batch_decode(
                out, skip_special_tokens=True, clean_up_tokenization_spaces=False
            )
            done.update(zip(batch, decoded, strict=True))
        return [done[text] for text in texts]

    def work(calls: list[list[str]], beam: int) -> dict[str, Any]:
        texts = [text for call in calls for text in translate(call, beam)]
        return {"amount": len(texts), "texts": texts}

    return work


if __name__ == "__main__":
    serve(prepare, "transformers")
