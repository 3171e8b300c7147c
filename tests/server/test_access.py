"""Keys, and requests from other sites. Every name here is only a header: none is resolved."""

import pytest
import requests

from dhaa_jax import DhaaError
from dhaa_jax.server.access import Access, normalized_origin, read_keys
from dhaa_jax.server.protocol import Refusal

METHODS = "GET", "OPTIONS"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_keys_file_has_one_key_a_line_and_no_comment_is_one(tmp_path, encoding, newline):
    lines = ["# my team keys", "", " two words ", "ana  # until May", "\t#old", "a#b", "clé"]
    (path := tmp_path / "keys").write_bytes(newline.join(lines).encode(encoding))
    assert read_keys(path) == ["two words", "ana", "a#b", "clé"]


@pytest.mark.parametrize("content", ["", " \n", "# none yet\n"])
def test_a_file_without_keys_does_not_leave_the_server_open(tmp_path, content):
    (path := tmp_path / "keys").write_text(content)
    with pytest.raises(DhaaError, match="holds no key"):
        read_keys(path)


def test_only_a_whole_key_is_accepted():
    access = Access(["two words", "None", "?"], [])
    access.check_key("two words\n")
    for key in ("two", "", None, ["two words"], "\ud800"):
        with pytest.raises(Refusal, match="api_key"):
            access.check_key(key)


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:5000"}, 200),
        ({"Host": "dhaa.LOCALHOST"}, 200),
        ({"Host": "[::1]:5000"}, 200),
        ({"Host": "app.example"}, 200),
        ({"Host": "other.example"}, 403),
        ({"Host": "localhost.other.example"}, 403),
        ({"Host": "other.example", "Origin": "http://other.example"}, 403),
        ({"Host": "other.example", "X-Forwarded-Host": "localhost"}, 403),
        ({"Host": "localhost@other.example"}, 400),
        ({"Host": "[::1"}, 400),
        ({"Origin": "https://other.example", "Content-Type": "text/plain"}, 403),
        ({"Origin": "null", "Content-Type": "text/plain"}, 403),
        ({"Origin": "http://127.0.0.1:1", "Sec-Fetch-Site": "same-site"}, 403),
        ({"Origin": "http://app.example"}, 403),
        ({"Origin": "https://app.example"}, 200),
        ({"Origin": "http://localhost:8080", "Host": "localhost:8080"}, 200),
        ({"Origin": "https://proxy.example", "Sec-Fetch-Site": "same-origin"}, 200),
        ({"Origin": "moz-extension://0a1b"}, 200),
        ({"Origin": "chrome-extension://abcd"}, 200),
    ],
    ids=lambda value: " ".join(value.values()) if isinstance(value, dict) else value,
)
def test_other_sites_are_refused(server, headers, status):
    assert server.post(q="Hi.", headers=headers).status_code == status
    for route in ("", "metrics"):
        assert requests.get(server.url + route, headers=headers).status_code == status


def test_cors_is_for_the_named_origins(server):
    def allowed(origin):
        headers = {"Origin": origin, "Access-Control-Request-Method": "POST"}
        answers = (requests.request(m, server.url + "health", headers=headers) for m in METHODS)
        return {answer.headers.get("Access-Control-Allow-Origin") for answer in answers}

    assert allowed("https://app.example") == {"https://app.example"}
    assert allowed("https://other.example") == {None}


def test_a_server_on_a_network_has_any_name_and_a_star_allows_any_origin_but_no_other_name():
    on_network, starred = Access([], [], None), Access([], ["*"])
    on_network.check_site({"host": "translator:5000", "origin": "http://translator:5000"})
    starred.check_site({"host": "localhost", "origin": "https://other.example"})
    with pytest.raises(Refusal, match="another site"):
        on_network.check_site({"host": "translator:5000", "origin": "https://other.example"})
    with pytest.raises(Refusal, match=r"--origin http://other\.example:8080"):
        starred.check_site({"host": "other.example:8080"})


def test_an_origin_is_taken_as_people_write_it():
    for url in ("https://app.example/", "HTTPS://App.Example:443/page?a=1"):
        assert normalized_origin(url) == "https://app.example"
    assert normalized_origin("http://[::1]:8080") == "http://[::1]:8080"
    with pytest.raises(DhaaError, match=r"as in https://app\.example"):
        normalized_origin("app.example")
