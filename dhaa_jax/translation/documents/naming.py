"""What files' names say: their language, their translation's name, and whether they are prose."""

import os
import re
from fnmatch import fnmatch
from pathlib import Path, PurePath

from dhaa_jax.errors import DhaaError
from dhaa_jax.text.files.reading import identity, read_bytes
from dhaa_jax.text.languages import known_language, language, same_language
from dhaa_jax.translation.documents.formats import FORMATS, SUFFIXES

_TAG = r"[a-z]{2,3}(?:[-_](?:[A-Z][a-z]{3}|[A-Z]{2}|\d{3}))*(?:@\w+)?"
# The end of a stem, as in `fr`, `film.fr`, `app_pt_BR` and `strings-fr`. In a page's name, only
# a dot may come before it, since `about-us` and `what-it-is` name no languages.
_IN_MESSAGES = re.compile(rf"(?:^|[._-])({_TAG}|[a-z]{{2}}[-_][a-z]{{2,4}})$")
_IN_PAGES = re.compile(rf"(?:^|\.)({_TAG}|[a-z]{{2}}-[a-z]{{2}})$")
_IN_FOLDERS = re.compile(rf"(?:values-)?({_TAG}|[a-z]{{2}}-[a-z]{{2}})(?:-r[A-Z]{{2}}|\.lproj)?")
# Settings and legal texts that have the suffix of a format, but that a folder's translation copies.
_NOT_PROSE = """
    package.json *lock.json *lock.yaml ?sconfig*.json composer.json *manifest.json vercel.json
    _*.json docs.json sidebars*.json *.schema.json openapi*.* swagger*.* mkdocs?*.y*ml _*.y*ml
    config.y*ml hugo.y*ml *compose.y*ml pubspec.yaml l10n.yaml environment.y*ml crowdin.y*ml
    authors.y*ml gradle*.properties local.properties application*.properties log*.properties
    requirements*.txt robots.txt cmakelists.txt licen[cs]e*.txt copying*.txt
""".split()  # noqa: SIM905
_DATA_FOLDERS = {"data", "_data", "assets", "static", "public", "examples", "snippets", "fixtures"}
_ATTRIBUTE_LISTS = re.compile(rb"(?m)^[^#\n]*\battr_list\b")
_DOCS_FOLDER = re.compile(rb"""(?m)^docs_dir *: *["']?([^\s"'#]+)""")
_MAX_SITE_DEPTH = 8


def _has_keys(name: str) -> bool:
    format = SUFFIXES.get(PurePath(name).suffix.lower())
    return bool(format and FORMATS[format].keyed)


def _in_name(name: str) -> re.Match[str] | None:
    """Where a file's name has a language, before its suffix or as its suffix."""
    path, keyed = PurePath(name), _has_keys(name)
    stem = path.stem if path.suffix.lower() in SUFFIXES else name
    for start in (0, *(found.start() for found in re.finditer("[._-]", stem))):
        found = (_IN_MESSAGES if keyed else _IN_PAGES).match(stem, start)
        # A page that is called `cv` or `os` is not in Chuvash or Ossetian.
        if found and known_language(found[1]) and (keyed or start or language(found[1])):
            return found
    return None


def _in_folder(path: PurePath) -> tuple[PurePath, re.Match[str] | None]:
    """The folder that may name a file's language, and where it does."""
    folder = path.parent.parent if path.parent.name == "LC_MESSAGES" else path.parent
    found = _IN_FOLDERS.fullmatch(folder.name)
    return folder, found if found and known_language(found[1]) else None


def language_in_folder(path: PurePath) -> str | None:
    """The language that a path within a folder shows, as `fr/a.json` and `a.fr.md` do."""
    found = _in_name(path.name)
    if not _has_keys(path.name):
        return found[1] if found and found.start() else None
    found = found or _in_folder(path)[1]
    return found[1] if found else None


def translated_name(name: str, source: str | None, target: str | None) -> str:
    """A file's name with its source language replaced by the target, and `.pot` by `.po`."""
    found = _in_name(name)
    if found and source and target and same_language(found[1], source):
        underscores = name.lower().endswith((".po", ".pot", ".arb", ".properties"))
        tag = target.replace("-", "_") if underscores else target
        name = name[: found.start(1)] + tag + name[found.end(1) :]
    return name[:-1] if name.lower().endswith(".pot") else name


def translated_path(path: Path, source: str | None, target: str | None) -> Path:
    """Where a folder's document goes. Pages keep their names, since other pages link to them."""
    if not _has_keys(path.name) and path.suffix.lower() not in (".srt", ".vtt"):
        return path
    folder, found = _in_folder(path)
    if target and folder.name == "values" and path.suffix == ".xml":
        renamed = f"values-b+{target.replace('-', '+')}" if "-" in target else f"values-{target}"
        path = Path(folder.with_name(renamed), path.relative_to(folder))
    elif found and source and target and same_language(found[1], source):
        tag = target.replace("-", "_") if path.suffix.startswith(".po") else target
        path = Path(folder.with_name(folder.name.replace(found[1], tag)), path.relative_to(folder))
    return path.with_name(translated_name(path.name, source, target))


def catalogue_language(name: str) -> str | None:
    """The language that a catalogue's path shows, as `shop.fr.po` and `fr/LC_MESSAGES/a.po` do."""
    path = PurePath(name)
    found = _in_name(path.name)
    if path.parent.name == "LC_MESSAGES":
        found = _in_folder(path)[1]
    return found[1] if found and path.suffix != ".pot" else None


def require_language(out: PurePath, source: PurePath, target: str | None) -> None:
    """Refuse an output whose name, or else whose folder, is for another language than `target`.

    A name that the source's path has too says nothing about the translation.
    """
    found = _in_name(out.name) if out.name != source.name else None
    folder, in_folder = _in_folder(out)
    if not found and folder.name not in source.parts and out.suffix not in (".docx", ".txt"):
        found = in_folder
    if not (target and found):
        return
    # In `mk-fr` or `en-fr`, the last part may be the target, and no region.
    tags = (
        [found[1], found[1][3:]] if re.fullmatch("[a-z]{2}[-_][a-z]{2}", found[1]) else [found[1]]
    )
    if not any(same_language(tag, target) for tag in tags):
        cause = f"is named for the language {found[1]}, and the model writes {target}"
        raise DhaaError(f"{out if out.name != '*' else out.parent} {cause}; give another name")


def format_in_folder(folder: Path, path: Path) -> str | None:
    """The format of the file at `path` within a folder, or None if it is only to be copied."""
    hidden = any(part.startswith(".") for part in path.parts)
    if not hidden and path.name in ("mkdocs.yml", "mkdocs.yaml"):
        return "mkdocs" if re.search(rb"(?m)^nav *:", read_bytes(folder / path)) else None
    if hidden or any(fnmatch(path.name.lower(), pattern) for pattern in _NOT_PROSE):
        return None
    format = SUFFIXES.get(path.suffix.lower())
    if format in ("json", "yaml", "text") and _DATA_FOLDERS.intersection(path.parts):
        return format if language_in_folder(path) else None
    if format == "android":
        head = read_bytes(folder / path, 4000).replace(b"\0", b"")  # It may be UTF-16.
        return format if b"<resources" in head else None
    return format


def site_generator(page: Path) -> str | None:
    """The generator that builds a page, if it reads `{#id}` after a heading.

    A file outside the site's pages, such as its README, is shown by GitHub, which does not.
    """
    page = page.parent.resolve() / page.name
    for folder in page.parents[:_MAX_SITE_DEPTH]:
        for settings in (folder / "mkdocs.yml", folder / "mkdocs.yaml"):
            if identity(settings):
                named = _DOCS_FOLDER.search(text := read_bytes(settings))
                pages = (folder / (os.fsdecode(named[1]) if named else "docs")).resolve()
                is_built = page.is_relative_to(pages) and _ATTRIBUTE_LISTS.search(text)
                return "mkdocs" if is_built else None
        if identity(folder / ".vitepress"):
            return None if page == folder / "README.md" else "vitepress"
        if identity(folder / "hugo.toml") or identity(folder / "hugo.yaml"):
            return "hugo" if page.relative_to(folder).parts[0].startswith("content") else None
    return None
