"""Preparing a run's data, vocabulary and folder, and its new or restored trainer."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from dhaa_jax.algorithm.policies import require_policy
from dhaa_jax.data.batching.encoding import (
    EncodedPairs,
    encode_for_training,
    encode_pairs,
    learn_vocabulary,
    vocabulary_sample,
)
from dhaa_jax.data.corpus.corpus import Corpus
from dhaa_jax.data.corpus.mixture import training_data
from dhaa_jax.data.corpus.pair_file import Pair
from dhaa_jax.data.corpus.splits import Splits, data_stamp, read_data, sample
from dhaa_jax.data.corpus.summary import describe_training_data
from dhaa_jax.errors import DhaaError
from dhaa_jax.model.model import Model
from dhaa_jax.model.settings.schema import Config, changed
from dhaa_jax.storage import checkpoint
from dhaa_jax.storage.checkpoint_dir import saved_steps
from dhaa_jax.storage.convert.embeddings import read_embeddings
from dhaa_jax.storage.encoded_corpus import load_corpus, save_corpus
from dhaa_jax.storage.run_folder import RunFolder
from dhaa_jax.text.languages import Langs, source_language
from dhaa_jax.text.vocabulary import Vocabulary
from dhaa_jax.training import hosts
from dhaa_jax.training.augmentation.alterations import Knowledge
from dhaa_jax.training.callbacks import Callbacks
from dhaa_jax.training.deadline import costs_of, one_row_length, require_time
from dhaa_jax.training.fine_tuning import optimiser_arrays, starting_model
from dhaa_jax.training.hardware import fit_to_devices, measure_machine, require_memory
from dhaa_jax.training.saving import Saver
from dhaa_jax.training.sizing import Sizing
from dhaa_jax.training.trainer import Trainer
from dhaa_jax.training.warm_start import WarmStart, trim_vocabulary, warm_start
from dhaa_jax.translation.aids.lexicon import learn_filters

_KNOWN_WORDS_SAMPLE = 500_000


class Started(NamedTuple):
    """A run that is ready to train. `summary` has some lines about its data, for a person."""

    trainer: Trainer
    valid: list[Pair]
    fingerprints: dict[str, str]
    summary: list[str]


def _read_corpus(config: Config, langs: Langs | None, callbacks: Callbacks) -> Corpus:
    """Read the first corpus, in the direction `langs` of any model that the run starts from."""
    corpus = read_data(config.data, callbacks.preparing)
    if config.init:
        corpus.orient(None if config.data.langs else langs)
        if langs and not source_language(corpus.langs):
            corpus.langs = langs
    return corpus


def _encode(
    config: Config, splits: Splits, vocabulary: Vocabulary, callbacks: Callbacks
) -> EncodedPairs:
    """Encode the training pairs, and check that there is a validation pair to score."""
    train, limit = splits.pairs["train"], config.data.max_length
    pairs = encode_for_training(train, vocabulary, limit, splits.weights, callbacks.preparing)
    if not len(encode_pairs(splits.pairs["valid"], vocabulary).no_longer_than(limit)):
        raise DhaaError(f"every validation pair is longer than data.max_length ({limit} tokens)")
    return pairs


def _started(trainer: Trainer, corpus: Corpus, splits: Splits) -> Started:
    summary = describe_training_data(corpus, splits, len(trainer.pairs))
    return Started(trainer, list(splits.pairs["valid"]), splits.fingerprints, summary)


def _stamp(config: Config, run: RunFolder) -> str | None:
    """A digest that changes whenever the encoded corpus might, or None if there can be none."""
    return data_stamp(config.data, str(run.info.splits).encode(), run.vocabulary.read_bytes())


def _keep_corpus(trainer: Trainer, run: RunFolder, stamp: str | None, callbacks: Callbacks) -> None:
    """Store the encoded corpus in the run's folder, so that resuming need not read it again."""
    if stamp and hosts.is_leader() and not trainer.progress.finished:
        callbacks.preparing("keeping the encoded corpus", 0, None)
        save_corpus(run.corpus, stamp, trainer.pairs, trainer.plan.maker.knowledge)


def _from_kept_corpus(
    config: Config, run: RunFolder, vocabulary: Vocabulary, stamp: str
) -> Started | None:
    """A trainer on the corpus that `_keep_corpus` stored; None if that is stale or damaged."""
    with suppress(DhaaError, OSError):
        if kept := load_corpus(run.corpus, stamp, Knowledge):
            pairs, knowledge = kept
            trainer = Trainer(config, vocabulary, pairs, langs=run.info.langs)
            trainer.plan.maker.knowledge = knowledge
            summary = [f"Data: unchanged; {len(pairs):,} encoded pairs are kept in {run.corpus}"]
            return Started(trainer, run.held_out_pairs("valid"), run.info.splits, summary)
    return None


def _resume(config: Config, run: RunFolder, saved: Path, callbacks: Callbacks) -> Started:
    """Restore a run from the checkpoint at `saved`."""
    arrays, record = checkpoint.load(saved)
    vocabulary = checkpoint.read_vocabulary(run.path, run.config, record)
    stamp, langs = _stamp(config, run), run.info.langs
    kept = started = _from_kept_corpus(config, run, vocabulary, stamp) if stamp else None
    if not started:
        corpus = _read_corpus(config, langs, callbacks)
        splits = training_data(corpus, config.data)
        run.check_data(splits)
        pairs = _encode(config, splits, vocabulary, callbacks)
        started = _started(Trainer(config, vocabulary, pairs, langs=langs), corpus, splits)
    started.trainer.restore(arrays, record)
    progress = started.trainer.progress
    if progress.best_step is not None and not run.has_best(progress.best_step, progress.finished):
        progress.best = None
    if not kept:
        _keep_corpus(started.trainer, run, stamp, callbacks)
    return started


def _new_vocabulary(
    config: Config, splits: Splits, given: Vocabulary | None, callbacks: Callbacks
) -> tuple[Vocabulary, WarmStart | None]:
    """The `given` vocabulary or else the corpus's, with its pretrained rows in a warm start."""
    train, slots = splits.pairs["train"], config.augment.needs_slots
    if config.warm_start:
        callbacks.preparing("reading the pretrained embeddings", 0, None)
        embeddings = read_embeddings(config.warm_start)
        if given is None:
            texts = vocabulary_sample(train, config.data, splits.weights)
            given = trim_vocabulary(embeddings, texts, config.data.vocab_size, slots)
        warm = warm_start(embeddings, given)
        return warm.vocabulary, warm
    if given is None:
        callbacks.preparing("learning the vocabulary", 0, None)
        given = learn_vocabulary(train, config.data, slots, splits.weights)
    return given, None


def _learn_words(trainer: Trainer, train: Sequence[Pair], start: Model | None) -> None:
    """Give a model that learns to copy names the filters that say which words it knows.

    A fine-tuned model also knows its first corpus, so it can only extend the filters that it has.
    """
    config = trainer.config
    learns_names = config.augment.names and trainer.vocabulary.has_slots
    if (start and start.words is None) or not (start or learns_names):
        return
    words, lexicon = learn_filters(sample(train, _KNOWN_WORDS_SAMPLE, config.data.split_seed))
    trainer.extras = trainer.extras._replace(words=words, lexicon=lexicon)
    if start:
        extended = None if start.lexicon is None else lexicon | start.lexicon
        trainer.extras = trainer.extras._replace(words=words | start.words, lexicon=extended)


def _begin(
    config: Config, fixed: set[str] | None, run: RunFolder, saver: Saver, callbacks: Callbacks
) -> Started:
    """Prepare a new run, and write its folder once every check has passed."""
    start = starting_model(config) if config.init else None
    given = start.vocabulary if start else None
    if config.data.vocabulary:
        given = Vocabulary.read(Path(config.data.vocabulary).expanduser())
    corpus = _read_corpus(config, start.languages.names if start else None, callbacks)
    splits = training_data(corpus, config.data)
    run.check_data(splits)

    machine = measure_machine() if config.train.minutes else None
    if fixed is None or start:
        vocabulary, warm = _new_vocabulary(config, splits, given, callbacks)
    else:
        sizing = Sizing(config, fixed, splits, machine)
        config = sizing.choose_vocabulary_size()
        vocabulary, warm = _new_vocabulary(config, splits, given, callbacks)
        config = sizing.choose_the_rest(vocabulary)
        callbacks.note(f"Chosen: {sizing}")
    pairs = _encode(config, splits, vocabulary, callbacks)
    if start and fixed is not None and "train.row_length" not in fixed:
        config = changed(config, {"train.row_length": one_row_length(config, vocabulary, pairs)})

    trainer = Trainer(config, vocabulary, pairs, start, corpus.langs, warm)
    started = _started(trainer, corpus, splits)
    if machine:
        require_time(config, costs_of(trainer, started.valid), machine)
    _learn_words(trainer, splits.pairs["train"], start)
    if config.train.keep_optimiser:
        trainer.adopt_optimiser(optimiser_arrays(config))

    if hosts.is_leader():
        saver.lock()
        run.check_config(config)  # Another process may have taken the folder meanwhile.
        run.create(config, corpus, splits, vocabulary)
        _keep_corpus(trainer, run, _stamp(config, run), callbacks)
    return started


def start_run(
    config: Config, fixed: set[str] | None, run: RunFolder, saver: Saver, callbacks: Callbacks
) -> Started:
    """Prepare a new or resumed run, making every check before anything is written.

    If `fixed` is given, a new run is sized to its corpus and to any `train.minutes`: the settings
    in `sizing.CHOSEN` are chosen, except those in `fixed`. A run that starts from a model keeps
    that model's shape, so only its row length is chosen.
    """
    if run.started and config.train.batch_tokens == "auto":  # It keeps its batch on other devices.
        config = changed(config, {"train.batch_tokens": run.config.train.batch_tokens})
    config = fit_to_devices(config)
    run.check_config(config)
    require_policy(config.allocation.policy)
    require_memory(config)
    if run.path.is_dir():
        saver.lock()
    run.require_latest()
    if saved := saved_steps(run.latest):
        return _resume(config, run, saved[-1], callbacks)
    return _begin(config, fixed, run, saver, callbacks)
