"""The keys that describe a tensor's file, and reading it."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, StrictBool, StrictInt

from refmodel import memory
from refmodel.errors import InputError
from refmodel.fixed import SIGNIFICANT_BITS, Array, NumberType, Scaling
from refmodel.layers.schema import AnyCase, Count, Fields
from refmodel.order import Order

FILE_KEYS = ("format", "layout", "lanes", "lane_order", "skip", "masked")


class FileFields(Fields):
    file: str | None = None
    format: Annotated[str, AnyCase] | None = None
    layout: str | None = None
    lanes: Count | None = None
    lane_order: Annotated[Literal["low", "high"], AnyCase] | None = None
    skip: Annotated[StrictInt, Field(ge=0)] | None = None
    masked: StrictBool | None = None

    def read_file(self, path: Path, type: NumberType, order: Order) -> Array:
        """Stored integers or, if the file holds real numbers, floats that are yet to be rounded."""
        if not path.is_file():
            raise InputError(f"{path} is not a file; paths are relative to the network file")
        format = self.format or memory.format_of(path)
        if format is None:
            choices = ", ".join(memory.READABLE)
            raise InputError(
                f"the name {path.name} does not tell its format; add format: {choices}"
            )
        # A vendor's memory image holds bits in any radix. A plain list of decimals holds numbers.
        signs = "masked" if self.masked else "written" if format == "dec" else "either"
        lanes, lane_order = self.lanes or 1, self.lane_order or "low"
        storage = memory.Storage(type, order, format, lanes, lane_order, signs)
        # Text for a type wider than a float64 is read exactly, and so cannot be rounded.
        is_rounded = format == "real" and type.bits <= SIGNIFICANT_BITS[Scaling.FLOAT64]
        if is_rounded or (format == "npy" and memory.npy_is_float(path)):
            return memory.read_reals(path, order, self.skip, storage.lanes)
        try:
            return memory.read_tensor(path, storage, self.skip)
        except memory.SignDoubt as doubt:
            raise InputError(
                f"{doubt}. If it is negative, add masked = true; "
                f"if it is positive, give a type that holds it, such as s{type.bits + 1}"
            ) from None


def require_steps_for(reals: Array, type: NumberType) -> None:
    """Trained weights lie within 1 of zero, and whole steps would leave next to nothing of them."""
    if type.fraction <= 0 and type.bits > 2 and abs(reals).max() <= 1 and (reals % 1).any():
        finer = NumberType(type.signed, type.bits, type.bits - type.signed)
        raise InputError(
            f"its values run from {reals.min():.3g} to {reals.max():.3g}, and {type} has no "
            f'fraction bits. To keep them, give a type such as "{finer}"; '
            'to round them to whole steps, add rounding = "half_up"'
        )
