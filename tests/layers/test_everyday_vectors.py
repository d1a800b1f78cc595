"""Everyday instances of the layers that move or combine maps: their sets miss no fault."""

from pathlib import Path

import numpy as np
import pytest

import refmodel
from refmodel.layers.tensors import Origin
from refmodel.network import Network
from refmodel.network.settings import changed

MAP = {"shape": [4, 6, 7], "type": "s8f4"}
SHIFTED = {"shape": [4, 6, 7], "type": "s8", "zero_point": -9}
BYTE = {"type": "s8f4"}
TWICE = {"multiplier": 1518500250, "scaling": "twice", "rounding": "half_away"}
LAYERS = {
    "concat": ({"op": "concat"}, MAP, MAP | {"shape": [3, 6, 7]}),
    "concat, cast": (
        {"op": "concat", "axis": "width", "output": BYTE},
        MAP,
        MAP | {"type": "s8f6"},
    ),
    "concat, terms": (
        {
            "op": "concat",
            "terms": [{"type": "s8", "multiplier": 3, "shift": 2}, {}],
            "output": {"type": "s8"},
        },
        SHIFTED,
        SHIFTED,
    ),
    "slice": ({"op": "slice", "channel": [1, 3], "width": [0, 7, 2]}, MAP),
    "shuffle": (
        {"op": "reshape", "view": [2, 2, 42], "permute": [1, 0, 2], "shape": [4, 6, 7]},
        MAP,
    ),
    "pad": ({"op": "pad", "padding": 1}, SHIFTED),
    "reflect": ({"op": "pad", "padding": 2, "pad_mode": "reflect"}, MAP),
    "nearest": ({"op": "resize", "scale": 2}, MAP),
    "bilinear": ({"op": "resize", "mode": "bilinear", "scale": 2}, MAP),
    "bilinear, TFLite": (
        {
            "op": "resize",
            "mode": "bilinear",
            "size": [11, 9],
            "arithmetic": "tflite",
            "sum_of": "stored",
            "output": {"rounding": "half_away"},
        },
        SHIFTED,
    ),
    "transposed": (
        {
            "op": "transposed_conv",
            "filters": 3,
            "kernel": 2,
            "stride": 2,
            "weights": {"type": "s8f7"},
            "bias": {"type": "s16f11"},
            "output": BYTE,
        },
        MAP,
    ),
    "transposed, overlapping": (
        {
            "op": "transposed_conv",
            "filters": 2,
            "kernel": 3,
            "stride": 2,
            "padding": "same",
            "weights": {"type": "s8f7"},
            "output": {"type": "s8f3"},
            "activation": "relu",
        },
        MAP,
    ),
    "multiply": ({"op": "multiply", "output": BYTE}, MAP, MAP),
    "excite": (
        {"op": "multiply", "output": {"type": "s8", "shift": 38, **TWICE}},
        SHIFTED,
        {"shape": [4, 1, 1], "type": "s8", "zero_point": -128},
    ),
    "times a constant": ({"op": "multiply", "constant": {"type": "s8f6"}, "output": BYTE}, MAP),
    "add channels": ({"op": "add", "output": BYTE}, MAP, {"shape": [4, 1, 1], "type": "s8f6"}),
    "add a constant": (
        {"op": "add", "constant": {"type": "s8f6", "shape": [1, 6, 7]}, "output": BYTE},
        MAP,
    ),
    "silu": ({"op": "lookup", "function": "silu", "output": BYTE}, MAP),
    "softmax": ({"op": "softmax"}, {"shape": [10, 1, 1], "type": "s8f4"}),
    "softmax, TFLite": (
        {
            "op": "softmax",
            "method": "tflite",
            "beta": 0.07,
            "output": {"type": "s8", "zero_point": -128, "shift": -8, "rounding": "half_away"},
        },
        SHIFTED | {"shape": [10, 1, 1]},
    ),
}


def network_of(name):
    table, *inputs = LAYERS[name]
    document = dict(zip(("input", "input2"), inputs, strict=False))
    layer = {"name": "layer", "inputs": list(document), **table}
    return Network.build(document | {"layer": [layer]}, Origin(Path()))


SEVERAL_STEPS = ("concat, terms", "softmax", "softmax, TFLite")
MISTAKES = {
    "concat, cast": "output.rounding=floor",
    "shuffle": "permute=[0,1,2]",
    "reflect": "pad_mode=symmetric",
    "nearest": "coordinates=asymmetric layer.position_rounding=half_up",
    "bilinear": "coordinates=align_corners",
    "transposed": "flip_kernel=true",
    "excite": "output.rounding=floor",
    "add a constant": "output.overflow=wrap",
    "softmax": "output.rounding=floor",
}


@pytest.mark.parametrize("name", LAYERS)
def test_the_default_set_is_graded_and_a_wrong_dump_is_diagnosed(name, tmp_path):
    network = network_of(name)
    vectors = refmodel.gen_vectors(network, tmp_path / "set")
    result = refmodel.qualify(vectors)
    assert len(result.caught) > 30
    assert len(result.missed) <= (len(result.caught) // 6 if name in SEVERAL_STEPS else 0)
    if name in MISTAKES:
        wrong = changed(network, f"layer.{MISTAKES[name]}".split())
        dump = wrong.forward({key: vectors.read(key) for key in network.inputs})["layer"]
        np.savetxt(tmp_path / "dump.dec", dump.ravel(), fmt="%d")
        cause = refmodel.compare_dump(vectors, tmp_path / "dump.dec").causes[0]
        words = "180" if name == "transposed" else MISTAKES[name].rpartition("=")[2]
        assert words in f"{cause['text']} {cause['set']}".replace(" ", "")
