"""Which cues make a sentence, the tags in each, and files as people save them."""

# Sample files keep their long lines.
# ruff: noqa: E501

import re

import pytest
import srt

from tests.documents.conftest import backwards, marked, run


def film(*cues, pause=0):
    return "".join(
        f"{i}\n00:00:{i * (1 + pause):02},000 --> 00:00:{i * (1 + pause):02},900\n{cue}\n\n"
        for i, cue in enumerate(cues, 1)
    )


@pytest.mark.parametrize(
    ("cues", "sentences"),
    [
        (["THE NEXT MORNING", "Where is it?"], ["THE NEXT MORNING", "Where is it?"]),
        (["Good morning", "Thank you", "See you."], ["Good morning", "Thank you", "See you."]),
        (["where is it", "over there"], ["where is it", "over there"]),
        (["(phone rings)\nTake it."], ["(phone rings)", "Take it."]),
        (["She said...", "...that she left."], ["She said that she left."]),
        (["She said...", "Never mind."], ["She said", "Never mind."]),
        (["When it rains,", "I stay."], ["When it rains, I stay."]),
        (["She went", "- and you?"], ["She went", "and you?"]),
        (["♪ Over the hills ♪", "♪ and away. ♪"], ["Over the hills", "and away."]),
        (["[Ann] <i>At night,</i>", "<i>she reads.</i>"], ["[Ann]", "At night, she reads."]),
    ],
)
def test_only_one_sentences_cues_are_joined_and_each_gets_its_words_back(cues, sentences):
    translated, job = run("a.srt", film(*cues))
    assert job.seen == sentences
    assert [cue.content for cue in srt.parse(translated)] == list(map(backwards, cues))


def test_a_long_pause_ends_a_sentence():
    assert run("a.srt", film("She went", "and came.", pause=5))[1].seen == ["She went", "and came."]


def test_tags_balance_in_each_cue_when_a_cut_falls_inside_them():
    source = film("She <b>never</b> said", "that she had left.")
    translated, _ = run("a.srt", source, lambda _: "<q0x0>Nunca jamás dijo que se</q0x0> fue.")
    assert all(re.fullmatch("<b>[^<]+</b>[^<]*", cue.content) for cue in srt.parse(translated))
    assert (
        re.sub("</?b>", "", " ".join(c.content for c in srt.parse(translated)))
        == "Nunca jamás dijo que se fue."
    )


def test_a_script_without_spaces_is_shared_among_cues_too():
    translated, _ = run(
        "a.srt", film("She said", "that she left."), lambda _: "她说，她离开了。", "zh"
    )
    assert [cue.content for cue in srt.parse(translated)] == ["她说，", "她离开了。"]


@pytest.mark.parametrize("cues", [["She left."], ["She said", "that she left."]])
def test_a_script_without_spaces_is_wrapped_too(cues):
    translated, _ = run("a.srt", film(*cues), lambda _: "房子很小" * 25, "zh")
    lines = [line for cue in srt.parse(translated) for line in cue.content.splitlines()]
    assert "".join(lines) == "房子很小" * 25
    assert max(map(len, lines)) <= 42


FILES = {
    "blank-line.srt": "1\n00:00:01,000 --> 00:00:02,500\n«The one».\n\n«The two».\n\n2\n"
    "00:00:03.000 --> 00:00:04.500 X1:5\n«The end».\n3\n00:00:05,000-->00:00:06,000\n\n",
    "tabs.vtt": "WEBVTT\n00:01.000\t-->\t00:02.000\n«The one».\n\nNOTE-1\n00:03.000 --> 00:04.000\n"
    "«The two».\n\nNOTE the note --> stays\n\nSTYLE\n::cue { color: red }\n",
    "youtube.vtt": "WEBVTT\nKind: captions\n\n00:00.500 --> 00:02.000 align:start\n \n"
    "«where»<00:00.900><c> «are»</c><00:01.100><c> «you»</c>\n\n00:02.000 --> 00:02.010\n«where are you»\n \n",
    "mixed-ends.srt": "1\r\n00:00:01,000 --> 00:00:02,500\r\n«The one».\r\n\n2\n"
    "00:00:03,000 --> 00:00:04,500\r\n«The end».\r\n",
}


@pytest.mark.parametrize("name", FILES)
def test_valid_files_are_read_and_keep_their_bytes(name):
    source, expected = marked(FILES[name])
    assert run(name, source)[0] == expected


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-32", "utf-8-sig"])
def test_a_legacy_encoding_or_a_byte_order_mark_is_read(encoding):
    for line in ("café", "“The café” – naïve…"):
        assert run("a.srt", film(line).encode(encoding))[1].seen == [line.rstrip("…")]


def test_the_users_encoding_overrides_the_detected_one():
    assert run("a.srt", film("čaj").encode("cp1250"), encoding="cp1250")[1].seen == ["čaj"]


def test_a_line_of_rolling_captions_is_translated_alone_in_each_cue():
    one, two, three = "Hello everyone and welcome", "to my house.", "It is small"
    cues = one, one, f"{one}\n{two}", two, f"{two}\n{three}", three
    assert list(dict.fromkeys(run("a.srt", film(*cues))[1].seen)) == [one, two, three]
