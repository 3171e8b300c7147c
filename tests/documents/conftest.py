import re

import pytest

from dhaa_jax.documents.formats import format_of, translate_document
from dhaa_jax.documents.job import Job
from tests.stubs import writing


def backwards(text):
    """A model that writes each ordinary word backwards, so that its work shows."""

    def turned(word):
        return word[0][::-1].capitalize() if word[0].istitle() else word[0][::-1]

    return re.sub(
        r"(?<![%{<(])\b(?!Tom|Mary|John|Boston|Australia)[A-Za-z][a-z]{2,}\b", turned, text
    )


def marked(sample):
    """A sample whose prose is in «», as it is given and as `backwards` should translate it.

    What stands in ⟦⟧ is only in the translation.
    """
    translated = re.sub("«(.*?)»", lambda m: backwards(m[1]), sample, flags=re.S)
    return re.sub("[«»]|⟦.*?⟧", "", sample, flags=re.S), re.sub("[⟦⟧]", "", translated)


def run(name, content, write=backwards, target="es", **settings):
    """Translate a document with any function in the translator's place. It gives the job too."""
    seen = []

    def records(texts):
        seen.extend(texts)
        return [{"text": write(text), "flags": []} for text in texts]

    data = content.encode() if isinstance(content, str) else content
    job = Job(name, data, records, target, source="en", **settings)
    job.seen = seen
    translated = translate_document(job, format_of(name, "", None))
    return translated if name.endswith(".docx") else translated.decode(), job


def update(name, source, existing, write=backwards):
    return run(name, source, write, existing=Job("old", existing.encode(), None, "es", source="en"))


@pytest.fixture
def translate(tmp_path):
    def translate(name, content, write=backwards, existing=None, **options):
        """Translate a file into a new one, or into one that holds `existing`."""
        source, out = tmp_path / name, tmp_path / f"out-{name}"
        out.unlink(missing_ok=True)
        if existing is not None:
            out.write_bytes(existing.encode())
        source.write_bytes(content.encode() if isinstance(content, str) else content)
        translator = writing(write)
        translate.flagged = translator.translate_file(source, out, **options)
        translate.seen = translator.seen
        return out.read_bytes().decode() if isinstance(content, str) else out.read_bytes()

    return translate
