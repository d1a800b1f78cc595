"""One dump: which layer differs from its description, and how."""

from collections.abc import Callable
from dataclasses import replace
from math import inf
from typing import NamedTuple

from refmodel.compare import Comparison
from refmodel.fitting.bench import Bench, Budget
from refmodel.fitting.choices import simplest, size
from refmodel.fitting.dumps import Dump, NoFit, information
from refmodel.fitting.geometry import Geometry, geometries, read_as
from refmodel.fitting.search import Search
from refmodel.fitting.subject import Changes, Subject
from refmodel.memory import Storage
from refmodel.network import Maps

TRIALS = 2500  # for the likeliest layer and addressing: some seconds
LATER_TRIALS = 600  # for each other one
# A match is no accident if the dump holds this many bits, and this many for each that was fitted.
_LEAST_BITS, _BITS_FOR_EACH = 96, 3


class Suspect(NamedTuple):
    subject: Subject
    maps: Maps
    """What it and the layers after it read."""
    input: Storage | None
    """Of the set's input file, if the subject owns that."""


class Found(NamedTuple):
    bench: Bench
    geometry: Geometry
    changes: Changes
    rivals: list[Changes]


class _Miss(NamedTuple):
    wrong: int
    values: int
    settings: list[str]


def find(
    compared: Comparison,
    dump: Dump,
    suspects: list[Suspect],
    is_last: bool,
    report: Callable[[], None],
) -> Found:
    """The simplest changes to one of the suspects that reproduce the dump."""
    _require_variety(compared, dump)
    misses: list[_Miss] = []
    for subject, maps, input in suspects:
        start: Changes = {}
        if not subject.after and dump.storage.type != subject.rough.output.type:
            start["output.type"] = str(dump.storage.type)
            subject = replace(subject, rough=subject.layer(start))
        for geometry in geometries(subject, maps, dump, input):
            seen = dump.maps(geometry.output)
            _require_bits(compared, held := information(seen), fitted=0)
            budget = Budget(LATER_TRIALS if misses else TRIALS, report)
            bench = Bench(subject, read_as(maps, input, geometry.input), seen, budget)
            search = Search(bench, start | geometry.changes)
            changes = search.run()
            if changes is None:
                wrong = int(bench.wrong(search.nearest).sum())
                misses.append(_Miss(wrong, seen.size, subject.settings(search.nearest)))
                continue
            bench.budget = Budget(inf, report)
            changes, rivals = simplest(bench, changes, is_last and not subject.after)
            _require_bits(compared, held, size(subject, changes))
            return Found(bench, geometry, changes, rivals)
    raise _failure(compared, suspects, misses)


def _require_variety(compared: Comparison, dump: Dump) -> None:
    if compared.unknown and not dump.is_known.all():
        raise NoFit(
            f"{compared.dump} has {compared.unknown:,} unknown values, which no arithmetic "
            "gives; `refmodel compare` shows where."
        )
    if dump.slots.min() == dump.slots.max():
        raise NoFit(
            f"Every value of {compared.dump} is {dump.slots.min()}, which shows nothing of the "
            "arithmetic. Check that the design ran, and loaded its weights."
        )


def _require_bits(compared: Comparison, held: float, fitted: float) -> None:
    needed = _LEAST_BITS + _BITS_FOR_EACH * fitted
    if held < needed:
        raise NoFit(
            f"{compared.dump} has too few different values to tell a match from an accident: "
            f"about {held:.0f} bits, where {needed:.0f} are needed. Simulate more cases."
        )


def _failure(compared: Comparison, suspects: list[Suspect], misses: list[_Miss]) -> NoFit:
    if not misses:
        words = f"No padding or stride gives {compared.layer} the length of its dump."
        return NoFit(f"{words} {compared.length_problem or ''}".strip())
    words = f"No description of {compared.layer} that was tried reproduces {compared.dump}."
    wrong, values, settings = min(misses)
    if 2 * wrong < values:
        words += (
            f" The nearest leaves {wrong:,} of {values:,} values wrong. With vectors for its "
            "settings, `refmodel compare` can look for a bug in the rest."
        )
    else:
        words, settings = words + " Check its weights, its shapes, and how the dump is read.", []
    if len(suspects) > 1:
        names = ", ".join(each.subject.rough.name for each in suspects)
        words += f" Only one of {names} may differ, unless a folder holds a dump of each."
    return NoFit(words, settings)
