"""The `dhaa` command, with `--minutes` counted in CPU time, which other processes cannot use up."""

import time
from types import SimpleNamespace

from dhaa_jax.cli import process
from dhaa_jax.cli.main import main

if __name__ == "__main__":
    process.tune()  # before JAX loads, as the command does
    from dhaa_jax.training import deadline, hardware, run, trainer

    clock = SimpleNamespace(
        **dict.fromkeys(("monotonic", "perf_counter", "process_time"), time.process_time)
    )
    for module in deadline, hardware, run, trainer:
        vars(module)["time"] = clock
    main()
