"""Translated files, kept for a while in a folder that replicas may share."""

import asyncio
import re
import secrets
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import portalocker

from dhaa_jax.server.protocol import Refusal

LIFETIME_SECONDS, SWEEP_SECONDS, MAX_BYTES = 600, 10, 2**29
_TOKEN = re.compile(r"[0-9a-f]{32}")
_PREFIX, _LOCK = "dhaa-serve-", "lock"


def _remove_abandoned_folders() -> None:
    """Delete the private folders of servers that were killed, whose locks the system has freed."""
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError, portalocker.LockException):
            with (folder / _LOCK).open("r+b") as lock:
                portalocker.lock(lock, portalocker.LOCK_EX | portalocker.LOCK_NB)
                was_held = bool(lock.read(1))  # A server that is starting has yet to lock it.
            if was_held:
                shutil.rmtree(folder)


@contextmanager
def private_folder() -> Iterator[Path]:
    """A temporary folder that is deleted at the end or, after a kill, by the next server."""
    _remove_abandoned_folders()
    with (
        tempfile.TemporaryDirectory(prefix=_PREFIX) as folder,
        Path(folder, _LOCK).open("wb", buffering=0) as lock,
    ):
        with suppress(portalocker.LockException):  # Some network file systems have no locks.
            portalocker.lock(lock, portalocker.LOCK_EX)
            lock.write(b"1")
        yield Path(folder)


class Downloads:
    """A folder of translated files. Each is named by a random token, so no request names a path."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.sweep()

    def sweep(self) -> int:
        """Delete the expired files, and return the total size of the others."""
        # The system may clear out a temporary folder that has been unused for days.
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        size = 0
        for file in self._folder.iterdir():
            with suppress(OSError):  # a replica that shares the folder may have deleted it
                if _TOKEN.fullmatch(file.name):
                    if time.time() - file.stat().st_mtime > LIFETIME_SECONDS:
                        file.unlink()
                    size += file.stat().st_size
        return size

    async def sweep_forever(self) -> None:
        """Delete files as they expire, whether or not any request comes."""
        while True:
            await asyncio.sleep(SWEEP_SECONDS)
            with suppress(OSError):
                await asyncio.to_thread(self.sweep)

    def store(self, data: bytes) -> str:
        """Write a file, and return its token."""
        if self.sweep() + len(data) > MAX_BYTES:
            raise Refusal(429, "too many translated files are waiting; try again in some minutes")
        # Nobody knows the token until the file is whole, and one that is cut off expires too.
        (self._folder / (token := secrets.token_hex(16))).write_bytes(data)
        return token

    def read(self, token: str) -> bytes:
        """The content of the file with that token."""
        with suppress(OSError):
            self.sweep()
            if _TOKEN.fullmatch(token):
                return (self._folder / token).read_bytes()
        raise Refusal(
            404,
            f"this translation is no longer on the server, which keeps one for "
            f"{LIFETIME_SECONDS // 60} minutes; translate the file again",
        )
