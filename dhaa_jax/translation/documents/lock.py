"""The lock file, which records what each unit of an output was made from. It holds only hashes.

Its first line is `dhaa-lock 1`. Every other line is a `Record`, in the order of the source.
"""

import hashlib
import zlib
from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import Literal, NamedTuple, TypeAlias, get_args

from dhaa_jax.errors import DhaaError
from dhaa_jax.text.words import find_words

State: TypeAlias = Literal["model", "person", "outdated", "failed", "added", "dropped"]
"""Who wrote a unit's translation, or what else is known of it.

An `outdated` translation awaits a person's check, a `failed` one is still in the source's words,
and an `added` one has no source. A line is `dropped` if a person has joined it to another.
"""

VERSION = 1
NONE = "-"
_BUCKETS, _LETTERS = 32, "0123456789abcdefghijklmnopqrstuvwxyz"
_GIT_CONFLICT = "<<<<<<<", "|||||||", "=======", ">>>>>>>"


class Record(NamedTuple):
    """What is known of a unit: mostly hashes."""

    key: str  # of its keys in a catalogue; in prose, `text` or `markup`
    source: str
    output: str  # as it stood after the last run
    state: State
    frame: str = NONE  # of the source's markup or comments around it
    sketch: str = NONE  # by which a corrected paragraph is recognised

    def is_personal(self, output: str) -> bool:
        """Whether the unit, whose hash is now `output`, holds a person's work."""
        return output != self.output or self.state not in ("model", "failed")


def digest(*values: object) -> str:
    """A short hash of some texts or keys."""
    data = "\0".join(map(str, values)).encode(errors="surrogatepass")
    return hashlib.sha256(data).hexdigest()[:12]


@lru_cache(2**14)
def _word_trigrams(word: str) -> list[int]:
    word = f" {word.lower()} "
    return [zlib.crc32(word[at : at + 3].encode(errors="replace")) for at in range(len(word) - 2)]


def trigrams(text: str) -> set[int]:
    """A hash of each three letters that stand together in a text's words."""
    return {trigram for word in find_words(text) for trigram in _word_trigrams(word[0])}


def sketch(text: str) -> str:
    """A MinHash of a text's trigrams: similar texts have the same letters in most places."""
    if not (found := trigrams(text)):
        return NONE
    letters = ["."] * _BUCKETS
    for trigram in sorted(found, reverse=True):  # The least of each bucket is written last.
        letters[trigram % _BUCKETS] = _LETTERS[trigram // _BUCKETS % len(_LETTERS)]
    return "".join(letters)


def features(letters: str) -> Collection[object]:
    """A sketch as a set, which can be compared as trigrams are."""
    return {pair for pair in enumerate(letters) if pair[1] in _LETTERS}


def write_lock(records: Iterable[Record]) -> bytes:
    """A lock file. Fields at the end of a line are left out if they are empty."""
    lines = (" ".join(record).rstrip(f" {NONE}") for record in records)
    return "\n".join([f"dhaa-lock {VERSION}", *lines, ""]).encode()


def read_lock(data: bytes, name: object) -> list[Record]:
    """The records of a lock file. Of a conflict in git, both sides are read."""
    records, is_lock = [], False
    for number, line in enumerate(data.decode("utf-8-sig", "replace").splitlines(), 1):
        if not (fields := line.split()) or line.startswith(_GIT_CONFLICT):
            continue
        if fields[0] == "dhaa-lock" and len(fields) == 2 and fields[1].isdecimal():
            if fields[1] != str(VERSION):
                raise DhaaError(f"{name} has the format {fields[1]}; upgrade dhaa to read it")
            is_lock = True
        elif is_lock and 4 <= len(fields) <= len(Record._fields) and fields[3] in get_args(State):
            records.append(Record._make([*fields, NONE, NONE][: len(Record._fields)]))
        else:
            raise DhaaError(
                f"{name}, line {number}: the lock is damaged; restore it, or delete it to have "
                "the output adopted as it is"
            )
    return records
