"""The sources of published models, and the model that each offers for a pair of languages."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from itertools import chain
from typing import Annotated, Any, NamedTuple
from urllib.parse import quote

import msgspec

from dhaa_jax.model.model import Origin
from dhaa_jax.storage.convert.hub import card_licence, first_line
from dhaa_jax.storage.lookup import parse_pair
from dhaa_jax.text.languages import Langs
from dhaa_jax.translation.pulling.download import (
    MAX_SMALL_FILE,
    TIMEOUT,
    RemoteFile,
    SourceError,
    bounded,
    http_chunks,
)

FIREFOX_URL = "https://storage.googleapis.com/moz-fx-translations-data--303e-prod-translations-data"
_FIREFOX_TEST_SET = "flores200-plus"
_FIREFOX_SCORES = "bleu", "chrf", "comet22"  # of the eight that the registry has
# Firefox has one model for Bosnian, Croatian and Serbian as sources, in either script.
_ALSO_READS = {"hbs": ("bs", "hr", "sr", "sr_latn")}
_ARCHITECTURE_RANKS = {"tiny": 1, "base-memory": 2, "base": 3}
_T5_TARGETS = {"de": "German", "fr": "French", "ro": "Romanian"}
_SHA256 = "[0-9a-fA-F]{64}"
# A row of the table of scores in an OPUS-MT card: the test set, BLEU and chrF.
_CARD_SCORE = re.compile(r"^\| *([\w.-]{1,60})[ \t]*\| *(\d\d?\.\d+)[ \t]*\| *0\.\d+", re.MULTILINE)


class Offer(NamedTuple):
    """A model that can be pulled. `score` is what its publisher measured, as text.

    A model that is not `released` is one that its publisher lists, but does not give its own users.
    """

    source: str
    pair: Langs
    origin: Origin
    files: list[RemoteFile]
    score: str | None = None
    prefix: str = ""
    released: bool = True

    @property
    def name(self) -> str:
        """The name under which the model is installed."""
        return "-".join(self.pair)

    @property
    def size(self) -> int:
        """The bytes in those of its files whose size is published."""
        return sum(file.size or 0 for file in self.files)


class Source(NamedTuple):
    """A publisher of models.

    `may_have` tells, with no network, whether it is worth asking for a pair. `offer` gives the best
    model for a pair, if there is any, and raises `SourceError` if the publisher cannot be reached.
    """

    may_have: Callable[[Langs], bool]
    offer: Callable[[Langs], Offer | None]


class _File(msgspec.Struct, rename="camel"):
    path: str
    uncompressed_size: Annotated[int, msgspec.Meta(ge=0)] | None = None
    uncompressed_hash: Annotated[str, msgspec.Meta(pattern=f"^{_SHA256}$")] | None = None


class _Files(msgspec.Struct, rename="camel"):
    model: _File
    vocab: _File | None = None
    src_vocab: _File | None = None
    trg_vocab: _File | None = None

    def __post_init__(self) -> None:
        if not (self.vocab or (self.src_vocab and self.trg_vocab)):
            raise ValueError("a model needs one vocabulary or two")


class _Entry(msgspec.Struct, rename="camel"):
    """A model in Firefox's registry."""

    architecture: str
    source_language: str
    target_language: str
    files: _Files
    release_status: str | None = None
    metrics: dict[str, dict[str, float | None] | None] | None = None

    @property
    def released(self) -> bool:
        """The statuses are Release, Release Desktop, Release Android, Nightly and none."""
        return (self.release_status or "").startswith("Release")

    def rank(self) -> tuple[bool, int]:
        """Released models go before the others, and then larger ones before smaller."""
        return self.released, _ARCHITECTURE_RANKS.get(self.architecture, 0)

    def score(self) -> str | None:
        scores = (self.metrics or {}).get(_FIREFOX_TEST_SET) or {}
        listed = ", ".join(f"{name} {x:.3g}" for name in _FIREFOX_SCORES if (x := scores.get(name)))
        return f"{listed} on {_FIREFOX_TEST_SET}" if listed else None


class _Registry(msgspec.Struct, rename="camel"):
    base_url: str
    models: dict[str, list[Any]]


def _firefox_offer(entry: _Entry, pair: Langs, base: str) -> Offer:
    files, letters = entry.files, "".join(pair)
    named = {f"model.{letters}.intgemm.alphas.bin": files.model}
    if files.src_vocab and files.trg_vocab:
        named[f"srcvocab.{letters}.spm"] = files.src_vocab
        named[f"trgvocab.{letters}.spm"] = files.trg_vocab
    elif files.vocab:
        named[f"vocab.{letters}.spm"] = files.vocab
    remote = []
    for name, file in named.items():
        chunks = partial(http_chunks, f"{base}/{quote(file.path)}")
        size, sha256 = file.uncompressed_size, file.uncompressed_hash
        remote.append(RemoteFile(name, chunks, size, sha256, gzipped=True))
    title = f"Firefox Translations {entry.architecture[:20]}"
    origin = Origin(title, files.model.uncompressed_hash, "MPL-2.0")
    return Offer("firefox", pair, origin, remote, entry.score(), released=entry.released)


def firefox_offers() -> dict[Langs, Offer]:
    """Firefox's best model for each pair. An entry that cannot be used is passed over.

    DHAA_MIRROR names a copy of Firefox's bucket, which then serves every file.
    """
    mirror = os.environ.get("DHAA_MIRROR", "").strip().rstrip("/")
    url = f"{mirror or FIREFOX_URL}/db/models.json"
    text = b"".join(bounded(http_chunks(url), url, MAX_SMALL_FILE))
    try:
        registry = msgspec.json.decode(text, type=_Registry)
    except (ValueError, RecursionError, msgspec.MsgspecError):
        raise SourceError(f"{url} is cut off, or is not a registry of models") from None
    entries = []
    for fields in chain.from_iterable(registry.models.values()):
        with suppress(msgspec.ValidationError):
            entries.append(msgspec.convert(fields, _Entry))
    offers, base = {}, mirror or registry.base_url.rstrip("/")
    for entry in sorted(entries, key=_Entry.rank):
        codes = (c.replace("-", "_") for c in (entry.source_language, entry.target_language))
        if (pair := parse_pair("-".join(codes))) and entry.files.model.uncompressed_hash:
            for source in pair[0], *_ALSO_READS.get(pair[0], ()):
                offers[source, pair[1]] = _firefox_offer(entry, (source, pair[1]), base)
    return offers


def _hub_chunks(url: str) -> Iterator[bytes]:
    from huggingface_hub import get_session

    try:
        with get_session().stream("GET", url, timeout=TIMEOUT, follow_redirects=True) as response:
            response.raise_for_status()
            yield from response.iter_bytes()
    except Exception as error:  # its HTTP library's errors come through as they are
        raise SourceError(f"could not get {url} ({first_line(error)})") from None


class _HubFiles:
    """The files of a repository on Hugging Face, all at the revision of the first one found."""

    def __init__(self, repository: str) -> None:
        self._repository = repository
        self.revision: str | None = None

    def find(self, name: str) -> RemoteFile | None:
        """A file with its published size and hash, or None if it or the repository is absent."""
        from huggingface_hub import errors, get_hf_file_metadata, hf_hub_url

        address = partial(hf_hub_url, self._repository, name)
        try:
            found = get_hf_file_metadata(address(revision=self.revision), timeout=TIMEOUT)
        except (errors.RepositoryNotFoundError, errors.EntryNotFoundError):
            return None
        except Exception as error:  # its HTTP library's errors come through as they are
            if getattr(getattr(error, "response", None), "status_code", None) == 404:
                return None
            cause = first_line(error)
            raise SourceError(f"could not get {self._repository} from the hub ({cause})") from None
        self.revision = self.revision or found.commit_hash
        # The ETag of a large file, such as the weights, is its SHA-256.
        sha256 = found.etag if re.fullmatch(_SHA256, found.etag or "") else None
        chunks = partial(_hub_chunks, address(revision=self.revision))
        return RemoteFile(name, chunks, found.size, sha256)


def _hub_offer(source: str, pair: Langs, repository: str, *vocabulary: str) -> Offer | None:
    hub = _HubFiles(repository)
    if not (config := hub.find("config.json")):
        return None
    weights = hub.find("model.safetensors") or hub.find("pytorch_model.bin")
    files = [file for file in (config, *map(hub.find, vocabulary), weights) if file]
    if len(files) < len(vocabulary) + 2:
        return None
    card, text = hub.find("README.md"), ""
    if card:
        text = b"".join(bounded(card.chunks(), card.name, 2**20)).decode(errors="replace")
    scores = _CARD_SCORE.findall(text)
    score = "BLEU {1} on {0}".format(*scores[-1]) if scores else None
    return Offer(source, pair, Origin(repository, hub.revision, card_licence(text)), files, score)


def _opus_mt_offer(pair: Langs) -> Offer | None:
    repository = f"Helsinki-NLP/opus-mt-{'-'.join(pair)}"
    return _hub_offer("opus-mt", pair, repository, "vocab.json", "source.spm", "target.spm")


def _t5_offer(name: str, pair: Langs) -> Offer | None:
    offer = _hub_offer(name, pair, f"google-t5/{name}", "spiece.model")
    return offer and offer._replace(prefix=f"translate English to {_T5_TARGETS[pair[1]]}: ")


def _t5_has(pair: Langs) -> bool:
    return pair[0] == "en" and pair[1] in _T5_TARGETS


def all_sources() -> dict[str, Source]:
    """The sources by name, best first. They fetch Firefox's registry at most once."""
    registry = cache(firefox_offers)
    return {
        "firefox": Source(lambda _: True, lambda pair: registry().get(pair)),
        # OPUS-MT's repositories are named by plain language codes, with no script or region.
        "opus-mt": Source(lambda pair: "".join(pair).isalpha(), _opus_mt_offer),
        "t5-base": Source(_t5_has, partial(_t5_offer, "t5-base")),
        "t5-small": Source(_t5_has, partial(_t5_offer, "t5-small")),
    }
