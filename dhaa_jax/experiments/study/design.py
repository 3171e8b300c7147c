"""What a study consists of: its config, its arms, and the runs that they imply."""

from collections.abc import Iterator, Mapping
from itertools import combinations, groupby, product
from pathlib import Path
from statistics import mean
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

from msgspec import Meta, convert, field, structs

from dhaa_jax.errors import DhaaError
from dhaa_jax.model.model import ROUTED_POLICIES, Seed
from dhaa_jax.model.settings.loading import make_config, read_settings, shipped_presets
from dhaa_jax.model.settings.migration import FORMER_DEFAULTS, migrate_study
from dhaa_jax.model.settings.schema import (
    Config,
    Section,
    changed,
    dotted,
    flatten,
    override,
    validate,
    with_defaults,
)

BASELINE = "static"
_CONTROLS = "narrow", "length", "shuffled", "random_router"
# The built-in arms. Figures give them their colours in this order.
ARMS = (
    BASELINE,
    *(f"{kind}-{scope}" for scope in ("encoder", "all") for kind in ("dhaa", *_CONTROLS[:3])),
    *("elastic-blocks", "narrow-blocks", "elastic-all"),
    *(f"{kind}-{scope}" for scope in ("all", "encoder") for kind in ROUTED_POLICIES),
    *(f"{kind}-blocks" for kind in ("dhaa", "length", "shuffled")),
)
# An arm may change how text is cut into tokens, but not which pairs are trained on and scored.
_TOKENISING = "data.vocab_size", "data.vocabulary", "data.max_length"
# Names become file names, table cells and figure labels.
Name = Annotated[str, Meta(pattern=r"^[^\W_][\w-]{0,59}\Z")]
_TOKENS_PER_PAIR = 12
_AUTOMATIC_BATCH = 40_960  # A study's results must not depend on its devices.


class Experiment(Section, frozen=True):
    """A grid that trains every arm on every corpus, once for each seed and fold.

    Runs are scored on `split`; choose between designs on `valid`. `compare` lists the pairs of arms
    to test, if those of `default_comparisons` are not the question.
    """

    config: str
    arms: Annotated[tuple[Name, ...], Meta(min_length=1)]
    corpora: tuple[Name, ...] | None = None
    seeds: Annotated[tuple[Seed, ...], Meta(min_length=1)] = (0,)
    folds: Annotated[int, Meta(ge=2)] | None = None
    set: dict[str, Any] = field(default_factory=dict)
    split: Literal["test", "valid"] = "test"
    compare: tuple[tuple[Name, Name], ...] | None = None

    parsers: ClassVar = {"folds": lambda value: convert(value, int, strict=False)}


class Study(Section, frozen=True):
    """A study's config: named corpora, and named experiments on them.

    `arms` defines arms beyond the built-in ones, each as the settings that it changes. A study
    stores the `presets` that it uses, and the `defaults` that differ between releases, so that
    runs which it starts after an upgrade have the same settings as its earlier runs.
    """

    corpora: Annotated[dict[Name, str], Meta(min_length=1)]
    experiments: Annotated[dict[Name, Experiment], Meta(min_length=1)]
    arms: dict[Name, dict[str, Any]] = field(default_factory=dict)
    presets: dict[str, dict[str, Any]] = field(default_factory=dict)
    defaults: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if taken := set(self.arms) & set(ARMS):
            raise ValueError(f"arms.{min(taken)}: that is a built-in arm; give yours another name")
        if len({arm.lower() for arm in (*self.arms, *ARMS)}) < len(self.arms) + len(ARMS):
            raise ValueError("arms: two names differ only in case, and could share their files")
        for name, experiment in self.experiments.items():
            for i, arm in enumerate(experiment.arms):
                if arm not in self.arms and arm not in ARMS:
                    raise ValueError(
                        f"experiments.{name}.arms.{i}: {arm} is not defined under `arms`, nor "
                        f"one of {', '.join(ARMS)}"
                    )
            for pair in experiment.compare or ():
                if len(set(pair) & set(experiment.arms)) < 2:
                    raise ValueError(f"experiments.{name}.compare: {pair} is not two of its arms")
            if unknown := set(experiment.corpora or ()) - set(self.corpora):
                raise ValueError(f"experiments.{name}: {min(unknown)} is not among the corpora")
            for key in ("arms", "seeds", "corpora", "compare"):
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
    split: str = "test"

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
    narrow = mean(base.allocation.layer_budgets or [base.allocation.budget]) * heads
    if abs(narrow - round(narrow)) > 1e-9:
        raise DhaaError(f"{arm} needs an allocation.budget that is a whole number of {heads} heads")
    return {
        "allocation.policy": "length",
        "allocation.scope": scope,
        "allocation.tiers": sorted({round(narrow), heads}),
        "allocation.budget": round(narrow) / heads,
    }


def default_comparisons(runs: list[Run], arms: list[str]) -> list[tuple[str, str]]:
    """Pair each arm with the baseline, and each that is not a control with the rest of its scope.

    The arms come in the order of `arms`, and their settings from `runs`.
    """
    scopes = {run.arm: run.config.allocation.scope for run in runs}
    pairs = []
    for pair in combinations(arms, 2):
        tested = [a for a in pair if a not in ARMS or a.partition("-")[0] not in _CONTROLS]
        if BASELINE in pair:
            pairs.append(pair[::-1] if pair[0] == BASELINE else pair)
        elif tested and scopes[pair[0]] == scopes[pair[1]]:
            pairs.append(pair if pair[0] in tested else pair[::-1])
    return sorted(pairs, key=lambda pair: tuple(map(arms.index, pair)))


def _require_comparable(config: Config, shared: Config, place: str) -> None:
    """Refuse an arm's config if it has other pairs or another seed than the arms share."""
    if config.train.patience:
        raise DhaaError(f"{place}: train.patience would give the arms unequal steps")
    settings = flatten(config)
    for key, value in flatten(shared).items():
        is_shared = key == "seed" or (key.startswith("data.") and key not in _TOKENISING)
        if is_shared and settings[key] != value:
            raise DhaaError(f"{place}: arms share their pairs and seeds, so none may set {key}")


def base_config(study: Study, name: str, overrides: Mapping[str, Any]) -> Config:
    """The config that the preset or file `name` stands for in a study, with dotted overrides."""
    settings = study.presets[name] if name in study.presets else read_settings(name)
    return make_config(with_defaults(override(settings, overrides), study.defaults), name)


def runs_of(study: Study) -> Iterator[Run]:
    """Yield all runs, ordered so that the arms of one seed and fold finish together."""
    for name, experiment in study.experiments.items():
        base = base_config(study, experiment.config, experiment.set)
        folds: list[int | None] = [*range(experiment.folds)] if experiment.folds else [None]
        corpora = experiment.corpora or study.corpora
        for corpus, seed, fold, arm in product(corpora, experiment.seeds, folds, experiment.arms):
            settings = {
                "seed": seed,
                "data.source": study.corpora[corpus],
                "data.folds": experiment.folds,
                "data.fold": fold or 0,
                "train.elastic": False,
            }
            place = f"experiments.{name}, arm {arm}"
            shared = changed(base, settings, place)
            of_arm = dotted(study.arms[arm]) if arm in study.arms else _arm_settings(arm, base)
            config = changed(shared, of_arm, place)
            _require_comparable(config, shared, place)
            if config.train.batch_tokens == "auto":
                config = changed(config, {"train.batch_tokens": _AUTOMATIC_BATCH})
            # A fixed number of pairs gives all arms the same steps, however their rows are packed.
            pairs = config.train.batch_pairs or int(config.train.batch_tokens) // _TOKENS_PER_PAIR
            config = changed(config, {"train.batch_pairs": max(1, pairs)}, place)
            yield Run(name, corpus, arm, seed, fold, config, experiment.split)


def jobs_of(study: Study) -> Iterator[Job]:
    """For each experiment and corpus, yield a job for each run and then one that times the arms."""
    for (experiment, corpus), group in groupby(runs_of(study), lambda r: (r.experiment, r.corpus)):
        runs = list(group)
        yield from (Job(run.name, [run]) for run in runs)
        one_of_each_arm = [run for run in runs if run.unit == runs[0].unit]
        yield Job(f"{experiment}/{corpus}/timing", one_of_each_arm, is_timing=True)


def has_begun(out: Path) -> bool:
    """Whether `out` holds a study of which a job has begun."""
    has_jobs = (out / "results").is_dir() or (out / "runs").is_dir()
    return has_jobs and (out / "study.yaml").is_file()


def _read_study(name: str | Path, overrides: Mapping[str, Any], begun: bool) -> Study:
    settings = migrate_study(override(read_settings(name), overrides), begun)
    return validate(Study, settings, f"study {name}")


def load_study(
    name: str | Path, overrides: Mapping[str, Any] | None = None, out: Path | None = None
) -> Study:
    """Read a study's preset or YAML file, and apply dotted overrides.

    A study that has begun in `out` keeps the presets and the defaults that it began with.
    """
    study = _read_study(name, overrides or {}, begun=False)
    current = {key: flatten(Config())[key] for key in FORMER_DEFAULTS}
    presets, defaults = study.presets, study.defaults or current
    if out and has_begun(out):
        stored = _read_study(out / "study.yaml", {}, begun=True)
        presets, defaults = presets | stored.presets, stored.defaults
    shipped = shipped_presets()
    if defaults != current:  # A shipped preset is written against this release's defaults.
        shipped = {key: with_defaults(preset, current) for key, preset in shipped.items()}
    names = {experiment.config for experiment in study.experiments.values()}
    used = {key: preset for key, preset in (shipped | presets).items() if key in names}
    return structs.replace(study, presets=used, defaults=defaults)
