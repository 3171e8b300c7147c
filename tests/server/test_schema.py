"""Requests generated from the OpenAPI document get answers that fit it, and never a 500."""

import json
import os
from copy import deepcopy

import pytest
import requests
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis_jsonschema import from_schema
from jsonschema import Draft202012Validator

from dhaa_jax.server.protocol import openapi
from dhaa_jax.translation.documents.formats import SUFFIXES
from tests.server.conftest import KEY, PATIENCE

DOCUMENT = openapi()
OPERATIONS = [
    (path, media_type)
    for path, item in DOCUMENT["paths"].items()
    for media_type in item.get("post", {}).get("requestBody", {}).get("content", ())
]
EXAMPLES = int(os.environ.get("DHAA_TEST_EXAMPLES", 30))
# Random strings are seldom a key, a language or markup, so most requests get some of these.
FRAGMENTS = ["I like tea. ", "<p>", "</b>", "<a ", "&", "{0}", "[X1X]", "\n", "# ", '"', "{", "\0"]
TEXTS = st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=5), max_size=8).map("".join)
PLAUSIBLE = {
    "api_key": st.just(KEY),
    "source": st.sampled_from(["en", "auto", "es"]),
    "target": st.just("es"),
    "speed": st.floats(0.5, 2.5),
    "q": TEXTS | st.lists(TEXTS, max_size=3),
    "glossary": st.dictionaries(st.sampled_from(["tea", "{0}", "<p>"]), st.just("mate")),
    "file": TEXTS.map("I like tea.{}".format),
}
ANY_VALUE = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=9),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=3,
)


@st.composite
def requests_from(draw, generated, names):
    """Fields that fit the schema. Most are then made plausible, and one may be made anything."""
    fields = draw(generated)
    kept = draw(st.sampled_from([None] * len(names) + names))
    for name in names:
        if name in PLAUSIBLE and name != kept and (name in fields or name == "api_key"):
            fields[name] = draw(PLAUSIBLE[name])
    if draw(st.integers(0, 3)) == 3:
        fields[draw(st.sampled_from(names))] = draw(ANY_VALUE)
    return fields


def encoded(fields, media_type, suffix):
    """The keyword arguments with which `requests` sends the fields as that media type."""
    if media_type == "application/json":
        return {"data": json.dumps(fields), "headers": {"Content-Type": media_type}}
    items = [
        (name, (item if isinstance(item, str) else json.dumps(item)).encode(errors="surrogatepass"))
        for name, value in fields.items()
        for item in (value if isinstance(value, list) else [value])
    ]
    if media_type != "multipart/form-data":
        return {"data": items}
    return {"files": [(n, (f"a{suffix}" if n == "file" else None, data)) for n, data in items]}


def check_answer(operation, response):
    declared = operation["responses"][str(response.status_code)]["content"]
    media_type = response.headers["Content-Type"].partition(";")[0]
    if schema := declared[media_type].get("schema"):
        Draft202012Validator(schema | {"components": DOCUMENT["components"]}).validate(
            response.json()
        )


@pytest.mark.filterwarnings("ignore::dhaa_jax.DhaaWarning")
@pytest.mark.parametrize(("path", "media_type"), OPERATIONS)
def test_every_generated_request_gets_a_declared_answer(server, path, media_type):
    operation, statuses = DOCUMENT["paths"][path]["post"], []
    schema = operation["requestBody"]["content"][media_type]["schema"]
    generated = from_schema(deepcopy(schema) | {"additionalProperties": False})

    @settings(
        max_examples=EXAMPLES,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(
        requests_from(generated, list(schema["properties"])),
        st.just(".txt") | st.sampled_from(list(SUFFIXES)),
    )
    def check(fields, suffix):
        arguments = encoded(fields, media_type, suffix)
        response = requests.post(server.url + path[1:], timeout=PATIENCE, **arguments)
        check_answer(operation, response)
        statuses.append(response.status_code)

    check()
    assert statuses.count(200) >= EXAMPLES / 20


def test_the_document_is_the_one_served_and_each_get_fits_it(server):
    assert requests.get(server.url + "openapi.json").json() == DOCUMENT
    for path, item in DOCUMENT["paths"].items():
        if "get" in item:
            check_answer(item["get"], requests.get(server.url + path[1:]))
