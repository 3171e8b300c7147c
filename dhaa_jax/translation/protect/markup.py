"""Finding the syntax in a line that white space does not delimit: tags, code and templates.

Such a construct may hold spaces, or touch a word without being a part of it. Everything else is
judged token by token in `spans.py`.
"""

import re
from typing import Literal, NamedTuple, TypeAlias

Kind: TypeAlias = Literal[
    "literal", "placeholder", "message", "term", "name", "number", "tag", "note", "block"
]


class Protected(NamedTuple):
    """A span of the source that the model does not get, and the `text` that takes its place.

    Most kinds are words of the sentence: addresses and code (`literal`), placeholders, ICU
    messages, glossary terms, names, and numbers that the model lost. A `tag`, and a `note` such as
    an emoji, stand between words. A `block`, such as <br>, also ends a sentence. `partner` is where
    the other tag of a pair starts.
    """

    start: int
    end: int
    kind: Kind
    text: str
    partner: int | None = None

    @property
    def is_word(self) -> bool:
        """Whether the span has a part in the sentence's grammar."""
        return self.kind not in ("tag", "note", "block")


def is_self_closing(tag: str) -> bool:
    """Whether a tag ends in `/>`. A slash that ends an unquoted value, as in href=/a/, is text."""
    return tag.endswith("/>") and not re.search(r"""=\s*+[^\s"'{}=]*/>$""", tag)


_ATTRIBUTES = r"""(?:\s (?:"[^"]{0,2000}" | '[^']{0,2000}' | [^<>"']){0,500}+ )? /?>"""
_EMOJI = "\u231a\u231b\u23e9-\u23fa\u2600-\u27bf\u2b00-\u2bff\U0001f000-\U0001faff"
_ADDRESS = rf"""(?:[^\s<>"“”‘’«»()\[\]{_EMOJI}\u3000-\u9fff，] | \([^\s()]{{0,200}}\))+
    (?<![.,;:!?'*])"""
_SEPARATOR = r"(?:[•·▸►›»←-⇿] | -{1,2}> | => | <-{1,2} | >{1,2})"
PRINTF = r"""% (?:\d+\$ | \(\w+\))? [-+\#0']{0,5} (?:\d+|\*)? (?:\.(?:\d+|\*))? (?:hh?|ll?|[zjtL])?
    [diouxXeEfFgGcspr@]"""
_DATE_FIELD = r"(?:y{2,4}|Y{2,4}|[MLE]{1,4}|[dDHhms]{1,2}|SSS|[aZz])(?![A-SU-Za-z'])"
_PLURAL_RANGE = r"(?:\{\d+\} | [\[\]]-?(?:\d+|\*|Inf),\ ?(?:\d+|\*|Inf)[\[\]])"
# Every repeat that can fail is bounded or starts at a word's edge, which keeps the time linear.
_CONSTRUCT = rf"""
    (?P<titled_link> (?::(?:ref|doc|term):)? ` (?=[^`<>\n]{{2,200}}\ <[^`<>\s]{{1,500}}>`) )
    | (?P<literal>
        ``[^\n]{{1,500}}?`` | (?::[a-z:]{{2,30}}:)? `(?:\ [^`\n]{{1,500}} | [^`\n]{{1,500}}(?<!\ ))`
      | <(?P<element>code|kbd|samp|tt|var|script|style) {_ATTRIBUTES} .{{0,2000}}? </(?P=element)>
      | <[\w+.-]{{1,64}}[:@][^\s<>]{{0,2000}}[./][^\s<>]{{1,2000}}(?<!/)>        # <https://a.org>
      | (?<![A-Za-z\d]) (?:[A-Za-z][A-Za-z\d+.-]{{1,20}}:// | [A-Za-z]:\\) {_ADDRESS}
      | (?<!\w) __[a-z]\w{{0,50}}__ (?!\w) | (?<!\d) \d++[¹²³⁰-⁹¼-¾⅐-⅞]+
      | \b(?=[^\n]{{0,20}}(?:yy|YY|MM|dd|HH|:mm))                                # dd-MM-yyyy
        (?:yyyy\b | (?![ah]\ ){_DATE_FIELD} (?:(?:[-/.:,\ ]{{1,2}}|'?T'?){_DATE_FIELD}){{1,12}})
    )
    | (?P<range> \|\ ?{_PLURAL_RANGE} | ^{_PLURAL_RANGE} (?=.{{1,500}}\|\ ?{_PLURAL_RANGE}) )
    | (?P<brace> \{{ )
    | (?P<statement> <%(?![=-]).{{0,500}}?%> | <\?.{{0,500}}?\?> | <!--.{{0,2000}}?-->
                   | \x1b\[[\d;]{{0,50}}[A-Za-z] | [\x00-\x08\x0e-\x1f\x7f] )
    | (?P<placeholder>
        <%.{{0,500}}?%> | \[\[[^\[\]\n]{{1,200}}\]\] | %% | {PRINTF} | (?<!\d)%<\w{{1,50}}>
      | [$%@]\w{{0,20}}\([^()\n]{{1,200}}\) | \[X\d+X\]
    )
    | (?P<block>
        </?(?i:br|p|div|li|ul|ol|h[1-6]|t[rdh]|table|hr) {_ATTRIBUTES} | \\[nrt]
      | (?<!\S) (?: \|(?=\ ) | {_SEPARATOR} (?=\ [A-Z] | \ *$) ) | ^{_SEPARATOR} (?=\ )
      | (?<=[a-z.!?]) \| (?=[A-Z][a-z]+\ |[:{{%]\S{{1,30}}\ )                    # one apple|Many
    )
    | (?P<tag> <(?P<closes>/)? (?P<name>[A-Za-z][\w:.-]{{0,100}}|\d+) {_ATTRIBUTES} )
    | (?P<entity> &\#?\w{{1,30}}; )
    | (?P<bracket> [!^]?\[ (?=[^\[\]\n]{{0,500}}\]) )
    | (?P<emphasis> \*++ | ~~ | (?<!\w)_++ | _++(?!\w) )
    | (?P<note>
        (?<!\S) (?: :[a-z_]{{2,30}}: | [:;]-?[()DP] ) (?![^\s.,!?])              # :smile: and :)
      | (?<=[a-z]{{3}}) [¹²³⁰-⁹†‡]+ | (?<=\w) [™®]
      | (?<![\w&]) &(?=[A-Z][a-z]) | (?<=[A-Za-z]) &(?=[a-z]+(?![\w=;]))         # &File, E&xit
      | (?:[\#*\d]\ufe0f?\u20e3 | [{_EMOJI}]) (?:[\ufe0f\U0001f1e6-\U0001f1ff\U0001f3fb-\U0001f3ff]
            | [\U000e0020-\U000e007f] | \u200d[{_EMOJI}]){{0,20}}
      | [\ue000-\uf8ff\U000f0000-\U0010ffff]
    )"""
# A line without any of this has no construct and no code, and needs no search or slow compiling.
# Starting with a class of characters lets `re` skip ahead quickly.
HAS_SYNTAX = re.compile(
    rf"""[^a-xzß-ӿ ,] (?<!\ [A-Zy])
        (?: (?<=[\x00-\x08\x0e-\x1f\#&*+/<=>@\[\\^_`{{|}}~\x7f])
        | (?<=[§®·¹²³¼-¾•†‡›»⁰-⁹™⅐-⇿▸►\u20e3\ufffd])
        | (?<=[{_EMOJI}\ue000-\uf8ff\U000f0000-\U0010ffff]) | (?<=%)[^\s.,;)] | (?<=%)\.\d
        | (?<=\$)(?![2-9]|1[\d.,]\d|\s|$) | (?<=[.:;])[-()DPa-z:] | (?<=\()\)
        | (?<=-)(?<![\w-]-)[-A-Za-z] | (?<=')[A-Za-z]' | (?<=[a-z]{{2}}[A-Z]) | (?<=[A-Z]{{2}}\()
        | (?<=:)[A-Z] | (?<=yy|YY|MM|HH) | (?<=\d)[a-f]+\d )""",
    re.VERBOSE,
)
_BRACE = re.compile(r"[{}]")
_ICU = re.compile(r"\{\s*[\w.]+\s*,\s*(?:plural|select|selectordinal|choice)\s*,")
_STATEMENT = re.compile(r"\{[%#\\]|\{\{~?\s*(?:[#/^!]|(?:else|end)\b)")
_LONGEST_PLACEHOLDER = 500
_INLINE_HTML = re.compile(
    r"a|abbr|b|big|c|cite|del|em|font|i|img|ins|mark|q|s|small|span|strong|su[bp]|u|wbr", re.I
)
_METAVARIABLE = re.compile(r"<[A-Za-z][A-Za-z_ :.-]*>(?![^\W\d_])")
_LINK_TARGET = re.compile(r"\](?:\((?:[^\s()]|\([^\s()]{0,200}\)){0,2000}+(?: \"[^\"]*\")?\))")
_ATTRIBUTE_LIST = re.compile(r"\]\([^()]{1,200}\)")  # Apple's ^[3 cat](inflect: true)
_SPACE_ENTITY = re.compile(r"&(?:nbsp|[et][nmh]i?n?sp|#160|#x[aA]0);")
_UNNUMBERED = re.compile(r"%[^$(%\d<]|%\d+[^$\d\s\W]|%\d*\.|\{[:!}]")


def is_unnumbered(placeholder: str) -> bool:
    """Whether a program fills it in from left to right, as it does %s and {}."""
    return bool(_UNNUMBERED.search(placeholder))


def _closing_braces(text: str) -> dict[int, int]:
    """For each opening brace that is closed, the offset after its closing brace."""
    ends, opened = {}, []
    for brace in _BRACE.finditer(text):
        if brace[0] == "{":
            opened.append(brace.start())
        elif opened:
            ends[opened.pop()] = brace.end()
    return ends


def _braced_kind(text: str, start: int, end: int) -> Kind | None:
    """None if the braces are too far apart to be syntax."""
    if _ICU.match(text, start):
        return "message"
    if end - start > _LONGEST_PLACEHOLDER or "\n" in text[start:end]:
        return None
    return "tag" if _STATEMENT.match(text, start) else "placeholder"


class _Scanner:
    """Finds a line's constructs from left to right, and pairs its tags as it goes."""

    def __init__(self, text: str) -> None:
        self.text, self.spans = text, dict[int, Protected]()  # by their start
        self._open: list[tuple[str, int]] = []  # the name and start of each unclosed tag
        self._braces = _closing_braces(text) if "{" in text else {}
        self._bracket_end: tuple[int, int] | None = None  # of the link that is open
        self._tentative: set[int] = set()  # emphasis, which is only markup if it is closed

    def _add(self, start: int, end: int, kind: Kind) -> None:
        self.spans[start] = Protected(start, end, kind, self.text[start:end])

    def _opens(self, name: str, start: int, end: int) -> None:
        self._add(start, end, "tag")
        self._open.append((name, start))

    def _closes(self, name: str, start: int, end: int) -> bool:
        """Pair a tag with the latest open one of its name. Those opened since stay unpaired."""
        for depth in range(len(self._open) - 1, max(-1, len(self._open) - 50), -1):
            if self._open[depth][0] == name:
                opener = self._open[depth][1]
                del self._open[depth:]
                self.spans[opener] = self.spans[opener]._replace(partner=start)
                self.spans[start] = Protected(start, end, "tag", self.text[start:end], opener)
                return True
        return False

    def _tag(self, found: re.Match[str]) -> None:
        name = found["name"].lower()
        if not (found["closes"] or is_self_closing(found[0])):
            self._opens(name, *found.span())
        elif not (found["closes"] and self._closes(name, *found.span())):
            self._add(*found.span(), "tag")

    def _emphasis(self, found: re.Match[str]) -> None:
        start, end = found.span()
        before, after = self.text[start - 1 : start] or " ", self.text[end : end + 1] or " "
        if not before.isspace() and not after.isalnum() and self._closes(found[0], start, end):
            return
        if not after.isspace() and not before.isalnum():
            self._opens(found[0], start, end)
            self._tentative.add(start)
        elif before.isalpha() and not after.isalnum() and found[0][0] == "*":
            self._add(start, end, "note")  # a footnote, or a required field

    def _bracket(self, found: re.Match[str]) -> None:
        """Square brackets are tags around a link's text, or are a footnote's mark."""
        text, start = self.text, found.end() - 1
        close = text.index("]", start)
        if target := (_ATTRIBUTE_LIST if found[0] == "^[" else _LINK_TARGET).match(text, close):
            self._opens("[", *found.span())
            self._bracket_end = target.span()
        elif text[start + 1 : close].isdecimal() and text[start - 1 : start] in tuple('.,;:!?"”'):
            self._add(start, close + 1, "note")

    def _entity(self, start: int, end: int) -> None:
        """An entity inside a word, or alone, is text; beside a word it is punctuation."""
        sides = self.text[start - 1 : start].isalnum(), self.text[end : end + 1].isalnum()
        is_text = sides[0] == sides[1] and not _SPACE_ENTITY.match(self.text, start)
        self._add(start, end, "literal" if is_text else "note")

    def _handle(self, found: re.Match[str]) -> int:
        """Add what a match stands for, and give the offset at which to go on."""
        start, end = found.span()
        match found.lastgroup:
            case "brace":
                close = self._braces.get(start)
                if close and (kind := _braced_kind(self.text, start, close)):
                    self._add(start, close, kind)
            case "titled_link":  # reStructuredText's `title <target>`_
                target = re.compile(r" <[^`]+`_{0,2}").search(self.text, end)
                self._opens("[", start, end)
                self._bracket_end = target and target.span()
            case "range":  # Laravel's and Symfony's plural forms: {0} None|[1,*] Some
                self._add(start, end, "block")
            case "tag":
                self._tag(found)
            case "statement":
                self._add(start, end, "tag")
            case "entity":
                self._entity(start, end)
            case "bracket":
                self._bracket(found)
            case "emphasis":
                self._emphasis(found)
            case "literal" | "placeholder" | "block" | "note" as kind:
                self._add(start, end, kind)
        return max(end, self.spans[start].end) if start in self.spans else end

    def scan(self) -> list[Protected]:
        construct = re.compile(_CONSTRUCT, re.VERBOSE)
        at, found = 0, construct.search(self.text)
        while found or self._bracket_end:
            if self._bracket_end and (not found or found.start() >= self._bracket_end[0]):
                (start, end), self._bracket_end = self._bracket_end, None
                if start >= at:
                    if not self._closes("[", start, end):
                        self._add(start, end, "tag")
                    at = end
            elif found:
                at = self._handle(found)
            if found and found.start() < at:
                found = construct.search(self.text, at)
        return [span for span in map(self._settled, self.spans.values()) if span]

    def _settled(self, span: Protected) -> Protected | None:
        """What an opening tag is, once it is known whether anything closes it."""
        if span.kind != "tag" or span.partner is not None:
            return span
        if span.start in self._tentative:  # *args is a token, and _Open a keyboard accelerator
            accelerator = span.text == "_" and self.text[span.end : span.end + 2].istitle()
            return span._replace(kind="note") if accelerator else None
        if _METAVARIABLE.match(self.text, span.start) and not _INLINE_HTML.fullmatch(
            span.text[1:-1]
        ):
            return span._replace(kind="placeholder")  # cp <source> <target>
        return span


def _with_enclosing_placeholders(text: str, spans: list[Protected]) -> list[Protected]:
    """Placeholders around words, as in "%1$sRead more%2$s", are filled with tags."""
    opener = None
    for i, span in enumerate(spans):
        if span.kind != "placeholder":
            continue
        before, after = text[span.start - 1 : span.start], text[span.end : span.end + 3]
        # A letter after a short printf form may be a part of it, as in %user.
        is_closed = span.text.endswith(("}", "$s", ")s")) or after.istitle()
        if not before.strip() and is_closed and len(after) == 3 and after.isalpha():
            opener = i
        elif opener is not None and before.strip() and not after[:1].isalnum():
            first = spans[opener]
            # Tags that lie between the two might cross them, and unnumbered ones must not move.
            paired = i == opener + 1 and not is_unnumbered(span.text)
            spans[opener] = first._replace(kind="tag", partner=span.start if paired else None)
            spans[i] = span._replace(kind="tag", partner=first.start if paired else None)
            opener = None
    return spans


def find_markup(text: str) -> list[Protected]:
    """The constructs of a line, in order. None overlap, and pairs of tags nest properly."""
    if not HAS_SYNTAX.search(text):
        return []
    return _with_enclosing_placeholders(text, _Scanner(text).scan())
