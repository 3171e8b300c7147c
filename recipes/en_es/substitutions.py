"""New pairs for titles and scale words that the corpora lack, in sentences that have another."""

import re
from collections.abc import Iterable, Iterator
from random import Random

from dhaa_jax.data.corpus.corpus import Pair

_NAME = r"(?= [A-Z][a-z]+)(?! (?:Presiden|Commission|Comisari))"
_MEN = (
    *(("Mr.", "señor"), ("Dr.", "doctor"), ("Dr", "doctor"), ("Prof.", "profesor")),
    *(("Professor", "profesor"), ("President", "presidente"), ("Senator", "senador")),
    *(("Governor", "gobernador"), ("Mayor", "alcalde"), ("Judge", "juez"), ("King", "rey")),
    *(("General", "general"), ("Captain", "capitán"), ("Prince", "príncipe"), ("Pope", "papa")),
    *(("Minister", "ministro"), ("Prime Minister", "primer ministro"), ("Father", "padre")),
    *(("Colonel", "coronel"), ("Sergeant", "sargento"), ("Ambassador", "embajador")),
)
_WOMEN = (
    *(("Mrs.", "señora"), ("Ms.", "señora"), ("Ms", "señora"), ("Miss", "señorita")),
    *(("Queen", "reina"), ("Princess", "princesa")),
)
_SCALES = ("billion", "mil millones"), ("billion", "mil millones"), ("trillion", "billones")
# A pattern for each side, and the pairs of words that can take their place.
_SUBSTITUTIONS = (
    (rf"\bMr\.?{_NAME}", rf"(?<=[Eea]l )(?:Sr\.|señor){_NAME}", _MEN),
    (rf"\bMrs\.?{_NAME}", rf"(?<=[Ll]a )(?:Sra\.|señora){_NAME}", _WOMEN),
    (r"(?<=\d )million\b", r"(?<=\d )millones\b", _SCALES),
)
_TRANSLATED_NAMES = {"Tom": "Tom[aá]s", "Mary": "Mar[ií]a", "John": "Juan"}


def substituted(pairs: Iterable[Pair], rng: Random) -> Iterator[Pair]:
    """Yield a new pair for each in which a pattern matches once on each side."""
    for pair in (pair for pair in pairs if "Mr" in pair[0] or "million" in pair[0]):
        for *patterns, replacements in _SUBSTITUTIONS:
            if all(len(re.findall(p, text)) == 1 for p, text in zip(patterns, pair, strict=True)):
                source, target = map(re.sub, patterns, rng.choice(replacements), pair)
                yield source, target


def has_false_billion(pair: Pair) -> bool:
    """Whether a "billion" was mistranslated as a "billón", which is a thousand times as much."""
    return "billion" in pair[0] and bool(re.search("bill[oó]n", pair[1]))


def with_names_kept(pair: Pair) -> Pair:
    """Undo the translation of Tatoeba's commonest names, which teaches a model to change names."""
    source, target = pair
    for name, spanish in _TRANSLATED_NAMES.items():
        if re.search(rf"\b{name}\b", source):
            target = re.sub(rf"\b(?:{spanish})\b", name, target)
    return source, target
