"""Whole tensors and cases, and NumPy files."""

import tracemalloc

import numpy as np
import pytest
from memory_helpers import UNFIT, X, elements, flat, saved

from refmodel.errors import InputError
from refmodel.fixed import NumberType
from refmodel.memory import (
    Selection,
    Storage,
    count_cases,
    format_of,
    npy_is_float,
    read_cases,
    read_reals,
    read_tensor,
)
from refmodel.order import MAP_AXES, WEIGHT_AXES, Order

S16 = NumberType.parse("s16")
WEIGHTS = np.arange(120).reshape(2, 3, 4, 5) - 60
OIHW = Order.plain(WEIGHT_AXES, WEIGHTS.shape)
HWIO = Order.layout("hwio", WEIGHT_AXES, WEIGHTS.shape)


def npy(folder, array):
    np.save(folder / "array.npy", array)
    return folder / "array.npy"


def test_tensors_at_offsets_in_one_image(tmp_path):
    path = saved(tmp_path, "0201\n0403\nxxxx\n@10\nfffe\n")
    assert read_tensor(path, flat("s8", 3, "hex", 2), skip=0).tolist() == [1, 2, 3]
    assert read_tensor(path, flat("s8", 2, "hex", 2, "high"), skip=16).tolist() == [-1, -2]


@pytest.mark.parametrize(
    ("content", "format", "skip", "message"),
    [
        ("1\n", "hex", None, "has 1 words, but a 2 tensor takes 2"),
        ("1\n2\n", "hex", 1, "has 1 words after the 1 skipped"),
        ("1\n2\n3\n", "hex", None, "line 3: '3' is past the end: the file has 3 words.*give skip"),
        ("1 2 @7ffffff0 3", "hex", None, "the file has over"),
        ("1\nx\n", "hex", None, "line 2: 'x' has unknown bits"),
        ("1\n1ab\n", "hex", None, r"line 2: '1ab' does not fit s8f4, which stores -128\.\.127"),
        ("@100\n1\n2\n", "hex", None, r"line 2: no word at address 0 \(the next is at 256\).*skip"),
        ("1\n0.1\n", "real", None, "line 2: '0.1' .* multiples of 0.0625 from -8 to 7.9375"),
        ("1\n2\n", "hex", -1, "skip is -1"),
    ],
)
def test_read_tensor_is_strict(tmp_path, content, format, skip, message):
    with pytest.raises(InputError, match=message):
        read_tensor(saved(tmp_path, content), flat("s8f4", 2, format), skip)


@pytest.mark.parametrize("format", ["hex", "raw", "npy", "real"])
def test_a_missing_file_or_a_folder(tmp_path, format):
    for path in (tmp_path / "none", tmp_path):
        with pytest.raises(InputError, match="cannot be read"):
            read_tensor(path, flat("s8", 1, format))


def test_cases(tmp_path):
    path, storage = saved(tmp_path, "1 2 3 4 5 6 7\n"), flat("u8", 3)
    assert count_cases(path, storage, Selection(skip=1)) == 2
    assert [b.tolist() for b in read_cases(path, storage, Selection(1, 3))] == [[[2, 3, 4]]]
    for selection, message in [
        (Selection(), "leaves 1 over"),
        (Selection(skip=9), "has 0 words"),
        (Selection(1, 9), "count is 9"),
        (Selection(column="a"), "apply to csv"),
    ]:
        with pytest.raises(InputError, match=message):
            count_cases(path, storage, selection)
        with pytest.raises(InputError, match=message):
            list(read_cases(path, storage, selection))


def test_cases_stream_in_flat_memory(tmp_path):
    path = saved(tmp_path, b"1a2b\n" * 4_000_000)
    tracemalloc.start()
    cases = sum(len(batch) for batch in read_cases(path, flat("s16", 1000)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert cases == 4000
    assert peak < 4 << 20


@pytest.mark.parametrize(
    ("array", "order"),
    [
        (WEIGHTS, OIHW),
        (WEIGHTS.astype(">i2"), OIHW),
        (np.asfortranarray(WEIGHTS), OIHW),
        (np.asfortranarray(WEIGHTS[None]), OIHW),
        (WEIGHTS.ravel(), OIHW),
        (WEIGHTS.reshape(1, -1), OIHW),
        (WEIGHTS.transpose(2, 3, 1, 0), HWIO),
        (WEIGHTS.transpose(2, 3, 1, 0).copy(), HWIO),
    ],
)
def test_npy_orders(tmp_path, array, order):
    assert np.array_equal(read_tensor(npy(tmp_path, array), Storage(S16, order, "npy")), WEIGHTS)
    assert np.array_equal(read_reals(npy(tmp_path, array / 3), order), WEIGHTS / 3)


@pytest.mark.parametrize("lanes", [1, 11])
@pytest.mark.parametrize("arrange", [np.ascontiguousarray, np.asfortranarray])
def test_npy_cases(tmp_path, lanes, arrange):
    cases = (np.arange(400 * 784) % 251).astype(np.uint8).reshape(400, 28, 28)
    storage = Storage(S16, Order.plain(MAP_AXES, (1, 28, 28)), "npy", lanes)
    path = npy(tmp_path, arrange(cases))
    assert count_cases(path, storage) == 400
    assert np.array_equal(np.concatenate(list(read_cases(path, storage)))[:, 0], cases)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (WEIGHTS.transpose(2, 3, 1, 0), r"\(4, 5, 3, 2\).* needs \(2, 3, 4, 5\)"),
        (WEIGHTS * 1.0, "float64, not stored integers"),
        (WEIGHTS * 1000, "'-60000' does not fit s16"),
        (WEIGHTS.astype(object), "Python objects"),
        (WEIGHTS * 1j, "holds complex128"),
        (WEIGHTS[:0].ravel(), "has 0 words"),
    ],
)
def test_npy_messages(tmp_path, array, message):
    with pytest.raises(InputError, match=message):
        read_tensor(npy(tmp_path, array), Storage(S16, OIHW, "npy"))


def test_damaged_npy(tmp_path):
    whole = npy(tmp_path, WEIGHTS).read_bytes()
    for content, message in [(whole[:-1], "damaged"), (whole * 2, "more bytes"), (b"PK", "not a")]:
        with pytest.raises(InputError, match=message):
            read_tensor(saved(tmp_path, content), Storage(S16, OIHW, "npy"))


def test_npy_floats_as_reals(tmp_path):
    path = npy(tmp_path, np.array([1.5, -8, 8, 0.1, np.nan, np.inf], np.float32))
    assert npy_is_float(path)
    assert elements(path, flat("s8f4", 1, "real")) == [24, -128, UNFIT, UNFIT, X, UNFIT]
    assert read_reals(path, flat("s8", 2).order, skip=2).tolist() == [8, float(np.float32(0.1))]
    with pytest.raises(InputError, match="'nan' is not a finite number"):
        read_reals(path, flat("s8", 6).order)
    path = npy(tmp_path, np.array([2.0**63, -(2.0**63)]))
    assert elements(path, flat("s64", 1, "real")) == [UNFIT, -(2**63)]
    assert not npy_is_float(npy(tmp_path, WEIGHTS))


def test_reals_from_text(tmp_path):
    order = flat("s8", 3).order
    assert read_reals(saved(tmp_path, "0.1, -2e-3\n7 # x\n"), order).tolist() == [0.1, -0.002, 7]
    with pytest.raises(InputError, match="line 2: 'nan' is not a real number"):
        read_reals(saved(tmp_path, "0.1\nnan\n7\n"), order)


@pytest.mark.parametrize(
    ("name", "content", "format"),
    [
        ("a.HEX", b"1f\n", "hex"),
        ("a.hex", b":00000001FF\n", "ihex"),
        ("a.dat", b"\x93NUMPY", "npy"),
        ("a.mem", b"// x\n// format=mti addressradix=d dataradix=h\n", "mem"),
        *[(f"a.{ending}", b"01\n", None) for ending in ("txt", "dat", "csv", "mem", "bin")],
    ],
)
def test_format_of(tmp_path, name, content, format):
    assert format_of(saved(tmp_path, content, name)) == format
