"""What corpora and documents both need to know of XLIFF 1.2 and 2, and of TMX's inline codes."""

import re
from collections.abc import Iterator
from typing import Any

from dhaa_jax.text.files.xml import inherited, name_of

SUFFIXES = ".xlf", ".xliff", ".sdlxliff", ".mxliff", ".mqxliff"
SEGMENTS = "trans-unit", "segment"  # the elements that hold a source and a target, in 1.2 and in 2
LINE_WRAP = re.compile(r"[ \t]*\n\s*")

_UNTRANSLATED_STATES = "new", "needs-translation"
# Elements whose text is the original format's markup, and elements that stand between two words.
_MARKUP, _UNPAIRED = {"bpt", "ept", "it", "ph", "ut"}, {"ph", "ut", "x"}
_BLOCK_TAG = re.compile(r"<?/?(?:br|p|div|li|t[dh])\b", re.IGNORECASE)
_OMEGAT_TAG = re.compile(r"</?[a-z]{1,2}\d+(/?)>")
_GAP = "\0"  # marks where a code was; XML cannot hold it
_GAP_BETWEEN_WORDS = re.compile(r"(?<=[\w.,;:!?])\0+(?=[\w¿¡])")


def languages(element: Any) -> tuple[str | None, str | None]:
    """The source and target languages that are declared for an element."""
    return (
        inherited(element, "source-language") or inherited(element, "srcLang"),
        inherited(element, "target-language") or inherited(element, "trgLang"),
    )


def translated_target(segment: Any) -> Any:
    """A segment's target element, or None if that is missing, empty or marked as untranslated."""
    target = segment.find("{*}target")
    if target is None or target.get("state") in _UNTRANSLATED_STATES:
        return None
    return target if len(target) or (target.text or "").strip() else None


def _text_with_gaps(element: Any) -> Iterator[str]:
    yield element.text or ""
    for child in element:
        name = name_of(child)
        if name in _UNPAIRED or (name in _MARKUP and _BLOCK_TAG.match(child.text or "")):
            yield _GAP
        elif name and name not in _MARKUP:
            yield from _text_with_gaps(child)
        yield child.tail or ""


def plain_text(element: Any) -> str:
    """An element's text without its inline codes. Words that a code separated get a space."""
    if element is None:
        return ""
    text = _OMEGAT_TAG.sub(lambda tag: _GAP * len(tag[1]), "".join(_text_with_gaps(element)))
    return LINE_WRAP.sub(" ", _GAP_BETWEEN_WORDS.sub(" ", text).replace(_GAP, ""))
