"""Everything that `dhaa train` does to data: read, split, learn pieces, encode and batch."""

import time
from pathlib import Path
from typing import Any

from benchmarks.sides.serve import Work, serve
from dhaa_jax.cli.process import tune


def prepare() -> Work:
    """Each round starts a run of `tiny`, stops it after its first steps, and resumes it.

    `seconds` is the CPU time to prepare the data. Resuming is timed up to the end of a step.
    """
    tune()
    from dhaa_jax.model.settings.loading import load_config
    from dhaa_jax.training.callbacks import Callbacks
    from dhaa_jax.training.run import train

    class Timed(Callbacks):
        def started(self, *_: Any) -> None:
            self.ready = time.process_time()

        def stepped(self, _: Any) -> None:
            if not self.stop.is_set():
                self.first_step = time.perf_counter()
            self.stop.set()

    def run(data: str, out: str) -> dict[str, Any]:
        config = load_config("tiny", {"data.source": data, "allocation.fast_path": False})
        began, new, resumed = time.process_time(), Timed(), Timed()
        train(config, Path(out), new)
        stopped = time.perf_counter()
        train(config, Path(out), resumed)
        return {"seconds": new.ready - began, "resume_seconds": resumed.first_step - stopped}

    return run


if __name__ == "__main__":
    serve(prepare, "sentencepiece")
