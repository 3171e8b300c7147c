"""Translated files, kept for a while in a folder that replicas may share."""

import re
import secrets
import time
from contextlib import suppress
from pathlib import Path

from dhaa_jax.formats.writing import atomic_write
from dhaa_jax.server.protocol import Refusal

KEPT_SECONDS, MOST_BYTES = 600, 2**29
_TOKEN = re.compile(r"[0-9a-f]{32}")


class Downloads:
    """A file is known by a random token alone, so no request names a path."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._folder = folder

    def sweep(self) -> int:
        """Remove the old ones, and give the size of the rest."""
        size = 0
        for file in self._folder.iterdir():
            with suppress(OSError):  # another replica may have been first
                if _TOKEN.fullmatch(file.name):
                    if time.time() - file.stat().st_mtime > KEPT_SECONDS:
                        file.unlink()
                    size += file.stat().st_size
        return size

    def keep(self, data: bytes) -> str:
        """Its token."""
        if self.sweep() + len(data) > MOST_BYTES:
            raise Refusal(429, "too many translated files are waiting; try again in some minutes")
        atomic_write(self._folder / (token := secrets.token_hex(16)), data)
        return token

    def read(self, token: str) -> bytes:
        """Its content."""
        self.sweep()
        with suppress(OSError):
            if _TOKEN.fullmatch(token):
                return (self._folder / token).read_bytes()
        raise Refusal(404, f"there is no such file; one is kept for {KEPT_SECONDS // 60} minutes")
