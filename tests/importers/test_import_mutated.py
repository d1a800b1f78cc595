"""A well-formed file with senseless settings gives a right import, or a short error."""

import random
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
import onnx_models
import pytest
import qonnx_models
import tflite_models
from hypothesis import settings
from import_helpers import Onnx, Tflite
from mutations import mutate_onnx, mutate_tflite

from refmodel import InputError
from refmodel.importers import import_model

QUANTISED = ("shuffle", "bilinear", "transposed groups", "box corners", "averaged batch norm")


def save_onnx(rng, folder, model):
    changes = [mutate_onnx(rng, model) for _ in range(rng.choice([1, 1, 2]))]
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx", changes


def float_file(rng, folder):
    m, y = onnx_models.built(rng.choice(list(onnx_models.MODELS)))
    return save_onnx(rng, folder, m.model(y))


@cache
def after_quantize_static(name, form):
    with TemporaryDirectory() as folder:
        return onnx_models.quantised(name, form, Path(folder)).read_bytes()


def quantised_file(rng, folder):
    content = after_quantize_static(rng.choice(QUANTISED), rng.choice(["QDQ", "QOperator"]))
    return save_onnx(rng, folder, onnx.ModelProto.FromString(content))


def qonnx_file(rng, folder):
    build, _, _ = rng.choice(qonnx_models.STRUCTURES)
    build(m := qonnx_models.Brevitas())
    return save_onnx(rng, folder, m.model())


def tflite_file(rng, folder):
    m = Tflite(tflite_models.SHAPE, type=rng.choice(["INT8", "INT8", "UINT8", "INT16"]))
    rng.choice(list(tflite_models.MODELS.values()))(m)
    changes = [mutate_tflite(rng, m) for _ in range(rng.choice([1, 1, 2]))]
    return m.save(folder), changes


def check(path, make):
    options = {"cases": 4, "keep_softmax": True}
    if make is float_file:
        np.save(path.parent / "x.npy", onnx_models.REALS)
        options["calibrate"] = path.parent / "x.npy"
    try:
        result = import_model(path, path.parent / "out", force=True, **options)
    except InputError as error:
        assert len(str(error).splitlines()) < 20
    else:
        assert not result.differing


@pytest.mark.parametrize("make", [float_file, quantised_file, qonnx_file, tflite_file])
def test_a_mutated_model(tmp_path, make):
    for seed in range(settings().max_examples):
        path, changes = make(random.Random(seed), tmp_path)
        print(seed, *changes)
        check(path, make)


def short_scales(m):
    m.Resize(m.conv("x", 2, 4), "", np.float32([1, 1, 2]))


def thresholds(rows, **settings):
    return lambda m: m.MultiThreshold(m.quant("x", 4), rows, domain=qonnx_models.QONNX, **settings)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (short_scales, "3 scales for 4 axes"),
        (lambda m: m.ConvTranspose("x", m.random(4, 2, 2, 2), strides=[1]), "strides do not suit"),
        (lambda m: m.Conv("x", np.zeros((4, 4, 0, 1), np.float32)), "'c0' is an empty tensor"),
        (lambda m: m.Resize("x", "", np.float32([1, 1, 3000, 3000])), "1,728,000,000, over the"),
        (lambda m: m.Add("x", m.ConstantOfShape(np.array([10**8, 1, 1, 8]))), "over the limit"),
        (lambda m: m.quant(m.quant("x", 4), 4, zero=1e30), "zero point is too large"),
        (thresholds(np.ones((1, 3), np.float32), out_bias=np.inf), "out_bias, inf, is too large"),
        (thresholds(np.ones((4, 3, 1), np.float32)), "not a row for each channel"),
    ],
)
def test_onnx_that_would_abort_hang_or_fill_the_memory(tmp_path, build, message):
    build(m := qonnx_models.Brevitas(onnx_models.SHAPE))
    with pytest.raises(InputError, match=message):
        import_model(m.save(tmp_path), tmp_path / "out")


def test_a_quantiser_is_found_behind_a_great_many_paths(tmp_path):
    m, y = Onnx(onnx_models.SHAPE), "x"
    for _ in range(40):
        y = m.Concat(*onnx_models.split(m, y, 2, axis=1)[::-1], axis=1)
    m.QuantizeLinear(y, 0.1, np.int8(0))
    assert import_model(m.save(tmp_path), tmp_path / "out", cases=4).exact


def test_a_slice_that_litert_would_read_past_its_input(tmp_path):
    tflite_models.MODELS["masks"](m := Tflite(tflite_models.SHAPE))
    m.operators[0].builtinOptions.offset = True
    with pytest.raises(InputError, match="LiteRT makes it"):
        import_model(m.save(tmp_path), tmp_path / "out")


def test_options_of_another_operator_count_for_nothing(tmp_path):
    m = Tflite(tflite_models.SHAPE)
    m.op("ADD", [0, m.conv(0, 8)], m.like(0, (0.07, 0)), "Sub", fusedActivationFunction=1)
    result = import_model(m.save(tmp_path), tmp_path / "out", cases=4)
    assert result.exact
    assert result.network["add1"].fields.activation == "none"


def test_a_bias_that_overflows_the_int16_kernel(tmp_path):
    m = Tflite(tflite_models.SHAPE, type="INT16")
    m.conv(0, 2, bias=np.array([5, 2**50]))
    with pytest.raises(InputError, match="kernel overflows"):
        import_model(m.save(tmp_path), tmp_path / "out")
