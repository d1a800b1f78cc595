"""Importing a float model, and measuring the result."""

import numpy as np

import refmodel
from refmodel.importers import import_model

PIXELS = np.random.default_rng(5).integers(0, 256, (13, 3, 8, 8), dtype=np.uint8)
REALS = np.random.default_rng(6).normal(size=(13, 3, 8, 8)).astype(np.float32)


def imported(path, x=REALS, bits=16, **options):
    np.save(path.parent / "x.npy", x)
    options = {"weight_bits": bits, "activation_bits": bits} | options
    return import_model(path, path.parent / "out", calibrate=path.parent / "x.npy", **options)


def outputs(result, x):
    """The last layer, as real numbers."""
    network = result.network
    first, last = network.specs["input"].type, network.layers[-1]
    stored = np.floor(x.astype(float) * 2.0**first.fraction + 0.5).clip(*first.range)
    y = refmodel.run(network, stored.astype(np.int64))[last.name]
    return y * 2.0**-last.output.type.fraction


def snr(ours, theirs):
    theirs = theirs.astype(float).reshape(ours.shape)
    return 10 * np.log10(np.square(theirs).sum() / np.square(ours - theirs).sum())


def names(result):
    return " ".join(layer.name for layer in result.layers)
