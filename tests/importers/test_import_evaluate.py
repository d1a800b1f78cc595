"""`refmodel evaluate`, and the built-in lenet5."""

import json

import numpy as np
import pytest
from import_helpers import command

import refmodel
from refmodel import InputError
from refmodel.evaluation import Evaluation, evaluate
from refmodel.stimulus.images import read_idx, resize

SCORES = [[9, 0, 0], [0, 9, 0], [0, 5, 5], [1, 2, 3]]
LABELS = [0, 1, 2, 2]  # the tie in the third case goes to class 1


@pytest.fixture
def score(tmp_path):
    """Evaluates a network whose scores are its inputs, against the file `labels`."""
    (tmp_path / "network.toml").write_text(
        '[input]\nshape = [3, 1, 1]\ntype = "u8"\n[[layer]]\nname = "same"\nop = "requantize"\n'
    )
    np.save(tmp_path / "x.npy", SCORES)

    def run(labels, **options):
        with (tmp_path / "labels").open("wb") as stream:
            stream.write(labels) if isinstance(labels, bytes) else np.save(stream, labels)
        return evaluate(refmodel.load(tmp_path), tmp_path / "x.npy", tmp_path / "labels", **options)

    return run


@pytest.mark.parametrize(
    "labels",
    [
        b"0\n1\n2\n2",
        b"\xef\xbb\xbflabel\r\n0\r\n1\r\n2\r\n2\r\n\r\n",
        '"class"\r\n"0"\r\n"1"\r\n"2"\r\n"2"\r\n'.encode("utf-16"),
        b"# digits\n0.000000000000000000e+00\n1.0\n2e0\n2. // last\n",
        b"[0, 1, 2, 2]",
        b"\0\0\x08\x01\0\0\0\x04\0\1\2\2",
        np.array(LABELS),
        np.array(LABELS, np.float32)[:, None],
        np.eye(3)[LABELS],
    ],
)
def test_labels_as_people_save_them(score, labels):
    assert score(labels) == Evaluation(correct=3, total=4, ties=1)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (b"", "0 labels, but x.npy has 4"),
        (b"0,0\n1,1\n2,2\n3,2\n", r"shape is \[4, 2\]"),
        (b"1,0,0\n0,1,0\n", "2 labels"),
        (b"0\n1\n2\n3\n", "case 3 is 3, but the network has classes 0 to 2"),
        (b"0\n1.5\n2\n2\n", "case 1 is 1.5"),
        (b"0\ncat\n2\n2\n", "line 2: 'cat' is not a class number"),
        (b"\x93NUMPY\1", "is damaged or holds Python"),
        (np.array(["a", "b"]), "save integers"),
        (np.ones((4, 3)), r"shape is \[4, 3\]"),
    ],
)
def test_bad_labels(score, labels, message):
    with pytest.raises(InputError, match=message):
        score(labels)


def test_part_of_the_cases(score):
    assert score(np.array(LABELS), first_case=2, cases=1) == Evaluation(0, 1, 1)


def test_a_network_without_classes(tmp_path):
    with pytest.raises(InputError, match="one score for each"):
        evaluate(refmodel.load("prewitt"), tmp_path / "x.npy", tmp_path / "labels.txt")


def test_lenet5(data):
    files = [data / "mnist" / f"t10k-{kind}-ubyte.gz" for kind in ("images-idx3", "labels-idx1")]
    words = ("evaluate", "--input", files[0], "--labels", files[1], "--json")
    report = json.loads(command(*words).stdout)
    assert report["total"] == 10_000
    assert report["correct"] >= 9_920

    network, (x, labels) = refmodel.load("lenet5"), map(read_idx, files)
    batches = np.split(resize(x[:, None], 32, 32), 20)
    scores = np.concatenate([refmodel.run(network, batch)["fc3"] for batch in batches])
    assert report["correct"] == (scores.argmax(axis=1).ravel() == labels).sum()

    narrow = command(*words, "--cases", 200, "--set", "conv2.accumulator.bits=10")
    assert json.loads(narrow.stdout)["correct"] < 150


def test_lenet5_is_eight_bits_throughout():
    network = refmodel.load("lenet5")
    assert " ".join(network.specs) == "input conv1 pool1 conv2 pool2 fc1 fc2 fc3"
    assert {spec.type.bits for spec in network.specs.values()} == {8}
    weights = [layer.tensors["weights"] for layer in network.layers if layer.tensors]
    assert [(w.type.bits, len(w.values)) for w in weights] == [(8, n) for n in (6, 16, 120, 84, 10)]
