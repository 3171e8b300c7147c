"""Interface labels and messages, from the Spanish translations in Debian's packages.

`debian-packages.txt` lists packages with gettext catalogues whose copyright file gives the LGPL or
a permissive licence. Packages under the GPL are left out, and so is Django, which scores the model.
"""

import re
import struct
import subprocess
from collections.abc import Iterator
from itertools import chain, pairwise
from pathlib import Path
from zipfile import ZipFile

from babel.messages.mofile import read_mo
from fluent.syntax import ast, parse

from dhaa_jax.data.corpus.corpus import Pair

PACKAGES = Path(__file__).with_name("debian-packages.txt").read_text("utf-8").split()
_ACCELERATOR = re.compile(r"[~_&](?=[^\W\d_])")
_NO_PROSE = re.compile(r"[\n\t<=|]|--|_.*_|&\w+;|^\W*$")
_CHROMIUM_PLACEHOLDER = re.compile(r"\$(\d)")


def without_accelerators(pair: Pair) -> Pair:
    """Remove the marks before the letters of keyboard shortcuts."""
    return _ACCELERATOR.sub("", pair[0]), _ACCELERATOR.sub("", pair[1])


def _unpacked(package: str, folder: Path) -> Path:
    """The folder with a package's files. The package is downloaded if `folder` lacks it."""
    if not (folder / package).is_dir():
        folder.mkdir(parents=True, exist_ok=True)
        subprocess.run(["apt-get", "download", "-qq", package], cwd=folder, check=True)
        archive = max(folder.glob(f"{package}_*.deb"))
        subprocess.run(["dpkg-deb", "-x", archive, folder / package], check=True)
    return folder / package


def _gettext_pairs(package: Path) -> Iterator[Pair]:
    for file in sorted(package.glob("**/es/LC_MESSAGES/*.mo")):
        with file.open("rb") as stream:
            catalogue = read_mo(stream)
        for message in catalogue:
            if isinstance(message.id, str):
                yield message.id, str(message.string)
            else:
                yield from zip(message.id, message.string or (), strict=False)


def _chromium_messages(file: Path) -> dict[object, str]:
    """The texts of a `.pak` file of version 5, which has a table of 16-bit ids and offsets."""
    data = file.read_bytes()
    (count,) = struct.unpack_from("<H", data, 8)
    table = struct.iter_unpack("<HI", data[12 : 12 + 6 * (count + 1)])
    texts = {key: data[a:b].decode(errors="replace") for (key, a), (_, b) in pairwise(table)}
    # Texts in braces are ICU plurals, and those that are not UTF-8 are compressed pages.
    return {
        key: _CHROMIUM_PLACEHOLDER.sub(r"{\1}", text)
        for key, text in texts.items()
        if "{" not in text and "\ufffd" not in text
    }


def _fluent_text(pattern: ast.Pattern | None) -> str:
    """A message with each variable and brand as a placeholder, or "" if it has variants."""
    parts = []
    for element in pattern.elements if pattern else ():
        if isinstance(element, ast.TextElement):
            parts.append(element.value)
        elif isinstance(element.expression, ast.VariableReference | ast.TermReference):
            parts.append("{" + element.expression.id.name.replace("-", "_").split("_")[0] + "}")
        else:
            return ""
    return " ".join("".join(parts).split())


def _mozilla_messages(package: Path, locale: str) -> dict[object, str]:
    """The texts of a language pack's Fluent files, by file, message and attribute."""
    messages: dict[object, str] = {}
    with ZipFile(max(package.glob("usr/lib/**/*.xpi"))) as pack:
        for name in (name for name in pack.namelist() if name.endswith(".ftl")):
            for entry in parse(pack.read(name).decode(), with_spans=False).body:
                if isinstance(entry, ast.Message):
                    parts: list[ast.Message | ast.Attribute] = [entry, *entry.attributes]
                    for part in parts:
                        if not part.id.name.lower().endswith(("key", "style")):
                            key = name.replace(locale, ""), entry.id.name, part.id.name
                            messages[key] = _fluent_text(part.value)
    return messages


def _joined(english: dict[object, str], spanish: dict[object, str]) -> Iterator[Pair]:
    return ((text, spanish[key]) for key, text in english.items() if key in spanish)


def _prose(pairs: Iterator[Pair]) -> list[Pair]:
    """Each distinct pair that is translated, and is not markup or a command line."""
    usable = (pair for pair in pairs if pair[1].strip() and not _NO_PROSE.search(pair[0]))
    cleaned = dict.fromkeys(map(without_accelerators, usable))
    return [(source, target) for source, target in cleaned if source != target]


def debian_labels(folder: Path) -> list[Pair]:
    """The pairs of the packages' gettext catalogues. The packages are unpacked in `folder`."""
    return _prose(chain.from_iterable(_gettext_pairs(_unpacked(p, folder)) for p in PACKAGES))


def browser_labels(folder: Path) -> list[Pair]:
    """The pairs of Chromium, Firefox and Thunderbird, in the Spanish of Latin America."""
    locales = _unpacked("chromium-l10n", folder) / "usr/lib/chromium/locales"
    pairs = _joined(*(_chromium_messages(locales / f"{name}.pak") for name in ("en-GB", "es-419")))
    for program in ("firefox-esr", "thunderbird"):
        packs = (
            _mozilla_messages(_unpacked(f"{program}-l10n-{locale.lower()}", folder), locale)
            for locale in ("en-CA", "es-MX")
        )
        pairs = chain(pairs, _joined(*packs))
    return _prose(pairs)
