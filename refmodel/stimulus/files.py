"""The user's own inputs: IDX files, .npy arrays, pictures and memory files."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from refmodel import memory
from refmodel.errors import InputError, located, unknown_name
from refmodel.fixed import Array, NumberType
from refmodel.network import Maps, Network
from refmodel.network.graph import InputFields
from refmodel.order import MAP_AXES, Order
from refmodel.stimulus.arrays import Cases, format_of, listed, open_array
from refmodel.stimulus.conversion import stored
from refmodel.stimulus.meaning import Meaning, interpreted, sign_remedy
from refmodel.stimulus.source import Batch


@dataclass(frozen=True)
class InputOptions:
    """How to read input files. `layout` to `selection` describe a memory file."""

    format: str | None = None
    enters: str | None = None  # "network" or "layer", where the data's shape does not tell
    layout: str | None = None
    lanes: int | None = None
    lane_order: str | None = None
    selection: memory.Selection = field(default_factory=memory.Selection)
    axes: str | None = None  # of an array, such as "hwn" or "n,h=28,w=28"
    values: str | None = None  # "pixels", "stored", "masked", "real" or "normalised"
    mean: tuple[float, ...] = ()  # and std: what "normalised" undoes
    std: tuple[float, ...] = ()

    @property
    def meaning(self) -> Meaning:
        return Meaning(self.values, self.mean, self.std)

    @property
    def describes_words(self) -> bool:
        is_packed = self.layout or self.lanes or self.lane_order
        return bool(is_packed) or self.selection != memory.Selection()


def _open_memory(
    path: Path, format: str, fields: InputFields, given: InputOptions, usual: InputOptions
) -> Cases:
    """What `given` leaves open is as in `usual`."""
    if given.axes:
        raise InputError(f"{path} is read as words, which have no axes; give only --input-layout")
    if given.values == "normalised" or (given.values == "real" and format != "real"):
        raise InputError(
            f"{path} is read as {format}, which --input-values {given.values} does not suit; "
            "save the numbers as a float .npy, and give no layout or lanes"
        )
    are_pixels = given.values == "pixels"
    type = NumberType(False, fields.type.bits) if are_pixels else fields.type
    signs = "masked" if given.values == "masked" else "written"
    usual = InputOptions() if format == "npy" else usual
    layout = given.layout or usual.layout or "chw"
    order = Order.layout(layout, MAP_AXES, fields.shape, may_repeat=True)
    lanes, lane_order = given.lanes or usual.lanes or 1, given.lane_order or usual.lane_order
    storage = memory.Storage(type, order, format, lanes, lane_order or "low", signs)
    if lanes > 1 and not given.lanes and _has_one_lane(path, storage, given.selection):
        raise InputError(
            f"{path}: each word holds one {fields.type}, but the set has {lanes} lanes; "
            "give --input-lanes 1"
        )

    def read(cases: range, step: int) -> Iterator[Array]:
        skip = given.selection.skip + cases.start * storage.depth
        selection = replace(given.selection, skip=skip, count=len(cases) * storage.depth)
        try:
            for batch in memory.read_cases(path, storage, selection):
                yield from (batch[at : at + step] for at in range(0, len(batch), step))
        except memory.SignDoubt as doubt:
            raise InputError(f"{doubt}. {sign_remedy(fields)}") from None

    count = memory.count_cases(path, storage, given.selection)
    return Cases(path, count, fields.shape, read, are_pixels, are_words=True)


def _has_one_lane(path: Path, storage: memory.Storage, selection: memory.Selection) -> bool:
    """Short words would be zero-extended to any number of lanes, so look before trusting that."""
    if storage.format in ("raw", "real"):  # these have no short words
        return False
    try:
        one_lane = replace(storage, lanes=1, signs="masked")
        slots = memory.read_slots(path, one_lane, replace(selection, as_loaded=True))
        runs = [(run.unfit is None, run.values.any()) for run in slots]
    except InputError:
        return False
    return all(fits for fits, _ in runs) and any(is_lively for _, is_lively in runs)


@dataclass(frozen=True)
class Known:
    """What the caller knows of how memory files are packed."""

    usual: Callable[[str], InputOptions] = lambda _: InputOptions()
    """As the new set stores the input of that name, which is the default."""
    listed: Callable[[Path], memory.Storage | None] = lambda _: None
    """As a manifest beside the file says."""


class UserInputs:
    """Files as the inputs of `network.part(layers)`, by way of any layers before it."""

    directed = range(0)

    def __init__(
        self,
        paths: Sequence[Path],
        network: Network,
        layers: str | None,
        options: InputOptions,
        known: Known | None = None,
    ) -> None:
        self._network, self._options, self._known = network, options, known or Known()
        self._feeds, self._part = network.feeds(layers or ":"), network.part(layers)
        self._paths = listed(paths)
        entries = {"network": network, "layer": self._part}
        if options.enters and options.enters not in entries:
            raise unknown_name("--input-enters", options.enters, entries)
        if options.enters:
            entries = {options.enters: entries[options.enters]}
        elif self._feeds == {name: name for name in network.inputs}:
            del entries["layer"]  # they are one and the same
        self._entry, opened = self._choose(entries)
        self._files = {
            name: [interpreted(file, options.meaning, self._entry.inputs[name]) for file in files]
            for name, files in opened.items()
        }
        counts = {sum(file.count for file in files) for files in self._files.values()}
        if len(counts) > 1:
            raise InputError(f"the inputs have different numbers of cases: {sorted(counts)}")
        self.count = counts.pop()

    @property
    def description(self) -> str:
        first, *others = self._paths
        return f"{first.name} and {len(others)} more" if others else first.name

    def _choose(self, entries: dict[str, Network]) -> tuple[Network, dict[str, list[Cases]]]:
        """Where the files enter, and the cases of each input there."""
        readings, errors = {}, []
        for name, entry in entries.items():
            try:
                readings[name] = self._open_all(entry)
            except InputError as error:
                errors.append(str(error))
        if not readings:
            raise InputError("; or, as the layer's own input: ".join(dict.fromkeys(errors)))
        firsts = {name: files["input"][0] for name, files in readings.items()}
        is_words = all(first.are_words for first in firsts.values())
        if is_words and len({(f.shape, len(readings[name])) for name, f in firsts.items()}) > 1:
            raise InputError(
                f"{self._paths[0]} could be the input of the network or of the layer; "
                "give --input-enters network or layer"
            )
        fits = [
            n
            for n, f in firsts.items()
            if f.are_pixels or f.shape == entries[n].specs["input"].shape
        ]
        name = (fits or list(readings))[0]
        return entries[name], readings[name]

    def _open_all(self, entry: Network) -> dict[str, list[Cases]]:
        """One input takes all the files in turn. Several take one file each."""
        if len(entry.inputs) == 1:
            return {"input": [self._open(path, "input", entry) for path in self._paths]}
        if len(entry.inputs) != len(self._paths):
            raise InputError(
                f"there are {len(entry.inputs)} inputs to fill; give an --input for each"
            )
        pairs = zip(entry.inputs, self._paths, strict=True)
        return {name: [self._open(path, name, entry)] for name, path in pairs}

    def _open(self, path: Path, name: str, entry: Network) -> Cases:
        fields, options = entry.inputs[name], self._options
        usual, own = self._known.usual(name), self._known.listed(path)
        format = format_of(path, options.format or (own.format if own else None))
        if format in ("idx", "npy", "image") and not options.describes_words:
            return open_array(path, format, fields.shape, options.axes)
        if format not in memory.READABLE + memory.LANGUAGES:
            raise InputError(
                f"{path} has no words, lanes or layout; keep only --first-case and --cases"
            )
        if own:
            if (own.order.shape, own.type.bits) != (fields.shape, fields.type.bits):
                held = f"{'x'.join(map(str, own.order.shape))} {own.type}"
                raise InputError(f"{path} holds {held}, by its manifest, not {fields.spec}")
            usual = InputOptions(layout=str(own.order), lane_order=own.lane_order)
            options = replace(options, lanes=options.lanes or own.lanes)
        return _open_memory(path, format, fields, options, usual)

    def select(self, first: int, count: int | None) -> range:
        stop = self.count if count is None else first + count
        if not first < stop <= self.count:
            raise InputError(
                f"{self.description} holds {self.count:,} cases, numbered from 0, so it has no "
                f"case {max(stop - 1, first):,}; lower --cases or --first-case"
            )
        return range(first, stop)

    def batches(self, cases: range, size: int) -> Iterator[Batch]:
        # Several files are read in step only if each gives the same number of cases at a time.
        size = min(size, self._entry.run_cases(len(cases))) if len(self._files) == 1 else 1
        at = cases.start
        for parts in zip(
            *(_read(files, cases, size) for files in self._files.values()), strict=True
        ):
            run = range(at, at + len(parts[0][1]))
            yield Batch(run, partial(self._inputs, parts))
            at = run.stop

    def _inputs(self, parts: Sequence[tuple[Cases, Array, int]]) -> Maps:
        inputs = {}
        for (name, fields), (file, x, first) in zip(self._entry.inputs.items(), parts, strict=True):
            with located(f"{file.path}, from case {first}" if first else file.path):
                inputs[name] = stored(x, fields, file.are_pixels)
        if self._entry is not self._network:
            return inputs
        maps = self._network.forward(inputs, until=self._feeds.values())
        return {name: maps[source] for name, source in self._feeds.items()}


def _read(files: list[Cases], cases: range, size: int) -> Iterator[tuple[Cases, Array, int]]:
    """Batches of files that follow one another, each with its first case's number in its file."""
    start = 0
    for file in files:
        wanted = range(max(cases.start - start, 0), min(cases.stop - start, file.count))
        at, start = wanted.start, start + file.count
        for x in file.read(wanted, size) if wanted else ():
            yield file, x, at
            at += len(x)
