"""Starting and stopping, and what clients leave behind: connections, work and files."""

import json
import os
import signal
import socket
import sys
import tempfile
import threading
from urllib.parse import urlsplit

import pytest
import requests

from dhaa_jax import DhaaError
from dhaa_jax.server import downloads, listener, reading
from tests.server.conftest import PATIENCE, eventually, serving, stub_model


def connected(url, data):
    connection = socket.create_connection(("127.0.0.1", urlsplit(url).port), PATIENCE)
    connection.sendall(data)
    return connection


def posting(body, declared=None, route="translate", headers=""):
    head = f"POST /{route} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n{headers}"
    return f"{head}Content-Length: {declared or len(body)}\r\n\r\n".encode() + body


def test_an_oversized_body_is_refused_before_it_is_sent(server):
    with connected(server.url, posting(b"", 10**9)) as connection:
        assert b" 413 " in connection.recv(100)


def test_connections_that_do_nothing_are_closed(serve, monkeypatch):
    monkeypatch.setattr(listener, "IDLE_SECONDS", 0.2)
    monkeypatch.setattr(reading, "BODY_SECONDS", 0.5)
    running = serve()
    running.uvicorn.config.timeout_keep_alive = 10 * PATIENCE
    health = b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n"
    starts = {b"": b"", health[:25]: b"", health + health[:25]: b"200", posting(b"{", 9): b"408"}
    for connection, status in [(connected(running.url, data), s) for data, s in starts.items()]:
        with connection:
            assert connection.makefile("rb").read()[9:12] == status


def test_an_answer_that_is_never_read_does_not_block_a_shutdown(serve, monkeypatch):
    monkeypatch.setattr(listener, "IDLE_SECONDS", 0.2)
    running = serve()
    (running.folder / (token := "0" * 32)).write_bytes(bytes(2**25))
    request = f"GET /download_file/{token}/a HTTP/1.1\r\nHost: localhost\r\n\r\n"
    with connected(running.url, request.encode()) as connection:
        assert connection.recv(12).endswith(b"200")
        running.stop()


def test_slow_work_is_not_taken_for_an_idle_connection(serve, monkeypatch):
    monkeypatch.setattr(listener, "IDLE_SECONDS", 0.2)
    running = serve(stub_model("en", "es", lambda _: threading.Event().wait(0.7) or "Hola."))
    assert running.post(q="Hello.").json()["translatedText"] == "Hola."


@pytest.mark.parametrize("kind", ["text", "html", "file"])
def test_a_long_request_is_dropped_when_its_client_leaves(serve, kind):
    begun, left = threading.Event(), threading.Event()
    model = stub_model("en", "es", lambda _: (begun.set(), left.wait(PATIENCE), "Hola.")[-1])
    engine = model.route.engine
    engine.chunk_count = lambda characters, _: 1 + characters // 500
    running, text = serve(model), " ".join(["The old door is open."] * 1000)
    if kind == "file":
        body = f'--x\r\nContent-Disposition: form-data; name="file"; filename="a.txt"\r\n\r\n{text}'
        request = posting(
            f"{body}\r\n--x--\r\n".encode(),
            route="translate_file?target=es",
            headers="Content-Type: multipart/form-data; boundary=x\r\n",
        )
    else:
        request = posting(json.dumps({"q": text, "target": "es", "format": kind}).encode())
    with connected(running.url, request):
        assert begun.wait(PATIENCE)
    eventually(lambda: 'status="499"' in requests.get(running.url + "metrics").text)
    left.set()
    # This one is long too, so it waits in the same queue until the first is over.
    last = "Hi." + " " * 6000
    assert (running.post(q=last) if kind == "text" else running.upload("a.txt", last)).ok
    assert len(engine.seen) < 100


def test_an_expired_file_is_deleted_though_no_request_comes(serve, monkeypatch):
    monkeypatch.setattr(downloads, "SWEEP_SECONDS", 0.02)
    running = serve()
    link = running.upload("a.txt", "Hi.").json()["translatedFileUrl"]
    [stored], other = running.folder.iterdir(), running.folder / "notes.txt"
    other.touch()
    for file in (other, stored):
        os.utime(file, (0, 0))
    eventually(lambda: not stored.exists())
    response = requests.get(link)
    assert (response.status_code, "again" in response.json()["error"]) == (404, True)
    assert other.exists()


def test_a_folder_that_the_system_cleared_away_is_made_again(serve):
    running = serve()
    running.folder.rmdir()
    assert requests.get(running.upload("a.txt", "Hi.").json()["translatedFileUrl"]).ok


def test_a_taken_port_gets_advice(server):
    with pytest.raises(DhaaError, match=f"using port {server.port}; give another --port"):
        listener.listen("127.0.0.1", server.port)


def test_on_macos_the_advice_names_what_holds_port_5000(monkeypatch):
    def taken(*_, **__):
        raise OSError(listener.errno.EADDRINUSE, "")

    monkeypatch.setattr(socket, "create_server", taken)
    monkeypatch.setattr(sys, "platform", "darwin")
    with pytest.raises(DhaaError, match="AirPlay Receiver"):
        listener.listen("127.0.0.1", 5000)


@pytest.mark.slow
def test_the_command_checks_keys_and_sites_finishes_its_work_and_logs_no_text(tmp_path):
    (keys := tmp_path / "keys").write_text("# my team\r\nmy key\r\n", "utf-8-sig")
    fields = {"q": ["The secret door is open."] * 900, "target": "es", "api_key": "my key"}
    request = posting(json.dumps(fields).encode())
    arguments = "--keys", keys, "--origin", "https://app.example/"
    with serving(*arguments) as (process, url), connected(url, request) as connection:
        connected(url, request).close()

        def status(key, **headers):
            address = f"{url}translate?q=secret&target=es&api_key={key}"
            return requests.post(address, headers=headers).status_code

        assert (status("my"), status("my key", Host="other.example")) == (403, 403)
        assert status("my key", Origin="https://app.example") == 200
        process.send_signal(signal.SIGTERM)
        answer = connection.makefile("rb").read().partition(b"\r\n\r\n")[2]
        assert len(json.loads(answer)["translatedText"]) == 900
        assert (process.communicate(timeout=PATIENCE), process.returncode) == (("", ""), 0)


def test_the_files_of_a_killed_server_go_at_the_next_start(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))

    def kept():
        return [file for file in tmp_path.glob("*/*") if file.name != "lock"]

    with serving() as (process, url):
        requests.post(url + "translate_file?target=es", files={"file": ("a.txt", "Hi.")})
        with downloads.private_folder():  # Another server leaves those of a living one alone.
            assert len(kept()) == 1
        process.kill()
        process.wait()
    assert len(kept()) == 1
    with downloads.private_folder():
        assert kept() == []
    assert list(tmp_path.iterdir()) == []
