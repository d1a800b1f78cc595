"""Nodes and stages that compute only some of their channels.

What shows there shows in the whole, at a small part of the cost.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from refmodel.datapath import BySign, Gather, Node, OverTaps, Parameter, Stage, Stages
from refmodel.datapath.moves import Take, moved, shape_after
from refmodel.datapath.parts import Part, Rewriter, field_names


def of_channel(stages: Stages, channel: int) -> Stages:
    """With one channel's fixed constants."""

    def own(stage: Stage) -> Stage:
        changes: dict[str, Any] = {}
        for name in field_names(stage):
            value = getattr(stage, name)
            if isinstance(value, Parameter) and _is_by_channel(value):
                fraction = None if value.fraction is None else value.point
                changes[name] = Parameter(value.array[channel, None], fraction=fraction)
            elif isinstance(stage, BySign) and name in ("negative", "positive"):
                changes[name] = of_channel(value, channel)
        return replace(stage, **changes) if changes else stage

    return tuple(map(own, stages))


def rows_by_channel(stages: Stages, channels: int) -> list[tuple[object, ...]]:
    """For each channel, the constants that `of_channel` gives it."""
    parameters = (each for stage in stages for each in stage.parameters)
    tables = [each.array for each in parameters if _is_by_channel(each)]
    rows = np.hstack([np.empty((channels, 0), object), *(t.reshape(channels, -1) for t in tables)])
    return list(map(tuple, rows.tolist()))


def _is_by_channel(parameter: Parameter) -> bool:
    return parameter.is_fixed and parameter.values.ndim > 1 and len(parameter.array) > 1


class Narrowing:
    """Makes nodes that have only some of the output channels of one that reduces taps."""

    def __init__(self, model: Node, channels: Sequence[int]) -> None:
        combine = model.combine
        assert isinstance(combine, OverTaps)
        self.channels, self._depth = np.array(channels), combine.depth
        self._rewriter = Rewriter(self._narrowed)
        self.inputs: Take | None = None
        """In groups, each channel that is kept takes along the input channels that it reads."""
        if combine.groups > 1:
            groups, size = self.channels // (combine.depth // combine.groups), combine.taps.shape[0]
            self.inputs = Take(0, np.add.outer(groups * size, np.arange(size)).ravel())

    def __call__(self, node: Node) -> Node:
        return self._rewriter(node)

    def _narrowed(self, part: Part) -> Part:
        depth = len(self.channels)
        match part:
            case Parameter():
                return self._rows(part)
            case Gather() if self.inputs:
                return replace(part, moves=(*part.moves, self.inputs), groups=depth)
            case OverTaps():
                outputs = replace(part.outputs, shape=(depth, *part.outputs.shape[1:]))
                return replace(part, outputs=outputs, groups=depth if self.inputs else 1)
            case Node():
                output = replace(part.output, shape=(depth, *part.output.shape[1:]))
                return replace(part, output=output)
        return part

    def _rows(self, parameter: Parameter) -> Parameter:
        shape = shape_after(parameter.values.shape, parameter.moves)
        if len(shape) == 1 or shape[0] != self._depth:
            return parameter
        moves = (*parameter.moves, Take(0, self.channels))
        if parameter.varies is not None:
            return replace(parameter, moves=moves)
        return replace(parameter, values=moved(parameter.values[None], moves)[0], moves=())
