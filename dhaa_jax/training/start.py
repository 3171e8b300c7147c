"""Preparing a run's data, vocabulary and folder, and its new or restored trainer."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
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
from dhaa_jax.model.model import Languages, Model
from dhaa_jax.model.settings.migration import Presets
from dhaa_jax.model.settings.schema import Config, changed, flatten
from dhaa_jax.storage import checkpoint
from dhaa_jax.storage.checkpoint_dir import saved_steps
from dhaa_jax.storage.convert.embeddings import read_embeddings
from dhaa_jax.storage.encoded_corpus import load_corpus, save_corpus
from dhaa_jax.storage.run_folder import RunFolder
from dhaa_jax.text.files.writing import locked
from dhaa_jax.text.languages import Langs, source_language
from dhaa_jax.text.vocabulary import Vocabulary
from dhaa_jax.training import hosts
from dhaa_jax.training.augmentation.alterations import Knowledge
from dhaa_jax.training.callbacks import Callbacks
from dhaa_jax.training.deadline import costs_of, one_row_length, require_time
from dhaa_jax.training.fine_tuning import optimiser_arrays, starting_model
from dhaa_jax.training.hardware import fit_to_devices, measure_machine, require_memory
from dhaa_jax.training.sizing import CHOSEN, Sizing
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


def _languages(langs: Langs | None) -> Languages:
    return Languages(langs, source_language(langs))


def _corpus(config: Config, langs: Langs | None, callbacks: Callbacks) -> Corpus:
    """Read the first corpus, in the direction `langs` of any model that the run starts from."""
    corpus = read_data(config.data, callbacks.preparing)
    if config.init:
        corpus.orient(None if config.data.langs else langs)
        corpus.langs = corpus.langs if source_language(corpus.langs) else langs or corpus.langs
    return corpus


def _stamp(config: Config, run: RunFolder) -> str | None:
    """A digest that changes whenever the encoded corpus might."""
    return data_stamp(config.data, str(run.info.splits).encode(), run.vocabulary.read_bytes())


def _keep_corpus(trainer: Trainer, run: RunFolder, stamp: str | None, callbacks: Callbacks) -> None:
    if stamp and hosts.is_leader() and not trainer.progress.finished:
        callbacks.preparing("keeping the encoded corpus", 0, None)
        save_corpus(run.corpus, stamp, trainer.pairs, trainer.plan.maker.knowledge)


def _from_kept_corpus(config: Config, run: RunFolder, vocabulary: Vocabulary) -> Started | None:
    """Resume without reading the corpus, if its files are as they were when it was encoded."""
    stamp = _stamp(config, run)
    if kept := stamp and load_corpus(run.corpus, stamp, Knowledge):
        with suppress(DhaaError, OSError):  # Reading the corpus makes up for a damaged file.
            valid, (pairs, knowledge) = run.held_out_pairs("valid"), kept
            trainer = Trainer(config, vocabulary, pairs, languages=_languages(run.info.langs))
            trainer.plan.maker.knowledge = knowledge
            summary = [f"Data: unchanged; {len(pairs):,} encoded pairs are kept in {run.corpus}"]
            return Started(trainer, valid, run.info.splits, summary)
    return None


def _resume(config: Config, run: RunFolder, saved: Path, callbacks: Callbacks) -> Started:
    arrays, record = checkpoint.load(saved)
    vocabulary = checkpoint.vocabulary_of(run.path, run.config, record)
    stamp = None
    if not (started := _from_kept_corpus(config, run, vocabulary)):
        stamp, corpus = _stamp(config, run), _corpus(config, run.info.langs, callbacks)
        splits = training_data(corpus, config.data)
        run.check_data(splits)
        pairs = _encode(config, splits, vocabulary, callbacks)
        trainer = Trainer(config, vocabulary, pairs, languages=_languages(corpus.langs))
        started = _started(trainer, corpus, splits)
    trainer = started.trainer
    trainer.restore(arrays, record)
    if not run.require_best(trainer.progress.best_step, trainer.progress.finished):
        trainer.progress.best = None
    _keep_corpus(trainer, run, stamp, callbacks)
    return started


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
    """Give the model its word filters.

    A fine-tuned model also knows its first corpus, so it can only extend the filters that it has.
    """
    config, extras = trainer.config, trainer.extras
    if start.words is not None if start else config.augment.names and trainer.vocabulary.has_slots:
        words, lexicon = learn_filters(sample(train, _KNOWN_WORDS_SAMPLE, config.data.split_seed))
        if start is None:
            extras.words, extras.lexicon = words, lexicon
        else:
            extras.words = words | start.words
            extras.lexicon = None if start.lexicon is None else lexicon | start.lexicon


def _begin(
    config: Config, fixed: set[str] | None, callbacks: Callbacks
) -> tuple[Started, Corpus, Splits]:
    start = starting_model(config) if config.init else None
    given = start.vocabulary if start else None
    if config.data.vocabulary:
        given = Vocabulary.read(Path(config.data.vocabulary).expanduser())
    corpus = _corpus(config, start.languages.names if start else None, callbacks)
    splits = training_data(corpus, config.data)
    machine = measure_machine() if config.train.minutes else None
    sizing = None if fixed is None or start else Sizing(config, fixed, splits, machine)
    config = sizing.choose_vocabulary_size() if sizing else config
    vocabulary, warm = _new_vocabulary(config, splits, given, callbacks)
    if sizing:
        config = sizing.choose_the_rest(vocabulary)
        callbacks.chose(sizing.choices)
    pairs = _encode(config, splits, vocabulary, callbacks)
    if start and fixed is not None and "train.row_length" not in fixed:
        config = changed(config, {"train.row_length": one_row_length(config, vocabulary, pairs)})
    trainer = Trainer(config, vocabulary, pairs, start, _languages(corpus.langs), warm)
    started = _started(trainer, corpus, splits)
    if machine:
        require_time(config, costs_of(trainer, started.valid), machine)
    _learn_words(trainer, splits.pairs["train"], start)
    if config.train.keep_optimiser:
        trainer.adopt_optimiser(optimiser_arrays(config))
    return started, corpus, splits


def start_run(
    config: Config,
    presets: Presets,
    fixed: set[str] | None,
    run: RunFolder,
    callbacks: Callbacks,
    stack: ExitStack,
) -> tuple[Started, Callable[[], None]]:
    """Prepare a new or resumed run, making every check before anything is written.

    If `fixed` is given, the settings in `sizing.CHOSEN` that it does not name are chosen to suit
    the corpus and any `train.minutes`; for a run that starts from a model, only the row length is.
    Second in the result is a function that raises if the run's folder has been replaced.
    """
    if run.started:
        stored, keys = flatten(run.config), set() if fixed is None else set(CHOSEN) - fixed
        keys |= {"train.batch_tokens"} if config.train.batch_tokens == "auto" else set()
        config, fixed = changed(config, {key: stored[key] for key in keys}), None
    config = fit_to_devices(config)
    run.check_config(config)
    require_policy(config.allocation.policy)
    require_memory(config)
    locking = hosts.is_leader() and run.path.is_dir()
    check_lock = stack.enter_context(locked(run.path)) if locking else lambda: None
    run.require_latest()
    if saved := saved_steps(run.latest):
        started = _resume(config, run, saved[-1], callbacks)
    else:
        started, corpus, splits = _begin(config, fixed, callbacks)
        run.check_data(splits)
        trainer = started.trainer
        if hosts.is_leader():
            if not locking:
                check_lock = stack.enter_context(locked(run.path))
                run.check_config(trainer.config)
            run.create(trainer.config, presets, corpus, splits, trainer.vocabulary)
            _keep_corpus(trainer, run, _stamp(config, run), callbacks)
    stack.enter_context(closing(started.trainer.plan.maker))
    return started, check_lock
