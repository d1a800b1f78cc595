"""What the spare lanes and empty slots of a file hold."""

from collections.abc import Sequence
from typing import Literal, get_args

import numpy as np

from refmodel import seeded
from refmodel.fixed import Array, Range
from refmodel.memory import Storage

Fill = Literal["zero", "noise"]
FILLS = get_args(Fill)


def noise(tensor: str, storage: Storage, seed: int, cases: Sequence[int | None]) -> Array:
    """For each case, a value for each empty slot, in file order. None stands for all cases.

    No value is zero, which would hide a design that uses the slot.
    """
    low, high = storage.type.range
    drawn = np.stack(
        [
            seeded.integers(f"fill/{tensor}/{seed}/{case}", Range(low, high - 1), (storage.empty,))
            for case in cases
        ]
    )
    drawn[drawn >= 0] += 1
    return drawn.astype(storage.type.dtype)
