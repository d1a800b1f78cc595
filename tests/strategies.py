"""Hypothesis strategies for network files, and small builders that the tests share."""

from contextlib import contextmanager
from pathlib import Path
from typing import get_args

import numpy as np
import pytest
from hypothesis import assume
from hypothesis import strategies as st

from refmodel import InputError, seeded
from refmodel.engine import effort
from refmodel.fixed import NumberType, Overflow, Rounding
from refmodel.layers.coordinates import Arithmetic, Coordinates
from refmodel.layers.functions import NAMES
from refmodel.layers.tensors import Origin
from refmodel.network import Network
from refmodel.order import LOOP_AXES, MAP_AXES

ROUNDINGS = [str(mode) for mode in Rounding]
OVERFLOWS = [str(mode) for mode in Overflow if mode is not Overflow.ERROR]


def build(shape, type, *layers, seed=0, **input_keys):
    """A network of these layer tables. Those without a name are called layer0, layer1, ..."""
    tables = [{"name": f"layer{n}"} | table for n, table in enumerate(layers)]
    document = {"input": {"shape": shape, "type": type, **input_keys}, "layer": tables}
    return Network.build(document, Origin(Path(), seed))


def lively_inputs(network, cases, seed=0):
    """Random inputs in which extremes and small values are common."""
    maps = {}
    for name in network.inputs:
        spec = network.specs[name]
        shape, (low, high) = (cases, *spec.shape), spec.type.range
        rng = np.random.default_rng([seed, len(name)])
        wide = seeded.integers(f"{name}{seed}", spec.type.range, shape).astype(object)
        small = np.clip(rng.integers(-4, 5, shape).astype(object) + spec.zero_point, low, high)
        kind = np.where(
            rng.random(shape) < 0.5,
            rng.integers(0, 4, shape),
            np.arange(cases)[:, None, None, None] % 4,
        )
        ends = [np.full(shape, end, object) for end in (low, high)]
        maps[name] = np.choose(kind, [wide, small, *ends]).astype(spec.type.dtype)
    for name, tensor in network.varying.items():
        shape, legal = (cases, *tensor.values.shape), network.held_by(name)
        choices = [seeded.integers(f"{name}{seed}", legal, shape).astype(object), *legal]
        kind = np.random.default_rng([seed, len(name)]).integers(-2, 3, shape).clip(0)
        kind[1:3] = np.arange(1, 3).reshape(-1, *[1] * tensor.values.ndim)[: cases - 1]
        ends = [np.full(shape, choice, object) for choice in choices]
        maps[name] = np.choose(kind, ends).astype(tensor.type.dtype)
    return maps


def runtime_kernels():
    """Layers with a runtime's own arithmetic, which random fields seldom reach."""
    for type, method, beta in [
        ("s8", "tflite", 0.07),
        ("u8", "tflite", 0.004),
        ("s16", "tflite", 2e-4),
        ("s16", "tflite-micro", 1e-5),
    ]:
        softmax = {"op": "softmax", "method": method, "beta": beta, "output": {"type": "u32f31"}}
        yield build([7, 2, 2], type, softmax)
    resize = {"op": "resize", "mode": "bilinear", "size": [7, 5], "arithmetic": "tflite_float"}
    yield build([2, 3, 4], "u8", resize | {"output": {"rounding": "floor"}}, zero_point=3)


def wide_spills():
    """A negative sum comes back from these as a large positive one."""
    conv = {"op": "conv", "filters": 3, "kernel": 2, "weights": {"type": "s8"}}
    for type in ("u31", "u32", "u40f-2", "u63", "u64", "u72f-2"):
        for accumulator in ({"bits": 20}, {"bits": 20, "overflow": "zero"}, {"bits": 80}):
            spill = {"loop": "channel", "type": type, "overflow": "wrap"}
            keys = {"accumulator": accumulator, "spill": spill, "output": {"type": "s32"}}
            yield build([3, 4, 4], "s8", conv | keys)


def types(most=32):
    bits = st.integers(1, min(most, 12)) | st.integers(1, most) | st.just(most)
    return st.builds(lambda *a: str(NumberType(*a)), st.booleans(), bits, st.integers(-2, 12))


def stored(type):
    return st.integers(*NumberType.parse(type).range)


NAMED_ROUNDINGS = st.sampled_from(ROUNDINGS)
_CONSTANTS = st.integers(-9, 9) | st.integers(-(2**12), 2**12)
RULES = st.one_of(
    *[NAMED_ROUNDINGS] * 4,
    st.fixed_dictionaries({"add": _CONSTANTS}, optional={"add_negative": _CONSTANTS}),
)


def casts(most, roundings=RULES):
    modes = {"rounding": roundings, "overflow": st.sampled_from(OVERFLOWS)}
    return st.fixed_dictionaries({"type": types(most), **modes})


@st.composite
def orders(draw, axes, tiled=True):
    """An order's terms, with some axes cut into two or three digits."""
    terms = []
    for axis in axes:
        a, b = draw(st.integers(2, 4)), draw(st.integers(2, 3))
        cuts = [[axis]] * 4 + [[f"{axis}/{a}", f"{axis}%{a}"]]
        cuts += [[f"{axis}/{a * b}", f"{axis}/{a}%{b}", f"{axis}%{a}"]]
        terms += draw(st.sampled_from(cuts)) if tiled else [axis]
    return draw(st.permutations(terms))


@st.composite
def outputs(draw, channels, most=64, scalings=("once", "twice", "float32", "float64")):
    table = draw(casts(most))
    if draw(st.booleans()):
        table["scaling"] = draw(st.sampled_from(scalings))
        bits = {"float32": 24, "float64": 53}.get(table["scaling"], 31)
        bits = draw(st.sampled_from([3, bits]))
        count = draw(st.sampled_from([1, channels]))
        each = {"min_size": count, "max_size": count}
        least = draw(st.sampled_from([0, 0, 1 - 2**bits]))
        table["multiplier"] = draw(st.lists(st.integers(least, 2**bits - 1), **each))
        table["shift"] = draw(st.lists(st.integers(bits - 5, bits + 8), **each))
        if table["scaling"].startswith("float"):
            table["rounding"] = draw(NAMED_ROUNDINGS)
        else:
            _rarely(draw, table, multiplier=st.fixed_dictionaries({"type": types(12)}))
            _rarely(draw, table, shift=st.just({"type": "s4", "left": True}))
        if table["scaling"] == "twice":
            _rarely(draw, table, first_rounding=RULES)
    offsets = st.lists(st.integers(-300, 300), min_size=channels, max_size=channels)
    _rarely(draw, table, offset=offsets | st.fixed_dictionaries({"type": types(12)}))
    if draw(st.booleans()):
        table["zero_point"] = draw(stored(table["type"]))
    if draw(st.integers(0, 3)) == 0:
        table["clamp"] = sorted(draw(st.tuples(stored(table["type"]), stored(table["type"]))))
    return table


def _maybe(draw, table, **keys):
    for key, values in keys.items():
        if draw(st.booleans()):
            table[key] = draw(values)


def _rarely(draw, table, **keys):
    for key, values in keys.items():
        if draw(st.integers(0, 5)) == 5:
            table[key] = draw(values)


@st.composite
def activations(draw):
    """The keys `activation` and `slope`."""
    kind = draw(st.sampled_from(["none"] * 3 + ["relu"] * 3 + ["shifts", "multiplier", "scale"]))
    if kind in ("none", "relu"):
        return {"activation": kind}
    slope = {"multiplier": draw(st.integers(-20, 20) | st.just({"type": "s6"}))}
    slope["shift"] = draw(st.integers(0, 7))
    if kind == "shifts":
        slope = {"shifts": draw(st.lists(st.integers(0, 6), min_size=1, max_size=3))}
    slope |= {"at": "scale"} if kind == "scale" else {"rounding": draw(RULES)}
    return {"activation": "leaky", "slope": slope}


@st.composite
def stages(draw, channels, most):
    """A list of output tables, for the way to the last one."""
    tables = draw(st.lists(outputs(channels, most, ("once", "twice")), min_size=1, max_size=2))
    for table in tables:
        table.pop("zero_point", None)
        table |= draw(activations())
        if draw(st.integers(0, 3)) == 3:
            del table["type"]
    return tables


def _loops(draw, table, most, channels):
    terms = draw(orders(LOOP_AXES))
    taps = [term for term in terms if term[0] in "cij"]
    table["loop_order"] = ",".join(terms)
    narrow = st.builds(
        lambda bits, mode: {"bits": bits, "overflow": mode},
        st.integers(2, 24) | st.integers(2, most + 8),
        st.sampled_from(OVERFLOWS),
    )
    unroll = st.integers(1, len(taps)).map(lambda n: ",".join(taps[-n:]))
    widths = narrow | casts(most + 8)
    _maybe(draw, table, accumulator=widths, unroll=unroll)
    if "unroll" in table:
        del taps[-len(table["unroll"].split(",")) :]
    while taps and len(table.get("levels", ())) < 2 and draw(st.integers(0, 2)) == 2:
        count = draw(st.integers(1, min(len(taps), 2)))
        level = draw(widths) | {"loops": ",".join(taps[-count:])}
        _maybe(draw, level, adder=st.just("tree"))
        _rarely(draw, level, cast_at=st.just("end"), stages=stages(channels, min(most, 16)))
        table.setdefault("levels", []).append(level)
        del taps[-count:]
    if taps and draw(st.integers(0, 3)) == 3:
        coarse = casts(most + 8).map(
            lambda cast: cast | {"type": cast["type"].split("f")[0] + "f-2"}
        )
        table["spill"] = draw(narrow | coarse) | {"loop": draw(st.sampled_from(taps))}


def _pairs(low, high):
    return st.lists(st.integers(low, high), min_size=2, max_size=2)


def _broadcasting(shape):
    return st.tuples(*(st.sampled_from([size, 1]) for size in shape)).map(list)


@st.composite
def slices(draw, shape):
    table = {}
    for axis, size in zip(MAP_AXES, shape, strict=True):
        first, last = sorted(draw(_pairs(0, size - 1)))
        step = draw(st.integers(1, 3))
        spans = [[first, last + 1], [first - size, last + 2, step], [last, first - 1 - size, -step]]
        _maybe(draw, table, **{axis: st.sampled_from(spans)})
    return table


@st.composite
def reshapes(draw, shape):
    factors = [n for size in shape for n in ((2, size // 2) if size % 2 == 0 else (size,))]
    view, mixed = draw(st.permutations(factors)), draw(st.permutations(factors))
    return {
        "view": view,
        "permute": draw(st.permutations(range(len(view)))),
        "shape": [mixed[0], mixed[1], int(np.prod(mixed[2:]))],
    }


@st.composite
def pads(draw, shape):
    table = {"padding": draw(st.lists(st.integers(0, 3), min_size=4, max_size=4))}
    _rarely(draw, table, channels=_pairs(0, 2))
    modes = [{"pad_mode": mode} for mode in ("edge", "reflect", "symmetric", "wrap")]
    return table | draw(st.sampled_from([{}, {"pad_value": 0}, *modes]))


@st.composite
def resizes(draw):
    table = {"mode": draw(st.sampled_from(["nearest", "bilinear"]))}
    scales = st.sampled_from([0.5, 0.75, 1, 1.5, 2, 3])
    table |= {"size": draw(_pairs(1, 7))} if draw(st.booleans()) else {"scale": draw(scales)}
    _maybe(
        draw,
        table,
        coordinates=st.sampled_from(get_args(Coordinates)),
        arithmetic=st.sampled_from(get_args(Arithmetic)),
        position_rounding=NAMED_ROUNDINGS,
    )
    if table["mode"] == "bilinear":
        _maybe(draw, table, position_bits=st.integers(1, 12))
        _rarely(draw, table, sum_of=st.just("stored"))
    return table


@st.composite
def softmaxes(draw):
    table = {"beta": draw(st.sampled_from([1, 0.3, 0.004]))}
    entries = {"type": st.sampled_from(["u8f7", "u6f6", "s12f9"]), "rounding": NAMED_ROUNDINGS}
    index = casts(6).map(lambda cast: cast | {"type": "u" + cast["type"][1:]})
    table["exp"] = draw(st.fixed_dictionaries({"index": index}, optional=entries))
    table["reciprocal"] = draw(st.fixed_dictionaries({"bits": st.integers(1, 6)}, optional=entries))
    return table


_MOVING = {"slice": slices, "reshape": reshapes, "pad": pads}
_MULTIPLYING = ("conv", "dense", "transposed_conv")


@st.composite
def layers(draw, op, shape, most):
    table, channels = {"op": op}, shape[0]
    padding = st.just("same") | st.lists(st.integers(0, 2), min_size=4, max_size=4)
    if op == "flatten":
        return table | {"order": ",".join(draw(orders(("channel", "height", "width"))))}
    if op == "crop":
        return table | {"margin": draw(st.lists(st.integers(0, 1), min_size=4, max_size=4))}
    if op == "argmax":
        return table | {"ties": draw(st.sampled_from(["first", "last"]))}
    if op in _MOVING:
        return table | draw(_MOVING[op](shape))
    if op == "softmax":
        table |= draw(softmaxes())
    if op == "resize":
        table |= draw(resizes())
        if table["mode"] == "nearest":
            return table
    if op == "lookup":
        table |= {"index": draw(casts(8)), "output": draw(casts(most, NAMED_ROUNDINGS))}
        between = st.fixed_dictionaries({"bits": st.integers(1, 4), "rounding": NAMED_ROUNDINGS})
        table |= draw(
            st.sampled_from([{}, {"address": "offset_binary"}, {"interpolate": draw(between)}])
        )
        source = st.sampled_from([{"function": name} for name in NAMES]) | st.just({"table": {}})
        return table | draw(source)
    if op in ("conv", "transposed_conv"):
        groups = draw(st.sampled_from([n for n in (1, 2, 3) if channels % n == 0]))
        channels = groups * draw(st.integers(1, 2))
        table |= {"filters": channels, "groups": groups, "kernel": draw(_pairs(1, 3))}
        _maybe(draw, table, stride=_pairs(1, 3), dilation=_pairs(1, 2), padding=padding)
        _maybe(draw, table, flip_kernel=st.booleans())
    if op == "transposed_conv":
        _maybe(draw, table, output_padding=_pairs(0, 2))
        if shape[1] <= 3:  # each kind of window has proofs of its own, so keep the kinds few
            table["kernel"][0] = 1
    if op == "conv":
        table |= draw(st.sampled_from([{}, {}, {"pad_mode": "edge"}, {"pad_value": 0}]))
    if op == "dense":
        table["units"] = channels = draw(st.integers(1, 4))
    if op in _MULTIPLYING:
        table["weights"] = {"type": draw(types(min(most, 32)))}
        _maybe(draw, table["weights"], zero_point=stored(table["weights"]["type"]))
        places = st.sampled_from(["start", "end", "output"])
        bias = st.fixed_dictionaries({"type": types(most), "at": places})
        _maybe(draw, table, bias=bias, product=casts(most))
        _rarely(draw, table.get("bias", {}), shift=st.integers(-3, 3))
        _rarely(draw, table.get("product", {}), stages=stages(channels, min(most, 16)))
        port = st.builds(
            lambda c, at: c | {"at": at}, casts(min(most, 16)), st.sampled_from(["before", "after"])
        )
        _rarely(
            draw, table, input_cast=port, weight_cast=port, weights=st.just({"type": "bipolar"})
        )
        _loops(draw, table, most, channels)
    if op == "pool":
        table |= {
            "mode": draw(st.sampled_from(["max", "avg", "sum"])),
            "kernel": draw(_pairs(1, 3)),
        }
        _maybe(draw, table, stride=_pairs(1, 3), padding=padding)
        _maybe(draw, table, ceil_mode=st.just(True), count_padding=st.just(True))
        if table["mode"] != "max":
            _loops(draw, table, most, channels)
    if op in ("add", "subtract", "multiply", "concat"):
        table["inputs"] = ["input", "input2"]
        if op == "concat":
            table["axis"], channels = draw(st.sampled_from(MAP_AXES)), 1
            if draw(st.integers(0, 2)) == 2:
                return table
        elif draw(st.integers(0, 2)) == 2:
            table["inputs"] = ["input"]
            table["constant"] = {"type": draw(types(most)), "shape": draw(_broadcasting(shape))}
            _maybe(draw, table["constant"], zero_point=stored(table["constant"]["type"]))
        if op == "subtract":
            _rarely(draw, table, reverse=st.just(True))
        term = outputs(channels, most).map(lambda t: t | {"zero_point": 0})
        _maybe(draw, table, terms=st.lists(term, min_size=2, max_size=2))
    if draw(st.integers(0, 4)):
        once = {"scalings": ["once"]} if table.get("mode") == "avg" else {}
        table["output"] = draw(outputs(channels, most, **once))
        if once:
            table["output"]["rounding"] = draw(NAMED_ROUNDINGS)
    if table.get("mode") != "avg":
        _rarely(draw, table, stages=stages(channels, most))
        if table.get("bias", {}).get("at") != "output" and draw(st.integers(0, 7)) == 7:
            table["thresholds"] = {"type": draw(types(most)), "count": draw(st.integers(1, 5))}
            table["output"] = {
                "type": draw(st.sampled_from(["s3", "u2f1", "bipolar"])),
                "offset": -1,
            }
            return table
    _rarely(
        draw,
        table,
        output=st.just({"type": "bipolar"}) if table.get("mode") != "avg" else st.just({}),
    )
    table |= draw(activations())
    names = [
        name
        for name in ("weights", "bias", "multiplier", "shift")
        if name in table | table.get("output", {})
    ]
    if names and not table.get("output", {}).get("scaling", "").startswith("float"):
        _rarely(draw, table, per_case=st.lists(st.sampled_from(names), min_size=1, unique=True))
    return table


@st.composite
def networks(draw, op, most=64, largest=5):
    """A network of one random layer, whose types have up to `most` bits."""
    shape = [draw(st.integers(1, 3)), draw(st.integers(1, largest)), draw(st.integers(1, largest))]
    document = {"layer": [{"name": "layer0"} | draw(layers(op, shape, most))]}
    table = document["layer"][0]
    for name in table.get("inputs", ["input"]):
        if name == "input2" and op == "concat":
            shape = list(shape)
            shape[MAP_AXES.index(table["axis"])] = draw(st.integers(1, 3))
            if draw(st.booleans()):
                document[name] = document["input"] | {"shape": shape}
                break
        elif name == "input2" and draw(st.booleans()):
            shape = draw(_broadcasting(shape))
        type = draw(types(min(most, 32) if op in _MULTIPLYING else most))
        document[name] = {"shape": shape, "type": type}
        _maybe(draw, document[name], zero_point=stored(type))
        if op != "lookup" and draw(st.integers(0, 11)) == 11:
            document[name] = {"shape": shape, "type": "bipolar"}
    try:
        return Network.build(document, Origin(Path(), draw(st.integers(0, 99))))
    except InputError:
        assume(False)


@contextmanager
def compiling(always=True):
    """The engine compiles all that it can, however small the job, or else nothing."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(effort, "START_COST", 0 if always else 10**30)
        patch.setattr(effort, "KERNEL_COST", 0)
        yield
