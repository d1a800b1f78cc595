"""Importing a float ONNX model: read it, calibrate it, and turn it into fixed point."""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np

from refmodel import limits
from refmodel.errors import InputError
from refmodel.fixed import Array, NumberType, Range
from refmodel.importers import samples
from refmodel.importers.builder import Builder
from refmodel.importers.calibration import Spread
from refmodel.importers.drafts import CHW, Draft
from refmodel.importers.fixed_point import FixedPoint, keeps_type
from refmodel.importers.onnx import float_operators
from refmodel.importers.onnx.graph import Graph
from refmodel.importers.onnx.inputs import input_map
from refmodel.importers.options import Options
from refmodel.importers.translation import (
    Runner,
    Tensors,
    Translation,
    names_of,
    needed,
    source_maps,
)

_BATCH_VALUES = 1 << 20  # over all the maps of a batch


class FloatReader:
    def __init__(self, graph: Graph, options: Options) -> None:
        self._graph, self._options = graph, options
        builder = self._builder = Builder(graph.flow, graph.dims, CHW)
        self._notes = list(graph.notes)
        self._inputs = [builder.start(x, *input_map(graph, x), {}) for x in graph.flow.inputs]
        for draft in self._inputs:
            gain, offset = options.preprocessing(draft.shape[0])
            if (gain != 1).any() or offset.any():
                x = draft.tensor
                float_operators.affine_layer(builder, "norm", x, x, (gain, offset))
        handlers = float_operators.HANDLERS
        if options.keep_batchnorm:
            handlers = float_operators.KEEPING_BATCH_NORM
        self._ends = builder.walk(lambda node: graph.handler(handlers, node)(builder, graph, node))
        self._drafts = needed(builder.drafts, self._ends)
        self._spreads = {draft: Spread() for draft in self._drafts}
        self._input_types: dict[Draft, NumberType] = {}

    def translation(self) -> Translation:
        options, notes = self._options, self._notes
        if not options.calibrate:
            raise InputError(
                "a float model needs sample inputs to choose its scales from; add --calibrate with "
                "an IDX file, a .npy array or a folder of pictures"
            )
        if options.keep_batchnorm and not any(draft.kind == "bn" for draft in self._drafts):
            notes.append("There is no batch norm to keep: the exporter may have folded it already.")
        run = self._preprocessed()
        self._calibrate(run)
        self._convert({draft: draft for draft in self._drafts}, self._names_to_come())
        drafts = needed(self._drafts, self._ends)
        names = names_of(drafts)
        weighted = [names[d] for d in drafts if d.arrays.keys() & {"weights", "constant"}]
        options.weight_bits.require_used("--weight-bits", weighted)
        rounded = [d for d in drafts if d.table.get("overflow") or (d.inputs and not keeps_type(d))]
        options.activation_bits.require_used("--activation-bits", [names[d] for d in rounded])
        ports = self._builder.ports(drafts, self._ends)
        notes += _remarks(names, self._spreads)
        return Translation(drafts, ports, "onnxruntime", run, notes, quantised=False)

    def _names_to_come(self) -> dict[Draft, str]:
        """Conversion folds some layers away, which renumbers the rest. A trial shows which."""
        options, names = self._options, names_of(self._drafts)
        if not options.weight_bits.exceptions and not options.activation_bits.exceptions:
            return names
        copies: dict[Draft, Draft] = {}
        for draft in self._drafts:
            inputs = tuple(copies[source] for source in draft.inputs)
            table, arrays = deepcopy(draft.table), dict(draft.arrays)
            copies[draft] = replace(draft, table=table, arrays=arrays, inputs=inputs)
        self._convert(
            copies, {d: name for d, name in names.items() if d.kind not in ("bn", "norm")}
        )
        kept = names_of(needed(list(copies.values()), [copies[end] for end in self._ends]))
        return {draft: kept[copy] for draft, copy in copies.items() if copy in kept}

    def _convert(self, targets: Mapping[Draft, Draft], names: Mapping[Draft, str]) -> None:
        """`targets` has the draft to change for each: itself, or a copy."""
        fixed = FixedPoint(
            {targets[draft]: spread for draft, spread in self._spreads.items()},
            self._options,
            {targets[draft]: name for draft, name in names.items()},
            lambda draft, reals: self._graph.function(str(draft.root), draft.tensor, reals),
        )
        for draft, target in targets.items():
            if draft.kind == "input":
                fixed.types[target] = self._input_types[draft]
            else:
                fixed.convert(target)

    def _preprocessed(self) -> Runner:
        """The source model, behind --scale, --mean and --std."""
        run = self._graph.runner(draft.tensor for draft in self._drafts)
        affines = {
            draft.tensor: [
                draft.to_source(np.broadcast_to(v[:, None, None], (1, *draft.shape)))
                for v in self._options.preprocessing(draft.shape[0])
            ]
            for draft in self._inputs
        }

        def prepared(name: str, raw: Array) -> Array:
            (gain, offset), dtype = affines[name], self._graph.dtypes[name]
            x = raw * gain + offset
            with np.errstate(all="ignore"):
                fed: Array = x.astype(dtype)
            if dtype.kind != "f" and (fed != x).any():
                raise InputError(f"its input is {dtype}, and the data is not; convert the data")
            return fed

        def run_on_raw(inputs: Tensors) -> Tensors:
            return run({name: prepared(name, raw) for name, raw in inputs.items()})

        return run_on_raw

    def _calibrate(self, run: Runner) -> None:
        """Finds each draft's values, and each input's type."""
        options, names = self._options, names_of(self._inputs)
        dtypes = {draft: set[np.dtype[Any]]() for draft in names}
        shapes = {name: draft.shape for draft, name in names.items()}
        size = max(_BATCH_VALUES // sum(draft.index.size for draft in self._drafts), 1)
        for raws in samples.from_files(options, shapes, size):
            inputs = {}
            for draft, name in names.items():
                if options.fit or raws[name].values.shape[1:] != draft.shape:
                    draft.table["fit"] = options.fit or "resize"
                dtypes[draft].add(raws[name].values.dtype)
                inputs[draft] = raws[name].fitted(draft.shape, options.fit or "resize")
            for draft, maps in source_maps(run, self._drafts, inputs).items():
                if not np.isfinite(maps).all():
                    raise InputError(
                        f"{draft.tensor!r} overflows on {raws['input'].path}; "
                        "check --scale, --mean and --std"
                    )
                self._spreads[draft].add(maps)
        for draft, name in names.items():
            self._type_input(draft, dtypes[draft], options.activation_bits.of(name))

    def _type_input(self, draft: Draft, dtypes: set[np.dtype[Any]], bits: int) -> None:
        if "fit" in draft.table and not self._options.fit:
            rows, columns = draft.shape[1:]
            self._notes.append(
                f"Resized the data to {rows}x{columns}; --fit pad would pad it instead."
            )
        kinds, spread = {dtype.kind == "f" for dtype in dtypes}, self._spreads[draft]
        if len(kinds) > 1:
            raise InputError("the calibration data mixes integers and floats; give one kind")
        if kinds == {True}:
            draft.table["overflow"] = "saturate"
            type = spread.best_type(spread.low < 0, bits)
        else:
            type = _integer_type(np.result_type(*dtypes), spread, self._notes)
        draft.low = draft.low if type.signed else 0
        self._input_types[draft], draft.table["type"] = type, str(type)


def _integer_type(dtype: np.dtype[np.integer], spread: Spread, notes: list[str]) -> NumberType:
    if dtype.itemsize * 8 <= limits.OPERAND_BITS:
        return NumberType(dtype.kind == "i", dtype.itemsize * 8)
    least = NumberType.holding(Range(int(spread.low), int(spread.high)))
    limits.require("the data's width", least.bits, limits.OPERAND_BITS, "give it as floats")
    type = replace(least, bits=least.dtype.itemsize * 8)
    notes.append(f"The data is {dtype}, too wide to multiply; the input is {type}, which holds it.")
    return type


def _remarks(names: Mapping[Draft, str], spreads: Mapping[Draft, Spread]) -> Iterator[str]:
    for draft, name in names.items():
        if spreads[draft].low == spreads[draft].high == 0:
            yield f"{name} is zero on all the calibration data, so its scale is a guess."
        if draft.kind in ("norm", "bn") and draft.inputs[0].kind == "input":
            yield f"{name} normalises the input: what follows could not take that over exactly."
