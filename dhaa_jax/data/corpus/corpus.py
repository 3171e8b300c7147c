"""What every reader fills in: the pairs kept, and counts of the rows dropped."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from dhaa_jax.data.corpus.pair_file import Pair, PairFile
from dhaa_jax.runtime import Progress, silent
from dhaa_jax.text.languages import Langs, language

_BREAK = re.compile(r"(?:\r*\n|\t)+")


@dataclass
class Corpus:
    """Pairs in file order. `parts` gives the range of each split that a data set defines itself."""

    name: str
    progress: Progress = silent
    pairs: PairFile = field(default_factory=PairFile)
    dropped: Counter[str] = field(default_factory=Counter)
    langs: Langs | None = None
    parts: dict[str, slice] = field(default_factory=dict)
    keep_blank: bool = False

    def add(self, source: str, target: str) -> None:
        """Keep a pair, with each tab or line end inside it as a space, unless a side is blank."""
        source, target = source.strip(), target.strip()
        if (source and target) or self.keep_blank:
            self.pairs.append((_BREAK.sub(" ", source), _BREAK.sub(" ", target)))
            if len(self.pairs) % 20_000 == 0:
                self.progress("reading pairs", len(self.pairs), None)
        else:
            self.dropped["one side blank" if source or target else "blank row"] += 1

    def training_part(self) -> Sequence[Pair]:
        """The data set's own training split if it defines splits, and otherwise all its pairs."""
        return self.pairs[self.parts.get("train", slice(0))] if self.parts else self.pairs

    def reverse(self) -> None:
        """Swap the source and the target of every pair."""
        self.pairs = PairFile((target, source) for source, target in self.pairs)
        self.langs = self.langs[::-1] if self.langs else None

    def orient(self, langs: Langs | None) -> None:
        """Reverse the pairs if their languages are known to be the reverse of `langs`."""
        if langs and self.langs:
            found, wanted = ([language(n) or n for n in names] for names in (self.langs, langs))
            if found != wanted and found == wanted[::-1]:
                self.reverse()
                self.langs = langs


def digest(pairs: Iterable[Pair]) -> str:
    """A fingerprint of the text and its order, whatever file it came from."""
    state = hashlib.sha256()
    for source, target in pairs:
        state.update(f"{source}\t{target}\n".encode())
    return state.hexdigest()
