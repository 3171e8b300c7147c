"""A synthetic English-Spanish corpus from a small grammar.

It has what makes translation more than word look-up: articles, adjectives and verbs agree in
gender and number, adjectives move behind their noun, and English do-support disappears.
"""

import random

from dhaa_jax.data.corpus.pair_file import Pair

# English, Spanish, and whether the Spanish noun is feminine. Both plurals add -s.
_ANIMALS = [
    ("cat", "gato", False),
    ("dog", "perro", False),
    ("horse", "caballo", False),
    ("bird", "pájaro", False),
    ("rabbit", "conejo", False),
    ("cow", "vaca", True),
    ("goat", "cabra", True),
    ("turtle", "tortuga", True),
    ("frog", "rana", True),
]
_THINGS = [
    ("book", "libro", False),
    ("hat", "sombrero", False),
    ("shoe", "zapato", False),
    ("plate", "plato", False),
    ("apple", "manzana", True),
    ("chair", "silla", True),
    ("ball", "pelota", True),
    ("key", "llave", True),
]
_PLACES = [
    ("in the garden", "en el jardín"),
    ("in the kitchen", "en la cocina"),
    ("near the river", "cerca del río"),
    ("behind the house", "detrás de la casa"),
]
# Spanish stems take -o or -a, then -s.
_ADJECTIVES = {
    "red": "roj",
    "white": "blanc",
    "black": "negr",
    "small": "pequeñ",
    "pretty": "bonit",
    "dirty": "suci",
    "clean": "limpi",
    "yellow": "amarill",
}
_VERBS = {"see": "ve", "want": "quiere", "find": "encuentra", "hide": "esconde", "need": "necesita"}
# By the English word and plurality: the masculine and the feminine form.
_DETERMINERS = {
    ("the", False): ("el", "la"),
    ("the", True): ("los", "las"),
    ("this", False): ("este", "esta"),
    ("these", True): ("estos", "estas"),
    ("our", False): ("nuestro", "nuestra"),
    ("some", True): ("unos", "unas"),
}


def _noun_phrase(rng: random.Random, nouns: list[tuple[str, str, bool]]) -> tuple[str, str, bool]:
    noun, sustantivo, feminine = rng.choice(nouns)
    (determiner, plural), forms = rng.choice(list(_DETERMINERS.items()))
    s = "s" if plural else ""
    english, spanish = [determiner, noun + s], [forms[feminine], sustantivo + s]
    if rng.random() < 0.6:
        adjective, stem = rng.choice(list(_ADJECTIVES.items()))
        english.insert(1, adjective)
        spanish.append(stem + ("a" if feminine else "o") + s)
    return " ".join(english), " ".join(spanish), plural


def _sentence(rng: random.Random) -> Pair:
    subject, sujeto, plural = _noun_phrase(rng, _ANIMALS)
    thing, cosa, _ = _noun_phrase(rng, _THINGS)
    verb, verbo = rng.choice(list(_VERBS.items()))
    if plural:
        verbo += "n"
    if rng.random() < 0.25:
        verb, verbo = f"{'do' if plural else 'does'} not {verb}", f"no {verbo}"
    elif not plural:
        verb += "s"
    english, spanish = [subject, verb, thing], [sujeto, verbo, cosa]
    if rng.random() < 0.4:
        place, lugar = rng.choice(_PLACES)
        english.append(place)
        spanish.append(lugar)
    return " ".join(english).capitalize() + ".", " ".join(spanish).capitalize() + "."


def demo_pairs(count: int = 12_000) -> list[Pair]:
    """The same `count` distinct pairs on every call."""
    rng = random.Random(0)
    pairs: dict[Pair, None] = {}
    while len(pairs) < count:
        pairs[_sentence(rng)] = None
    return list(pairs)
