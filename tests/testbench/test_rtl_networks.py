"""The example designs pass the built-in networks' vectors, and only the right vectors."""

from functools import cache

import pytest
from rtl_helpers import FLOWS, Flow, small_conv
from strategies import build

import refmodel
from refmodel import gen_vectors

LAYERS = [(n, layer.name) for n in ("lenet5", "lenet5-tanh") for layer in refmodel.load(n).layers]
RUNS = [(flow, *layer) for flow in ("icarus", "verilator") for layer in LAYERS] + [
    ("ghdl", "lenet5", "conv1"),
    ("ghdl", "lenet5", "pool1"),
    ("ghdl", "lenet5-tanh", "pool2"),
    ("ghdl", "lenet5", "fc1"),
    ("cocotb", "lenet5", "conv1"),
    ("icarus", "lenet5-tanh", None),
    ("ghdl", "lenet5", "pool2:fc3"),
]


@pytest.fixture(scope="module")
def built_in_set(tmp_path_factory):
    @cache
    def make(net, layer, cases):
        folder = tmp_path_factory.mktemp("set")
        return gen_vectors(refmodel.load(net), folder, layer=layer, cases=cases, check=False)

    return make


@pytest.mark.parametrize(("name", "net", "layer"), RUNS)
def test_a_built_in_layer_passes(need, tmp_path, built_in_set, name, net, layer):
    """GHDL is slow at these sizes. The smaller layers below give it several cases."""
    vectors = built_in_set(net, layer, 1 if name == "ghdl" else 2)
    run = Flow(need, name).simulate(vectors, tmp_path / "tb")
    assert run.passed(), run.text
    last = vectors.manifest.layers[-1]
    dump = (tmp_path / "tb" / f"{last}.dump.hex").read_text()
    assert dump.lower() == (vectors.folder / f"{last}.output.hex").read_text()


@pytest.mark.parametrize("name", ["icarus", "verilator", "ghdl"])
def test_a_saturating_accumulator_passes_only_its_own_loop_order(need, tmp_path, name):
    flow, network = Flow(need, name), small_conv(accumulator={"bits": 11, "overflow": "saturate"})
    orders = {"a": "depth,height,width,channel,i,j", "b": "depth,height,width,j,i,channel"}
    for key, order in orders.items():
        vectors = gen_vectors(network, tmp_path / key, loop_order=order, stimulus="random", cases=4)
        run = flow.simulate(vectors, tmp_path / f"tb-{key}")
        assert run.passed(), run.text

    # The loop order is a constant of the package, so the packages change places.
    a, b = (next(tmp_path.glob(f"tb-{key}/refmodel_pkg.*")) for key in orders)
    for package, text in ((a, b.read_text()), (b, a.read_text())):
        package.write_text(text)
    for key in orders:
        run = flow.run(tmp_path / f"tb-{key}")
        assert run.failed("mismatch: case"), run.text


@pytest.mark.parametrize("name", FLOWS)
def test_an_int8_chain_in_tiled_lanes_passes(need, tmp_path, name):
    scales = {"multiplier": [1583594044, 1100000000, 2000000001, 1234567890], "shift": 39}
    conv = {
        "op": "conv",
        "filters": 4,
        "groups": 2,
        "kernel": [3, 2],
        "stride": [1, 2],
        "dilation": [2, 1],
        "padding": "same",
        "weights": {"type": "u8", "zero_point": [120, 130, 128, 125]},
        "bias": {"type": "s12"},
        "loop_order": "channel/2,depth,height,width,i/2,j,i%2,channel%2",
        "unroll": "i%2,channel%2",
        "accumulator": {"bits": 16},
        "output": {"type": "s8", "zero_point": -9, "scaling": "twice", "rounding": "half_away"},
    }
    conv["output"] |= scales
    pool = {"op": "pool", "mode": "avg", "kernel": 2, "ceil_mode": True, "sum_of": "stored"}
    network = build([6, 5, 6], "s8", conv, pool, zero_point=5)
    packing = {"layout": "channel/3,height,width,channel%3", "weight_layout": "hwio"}
    packing["lanes"] = [5, "bias=2", "multiplier=1", "shift=3", "weight_zero_point=4"]
    packing["lane_order"] = ["high", "bias=low"]
    vectors = gen_vectors(network, tmp_path / "set", cases=3, fill="noise", **packing)
    run = Flow(need, name).simulate(vectors, tmp_path / "tb")
    assert run.passed(), run.text


@pytest.mark.parametrize("layer", ["conv2", "pool1:conv2"])
def test_layer_picks_a_part_of_the_set(need, tmp_path, layer):
    vectors = gen_vectors(refmodel.load("lenet5"), tmp_path / "set", cases=1, check=False)
    run = Flow(need, "icarus").simulate(vectors, tmp_path / "tb", layer=layer)
    assert run.passed(), run.text
    dump = (tmp_path / "tb/conv2.dump.hex").read_bytes()
    assert dump == (vectors.folder / "conv2.output.hex").read_bytes()
