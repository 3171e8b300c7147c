"""Files of weights, written here by hand. tests/pretrained holds the reader to PyTorch itself."""

import io
import pickle
import random
import zipfile

import numpy as np
import pytest

from dhaa_jax import DhaaError
from dhaa_jax.storage.convert.pytorch_file import read_state_dict

STORAGE = np.arange(8, dtype="<f4").tobytes()


def state_pickle(offset=1, shape=(2, 3), strides=(1, 2)):
    """A dict with one tensor, `w`, in pickle's text protocol."""
    sizes = "".join("(" + "".join(f"I{n}\n" for n in each) + "t" for each in (shape, strides))
    storage = "(Vstorage\nctorch\nFloatStorage\nV0\nVcpu\nI8\ntQ"
    return f"(Vw\nctorch._utils\n_rebuild_tensor_v2\n({storage}I{offset}\n{sizes}tRd.".encode()


def legacy_file(state=None):
    head = b"".join(pickle.dumps(x, 2) for x in (0x1950A86A20F9469CFC6C, 1001, {}))
    tail = pickle.dumps(["0"], 2) + (8).to_bytes(8, "little") + STORAGE
    return head + (state or state_pickle()) + tail


def zip_file(state=None):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        archive.writestr(zipfile.ZipInfo("any/data.pkl"), state or state_pickle())
        archive.writestr(zipfile.ZipInfo("any/data/0"), STORAGE)
    return data.getvalue()


@pytest.fixture(params=[legacy_file, zip_file])
def layout(request):
    return request.param


@pytest.fixture
def read(tmp_path):
    def read(data):
        (tmp_path / "w.bin").write_bytes(data)
        return read_state_dict(tmp_path / "w.bin")

    return read


def test_a_view_is_read_by_its_offset_and_strides(read, layout):
    assert read(layout())["w"].tolist() == [[1, 3, 5], [2, 4, 6]]


def test_nothing_that_a_pickle_names_is_called(read, layout, tmp_path):
    with pytest.raises(DhaaError, match=r"holds more than weights \(os.mkdir\)"):
        read(layout(f"cos\nmkdir\n(V{tmp_path / 'made'}\ntR.".encode()))
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    "state",
    [
        state_pickle(offset=3),
        state_pickle(strides=(-1, 1)),
        state_pickle(shape=(30, 30), strides=(0, 0)),
        state_pickle(shape=(2**40, 1)),
        b"Nr\xff\xff\xff\x7f.",  # a place in the memo that would take 32 GB
        b"\x8e" + (2**50).to_bytes(8, "little") + b".",
        b"N" + b"\x85" * 70_000 + b".",
        b"(l.",
    ],
    ids=range(8),
)
def test_impossible_sizes_are_refused(read, layout, state):
    with pytest.raises(DhaaError, match="cut off or damaged"):
        read(layout(state))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_damaged_file_is_refused_or_read_within_its_storage(read, layout):
    whole, generator = layout(), random.Random(0)
    for length in range(0, len(whole), 3):
        with pytest.raises(DhaaError):
            read(whole[:length])
    for _ in range(150):
        data = bytearray(whole)
        data[generator.randrange(len(data))] = generator.randrange(256)
        try:
            tensors = read(data)
        except DhaaError:
            continue
        assert all(array.nbytes <= len(STORAGE) for array in tensors.values())
