"""A long input to `dhaa translate`, which forked processes share."""

import os
import signal
import sys
import time
from pathlib import Path

import pytest

from tests.helpers import finish, spawn

pytest.importorskip("_dhaa_native")
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")

COMMAND = "-m", "dhaa_jax", "translate", "en-es", "--beam", 1, "--threads"
# Most lines need no search, which keeps these tests quick.
LINES = [f"I have {n} <b>red</b> cats." if n % 25 == 0 else str(n) for n in range(6000)]


def workers_of(process):
    return [
        int(pid)
        for pid in Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
    ]


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def test_workers_print_what_one_thread_prints_up_to_a_bad_line(tmp_path):
    lines = [*LINES, "and then " * 90, "", "The end."]
    (file := tmp_path / "in.en").write_bytes("\n".join(lines).encode() + b"\n\xff\n")
    flags = "--n-best", 1, "--heads", 3  # The model was not trained with three, and warns once.
    one, three = (finish(spawn([*COMMAND, n, file, *flags]), 1) for n in (1, 3))
    assert three == one
    assert one[1].count("may do badly") == 1
    assert [row.split("\t")[0] for row in one[0].splitlines()] == [str(n) for n in range(1, 6004)]
    assert "warning: line 6001 has" in one[1]
    assert "line 6004: not utf-8" in one[1]


@pytest.fixture
def driven():
    """The command on a pipe that stays open, once it has answered a long input with workers."""
    process = spawn([*COMMAND, 2])
    for _ in range(20):
        process.stdin.write("".join(f"{n}\n" for n in range(4000)))
        process.stdin.flush()
        assert [process.stdout.readline() for _ in range(4000)] == [f"{n}\n" for n in range(4000)]
        if workers := workers_of(process):
            break
    assert len(workers) == 2
    yield process, workers
    process.kill()


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_workers_answer_a_single_line_at_once_and_end_with_the_command(driven, number, status):
    process, workers = driven
    process.stdin.write("7\n")
    process.stdin.flush()
    assert process.stdout.readline() == "7\n"
    process.send_signal(number)
    assert process.wait(60) == status
    deadline = time.monotonic() + 60
    while any(map(is_running, workers)) and time.monotonic() < deadline:
        time.sleep(0.02)
    assert not any(map(is_running, workers))
    assert "Traceback" not in finish(process, status)[1]


def test_a_worker_that_is_killed_gives_an_error_and_no_hang(driven):
    process, workers = driven
    for pid in workers:
        os.kill(pid, signal.SIGKILL)
    process.stdin.write("7\n")
    assert "fewer --threads" in finish(process, 1)[1]
