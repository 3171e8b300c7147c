"""PO and POT catalogues."""

import re
from contextlib import suppress
from gettext import c2py

from babel import UnknownLocaleError
from babel.messages.plurals import get_plural

from dhaa_jax.documents.inline import text_of
from dhaa_jax.documents.job import Job, Unit, spliced
from dhaa_jax.formats.po import declared_encoding, parse_catalogue, read_header, spell
from dhaa_jax.protect.spans import find_protected

_MARKERS = "_&~"
_LABEL_WORDS, _NUMBERS = 10, range(200)
_FORMS = re.compile(r"nplurals *= *([1-9]) *; *plural *= *([^;]+)")
_CREDITS = "translator-credits", "translator_credits", "Your names", "Your emails"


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
    taken = {at for span in find_protected(text) for at in range(span.start, span.end)}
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


def _complete_header(header: dict[str, str], job: Job) -> list[set[int]]:
    """Fill in what a template leaves open, and give the numbers that each plural form serves."""
    job.require_target(header.get("Language"))
    header["Content-Type"] = "text/plain; charset=UTF-8"
    if job.target and not header.get("Language"):
        header["Language"] = job.target
    if not _FORMS.search(header.get("Plural-Forms", "")):
        header["Plural-Forms"] = _usual_forms(header.get("Language") or "en")
    [(count, expression), *_] = _FORMS.findall(header["Plural-Forms"])
    try:
        forms = list(map(c2py(expression), _NUMBERS))
    except (ValueError, ZeroDivisionError):
        raise job.error("its Plural-Forms is not a valid expression") from None
    return [{n for n in _NUMBERS if forms[n] == form} for form in range(int(count))]


def translate(job: Job) -> str:
    """Fill a catalogue's empty entries and mark them fuzzy. Flags become translator's comments."""
    text = job.text(declared_encoding(job.data)).removeprefix("\ufeff").replace("\r\n", "\n")
    if not any(entry.is_header for entry in parse_catalogue(text, job.name)):
        text = f'msgid ""\nmsgstr ""\n\n{text}'
    entries = parse_catalogue(text, job.name)
    forms = _complete_header(header := read_header(entries), job)
    marker = _marker_in_use([entry.msgid for entry in entries])
    fields = spell("msgstr", "".join(f"{key}: {value}\n" for key, value in header.items()))
    changes = [(entry.msgstr_start, entry.end, fields) for entry in entries if entry.is_header]
    empty = [
        entry
        for entry in entries
        if entry.msgid not in ("", *_CREDITS) and not (entry.obsolete or any(entry.translations))
    ]
    messages = [(e, m) for e in empty for m in (e.msgid, e.plural) if m]
    keys = [_accelerator(message, marker) for _, message in messages]
    units = [
        Unit(f"line {entry.line}", [message if at is None else message[:at] + message[at + 1 :]])
        for (entry, message), at in zip(messages, keys, strict=True)
    ]
    texts: dict[str, str] = {}
    for (entry, message), at, result in zip(messages, keys, job.translate(units), strict=True):
        texts[message] = text_of(result.parts) if result.changed else message
        if result.changed and marker and at is not None:
            texts[message] = _with_accelerator(texts[message], marker, message[at + 1])
        if result.flags:
            changes.append((entry.start, entry.start, f"# {result.note}\n"))
    for entry in empty:
        comments = re.sub(r"(?m)^#,.*\n", "", text[entry.start : entry.keywords_start])
        flags = ", ".join(dict.fromkeys(["fuzzy", *entry.flags]))
        changes.append((entry.start, entry.keywords_start, f"{comments}#, {flags}\n"))
        lines = [] if entry.plural else [spell("msgstr", texts[entry.msgid])]
        for form, numbers in enumerate(forms if entry.plural else ()):
            # A form that also serves 21 needs the number's placeholder, which "One file" lacks.
            alike = len(find_protected(entry.msgid)) == len(find_protected(entry.plural or ""))
            singular = 1 in numbers and 2 not in numbers and (alike or max(numbers) == 1)
            source = entry.msgid if singular else entry.plural or ""
            lines.append(spell(f"msgstr[{form}]", texts[source]))
        changes.append((entry.msgstr_start, entry.end, "\n".join(lines)))
    return spliced(text, list(set(changes)))
