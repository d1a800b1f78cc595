"""Steering values to a weighted sum, and the draws that they start from."""

import numpy as np
import pytest

from refmodel import seeded
from refmodel.fixed import Range
from refmodel.stimulus.steering import steer


def steered(taps, weight_bits, bits, part, slack=0):
    """The error that is left of a change of this part of all that the values can give."""
    rng = np.random.default_rng(taps)
    weights = rng.integers(-(2 ** (weight_bits - 1)), 2 ** (weight_bits - 1), taps)
    low, high = np.full(taps, -(2 ** (bits - 1))), np.full(taps, 2 ** (bits - 1) - 1)
    values, exact = rng.integers(low, high), weights.astype(object)
    change = int(exact @ (np.where(weights * part > 0, high, low) - values)) * abs(part) // 100
    moved = steer(weights, values, low, high, change, slack)
    assert ((low <= moved) & (moved <= high)).all()
    return change - exact @ (moved - values)


@pytest.mark.parametrize("part", [-100, -60, 1, 90, 100])
@pytest.mark.parametrize("taps", [27, 432, 5000])
@pytest.mark.parametrize(("weight_bits", "bits"), [(8, 8), (16, 16), (32, 32), (2, 60)])
def test_a_sum_in_reach_is_met_exactly(taps, weight_bits, bits, part):
    assert steered(taps, weight_bits, bits, part) == 0


def test_a_sum_out_of_reach_takes_every_value_to_its_end():
    assert steered(432, 8, 8, 200) == steered(432, 8, 8, 300) / 2 > 0


def test_an_error_within_the_slack_may_stay():
    assert abs(steered(432, 32, 32, 10, slack=1 << 14)) <= 1 << 14


@pytest.mark.parametrize(
    ("values", "dtype"),
    [(Range(-128, 127), "i1"), (Range(3, 60_000), "u2"), (Range(-(2**31), 2**31 - 1), "i4")],
)
def test_draws_are_the_same_in_a_narrow_type(values, dtype):
    wide, narrow = (seeded.integers("key", values, (500,), type) for type in (None, dtype))
    assert narrow.dtype == dtype
    assert narrow.tolist() == wide.tolist()
