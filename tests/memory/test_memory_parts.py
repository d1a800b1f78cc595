"""One tensor from several files, or from one column of labelled text."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from damage import edited, or_a_short_message
from hypothesis import given
from hypothesis import strategies as st
from memory_helpers import packed, saved

import refmodel
from refmodel import InputError

W = np.random.default_rng(0).integers(-128, 128, (11, 2, 3, 3))
NET = """[input]
shape = [2, 4, 4]
type = "s8"
[[layer]]
name = "c"
op = "conv"
filters = 11
kernel = 3
weights = {{ type = "s8f4", {} }}
"""


def weights(folder, keys):
    return refmodel.load(saved(folder, NET.format(keys), "n.toml"))["c"].tensors["weights"].values


def write(folder, name, parts, lanes=1):
    for number, part in enumerate(parts):
        words = packed(part.ravel().tolist(), 8, lanes)
        saved(folder, "".join(f"{word:0{2 * lanes}x}\n" for word in words), name.format(number))


def test_a_file_for_each_filter(tmp_path):
    folder = tmp_path / "run[1]"
    folder.mkdir()
    write(folder, "w{}.hex", W, lanes=4)
    assert np.array_equal(weights(folder, 'file = "w*.hex", lanes = 4'), W)
    listed = 'file = ["w10.hex", "w[0-9].hex"], lanes = 4'
    assert np.array_equal(weights(folder, listed), np.roll(W, 1, axis=0))
    assert len(refmodel.load(folder / "n.toml").files) == 11


def test_a_file_for_each_kernel_or_tap(tmp_path):
    for depth, kernels in enumerate(W):
        write(tmp_path, f"k_{depth}_{{}}.hex", kernels)
    assert np.array_equal(weights(tmp_path, 'file = "k_*_*.hex"'), W)
    write(tmp_path, "tap{}.hex", W.reshape(22, 9).T)
    assert np.array_equal(weights(tmp_path, 'file = "tap?.hex", layout = "hwoi"'), W)


def test_banks_may_end_where_their_filters_do(tmp_path):
    write(tmp_path, "bank{}.hex", [W[bank::4] for bank in range(4)])
    keys = 'file = "bank*.hex", layout = "depth%4,depth/4,channel,i,j"'
    assert np.array_equal(weights(tmp_path, keys), W)
    with pytest.raises(InputError, match=r"198 values do not divide among 4 parts \(bank0"):
        weights(tmp_path, 'file = "bank*.hex"')


def test_arrays_of_reals_keep_their_shape_check(tmp_path):
    for depth, kernels in enumerate(W):
        np.save(tmp_path / f"w{depth}.npy", kernels.transpose(1, 2, 0) / 16)
    assert np.array_equal(weights(tmp_path, 'file = "w*.npy", layout = "ohwi"'), W)
    with pytest.raises(InputError, match=r"part 1 of 11: .*has the shape \(3, 3, 2\)"):
        weights(tmp_path, 'file = "w*.npy"')
    np.save(tmp_path / "w3.npy", W[3].transpose(1, 2, 0))
    with pytest.raises(InputError, match="not real numbers"):
        weights(tmp_path, 'file = "w*.npy", layout = "ohwi"')


def test_parts_of_the_wrong_size_do_not_make_up_for_each_other(tmp_path):
    write(tmp_path, "w{}.hex", [W[0].ravel()[:-1], np.append(W[0, -1, -1, -1], W[1]), *W[2:]])
    with pytest.raises(InputError, match=r"w0\.hex: has 17 words, but a 2x3x3 tensor takes 18"):
        weights(tmp_path, 'file = "w*.hex"')


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ('file = "no*.hex"', "no file matches"),
        ("file = []", "a list of them"),
        ("file = 3", "name"),
    ],
)
def test_bad_names(tmp_path, keys, message):
    with pytest.raises(InputError, match=message):
        weights(tmp_path, keys)


def test_a_set_holds_the_weights_in_one_file_of_its_own(cli):
    write(Path(), "w{}.hex", W)
    Path("net").mkdir()
    saved(Path("net"), NET.format("random = [0, 1]"), "network.toml")
    cli("gen-vectors --net net --cases 1 --out set --set", 'c.weights.file=["w?.hex", "w10.hex"]')
    assert np.array_equal(refmodel.load("set")["c"].tensors["weights"].values, W)


def lines(pattern, values=W):
    rows = (pattern.format(*at, n=n, h=n % 256, r=n / 16) for at, n in np.ndenumerate(values))
    return "\n".join(rows) + "\n"


LABELLED = [
    (lines("w[{}][{}][{}][{}] = {n};"), 'format = "dec", column = 2'),
    (lines("w[{},{},{},{}]: {h:#04x} // x"), 'format = "hex", column = -1'),
    ("filter channel value real\n" + lines("{}\t{}\t{n}\t{r}"), 'format = "real", column = 4'),
    ("Weights\nname;value\n" + lines("w{};{n}"), 'format = "dec", column = "value"'),
    ("name,value,n\n" + lines("w{},{r},{n}"), 'format = "real", column = "value"'),
    (
        lines("conv10.w {n}", -W) + "Layer 1\n" + lines("conv1.w {n}") + "conv1.b 4\n",
        'format = "dec", label = "conv1.w"',
    ),
]


@pytest.mark.parametrize(("text", "keys"), LABELLED, ids=range(len(LABELLED)))
def test_one_column(tmp_path, text, keys):
    for content in (text, text.replace("\n", "\r\n\r\n").encode("utf-16")):
        saved(tmp_path, content, "w.txt")
        assert np.array_equal(weights(tmp_path, f'file = "w.txt", {keys}'), W)


@pytest.mark.parametrize(
    ("text", "keys", "message"),
    [
        ("w0 1\n#N/A 2\n", "column = -1", "line 2: .* a spreadsheet's error"),
        ("w 1\nw 0 2\n", "column = -1", "line 2: .* 3 columns, but line 1 has 2; give a label"),
        ("w0 1\n", "column = 3", "line 1: .* nothing in column 3"),
        ("w0,,1\n", "column = 2", "nothing in column 2"),
        ("w0 1\n\nw1 one\n", "column = 2", "line 3: 'one' is not a real number"),
        ("w0; 1,5\n", "column = -1", "read two ways"),
        ("w0 1\n", 'label = "b"', "no line with the label 'b'"),
        ("w0 1\n", "column = 0", "is no column"),
        ("w0 1\n", 'array = "w"', "array does not apply"),
    ],
)
def test_column_messages(tmp_path, text, keys, message):
    saved(tmp_path, text, "w.real")
    with pytest.raises(InputError, match=message):
        weights(tmp_path, f'file = "w.real", {keys}')


@given(st.sampled_from(LABELLED), st.integers(0, 60), st.text(' \t\n,;:=|"-.0x9w#', max_size=4))
def test_damaged_columns_give_values_or_a_message(tmp_path_factory, sample, at, piece):
    folder, (text, keys) = tmp_path_factory.mktemp("column"), sample
    saved(folder, text[:at] + piece + text[at + 1 :], "w.txt")
    with suppress(InputError):
        assert weights(folder, f'file = "w.txt", {keys}').shape == W.shape


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parts")
    write(folder, "w{}.hex", W)
    arrays = (f"int8_t w{n}[] = {{{str(w.ravel().tolist())[1:-1]}}};" for n, w in enumerate(W))
    saved(folder, "\n".join(arrays), "w.h")
    return folder


PARTS = [
    'file = "w*.hex", layout = "depth,channel,i,j%3", skip = 0',
    'file = ["./w?.hex", "w1[0-9].hex"], lanes = 1',
    'file = "*.h", array = ["w[0-9]", "w10"], real = false',
]


@given(edited(PARTS, [*"*?[]!./-019%,", "**", "..", "\\u0000", "x" * 300]))
def test_damaged_names_of_parts_give_the_same_values_or_a_message(parts, keys):
    with or_a_short_message():
        found = weights(parts, keys)
        assert "file" not in keys or set(found.ravel()) <= set(W.ravel()) | {0} or "lanes" in keys


def test_inputs_and_dumps(cli):
    x = np.random.default_rng(1).integers(-128, 128, 32)
    saved(Path(), NET.format("random = [-1, 1]"), "n.toml")
    saved(Path(), f"int8_t n[] = {{7}};\nint8_t x[] = {{{', '.join(map(str, x))}}};", "image.h")
    cli("gen-vectors --net n.toml --input image.h --column x --out set")
    vectors = refmodel.VectorSet("set")
    assert vectors.read("input").ravel().tolist() == x.tolist()
    saved(Path(), lines("t={}{} out[{}][{}] = {n}", vectors.read("c")), "log.txt")
    cli("compare set log.txt --format dec --column -1")
    saved(Path(), lines("t={}{} out[{}][{}] = {n}", vectors.read("c") ^ 1), "log.txt")
    cli("compare set log.txt --format dec --column -1 --no-diagnose", status=1)
