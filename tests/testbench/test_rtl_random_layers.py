"""The example designs against the model, on random layers in random packings."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from rtl_helpers import Flow
from strategies import lively_inputs, networks, orders

from refmodel import gen_vectors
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


@pytest.mark.parametrize(
    ("name", "op"),
    [("icarus", op) for op in (*OPS, "lookup")] + [("ghdl", op) for op in OPS],
)
def test_the_example_computes_a_random_layer(need, name, op):
    flow = Flow(need, name)

    @settings(max_examples=settings().max_examples // (5 if name == "icarus" else 12))
    @given(st.sampled_from([8, 16, 64]).flatmap(lambda bits: networks(op, bits)), PACKINGS)
    def check(network, packing):
        with TemporaryDirectory() as temporary:
            folder = Path(temporary)
            np.save(folder / "x.npy", lively_inputs(network, 4)["input"])
            vectors = gen_vectors(
                network, folder / "set", input=folder / "x.npy", check=False, **packing
            )
            assume(not flow.write(vectors, folder / "tb").no_example)
            run = flow.run(folder / "tb", "DRAIN=10", "HOLD=10")
            assert run.passed(), f"{run.text}\n{network.document}"

    check()
