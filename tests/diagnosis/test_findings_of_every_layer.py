"""The rare faults and the findings read the description, so they must take any layer."""

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from strategies import networks

import refmodel
from refmodel.diagnosis import guessing
from refmodel.layers import OPS


@pytest.mark.parametrize("op", OPS)
def test_noise_in_any_layer_is_accounted_for_by_no_more_than_there_is(
    op, tmp_path_factory, monkeypatch
):
    monkeypatch.setattr(guessing, "_ALLOWANCE", 0)

    @settings(max_examples=2, phases=[Phase.generate], deadline=None)
    @given(data=st.data())
    def check(data):
        network, folder = data.draw(networks(op, 12, largest=4)), tmp_path_factory.mktemp("any")
        made = refmodel.gen_vectors(
            network, folder / "set", stimulus="random", cases=12, check=False
        )
        name = network.layers[-1].name
        golden, (low, high) = made.read(name), network.specs[name].type.range
        noise = np.random.default_rng(0).integers(low, high, golden.shape, endpoint=True)
        np.savetxt(folder / "dump.dec", noise.ravel(), fmt="%d")
        result = refmodel.compare_dump(made, folder / "dump.dec", layer=name).deciding
        assert result.mismatches == np.count_nonzero(noise != golden)
        assert result.causes == []
        assert all(0 < each["explains"] <= result.mismatches for each in result.findings)

    check()
