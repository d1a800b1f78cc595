"""Rare faults in the address of any memory that a node reads: maps, weights and constants."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import permutations
from math import prod

import numpy as np

from refmodel.datapath import Parameter, Reduce
from refmodel.datapath.moves import Move, Shape, Take
from refmodel.datapath.parts import field_names
from refmodel.faults.catalogue.sums import bias_of
from refmodel.faults.edits import Insert, Path
from refmodel.faults.fault import Fault, rare
from refmodel.faults.sentences.phrases import bits
from refmodel.faults.subject import Subject
from refmodel.faults.wires import WEIGHTS, spots
from refmodel.fixed import Array
from refmodel.order import MAP_AXES, WEIGHT_AXES, Order, Term

Rule = Callable[[Array], Array]
"""From the right addresses to those that are read."""

_GROUPS = (2, 4, 8, 16, 32, 64)  # values in a word, a burst or a tile
_STRIP = 1 << 18  # addresses at a time


@dataclass(frozen=True, eq=False)
class Misaddressed(Move):
    """A memory that is written in one order, and read in another or at other addresses."""

    written: Order
    read: Order
    rule: Rule | None = None

    def apply(self, x: Array, fill: int) -> Array:
        end = self.written.slots
        slots = self.written.spread(x.reshape(len(x), *self.written.shape), fill, end + 1)
        if self.rule:
            strips = (np.arange(at, min(at + _STRIP, end)) for at in range(0, end, _STRIP))
            slots = np.hstack([slots.take(self.rule(strip), 1, mode="clip") for strip in strips])
        return self.read.gathered(slots).reshape(x.shape)

    def shape_after(self, shape: Shape) -> Shape:
        return shape

    def origins(self, shape: Shape, numbers: Array) -> Array:
        slots = self.read.slot(*np.unravel_index(numbers.ravel(), self.read.shape))
        slots = np.broadcast_to(self.rule(slots) if self.rule else slots, numbers.size)
        return self.written.element_at(slots).reshape(numbers.shape)


def _counters(size: int, unit: str) -> Iterator[tuple[str, str, Rule]]:
    """What can go wrong with a counter up to `size`: the kind of fault, its words and its rule."""
    for width in range((size - 1).bit_length() - 1, 0, -1):
        words = f"with {unit} that wraps at {1 << width:,} ({bits(width)})"
        yield "address", words, partial(np.bitwise_and, (1 << width) - 1)
    for group in (group for group in _GROUPS if group <= size):
        words = f"in reverse within each group of {group}"
        yield "lane_order", words, partial(np.bitwise_xor, group - 1)
        words = f"with the first of each group of {group} for all of that group"
        yield "address", words, partial(np.bitwise_and, -group)


def _with_pitch(right: int, pitch: int, addresses: Array) -> Array:
    return np.asarray(addresses // right * pitch + addresses % right)


def _misreadings(order: Order) -> Iterator[tuple[str, str, Move]]:
    for kind, words, rule in _counters(order.slots, "an address"):
        yield kind, words, Misaddressed(order, order, rule)
    for n, term in enumerate(order.terms):
        right = prod(order.extents[n + 1 :])
        if right == 1 or order.extents[n] == 1:
            continue
        inner = prod(order.extents[n + 2 :])
        near = {right + step * size for step in (-2, -1, 1, 2) for size in (1, inner)}
        aligned = {-(-right // group) * group for group in _GROUPS if group < 2 * right}
        for pitch in sorted(pitch for pitch in near | aligned if pitch not in (0, right)):
            if pitch > 0:
                words = f"with {pitch:,} addresses to each step of {term}, not {right:,}"
                move = Misaddressed(order, order, partial(_with_pitch, right, pitch))
                yield "address", words, move
    used = [axis for axis, size in zip(order.axes, order.shape, strict=True) if size > 1]
    for axes in permutations(used):
        other = Order(tuple(map(Term, axes)), order.axes, order.shape)
        if used and other.slots == order.slots and not _are_alike(other, order):
            words = f"in the order {order}, from a memory that was filled in the order {other}"
            yield "layout", words, Misaddressed(other, order)
            yield "layout", f"in the order {other}, not {order}", Misaddressed(order, other)


def _are_alike(first: Order, second: Order) -> bool:
    """Each index adds its own share to a slot, so the elements along the axes decide."""
    along = np.eye(len(first.shape), dtype=np.int64)
    index = np.hstack(
        [np.outer(axis, range(n)) for axis, n in zip(along, first.shape, strict=True)]
    )
    return np.array_equal(first.slot(*index), second.slot(*index))


def _order(subject: Subject, name: str, axes: tuple[str, ...], shape: tuple[int, ...]) -> Order:
    storage = subject.files.get(name)
    is_usable = storage is not None and storage.order.shape == shape and not storage.order.repeats
    return storage.order if storage and is_usable else Order.plain(axes, shape)


def maps(subject: Subject) -> Iterator[Fault]:
    gathers = subject.model.gathers
    for source in dict.fromkeys(g.source for g in gathers if g.source in subject.layer.wiring):
        numbers = [n for n, gather in enumerate(gathers) if gather.source == source]
        name = "its input" if len(subject.layer.inputs) == 1 else subject.wiring[source]
        shape = gathers[numbers[0]].shape
        found = [*_misreadings(_order(subject, source, MAP_AXES, shape))]
        if prod(shape[1:]) > 1:
            found += _along(0, shape[0], "a channel number")
        for kind, words, move in found:
            edits = [Insert(("gathers", n, "moves"), (move,), 0) for n in numbers]
            yield rare(kind, f"{{}} reads {name} {words}", *edits)


def _along(axis: int, size: int, unit: str) -> Iterator[tuple[str, str, Move]]:
    numbers = np.arange(size)
    for kind, words, rule in _counters(size, unit):
        if rule(numbers).max() < size:
            by = "" if unit in words else f", by {unit.removeprefix('a ').removeprefix('an ')}"
            yield kind, words + by, Take(axis, rule(numbers))


def weights(subject: Subject) -> Iterator[Fault]:
    sum = subject.model.combine
    if not isinstance(sum, Reduce) or not sum.weights.name or sum.weights.values.ndim != 4:
        return
    shape = sum.weights.values.shape
    found = [*_misreadings(_order(subject, "weights", WEIGHT_AXES, shape))]
    found += _along(0, shape[0], "a filter number")
    if prod(shape[2:]) > 1:
        found += _along(1, shape[1], "an input channel number")
    for kind, words, move in found:
        edit = Insert((*WEIGHTS, "moves"), (move,), 0)
        yield rare(kind, f"{{}} reads its weights {words}", edit)


def _differs(constant: Parameter, depth: int) -> bool:
    """From channel to channel."""
    values = constant.values
    return len(values) == depth and (
        constant.varies is not None or bool((values != values[0]).any())
    )


def _constants(subject: Subject) -> Iterator[tuple[str, list[Path]]]:
    """Those with a value for each channel: each by itself, and those that share an address."""
    depth, everything = subject.model.output.shape[0], list[Path]()
    if (bias := bias_of(subject.model)) and _differs(bias[2], depth):
        everything.append(bias[1])
        yield "bias", [bias[1]]
    for spot in spots(subject.model):
        paths: dict[str, Path] = {}
        for key in field_names(spot.stage):
            held = getattr(spot.stage, key)
            if isinstance(held, Parameter) and key != "entries" and _differs(held, depth):
                paths[spot.stage.role.replace("_", " ") if key == "amount" else key] = (
                    *spot.path,
                    key,
                )
        paths.pop("bias", None)
        yield from ((name, [path]) for name, path in paths.items())
        if len(paths) > 1:
            yield " and ".join(paths), list(paths.values())
        everything += paths.values()
    if len(everything) > 1:
        yield "constants of each channel", everything


def constants(subject: Subject) -> Iterator[Fault]:
    depth = subject.model.output.shape[0]
    numbers = np.arange(depth)
    found = list(_along(0, depth, "a channel number"))
    for step, side in ((-1, "before"), (1, "after")):
        for moved in ((numbers + step) % depth, (numbers + step).clip(0, depth - 1)):
            found.append(("address", f"from the channel {side} the right one", Take(0, moved)))
    found.append(("address", "from channel 0 for every channel", Take(0, numbers * 0)))
    found.append(("address", "in reverse order of channels", Take(0, numbers[::-1])))
    for name, paths in _constants(subject) if depth > 1 else ():
        for _, words, move in found:
            edits = [Insert((*path, "moves"), (move,)) for path in paths]
            kind = "address" if name == "bias" else "channel_scale"
            yield rare(kind, f"{{}} reads its {name} {words}", *edits)


FAMILIES = (weights, maps, constants)
