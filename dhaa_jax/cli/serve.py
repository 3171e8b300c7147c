"""The command `dhaa serve`, which runs the HTTP server."""

import signal
import socket
import sys
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from dhaa_jax.cli import options, process
from dhaa_jax.cli.terminal import say
from dhaa_jax.errors import DhaaError, DhaaWarning, extra
from dhaa_jax.runtime import cores


def command(
    models: Annotated[
        list[str], typer.Argument(metavar="MODEL...", help="Each may end in @SRC,TGT.")
    ],
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 5000,
    latency: Annotated[
        float | None, typer.Option(metavar="MS", min=1, help="Turn the dial to answer within this.")
    ] = None,
    queue: Annotated[int, typer.Option(min=1, help="The characters that may wait.")] = 200_000,
    keys: Annotated[
        Path | None, typer.Option(metavar="FILE", help="API keys, one on each line.")
    ] = None,
    origins: Annotated[
        list[str] | None,
        typer.Option("--origin", metavar="URL", help="A site that may call it; may be repeated."),
    ] = None,
    files: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where translated files wait; for replicas.")
    ] = None,
    engine: options.EngineName = "auto",
    threads: Annotated[
        int | None, typer.Option(min=1, max=1024, help="By default, one for each core.")
    ] = None,
) -> None:
    """Serve models over HTTP, with LibreTranslate's protocol and a page."""
    for module in ("starlette", "prometheus_client", "python_multipart"):
        extra(module, "serve", "dhaa serve")
    uvicorn = extra("uvicorn", "serve", "dhaa serve")
    process.tune()
    from dhaa_jax.server.app import make_app
    from dhaa_jax.server.models import Models, open_served
    from dhaa_jax.server.service import Downloads, Service

    allowed = keys.read_text("utf-8-sig", "replace").split() if keys else []
    if keys and not allowed:
        raise DhaaError(f"{keys} holds no key; put one on each line")
    served = [open_served(name, engine) for name in models]
    for name, model in zip(models, served, strict=True):
        if latency and not model.speeds:
            raise DhaaError(f"--latency needs speed presets; measure them with dhaa dial {name}")
        for speed in None, *(model.speeds if latency else ()):
            model.pipeline.records(["Ready for {name}."], speed=speed)
    warnings.simplefilter("ignore", DhaaWarning)
    service = Service(Models(served), threads or cores(), queue, latency and latency / 1000)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with (
        socket.create_server((host, port), family=family, backlog=2048) as listener,
        TemporaryDirectory() as temporary,
    ):
        # Nagle's algorithm would delay small answers.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        sites = [origin.rstrip("/") for origin in origins or ()]
        app = make_app(service, Downloads(files or Path(temporary)), allowed, sites)
        # An access log would hold the text of a request that sends it in its query.
        config = uvicorn.Config(app, access_log=False, log_level="error", server_header=False)
        say(
            f"Serving at http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}/"
        )
        # Uvicorn finishes what it accepted, and then raises the signal again, to this handler.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        uvicorn.Server(config).run([listener])
