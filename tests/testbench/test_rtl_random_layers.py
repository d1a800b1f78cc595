"""The example designs against the model, on random layers in random packings."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
from hypothesis import assume, given, reject, settings
from hypothesis import strategies as st
from rtl_helpers import Flow, small_conv
from strategies import lively_inputs, networks, orders

from refmodel import InputError, gen_vectors, write_testbench
from refmodel.network import Network
from refmodel.order import MAP_AXES, WEIGHT_AXES

PACKINGS = st.just({}) | st.fixed_dictionaries(
    {
        "layout": orders(MAP_AXES).map(",".join),
        "weight_layout": orders(WEIGHT_AXES).map(",".join),
        "lanes": st.integers(1, 5),
        "lane_order": st.sampled_from(["low", "high"]),
    }
)
OPS = ["conv", "dense", "pool", "requantize", "flatten"]

LACKING = (
    *("stages", "thresholds", "levels", "spill", "slope", "input_cast", "weight_cast", "per_case"),
    *("offset", "first_rounding", "interpolate", "address"),
)
REPLACED = {"bipolar": "s2", "leaky": "relu", "float32": "once", "float64": "twice"}


def plain_table(table, depth=0):
    """Less what the example lacks. Few random layers have none of that, and drawing is slow."""
    plain = {}
    for key, value in table.items():
        if key in LACKING or (depth and isinstance(value, dict)):
            continue
        if isinstance(value, dict):
            value = plain_table(value, depth + 1)
        elif isinstance(value, str):
            value = REPLACED.get(value, value)
        elif key == "multiplier":
            value = [abs(n) % 2**31 for n in value]
        plain[key] = value
    plain.get("bias", {}).pop("shift", None)
    return plain


def plain_network(network):
    (layer,), source = network.document["layer"], network.document["input"]
    document = {"input": plain_table(source), "layer": [plain_table(layer)]}
    try:
        return Network.build(document, network.origin)
    except InputError:
        reject()


@pytest.mark.parametrize(
    ("name", "op"),
    [("icarus", op) for op in (*OPS, "lookup")] + [("ghdl", op) for op in OPS],
)
def test_the_example_computes_a_random_layer(need, name, op):
    flow = Flow(need, name)

    def has_example(network, packing, folder):
        np.save(folder / "x.npy", lively_inputs(network, 4)["input"])
        vectors = gen_vectors(
            network, folder / "set", input=folder / "x.npy", check=False, **packing
        )
        return not flow.write(vectors, folder / "tb").no_example

    @settings(max_examples=settings().max_examples // (5 if name == "icarus" else 12))
    @given(st.sampled_from([8, 16, 64]).flatmap(lambda bits: networks(op, bits)), PACKINGS)
    def check(network, packing):
        with TemporaryDirectory() as temporary:
            folder = Path(temporary)
            if not has_example(network, packing, folder):
                network = plain_network(network)
                assume(has_example(network, packing, folder))
            run = flow.run(folder / "tb", "DRAIN=10", "HOLD=10")
            assert run.passed(), f"{run.text}\n{network.document}"

    check()


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({"stages": [{"shift": 1}]}, "stages"),
        ({"thresholds": {"type": "s8", "count": 3}}, "thresholds"),
        ({"levels": [{"loops": "j", "bits": 12}]}, "levels"),
        ({"spill": {"loop": "channel", "bits": 12}}, "spill"),
        ({"activation": "leaky", "slope": {"shifts": [3]}}, "leaky ReLU"),
        ({"input_cast": {"type": "s4"}}, "input_cast"),
        ({"weight_cast": {"type": "s4f3"}}, "weight_cast"),
        ({"per_case": ["weights"]}, "way to load weights"),
        ({"weights": {"type": "bipolar"}}, "bipolar type"),
        ({"bias": {"type": "s9f5", "shift": 1}}, "bias.shift"),
        ({"product": {"type": "s12f5", "stages": [{"shift": 1}]}}, "product.stages"),
        ({"output": {"type": "s8", "offset": 1}}, "output.offset"),
        ({"output": {"scaling": "twice", "first_rounding": "floor"}}, "output.first_rounding"),
        ({"output": {"type": "s8", "rounding": {"add": 3}}}, "output.rounding but a named mode"),
        ({"output": {"type": "s8", "multiplier": -3}}, "output.multiplier but listed numbers"),
        ({"output": {"type": "s8", "shift": {"type": "s4"}}}, "output.shift but listed numbers"),
    ],
)
def test_a_key_that_the_example_lacks_is_named(tmp_path, keys, reason):
    vectors = gen_vectors(small_conv(**keys), tmp_path / "set", stimulus="random", check=False)
    (obstacle,) = write_testbench(vectors, "sv", tmp_path / "tb").no_example
    assert f"the example has no {reason}" in obstacle
