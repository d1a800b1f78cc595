"""Memory files: tensors to words to bytes, and back."""

from refmodel.memory.formats.npy import npy_is_float
from refmodel.memory.names import READABLE, WRITABLE, format_of, suffix
from refmodel.memory.printing import decimal_rows
from refmodel.memory.reading import (
    Slots,
    count_cases,
    read_cases,
    read_reals,
    read_slots,
    read_tensor,
    tensors,
)
from refmodel.memory.signs import SignDoubt
from refmodel.memory.storage import Selection, Storage
from refmodel.memory.writing import Encoder

__all__ = [
    "READABLE",
    "WRITABLE",
    "Encoder",
    "Selection",
    "SignDoubt",
    "Slots",
    "Storage",
    "count_cases",
    "decimal_rows",
    "format_of",
    "npy_is_float",
    "read_cases",
    "read_reals",
    "read_slots",
    "read_tensor",
    "suffix",
    "tensors",
]
