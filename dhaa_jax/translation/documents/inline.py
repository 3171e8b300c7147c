"""Inline markup, for every format: codes become tags and placeholders that translation keeps."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import count
from typing import Literal, NamedTuple, TypeAlias

Kind: TypeAlias = Literal["open", "close", "word", "break"]

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\ufffe\uffff]")
# A hashtag, a mention or an address, which markup may cut into pieces.
_HANDLE = re.compile(r"(?:[@#]|\w+://|www\.)\S+")
_MAX_PARTS_IN_A_WORD = 30
ICU_CHOICE = re.compile(r"\{\s*\w+\s*,\s*(?:plural|select|selectordinal)\s*,")


class Code(NamedTuple):
    """Markup inside a unit's text, with its `value` as the file spells it.

    An `open` code clings to the next word and a `close` code to the one before. If the two have
    the same `name` they are a pair, which follows its words. Unpaired codes keep their order, as do
    `break`s, which end a sentence. A `word`, such as a piece of program code, moves as words do.
    """

    kind: Kind
    value: str
    name: str = ""


Parts: TypeAlias = list[str | Code]


def text_of(parts: Iterable[str | Code]) -> str:
    """A unit's text without its codes."""
    return "".join([part for part in parts if isinstance(part, str)])


def literal(parts: Iterable[str | Code]) -> str:
    """A unit's text, unescaped, with each code as the file spells it."""
    return "".join([part if isinstance(part, str) else part.value for part in parts])


def spelled(parts: Iterable[str | Code], escape: Callable[[str], str]) -> str:
    """A unit's text as a file has it: escaped, and with each code as it was."""
    return "".join([escape(part) if isinstance(part, str) else part.value for part in parts])


def readable(parts: Iterable[str | Code], in_xml: bool = False) -> str:
    """A unit's text as a reviewer reads it: with its placeholders and code, but no formatting.

    Of codes that are `in_xml`, such as Word's fields, only the text is shown.
    """

    def shown(code: Code) -> str:
        if code.kind != "word":
            return " " if code.kind == "break" else ""
        return re.sub("<[^<>]*>", "", code.value) if in_xml else code.value

    return "".join(part if isinstance(part, str) else shown(part) for part in parts).strip()


def codes_of(parts: Iterable[str | Code]) -> list[Code]:
    """A unit's codes, in order."""
    return [part for part in parts if isinstance(part, Code)]


def partners(parts: Parts) -> dict[int, int]:
    """The index of each pair's closing code, by that of its opening code. Pairs nest properly."""
    pairs: dict[int, int] = {}
    opened: list[tuple[int, str]] = []
    waiting = defaultdict[str, int](int)
    for index, part in enumerate(parts):
        if isinstance(part, str) or not part.name:
            continue
        if part.kind == "open":
            opened.append((index, part.name))
            waiting[part.name] += 1
        elif part.kind == "close":
            while waiting[part.name]:
                start, name = opened.pop()
                waiting[name] -= 1
                if name == part.name:
                    pairs[start] = index
                    break
    return pairs


def split_pairs(parts: Parts) -> tuple[list[tuple[int, int]], Parts]:
    """The indices of the outermost pairs' codes, and the parts that are outside all pairs."""
    pairs, outermost, outside, at = partners(parts), [], [], 0
    while at < len(parts):
        if at in pairs:
            outermost.append((at, pairs[at]))
        else:
            outside.append(parts[at])
        at = pairs.get(at, at) + 1
    return outermost, outside


def is_one_word(parts: Parts) -> bool:
    """Whether a text with markup is a hashtag, a mention or an address, or has no word."""
    text = text_of(parts).strip()
    return bool(_HANDLE.fullmatch(text)) or not any(map(str.isalnum, text))


def _nesting(tags: list[str]) -> dict[str, str | None] | None:
    """The pair around each pair, for a sequence of tags; None if any two pairs cross."""
    parents: dict[str, str | None] = {}
    opened: list[str] = []
    for tag in tags:
        if not tag.startswith("</"):
            parents[tag] = opened[-1] if opened else None
            opened.append(tag)
        elif not opened or opened.pop()[1:] != tag[2:]:
            return None
    return parents


class Encoded:
    """A unit as one `text` for the translator, in which tags and placeholders stand for its codes.

    The two tags of a pair have the same name: `<q0x1>` and `</q0x1>`.
    """

    def __init__(self, parts: Parts) -> None:
        self.text = self._plain = text_of(parts)
        self.tags: dict[str, Parts] = {}
        """What each tag or placeholder stands for, in the source's order."""
        if codes_of(parts):
            used = set(re.findall(r"q\d+x", self._plain))
            self._prefix = next(f"q{i}x" for i in count() if f"q{i}x" not in used)
            self._paired: set[str] = set()
            self.text = "".join(self._encode(list(filter(None, parts))))

    def _tag(self, form: str, content: Parts, name: str = "") -> str:
        tag = form % (name or f"{self._prefix}{len(self.tags)}")
        self.tags[tag] = content
        return tag

    def _encode(self, parts: Parts) -> Iterator[str]:
        pairs, names, at = partners(parts), dict[int, str](), 0
        in_pair = {*pairs, *pairs.values()}

        def is_unpaired_mark(index: int) -> bool:
            part = parts[index] if index < len(parts) else ""
            return isinstance(part, Code) and part.kind != "word" and index not in in_pair

        def touches_a_letter(start: int, end: int) -> bool:
            before, after = text_of(parts[max(0, start - 1) : start]), text_of(parts[end : end + 1])
            return before[-2:].isalpha() or (len(after) > 2 and after[:3].isalpha())

        while at < len(parts):
            part, end = parts[at], pairs.get(at, at) + 1
            if isinstance(part, str):
                yield part
            elif at in names:
                yield self._tag("</%s>", [part], names[at])
            elif is_unpaired_mark(at):  # Adjacent ones share a tag, so that no word can part them.
                while is_unpaired_mark(end):
                    end += 1
                kinds = [code.kind for code in codes_of(parts[at:end])]
                form = "<br %s>" if "break" in kinds else "<%s>" if kinds[-1] == "open" else "</%s>"
                yield self._tag(form, parts[at:end])
            elif at in pairs and (
                end - at > _MAX_PARTS_IN_A_WORD or not is_one_word(parts[at:end])
            ):
                yield (tag := self._tag("<%s>", [part]))
                names[end - 1], end = tag[1:-1], at + 1
                self._paired |= {tag, f"</{tag[1:]}"}
            else:  # A placeholder and the word that it touches would be copied as one token.
                empty = at in pairs and end == at + 2
                yield self._tag(
                    "<%s/>" if empty or touches_a_letter(at, end) else "{%s}", parts[at:end]
                )
            at = end

    def _keeps_structure(self, found: list[str]) -> bool:
        """Whether each tag comes once, unpaired tags keep their order, and pairs nest as before."""

        def structure(tags: Iterable[str]) -> object:
            unpaired = [tag for tag in tags if tag[0] == "<" and tag not in self._paired]
            return unpaired, _nesting([tag for tag in tags if tag in self._paired])

        return len(found) == len(self.tags) and structure(found) == structure(self.tags)

    def decode(self, translation: str) -> Parts | None:
        """Put the codes back into a translation of `text`, or give None if they do not fit."""
        translation = _CONTROL.sub(lambda c: c[0] if c[0] in self._plain else "", translation)
        if not self.tags:
            return [translation]
        # A pair whose word was left out takes a word beside it, since an empty link would be lost.
        name = rf"{self._prefix}\d+"
        translation = re.sub(rf"(<({name})>)(</\2>)([^\w<{{]*\w+)", r"\1\4\3", translation)
        translation = re.sub(
            rf"(?<!\w)(\w+[^\w<>{{}}]*)(<({name})>)(?=</\3>)", r"\2\1", translation
        )
        pieces = re.split(rf"((?:\{{|</?|<br ){name}(?:\}}|/?>))", translation)
        found = pieces[1::2]
        # The branches of an ICU message repeat, with their tags, for new plural categories.
        is_in_order = ICU_CHOICE.search(self.text) or self._keeps_structure(found)
        if set(found) != self.tags.keys() or not is_in_order:
            return None
        parts: Parts = [pieces[0]]
        for tag, text in zip(found, pieces[2::2], strict=True):
            parts += *self.tags[tag], text
        return list(filter(None, parts))
