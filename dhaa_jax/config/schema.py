"""A run's settings: frozen, validated, and addressed by dotted keys."""

import difflib
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from dhaa_jax.algorithm.budget import default_tiers
from dhaa_jax.errors import DhaaError
from dhaa_jax.model.model import MAX_BEAM, MAX_LENGTH

Count = Annotated[int, Field(ge=1, strict=True)]
Whole = Annotated[int, Field(ge=0, lt=2**32, strict=True)]
Positive = Annotated[float, Field(gt=0)]
Rate = Annotated[float, Field(ge=0, lt=1)]
Share = Annotated[float, Field(ge=0, le=1)]


class Section(BaseModel):
    """Settings that cannot be changed and that refuse unknown keys by name."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                close = difflib.get_close_matches(str(key), cls.model_fields, n=1)
                known = ", ".join(cls.model_fields)
                hint = f"did you mean '{close[0]}'?" if close else f"the keys here are {known}"
                raise ValueError(f"unknown key '{key}'; {hint}")
        return values


class DataConfig(Section):
    """Where the pairs come from, and how they are split and cut into pieces."""

    source: str | Annotated[tuple[str, ...], Field(min_length=1)] | None = None
    valid: str | None = None
    test: str | None = None
    langs: tuple[str, str] | None = None
    encoding: str = "utf-8"
    clean: bool = False
    sample: Count | None = None
    held_out: Count = 2000
    held_out_share: Annotated[float, Field(gt=0, lt=0.5)] = 0.1
    split_seed: Whole = 0
    folds: Annotated[int, Field(ge=2, strict=True)] | None = None
    fold: Whole = 0
    vocab_size: Annotated[int, Field(ge=270, strict=True)] = 4000
    vocabulary: str | None = None
    max_length: Annotated[int, Field(ge=2, le=MAX_LENGTH, strict=True)] = 128

    @field_validator("langs", mode="before")
    @classmethod
    def _two_names(cls, value: Any) -> Any:
        if value is None:
            return None
        names = value.split(",") if isinstance(value, str) else value
        if not isinstance(names, list | tuple) or len(names) != 2 or names[0] == names[1]:
            raise ValueError("expected two different languages or columns, as in en,es")
        # YAML reads a bare `no`, the code of Norwegian, as false.
        return tuple("no" if name is False else str(name).strip() for name in names)

    @model_validator(mode="after")
    def _fold_exists(self) -> Self:
        if self.fold >= (self.folds or 1):
            raise ValueError("fold counts from 0, and must be below folds")
        if self.folds and self.test:
            raise ValueError("with folds, the fold is the test set; leave out data.test")
        return self


class AugmentConfig(Section):
    """For each way to alter a training pair, the share that it alters of those that it fits."""

    protected: Share = 0.0
    names: Share = 0.0
    terms: Share = 0.0
    phrases: Share = 0.0
    words: Share = 0.0
    stops: Share = 0.0
    case: Share = 0.0
    subwords: Share = 0.0

    @property
    def needs_slots(self) -> bool:
        """Whether a new vocabulary must have pieces that stand for protected spans."""
        return bool(self.protected or self.terms)


class ModelConfig(Section):
    """The shape of the Transformer."""

    width: Annotated[int, Field(ge=2, multiple_of=2, strict=True)] = 128
    ff_width: Count = 512
    heads: Count = 8
    head_width: Count = 16
    encoder_layers: Count = 1
    decoder_layers: Count = 1
    dropout: Rate = 0.1
    dtype: Literal["float32", "bfloat16"] = "float32"
    inherited: str | None = None


class AllocationConfig(Section):
    """Which sentences get how many heads."""

    policy: Literal["dhaa", "static", "length", "shuffled"] = "dhaa"
    scope: Literal["encoder", "all", "blocks"] = "encoder"
    tiers: tuple[Count, ...] | None = None
    budget: Annotated[float, Field(gt=0, le=1)] = 0.6
    normalise: bool = True
    fast_path: bool = True


class TrainConfig(Section):
    """The optimiser, the schedule, and when to validate and save."""

    epochs: Count = 6
    max_steps: Count | None = None
    minutes: Annotated[float, Field(ge=0.5, le=100_000)] | None = None
    batch_tokens: Count = 1280
    batch_pairs: Count | None = None
    row_length: Annotated[int, Field(ge=2, le=MAX_LENGTH, strict=True)] = 40
    accumulate: Count = 1
    products: Literal["float32", "bfloat16"] = "float32"
    learning_rate: Positive = 3e-3
    warmup_steps: Whole = 200
    schedule: Literal["linear", "constant"] = "linear"
    rms_decay: Rate = 0.98
    epsilon: Positive = 1e-8
    momentum: Rate = 0.0
    orthogonal: bool = False
    weight_decay: Annotated[float, Field(ge=0)] = 0.0
    keep_optimiser: bool = False
    clip_norm: Positive | None = 1.0
    label_smoothing: Rate = 0.1
    sampled_softmax: Count | None = None
    elastic: bool = False
    elastic_from: Rate = 0.0
    distillation: Share = 0.5
    average: Share = 0.0
    pool_size: Count = 200_000
    validate_every: Count | None = None
    metric: Literal["bleu", "chrf", "loss", "accuracy"] = "bleu"
    patience: Count | None = None
    save_seconds: Positive = 300.0


class SearchConfig(Section):
    """The model's default way of searching for a translation."""

    beam: Annotated[int, Field(ge=1, le=MAX_BEAM, strict=True)] = 4
    length_penalty: Annotated[float, Field(ge=0)] = 1.0
    split_sentences: bool = True
    plain: bool = False


class Config(Section):
    """Everything that decides a run's result."""

    seed: Whole = 0
    init: str | None = None
    data: DataConfig = DataConfig()
    augment: AugmentConfig = AugmentConfig()
    model: ModelConfig = ModelConfig()
    allocation: AllocationConfig = AllocationConfig()
    train: TrainConfig = TrainConfig()
    search: SearchConfig = SearchConfig()

    @property
    def tiers(self) -> tuple[int, ...]:
        """The head counts on offer."""
        return self.allocation.tiers or default_tiers(self.model.heads)

    @property
    def budget(self) -> float:
        """The share of heads used by default, which is also training's unless that is elastic."""
        return 1.0 if self.allocation.policy == "static" else self.allocation.budget

    @property
    def lowest_budget(self) -> float:
        """The share of heads used when every sentence is in the lowest tier."""
        return self.tiers[0] / self.model.heads

    @model_validator(mode="after")
    def _tiers_fit(self) -> Self:
        tiers, heads = list(self.tiers), self.model.heads
        if tiers != sorted(set(tiers)) or tiers[-1] != heads:
            raise ValueError(f"allocation.tiers must rise and end at model.heads ({heads})")
        if self.budget < self.lowest_budget:
            raise ValueError(
                f"allocation.budget must be from {self.lowest_budget:g} to 1 with tiers {tiers}"
            )
        if self.train.keep_optimiser and not self.init:
            raise ValueError("train.keep_optimiser needs a run to start from; use --continue-from")
        if self.init and self.data.vocabulary:
            raise ValueError("a run keeps the vocabulary of the model that it starts from")
        if self.train.elastic and (len(tiers) == 1 or self.allocation.policy == "static"):
            raise ValueError(
                "train.elastic needs two or more tiers, and a policy that is not static"
            )
        return self


S = TypeVar("S", bound=Section)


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


def validate(kind: type[S], settings: Mapping[str, Any], place: str) -> S:
    """Build `kind`, or raise an error that names each bad key."""
    try:
        return kind.model_validate(settings)
    except ValidationError as error:
        faults = []
        for fault in error.errors():
            key = ".".join(map(str, fault["loc"]))
            message = fault["msg"].removeprefix("Value error, ")
            if fault["type"] == "model_type":
                message = "expected a section of 'key: value' lines"
            got = "" if isinstance(fault["input"], dict) else f" (got {fault['input']!r})"
            faults.append(f"{key}: {message}{got}" if key else message)
        raise DhaaError(f"{place}: {'; '.join(faults)}") from None


def dotted(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Nested settings under dotted keys."""
    flat = {}
    for name, value in settings.items():
        if isinstance(value, dict):
            flat.update({f"{name}.{key}": inner for key, inner in value.items()})
        else:
            flat[str(name)] = value
    return flat


def flatten(config: Config) -> dict[str, Any]:
    """Every setting under its dotted key."""
    return dotted(config.model_dump(mode="json"))


def differences(stored: Config, given: Config) -> str:
    """The first few settings that differ and would change a run's result, or nothing.

    Where the data is and how it is read are left out, since its fingerprint stands for them.
    """
    free = {f"data.{key}" for key in ("source", "valid", "test", "langs", "encoding", "vocabulary")}
    free |= {"train.accumulate", "train.save_seconds"}
    old, new = flatten(stored), flatten(given)
    different = [key for key in new if key not in free and old[key] != new[key]]
    return "; ".join(f"{key} was {old[key]}, is now {new[key]}" for key in different[:5])


def as_dict(section: Section) -> dict[str, Any]:
    """The settings as nested dictionaries of JSON's types."""
    return section.model_dump(mode="json")


def changed(section: S, overrides: Mapping[str, Any], place: str = "config") -> S:
    """A validated copy of `section` with each dotted key replaced. `place` begins an error."""
    return validate(type(section), override(as_dict(section), overrides), place)
