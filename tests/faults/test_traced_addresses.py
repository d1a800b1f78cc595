"""Large maps are addressed without tables. The tables say what must come out."""

from math import prod

import numpy as np
import pytest

from refmodel.datapath import moves
from refmodel.faults.arrangement import misreadings
from refmodel.faults.catalogue.memories import _misreadings
from refmodel.fixed import NumberType
from refmodel.memory import Storage
from refmodel.order import MAP_AXES, Order

SHAPE = (5, 4, 6)
LAYOUTS = (
    "chw",
    "hwc",
    "channel/2,height,width,channel%2",
    "width%4,channel%8,height/3,width/4,height%3",
    "width/2%2,height,width%2,channel/1%1,width/4,channel",
    "height/2,channel,height%3,width",
)


def require_traced(*steps):
    table = moves.addresses(SHAPE, steps)
    assert moves.shape_after(SHAPE, steps) == table.shape
    numbers = np.arange(table.size).reshape(table.shape)
    assert np.array_equal(moves.origins(SHAPE, steps, numbers), table)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_order_spreads_and_gathers_as_its_loops_do(layout):
    order = Order.parse(layout, MAP_AXES, SHAPE, may_repeat=True)
    values = np.arange(2 * prod(SHAPE)).reshape(2, *SHAPE)
    slots = np.full((2, order.slots + 3), -1)
    for counters, index in order.walk():
        slots[:, np.ravel_multi_index(counters, order.extents)] = values[:, *index]
    assert np.array_equal(order.spread(values, -1, order.slots + 3), slots)
    assert np.array_equal(order.gathered(slots), values)
    assert np.array_equal(order.element_at(np.arange(order.slots + 3)), slots[0])


@pytest.mark.parametrize(
    "move",
    [
        moves.Reshape((2, 10, 6)),
        moves.Transpose((2, 0, 1)),
        moves.Slice((range(1, 5, 2), range(4), range(2, 3))),
        moves.Flip((0, 2)),
        moves.Pad((0, 2, 1), (1, 0, 3)),
        moves.Take(1, np.array([3, moves.PADDING, 0, 0, 2])),
        moves.Roll(-7),
        moves.Roll(3, axis=1),
        moves.First(),
    ],
)
def test_a_move_is_traced_back_alone_and_among_others(move):
    require_traced(move)
    require_traced(moves.Roll(1), move, moves.Pad((1, 1, 1), (0, 0, 2)))


def test_a_broadcast_is_traced_back():
    require_traced(moves.Reshape((5, 1, 24)), moves.Broadcast((5, 3, 24)))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_misread_memories_are_traced_back(layout):
    order = Order.parse(layout, MAP_AXES, SHAPE, may_repeat=True)
    found = [move for _, move in misreadings(Storage(NumberType(True, 8), order, lanes=7))]
    if not order.repeats:
        found += [move for *_, move in _misreadings(order)]
    assert found
    for move in found:
        require_traced(move)
