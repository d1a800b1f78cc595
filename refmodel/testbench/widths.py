"""How many bits an example module needs so that no intermediate value overflows.

The bounds use only the types, so they hold for any weights that the files may hold.
"""

from math import prod
from typing import Any

from refmodel.fixed import NumberType
from refmodel.layers.base import Layer
from refmodel.layers.output import OutputStage

_SPARE = 4  # a sign, a zero point, a carry, and a rounding step


def of_cast(source: NumberType, to: NumberType) -> int:
    """Holds both types, lined up at their binary points, and their sum."""
    whole = max(source.bits - source.fraction, to.bits - to.fraction)
    return whole + max(source.fraction, to.fraction) + _SPARE


def of_sum(layer: Layer[Any], accumulator: NumberType) -> int:
    op, tensors = layer.sum, layer.tensors
    if op is None:
        return of_cast(layer.source.type, accumulator)
    weight_bits = tensors["weights"].type.bits if "weights" in tensors else 1
    product = NumberType(True, layer.source.type.bits + weight_bits + 2, op.inside.product_fraction)
    term = op.product.type if op.product else product
    tree = NumberType(True, term.bits + prod(op.taps.shape).bit_length(), term.fraction)
    added = (tree, tensors["bias"].type) if op.bias else (tree,)
    return max(of_cast(product, term), *(of_cast(type, accumulator) for type in added))


def of_output(stage: OutputStage, total: NumberType) -> int:
    fields, to = stage.fields, stage.type
    assert isinstance(fields.multiplier, tuple)
    assert isinstance(fields.shift, tuple)
    bits = total.bits + max(fields.multiplier).bit_length()
    guard = 2 if stage.divisor is not None else 0
    scaled = [NumberType(True, bits, total.fraction + shift) for shift in set(fields.shift)]
    sources = (*scaled, stage.bias.type) if stage.bias and stage.bias.type else scaled
    return max(*(of_cast(source, to) + guard for source in sources), *map(abs, fields.shift))
