"""Faults of single multipliers: one processing element, or neighbours that share a word."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from refmodel.diagnosis.findings.accounts import LEAST_VALUES, Account
from refmodel.diagnosis.findings.sample import spread
from refmodel.diagnosis.findings.sums import Sums
from refmodel.diagnosis.findings.taps import Taps, replayed
from refmodel.faults.kinds import look_for
from refmodel.fixed import Array, NumberType

_SCREENED = 256  # outputs, of which up to a quarter are wrong
_MOST_CELLS = 1 << 15  # in the screen
_ARRAYS = (2, 3, 4, 8, 16, 32)  # multipliers side by side
_MOST_SINGLES = 64  # taps or channels that are tried one by one
_REPLAYED = 2
_LEAST_SHARE = 0.75


class _Operands(NamedTuple):
    """The last axis counts the taps."""

    x: Array
    w: Array
    neighbour: Callable[[str], Array]
    """The products of a neighbouring multiplier."""


class _Flaw(NamedTuple):
    fault: str
    words: str
    products: Callable[[_Operands], Array]


_NEIGHBOURS = ("the filter before", "the filter after", "the column before", "the column after")


def _neighbour(taps: Taps, name: str) -> Array:
    step = -1 if name.endswith("before") else 1
    if "filter" in name:
        products = taps.x * taps.w
        by_channel = products.reshape(len(products), -1, products.shape[3])
        return np.roll(by_channel, -step, axis=1).reshape(products.shape)
    column = (taps.at.column + step) % taps.sample.subject.model.output.shape[2]
    return np.asarray(taps.read(taps.stored, at=taps.at._replace(column=column)) * taps.w)


def _forced(values: Array, bit: int, value: int, type: NumberType | None) -> Array:
    forced = values | 1 << bit if value else values & ~(1 << bit)
    return forced if type is None else _read_as(forced, type.bits, type.signed)


def _read_as(values: Array, bits: int, signed: bool) -> Array:
    low = -(1 << bits - 1) if signed else 0
    return np.asarray((values - low & (1 << bits) - 1) + low)


def _flaws(taps: Taps) -> Iterator[_Flaw]:
    sum = taps.sum
    size = sum.inside.products.range.signed_bits
    x_type, w_type = sum.operands[0].type, sum.weights.type

    def flaw(fault: str, words: str, products: Callable[..., Array], *fixed: object) -> _Flaw:
        return _Flaw(fault, words, partial(products, *fixed))

    yield flaw("tap_dropped", "the product is left out", lambda o: o.x * o.w * 0)
    yield flaw("signedness", "the product has the wrong sign", lambda o: -o.x * o.w)
    for name in _NEIGHBOURS:
        shared = f"as when it shares a multiplier with {name}"
        words = f"the product is 1 too low when its neighbour's is negative, {shared}"
        yield flaw("packing", words, lambda n, o: o.x * o.w - (o.neighbour(n) < 0), name)
        words = f"the sum is 1 too low when its neighbour's is negative, {shared}"
        yield flaw("packing", words, lambda n, o: o.x * o.w - _borrow(o.neighbour(n)), name)
    if w_type and not w_type.is_bipolar:
        low, other = w_type.range.low, "unsigned" if w_type.signed else "signed"
        words = f"the weight is read as {other}"
        yield flaw(
            "signedness", words, lambda o: o.x * _read_as(o.w, w_type.bits, not w_type.signed)
        )
        for step, side in ((1, "before"), (-1, "after")):
            words = f"the weight is 1 too low when the one {side} it is negative"
            yield flaw("packing", words, lambda s, o: o.x * (o.w - (np.roll(o.w, s, -1) < 0)), step)
        for value in (0, -low) if low else ():
            words = f"a weight of {low} counts as {value}"
            yield flaw(
                "most_negative", words, lambda v, o: o.x * np.where(o.w == low, v, o.w), value
            )
        for bit, value in product(range(w_type.bits), (0, 1)):
            words = f"bit {bit} of the weight is stuck at {value}"
            yield flaw(
                "stuck_bit", words, lambda b, v, o: o.x * _forced(o.w, b, v, w_type), bit, value
            )
    if not x_type.is_bipolar:
        plain = None if sum.operands[0].stages else x_type
        words = f"the input is read as {'unsigned' if x_type.signed else 'signed'}"
        yield flaw(
            "signedness", words, lambda o: o.w * _read_as(o.x, x_type.bits, not x_type.signed)
        )
        for bit, value in product(range(x_type.bits), (0, 1)):
            words = f"bit {bit} of the multiplier's input is stuck at {value}"
            yield flaw(
                "stuck_bit", words, lambda b, v, o: o.w * _forced(o.x, b, v, plain), bit, value
            )
    for bit in range(min(size, 60)):
        for value in (0, 1):
            words = f"bit {bit} of the product is stuck at {value}"
            yield flaw(
                "stuck_bit", words, lambda b, v, o: _forced(o.x * o.w, b, v, None), bit, value
            )
        for signed in (True, False) if bit >= size // 2 - 1 else ():
            words = f"the product is cut to {bit + 1} {'signed' if signed else 'unsigned'} bits"
            yield flaw(
                "operand_width", words, lambda b, s, o: _read_as(o.x * o.w, b, s), bit + 1, signed
            )


def _borrow(products: Array) -> Array:
    """Once for the whole sum, at its first tap."""
    borrow = np.zeros_like(products)
    borrow[..., 0] = products.sum(axis=-1) < 0
    return borrow


def _shares(taps: Taps) -> dict[str, Array]:
    """The taps that one multiplier may serve, the largest shares first."""
    channel, row, column = (each.ravel() for each in np.indices(taps.shape))
    number, noun = np.arange(len(channel)), "input channel" if taps.gather.window else "input"
    found = {"": number >= 0}
    own = [term.modulus for term in taps.sum.taps.terms if term.axis == "channel" and term.modulus]
    for size in (*own, *_ARRAYS):
        for name, counter in ((noun, channel), ("tap", number)):
            for rest in range(size) if size <= counter.max() else ():
                found[f"{name} % {size} = {rest}"] = counter % size == rest
    for counter in (row, column, row * taps.shape[2] + column, channel, number):
        for n in range(counter.max() + 1) if counter.max() < _MOST_SINGLES else ():
            found[taps.named(counter == n)] = counter == n
    distinct: dict[bytes, str] = {}
    for name, mask in found.items():
        distinct.setdefault(mask.tobytes(), name)
    return {name: found[name] for name in distinct.values()}


def flaws(sums: Sums, taps: Taps) -> Iterator[Account]:
    count = max(min(_SCREENED, _MOST_CELLS // taps.x.shape[3]), 8 * LEAST_VALUES)
    wrong = spread(sums.wrong & sums.usable, count // 4)
    is_faulty = sums.wrong.any(axis=0)
    chosen = np.concatenate(
        [wrong, spread(~sums.wrong & sums.usable & is_faulty, count - len(wrong))]
    )
    if len(wrong) < LEAST_VALUES or not taps.sum.weights.name:
        return
    rows, channels = np.divmod(chosen, taps.sum.depth)
    few = Taps(sums.sample, sums.numbers[rows])

    def own(values: Array) -> Array:
        every = np.broadcast_to(values, (len(rows), *few.w.shape[1:]))
        return np.asarray(every[np.arange(len(rows)), *np.divmod(channels, few.w.shape[2])])

    beside = {name: own(_neighbour(few, name)) for name in _NEIGHBOURS}
    operands, shares = _Operands(own(few.x), own(few.w), beside.__getitem__), _shares(taps)
    masks = np.array(list(shares.values()), np.float64).T
    low, high = (end.ravel()[chosen, None] for end in (sums.low, sums.high))
    scored = []
    for flaw in _flaws(taps):
        errors = (flaw.products(operands) - operands.x * operands.w) @ masks * taps.unit
        fits = (low <= errors) & (errors <= high)
        explained = fits[: len(wrong)].mean(axis=0)
        scores = (explained + fits.mean(axis=0)) / 2 * (explained >= _LEAST_SHARE)
        scored.append((float(scores.max()), flaw, list(shares)[int(scores.argmax())]))
    scored.sort(key=lambda each: -each[0])
    for score, flaw, name in scored[:_REPLAYED]:
        if score >= _LEAST_SHARE:
            words = f"for {name}, {flaw.words}" if name else flaw.words
            outputs = replayed(sums, partial(_errors, flaw, shares[name]))
            yield Account("weights", words, look_for(flaw.fault), outputs, True, flaw.fault)


def _errors(flaw: _Flaw, share: Array, taps: Taps) -> Array:
    changes = flaw.products(_Operands(taps.x, taps.w, partial(_neighbour, taps))) - taps.x * taps.w
    return np.asarray((changes @ share.astype(np.int64)).reshape(len(changes), -1))
