"""--input."""

import gzip
import struct
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import refmodel
from refmodel import InputError
from refmodel.stimulus import images
from refmodel.stimulus.files import InputOptions, UserInputs

X = np.random.default_rng(0).integers(0, 256, (3, 1, 32, 32)).astype(np.uint8)


def idx(values):
    return struct.pack(f">HBB{values.ndim}I", 0, 8, values.ndim, *values.shape) + values.tobytes()


def inputs(cli, *arguments, net="prewitt"):
    cli(f"gen-vectors --net {net} --out set --input", *arguments)
    return refmodel.VectorSet("set").read("input")


def test_mnist_digits_are_resized_as_pillow_does_one_by_one(cli, data):
    path = data / "mnist/t10k-images-idx3-ubyte.gz"
    digits = np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=16).reshape(
        -1, 28, 28
    )
    expected = [
        np.asarray(Image.fromarray(d).resize((32, 32), Image.Resampling.BILINEAR))
        for d in digits[9700:]
    ]
    assert np.array_equal(inputs(cli, path, "--first-case", 9700, net="lenet5")[:, 0], expected)
    padded = inputs(cli, path, "--cases", 2, "--set", "input.fit=pad")[:, 0]
    assert np.array_equal(padded, np.pad(digits[:2], ((0, 0), (2, 2), (2, 2))))


@given(st.tuples(*[st.integers(1, 70)] * 4))
def test_resize_in_a_batch_is_resize_alone(sizes):
    x = np.random.default_rng(0).integers(0, 256, (3, 2, *sizes[:2])).astype(np.uint8)
    alone = Image.fromarray(x[2, 1]).resize((sizes[3], sizes[0]), Image.Resampling.BILINEAR)
    alone = alone.resize(sizes[:1:-1], Image.Resampling.BILINEAR)
    assert np.array_equal(images.resize(x, *sizes[2:])[2, 1], alone)


def test_each_kind_of_file_gives_the_same_cases(cli):
    Path("pictures").mkdir()
    for name, x in zip(("1.png", "2.BMP", "10.png"), X, strict=True):
        Image.fromarray(x[0]).convert("RGB").save(Path("pictures", name))
    np.save("nchw.npy", X.astype(np.int64))
    np.save("nhwc.npy", X.transpose(0, 2, 3, 1))
    np.save("flat.npy", X.reshape(3, -1).astype(float))
    Path("plain.idx").write_bytes(idx(X[:, 0]))
    Path("packed.gz").write_bytes(gzip.compress(idx(X[:, 0])))
    Path("words.hex").write_text("".join(f"{n:02x}\r\n" for n in X.ravel()))
    for name in (
        "pictures",
        "nchw.npy",
        "nhwc.npy",
        "flat.npy",
        "plain.idx",
        "packed.gz",
        "words.hex",
    ):
        assert np.array_equal(inputs(cli, name), X), name
    Path("words.txt").write_text("9 9 " + " ".join(map(str, X.transpose(0, 1, 3, 2).ravel())))
    options = [
        "--input-format",
        "dec",
        "--input-layout",
        "cwh",
        "--input-skip",
        2,
        "--first-case",
        1,
    ]
    assert np.array_equal(inputs(cli, "words.txt", *options), X[1:])


def test_a_memory_file_is_read_with_the_set_s_lanes_unless_it_plainly_has_one(cli):
    Path("two.hex").write_text("".join(f"{b:02x}{a:02x}\n" for a, b in X.reshape(-1, 2)))
    assert np.array_equal(inputs(cli, "two.hex", "--lanes", 2), X)
    Path("one.hex").write_text("".join(f"{n:02x}\n" for n in X.ravel()))
    assert "--input-lanes 1" in cli("gen-vectors --input one.hex --lanes 2", status=2).stderr
    assert np.array_equal(inputs(cli, "one.hex", "--lanes", 2, "--input-lanes", 1), X)


def test_network_shaped_input_runs_through_the_earlier_layers(cli):
    maps = refmodel.run(refmodel.load("lenet5"), X)
    np.save("images.npy", X)
    np.save("pooled.npy", maps["pool1"])
    for name in ("images.npy", "pooled.npy"):
        assert np.array_equal(inputs(cli, name, "--layer", "conv2", net="lenet5"), maps["pool1"])
        assert np.array_equal(refmodel.VectorSet("set").read("conv2"), maps["conv2"])


def test_a_memory_file_that_suits_both_the_network_and_the_layer_is_ambiguous(cli):
    Path("both.hex").write_text("01\n" * 25600)  # 25 images, or 64 inputs of fc1
    assert "--input-enters" in cli("gen-vectors --layer fc1 --input both.hex", status=2).stderr
    assert (
        len(inputs(cli, "both.hex", "--layer", "fc1", "--input-enters", "layer", net="lenet5"))
        == 64
    )


def test_floats_are_real_numbers_and_pixels_count_from_the_zero_point(cli):
    np.save("reals.npy", X / 256)
    assert np.array_equal(inputs(cli, "reals.npy", net="lenet5-tanh"), X)
    Image.fromarray(X[0, 0]).save("a.png")
    signed = inputs(cli, "a.png", "--set", "input.type=s8", "--set", "input.zero_point=-128")
    assert np.array_equal(signed, X[:1].astype(int) - 128)


@pytest.mark.parametrize(
    ("name", "contents", "words"),
    [
        ("a.npy", X.astype(int) + 200, "but u8 stores 0..255"),
        ("a.npy", X / 255, "no fraction bits"),
        ("a.npy", np.full(X.shape, np.nan), "must be finite"),
        ("a.npy", np.zeros((2, 3, 32, 32), int), r"its shape is [2, 3, 32, 32]"),
        ("a.npy", np.array([{}], object), "holds Python objects"),
        ("a.idx", idx(X[:, 0])[:-5], "ends before its header says"),
        ("a.gz", gzip.compress(idx(X[:, 0]))[:-20], "damaged"),
        ("a.png", b"not a picture", "cannot read it as a picture"),
        ("a.txt", b"1 2 3", "give --input-format"),
        ("a.hex", b"01\n02\n", "has 2 words"),
    ],
)
def test_bad_inputs_leave_nothing_behind(cli, name, contents, words):
    Path(name).write_bytes(contents) if isinstance(contents, bytes) else np.save(name, contents)
    assert words in cli("gen-vectors --input", name, status=2).stderr
    assert not Path("vectors").exists()


def test_more_cases_than_the_file_has(cli):
    np.save("a.npy", X)
    assert "holds 3 cases" in cli("gen-vectors --input a.npy --cases 4", status=2).stderr


@given(st.sampled_from(["a.idx", "a.gz", "a.npy", "a.png"]), st.data())
def test_a_damaged_file_gives_cases_or_a_clear_error(tmp_path_factory, name, data):
    path, small = tmp_path_factory.mktemp("damaged") / name, X[:2, 0, :4, :4]
    if name == "a.npy":
        np.save(path, small)
    elif name == "a.png":
        Image.fromarray(small[0]).save(path)
    else:
        path.write_bytes(gzip.compress(idx(small), mtime=0) if name == "a.gz" else idx(small))
    raw = bytearray(path.read_bytes())
    raw[data.draw(st.integers(0, len(raw) - 1))] = data.draw(st.integers(0, 255))
    path.write_bytes(raw[: data.draw(st.just(len(raw)) | st.integers(0, len(raw)))])
    with suppress(InputError):
        source = UserInputs([path], refmodel.load("prewitt"), None, InputOptions())
        batches = [batch.make()["input"] for batch in source.batches(source.select(0, None), 8)]
        assert np.concatenate(batches).shape == (source.count, 1, 32, 32)


def test_options_for_memory_files_are_used_or_refused(cli):
    np.save("turned.npy", X.transpose(0, 1, 3, 2))
    assert np.array_equal(inputs(cli, "turned.npy", "--input-layout", "cwh"), X)
    Path("a.idx").write_bytes(idx(X[:, 0]))
    assert "has no words" in cli("gen-vectors --input a.idx --input-skip 1", status=2).stderr
    assert "no --input" in cli("gen-vectors --input-lanes 2", status=2).stderr


def test_a_file_of_another_set_is_read_as_its_manifest_says(cli):
    cli("gen-vectors --layer conv2 --layout hwc --lanes 2 --lane-order high --cases 2 --out other")
    found = inputs(cli, "other/input.hex", "--layer", "conv2", net="lenet5")
    assert np.array_equal(found, refmodel.VectorSet("other").read("input"))
    assert "by its manifest" in cli("gen-vectors --input other/input.hex", status=2).stderr


def test_transparency_is_not_dropped_without_a_word(cli):
    picture = Image.fromarray(X[0, 0]).convert("RGBA")
    picture.save("opaque.png")
    assert np.array_equal(inputs(cli, "opaque.png"), X[:1])
    picture.putalpha(0)
    picture.save("clear.png")
    assert "transparent" in cli("gen-vectors --input clear.png", status=2).stderr


def test_a_folder_of_hidden_pictures_and_arrays_saved_one_after_another(cli):
    Path("copied").mkdir()
    Path("copied/._1.png").write_bytes(b"what macOS leaves beside a file")
    assert "holds no pictures" in cli("gen-vectors --input copied", status=2).stderr
    with Path("two.npy").open("wb") as stream:
        for _ in range(2):
            np.save(stream, np.zeros((1, 32, 32), np.uint8))
    assert "more bytes after its array" in cli("gen-vectors --input two.npy", status=2).stderr
