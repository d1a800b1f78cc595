"""`fit`, from Python."""

import shlex
import tomllib
from collections.abc import Callable
from dataclasses import replace
from itertools import count
from os import PathLike
from pathlib import Path
from typing import Any

from refmodel import sealed
from refmodel.compare import Comparison, compare_dump
from refmodel.errors import InputError, RefmodelError
from refmodel.fitting import layouts, written
from refmodel.fitting.dumps import Dump, NoFit
from refmodel.fitting.finding import TRIALS, Suspect, find
from refmodel.fitting.geometry import Geometry, read_as
from refmodel.fitting.result import Fit
from refmodel.fitting.subject import INPUT_ZERO, Changes, Subject
from refmodel.fitting.unsettled import unsettled
from refmodel.layers.base import Layer
from refmodel.memory import Storage
from refmodel.network import Maps, Network
from refmodel.order import WEIGHT_AXES, Order
from refmodel.vectorset import VectorSet

Progress = Callable[[int, int], None]

_SEARCHED_VALUES = 1 << 21  # of the largest map. Later cases are only checked


def fit(
    vectors: VectorSet | str | PathLike[str],
    dump: str | PathLike[str],
    out: str | PathLike[str],
    *,
    layer: str | None = None,
    cases: int | None = None,
    force: bool = False,
    progress: Progress | None = None,
    **reading: Any,
) -> Fit:
    """Write the network file that reproduces a dump, or a folder of dumps, if one can be found.

    `reading` takes the fields of `Reading`, as `compare_dump` does.
    """
    path = Path(out)
    sealed.FITTED.require_room(path, force)
    opened = VectorSet.of(vectors)
    compared = compare_dump(opened, dump, layer=layer, cases=cases, diagnose=False, **reading)
    read = [*(each.dump for each in compared.layers), *opened.folder.iterdir()]
    own = [f for f in read if f.parent != opened.folder or f.name in opened.manifest.files]
    if path.exists() and any(path.samefile(file) for file in own):
        raise InputError(f"{path} is read by this run; use another --out")
    outputs = [each for each in compared.layers if each.layer in opened.network.specs]
    if not outputs:
        raise InputError(f"{dump} has only partial sums; give a dump of a layer's output")
    fitter = _Fitter(opened, outputs, path, progress)
    fitter.result.is_own_file = compared.deciding.is_own_file
    try:
        fitter.run(force)
    except NoFit as reason:
        fitter.result.reason, fitter.result.set = str(reason), fitter.result.set + reason.nearest
        fitter.result.open, fitter.result.settle, fitter.result.generate = [], [], None
        sealed.FITTED.withdraw(path, force=False)  # an earlier result is not this dump's
    return fitter.result


class _Fitter:
    """Fits the dumps in the network's order. Each layer reads what the fitted ones give."""

    def __init__(
        self, vectors: VectorSet, dumps: list[Comparison], out: Path, progress: Progress | None
    ) -> None:
        self._vectors, self._dumps, self._out, self._progress = vectors, dumps, out, progress
        self.result, rough = Fit(), vectors.network
        self._weight_orders = {
            name: storage.order
            for name, storage in vectors.storages.items()
            if storage.order.axes == WEIGHT_AXES and name not in rough.varying
        }
        self._document = tomllib.loads(written.text(rough, self._weight_orders))
        self._origin = rough.origin
        largest = max(spec.size for spec in rough.specs.values())
        self._cases = min(dumps[0].cases, max(_SEARCHED_VALUES // largest, 1))
        self._given: Maps = next(
            vectors.batches([*rough.inputs, *rough.varying], self._cases, self._cases)
        )
        self._input = vectors.storage("input")
        self._storages: dict[str, Storage] = {}
        self._settled: set[str] = set()
        self._settling: list[list[str]] = []

    def run(self, force: bool) -> None:
        result = self.result
        for compared in self._dumps:
            self._fit(compared)
            result.layers.append(compared.layer)
        network = self._network()
        result.not_fitted = [each.name for each in network.layers if each.name not in self._settled]
        command = ["refmodel", "gen-vectors", "--net", str(self._out), *self._packing()]
        result.generate = shlex.join(command)
        result.settle = [shlex.join([*command, *options]) for options in self._settling]
        notes = [f"Changed: {each}" for each in result.set]
        notes += [f"The design's {name} is in the order {n}" for name, n in result.layouts.items()]
        notes += [
            f"The design's {name} has lane order {n}" for name, n in result.lane_orders.items()
        ]
        notes += [f"Open: {choice['text']}" for choice in result.open]
        notes += [f"Not fitted: {name}" for name in result.not_fitted]
        header = sealed.FITTED.mark.decode() + "\n" + "".join(f"# {note}\n" for note in notes)
        result.compared = written.write_checked(
            header + written.text(network, self._weight_orders),
            self._out,
            force,
            self._vectors,
            self._input,
            [(each, self._storages[each.layer]) for each in self._dumps],
        )
        result.match, result.out = True, self._out

    def _network(self, until: str | None = None) -> Network:
        tables = self._document["layer"]
        if until:
            tables = tables[: [table["name"] for table in tables].index(until) + 1]
        try:
            return Network.build(self._document | {"layer": tables}, self._origin)
        except InputError as error:
            raise NoFit(f"The layers that were fitted do not suit a later one: {error}.") from None

    def _fit(self, compared: Comparison) -> None:
        name, rough = compared.layer, self._vectors.network
        network = self._network(name)
        shown = replace(compared.storage, type=network[name].output.type)
        dump = Dump.read(replace(compared, storage=shown), self._cases)
        suspects = self._suspects(network, name, dump)
        is_last = name in rough.outputs
        bench, geometry, changes, rivals = find(compared, dump, suspects, is_last, self._reporter())
        self._adopt(compared, bench.subject, geometry, changes)
        self._settled |= {each.subject.rough.name for each in suspects}
        seed = self._vectors.manifest.seed + 1
        left = unsettled(bench, changes, rivals, self._network(name), seed, compared.cases)
        if left.choices:
            self.result.open += left.choices
            is_part = len(rough.layers) > 1 + len(bench.subject.after)
            self._settling.append([*(("--layer", left.span) if is_part else ()), *left.options])

    def _reporter(self) -> Callable[[], None]:
        """Counts the next dump's trials."""
        first = len(self.result.layers) * TRIALS
        steps = count(first)

        def report() -> None:
            if self._progress:
                self._progress(min(next(steps), first + TRIALS - 1), len(self._dumps) * TRIALS)

        return report

    def _suspects(self, network: Network, name: str, dump: Dump) -> list[Suspect]:
        """The layers that this dump is the first to show. Those that multiply come first."""
        needed, unseen = {name}, list[Layer[Any]]()
        for layer in reversed(network.layers):
            if layer.name in needed and layer.name not in self._settled:
                needed |= set(layer.inputs)
                unseen.insert(0, layer)
        described = self._vectors.storage("input")
        try:
            maps = network.forward(read_as(self._given, described, self._input), needed - {name})
        except RefmodelError as error:
            raise NoFit(f"{error}.") from None
        readers = [each.name for each in self._vectors.network.layers if "input" in each.inputs]
        found = []
        for n, layer in enumerate(unseen):
            table = self._document["layer"][network.layers.index(layer)]
            owns_input = readers == [layer.name] and layer.inputs[0] == "input"
            subject = Subject(layer, table, tuple(unseen[n + 1 :]), owns_input, dump.may_flip)
            found.append(Suspect(subject, maps, described if owns_input else None))
        return sorted(found, key=lambda suspect: suspect.subject.mac is None)

    def _adopt(
        self, compared: Comparison, subject: Subject, geometry: Geometry, changes: Changes
    ) -> None:
        result, name, tables = self.result, subject.rough.name, self._document["layer"]
        result.set += subject.settings(changes)
        tables[tables.index(subject.table)] = subject.edited(changes)
        if INPUT_ZERO in changes:
            self._document["input"]["zero_point"] = changes[INPUT_ZERO]
        if subject.mac and "weights.layout" in changes:
            result.layouts[f"{name}.weights"] = text = changes["weights.layout"]
            order = Order.layout(text, WEIGHT_AXES, subject.mac.weight_shape)
            self._weight_orders[f"{name}.weights"] = order
        self._input = geometry.input or self._input
        type = self._network(compared.layer)[compared.layer].output.type
        self._storages[compared.layer] = replace(geometry.output, type=type)
        for file, storage in (
            ("input", self._input),
            (f"{compared.layer}.output", geometry.output),
        ):
            own = self._vectors.storage(file)
            if storage.order.terms != own.order.terms:
                result.layouts[file] = layouts.name(storage.order)
            if storage.lane_order != own.lane_order:
                result.lane_orders[file] = storage.lane_order

    def _packing(self) -> list[str]:
        """The options of `gen-vectors` for files as the design reads and writes them."""
        vectors, options = self._vectors, []
        if (format := vectors.storage("input").format) != "hex":
            options += ["--format", format]
        for name, own in vectors.storages.items():
            kind = name.rpartition(".")[2]
            if (
                kind not in ("input", "output", "weights", "bias")
                and name not in vectors.network.inputs
            ):
                continue
            storage = self._storages.get(name.removesuffix(".output"), own)
            layout = self.result.layouts.get(name)
            if layout is None and own.order != Order.plain(own.order.axes, own.order.shape):
                layout = str(own.order)
            if layout:
                options += ["--layout", f"{name}={layout}"]
            if storage.lanes > 1:
                options += ["--lanes", f"{name}={storage.lanes}"]
                if self.result.lane_orders.get(name, own.lane_order) == "high":
                    options += ["--lane-order", f"{name}=high"]
        return options
