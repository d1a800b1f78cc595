"""An operator that refmodel has never seen is this one file, and gets everything else."""

from functools import cached_property

import numpy as np
import pytest
from strategies import build

import refmodel
from refmodel import exact
from refmodel.datapath import Map, Node, Operand, Parameter, Scale, cast_stages
from refmodel.datapath.gather import Gather
from refmodel.datapath.moves import Slice
from refmodel.exact import Read, Step
from refmodel.fixed import MapSpec, NumberType
from refmodel.layers import OPS
from refmodel.layers.base import Layer
from refmodel.layers.finish import Finish, FinishFields
from refmodel.layers.schema import CastFields


class EnergyFields(FinishFields):
    difference: CastFields


class Energy(Layer):
    """A value times its difference from the next column, which is first cast."""

    SCHEMA = EnergyFields

    @property
    def cast(self):
        return self.fields.difference.cast(self.source.type)

    def steps(self, inputs, depth, height, width):
        left, right = (
            Read("input", at, inputs[0].item(at))
            for at in ((depth, height, width), (depth, height, width + 1))
        )
        yield Step("subtract", right.value - left.value, 0, (left, right))
        difference = yield from exact.cast(right.value - left.value, 0, self.cast)
        return (yield from self.finish.steps(self.tensors, difference * left.value, depth))

    @cached_property
    def product(self):
        return Map((Operand(self.cast.type), Operand(self.source.type)), "multiply")

    @cached_property
    def finish(self):
        return Finish.resolve(self.fields, self.loaded, self.product.bounds, self.source.shape[0])

    def lower(self):
        (channels, rows, columns), type = self.source.shape, self.source.type
        shape = (channels, rows, columns - 1)
        left, right = (
            self.gather(moves=(Slice((range(channels), range(rows), range(n, n + shape[2]))),))
            for n in (0, 1)
        )
        subtract = Map((Operand(type), Operand(type, (Scale(multiplier=Parameter.of(-1)),))))
        cast = cast_stages(self.cast, "difference")
        difference = Node((right, left), subtract, cast, MapSpec(shape, self.cast.type), "d")
        return difference, self.finish.node([Gather("d", shape), left], self.product, shape)


@pytest.fixture
def vectors(monkeypatch, tmp_path):
    monkeypatch.setitem(OPS, "energy", Energy)
    layer = {"op": "energy", "difference": {"type": "s7f-1"}, "output": {"type": "s10f-6"}}
    return refmodel.gen_vectors(build([2, 6, 9], "u8", layer), tmp_path / "set")


def design(x, half=1, limit=lambda d: d.clip(-64, 63)):
    difference = limit(np.diff(x) + half >> 1)
    return difference * x[..., :-1] + 16 >> 5


def test_it_is_checked_in_onnxruntime(vectors):
    assert vectors.network.specs["layer0"].type == NumberType.parse("s10f-6")
    assert np.array_equal(vectors.read("layer0"), design(vectors.read("input")))
    checks = refmodel.verify(vectors).checks
    assert (checks["onnxruntime"].verdict, checks["onnxruntime"].values) == (
        "passed",
        vectors.cases * 2 * 6 * 8,
    )


def test_its_directed_vectors_are_graded(vectors):
    result = refmodel.qualify(vectors)
    caught = [record["text"] for record in result.caught]
    assert "layer0's difference rounds with floor, not half_up" in caught
    assert "layer0's difference wraps, where the model's saturates" in caught
    assert "layer0 rounds its output with floor, not half_up" in caught
    assert result.missed == []


@pytest.mark.parametrize(
    ("bug", "words"),
    [
        ({"half": 0}, "layer0's difference rounds with floor, not half_up"),
        (
            {"limit": lambda d: (d + 64) % 128 - 64},
            "layer0's difference wraps, where the model's saturates",
        ),
    ],
)
def test_its_bugs_are_named(vectors, tmp_path, bug, words):
    np.savetxt(tmp_path / "dump.dec", design(vectors.read("input"), **bug).ravel(), fmt="%d")
    assert refmodel.compare_dump(vectors, tmp_path / "dump.dec").causes[0]["text"] == words
