"""A run's settings: frozen, validated, and addressed by dotted keys."""

from collections.abc import Mapping
from statistics import mean
from typing import Annotated, Any, ClassVar, Literal

import msgspec
from msgspec import Meta

from dhaa_jax.algorithm.budget import default_tiers, layer_widths, shared_head_count
from dhaa_jax.model.model import (
    ROUTED_POLICIES,
    Budget,
    Length,
    SearchDefaults,
    Seed,
    checked_policy,
)
from dhaa_jax.model.settings.validation import S, validate
from dhaa_jax.model.spec import Decoder, Dtype, Record, Scope, Width

Count = Annotated[int, Meta(ge=1)]
Whole = Annotated[int, Meta(ge=0, lt=2**32)]
Positive = Annotated[float, Meta(gt=0)]
Rate = Annotated[float, Meta(ge=0, lt=1)]
Share = Annotated[float, Meta(ge=0, le=1)]


class Section(Record, frozen=True):
    """A group of immutable settings. `validate` builds one from what a user wrote."""


def _language_pair(value: Any) -> tuple[str, ...]:
    names = value.split(",") if isinstance(value, str) else value
    if not isinstance(names, list | tuple) or len(names) != 2 or names[0] == names[1]:
        raise ValueError("expected two different languages or columns, as in en,es")
    # YAML reads a bare `no`, the code of Norwegian, as false.
    return tuple("no" if name is False else str(name).strip() for name in names)


class DataConfig(Section, frozen=True):
    """Where the sentence pairs come from, and how they are split and tokenised."""

    source: str | Annotated[tuple[str, ...], Meta(min_length=1)] | None = None
    valid: str | None = None
    test: str | None = None
    langs: tuple[str, str] | None = None
    encoding: str = "utf-8"
    clean: bool = False
    sample: Count | None = None
    held_out: Count = 2000
    held_out_share: Annotated[float, Meta(gt=0, lt=0.5)] = 0.1
    split_seed: Seed = 0
    folds: Annotated[int, Meta(ge=2)] | None = None
    fold: Whole = 0
    vocab_size: Annotated[int, Meta(ge=270)] = 4000
    vocabulary: str | None = None
    max_length: Length = 128
    rules_version: Literal[1, 2] = 2  # of splitting and cleaning; a stored run keeps its own

    parsers: ClassVar = {"langs": _language_pair}

    def __post_init__(self) -> None:
        if self.fold >= (self.folds or 1):
            raise ValueError("fold counts from 0, and must be below folds")
        if self.folds and self.test:
            raise ValueError("with folds, the fold is the test set; leave out data.test")


class AugmentConfig(Section, frozen=True):
    """For each kind of augmentation, the share of eligible training pairs that it alters."""

    protected: Share = 0.0
    names: Share = 0.0
    terms: Share = 0.0
    phrases: Share = 0.0
    first_words: Share = 0.0
    words: Share = 0.0
    stops: Share = 0.0
    case: Share = 0.0
    subwords: Share = 0.0

    @property
    def needs_slots(self) -> bool:
        """Whether a new vocabulary needs placeholder tokens for protected spans."""
        return bool(self.protected or self.terms)


class ModelConfig(Section, frozen=True):
    """The shape of the Transformer."""

    width: Width = 128
    ff_width: Count = 512
    heads: Count = 8
    head_width: Count = 16
    encoder_layers: Count = 1
    decoder_layers: Count = 1
    decoder: Decoder = "attention"
    dropout: Rate = 0.1
    dtype: Dtype = "float32"
    # What else describes an imported or pruned model that this run starts from.
    inherited: dict[str, Any] | None = None


class AllocationConfig(Section, frozen=True):
    """How attention heads are allocated to sentences."""

    policy: str = "dhaa"
    scope: Scope = "encoder"
    tiers: tuple[Count, ...] | None = None
    budget: Budget = 0.6
    layer_budgets: tuple[Budget, ...] | None = None
    shared_heads: Count | None = None
    normalise: bool = True
    fast_path: bool = True

    parsers: ClassVar = {"policy": checked_policy}

    @property
    def is_routed(self) -> bool:
        """Whether each token chooses its heads, rather than each sentence being given a count."""
        return self.policy in ROUTED_POLICIES


class StepSettings(Section, frozen=True):
    """The settings under `train` that the compiled step reads. Equal ones share their programs."""

    accumulate: Count = 1
    products: Dtype = "float32"  # the precision of matrix multiplications
    optimiser: Literal["rmsprop", "adamw"] = "rmsprop"
    embedding_rate: Share = 1.0  # the embedding table's share of the learning rate
    rms_decay: Rate = 0.98
    epsilon: Positive = 1e-8
    momentum: Rate = 0.9
    orthogonal: bool = True
    weight_decay: Annotated[float, Meta(ge=0)] = 0.05
    clip_norm: Positive | None = 1.0
    label_smoothing: Rate = 0.1
    balance_loss: Annotated[float, Meta(ge=0)] = 0.01  # its weight, for a routed model
    sampled_softmax: Count | None = None
    elastic: bool = False
    distillation: Share = 0.5


class TrainConfig(StepSettings, frozen=True):
    """The step's settings, the batches, the schedule, and when to validate and save."""

    epochs: Count = 6
    max_steps: Count | None = None
    minutes: Annotated[float, Meta(ge=0.5, le=100_000)] | None = None
    # A run replaces "auto" with numbers that suit its devices, before anything reads them.
    batch_tokens: Count | Literal["auto"] = 1280
    accumulate: Count | Literal["auto"] = 1  # type: ignore[assignment]
    batch_pairs: Count | None = None
    row_length: Length = 40
    pool_size: Count = 200_000
    learning_rate: Positive = 3e-3
    warmup_steps: Whole = 200
    schedule: Literal["linear", "constant"] = "linear"
    keep_optimiser: bool = False
    elastic_from: Rate = 0.0
    # If this is set, an elastic step makes one pass, which has all heads in this share of steps.
    full_share: Rate | None = None
    average: Share = 0.0
    validate_every: Count | None = None
    metric: Literal["bleu", "chrf", "loss", "accuracy"] = "bleu"
    patience: Count | None = None
    save_seconds: Positive = 300.0

    def for_step(self, two_passes: bool) -> StepSettings:
        """The settings of one step, which is `elastic` only if it makes two passes."""
        fields = {name: getattr(self, name) for name in StepSettings.__struct_fields__}
        return msgspec.structs.replace(StepSettings(**fields), elastic=two_passes)


class Config(Section, frozen=True):
    """Everything that decides a run's result."""

    seed: Seed = 0
    init: str | None = None
    warm_start: str | None = None
    data: DataConfig = DataConfig()
    augment: AugmentConfig = AugmentConfig()
    model: ModelConfig = ModelConfig()
    allocation: AllocationConfig = AllocationConfig()
    train: TrainConfig = TrainConfig()
    search: SearchDefaults = SearchDefaults()

    @property
    def tiers(self) -> tuple[int, ...]:
        """The head counts that a sentence can be given."""
        if self.allocation.is_routed:
            return (self.model.heads,)
        return self.allocation.tiers or default_tiers(self.model.heads)

    @property
    def budget(self) -> float:
        """The share of heads that sentences get by default, and in non-elastic training."""
        allocation = self.allocation
        if allocation.policy == "static" or allocation.is_routed:
            return 1.0
        return mean(allocation.layer_budgets or [allocation.budget])

    @property
    def layer_budgets(self) -> tuple[float, ...]:
        """The budget of each layer within the scope, the encoder's first."""
        model, allocation = self.model, self.allocation
        layers = model.encoder_layers
        if allocation.scope != "encoder":
            layers += model.decoder_layers
        if allocation.policy == "static":
            return (1.0,) * layers
        budgets = allocation.layer_budgets or (allocation.budget,) * layers
        if len(budgets) != layers:
            raise ValueError(
                f"allocation.layer_budgets needs one for each of the {layers} layers in the scope "
                f"{allocation.scope}"
            )
        return budgets

    def _check_layer_budgets(self) -> None:
        allocation, budgets = self.allocation, self.layer_budgets
        if allocation.is_routed and allocation.scope == "blocks":
            raise ValueError("a router chooses only heads; set allocation.scope to encoder or all")
        if self.train.elastic and (allocation.is_routed or allocation.layer_budgets):
            raise ValueError("train.elastic goes with neither a router nor layer_budgets")
        for budget in set(budgets):
            if allocation.is_routed:
                shared_head_count(self.model.heads, allocation.shared_heads, budget)
            elif budget != self.budget:
                layer_widths(budget, self.budget, self.tiers)

    def __post_init__(self) -> None:
        tiers, heads = list(self.tiers), self.model.heads
        if tiers != sorted(set(tiers)) or tiers[-1] != heads:
            raise ValueError(f"allocation.tiers must rise and end at model.heads ({heads})")
        if self.budget < (lowest := tiers[0] / heads):
            raise ValueError(f"allocation.budget must be from {lowest:g} to 1 with tiers {tiers}")
        self._check_layer_budgets()
        if self.train.keep_optimiser and not self.init:
            raise ValueError("train.keep_optimiser needs a run to start from; use --continue-from")
        if self.init and (self.data.vocabulary or self.warm_start):
            raise ValueError("a run keeps the vocabulary of the model that it starts from")
        if self.train.elastic and (len(tiers) == 1 or self.allocation.policy == "static"):
            raise ValueError(
                "train.elastic needs two or more tiers, and a policy that is not static"
            )


def override(settings: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of nested `settings` with each dotted key replaced."""
    result = dict(settings)
    for key, value in overrides.items():
        head, dot, rest = key.partition(".")
        inner = result.get(head)
        if dot:
            value = override(inner if isinstance(inner, dict) else {}, {rest: value})
        result[head] = value
    return result


def with_defaults(settings: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of nested `settings` in which each dotted key that is left out has its default."""
    missing = {}
    for key, value in defaults.items():
        name, _, field = key.partition(".")
        section = settings.get(name, {})
        if isinstance(section, dict) and field not in section:
            missing[key] = value
    return override(settings, missing)


def dotted(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Turn nested settings into a flat mapping with keys such as `train.epochs`."""
    flat = {}
    for name, value in settings.items():
        if isinstance(value, dict):
            flat.update({f"{name}.{key}": inner for key, inner in value.items()})
        else:
            flat[str(name)] = value
    return flat


def flatten(config: Config) -> dict[str, Any]:
    """Every setting under its dotted key."""
    return dotted(as_dict(config))


def differences(stored: Config, given: Config) -> str:
    """Describe the first few differing settings that affect a run's result; empty if none do.

    The data's location and encoding are ignored, since the data's fingerprint is checked instead.
    """
    location = "source", "valid", "test", "langs", "encoding", "vocabulary"
    ignored = {*(f"data.{key}" for key in location), "train.accumulate", "train.save_seconds"}
    old, new = flatten(stored), flatten(given)
    different = [key for key in new if key not in ignored and old[key] != new[key]]
    return "; ".join(f"{key} was {old[key]}, is now {new[key]}" for key in different[:5])


def as_dict(section: msgspec.Struct) -> dict[str, Any]:
    """The settings as nested dictionaries of JSON's types."""
    return dict(msgspec.json.decode(msgspec.json.encode(section)))


def changed(section: S, overrides: Mapping[str, Any], place: str = "config") -> S:
    """A validated copy of `section` with each dotted key replaced. `place` begins an error."""
    return validate(type(section), override(as_dict(section), overrides), place)
