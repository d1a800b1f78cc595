"""Importing a float ONNX model: read it, calibrate it, and turn it into fixed point."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from refmodel import limits
from refmodel.errors import InputError
from refmodel.fixed import Array, NumberType, Range
from refmodel.importers import onnx_float, onnx_nodes, samples
from refmodel.importers.calibration import Spread
from refmodel.importers.drafts import Draft
from refmodel.importers.fixed_point import FixedPoint
from refmodel.importers.onnx_graph import Graph
from refmodel.importers.options import Options
from refmodel.importers.translation import Runner, Translation, needed, source_maps

_BATCH_VALUES = 1 << 20  # over all the maps of a batch


def translate(graph: Graph, options: Options) -> Translation:
    builder = onnx_nodes.start(graph, {})
    first = builder.drafts[0]
    gain, offset = options.preprocessing(first.shape[0])
    if (gain != 1).any() or offset.any():
        onnx_float.affine_layer(builder, "norm", graph.input, graph.input, (gain, offset))
    handlers = onnx_float.KEEPING_BATCH_NORM if options.keep_batchnorm else onnx_float.HANDLERS
    ends = onnx_nodes.walk(builder, graph, handlers)
    if not options.calibrate:
        raise InputError(
            "a float model needs sample inputs to choose its scales from; add --calibrate with "
            "an IDX file, a .npy array or a folder of pictures"
        )
    drafts, notes = needed(builder.drafts, ends), builder.notes
    if options.keep_batchnorm and not any(draft.kind == "bn" for draft in drafts):
        notes.append("There is no batch norm to keep: the exporter may have folded it already.")

    run = _preprocessed(graph, drafts, gain, offset)
    spreads, input_type = _calibrate(run, drafts, options, notes)
    foldable = ("norm",) if options.keep_batchnorm else ("norm", "bn")
    fixed = FixedPoint(spreads, options.weight_bits, options.activation_bits, foldable)
    fixed.types[first] = input_type
    first.table["type"] = str(input_type)
    for draft in drafts[1:]:
        fixed.convert(draft)
    translation = Translation(needed(drafts, ends), "onnxruntime", run, notes)
    return replace(translation, notes=[*notes, *_remarks(translation, spreads)])


def _preprocessed(graph: Graph, drafts: Sequence[Draft], gain: Array, offset: Array) -> Runner:
    """The source model, behind --scale, --mean and --std."""
    run, first = graph.runner(draft.tensor for draft in drafts), drafts[0]
    gain, offset = (
        first.to_source(np.broadcast_to(v[:, None, None], (1, *first.shape)))
        for v in (gain, offset)
    )

    def run_on_raw(raw: Array) -> Mapping[str, Array]:
        x = raw * gain + offset
        with np.errstate(all="ignore"):
            fed = x.astype(graph.dtype)
        if graph.dtype.kind != "f" and (fed != x).any():
            raise InputError(f"its input is {graph.dtype}, and the data is not; convert the data")
        return run(fed)

    return run_on_raw


def _calibrate(
    run: Runner, drafts: Sequence[Draft], options: Options, notes: list[str]
) -> tuple[dict[Draft, Spread], NumberType]:
    """Each draft's values, and the input's type."""
    first, spreads, dtypes = drafts[0], {draft: Spread() for draft in drafts}, set()
    size = max(_BATCH_VALUES // sum(draft.index.size for draft in drafts), 1)
    for raw in samples.from_files(options, first.shape, size):
        if options.fit or raw.values.shape[1:] != first.shape:
            first.table["fit"] = options.fit or "resize"
        dtypes.add(raw.values.dtype)
        x = raw.fitted(first.shape, options.fit or "resize")
        for draft, maps in source_maps(run, drafts, x).items():
            if not np.isfinite(maps).all():
                raise InputError(
                    f"{draft.tensor!r} overflows on {raw.path}; check --scale, --mean and --std"
                )
            spreads[draft].add(maps)
    if "fit" in first.table and not options.fit:
        rows, columns = first.shape[1:]
        notes.append(f"Resized the data to {rows}x{columns}; --fit pad would pad it instead.")
    kinds = {dtype.kind == "f" for dtype in dtypes}
    if len(kinds) > 1:
        raise InputError("the calibration data mixes integers and floats; give one kind")
    spread = spreads[first]
    if kinds == {True}:
        first.table["overflow"] = "saturate"
        type = spread.best_type(spread.low < 0, options.activation_bits)
    else:
        type = _integer_type(np.result_type(*dtypes), spread, notes)
    first.low = first.low if type.signed else 0
    return spreads, type


def _integer_type(dtype: np.dtype[np.integer], spread: Spread, notes: list[str]) -> NumberType:
    if dtype.itemsize * 8 <= limits.OPERAND_BITS:
        return NumberType(dtype.kind == "i", dtype.itemsize * 8)
    least = NumberType.holding(Range(int(spread.low), int(spread.high)))
    limits.require("the data's width", least.bits, limits.OPERAND_BITS, "give it as floats")
    type = replace(least, bits=least.dtype.itemsize * 8)
    notes.append(f"The data is {dtype}, too wide to multiply; the input is {type}, which holds it.")
    return type


def _remarks(translation: Translation, spreads: Mapping[Draft, Spread]) -> Iterator[str]:
    for draft, name in translation.names.items():
        if spreads[draft].low == spreads[draft].high == 0:
            yield f"{name} is zero on all the calibration data, so its scale is a guess."
        if draft.kind in ("norm", "bn") and draft.inputs[0].kind == "input":
            yield f"{name} normalises the input: what follows could not take that over exactly."
