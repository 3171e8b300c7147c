"""What a newcomer types first, and what the command tells them."""

import sys

import pytest

from dhaa_jax.storage.lookup import BUNDLED

HINT = "`dhaa pull en-es` gives a far better one"


@pytest.fixture(autouse=True)
def empty_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DHAA_MODELS", str(tmp_path / "models"))


@pytest.mark.parametrize(
    ("arguments", "echoed"),
    [
        (["en-es", "Hello world"], "'Hello world'"),
        (["en-es", "Hello", "world"], "'Hello world'"),
        (["en-es", "Hello"], "Hello"),
        (["en-es", "Go and/or stay. Now!", "--json"], "'Go and/or stay. Now!'"),
        (["Hello world"], "'Hello world'"),
        (["en-es", "word " * 900], f"'{'word ' * 12}…'"),
    ],
    ids=range(6),
)
def test_a_text_in_place_of_a_file_gets_the_command_that_pipes_it(dhaa, arguments, echoed):
    status, _, err = dhaa("translate", *arguments)
    assert (status, err.endswith(f"echo {echoed} | dhaa translate en-es\n")) == (1, True), err


def test_a_pair_in_two_words_gets_its_name(dhaa):
    assert dhaa("translate", "de", "en")[2].endswith("dhaa translate de-en\n")


def test_a_dash_as_the_output_is_standard_output(dhaa, tmp_path):
    (tmp_path / "a.txt").write_text("I like tea.\n")
    command = "translate", "en-es", "a.txt"
    assert dhaa(*command, "--out", "-") == dhaa(*command)
    assert [file.name for file in tmp_path.iterdir()] == ["a.txt"]


def test_a_missing_file_or_a_second_one_is_not_taken_for_text(dhaa, tmp_path):
    for name in ("my notes.txt", "docs/notes"):
        err = dhaa("translate", "en-es", name)[2]
        assert ("No such file" in err, "echo" in err) == (True, False)
    (tmp_path / "notes").write_text("I like tea.\n")
    assert dhaa("translate", "en-es", "notes")[:2] == (0, "Me gusta el té.\n")
    status, _, err = dhaa("translate", "en-es", "notes", "b.txt")
    assert (status, "Give one file" in err) == (2, True)


def test_the_short_flags_and_the_examples(dhaa, tmp_path):
    status, out, _ = dhaa("-h")
    assert (status, out) == dhaa("--help")[:2]
    examples = out.partition("To begin:\n")[2].splitlines()
    assert [line.partition("dhaa ")[2].split()[0] for line in examples] == [
        "translate",
        "pull",
        "train",
    ]
    for command in ("translate", "train", "export", "import"):
        assert "-o, --out" in dhaa(command, "-h")[1]
    (tmp_path / "a.txt").write_text("I like tea.\n")
    assert dhaa("translate", "en-es", "a.txt", "-o", "b.txt")[0] == 0
    assert (tmp_path / "b.txt").read_text("utf-8") == "Me gusta el té.\n"


@pytest.mark.parametrize("name", ["a.txt", "a.md"])
def test_only_a_terminal_hears_of_the_better_model_and_only_after_many_flags(
    dhaa, tmp_path, monkeypatch, name
):
    def hints(good):
        (tmp_path / name).write_text("I like tea.\n\n" * good + "Где вокзал?\n", "utf-8")
        return dhaa("translate", "en-es", name)[2].count(HINT)

    assert (hints(1), HINT in dhaa("models")[2]) == (0, True)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert (hints(1), hints(20)) == (1, 0)
    (tmp_path / "models").mkdir()
    (tmp_path / "models" / "en-es").symlink_to(BUNDLED / "en-es")
    assert (hints(1), HINT in dhaa("models")[2]) == (0, False)
