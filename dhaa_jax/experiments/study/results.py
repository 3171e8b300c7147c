"""A study's folder: one small JSON file for each finished job."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from dhaa_jax.errors import DhaaError
from dhaa_jax.experiments.study.design import Job, Run, Study, jobs_of
from dhaa_jax.model.settings.migration import migrate_settings
from dhaa_jax.model.settings.schema import Config, as_dict, differences, validate
from dhaa_jax.text.files.writing import atomic_write

FORMAT_VERSION = 2
Dial: TypeAlias = list[dict[str, Any]]  # an elastic model's scores and times at each budget


def store(out: Path, job: Job, result: dict[str, Any]) -> None:
    """Write a job's result, with the configs that produced it."""
    file = out / "results" / f"{job.name}.json"
    file.parent.mkdir(parents=True, exist_ok=True)
    settings = [as_dict(run.config) for run in job.runs]
    for section in settings:
        del section["data"]["source"]  # results are shared, and a path is private
    record = {"format_version": FORMAT_VERSION, "configs": settings, "split": job.runs[0].split}
    record |= result
    atomic_write(file, json.dumps(record) + "\n")


def stored(out: Path, job: Job) -> dict[str, Any] | None:
    """Read a job's result, or None if it has none. A result from other settings is refused."""
    file = out / "results" / f"{job.name}.json"
    if not file.exists():
        return None
    try:
        result = json.loads(file.read_bytes())
        version, settings = int(result["format_version"]), result["configs"]
        settings = [migrate_settings(dict(section)) for section in settings]
    except (ValueError, KeyError, TypeError):
        raise DhaaError(f"{file} is damaged; remove it to run that job again") from None
    if version > FORMAT_VERSION:
        raise DhaaError(f"{file} has format version {version}; upgrade dhaa-jax")
    if len(settings) != len(job.runs):
        return None  # the timing of an experiment whose arms have changed
    if result.get("split", "test") != job.runs[0].split:
        raise DhaaError(f"{file} was scored on another split; remove it, or give a new folder")
    for recorded, run in zip(settings, job.runs, strict=True):
        if changed := differences(validate(Config, recorded, str(file)), run.config):
            raise DhaaError(
                f"{file} is from other settings ({changed}); remove it, or give a new folder"
            )
    return dict(result)


def with_times(dial: Dial, times: Dial | None) -> Dial:
    """A dial's scores with the times that `time_dial` gave, if it was run."""
    if times is None:
        return dial
    return [
        point | {mode: point[mode] | measured for mode, measured in timed.items()}
        for point, timed in zip(dial, times, strict=True)
    ]


def mean_dial(dials: list[Dial], mode: str, name: str) -> np.ndarray:
    """One score of the `allocated` or `uniform` mode at each budget, averaged over runs."""
    return np.mean([[point[mode][name] for point in dial] for dial in dials], 0)


@dataclass(frozen=True)
class Block:
    """One experiment on one corpus: the runs that are compared with each other."""

    runs: list[Run]
    results: dict[str, dict[str, dict[str, Any]]]
    """The finished runs' results, by arm and then by seed and fold."""
    timing: dict[str, Any] | None
    compare: tuple[tuple[str, str], ...] | None = None
    """The pairs of arms to test, if the experiment lists them."""

    @property
    def title(self) -> str:
        """The experiment and the corpus."""
        return f"{self.runs[0].experiment}, {self.runs[0].corpus}"

    @property
    def dials(self) -> dict[str, list[Dial]]:
        """Each elastic arm's scores by run and budget, with the timing job's times if it ran."""
        timed = (self.timing or {}).get("dials", {})
        return {
            arm: [with_times(result["dial"], timed.get(arm)) for result in units.values()]
            for arm, units in self.results.items()
            if all("dial" in result for result in units.values())
        }

    def times(self, name: str) -> dict[str, list[float]]:
        """One of the timing job's measures, by arm and round; empty if it was not taken."""
        times = self.timing["times"] if self.timing else {}
        return {arm: measured[name] for arm, measured in times.items() if name in measured}

    def mean(self, metric: str, arm: str) -> float:
        """The mean of a metric over an arm's finished runs."""
        return float(np.mean(self.paired(metric, arm)))

    def paired(self, metric: str, *arms: str) -> list[list[float]]:
        """Each arm's values of a metric, over the seeds and folds that all these arms finished."""
        units = [u for u in self.results[arms[0]] if all(u in self.results[arm] for arm in arms)]
        return [[self.results[arm][unit]["scores"][metric] for unit in units] for arm in arms]


def load_blocks(study: Study, out: Path) -> Iterator[Block]:
    """Load the results of all finished jobs, grouped by experiment and corpus."""
    for (experiment, _), group in groupby(jobs_of(study), lambda job: job.runs[0][:2]):
        *jobs, timing_job = group
        results: dict[str, dict[str, Any]] = {}
        data_by_fold: dict[int | None, Any] = {}
        for job in jobs:
            if result := stored(out, job):
                [run] = job.runs
                if data_by_fold.setdefault(run.fold, result["data"]) != result["data"]:
                    raise DhaaError(f"{out}: {run.name} ran on other data than the runs before it")
                results.setdefault(run.arm, {})[run.unit] = result
        runs, pairs = [job.runs[0] for job in jobs], study.experiments[experiment].compare
        yield Block(runs, results, stored(out, timing_job), pairs)
