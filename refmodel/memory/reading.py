"""Memory files to elements and tensors."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from refmodel.errors import InputError, located, unknown_name
from refmodel.fixed import Array, NumberType
from refmodel.memory.formats import FLOAT_READERS, READERS
from refmodel.memory.labelled import column_number
from refmodel.memory.lanes import stored_values, unpack
from refmodel.memory.names import LANGUAGES, NPY_MAGIC, READABLE, first_bytes
from refmodel.memory.signs import one_convention
from refmodel.memory.source.arrays import Source
from refmodel.memory.storage import CSV_RADICES, Selection, Storage
from refmodel.memory.words import Place, Words, flags
from refmodel.order import Order

_ALL = Selection()
_SURPLUS_COUNTED = 1 << 22


@dataclass(frozen=True)
class Slots:
    """The elements of a run of whole words, in file order, padding slots included.

    `unknown` marks elements with an X or the like, and `unfit` those whose word or number the
    type does not hold. The `values` of both mean nothing. Either is None if it marks nothing.
    """

    values: Array
    unknown: Array | None
    unfit: Array | None
    place: Callable[[int], Place] = field(repr=False, compare=False)

    def line(self, slot: int) -> int | None:
        """The element's line in the file, from 1; None in a binary file."""
        return self.place(int(slot)).line

    def text(self, slot: int) -> str:
        """The element's word as the file has it, cut short."""
        return self.place(int(slot)).text


def read_slots(path: Path, storage: Storage, selection: Selection = _ALL) -> Iterator[Slots]:
    """Stream a file. Unknown and unfit elements are marked, not refused."""
    with _reading(path):
        runs = one_convention(_words(path, storage, selection), storage, mark=True)
        yield from (_unpacked(words, storage) for words in runs)


def read_tensor(
    path: Path, storage: Storage, skip: int | None = None, chosen: Selection = _ALL
) -> Array:
    """Exactly one case. With `skip`, it starts at that word, and more may follow.

    `chosen` may name a column or an array.
    """
    with _reading(path):
        slots = _one_case(_loaded(path, storage, _one(storage, skip, chosen)), storage, skip)
        return _tensor(slots, storage)


def read_reals(
    path: Path,
    order: Order,
    skip: int | None = None,
    lanes: int = 1,
    format: str = "real",
    chosen: Selection = _ALL,
) -> Array:
    """One case of float64, unrounded, from a float `.npy` or from text."""
    format = "npy" if _is_npy(path) else format
    storage = Storage(NumberType(False, 64), order, format, lanes)  # the floats' bit patterns
    selection = _one(storage, skip, chosen).scaled(lanes)
    with _reading(path):
        _require_suitable(format, selection)
        words = FLOAT_READERS[format](path, replace(storage, lanes=1), selection)
        slots = _one_case((_unpacked(run, storage) for run in words), storage, skip)
        return _tensor(slots.view(np.float64), storage)


def source_names(path: Path, language: str) -> list[str]:
    """Of the arrays and single constants in a source file."""
    with _reading(path):
        return Source.of(path, language).names


def source_holds_reals(path: Path, language: str, array: str | None) -> bool | None:
    """None if the file does not show whether its whole numbers are real ones."""
    with _reading(path):
        return Source.of(path, language).array(array).holds_reals


def count_cases(path: Path, storage: Storage, selection: Selection = _ALL) -> int:
    """How many cases the chosen words make. None, or part of one, is an error."""
    with _reading(path):
        runs = _words(path, storage, replace(selection, as_loaded=True))
        bits = sum(len(words) * words.width for words in runs)
        return _whole_cases(bits // storage.width, storage, selection)


def read_cases(path: Path, storage: Storage, selection: Selection = _ALL) -> Iterator[Array]:
    """Stream batches of cases, `[n, *shape]`."""
    size = storage.depth * storage.lanes
    held: list[Array] = []
    seen = 0
    with _reading(path):
        for run in _loaded(path, storage, selection):
            _require_values(run, seen, seen + len(run.values), storage)
            held.append(run.values)
            waiting = seen % size + len(run.values)
            seen += len(run.values)
            if waiting >= size:
                values = np.concatenate(held)
                cut = waiting - waiting % size
                held = [values[cut:]]
                cases = values[:cut].reshape(-1, size)
                first = selection.skip // storage.depth + seen // size - len(cases)
                storage.order.require_equal_copies(cases, first)
                yield tensors(cases, storage)
        _whole_cases(seen // storage.lanes, storage, selection)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    with located(path):
        try:
            yield
        except OSError as error:
            raise InputError(f"cannot be read ({error.strerror}); check the path") from None


def _is_npy(path: Path) -> bool:
    return first_bytes(path).startswith(NPY_MAGIC)


def _one(storage: Storage, skip: int | None, chosen: Selection) -> Selection:
    return chosen if skip is None else replace(chosen, skip=skip, count=storage.depth)


def _words(path: Path, storage: Storage, selection: Selection) -> Iterator[Words]:
    if selection.reader:
        return selection.reader(storage, selection)
    name = storage.format
    if name not in READABLE and not (selection.as_loaded and name in LANGUAGES):
        raise unknown_name("input format", name, READABLE)
    name = "npy" if name == "real" and _is_npy(path) else name
    _require_suitable(name, selection)
    return READERS[name](path, storage, selection)


def _require_suitable(format: str, selection: Selection) -> None:
    is_plain = format in CSV_RADICES
    if selection.label is not None and not is_plain:
        raise InputError(
            f"label applies to {', '.join(CSV_RADICES)} with a numbered column, not to {format}"
        )
    takes_column = format in LANGUAGES or (is_plain and column_number(selection.column))
    is_for_csv = selection.valid or selection.radix or (selection.column and not takes_column)
    if is_for_csv and format != "csv":
        raise InputError(
            f"a column's name, valid and radix apply to csv, not {format}; give the format csv"
        )


def _loaded(path: Path, storage: Storage, selection: Selection) -> Iterator[Slots]:
    """The slots of weights or inputs, as opposed to a dump."""
    runs = _words(path, storage, replace(selection, as_loaded=True))
    return (_unpacked(words, storage) for words in one_convention(runs, storage, mark=False))


def _unpacked(words: Words, storage: Storage) -> Slots:
    if words.width != storage.width:  # real and npy hold each element apart
        storage = replace(storage, lanes=1)
    lanes = storage.lanes
    values = stored_values(unpack(words.bits, storage).reshape(-1), storage.type)
    unknown = None if words.unknown is None else unpack(words.unknown, storage).reshape(-1) != 0
    unfit = None if words.unfit is None else np.repeat(words.unfit, lanes)
    return Slots(values, flags(unknown), flags(unfit), lambda slot: words.place(slot // lanes))


def _one_case(runs: Iterable[Slots], storage: Storage, skip: int | None) -> Array:
    size = storage.depth * storage.lanes
    held, seen = [], 0
    surplus = None
    for run in runs:
        if seen < size:
            _require_values(run, seen, size, storage)
            held.append(run.values[: size - seen])
        if surplus is None and seen + len(run.values) > size:
            surplus = run.place(size - seen)
        seen += len(run.values)
        if seen > size + _SURPLUS_COUNTED:
            break
    found = f"{'over ' if seen > size + _SURPLUS_COUNTED else ''}{seen // storage.lanes:,} words"
    if surplus:
        raise surplus.error(
            f"is past the end: the file has {found}, but {_case_size(storage)}; "
            "check the shape, lanes and format, or give skip (0 will do) if more may follow"
        )
    if seen < size:
        raise InputError(
            f"has {found}{_after(skip)}, but {_case_size(storage)}; "
            "check the shape, layout, lanes and format"
        )
    return np.concatenate(held)


def _tensor(slots: Array, storage: Storage) -> Array:
    storage.order.require_equal_copies(slots[None])
    tensor: Array = tensors(slots, storage)[0]
    return tensor


def _whole_cases(words: int, storage: Storage, selection: Selection) -> int:
    found = f"has {words:,} words{_after(selection.skip)}"
    if selection.count is not None and words < selection.count:
        raise InputError(f"{found}, but count is {selection.count:,}; lower it")
    cases, spare = divmod(words, storage.depth)
    if spare or not cases:
        raise InputError(
            f"{found}, but {_case_size(storage)}"
            + (f", which leaves {spare:,} over" if cases else "")
            + "; check the shape, layout, lanes and format"
        )
    return cases


def _after(skip: int | None) -> str:
    return f" after the {skip:,} skipped" if skip else ""


def _case_size(storage: Storage) -> str:
    lanes = f" of {storage.lanes} lanes" if storage.lanes > 1 else ""
    return f"a {'x'.join(map(str, storage.order.shape))} tensor takes {storage.depth:,}{lanes}"


def _require_values(run: Slots, start: int, stop: int, storage: Storage) -> None:
    """Refuse a marked element among the slots from `start`, the run's first, up to `stop`."""
    marks = [mark for mark in (run.unknown, run.unfit) if mark is not None]
    if not marks:
        return
    marked = np.flatnonzero(np.logical_or.reduce(marks)[: stop - start])
    in_case = (start + marked) % (storage.depth * storage.lanes)
    marked = marked[(in_case < storage.order.slots) & storage.order.indices(in_case)[1]]
    if not len(marked):
        return
    slot = int(marked[0])
    place, type = run.place(slot), storage.type
    if place.missing:
        raise place.error("is a hole; fill it, or give skip if the tensor starts later")
    if run.unknown is not None and run.unknown[slot]:
        raise place.error("has unknown bits; give every word of the tensor a value")
    if storage.format == "real":
        low, high, step = (type.real(value) for value in (*type.range, 1))
        holds = f"{type}, which holds the multiples of {step} from {low} to {high}"
    elif storage.lanes > 1 and storage.format != "npy":
        holds = f"{storage.lanes} lanes of {type}"
    else:
        holds = f"{type}, which stores {type.range}"
    raise place.error(f"does not fit {holds}; check the type, lanes and format")


def tensors(values: Array, storage: Storage) -> Array:
    """The slots of whole cases, as `[n, *shape]`."""
    order = storage.order
    cases = values.reshape(-1, storage.depth * storage.lanes)
    if storage.row_major:
        return cases[:, : order.slots].reshape(-1, *order.shape)
    return order.gathered(cases)
