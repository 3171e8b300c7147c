"""What clients send and get. Every client is given the address on loopback."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import unquote

import pytest
import requests
from deep_translator import LibreTranslator
from libretranslatepy import LibreTranslateAPI
from lxml import html
from prometheus_client.parser import text_string_to_metric_families

from dhaa_jax.server.protocol import MAX_FILE
from tests.server.conftest import KEY
from tests.stubs import bundled, bundled_pipeline

TEXTS = ["I like tea.", "Where is the station? I have 2.5 hours.", ""]
FORM = "application/x-www-form-urlencoded"


def translated(text):
    return bundled().translate([text])[0]


def test_the_real_clients_work_unchanged(server):
    expected, client = translated(TEXTS[0]), LibreTranslateAPI(server.url, KEY)
    assert client.translate(TEXTS[0], "en", "es") == expected
    assert client.detect("No sé lo que es la casa.")[0]["language"] == "es"
    assert client.languages()[0] == {"code": "en", "name": "English", "targets": ["es"]}
    other = LibreTranslator("en", "es", api_key=KEY, custom_url=server.url)
    assert other.translate(TEXTS[0]) == expected


def test_lists_alternatives_auto_and_the_extensions(server):
    terms, speed = {"tea": "mate"}, bundled_pipeline().model.speed_presets[-1].speed
    answer = server.post(q=TEXTS, source="auto", glossary=terms, speed=speed).json()
    records = bundled().records(TEXTS, glossary=terms, speed=speed)
    for ours, theirs in (("translatedText", "text"), ("confidence",) * 2, ("flags",) * 2):
        assert answer[ours] == [record[theirs] for record in records]
    assert (answer["speed"], answer["detectedLanguage"][0]["language"]) == (speed, "en")
    answer = server.post(q=TEXTS[0], alternatives=2).json()
    [best] = bundled().n_best(TEXTS[:1], 3)
    assert [answer["translatedText"], *answer["alternatives"]] == [text for text, _ in best]


@pytest.mark.parametrize("source", ["en", "auto"])
@pytest.mark.parametrize("format", ["text", "html"])
@pytest.mark.parametrize("q", [[], [""], ""], ids=repr)
def test_nothing_to_translate_comes_back_as_it_is(server, q, format, source):
    answer = server.post(q=q, format=format, source=source, alternatives=2, sentences=True)
    assert answer.json()["translatedText"] == q


@pytest.mark.parametrize(
    ("body", "media_type"),
    [
        ("q=José likes tea.".encode(), FORM),
        (b"q=Jos%C3%A9+likes+tea.", FORM),
        ("q=José+likes%20tea.".encode(), None),
        (b"q=Jos%E9+likes+tea.", FORM + "; charset=ISO-8859-1"),
        ('{"q": "José likes tea."}'.encode(), FORM),
        ('\n {"q": "José likes tea."}'.encode(), "text/plain"),
        ('{"q": "José likes tea."}'.encode("utf-8-sig"), "application/json"),
        ('{"q": "José likes tea."}'.encode("utf-16"), "Application/JSON"),
        (
            '--x\r\nContent-Disposition: form-data; name="q"\r\n\r\n'
            "José likes tea.\r\n--x--\r\n".encode(),
            "multipart/form-data; boundary=x",
        ),
    ],
    ids=range(9),
)
def test_accents_arrive_whole_however_they_are_sent(server, body, media_type):
    address, headers = (
        f"{server.url}translate?target=es&api_key={KEY}",
        {"Content-Type": media_type},
    )
    answer = requests.post(address, body, headers=headers).json()
    assert answer["translatedText"] == translated("José likes tea.")
    assert "José" in answer["translatedText"]


@pytest.mark.parametrize(
    ("query", "body"), [("", b"q=Jos\xe9"), ("", b'{"q": "Jos\xe9"}'), ("&q=Jos%E9", b"")]
)
def test_text_in_an_unnamed_legacy_encoding_is_refused_and_not_garbled(server, query, body):
    response = requests.post(f"{server.url}translate?target=es&api_key={KEY}{query}", body)
    assert (response.status_code, "not UTF-8" in response.json()["error"]) == (400, True)


@pytest.mark.parametrize("blank", [None, ""])
@pytest.mark.parametrize(
    "field", ["format", "alternatives", "source", "speed", "glossary", "sentences"]
)
def test_a_null_or_empty_field_gets_its_default(server, field, blank):
    assert server.post(q=TEXTS[0], **{field: blank}).json()["translatedText"] == translated(
        TEXTS[0]
    )


@pytest.mark.parametrize(("asked", "given"), [(8, 7), (10**6, 7), ("3", 3), (-1, 0)])
def test_any_number_of_alternatives_may_be_asked_for(server, asked, given):
    answer = server.post(q="Where is the old station?", alternatives=asked).json()
    assert len(answer.get("alternatives", [])) == given


def test_html_keeps_its_markup(server):
    page = "<p class=a>I like tea.</p><script>no</script>"
    answer = server.post(q=page, format="html").json()
    assert answer["translatedText"] == page.replace(TEXTS[0], translated(TEXTS[0]))


@pytest.mark.parametrize(
    "tail", ["a <b and", "<a ", "x < y", "<!-- open", "</", '<a href="x', "&#"]
)
def test_malformed_html_is_translated_too(server, tail):
    answer = server.post(q=f"<p>I like tea.</p>{tail}", format="html").json()
    assert answer["translatedText"].startswith(f"<p>{translated(TEXTS[0])}</p>")
    assert len(answer["translatedText"]) > len(f"<p>{translated(TEXTS[0])}</p>")


@pytest.mark.parametrize(
    "text",
    [
        "Hello [X6X], you have [X22X] new messages.",
        "[X0X] deleted the file [X21X].",
        "Open the [X9X]settings[X22X] page.",
        "[X0X][X2X] of [X8X]",
        "[X0X]",
    ],
)
def test_weblates_placeholders_come_back_whole(server, text):
    fields = {"q": text, "source": "en", "target": "es", "api_key": KEY}
    answer = requests.post(server.url + "translate", fields).json()["translatedText"]
    placeholders = re.compile(r"\[X\d+X\]")
    assert sorted(placeholders.findall(answer)) == sorted(placeholders.findall(text))
    assert not set("[]") & set(placeholders.sub("", answer))


def test_mastodons_mentions_hashtags_links_and_emoji_come_back_whole(server):
    mention = (
        '<span class="h-card" translate="no"><a href="https://social.example/@garden" '
        'class="u-url mention">@<span>garden</span></a></span>'
    )
    hashtag = '<a href="/tags/book" class="mention hashtag" rel="tag">#<span>book</span></a>'
    link = (
        '<a href="https://example.org/green/house"><span class="invisible">https://</span>'
        '<span class="ellipsis">example.org/green/</span><span class="invisible">house</span></a>'
    )
    emoji, bare = '<span translate="no">:cat:</span>', '<a href="/u">@<span>river</span></a>'
    posts = [
        f"<p>I love this {hashtag} from {mention} {emoji}</p>",
        f"<p>Thanks {bare} for the flowers.<br>See {link} today.</p>",
        "",
    ]
    answer = server.post(q=posts, source="auto", format="html").json()
    assert [found["language"] for found in answer["detectedLanguage"]] == ["en"] * 3
    for post, result in zip(posts, answer["translatedText"], strict=True):
        for part in (mention, hashtag, link, emoji, bare):
            assert result.count(part) == post.count(part)
    words = html.fromstring("".join(answer["translatedText"])).text_content()
    assert ("flores" in words, "love" in words) == (True, False)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("../a b.md", "a b.es.md"),
        ("Tom's Film (2020).en.md", "Tom's Film (2020).es.md"),
        ("C:\\notes\\año #1 100%?.MD", "año #1 100%?.es.MD"),
        ("Film.eng.forced.md", "Film.es.forced.md"),
        ("notes.old.md", "notes.old.es.md"),
        ("a\u202eb.md", "a_b.es.md"),
    ],
)
def test_a_file_is_translated_and_keeps_its_name(server, name, expected):
    answer = server.upload(name, "> I like tea.\n", source="auto").json()
    link = answer["translatedFileUrl"]
    assert (link.startswith(server.url), unquote(link.rpartition("/")[2])) == (True, expected)
    assert requests.get(link).content.decode() == f"> {translated(TEXTS[0])}\n"
    assert answer["characters"] == len(TEXTS[0])
    assert requests.get(server.url + "download_file/keys/a").status_code == 404


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_an_upload_in_any_usual_encoding_gives_the_same_text(server, encoding):
    subtitles = "1\r\n00:00:01,000 --> 00:00:02,000\r\nJosé doesn’t like tea.\r\n"
    links = [
        server.upload("a.srt", subtitles.encode(name)).json()["translatedFileUrl"]
        for name in ("utf-8", encoding)
    ]
    clean, other = (requests.get(link).content.decode("utf-8-sig") for link in links)
    assert (other, "José" in other) == (clean, True)


@pytest.mark.parametrize(
    ("name", "content", "status", "cause"),
    [
        ("a.txt", b"", 400, "is empty"),
        ("a.srt", b"\r\n", 400, "is empty"),
        ("a.txt", "".encode("utf-8-sig"), 400, "is empty"),
        ("pom.xml", b"<project/>", 400, "suffix of its format"),
        ("a.pdf", b"%PDF", 400, "must end in .txt"),
        ("a.docx", b"I like tea.", 400, "a.docx"),
        ("a.txt", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\1", 400, "a.txt"),
        ("a.txt", b"a" * (MAX_FILE + 1), 413, "limit of 10 MiB"),
    ],
    ids=range(8),
)
def test_a_bad_file_gets_its_cause_and_no_advice_about_flags(server, name, content, status, cause):
    response = server.upload(name, content)
    error = response.json()["error"]
    assert (response.status_code, cause in error, "--" in error) == (status, True, False)


@pytest.mark.parametrize(
    ("fields", "status", "cause"),
    [
        ({"api_key": "wrong"}, 403, "api_key"),
        ({"api_key": "\ud800"}, 403, "api_key"),
        ({"api_key": None}, 403, "api_key"),
        ({"q": None}, 400, "q: missing"),
        ({"q": ["a", 1]}, 400, "q: expected a text"),
        ({"q": "\ud800"}, 400, "q: "),
        ({"q": "a" * 100_001}, 400, "limit of 100,000 characters"),
        ({"q": [""] * 1001}, 400, "at most 1,000"),
        ({"target": "fr"}, 400, "this server has en to es"),
        ({"target": "\udfff"}, 400, "target: "),
        ({"speed": -1}, 400, "speed"),
        ({"speed": "nan"}, 400, "speed: "),
        ({"format": "pdf"}, 400, "format: expected text or html"),
        ({"glossary": "/etc/passwd"}, 400, "glossary: "),
        ({"glossary": '"/etc/passwd"'}, 400, "glossary: "),
        ({"glossary": '{"a":' * 9999}, 400, "glossary: "),
        ({"glossary": {"a": " "}}, 400, "blank term"),
        ({"glossary": {"Hi": "\ud800"}}, 400, "glossary: "),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_a_bad_request_gets_its_cause(server, fields, status, cause):
    response = server.post(**{"q": "Hi."} | fields)
    assert (response.status_code, cause in response.json()["error"]) == (status, True)


@pytest.mark.parametrize(
    "kind",
    [
        "application/json",
        "multipart/form-data; boundary=x",
        "multipart/form-data",
        "text/plain",
        FORM + "; charset=hex",
    ],
)
def test_a_malformed_body_is_never_the_servers_fault(server, kind):
    for body in (b"", b"[1]", b'{"q":', b"[" * 99_999, b"--x\r\n\xff\r\n--x", b"q=&" * 2000):
        for route in ("translate", "translate_file", "detect"):
            response = requests.post(
                server.url + route, body, params={"api_key": KEY}, headers={"Content-Type": kind}
            )
            assert (response.status_code, "error" in response.json()) == (400, True)


def test_the_schema_and_the_metrics_describe_the_server(server):
    for path, operations in requests.get(server.url + "openapi.json").json()["paths"].items():
        [method] = operations
        status = requests.request(method, server.url + path[1:]).status_code
        assert status == {"get": 200, "post": 403}[method]
    families = text_string_to_metric_families(requests.get(server.url + "metrics").text)
    counted = [s.labels for f in families for s in f.samples if s.name == "dhaa_requests_total"]
    assert {"route": "/translate", "status": "403"} in counted


def test_a_form_may_hold_a_list_and_a_glossary(server):
    glossary = {"tea": "mate"}
    fields = {"q": TEXTS, "target": "es", "api_key": KEY, "glossary": json.dumps(glossary)}
    answer = requests.post(server.url + "translate", fields).json()
    assert answer["translatedText"] == bundled().translate(TEXTS, glossary=glossary)


def test_answers_do_not_depend_on_the_load(server):
    texts = [f"We saw {n} red cats near the old door." for n in range(60)]
    with ThreadPoolExecutor(20) as pool:
        found = list(pool.map(lambda text: server.post(q=text).json()["translatedText"], texts))
    assert found == bundled().translate(texts)
