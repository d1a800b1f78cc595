"""Tables of tanh and sigmoid whose every entry is the true value, correctly rounded."""

from decimal import MAX_EMAX, MIN_EMIN, ROUND_FLOOR, Decimal, localcontext

import numpy as np

from refmodel.datapath import QUARTERS
from refmodel.fixed import Array

_FLOAT_ERROR = 2.0**-44  # relative; hundreds of times that of any libm's exp or tanh


def quarters(function: str, points: Array, fraction: int, output_fraction: int) -> Array:
    """function(points / 2**fraction) in the QUARTERS of an output step.

    Both functions are irrational away from zero, so it is enough to find the floor of the value
    in half steps. float64 finds most; those that it leaves in doubt are worked out in decimal.
    """
    places = output_fraction + 1
    # tanh is odd, and sigmoid(x) = (1 + tanh(x / 2)) / 2, so both follow from tanh of |x|.
    if function == "sigmoid":
        fraction, places = fraction + 1, places - 1
    precise = max(places, 0)
    floors = _tanh_floors(abs(points), fraction, precise)
    floors = np.where(points < 0, -floors - 1, floors)
    if function == "sigmoid":
        floors = floors + (1 << precise)
    inexact = (points != 0) | (floors & (1 << precise - places) - 1 != 0)
    found: Array = (floors >> precise - places << QUARTERS - 1) | inexact
    return found


def _tanh_floors(points: Array, fraction: int, places: int) -> Array:
    """floor(tanh(points / 2**fraction) * 2**places), for points >= 0."""
    with np.errstate(over="ignore"):
        x = np.ldexp(points.astype(np.float64), -fraction)
    floors = np.full(len(points), (1 << places) - 1, object)  # right wherever 1 - tanh is tiny
    floors[points == 0] = 0
    open_ = np.flatnonzero((points != 0) & (x < places + 1))
    if places < 40:
        estimate = np.ldexp(np.tanh(x[open_]), places)
        low, high = (np.floor(estimate * (1 + sign * _FLOAT_ERROR)) for sign in (-1, 1))
        floors[open_] = low.astype(np.int64)
        open_ = open_[low != np.minimum(high, (1 << places) - 1)]
    for n in open_:
        floors[n] = _tanh_floor(int(points[n]), fraction, places)
    return floors


def _tanh_floor(point: int, fraction: int, places: int) -> int:
    digits = 40 + places
    while True:
        with localcontext(prec=2 * digits, Emax=MAX_EMAX, Emin=MIN_EMIN):
            tail = (-2 * point * Decimal(2) ** -fraction).exp()
            value = (1 - tail) / (1 + tail) * (1 << places)
            doubt = Decimal(10) ** -digits
            low, high = ((value + d).to_integral_value(ROUND_FLOOR) for d in (-doubt, doubt))
        if low == high:
            return int(low)
        digits *= 2
