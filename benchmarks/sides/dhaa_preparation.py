"""Everything that `dhaa train` does to data: read, split, learn pieces and encode."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from benchmarks.sides.serve import Work, serve
from dhaa_jax.cli.process import tune


def prepare() -> Work:
    """Each round runs `tiny` up to its first step, and then stops."""
    tune()
    from dhaa_jax.config.loading import load_config
    from dhaa_jax.training.callbacks import Callbacks
    from dhaa_jax.training.run import train

    class Ready(BaseException):
        pass

    class StopAtStart(Callbacks):
        def started(self, *_: Any) -> None:
            raise Ready

    def run(data: str, out: str) -> dict[str, Any]:
        with suppress(Ready):
            train(load_config("tiny", {"data.source": data}), Path(out), StopAtStart())
        return {}

    return run


if __name__ == "__main__":
    serve(prepare, "sentencepiece")
