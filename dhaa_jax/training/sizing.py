"""Choosing a model and a schedule for a corpus, a machine and a number of minutes.

A run without `train.minutes` is sized for a fixed reference machine, and for a time that grows with
its corpus. docs/training.md says what the constants were tuned on.
"""

import math
from typing import Any

import numpy as np

from dhaa_jax.data.batching.encoding import encode_pairs
from dhaa_jax.data.corpus.splits import Splits, sample
from dhaa_jax.model.settings.schema import Config, changed
from dhaa_jax.text.vocabulary import Vocabulary
from dhaa_jax.training.hardware import SHARE_OF_PEAK, Machine, layer_parameters

CHOSEN = (
    *("data.vocab_size", "data.max_length", "model.width", "model.ff_width", "model.heads"),
    *("model.head_width", "model.encoder_layers", "model.decoder_layers", "model.dropout"),
    *("augment.subwords", "train.products", "train.row_length", "train.batch_tokens"),
    *("train.sampled_softmax", "train.learning_rate", "train.weight_decay", "train.warmup_steps"),
    *("train.embedding_rate", "train.epochs", "train.validate_every", "allocation.fast_path"),
)
# Width, encoder layers and decoder layers.
_SHAPES = (
    *((48, 2, 1), (64, 2, 1), (80, 2, 1), (80, 3, 2), (96, 3, 2), (112, 4, 2), (128, 4, 3)),
    *((192, 5, 3), (256, 6, 3), (384, 6, 3), (512, 6, 3)),
)
_SAMPLE, _BYTES_PER_TOKEN = 10_000, 4.5
_TOKENS_PER_PARAMETER, _PARAMETERS_PER_CORPUS_TOKEN = 7, 6
_START_SECONDS = 25
_REFERENCE_MACHINE = Machine(2e11, "float32")
_UNLIMITED_EPOCHS, _MAX_DEFAULT_EPOCHS = 100_000, 100
# The fast path compiles a step for each tier, which a shorter run would not earn back.
_FAST_PATH_SECONDS = 900


def _clamp(value: float, least: float, most: float, step: float) -> Any:
    """Clamp `value` to a range, and round it to a multiple of `step`."""
    return round(step * round(min(max(value, least), most) / step), 4)


def _default_seconds(corpus_tokens: float) -> float:
    """The reference machine's time for a corpus: many epochs of a small one, and few of a large."""
    return 0.13 * math.sqrt(corpus_tokens) + corpus_tokens / 8000


class Sizing:
    """Chooses the settings in `CHOSEN` in two stages, before and after learning the vocabulary.

    The keys in `fixed` keep the user's values, and the other choices adapt to them. Below,
    `per_epoch` is the number of target tokens in the corpus, and `tokens` that in the whole run.
    `machine` is the measured one, which only a run with `train.minutes` needs.
    """

    def __init__(
        self, config: Config, fixed: set[str], splits: Splits, machine: Machine | None = None
    ) -> None:
        self.config, self._machine = config, machine or _REFERENCE_MACHINE
        self._fixed = fixed | ({"model.heads"} if config.allocation.tiers else set())
        train = splits.pairs["train"]
        self._pairs, self._sample = len(train), list(sample(train, _SAMPLE, 0))
        self._mean_weight = 1.0 if splits.weights is None else float(splits.weights.mean())
        size = float(np.mean([len(target.encode()) for _, target in self._sample]))
        self._estimated_per_epoch = self._pairs * (size / _BYTES_PER_TOKEN + 1)
        if minutes := config.train.minutes:
            self._seconds = max(10, 60 * minutes - _START_SECONDS)
        else:
            self._seconds = _default_seconds(self._estimated_per_epoch)
        self._choices: dict[str, Any] = {}

    @property
    def choices(self) -> dict[str, Any]:
        """What has been chosen, by dotted key."""
        return {key: self._choices[key] for key in CHOSEN if key in self._choices}

    def __str__(self) -> str:
        """The choices as `--set` would take them."""
        return " ".join(f"{key}={'null' if v is None else v}" for key, v in self.choices.items())

    def _choose(self, section: str, **values: Any) -> None:
        new = {f"{section}.{key}": value for key, value in values.items()}
        self._choices |= {key: value for key, value in new.items() if key not in self._fixed}
        self.config = changed(self.config, self._choices)

    def choose_vocabulary_size(self) -> Config:
        """Choose a vocabulary size that grows with the text that there is time to train on."""
        usable_tokens = min(self._estimated_per_epoch, self._seconds * self._machine.flops / 2e7)
        # A warm start gets more pieces: they need fewer examples, and whole words carry the most.
        size = (60 if self.config.warm_start else 25) * usable_tokens**0.43
        # An alphabet such as Chinese needs more pieces than a small corpus would get.
        alphabet = {character for pair in self._sample for character in "".join(pair)}
        least = max(800, 400 + 1.5 * len(alphabet))
        self._choose("data", vocab_size=_clamp(size, least, 32_000, 100))
        return self.config

    def _token_budget(self) -> float:
        """Estimate how many tokens fit in the time, at six FLOPs for each parameter and token.

        The output layer and attention's own arithmetic count as `others` more rows of parameters.
        """
        model, train = self.config.model, self.config.train
        attentions = model.encoder_layers + 2 * model.decoder_layers
        others = min(1200, self.config.data.vocab_size) + attentions * (600 + 15 * train.row_length)
        flops = 6 * (layer_parameters(self.config) + model.width * others)
        return self._seconds * self._machine.flops * SHARE_OF_PEAK / flops

    def _choose_shape(self, per_epoch: float) -> None:
        """Choose the largest model that both the time and the corpus have enough tokens for."""
        for width, encoder, decoder in reversed(_SHAPES):
            self._choose("model", width=width, heads=4 if width <= 128 else 8)
            model = self.config.model
            self._choose("model", encoder_layers=encoder, decoder_layers=decoder)
            head_width = max(1, model.width // model.heads)
            self._choose("model", ff_width=2 * model.width, head_width=head_width)
            by_time = self._token_budget() / _TOKENS_PER_PARAMETER
            by_corpus = per_epoch * _PARAMETERS_PER_CORPUS_TOKEN
            if layer_parameters(self.config) <= min(by_time, by_corpus):
                return

    def _choose_batch(
        self, tokens: float, per_epoch: float, labels: np.ndarray, pieces: int
    ) -> None:
        """Choose the batch and sampled softmax sizes. `labels` are shuffled pairs' targets."""
        size = min(0.9 * math.sqrt(tokens), per_epoch / 60)
        self._choose("train", batch_tokens=_clamp(size, 640, 40_000, self.config.train.row_length))
        distinct = len(np.unique(labels[: int(self.config.train.batch_tokens)]))
        candidates = _clamp(1.6 * distinct, 256, pieces, 64)
        self._choose("train", sampled_softmax=candidates if candidates < 0.7 * pieces else None)

    def _choose_length(self, tokens: float, per_epoch: float) -> float:
        """Choose the epochs, and return how many tokens the run will see, within all its limits."""
        train, per_epoch = self.config.train, per_epoch * self._mean_weight
        has_limit = train.minutes or train.max_steps
        epochs = _clamp(tokens / per_epoch, 1, _MAX_DEFAULT_EPOCHS, 1)
        self._choose("train", epochs=_UNLIMITED_EPOCHS if has_limit else epochs)
        return min(
            self.config.train.epochs * per_epoch,
            (train.max_steps or math.inf) * int(train.batch_tokens),
            tokens if train.minutes else math.inf,
        )

    def _choose_schedule(self, tokens: float, per_epoch: float) -> None:
        """Choose the schedule and regularisation. Dropout grows with the risk of overfitting."""
        steps, epochs = tokens / int(self.config.train.batch_tokens), tokens / per_epoch
        capacity = math.sqrt(layer_parameters(self.config) / per_epoch)
        noise = math.log2(max(1, epochs / 4)) * capacity
        self._choose("model", dropout=_clamp(0.022 * noise, 0, 0.3, 0.01))
        self._choose("augment", subwords=_clamp(0.01 * noise, 0, 0.15, 0.01))
        rate = 0.021 * math.sqrt(96 / self.config.model.width)
        self._choose("train", learning_rate=round(rate, 4), products=self._machine.matmul_dtype)
        if self.config.warm_start:  # a longer run has more steps in which to erase a rare row
            self._choose("train", embedding_rate=_clamp(3.4 / steps**0.35, 0.1, 0.5, 0.01))
        # The steps in which decay alone would shrink the weights by a factor of e.
        lifetime = 0.17 * steps / max(1, epochs / 5) ** 0.75
        self._choose(
            "train",
            weight_decay=_clamp(1 / (lifetime * self.config.train.learning_rate), 0.01, 1, 0.01),
            warmup_steps=_clamp(steps / 15, 20, 2000, 1),
            validate_every=max(50, round(steps * max(0.27, 150 / self._seconds))),
        )

    def choose_the_rest(self, vocabulary: Vocabulary) -> Config:
        """Choose all remaining settings, from a sample of pairs tokenised with `vocabulary`."""
        pairs = encode_pairs(self._sample, vocabulary)
        pairs = pairs.take(np.random.RandomState(0).permutation(len(pairs)))
        # Rows fit nearly every pair and longer pairs are dropped, so only one shape is compiled.
        longest = np.quantile(np.maximum(pairs.sources.lengths, pairs.targets.lengths), 0.997)
        length = _clamp(longest + 4, 40, 128, 8)
        self._choose("data", max_length=length)
        self._choose("train", row_length=min(length, self.config.data.max_length))
        per_epoch = self._pairs * float(pairs.targets.lengths.mean())
        self._choose_shape(per_epoch)
        tokens = self._token_budget()
        self._choose_batch(tokens, per_epoch, pairs.targets.ids, len(vocabulary))
        self._choose_schedule(self._choose_length(tokens, per_epoch), per_epoch)
        if self.config.budget < 1 or self.config.train.elastic:
            self._choose("allocation", fast_path=self._seconds > _FAST_PATH_SECONDS)
        return self.config
