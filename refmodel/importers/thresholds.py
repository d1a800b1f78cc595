"""Finding the sums at which a quantiser steps up."""

from collections.abc import Callable

import numpy as np

from refmodel.fixed import Array, NumberType, Range
from refmodel.importers.drafts import Draft


def search(code_of: Callable[[Array], Array], codes: Range, channels: int, reach: int) -> Array:
    """For each channel and each code but the lowest: the least integer that gives at least it.

    `code_of` takes and gives [channel, element], and never falls. A code that is never given has
    `reach + 1`.
    """
    wanted = np.arange(codes.low + 1, codes.high + 1)
    low = np.full((channels, len(wanted)), -reach)
    high = np.full_like(low, reach + 1)
    while (is_open := low < high).any():
        middle = (low + high) >> 1
        is_reached = code_of(middle) >= wanted
        low, high = (
            np.where(is_open & ~is_reached, middle + 1, low),
            np.where(is_reached, middle, high),
        )
    return low


def write(draft: Draft, thresholds: Array, directions: Array, lowest: int) -> None:
    """`lowest` is the output, less its zero point, where no threshold is reached."""
    type = NumberType(True, Range.of(thresholds).signed_bits)
    draft.table["thresholds"] = {"type": str(type), "count": thresholds.shape[1]}
    if (thresholds == thresholds[0]).all():
        thresholds = thresholds[:1]
        draft.table["thresholds"]["per_channel"] = False
    draft.arrays["thresholds"] = thresholds.astype(type.dtype)
    if (directions < 0).any():
        draft.table["stages"] = [{"multiplier": directions.tolist()}]
    if lowest:
        draft.table["output"]["offset"] = lowest
