"""Which inputs meet which weights, and where the results go.

Under the right addressing the outputs are a function of the exact sums, whatever the scale, the
bias and the limits are. So it is found first, by how smooth the outputs are in the sums' order.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np

from refmodel.datapath import Gather, Positions
from refmodel.errors import InputError
from refmodel.fitting import layouts
from refmodel.fitting.bench import modulus_of, spread
from refmodel.fitting.dumps import Dump
from refmodel.fitting.line import roughness, roughness_in_order
from refmodel.fitting.subject import Changes, Subject
from refmodel.fixed import Array
from refmodel.layers.conv import Conv
from refmodel.memory import Storage
from refmodel.network import Maps
from refmodel.order import WEIGHT_AXES, Order
from refmodel.shapes import Slide, Window

_FIRST_LOOK = (384, 3)  # positions and filters, for every addressing
_SECOND_LOOK = (4096, 8)  # for the best of them
_CELLS = 1 << 21  # gathered for one look
_SHORTLIST = 24
_PRICE = 0.03  # of the roughness, for each departure from the description
_LEAST_PRICE = 1e-4  # so that the description wins where there is no roughness at all
_RIVAL = 1.15  # an addressing that is no rougher than this times the best is tried too
_DECISIVE = 0.6  # of the typical roughness, below which the best is no accident
_KEPT = 3
_STRIDES = (1, 2, 3, 4)


class Geometry(NamedTuple):
    changes: Changes
    input: Storage | None
    """How the design takes the set's input file, if this layer can tell."""
    output: Storage


class _Frame(NamedTuple):
    """A window's place, and with it the shape of the dump."""

    changes: Changes
    oddness: float
    shape: tuple[int, int, int]


def geometries(subject: Subject, maps: Maps, dump: Dump, input: Storage | None) -> list[Geometry]:
    """The likeliest first. There is none if no shape has the dump's length."""
    mac, frames = subject.mac, _frames(subject, dump)
    if not frames:
        return []
    if mac and not subject.after and "weights" not in mac.per_case:
        return _Scan(subject, maps, dump, input).best(frames)
    return _by_outputs(subject, maps, dump, input, frames)


def _frames(subject: Subject, dump: Dump) -> list[_Frame]:
    layer = subject.rough
    described = (subject.after[-1] if subject.after else layer).output.shape
    found = [_Frame({}, 0, described)] if dump.fits(described) else []
    if not isinstance(layer, Conv):
        return found
    own, filters = layer.window, layer.fields.filters
    strides = [own.stride, *((n, n) for n in _STRIDES if (n, n) != own.stride)]
    for stride in strides:
        sides = (_paddings(own.rows, stride[0]), _paddings(own.columns, stride[1]))
        seen = {(own.padding[:2], own.outputs)} if stride == own.stride else set()
        for (rows, row_kind), (columns, column_kind) in product(*sides):
            window = Window(rows, columns)
            key, shape = (window.padding[:2], window.outputs), (filters, *window.outputs)
            if subject.after:
                is_possible, shape = window.outputs == own.outputs and bool(found), described
            else:
                is_possible = dump.fits(shape)
            if key in seen or not is_possible:
                continue
            seen.add(key)
            changes: Changes = {"padding": list(window.padding), "stride": list(stride)}
            oddness = 1 + (stride != own.stride) + (row_kind != column_kind) / 2
            found.append(_Frame(changes, oddness, shape))
        if found:
            break
    return found


def _paddings(slide: Slide, stride: int) -> list[tuple[Slide, int]]:
    """The ways of padding one axis, each with a number for its kind."""
    slide, most = slide._replace(stride=stride), slide.span - 1
    same = slide.same()
    pairs = [(slide.before, slide.after), *((n, n) for n in range(most + 1))]
    pairs += [(same.before, same.after), (same.after, same.before), (most, 0), (0, most)]
    pairs += [(slide.before + slide.after, 0), (0, slide.before + slide.after)]
    padded = (slide._replace(before=before, after=after) for before, after in pairs)
    return [(each, kind) for kind, each in enumerate(padded) if each.outputs > 0]


def _priced(score: float, oddness: float) -> float:
    return score * (1 + _PRICE * oddness) + oddness * _LEAST_PRICE


def _kept(ranked: list[tuple[float, Geometry]]) -> list[Geometry]:
    ranked.sort(key=lambda pair: pair[0])
    return [geometry for score, geometry in ranked[:_KEPT] if score <= _RIVAL * ranked[0][0]]


def _weight_orders(subject: Subject) -> list[Order]:
    """The described one first."""
    mac = subject.mac
    assert mac
    written = subject.value("weights.layout") or "oihw"
    own = Order.layout(written, WEIGHT_AXES, mac.weight_shape, may_repeat=True)
    if "weights" in mac.per_case:
        return [own]
    return layouts.of_weights(own, None if isinstance(mac, Conv) else mac.source.shape)


def _kernels(subject: Subject) -> Iterator[tuple[Changes, float, Order, bool]]:
    """Each way of reading the weights, and how odd it is."""
    orders, described = _weight_orders(subject), bool(subject.value("flip_kernel"))
    can_flip = isinstance(subject.rough, Conv) and subject.rough.fields.kernel != (1, 1)
    for order, flips in product(orders, (False, True) if can_flip else (False,)):
        changes: Changes = {"flip_kernel": not described} if flips else {}
        if order is not orders[0]:
            changes["weights.layout"] = layouts.name(order)
        yield changes, flips + layouts.oddness(order, orders[0]), order, flips != described


def _storage_oddness(storage: Storage | None, described: Storage | None) -> float:
    if storage is None or described is None:
        return 0
    is_flipped = storage.lane_order != described.lane_order
    return layouts.oddness(storage.order, described.order) + is_flipped


def _inputs(subject: Subject, input: Storage | None) -> list[Storage | None]:
    return [*layouts.of_a_map(input, subject.rough.source.shape)] if input else [None]


def read_as(maps: Maps, written: Storage | None, read: Storage | None) -> Maps:
    if written is None or read is None:
        return maps
    return maps | {"input": layouts.reread(maps["input"], written, read)}


def _by_outputs(
    subject: Subject, maps: Maps, dump: Dump, input: Storage | None, frames: list[_Frame]
) -> list[Geometry]:
    """Where the sums cannot be had at single positions, the described outputs stand in for them.

    That takes a run of the layers for each guess, so one part is varied at a time."""
    cases = spread(dump.cases, max(_SECOND_LOOK[0] // prod(frames[0].shape[1:]), 2))
    few, modulus = {name: values[cases] for name, values in maps.items()}, modulus_of(dump.slots)
    outputs = layouts.of_a_map(dump.storage, frames[0].shape)
    unlimited = {"activation": "none", "slope": None} if subject.mac else {}

    def rows(values: Array) -> Array:
        return values.swapaxes(0, 1).reshape(values.shape[1], -1).astype(float)

    seen = [rows(dump.maps(storage)[cases]) for storage in outputs]
    ranked: dict[str, tuple[float, Geometry]] = {}

    def score(parts: tuple[_Frame, tuple[Changes, float], Storage | None]) -> float:
        frame, (kernel, oddness), read = parts
        changes = frame.changes | kernel
        oddness += frame.oddness + _storage_oddness(read, input)
        try:
            ours = rows(subject.run(changes | unlimited, read_as(few, input, read)))
        except (InputError, ArithmeticError):
            return np.inf
        if ours.shape != seen[0].shape or ours.shape[1] < 2:
            return np.inf
        # Equal outputs are shuffled, or a smooth picture would look like a function of them.
        ours = ours + np.random.default_rng(0).random(ours.shape) / 2
        scores = []
        for storage, values in zip(outputs, seen, strict=True):
            total = oddness + _storage_oddness(storage, dump.storage)
            scores.append(_priced(float(roughness(ours, values, modulus).mean()), total))
            geometry = Geometry(changes, read, storage)
            ranked[repr(geometry)] = scores[-1], geometry
        return min(scores)

    kernels = [each[:2] for each in _kernels(subject)] if subject.mac else [(Changes(), 0.0)]
    reads = _inputs(subject, input)
    frame, kernel, read = frames[0], kernels[0], reads[0]
    for _ in range(2):
        kernel = min(kernels, key=lambda each: score((frame, each, read)))
        read = min(reads, key=lambda each: score((frame, kernel, each)))
        frame = min(
            (f for f in frames if f.shape == frames[0].shape),
            key=lambda f: score((f, kernel, read)),
        )
    described = Geometry(frames[0].changes, input, outputs[0])
    found = _kept(list(ranked.values()))
    return found if described in found else [*found, described]


@dataclass
class _Scan:
    """For a layer that multiplies and adds: all the kernels at once, as one matrix product."""

    subject: Subject
    maps: Maps
    dump: Dump
    input: Storage | None

    def __post_init__(self) -> None:
        mac = self.subject.mac
        assert mac and mac.sum
        self._mac, self._modulus = mac, modulus_of(self.dump.slots)
        self._kernels = list(_kernels(self.subject))
        self._stream = layouts.slots(mac.weights.values[None], self._kernels[0][2])[0]

    def best(self, frames: list[_Frame]) -> list[Geometry]:
        own = self.subject.value("weights.zero_point")
        low, high = self._mac.weights.type.range
        tried = []
        for zero in dict.fromkeys((own if isinstance(own, int) else 0, (low + high + 1) // 2, 0)):
            ranked, typical = self._ranked(frames, zero)
            tried.append(ranked)
            if min(score for score, _ in ranked) <= _DECISIVE * typical:
                break
        return _kept([pair for ranked in tried for pair in ranked])

    def _ranked(
        self, frames: list[_Frame], zero: int
    ) -> tuple[list[tuple[float, Geometry]], float]:
        reads, everyone = _inputs(self.subject, self.input), list(range(len(self._kernels)))
        outputs = {f.shape: layouts.of_a_map(self.dump.storage, f.shape) for f in frames}
        first = []
        weights = self._weights(everyone, zero, _FIRST_LOOK[1])
        kernel_oddness = np.array([kernel[1] for kernel in self._kernels])
        for read in reads:
            x = self._seen_by_design(read)
            for frame in frames:
                scores = self._scores(x, frame, weights, outputs[frame.shape], _FIRST_LOOK)
                for output, row in zip(outputs[frame.shape], scores, strict=True):
                    oddness = frame.oddness + _storage_oddness(read, self.input)
                    oddness = kernel_oddness + oddness + _storage_oddness(output, self.dump.storage)
                    first += [
                        (_priced(row[n], oddness[n]), oddness[n], read, frame, n, output)
                        for n in everyone
                    ]
        typical = float(np.median([each[0] for each in first]))
        shortlist = sorted(range(len(first)), key=lambda n: first[n][0])[:_SHORTLIST]
        second = []
        for number in dict.fromkeys([*shortlist, 0]):  # the description always gets a second look
            _, total, read, frame, n, output = first[number]
            weights = self._weights([n], zero, _SECOND_LOOK[1])
            score = self._scores(self._seen_by_design(read), frame, weights, [output], _SECOND_LOOK)
            geometry = Geometry(frame.changes | self._kernels[n][0], read, output)
            second.append((_priced(float(score[0, 0]), total), geometry))
        return second, typical

    def _seen_by_design(self, read: Storage | None) -> Array:
        return read_as(self.maps, self.input, read)[self._mac.inputs[0]]

    def _filters(self, count: int) -> Array:
        """The last ones are left to the last, since drawn weights have their extremes there."""
        filters = self._mac.weight_shape[0]
        return np.unique(
            np.linspace(0, max(filters - 3, min(count, filters) - 1), count).astype(int)
        )

    def _weights(self, kernels: list[int], zero: int, count: int) -> Array:
        """[filter, kernel, tap]"""
        filters, found = self._filters(count), []
        for _, _, order, is_flipped in (self._kernels[n] for n in kernels):
            values = self._stream[order.positions[filters]].astype(float) - zero
            found.append(
                (values[:, :, ::-1, ::-1] if is_flipped else values).reshape(len(filters), -1)
            )
        return np.stack(found, axis=1)

    def _gather(self, frame: _Frame) -> Gather:
        gather, layer = self._mac.windows(), self._mac
        if not frame.changes or not isinstance(layer, Conv):
            return gather
        stride, padding = (tuple(frame.changes[key]) for key in ("stride", "padding"))
        size = layer.source.shape[1:]
        window = Window.over(size, layer.fields.kernel, stride, layer.fields.dilation, padding)
        return replace(gather, window=window)

    def _scores(
        self, x: Array, frame: _Frame, weights: Array, outputs: list[Storage], look: tuple[int, int]
    ) -> Array:
        """[output layout, kernel]"""
        gather, (depth, rows, columns) = self._gather(frame), frame.shape
        wanted = min(look[0], max(_CELLS // prod(gather.cell_shape), 32))
        at = Positions.numbered(spread(len(x) * rows * columns, wanted), rows, columns)
        if len(at.case) < 2:
            return np.zeros((len(outputs), weights.shape[1]))
        cells = gather.cells(x, at).values.astype(float) - self._mac.source.zero_point
        cells = cells.reshape(gather.groups, weights.shape[2], -1)
        filters = self._filters(look[1])
        order = np.argsort(weights @ cells[filters // (depth // gather.groups)], axis=-1)
        order += np.arange(len(filters))[:, None, None] * order.shape[-1]
        case, row, column = (index.ravel() for index in at)
        found = []
        for storage in outputs:
            places = layouts.places(storage, self.dump.storage)[filters][:, row, column]
            seen = self.dump.slots[case, places].astype(np.float32)
            found.append(roughness_in_order(seen.take(order), self._modulus).mean(axis=0))
        return np.array(found)
