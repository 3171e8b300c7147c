import re

import pytest

from tests.stubs import writing


def backwards(text):
    """A model that writes each ordinary word backwards, so that its work shows."""

    def turned(word):
        return word[0][::-1].capitalize() if word[0].istitle() else word[0][::-1]

    return re.sub(r"\b(?!Tom|Mary|John|Boston|Australia)[A-Za-z][a-z]{2,}\b", turned, text)


@pytest.fixture
def translate(tmp_path):
    def translate(name, content, write=backwards, **options):
        source, out = tmp_path / name, tmp_path / f"out-{name}"
        source.write_bytes(content.encode() if isinstance(content, str) else content)
        translator = writing(write)
        translate.flagged = translator.translate_file(source, out, **options)
        translate.seen = translator.seen
        return out.read_bytes().decode() if isinstance(content, str) else out.read_bytes()

    return translate
