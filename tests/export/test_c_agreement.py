"""The C model gives the literal model's bits, with no undefined behaviour on the way."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from c_harness import Job, as_int64, run_all
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from strategies import ROUNDINGS, build, lively_inputs, networks, runtime_kernels, wide_spills

from refmodel import InputError, seeded
from refmodel.datapath import Stage
from refmodel.datapath.moves import PADDING, Broadcast, Flip, Pad, Reshape, Roll, Take, Transpose
from refmodel.export.c.source import Source
from refmodel.layers import OPS

CASES = 4
EXAMPLES = settings.default.max_examples // 10
"""For each operator and width. Sums have far more settings than the rest, and get more."""


@pytest.fixture(autouse=True)
def compilers(need):
    need("gcc", "g++")


def drawn(strategy, count):
    """Hypothesis only draws here, so that one compiler run can serve all its examples."""
    found = []

    @settings(max_examples=count, phases=[Phase.generate])
    @given(strategy)
    def collect(example):
        found.append(example)

    collect()
    return found


def literal(job):
    rows = []
    for case in range(len(job.inputs["input"])):
        maps = {name: values[case] for name, values in job.inputs.items()}
        for layer in job.network.layers:
            keys = [key for key in layer.tensors if f"{layer.name}.{key}" in maps]
            own = replace(layer)
            vars(own)["tensors"] = layer.tensors | {
                key: replace(layer.tensors[key], values=maps[f"{layer.name}.{key}"]) for key in keys
            }
            assert own.datapath
            maps[layer.name] = own.literal([maps[name] for name in layer.inputs])
        rows.append(maps[layer.name].astype(layer.output.type.dtype))
    return as_int64(rows).tolist()


def assert_agree(jobs, folder, optimise="-O0"):
    for job, (statuses, rows) in zip(jobs, run_all(jobs, folder, optimise), strict=True):
        where = f"{job.network.document} seed {job.network.origin.seed}"
        assert not any(statuses), where
        assert rows == literal(job), where


def with_other_weights(network):
    """Cases in which the weights and biases are random, and then at each end of their types."""
    inputs = lively_inputs(network, CASES)
    for layer in network.layers:
        for key in {"weights", "bias"} & layer.tensors.keys() - set(layer.per_case):
            type, shape = layer.tensors[key].type, (CASES, *layer.tensors[key].values.shape)
            values = seeded.integers(key, type.range, shape).astype(type.dtype)
            values[2], values[3] = type.range
            inputs[f"{layer.name}.{key}"] = values
    return Job(network, inputs, loads_weights=True)


def test_random_layers_of_every_kind(tmp_path):
    jobs = []
    for op in OPS:
        for most in (12, 64):
            count = EXAMPLES * (3 if op in ("conv", "dense", "pool") else 1)
            for number, network in enumerate(drawn(networks(op, most), count)):
                if number % 3 == 2 and "weights" in network.layers[0].tensors:
                    jobs.append(with_other_weights(network))
                else:
                    jobs.append(Job(network, lively_inputs(network, CASES)))
    assert {job.network.layers[-1].fields.op for job in jobs} == set(OPS)
    assert_agree(jobs, tmp_path)


def test_spills_that_are_wider_than_the_accumulator(tmp_path):
    assert_agree([Job(each, lively_inputs(each, CASES)) for each in wide_spills()], tmp_path)


def test_float_kernels(tmp_path):
    scales, jobs = st.floats(2.0**-10, 2.0, width=32), []
    choices = st.tuples(scales, scales, scales, st.integers(-128, 127), st.sampled_from(ROUNDINGS))
    for *floats, zero_point, rounding in drawn(choices, EXAMPLES):
        output = {"type": "s8", "zero_point": zero_point, "rounding": rounding}
        pool = {"op": "pool", "mode": "avg", "kernel": 3, "stride": 1, "padding": 1}
        pool |= {"float_scales": floats[:2], "output": output}
        add = {"op": "add", "inputs": ["input", "layer0"], "float_scales": floats, "output": output}
        for layers in ([pool], [pool, add]):
            network = build([2, 4, 4], "s8", *layers, zero_point=-3)
            jobs.append(Job(network, lively_inputs(network, CASES)))
    jobs += [Job(network, lively_inputs(network, CASES)) for network in runtime_kernels()]
    assert_agree(jobs, tmp_path)


def test_every_rounding_at_every_width_when_optimised(tmp_path):
    """Each value is within a few quarter steps of a tie."""
    jobs = []
    for rounding in ROUNDINGS:
        for bits, multiplier, shift in ((8, 1, 2), (40, 1 << 10, 12), (40, 1 << 60, 62)):
            output = {"type": "s8", "rounding": rounding, "multiplier": multiplier, "shift": shift}
            network = build([1, 1, 19], f"s{bits}", {"op": "requantize", "output": output})
            jobs.append(Job(network, {"input": np.arange(-9, 10).reshape(1, 1, 1, 19)}))
    assert_agree(jobs, tmp_path, "-O1")


def test_wide_sums_and_float_scalings(tmp_path):
    conv = {"op": "conv", "filters": 4, "kernel": 3, "weights": {"type": "s32f16"}}
    q16 = build([8, 3, 4], "s32f16", conv | {"output": {"type": "s64f16"}})
    ends = lively_inputs(q16, CASES)
    assert max(map(max, literal(Job(q16, ends)))) > 2**48  # so the sum was past 2**64
    jobs = [Job(q16, ends), with_other_weights(q16)]
    for accumulator in ({"bits": 64}, {"bits": 66, "overflow": "wrap"}, {"type": "s32f16"}):
        layer = conv | {"accumulator": accumulator, "output": {"type": "s64f16"}}
        jobs.append(Job(build([8, 3, 4], "s32f16", layer), ends))
    for scaling, bits in (("float32", 24), ("float64", 53)):
        for type in ("s30", "s54"):
            output = {"type": "s64", "scaling": scaling, "multiplier": 2**bits - 3, "shift": bits}
            network = build([1, 8, 8], type, {"op": "requantize", "output": output})
            jobs.append(Job(network, lively_inputs(network, CASES)))
    jobs += [Job(network, lively_inputs(network, CASES)) for network in runtime_kernels()]
    assert_agree(jobs, tmp_path)


def lowered_as(datapath):
    network = build([2, 3, 4], "s8", {"op": "flatten"})
    vars(network.layers[0])["datapath"] = datapath(network.layers[0])
    return replace(network, specs={**network.specs, "layer0": network.layers[0].output})


def test_any_moves(tmp_path):
    all_moves = [
        (Flip((0, 2)), Pad((1, 0, 2), (0, 1, 1))),
        (Take(2, np.array([0, PADDING, 1, PADDING, 3, 3])), Take(1, np.array([0, 0, 1, 2, 2]))),
        (Reshape((2, 3, 1, 4)), Broadcast((2, 3, 2, 4)), Reshape((2, 6, 4))),
        (Pad((0, 1, 0), (0, 0, 0)), Transpose((2, 1, 0)), Reshape((2, 4, 4)), Roll(5)),
        (Take(0, np.array([PADDING])),),
    ]
    x = np.arange(1, 25).reshape(1, 2, 3, 4)
    nets = [lowered_as(lambda layer, moves=moves: layer.only_moving(moves)) for moves in all_moves]
    results = run_all([Job(network, {"input": x}) for network in nets], tmp_path)
    for moves, (_, rows) in zip(all_moves, results, strict=True):
        expected = x
        for move in moves:
            expected = move.apply(expected, 0)
        assert rows == [expected.ravel().tolist()]


def test_bad_inputs_and_overflows_have_a_status(tmp_path):
    output = {"type": "s4", "overflow": "error"}
    network = build([1, 1, 1], "s8", {"op": "requantize", "output": output})
    x = np.array([7, -8, 8, -9, 128, -129, -(2**63)]).reshape(-1, 1, 1, 1)
    ((statuses, rows),) = run_all([Job(network, {"input": x})], tmp_path)
    assert statuses == [0, 0, 2, 2, 1, 1, 1]
    assert rows[:2] == [[7], [-8]]


def test_an_unknown_stage_is_refused_by_name():
    @dataclass(frozen=True, eq=False)
    class Mystery(Stage):
        def bounds(self, source):
            return source

        def passes(self, source):
            return []

    network = lowered_as(lambda layer: (replace(layer.lower()[0], stages=(Mystery(),)),))
    with pytest.raises(InputError, match="layer0: the C model has no stage Mystery"):
        Source(network, "net", False).write()
