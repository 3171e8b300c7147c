"""Many releases of one file in each format, with people at work on the output between them."""

import io
import json
import random
import re

import docx
import polib
import pytest
import yaml
from lxml import etree, html

from dhaa_jax.translation.documents.formats import format_of
from dhaa_jax.translation.documents.lock import read_lock, write_lock
from dhaa_jax.translation.documents.update import update_document
from tests.documents.conftest import job_for, run


def each(template, around="{}", between=""):
    """A way to write entries, each of which is a key, a source and a text."""

    def write(entries):
        rows = (
            template.format(key=key, source=source, text=text, number=number)
            for number, (key, source, text) in enumerate(entries, 1)
        )
        return around.format(between.join(rows)).encode()

    return write


def word_file(entries):
    document = docx.Document()
    for style in list(document.styles)[3:]:
        style.delete()
    for *_, text in entries:
        document.add_paragraph(text)
    document.save(stream := io.BytesIO())
    return stream.getvalue()


def keyless(texts):
    return [(None, None, text) for text in texts]


def keyed(pairs):
    return [(key, None, text) for key, text in pairs]


def lines(pattern):
    return lambda data: keyless(re.findall(pattern, data.decode(), re.MULTILINE))


FORMATS = {
    "map.json": (
        each('  "{key}": "{text}"', '{{"app": {{\n{}\n}}}}', ",\n"),
        lambda data: keyed(json.loads(data)["app"].items()),
    ),
    "list.json": (each('"{text}"', '{{"a": [{}]}}', ", "), lambda d: keyless(json.loads(d)["a"])),
    "objects.json": (
        each(' {{"size": 1, "title": "{text}"}}', "[\n{}\n]", ",\n"),
        lambda data: keyless(item["title"] for item in json.loads(data)),
    ),
    "map.yml": (
        each("  {key}: {text}\n", "app:\n{}"),
        lambda data: keyed(yaml.safe_load(data)["app"].items()),
    ),
    "list.yml": (each("  - {text}\n", "app:\n{}"), lambda d: keyless(yaml.safe_load(d)["app"])),
    "map.properties": (
        each("{key}={text}\n"),
        lambda data: keyed(line.split("=") for line in data.decode().splitlines()),
    ),
    "map.xml": (
        each(' <string name="{key}">{text}</string>\n', "<resources>\n{}</resources>"),
        lambda data: keyed((e.get("name"), e.text) for e in etree.fromstring(data)),
    ),
    "list.xml": (
        each(
            "<item>{text}</item>", '<resources><string-array name="a">{}</string-array></resources>'
        ),
        lambda data: keyless(e.text for e in etree.fromstring(data)[0]),
    ),
    "map.po": (
        each('msgctxt "{key}"\nmsgid "{source}"\nmsgstr "{text}"\n\n'),
        lambda data: [
            (e.msgctxt, e.msgid, e.msgstr) for e in polib.pofile(data.decode()) if not e.obsolete
        ],
    ),
    "map.xlf": (
        each(
            '<trans-unit id="{key}"><source>{source}</source><target>{text}</target></trans-unit>',
            '<xliff version="1.2"><file source-language="en"><body>{}</body></file></xliff>',
        ),
        lambda data: [
            (e.get("id"), e.findtext("source"), e.findtext("target"))
            for e in etree.fromstring(data).iter("trans-unit")
        ],
    ),
    "a.txt": (each("{text}\n"), lines("^.+")),
    "a.md": (each("{text}\n", "```\n```\n\n{}", "\n"), lines(r"(?<=\n\n)[^`\n]+$")),
    "list.mdx": (each("{number}. {text}\n"), lines(r"^\d+\. (.+)")),
    "a.html": (
        each("<li>{text}</li>", "<ul>{}</ul>"),
        lambda data: keyless(html.fromstring(data).xpath("//ul/li/text()")),
    ),
    "a.srt": (each("{number}\n00:00:01,000 --> 00:00:02,000\n{text}\n\n"), lines(r"000\n(.+)")),
    "a.vtt": (each("\n00:01.000 --> 00:02.000\n{text}\n", "WEBVTT\n{}"), lines(r"000\n(\D.+)")),
    "a.docx": (
        word_file,
        lambda d: keyless(p.text for p in docx.Document(io.BytesIO(d)).paragraphs),
    ),
}


class Project:
    """A source and its output, and what an observer of both expects of the next update."""

    def __init__(self, name, seed):
        self.name, self.random = name, random.Random(seed)
        self.write, self.parse = FORMATS[name]
        self.source = [(self.word(), self.sentence()) for _ in range(6)]
        self.output, self.lock = b"", write_lock([])
        self.corrections, self.additions = {}, set()

    def word(self):
        return "".join(self.random.choices("bcdfghjklmnpqrstvwz", k=6))

    def sentence(self):
        return " ".join(self.word() for _ in range(4)).capitalize() + "."

    def update(self):
        bilingual = self.name.endswith((".po", ".xlf"))
        entries = [(key, text, "" if bilingual else text) for key, text in self.source]
        job, records = job_for(self.name, self.write(entries), str.upper), read_lock(self.lock, "")
        format = format_of(self.name, "", None)
        self.output, records = update_document(job, format, "out", self.output, records)
        self.lock = write_lock(records)
        return job

    def develop(self):
        step = self.random.choice(["edit", "insert", "delete", "move", "rename"])
        key, text = self.source.pop(at := self.random.randrange(len(self.source)))
        elsewhere = self.random.randint(0, len(self.source))
        if step == "edit":
            self.source.insert(at, (key, f"{text[:-7]}{self.word()}."))
        elif step == "rename":
            self.source.insert(at, (self.word(), text))
        elif step == "move":
            self.source.insert(elsewhere, (key, text))
        elif step == "insert" or len(self.source) < 3:
            self.source.insert(at, (key, text))
            self.source.insert(elsewhere, (self.word(), self.sentence()))

    def review(self):
        entries = self.parse(self.output)
        sources = {self.expected(text): text for _, text in self.source}
        for _ in range(self.random.randint(0, 3)):
            step = self.random.choice(["correct", "add", "reorder"])
            key, source, text = entries[at := self.random.randrange(len(entries))]
            if step == "correct" and text in sources:
                self.corrections[sources[text]] = mine = f"{text[:-7]}{self.word()}."
                entries[at] = key, source, mine
            elif step == "add":
                self.additions.add(mine := self.sentence())
                entries.insert(at, (self.word(), self.sentence(), mine))
            elif step == "reorder":
                entries.insert(self.random.randrange(len(entries)), entries.pop(at))
        self.output = self.write(entries)

    def expected(self, source):
        return self.corrections.get(source, source.upper())


def play(name, seed, releases):
    project = Project(name, seed)
    project.update()
    for _ in range(releases):
        project.review()
        for _ in range(project.random.randint(0, 3)):
            project.develop()
        job, entries = project.update(), project.parse(project.output)
        expected = {key: project.expected(text) for key, text in project.source}
        assert sorted(text for *_, text in entries) == sorted(
            [*expected.values(), *project.additions]
        )
        assert all(expected.get(key, text) == text for key, _, text in entries)
        lost = project.corrections.keys() - dict(project.source).values()
        earlier = [unit["earlier"] for unit in job.flagged]
        assert len(earlier) == len(lost)
        assert all(project.corrections.pop(source) in "".join(earlier) for source in lost)
        before = project.output, project.lock
        job = project.update()
        assert ((project.output, project.lock), job.seen, job.flagged) == (before, [], [])


@pytest.mark.parametrize("name", FORMATS)
def test_each_unit_follows_its_source_and_no_correction_vanishes_unreported(name):
    play(name, 0, 3 if name.endswith("docx") else 15)


@pytest.mark.slow
@pytest.mark.parametrize("name", FORMATS)
def test_the_same_holds_for_other_seeds(name):
    for seed in range(1, 2 if name.endswith("docx") else 10):
        play(name, seed, 15)


@pytest.mark.parametrize("name", [name for name in FORMATS if name[:3] not in ("map", "a.d")])
def test_an_output_that_nobody_touched_becomes_what_a_first_run_would_write(name):
    project, fresh = Project(name, 1), Project(name, 1)
    for _ in range(20):
        project.develop()
        fresh.source, fresh.output = project.source, b""
        project.update(), fresh.update()
        assert (project.output, project.lock) == (fresh.output, fresh.lock)


def test_markup_that_repeats_stays_in_place_in_a_long_page():
    section = "<h4><code>{key}</code></h4><ul><li><code>{key}</code></li><li>The default</li></ul>"
    project = Project("a.html", 2)
    project.source = [(project.word(), project.sentence()) for _ in range(60)]
    project.write = each(section + "<p>{text}</p>\n")
    for _ in range(6):
        for _ in range(8):
            project.develop()
        project.update()
        fresh = run(
            "a.html", project.write([(k, "", text) for k, text in project.source]), str.upper
        )
        assert project.output.decode().replace("!", "") == fresh[0]
        project.output = re.sub(rb"(?<=[BCT.])(?=</[lp])", b"!", project.output, count=70)
