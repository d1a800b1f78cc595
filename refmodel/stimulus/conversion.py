"""From pixels and real numbers to the stored integers of a network's input."""

import numpy as np

from refmodel.errors import InputError
from refmodel.fixed import Array, Rounding
from refmodel.layers.tensors import narrowed, quantise, signs
from refmodel.network.graph import InputFields
from refmodel.stimulus import images
from refmodel.stimulus.axes import Shape
from refmodel.stimulus.meaning import sign_remedy


def fitted(x: Array, shape: Shape, fit: str | None, zero: int = 0) -> Array:
    """A batch, resized or padded to `shape`."""
    if x.shape[1:] == shape:
        return x
    if fit == "pad":
        return images.pad(x, *shape[1:], zero)
    size = f"its maps are {x.shape[2]}x{x.shape[3]}, not {shape[1]}x{shape[2]}"
    if fit is None:
        raise InputError(f"{size}; use --set input.fit=resize, or input.fit=pad")
    if x.dtype.kind == "f" or x.min() < 0 or x.max() > 255:
        raise InputError(f"{size}, and only 8-bit pixels can be resized; resize them yourself")
    return images.resize(x.astype(np.uint8), *shape[1:])


def stored(x: Array, fields: InputFields, are_pixels: bool) -> Array:
    """A batch from a file, as the stored integers of a network's input."""
    if x.dtype.kind == "f":
        x = _from_reals(fitted(x, fields.shape, fields.fit), fields)
    elif are_pixels:
        x = fitted(x, fields.shape, fields.fit)
        x = x.astype(np.int64) + fields.zero_point if fields.zero_point else x
    elif fields.type.range.high < int(x.max()) < 1 << fields.type.bits and x.min() >= 0:
        raise InputError(
            f"it holds {x.max()}, but {fields.type} stores {fields.type.range}. "
            + sign_remedy(fields)
        )
    else:
        x = narrowed(x, fields.type)
        x = fitted(x, fields.shape, fields.fit, fields.zero_point)
    return narrowed(x, fields.type)


def _from_reals(x: Array, fields: InputFields) -> Array:
    if fields.type.is_bipolar:
        return signs(x)
    if fields.scale is not None:  # as ONNX's QuantizeLinear does
        steps = x.astype(np.float32) / np.float32(fields.scale)
        x = quantise(steps, 0, fields.rounding or Rounding.HALF_EVEN)
    else:
        x = quantise(x, fields.type.fraction, fields.rounding or Rounding.HALF_UP)
    x = x.astype(np.promote_types(x.dtype, np.int64)) + fields.zero_point
    return np.asarray(x.clip(*fields.type.range) if fields.overflow == "saturate" else x)
