"""Every place in a node where values pass through stages."""

from collections.abc import Iterator
from typing import NamedTuple

from refmodel.datapath import Bounds, BySign, Chain, Node, Reduce, Stage
from refmodel.faults.edits import Path

STAGES: Path = ("stages",)
COMBINE: Path = ("combine",)
WEIGHTS: Path = ("combine", "weights")
ACCUMULATOR: Path = ("combine", "accumulator")


class Spot(NamedTuple):
    """One stage, and what it is given."""

    path: Path
    stage: Stage
    source: Bounds

    @property
    def wire(self) -> Path:
        """The path of the stages that it is among."""
        return self.path[:-1]

    @property
    def is_ending(self) -> bool:
        """Whether it comes after the operands are combined."""
        return self.path[0] == "stages"


def operand_path(number: int) -> Path:
    return "combine", "operands", number, "stages"


def spots(node: Node) -> Iterator[Spot]:
    """Every stage that a table of the network file describes, the node's own first."""
    for path, chain in _wires(node):
        yield from _along(path, chain)


def _along(path: Path, chain: Chain) -> Iterator[Spot]:
    for stage, source in zip(chain.stages, chain.bounds, strict=False):
        if stage.table:
            yield Spot((*path, stage.label), stage, source)
        if isinstance(stage, BySign):
            for name, way in zip(("negative", "positive"), stage.chains(source), strict=True):
                yield from _along((*path, stage.label, name), way)


def _wires(node: Node) -> Iterator[tuple[Path, Chain]]:
    yield STAGES, node.chain
    combine = node.combine
    for n, operand in enumerate(combine.operands):
        yield operand_path(n), operand.chain
    if not isinstance(combine, Reduce):
        return
    bounds = combine.inside
    yield (*WEIGHTS, "stages"), combine.weights.chain
    yield ("combine", "term"), bounds.term
    for n, level in enumerate(combine.levels):
        if not level.is_exact:
            known = bounds.levels[n]
            finer = max(known.fraction - level.cast.type.fraction, 0) if level.cast else 0
            sums = Bounds.between(known.held, known.fraction - finer).at(known.fraction)
            yield ("combine", "levels", n, "each"), Chain(level.each, sums)
            yield ("combine", "levels", n, "after"), known.after
    sums = bounds.partial.overall.at(max(bounds.exact_fraction, bounds.fraction))
    yield (*ACCUMULATOR, "each"), Chain(combine.accumulator.each, sums)
    if combine.spill:
        yield ("combine", "spill", "stages"), Chain(combine.spill.stages, bounds.partial.overall)
