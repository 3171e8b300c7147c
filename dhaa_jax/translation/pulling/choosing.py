"""Choosing the models to pull for a pair: one of its own, or two that lead through English."""

from dhaa_jax.errors import DhaaError, warn
from dhaa_jax.storage.lookup import BUNDLED, PIVOT, installed_models, pivot_names, spellings
from dhaa_jax.text.languages import Langs
from dhaa_jax.translation.pulling.download import SourceError
from dhaa_jax.translation.pulling.sources import Offer, Source, all_sources


def naming_other_sources(error: SourceError, source: str, pair: Langs) -> SourceError:
    """A source's failure, with the commands that would try the other sources."""
    advice = other_sources(source, pair)
    return SourceError(f"{source}: {error}. Check the network and any mirror{advice}")


def other_sources(source: str, pair: Langs) -> str:
    """The end of a sentence, with the command that would try the other sources for a pair."""
    others = [
        name
        for name, other in all_sources().items()
        if name != source and any(map(other.may_have, spellings(pair)))
    ]
    return f"; or try: dhaa pull {'-'.join(pair)} --from {' | '.join(others)}" if others else ""


def _best_offer(sources: dict[str, Source], pair: Langs) -> Offer | None:
    """The offer of the first source that has the pair.

    A source that fails is not passed over, since the next one's model is worse or larger.
    """
    for name, source in sources.items():
        try:
            for spelling in filter(source.may_have, spellings(pair)):
                if offer := source.offer(spelling):
                    return offer
        except SourceError as error:
            raise naming_other_sources(error, name, pair) from None
    return None


def _pivot_offers(sources: dict[str, Source], pair: Langs) -> list[Offer]:
    """The offers for those halves of the way through English that the user has not pulled."""
    installed, offers = installed_models(), []
    for leg, name in zip([(pair[0], PIVOT), (PIVOT, pair[1])], pivot_names(*pair), strict=True):
        if name in installed and installed[name].parent != BUNDLED:
            continue
        if offer := _best_offer(sources, leg):
            offers.append(offer)
        elif name not in installed:
            raise _not_published(sources, f"{'-'.join(pair)}, nor {name} to go through English")
    return offers


def _not_published(sources: dict[str, Source], what: str) -> DhaaError:
    return DhaaError(
        f"{', '.join(sources)}: no model for {what}; `dhaa models --available` lists the pairs"
    )


def choose_offers(pair: Langs, only: str | None = None) -> list[Offer]:
    """The models to pull so that a pair can be translated, from all sources or `only` one."""
    sources = {name: source for name, source in all_sources().items() if only in (None, name)}
    if not pivot_names(*pair):
        if offer := _best_offer(sources, pair):
            return [offer]
        raise _not_published(sources, "-".join(pair))
    try:
        offer = _best_offer(sources, pair)
    except SourceError as error:
        try:
            offers = _pivot_offers(sources, pair)
        except SourceError:
            raise error from None
        warn(f"going through English, after a failure of {error}")
        return offers
    return [offer] if offer else _pivot_offers(sources, pair)
