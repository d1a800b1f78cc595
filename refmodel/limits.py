"""Sizes past which input is refused, before anything is allocated."""

from refmodel.errors import LimitError

OPERAND_BITS = 32
STORED_BITS = 64
SUM_BITS = 1024  # product and accumulator types, fraction counts and shifts
TABLE_INDEX_BITS = 20
TENSOR_ELEMENTS = 1 << 28  # one case of a feature map, padding included, or one layer's weights
NETWORK_ELEMENTS = 1 << 30  # in all the tensors of a network
WINDOW_TAPS = 1 << 20  # products in one output
KERNEL_CELLS = 1 << 16  # kernel rows times columns
LEVELS = 8  # of one sum, inside its accumulator
STAGES = 16  # output tables in one list
THRESHOLDS = (1 << 16) - 1  # of one channel
INPUTS = 1 << 10  # of one layer
AXES = 16  # of the view that a reshape permutes
RESIZED_SIDE = 1 << 16  # rows, or columns, that a resize gives
WORD_BITS = 1 << 16
ADDRESS = 1 << 31  # the first address that a memory file may not name
TRACE_STEPS = 1 << 27  # steps of one layer in one case
SET_BYTES = 1 << 40
NETWORK_FILE_BYTES = 1 << 28


def require(what: str, value: int, limit: int, remedy: str) -> None:
    """Refuse a `value` above `limit`."""
    if value > limit:
        raise LimitError(f"{what} is {value:,}, over the limit of {limit:,}; {remedy}")
