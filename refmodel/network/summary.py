"""A network as resolved, for `show` and the report."""

from math import prod
from typing import Any

from refmodel import ranges
from refmodel.fixed import Cast, Overflow
from refmodel.layers.base import Layer
from refmodel.network.graph import Network
from refmodel.primitives import Rescale, WindowMac
from refmodel.ranges import MacBounds

_FLAGS = ("flip_kernel", "ceil_mode", "count_padding", "terms", "float_scales")


def show(network: Network) -> dict[str, Any]:
    """Shapes, types, rounding, MACs and safe accumulator widths, as plain data."""
    layers = [_layer(layer) for layer in network.layers]
    inputs = {
        name: {"shape": list(f.shape), "type": str(f.type), "zero_point": f.zero_point}
        for name, f in network.inputs.items()
    }
    macs = sum(layer["macs"] for layer in layers)
    return {"name": network.name, "inputs": inputs, "layers": layers, "macs": macs}


def _layer(layer: Layer[Any]) -> dict[str, Any]:
    written, mac = layer.fields.written(), layer.mac
    stage = next((op for op in layer.program if isinstance(op, Rescale)), None)
    return {
        "name": layer.name,
        "op": written["op"],
        "inputs": list(layer.inputs),
        "geometry": _geometry(layer, written),
        "shape": list(layer.output.shape),
        "type": str(layer.output.type),
        "zero_point": layer.output.zero_point,
        "rounding": str(stage.cast.rounding) if stage else None,
        "overflow": str(stage.cast.overflow) if stage else None,
        "scaling": str(stage.scaling) if stage and "multiplier" in layer.tensors else None,
        "multiplier": stage and stage.multiplier.ravel().tolist(),
        "shift": stage and stage.shift.ravel().tolist(),
        "clamp": stage and stage.clamp and list(stage.clamp),
        "bias_at": written.get("bias", {}).get("at"),
        "unroll": written.get("unroll"),
        "activation": written.get("activation", "none"),
        "tensors": {
            name: {"type": str(tensor.type), "shape": list(tensor.values.shape)}
            for name, tensor in layer.tensors.items()
        },
        "macs": prod(layer.nest.shape) if layer.nest and "weights" in layer.tensors else 0,
        "loop_order": str(layer.nest) if layer.nest else None,
        "accumulator": _accumulator(layer, mac) if mac else None,
    }


def _geometry(layer: Layer[Any], written: dict[str, Any]) -> str:
    words = [str(written[key]) for key in ("mode", "function", "order") if key in written]
    window = getattr(layer.program[0], "window", None)
    if window and "kernel" in written:
        words.append("{}x{}".format(*window.kernel))
        for name, pair in (("stride", window.stride), ("dilation", window.dilation)):
            words += [f"{name} {pair[0]},{pair[1]}"] * (pair != (1, 1))
        words += [f"pad {','.join(map(str, window.padding))}"] * any(window.padding)
        words += [f"groups {written.get('groups')}"] * (written.get("groups", 1) > 1)
    words += [
        f"{key} {written[key]}" for key in ("pad_mode", "pad_value", "sum_of") if key in written
    ]
    words += [key for key in _FLAGS if written.get(key)]
    return " ".join(words)


def _accumulator(layer: Layer[Any], op: WindowMac) -> dict[str, Any]:
    bounds, tensors = MacBounds(op), layer.tensors
    any_weights = bounds.safe_bits
    if "weights" in tensors:
        weights = tensors["weights"].type.range
        if "weight_zero_point" in tensors:
            zero = tensors["weight_zero_point"].values
            weights = weights._replace(
                low=weights.low - int(zero.max()), high=weights.high - int(zero.min())
            )
        bias = tensors["bias"].type.range if op.bias else None
        any_weights = ranges.any_weights(op, weights, bias)
    matters, reason = _order_matters(op, bounds)
    return {
        "cast": _cast(op.accumulator),
        "product": _cast(op.product),
        "fraction": op.fraction,
        "safe_bits": bounds.safe_bits,
        "safe_bits_any_weights": any_weights,
        "can_overflow": bounds.overflows,
        "order_matters": matters,
        "order_reason": reason,
    }


def _cast(cast: Cast | None) -> str | None:
    return str(cast) if cast else None


def _order_matters(op: WindowMac, bounds: MacBounds) -> tuple[bool, str]:
    """False is a proof. True means that no proof applies."""
    cast = op.accumulator
    if cast is None:
        return False, "the sum is exact"
    if sum(size > 1 for size in op.taps.shape) == 0:
        return False, "there is one term"
    if op.fraction < op.term_fraction and not cast.rounding.is_blind:
        return True, f"each step rounds {cast.rounding}"
    if not bounds.overflows:
        return False, "it cannot overflow"
    if cast.overflow is Overflow.WRAP:
        return False, "it wraps"
    steps = bounds.steps
    if cast.saturates and ((steps.low >= 0).all(axis=1) | (steps.high <= 0).all(axis=1)).all():
        return False, "all terms have one sign"
    return True, "it can overflow on the way"


def layer_rows(summary: dict[str, Any]) -> list[tuple[object, ...]]:
    """A table of what `show` found, with its heading."""
    header = ("layer", "op", "shape", "type", "weights", "bias", "output stage", "MACs")
    inputs = [(name, "", *_map(spec), "", "", "", "") for name, spec in summary["inputs"].items()]
    return [header, *inputs, *map(_layer_row, summary["layers"])]


def accumulator_rows(summary: dict[str, Any]) -> list[tuple[object, ...]]:
    header = ("layer", "modelled as", "safe bits", "for any weights", "can loop order matter?")
    return [header, *(_sum_row(layer) for layer in summary["layers"] if layer["accumulator"])]


def _map(spec: dict[str, Any]) -> tuple[str, str]:
    zero = f" zero {spec['zero_point']}" if spec["zero_point"] else ""
    return "x".join(map(str, spec["shape"])), spec["type"] + zero


def _layer_row(layer: dict[str, Any]) -> tuple[object, ...]:
    reads = " + ".join(layer["inputs"]) if len(layer["inputs"]) > 1 else ""
    stage = [layer["scaling"] and f"{_factor(layer)} {layer['scaling']}", layer["rounding"]]
    stage += [layer["activation"] != "none" and layer["activation"]]
    stage += [layer["clamp"] and "clamp {}..{}".format(*layer["clamp"]), layer["overflow"]]
    weights, bias = (layer["tensors"].get(name, {}).get("type", "") for name in ("weights", "bias"))
    return (
        layer["name"],
        f"{layer['op']} {layer['geometry']}{reads}",
        *_map(layer),
        weights,
        bias if layer["bias_at"] in (None, "start") else f"{bias} at {layer['bias_at']}",
        ", ".join(filter(None, stage)),
        layer["macs"] or "",
    )


def _factor(layer: dict[str, Any]) -> str:
    if len(layer["multiplier"]) + len(layer["shift"]) > 2:
        return "scaled by channel"
    return f"times {layer['multiplier'][0]}/2^{layer['shift'][0]}"


def _sum_row(layer: dict[str, Any]) -> tuple[object, ...]:
    sums = layer["accumulator"]
    model = sums["cast"] or f"exact, {sums['fraction']} fraction bits"
    model += f"; products {sums['product']}" * bool(sums["product"])
    model += f"; order {layer['loop_order']}" * sums["order_matters"]
    return (
        layer["name"],
        model + f"; adder tree over {layer['unroll']}" * bool(layer["unroll"]),
        sums["safe_bits"],
        sums["safe_bits_any_weights"],
        f"{'yes' if sums['order_matters'] else 'no'}: {sums['order_reason']}",
    )
