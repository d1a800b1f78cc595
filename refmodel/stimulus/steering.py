"""Choosing inputs so that their weighted sum is a given number."""

from itertools import combinations, islice
from math import gcd

from refmodel.fixed import Range

_PAIRED = 48  # the values with the least weights, two of which mend the last error
_PAIRS = 600


def steer(weights: list[int], values: list[int], ends: list[Range], change: int) -> list[int]:
    """Values within `ends`, near the given ones, whose weighted sum is larger by `change`.

    It gets as close as it can, which may be short of the mark.
    """
    values = list(values)
    free = sorted((n for n, w in enumerate(weights) if w), key=lambda n: -abs(weights[n]))
    rises = change > 0
    rooms = [(ends[n][(weights[n] > 0) == rises] - values[n]) * weights[n] for n in free]
    left = sum(rooms)
    is_in_reach = abs(change) <= abs(left)
    # Each value takes its share of what remains, so small weights mend the large ones' errors.
    for n, room in zip(free, rooms, strict=True):
        share, left = change * room // left if left else change, left - room
        moved = min(
            max(values[n] + (2 * share + weights[n]) // (2 * weights[n]), ends[n].low), ends[n].high
        )
        change, values[n] = change - (moved - values[n]) * weights[n], moved
    lightest = free[::-1][:_PAIRED]
    if not change or not is_in_reach or change % gcd(*(weights[n] for n in lightest)):
        return values
    room_of = {n: ends[n].moved(-values[n]) for n in lightest}
    for a, b in islice(combinations(lightest, 2), _PAIRS):
        if moves := _two_moves(weights[a], weights[b], room_of[a], room_of[b], change):
            values[a], values[b] = values[a] + moves[0], values[b] + moves[1]
            break
    return values


def _two_moves(a: int, b: int, room_a: Range, room_b: Range, change: int) -> tuple[int, int] | None:
    """x and y with a * x + b * y == change."""
    common = gcd(a, b)
    if change % common:
        return None
    period = abs(b) // common
    x = change // common * pow(a // common, -1, period) % period
    for move in (x, x - period):
        other = (change - a * move) // b
        if room_a.low <= move <= room_a.high and room_b.low <= other <= room_b.high:
            return move, other
    return None
