"""What a request may hold, the limits on it, and the OpenAPI schema of the routes."""

import json
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, StrictStr, field_validator

from dhaa_jax import __version__

MAX_BODY, MAX_FILE = 2**20, 10 * 2**20
MAX_CHARACTERS, MAX_TEXTS, MAX_TERMS, MAX_ALTERNATIVES = 100_000, 1000, 1000, 7

Term = Annotated[StrictStr, Field(max_length=200)]


class Refusal(Exception):
    """Answered as {"error": message}."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Keyed(BaseModel):
    """Fields that are not known are ignored."""

    api_key: str | None = None


class Texts(Keyed):
    """`q` is a text, or a list of them."""

    q: StrictStr | Annotated[list[StrictStr], Field(max_length=MAX_TEXTS)]

    @field_validator("q")
    @classmethod
    def _within_limit(cls, q: str | list[str]) -> str | list[str]:
        joined = "".join(q) if isinstance(q, list) else q
        if len(joined) > MAX_CHARACTERS:
            raise ValueError(f"over the limit of {MAX_CHARACTERS:,} characters")
        joined.encode()  # which refuses half of a surrogate pair
        return q

    @property
    def texts(self) -> list[str]:
        """`q` as a list."""
        return [self.q] if isinstance(self.q, str) else self.q


class Direction(Keyed):
    """`speed` and `glossary` are this server's own. In a form, a glossary is a JSON object."""

    source: Annotated[str, Field(max_length=40)] = "auto"
    target: Annotated[str, Field(max_length=40)]
    speed: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    glossary: Annotated[dict[Term, Term], Field(max_length=MAX_TERMS)] | None = None

    @field_validator("glossary", mode="before")
    @classmethod
    def _from_a_form(cls, value: Any) -> Any:
        return json.loads(value) if isinstance(value, str) and value.startswith("{") else value


class Translate(Texts, Direction):
    """With `sentences`, the answer lists each one with its heads, confidence and flags."""

    format: Literal["text", "html"] = "text"
    alternatives: Annotated[int, Field(ge=0, le=MAX_ALTERNATIVES)] = 0
    sentences: bool = False


def _operation(summary: str, answer: str, schema: dict[str, Any] | None = None) -> dict[str, Any]:
    error = {"description": '{"error": "the cause"}'}
    responses = {"200": {"description": answer}}
    if not schema:
        return {"get": {"summary": summary, "responses": responses}}
    kinds = ["multipart/form-data"]
    if "file" not in schema["properties"]:
        kinds += ["application/json", "application/x-www-form-urlencoded"]
    body = {"content": {kind: {"schema": schema} for kind in kinds}}
    responses |= dict.fromkeys(("400", "403", "413", "429"), error)
    return {"post": {"summary": summary, "requestBody": body, "responses": responses}}


def openapi() -> dict[str, Any]:
    """The schema. A POST's fields may also be in its query."""
    upload = Direction.model_json_schema()
    upload["properties"]["file"] = {"type": "string", "format": "binary"}
    upload["required"].append("file")
    translated = "translatedText, confidence, flags and speed; lists of the first three for a list"
    paths = {
        "/translate": _operation("Translate texts", translated, Translate.model_json_schema()),
        "/translate_file": _operation("Translate a file", "translatedFileUrl and flags", upload),
        "/detect": _operation(
            "Guess a language", "language and confidence", Texts.model_json_schema()
        ),
        "/languages": _operation("List the languages", "code, name and targets of each"),
        "/frontend/settings": _operation("Give the limits", "those, the formats and the speeds"),
        "/health": _operation("Say that the server runs", '{"status": "ok"}'),
        "/metrics": _operation("Give Prometheus metrics", "its text format"),
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "dhaa-jax", "version": __version__},
        "paths": paths,
    }
