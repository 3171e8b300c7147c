"""The files of localisation tools as corpora: TMX, XLIFF and gettext catalogues."""

from collections.abc import Iterator
from typing import IO

from dhaa_jax.data.corpus.columns import column_numbers, find
from dhaa_jax.data.corpus.corpus import Corpus
from dhaa_jax.data.corpus.readers.records import Record
from dhaa_jax.text.files import xliff
from dhaa_jax.text.files.po import parse_catalogue, read_header
from dhaa_jax.text.files.xml import XML, name_of, stream_elements
from dhaa_jax.text.languages import Langs, language


def tmx_records(stream: IO[bytes], name: str, encoding: str | None) -> Iterator[Record]:
    """Yield each translation unit as {language: text}, with its source language first."""
    default_source = ""
    for element in stream_elements(stream, name, encoding, "tmx", ("header", "tu")):
        if name_of(element) == "header":
            default_source = element.get("srclang", "")
            continue
        texts: dict[str, str] = {}
        for variant in element.iterfind("{*}tuv"):
            tag = variant.get(f"{XML}lang") or variant.get("lang", "")
            texts.setdefault(tag, xliff.plain_text(variant.find("{*}seg")))
        tags = list(texts)
        first = {tags[i]: "" for i in find(tags, element.get("srclang", default_source))}
        yield f"{name}, line {element.sourceline}", first | texts


def xliff_records(stream: IO[bytes], name: str, encoding: str | None) -> Iterator[Record]:
    """Yield each segment as {language: text}. An untranslated segment has a blank target."""
    for segment in stream_elements(stream, name, encoding, "xliff", xliff.SEGMENTS):
        source, target = xliff.languages(segment)
        if source == target:
            source = target = None
        record = {
            source or "source": xliff.plain_text(segment.find("{*}source")),
            target or "target": xliff.plain_text(xliff.translated_target(segment)),
        }
        yield f"{name}, line {segment.sourceline}", record


def read_po(text: str, corpus: Corpus, langs: Langs | None) -> None:
    """Add finished entries, with a plural's first two forms. Messages are English by convention."""
    entries = parse_catalogue(text, corpus.name)
    for entry in entries:
        if entry.is_header:
            continue
        if not entry.is_finished:
            corpus.dropped["untranslated, fuzzy or obsolete"] += 1
            continue
        sources = [entry.msgid, entry.plural] if entry.plural else [entry.msgid]
        for pair in zip(sources, entry.translations, strict=False):
            corpus.add(*pair)
    target = read_header(entries).get("Language", "")
    named = None if column_numbers(langs) else langs
    corpus.langs = ("en", target) if language(target) not in (None, "en") else named
    if column_numbers(langs) == (1, 0):
        corpus.reverse()
    corpus.orient(named)
