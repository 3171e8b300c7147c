"""Translation sets from TensorFlow Datasets, read without TensorFlow."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import redirect_stdout, suppress
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import tensorflow_datasets as tfds
from tensorflow_datasets.core import naming, read_only_builder, registered

from dhaa_jax.data.corpus.corpus import Corpus
from dhaa_jax.data.corpus.readers.records import Record, read_records
from dhaa_jax.data.corpus.readers.tatoeba import CORPORA, DhaaTatoeba
from dhaa_jax.errors import DhaaError, warn
from dhaa_jax.text.languages import Langs

# Both are read without TensorFlow. TFDS installs array_record on Linux alone.
_FORMATS = ("array_record", "parquet") if find_spec("array_record") else ("parquet",)
_FORMAT = _FORMATS[0]
_TO_BUILD = "tensorflow tensorflow-datasets apache-beam mlcroissant importlib-resources"
_SPLITS = {"train": "train", "validation": "valid", "dev": "valid", "test": "test"}
_READ_AT_ONCE = 10_000


def _find_builder(name: str) -> Any:
    """Find a data set on disk or in TFDS's code, without the remote look-up of `tfds.builder`."""
    parsed, options = naming.parse_builder_name_kwargs(name)
    if parsed.namespace:
        raise DhaaError("a name with a namespace needs a remote index; prepare the set first")
    with suppress(registered.DatasetNotFoundError):
        return read_only_builder.builder_from_files(parsed.name, **options)
    import_module("tensorflow_datasets.translate")  # WMT's builders register themselves there
    try:
        code: Any = registered.imported_builder_cls(parsed.name)
    except registered.DatasetNotFoundError:
        raise DhaaError("no such data set in TFDS's catalogue or in TFDS_DATA_DIR") from None
    return code(file_format=_FORMAT, **options)


def _text(value: Any) -> Any:
    if isinstance(value, Mapping):
        if value.keys() == {"language", "translation"}:  # TranslationVariableLanguages
            pairs = zip(value["language"], value["translation"], strict=True)
            return {_text(language): _text(text) for language, text in pairs}
        return {key: _text(inner) for key, inner in value.items()}
    return value.decode() if isinstance(value, bytes) else value


def _records(builder: Any, split: str, name: str) -> Iterator[Record]:
    source = builder.as_data_source(split=split)
    direction = builder.info.supervised_keys or ()
    for start in range(0, len(source), _READ_AT_ONCE):
        numbers = range(start, min(start + _READ_AT_ONCE, len(source)))
        for number, example in zip(numbers, source.__getitems__(list(numbers)), strict=True):
            record = _text(example)
            record = record.get("translations", record)
            first = {key: None for key in direction if isinstance(key, str) and key in record}
            yield f"{name}, {split} example {number}", first | record


def read_tfds(scheme: str, name: str, corpus: Corpus, langs: Langs | None) -> None:
    """Read `tfds:NAME` or `tatoeba:NAME`, preparing it first if that has not been done."""
    if scheme == "tatoeba" and name not in CORPORA:
        raise DhaaError(f"{corpus.name}: expected tatoeba:{' or tatoeba:'.join(CORPORA)}")
    how = (
        "prepare it once, in another environment with the same TFDS_DATA_DIR: pip install "
        f"{_TO_BUILD}, then tfds build {name} --file_format={_FORMAT}. Or give its aligned files"
    )
    try:
        if scheme == "tatoeba":
            builder = DhaaTatoeba(config=name, file_format=_FORMAT, progress=corpus.progress)
        else:
            builder = _find_builder(name)
        if not builder.is_prepared():
            catalogued = type(builder).__module__.startswith("tensorflow_datasets.")
            if catalogued and not find_spec("tensorflow"):
                raise DhaaError(f"its builder needs tensorflow; {how}")
            # TFDS prints to standard output, which `dhaa data --print` needs for the pairs.
            with redirect_stdout(sys.stderr):
                builder.download_and_prepare(
                    download_config=tfds.download.DownloadConfig(try_download_gcs=False)
                )
        if not any(f.value in _FORMATS for f in builder.info.available_file_formats()):
            raise DhaaError(f"it is stored in a format that needs TensorFlow; remove it and {how}")
        for split, part in _SPLITS.items():
            if split in builder.info.splits and part not in corpus.parts:
                start = len(corpus.pairs)
                read_records(_records(builder, split, corpus.name), corpus, langs)
                corpus.parts[part] = slice(start, len(corpus.pairs))
    except ImportError as error:
        remedy = how if error.name == "tensorflow" else "install it"
        raise DhaaError(f"{corpus.name}: its builder needs {error.name}; {remedy}") from None
    except Exception as error:  # A builder is third-party code, and may raise anything.
        cause = " ".join(str(error).split())[:400]
        raise DhaaError(f"{corpus.name}: {cause.removeprefix(f'{corpus.name}: ')}") from None
    if scheme == "tatoeba" and len(corpus.pairs) != CORPORA[name][1]:
        warn(
            f"{corpus.name} holds {len(corpus.pairs):,} pairs, not the {CORPORA[name][1]:,} of the "
            f"published corpus; remove {builder.data_dir} to download it again"
        )
