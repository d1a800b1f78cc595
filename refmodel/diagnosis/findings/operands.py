"""Which input and which weight each tap really multiplies.

The filters share their taps' addresses, so this needs far fewer cases than a fit of every weight,
and it works where the weights differ from case to case.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from refmodel.datapath import Edge
from refmodel.datapath.moves import PADDING
from refmodel.diagnosis.findings.accounts import Account
from refmodel.diagnosis.findings.sums import Sums
from refmodel.diagnosis.findings.taps import Taps, dot, replayed
from refmodel.diagnosis.findings.wording import counted
from refmodel.faults.kinds import LOOK_FOR
from refmodel.fixed import Array

_STEPS = (1, 2, 3, 4, 8, 16, 32)
_FARTHEST = 3  # rows or columns
_MOST_VALUES = 1 << 18  # of the inputs, or of weights that vary, in the fit
_ROUNDS = 12
_MOST_SOURCES = 3  # in one account
_LEAST_GAIN = 0.02  # of the squared error, that each round must take away

_STALE = "when that buffer is loaded and swapped, against when it is first read"


class _Source(NamedTuple):
    """What some taps may get in place of their own input, or of their own weight."""

    words: str
    fault: str
    look_for: str
    get: Callable[[Taps], Array]
    is_weight: bool = False

    def change(self, taps: Taps) -> Array:
        return self.get(taps) - (taps.w if self.is_weight else taps.x)

    def errors(self, taps: Taps, change: Array) -> Array:
        return dot(taps.x, change) if self.is_weight else dot(change, taps.w)


def _direction(step: int, noun: str, back: str, on: str) -> str:
    return f"{counted(abs(step), noun)} {on if step > 0 else back}" if step else ""


def _other_channel(step: int, taps: Taps) -> Array:
    x = taps.x.reshape(len(taps.x), -1, taps.shape[1] * taps.shape[2])
    return np.roll(x, -step, axis=1).reshape(taps.x.shape)


def _other_case(step: int, taps: Taps) -> Array:
    cases = taps.at.case + step
    x = taps.read(taps.stored, at=taps.at._replace(case=cases % len(taps.stored)))
    empty = taps.read(taps.stored[:1] * 0, at=taps.at._replace(case=cases * 0))
    return np.where(((cases < 0) | (cases >= len(taps.stored)))[..., None], empty, x)


def _run_on(taps: Taps) -> Array:
    """The address runs on past the map, into the channel or the case before or after."""
    (channels, rows, columns), at = taps.stored.shape[1:], taps.at
    row = taps.gather.reads[0].T[:, at.row.ravel()][:, None]
    column = taps.gather.reads[1].T[:, at.column.ravel()][None]
    planes = at.case.ravel() * channels + np.arange(channels).reshape(-1, 1, 1, 1)
    address = (planes * rows + row) * columns + column
    stored = taps.stored.ravel().take(address, mode="clip") * (address >= 0)
    values = taps.sum.operands[0].chain(stored * (address < taps.stored.size)).astype(np.int64)
    return values.reshape(taps.sum.groups, 1, -1, len(at.case)).transpose(3, 0, 1, 2)


def _side(name: str, taps: Taps) -> Array:
    """The cells that lie beyond one side of the map, as the inputs have them."""
    rows, columns = taps.gather.shape[1:]
    row = taps.gather.reads[0][taps.at.row.ravel()][:, :, None]
    column = taps.gather.reads[1][taps.at.column.ravel()][:, None]
    sides = {"top": row < 0, "bottom": row >= rows, "left": column < 0, "right": column >= columns}
    cells = np.broadcast_to(sides[name], (len(row), *taps.shape[1:])).reshape(len(row), -1)
    return np.tile(cells, taps.shape[0])[:, None, None]


def _padded(side: str, changes: dict[str, Any], taps: Taps) -> Array:
    other = taps.read(taps.stored, replace(taps.gather, **changes))
    return np.where(_side(side, taps), other, taps.x)


def _other_frame(side: str, step: int, taps: Taps) -> Array:
    """In place of padding, a line buffer holds the far rows of the case before or after."""
    cases, round_the_map = taps.at.case + step, replace(taps.gather, edge=Edge.OPPOSITE)
    stale = taps.read(taps.stored, round_the_map, taps.at._replace(case=cases % len(taps.stored)))
    is_there = ((cases >= 0) & (cases < len(taps.stored)))[..., None]
    is_read = _side(side, taps) & ~_side("left", taps) & ~_side("right", taps) & is_there
    return np.where(is_read, stale, taps.x)


def _padding_sources(taps: Taps) -> Iterator[_Source]:
    def padding(words: str, get: Callable[[Taps], Array]) -> _Source:
        return _Source(words, "padding", LOOK_FOR["padding"], get)

    ways: dict[str, dict[str, Any]] = {
        "a stored 0": {"fill": 0, "edge": Edge.PADDING},
        "the nearest pixel": {"edge": Edge.NEAREST},
        "the opposite edge": {"edge": Edge.OPPOSITE},
        "the neighbouring row": {"edge": Edge.NEXT_ROW},
    }
    for side in (side for side in ("top", "bottom", "left", "right") if _side(side, taps).any()):
        for name, changes in ways.items():
            yield padding(f"read {name} for the {side} padding", partial(_padded, side, changes))
        if side in ("top", "bottom"):
            step, name = (-1, "previous case's last") if side == "top" else (1, "next case's first")
            words = f"read the {name} rows for the {side} padding"
            yield padding(words, partial(_other_frame, side, step))
    yield padding("read on into the neighbouring addresses, in place of padding", _run_on)


def _padding(taps: Taps) -> Array:
    cells = (taps.gather.pixels(taps.at) == PADDING).reshape(-1, len(taps.at.case)).T
    return np.tile(cells, taps.shape[0])[:, None, None]


def _input_sources(taps: Taps) -> Iterator[_Source]:
    def address(words: str, get: Callable[[Taps], Array]) -> _Source:
        look_for = "the input address of those taps, and the delays in the line buffer"
        return _Source(words, "window_offset", look_for, get)

    if taps.gather.window and not taps.gather.moves and _padding(taps).any():
        yield from _padding_sources(taps)
    yield _Source("add nothing", "tap_dropped", LOOK_FOR["tap_dropped"], lambda t: t.x * 0)
    yield _Source("read a stored 0", "padding", LOOK_FOR["padding"], lambda t: t.read(t.stored * 0))
    yield _Source("are added twice", "address", LOOK_FOR["tap_dropped"], lambda t: t.x * 2)
    yield _Source("are subtracted", "signedness", LOOK_FOR["signedness"], lambda t: -t.x)
    if len(taps.stored) > 1:
        for step, name in ((-1, "previous"), (1, "next")):
            yield _Source(
                f"read the {name} case's input", "address", _STALE, partial(_other_case, step)
            )
    if taps.gather.window and not taps.gather.moves:
        rows, columns = taps.gather.shape[1:]
        near = range(-_FARTHEST, _FARTHEST + 1)
        for down, right in sorted(product(near, near), key=lambda s: abs(s[0]) + abs(s[1]))[1:]:
            if abs(down) < rows and abs(right) < columns and abs(down * right) <= 1:
                ways = (
                    _direction(down, "row", "up", "down"),
                    _direction(right, "column", "to the left", "to the right"),
                )
                words = f"read the input {' and '.join(filter(None, ways))}"
                yield address(words, partial(Taps.moved, down=down, right=right))
    for step in (sign * n for n in _STEPS for sign in (-1, 1) if n < taps.gather.map_shape[0]):
        noun = "channel" if taps.gather.window else "place"
        words = f"read the input {_direction(step, noun, 'earlier', 'later')}"
        yield address(words, partial(_other_channel, step))


def _rolled(axis: int, step: int, taps: Taps) -> Array:
    w = taps.w.reshape(len(taps.w), -1, taps.w.shape[3])
    return np.roll(w if axis else w.reshape(len(w), -1), -step, axis=1).reshape(taps.w.shape)


def _weight_sources(taps: Taps) -> Iterator[_Source]:
    def address(words: str, get: Callable[[Taps], Array]) -> _Source:
        return _Source(f"use the weight {words}", "address", LOOK_FOR["address"], get, True)

    if not taps.sum.weights.name:
        return
    if len(taps.weights_by_case) > 1:
        words = "use the previous case's weights"
        yield _Source(words, "address", _STALE, lambda t: t.weights(cases_back=1), True)
        words = "use the first case's weights"
        yield _Source(words, "address", _STALE, lambda t: t.weights_by_case[:1], True)
    _, rows, columns = taps.shape
    sizes = {*_STEPS, columns, *(n * rows * columns for n in _STEPS)}
    for step in (sign * n for n in sorted(sizes) for sign in (-1, 1)):
        if abs(step) < taps.w.shape[3]:
            yield address(
                _direction(step, "address", "earlier", "later"), partial(_rolled, 0, step)
            )
        if abs(step) in _STEPS and abs(step) < taps.sum.depth:
            words = f"of {_direction(step, 'filter', 'earlier', 'later')}"
            yield address(words, partial(_rolled, 1, step))


def _floats(values: Array) -> Array:
    return np.ascontiguousarray(values, np.float64)


class _Search:
    """Gives each tap the source that takes away most of the error, a source at a time."""

    def __init__(self, sums: Sums, rows: Array) -> None:
        self.taps = taps = Taps(sums.sample, sums.numbers[rows])
        self.sources = [*_input_sources(taps), *_weight_sources(taps)]
        self._x, self._w = _floats(taps.x), _floats(taps.w)
        self._changes = [_floats(source.change(taps)) for source in self.sources]
        self._usable = sums.usable[rows].astype(np.float64)
        self.left = sums.errors[rows] / taps.unit
        squares = (change**2 for change in self._changes)
        self._sizes = self._by_tap(self._usable, self._x**2, self._w**2, squares)
        self.owner = np.full(self._x.shape[3], -1)

    def _by_tap(self, factors: Array, x: Array, w: Array, changes: Iterable[Array]) -> Array:
        """[source, tap]: the sum over the outputs of a factor times what a source changes."""
        x, factors = x[:, :, 0], factors.reshape(*x.shape[:2], -1)
        if len(w) == 1:  # for a change of the inputs, and for one of the weights
            by_input = np.ascontiguousarray((factors.swapaxes(0, 1) @ w[0]).swapaxes(0, 1))
            by_weight = (factors.transpose(1, 2, 0) @ x.swapaxes(0, 1))[None]
        else:
            by_input, by_weight = (
                (factors[:, :, None] @ w)[:, :, 0],
                factors[..., None] * x[:, :, None],
            )
        found = []
        for source, change in zip(self.sources, changes, strict=True):
            shared = by_weight if source.is_weight else by_input[:, :, None]
            found.append(np.einsum("pgft,pgft->t", *np.broadcast_arrays(shared, change)))
        return np.array(found)

    def _pulls(self) -> Array:
        """[source, tap]: how far each change lies along the error that is left."""
        return self._by_tap(self.left, self._x, self._w, self._changes)

    def _errors(self, n: int, chosen: Array) -> Array:
        x, w = self._x, self._w
        x, w = (x, self._changes[n]) if self.sources[n].is_weight else (self._changes[n], w)
        return (dot(x * chosen, w) if x.size < w.size else dot(x, w * chosen)) * self._usable

    def _blocks(self, gains: Array) -> Iterator[Array]:
        """Taps that gain by themselves, and whole channels, rows, columns and cells that do."""
        gains = gains.reshape(self.taps.shape)
        yield np.ones(gains.size, bool)
        for axes in ((1, 2), (0, 2), (0, 1), (0,), ()):
            totals = gains.sum(axis=axes, keepdims=True)
            for least in (0, totals.max() / 2, totals.max() * 0.999):
                yield np.broadcast_to(totals > least, gains.shape).ravel()
        for block in (2, 4, 8, 16, 32):  # the last, partly filled tile
            channels = np.arange(len(gains)) >= len(gains) - (len(gains) % block or block)
            yield channels.repeat(gains[0].size)

    def run(self) -> None:
        for _ in range(_ROUNDS):
            is_free, before = self.owner < 0, float((self.left**2).sum())
            gains = (2 * self._pulls() - self._sizes) * is_free
            by_total = np.argsort(-gains.clip(0).sum(axis=1), kind="stable")
            by_peak = np.argsort(-gains.max(axis=1), kind="stable")
            best, least = None, before * (1 - _LEAST_GAIN)
            for n in dict.fromkeys((*by_total[:_MOST_SOURCES], *by_peak[:_MOST_SOURCES])):
                blocks = {(b & is_free).tobytes(): b & is_free for b in self._blocks(gains[n])}
                for chosen in blocks.values():
                    left = self.left - self._errors(n, chosen)
                    if (size := float((left**2).sum())) < least:
                        best, least = (n, chosen, left), size * (1 - _LEAST_GAIN / 2)
            if best is None:
                return
            self.owner[best[1]], self.left = best[0], best[2]
            self._give_back()
            if len(set(self.owner.tolist()) - {-1}) > _MOST_SOURCES or self.owner.min() >= 0:
                return

    def words(self, n: int) -> str:
        """Taps that a source would leave as they are count as its own, if that makes them all."""
        chosen, is_idle = self.owner == n, self._sizes[n] == 0
        which = "" if (chosen | is_idle).all() else f" of {self.taps.named(chosen & ~is_idle)}"
        return f"the taps{which} {self.sources[n].words}"

    def _give_back(self) -> None:
        """Taps that were taken along with others, and do harm."""
        for n in np.unique(self.owner[self.owner >= 0]):
            gains = (-2 * self._pulls()[n] - self._sizes[n]) * (self.owner == n)
            chosen = gains > gains.max() / 2
            if gains.max() > 0:
                left = self.left + self._errors(n, chosen)
                if (left**2).sum() < (self.left**2).sum():
                    self.owner[chosen], self.left = -1, left


def sources(sums: Sums, taps: Taps) -> Iterator[Account]:
    rows = np.flatnonzero(sums.usable.any(axis=1))
    size = max(taps.x[0].size, taps.w[0].size if len(taps.w) > 1 else 0)
    rows = rows[:: -(-len(rows) * size // _MOST_VALUES) or 1]
    if not sums.errors[rows].any():
        return
    search = _Search(sums, rows)
    search.run()
    used = [(search.sources[n], search.owner == n) for n in np.unique(search.owner) if n >= 0]

    def errors(taps: Taps) -> Array:
        return np.sum([s.errors(taps, s.change(taps) * chosen) for s, chosen in used], axis=0)  # type: ignore[no-any-return]

    if 0 < len(used) <= _MOST_SOURCES and sums.is_promising(errors(taps) * taps.unit):
        words = "; ".join(search.words(n) for n in np.unique(search.owner) if n >= 0)
        first = used[0][0]
        fault = first.fault if len(used) == 1 else None
        yield Account("weights", words, first.look_for, replayed(sums, errors), True, fault)


def constants(sums: Sums, taps: Taps) -> Iterator[Account]:
    """One number that is added to every weight, every input, or every cell of padding."""
    ways: list[tuple[str, str, Callable[[Taps], Array]]] = [
        ("every weight", "the weights' zero point", lambda t: dot(t.x, t.w * 0 + 1)),
        ("every input", "the input's zero point", lambda t: dot(t.x * 0 + 1, t.w)),
        ("the padding", LOOK_FOR["padding"], lambda t: dot(_padding(t) + t.x * 0, t.w)),
        (
            "every input but the padding",
            "the input's zero point",
            lambda t: dot(~_padding(t) + t.x * 0, t.w),
        ),
    ]
    for name, look_for, pattern in ways if _padding(taps).any() else ways[:2]:
        unit = pattern(taps) * taps.unit
        amount = round((unit * sums.errors).sum() / max((unit**2 * sums.usable).sum(), 1))
        if amount and sums.is_promising(amount * unit):
            outputs = replayed(sums, partial(_times, amount, pattern))
            yield Account(
                "weights", f"{name} counts as off by {amount:+,}", look_for, outputs, True
            )


def _times(amount: int, pattern: Callable[[Taps], Array], taps: Taps) -> Array:
    return amount * pattern(taps)
