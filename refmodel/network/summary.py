"""A network as resolved, for `show` and the report."""

from collections.abc import Iterable
from dataclasses import replace
from math import prod
from typing import Any, TypeVar

from refmodel.datapath import BySign, Clamp, Limit, Reduce, Scale, Stage
from refmodel.datapath.stage import loosener
from refmodel.fixed import Cast, Overflow, Rounding
from refmodel.layers.base import Layer
from refmodel.network.graph import Network

Kind = TypeVar("Kind", bound=Stage)

# Every other key of a layer is part of its geometry, or is named as a feature that it has.
_SHOWN_ELSEWHERE = (
    *("name", "op", "inputs", "filters", "units", "weights", "bias", "table", "product", "index"),
    *("loop_order", "unroll", "accumulator", "output", "activation"),
    *("kernel", "stride", "dilation", "padding"),
)
_SHOWN_BARE = ("mode", "function", "order")


def show(network: Network) -> dict[str, Any]:
    """Shapes, types, rounding, MACs and safe accumulator widths, as plain data."""
    layers = [_layer(layer) for layer in network.layers]
    inputs = {
        name: {"shape": list(f.shape), "type": str(f.type), "zero_point": f.zero_point}
        for name, f in network.inputs.items()
    }
    macs = sum(layer["macs"] for layer in layers)
    return {"name": network.name, "inputs": inputs, "layers": layers, "macs": macs}


def _last(stages: Iterable[Stage], kind: type[Kind], role: str) -> Kind | None:
    found = [stage for stage in stages if isinstance(stage, kind) and stage.role == role]
    return found[-1] if found else None


def _layer(layer: Layer[Any]) -> dict[str, Any]:
    written, tensors = layer.fields.written(), layer.tensors
    stages: list[Stage] = []
    for stage in layer.datapath[-1].stages:
        stages += stage.positive if isinstance(stage, BySign) else [stage]
    scale, limit = _last(stages, Scale, "scale"), _last(stages, Limit, "limit")
    clamp = _last(stages, Clamp, "clamp")
    return {
        "name": layer.name,
        "op": written["op"],
        "inputs": list(layer.inputs),
        "geometry": _geometry(layer, written),
        "shape": list(layer.output.shape),
        "type": str(layer.output.type),
        "zero_point": layer.output.zero_point,
        "rounding": str(scale.rounding) if scale else None,
        "overflow": str(limit.overflow) if limit else None,
        "scaling": str(scale.scaling) if scale and "multiplier" in tensors else None,
        "multiplier": scale
        and (tensors["multiplier"].values.tolist() if "shift" in tensors else [1]),
        "shift": scale and (tensors["shift"].values.tolist() if "shift" in tensors else [0]),
        "clamp": clamp and [clamp.low, clamp.high],
        "per_case": list(layer.per_case),
        "bias_at": written.get("bias", {}).get("at"),
        "unroll": written.get("unroll"),
        "activation": written.get("activation", "none"),
        "tensors": {
            name: {"type": str(tensor.type), "shape": list(tensor.values.shape)}
            for name, tensor in layer.tensors.items()
        },
        "macs": prod(layer.nest.shape) if layer.nest and "weights" in layer.tensors else 0,
        "loop_order": str(layer.nest) if layer.nest else None,
        "accumulator": _accumulator(layer.sum) if layer.sum else None,
    }


def _geometry(layer: Layer[Any], written: dict[str, Any]) -> str:
    words = [str(written[key]) for key in _SHOWN_BARE if key in written]
    window = layer.datapath[0].gathers[0].window
    if window and "kernel" in written:
        words.append("{}x{}".format(*window.kernel))
        for name, pair in (("stride", window.stride), ("dilation", window.dilation)):
            if pair != (1, 1):
                words.append(f"{name} {pair[0]},{pair[1]}")
        if any(window.padding):
            words.append(f"pad {','.join(map(str, window.padding))}")
    usual = type(layer.fields).model_fields
    for key, value in written.items():
        if (
            key in (*_SHOWN_ELSEWHERE, *_SHOWN_BARE)
            or getattr(layer.fields, key) == usual[key].default
        ):
            continue
        items = value if isinstance(value, list) else [value]
        is_simple = all(type(item) in (int, str) for item in items)
        words.append(f"{key} {','.join(map(str, items))}" if is_simple else key)
    return " ".join(words)


def _accumulator(sum: Reduce) -> dict[str, Any]:
    bounds, any_weights = sum.inside, loosener()(sum)
    matters, reason = _order_matters(sum)
    return {
        "cast": _cast(bounds.rule),
        "product": _cast(sum.product),
        "fraction": bounds.fraction,
        "safe_bits": bounds.safe_bits,
        "safe_bits_any_weights": any_weights.inside.safe_bits,
        "safe_bits_any_weights_no_bias": _without_bias(any_weights).inside.safe_bits,
        "can_overflow": bounds.overflows,
        "order_matters": matters,
        "order_reason": reason,
    }


def _without_bias(sum: Reduce) -> Reduce:
    """A bias of zero leaves the binary point where it is."""
    zero = sum.bias and replace(sum.bias, values=sum.bias.values * 0, varies=None)
    return replace(sum, bias=zero)


def _cast(cast: Cast | None) -> str | None:
    return str(cast) if cast else None


def _order_matters(sum: Reduce) -> tuple[bool, str]:
    """False is a proof, for any order under the same keys. True means that no proof applies."""
    bounds, cast = sum.inside, sum.inside.rule
    if sum.spill or not all(level.is_exact for level in sum.levels):
        return True, "it decides what each partial sum holds"
    if cast is None:
        return False, "the sum is exact"
    if prod(sum.taps.shape) == 1:
        return False, "there is one term"
    rounds_terms = bounds.fraction < bounds.term_fraction
    if rounds_terms and any(level.loops for level in sum.levels):
        return True, "each adder tree's sum is rounded"
    if rounds_terms and not cast.rounding.is_blind:
        return True, f"each step rounds {cast.rounding}"
    if not bounds.overflows:
        return False, "it cannot overflow"
    if cast.overflow is Overflow.WRAP:
        return False, "it wraps"
    terms = bounds.terms_by_tap
    has_one_sign = ((terms.low >= 0).all(axis=2) | (terms.high <= 0).all(axis=2)).all()
    if cast.saturates and has_one_sign and isinstance(cast.rounding, Rounding):
        return False, "all terms have one sign"
    return True, "it can overflow on the way"


def layer_rows(summary: dict[str, Any]) -> list[tuple[object, ...]]:
    """A table of what `show` found, with its heading."""
    header = ("layer", "op", "shape", "type", "weights", "bias", "output stage", "MACs")
    inputs = [(name, "", *_map(spec), "", "", "", "") for name, spec in summary["inputs"].items()]
    return [header, *inputs, *map(_layer_row, summary["layers"])]


def accumulator_rows(summary: dict[str, Any]) -> list[tuple[object, ...]]:
    header = (
        "layer",
        "modelled as",
        "safe bits",
        "for any weights",
        "without the bias",
        "can loop order matter?",
    )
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
    if {"multiplier", "shift"} & set(layer["per_case"]):
        return "scaled by case"
    if len(layer["multiplier"]) + len(layer["shift"]) > 2:
        return "scaled by channel"
    return f"times {layer['multiplier'][0]}/2^{layer['shift'][0]}"


def _sum_row(layer: dict[str, Any]) -> tuple[object, ...]:
    sums = layer["accumulator"]
    model = sums["cast"] or f"exact, {sums['fraction']} fraction bits"
    if sums["product"]:
        model += f"; products {sums['product']}"
    if sums["order_matters"]:
        model += f"; order {layer['loop_order']}"
    if layer["unroll"]:
        model += f"; adder tree over {layer['unroll']}"
    return (
        layer["name"],
        model,
        sums["safe_bits"],
        sums["safe_bits_any_weights"],
        sums["safe_bits_any_weights_no_bias"],
        f"{'yes' if sums['order_matters'] else 'no'}: {sums['order_reason']}",
    )
