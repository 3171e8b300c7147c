import re
from contextlib import contextmanager

import pytest

from tests.helpers import spawn

KEY = "a-key"


@contextmanager
def serving(*arguments):
    """A server on a free port of loopback: its process, and its address with a final slash."""
    process = spawn(["-m", "dhaa_jax", "serve", "en-es", "--port", 0, *arguments])
    try:
        yield (
            process,
            re.fullmatch(r"Serving at (http://127.0.0.1:\d+/)\n", process.stderr.readline())[1],
        )
    finally:
        process.kill()
        process.communicate()


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    (keys := tmp_path_factory.mktemp("keys") / "keys").write_text(
        f"other\r\n{KEY}\r\n", "utf-8-sig"
    )
    with serving("--keys", keys, "--origin", "https://app.example/") as (_, address):
        yield address
