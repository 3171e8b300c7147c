"""XLIFF 1.2 and 2 as a corpus."""

from dhaa_jax.corpus.readers.units import Units

_UNITS = "trans-unit", "segment"
_UNFINISHED = "new", "needs-translation"


class XliffUnits(Units):
    """Each unit's source and target. One that is not translated yet has a blank target."""

    root = "xliff"

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._names = {"source": "source", "target": "target"}
        self._unit: dict[str, str] = {}
        self._unfinished = False

    def opened(self, tag: str, attributes: dict[str, str]) -> None:
        for side, short in (("source", "srcLang"), ("target", "trgLang")):
            if named := attributes.get(f"{side}-language") or attributes.get(short):
                self._names[side] = named
        if tag in _UNITS:
            self._unit, self._unfinished = {"source": "", "target": ""}, False
        elif tag in self._names and self.open[-2] in _UNITS:
            self._unfinished = attributes.get("state") in _UNFINISHED
            self.clear_text()

    def closed(self, tag: str) -> None:
        if tag in self._names and self.open[-1] in _UNITS and not self._unfinished:
            self._unit[tag] = self.text()
        elif tag in _UNITS:
            named = len(set(self._names.values())) == 2
            self.emit({self._names[s] if named else s: text for s, text in self._unit.items()})
