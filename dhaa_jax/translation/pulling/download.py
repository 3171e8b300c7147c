"""Downloading a file within limits of size and time, and checking its published hash."""

import gzip
import hashlib
import time
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from http.client import HTTPException
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit
from urllib.request import Request, urlopen

from dhaa_jax.errors import DhaaError
from dhaa_jax.storage.convert.hub import first_line

TIMEOUT = 30.0  # seconds of silence
MAX_FILE = 2**30  # T5-base, the largest model on offer, has 892 MB.
MAX_SMALL_FILE = 2**25  # a registry, or a file whose size is not published
_SLOWEST = 2000  # bytes a second, below which a download is given up
_CHUNK = 2**20


class SourceError(DhaaError):
    """A source cannot be reached, or what it sent is not what it published."""


class RemoteFile(NamedTuple):
    """A file to download. `size` and `sha256`, where published, are those of the unpacked file.

    It is saved as `name`, which this package chooses, so a source cannot name a path here.
    """

    name: str
    chunks: Callable[[], Iterator[bytes]]
    size: int | None = None
    sha256: str | None = None
    gzipped: bool = False


def http_chunks(url: str) -> Iterator[bytes]:
    """Yield the body of an HTTP response as it arrives."""
    try:
        if urlsplit(url).scheme not in ("http", "https"):
            raise ValueError("it is not an http or https address")
        # Unless gzip is accepted, a storage bucket may unpack a gzipped file on the way.
        accepted = "gzip" if url.endswith(".gz") else "identity"
        with urlopen(Request(url, headers={"Accept-Encoding": accepted}), timeout=TIMEOUT) as body:
            yield from iter(partial(body.read1, _CHUNK), b"")
    except (OSError, HTTPException, ValueError) as error:
        raise SourceError(f"could not get {url[:200]} ({first_line(error)})") from None


def bounded(chunks: Iterator[bytes], name: str, limit: int) -> Iterator[bytes]:
    """Yield the chunks, unless they pass `limit` bytes or arrive too slowly."""
    started, size = time.monotonic(), 0
    for chunk in chunks:
        if (size := size + len(chunk)) > limit:
            raise SourceError(f"{name} is larger than the {limit:,} bytes that it may have")
        if time.monotonic() - started > TIMEOUT + size / _SLOWEST:
            raise SourceError(f"{name} is arriving too slowly")
        yield chunk


def _save(chunks: Iterator[bytes], path: Path, progress: Callable[[int], None]) -> str:
    """Write the chunks to a new file, and return its SHA-256."""
    digest = hashlib.sha256()
    with path.open("xb") as stream:
        for chunk in chunks:
            digest.update(chunk)
            stream.write(chunk)
            progress(stream.tell())
    return digest.hexdigest()


def _unpack(packed: Path, path: Path, limit: int) -> str:
    """Unpack at most `limit` bytes of a gzipped file to a new one, and return their SHA-256."""
    try:
        with gzip.open(packed) as stream:
            chunks = iter(partial(stream.read, _CHUNK), b"")
            return _save(bounded(chunks, path.name, limit), path, lambda _: None)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise SourceError(f"{path.name} arrived cut off or damaged") from None


def download(file: RemoteFile, folder: Path, progress: Callable[[int], None]) -> None:
    """Save a file in a folder, unpacked. `progress` is given the bytes that have arrived."""
    path, limit = folder / file.name, MAX_SMALL_FILE if file.size is None else file.size
    if limit > MAX_FILE:
        raise SourceError(f"{file.name} has {limit:,} bytes, over the limit of {MAX_FILE:,}")
    if file.gzipped:
        packed = folder / f"{file.name}.gz"
        # Data that cannot be compressed grows a little.
        _save(bounded(file.chunks(), file.name, limit + limit // 100 + 1000), packed, progress)
        sha256 = _unpack(packed, path, limit)
        packed.unlink()
    else:
        sha256 = _save(bounded(file.chunks(), file.name, limit), path, progress)
    if file.size not in (None, path.stat().st_size):
        raise SourceError(f"{file.name} arrived cut off")
    if file.sha256 and file.sha256.lower() != sha256:
        raise SourceError(f"{file.name} does not have its published hash")
