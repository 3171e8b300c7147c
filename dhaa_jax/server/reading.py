"""From an HTTP request to its fields, within the limits."""

import asyncio
import json
from typing import Any, TypeVar

from pydantic import ValidationError
from python_multipart.exceptions import FormParserError
from starlette.exceptions import HTTPException
from starlette.requests import Request

from dhaa_jax.server.protocol import MAX_TEXTS, Keyed, Refusal

K = TypeVar("K", bound=Keyed)

BODY_SECONDS = 60


async def _body(request: Request, limit: int) -> bytes:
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


def _fields(items: list[tuple[str, Any]]) -> dict[str, Any]:
    """In a form or a query, a repeated `q` is a list, and another empty field is not given."""
    texts = [value for name, value in items if name == "q"]
    fields = {name: value for name, value in items if value != "" or name == "q"}
    return fields | {"q": texts} if texts[1:] else fields


async def read_fields(request: Request, limit: int) -> dict[str, Any]:
    """Those of its query, under those of its JSON or form. An upload is its name and content."""
    body, query = await _body(request, limit), _fields(request.query_params.multi_items())
    kind = request.headers.get("content-type", "").lower()
    if "json" in kind or (body.startswith(b"{") and "multipart" not in kind):
        try:
            return query | dict(json.loads(body or b"{}").items())
        except (ValueError, AttributeError, RecursionError):
            raise Refusal(400, "the body is not a JSON object") from None

    async def again() -> dict[str, Any]:
        return {"type": "http.request", "body": body}

    try:
        async with Request(request.scope, again).form(
            max_files=1, max_fields=MAX_TEXTS + 20
        ) as form:
            items = [
                (name, value if isinstance(value, str) else (value.filename, await value.read()))
                for name, value in form.multi_items()
            ]
    except (HTTPException, FormParserError, ValueError, LookupError):
        raise Refusal(400, "the body is not a well-formed form") from None
    return query | _fields(items)


def validated(kind: type[K], fields: dict[str, Any]) -> K:
    """The error names the field, and does not repeat its value."""
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        faults = error.errors(include_input=False)
        fault = next((f for f in faults if f["type"] != "string_type"), faults[0])
        cause = fault["msg"].removeprefix("Value error, ")
        raise Refusal(400, f"{fault['loc'][0]}: {cause}") from None
