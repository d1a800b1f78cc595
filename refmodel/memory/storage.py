"""How a tensor lies in a file, and which words of a file to read. Descriptions only."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from math import prod

from refmodel import limits
from refmodel.errors import InputError, unknown_name
from refmodel.fixed import NumberType
from refmodel.memory.names import LANGUAGES, READABLE, WRITABLE
from refmodel.memory.words import Words
from refmodel.order import Order

LANE_ORDERS = ("low", "high")
CSV_RADICES = ("hex", "bin", "dec", "real")
_FORMATS = tuple(dict.fromkeys((*WRITABLE, *READABLE, *LANGUAGES, "waveform")))
_RECORD_BITS = 255 * 8


@dataclass(frozen=True)
class Storage:
    """How one case of a tensor lies in a file. Each case starts on a new word.

    `signs` says how a negative number may be written: with its sign or as bare bits, but not both
    in one file (`either`); likewise, but in decimal only with its sign (`written`); or in any mix
    of the two (`masked`).
    """

    type: NumberType
    order: Order
    format: str = "hex"
    lanes: int = 1
    lane_order: str = "low"
    signs: str = "either"

    def __post_init__(self) -> None:
        if self.format not in _FORMATS:
            raise unknown_name("format", self.format, _FORMATS)
        if self.lane_order not in LANE_ORDERS:
            raise unknown_name("lane order", self.lane_order, LANE_ORDERS)
        if self.lanes < 1:
            raise InputError(f"lanes is {self.lanes}; a word holds at least one element")
        limits.require(
            f"the width of {self.type}", self.type.bits, limits.STORED_BITS, "use a narrower type"
        )
        word = f"the width of {self.lanes} lanes of {self.type}"
        limits.require(word, self.width, limits.WORD_BITS, "use fewer lanes")
        if self.format == "ihex":
            remedy = "an Intel HEX record holds no more, so use fewer lanes or the format mif"
            limits.require(word, self.width, _RECORD_BITS, remedy)

    @property
    def width(self) -> int:
        """Bits in a word."""
        return self.type.bits * self.lanes

    @property
    def word_bytes(self) -> int:
        return -(-self.width // 8)

    @property
    def depth(self) -> int:
        """Words in a case."""
        return -(-self.order.slots // self.lanes)

    @property
    def empty(self) -> int:
        """Slots and spare lanes in a case that hold no element."""
        return self.depth * self.lanes - prod(self.order.shape) - len(self.order.copies[0])

    @property
    def row_major(self) -> bool:
        """Whether the slots are the tensor's elements in their own order, with no gaps."""
        order = self.order
        loops = [(t.axis, n) for t, n in zip(order.terms, order.extents, strict=True) if n > 1]
        return loops == [(a, n) for a, n in zip(order.axes, order.shape, strict=True) if n > 1]

    def address(self, *index: int) -> tuple[int, int]:
        """The word within the case and the lane of an element. Lane 0 is a word's first."""
        return divmod(int(self.order.slot(*index)), self.lanes)


@dataclass(frozen=True)
class Contents:
    """What a written file holds. `cases` is None for a tensor that has no case axis."""

    storage: Storage
    cases: int | None
    name: str

    @property
    def words(self) -> int:
        return self.storage.depth * (1 if self.cases is None else self.cases)


@dataclass(frozen=True)
class Selection:
    """Which words of a file to read.

    `column` names a column of csv or an array of source code, or numbers a column of labelled text,
    whose lines `label` chooses. `valid` and `radix` apply to csv.
    """

    skip: int = 0
    count: int | None = None
    column: str | None = None
    valid: str | None = None
    radix: str | None = None
    label: str | None = None
    as_loaded: bool = False
    """The file is what a memory is loaded from, so a mif's gaps are zeros. A dump's are unknown."""
    reader: Callable[[Storage, "Selection"], Iterator[Words]] | None = None
    """Gives words that were taken from the file already, as a waveform's are."""

    def __post_init__(self) -> None:
        for name, value in (("skip", self.skip), ("count", self.count)):
            if value is not None and value < 0:
                raise InputError(f"{name} is {value}; give a number of words, 0 or more")
        if self.radix is not None and self.radix not in CSV_RADICES:
            raise unknown_name("radix", self.radix, CSV_RADICES)

    def within(self, start: int, stop: int) -> range:
        """The chosen addresses among those from `start` up to `stop`."""
        if self.count is not None:
            stop = min(stop, self.skip + self.count)
        return range(max(start, self.skip), stop)

    def scaled(self, parts: int) -> "Selection":
        """The same words, counted in parts of a word."""
        count = None if self.count is None else self.count * parts
        return replace(self, skip=self.skip * parts, count=count)
