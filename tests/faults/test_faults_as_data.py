"""Every fault of random layers: its proofs, sampled run, sentence and `--set` values."""

from itertools import product
from math import prod

import numpy as np
import pytest
from hypothesis import currently_in_test_context, given, note, settings
from hypothesis import strategies as st
from strategies import build, lively_inputs, networks

from refmodel.datapath.stage import loosener
from refmodel.faults import catalogue
from refmodel.faults.probe import Probe
from refmodel.faults.proofs import Prover
from refmodel.faults.records import record
from refmodel.faults.subject import Replay, carries, completed, subjects_of
from refmodel.layers import OPS
from refmodel.network.settings import changed
from refmodel.stimulus.directed import directed_cases

few = settings(max_examples=max(settings.default.max_examples // 12, 1))


def small_networks(op):
    return st.sampled_from([3, 6, 12, 40]).flatmap(lambda most: networks(op, most, largest=3))


def telling_maps(network):
    """From every input, if there are few; otherwise from lively and directed ones."""
    if currently_in_test_context():
        note(f"{network.document} seed {network.origin.seed}")
    specs = [network.specs[name] for name in network.inputs]
    if len(specs) == 1 and specs[0].type.bits * specs[0].size <= 12 and not network.varying:
        values = range(specs[0].type.range.low, specs[0].type.range.high + 1)
        every = np.array(list(product(values, repeat=prod(specs[0].shape))), specs[0].type.dtype)
        inputs = {"input": every.reshape(-1, *specs[0].shape)}
    else:
        inputs = lively_inputs(network, 12 if network.varying else 200)
        for directed in directed_cases(network, 1, 12):
            case = directed.inputs() | directed.parameters
            if case.keys() == inputs.keys():
                inputs = {name: np.concatenate([x, [case[name]]]) for name, x in inputs.items()}
    return completed(subjects_of(network.layers[0]), network.forward(inputs))


def with_other_weights(layer, maps):
    """A few cases, each with weights and a bias of its own."""
    maps = {name: values[-8:] for name, values in maps.items()}
    rng = np.random.default_rng(0)
    for name in {"weights", "bias"} & layer.tensors.keys():
        tensor = layer.tensors[name]
        low, high = tensor.type.range
        choices = np.array([low, high, low // 2, high // 2, max(low, -1), 0, min(high, 1)], object)
        shape = (len(maps[layer.name]), *tensor.values.shape)
        maps[f"{layer.name}.{name}"] = choices[rng.integers(0, 7, shape)].astype(tensor.type.dtype)
    return maps


def assert_proofs_hold(network):
    layer, maps = network.layers[0], telling_maps(network)
    others = with_other_weights(layer, maps)
    for subject in subjects_of(layer):
        assert np.array_equal(subject.run(subject.model, maps), maps[subject.name])
        loose = loosener()
        prover, general = Prover(subject.model), Prover(loose(subject.model))
        subject.wiring.update({name: f"{layer.name}.{name}" for name in ("weights", "bias")})
        golden = subject.run(loose(subject.model), others)
        for fault in catalogue.faults(subject, graded_only=True):
            if prover.verdict(fault.fault, fault.node).reason is None:
                continue
            assert np.array_equal(subject.run(fault.node, maps), maps[subject.name]), record(fault)
            if general.verdict(fault.fault, loose(fault.node)).reason:
                assert np.array_equal(subject.run(loose(fault.node), others), golden), record(fault)


def assert_faults_are_whole(network):
    """Of a spread of faults: chosen windows give what whole cases do, and so do its settings."""
    layer, circuit = network.layers[0], subjects_of(network.layers[0])
    maps = completed(circuit, network.forward(lively_inputs(network, 5)))
    probe = Probe(circuit, maps, layer.name, np.arange(maps[layer.name][:, 0].size)[::2])
    for subject in circuit:
        faults = catalogue.faults(subject, graded_only=False)
        every = max(len(faults) * len(circuit) // 200, 5)
        for fault in faults[network.origin.seed % every :: every]:
            said, whole = (
                record(fault),
                Replay(circuit, {subject.name: fault.node})(maps)[layer.name],
            )
            assert "{" not in said["text"]
            assert layer.name in said["text"]
            if probe.reaches(subject.name) and not carries(fault.node):
                sampled = next(probe.outputs(subject.name, [fault.node]))
                assert sampled.tolist() == probe.pick(whole).tolist(), said
            if said["set"]:
                other = changed(network, said["set"])
                inputs = {name: maps[name] for name in (*other.inputs, *other.varying)}
                assert other.forward(inputs)[layer.name].tolist() == whole.tolist(), said


@pytest.mark.parametrize("op", OPS)
@few
@given(data=st.data())
def test_no_fault_that_is_proved_unable_to_show_changes_an_output(op, data):
    assert_proofs_hold(data.draw(small_networks(op)))


@pytest.mark.parametrize("op", OPS)
@few
@given(data=st.data())
def test_a_fault_s_sampled_run_and_its_settings_agree_with_its_edits(op, data):
    assert_faults_are_whole(data.draw(small_networks(op)))


def test_no_setting_takes_away_the_only_other_operand_of_an_add():
    add = {"op": "add", "inputs": ["input"], "constant": {"type": "u3", "shape": [1, 1, 1]}}
    (subject,) = subjects_of(build([1, 1, 1], "u1", add).layers[0])
    records = [record(fault) for fault in catalogue.faults(subject, graded_only=True)]
    assert [each["set"] for each in records if each["fault"] == "bias_missing"] == [[]]


FLOAT_OUTPUT = {"type": "s16", "scaling": "float32", "multiplier": 55, "shift": 61}
TWICE = {"type": "s8f2", "scaling": "twice", "multiplier": 2**30 + 12345, "shift": 32}


@pytest.mark.parametrize(
    ("keys", "kind"),
    [
        ({"bias": {"type": "s16f11"}, "spill": {"bits": 3, "loop": "i"}}, "bias_alignment"),
        ({"output": FLOAT_OUTPUT}, "shift"),
        ({"product": {"type": "s12f4", "stages": [TWICE]}}, "rounding"),
    ],
)
def test_settings_are_offered_only_where_the_file_can_say_the_fault(keys, kind):
    conv = {"op": "conv", "filters": 1, "kernel": 1, "weights": {"type": "s3f2", "raw": [3]}}
    network = build([1, 1, 40], "u8f2", conv | {"output": {"type": "s16f3"}} | keys)
    (subject,), inputs = subjects_of(network.layers[0]), lively_inputs(network, 5)
    faults = [f for f in catalogue.faults(subject, graded_only=True) if f.fault.kind == kind]
    offered = {fault: said for fault in faults if (said := record(fault)["set"])}
    assert 0 < len(offered) < len(faults)
    for fault, said in offered.items():
        outputs = changed(network, said).forward(inputs)[subject.name]
        assert np.array_equal(outputs, subject.run(fault.node, inputs)), said
