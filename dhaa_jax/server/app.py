"""The HTTP routes. They log neither a request's text nor an error's message, which may quote it."""

import asyncio
import json
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import cache, partial
from importlib.resources import files
from pathlib import PurePosixPath
from typing import Any, TypeAlias
from urllib.parse import quote

import prometheus_client as prometheus
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from dhaa_jax.errors import DhaaError
from dhaa_jax.server import protocol, uploads
from dhaa_jax.server.access import Access
from dhaa_jax.server.downloads import Downloads
from dhaa_jax.server.models import Models, language_name
from dhaa_jax.server.protocol import MAX_BODY, MAX_FILE, Refusal
from dhaa_jax.server.reading import read_fields, texts_of, validated
from dhaa_jax.server.service import Service
from dhaa_jax.text.files.reading import ReadError
from dhaa_jax.translation.documents.formats import SUFFIXES
from dhaa_jax.translation.pool import LoadError

Handler: TypeAlias = Callable[[Request], Awaitable[Any]]

_CLIENT_CLOSED = 499  # nginx's status for a client that left; only the metrics see it
MAX_FLAGGED = 1000
_JSON_LINES, PROGRESS_SECONDS = "application/x-ndjson", 0.5
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'",
    "Cache-Control": "no-cache",
}


def _page_files() -> dict[str, Callable[[], Response]]:
    """What makes the response for the web page, its style sheet and each script, by their paths."""
    return {
        "/" if file.name == "index.html" else f"/page/{file.name}": partial(
            Response, file.read_bytes(), headers=_PAGE_HEADERS, media_type=media_type
        )
        for file in files("dhaa_jax.server").joinpath("page").iterdir()
        if (media_type := _MEDIA_TYPES.get(PurePosixPath(file.name).suffix))
    }


async def _while_connected(request: Request, work: Awaitable[Any]) -> Any:
    """Await the work, or cancel it if the client leaves. The request's body must have been read."""
    task, left = asyncio.ensure_future(work), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait((task, left), return_when=asyncio.FIRST_COMPLETED)
        if not task.done():
            raise ClientDisconnect
        return task.result()
    finally:
        task.cancel()
        left.cancel()


def _failure(error: Exception, path: str) -> tuple[int, str]:
    """The status and the message with which an error is answered."""
    log = logging.getLogger("uvicorn.error")
    if isinstance(error, LoadError):  # Its message names files, and holds no text of a request.
        log.error("%s", error)
        return 500, "the model could not be loaded"
    if isinstance(error, Refusal | DhaaError):
        return getattr(error, "status", 400), str(error).encode(errors="replace").decode()
    if isinstance(error, ClientDisconnect):
        return _CLIENT_CLOSED, "the client has left"
    log.error("%s in %s", type(error).__name__, path)
    return 500, "the server failed"


async def _with_progress(work: Awaitable[Any], progress: dict[str, Any]) -> Any:
    """The work's answer if it comes at once, or else lines of JSON: its progress, then its answer.

    The work updates `progress`. It is sent on the request's own connection, so that it needs
    nothing that replicas would share.
    """
    task = asyncio.ensure_future(work)
    await asyncio.wait([task], timeout=PROGRESS_SECONDS)
    if task.done():
        return task.result()

    async def lines() -> AsyncIterator[str]:
        try:
            while not task.done():
                yield json.dumps(progress) + "\n"
                await asyncio.wait([task], timeout=PROGRESS_SECONDS)
            answer = task.result()
        except Exception as error:
            status, cause = _failure(error, "/translate_file")
            answer = {"status": status, "error": cause}
        finally:
            task.cancel()
        yield json.dumps(answer) + "\n"

    # Without this header, nginx would hold the lines back until the last.
    return StreamingResponse(lines(), headers={"X-Accel-Buffering": "no"}, media_type=_JSON_LINES)


class Routes:
    """The routes' handlers, each of which returns a response or a value to send as JSON."""

    def __init__(self, service: Service, downloads: Downloads, access: Access) -> None:
        self._service, self._downloads, self._access = service, downloads, access
        self._registry = registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=registry)
        self._requests = prometheus.Counter(
            "dhaa_requests", "Answers", ["route", "status"], registry=registry
        )
        self._seconds = prometheus.Histogram(
            "dhaa_request_seconds", "Time to answer", ["route"], registry=registry
        )
        self._characters = prometheus.Counter(
            "dhaa_characters", "Source text", ["speed"], registry=registry
        )
        queued = prometheus.Gauge("dhaa_queued_characters", "Waiting text", registry=registry)
        queued.set_function(lambda: service.short.queued + service.long.queued)

    def route(self, path: str, handler: Handler, *methods: str) -> Route:
        """A route that refuses other sites, turns errors into responses, and records metrics."""

        async def endpoint(request: Request) -> Response:
            started = time.perf_counter()
            try:
                self._access.check_site(request.headers)
                answer = await handler(request)
                response = answer if isinstance(answer, Response) else JSONResponse(answer)
            except Exception as error:
                status, cause = _failure(error, path)
                headers = {"Retry-After": "1"} if status == 429 else None
                response = JSONResponse({"error": cause}, status, headers)
            response.headers["X-Content-Type-Options"] = "nosniff"
            self._requests.labels(path, response.status_code).inc()
            self._seconds.labels(path).observe(time.perf_counter() - started)
            return response

        return Route(path, endpoint, methods=list(methods or ["GET"]))

    async def _fields(self, request: Request, limit: int = MAX_BODY) -> dict[str, Any]:
        fields = await read_fields(request, limit)
        self._access.check_key(fields.get("api_key"))
        return fields

    async def translate(self, request: Request) -> Any:
        """POST /translate."""
        asked = validated(protocol.TranslateRequest, await self._fields(request))
        texts = texts_of(asked.q)
        work = self._service.with_models(partial(self._service.translate, asked, texts))
        answer = await _while_connected(request, work)
        self._characters.labels(answer["speed"]).inc(sum(map(len, texts)))
        return answer

    async def detect(self, request: Request) -> list[protocol.Detection]:
        """POST /detect."""
        asked = validated(protocol.DetectRequest, await self._fields(request))
        text = " ".join(texts_of(asked.q))
        return await self._service.with_models(
            lambda models: asyncio.to_thread(models.detect, text)
        )

    async def translate_file(self, request: Request) -> Any:
        """POST /translate_file."""
        fields = await self._fields(request, MAX_FILE)
        asked, upload = validated(protocol.FileRequest, fields), uploads.upload_in(fields)
        progress: dict[str, float | None] = {"progress": None}  # None while the file waits

        def note(_task: str, done: float, total: float | None) -> None:
            progress["progress"] = done / (total or 1)

        async def translate() -> Any:
            work = partial(self._service.translate_file, asked, *upload, note)
            try:
                data, job, characters = await self._service.with_models(work)
            except ReadError as error:
                raise uploads.without_flags(error) from None
            token = await asyncio.to_thread(self._downloads.store, data)
            name = quote(uploads.download_name(job))
            return {
                "translatedFileUrl": f"{request.base_url}download_file/{token}/{name}",
                "flags": job.flagged[:MAX_FLAGGED],
                "skipped": job.skipped[:MAX_FLAGGED],
                "notes": uploads.notes_on(job, characters),
                "characters": characters,
            }

        answer = _while_connected(request, translate())
        wants_progress = _JSON_LINES in request.headers.get("accept", "")
        return await (_with_progress(answer, progress) if wants_progress else answer)

    async def download(self, request: Request) -> Response:
        """GET /download_file/TOKEN/NAME. The name is only for the client to save it under."""
        data = await asyncio.to_thread(self._downloads.read, request.path_params["token"])
        headers = {"Content-Disposition": "attachment", "Cache-Control": "no-store"}
        return Response(data, headers=headers, media_type="application/octet-stream")

    async def metrics(self, _: Request) -> Response:
        """GET /metrics."""
        text = prometheus.generate_latest(self._registry)
        return Response(text, media_type=prometheus.CONTENT_TYPE_LATEST)


def _settings(models: Models, access: Access) -> dict[str, Any]:
    """The answer of /frontend/settings."""
    sides = {"source": models.all[0].source, "target": models.all[0].target}
    return {
        "apiKeys": bool(access.keys),
        "keyRequired": bool(access.keys),
        "charLimit": protocol.MAX_CHARACTERS,
        "fileSizeLimit": MAX_FILE,
        "flagsLimit": MAX_FLAGGED,
        "frontendTimeout": 200,
        "suggestions": False,
        "filesTranslation": True,
        "supportedFilesFormat": list(SUFFIXES),
        "language": {
            side: {"code": code, "name": language_name(code)} for side, code in sides.items()
        },
        "models": [
            {
                "source": model.source,
                "target": model.target,
                "speeds": [1, *model.speeds],
                "heads": max(each.spec.heads for each in model.models),
            }
            for model in models.all
        ],
    }


def _answering(make: Callable[[], Any]) -> Handler:
    async def handler(_: Request) -> Any:
        return make()

    return handler


async def _no_route(_: Request, error: Any) -> Response:
    return JSONResponse({"error": error.detail}, error.status_code, error.headers)


def make_app(service: Service, downloads: Downloads, access: Access) -> Starlette:
    """The ASGI application."""

    @asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[None]:
        sweeper = asyncio.create_task(downloads.sweep_forever())
        yield
        sweeper.cancel()

    api = Routes(service, downloads, access)
    routes = [
        api.route("/translate", api.translate, "POST"),
        api.route("/translate_file", api.translate_file, "POST"),
        api.route("/detect", api.detect, "POST"),
        api.route("/download_file/{token}/{name}", api.download),
        api.route("/languages", _answering(lambda: service.models().languages()), "GET", "POST"),
        api.route("/frontend/settings", _answering(lambda: _settings(service.models(), access))),
        api.route("/health", _answering(lambda: {"status": "ok"})),
        api.route("/openapi.json", _answering(cache(protocol.openapi))),
        api.route("/metrics", api.metrics),
        *(api.route(path, _answering(send)) for path, send in _page_files().items()),
    ]
    cors = Middleware(
        CORSMiddleware, access.origins, allow_methods=["GET", "POST"], allow_headers=["*"]
    )
    return Starlette(
        routes=routes,
        middleware=[cors] if access.origins else [],
        exception_handlers={HTTPException: _no_route},
        lifespan=lifespan,
    )
