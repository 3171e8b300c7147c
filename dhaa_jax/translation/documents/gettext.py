"""PO and POT catalogues. Empty entries are filled, and every other entry keeps its bytes."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache, partial
from gettext import c2py
from typing import NamedTuple, Self

from dhaa_jax.text.files.po import Entry, declared_encoding, parse_catalogue, read_header, spell
from dhaa_jax.text.language_data import sample_of
from dhaa_jax.translation.documents.job import MAX_UNITS, Block, Job, Unit, review_note, spliced
from dhaa_jax.translation.documents.keyed import Node
from dhaa_jax.translation.documents.messages import SYNTAXES, Message, placeholders
from dhaa_jax.translation.documents.naming import catalogue_language

__all__ = ["declared_encoding", "prepare", "read", "tree"]

_MARKERS = "_&~"
_LABEL_WORDS, _NUMBERS = 10, range(200)
_FORMS = re.compile(r"nplurals *= *([1-9]) *; *plural *= *([^;]+)")
_CREDITS = "translator-credits", "translator_credits", "Your names", "Your emails"
# The flags come after all comments but those with the previous source, `#|`.
_FLAGS_PLACE = re.compile(r"(?m)^#,|^(?=#\|)|\Z")
_OBSOLETE = re.compile(r"(?m)^#~(?:(\|)|[ \t]*)")
_IDENTIFIER = re.compile(
    r"&\w+;|(?<![A-Za-z])[a-z]{3,}_[a-z]{3}|[A-Z]{2}_[A-Z]{2}|[{(%$/]\w*_|\w&[A-Z]"
)
_NOT_A_LABEL = re.compile(r"<[^<>]*>|&\w+;|[%${]\S*|(?<!\S)\S*[/@\\]\S*")


def _marker_in_use(messages: list[str]) -> str | None:
    """What marks keyboard accelerators: the character that most often starts a capitalised word."""
    counts = {}
    for marker in _MARKERS:
        label = re.compile(rf"(?<!\S){marker}[A-Z][a-z]++(?![;_\w])")
        counts[marker] = sum(bool(label.search(text)) for text in messages if marker in text)
    return max(counts, key=counts.__getitem__) if any(counts.values()) else None


def _accelerator(message: str, marker: str | None) -> int | None:
    """Where a label's marker is. In file_name or &amp; there is none."""
    if not marker or message.count(marker) != 1 or len(message.split()) > _LABEL_WORDS:
        return None
    at = message.index(marker)
    return at if message[at + 1 : at + 2].isalpha() and not _IDENTIFIER.search(message) else None


def _with_accelerator(text: str, marker: str, letter: str) -> str:
    """Mark the source's accelerator `letter` in a translation, or else its first letter."""
    taken = {at for found in _NOT_A_LABEL.finditer(text) for at in range(*found.span())}
    places = [at for at, c in enumerate(text) if c.isalpha() and at not in taken]
    if not places:
        return text
    at = min(places, key=lambda at: (text[at] != letter, text[at].lower() != letter.lower()))
    return f"{text[:at]}{marker}{text[at:]}"


def _usual_forms(language: str) -> str:
    """A language's plural rule from Babel, without the rarely used form for round millions."""
    from babel import UnknownLocaleError  # slow to import
    from babel.messages.plurals import get_plural

    rule = get_plural("en")
    with suppress(UnknownLocaleError, ValueError):
        rule = get_plural(language)
    form = c2py(rule.plural_expr)
    if rule.num_plurals == 3 and len(set(map(form, _NUMBERS))) == 2:
        return f"nplurals=2; plural=(n {'>' if form(0) == form(1) else '!='} 1);"
    return str(rule.plural_forms)


def _entries(text: str, job: Job) -> list[Entry]:
    if text.count('msgid "') > MAX_UNITS:
        raise job.too_many(units=True)
    return parse_catalogue(text, job.name)


def prepare(text: str, job: Job) -> str:
    """Fill in what a template's header leaves open: the language, encoding and plural rule."""
    entries = job.parsed(text, _entries)
    header = read_header(entries)
    language = header.get("Language", "")
    # A catalogue in the source language is a template only while it has no translations.
    if any(any(entry.translations) for entry in entries if not entry.is_header):
        job.require_target(language)
    if not language and not job.is_source(named := catalogue_language(job.name)):
        job.require_target(named)
    if (new := job.retarget(language, "_")) != language:
        header["Language"] = new
    if "charset=utf-8" not in header.get("Content-Type", "").lower():
        header["Content-Type"] = "text/plain; charset=UTF-8"
    needed = "Plural-Forms" in header or any(entry.plural for entry in entries)
    if needed and (job.is_source(language) or not _FORMS.search(header.get("Plural-Forms", ""))):
        header["Plural-Forms"] = _usual_forms(new.partition("@")[0] or "en")
    if header == read_header(entries) or not text.strip():
        return text
    fields = spell("msgstr", "".join(f"{key}: {value}\n" for key, value in header.items()))
    if old := next((entry for entry in entries if entry.is_header), None):
        return spliced(text, [(old.msgstr_start, old.end, fields)])
    return f'msgid ""\n{fields}\n\n{text}'


def _plural_numbers(entries: list[Entry], job: Job) -> list[set[int]]:
    """The numbers that each plural form serves."""
    rule = _FORMS.search(read_header(entries).get("Plural-Forms", ""))
    count, expression = rule.groups() if rule else ("2", "n != 1")
    try:
        forms = list(map(c2py(expression), _NUMBERS))
    except (ValueError, ZeroDivisionError):
        raise job.error("its Plural-Forms is not a valid expression") from None
    return [{n for n in _NUMBERS if forms[n] == form} for form in range(int(count))]


@lru_cache(256)
def _syntaxes(flags: tuple[str, ...]) -> list[re.Pattern[str]]:
    names = (flag.removesuffix("-format") for flag in flags if flag.endswith("-format"))
    return [SYNTAXES.get(name, SYNTAXES["c"]) for name in names if not name.startswith("no-")]


class _Form:
    """One msgstr of an entry: the unit for its source, and the way to write its translation."""

    def __init__(self, entry: Entry, number: int, source: str, marker: str | None) -> None:
        self.existing = entry.translations[number] if number < len(entry.translations) else ""
        self.placeholders, syntax = [], None
        if syntaxes := _syntaxes(entry.flags):
            self.placeholders = [placeholders(self.existing or source, each) for each in syntaxes]
            syntax = max(syntaxes, key=lambda each: len(each.findall(source)))
        self._accelerator = ""
        if (at := _accelerator(source, marker)) is not None:
            self._accelerator, source = source[at : at + 2], source[:at] + source[at + 1 :]
        self._message = Message(source, syntax)
        self.unit = Unit(f"line {entry.line}", self._message.parts, key=(entry.context, number))
        if self.existing:
            self.unit.status, self.unit.draft = "kept", "fuzzy" in entry.flags
            self.unit.existing = Message(self.existing, syntax, unwrap=False).parts
        elif entry.msgid in _CREDITS:
            self.unit.status = "skipped"

    def text(self) -> str:
        """The msgstr, which stays empty if there is no translation."""
        if self.existing or self.unit.translation is None:
            return self.existing
        text = self._message.restore(self.unit.translation)
        if self._accelerator and self._accelerator[0] not in _NOT_A_LABEL.sub("", text):
            return _with_accelerator(text, *self._accelerator)
        return text


def _sources(entry: Entry, plural_numbers: list[set[int]]) -> list[str]:
    """The text that each of an entry's forms translates."""
    if not entry.plural:
        sources = [entry.msgid]
    else:
        # A form that also serves 21 needs the number's placeholder, which "One file" lacks.
        alike = all(entry.msgid.count(sign) == entry.plural.count(sign) for sign in "%{")
        is_singular = (1 in n and 2 not in n and (alike or max(n) == 1) for n in plural_numbers)
        sources = [entry.msgid if singular else entry.plural for singular in is_singular]
    if any(entry.translations):  # A person may have written more forms than the header has.
        sources += [entry.plural or ""] * (len(entry.translations) - len(sources))
    return sources


def _write(text: str, entry: Entry, forms: list[_Form]) -> str:
    comments, units = text[entry.start : entry.keywords_start], [form.unit for form in forms]
    if "fuzzy" not in entry.flags and any(unit.needs_review for unit in units):
        comments = _FLAGS_PLACE.sub(lambda m: "#, fuzzy," if m[0] else "#, fuzzy\n", comments, 1)
    if (note := review_note(units)) and note not in comments:
        comments = f"# {note}\n{comments}"
    strings = [
        spell(f"msgstr[{number}]" if entry.plural else "msgstr", form.text())
        for number, form in enumerate(forms)
    ]
    return comments + text[entry.keywords_start : entry.msgstr_start] + "\n".join(strings)


def read(text: str, job: Job) -> Iterator[Block]:
    """Yield the catalogue's messages, with a unit for each plural form."""
    entries = job.parsed(text, _entries)
    plural_numbers = _plural_numbers(entries, job)
    counts = [sample_of(numbers.__contains__) for numbers in plural_numbers]
    marker = _marker_in_use([entry.msgid for entry in entries])
    for entry in entries:
        if not entry.msgid or entry.obsolete:
            continue
        structure: list[object] = [entry.context, entry.msgid, entry.plural]
        structure.append(sorted({*entry.flags, "fuzzy"}))
        forms = []
        for number, source in enumerate(_sources(entry, plural_numbers)):
            forms.append(form := _Form(entry, number, source, marker))
            if entry.plural and number < len(counts):
                form.unit.count = counts[number]
            # msgfmt wants the same line ends at the edges of a source and of its translation.
            string = form.existing or entry.plural or entry.msgid
            structure += string[0] == "\n", string[-1] == "\n", form.placeholders
        units = [form.unit for form in forms]
        yield Block(entry.start, entry.end, units, partial(_write, text, entry, forms), structure)


class _Lines(NamedTuple):
    """An entry's text, without the marks that make it obsolete."""

    comments: list[str]
    keywords: str
    strings: str

    @property
    def notes(self) -> list[str]:
        """The comments that are a translator's. The others come from the program's code."""
        return [c for c in self.comments if not c.lstrip().startswith(("#.", "#:", "#,", "#|"))]

    @property
    def references(self) -> list[str]:
        """The programmer's comments, and the places in the program's code."""
        return [comment for comment in self.comments if comment.startswith(("#.", "#:"))]


class _Pair:
    """An entry, which changes as `msgmerge` would change it. See `keyed.Pair`."""

    def __init__(self, text: str, entry: Entry) -> None:
        self._text, self.entry, self.place = text, entry, f"line {entry.line}"
        self.source = "\n".join(filter(None, (entry.msgid, entry.plural)))
        self.translation = "" if entry.is_header else "\n".join(entry.translations)
        self.obsolete = entry.obsolete or entry.is_header

    def _unchanged(self) -> str:
        return self._text[self.entry.start : self.entry.end]

    def lines(self) -> _Lines:
        text, entry = self._text, self.entry
        if entry.obsolete:
            text = _OBSOLETE.sub(lambda found: "#|" if found[1] else "", self._unchanged())
            [entry] = parse_catalogue(text, "")
        comments = list(filter(str.strip, text[entry.start : entry.keywords_start].splitlines()))
        keywords = text[entry.keywords_start : entry.msgstr_start]
        return _Lines(comments, keywords, text[entry.msgstr_start : entry.end])

    def refreshed(self, new: Self) -> str:
        entry, ours, theirs = self.entry, self.lines(), new.lines()
        if entry.is_header:
            return self._unchanged()
        if any(new.entry.translations) and not any(entry.translations):
            return self.renewed(new, is_personal=False)
        flags = [flag for flag in new.entry.flags if flag != "fuzzy"]
        # Editors wrap the references in their own ways, so only their words are compared.
        words = [" ".join(side.references).replace("#:", "").split() for side in (ours, theirs)]
        is_same = entry.context == new.entry.context and words[0] == words[1]
        if is_same and set(entry.flags) >= set(flags):
            revived = "\n".join([*ours.comments, ours.keywords + ours.strings])
            return revived if entry.obsolete else self._unchanged()
        flags = ["fuzzy", *flags] if "fuzzy" in entry.flags else flags
        flag_line = [f"#, {', '.join(flags)}"] if flags else []
        previous = [comment for comment in ours.comments if comment.startswith("#|")]
        lines = [*ours.notes, *theirs.references, *flag_line, *previous]
        return "\n".join([*lines, theirs.keywords + ours.strings])

    def renewed(self, new: Self, is_personal: bool) -> str:
        notes, theirs = self.lines().notes, new.lines()
        if is_personal:
            earlier = filter(None, self.entry.translations)
            notes += (f"# Earlier translation: {' '.join(text.splitlines())}" for text in earlier)
        comments = dict.fromkeys(notes + theirs.comments)
        return "\n".join([*comments, theirs.keywords + theirs.strings])

    def retired(self, is_personal: bool) -> str:
        if self.obsolete:
            return self._unchanged()
        ours = self.lines()
        if not (any(self.entry.translations) or ours.notes):
            return ""
        kept = [c.replace("#|", "#~|", 1) for c in ours.comments if c not in ours.references]
        lines = (ours.keywords + ours.strings).split("\n")
        return "\n".join([*kept, *(f"#~ {line}" for line in lines)])


def tree(text: str, job: Job) -> Node:
    """The catalogue's entries. A gettext message is identified by its context and its source."""
    nodes, entries = [], job.parsed(text, _entries)
    live = {(entry.context, entry.msgid) for entry in entries if not entry.obsolete}
    for entry in entries:
        key = entry.context, entry.msgid
        if not (entry.obsolete and key in live):
            pair, empty = _Pair(text, entry), not any(entry.translations)
            nodes.append(Node(key, entry.start, entry.end, pair=pair, empty=empty))
    return Node(None, 0, len(text), nodes, inside=len(text.rstrip()))
