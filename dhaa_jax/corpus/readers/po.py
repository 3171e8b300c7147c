"""gettext catalogues as a corpus."""

from dhaa_jax.corpus.corpus import Corpus
from dhaa_jax.formats.po import parse_catalogue
from dhaa_jax.text.languages import Langs, column_numbers, language


def read_po(text: str, corpus: Corpus, langs: Langs | None) -> None:
    """Finished entries, with a plural's first two forms. Messages are English by convention."""
    catalogue = parse_catalogue(text, corpus.name)
    for entry in catalogue:
        if not entry.translated():
            corpus.dropped["untranslated, fuzzy or obsolete"] += 1
        elif entry.msgid_plural:
            forms = [form for _, form in sorted(entry.msgstr_plural.items())]
            for pair in zip((entry.msgid, entry.msgid_plural), forms, strict=False):
                corpus.add(*pair)
        else:
            corpus.add(entry.msgid, entry.msgstr)
    target = catalogue.metadata.get("Language", "")
    named = None if column_numbers(langs) else langs
    corpus.langs = ("en", target) if language(target) not in (None, "en") else named
    if column_numbers(langs) == (1, 0):
        corpus.turn_round()
    corpus.orient(named)
