"""Everything that `dhaa train` does to data: read, split, learn pieces, encode and batch."""

import time
from pathlib import Path
from typing import Any

from benchmarks.sides.serve import Work, serve
from dhaa_jax.cli.process import tune


def prepare() -> Work:
    """Each round is a whole run of `tiny` with one step. Its time is that before the step."""
    tune()
    from dhaa_jax.config.loading import load_config
    from dhaa_jax.training.callbacks import Callbacks
    from dhaa_jax.training.run import train

    class Timed(Callbacks):
        def started(self, *_: Any) -> None:
            self.ready = time.perf_counter()

    def run(data: str, out: str) -> dict[str, Any]:
        started, timed = time.perf_counter(), Timed()
        train(load_config("tiny", {"data.source": data, "train.max_steps": 1}), Path(out), timed)
        return {"seconds": timed.ready - started}

    return run


if __name__ == "__main__":
    serve(prepare, "sentencepiece")
