"""The literal model, the engine and the ONNX graph give the same bits."""

from itertools import permutations

import numpy as np
import onnx
import pytest
from hypothesis import currently_in_test_context, given, note, settings
from hypothesis import strategies as st
from strategies import (
    ROUNDINGS,
    build,
    compiling,
    lively_inputs,
    networks,
    runtime_kernels,
    wide_spills,
)

import refmodel
from refmodel.export.onnx import Checker, export
from refmodel.layers import OPS
from refmodel.network import BUILT_IN
from refmodel.order import LOOP_AXES


def assert_all_agree(network, cases=4, onnx_too=True):
    """Returns whether ONNX took part."""
    if currently_in_test_context():
        note(f"{network.document} seed {network.origin.seed}")
    inputs, layer = lively_inputs(network, cases), network.layers[-1]
    maps = network.forward(inputs)
    for case in range(cases):
        own = layer.for_case({key: maps[f"{layer.name}.{key}"][case] for key in layer.per_case})
        literal = own.literal([maps[name][case] for name in layer.inputs])
        assert maps[layer.name][case].tolist() == literal.tolist()
    bounds = layer.datapath[-1].chain.result
    values = maps[layer.name].astype(object)
    assert ((bounds.low <= values) & (values <= bounds.high)).all()
    exported = export(network) if onnx_too else None
    if not (exported and exported.model):
        return False
    onnx.checker.check_model(exported.model, full_check=True)
    assert Checker(exported.model).run(maps)[layer.name].tolist() == maps[layer.name].tolist()
    return True


@pytest.mark.parametrize("op", OPS)
@given(data=st.data())
def test_random_narrow_layers(op, data):
    assert_all_agree(data.draw(networks(op, most=12)))


@pytest.mark.parametrize("op", OPS)
@given(data=st.data())
def test_random_wide_layers(op, data):
    assert_all_agree(data.draw(networks(op)))


@pytest.mark.parametrize("op", OPS)
@settings(max_examples=settings.default.max_examples // 4)
@given(data=st.data())
def test_random_layers_when_compiled(op, data):
    with compiling():
        assert_all_agree(data.draw(networks(op, most=12) | networks(op)), onnx_too=False)


def test_all_720_conv_orders_match_six_plain_loops():
    x = np.random.default_rng(1).integers(-8, 8, (1, 2, 3, 3))
    w = np.random.default_rng(2).integers(-8, 8, (2, 2, 2, 2))
    results = set()
    for order in permutations(LOOP_AXES):
        expected = np.zeros((2, 2, 2), int)
        for counters in np.ndindex(*[2] * 6):
            d, h, v, c, i, j = (counters[order.index(axis)] for axis in LOOP_AXES)
            total = expected[d, h, v] + x[0, c, h + i, v + j] * w[d, c, i, j]
            expected[d, h, v] = min(max(total, -32), 31)
        conv = {"op": "conv", "filters": 2, "kernel": 2, "loop_order": ",".join(order)}
        conv |= {"weights": {"type": "s4", "raw": w.tolist()}, "accumulator": {"bits": 6}}
        network = build([2, 3, 3], "s4", conv)
        assert refmodel.run(network, x)["layer0"][0].tolist() == expected.tolist()
        assert network.layers[0].literal([x[0]]).tolist() == expected.tolist()
        results.add(expected.tobytes())
    assert len(results) > 1


@pytest.mark.parametrize("order", ["depth,height,width,i,j", "j,i,width,height,channel,depth"])
def test_pooling_order_matters_when_the_sum_saturates(order):
    pool = {"op": "pool", "mode": "sum", "kernel": 2, "loop_order": order}
    network = build([1, 2, 2], "s8", pool | {"accumulator": {"bits": 8}})
    total = refmodel.run(network, [[[[100, 100], [-100, 0]]]])["layer0"].item()
    assert total == (27 if order.endswith("i,j") else 100)


def test_q16_16_sums_past_64_bits_are_exact():
    conv = {"op": "conv", "filters": 2, "kernel": 3, "weights": {"type": "s32f16"}}
    network = build(
        [16, 3, 3], "s32f16", conv | {"output": {"type": "s64f16", "rounding": "floor"}}
    )
    weights = network.layers[0].weights.values.astype(object)
    x = np.where(weights < 0, -(2**31), 2**31 - 1).astype(np.int64)
    sums = [[(case * filter).sum() for filter in weights] for case in x.astype(object)]
    assert sums[0][0] > 2**64
    assert refmodel.run(network, x)["layer0"][:, :, 0, 0].tolist() == [
        [total >> 16 for total in row] for row in sums
    ]
    assert Checker(export(network).model).check(network.forward({"input": x}), 0) == 4


@pytest.mark.parametrize("scaling", ["once", "twice"])
@pytest.mark.parametrize("rounding", [mode for mode in ROUNDINGS if isinstance(mode, str)])
def test_onnx_checks_a_product_that_is_wider_than_int64(rounding, scaling):
    output = {"type": "s40", "rounding": rounding, "scaling": scaling}
    output["multiplier"] = [2**62, -(2**61) - 2**60, 2**62 - 1, 3**39, 2**31 - 1, 1]
    output["shift"] = [65, 63, 64, 84, 63, 70]
    if scaling == "twice":  # the result of its first shift, by 31, must fit
        output["multiplier"] = [value >> 4 | 1 for value in output["multiplier"][1:]] + [2**58]
    assert assert_all_agree(build([6, 8, 8], "s32", {"op": "requantize", "output": output}))


@pytest.mark.parametrize("scaling", ["once", "twice"])
def test_onnx_checks_any_32_bit_bias_with_any_multiplier_and_shift(scaling):
    conv = {"op": "conv", "filters": 4, "kernel": 3, "weights": {"type": "s16"}}
    conv |= {"bias": {"type": "s32"}, "per_case": ["weights", "bias", "multiplier", "shift"]}
    conv["output"] = {"type": "s16", "multiplier": 2**31 - 1, "shift": 50, "scaling": scaling}
    assert assert_all_agree(build([5, 4, 4], "s16", conv), cases=16)


def test_more_taps_than_conv_integer_can_sum():
    dense = {"op": "dense", "units": 1, "weights": {"type": "s8", "random": [-128, -128]}}
    network = build([70_000, 1, 1], "u8", dense)
    maps = network.forward({"input": np.full((1, 70_000, 1, 1), 255, np.uint8)})
    assert Checker(export(network).model).run(maps)["layer0"].item() == -128 * 255 * 70_000
    assert maps["layer0"].item() == -128 * 255 * 70_000


scales = st.floats(2.0**-10, 2.0, width=32)


@given(st.tuples(scales, scales, scales), st.integers(-128, 127), st.sampled_from(ROUNDINGS))
def test_float32_add_and_average(floats, zero_point, rounding):
    output = {"type": "s8", "zero_point": zero_point, "rounding": rounding}
    pool = {"op": "pool", "mode": "avg", "kernel": 3, "stride": 1, "padding": 1, "output": output}
    add = {"op": "add", "inputs": ["input", "layer0"], "float_scales": floats, "output": output}
    pool["float_scales"] = floats[:2]
    assert assert_all_agree(build([2, 4, 4], "s8", pool, zero_point=-3))
    assert assert_all_agree(build([2, 4, 4], "s8", pool, add | {"activation": "relu"}))


def test_the_runtimes_own_kernels():
    for network in runtime_kernels():
        assert assert_all_agree(network, cases=8)


@pytest.mark.parametrize("name", BUILT_IN)
def test_built_in_networks_in_threads_match_onnxruntime(name):
    network = refmodel.load(name)
    inputs = lively_inputs(network, 3 * network.batch_cases + 1)
    theirs = Checker(export(network).model).run(inputs)
    for layer, ours in refmodel.run(network, inputs["input"]).items():
        assert np.array_equal(ours, theirs[layer])


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("weights", [{}, {"random": [-30000, -29999.99995]}])
def test_wide_sums_that_fold_their_low_bits_round_as_exact_ones(rounding, weights):
    conv = {"op": "conv", "filters": 3, "kernel": 2, "weights": {"type": "s32f16", **weights}}
    conv |= {"bias": {"type": "s4f17"}, "output": {"type": "s64f16", "rounding": rounding}}
    assert assert_all_agree(build([4, 3, 3], "s32f16", conv), cases=16)


@pytest.mark.parametrize("type", ["s64f32", "u56f32", "s28f32", "s65f32"])
def test_a_wide_sum_that_wraps(type):
    conv = {"op": "conv", "filters": 4, "kernel": 3, "weights": {"type": "s32f16"}}
    conv |= {"bias": {"type": "s62f32"}, "accumulator": {"type": type, "overflow": "wrap"}}
    assert assert_all_agree(build([8, 3, 4], "s32f16", conv | {"output": {"type": "s64f28"}}), 16)


@pytest.mark.parametrize("is_compiled", [True, False])
@pytest.mark.parametrize("overflow", ["saturate", "saturate_symmetric"])
def test_a_saturating_accumulator_of_all_64_bits(is_compiled, overflow):
    conv = {"op": "conv", "filters": 3, "kernel": 3, "weights": {"type": "s32f16"}}
    conv |= {"bias": {"type": "s62f32"}, "accumulator": {"bits": 64, "overflow": overflow}}
    network = build([8, 3, 4], "s32f16", conv)
    with compiling(is_compiled):
        assert assert_all_agree(network, cases=16)
    assert refmodel.run(network, lively_inputs(network, 16)["input"])["layer0"].max() > 2**62


@pytest.mark.parametrize("is_compiled", [True, False])
def test_a_spill_that_brings_back_more_than_the_accumulator_holds(is_compiled):
    for network in wide_spills():
        with compiling(is_compiled):
            assert_all_agree(network)
