"""A TensorFlow Datasets builder for the paper's corpora.

The sentences are by the contributors of tatoeba.org, selected by www.manythings.org/anki, under
the licence CC BY 2.0 (France). TFDS's own `tatoeba` set is a different corpus.
"""

import os
import tempfile
from collections.abc import Iterable, Iterator
from http.client import HTTPException
from pathlib import Path
from typing import Any, ClassVar
from urllib.request import urlopen

import tensorflow_datasets as tfds

from dhaa_jax.data.corpus.corpus import Corpus
from dhaa_jax.data.corpus.pair_file import Pair
from dhaa_jax.data.corpus.readers.delimited import read_tsv
from dhaa_jax.errors import DhaaError
from dhaa_jax.runtime import Progress, silent
from dhaa_jax.text.files.reading import open_file, read_lines

PUBLISHER = "https://storage.googleapis.com/download.tensorflow.org/data"
# By the publisher's name for it: the target language, and how many pairs the archive holds.
CORPORA = {"spa": ("es", 118_964), "fra": ("fr", 167_130)}
_MAX_DOWNLOAD = 2**28


def download_pairs(name: str, progress: Progress) -> Iterable[Pair]:
    """Fetch and read an archive. TFDS's own downloader would cache a bad one."""
    url = f"{os.environ.get('DHAA_TATOEBA_URL', PUBLISHER).rstrip('/')}/{name}-eng.zip"
    with tempfile.TemporaryDirectory() as folder:
        archive = Path(folder) / f"{name}-eng.zip"
        try:
            with urlopen(url, timeout=60) as response, archive.open("wb") as file:
                total = response.headers.get("Content-Length")
                while block := response.read(2**16):
                    file.write(block)
                    if file.tell() > _MAX_DOWNLOAD:
                        raise DhaaError("it is far larger than the corpus")
                    progress("downloading bytes", file.tell(), int(total) if total else None)
            corpus = Corpus(archive.name)
            with open_file(archive) as opened:
                read_tsv(read_lines(opened.stream, archive.name, "utf-8"), corpus, None)
            if not corpus.pairs:
                raise DhaaError("it holds no pairs")
        except (OSError, HTTPException, ValueError) as error:
            cause = str(error).replace(f"{folder}{os.sep}", "")
            raise DhaaError(
                f"could not get {url}: {cause}. Fetch {archive.name} another way, and give its "
                "path as --data"
            ) from None
    return corpus.pairs


class DhaaTatoeba(tfds.core.GeneratorBasedBuilder):
    """English sentences and their Spanish or French translations, in the publisher's order."""

    VERSION = tfds.core.Version("1.0.0")
    BUILDER_CONFIGS: ClassVar = [tfds.core.BuilderConfig(name=name) for name in CORPORA]

    def __init__(self, *, progress: Progress = silent, **options: Any) -> None:
        self._progress = progress
        super().__init__(**options)

    @property
    def _languages(self) -> tuple[str, str]:
        return "en", CORPORA[self.builder_config.name][0]

    def _info(self) -> Any:
        return tfds.core.DatasetInfo(
            builder=self,
            description=__doc__,
            features=tfds.features.Translation(self._languages),
            supervised_keys=self._languages,
            homepage="https://www.manythings.org/anki/",
            license="CC BY 2.0 (France)",
            disable_shuffling=True,
        )

    def _split_generators(self, dl_manager: Any) -> dict[str, Any]:
        pairs = list(download_pairs(self.builder_config.name, self._progress))
        return {"train": self._generate_examples(pairs)}

    def _generate_examples(self, pairs: list[Pair]) -> Iterator[tuple[int, dict[str, str]]]:
        for index, pair in enumerate(pairs):
            if index % 1000 == 0:
                self._progress("caching pairs", index, len(pairs))
            yield index, dict(zip(self._languages, pair, strict=True))
