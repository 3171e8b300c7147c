"""Finding what a translation must not change."""

import re
from functools import cache
from typing import Any, Literal, NamedTuple, TypeAlias

Kind: TypeAlias = Literal["literal", "placeholder", "number", "term", "name", "mark", "block"]


class Protected(NamedTuple):
    """A span of the source, and the `text` that the translation holds for it.

    The first five kinds are words of the sentence: addresses, paths and code; placeholders;
    numbers; glossary terms; and unseen names. A `mark`, such as an inline tag or an emoji, stands
    between words. A `block`, such as <br>, also ends a sentence.
    """

    start: int
    end: int
    kind: Kind
    text: str

    @property
    def is_word(self) -> bool:
        """Whether it has a part in the sentence's grammar."""
        return self.kind not in ("mark", "block")


# Every repeat that can fail is bounded or starts at a word's edge, which keeps the time linear.
_PATTERN = r"""
(?(DEFINE)
  (?P<edge> (?<![\p{Latin}\d_]) )
  (?P<attributes> (?:\s (?:"[^"]{0,2000}" | '[^']{0,2000}' | [^<>"']){0,500}+ )? /?> )
  (?P<braces> \{ (?:[^{}]{1,500}+ | (?&braces)){0,50}+ \} )
  (?P<address> (?:[^\s<>"“”‘’«»()\[\]\p{Extended_Pictographic}\p{Han}。、，] | \([^\s()]{0,200}\))+
               (?<![.,;:!?'*]) )
)
(?P<literal>
    ``[^\n]{1,500}?`` | (?::[a-z:]{2,30}:)? `[^`\n]{1,500}`
  | <(?P<element>code|kbd|samp|tt|var) (?&attributes) .{0,500}? </(?P=element)>
  | <[\w+.-]{1,64}[:@][^\s<>]{0,2000}[./][^\s<>]{1,2000}(?<!/)>                 # <https://a.org>
  | (?&edge) (?:[A-Za-z][A-Za-z0-9+.-]{1,20}:// | www\. | mailto: | [A-Za-z]:\\) (?&address)
  | (?&edge) [\p{Latin}\d_.+-]{1,64}+ @ [\p{Latin}\d-]+ (?:\.[\p{Latin}\d-]+)+
  | (?<![\w/<]) (?:~|\.\.?)? / (?=[\w.]) (?&address) | \\\\ (?=\w) (?&address)      # paths
  | (?&edge) (?<![./\\-]) (?=[\w/\\.-]{0,200}[A-Za-z_][\w-]{0,50}\.[a-z]) (?![A-Za-z]\.[a-z]\b)
    [A-Za-z\d_-]++ (?:[./\\][A-Za-z\d_-]++)+ (?:\(\) | / (?&address)?)?             # src/main.py
  | (?<![\w.]) \.[a-z][\w.-]*\w                                                     # .bashrc
  | (?<![\w-]) (?:--[A-Za-z][\w-]* (?:=(?&address))? | -[A-Za-z]{1,2}\b)            # --flag
  | (?<![\w&]) [@\#] \p{L}\w*                                                       # @name
  | (?&edge) (?:Ctrl|Alt|Shift|Cmd) (?:\+\w+)+
  | (?&edge) __[a-z]\w{0,50}__ | (?&edge) (?=[A-Za-z_])
    (?=[A-Za-z\d_]{0,100}? (?:[A-Za-z\d]_+[A-Za-z\d] | [a-z][A-Z] | -?\d | \(\) | ::\w))
    [A-Za-z\d_]++ (?:(?:::|[.-](?=\d))[A-Za-z\d_]++)* (?:\(\))?                     # identifiers
)
| (?P<placeholder>
    %[A-Z_]{2,50}+%? | %% | <%.{0,500}?%>
  | % (?:\d+\$ | \(\w+\))? [-+\#0']{0,5} (?:\d+|\*)? (?:\.(?:\d+|\*))? (?:hh?|ll?|[zjtL])?
    [diouxXeEfFgGcspr@]
  | %\d+ | [$%\#]?(?&braces) | \$t?\([^()\n]{1,200}\) | \$[A-Za-z_]\w*(?:\$(?![\w{(]))?
)
| (?P<block> </?(?i:br|p|div|li|ul|ol|h[1-6]|t[rdh]|table|hr) (?&attributes) | \\[nrt] )
| (?P<mark>
    <!--.{0,2000}?--> | </?(?:[A-Za-z][\w:.-]{0,100}|\d+) (?&attributes) | &\#?\w{1,30};
  | !?\[(?=[^\[\]\n]{0,500}\]\() | \]\( (?:[^\s()] | \([^\s()]{0,200}\)){0,2000}+ \)  # [text](link)
  | \*++ | ~~ | (?<!\w)_++ | _++(?!\w) | (?<!\S):[a-z_]{2,30}:
  | \x1b\[[\d;]{0,50}[A-Za-z] | [\x00-\x08\x0e-\x1f\x7f\p{Co}]
  | (?=[\p{Extended_Pictographic}\p{Regional_Indicator}\p{So}] | [\#*\d]\ufe0f?\u20e3) \X
)
| (?P<number>
    (?:(?<![\w-])[-+−±])? \p{Sc}? (?:(?<![\w.])\.)? [\d¼-¾²³¹⅐-⅞]+ (?:[.,:/'’\u202f\xa0–-]\d+)*
    (?:%(?![sd]\b|[\d({]) | [‰\p{Sc}](?![\w{(]) | °[CF]?
       | (?!(?:st|nd|rd|th|s)\b)[A-Za-z][A-Za-z\d]*)?
)
"""
# The pattern is slow. A span starts in a word that has one of the suspects, so only such words are
# tried, and runs of ordinary ones are passed over at once.
_ORDINARY = re.compile(r"(?:[A-Z]?+[a-z]*+(?:'[a-z]++)?+[,.?!;]?+(?: |\Z))*+")
_SUSPECT = re.compile(
    r"[^\w ,;:'\"?!.¿¡()“”‘’-]|[\d_¼-¾²³¹⅐-⅞\u2139]|[.:][\w:-]|[a-z][A-Z]|\(\)|(?<!\w)-[-\w]"
)
_STRIDE = 100  # the places in a word at which one match tries; more would take quadratic time


@cache
def _pattern() -> Any:
    import regex  # slow to import and to compile

    return regex.compile(rf"[^\x20]{{0,{_STRIDE}}}?\K(?:{_PATTERN})", regex.VERBOSE)


def find_protected(text: str) -> list[Protected]:
    """The spans in order. None overlap."""
    found, at, end = [], 0, 0
    while at < len(text):
        if at >= end:
            ordinary = _ORDINARY.match(text, at)
            at = ordinary.end() if ordinary else at
            end = text.find(" ", at) + 1 or len(text)
        if not _SUSPECT.search(text, at, end):
            at = end
        elif match := _pattern().match(text, at):
            found.append(Protected(match.start(), match.end(), match.lastgroup, match[0]))
            at = match.end()
        else:
            at = min(end, at + _STRIDE)
    return found
