"""Working through a study's jobs, each in a new process so that its memory is its own."""

import multiprocessing
import os
import signal
import threading
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

from dhaa_jax.config.loading import dump_config
from dhaa_jax.config.schema import Config
from dhaa_jax.errors import DhaaError, DhaaWarning
from dhaa_jax.formats.writing import atomic_write, locked, require_unused
from dhaa_jax.runtime import cores
from dhaa_jax.study.design import Study
from dhaa_jax.study.progress import Show, StudyProgress
from dhaa_jax.study.results import blocks_of, store, stored, timing_job

# About how much of a run is its steps; scoring follows them.
_TRAINING_SHARE = 0.95


class Job(NamedTuple):
    """A run, whose one config has no arm's name, or the timing of the runs named in `timed`."""

    name: str
    experiment: str | None
    configs: dict[str, Config]
    timed: dict[str, str]


def jobs_of(study: Study) -> list[Job]:
    """The runs, and then each block's timing."""
    runs, timings = [], []
    for block in blocks_of(study):
        runs += [Job(run.name, run.experiment, {"": run.config}, {}) for run in block]
        name, first = timing_job(block)
        configs = {run.arm: run.config for run in first}
        timings.append(Job(name, None, configs, {run.arm: run.name for run in first}))
    return runs + timings


def _share_machine(sharing: int) -> None:
    """JAX would otherwise take a thread for every core, and most of a GPU's memory."""
    if sharing > 1:
        os.environ.setdefault("PJRT_NPROC", str(max(1, cores() // sharing)))
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def _work(
    job: Job, out: Path, sharing: int, parent: Connection, set_up: Callable[[], None]
) -> None:
    """In the child: send its progress, and then a result or an error.

    It stops when the parent writes to the pipe or closes it.
    """
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    _share_machine(sharing)
    set_up()
    from dhaa_jax.study.measure import measure_run
    from dhaa_jax.study.timing import time_arms
    from dhaa_jax.training.callbacks import Callbacks
    from dhaa_jax.training.trainer import Trainer

    def send(message: Any) -> None:
        with suppress(OSError):  # the parent was killed
            parent.send(message)

    class Reporter(Callbacks):
        def stepped(self, trainer: Trainer) -> None:
            send(_TRAINING_SHARE * trainer.done)

    def listen() -> None:
        parent.poll(None)
        reporter.stop.set()

    reporter = Reporter()
    threading.Thread(target=listen, daemon=True).start()
    warnings.showwarning = lambda message, *_, **__: send(DhaaWarning(str(message)))
    try:
        if job.timed:
            folders = {arm: out / "runs" / name for arm, name in job.timed.items()}
            send(time_arms(job.configs, folders, reporter))
        else:
            send(measure_run(job.configs[""], out / "runs" / job.name, reporter))
    except (DhaaError, OSError) as error:
        send(DhaaError(f"{job.name}: {error}"))


def _run_job(
    job: Job,
    out: Path,
    sharing: int,
    set_up: Callable[[], None],
    stop: threading.Event,
    tell: Callable[[float], None],
) -> dict[str, Any] | None:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    child = context.Process(target=_work, args=(job, out, sharing, theirs, set_up))
    child.start()
    theirs.close()
    asked = False
    try:
        tell(0.0)
        while True:
            if stop.is_set() and not asked:
                asked = True
                with suppress(OSError):
                    ours.send(None)
            message = ours.recv() if ours.poll(0.2) else ...
            if isinstance(message, DhaaError):
                raise message
            if isinstance(message, DhaaWarning):
                warnings.warn(message, stacklevel=1)
            elif isinstance(message, float):
                tell(message)
            elif message is not ...:
                return message
    except (EOFError, ConnectionError):
        raise DhaaError(f"{job.name}: its process died; run the same command to resume") from None
    finally:
        ours.close()
        child.join()


def run_study(
    study: Study,
    out: Path,
    stop: threading.Event,
    show: Show,
    set_up: Callable[[], None],
    at_once: int = 1,
) -> bool:
    """Run what has no result yet, `at_once` runs at a time; false if stopped first.

    `show` gets a job's name, how many jobs are done of how many, and the seconds left.
    `set_up` is called first in each new process. A job that fails stops the others.
    """
    jobs = jobs_of(study)
    if not (out / "study.yaml").exists():
        require_unused(out)
    with locked(out):
        waiting = [job for job in jobs if not stored(out, job.name, list(job.configs.values()))]
        atomic_write(out / "study.yaml", dump_config(study))
        atomic_write(out / ".gitignore", "runs/\n.lock\n")
        progress = StudyProgress(
            {job.name: job.experiment for job in waiting}, len(jobs), at_once, show
        )

        def attempt(sharing: int, job: Job) -> bool:
            if stop.is_set():
                return False
            started = time.monotonic()

            def tell(share: float) -> None:
                progress.tell(job.name, share, time.monotonic() - started)

            try:
                result = _run_job(job, out, sharing, set_up, stop, tell)
                if result is not None:
                    store(out, job.name, list(job.configs.values()), result)
                    tell(1.0)
            except BaseException:
                stop.set()
                raise
            return result is not None

        finished: list[bool] = []
        for timed, sharing in ((False, at_once), (True, 1)):
            part = [job for job in waiting if bool(job.timed) == timed]
            sharing = max(1, min(sharing, len(part)))
            with ThreadPoolExecutor(sharing) as pool:
                finished += pool.map(partial(attempt, sharing), part)
    return all(finished)
