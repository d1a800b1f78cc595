"""Each TFLite operator by itself, with varied options, against the runtime on the file as it is."""

import numpy as np
import pytest
from conftest import unavailable
from import_helpers import Tflite, extremes_and_noise, in_litert, in_micro
from tflite_models import MODELS, SHAPE

import refmodel
from refmodel import InputError
from refmodel.importers import import_model
from refmodel.importers.tflite import runtimes

KINDS = {
    "int8": ("litert", "INT8"),
    "uint8": ("litert", "UINT8"),
    "16x8": ("litert", "INT16"),
    "micro": ("tflite-micro", "INT8"),
    "micro, 16x8": ("tflite-micro", "INT16"),
}
_IN_MICRO = ("concat two scales", "shrink", "ellipsis")
_IN_INT16 = ("depth to space", "space to depth", "argmax", "argmax of rows")
LACKING = {
    "int8": ("concat two scales",),
    "16x8": _IN_INT16,
    "micro": _IN_MICRO,
    "micro, 16x8": (
        *_IN_MICRO[1:],
        *_IN_INT16,
        "largest channel",
        "reflect",
        "symmetric",
        *(m for m in MODELS if "bilinear" in m),
    ),
}
"""What the runtime itself cannot run."""


def cases():
    """Every kind where there is arithmetic. For those that only move values, kinds take turns."""
    computing = list(MODELS).index("bilinear")
    for number, model in enumerate(MODELS):
        kinds = [kind for kind in KINDS if model not in LACKING.get(kind, ())]
        if number < computing and model != "concat two scales":
            kinds = [kinds[number % len(kinds)]]
        yield from ((model, kind) for kind in kinds)


@pytest.mark.parametrize(("model", "kind"), list(cases()))
def test_operator(tmp_path, monkeypatch, model, kind):
    monkeypatch.setattr(runtimes, "require_micro_runs", lambda excerpt: None)  # it takes a process
    runtime, type = KINDS[kind]
    if runtime != "litert" and not runtimes.has_micro():
        unavailable("tflite-micro is not installed")
    MODELS[model](m := Tflite(SHAPE, type=type))
    path = m.save(tmp_path)
    result = import_model(path, tmp_path / "out", cases=3, runtime=runtime, keep_softmax=True)
    assert result.exact, result.layers
    first = result.network.specs["input"]
    x = extremes_and_noise(first.shape, 12, first.type.dtype)
    theirs = in_litert(path, x)[-1][1] if runtime == "litert" else in_micro(path, x)
    (name,) = result.outputs.values()
    ours = refmodel.run(result.network, x)[name]
    assert len(np.unique(theirs)) > 5
    if ours.shape != theirs.shape:  # the last layer need not lie as the source's output does
        ours, theirs = (np.sort(each.reshape(len(x), -1)) for each in (ours, theirs))
    np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("runtime", ["litert", "tflite-micro"])
@pytest.mark.parametrize("model", ["softmax, beta", "multiply by a constant", "leaky", "prelu"])
def test_the_last_bits_of_a_multiplier(tmp_path, monkeypatch, model, runtime):
    """One from float32 differs from one from float64 in about one int16 output of a thousand."""
    monkeypatch.setattr(runtimes, "require_micro_runs", lambda excerpt: None)
    if runtime != "litert" and not runtimes.has_micro():
        unavailable("tflite-micro is not installed")
    MODELS[model](m := Tflite(SHAPE, 0.04771934, type="INT16"))
    out = tmp_path / "out"
    assert import_model(m.save(tmp_path), out, cases=400, runtime=runtime, keep_softmax=True).exact


def test_int8_maps_of_two_scales_cannot_be_joined(tmp_path):
    MODELS["concat two scales"](m := Tflite(SHAPE))
    with pytest.raises(InputError, match=r"CONCATENATION .* different scales"):
        import_model(m.save(tmp_path), tmp_path / "out")
