"""The orders in which a design may hold a map or its weights."""

from dataclasses import replace
from functools import lru_cache
from itertools import permutations
from math import prod

import numpy as np

from refmodel.errors import InputError
from refmodel.fixed import Array
from refmodel.memory import Storage
from refmodel.order import MAP_AXES, WEIGHT_AXES, Order

_TILES = (2, 4, 8, 16, 32)  # of channels
_USUAL = ("chw", "hwc", "oihw", "ohwi", "hwio")
_NAMES = {
    MAP_AXES: ["".join(letters) for letters in permutations("chw")],
    WEIGHT_AXES: ["".join(letters) for letters in permutations("oihw")],
}


@lru_cache(maxsize=256)
def name(order: Order) -> str:
    """Such as `hwc`, where it has a short name."""
    short = (n for n in _NAMES[order.axes] if Order.parse(n, order.axes, order.shape) == order)
    return next(short, str(order))


def oddness(order: Order, described: Order) -> float:
    """How far it is from the description: 0, 1 for a usual layout, or more for another."""
    if order.terms == described.terms:
        return 0
    return 1 if name(order) in _USUAL else 1.5


def _others(own: Order, more: list[str]) -> list[Order]:
    """`own`, and the orders that put the same number of slots to another use."""
    found = {own.positions.tobytes(): own}
    for text in (*sorted(_NAMES[own.axes], key=lambda n: n not in _USUAL), *more):
        order = Order.layout(text, own.axes, own.shape)
        if order.slots == own.slots:
            found.setdefault(order.positions.tobytes(), order)
    return list(found.values())


def described(own: Storage, shape: tuple[int, ...]) -> Storage:
    """The same layout for a map of this shape, which need not be the described one."""
    try:
        return replace(own, order=Order.layout(str(own.order), MAP_AXES, shape, may_repeat=True))
    except InputError:
        return replace(own, order=Order.plain(MAP_AXES, shape))


def of_a_map(own: Storage, shape: tuple[int, ...]) -> list[Storage]:
    order = described(own, shape).order
    tiled = [f"channel/{n},height,width,channel%{n}" for n in _TILES if n < shape[0]]
    found = [replace(own, order=other) for other in _others(order, tiled)]
    if own.lanes > 1:
        flipped = "high" if own.lane_order == "low" else "low"
        found += [replace(each, lane_order=flipped) for each in found]
    return found


def of_weights(own: Order, flattened: tuple[int, int, int] | None) -> list[Order]:
    """`flattened` is the map that a dense layer reads, which a design may take channels last."""
    more = []
    if flattened and flattened[0] > 1 and (area := prod(flattened[1:])) > 1:
        inputs = f"channel%{area},channel/{area}"
        more = [f"depth,{inputs}", f"{inputs},depth"]
    return _others(own, more)


def places(storage: Storage, read_as: Storage) -> Array:
    """Where each element is among a case's slots, when those were unpacked as `read_as` says."""
    positions = np.asarray(storage.order.positions)
    if storage.lane_order == read_as.lane_order:
        return positions
    word, lane = np.divmod(positions, storage.lanes)
    found: Array = word * storage.lanes + storage.lanes - 1 - lane
    return found


def slots(values: Array, order: Order, count: int | None = None) -> Array:
    """[case, slot] of tensors that are laid out in this order, with zeros in empty slots."""
    found = np.zeros((len(values), count or order.slots), values.dtype)
    used = np.flatnonzero(order.elements >= 0)
    found[:, used] = values.reshape(len(values), -1)[:, order.elements[used]]
    return found


def reread(values: Array, written: Storage, read: Storage) -> Array:
    """The maps that a design sees, if it takes a file in another order than it was written in."""
    if read == written:
        return values
    return slots(values, written.order, written.depth * written.lanes)[:, places(read, written)]
