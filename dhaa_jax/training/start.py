"""Preparing a run's data, vocabulary and folder, and its new or restored trainer."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from dhaa_jax.algorithm.policies import require_policy
from dhaa_jax.batching.encoding import (
    encode_for_training,
    encode_pairs,
    learn_vocabulary,
    vocabulary_sample,
)
from dhaa_jax.config.migration import Presets
from dhaa_jax.config.schema import Config, changed, flatten
from dhaa_jax.convert.embeddings import read_embeddings
from dhaa_jax.corpus.corpus import Corpus
from dhaa_jax.corpus.mixture import training_data
from dhaa_jax.corpus.splits import Splits, read_data, sample
from dhaa_jax.errors import DhaaError
from dhaa_jax.formats.writing import locked
from dhaa_jax.model.model import Languages, Model
from dhaa_jax.protect.lexicon import learn_filters
from dhaa_jax.storage import checkpoint
from dhaa_jax.storage.checkpoint_dir import saved_steps
from dhaa_jax.storage.run_folder import RunFolder
from dhaa_jax.text.languages import source_language
from dhaa_jax.text.vocabulary import Vocabulary
from dhaa_jax.training import hosts
from dhaa_jax.training.callbacks import Callbacks
from dhaa_jax.training.fine_tuning import optimiser_arrays, starting_model
from dhaa_jax.training.hardware import measure_machine, require_memory
from dhaa_jax.training.sizing import CHOSEN, Sizing
from dhaa_jax.training.trainer import Trainer
from dhaa_jax.training.warm_start import WarmStart, trim_vocabulary, warm_start

_KNOWN_WORDS_SAMPLE = 500_000


class Started(NamedTuple):
    """A run that is ready to train. `check_lock` raises if its folder has been replaced."""

    trainer: Trainer
    corpus: Corpus
    splits: Splits
    check_lock: Callable[[], None]


def _with_stored_choices(config: Config, fixed: set[str], run: RunFolder) -> Config:
    stored = flatten(run.config)
    return changed(config, {key: stored[key] for key in CHOSEN if key not in fixed})


def _corpus(config: Config, run: RunFolder, start: Model | None, callbacks: Callbacks) -> Corpus:
    corpus = read_data(config.data, callbacks.preparing)
    if config.init:
        langs = start.languages.names if start else run.info.langs
        corpus.orient(None if config.data.langs else langs)
        corpus.langs = corpus.langs if source_language(corpus.langs) else langs or corpus.langs
    return corpus


def _warm_start(
    config: Config, splits: Splits, vocabulary: Vocabulary | None, callbacks: Callbacks
) -> WarmStart:
    """Take pretrained rows for the user's `vocabulary` or, without one, for the corpus's pieces."""
    callbacks.preparing("reading the pretrained embeddings", 0, None)
    embeddings = read_embeddings(str(config.warm_start))
    if vocabulary is None:
        texts = vocabulary_sample(splits.pairs["train"], config.data, splits.weights)
        size, slots = config.data.vocab_size, config.augment.needs_slots
        vocabulary = trim_vocabulary(embeddings, texts, size, slots)
    return warm_start(embeddings, vocabulary)


def start_run(
    config: Config,
    presets: Presets,
    fixed: set[str] | None,
    run: RunFolder,
    callbacks: Callbacks,
    stack: ExitStack,
) -> Started:
    """Prepare a new or resumed run, making every check before anything is written.

    If `fixed` is given, the settings in `sizing.CHOSEN` that it does not name are chosen to suit
    the corpus and any `train.minutes`.
    """
    if fixed is not None and run.started:
        config, fixed = _with_stored_choices(config, fixed, run), None
    run.check_config(config)
    require_policy(config.allocation.policy)
    require_memory(config)
    locking = hosts.is_leader() and run.path.is_dir()
    check_lock = stack.enter_context(locked(run.path)) if locking else lambda: None
    run.require_latest()
    saved = saved_steps(run.latest)
    start = starting_model(config) if config.init and not saved else None
    file = config.data.vocabulary
    vocabulary = Vocabulary.read(Path(file).expanduser()) if file and not saved else None
    corpus = _corpus(config, run, start, callbacks)
    splits = training_data(corpus, config.data)
    run.check_data(splits)
    train = splits.pairs["train"]
    sizing = None
    if fixed is not None:
        sizing = Sizing(config, fixed, splits, measure_machine() if config.train.minutes else None)
    config = sizing.choose_vocabulary_size() if sizing else config
    warm = None
    if saved:
        contents = checkpoint.load(saved[-1])
        vocabulary = checkpoint.vocabulary_of(run.path, run.config, contents[1])
    elif start:
        vocabulary = start.vocabulary
    elif config.warm_start:
        warm = _warm_start(config, splits, vocabulary, callbacks)
        vocabulary = warm.vocabulary
    elif vocabulary is None:
        callbacks.preparing("learning the vocabulary", 0, None)
        slots = config.augment.needs_slots
        vocabulary = learn_vocabulary(train, config.data, slots, splits.weights)
    if sizing:
        config = sizing.choose_the_rest(vocabulary)
        callbacks.chose(sizing.choices)
    limit = config.data.max_length
    encoded = encode_for_training(train, vocabulary, limit, splits.weights, callbacks.preparing)
    languages = Languages(corpus.langs, source_language(corpus.langs))
    trainer = Trainer(config, vocabulary, encoded, start, languages, warm)
    if not len(encode_pairs(splits.pairs["valid"], vocabulary).no_longer_than(limit)):
        raise DhaaError(f"every validation pair is longer than data.max_length ({limit} tokens)")
    if saved:
        trainer.restore(*contents)
        if not run.require_best(trainer.progress.best_step, trainer.progress.finished):
            trainer.progress.best = None
        return Started(trainer, corpus, splits, check_lock)
    # A fine-tuned model also knows its first corpus, so it can only extend the filters it has.
    if (start.words is not None) if start else config.augment.names and vocabulary.has_slots:
        words, lexicon = learn_filters(sample(train, _KNOWN_WORDS_SAMPLE, config.data.split_seed))
        trainer.extras.words = words if not start or start.words is None else words | start.words
        if not start or start.lexicon is not None:
            trainer.extras.lexicon = (
                lexicon if not start or start.lexicon is None else lexicon | start.lexicon
            )
    if config.train.keep_optimiser:
        trainer.adopt_optimiser(optimiser_arrays(config))
    if hosts.is_leader():
        if not locking:
            check_lock = stack.enter_context(locked(run.path))
            run.check_config(config)
        run.create(config, presets, corpus, splits, vocabulary)
    return Started(trainer, corpus, splits, check_lock)
