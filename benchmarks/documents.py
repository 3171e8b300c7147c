"""How the time and the memory of reading, writing and checking a document grow with its size.

    python -m benchmarks.documents [FORMAT ...]

Each file is made of the shortest entries of its format, which cost the most memory, up to the
format's limit on bytes, units or tokens. A stub stands in for the model.
"""

import io
import resource
import sys
import time
import zipfile
from concurrent.futures import ProcessPoolExecutor

from dhaa_jax.translation.documents.formats import FORMATS, translate_document
from dhaa_jax.translation.documents.job import MAX_TOKENS, MAX_UNITS, Job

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


if __name__ == "__main__":
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for name in sys.argv[1:] or SAMPLES:
            print(name, *pool.map(measure, [name] * 2, [0.1, 1]), sep=" | ", flush=True)
