"""When two roundings agree."""

from collections.abc import Sequence
from fractions import Fraction
from functools import cache
from math import gcd

from refmodel import exact
from refmodel.fixed import Rounding, RoundingRule

TIE = 2
ALL_QUARTERS = (1, TIE, 3)  # what a rounding drops: less than half a step, half, more


def dropped_quarters(start: int, step: int, unit: int) -> tuple[int, ...]:
    """Which kinds of remainder (start + k * step) / unit can have."""
    spacing = gcd(step, unit)
    least, most = start % spacing or spacing, unit - spacing + start % spacing
    has_tie = unit % 2 == 0 and (unit // 2 - start) % spacing == 0
    possible = (2 * least < unit, has_tie, 2 * most > unit)
    return tuple(quarter for quarter, can in zip(ALL_QUARTERS, possible, strict=True) if can)


def named(rule: RoundingRule, negative: bool, unit: int) -> Rounding | None:
    """The mode that a rule is for values of one sign, when it divides by `unit`."""
    if isinstance(rule, Rounding):
        return rule
    modes = {unit - 1: Rounding.CEIL, unit // 2 - 1: Rounding.HALF_DOWN}
    modes |= {unit // 2: Rounding.HALF_UP, 0: Rounding.FLOOR}
    return modes.get(rule.add_negative if negative else rule.add) if unit > 1 else Rounding.FLOOR


def modes_agree(
    rules: Sequence[RoundingRule | None], negative: bool, quarters: tuple[int, ...]
) -> bool:
    """Whether they round alike all values of one sign that have such remainders."""
    modes = tuple(rule for rule in rules if isinstance(rule, Rounding))
    return len(modes) == len(rules) and _agree(modes, negative, quarters)


@cache
def _agree(modes: tuple[Rounding, ...], negative: bool, quarters: tuple[int, ...]) -> bool:
    wholes = (-2, -1) if negative else (0, 1)
    values = (Fraction(4 * whole + quarter, 4) for whole in wholes for quarter in quarters)
    return all(len({exact.round_to_integer(v, mode) for mode in modes}) == 1 for v in values)
