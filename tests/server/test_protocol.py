"""A real server on loopback. Every client is given its address."""

import json
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest
import requests
from deep_translator import LibreTranslator
from libretranslatepy import LibreTranslateAPI
from prometheus_client.parser import text_string_to_metric_families

from tests.server.conftest import KEY, serving
from tests.stubs import bundled, bundled_pipeline

TEXTS = ["I like tea.", "Where is the station? I have 2.5 hours.", ""]


def post(url, route="translate", **fields):
    return requests.post(
        url + route, json={"source": "en", "target": "es", "api_key": KEY} | fields
    )


def test_the_real_clients_work_unchanged(url):
    [expected] = bundled().translate(TEXTS[:1])
    client = LibreTranslateAPI(url, KEY)
    assert client.translate(TEXTS[0], "en", "es") == expected
    assert client.detect("No sé lo que es la casa.")[0]["language"] == "es"
    assert client.languages()[0] == {"code": "en", "name": "English", "targets": ["es"]}
    assert LibreTranslator("en", "es", api_key=KEY, custom_url=url).translate(TEXTS[0]) == expected


def test_lists_alternatives_auto_and_our_own_fields(url):
    terms, speed = {"tea": "mate"}, bundled_pipeline().model.speed_presets[-1].speed
    answer = post(url, q=TEXTS, source="auto", glossary=terms, speed=speed).json()
    records = bundled().records(TEXTS, glossary=terms, speed=speed)
    for ours, theirs in (("translatedText", "text"), ("confidence",) * 2, ("flags",) * 2):
        assert answer[ours] == [record[theirs] for record in records]
    assert (answer["speed"], answer["detectedLanguage"][0]["language"]) == (speed, "en")
    answer, [found] = post(url, q=TEXTS[0], alternatives=2).json(), bundled().n_best(TEXTS[:1], 3)
    assert [answer["translatedText"], *answer["alternatives"]] == [text for text, _ in found]


def test_html_and_files(url):
    [tea] = bundled().translate(TEXTS[:1])
    page = "<p class=a>I like tea.</p><script>no</script>"
    assert post(url, q=page, format="html").json()["translatedText"] == page.replace(TEXTS[0], tea)
    fields, upload = {"target": "es", "api_key": KEY}, {"file": ("../a b.md", "# I like tea.\n")}
    link = requests.post(url + "translate_file", fields, files=upload).json()["translatedFileUrl"]
    assert (link.startswith(url), link.endswith("/a%20b.es.md")) == (True, True)
    assert requests.get(link).content.decode() == f"# {tea}\n"
    assert requests.get(url + "download_file/keys/a").status_code == 404


@pytest.mark.parametrize(
    ("fields", "status", "cause"),
    [
        ({"api_key": "wrong"}, 403, "api_key"),
        ({"api_key": "\ud800"}, 403, "api_key"),
        ({"q": None}, 400, "q: "),
        ({"q": ["a", 1]}, 400, "q: "),
        ({"q": "\ud800"}, 400, "q: "),
        ({"q": "a" * 100_001}, 400, "limit of 100,000 characters"),
        ({"q": [""] * 1001}, 400, "length <= 1000"),
        ({"target": "fr"}, 400, "this server has en to es"),
        ({"speed": 999}, 400, "speed must be at most"),
        ({"glossary": "/etc/passwd"}, 400, "glossary: "),
        ({"glossary": {"a": " "}}, 400, "blank term"),
        ({"q": "<a ", "format": "html"}, 400, "bad HTML"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_request_gets_its_cause(url, fields, status, cause):
    response = post(url, **{"q": "Hi."} | fields)
    assert (response.status_code, cause in response.json()["error"]) == (status, True)


@pytest.mark.parametrize(
    "kind", ["application/json", "multipart/form-data; boundary=x", "text/plain"]
)
@pytest.mark.parametrize(
    "body", [b"", b"[1]", b'{"q":', b"[" * 99_999, b"--x\r\n\xff\r\n--x"], ids=len
)
def test_a_malformed_body_is_never_the_servers_fault(url, kind, body):
    for route in ("translate", "translate_file", "detect"):
        response = requests.post(
            url + route, body, params={"api_key": KEY}, headers={"Content-Type": kind}
        )
        assert (response.status_code, "error" in response.json()) == (400, True)


def begun(url, body, declared):
    connection = socket.create_connection(("127.0.0.1", urlsplit(url).port))
    head = "POST /translate HTTP/1.1\r\nHost: a\r\nConnection: close\r\n"
    head += f"Content-Length: {declared}\r\n\r\n"
    connection.sendall(head.encode() + body)
    return connection


def test_an_oversized_body_is_refused_before_it_is_sent(url):
    with begun(url, b"", 10**9) as connection:
        assert b" 413 " in connection.recv(100)


def test_cors_is_for_named_origins_and_the_schema_and_metrics_describe_the_server(url):
    def allowed(origin):
        return requests.get(url + "health", headers={"Origin": origin}).headers.get(
            "Access-Control-Allow-Origin"
        )

    assert (allowed("https://app.example"), allowed("https://other.example")) == (
        "https://app.example",
        None,
    )
    for path, operations in requests.get(url + "openapi.json").json()["paths"].items():
        [method] = operations
        assert (
            requests.request(method, url + path[1:]).status_code
            == {"get": 200, "post": 403}[method]
        )
    families = text_string_to_metric_families(requests.get(url + "metrics").text)
    counted = [s.labels for f in families for s in f.samples if s.name == "dhaa_requests_total"]
    assert {"route": "/translate", "status": "403"} in counted


def test_answers_do_not_depend_on_the_load(url):
    texts = [f"We saw {n} red cats near the old door." for n in range(60)]
    with ThreadPoolExecutor(20) as pool:
        found = list(pool.map(lambda text: post(url, q=text).json()["translatedText"], texts))
    assert found == bundled().translate(texts)


def test_sigterm_finishes_what_was_accepted_and_no_text_is_logged():
    body = json.dumps({"q": ["The secret door is open."] * 900, "target": "es"}).encode()
    with serving() as (process, url), begun(url, body, len(body)) as connection:
        begun(url, body, len(body)).close()
        assert requests.post(url + "translate?q=secret&target=es").ok
        process.send_signal(signal.SIGTERM)
        answer = connection.makefile("rb").read().partition(b"\r\n\r\n")[2]
        assert len(json.loads(answer)["translatedText"]) == 900
        assert (process.communicate(timeout=30), process.returncode) == (("", ""), 0)
