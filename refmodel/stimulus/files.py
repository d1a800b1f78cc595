"""The user's own inputs: IDX files, .npy arrays, pictures and memory files."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from refmodel import memory
from refmodel.errors import InputError, located
from refmodel.fixed import Array
from refmodel.network import Maps, Network
from refmodel.network.graph import InputFields
from refmodel.order import MAP_AXES, Order
from refmodel.stimulus.arrays import Cases, format_of, listed, open_array
from refmodel.stimulus.conversion import stored
from refmodel.stimulus.source import Batch


@dataclass(frozen=True)
class InputOptions:
    """How to read input files. The last four describe a memory file."""

    format: str | None = None
    enters: str | None = None  # "network" or "layer", where the data's shape does not tell
    layout: str | None = None
    lanes: int | None = None
    lane_order: str | None = None
    selection: memory.Selection = field(default_factory=memory.Selection)

    @property
    def describes_words(self) -> bool:
        return self != InputOptions(self.format, self.enters)


def _open_memory(
    path: Path, format: str, fields: InputFields, given: InputOptions, usual: InputOptions
) -> Cases:
    """What `given` leaves open is as in `usual`."""
    usual = InputOptions() if format == "npy" else usual
    order = Order.layout(given.layout or usual.layout or "chw", MAP_AXES, fields.shape)
    lanes, lane_order = given.lanes or usual.lanes or 1, given.lane_order or usual.lane_order
    storage = memory.Storage(fields.type, order, format, lanes, lane_order or "low")
    if lanes > 1 and not given.lanes and _has_one_lane(path, storage, given.selection):
        raise InputError(
            f"{path}: each word holds one {fields.type}, but the set has {lanes} lanes; "
            "give --input-lanes 1"
        )

    def read(cases: range, step: int) -> Iterator[Array]:
        skip = given.selection.skip + cases.start * storage.depth
        selection = replace(given.selection, skip=skip, count=len(cases) * storage.depth)
        for batch in memory.read_cases(path, storage, selection):
            yield from (batch[at : at + step] for at in range(0, len(batch), step))

    return Cases(path, memory.count_cases(path, storage, given.selection), fields.shape, read)


def _has_one_lane(path: Path, storage: memory.Storage, selection: memory.Selection) -> bool:
    """Short words would be zero-extended to any number of lanes, so look before trusting that."""
    if storage.format in ("raw", "real"):  # these have no short words
        return False
    try:
        slots = memory.read_slots(path, replace(storage, lanes=1), selection)
        runs = [(run.unfit is None, run.values.any()) for run in slots]
    except InputError:
        return False
    return all(fits for fits, _ in runs) and any(is_lively for _, is_lively in runs)


class UserInputs:
    """Files as the inputs of `network.part(layers)`, by way of any layers before it."""

    directed = range(0)

    def __init__(
        self,
        paths: Sequence[Path],
        network: Network,
        layers: str | None,
        options: InputOptions,
        usual: InputOptions | None = None,
    ) -> None:
        """`usual` is how the set's own files are packed, which is the default for these."""
        self._network, self._options, self._usual = network, options, usual or InputOptions()
        self._feeds = network.feeds(layers or ":")
        if len(network.inputs) > 1:
            raise InputError(f"{network.name} has several inputs, and --input can fill only one")
        self._entries = {"network": network.inputs["input"]}
        if len(self._feeds) == 1 and self._feeds["input"] != "input":
            self._entries["layer"] = network.part(layers).inputs["input"]
        if options.enters in self._entries:
            self._entries = {options.enters: self._entries[options.enters]}
        elif options.enters and len(self._feeds) > 1:
            raise InputError(f"{layers} reads several maps, so its input must enter the network")
        self._files = [self._open(path) for path in listed(paths)]
        self.count = sum(cases.count for _, cases in self._files)

    @property
    def description(self) -> str:
        more = f" and {len(self._files) - 1} more" if len(self._files) > 1 else ""
        return self._files[0][1].path.name + more

    def _open(self, path: Path) -> tuple[str, Cases]:
        """Where the file enters, and its cases."""
        format = format_of(path, self._options.format)
        is_array = format in ("idx", "npy", "image") and not self._options.describes_words
        if not is_array and format not in memory.READABLE:
            raise InputError(
                f"{path} has no words, lanes or layout; keep only --first-case and --cases"
            )
        readings, errors = {}, []
        for entry, fields in self._entries.items():
            try:
                readings[entry] = (
                    open_array(path, format, fields.shape)
                    if is_array
                    else _open_memory(path, format, fields, self._options, self._usual)
                )
            except InputError as error:
                errors.append(error)
        if not readings:
            raise InputError("; or, as the layer's own input: ".join(map(str, errors)))
        if not is_array and len({cases.shape for cases in readings.values()}) > 1:
            counts = " or ".join(f"{c.count} for the {entry}" for entry, c in readings.items())
            raise InputError(f"{path} could hold cases: {counts}; give --input-enters")
        exact = [e for e, cases in readings.items() if cases.shape == self._entries[e].shape]
        is_fitted_picture = "network" in readings and readings["network"].are_pixels
        entry = "network" if is_fitted_picture else (exact or list(readings))[0]
        return entry, readings[entry]

    def select(self, first: int, count: int | None) -> range:
        stop = self.count if count is None else first + count
        if not first < stop <= self.count:
            raise InputError(
                f"{self.description} holds {self.count:,} cases, numbered from 0, so it has no "
                f"case {max(stop - 1, first):,}; lower --cases or --first-case"
            )
        return range(first, stop)

    def batches(self, cases: range, size: int) -> Iterator[Batch]:
        start, size = 0, min(size, self._network.batch_cases)
        for entry, file in self._files:
            wanted = range(max(cases.start - start, 0), min(cases.stop - start, file.count))
            at = start + wanted.start
            for x in file.read(wanted, size) if wanted else ():
                run = range(at, at + len(x))
                yield Batch(run, partial(self._inputs, x, entry, file, run.start - start))
                at = run.stop
            start += file.count

    def _inputs(self, x: Array, entry: str, file: Cases, first: int) -> Maps:
        with located(f"{file.path}, from case {first}" if first else file.path):
            inputs = {"input": stored(x, self._entries[entry], file.are_pixels)}
        if entry == "layer":
            return inputs
        maps = self._network.forward(inputs, until=self._feeds.values())
        return {name: maps[source] for name, source in self._feeds.items()}
