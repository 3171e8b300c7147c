"""`dhaa pull` and `dhaa models`, which install, list and remove published models."""

from typing import TYPE_CHECKING

import click

from dhaa_jax.cli import hints, process
from dhaa_jax.cli.convert import QUANTIZATIONS, Quantization
from dhaa_jax.cli.terminal import Bar, say, show_table
from dhaa_jax.errors import DhaaError

if TYPE_CHECKING:
    from dhaa_jax.translation.pulling.installing import Receipt
    from dhaa_jax.translation.pulling.sources import Offer


_COLUMNS = "source", "size", "licence", "published score"  # of a `_row`, after its name


def _row(name: str, size: int, published: "Offer | Receipt | str") -> tuple[str, ...]:
    """A model's row. For one that was not pulled, `published` says where it is from."""
    megabytes = f"{size / 1e6:3,.0f} MB"
    if isinstance(published, str):
        return name, published, megabytes, "", ""
    source = published.source if published.released else f"{published.source}, unreleased"
    return name, source, megabytes, published.origin.licence or "", published.score or ""


def _interrupt(number: int, _: object) -> None:
    """Leave by an exception, so that the temporary files are removed."""
    raise SystemExit(128 + number)


@click.command()
@click.argument("pair", help="Two languages, such as de-en.")
@click.option(
    "--from",
    "source",
    type=click.Choice(["firefox", "opus-mt", "t5-base", "t5-small"]),
    help="By default, the first of these that has the pair.",
)
@click.option(
    "--quantization", type=QUANTIZATIONS, help="How the weights are stored; by default int8."
)
def pull(pair: str, source: str | None, quantization: Quantization | None) -> None:
    """Download and install a published model, or two that go through English."""
    process.quieten_hub()
    from dhaa_jax.storage.lookup import parse_pair, spellings, user_folder
    from dhaa_jax.text.languages import general_code
    from dhaa_jax.translation.pulling.choosing import choose_offers
    from dhaa_jax.translation.pulling.installing import install

    codes = parse_pair(pair.strip())
    if not codes or general_code(codes[0]) == general_code(codes[1]):
        raise DhaaError(
            f"{pair} is not a pair; give two languages' codes, as in de-en or en-zh_hant"
        )
    offers = choose_offers(codes, source)
    with process.handling_signals(_interrupt), Bar() as bar:

        def show(task: str, done: float, total: float | None) -> None:
            bar.show(task, done, total, f"{done / total:.0%}" if total else "")

        installed = install(offers, say, show, quantization)
    name = "-".join(codes)
    is_direct = any(offer.pair in spellings(codes) for offer in offers)
    route = "" if is_direct else " through English"
    done = f"Installed in {user_folder()}" if installed else "Already installed"
    say(f"{done}. Translate{route} with: dhaa translate {name}")


def _show_available() -> None:
    from dhaa_jax.translation.pulling.download import SourceError
    from dhaa_jax.translation.pulling.sources import firefox_offers

    others = (
        "t5-base and t5-small have en-de, en-fr and en-ro, and opus-mt has most pairs of common "
        "languages but lists none"
    )
    try:
        offers = [offer for _, offer in sorted(firefox_offers().items())]
    except SourceError as error:
        raise DhaaError(f"firefox: {error}. Of the other sources, {others}") from None
    show_table([("pair", *_COLUMNS), *(_row(offer.name, offer.size, offer) for offer in offers)])
    say(f"Also, {others}. A pair with no model of its own goes through English.")


def _show_installed() -> None:
    from dhaa_jax.storage.lookup import BUNDLED, installed_models, user_folder
    from dhaa_jax.translation.pulling.installing import read_receipt

    rows = []
    for name, folder in installed_models().items():
        size = sum(file.stat().st_size for file in folder.iterdir() if file.is_file())
        otherwise = "bundled" if folder.parent == BUNDLED else "yours"
        rows.append(_row(name, size, read_receipt(folder) or otherwise))
    show_table([("model", *_COLUMNS), *rows])
    if BUNDLED / "en-es" in installed_models().values():
        say(hints.BETTER_MODEL)
    say(f"Pulled models are kept in {user_folder()}.")


@click.command()
@click.option("--available", is_flag=True, help="List the models that can be pulled.")
@click.option("--remove", metavar="PAIR", help="Delete a model that was pulled.")
def show_models(available: bool, remove: str | None) -> None:
    """List the installed models, or remove one."""
    if available and remove is not None:
        raise DhaaError("give --available or --remove, not both")
    if available:
        _show_available()
    elif remove is None:
        _show_installed()
    else:
        from dhaa_jax.translation.pulling import installing

        say(f"Removed {installing.remove(remove, say)}.")
