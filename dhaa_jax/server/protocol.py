"""The fields of requests and answers, their limits, and the OpenAPI document that states them.

The routes and most fields are LibreTranslate's. `speed`, `glossary` and `sentences` in a request,
and `confidence`, `flags` and `speed` in an answer, are extensions.
"""

from typing import Annotated, Any, Literal, NotRequired, TypedDict

import msgspec
from msgspec import Meta, Struct

from dhaa_jax import __version__
from dhaa_jax.translation.results import SentenceRecord

MAX_BODY, MAX_FILE = 2**20, 10 * 2**20
MAX_CHARACTERS, MAX_TEXTS, MAX_ALTERNATIVES = 100_000, 1000, 7
MAX_TERMS, MAX_TERM_LENGTH = 1000, 200

# An error quotes a field's description, as in "q: expected a text, or a list...".
Text = Annotated[
    str | Annotated[list[str], Meta(max_length=MAX_TEXTS)],
    Meta(description=f"a text, or a list of at most {MAX_TEXTS:,} texts"),
]
_Code = Annotated[str, Meta(min_length=1, max_length=40)]
_Term = Annotated[str, Meta(max_length=MAX_TERM_LENGTH)]
_Glossary = Annotated[
    dict[_Term, _Term],
    Meta(
        max_length=MAX_TERMS,
        description=f"a JSON object of at most {MAX_TERMS:,} terms and their translations, "
        f"each of at most {MAX_TERM_LENGTH} characters",
    ),
]
_Key = Annotated[str, Meta(description="an API key, as text")]
_Speed = Annotated[float, Meta(gt=0, description="a multiple of the default speed, above 0")]
_Alternatives = Annotated[
    int, Meta(description=f"a whole number; an answer has at most {MAX_ALTERNATIVES}")
]


class Refusal(Exception):
    """An HTTP error, which the client gets as {"error": message}."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class DetectRequest(Struct, kw_only=True):
    """A text whose language is wanted. The texts of a list are judged together."""

    q: Text
    api_key: _Key = ""


class FileRequest(Struct, kw_only=True):
    """The languages of a translation and its options. A null or empty field gets its default."""

    source: Annotated[_Code, Meta(description="a code from /languages, or auto")] = "auto"
    target: Annotated[_Code, Meta(description="a code from /languages")]
    speed: _Speed = 1.0
    glossary: _Glossary = {}
    api_key: _Key = ""


class TranslateRequest(FileRequest, kw_only=True):
    """Texts to translate. With `sentences`, the answer has a record of each sentence."""

    q: Text
    format: Annotated[Literal["text", "html"], Meta(description="text or html")] = "text"
    alternatives: _Alternatives = 0
    sentences: Annotated[bool, Meta(description="true or false")] = False


class Detection(TypedDict):
    """A language, and the percentage chance that a text is in it."""

    language: str
    confidence: float


class Translation(TypedDict):
    """The answer for one text. `flags` are reasons to check it, and `speed` is the speed used."""

    translatedText: str
    confidence: float
    flags: list[str]
    speed: float
    alternatives: NotRequired[list[str]]
    detectedLanguage: NotRequired[Detection]
    sentences: NotRequired[list[SentenceRecord]]


class TranslationList(TypedDict):
    """The answer for a list of texts, with an item for each text in every field but `speed`."""

    translatedText: list[str]
    confidence: list[float]
    flags: list[list[str]]
    speed: float
    alternatives: NotRequired[list[list[str]]]
    detectedLanguage: NotRequired[list[Detection]]
    sentences: NotRequired[list[list[SentenceRecord]]]


class FlaggedUnit(TypedDict):
    """A paragraph, subtitle or message whose translation should be checked."""

    place: str
    flags: list[str]
    source: str
    text: str


class SkippedUnit(TypedDict):
    """A passage that was left as it is."""

    place: str
    source: str


class FileTranslation(TypedDict):
    """Where to download a translated file, and how many of its characters were translated.

    `notes` say in words what was not translated, and why.
    """

    translatedFileUrl: str
    flags: list[FlaggedUnit]
    skipped: list[SkippedUnit]
    notes: list[str]
    characters: int


class ServedLanguage(TypedDict):
    """A language, and the languages into which the server translates it."""

    code: str
    name: str
    targets: list[str]


class Error(TypedDict):
    """Why a request was refused."""

    error: str


_ERRORS = {
    "400": "The request is malformed, or asks for something that is not served",
    "403": "The API key is missing or wrong, or the request comes from another site",
    "408": "The body took too long to arrive",
    "413": "The body is too large",
    "429": "The server is busy; try again",
}
# Each route's summary, its request if it is a POST, and the types of its answer.
_ROUTES: dict[str, tuple[str, type[Struct] | None, list[Any]]] = {
    "/translate": ("Translate texts", TranslateRequest, [Translation, TranslationList]),
    "/translate_file": ("Translate a file", FileRequest, [FileTranslation]),
    "/detect": ("Identify a text's language", DetectRequest, [list[Detection]]),
    "/languages": ("List the languages", None, [list[ServedLanguage]]),
    "/frontend/settings": ("Give the limits, file formats and speeds", None, [dict[str, Any]]),
    "/health": ("Say that the server is running", None, [dict[str, str]]),
    "/metrics": ("Give metrics in Prometheus's text format", None, []),
}


def _request_body(request: type[Struct]) -> dict[str, Any]:
    schema = msgspec.json.schema(request)["$defs"][request.__name__]
    media_types = ["multipart/form-data"]
    if request is FileRequest:
        schema["properties"]["file"] = {"type": "string", "format": "binary"}
        schema["required"].append("file")
    else:
        media_types += ["application/json", "application/x-www-form-urlencoded"]
    return {"content": {media_type: {"schema": schema} for media_type in media_types}}


def openapi() -> dict[str, Any]:
    """The OpenAPI document. A POST's fields may also be sent in its query."""
    components: dict[str, Any] = {}

    def response(description: str, types: list[Any]) -> dict[str, Any]:
        schemas, named = msgspec.json.schema_components(
            types, ref_template="#/components/schemas/{name}"
        )
        components.update(named)
        content = {"application/json": {"schema": {"anyOf": list(schemas)}}}
        return {"description": description, "content": content if types else {"text/plain": {}}}

    paths = {}
    for path, (summary, request, answers) in _ROUTES.items():
        responses = {"200": response("Success", answers)}
        operation = {"summary": summary, "responses": responses}
        if request:
            operation["requestBody"] = _request_body(request)
            responses |= {status: response(text, [Error]) for status, text in _ERRORS.items()}
        paths[path] = {"post" if request else "get": operation}
    return {
        "openapi": "3.1.0",
        "info": {"title": "dhaa-jax", "version": __version__},
        "paths": paths,
        "components": {"schemas": components},
    }
