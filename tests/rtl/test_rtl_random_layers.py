"""The example designs against the model, on random layers in random packings."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from rtl_helpers import PROGRAMS, make
from strategies import lively_inputs, networks, orders

from refmodel import gen_vectors
from refmodel.order import MAP_AXES, WEIGHT_AXES
from refmodel.testbench import write_testbench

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
    ("lang", "sim", "op"),
    [("sv", "icarus", op) for op in (*OPS, "lookup")] + [("vhdl", "ghdl", op) for op in OPS],
)
def test_the_example_computes_a_random_layer(need, lang, sim, op):
    need("make", *PROGRAMS[sim])

    @settings(max_examples=settings().max_examples // (5 if lang == "sv" else 12))
    @given(st.sampled_from([8, 16, 64]).flatmap(lambda bits: networks(op, bits)), PACKINGS)
    def check(network, packing):
        with TemporaryDirectory() as name:
            folder = Path(name)
            np.save(folder / "x.npy", lively_inputs(network, 4)["input"])
            vectors = gen_vectors(
                network, folder / "set", input=folder / "x.npy", check=False, **packing
            )
            assume(not write_testbench(vectors, lang, folder / "tb").no_example)
            run = make(folder / "tb", sim, "DRAIN=10")
            assert run.passed(), f"{run.text}\n{network.document}"

    check()
