"""Shorthand for the memory tests."""

import numpy as np

from refmodel.fixed import NumberType
from refmodel.memory import Encoder, Selection, Storage, read_slots
from refmodel.order import Order

X, UNFIT = "unknown", "unfit"


def flat(type, size=1, format="hex", lanes=1, lane_order="low"):
    order = Order.plain(("depth",), (size,))
    return Storage(NumberType.parse(type), order, format, lanes, lane_order)


def encode(storage, cases, name="t", step=None):
    cases = np.asarray(cases, storage.type.dtype)
    encoder = Encoder(storage, len(cases), name)
    step = step or len(cases)
    bodies = [encoder.body(cases[at : at + step], at) for at in range(0, len(cases), step)]
    text = b"".join([encoder.head(), *bodies, encoder.tail()])
    assert len(text) <= encoder.size_bound()
    return text


def elements(path, storage, **selection):
    """Every slot of a file: its value, X or UNFIT."""
    found = []
    for run in read_slots(path, storage, Selection(**selection)):
        assert run.values.dtype == storage.type.dtype
        assert len(run.values) % storage.lanes == 0
        values = run.values.tolist()
        for marks, name in ((run.unfit, UNFIT), (run.unknown, X)):
            for slot in [] if marks is None else np.flatnonzero(marks):
                values[slot] = name
        found += values
    return found


def packed(values, bits, lanes, lane_order="low"):
    """The words that hold `values`, by Python's integers."""
    words = []
    for at in range(0, len(values), lanes):
        word = 0
        for lane, value in enumerate(values[at : at + lanes]):
            word += value % (1 << bits) << bits * (
                lane if lane_order == "low" else lanes - 1 - lane
            )
        words.append(word)
    return words


def saved(folder, text, name="words.txt"):
    path = folder / name
    path.write_bytes(text.encode() if isinstance(text, str) else text)
    return path
