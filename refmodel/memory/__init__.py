"""Memory files: tensors to words to bytes, and back."""

from refmodel.memory.formats.npy import mapped_npy, npy_is_float
from refmodel.memory.names import (
    LANGUAGES,
    READABLE,
    WRITABLE,
    format_of,
    language_of,
    natural_order,
    suffix,
)
from refmodel.memory.printing import decimal_rows
from refmodel.memory.reading import (
    Slots,
    count_cases,
    read_cases,
    read_reals,
    read_slots,
    read_tensor,
    source_holds_reals,
    source_names,
    tensors,
)
from refmodel.memory.signs import SignDoubt
from refmodel.memory.storage import CSV_RADICES, Selection, Storage
from refmodel.memory.writing import Encoder

__all__ = [
    "CSV_RADICES",
    "LANGUAGES",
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
    "language_of",
    "mapped_npy",
    "natural_order",
    "npy_is_float",
    "read_cases",
    "read_reals",
    "read_slots",
    "read_tensor",
    "source_holds_reals",
    "source_names",
    "suffix",
    "tensors",
]
