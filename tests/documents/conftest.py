import re

import pytest

from dhaa_jax.translation.documents.formats import format_of
from dhaa_jax.translation.documents.job import Job
from dhaa_jax.translation.documents.rewriting import translate_document
from dhaa_jax.translation.documents.update import update_document
from dhaa_jax.translation.outputs import Output
from tests.stubs import pulled, writing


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


def job_for(name, content, write=backwards, target="es", **settings):
    """A job with any function in the translator's place. Its `seen` lists what that was given."""
    seen = []

    def records(texts):
        seen.extend(texts)
        return [{"text": write(text), "flags": []} for text in texts]

    data = content.encode() if isinstance(content, str) else content
    job = Job(name, data, records, target, source="en", **settings)
    job.seen = seen
    return job


def run(name, content, *arguments, **settings):
    """Translate a document, and give the job too."""
    job = job_for(name, content, *arguments, **settings)
    translated = translate_document(job, format_of(name, "", None))
    return translated if name.endswith(".docx") else translated.decode(), job


def update(name, source, existing, write=backwards):
    """Update an output that has no lock."""
    job = job_for(name, source, write)
    data, _ = update_document(job, format_of(name, "", None), "old", existing.encode(), [])
    return data.decode(), job


@pytest.fixture
def translate(tmp_path):
    def translate(name, content, write=backwards, existing=None, **options):
        """Translate a file into a new one, or into one that holds `existing`."""
        source, out = tmp_path / name, tmp_path / f"out-{name}"
        out.unlink(missing_ok=True)
        Output(out).lock.unlink(missing_ok=True)
        if existing is not None:
            out.write_bytes(existing.encode())
        source.write_bytes(content.encode() if isinstance(content, str) else content)
        translator = writing(write)
        translate.flagged = translator.translate_file(source, out, **options)
        translate.seen = translator.seen
        return out.read_bytes().decode() if isinstance(content, str) else out.read_bytes()

    return translate


@pytest.fixture
def files(tmp_path, monkeypatch):
    """Write files in the working folder. It gives those below a folder, but for the locks."""
    monkeypatch.chdir(tmp_path)

    def files(contents=None, below="."):
        for name, text in (contents or {}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(text.encode())
        found = (p for p in (tmp_path / below).rglob("*") if p.is_file() and ".dhaa" not in p.parts)
        return {
            path.relative_to(tmp_path / below).as_posix(): path.read_text("utf-8") for path in found
        }

    return files


@pytest.fixture
def translator():
    return pulled(backwards)
