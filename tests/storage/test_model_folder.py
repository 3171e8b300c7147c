import hashlib
import json
import re
import shutil
import sys
import tracemalloc
from contextlib import suppress
from itertools import chain
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from dhaa_jax import DhaaError, Translator
from dhaa_jax.data.corpus.readers.demo import demo_pairs
from dhaa_jax.model.matrices import quantised
from dhaa_jax.model.weights import named_arrays
from dhaa_jax.storage.lookup import open_model
from dhaa_jax.storage.model_folder import load_model, save_model
from dhaa_jax.training.run import train
from dhaa_jax.translation.pipeline import Pipeline
from tests.helpers import ROOT, assert_close, contents, small_config, write_pairs

FILES = "model.json", "model.safetensors", "vocab.model"


@pytest.fixture
def folder(model, tmp_path):
    save_model(model, tmp_path)
    return tmp_path


def edit(file, change):
    file.write_bytes(change(file.read_bytes()))


def resign(folder, change=lambda fields: None):
    """Change model.json, and give it the checksums that a careless writer would."""
    fields = json.loads((folder / "model.json").read_bytes())
    change(fields)
    for name in FILES[1:]:
        fields["sha256"][name] = hashlib.sha256((folder / name).read_bytes()).hexdigest()
    signed = json.loads(json.dumps(fields), parse_int=float)
    del signed["search"], signed["sha256"]["model.json"]
    text = json.dumps(signed, sort_keys=True)
    fields["sha256"]["model.json"] = hashlib.sha256(text.encode()).hexdigest()
    (folder / "model.json").write_text(json.dumps(fields))


def test_a_model_comes_back_as_it_was_saved(model, folder):
    loaded = load_model(folder)
    assert_close((loaded.weights, loaded.calibration), (model.weights, model.calibration), 0)
    assert loaded.vocabulary.proto == model.vocabulary.proto
    for part in ("spec", "allocation", "limits", "languages", "search", "provenance", "confidence"):
        assert getattr(loaded, part) == getattr(model, part)


def test_an_export_is_half_precision_and_holds_no_path_or_sentence(dhaa, trained, tmp_path):
    pairs, out = demo_pairs(100), tmp_path / "out"
    data, test = (
        write_pairs(tmp_path / "secret.tsv", pairs[9:]),
        write_pairs(tmp_path / "secret-test.tsv", pairs[:9]),
    )
    start, run = shutil.copytree(trained, tmp_path / "secret-start"), tmp_path / "secret-run"
    settings = {"data.source": str(data), "data.test": str(test), "init": str(start)}
    train(small_config(settings | {"train.max_steps": 1}), run)
    assert dhaa("export", run, "--format", "dhaa", "--out", out)[0] == 0
    assert sorted(path.name for path in out.iterdir()) == list(FILES)
    for content in (contents(out) | contents(run / "checkpoints" / "best")).values():
        assert not any(text.encode() in content for text in ("secret", *chain(*pairs)))
    assert safetensors.numpy.load_file(out / "model.safetensors")["embedding"].dtype == np.float16
    assert_close(load_model(out).weights, open_model(run).weights, 1e-3)
    assert Translator.load(out).translate([pairs[0][0]], beam=1) == [pairs[0][1]]
    assert "cannot be rebuilt" in dhaa("eval", out, "--data", data)[2]


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[: len(data) // 2],
        lambda data: b"",
        lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:],
        lambda data: b"version https://git-lfs.github.com/spec/v1\n",
        None,
    ],
)
def test_a_damaged_file_gets_one_line_with_its_name_and_the_cause(dhaa, folder, name, damage):
    edit(folder / name, damage) if damage else (folder / name).unlink()
    status, out, err = dhaa("explain", folder, "Go.")
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert re.match(
        f"error: {folder / name}(: No such file| is damaged: .*(checksum|cut off))", err
    )


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=200)
@given(st.floats(0, 1, exclude_max=True), st.binary(max_size=2))
def test_no_change_to_the_manifest_goes_unnoticed(model, tmp_path, place, new):
    if not (tmp_path / "whole").exists():
        save_model(model, tmp_path)
        shutil.copy(tmp_path / "model.json", tmp_path / "whole")
    text = (tmp_path / "whole").read_bytes()
    at = int(place * len(text))
    (tmp_path / "model.json").write_bytes(text[:at] + new + text[at + 1 :])
    with suppress(DhaaError):
        loaded = load_model(tmp_path)
        for part in ("spec", "allocation", "limits", "languages", "provenance"):
            assert getattr(loaded, part) == getattr(model, part)


def test_a_newer_model_asks_for_an_upgrade_whatever_else_it_holds(folder):
    (folder / "model.json").write_text('{"format_version": 6, "spec": "new"}')
    with pytest.raises(DhaaError, match=r"model\.json has format version 6.*upgrade"):
        Translator.load(folder)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_search_may_be_edited_in_any_editor(folder, encoding):
    fields = json.loads((folder / "model.json").read_bytes())
    fields["search"]["beam"], fields["spec"]["positions"]["base"] = 2, 10_000
    text = json.dumps(fields, indent="\t", sort_keys=True).replace("\n", "\r\n")
    (folder / "model.json").write_bytes(text.encode(encoding))
    assert load_model(folder).search.beam == 2


@pytest.mark.parametrize(
    ("section", "change", "message"),
    [
        ("spec", {"width": 64}, r"safetensors is damaged: it has no embedding of shape"),
        ("spec", {"encoder_layers": 10**9}, r"it has no encoder\.layers\.1\."),
        ("spec", {"tiers": [4, 2]}, "json is damaged: tiers must"),
        ("spec", {"activation": "tanh"}, r"json is damaged: .*spec\.activation"),
        ("spec", {"special_ids": {"eos": 9999}}, r"vocab\.model is damaged"),
        ("allocation", {"budget": 0.1}, "below the lowest tier"),
        ("search", {"beams": 2}, "correct its `search` section: .*unknown field `beams`"),
    ],
)
def test_a_model_that_contradicts_itself_is_refused(folder, section, change, message):
    resign(folder, lambda fields: fields[section].update(change))
    with pytest.raises(DhaaError, match=message):
        load_model(folder)


@pytest.mark.parametrize(
    ("step", "message"),
    [(None, r"no embedding\.step"), (3e38, "embedding cannot be scaled"), (np.nan, "not finite")],
)
def test_an_int8_matrix_without_a_usable_step_is_refused(tmp_path, step, message):
    folder = shutil.copytree(ROOT / "tests" / "fixtures" / "format-4-model", tmp_path / "model")
    arrays = safetensors.numpy.load_file(folder / "model.safetensors")
    shape = arrays.pop("embedding.step").shape
    if step is not None:
        arrays["embedding.step"] = np.full(shape, step, "f")
    safetensors.numpy.save_file(arrays, folder / "model.safetensors")
    resign(folder)
    with pytest.raises(DhaaError, match=message):
        load_model(folder)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("value", [np.nan, -np.nan, np.inf, -np.inf])
def test_a_weight_that_is_not_finite_is_refused(folder, dtype, value):
    arrays = safetensors.numpy.load_file(folder / "model.safetensors")
    arrays["embedding"] = arrays["embedding"].astype(dtype)
    arrays["embedding"][7, 3] = value
    safetensors.numpy.save_file(arrays, folder / "model.safetensors")
    resign(folder)
    with pytest.raises(DhaaError, match="embedding is not finite"):
        load_model(folder)


def resident_bytes(file):
    """How much of a mapped file is in this process's memory, as Linux counts it."""
    pattern = rf"{re.escape(str(file))}\n(?:.*\n)*?Rss: +(\d+) kB"
    sizes = re.findall(pattern, Path("/proc/self/smaps").read_text())
    assert sizes
    return 1024 * sum(map(int, sizes))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("precision", ["int8", "float32"])
def test_weights_are_mapped_and_leave_memory_once_they_are_packed(tmp_path, precision):
    save_model(open_model("en-es"), tmp_path, precision)
    file = tmp_path / "model.safetensors"
    tracemalloc.start()
    loaded = load_model(tmp_path)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 3e6 < file.stat().st_size / 2
    pipeline = Pipeline(loaded, "native", 1)
    assert pipeline.records(["I like tea."])[0]["text"]
    assert resident_bytes(file) < 0.7 * file.stat().st_size


def test_int8_keeps_small_rows_and_columns_beside_large_ones():
    rng = np.random.default_rng(0)
    sizes = np.outer(rng.lognormal(0, 0.5, 200), np.geomspace(1e-3, 1e3, 50))
    matrix = (rng.standard_normal(sizes.shape) * sizes).astype("f")
    matrix[3], matrix[:, 7] = 0, 0
    rounded = quantised(matrix)
    assert (np.abs(np.asarray(rounded) - matrix) < 0.03 * sizes).all()
    for index in (np.s_[:5], np.s_[:, [4, 2]], np.array([[1, 2], [9, 9]])):
        np.testing.assert_array_equal(rounded[index], np.asarray(rounded)[index])


@pytest.mark.parametrize("engine", ["native", "jax"])
def test_a_model_in_int8_translates_alike_and_is_never_rounded_again(
    dhaa, trained, tmp_path, engine
):
    first, second = tmp_path / "first", tmp_path / "second"
    assert (
        dhaa("export", trained, "--format", "dhaa", "--quantization", "int8", "-o", first)[0] == 0
    )
    assert dhaa("export", first, "--format", "dhaa", "--out", second)[0] == 0
    stored = [safetensors.numpy.load_file(folder / FILES[1]) for folder in (first, second)]
    matrices = [name for name in stored[0] if name.endswith(("kernel", "embedding"))]
    assert {stored[0][name].dtype for name in matrices} == {np.dtype("i1")}
    weights = [dict(named_arrays(load_model(folder).weights)) for folder in (first, second)]
    assert all(np.array_equal(weights[0][name], weights[1][name]) for name in matrices)
    sources, targets = zip(*demo_pairs(3), strict=True)
    assert Translator.load(first, engine=engine).translate(sources, beam=1) == list(targets)


@pytest.mark.parametrize("name", FILES[1:])
def test_a_file_of_another_kind_is_refused_though_its_checksum_fits(folder, name):
    (folder / name).write_bytes(b"\x80\x04 a pickle")
    resign(folder)
    with pytest.raises(DhaaError, match=f"{name} is damaged: it is not"):
        load_model(folder)


def test_a_calibration_of_six_weights_under_its_old_name_keeps_its_meaning(folder):
    def with_old_calibration(fields):
        fields.pop("estimator", None)
        words = {"source_words": [], "target_words": []}
        fields["confidence"] = {"weights": [1.5, 2.0, 0, 0, 0, 0], "low": 0.1, **words}

    resign(folder, with_old_calibration)
    [record] = Translator.load(folder).records([demo_pairs(1)[0][0]], length_penalty=1, plain=True)
    expected = 1 / (1 + np.exp(-1.5 - 2.0 * record["score"]))
    assert record["confidence"] == pytest.approx(expected, abs=1e-3)
