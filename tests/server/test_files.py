"""What the answer for a file says of it, while it is translated and afterwards."""

import io
import json
import re
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from dhaa_jax import DhaaError
from dhaa_jax.server import app
from tests.server.conftest import PATIENCE, eventually, stub_model

ODD = "Где вокзал"
FINISHED_PO = 'msgid "Tea"\nmsgstr "Té"\n'


def docx_with_a_comment():
    def part(root, text):
        space = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"
        return f'<w:{root} xmlns:w="{space}"><w:p><w:r><w:t>{text}</w:t></w:r></w:p></w:{root}>'

    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        archive.writestr("word/document.xml", part("document", "I like tea."))
        archive.writestr("word/comments.xml", part("comments", "Is this true?"))
    return data.getvalue()


def numbered(count):
    return "".join(f"The door number {n} is open.\n\n" for n in range(count))


@pytest.mark.parametrize(
    ("name", "content", "place", "source"),
    [
        ("a.srt", f"1\n01:02:03,000 --> 01:02:04,000\n{ODD}?\n", "at 1:02:03", f"{ODD}?"),
        ("a.json", f'{{"a": {{"b": "{ODD}, {{name}}?"}}}}', "a.b", f"{ODD}, {{name}}?"),
        ("a.md", f"I\nlike\ntea.\n\n*{ODD}* `ls -l`?\n", None, f"{ODD} `ls -l`?"),
        ("a.html", f"<p>I\nlike\ntea.</p>\n<p>{ODD}<br>{ODD}?</p>", None, f"{ODD} {ODD}?"),
        ("a.pot", f'msgid "Go"\nmsgstr ""\n\nmsgid "{ODD} %s"\nmsgstr ""\n', None, f"{ODD} %s"),
    ],
    ids=range(5),
)
def test_a_doubt_is_whole_and_can_be_found_in_the_download(server, name, content, place, source):
    answer = server.upload(name, content).json()
    [doubt] = (doubt for doubt in answer["flags"] if ODD in doubt["source"])
    assert doubt["source"] == source
    assert all(code in doubt["text"] for code in re.findall(r"\{name}|`ls -l`|%s", source))
    if place:
        assert doubt["place"] == place
    else:
        lines = requests.get(answer["translatedFileUrl"]).content.decode().splitlines()
        assert ODD in lines[int(doubt["place"].removeprefix("line ")) - 1]


@pytest.mark.parametrize(
    ("name", "content", "note", "skipped"),
    [
        ("a.docx", docx_with_a_comment(), "skipped: comments", ["Is this true?"]),
        ("a.po", FINISHED_PO, "All the messages had a translation already", []),
        ("a.po", FINISHED_PO + '\nmsgid "Go"\nmsgstr ""\n', "1 of the messages had", []),
        ("a.html", '<p>Go.</p><p translate="no">Acme Tea</p>', "marked as not", ["Acme Tea"]),
        ("a.json", '{"a": 1}', "No text to translate", []),
    ],
    ids=range(5),
)
def test_the_answer_says_what_was_left_alone_and_why(server, name, content, note, skipped):
    answer = server.upload(name, content).json()
    assert [note in found for found in answer["notes"]] == [True]
    assert [unit["source"] for unit in answer["skipped"]] == skipped


def test_advice_on_utf_8_is_only_for_a_file_in_another_encoding(server):
    assert "UTF-8" not in server.upload("pom.xml", "<project/>").json()["error"]
    assert "as UTF-8" in server.upload("a.md", "café".encode() + b"\xe9").json()["error"]


def streamed(running, text):
    return requests.post(
        running.url + "translate_file?source=en&target=es",
        files={"file": ("a.txt", text)},
        headers={"Accept": "application/x-ndjson"},
        stream=True,
        timeout=PATIENCE,
    )


@pytest.mark.parametrize("ending", ["answer", "error", "departure"])
def test_progress_comes_in_lines_until_the_end(serve, monkeypatch, ending):
    monkeypatch.setattr(app, "PROGRESS_SECONDS", 0.02)
    seen_half = threading.Event()

    def write(text):
        if "number 700" in text:
            seen_half.wait(PATIENCE)
            if ending == "error":
                raise DhaaError("it went wrong")
        return text

    running, lines = serve(model := stub_model("en", "es", write)), []
    with streamed(running, numbered(1500)) as response:
        for line in response.iter_lines():
            lines.append(json.loads(line))
            if (lines[-1].get("progress") or 0) > 0.3:
                if ending == "departure":
                    break
                seen_half.set()
    shares = [line["progress"] or 0 for line in lines[:-1]]
    assert shares == sorted(shares)
    if ending == "answer":
        assert requests.get(lines[-1]["translatedFileUrl"]).text == numbered(1500)
    elif ending == "error":
        assert lines[-1] == {"status": 400, "error": "it went wrong"}
    else:
        eventually(lambda: not running.service.documents)
        seen_half.set()
        assert running.upload("a.txt", "Hi." + " " * 6000).ok
        assert not any("number 1499" in text for text in model.route.engine.seen)


def test_a_small_file_does_not_wait_for_large_ones(serve):
    begun, small_is_queued = threading.Event(), threading.Event()
    model = stub_model("en", "es", lambda text: (begun.set(), small_is_queued.wait(30), text)[-1])
    running = serve(model)
    with ThreadPoolExecutor() as pool:
        large = [pool.submit(running.upload, "a.txt", numbered(1500)) for _ in range(2)]
        eventually(lambda: begun.is_set() and running.service.documents == 2)
        small = pool.submit(running.upload, "b.txt", "I like tea." + " " * 6000)
        eventually(lambda: running.service.documents == 3)
        small_is_queued.set()
        assert all(answer.result().ok for answer in (small, *large))
    seen = model.route.engine.seen
    assert seen.index("I like tea.") < seen.index("The door number 1499 is open.")
