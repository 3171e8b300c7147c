"""The fields that a request may hold, how they are read, and the OpenAPI schema of the routes."""

import asyncio
import json
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct
from python_multipart.exceptions import FormParserError
from starlette.exceptions import HTTPException
from starlette.requests import Request

from dhaa_jax import __version__

S = TypeVar("S", bound=Struct)

MAX_BODY, MAX_FILE, BODY_SECONDS = 2**20, 10 * 2**20, 60
MAX_CHARACTERS, MAX_TEXTS, MAX_TERMS, MAX_ALTERNATIVES = 100_000, 1000, 1000, 7

Text = str | Annotated[list[str], Meta(max_length=MAX_TEXTS)]
Term = Annotated[str, Meta(max_length=200)]
LanguageCode = Annotated[str, Meta(max_length=40)]


class Refusal(Exception):
    """An HTTP error, which the client gets as {"error": message}."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class DetectRequest(Struct, kw_only=True):
    """`q` is a text, or a list of texts."""

    q: Text
    api_key: str | None = None


class FileRequest(Struct, kw_only=True):
    """`speed` and `glossary` extend LibreTranslate's protocol. In a form, a glossary is JSON."""

    source: LanguageCode = "auto"
    target: LanguageCode
    speed: Annotated[float, Meta(gt=0)] | None = None
    glossary: Annotated[dict[Term, Term], Meta(max_length=MAX_TERMS)] | None = None
    api_key: str | None = None


class TranslateRequest(FileRequest, kw_only=True):
    """With `sentences`, the answer lists each sentence with its heads, confidence and flags."""

    q: Text
    format: Literal["text", "html"] = "text"
    alternatives: Annotated[int, Meta(ge=0, le=MAX_ALTERNATIVES)] = 0
    sentences: bool = False


def texts_of(q: Text) -> list[str]:
    """The field `q` as a list of texts, which must be Unicode and within the limit."""
    texts = [q] if isinstance(q, str) else q
    if sum(map(len, texts)) > MAX_CHARACTERS:
        raise Refusal(400, f"q: over the limit of {MAX_CHARACTERS:,} characters")
    try:
        "".join(texts).encode()
    except UnicodeEncodeError:
        raise Refusal(400, "q: it holds half of a surrogate pair") from None
    return texts


def validated(schema: type[S], fields: dict[str, Any]) -> S:
    """Convert a request's fields one by one, so that an error names its field."""
    values = {}
    for field in msgspec.structs.fields(schema):
        if field.name in fields or field.required:
            try:
                value = fields.get(field.name)
                if field.name == "glossary" and isinstance(value, str) and value.startswith("{"):
                    value = json.loads(value)
                values[field.name] = msgspec.convert(value, field.type, strict=False)
            except (ValueError, msgspec.ValidationError) as error:
                raise Refusal(400, f"{field.name}: {error}") from None
    return schema(**values)


async def _read_body(request: Request, limit: int) -> bytes:
    too_large = Refusal(413, f"the request is over the limit of {limit // 2**20} MiB")
    declared = request.headers.get("content-length", "")
    if declared.isdecimal() and int(declared) > limit:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(BODY_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > limit:
                    raise too_large
    except TimeoutError:
        raise Refusal(408, f"the request took over {BODY_SECONDS} seconds to arrive") from None
    return bytes(body)


def _form_fields(items: list[tuple[str, Any]]) -> dict[str, Any]:
    """In a form or a query, a repeated `q` is a list, and any other empty field is left out."""
    texts = [value for name, value in items if name == "q"]
    fields = {name: value for name, value in items if value != "" or name == "q"}
    return fields | {"q": texts} if texts[1:] else fields


async def read_fields(request: Request, limit: int) -> dict[str, Any]:
    """The fields of a request's query and of its JSON or form. An upload is (name, content)."""
    body, query = await _read_body(request, limit), _form_fields(request.query_params.multi_items())
    kind = request.headers.get("content-type", "").lower()
    if "json" in kind or (body.startswith(b"{") and "multipart" not in kind):
        try:
            return query | dict(json.loads(body or b"{}").items())
        except (ValueError, AttributeError, RecursionError):
            raise Refusal(400, "the body is not a JSON object") from None

    async def replay() -> dict[str, Any]:
        return {"type": "http.request", "body": body}

    try:
        async with Request(request.scope, replay).form(
            max_files=1, max_fields=MAX_TEXTS + 20
        ) as form:
            items = [
                (name, value if isinstance(value, str) else (value.filename, await value.read()))
                for name, value in form.multi_items()
            ]
    except (HTTPException, FormParserError, ValueError, LookupError):
        raise Refusal(400, "the body is not a well-formed form") from None
    return query | _form_fields(items)


def _operation(summary: str, answer: str, fields: type[Struct] | None = None) -> dict[str, Any]:
    responses = {"200": {"description": answer}}
    if not fields:
        return {"get": {"summary": summary, "responses": responses}}
    schema, kinds = msgspec.json.schema(fields)["$defs"][fields.__name__], ["multipart/form-data"]
    if fields is FileRequest:
        schema["properties"]["file"] = {"type": "string", "format": "binary"}
        schema["required"].append("file")
    else:
        kinds += ["application/json", "application/x-www-form-urlencoded"]
    body = {"content": {kind: {"schema": schema} for kind in kinds}}
    for status in ("400", "403", "413", "429"):
        responses[status] = {"description": '{"error": "the cause"}'}
    return {"post": {"summary": summary, "requestBody": body, "responses": responses}}


def openapi() -> dict[str, Any]:
    """The OpenAPI document. A POST's fields may also be in its query."""
    translated = "translatedText, confidence, flags and speed; lists of the first three for a list"
    paths = {
        "/translate": _operation("Translate texts", translated, TranslateRequest),
        "/translate_file": _operation("Translate a file", "translatedFileUrl, flags", FileRequest),
        "/detect": _operation("Guess a language", "language and confidence", DetectRequest),
        "/languages": _operation("List the languages", "code, name and targets of each"),
        "/frontend/settings": _operation("Give the settings", "the limits, formats and speeds"),
        "/health": _operation("Say that the server runs", '{"status": "ok"}'),
        "/metrics": _operation("Give the metrics", "Prometheus's text format"),
    }
    info = {"title": "dhaa-jax", "version": __version__}
    return {"openapi": "3.1.0", "info": info, "paths": paths}
