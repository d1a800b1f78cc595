"""`compare`, from Python."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from refmodel import memory
from refmodel.compare import more_vectors, waveform
from refmodel.compare.advice import advise
from refmodel.compare.dumps import Reading, spooled
from refmodel.compare.folders import Folder, identity, own_files
from refmodel.compare.matching import match, stream_of
from refmodel.compare.result import Comparison, Comparisons
from refmodel.diagnosis.findings.wording import some
from refmodel.diagnosis.mismatch import Mismatch, has_large_maps
from refmodel.errors import InputError
from refmodel.network import Network
from refmodel.network.partials import SUFFIX
from refmodel.vectorset import VectorSet
from refmodel.vectorset.files import map_layout
from refmodel.vectorset.opened import tensor_name

_RADICES = ("hex", "dec", "bin", "real")
_CLEARLY_BETTER = 4  # another reading is offered if it leaves this many times fewer mismatches
_MUCH_WRONG = 16  # and if over one value in this many is wrong without it
_COPIES_DIFFER = (
    "the dump's overlapping tiles disagree where they share an element; look at the edges of a "
    "tile, and at the dump's layout, lane order and first word"
)
_SPARE_SLOTS = 1 << 24  # of an overlong dump, that the diagnosis still looks at


def compare_dump(
    vectors: VectorSet | str | PathLike[str],
    dump: str | PathLike[str],
    *,
    layer: str | None = None,
    cases: int | None = None,
    diagnose: bool = True,
    **reading: Any,
) -> Comparisons:
    """Compare a dump, or a folder of dumps named after layers, and name the cause of a mismatch.

    `reading` takes the fields of `Reading`: format, layout, lanes, lane_order, skip, count, ...
    """
    opened, path, how = VectorSet.of(vectors), Path(dump), Reading(**reading)
    network = opened.network
    last = opened.result(layer) if layer else network.layers[-1].name
    if cases is not None and not 0 < cases <= opened.cases:
        raise InputError(f"--cases is {cases:,}, but the set has {opened.cases:,}")
    if not (path.is_dir() or path.is_file()):
        if path.exists():
            raise InputError(f"{path} is a pipe or a device; save the dump to a file first")
        raise InputError(f"{path} does not exist; did the simulation write its dump there?")
    cases = cases or opened.cases
    required = [last] if layer else network.outputs
    how, accumulator = waveform.sampled(opened, last, path, how, cases)
    if accumulator is not None and how.bus is None:
        return Comparisons([accumulator])
    if path.is_dir():
        result = _compared_folder(opened, path, required, how, cases)
    else:
        result = Comparisons([_compared_file(opened, last, path, how, cases)])
    compared = {each.layer for each in result.layers}
    result.lacks = [name for name in required if name not in compared]
    heads = network.outputs
    if len(heads) > 1:
        result.not_compared += [n for n in heads if n not in {*compared, *result.not_compared}]

    wrong = result.first_wrong
    if accumulator is not None:
        result.layers.append(accumulator)
    if wrong is None or not wrong.mismatches:
        return result
    how = replace(how, format=wrong.storage.format)
    if layer is None and path.is_file():
        _require_the_right_layer(opened, wrong, how)
    if diagnose and wrong.passes:
        wrong.hint = wrong.passes.hint()
    elif diagnose:
        right = [each.layer for each in result.layers if each.match and each.layer in network.specs]
        cleared = {n for name in right for n in _ancestors(network, name)}
        _diagnose(opened, wrong, _ancestors(network, wrong.layer) - cleared | {wrong.layer})
    advise(wrong, how, partial(_attempt, opened, wrong.layer, wrong.dump, cases=cases))
    return result


def _compared_file(
    vectors: VectorSet, layer: str, path: Path, how: Reading, cases: int
) -> Comparison:
    """The golden file may be named outright, as a smoke test, but not through a link."""
    is_own = identity(path) in own_files(vectors)
    is_outright = path.name in vectors.manifest.files and path.parent.samefile(vectors.folder)
    if is_own and not is_outright:
        raise InputError(
            f"{path} is a link to a file of the set; give the file that the design wrote"
        )
    result = _compared(vectors, layer, path, how, cases)
    result.is_own_file = is_own and result.match
    return result


def _compared_folder(
    vectors: VectorSet, path: Path, required: list[str], how: Reading, cases: int
) -> Comparisons:
    """The layers up to the last required one."""
    order, last = list(vectors.results), required[-1]
    names = order[: order.index(last + SUFFIX if last + SUFFIX in order else last) + 1]
    folder = Folder.of(
        path, vectors, partial(_matches, vectors, how=Reading(), cases=vectors.cases)
    )
    result = Comparisons(
        [_compared(vectors, n, folder.dumps[n], how, cases) for n in names if n in folder.dumps],
        not_compared=[name for name in names if name not in folder.dumps],
        ignored=[file.name for file in folder.unnamed],
        golden=[file.name for file in folder.golden],
    )
    if not result.layers:
        problem = f"{path} holds no dump of {last} or of a layer before it"
        if result.golden:
            problem += f" ({some(result.golden)}: taken for golden files)"
        remedy = f"name one after its layer, such as dut_{last}.txt, or give the file itself"
        if folder.unnamed:
            remedy += f", such as {folder.unnamed[0]}"
        raise InputError(f"{problem}; {remedy}")
    for each in result.layers:
        each.is_one_of_several = len(result.layers) > 1
    if result.match and all(name in folder.dumps for name in required):
        # What matched may be a copy of the golden file, and the design's own dump one of these.
        for file in folder.unnamed:
            if not any(_matches(vectors, name, file, how, cases) for name in reversed(order)):
                raise InputError(
                    f"{result.deciding.dump} equals the golden values, but {file} could be the "
                    "design's dump, and does not; give the dump itself in place of the folder, "
                    "or move the other file"
                )
    return result


def _matches(vectors: VectorSet, layer: str, path: Path, how: Reading, cases: int) -> bool:
    try:
        return _compared(vectors, layer, path, how, cases).match
    except InputError:
        return False


def _attempt(
    vectors: VectorSet, layer: str, path: Path, reading: Reading, cases: int
) -> Comparison | InputError:
    try:
        storage = reading.storage(vectors, layer)
        return match(vectors, layer, path, storage, reading.selection, cases)
    except InputError as error:
        return error


def _ancestors(network: Network, name: str) -> set[str]:
    """The map itself, and all that it is computed from."""
    found = {name}
    for layer in reversed(network.layers):
        found |= set(layer.inputs) if layer.name in found else set()
    return found


def _compared(vectors: VectorSet, layer: str, path: Path, how: Reading, cases: int) -> Comparison:
    if how.bus:
        found = match(vectors, layer, path, how.storage(vectors, layer), how.selection, cases)
        found.waveform = how.bus.sampled
        return found
    ours = vectors.storage(tensor_name(vectors.network, layer)).format
    is_numbered = (how.column or "").removeprefix("-").isdigit() and not (how.radix or how.valid)
    declared = "csv" if how.column and not is_numbered else memory.format_of(path)
    format = how.format or declared or ours
    if not (how.format or declared) and ours not in (*_RADICES, "raw"):
        raise InputError(f"{path}: cannot tell its format; give --format, such as hex or dec")

    attempt = partial(_attempt, vectors, layer, path)
    chosen = replace(how, format=format)
    result = attempt(chosen, cases)
    if isinstance(result, Comparison) and not result.mismatches:
        return result
    if how.format is None and format != ours and ours in _RADICES:
        # The set's format is the default, whatever the file is called.
        as_the_set = attempt(replace(how, format=ours), cases)
        if isinstance(as_the_set, Comparison) and as_the_set.match:
            return as_the_set
    others = list(_other_readings(chosen, result))
    first_case = attempt(chosen, 1) if others else result
    for option, reading in others:
        if _is_clearly_better(attempt(reading, 1), first_case):
            problem = result if isinstance(result, InputError) else f"{path} was read as {format}"
            raise InputError(f"{problem}. It fits the set far better with {option}")
    if isinstance(result, InputError):
        raise result
    return result


def _require_the_right_layer(vectors: VectorSet, result: Comparison, how: Reading) -> None:
    """A dump of the wrong length may be all of another layer. The one that fits best is named."""
    if not result.length_problem:
        return
    mismatches = {}
    for name in vectors.results:
        with suppress(InputError):  # a --layout need not suit the other layers
            storage = how.storage(vectors, name)
            if storage.depth * result.cases == result.words:
                trial = match(vectors, name, result.dump, storage, how.selection, result.cases)
                mismatches[name] = trial.mismatches
    if mismatches:
        name = min(mismatches, key=mismatches.__getitem__)
        what = name if name in vectors.partials else f"{name}'s output"
        raise InputError(
            f"{result.dump} has the length of {what}, not of {result.layer}'s; give --layer {name}"
        )


def _other_readings(how: Reading, result: Comparison | InputError) -> Iterator[tuple[str, Reading]]:
    for radix in _RADICES if how.format in _RADICES else ():
        if radix != how.format and (isinstance(result, InputError) or _may_help(radix, result)):
            yield f"--format {radix}", replace(how, format=radix)
    if isinstance(result, Comparison):
        lanes = round(result.expected_words * result.storage.lanes / result.words)
        if lanes not in (0, result.storage.lanes):
            yield f"--lanes {lanes}", replace(how, lanes=lanes)


def _may_help(radix: str, result: Comparison) -> bool:
    """Whether much is wrong, and this radix makes right any of the values that are listed."""
    storage, skip = result.storage, result.selection.skip
    if result.mismatches <= min(result.compared, result.spec.size) // _MUCH_WRONG:
        return False
    stream = stream_of(result.dump, replace(storage, format=radix), result.selection)
    with suppress(InputError):
        for each in result.first:
            found = stream.run_at((each.word - skip) * storage.lanes + each.lane)
            if found and found[0].values.item(found[1]) == each.expected:
                return True
    return False


def _is_clearly_better(trial: Comparison | InputError, usual: Comparison | InputError) -> bool:
    if isinstance(trial, InputError) or trial.compared < _CLEARLY_BETTER:
        return False
    wrong = trial.compared if isinstance(usual, InputError) else usual.mismatches
    return wrong > max(trial.compared // _MUCH_WRONG, trial.mismatches * _CLEARLY_BETTER)


def _diagnose(vectors: VectorSet, result: Comparison, suspects: set[str]) -> None:
    from refmodel.diagnosis.search import diagnose  # a dump that matches needs no catalogue
    from refmodel.vectorset.slots import Slotted

    if result.copies_differ:  # every guess gives each element one value
        result.hint, result.guesses = _COPIES_DIFFER, 0
        return
    network, storage, layer = vectors.network, result.storage, result.layer
    needed = _ancestors(network, layer)
    names = [name for name in network.specs if name in needed]
    names += [name for name in network.varying if name.partition(".")[0] in needed]
    slotted, batch_cases = Slotted(vectors), 1 if has_large_maps(network) else network.batch_cases
    runs = memory.read_slots(result.dump, storage, result.selection)
    most = 2 * result.expected_words * storage.lanes + _SPARE_SLOTS
    with spooled(runs, storage.type.dtype, most) as dump:
        mismatch = Mismatch(
            network,
            layer,
            storage,
            dump,
            slotted.batches(names, batch_cases, result.cases),
            result.cases,
            result.mismatches,
            result.first_wrong_cases,
            result.first[0].word - result.selection.skip,
        )
        found = diagnose(mismatch, slotted.storages, suspects, map_layout(network, layer, "loop"))
    result.causes, result.hint, result.guesses = found.causes, found.hint, found.tried
    result.findings = found.findings
    result.more_vectors = more_vectors.command(vectors, found.wanted)
