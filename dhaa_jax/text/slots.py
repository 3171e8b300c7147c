"""The private-use characters that hold the place of a sentence's protected spans."""

import re

FIRST_SLOT = 0xF0000
SLOT = "\U000f0000-\U000f00ff"
SLOTS = re.compile(f"[{SLOT}]")
MAX_PROTECTED = 12


def slot(index: int) -> str:
    """The character for a sentence's span of that index. It has no case."""
    return chr(FIRST_SLOT + index)


# A vocabulary that has these pieces is one whose model was trained to copy slots. A glossary's
# term comes after HINT and before its slot, so that the words around it can agree with it.
HINT = slot(0xFF)
SLOT_PIECES = (*map(slot, range(MAX_PROTECTED)), HINT)


def hinted(term: str, own: str) -> str:
    """What such a model reads in place of a glossary's term. It writes only the slot."""
    return f"{HINT} {term}{own}"
