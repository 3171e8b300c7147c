"""The translating path needs nothing that only POSIX has, and bears with Windows's own ways."""

import errno
import os
import re
import signal
import sys
import time
from pathlib import Path
from unittest.mock import Mock

import portalocker
import pytest
import requests

from dhaa_jax import DhaaError, Translator
from dhaa_jax.text.files.reading import files_below, identity
from dhaa_jax.text.files.writing import atomic_write, new_folder
from dhaa_jax.translation.pulling import installing
from tests.helpers import contents, finish, spawn

# Libraries choose their own way for each system, so they are imported before the names go.
WITHOUT_POSIX = """
import asyncio, os, platformdirs, portalocker, select, signal, sys, threading, warnings
def hang_as_windows_does(event, arguments):
    if event == "import" and arguments[0] in ("numpy", "scipy"):
        assert threading.active_count() == 1, "a thread may be reading standard input"
for module, names in {
    os: "sched_getaffinity sched_setscheduler fork register_at_fork getuid geteuid fchmod chown "
    "lockf pread pwrite fdatasync mkfifo statvfs killpg setsid nice posix_fadvise",
    signal: "SIGHUP SIGPIPE SIGKILL SIGQUIT SIGUSR1 SIGALRM alarm setitimer pthread_sigmask",
    select: "select",
}.items():
    for name in names.split():
        vars(module).pop(name, None)
sys.modules.update(dict.fromkeys(["fcntl", "grp", "pwd", "resource", "termios"]))
warnings.filterwarnings("error", category=EncodingWarning, module="dhaa_jax")
for stream in sys.stdout, sys.stderr:
    stream.reconfigure(encoding="cp1252", newline="\\r\\n")
sys.addaudithook(hang_as_windows_does)
from dhaa_jax.cli.main import main
for command in sys.argv[1:]:
    try:
        main(command.split())
    except SystemExit as ended:
        assert not ended.code, command
"""
LINE = "Open `řádek` now."


def without_posix(folder, *commands):
    return spawn(["-X", "warn_default_encoding", "-c", WITHOUT_POSIX, *commands], cwd=folder)


def test_the_commands_run_without_posix_and_write_the_same_bytes(tmp_path, monkeypatch):
    monkeypatch.setenv("DHAA_MODELS", str(tmp_path / "models"))
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "a.md").write_bytes(f"{LINE}\r\n".encode())
    (pulled := tmp_path / "models" / "de-en").mkdir(parents=True)
    (pulled / installing.RECEIPT).touch()
    commands = "translate en-es", "translate en-es in --out out", "models --remove de-en"
    process = without_posix(tmp_path, *commands, "serve en-es --port 0")
    try:
        process.stdin.buffer.write(f"{LINE}\r\n".encode())
        process.stdin.close()
        process.stdin = None
        [expected] = Translator.load("en-es").translate([LINE])
        assert process.stdout.buffer.readline() == f"{expected}\n".encode()
        url = next(
            found[1] for line in process.stderr if (found := re.match("Serving at (.*)", line))
        )
        answer = requests.post(f"{url}translate", json={"q": LINE, "source": "en", "target": "es"})
        assert answer.json()["translatedText"] == expected
    finally:
        process.send_signal(signal.SIGTERM)
        finish(process)
    assert (tmp_path / "out" / "a.md").read_bytes() == f"{expected}\r\n".encode()
    assert not pulled.exists()


@pytest.mark.parametrize("code", [errno.EPIPE, errno.EINVAL])
def test_a_reader_that_leaves_ends_the_command_quietly(dhaa, tmp_path, monkeypatch, code):
    (tmp_path / "in.txt").write_bytes(b"42")
    monkeypatch.setattr(sys, "stderr", sys.stderr)  # Click wraps both streams.
    monkeypatch.setattr(sys, "stdout", Mock(flush=Mock(side_effect=OSError(code, "closed"))))
    assert dhaa("translate", "en-es", tmp_path / "in.txt") == (1, "", "")


def test_an_empty_folder_is_filled_where_no_rename_may_replace_it(tmp_path, monkeypatch):
    def rename(source, target, rename=os.rename):
        if Path(target).is_dir():
            raise PermissionError("Access is denied")
        rename(source, target)

    monkeypatch.setattr(os, "rename", rename)
    monkeypatch.setattr(os, "replace", rename)
    (out := tmp_path / "out").mkdir()
    with new_folder(out) as staging:
        (staging / "file").touch()
    assert list(files_below(tmp_path)) == [out / "file"]


def test_a_file_that_another_program_has_open_is_waited_for_but_not_for_ever(tmp_path, monkeypatch):
    refusals = [PermissionError(13, "Access is denied")] * 8

    def replace(source, target, replace=os.replace):
        if refusals:
            raise refusals.pop()
        replace(source, target)

    monkeypatch.setattr(os, "replace", replace)
    monkeypatch.setattr(time, "sleep", lambda _: None)
    (out := tmp_path / "out").write_bytes(b"old")
    with pytest.raises(DhaaError, match="out: could not be written: Access is denied"):
        atomic_write(out, "new")
    assert (contents(tmp_path), len(refusals)) == ({out: b"old"}, 2)
    atomic_write(out, "new")
    assert contents(tmp_path) == {out: b"new"}


@pytest.fixture
def pages(tmp_path):
    """The files a/page.md and b/page.md."""
    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / "page.md").touch()
    return [tmp_path / name / "page.md" for name in "ab"]


def test_files_are_told_apart_on_a_drive_that_does_not_number_them(pages, tmp_path, monkeypatch):
    def stat(path, stat=os.stat, **options):
        mode, _, *rest = stat(path, **options)
        return os.stat_result((mode, 0, *rest))

    monkeypatch.setattr(os, "stat", stat)
    assert list(files_below(tmp_path)) == pages
    assert identity(pages[0]) == identity(tmp_path / "b/../a/page.md") != identity(pages[1])


def test_a_forbidden_folder_does_not_hide_the_others(pages, tmp_path, monkeypatch):
    def forbidding_a(list_folder):
        def listed(path):
            if Path(path) == tmp_path / "a":
                raise PermissionError("Access is denied")
            return list_folder(path)

        return listed

    monkeypatch.setattr(os, "scandir", forbidding_a(os.scandir))
    monkeypatch.setattr(os, "listdir", forbidding_a(os.listdir))
    assert list(files_below(tmp_path)) == [tmp_path / "a", pages[1]]


def test_a_pull_waits_for_another_however_often_the_lock_is_refused(tmp_path, monkeypatch):
    refusals, said = [portalocker.AlreadyLocked()] * 3, []

    def lock(*_):
        if refusals:
            raise refusals.pop()

    monkeypatch.setenv("DHAA_MODELS", str(tmp_path))
    monkeypatch.setattr(portalocker, "lock", lock)
    installing.install([], said.append)
    assert (refusals, said) == ([], ["Waiting for another pull to end."])
