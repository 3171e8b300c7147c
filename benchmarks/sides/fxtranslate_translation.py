"""fxtranslate, a Rust engine for Firefox's models. It gets bytes, since its `load` downloads."""

from pathlib import Path
from typing import Any

from benchmarks.sides.serve import Work, serve


def prepare(model: str, vocabulary: str, shortlist: str) -> Work:
    """Each round translates `calls`. The engine takes one sentence at a time, and has no beam."""
    import fxtranslate

    files = model, vocabulary, vocabulary, shortlist
    translator = fxtranslate.Translator(*(Path(file).read_bytes() for file in files))

    def translate(calls: list[list[str]], beam: int) -> dict[str, Any]:
        assert beam == 1
        texts = [translator.translate(text) for call in calls for text in call]
        return {"amount": len(texts), "texts": texts}

    return translate


if __name__ == "__main__":
    serve(prepare, "fxtranslate", never_waits=True)
