"""From an HTTP request to its validated fields, within the limits on size and time."""

import asyncio
import json
from functools import cache
from typing import Any, NamedTuple, TypeVar
from urllib.parse import parse_qsl

import msgspec
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header
from starlette.exceptions import HTTPException
from starlette.requests import Request

from dhaa_jax.server.protocol import MAX_BODY, MAX_CHARACTERS, MAX_FILE, MAX_TEXTS, Refusal, Text

S = TypeVar("S", bound=msgspec.Struct)

BODY_SECONDS = 60
_MAX_FIELDS = MAX_TEXTS + 20
_struct_fields = cache(msgspec.structs.fields)


class Upload(NamedTuple):
    """A file in a form, under the name that its client gave."""

    name: str
    data: bytes


async def _read_body(request: Request, limit: int) -> bytes:
    too_large = Refusal(413, f"the request is over the limit of {limit // 2**20} MiB")
    if limit == MAX_FILE:
        limit += MAX_BODY  # for the fields that come with the file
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


def _given(items: list[tuple[str, Any]]) -> dict[str, Any]:
    """Fields by name, without the null and empty ones. `q` may be empty, or repeated as a list."""
    texts = [value for name, value in items if name == "q"]
    fields = {
        name: value for name, value in items if value is not None and (value != "" or name == "q")
    }
    return fields | {"q": texts} if len(texts) > 1 else fields


def _urlencoded_items(data: bytes, charset: str) -> list[tuple[str, Any]]:
    """The fields of a form or query, whose non-ASCII characters may be escaped or raw."""
    try:
        return parse_qsl(
            data.decode(charset),
            keep_blank_values=True,
            encoding=charset,
            errors="strict",
            max_num_fields=_MAX_FIELDS,
        )
    except (UnicodeError, LookupError):
        advice = "send UTF-8, or name its charset in Content-Type"
        raise Refusal(400, f"the request is not {charset[:40]} text; {advice}") from None
    except ValueError:
        raise Refusal(400, f"the form is over the limit of {MAX_TEXTS:,} texts") from None


def _json_items(body: bytes) -> list[tuple[str, Any]]:
    try:
        return list(json.loads(body or b"{}").items())
    except UnicodeError:
        raise Refusal(400, "the request is not UTF-8 text, as JSON must be") from None
    except (ValueError, AttributeError, RecursionError):
        raise Refusal(400, "the body is not a JSON object") from None


async def _multipart_items(request: Request, body: bytes) -> list[tuple[str, Any]]:
    async def replay() -> dict[str, Any]:
        return {"type": "http.request", "body": body}

    items: list[tuple[str, Any]] = []
    try:
        async with Request(request.scope, replay).form(max_files=1, max_fields=_MAX_FIELDS) as form:
            for name, part in form.multi_items():
                if isinstance(part, str):
                    items.append((name, part))
                else:
                    items.append((name, Upload(part.filename or "", await part.read())))
    except (HTTPException, FormParserError, ValueError, LookupError):
        raise Refusal(400, "the body is not a well-formed form with at most one file") from None
    return items


async def read_fields(request: Request, limit: int) -> dict[str, Any]:
    """The fields of a request's JSON or form, and those of its query that the body lacks."""
    body = await _read_body(request, limit)
    media_type, parameters = parse_options_header(request.headers.get("content-type"))
    if b"multipart" in media_type.lower():
        items = await _multipart_items(request, body)
    # `curl -d` and many small clients send JSON without saying so.
    elif b"json" in media_type.lower() or body.lstrip().startswith(b"{"):
        items = _json_items(body)
    else:
        items = _urlencoded_items(body, parameters.get(b"charset", b"UTF-8").decode("latin-1"))
    return _given(_urlencoded_items(request.scope["query_string"], "UTF-8")) | _given(items)


def validated(schema: type[S], fields: dict[str, Any]) -> S:
    """Convert a request's fields one by one. An error names its field, but never quotes it."""
    values = {}
    for field in _struct_fields(schema):
        if field.name not in fields and not field.required:
            continue
        value = fields.get(field.name)
        try:
            if field.name == "glossary" and isinstance(value, str):  # as it is in a form
                value = json.loads(value)
            if isinstance(value, Upload):
                raise TypeError
            values[field.name] = msgspec.convert(value, field.type, strict=False)
            msgspec.json.encode(values[field.name])  # JSON can spell text that UTF-8 cannot
        except UnicodeError:
            raise Refusal(400, f"{field.name}: it holds half of a surrogate pair") from None
        except (ValueError, TypeError, RecursionError, msgspec.ValidationError):
            expected = field.type.__metadata__[-1].description
            missing = "missing; " if value is None else ""
            raise Refusal(400, f"{field.name}: {missing}expected {expected}") from None
    return schema(**values)


def texts_of(q: Text) -> list[str]:
    """The field `q` as a list of texts, which together must be within the limit."""
    texts = [q] if isinstance(q, str) else q
    if sum(map(len, texts)) > MAX_CHARACTERS:
        raise Refusal(
            400,
            f"the text is over the limit of {MAX_CHARACTERS:,} characters; "
            "send it in parts, or as a file",
        )
    return texts
