"""Our public `Translator`."""

import warnings
from typing import Any

from benchmarks.sides.serve import Work, serve
from dhaa_jax.cli.process import tune


def prepare(model: str, heads: int | None) -> Work:
    """Each round translates `calls`, a list of texts at a time."""
    tune()
    from dhaa_jax import DhaaWarning, Translator

    warnings.simplefilter("ignore", DhaaWarning)
    translator = Translator.load(model)

    def translate(calls: list[list[str]], beam: int) -> dict[str, Any]:
        texts = [t for call in calls for t in translator.translate(call, beam=beam, heads=heads)]
        return {"amount": len(texts), "texts": texts}

    return translate


if __name__ == "__main__":
    serve(prepare, "jax")
