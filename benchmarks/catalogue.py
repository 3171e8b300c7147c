"""A small corpus of another domain: the English and Spanish of a program's message catalogues.

pip download --no-deps django==5.2
python -m benchmarks.catalogue Django-5.2-py3-none-any.whl > django.tsv
"""

import gettext
import re
import sys
import zipfile

_PLACEHOLDER = re.compile(r"[%{<\n\t]")


def main() -> None:
    """Print each message that has no placeholder or markup, a tab, and its translation."""
    pairs: dict[str, str] = {}
    with zipfile.ZipFile(sys.argv[1]) as wheel:
        for name in sorted(wheel.namelist()):
            if "/locale/es/" in name and name.endswith(".mo"):
                with wheel.open(name) as file:
                    pairs |= vars(gettext.GNUTranslations(file))["_catalog"]
    for source, target in pairs.items():
        plain = isinstance(source, str) and source.isprintable() and source
        if plain and not _PLACEHOLDER.search(source + target):
            print(source, target, sep="\t")


if __name__ == "__main__":
    main()
