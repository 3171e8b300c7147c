"""Translation memories in TMX."""

from dhaa_jax.corpus.readers.units import Units
from dhaa_jax.text.languages import find

_XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"


class TmxUnits(Units):
    """Each <tu>, with its source language first."""

    root = "tmx"

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._default = self._source = self._language = ""
        self._unit: dict[str, str] = {}

    def opened(self, tag: str, attributes: dict[str, str]) -> None:
        if tag == "header":
            self._default = attributes.get("srclang", "")
        elif tag == "tu":
            self._source, self._unit = attributes.get("srclang", self._default), {}
        elif tag == "tuv":
            self._language = attributes.get(_XML_LANG) or attributes.get("lang", "")
        elif tag == "seg":
            self.clear_text()

    def closed(self, tag: str) -> None:
        if tag == "seg":
            self._unit.setdefault(self._language, self.text())
        elif tag == "tu":
            names = list(self._unit)
            self.emit({names[i]: "" for i in find(names, self._source)} | self._unit)
