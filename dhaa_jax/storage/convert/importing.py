"""Importing a pretrained translation model."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

import msgspec
import numpy as np

from dhaa_jax.errors import DhaaError, warn
from dhaa_jax.model.model import (
    Allocation,
    Calibration,
    Languages,
    Model,
    Provenance,
    SearchDefaults,
    TextLimits,
)
from dhaa_jax.model.settings.model_settings import ARCHITECTURE
from dhaa_jax.model.weights import Weights, assemble
from dhaa_jax.storage.convert.families import PretrainedModel, marian, t5
from dhaa_jax.storage.convert.firefox import model_file, named_languages, read_firefox
from dhaa_jax.storage.convert.hub import HubError, Repository
from dhaa_jax.text.languages import Langs, source_language
from dhaa_jax.text.vocabulary import Vocabulary

_FAMILIES = {"marian": marian, "t5": t5}
_LANGUAGE_TOKEN = re.compile(r">>\S+?<<")
_LIMITS = TextLimits(max_length=200, length_ratio=2.5)


def _prefix_ids(vocabulary: Vocabulary, prefix: str) -> tuple[int, ...]:
    """Tokenise a source prefix. A leading Marian language token, as in >>spa<<, stays whole."""
    pieces = vocabulary.pieces()
    tokens = [piece for piece in pieces if _LANGUAGE_TOKEN.fullmatch(piece)]
    asked = _LANGUAGE_TOKEN.match(prefix := prefix.strip())
    if asked and not tokens:
        raise DhaaError("it has no target tokens; leave the token out of --prefix")
    if (asked[0] not in tokens) if asked else len(tokens) > 1:
        listed = " ".join(tokens if len(tokens) <= 12 else [*tokens[:12], "..."])
        raise DhaaError(f"name its target language with --prefix, as one of: {listed}")
    rest = vocabulary.encode([prefix[asked.end() if asked else 0 :].strip()]).ids[:-1].tolist()
    if len(rest) > _LIMITS.max_length:
        raise DhaaError(f"the prefix is over the limit of {_LIMITS.max_length} tokens")
    return (pieces.index(asked[0]), *rest) if asked else tuple(rest)


def _weights(pretrained: PretrainedModel) -> Weights:
    def checked(path: str, shape: tuple[int, ...]) -> np.ndarray:
        array = np.ascontiguousarray(pretrained.fetch(path, shape), np.float32)
        if array.shape != shape or not np.isfinite(array).all():
            raise DhaaError(f"its weights for {path} are not finite, or do not fit its config")
        return array

    return assemble(pretrained.spec, checked)


def _family_reader(repository: Repository, prefix: str) -> Callable[[], PretrainedModel]:
    """Choose the reader for a model in the form of transformers."""
    config = repository.json("config.json")
    if (kind := str(config.get("model_type"))) not in _FAMILIES:
        raise DhaaError(f"{repository.name} is a {kind} model; only Marian and T5 can be imported")
    if kind == "t5" and not prefix.strip():
        warn('T5 is told its task by a prefix, such as --prefix "translate English to German: "')
    return partial(_FAMILIES[kind], repository, config)


def import_model(repository: Repository, prefix: str, langs: Langs | None) -> Model:
    """Import a Firefox, Marian or T5 model. It uses all heads until `dhaa dial` prunes it."""
    if file := model_file(Path(repository.name).expanduser()):
        read: Callable[[], PretrainedModel] = partial(read_firefox, file)
        langs = langs or named_languages(file)
    else:
        read = _family_reader(repository, prefix)
    try:
        pretrained = read()
        prefix_ids = _prefix_ids(pretrained.vocabulary, prefix)
        spec = msgspec.structs.replace(pretrained.spec, prefix=prefix_ids)
        weights = _weights(pretrained)
    except HubError:
        raise
    except KeyError as error:
        raise DhaaError(f"{repository.name}: its config or weights lack {error}") from None
    except (ValueError, TypeError, AttributeError, ArithmeticError, msgspec.MsgspecError) as error:
        raise DhaaError(f"{repository.name}: {error}") from None
    # Firefox's models are distilled for greedy search, and have seen up to 128 pieces.
    is_student = spec.decoder == "ssru"
    limits = msgspec.structs.replace(_LIMITS, max_length=128) if is_student else _LIMITS
    settings = {f"model.{key}": getattr(spec, key) for key in ARCHITECTURE} | {
        "data.vocab_size": max(270, spec.vocab_size),
        "data.max_length": limits.max_length,
        "allocation.policy": "static",
        "allocation.scope": spec.scope,
    }
    return Model(
        spec,
        Allocation("static", 1.0, elastic=False, seed=0, fast_path=True),
        limits,
        Languages(langs, source_language(langs)),
        SearchDefaults(beam=1) if is_student else SearchDefaults(),
        Provenance(0, settings, origin=repository.origin()),
        pretrained.vocabulary,
        weights,
        Calibration(np.ones(2), np.zeros(2)),
    )
