"""Running a study's jobs, each in a new process to isolate its memory, and tracking progress."""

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
from typing import Any, TypeAlias

from dhaa_jax.algorithm.policies import allow_policy, is_user_policy, require_policy
from dhaa_jax.errors import DhaaError, DhaaWarning
from dhaa_jax.experiments.study.design import Job, Study, jobs_of
from dhaa_jax.experiments.study.results import store, stored
from dhaa_jax.model.settings.loading import dump_config
from dhaa_jax.runtime import cores
from dhaa_jax.text.files.writing import atomic_write, locked, require_unused

# The approximate share of a run's time that training takes; scoring takes the rest.
_TRAINING_SHARE = 0.95
Show: TypeAlias = Callable[[str, float, int, float | None], None]
# A timing job takes a few hundred steps, however long the runs are.
_TIMING_SECONDS = 180.0


class StudyProgress:
    """Sums the jobs' progress, and estimates the time left from each experiment's pace.

    `waiting` gives each unfinished job's experiment, or None for a timing job.
    """

    def __init__(
        self, waiting: dict[str, str | None], total: int, at_once: int, show: Show
    ) -> None:
        self._waiting, self._total, self._at_once, self._show = waiting, total, at_once, show
        self._shares = dict.fromkeys(waiting, 0.0)
        self._paces: dict[str | None, float] = {}
        self._lock = threading.Lock()

    def update(self, name: str, share: float, seconds: float) -> None:
        """Record that a fraction `share` of a job took `seconds`, and show the study's progress."""
        with self._lock:
            self._shares[name] = share
            if share > 0.02:
                self._paces[self._waiting[name]] = seconds / share
            pace = self._paces.get(self._waiting[name])
            done = self._total - len(self._waiting) + sum(self._shares.values())
            oldest = next((job for job, part in self._shares.items() if part < 1), name)
            self._show(oldest, done, self._total, self._left(pace) if pace else None)

    def _left(self, pace: float) -> float:
        """Estimate the seconds left, taking `pace` for each run of an experiment not yet begun."""
        runs, timings = [0.0], 0.0
        for name, experiment in self._waiting.items():
            rest = 1 - self._shares[name]
            if experiment is None:
                timings += rest * self._paces.get(None, min(pace, _TIMING_SECONDS))
            else:
                runs.append(rest * self._paces.get(experiment, pace))
        return max(sum(runs) / self._at_once, *runs) + timings


def _policies(jobs: list[Job]) -> list[str]:
    return sorted({run.config.allocation.policy for job in jobs for run in job.runs})


def _work(
    job: Job, out: Path, sharing: int, set_up: Callable[[], None], parent: Connection
) -> None:
    """Run a job in a child process, sending its progress and then a result or an error.

    The job stops when the parent writes to the pipe or closes it.
    """
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    if sharing > 1:  # jobs that run at once divide the cores and the GPU's memory between them
        os.environ.setdefault("PJRT_NPROC", str(max(1, cores() // sharing)))
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    set_up()
    from dhaa_jax.experiments.study.measure import measure_run, time_arms
    from dhaa_jax.training.callbacks import InterruptibleCallbacks
    from dhaa_jax.training.trainer import Trainer

    def send(message: Any) -> None:
        with suppress(OSError):  # the parent was killed
            parent.send(message)

    class Reporter(InterruptibleCallbacks):
        def stepped(self, trainer: Trainer) -> None:
            send(_TRAINING_SHARE * trainer.done)

    def listen() -> None:
        parent.poll(None)
        reporter.interrupt()

    reporter = Reporter()
    threading.Thread(target=listen, daemon=True).start()
    warnings.showwarning = lambda message, *_, **__: send(DhaaWarning(str(message)))
    try:
        configs = {run.arm: run.config for run in job.runs}
        folders = {run.arm: out / "runs" / run.name for run in job.runs}
        for name in filter(is_user_policy, _policies([job])):
            allow_policy(name)  # `run_study` has checked that the user named it
        first = job.runs[0]
        if job.is_timing:
            send(time_arms(configs, folders, reporter, first.split))
        else:
            send(measure_run(first.config, out / "runs" / job.name, reporter, first.split))
    except (DhaaError, OSError) as error:
        send(DhaaError(f"{job.name}: {error}"))
    reporter.exit_if_busy(0)


def _run_job(
    name: str, work: Callable[..., None], stop: threading.Event, update: Callable[[float], None]
) -> dict[str, Any] | None:
    """Run a job's `_work` in a new process. Return its result, or None if `stop` was set first."""
    context = multiprocessing.get_context("spawn")
    parent_end, child_end = context.Pipe()
    child = context.Process(target=work, args=[child_end])
    child.start()
    child_end.close()
    asked = False
    try:
        update(0.0)
        while True:
            if stop.is_set() and not asked:
                asked = True
                with suppress(OSError):
                    parent_end.send(None)
            if not parent_end.poll(0.2):
                continue
            match message := parent_end.recv():
                case DhaaError():
                    raise message
                case DhaaWarning():
                    warnings.warn(message, stacklevel=1)
                case float():
                    update(message)
                case _:
                    return message
    except (EOFError, ConnectionError):
        raise DhaaError(f"{name}: its process died; run the same command to resume") from None
    finally:
        parent_end.close()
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
    jobs = sorted(jobs_of(study), key=lambda job: job.is_timing)
    if not (out / "study.yaml").exists():
        require_unused(out)
    with locked(out):
        waiting = [job for job in jobs if not stored(out, job)]
        for name in _policies(waiting):
            require_policy(name)
        atomic_write(out / "study.yaml", dump_config(study))
        atomic_write(out / ".gitignore", "runs/\n.lock\n")
        experiments = {j.name: None if j.is_timing else j.runs[0].experiment for j in waiting}
        progress = StudyProgress(experiments, len(jobs), at_once, show)

        def attempt(sharing: int, job: Job) -> bool:
            if stop.is_set():
                return False
            started = time.monotonic()

            def update(share: float) -> None:
                progress.update(job.name, share, time.monotonic() - started)

            try:
                result = _run_job(job.name, partial(_work, job, out, sharing, set_up), stop, update)
                if result is not None:
                    store(out, job, result)
                    update(1.0)
            except BaseException:
                stop.set()
                raise
            return result is not None

        finished: list[bool] = []
        for timed, sharing in ((False, at_once), (True, 1)):
            part = [job for job in waiting if job.is_timing == timed]
            sharing = max(1, min(sharing, len(part)))
            with ThreadPoolExecutor(sharing) as pool:
                finished += pool.map(partial(attempt, sharing), part)
    return all(finished)
