"""What a document costs, beyond the translation of its sentences.

    python -m benchmarks.documents time FILE...
    python -m benchmarks.documents growth [FORMAT...]

`time` compares `dhaa translate en-es FILE --out OUT` with the same command on the file's distinct
sentences, without their markup, one on each line. A compiled catalogue (.mo) is first made into a
PO template, and a corpus into the subtitles of a film.

`growth` shows how time and memory grow with a file's size. Each file is made of the shortest
entries of its format, which cost the most memory, up to the format's limit on bytes, units or
tokens. A stub stands in for the model.
"""

import io
import random
import resource
import shutil
import subprocess
import sys
import tempfile
import textwrap
import time
import zipfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import click

from dhaa_jax.data.corpus.readers import read_corpus
from dhaa_jax.experiments.bench.harness import speeds, timed
from dhaa_jax.translation.documents.formats import FORMATS, SUFFIXES, Document
from dhaa_jax.translation.documents.inline import readable
from dhaa_jax.translation.documents.job import MAX_TOKENS, MAX_UNITS, Job
from dhaa_jax.translation.documents.rewriting import translate_document

_SENTENCES_IN_A_FILM = 1500
# A file's start, its entry, its end, and how many tokens the entry has.
SAMPLES = {
    "text": ("", "The cat {}.\n", "", 1),
    "po": ("", 'msgid "The cat {}"\nmsgstr ""\n\n', "", 1),
    "xliff": (
        "<xliff><file>",
        "<trans-unit><source>cat {}</source></trans-unit>",
        "</file></xliff>",
        2,
    ),
    "json": ("{", '"{0}": "The cat {0}",', '"z": 1}', 2),
    "yaml": ("", "a{0}: The cat {0}\n", "", 2),
    "android": ("<resources>", '<string name="{0}">cat {0}</string>', "</resources>", 1),
    "properties": ("", "a{0}=The cat {0}\n", "", 1),
    "srt": ("", "{0}\n00:00:01,000 --> 00:00:02,000\nThe cat {0}.\n\n", "", 1),
    "markdown": ("", "- cat {}\n", "", 5),
    "html": ("<table>", '<td><a href="{0}">The cat {0}</a>', "</table>", 4),
    "docx": ("<document xmlns='w'>", "<p><r><t>The cat {}</t></r></p>", "</document>", 3),
}


def sample(format: str, share: float) -> bytes:
    """A file of that `share` of the largest that its format allows."""
    start, entry, end, tokens = SAMPLES[format]
    fitting = FORMATS[format].limit * 2**20 // len(entry.format(MAX_UNITS))
    count = int(share * (min(fitting, MAX_UNITS, MAX_TOKENS // tokens) - 10))
    data = (start + "".join(map(entry.format, range(count))) + end).encode()
    if format != "docx":
        return data
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr("word/document.xml", data)
    return packed.getvalue()


def records(texts: list[str]) -> list[dict[str, object]]:
    """The stand-in for the model."""
    return [{"text": text.replace("cat", "gato"), "flags": []} for text in texts]


def measure(format: str, share: float) -> str:
    """The file's size, the CPU time, and the peak memory of this process."""
    job = Job("sample", sample(format, share), records, "es", source="en")
    start = time.process_time()
    translate_document(job, format)
    seconds = time.process_time() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
    size, units = len(job.data) / 1e6, job.counts["translated"]
    return f"{size:.1f} MB with {units:,} units: {seconds:.1f} s, {peak:.0f} MB"


def template(compiled: Path) -> str:
    """A compiled catalogue's messages, without their translations."""
    import polib

    catalogue = polib.POFile()
    for entry in polib.mofile(str(compiled)):
        catalogue.append(
            polib.POEntry(
                msgctxt=entry.msgctxt,
                msgid=entry.msgid,
                msgid_plural=entry.msgid_plural,
                msgstr_plural={0: "", 1: ""} if entry.msgid_plural else {},
                flags=["c-format"] if "%" in entry.msgid else [],
                occurrences=[("main.c", str(len(catalogue)))],
            )
        )
    return str(catalogue)


def film(corpus: Path) -> str:
    """Subtitles for some of a corpus's sentences. A long sentence runs over several cues."""
    sources = [source for source, _ in read_corpus(str(corpus)).pairs]
    cues: list[str] = []
    for number, sentence in enumerate(random.Random(0).sample(sources, _SENTENCES_IN_A_FILM)):
        lines = textwrap.wrap(sentence, 42)
        for at in range(0, len(lines), 2):
            start = time.strftime("%H:%M:%S", time.gmtime(3 * len(cues)))
            text = "\n".join(lines[at : at + 2])
            text = f"<i>{text}</i>" if number % 10 == 0 else text
            cues.append(f"{len(cues) + 1}\n{start},000 --> {start},900\n{text}\n\n")
    return "".join(cues)


def write_inputs(file: Path, folder: Path) -> tuple[Path, Path]:
    """Write a document, and the file of its distinct sentences."""
    if file.suffix in SUFFIXES:
        document = Path(shutil.copy(file, folder / f"source{file.suffix}"))
    else:
        is_compiled = file.suffix == ".mo"
        document = folder / ("source.po" if is_compiled else "source.srt")
        document.write_text(template(file) if is_compiled else film(file), "utf-8")
    job = Job(document.name, document.read_bytes(), records, "es", source="en")
    opened = Document(job, SUFFIXES[document.suffix])
    units = (unit for block in opened.read(opened.text) for unit in block.units)
    texts = (readable(unit.parts) for unit in units if unit.status == "new" and unit.has_words)
    lines = dict.fromkeys(" ".join(text.split()) + "\n" for text in texts)
    (sentences := folder / "sentences.en").write_text("".join(lines), "utf-8")
    return document, sentences


def compare(file: Path, folder: Path, rounds: int) -> str:
    """The times of the two commands, and the median and range of their ratio."""
    document, sentences = write_inputs(file, folder)

    def translate(*arguments: object) -> None:
        command = [sys.executable, "-m", "dhaa_jax", "translate", "en-es", *map(str, arguments)]
        subprocess.run(command, check=True, capture_output=True)

    def translate_afresh() -> None:
        translate(document, "--out", Path(tempfile.mkdtemp(dir=folder), f"out{document.suffix}"))

    contenders = {"lines": lambda: translate(sentences), "document": translate_afresh}
    lines, whole = speeds({k: timed(work, 1) for k, work in contenders.items()}, rounds).values()
    return (
        "{name}: {count:,} lines take {0:.2f} s, and the {suffix} file {1:.2f} s: "
        "{median:.2f} of the time ({low:.2f} to {high:.2f})"
    ).format(
        lines["seconds"]["median"],
        whole["seconds"]["median"],
        name=file.name,
        count=sentences.read_text("utf-8").count("\n"),
        suffix=document.suffix,
        **whole["speed_of_first"],
    )


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command("time")
@click.argument("files", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--rounds", default=9)
def time_command(files: tuple[Path, ...], rounds: int) -> None:
    """Time documents against their sentences."""
    for file in files:
        with tempfile.TemporaryDirectory() as folder:
            print(compare(file, Path(folder), rounds), flush=True)


@main.command("growth")
@click.argument("formats", nargs=-1, type=click.Choice(list(SAMPLES)))
def growth_command(formats: tuple[str, ...]) -> None:
    """Measure each format at a tenth of its limit, and at its limit."""
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for name in formats or SAMPLES:
            print(name, *pool.map(measure, [name] * 2, [0.1, 1]), sep=" | ", flush=True)


if __name__ == "__main__":
    main()
