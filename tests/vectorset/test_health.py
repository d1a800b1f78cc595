import pytest
from strategies import build

import refmodel


@pytest.mark.parametrize(
    ("output", "advice"),
    [({}, "--set layer0.output.type=s8f-2"), ({"multiplier": 3, "shift": 1}, "with --input")],
)
def test_a_saturated_layer_with_a_multiplier_is_told_to_keep_its_type(tmp_path, output, advice):
    dense = {"op": "dense", "units": 4, "weights": {"type": "s8"}}
    network = build([9, 1, 1], "s8", dense | {"output": {"type": "s8", **output}})
    (warning,) = refmodel.gen_vectors(network, tmp_path / "set").manifest.warnings
    assert "are saturated" in warning
    assert advice in warning
    assert ("--set" in warning) == (not output)
