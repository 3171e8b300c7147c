"""The one path for inline markup: a unit's codes become spans that translation keeps."""

import re
from collections.abc import Iterable
from itertools import count, groupby
from typing import Any, Literal, NamedTuple, TypeAlias

Kind: TypeAlias = Literal["open", "close", "word", "break"]

_NOT_TEXT = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


class Code(NamedTuple):
    """Markup inside a unit's text. Only the format reads `value`.

    One that `open`s clings to the next word and one that `close`s to the last; these and `break`s,
    which end a sentence, keep their order. A `word`, such as a piece of code, may move.
    """

    kind: Kind
    value: Any


Parts: TypeAlias = list[str | Code]


def text_of(parts: Iterable[str | Code]) -> str:
    """A unit's text without its codes."""
    return "".join(part for part in parts if isinstance(part, str))


def _runs(parts: Parts) -> Iterable[str | list[Code]]:
    """Group adjacent tags into one, so that no translated word can come between them."""
    for marks, run in groupby(
        filter(None, parts), lambda p: isinstance(p, Code) and p.kind != "word"
    ):
        if marks:
            yield [part for part in run if isinstance(part, Code)]
        else:
            yield from (part if isinstance(part, str) else [part] for part in run)


class Encoded:
    """A unit as one `text`, in which tags and placeholders stand for its codes."""

    def __init__(self, parts: Parts) -> None:
        self._plain = text_of(parts)
        self._name = next(f"q{i}x" for i in count() if f"q{i}x" not in self._plain)
        self._codes: list[list[Code]] = []
        self.text = "".join(
            run if isinstance(run, str) else self._span(run) for run in _runs(parts)
        )

    def _span(self, codes: list[Code]) -> str:
        name, kinds = f"{self._name}{len(self._codes)}", {code.kind for code in codes}
        self._codes.append(codes)
        if kinds & {"word", "break"}:
            return f"{{{name}}}" if "word" in kinds else f"<br {name}>"
        return f"<{name}>" if codes[-1].kind == "open" else f"</{name}>"

    def decode(self, translation: str) -> Parts | None:
        """Put the codes back into a translation, or give None if any is lost or out of order."""
        translation = _NOT_TEXT.sub(lambda found: found[0] * (found[0] in self._plain), translation)
        texts = re.split(rf"(?:\{{|</?|<br ){self._name}(\d+)[}}>]", translation)
        found = list(map(int, texts[1::2]))
        if sorted(found) != list(range(len(self._codes))):
            return None
        if (marks := [i for i in found if self._codes[i][0].kind != "word"]) != sorted(marks):
            return None
        parts: Parts = [texts[0]]
        for index, text in zip(found, texts[2::2], strict=True):
            parts += *self._codes[index], text
        return list(filter(None, parts))
