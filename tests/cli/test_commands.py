import json
import shutil
from unittest.mock import Mock

import pytest

from dhaa_jax.data.corpus.readers.demo import demo_pairs
from dhaa_jax.storage import lookup
from dhaa_jax.translation.pipeline import Pipeline
from dhaa_jax.translation.translator import Translator
from tests.helpers import ROOT, contents, finish, small_arguments, spawn, write_pairs


def test_the_grammar_is_learned_and_bleu_equals_the_sacrebleu_command(dhaa, trained, tmp_path):
    hypotheses, references = tmp_path / "h.txt", tmp_path / "r.txt"
    status, out, _ = dhaa("eval", trained, "--json")
    report = json.loads(out)
    assert (status, report["split"], report["sentences"]) == (0, "test", 40)
    assert json.loads(dhaa("eval", trained, "--json", "--engine", "jax")[1])["engine"] == "jax"
    assert report["engine"] == Pipeline.load(trained).engine.name
    assert min(report["bleu"], report["accuracy"], report["f1"]) > 90
    assert sum(report["tiers"].values()) == 40
    assert 0.5 < report["head_share"] < report["flop_share"] < 1

    shouted = [(s, t.upper() if i % 3 == 0 else t) for i, (s, t) in enumerate(demo_pairs(30))]
    shouted.append((" ".join(s[:-1] for s, _ in shouted), " ".join(t for _, t in shouted)))
    data = write_pairs(tmp_path / "d.tsv", shouted)
    files = "--hypotheses", hypotheses, "--references", references
    _, out, err = dhaa("eval", trained, "--data", data, "--beam", 1, "--json", *files)
    assert "line 31 has" in err
    assert references.read_text("utf-8").splitlines() == [target for _, target in shouted]
    command = ["-m", "sacrebleu", references, "-i", hypotheses, "-m", "bleu", "chrf", "-w", "6"]
    for name, theirs in zip(("bleu", "chrf"), json.loads(finish(spawn(command))[0]), strict=True):
        assert json.loads(out)[name] == pytest.approx(theirs["score"], abs=1e-5)
        assert json.loads(out)[f"{name}_signature"] == theirs["signature"]
        assert theirs["score"] < 90


def test_the_run_s_own_corpus_gives_its_own_test_split_again(dhaa, trained, tmp_path):
    data = write_pairs(tmp_path / "d.tsv", demo_pairs())
    for name, extra in (("stored", ()), ("rebuilt", ("--data", data))):
        status, out, _ = dhaa("eval", trained, "--beam", 1, "--references", tmp_path / name, *extra)
        assert status == 0
        assert "test, 40 sentences" in out
    assert (tmp_path / "stored").read_bytes() == (tmp_path / "rebuilt").read_bytes()


def test_translating_a_file_as_json(dhaa, trained, tmp_path):
    ((source, target),) = demo_pairs(1)
    (tmp_path / "in.txt").write_bytes(f"{source}\r\n\r\n   \r\n{source}".encode("utf-16"))
    arguments = tmp_path / "in.txt", "--json", "--encoding", "utf-16", "--beam", 1
    rows = [json.loads(line) for line in dhaa("translate", trained, *arguments)[1].splitlines()]
    assert [row["text"] for row in rows] == [target, "", "", target]
    assert rows == Translator.load(trained).records([source, "", "   ", source], beam=1)
    assert list(rows[0]) == [
        "text",
        "score",
        "complexity",
        "heads",
        "confidence",
        "flags",
        "sentences",
        "notices",
    ]
    assert rows[0]["score"] < 0 < rows[0]["complexity"]


def test_a_notice_is_printed_with_its_line_s_number(dhaa, trained, tmp_path):
    (tmp_path / "in.txt").write_text("\n" * 9000 + "the cat " * 30)
    status, out, err = dhaa("translate", trained, tmp_path / "in.txt", "--beam", 1)
    assert (status, out.count("\n"), err.count("warning")) == (0, 9001, 1)
    assert err.startswith("warning: line 9001 has ")


def test_the_n_best_as_rows_and_as_json(dhaa, trained, tmp_path):
    pairs = demo_pairs(9)
    (tmp_path / "in.txt").write_text("\n".join(["", *(source for source, _ in pairs)]))
    arguments = "translate", trained, tmp_path / "in.txt", "--n-best", 3
    rows = [line.split("\t") for line in dhaa(*arguments)[1].splitlines()]
    objects = map(json.loads, dhaa(*arguments, "--json")[1].splitlines())
    listed = [(n, c) for n, found in enumerate(objects, 1) for c in found["n_best"]]
    assert rows == [["1", "", ""], *([str(n), f"{c['score']:.4f}", c["text"]] for n, c in listed)]
    assert (len(rows), rows[1][2]) == (1 + 3 * 9, pairs[0][1])


def test_a_translation_arrives_while_the_pipe_is_open(trained):
    process = spawn(["-m", "dhaa_jax", "translate", trained, "--beam", 1])
    for source, target in demo_pairs(2):
        print(source, file=process.stdin, flush=True)
        assert process.stdout.readline() == f"{target}\n"
    assert finish(process) == ("", "")


def test_data_shows_what_was_read_and_keeps_text_as_text(dhaa, tmp_path):
    pairs = [("[bold]Hi[/] :smile:", "\x1b[2JHola"), *demo_pairs(20), *demo_pairs(2), ("half", "")]
    data = write_pairs(tmp_path / "d.tsv", pairs)
    status, out, _ = dhaa("data", data)
    assert status == 0
    for fact in ("23\n", "1 one side blank", "2 repeat a pair", "1 valid", pairs[0][0], r"\x1b[2J"):
        assert fact in out
    assert dhaa("data", data, "--print")[1] + "half\t\n" == data.read_text("utf-8")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train --out new --config nope", "nope: no such config file or preset"),
        ("train --out new --set model.layers=2", "model: unknown key 'layers'"),
        ("train --out new --data none.tsv", "none.tsv: No such file"),
        ("train --out new --data bad.tsv", "bad.tsv, line 2: expected 2 columns"),
        ("train --out new --set data.max_length=2 --set data.sample=50", "data.max_length"),
        ("train --out new --hosts 2", "--coordinator, --hosts and --host-id"),
        ("train --out .", "already holds other files"),
        ("train --out bad.tsv", "already holds other files"),
        ("eval .", "is not a model: it has no run.json"),
        ("eval MODEL --split dev2", "--split dev2"),
        ("eval MODEL --hypotheses bad.tsv", "would be overwritten"),
        ("translate none bad.tsv", "none is not a model: there is no such folder"),
        ("translate MODEL none.txt", "none.txt: No such file"),
        ("translate MODEL bad.tsv --budget 7", "from 0.5 to 1"),
        ("translate en-de bad.tsv", "get it with: dhaa pull en-de"),
        ("translate nowhere bad.tsv", "or an installed model (en-es)"),
        ("translate MODEL bad.tsv --n-best 0", "from 1 to 64"),
        ("dial en-es --data bad.tsv", "give --out"),
        ("dial en-es --out new", "give pairs to score with --data"),
        ("dial MODEL --out .", "already holds other files"),
        ("translate MODEL bad.tsv --speed 2", "has no speed presets"),
        ("translate en-es bad.tsv --speed 0", "speed must be above 0"),
        ("translate MODEL bad.tsv --threads 0", "threads must be"),
        ("eval en-es", "give pairs to score with --data"),
        ("explain MODEL Go! --png bad.tsv", "would be overwritten"),
        ("explain MODEL Go! --budget 0.1", "from 0.5 to 1"),
        ("export MODEL --format dhaa --heads 2 --out new", "is for --format ctranslate2"),
        ("train --out new --init MODEL", "--init needs --data"),
        ("train --out new --init none --data bad.tsv", "none is not a model"),
        ("train --out new --init MODEL --data bad.tsv --config tiny", "model.width is 48, not 128"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(
    dhaa, trained, tmp_path, monkeypatch, arguments, message
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bad.tsv").write_text("a\tb\nc\n")
    before = contents(tmp_path)
    status, out, err = dhaa(*(trained if word == "MODEL" else word for word in arguments.split()))
    assert (status, out) == (1, "")
    assert err.splitlines()[-1].startswith("error: ")
    assert message in err.splitlines()[-1]
    assert contents(tmp_path) == before
    assert not (tmp_path / "new").exists()


def test_a_finished_run_says_so_and_is_left_alone(dhaa, trained):
    before = contents(trained)
    status, _, err = dhaa(*small_arguments(trained, {"data.sample": 4000, "train.epochs": 3}))
    assert status == 0
    assert "has already finished" in err
    assert contents(trained) == before


@pytest.mark.parametrize("name", ["train", "eval"])
def test_the_scripts_are_the_commands(dhaa, name):
    assert (
        finish(spawn([ROOT / f"{name}.py", "--help"]))[0].split() == dhaa(name, "--help")[1].split()
    )


def test_a_checkpoint_that_lost_its_data_gets_one_line(tmp_path):
    model = shutil.copytree(ROOT / "tests" / "fixtures" / "format-2", tmp_path / "model")
    max(contents(model / "checkpoints" / "best"), key=lambda file: file.stat().st_size).unlink()
    _, err = finish(spawn(["-m", "dhaa_jax", "translate", model]), 1)
    assert "the checkpoint is damaged" in err
    assert err.count("\n") == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("tranlsate en-es", "Did you mean 'translate'?"),
        ("translate", "Missing argument 'MODEL'"),
        ("translate en-es --beam wide", "Invalid value for '--beam'"),
        ("serve --port 70000", "Invalid value for '--port'"),
        ("serve --latency nan", "Invalid value for '--latency'"),
    ],
)
def test_a_bad_flag_is_named_and_gives_status_2(dhaa, arguments, message):
    status, out, err = dhaa(*arguments.split())
    assert (status, out) == (2, "")
    assert message in err


def test_ctrl_c_ends_a_command_quietly_with_status_130(dhaa, monkeypatch):
    monkeypatch.setattr(lookup, "installed_models", Mock(side_effect=KeyboardInterrupt))
    assert dhaa("models") == (130, "", "")
