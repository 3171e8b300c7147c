"""The HTTP routes. They log neither a request's text nor an error's message, which may quote it."""

import asyncio
import base64
import hashlib
import hmac
import logging
import re
import time
from collections.abc import Awaitable, Callable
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
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Route

from dhaa_jax.documents.formats import SUFFIXES
from dhaa_jax.errors import DhaaError
from dhaa_jax.server import protocol
from dhaa_jax.server.models import language_name
from dhaa_jax.server.protocol import MAX_BODY, MAX_FILE, Refusal, read_fields, texts_of, validated
from dhaa_jax.server.service import Downloads, Service

Handler: TypeAlias = Callable[[Request], Awaitable[Any]]

_CLIENT_CLOSED = 499  # nginx's status for a client that left; only the metrics see it
_MAX_FLAGS = 1000


def _page() -> Response:
    """The web page, with a policy that allows only its inline script and style, and this server."""
    text = files("dhaa_jax.server").joinpath("page.html").read_text("utf-8")
    policy = ["default-src 'none'", "connect-src 'self'", "img-src data:", "frame-ancestors 'none'"]
    for kind, content in re.findall(r"<(script|style)>(.*?)</\1>", text, re.DOTALL):
        digest = base64.b64encode(hashlib.sha256(content.encode()).digest()).decode()
        policy.append(f"{kind}-src 'sha256-{digest}'")
    return HTMLResponse(text, headers={"Content-Security-Policy": "; ".join(policy)})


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


class Routes:
    """The routes' handlers, each of which returns a response or a value to send as JSON."""

    def __init__(self, service: Service, downloads: Downloads, keys: list[str]) -> None:
        self._service, self._downloads, self._keys = service, downloads, keys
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
        """A route that turns its handler's errors into responses, and records its metrics."""

        async def endpoint(request: Request) -> Response:
            started = time.monotonic()
            try:
                answer = await handler(request)
                response = answer if isinstance(answer, Response) else JSONResponse(answer)
            except (Refusal, DhaaError) as error:
                status = getattr(error, "status", 400)
                cause = str(error).encode(errors="replace").decode()
                response = JSONResponse(
                    {"error": cause}, status, {"Retry-After": "1"} if status == 429 else None
                )
            except ClientDisconnect:
                response = Response(status_code=_CLIENT_CLOSED)
            except Exception as error:
                logging.getLogger("uvicorn.error").error("%s in %s", type(error).__name__, path)
                response = JSONResponse({"error": "the server failed"}, 500)
            response.headers["X-Content-Type-Options"] = "nosniff"
            self._requests.labels(path, response.status_code).inc()
            self._seconds.labels(path).observe(time.monotonic() - started)
            return response

        return Route(path, endpoint, methods=list(methods or ["GET"]))

    async def _fields(self, request: Request, limit: int = MAX_BODY) -> dict[str, Any]:
        fields = await read_fields(request, limit)
        given = str(fields.get("api_key", "")).encode(errors="replace")
        if self._keys and not any(hmac.compare_digest(given, key.encode()) for key in self._keys):
            raise Refusal(403, "a valid api_key is needed")
        return fields

    async def translate(self, request: Request) -> Any:
        """POST /translate."""
        asked = validated(protocol.TranslateRequest, await self._fields(request))
        answer = await _while_connected(request, self._service.translate(asked))
        self._characters.labels(answer["speed"]).inc(sum(map(len, texts_of(asked.q))))
        return answer

    async def detect(self, request: Request) -> Any:
        """POST /detect."""
        asked = validated(protocol.DetectRequest, await self._fields(request))
        return self._service.models.detect(" ".join(texts_of(asked.q)))

    async def translate_file(self, request: Request) -> Any:
        """POST /translate_file."""
        fields = await self._fields(request, MAX_FILE)
        asked = validated(protocol.FileRequest, fields)
        if not isinstance(upload := fields.get("file"), tuple):
            raise Refusal(400, "file: send it as multipart/form-data")
        name = PurePosixPath(re.sub(r"[^\w. -]", "_", PurePosixPath(upload[0] or "").name)[-100:])
        if name.suffix.lower() not in SUFFIXES:
            raise Refusal(400, f"file: its name must end in one of {' '.join(SUFFIXES)}")
        work = self._service.translate_file(asked, str(name), upload[1])
        data, job = await _while_connected(request, work)
        token = await asyncio.to_thread(self._downloads.store, data)
        suffix = ".po" if name.suffix.lower() == ".pot" else name.suffix
        url = (
            f"{request.base_url}download_file/{token}/{quote(f'{name.stem}.{job.target}{suffix}')}"
        )
        return {"translatedFileUrl": url, "flags": job.flagged[:_MAX_FLAGS]}

    async def download(self, request: Request) -> Response:
        """GET /download_file/TOKEN/NAME. The name is only for the client to save it under."""
        data = await asyncio.to_thread(self._downloads.read, request.path_params["token"])
        headers = {"Content-Disposition": "attachment"}
        return Response(data, headers=headers, media_type="application/octet-stream")

    async def metrics(self, _: Request) -> Response:
        """GET /metrics."""
        text = prometheus.generate_latest(self._registry)
        return Response(text, media_type=prometheus.CONTENT_TYPE_LATEST)


def _settings(service: Service, keyed: bool) -> dict[str, Any]:
    first = service.models.all[0]
    sides = {"source": first.source, "target": first.target}
    return {
        "apiKeys": keyed,
        "keyRequired": keyed,
        "charLimit": protocol.MAX_CHARACTERS,
        "frontendTimeout": 200,
        "suggestions": False,
        "filesTranslation": True,
        "supportedFilesFormat": list(SUFFIXES),
        "language": {
            side: {"code": code, "name": language_name(code)} for side, code in sides.items()
        },
        "models": [
            {
                "source": m.source,
                "target": m.target,
                "speeds": [1, *m.speeds],
                "heads": m.pipeline.model.spec.heads,
            }
            for m in service.models.all
        ],
    }


def make_app(
    service: Service, downloads: Downloads, keys: list[str], origins: list[str]
) -> Starlette:
    """The ASGI application. In a browser, only pages from `origins` may read its answers."""

    def constant(value: Any) -> Handler:
        async def handler(_: Request) -> Any:
            return value

        return handler

    async def no_route(_: Request, error: Any) -> Response:
        return JSONResponse({"error": error.detail}, error.status_code, error.headers)

    api = Routes(service, downloads, keys)
    routes = [
        api.route("/translate", api.translate, "POST"),
        api.route("/translate_file", api.translate_file, "POST"),
        api.route("/detect", api.detect, "POST"),
        api.route("/download_file/{token}/{name}", api.download),
        api.route("/languages", constant(service.models.languages()), "GET", "POST"),
        api.route("/frontend/settings", constant(_settings(service, bool(keys)))),
        api.route("/health", constant({"status": "ok"})),
        api.route("/openapi.json", constant(protocol.openapi())),
        api.route("/metrics", api.metrics),
        api.route("/", constant(_page())),
    ]
    cors = Middleware(CORSMiddleware, origins, allow_methods=["GET", "POST"], allow_headers=["*"])
    return Starlette(
        routes=routes,
        middleware=[cors] if origins else [],
        exception_handlers={HTTPException: no_route},
    )
