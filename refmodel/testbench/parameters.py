"""The parameters of each example module, from the layer that it is to compute."""

from collections.abc import Mapping
from dataclasses import replace
from math import prod
from typing import Any

from refmodel.datapath import Edge
from refmodel.fixed import Cast, MapSpec, NumberType, Overflow, Rounding, Scaling
from refmodel.layers.base import Layer
from refmodel.layers.conv import Conv
from refmodel.layers.lookup import Lookup
from refmodel.layers.loops import Adders
from refmodel.layers.mac import MacLayer
from refmodel.layers.output import OutputStage
from refmodel.layers.pool import Pool
from refmodel.memory import Storage
from refmodel.order import TAP_AXES, Order
from refmodel.shapes import Window
from refmodel.testbench.files import HexFile

Value = int | str | Rounding | Overflow | Order
Parameters = dict[str, Value]
Roms = Mapping[str, HexFile]


def conv(layer: MacLayer[Any], roms: Roms) -> Parameters:
    op, (gather,) = layer.sum, layer.datapath[0].gathers
    assert op is not None
    channels, rows, columns = gather.map_shape
    weights, bias = roms["weights"], roms.get("bias") if op.bias else None
    found = _source(replace(layer.source, shape=(channels, rows, columns))) | _window(layer.window)
    found |= {
        "OUT_CHANNELS": op.depth,
        "GROUPS": op.groups,
        "DILATION_H": layer.window.dilation[0],
        "DILATION_W": layer.window.dilation[1],
        "FLIP_KERNEL": isinstance(layer, Conv) and layer.fields.flip_kernel,
        "PAD_EDGE": gather.edge is Edge.NEAREST,
        "PAD_VALUE": 0 if gather.edge is Edge.NEAREST else gather.fill or 0,
        "WEIGHT_FILE": weights.name,
        "WEIGHT_WORDS": weights.words,
        "WEIGHT_LAYOUT": weights.storage.order,
        **_lanes("ROM", weights),
        **_type("WEIGHT", weights.storage.type),
        **_rom("WEIGHT_ZERO", roms.get("weight_zero_point")),
    }
    if bias:
        found |= _rom("BIAS", bias) | _type("BIAS", bias.storage.type)
        found["BIAS_LAST"] = layer.bias_at == "end"
    if op.product:
        found |= _cast("PRODUCT", op.product)
    return found | _taps(layer.adders) | _cast("ACC", accumulator(layer))


def pool(layer: Pool) -> Parameters:
    mode, source = layer.fields.mode, layer.source
    if layer.fields.sum_of == "stored":
        source = replace(source, zero_point=0)
    found = _source(source) | _window(layer.window) | _taps(layer.adders)
    found |= {
        "TAKE_MAX": mode == "max",
        "AVERAGE": mode == "avg",
        "COUNT_PADDING": layer.fields.count_padding,
    }
    return found | _cast("ACC", accumulator(layer))


def pass_through(layer: Layer[Any]) -> Parameters:
    """A pool that hands each input to the output stage: the maximum of a 1x1 window."""
    window = Window.over(layer.source.shape[1:], (1, 1))
    taps: Parameters = {"TAP_ORDER": Order.plain(TAP_AXES, (1, 1, 1)), "TAP_SLOTS": 1}
    found = _source(layer.source) | _window(window) | taps | {"TAKE_MAX": True}
    return found | _cast("ACC", accumulator(layer))


def output(stage: OutputStage, fraction: int, roms: Roms) -> Parameters:
    """For a sum with `fraction` fraction bits."""
    fields = stage.fields
    assert stage.cast
    found = _cast("OUT", stage.cast)
    found |= {
        "ACC_FRACTION": fraction,
        "AVERAGE": stage.divisor is not None,
        "ROUND_TWICE": fields.scaling is Scaling.TWICE,
        "OUT_ZERO_POINT": stage.zero_point,
        "INCLUDED_ZERO_POINT": stage.included or 0,
        "RELU": stage.activation == "relu",
    }
    for key in ("multiplier", "shift") if stage.fields.scales else ():
        found |= _rom(key.upper(), roms[key]) | {f"{key.upper()}_BITS": roms[key].storage.type.bits}
    if stage.bias:
        found |= _rom("OUT_BIAS", roms["bias"]) | _type("OUT_BIAS", roms["bias"].storage.type)
    if fields.clamp:
        found |= {"CLAMP": True, "CLAMP_LOW": fields.clamp[0], "CLAMP_HIGH": fields.clamp[1]}
    return found


def lookup(layer: Lookup, roms: Roms) -> Parameters:
    return {
        **_type("IN", layer.source.type),
        "IN_ZERO_POINT": layer.subtracted,
        **_cast("INDEX", layer.index),
        "TABLE_FILE": roms["table"].name,
        "OUT_BITS": layer.output.type.bits,
    }


def words(storage: Storage) -> Parameters:
    """How a feature map is packed into words."""
    shape = dict(zip(("CHANNELS", "HEIGHT", "WIDTH"), storage.order.shape, strict=True))
    return {
        **shape,
        "BITS": storage.type.bits,
        "LAYOUT": storage.order,
        "LANES": storage.lanes,
        "HIGH_FIRST": storage.lane_order == "high",
    }


def stream(file: HexFile, folder: str) -> Parameters:
    """One of the testbench's inputs or outputs."""
    storage = file.storage
    return words(storage) | {
        "SIGNED": storage.type.signed,
        "FRACTION": storage.type.fraction,
        "SLOTS": storage.order.slots,
        "WORD_BITS": storage.width,
        "CASE_WORDS": storage.depth,
        "FILE": f"{folder}/{file.name}",
    }


def accumulator(layer: Layer[Any]) -> Cast:
    """An exact sum, or a maximum, gets the narrowest register that never overflows."""
    bounds, source = layer.sum.inside if layer.sum else None, layer.source.type
    if bounds and bounds.rule:
        return bounds.rule
    bits = bounds.safe_bits if bounds else source.bits + 1
    exact = NumberType(True, bits, bounds.fraction if bounds else source.fraction)
    return Cast(exact, Rounding.FLOOR, Overflow.WRAP)


def _type(prefix: str, type: NumberType) -> Parameters:
    return {
        f"{prefix}_BITS": type.bits,
        f"{prefix}_SIGNED": type.signed,
        f"{prefix}_FRACTION": type.fraction,
    }


def _cast(prefix: str, cast: Cast) -> Parameters:
    assert isinstance(cast.rounding, Rounding)
    modes: Parameters = {f"{prefix}_ROUNDING": cast.rounding, f"{prefix}_OVERFLOW": cast.overflow}
    return _type(prefix, cast.type) | modes


def _source(spec: MapSpec) -> Parameters:
    shape = dict(zip(("IN_CHANNELS", "IN_HEIGHT", "IN_WIDTH"), spec.shape, strict=True))
    return {**shape, **_type("IN", spec.type), "IN_ZERO_POINT": spec.zero_point}


def _window(window: Window) -> Parameters:
    names = ("OUT_HEIGHT", "OUT_WIDTH", "KERNEL_H", "KERNEL_W", "STRIDE_H", "STRIDE_W")
    names_and_pads = (*names, "PAD_TOP", "PAD_LEFT", "PAD_BOTTOM", "PAD_RIGHT")
    sizes = (*window.outputs, *window.kernel, *window.stride, *window.padding)
    return dict(zip(names_and_pads, sizes, strict=True))


def _taps(adders: Adders) -> Parameters:
    order, unrolled = adders.nest.only(TAP_AXES).trimmed(), sum(len(n.loops) for n in adders.levels)
    tree = prod(order.extents[len(order.extents) - unrolled :])
    return {"TAP_ORDER": order, "TAP_SLOTS": order.slots, "TREE_SLOTS": tree}


def _rom(prefix: str, file: HexFile | None) -> Parameters:
    if file is None:
        return {}
    found: Parameters = {f"{prefix}_FILE": file.name, f"{prefix}_COUNT": file.storage.order.slots}
    return found | _lanes(prefix, file)


def _lanes(prefix: str, file: HexFile) -> Parameters:
    storage = file.storage
    return {f"{prefix}_LANES": storage.lanes, f"{prefix}_HIGH_FIRST": storage.lane_order == "high"}
