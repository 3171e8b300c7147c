"""What a study consists of: its config, its arms, and the runs that they imply."""

from collections.abc import Iterator, Mapping
from itertools import groupby, product
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

from msgspec import Meta, convert, field, structs

from dhaa_jax.config.loading import load_config, presets_used, read_settings
from dhaa_jax.config.migration import Presets, migrate_presets
from dhaa_jax.config.schema import Config, Section, changed, override, validate
from dhaa_jax.errors import DhaaError
from dhaa_jax.model.model import Seed

BASELINE = "static"
_EncoderArm = Literal["dhaa-encoder", "narrow-encoder", "length-encoder", "shuffled-encoder"]
_AllArm = Literal["dhaa-all", "narrow-all", "length-all", "shuffled-all"]
Arm = Literal["static", _EncoderArm, _AllArm, "elastic-blocks", "narrow-blocks", "elastic-all"]
# Names become file names, table cells and figure labels.
Name = Annotated[str, Meta(pattern=r"^[^\W_][\w-]{0,59}\Z")]
_TOKENS_PER_PAIR = 12


class Experiment(Section, frozen=True):
    """A grid that trains every arm on every corpus, once for each seed and fold."""

    config: str
    arms: Annotated[tuple[Arm, ...], Meta(min_length=1)]
    corpora: tuple[Name, ...] | None = None
    seeds: Annotated[tuple[Seed, ...], Meta(min_length=1)] = (0,)
    folds: Annotated[int, Meta(ge=2)] | None = None
    set: dict[str, Any] = field(default_factory=dict)

    parsers: ClassVar = {"folds": lambda value: convert(value, int, strict=False)}


class Study(Section, frozen=True):
    """A study's config: named corpora, named experiments on them, and its pinned presets."""

    corpora: Annotated[dict[Name, str], Meta(min_length=1)]
    experiments: Annotated[dict[Name, Experiment], Meta(min_length=1)]
    presets: Presets = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, experiment in self.experiments.items():
            if unknown := set(experiment.corpora or ()) - set(self.corpora):
                raise ValueError(f"experiments.{name}: {min(unknown)} is not among the corpora")
            for key in ("arms", "seeds", "corpora"):
                values = getattr(experiment, key) or ()
                if len(set(values)) < len(values):
                    raise ValueError(f"experiments.{name}.{key} names something twice")


class Run(NamedTuple):
    """One cell of the grid. Runs of different arms with the same `unit` are a pair."""

    experiment: str
    corpus: str
    arm: str
    seed: int
    fold: int | None
    config: Config

    @property
    def unit(self) -> str:
        """The seed and the fold, as a name such as `seed0-fold1`."""
        return f"seed{self.seed}" + ("" if self.fold is None else f"-fold{self.fold}")

    @property
    def name(self) -> str:
        """The run's path within the study's `runs` and `results` folders."""
        return f"{self.experiment}/{self.corpus}/{self.arm}-{self.unit}"


class Job(NamedTuple):
    """The work of one process: to train its one run, or to time its runs side by side."""

    name: str
    runs: list[Run]
    is_timing: bool = False


def _arm_settings(arm: str, base: Config) -> dict[str, Any]:
    policy, _, scope = arm.partition("-")
    if policy == "elastic":
        return {"allocation.policy": "dhaa", "allocation.scope": scope, "train.elastic": True}
    if policy != "narrow":
        return {"allocation.policy": policy, "allocation.scope": scope or "encoder"}
    # A narrow arm gives every sentence the same head count, by making that the lowest tier.
    heads = base.model.heads
    narrow = base.allocation.budget * heads
    if abs(narrow - round(narrow)) > 1e-9:
        raise DhaaError(f"{arm} needs an allocation.budget that is a whole number of {heads} heads")
    return {
        "allocation.policy": "length",
        "allocation.scope": scope,
        "allocation.tiers": sorted({round(narrow), heads}),
        "allocation.budget": round(narrow) / heads,
    }


def runs_of(study: Study) -> Iterator[Run]:
    """Yield all runs, ordered so that the arms of one seed and fold finish together."""
    for name, experiment in study.experiments.items():
        base = load_config(experiment.config, experiment.set, study.presets)
        if base.train.patience:
            raise DhaaError(f"experiments.{name}: train.patience would give the arms unequal steps")
        pairs = base.train.batch_pairs or max(1, base.train.batch_tokens // _TOKENS_PER_PAIR)
        folds: list[int | None] = [*range(experiment.folds)] if experiment.folds else [None]
        corpora = experiment.corpora or study.corpora
        for corpus, seed, fold, arm in product(corpora, experiment.seeds, folds, experiment.arms):
            settings = {
                "seed": seed,
                "data.source": study.corpora[corpus],
                "data.folds": experiment.folds,
                "data.fold": fold or 0,
                "train.batch_pairs": pairs,
                "train.elastic": False,
                **_arm_settings(arm, base),
            }
            config = changed(base, settings, f"experiments.{name}")
            yield Run(name, corpus, arm, seed, fold, config)


def jobs_of(study: Study) -> Iterator[Job]:
    """For each experiment and corpus, yield a job for each run and then one that times the arms."""
    for (experiment, corpus), group in groupby(runs_of(study), lambda r: (r.experiment, r.corpus)):
        runs = list(group)
        yield from (Job(run.name, [run]) for run in runs)
        yield Job(
            f"{experiment}/{corpus}/timing", [r for r in runs if r.unit == runs[0].unit], True
        )


def _pinned_presets(out: Path) -> Presets:
    """The presets that the study in `out` pinned; empty until one of its jobs has begun."""
    begun = (out / "results").is_dir() or (out / "runs").is_dir()
    if not (begun and (out / "study.yaml").is_file()):
        return {}
    settings = read_settings(out / "study.yaml")
    if "presets" not in settings:
        return migrate_presets(None)
    return migrate_presets(validate(Study, settings, f"study {out / 'study.yaml'}").presets)


def load_study(
    name: str | Path, overrides: Mapping[str, Any] | None = None, out: Path | None = None
) -> Study:
    """Read a study's preset or YAML file, and apply dotted overrides.

    A study that has begun in `out` keeps the presets that it began with.
    """
    pinned = _pinned_presets(out) if out else {}
    study = validate(Study, override(read_settings(name, pinned), overrides or {}), f"study {name}")
    pinned = (migrate_presets(study.presets) if study.presets else {}) | pinned
    # The preset that defined the study stays pinned when it is resumed from its study.yaml.
    names = [*(key for key, value in pinned.items() if "experiments" in value), name]
    names += [experiment.config for experiment in study.experiments.values()]
    return structs.replace(study, presets=presets_used(names, pinned))
