"""From a path to bytes and text: folders, archives, encodings, and the limits on them."""

import codecs
import gzip
import io
import os
import re
import zipfile
import zlib
from collections import deque
from collections.abc import Hashable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple

from dhaa_jax.errors import DhaaError

MAX_LINE = 1_000_000
MAX_WHOLE = 2**28
MAX_NESTING = 100
MAX_UNPACKED = 16 * 2**30
MAX_RATIO = 200
RATIO_APPLIES_FROM = 32 * 2**20
ONLY_CR = "its lines end in CR alone; save it with LF or CRLF line ends"

_USUAL = "utf-8", "cp1252", "utf-16"
_CODE_PAGES = {
    language: page
    for page, languages in {
        "cp1250": "bs cs hr hu pl ro sk sl sq",
        "cp1251": "be bg kk mk ru sr uk",
        "cp1253": "el",
        "cp1254": "az tr",
        "cp1255": "he",
        "cp1256": "ar fa ur",
        "cp1257": "et lt lv",
        "cp1258": "vi",
        "cp874": "th",
        "cp932": "ja",
        "cp949": "ko",
        "gb18030": "zh",
    }.items()
    for language in languages.split()
}
_LATIN_PAGES = "cp1250", "cp1252", "cp1254", "cp1257"
_UTF8_SEQUENCE = re.compile(rb"\A\xef\xbb\xbf|\xc3[\xa0-\xbf]|\xe2\x80[\x80-\xbf]")
_UNDECODED = re.compile("[\0\ud800-\udfff]")
_TOOLS_FOLDERS = {".dhaa", ".git", ".hg", ".svn", ".venv", "node_modules", "__pycache__"}
_NOTES = re.compile(r"(readme|licen[cs]e|copying|citation)\b|(thumbs\.db|desktop\.ini)$", re.I)


class ReadError(DhaaError):
    """A file that a flag such as `--encoding` would make readable.

    A caller that has no such flag names its own remedy, through `with_remedy`.
    """

    def __init__(self, problem: str, remedy: str, detail: str = "") -> None:
        super().__init__(problem, remedy, detail)
        self.problem, self.remedy, self.detail = problem, remedy, detail

    def __str__(self) -> str:
        return f"{self.problem}{self.remedy}{self.detail}"

    def with_remedy(self, remedy: str) -> "ReadError":
        """The same error, with other advice."""
        return ReadError(self.problem, remedy, self.detail)


class Opened(NamedTuple):
    """A file's unpacked bytes. `name` is for messages; `suffix` tells the format."""

    stream: IO[bytes]
    name: str
    suffix: str


def read_bytes(path: Path, most: int = -1) -> bytes:
    """A file's bytes, or at `most` so many."""
    try:
        with path.open("rb") as stream:
            return stream.read(most)
    except OSError as error:
        raise DhaaError(f"{path}: {error.strerror}") from None


def identity(path: Path) -> Hashable | None:
    """What a file has in common with every link to it, or None if there is no such file."""
    with suppress(OSError):
        status = path.stat()
        # Some network and cloud drives on Windows give every file the number 0.
        return (status.st_dev, status.st_ino) if status.st_ino else path.resolve()
    return None


def _can_list(path: Path) -> bool:
    """Whether a path is a folder that may be read. On Windows, `os.access` alone cannot tell."""
    with suppress(OSError), os.scandir(path):
        return os.access(path, os.X_OK)
    return False


def leads_outside(path: Path, folder: Path) -> bool:
    """Whether a path in a folder is a link to something that is not in it."""
    return path.is_symlink() and not path.resolve().is_relative_to(folder.resolve())


def files_below(folder: Path, without: Path | None = None, follow: bool = True) -> Iterator[Path]:
    """Yield a folder's files in order, but none in the folder `without` or in a tool's folder.

    Without `follow`, a link to a folder elsewhere is yielded like a file, and not entered.
    """

    def walk(parent: Path, excluded: set[object]) -> Iterator[Path]:
        for path in sorted(parent.iterdir()):
            if not _can_list(path):
                if path.is_file() or path.is_dir():
                    yield path
            elif path.name in _TOOLS_FOLDERS or identity(path) in excluded:
                continue
            elif not follow and leads_outside(path, folder):
                yield path
            else:
                yield from walk(path, excluded | {identity(path)})  # A link may lead to a parent.

    return walk(folder, {identity(folder), without and identity(without)})


def check_unpacked_size(path: Path, unpacked: int, packed: int) -> None:
    """Refuse an archive that unpacks to too many bytes, or to too many times its size."""
    if unpacked > MAX_UNPACKED:
        limit = f"{MAX_UNPACKED // 2**30} GiB"
    elif unpacked > max(RATIO_APPLIES_FROM, MAX_RATIO * packed):
        limit = f"{MAX_RATIO} times its packed size"
    else:
        return
    raise DhaaError(f"{path}: unpacks to more than the limit of {limit}; unpack it yourself")


def _corpus_member(archive: zipfile.ZipFile, path: Path) -> zipfile.ZipInfo:
    def could_be_corpus(member: zipfile.ZipInfo) -> bool:
        parts = PurePosixPath(member.filename).parts
        hidden = any(part.startswith(("_", ".")) for part in parts)
        return not (member.is_dir() or hidden or _NOTES.match(parts[-1]))

    members = list(filter(could_be_corpus, archive.infolist()))
    if not members:
        raise DhaaError(f"{path}: the archive holds no corpus file")
    if len(members) > 1:
        names = ", ".join(member.filename for member in members[:10])
        raise DhaaError(f"{path}: several files could be the corpus ({names}); unpack and name one")
    if members[0].flag_bits & 1:
        raise DhaaError(f"{path}: the archive has a password; unpack it yourself")
    return members[0]


@contextmanager
def open_file(path: Path) -> Iterator[Opened]:
    """Open a plain file, a `.gz`, or the one corpus file in a `.zip`."""
    stream: IO[bytes]
    try:
        with ExitStack() as stack:
            stream = stack.enter_context(path.open("rb"))
            name, inner = str(path), path.name
            if path.suffix.lower() == ".zip":
                archive = stack.enter_context(zipfile.ZipFile(stream))
                member = _corpus_member(archive, path)
                check_unpacked_size(path, member.file_size, path.stat().st_size)
                stream = stack.enter_context(archive.open(member))
                name, inner = f"{path} ({member.filename})", member.filename
            elif path.suffix.lower() == ".gz":
                stream = io.BufferedReader(stack.enter_context(gzip.GzipFile(fileobj=stream)))
                # A gzip header does not give the true size, so measure before keeping anything.
                while stream.read(2**22):
                    check_unpacked_size(path, stream.tell(), path.stat().st_size)
                stream.seek(0)
                inner = path.stem
            yield Opened(stream, name, PurePosixPath(inner).suffix.lower())
    except (zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError, NotImplementedError) as e:
        raise DhaaError(f"{path}: damaged or unreadable archive: {e}") from None
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
        raise DhaaError(f"{path}: {error.strerror}") from None


def decode(stream: IO[bytes], encoding: str) -> io.TextIOWrapper:
    """Read a stream as text. Only LF ends a line, and undecodable bytes become surrogates."""
    try:
        return io.TextIOWrapper(stream, encoding, errors="surrogateescape", newline="\n")
    except LookupError:
        raise DhaaError(f"--encoding {encoding}: no such text encoding") from None


def code_page(language: str | None) -> str:
    """The Windows code page of a language."""
    return _CODE_PAGES.get((language or "").partition("-")[0], "cp1252")


def find_encoding(pattern: str, head: bytes) -> str | None:
    """The encoding that the pattern's last group finds in a file's head, if Python knows it."""
    found = re.search(pattern, head.decode("latin-1"))
    with suppress(LookupError):
        return codecs.lookup(found.groups()[-1]).name if found else None
    return None


def _is_garbled(text: str, encoding: str) -> bool:
    """Whether a text that was read in a guessed code page shows that it is in another one.

    Another script comes out as long runs of accents and signs, or with capitals inside its words.
    """
    foreign = len(re.findall(r"[^\0-\x7f]", text))
    if encoding in _LATIN_PAGES:
        odd = re.findall(r"[^\0-\x7f\xa0]{4,}|[ƒ‚][^\s\d]", text)
        return 3 * sum(len(run) for run in odd if len(set(run)) > 1) > max(foreign, 8)
    words = re.findall(r"[^\W\d_a-zA-Z]{2,}", text)
    odd = [word for word in words if word[1:] != word[1:].lower() and not word.isupper()]
    return 3 * len(odd) > len(words)


def decode_text(
    data: bytes, name: str, encoding: str | None, declared: str | None, language: str | None
) -> str:
    """The text of a whole file, which keeps its line ends and any byte-order mark.

    Unless the user names an `encoding`, it is Unicode, or else in the encoding that the file has
    `declared`, or else in the Windows code page of its `language`.
    """
    if not encoding and b"\0" not in data:
        with suppress(UnicodeError):
            return data.decode()
    from charset_normalizer import from_bytes  # slow to import

    legacy = declared or code_page(language)
    is_guessed = not (encoding or declared)
    if not encoding:
        # A file with UTF-8's own sequences in it is damaged UTF-8, and no code page would suit it.
        damaged = legacy in ("cp1252", "cp1250") and _UTF8_SEQUENCE.search(data)
        allowed = ["utf_8", "utf_16", "utf_32", *([] if damaged else [legacy])]
        found = from_bytes(data, cp_isolation=allowed, threshold=1e9, preemptive_behaviour=False)
        best = min(found, key=lambda match: not match.encoding.startswith("utf"), default=None)
        encoding = best.encoding.replace("_", "-") if best else "utf-8"
    with suppress(UnicodeError, LookupError):
        if not _UNDECODED.search(text := data.decode(encoding)):
            if is_guessed and not encoding.startswith("utf") and _is_garbled(text, legacy):
                problem = f"{name}: neither UTF-8 nor {legacy} text; "
                raise ReadError(problem, "name the file's encoding with --encoding")
            return text
    deque(read_lines(io.BytesIO(data), name, encoding, len(data)), maxlen=0)  # names the line
    raise ReadError(f"{name}: not {encoding} text; ", "name the file's encoding with --encoding")


def read_whole(stream: IO[bytes], name: str, encoding: str) -> str:
    """The text of a format that is parsed in one piece, with LF for each line end."""
    data = stream.read(MAX_WHOLE + 1)
    if len(data) > MAX_WHOLE:
        raise DhaaError(f"{name}: over the limit of {MAX_WHOLE // 2**20} MiB for its format")
    return "\n".join(read_lines(io.BytesIO(data), name, encoding, MAX_WHOLE))


def read_lines(stream: IO[bytes], name: str, encoding: str, limit: int = MAX_LINE) -> Iterator[str]:
    """Yield each line without its LF or CRLF. Any other control character is text."""
    text = decode(stream, encoding)
    others = [f"--encoding {other}" for other in _USUAL if other != codecs.lookup(encoding).name]
    remedy = f"name the file's encoding, as in {' or '.join(others[:2])}"
    number = 0
    try:
        while raw := text.readline(limit + 2):
            number += 1
            line = raw.rstrip("\r\n").removeprefix("\ufeff")
            if found := _UNDECODED.search(line):
                nul = "holds a NUL, so it is damaged or " if found[0] == "\0" else ""
                place = f"byte {ord(found[0]) & 0xFF:#04x}, which is character {found.start() + 1}"
                problem = f"{name}, line {number}: {nul}not {encoding} text; "
                raise ReadError(problem, remedy, f"; or mend {place}")
            if number == 1 and "\r" in line and not raw.endswith("\n"):
                raise DhaaError(f"{name}: {ONLY_CR}")
            if len(line) > limit or (len(raw) > limit + 1 and not raw.endswith("\n")):
                raise DhaaError(f"{name}, line {number}: over the limit of {limit:,} characters")
            yield line
    except UnicodeError:
        problem = f"{name}, at or after line {number + 1}: not {encoding} text; "
        raise ReadError(problem, remedy) from None
    finally:
        text.close()
