"""Working through a study's jobs, each in a new process so that its memory is its own."""

import multiprocessing
import signal
import threading
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

from dhaa_jax.config import Config, dump_config
from dhaa_jax.errors import DhaaError, DhaaWarning
from dhaa_jax.runtime.disk import locked, require_unused, write_whole
from dhaa_jax.study.design import Study
from dhaa_jax.study.results import blocks_of, store, stored, timing_job


class Job(NamedTuple):
    """A run, whose one config has no arm's name, or the timing of several arms."""

    name: str
    experiment: str
    configs: dict[str, Config]


def jobs_of(study: Study) -> list[Job]:
    """Each block's runs, and then its timing."""
    jobs = []
    for runs in blocks_of(study):
        jobs += [Job(run.name, run.experiment, {"": run.config}) for run in runs]
        name, configs = timing_job(runs)
        jobs.append(Job(name, "", configs))
    return jobs


def _work(job: Job, out: Path, parent: Connection, set_up: Callable[[], None]) -> None:
    """In the child: send shares done and then a result or an error. Stop once the pipe stirs."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    set_up()
    from dhaa_jax.runtime.trainer import Trainer
    from dhaa_jax.runtime.training import Observer
    from dhaa_jax.study.measure import measure_run, time_arms

    def send(message: Any) -> None:
        with suppress(OSError):  # the parent was killed
            parent.send(message)

    class Reporter(Observer):
        def stepped(self, trainer: Trainer) -> None:
            send(trainer.done)

    def listen() -> None:
        parent.poll(None)
        reporter.stop.set()

    reporter = Reporter()
    threading.Thread(target=listen, daemon=True).start()
    warnings.showwarning = lambda message, *_, **__: send(DhaaWarning(str(message)))
    try:
        if "" in job.configs:
            send(measure_run(job.configs[""], out / "runs" / job.name, reporter))
        else:
            send(time_arms(job.configs, reporter))
    except (DhaaError, OSError) as error:
        send(DhaaError(f"{job.name}: {error}"))


def _run_job(
    job: Job,
    out: Path,
    set_up: Callable[[], None],
    stop: threading.Event,
    tell: Callable[[float], None],
) -> dict[str, Any] | None:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    child = context.Process(target=_work, args=(job, out, theirs, set_up))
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
    show: Callable[[str, float, int, float | None], None],
    set_up: Callable[[], None],
) -> bool:
    """Run what has no result yet; false if stopped first.

    `show` gets the job's name, how many jobs are done of how many, and the seconds left.
    `set_up` is called first in each new process.
    """
    jobs = jobs_of(study)
    if not (out / "study.yaml").exists():
        require_unused(out)
    with locked(out):
        waiting = [job for job in jobs if not stored(out, job.name, list(job.configs.values()))]
        write_whole(out / "study.yaml", dump_config(study))
        write_whole(out / ".gitignore", "runs/\n.lock\n")
        took: dict[str, float] = {}

        def tell(index: int, started: float, share: float) -> None:
            """Jobs of a kind not yet seen are guessed to take as long as this one."""
            job, elapsed = waiting[index], time.monotonic() - started
            pace = took.get(job.experiment) or (elapsed / share if share > 0.02 else None)
            left = None
            if pace:
                later = sum(took.get(other.experiment, pace) for other in waiting[index + 1 :])
                left = pace * (1 - share) + later
            show(job.name, len(jobs) - len(waiting) + index + share, len(jobs), left)

        for index, job in enumerate(waiting):
            started = time.monotonic()
            result = (
                None
                if stop.is_set()
                else _run_job(job, out, set_up, stop, partial(tell, index, started))
            )
            if result is None:
                return False
            store(out, job.name, list(job.configs.values()), result)
            took[job.experiment] = time.monotonic() - started
    return True
