"""An output on disk, with its lock and the texts that updates took out of it.

The output and its lock must change together. Both are first written to pending files, the output
first. Renaming the pending output commits the change. So after a crash, a pending lock is valid
only if no pending output is left.
"""

import hashlib
import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from dhaa_jax.errors import DhaaError
from dhaa_jax.text.files.reading import read_bytes
from dhaa_jax.text.files.writing import atomic_write, rename, write_new
from dhaa_jax.translation.documents.lock import Record, read_lock, write_lock

FOLDER = ".dhaa"
# Builds copy these folders whole, hidden files included, if they are beside a project's settings.
_SHIPPED = {"public", "static", "assets", "resources", "Resources", "res", "webapp", "wwwroot"}
_PROJECTS = "package.json", "pubspec.yaml", "hugo.toml", "hugo.yaml", "config.toml", ".vitepress"
_MOST_DEPTH = 6


def file_hash(path: Path) -> str:
    """A short hash of a file of any size."""
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:12]


def _is_shipped(folder: Path) -> bool:
    """Whether a project's build would copy the folder whole, and a lock in it too."""
    if folder.name not in _SHIPPED:
        return False
    marks = (folder.parent / name for name in (*_PROJECTS, ".git"))
    return folder.parent.name == "main" or any(map(Path.exists, marks))


def _write(path: Path, content: bytes | Path, mode: int | None) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    write_new(path, content, mode)


class Output:
    """A file that we write. A symbolic link is followed."""

    def __init__(self, path: Path) -> None:
        self.path, self._real = path, Path(os.path.realpath(path))
        shipped = next(filter(_is_shipped, self._real.parents[:_MOST_DEPTH]), None)
        root = (shipped or self._real).parent
        self._stem = root / FOLDER / self._real.relative_to(root)
        self.lock, self._next_lock = self._beside(".lock"), self._beside(".next")
        self._next = self._real.with_name(f".{self._real.name}.next")

    def _beside(self, suffix: str) -> Path:
        return self._stem.with_name(self._stem.name + suffix)

    def _current_lock(self) -> Path:
        was_committed = self._next_lock.exists() and not self._next.exists()
        return self._next_lock if was_committed else self.lock

    def has_lock(self) -> bool:
        """Whether an earlier run has recorded the file."""
        return self._current_lock().exists()

    def records(self) -> list[Record]:
        """What the lock records. There is nothing if the lock or the output is missing."""
        lock = self._current_lock()
        return read_lock(read_bytes(lock), lock) if lock.exists() and self._real.exists() else []

    def _mode(self, source: Path | None) -> int | None:
        """The output's mode, or for a new one its source's, which keeps a private file so."""
        for file, more in ((self._real, 0), (source, stat.S_IWUSR)):
            if file and file.is_file():
                return stat.S_IMODE(file.stat().st_mode) & 0o777 | more
        return None

    def require_writable(self) -> None:
        """Refuse a read-only output."""
        is_writable = (self._mode(None) or 0) & 0o222 and os.access(self._real, os.W_OK)
        if self._real.exists() and not is_writable:
            raise DhaaError(f"{self.path} is read-only, so it is left alone")

    def keep_texts(self, units: Iterable[dict[str, Any]]) -> Path:
        """Add what people wrote for some units to the file of replaced texts, and give its path."""
        path = self._beside(".replaced.txt")
        if not path.exists():
            _write(path, b"", (self._mode(None) or 0o666) & 0o666)
        kept = read_bytes(path)
        for unit in units:
            entry = f"## {unit['place']}: {', '.join(unit['flags'])}\n{unit['earlier']}\n\n"
            if (data := entry.encode(errors="replace")) not in kept:
                kept += data
        atomic_write(path, kept)
        return path

    def keep_file(self) -> Path:
        """Copy the whole output to beside its lock, and give the copy's path."""
        path = self._beside(f".{file_hash(self._real)}{self._real.suffix}")
        _write(path, self._real, self._mode(None))
        return path

    def _discard_pending(self) -> None:
        for pending in (self._next_lock, self._next):  # A pending lock alone would seem valid.
            if pending.exists():
                pending.unlink()

    def commit(
        self, content: bytes | Path | None, records: list[Record], source: Path | None
    ) -> None:
        """Replace the lock, and with it the output if it has new `content`."""
        lock = write_lock(records)
        try:
            if self._current_lock() == self._next_lock:
                rename(self._next_lock, self.lock)
            self._discard_pending()
            self.lock.parent.mkdir(parents=True, exist_ok=True)
            if content is not None:
                _write(self._next, content, mode := self._mode(source))
                _write(self._next_lock, lock, mode and mode & 0o666)
                rename(self._next, self._real)
                rename(self._next_lock, self.lock)
            elif not self.lock.exists() or read_bytes(self.lock).splitlines() != lock.splitlines():
                atomic_write(self.lock, lock)
        except OSError as error:
            with suppress(OSError):
                if self._next.exists():
                    self._discard_pending()
            raise DhaaError(f"{self.path}: could not be written: {error.strerror}") from None

    def remove(self) -> None:
        """Delete the output and its lock."""
        self.path.unlink()
        self._current_lock().unlink()
