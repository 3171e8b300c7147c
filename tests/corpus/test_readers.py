import csv
import gzip
import io
import json
import sys
import tempfile
import tracemalloc
import zipfile
from pathlib import Path
from xml.sax.saxutils import escape

import openpyxl
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dhaa_jax import DhaaError, DhaaWarning
from dhaa_jax.data.corpus.readers import read_corpus
from dhaa_jax.text.files.reading import ReadError

PAIRS = [("Good morning, Ana.", "Buenos días, Ana."), ('"Wait', "Espera"), ("None", "007")]
TURNED = [(target, source) for source, target in PAIRS]


def tsv(pairs=PAIRS, before="", after=""):
    return "".join(f"{before}{source}\t{target}{after}\n" for source, target in pairs)


def spreadsheet(rows, delimiter=","):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(rows)
    return text.getvalue()


def jsonl(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def tmx(units, head='<?xml version="1.0"?>', source="en"):
    def unit(texts):
        return "".join(f'<tuv xml:lang="{k}"><seg>{v}</seg></tuv>' for k, v in texts.items())

    body = "".join(f"<tu>{unit(texts)}</tu>\n" for texts in units)
    return f'{head}<tmx version="1.4"><header srclang="{source}"/><body>{body}</body></tmx>'


def workbook(rows):
    book, data = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    book.save(data)
    return data.getvalue()


def parquet(records):
    data = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), data)
    return data.getvalue()


def zipped(members):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return data.getvalue()


@pytest.fixture
def read(tmp_path):
    def read(name, content, **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_corpus(str(tmp_path / name), **options)

    return read


WRITERS = {
    "a.tsv": lambda pairs: tsv([("en", "es"), *pairs]),
    "a.csv": lambda pairs: spreadsheet([("en", "es"), *pairs]),
    "b.csv": lambda pairs: "\ufeff" + spreadsheet([("English", "Spanish"), *pairs], ";"),
    "a.jsonl": lambda pairs: jsonl({"en": s, "es": t} for s, t in pairs),
    "b.jsonl": lambda pairs: jsonl({"id": 1, "translation": {"en": s, "es": t}} for s, t in pairs),
    "a.tmx": lambda pairs: tmx({"es-ES": escape(t), "en-GB": escape(s)} for s, t in pairs),
}
awkward = st.sampled_from(list("\"',;|<>&\\ \u2028\u0085\u200c"))
letters = st.characters(exclude_categories=("Cc", "Cs", "Cn"), exclude_characters="\ufeff")
texts = st.text(awkward | letters, min_size=1, max_size=20).map(str.strip).filter(bool)


@pytest.mark.parametrize("name", WRITERS)
@given(
    st.lists(st.tuples(texts, texts), min_size=1, max_size=6), st.sampled_from(["", ".gz", ".zip"])
)
def test_pairs_written_in_each_format_are_read_back(name, pairs, packing):
    data = WRITERS[name](pairs).encode()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / (name + packing)
        path.write_bytes(
            {"": data, ".gz": gzip.compress(data), ".zip": zipped({name: data})}[packing]
        )
        assert read_corpus(str(path)).pairs == pairs
        assert read_corpus(str(path), ("es", "en")).pairs == [(t, s) for s, t in pairs]


@given(st.lists(st.tuples(texts, texts), min_size=1, max_size=6), st.sampled_from(["\n", "\r\n"]))
def test_aligned_files_are_read_back(pairs, end):
    with tempfile.TemporaryDirectory() as folder:
        for side, name in enumerate(("c.en", "c.es")):
            (Path(folder) / name).write_bytes(end.join(pair[side] for pair in pairs).encode())
        spec = f"{folder}/c.en,{folder}/c.es"
        assert read_corpus(spec).pairs == pairs
        assert read_corpus(spec, ("es", "en")).pairs == [(t, s) for s, t in pairs]


SAME = {
    "quotes.tsv": tsv(),
    "windows.txt": "\ufeff" + tsv().replace("\n", "\r\n") + "\r\n\t\r\n",
    "attribution.txt": tsv(after="\tCC-BY 2.0 (France) Attribution: tatoeba.org"),
    "some-attribution.txt": tsv(PAIRS[:2]) + tsv(PAIRS[2:], after="\tCC-BY 2.0"),
    "header.tsv": "English\tEspañol\n" + tsv(),
    "title.tsv": "My phrases\n\nen\tes\n" + tsv(),
    "repeated-header.tsv": "en\tes\n" + tsv(PAIRS[:1]) + "en\tes\n" + tsv(PAIRS[1:]),
    "numbered.tsv": "id\ten\tes\n" + tsv(before="7\t"),
    "roles.tsv": "target\tsource\n" + tsv(TURNED),
    "bare.csv": spreadsheet(PAIRS),
    "semicolons.csv": spreadsheet(PAIRS, ";"),
    "title.csv": "Phrases;\r\n;\r\n" + spreadsheet([("en", "es"), *PAIRS], ";"),
    "declared.csv": "sep=;\r\n" + spreadsheet(PAIRS, ";"),
    "broken-cell.csv": spreadsheet(PAIRS).replace("Good m", "Good\r\nm"),
    "key-order.jsonl": jsonl([{"en": s, "es": t} for s, t in PAIRS[:2]])
    + '\n{"es":"007","en":"None"}',
    "formatted.tmx": tmx(
        ({"en": f"<bpt>&lt;b></bpt><hi>{s}</hi><ept>&lt;/b></ept>", "es": t} for s, t in PAIRS),
        '<!DOCTYPE tmx SYSTEM "tmx14.dtd">',
    ).replace("Good m", "Good\n    m"),
    "utf-16.tmx": tmx(
        ({"en": s, "es": t} for s, t in PAIRS), '<?xml version="1.0" encoding="UTF-16"?>'
    ).encode("utf-16"),
    "notes.zip": zipped(
        {"c/_about.txt": "x", "c/README.md": "x", "__MACOSX/c/._spa.txt": "x", "c/spa.txt": tsv()}
    ),
    "glossary.tsv": "# Glossary, by hand\n" + tsv(),
    "columns.csv": spreadsheet(
        [("sentence_id", "english_sentences", "translation_spanish", "sentence_type")]
        + [(7, *pair, "plain") for pair in PAIRS]
    ),
    "keyed.csv": spreadsheet([("key", "english", "quechua")] + [("k", *pair) for pair in PAIRS]),
    "kaggle.csv": spreadsheet([("English words/sentences", "Spanish words/sentences"), *PAIRS]),
    "quechua.csv": spreadsheet([("quechua", "english"), *PAIRS]),
    "spreadsheet.tsv": spreadsheet([("en", "es"), *PAIRS], "\t").replace(
        "Good morning, Ana.", '"Good\nmorning, Ana."'
    ),
    "array.json": json.dumps([{"en": s, "es": t} for s, t in PAIRS], indent=2),
    "rows.json": json.dumps(PAIRS),
    "own-direction.tmx": tmx(({"es": t, "en": s} for s, t in PAIRS), source="es").replace(
        "<tu>", '<tu srclang="en">'
    ),
    "codes.tmx": tmx({"en": s, "es": t} for s, t in PAIRS)
    .replace("Good morning", "Good<ph>&lt;br/&gt;</ph>&lt;f0&gt;morning&lt;/f0&gt;")
    .replace("Buenos días", "Buenos&lt;x1/&gt;días<ph/>"),
    "messages.po": 'msgid ""\nmsgstr "Language: es\\n"\n\n'
    'msgid "Good "\n"morning, Ana.\\n"\nmsgstr "Buenos días, Ana.\\n"\n\n'
    '#, fuzzy\nmsgid "Doubtful"\nmsgstr "Dudoso"\n\nmsgid "Left"\nmsgstr ""\n\n'
    'msgid "\\"Wait"\nmsgid_plural "None"\nmsgstr[0] "Espera"\nmsgstr[1] "007"\n',
    "one.xlf": '<xliff><file source-language="en" target-language="es"><body>'
    + "".join(
        f"<trans-unit><source><g>{s}</g></source><target>{t}</target><note>n</note>"
        "<alt-trans><target>other</target></alt-trans></trans-unit>"
        for s, t in PAIRS
    )
    + "</body></file></xliff>",
    "two.xliff": '<xliff xmlns="urn:oasis:names:tc:xliff:document:2.0" srcLang="en" trgLang="es">'
    + "".join(
        f"<unit><segment><source>{s}</source><target><pc>{t}</pc></target></segment></unit>"
        for s, t in PAIRS
    )
    + "</xliff>",
    "book.xlsx": workbook([("My phrases",), (), ("English", "Spanish"), *PAIRS]),
    "hub.parquet": parquet([{"id": 1, "translation": {"en": s, "es": t}} for s, t in PAIRS]),
    "a,b.TSV.GZ": gzip.compress(tsv().encode()),
}


@pytest.mark.parametrize("name", SAME)
def test_a_file_as_people_save_it_gives_the_clean_pairs(read, name, recwarn):
    assert read(name, SAME[name]).pairs == PAIRS
    assert not [w.message for w in recwarn if w.category is DhaaWarning]


THREE = [{"en": "Hi", "es": "Hola", "fr": "Salut"}]
REFUSED = {
    "no-tab.tsv": (
        tsv() + "Hello there\n",
        "line 4: expected 2 columns separated by tabs, found 1",
    ),
    "keys.csv": (
        "key,one,two\n" + "greeting,Good day,Buen día\n" * 3,
        "column 1 holds no sentences.*--langs 2,3. They begin 1: 'key', 2: 'one', 3: 'two'",
    ),
    "counted.tsv": (tsv(enumerate("abcdef")), "column 1 holds no sentences"),
    "bad.po": ('msgid "a"\nmsgstr "b"\nhello\n', "line 3: bad PO"),
    "page.xlf": ("<html></html>", "not XLIFF"),
    "cut.parquet": ("PAR1", "damaged, or not Parquet"),
    "mac.tsv": (tsv().replace("\n", "\r"), "CR alone"),
    "mac-then-lf.tsv": (tsv().replace("\n", "\r") + "\n", "CR alone"),
    "latin.tsv": (("a\tb\n" + tsv()).encode("latin-1"), "line 2: not utf-8 .*--encoding"),
    "wide.tsv": (tsv().encode("utf-16"), "line 1: not utf-8 .*--encoding"),
    "wide-no-mark.tsv": (
        "a\tb\n".encode("utf-16-le"),
        "line 1: holds a NUL.*not utf-8 .*--encoding",
    ),
    "empty.tsv": ("", "no sentence pairs"),
    "ids.tsv": (tsv(before="12\t"), "column 1 holds no sentences.*--langs 2,3"),
    "three.tsv": ("en\tes\tfr\na\tb\tc\n", "--langs; it has: en, es, fr"),
    "open-quote.csv": ('a,b\n"c,d\ne,f\n', "line 2: bad CSV"),
    "bare-comma.csv": ("en,es\nYes, sir,Sí\n", "line 2: expected 2 columns .* found 3"),
    "unclear.csv": ("a,b;c\n", "either ',' or ';'"),
    "cut.jsonl": ('{"en":"a","es":"b"}\n{"en":', "line 2: expected one JSON object"),
    "array.json": ('[\n{"en": "a",}]', "line 2: bad JSON"),
    "list.jsonl": ('{"en":"a","es":["b"]}', "line 1: 'es' holds a list"),
    "twice.jsonl": ('{"en":"a","en":"b","es":"c"}', "given twice"),
    "surrogate.jsonl": ('{"en":"\\ud800","es":"b"}', "surrogate"),
    "three.jsonl": (jsonl([{"en": "a", "es": "b"}, *THREE]), "line 2: .*--langs"),
    "cut.tmx": (tmx(THREE)[:90], "line 1: bad XML"),
    "page.tmx": ("<html></html>", "not TMX"),
    "entities.tmx": (tmx([], '<!DOCTYPE tmx [<!ENTITY a "aa">]>'), "entity"),
    "two.zip": (zipped({"a.tsv": tsv(), "b.tsv": tsv()}), "a.tsv, b.tsv"),
    "page.zip": ("<html>", "damaged"),
    "cut.tsv.gz": (gzip.compress(tsv().encode())[:-9], "damaged"),
    "book.xlsx": ("PK", "not a spreadsheet"),
    "deep.jsonl": ('{"a":' + "[" * 200 + "]" * 200 + "}", "limit of 100 levels"),
    "deeper.jsonl": ("[" * 500_000, "limit of 100 levels"),
    "deep.tmx": ("<tmx>" + "<a>" * 200, "limit of 100 levels"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_bad_or_unclear_file_is_refused_with_its_place_and_cause(read, name):
    content, message = REFUSED[name]
    with pytest.raises(DhaaError, match=f"{name}.*{message}"):
        read(name, content)


@pytest.mark.parametrize("name", ["a.tsv", "a.csv", "a.tmx", "a.tsv.gz", "a.zip"])
def test_past_a_limit_the_refusal_takes_little_memory(name, tmp_path):
    rows = b"a\tb\n" * 10_000_000
    content = {
        "a.tsv.gz": lambda: gzip.compress(rows),
        "a.zip": lambda: zipped({"a.tsv": rows}),
    }.get(name, lambda: b'<tmx a="' + b"x" * 40_000_000)
    (tmp_path / name).write_bytes(content())
    tracemalloc.start()
    try:
        with pytest.raises(DhaaError, match="the limit of"):
            read_corpus(str(tmp_path / name))
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("encoding", ["latin-1", "utf-16"])
def test_another_encoding_is_right_with_the_flag(read, name, encoding):
    text = WRITERS[name](PAIRS).removeprefix("\ufeff").replace("\\u00ed", "í")
    assert read(name, text.encode(encoding), encoding=encoding).pairs == PAIRS


@pytest.mark.parametrize("inside", ["\r", "\u2028", "\x85", "\f"])
def test_only_a_line_feed_ends_a_line(read, tmp_path, inside):
    pairs = [(f"one{inside}two", "uno dos"), ("three", "tres")]
    (tmp_path / "en").write_bytes(f"one{inside}two\r\nthree".encode())
    (tmp_path / "es").write_bytes(b"uno dos\ntres\n\n")
    assert read_corpus(f"{tmp_path}/en,{tmp_path}/es").pairs == pairs
    assert read("a.tsv", tsv(pairs)).pairs == pairs
    assert read("a.csv", tsv(pairs).replace("\t", ",")).pairs == pairs


def test_unequal_files_are_refused_with_both_counts(tmp_path):
    (tmp_path / "a.en").write_text("x\n" * 100)
    (tmp_path / "a.es").write_text("y\n" * 99)
    with pytest.raises(DhaaError, match=r"a\.en has 100 and .*a\.es has 99"):
        read_corpus(f"{tmp_path}/a.en,{tmp_path}/a.es")


def test_half_empty_pairs_are_dropped_counted_and_reported(read):
    with pytest.warns(DhaaWarning, match="dropped 2 .* one side blank"):
        corpus = read("a.tsv", "Hi\t \n" + tsv() + "\n\tHola\n")
    assert (corpus.pairs, corpus.dropped) == (PAIRS, {"one side blank": 2, "blank row": 1})


def test_cells_and_numbers_stay_text(read):
    assert read("a.csv", "NA,1e3\nTRUE,=1+1\n").pairs == [("NA", "1e3"), ("TRUE", "=1+1")]
    assert read("a.jsonl", '{"en": 1.50, "es": 2}').pairs == [("1.50", "2")]


def test_langs_picks_by_language_name_or_number(read):
    assert read("a.tmx", tmx(THREE), langs=("French", "spa")).pairs == [("Salut", "Hola")]
    assert read("a.tsv", "q\ta\tx\n1\t2\t3\n", langs=("x", "q")).pairs == [("3", "1")]
    assert read("a.tsv", tsv(before="1\t"), langs=("3", "2")).pairs == TURNED
    with pytest.warns(DhaaWarning, match="column 1 is taken as es.*--langs 2,1"):
        assert read("a.tsv", tsv(), langs=("es", "en")).pairs == PAIRS
    with pytest.warns(DhaaWarning, match="dropped 1 .* a language missing"):
        read("a.jsonl", jsonl([{"en": "a", "es": "b"}, *THREE]), langs=("en", "fr"))
    for name in WRITERS:
        with pytest.raises(DhaaError, match=r"\bde\b.*(Spanish|es)"):
            read(name, WRITERS[name](PAIRS), langs=("en", "de"))


def test_a_missing_file_and_an_unknown_encoding(read, tmp_path):
    with pytest.raises(DhaaError, match=r"nothing\.tsv: No such file"):
        read_corpus(str(tmp_path / "nothing.tsv"))
    with pytest.raises(DhaaError, match="--encoding klingon"):
        read("a.tsv", tsv(), encoding="klingon")


def test_adjacent_quotations_are_not_taken_for_a_spreadsheets(read, recwarn):
    pair = '"Why?" "To eat."', '"Pourquoi ?""Pour manger."'
    assert read("a.tsv", tsv([("Go", "Va"), pair])).pairs[1] == pair
    assert not [w.message for w in recwarn]


@pytest.mark.parametrize(
    "text", ['Go\tVe\n"A ""no""."\tUn no.\n', '"Go"\t"Ve"\n"A no."\t"Un no."\n']
)
def test_spreadsheet_quoting_in_a_tsv_is_undone(read, text):
    assert [target for _, target in read("a.tsv", text).pairs] == ["Ve", "Un no."]
    assert not read("a.tsv", text).pairs[1][0].startswith('"')


def test_quotes_stay_unless_every_cell_is_validly_quoted(read):
    assert read("a.tsv", 'Go\tVe\n"No."\t"No."\n').pairs[1] == ('"No."', '"No."')
    with pytest.warns(DhaaWarning, match="kept as text, since line 2 is not quoted"):
        assert read("a.tsv", '"A ""no""."\tUn no.\nA "b"\tc\n').pairs[0][0] == '"A ""no""."'


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (tsv(PAIRS[:2]) + tsv(PAIRS[2:], after="\ta note"), "a note and ignored, on line 3"),
        (tsv(after="\ta note"), "columns 1 and 2 are taken; .* 3: 'a note'"),
    ],
)
def test_further_text_is_left_out_aloud(read, text, said):
    with pytest.warns(DhaaWarning, match=said):
        assert read("a.tsv", text).pairs == PAIRS


@pytest.mark.parametrize(
    ("wanted", "other"), [("zh-CN", "zh-TW"), ("pt-BR", "pt_PT"), ("sr-Latn", "sr-Cyrl")]
)
def test_two_variants_of_a_language_never_match(read, wanted, other):
    units = [{"en": "a", wanted: "b"}, {"en-GB": "c", other: "d"}, {"en": "e", wanted[:2]: "f"}]
    with pytest.warns(DhaaWarning, match="dropped 1 .* a language missing"):
        assert read("a.tmx", tmx(units), langs=("en", wanted)).pairs == [("a", "b"), ("e", "f")]


def test_a_stray_byte_gets_its_place_and_advice_that_can_work(read):
    with pytest.raises(DhaaError, match=r"line 2: .*byte 0x81, which is character 4") as error:
        read("a.tsv", b"a\tb\nc\td\x81\n", encoding="windows-1252")
    assert "--encoding cp1252" not in str(error.value)


def test_a_catalogue_turns_round_and_a_missing_extra_is_named(read, monkeypatch):
    for langs in (("Spanish", "en"), ("2", "1")):
        assert read("a.po", SAME["messages.po"], langs=langs).pairs == TURNED
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    with pytest.raises(DhaaError, match=r"dhaa-jax\[sheets\]"):
        read("a.xlsx", SAME["book.xlsx"])


def test_a_caller_without_flags_can_name_its_own_remedy(read):
    for content in ("en\tes\tfr\na\tb\tc\n", "a\tb\né\tc\n".encode("latin-1")):
        with pytest.raises(ReadError) as error:
            read("a.tsv", content)
        message = str(error.value.with_remedy("save it anew"))
        assert ("a.tsv" in message, "save it anew" in message, "--" in message) == (
            True,
            True,
            False,
        )
