"""The command `dhaa serve`, which runs the HTTP server."""

import math
import signal
import sys
import warnings
from ipaddress import ip_address
from pathlib import Path

import click

from dhaa_jax.cli import options, process
from dhaa_jax.cli.terminal import say
from dhaa_jax.errors import DhaaError, DhaaWarning, extra
from dhaa_jax.runtime import cores


def _exit_cleanly_on_signals() -> None:
    """Make each way of stopping the server end in an exit that deletes the translated files."""
    # Uvicorn finishes what it accepted, and then raises the signal again, to these handlers.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    if sys.platform == "win32":  # Ctrl-Break, which is how Windows asks a process to stop
        signal.signal(signal.SIGBREAK, lambda *_: sys.exit(0))
    # A closed terminal sends this signal, which `nohup` ignores.
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:
        signal.signal(signal.SIGHUP, lambda *_: signal.raise_signal(signal.SIGTERM))


@click.command()
@click.argument(
    "models",
    nargs=-1,
    metavar="[MODEL]...",
    help="Each may end in @SRC,TGT. By default, all that are installed.",
)
@click.option("--host", default="127.0.0.1", help="The address to listen on.")
@click.option(
    "--port", type=click.IntRange(min=0, max=65535), default=5000, help="0 takes a free one."
)
@click.option(
    "--latency",
    type=click.FloatRange(min=1),
    metavar="MS",
    help="Use faster presets when needed to answer within this time.",
)
@click.option(
    "--queue",
    type=click.IntRange(min=1),
    default=200_000,
    help="How many characters may wait in the queue.",
)
@click.option(
    "--memory",
    type=click.IntRange(min=1),
    metavar="MB",
    help="With no MODEL, the memory for loaded models; by default 2000.",
)
@options.path_option("--keys", "FILE", "API keys, one on each line; # starts a comment.")
@click.option(
    "--origin",
    "origins",
    multiple=True,
    metavar="URL",
    help="A site that may call it, or its address behind a proxy; may be repeated.",
)
@options.path_option("--files", "DIR", "A folder for translated files, which replicas may share.")
@options.policy_option
@options.engine_option
@click.option(
    "--threads", type=click.IntRange(min=1, max=1024), help="By default, one for each core."
)
def command(
    models: tuple[str, ...],
    host: str,
    port: int,
    latency: float | None,
    queue: int,
    memory: int | None,
    keys: Path | None,
    origins: tuple[str, ...],
    files: Path | None,
    engine: str,
    threads: int | None,
) -> None:
    """Serve models over HTTP, with LibreTranslate's protocol and a page."""
    for module in ("starlette", "prometheus_client", "python_multipart", "uvicorn"):
        extra(module, "serve", "dhaa serve")
    process.tune()
    from dhaa_jax.server.access import Access, normalized_origin, read_keys
    from dhaa_jax.server.app import make_app
    from dhaa_jax.server.downloads import Downloads, private_folder
    from dhaa_jax.server.listener import listen, make_server
    from dhaa_jax.server.models import InstalledModels, Models, open_served
    from dhaa_jax.server.service import Service
    from dhaa_jax.translation.pool import DEFAULT_MEMORY, PipelinePool

    if latency and math.isnan(latency):  # Click's test of the range lets NaN through.
        raise click.BadParameter("nan is not a number.", param_hint="'--latency'")
    if models and memory:
        raise DhaaError("models that are named all stay loaded; give them or --memory")
    api_keys = read_keys(keys) if keys else []
    sites = [normalized_origin(origin) for origin in origins]
    # The port is taken first, so that a wrong one is reported before the models load.
    with listen(host.strip("[]"), port) as listener, private_folder() as temporary:
        address, port = listener.getsockname()[:2]
        is_local = ip_address(address).is_loopback
        access = Access(api_keys, sites, host.lower() if is_local else None)
        downloads = Downloads(files or temporary)
        served = [open_served(name, engine) for name in models]
        for name, model in zip(models, served, strict=True):
            if latency and not (model.speeds or model.legs):
                raise DhaaError(f"--latency needs speed presets; measure them: dhaa dial {name}")
            for speed in None, *(model.speeds if latency else ()):
                model.route.records(["Ready for {name}."], speed=speed)
        named = Models(served) if served else None
        pool = PipelinePool(engine, 1, memory * 10**6 if memory else DEFAULT_MEMORY)
        current = (lambda: named) if named else InstalledModels(pool)
        warnings.simplefilter("ignore", DhaaWarning)
        service = Service(current, threads or cores(), queue, latency and latency / 1000)
        server = make_server(make_app(service, downloads, access))
        _exit_cleanly_on_signals()
        say(f"Serving at http://{f'[{address}]' if ':' in address else address}:{port}/")
        if not is_local and not api_keys:
            say("warning: anyone who can reach this address can use it; --keys FILE limits that")
        server.run([listener])
