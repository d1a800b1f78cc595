"""Clock edges, and what flip-flops would see at them."""

from array import array
from collections.abc import Iterator, Sequence
from operator import itemgetter
from typing import Any

import numpy as np

from refmodel.errors import InputError
from refmodel.fixed import Array
from refmodel.waveforms.names import Part, Variables, listed
from refmodel.waveforms.request import Probe, Request, Sampled, Timescale, Values

_UNKNOWN = 2  # a level, beside 0 and 1
_LIMB = (1 << 64) - 1
_RUN = 1024  # pywellen makes Python objects of each change, and Python reuses about this many
_TIME, _VALUE = itemgetter(0), itemgetter(1)
# VHDL's weak H and L are levels. X, Z, U, W and - are not.
_ONES = str.maketrans("01hlHLxzuwXZUW-", "011010000000000")
_DOUBTS = str.maketrans("01hlHLxzuwXZUW-", "000000111111111")


class Sampler:
    """The edges that a request chooses, and buses at them."""

    def __init__(self, waveform: Any, request: Request) -> None:
        self._variables, self._format = Variables(waveform.all_vars()), str(waveform.file_format)
        scale = waveform.timescale
        self._timescale = Timescale(scale.factor, str(scale.unit)) if scale else Timescale()
        if not request.probes:
            offer = self._variables.offer(request.word_bits)
            raise InputError(f"it is a waveform, so give --signal, --clock and --valid.{offer}")
        self._buses = {
            probe: [self._variables.part(name, probe.options[0]) for name in _names(probe.signal)]
            for probe in request.probes
        }
        if not request.clock:
            likely = listed(self._variables.clocks()) or "none"
            raise InputError(f"give --clock, the clock that samples the bus. Likely ones: {likely}")
        self._clock = self._variables.bit(request.clock, "--clock")
        self._level = int(request.edge == "rising")
        self._edges = _edges(self._clock, self._level)
        self._chosen = self._within_time(request)

    def _within_time(self, request: Request) -> Array:
        """The numbers of those edges."""
        edges, (start, stop) = self._edges, self._timescale.span(request.time)
        problem = f"{self._clock.name} has no {request.edge} edge"
        if not len(edges):
            raise InputError(f"{problem}; name the running clock")
        chosen = np.flatnonzero((edges >= start) & (edges <= stop))
        if not len(chosen):
            first, last = (self._timescale.words(int(edges[at])) for at in (0, -1))
            raise InputError(f"{problem} in --time {request.time}; they run from {first} to {last}")
        return chosen

    def sample(self, probe: Probe) -> Sampled:
        bus, names = self._buses[probe], [] if probe.valid is None else _names(probe.valid)
        valids = [self._variables.bit(name.lstrip("!~"), probe.options[1]) for name in names]
        idle_levels = [int(name[0] in "!~") for name in names]
        numbers, in_doubt = self._counting(valids, idle_levels)
        times, after = self._edges[numbers], None
        if probe.is_register:  # it may change some time after its edge
            ends = np.append(self._edges[1:] - 1, np.uint64(_LIMB))
            after = _doubted(_at(bus, ends[numbers]), in_doubt)
        return Sampled(
            ",".join(part.name for part in bus),
            sum(part.width for part in bus),
            times,
            _doubted(_at(bus, times - 1), in_doubt),
            after,
            in_doubt,
            len(self._chosen),
            self._format,
            self._timescale,
            tuple(part.shown for part in (self._clock, *valids, *bus)),
        )

    def _counting(self, valids: list[Part], idle_levels: list[int]) -> tuple[Array, Array]:
        """The numbers of the edges at which no valid is idle, and at which one is unknown."""
        before = self._edges[self._chosen] - 1
        is_idle, in_doubt = np.zeros(len(before), bool), np.zeros(len(before), bool)
        for valid, idle in zip(valids, idle_levels, strict=True):
            levels = _levels(_at([valid], before))
            is_idle |= levels == idle
            in_doubt |= levels == _UNKNOWN
        counts = ~is_idle & ~in_doubt
        # Until the first word a valid may be unknown, as it is before a reset. And a clock that
        # comes back from a gap in the recording has made no edge.
        in_doubt &= ~is_idle & np.logical_or.accumulate(counts)
        doubts = np.flatnonzero(in_doubt)
        in_doubt[doubts] = _levels(_at([self._clock], before[doubts])) == 1 - self._level
        counts |= in_doubt
        return self._chosen[counts], in_doubt[counts]


def _names(text: str) -> list[str]:
    names = [name.strip() for name in text.strip().strip("{}").split(",") if name.strip()]
    if not names:
        raise InputError(f"{text!r} names no signal; write one such as out_data")
    return names


def _doubted(values: Values, in_doubt: Array) -> Values:
    if not in_doubt.any():
        return values
    unknown = np.zeros_like(values.bits) if values.unknown is None else values.unknown
    unknown[in_doubt] = _LIMB
    return Values(values.bits, unknown)


def _edges(clock: Part, level: int) -> Array:
    """The times at which it comes to this level. Its first value is no edge."""
    signal = clock.variable.signal
    if len(signal) < 2:
        return np.zeros(0, np.uint64)
    times = _alternate_changes(signal, level) if clock.variable.bitwidth == 1 else None
    if times is None:
        times, values = _changes(clock)
        is_at = _levels(values) == level
        times = times[1:][is_at[1:] & ~is_at[:-1]]
    return np.asarray(times[times > signal[0][0]])


def _alternate_changes(signal: Any, level: int) -> Array | None:
    """Every other change, if those are all to this level. It spares reading the rest."""
    times, first = array("Q"), 1 if signal[1][1] == level else 2
    if signal[first - 1][1] not in (1 - level, "x", "u", "z"):
        return None
    for start in range(first, len(signal), 2 * _RUN):
        changes = signal[start : start + 2 * _RUN : 2]
        if set(map(_VALUE, changes)) != {level}:
            return None
        times.fromlist(list(map(_TIME, changes)))
    return np.frombuffer(times, np.uint64)


def _changes(part: Part) -> tuple[Array, Values]:
    signal, times = part.variable.signal, array("Q")

    def runs() -> Iterator[list[Any]]:
        for start in range(0, len(signal), _RUN):
            changes = signal[start : start + _RUN]
            times.fromlist(list(map(_TIME, changes)))
            yield list(map(_VALUE, changes))

    values = _joined([_words(run, part) for run in runs()], part.width)
    return np.frombuffer(times, np.uint64), values


def _at(bus: Sequence[Part], times: Array) -> Values:
    """When all that happens at each of these times has happened."""
    if len(bus) == 1:
        return _part_at(bus[0], times)
    rows: list[list[Array]] = [[], []]
    for part in reversed(bus):
        bits, unknown = _part_at(part, times)
        for row, limbs in zip(rows, (bits, bits * 0 if unknown is None else unknown), strict=True):
            row.append(np.unpackbits(limbs.view(np.uint8), 1, part.width, "little"))
    spare = np.zeros((len(times), -sum(part.width for part in bus) % 64), np.uint8)
    bits, unknown = (np.packbits(np.hstack([*row, spare]), 1, "little").view("<u8") for row in rows)
    return Values(bits, unknown if unknown.any() else None)


def _part_at(part: Part, times: Array) -> Values:
    """By whichever is less to read: the signal's changes, or its value at each time."""
    signal = part.variable.signal
    if 0 < 2 * len(signal) < len(times) and signal[0][0] <= times[0]:
        changed, (bits, unknown) = _changes(part)
        rows = np.searchsorted(changed, times, "right") - 1
        return Values(bits[rows], None if unknown is None else unknown[rows])
    runs = (times[start : start + _RUN].tolist() for start in range(0, len(times), _RUN))
    return _joined([_words(list(map(signal.value_at, run)), part) for run in runs], part.width)


def _words(values: list[Any], part: Part) -> Values:
    """From pywellen's: a number, a string if any bit is no 0 or 1, or None if there is none yet."""
    mask = (1 << part.width) - 1
    if part.variable.bitwidth <= 64:
        try:
            whole = np.frombuffer(array("Q", values), np.uint64)
            return Values((whole >> np.uint64(part.low) & np.uint64(mask))[:, None], None)
        except TypeError:
            pass
    size = 8 * -(-part.width // 64)
    bits, unknown = [], []
    for value in values:
        doubt = 0
        if value is None:
            value, doubt = 0, -1
        elif isinstance(value, str):
            value, doubt = [int(str(value).translate(table), 2) for table in (_ONES, _DOUBTS)]
        bits.append((value >> part.low & mask).to_bytes(size, "little"))
        unknown.append((doubt >> part.low & mask).to_bytes(size, "little"))
    rows = [
        np.frombuffer(b"".join(each), "<u8").reshape(len(values), -1) for each in (bits, unknown)
    ]
    return Values(rows[0], rows[1] if rows[1].any() else None)


def _joined(runs: list[Values], width: int) -> Values:
    bits = np.concatenate([np.zeros((0, -(-width // 64)), np.uint64), *(run.bits for run in runs)])
    if all(run.unknown is None for run in runs):
        return Values(bits, None)
    doubts = [run.bits * 0 if run.unknown is None else run.unknown for run in runs]
    return Values(bits, np.concatenate(doubts))


def _levels(values: Values) -> Array:
    levels = values.bits[:, 0].astype(np.uint8)
    if values.unknown is not None:
        levels[values.unknown[:, 0] != 0] = _UNKNOWN
    return levels
