"""Making Spanish targets address the reader in one way, as "tú".

The corpora mix tú, usted, vosotros and vos, and a model that learns them all changes form within a
text. Short commands are rewritten, and other pairs in another form are left out.
"""

import re
from collections.abc import Iterable

from dhaa_jax.data.corpus.corpus import Pair

_READER = re.compile(r"\byou(?:rs?|rself|rselves)?\b", re.IGNORECASE)
_OTHER_PRONOUN = re.compile(
    r"\b(?:usted(?:es)?|[uv]ds?|vosotr[oa]s|vuestr[oa]s?|os|vos|sos|sois|vais|veis|\w+[áé]is(?<!séis)"
    r"|\w+steis|tenés|podés|querés|sabés|hacés|creés|pensás|necesitás|conocés|decís)\b",
    re.IGNORECASE,
)
_FAMILIAR = re.compile(
    r"\b(?:tú|te|ti|tus?|tuy[oa]s?|contigo|eres|estás|has|vas|puedes|tienes|quieres|debes|sabes"
    r"|crees|\w+[ai]ste|\w+r[íá]a?s|\w+[aei]rte)\b",
    re.IGNORECASE,
)
_FORMAL = re.compile(
    r"(?<!\bse )\b(?:sus?|(?:puede|debe|tiene|desea|quiere|necesita|sabe|podrá|podría)n?)\b",
    re.IGNORECASE,
)
_COMMAND = re.compile(r"(?:please,? )?(do not |don't )?([a-z]+)\b", re.IGNORECASE)
_FIRST_VERB = re.compile(r"¡?(?:por favor,? )?(?:no )?(\w+)(?: (\w+))?", re.IGNORECASE)
_DETERMINER = re.compile(r"el|l[ao]s?|un[ao]?s?|est[aeo]s?|otr[oa]|sus?|clic|aquí")
_LONGEST_REWRITTEN = 9  # words; a longer command often has a second verb
_SPELLING = {"car": "que", "gar": "gue", "zar": "ce"}
_IRREGULAR = {
    **{"haga": "haz", "ponga": "pon", "tenga": "ten", "diga": "di", "vaya": "ve", "venga": "ven"},
    **{"elija": "elige", "escoja": "escoge", "introduzca": "introduce", "siga": "sigue"},
    **{"cierre": "cierra", "muestre": "muestra", "pruebe": "prueba", "compruebe": "comprueba"},
    **{"mueva": "mueve", "vuelva": "vuelve", "resuelva": "resuelve", "recuerde": "recuerda"},
    **{"encuentre": "encuentra", "mantenga": "mantén", "obtenga": "obtén", "suponga": "supón"},
    **{"establezca": "establece", "pida": "pide", "repita": "repite", "incluya": "incluye"},
    **{"envíe": "envía", "piense": "piensa", "convierta": "convierte", "cree": "crea"},
}


def _familiar_commands(infinitives: Iterable[str]) -> dict[str, str]:
    """Map each verb's command to "usted" to its command to "tú"."""
    forms = {}
    for verb in infinitives:
        if verb.endswith("ar"):
            forms[verb[:-3] + _SPELLING.get(verb[-3:], verb[-3:-2] + "e")] = verb[:-1]
        else:
            forms[verb[:-2] + "a"] = verb[:-2] + "e"
    familiar = set(forms.values())
    return {formal: form for formal, form in forms.items() if formal not in familiar} | _IRREGULAR


class Address:
    """Knows the verbs of both languages from a dictionary's entries."""

    def __init__(self, dictionary: Iterable[Pair]) -> None:
        verbs = [(s, t) for s, t in dictionary if re.fullmatch(r"\w{2,}[aei]r", t)]
        self._english = {source for source, _ in verbs}
        self._commands = _familiar_commands(sorted({target for _, target in verbs}))

    def _as_familiar_command(self, source: str, target: str) -> str | None:
        english, spanish = _COMMAND.match(source), _FIRST_VERB.match(target)
        if not (english and spanish and english[2].lower() in self._english):
            return target
        verb, following = spanish[1], spanish[2]
        # Before "de", or alone, such a word is a noun, as "cierre" and "nombre" are.
        if verb.lower() not in self._commands or following in (None, "de", "del"):
            return target
        is_simple = target.count(" ") < _LONGEST_REWRITTEN and not re.search(r" [yo] |,", target)
        if english[1] or not is_simple or not _DETERMINER.fullmatch(following):
            return None
        familiar = self._commands[verb.lower()]
        familiar = familiar.capitalize() if verb.istitle() else familiar
        target = target[: spanish.start(1)] + familiar + target[spanish.end(1) :]
        return re.sub(r"\bsu(s?)\b", r"tu\1", target) if " your " in source else target

    def familiar(self, pair: Pair) -> Pair | None:
        """The pair with its reader addressed as "tú", or None if it cannot be made so."""
        source, target = pair[0], self._as_familiar_command(*pair)
        if target is None or _OTHER_PRONOUN.search(target):
            return None
        if _READER.search(source) and _FORMAL.search(target) and not _FAMILIAR.search(target):
            return None
        return source, target
