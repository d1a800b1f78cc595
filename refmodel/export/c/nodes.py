"""A node of a datapath as C loops."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from math import prod

from refmodel.datapath import (
    Edge,
    FloatAdd,
    FloatBlend,
    FloatMean,
    Gather,
    Largest,
    Map,
    Node,
    OverTaps,
    Reduce,
)
from refmodel.export.c import floats, indices, sums
from refmodel.export.c.program import Memory, NotInCError, address, row_major
from refmodel.export.c.stages import Site, through
from refmodel.export.c.values import Value
from refmodel.fixed import Range
from refmodel.shapes import Slide


def emit(node: Node, site: Site, output: Memory) -> None:
    """The statements that fill the node's output."""
    combine = node.combine
    if not isinstance(combine, Map | FloatAdd | FloatBlend | Reduce | Largest | FloatMean):
        raise NotInCError(type(combine).__name__)
    if isinstance(combine, OverTaps):
        _windowed(node, combine, site, output)
        return
    with _each_place(site, node.output.shape, ("c", "h", "w")) as place:
        _finish(node, _elementwise(node, combine, place), place, output)


@contextmanager
def _each_place(site: Site, shape: tuple[int, ...], names: tuple[str, ...]) -> Iterator[Site]:
    with (
        site.program.loop(names[0], shape[0]) as channel,
        site.program.loop(names[1], shape[1]) as row,
        site.program.loop(names[2], shape[2]) as column,
    ):
        yield site.moved_to(channel, row, column)


def _finish(node: Node, combined: Value, site: Site, output: Memory) -> None:
    result = through(node.chain, combined.within(node.combine.bounds.range), site)
    result.store(output, row_major(site.at, node.output.shape))


def _stored(gather: Gather, site: Site) -> tuple[Value, str | None]:
    source = site.arguments[gather.source]
    return indices.read(site.program, source, gather.shape, gather.moves, site.at)


def _elementwise(node: Node, combine: Map | FloatAdd | FloatBlend, site: Site) -> Value:
    operands = []
    for gather, operand in zip(node.gathers, combine.operands, strict=True):
        x, is_padding = _stored(gather, site)
        if is_padding:
            x = x.unless(is_padding, gather.fill or 0)
        operands.append(through(operand.chain, x.within(operand.type.range), site))
    if isinstance(combine, FloatAdd):
        return floats.add(combine, *operands)
    if isinstance(combine, FloatBlend):
        return floats.blend(combine, operands, site)
    if combine.operation == "multiply":
        return reduce(Value.__mul__, operands)
    if combine.operation not in ("add", "join"):
        raise NotInCError(f"Map that does {combine.operation}")
    lifts = (combine.bounds.fraction - term.fraction for term in combine.terms)
    aligned: list[Value] = [x << lift for x, lift in zip(operands, lifts, strict=True)]
    return reduce(Value.__add__, aligned)


def _windowed(node: Node, combine: OverTaps, site: Site, output: Memory) -> None:
    """Each window is copied out once, and then serves all the filters of its group."""
    program, (gather,) = site.program, node.gathers
    if combine.carry:
        raise NotInCError("accumulator that is carried between outputs")
    if not gather.is_regular:
        raise NotInCError("windows but those of a padded map")
    padded, padded_shape = _padded(gather, combine, site)
    weights = sums.filters(combine, site) if isinstance(combine, Reduce) else 0
    shape, rows, columns = combine.taps.shape, gather.slides.rows, gather.slides.columns
    cells = program.scratch("cells", padded.range, prod(shape), sums.LANE_BITS)
    filters = combine.depth // combine.groups
    with _each_place(site, (combine.groups, *gather.slides.outputs), ("g", "h", "w")) as window:
        group, row, column = window.at
        with program.loop("c", shape[0]) as channel, program.loop("i", shape[1]) as i:
            for j in program.unrolled("j", shape[2]):
                at = (
                    address((group, shape[0]), (channel, 1)),
                    address((row, rows.stride), (i, rows.dilation)),
                    address((column, columns.stride), (j, columns.dilation)),
                )
                x = Value.at(program, padded, row_major(at, padded_shape))
                x.store(cells, row_major((channel, i, j), shape))
        with program.loop("f", filters) as number:
            place = site.moved_to(address((group, filters), (number, 1)), row, column)
            if isinstance(combine, Reduce):
                combined = sums.Sum(combine, cells, weights, place).result()
            elif isinstance(combine, FloatMean):
                combined = floats.mean(combine, cells, prod(shape), place)
            else:
                assert isinstance(combine, Largest)
                combined = _largest(combine, cells, place)
            _finish(node, combined, place, output)


def _padded(gather: Gather, combine: OverTaps, site: Site) -> tuple[Memory, tuple[int, ...]]:
    """The map that the windows slide over, after the operand's stages, and its shape."""
    program, chain, window = site.program, combine.operands[0].chain, gather.slides
    if not (gather.moves or chain.acting or any(window.border)):
        return site.arguments[gather.source], gather.shape
    slides = (window.rows, window.columns)
    shape = (gather.map_shape[0], *(each.before + each.size + each.past_end for each in slides))
    skipped = combine.skipped_value
    held = chain.result.range.joined(Range(skipped, skipped))
    padded = program.scratch("padded", held, prod(shape))
    program.comment("The map that the windows slide over")
    with _each_place(site, shape, ("k", "y", "x")) as place:
        inside, tests = [place.at[0]], []
        for counter, slide in zip(place.at[1:], slides, strict=True):
            index, is_outside = _unpadded(site, counter, slide, gather.edge)
            inside.append(index)
            tests += is_outside
        x, is_padding = _stored(gather, site.moved_to(*inside))
        if is_padding:
            tests.append(is_padding)
        index, test = row_major(place.at, shape), " || ".join(tests)
        if tests and gather.fill is None:
            with program.block(f"if ({test})"):
                Value.of(program, skipped).store(padded, index)
            with program.block("else"):
                through(chain, x, site).store(padded, index)
        else:
            x = x.unless(test, gather.fill or 0) if tests else x
            through(chain, x, site).store(padded, index)
    return padded, shape


def _unpadded(site: Site, counter: str, slide: Slide, edge: Edge) -> tuple[str, list[str]]:
    """From an index into the padded map: that into the map, and the tests for being outside it."""
    index, last = address((counter, 1), offset=-slide.before), slide.size - 1
    if edge is Edge.NEAREST:
        value = Value(site.program, index, Range(-slide.before, last + slide.past_end), 32, True)
        return value.clipped(Range(0, last)).named("nearest").code if last else "0", []
    tests = []
    if slide.before:
        tests.append(f"{counter} < {slide.before}")
    if slide.past_end:
        tests.append(f"{counter} > {slide.before + last}")
    return index, tests


def _largest(combine: Largest, cells: Memory, site: Site) -> Value:
    program, taps = site.program, prod(combine.taps.shape)
    best = Value.of(program, 0).variable("best", Range(0, taps - 1))
    largest = Value.at(program, cells, best.code)
    if taps > 1:
        with program.loop("tap", taps) as tap:
            cell = Value.at(program, cells, tap)
            wins = cell.reaches(largest) if combine.gives == "last" else cell.is_above(largest)
            program.line(f"if ({wins}) {best.code} = {tap};")
    return largest if combine.gives == "value" else best
