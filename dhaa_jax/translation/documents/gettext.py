"""PO and POT catalogues. Empty entries are filled, and every other entry keeps its bytes."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from gettext import c2py

from babel import UnknownLocaleError
from babel.messages.plurals import get_plural

from dhaa_jax.text.files.po import Entry, declared_encoding, parse_catalogue, read_header, spell
from dhaa_jax.text.language_data import sample_of
from dhaa_jax.translation.documents.job import MAX_UNITS, Block, Job, Unit, review_note, spliced
from dhaa_jax.translation.documents.keyed import Node, Pair
from dhaa_jax.translation.documents.messages import SYNTAXES, Message, placeholders
from dhaa_jax.translation.documents.naming import catalogue_language

__all__ = ["declared_encoding", "prepare", "read", "tree"]

_MARKERS = "_&~"
_LABEL_WORDS, _NUMBERS = 10, range(200)
_FORMS = re.compile(r"nplurals *= *([1-9]) *; *plural *= *([^;]+)")
_CREDITS = "translator-credits", "translator_credits", "Your names", "Your emails"
_NOT_A_LABEL = re.compile(r"<[^<>]*>|&\w+;|[%${]\S*|(?<!\S)\S*[/@\\]\S*")


def _marker_in_use(messages: list[str]) -> str | None:
    """What marks keyboard accelerators: the character that most often starts a capitalised word."""
    counts = {
        marker: sum(bool(re.search(rf"(?<!\S){marker}[A-Z][a-z]++(?![;_\w])", m)) for m in messages)
        for marker in _MARKERS
    }
    return max(counts, key=counts.__getitem__) if any(counts.values()) else None


def _accelerator(message: str, marker: str | None) -> int | None:
    """Where a label's marker is. In file_name or &amp; there is none."""
    if not marker or message.count(marker) != 1 or len(message.split()) > _LABEL_WORDS:
        return None
    other = re.search(
        r"&\w+;|(?<![A-Za-z])[a-z]{3,}_[a-z]{3}|[A-Z]{2}_[A-Z]{2}|[{(%$/]\w*_|\w&[A-Z]", message
    )
    at = message.index(marker)
    return at if message[at + 1 : at + 2].isalpha() and not other else None


def _with_accelerator(text: str, marker: str, letter: str) -> str:
    """Mark the source's accelerator `letter` in a translation, or else its first letter."""
    taken = {at for found in _NOT_A_LABEL.finditer(text) for at in range(*found.span())}
    places = [at for at, c in enumerate(text) if c.isalpha() and at not in taken]
    same = [at for at in places if text[at] == letter] or [
        at for at in places if text[at].lower() == letter.lower()
    ]
    at = next(iter(same or places), None)
    return text if at is None else f"{text[:at]}{marker}{text[at:]}"


def _usual_forms(language: str) -> str:
    """A language's plural rule from Babel, without the rarely used form for round millions."""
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
    entries = _entries(text, job)
    header, before = read_header(entries), read_header(entries)
    language = header.get("Language", "")
    if any(any(entry.translations) for entry in entries if not entry.is_header):
        job.require_target(
            language
        )  # Only an empty catalogue in the source language is a template.
    if not language and not job.is_source(named := catalogue_language(job.name)):
        job.require_target(named)
    if (new := job.retarget(language, "_")) != language:
        header["Language"] = new
    if "charset=utf-8" not in header.get("Content-Type", "").lower():
        header["Content-Type"] = "text/plain; charset=UTF-8"
    needed = "Plural-Forms" in header or any(entry.plural for entry in entries)
    if needed and (job.is_source(language) or not _FORMS.search(header.get("Plural-Forms", ""))):
        header["Plural-Forms"] = _usual_forms(new.partition("@")[0] or "en")
    if header == before or not text.strip():
        return text
    fields = spell("msgstr", "".join(f"{key}: {value}\n" for key, value in header.items()))
    old = next((entry for entry in entries if entry.is_header), None)
    return (
        spliced(text, [(old.msgstr_start, old.end, fields)])
        if old
        else f'msgid ""\n{fields}\n\n{text}'
    )


def _plural_numbers(entries: list[Entry], job: Job) -> list[set[int]]:
    """The numbers that each plural form serves."""
    rule = _FORMS.search(read_header(entries).get("Plural-Forms", ""))
    count, expression = rule.groups() if rule else ("2", "n != 1")
    try:
        forms = list(map(c2py(expression), _NUMBERS))
    except (ValueError, ZeroDivisionError):
        raise job.error("its Plural-Forms is not a valid expression") from None
    return [{n for n in _NUMBERS if forms[n] == form} for form in range(int(count))]


def _syntaxes(entry: Entry) -> list[re.Pattern[str]]:
    names = (flag.removesuffix("-format") for flag in entry.flags if flag.endswith("-format"))
    return [SYNTAXES.get(name, SYNTAXES["c"]) for name in names if not name.startswith("no-")]


class _Form:
    """One msgstr of an entry: the unit for its source, and the way to write its translation."""

    def __init__(self, entry: Entry, number: int, source: str, marker: str | None) -> None:
        self.existing = "".join(entry.translations[number : number + 1])
        syntaxes = _syntaxes(entry)
        self.placeholders = [placeholders(self.existing or source, syntax) for syntax in syntaxes]
        syntax = max(syntaxes, key=lambda syntax: len(syntax.findall(source)), default=None)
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


def _sources(entry: Entry, plural_numbers: list[set[int]]) -> Iterator[str]:
    """The text that each of an entry's forms translates."""
    if not entry.plural:
        yield entry.msgid
        return
    # A form that also serves 21 needs the number's placeholder, which "One file" lacks.
    alike = all(entry.msgid.count(sign) == entry.plural.count(sign) for sign in "%{")
    for numbers in plural_numbers:
        singular = 1 in numbers and 2 not in numbers and (alike or max(numbers) == 1)
        yield entry.msgid if singular else entry.plural


def _block(text: str, entry: Entry, forms: list[_Form]) -> Block:
    units = [form.unit for form in forms]

    def write() -> str:
        comments = text[entry.start : entry.keywords_start]
        if "fuzzy" not in entry.flags and any(unit.needs_review for unit in units):
            # The flags come after all comments but those with the previous source, `#|`.
            comments = re.sub(
                r"(?m)^#,|^(?=#\|)|\Z",
                lambda found: "#, fuzzy," if found[0] else "#, fuzzy\n",
                comments,
                count=1,
            )
        note = review_note(units)
        strings = "\n".join(
            spell(f"msgstr[{number}]" if entry.plural else "msgstr", form.text())
            for number, form in enumerate(forms)
        )
        keywords = text[entry.keywords_start : entry.msgstr_start]
        return (
            (f"# {note}\n" if note and note not in comments else "") + comments + keywords + strings
        )

    sources = [entry.msgid] if not entry.plural else [entry.plural] * len(forms)
    edges = [
        (string.startswith("\n"), string.endswith("\n"))
        for string in (form.existing or source for form, source in zip(forms, sources, strict=True))
    ]
    flags = set(entry.flags) - {"fuzzy"}
    structure = (
        entry.context,
        entry.msgid,
        entry.plural,
        flags,
        edges,
        [f.placeholders for f in forms],
    )
    return Block(entry.start, entry.end, units, write, structure)


def read(text: str, job: Job) -> Iterator[Block]:
    """Yield the catalogue's messages, with a unit for each plural form."""
    entries = _entries(text, job)
    plural_numbers = _plural_numbers(entries, job)
    counts = [sample_of(numbers.__contains__) for numbers in plural_numbers]
    marker = _marker_in_use([entry.msgid for entry in entries])
    for entry in entries:
        if entry.msgid and not entry.obsolete:
            sources = list(_sources(entry, plural_numbers))
            sources += (
                [entry.plural or ""]
                * (len(entry.translations) - len(sources))
                * any(entry.translations)
            )
            forms = [_Form(entry, *source, marker) for source in enumerate(sources)]
            for form, count in zip(forms, counts if entry.plural else (), strict=False):
                form.unit.count = count
            yield _block(text, entry, forms)


def _lines(text: str, entry: Entry) -> tuple[list[str], str, str]:
    """An entry's comments, its source and its translations. An obsolete one is revived."""
    raw = text[entry.start : entry.end]
    if entry.obsolete:
        raw = re.sub(r"(?m)^#~(?:(\|)|[ \t]*)", lambda found: "#|" if found[1] else "", raw)
        [entry] = parse_catalogue(text := raw, "")
    comments = text[entry.start : entry.keywords_start].splitlines()
    keywords = text[entry.keywords_start : entry.msgstr_start]
    return list(filter(str.strip, comments)), keywords, text[entry.msgstr_start : entry.end]


def _notes(comments: list[str]) -> list[str]:
    """The comments that are a translator's. The others come from the program's code."""
    return [line for line in comments if not line.lstrip().startswith(("#.", "#:", "#,", "#|"))]


def _refreshed(text: str, entry: Entry, source: tuple[str, Entry]) -> str:
    """An entry with its source's context, references and flags, as `msgmerge` makes it."""
    (ours, keywords, strings), (theirs, new_keywords, new) = _lines(text, entry), _lines(*source)
    if entry.is_header:
        return text[entry.start : entry.end]
    if any(source[1].translations) and not any(entry.translations):
        return "\n".join([*dict.fromkeys(_notes(ours) + theirs), new_keywords + new])
    flags = [flag for flag in source[1].flags if flag != "fuzzy"]
    own, given = ([c for c in lines if c.startswith(("#.", "#:"))] for lines in (ours, theirs))
    is_same = entry.context == source[1].context and set(entry.flags) - {"fuzzy"} >= set(flags)
    if (
        is_same
        and " ".join(own).replace("#:", "").split() == " ".join(given).replace("#:", "").split()
    ):
        return (
            "\n".join([*ours, keywords + strings])
            if entry.obsolete
            else text[entry.start : entry.end]
        )
    flags = ["fuzzy", *flags] if "fuzzy" in entry.flags else flags
    previous = [line for line in ours if line.startswith("#|")]
    flag_line = [f"#, {', '.join(flags)}"] if flags else []
    return "\n".join([*_notes(ours), *given, *flag_line, *previous, new_keywords + strings])


def _renewed(text: str, entry: Entry, source: tuple[str, Entry], is_personal: bool) -> str:
    """The source's entry, below the notes and a person's translations of its earlier form."""
    comments, keywords, strings = _lines(*source)
    earlier = [
        f"# Earlier translation: {' '.join(translation.splitlines())}"
        for translation in entry.translations
        if translation and is_personal
    ]
    notes = dict.fromkeys(_notes(_lines(text, entry)[0]) + earlier + comments)
    return "\n".join([*notes, keywords + strings])


def _retired(text: str, entry: Entry, _: bool) -> str:
    """An entry made obsolete, or nothing if it has neither a translation nor a note."""
    comments, keywords, strings = _lines(text, entry)
    if entry.obsolete or entry.is_header:
        return text[entry.start : entry.end]
    if not any(entry.translations) and not _notes(comments):
        return ""
    kept = [c.replace("#|", "#~|", 1) for c in comments if not c.startswith(("#.", "#:"))]
    return "\n".join([*kept, *(f"#~ {line}" for line in (keywords + strings).split("\n"))])


def tree(text: str, job: Job) -> Node:
    """The catalogue's entries. A gettext message is identified by its context and its source."""
    nodes, entries = [], _entries(text, job)
    live = {(entry.context, entry.msgid) for entry in entries if not entry.obsolete}
    for entry in entries:
        key = entry.context, entry.msgid
        node = Node(key, entry.start, entry.end, empty=not any(entry.translations))
        if entry.obsolete and key in live:
            continue
        node.pair = Pair(
            f"line {entry.line}",
            "\n".join(filter(None, (entry.msgid, entry.plural))),
            "" if entry.is_header else "\n".join(entry.translations),
            (text, entry),
            partial(_refreshed, text, entry),
            partial(_renewed, text, entry),
            partial(_retired, text, entry),
            entry.obsolete or entry.is_header,
        )
        nodes.append(node)
    return Node(None, 0, len(text), nodes, inside=len(text.rstrip()))
