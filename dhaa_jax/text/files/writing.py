"""Writing to a folder so that neither a crash nor a second process can spoil it."""

import os
import shutil
import stat
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from dhaa_jax.errors import DhaaError, warn

_LOCK = ".lock"
_PARTIAL = ".partial"
_RETRY_SECONDS = 0.01, 0.03, 0.1, 0.3, 1.0


def rename(source: Path, target: Path) -> None:
    """Rename a file onto another, with retries, since Windows refuses while either is open.

    Virus scanners and indexers briefly open each new file.
    """
    for seconds in _RETRY_SECONDS:
        with suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(seconds)
    source.replace(target)


def write_new(path: Path, content: bytes | Path, mode: int | None) -> None:
    """Create a file from bytes or from another file, and flush it to the disk.

    At no time does the file have more permissions than its `mode`.
    """
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode or 0o666)) as file:
        if isinstance(content, bytes):
            file.write(content)
        else:
            with content.open("rb") as stream:
                shutil.copyfileobj(stream, file)
        file.flush()
        os.fsync(file.fileno())
    if mode:
        path.chmod(mode)


def atomic_write(path: Path, content: str | bytes) -> None:
    """Replace a file so that a reader, or a crash, sees the old one or the new one.

    The file keeps its mode, and a symbolic link is followed. Of two writers, the last one wins.
    """
    real = Path(os.path.realpath(path))
    partial = real.with_name(f".{real.name[:50]}.{os.urandom(6).hex()}{_PARTIAL}")
    mode = None
    with suppress(OSError):
        mode = stat.S_IMODE(real.stat().st_mode)
    try:
        write_new(partial, content.encode() if isinstance(content, str) else content, mode)
        rename(partial, real)
    except OSError as error:
        raise DhaaError(f"{path}: could not be written: {error.strerror}") from None
    finally:
        with suppress(OSError):
            partial.unlink()


@contextmanager
def locked(folder: Path) -> Iterator[Callable[[], None]]:
    """Create a folder and lock it against other processes, until the block or process ends.

    It yields a function to call before each write, which raises if the folder has been replaced.
    """
    import portalocker  # not needed for translating, which should start quickly

    folder.mkdir(parents=True, exist_ok=True)
    with (folder / _LOCK).open("ab") as file:

        def check_lock() -> None:
            with suppress(OSError):
                if os.path.samestat(os.fstat(file.fileno()), (folder / _LOCK).stat()):
                    return
            raise DhaaError(f"{folder} was removed or replaced during the run, which stops here")

        try:
            portalocker.lock(file, portalocker.LOCK_EX | portalocker.LOCK_NB)
        except portalocker.AlreadyLocked:
            raise DhaaError(f"{folder} is in use by another run") from None
        except portalocker.LockException:
            warn(f"{folder} cannot be locked on its file system; start no second run in it")
        yield check_lock


@contextmanager
def new_folder(folder: Path) -> Iterator[Path]:
    """Yield a temporary folder to fill, which is renamed to `folder` once it is complete."""
    if folder.is_file() or any(folder.glob("*")):
        raise _occupied(folder)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=f".{folder.name}-") as scratch:
        staging = Path(scratch) / "new"
        staging.mkdir()
        yield staging
        with suppress(FileNotFoundError):
            folder.rmdir()  # Windows does not rename onto a folder, even an empty one.
        staging.rename(folder)


def _occupied(folder: Path) -> DhaaError:
    return DhaaError(f"{folder} already holds other files; give a new or empty folder")


def require_unused(folder: Path) -> None:
    """Refuse an output folder that already holds files, other than our lock and leftovers."""
    if folder.is_file() or any(
        entry.name not in (_LOCK, ".DS_Store") and entry.suffix != _PARTIAL
        for entry in folder.glob("*")
    ):
        raise _occupied(folder)
