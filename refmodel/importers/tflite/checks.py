"""What the handlers of TFLite's operators all ask of them."""

import numpy as np

from refmodel.fixed import Array
from refmodel.importers.drafts import Draft, require
from refmodel.importers.quantised import Grid
from refmodel.importers.tflite import rules
from refmodel.importers.tflite.file import Operator, Tensor, names_of

_ACTIVATIONS = names_of("ActivationFunctionType")


def grids(*maps: Tensor) -> list[Grid]:
    """Of an operator whose kernels take maps of one type."""
    found = [tensor.grid for tensor in maps]
    kinds = " and ".join(sorted({str(tensor.dtype) for tensor in maps}))
    require(len({grid.type for grid in found}) == 1, f"it mixes {kinds}")
    is_centred = found[0].type.bits == 8 or not any(grid.zero_point for grid in found)
    require(is_centred, "its int16 maps have a zero point")
    return found


def require_same_grid(op: Operator, position: int = 0) -> None:
    is_same = all(op.input(position).grid == y.grid for y in op.outputs)
    require(is_same, "its input and output have different scales")


def integers(tensor: Tensor) -> Array:
    require(tensor.dtype.kind == "i", f"its settings are {tensor.dtype}, not integers")
    return tensor.values.astype(np.int64)


def activate(draft: Draft, op: Operator) -> None:
    name = _ACTIVATIONS.get(op.options.get("fusedActivationFunction", 0), "activation")
    draft.low, draft.high = rules.activation_limits(name, op.output.grid)
