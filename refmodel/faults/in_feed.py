"""Faults in which input values a window reads."""

from collections.abc import Callable, Iterator
from functools import partial
from math import prod
from typing import Any

import numpy as np

from refmodel.faults.arrangement import misreadings
from refmodel.faults.datapath import PADDING, Address, Datapath, Positions, address
from refmodel.faults.fault import Fault, Subject
from refmodel.faults.in_back import Edit
from refmodel.fixed import Array

_WINDOWED = ("conv", "pool")
_GRADED_TAPS, _GUESSED_TAPS = 1024, 4608


def _feed(**changes: Any) -> Edit:
    return lambda path: path.with_feed(**changes)


def dropped_taps(subject: Subject) -> Iterator[Fault]:
    nest, feed = subject.layer.nest, subject.model.feed
    if nest is None or prod(nest.shape[3:]) == 1:
        return
    channels, rows, columns = shape = nest.shape[3:]
    cells = (subject.layer.source.shape[0], feed.rows.shape[1], feed.columns.shape[1])

    def fault(name: str, *where: int | slice, graded: bool = True) -> Fault:
        edit = partial(_dropping, shape, where, cells)
        return Fault("tap_dropped", f"{{}} leaves out {name}", edit, graded=graded)

    every = slice(None)
    for n, graded in _some(rows * columns):
        i, j = divmod(n, columns)
        yield fault(f"kernel row {i}, column {j}", every, i, j, graded=graded)
    if min(rows, columns) > 1:
        yield from (fault(f"kernel row {i}", every, i) for i in range(rows))
        yield from (fault(f"kernel column {j}", every, every, j) for j in range(columns))
    for c, graded in _some(channels):
        yield fault(
            f"input {c}" if subject.op == "dense" else f"input channel {c}", c, graded=graded
        )
    tails = {count for tile in (2, 4, 8, 16, 32, 64) for count in (tile, channels % tile)}
    for count in sorted(count for count in tails if 1 < count < channels - 1):
        name = f"its last {count} input{'s' if subject.op == 'dense' else ' channels'}"
        yield fault(name, slice(-count, None), graded=False)
    if channels > 2 and subject.op == "conv":
        yield fault("every input channel but the last", slice(-1))
        yield fault("every input channel but the first", slice(1, None))
    for n, graded in _some(prod(shape)) if min(channels, rows * columns) > 1 else ():
        c, i, j = map(int, np.unravel_index(n, shape))
        yield fault(f"channel {c}, kernel row {i}, column {j}", c, i, j, graded=graded)


def _some(count: int) -> list[tuple[int, bool]]:
    """Which of several taps to drop, and whether each is graded: all, or an even spread."""
    graded = {n * (count - 1) // (_GRADED_TAPS - 1) for n in range(min(count, _GRADED_TAPS))}
    graded = graded if count > _GRADED_TAPS else set(range(count))
    guessed = graded if count > _GUESSED_TAPS else range(count)
    return [(n, n in graded) for n in sorted(guessed)] if count > 1 else []


def _dropping(
    taps: tuple[int, ...], where: tuple[int | slice, ...], cells: tuple[int, ...], path: Datapath
) -> Datapath:
    by_group = np.zeros((prod(cells) // prod(taps), *taps), bool)
    by_group[(slice(None), *where)] = True
    return path.with_feed(dropped=by_group.reshape(cells))


def paddings(subject: Subject) -> Iterator[Fault]:
    feed, source, fields = subject.model.feed, subject.layer.source, subject.layer.fields
    size = rows, columns = source.shape[1:]
    inside = partial(address, size, False)
    reaches_out = [
        reads.min() < 0 or reads.max() >= n
        for reads, n in ((feed.rows, rows), (feed.columns, columns))
    ]
    if subject.op not in _WINDOWED or not any(reaches_out):
        return
    is_conv = subject.op == "conv"
    is_edge = is_conv and fields.pad_mode == "edge"
    ours = (
        "the nearest value"
        if is_edge
        else "the zero point"
        if feed.pad == source.zero_point
        else str(feed.pad)
    )
    is_max = not is_conv and fields.mode == "max"
    ours = "a value that never wins" if is_max else ours
    likely, (low, high) = (0, source.zero_point), source.type.range
    for value in dict.fromkeys((*likely, low, high, max(-1, low))):
        if is_edge or value != feed.pad:
            text = f"{{}} pads with {value}, not {ours}"
            yield Fault(
                "padding",
                text,
                _feed(pad=value, address=inside),
                (f"pad_value={value}",) * is_conv,
                value in likely,
            )
    if not is_edge:
        yield Fault(
            "padding",
            "{} repeats the edge in place of padding",
            _feed(address=partial(address, size, True)),
            ("pad_mode=edge",) * is_conv,
            equivalent="a repeated value is in the window already" if is_max else None,
        )

    def circular(row: Array, column: Array) -> Array:
        return inside(row % rows, column % columns)

    def mirrored(row: Array, column: Array) -> Array:
        return inside(
            rows - 1 - abs(rows - 1 - abs(row)), columns - 1 - abs(columns - 1 - abs(column))
        )

    def runs_on(row: Array, column: Array) -> Array:
        place = row * columns + column
        return np.where((place >= 0) & (place < rows * columns), place, PADDING)

    def runs_on_in_rows(row: Array, column: Array) -> Array:
        return np.where((row >= 0) & (row < rows), runs_on(row, column), PADDING)

    yield Fault(
        "padding", "{} reads the opposite edge in place of padding", _feed(address=circular)
    )
    yield Fault(
        "padding", "{} mirrors the map in place of padding", _feed(address=mirrored), graded=False
    )
    if reaches_out[1] and rows > 1:
        text = "{} reads the neighbouring row in place of the padding at the sides"
        yield Fault("padding", text, _feed(address=runs_on_in_rows))
        yield Fault(
            "padding", f"{text}, even from outside the map", _feed(address=runs_on), graded=False
        )
    top, left = -int(feed.rows.min()), -int(feed.columns.min())
    if max(top, left) > 1:
        text = "{} pads only below and to the right"
        yield Fault("padding", text, _feed(rows=feed.rows + top, columns=feed.columns + left))


def offsets(subject: Subject) -> Iterator[Fault]:
    feed, (_, rows, columns) = subject.model.feed, subject.layer.source.shape
    if subject.layer.nest and subject.layer.source.size > 1:
        for step, word in ((1, "next"), (-1, "previous")):
            text = f"{{}} reads each input from the {word} address"
            yield Fault("window_offset", text, _feed(rearrange=partial(_rolled, step)))
    if subject.op not in _WINDOWED:
        return
    steps = [(0, 1), (0, -1), (1, 0), (-1, 0), (1, 1), (-1, -1), (1, -1), (-1, 1)]
    steps += [(2 * down, 2 * right) for down, right in steps[:6]]
    for down, right in steps:
        if abs(down) >= rows or abs(right) >= columns:
            continue
        moves = [f"{abs(down)} {'down' if down > 0 else 'up'}"] * bool(down)
        moves += [f"{abs(right)} to the {'right' if right > 0 else 'left'}"] * bool(right)
        text, graded = f"{{}}'s window is {' and '.join(moves)}", max(abs(down), abs(right)) == 1
        moved = {"rows": feed.rows + down, "columns": feed.columns + right}
        yield Fault(
            "window_offset", text, _feed(**moved), _moved_padding(subject, down, right), graded
        )
        for words, outside in _beyond_the_edge(rows, columns):
            yield Fault(
                "window_offset", f"{text}, {words}", _feed(**moved, address=outside), graded=False
            )
        shifted = partial(_shifted, down, right, feed.address)
        if (feed.places(Positions.everywhere(1, *feed.outputs)) == PADDING).any():
            yield Fault(
                "window_offset",
                f"{text}, but not its padding",
                _feed(address=shifted),
                graded=False,
            )

    axes = (feed.rows, feed.columns)
    unit_stride = [np.arange(len(reads))[:, None] + reads[0] for reads in axes]
    undilated = [reads[:, :1] + np.arange(reads.shape[1]) for reads in axes]
    for name, (new_rows, new_columns) in (("stride", unit_stride), ("dilation", undilated)):
        if (new_rows != feed.rows).any() or (new_columns != feed.columns).any():
            yield Fault(
                "window_offset",
                f"{{}} ignores its {name}",
                _feed(rows=new_rows, columns=new_columns),
            )


def _moved_padding(subject: Subject, down: int, right: int) -> tuple[str, ...]:
    """Padding that is moved from one side to the other moves a convolution's window."""
    if subject.op != "conv":
        return ()
    sides: list[int] = np.add(
        subject.model.mac.window.padding, (-down, -right, down, right)
    ).tolist()
    return (f"padding={sides}".replace(" ", ""),) * (min(sides) >= 0)


def _beyond_the_edge(rows: int, columns: int) -> list[tuple[str, Address]]:
    return [
        ("and wraps round the map", lambda row, column: row % rows * columns + column % columns),
        ("and stops at the edge", partial(address, (rows, columns), True)),
        (
            "and runs on into the next row",
            lambda row, column: (row * columns + column) % (rows * columns),
        ),
    ]


def _shifted(down: int, right: int, usual: Address, rows: Array, columns: Array) -> Array:
    return np.where(usual(rows, columns) == PADDING, PADDING, usual(rows + down, columns + right))


def _rolled(step: int, x: Array) -> Array:
    return np.roll(x.reshape(len(x), -1), -step, axis=1).reshape(x.shape)


def _first_channel(x: Array) -> Array:
    return np.broadcast_to(x[:, :1], x.shape)


def channels(subject: Subject) -> Iterator[Fault]:
    if subject.op == "pool" and subject.layer.source.shape[0] > 1:
        text = "{} pools input channel 0 for every output channel"
        yield Fault("pool_channel", text, _feed(rearrange=_first_channel))
        for step, word in ((1, "next"), (-1, "previous")):
            roll = partial(np.roll, shift=-step, axis=1)
            yield Fault(
                "pool_channel",
                f"{{}} pools the {word} channel",
                _feed(rearrange=roll),
                graded=False,
            )
    if subject.op == "conv" and subject.layer.source.shape[0] > 1:
        text = "{} reads input channel 0 for every channel"
        yield Fault("address", text, _feed(rearrange=_first_channel), graded=False)
    for kind, words, read in misreadings(subject.files.get("input")):
        reason = "each window still has the same values" if _keeps_windows(subject, read) else None
        yield Fault(kind, f"{{}} reads its input {words}", _feed(rearrange=read), equivalent=reason)


def _keeps_windows(subject: Subject, read: Callable[[Array], Array]) -> bool:
    """Whether a pool over whole maps, in which order is nothing, gets each map's own values."""
    layer, shape = subject.layer, subject.layer.source.shape
    if subject.op != "pool" or layer.fields.kernel != shape[1:] or layer.fields.float_scales:
        return False
    is_one_window = layer.output.shape[1:] == (1, 1) and subject.model.feed.rows[0, 0] == 0
    numbers = np.arange(1, prod(shape) + 1).reshape(1, *shape)
    stays = np.array_equal(np.sort(read(numbers).reshape(shape[0], -1)).ravel(), numbers.ravel())
    return bool(
        is_one_window
        and subject.model.feed.columns[0, 0] == 0
        and subject.model.core.is_linear
        and stays
    )


FAMILIES = (dropped_taps, paddings, offsets, channels)
