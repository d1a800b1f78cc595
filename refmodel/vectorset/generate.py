"""`gen-vectors`, from Python."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, Literal, Self, overload

from refmodel import limits
from refmodel.errors import InputError, unknown_name
from refmodel.layers.base import Layer
from refmodel.layers.loaded import PER_CASE
from refmodel.memory import Storage
from refmodel.network import Network
from refmodel.network.partials import Partials
from refmodel.network.settings import changed
from refmodel.stimulus.files import InputOptions, Known, UserInputs
from refmodel.stimulus.generated import Generated
from refmodel.stimulus.source import Source
from refmodel.vectorset.each_layer import (
    LayerSets,
    Progress,
    require_no_layer_sets,
    write_each_layer,
)
from refmodel.vectorset.files import planned, size_bound
from refmodel.vectorset.fill import FILLS, Fill
from refmodel.vectorset.manifest import Manifest, Stored
from refmodel.vectorset.opened import VectorSet
from refmodel.vectorset.packing import Given, Packing
from refmodel.vectorset.partials import Loops, chosen_partials
from refmodel.vectorset.trace import can_trace
from refmodel.vectorset.writing import Job, Writer

Name = str | PathLike[str]


@overload
def gen_vectors(
    network: Network, out: Name | None = None, *, each_layer: Literal[False] = False, **options: Any
) -> VectorSet: ...
@overload
def gen_vectors(
    network: Network, out: Name | None = None, *, each_layer: Literal[True], **options: Any
) -> LayerSets: ...
def gen_vectors(  # type: ignore[misc]
    network: Network,
    out: Name | None = None,
    *,
    layer: str | None = None,
    each_layer: bool = False,
    cases: int | None = None,
    seed: int | None = None,
    first_case: int = 0,
    stimulus: str | None = None,
    input: Name | Sequence[Name] = (),
    input_options: InputOptions | None = None,
    loop_order: str | None = None,
    per_case: str | Sequence[str] = (),
    partials: Loops = (),
    format: str = "hex",
    layout: Given = "chw",
    weight_layout: str = "oihw",
    lanes: Given = 1,
    weight_lanes: int | None = None,
    lane_order: Given = "low",
    fill: Fill = "zero",
    trace: bool = False,
    check: bool = True,
    force: bool = False,
    progress: Progress | None = None,
) -> VectorSet | LayerSets:
    """Write a checked vector set, and open it. The arguments are the command's options.

    `seed` draws the stimulus and any random weights. It defaults to the network's own.
    `layout`, `lanes` and `lane_order` also take values by file: `lanes=[4, "bias=1"]`, or a dict.
    With `each_layer` there is a set for each layer, and `progress` counts layers.
    """
    if first_case < 0 or (cases is not None and cases < 1):
        raise InputError("--cases must be at least 1, and --first-case at least 0")
    limits.require("the last case", first_case + (cases or 0), limits.SET_BYTES, "use fewer")
    if seed is not None and seed != network.origin.seed:
        network = Network.build(network.document, network.origin._replace(seed=int(seed)))
    part, seed = network.part(layer), network.origin.seed
    if loop_order is not None:
        settings = [f"{each.name}.loop_order={loop_order}" for each in part.layers if each.nest]
        if not settings:
            raise InputError("--loop-order needs a conv, dense or pool layer; these have no loops")
        part = changed(part, settings)
    if per_case:
        part = _varying(part, per_case)
    if fill not in FILLS:
        raise unknown_name("fill", fill, FILLS)
    sums = chosen_partials(part, partials)
    parts = {each.name: part.part(each.name) for each in part.layers} if each_layer else {}
    packing = Packing.read(
        [*parts.values()] or [part], format, layout, weight_layout, lanes, weight_lanes, lane_order
    )
    if trace and not _traced(part, trace):
        raise InputError("--trace needs a conv, dense or pool layer; these have no accumulator")
    inputs = _Inputs.read(network, input, input_options, stimulus, packing)
    reads = [*inputs.paths, *network.files, *filter(None, [network.origin.file])]

    def writer(part: Network, layers: str | None) -> Callable[[Path, Progress | None], None]:
        """An error in a layout or a size is found here, before any layer's work begins."""
        own = [Partials(part[s.layer.name], s.loops) for s in sums if s.layer.name in part.specs]
        files = planned(part, packing, own)
        size_bound(files, _traced(part, trace), int(cases or 1))

        def write(folder: Path, progress: Progress | None) -> None:
            source = inputs.source(part, layers)
            numbers = source.select(int(first_case), cases and int(cases))
            job = Job(part, files, source, numbers, seed, check, trace, reads, fill, own)
            Writer(job).write(folder, force, progress)

        return write

    if each_layer:
        folder = default_folder(network, "each-layer") if out is None else Path(out)
        if inputs.paths and not inputs.options.enters:
            inputs = replace(inputs, options=replace(inputs.options, enters="network"))
        writers = {name: writer(each, name) for name, each in parts.items()}
        return write_each_layer(folder, part, writers, force, reads, progress)
    folder = default_folder(network, layer) if out is None else Path(out)
    require_no_layer_sets(folder)
    writer(part, layer)(folder, progress)
    return VectorSet(folder)


def require_small_enough(network: Network, options: Mapping[str, Any]) -> None:
    """Refuse a set that is past a limit, given all the command's options. An outline will do."""
    part = network.part(options["layer"])
    if options["per_case"]:
        part = _varying(part, options["per_case"])
    parts = [part.part(each.name) for each in part.layers] if options["each_layer"] else [part]
    keys = ("format", "layout", "weight_layout", "lanes", "weight_lanes", "lane_order")
    packing = Packing.read(parts, **{key: options[key] for key in keys})
    for each in parts:
        size_bound(planned(each, packing), _traced(each, options["trace"]), options["cases"] or 1)


def _traced(network: Network, trace: bool) -> list[Layer[Any]]:
    return [layer for layer in network.layers if trace and can_trace(layer)]


@dataclass(frozen=True)
class _Inputs:
    """Where the cases come from: the user's files, or else a kind of stimulus."""

    network: Network
    paths: list[Path]
    options: InputOptions
    stimulus: str
    packing: Packing

    @classmethod
    def read(
        cls,
        network: Network,
        input: Name | Sequence[Name],
        options: InputOptions | None,
        stimulus: str | None,
        packing: Packing,
    ) -> Self:
        if not isinstance(input, str | PathLike | list | tuple):
            raise InputError("input takes paths; save an array with numpy.save, and give that file")
        paths = [Path(input)] if isinstance(input, str | PathLike) else list(map(Path, input))
        if paths and stimulus:
            raise InputError("--input and --stimulus exclude each other; keep one")
        if not paths and options not in (None, InputOptions()):
            raise InputError("there are options for reading --input, but no --input; add it")
        return cls(network, paths, options or InputOptions(), stimulus or "mixed", packing)

    def source(self, part: Network, layers: str | None) -> Source:
        """For the part of the network that has these layers."""
        network, seed, generated = self.network, self.network.origin.seed, None
        source: Source
        if not self.paths:
            source = generated = Generated(part, self.stimulus, seed)
        elif any(each.per_case for each in network.layers if each.name not in part.specs):
            raise InputError(
                "--input cannot go through earlier layers that have per_case; drop that key"
            )
        else:
            known = Known(partial(_as_packed, self.packing), _as_listed)
            source = UserInputs(self.paths, network, layers, self.options, known)
        if not part.varying:
            return source
        from refmodel.stimulus.per_case import WithParameters  # only it needs the faults

        return WithParameters(source, part, seed, generated)


def _varying(network: Network, per_case: str | Sequence[str]) -> Network:
    """With these tensors differing from case to case, in each layer that has them."""
    text = per_case if isinstance(per_case, str) else ",".join(per_case)
    wanted = [word.lower() if "." not in word else word for word in re.findall(r"[^,\s]+", text)]
    by_layer = {layer.name: list(layer.per_case) for layer in network.layers}
    for word in wanted:
        name, _, key = word.rpartition(".")
        if key not in PER_CASE:
            raise unknown_name("--per-case tensor", key, PER_CASE)
        layers = [network[name]] if name else network.layers
        having = [layer.name for layer in layers if key in layer.tensors]
        if not having:
            place = {"multiplier": "output.multiplier", "shift": "output.shift"}.get(key, key)
            raise InputError(
                f"--per-case has {word}, but {name or 'no chosen layer'} has "
                f"{'no ' if name else ''}{place}; add it to the network file, or drop it here"
            )
        for each in having:
            by_layer[each].append(key)
    settings = [
        f"{name}.per_case={[key for key in PER_CASE if key in keys]}"
        for name, keys in by_layer.items()
        if keys
    ]
    return changed(network, settings)


def _as_packed(packing: Packing, name: str) -> InputOptions:
    """How the new set stores one of its inputs."""
    layout, (lanes, lane_order) = packing.layout.of(name), packing.words(name)
    # No loop nest finishes an input, so under `loop` it keeps the default layout.
    order = None if layout.lower() == "loop" else layout
    return InputOptions(layout=order, lanes=lanes, lane_order=lane_order)


def _as_listed(path: Path) -> Storage | None:
    """How a file is stored, if it belongs to a set."""
    with suppress(InputError):
        entry = Manifest.load(path.parent).files.get(path.name)
        return entry.storage if isinstance(entry, Stored) else None
    return None


def default_folder(network: Network, layer: str | None) -> Path:
    name = network.name if layer is None else f"{network.name}-{layer}"
    return Path("vectors", re.sub(r"[^\w.-]+", "-", name).strip(".-")[:200] or "network")
