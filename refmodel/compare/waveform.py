"""A waveform as the dump: its bus in place of a file's words, and its accumulator."""

from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

from refmodel import limits
from refmodel.compare.dumps import Reading
from refmodel.compare.result import Comparison, Comparisons, Difference
from refmodel.errors import InputError, located
from refmodel.fixed import MapSpec
from refmodel.memory import Selection, Storage
from refmodel.order import Order
from refmodel.vectorset import VectorSet
from refmodel.waveforms import accumulators
from refmodel.waveforms.gtkwave import write_save_file
from refmodel.waveforms.loading import is_waveform, load
from refmodel.waveforms.request import Probe, Request, Sampled
from refmodel.waveforms.words import BusWords

_FORMATS = (None, "vcd", "fst", "ghw")
_OPTIONS = ("signal", "accumulator", "enable", "clock", "edge", "time")


def sampled(
    vectors: VectorSet, layer: str, path: Path, how: Reading, cases: int
) -> tuple[Reading, Comparison | None]:
    """The reading that has the bus's words in it, and the accumulator's comparison.

    For a dump that is no waveform, the reading is as it was.
    """
    if not is_waveform(path):
        if given := [name for name in _OPTIONS if getattr(how, name) is not None]:
            raise InputError(f"{path} is no VCD, FST or GHW file; give one, or drop --{given[0]}")
        return how, None
    if how.format not in _FORMATS or how.column or how.radix:
        raise InputError(
            f"{path} is a waveform; give --signal, and no --format, --column or --radix"
        )
    if how.enable is not None and how.accumulator is None:
        raise InputError("--enable is the accumulator's; give --accumulator too, or use --valid")
    if how.valid is not None and how.accumulator is not None and how.signal is None:
        raise InputError("--valid is for --signal; the accumulator takes --enable")
    how, probes = replace(how, format="waveform"), []
    storage = how.storage(vectors, layer)
    if how.signal is not None:
        probes.append(Probe(how.signal, how.valid))
    if how.accumulator is not None:
        probes.append(Probe(how.accumulator, how.enable, is_register=True))
    request = Request(tuple(probes), how.clock, how.edge or "rising", how.time, storage.width)
    buses = load(path, request)
    if how.signal is not None:
        how = replace(how, bus=BusWords(buses[0]))
        with located(path):
            BusWords(buses[0]).require_suited(storage)
    if how.accumulator is None:
        return how, None
    return how, _accumulator(vectors, layer, path, buses[-1], cases)


@dataclass
class _Steps(Comparison):
    """Its words are the accumulator's enabled clocks."""

    check: accumulators.Check | None = None

    @property
    def length_problem(self) -> str | None:
        assert self.check and self.waveform
        if self.words == self.expected_words:
            return None
        problem = (
            f"{self.waveform.name} is enabled at {self.words:,} edges, not {self.expected_words:,} "
            f"(if {self.check.words}). Check --enable and --time"
        )
        cases, rest = divmod(self.words, self.storage.depth)
        is_first_cases = 0 < cases < self.cases and not rest
        return f"{problem}, or give --cases {cases}." if is_first_cases else f"{problem}."

    def as_json(self) -> dict[str, Any]:
        assert self.check
        found = super().as_json()
        found["first"] = [
            own | step for own, step in zip(found["first"], self.check.first, strict=True)
        ]
        return found | {"timing": self.check.words}


def _accumulator(vectors: VectorSet, name: str, path: Path, bus: Sampled, cases: int) -> Comparison:
    partials = vectors.partials.get(name)
    layer = partials.layer if partials else vectors.network[name]
    check = accumulators.check(vectors, layer, bus, cases, partials.loops if partials else None)
    type = accumulators.sum_type(layer, min(bus.width, limits.STORED_BITS))
    result = _Steps(
        f"{layer.name}.accumulator",
        MapSpec(layer.output.shape, type),
        path,
        Storage(type, Order.plain(("step",), (check.per_case,)), "waveform"),
        Selection(),
        vectors.manifest.first_case,
        cases,
        vectors.cases,
        words=len(bus.times),
        compared=check.compared,
        mismatches=check.mismatches,
        unknown=check.unknown,
        cases_wrong=len(check.wrong_cases),
        first_wrong_cases=list(check.wrong_cases)[: len(check.first)],
        by_element=check.by_element,
        waveform=bus,
        remark=_first_words(check, bus),
        check=check,
    )
    shared = ("case", "channel", "height", "width", "expected", "actual", "text", "time")
    for step in check.first:
        facts = {key: step[key] for key in shared}
        result.first.append(Difference(line=None, word=step["step"], lane=0, unfit=False, **facts))
    return result


def _first_words(check: accumulators.Check, bus: Sampled) -> str:
    timing = f"Here {check.words}."
    if not check.first:
        return timing
    step = check.first[0]
    work = f"adds the bias {step['weight']}"
    if step["tap"]:
        work = (
            "is at the tap channel {}, i {}, j {}".format(*step["tap"])
            + f", with input {step['input']}, weight {step['weight']} and product {step['product']}"
        )
    actual = step["text"] if step["actual"] is None else step["actual"]
    return (
        f"It first goes wrong at time {bus.timescale.words(step['time'])}, enabled edge "
        f"{step['step']:,}: case {step['case']}, channel {step['channel']}, row {step['height']}, "
        f"column {step['width']}. The model {work}, and has {step['expected']}, not {actual}. "
        + timing
    )


def write_gtkw(results: Comparisons, out: str | PathLike[str], force: bool = False) -> None:
    """Write a GTKWave save file of the sampled signals, with markers at the first errors."""
    buses = [each.waveform for each in results.layers if each.waveform]
    if not buses:
        raise InputError(f"{results.deciding.dump} is no waveform; give one, or drop --gtkw")
    errors = [d.time for each in results.layers for d in each.first if d.time is not None]
    write_save_file(Path(out), results.deciding.dump, buses, errors, force)
