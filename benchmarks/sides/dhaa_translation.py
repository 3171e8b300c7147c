"""Our public `Translator`, with text handling unless a benchmark says otherwise."""

import os
import warnings
from functools import partial
from typing import Any

from benchmarks.sides.serve import Work, serve


def prepare(
    model: str, engine: str = "native", kernel: str = "", sketched: bool = True, **fixed: Any
) -> Work:
    """Each round translates `calls`, a list of texts at a time."""
    os.environ["DHAA_KERNEL"] = kernel
    from dhaa_jax import DhaaWarning, Translator

    if not sketched:
        from dhaa_jax.engines.native import engine as native

        vars(native)["NativeEngine"] = partial(native.NativeEngine, sketched=False)
    warnings.simplefilter("ignore", DhaaWarning)
    translator = Translator.load(model, engine=engine)

    def translate(calls: list[list[str]], **options: Any) -> dict[str, Any]:
        texts = [t for call in calls for t in translator.translate(call, **fixed | options)]
        return {"amount": len(texts), "texts": texts}

    return translate


if __name__ == "__main__":
    serve(prepare, "jax", never_waits=True)
